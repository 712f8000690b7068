"""Sorting along an axis, and searching among a tensor's values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dsparse.api.arrays.indexing import take
from dsparse.api.arrays.reshape import flat_or_along
from dsparse.api.arrays.transpose import moveaxis
from dsparse.api.sources.asarray import asarray
from dsparse.api.sources.diagonals import zeros
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import flag, one_of
from dsparse.interop.convert import refuse_non_arrays
from dsparse.nodes.arrays.distinct import Search
from dsparse.nodes.arrays.lines import AlongLines
from dsparse_blocks.arrays import ordering
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, DType


def _in_reverse_order(tensor: Tensor) -> Tensor:
    """Values whose order is the opposite, but for NaN. It is its own inverse, and never wraps."""
    return -tensor if tensor.dtype.kind in "fc" else ~tensor


def _check_algorithm(kind: str | None, stable: bool | None) -> None:
    if kind is not None:
        one_of(kind, "kind", ("quicksort", "mergesort", "heapsort", "stable"))
    if stable is not None:
        flag(stable, "stable")


def _of_lines(
    function: Callable[[Block], Block], tensor: Tensor, axis: int, dtype: DType, **traits: Any
) -> Tensor:
    source = moveaxis(tensor, axis, -1)._node
    node = AlongLines(function.__name__, function, source, 1, source.shape[-1:], dtype, **traits)
    return moveaxis(Tensor(node), -1, axis)


def sort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = None,
) -> Tensor:
    """Return a lazy tensor of `a` sorted along `axis`, as sparse as `a`; None flattens first.

    descending: whether the largest come first. NaN is last either way.
    kind, stable: NumPy's. Every sort here is stable, which suits them all.

    >>> ds.sort([[0, 3, -1, 0]]).to_numpy()
    array([[-1,  0,  0,  3]])
    """
    _check_algorithm(kind, stable)
    tensor, axis = flat_or_along(asarray(a), axis)
    if flag(descending, "descending"):
        return _in_reverse_order(sort(_in_reverse_order(tensor), axis))
    return _of_lines(ordering.sort, tensor, axis, tensor.dtype)


def argsort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = None,
) -> Tensor:
    """Return a lazy int64 tensor of the positions that sort `a`. Ties keep their order.

    Each line with an entry is stored whole; `top_k` finds the largest values at sparse cost.
    axis, kind, descending, stable: as in `sort`.

    >>> ds.argsort([0, 3, -1, 0]).to_numpy()
    array([2, 0, 3, 1])
    """
    _check_algorithm(kind, stable)
    tensor, axis = flat_or_along(asarray(a), axis)
    keys = _in_reverse_order(tensor) if flag(descending, "descending") else tensor
    return _of_lines(ordering.argsort, keys, axis, INT64, is_dense=True, keeps_zero=False)


def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Tensor:
    """Return a lazy int64 tensor of where each of `v` would go in the sorted vector `a`.

    side: "left" for the first place that keeps the order, or "right" for the last.
    sorter: the positions that sort `a`, if it is not sorted.

    >>> ds.searchsorted([-1, 0, 0, 5], [0, 7], side="right").to_numpy()
    array([3, 4])
    """
    one_of(side, "side", ("left", "right"))
    table, keys = asarray(a), asarray(v)
    if table.ndim != 1:
        raise ValueError(f"a must be a sorted vector, but has shape {table.shape}")
    if sorter is not None:
        refuse_non_arrays(sorter, "sorter")
        if np.shape(sorter) != table.shape:
            raise ValueError(f"sorter has shape {np.shape(sorter)}, but a has {table.shape}")
        table = take(table, sorter)
    if not table.size:
        return zeros(keys.shape, dtype=INT64)
    return Tensor(Search("searchsorted", keys._node, table._node, side))


def isin(element: Any, test_elements: Any, *, invert: bool = False) -> Tensor:
    """Return lazily whether each cell of `element` is among `test_elements`, or if `invert`, not.

    >>> ds.isin([[0, 2], [3, 0]], [2, 5]).to_numpy()
    array([[False,  True],
           [False, False]])
    """
    if isinstance(test_elements, set | frozenset):
        test_elements = list(test_elements)
    keys, table = asarray(element), asarray(test_elements)
    found = zeros(keys.shape, dtype=bool)
    if table.size:
        found = Tensor(Search("isin", keys._node, table._node, None))
    return ~found if flag(invert, "invert") else found
