"""Running sums and products along an axis, and differences, which undo a running sum."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.arrays.concatenate import concatenate
from dsparse.api.arrays.elementwise import broadcast_to
from dsparse.api.arrays.indexing import along
from dsparse.api.arrays.padding import pad
from dsparse.api.arrays.reshape import flat_or_along
from dsparse.api.arrays.transpose import moveaxis
from dsparse.api.sources.asarray import asarray
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_axis, flag, integer
from dsparse.nodes.arrays.cumulative import Accumulate
from dsparse_blocks.arrays.reducers import wide_dtype


def _accumulated(
    ufunc: np.ufunc,
    a: Any,
    axis: int | None,
    dtype: DTypeLike | None,
    include_initial: bool = False,
) -> Tensor:
    tensor, axis = flat_or_along(asarray(a), axis)
    if dtype is None:
        dtype = wide_dtype(tensor.dtype) if tensor.dtype.kind in "biu" else tensor.dtype
    lines = moveaxis(tensor.astype(dtype), axis, -1)
    running = Tensor(Accumulate("cumsum" if ufunc is np.add else "cumprod", ufunc, lines._node))
    if flag(include_initial, "include_initial"):
        widths = [(0, 0)] * (tensor.ndim - 1) + [(1, 0)]
        running = pad(running, widths, constant_values=ufunc.identity)
    return moveaxis(running, -1, axis)


def cumsum(a: Any, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """Return a lazy tensor of the running sums of `a` along `axis`; None flattens first.

    It stores the sums that are not zero, which is most of each line that has an entry.
    dtype: that in which the sums are taken, by default as in NumPy.

    >>> ds.cumsum([[1, 0, -1, 0], [0, 2, 0, 0]], axis=1).to_numpy()
    array([[1, 1, 0, 0],
           [0, 2, 2, 2]])
    """
    return _accumulated(np.add, a, axis, dtype)


def cumprod(a: Any, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """Return a lazy tensor of the running products of `a`. See `cumsum` for `axis` and `dtype`.

    >>> ds.cumprod([2, 3, 0, 4]).to_numpy()
    array([2, 6, 0, 0])
    """
    return _accumulated(np.multiply, a, axis, dtype)


def _with_axis(x: Any, axis: int | None) -> Tensor:
    if (tensor := asarray(x)).ndim > 1 and axis is None:
        raise ValueError(f"axis must be given for a tensor of shape {tensor.shape}")
    return tensor


def cumulative_sum(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """Return `cumsum` of `x` in `dtype`. Only a vector may leave out `axis`.

    include_initial: whether each line starts with the sum of nothing.

    >>> ds.cumulative_sum([1, 0, 2], include_initial=True).to_numpy()
    array([0, 1, 1, 3])
    """
    return _accumulated(np.add, _with_axis(x, axis), axis, dtype, include_initial)


def cumulative_prod(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """Return `cumprod` of `x`. See `cumulative_sum` for `axis`, `dtype` and `include_initial`.

    >>> ds.cumulative_prod([2, 3], include_initial=True).to_numpy()
    array([1, 2, 6])
    """
    return _accumulated(np.multiply, _with_axis(x, axis), axis, dtype, include_initial)


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """Return a lazy tensor of the `n`-th differences between neighbours in `a` along `axis`.

    prepend, append: a number, or slices, to put before and after `a` first.

    >>> ds.diff([0, 3, 3, 0], prepend=0).to_numpy()
    array([ 0,  3,  0, -3])
    """
    tensor = asarray(a)
    if not integer(n, "n", 0):
        return tensor
    axis = as_axis(axis, tensor.ndim)
    edge = (*tensor.shape[:axis], 1, *tensor.shape[axis + 1 :])
    pieces = [asarray(piece) for piece in (prepend, tensor, append) if piece is not None]
    if len(pieces) > 1:
        tensor = concatenate([x if x.ndim else broadcast_to(x, edge) for x in pieces], axis)
    for _ in range(min(n, tensor.shape[axis])):
        later, earlier = (tensor[along(axis, span)] for span in (slice(1, None), slice(-1)))
        tensor = later != earlier if tensor.dtype == bool else later - earlier
    return tensor
