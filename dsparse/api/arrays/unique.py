"""A tensor's distinct values. They decide the results' shapes, so they are computed at once."""

import math
from typing import Any, NamedTuple

import numpy as np

from dsparse.api.arrays.elementwise import call_ufunc, where
from dsparse.api.arrays.reshape import reshape
from dsparse.api.arrays.sorting import searchsorted
from dsparse.api.sources.asarray import asarray
from dsparse.api.sources.coordinates import from_coo
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import flag
from dsparse.engine.planning import placed, plan_to_run
from dsparse.model.machine import current_machine
from dsparse.nodes.arrays.distinct import distinct_part
from dsparse.run.execute import evaluate
from dsparse_blocks.arrays.distinct import Distinct
from dsparse_blocks.core.dtypes import INT64
from dsparse_blocks.core.ids import ravel


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _distinct(tensor: Tensor, with_firsts: bool) -> Distinct:
    if not tensor.size:
        return Distinct(np.zeros(0, tensor.dtype), np.zeros(0, INT64), np.zeros(0, INT64))
    with placed([tensor._node], {}):
        part = distinct_part(plan_to_run(tensor._node), current_machine(), with_firsts)
        (found,) = evaluate([part], {})
    return found  # type: ignore[no-any-return]


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    equal_nan: bool = True,
) -> Any:
    """Compute the distinct values of `ar` now, and return them as an ascending vector.

    return_index, return_inverse, return_counts: each adds a tensor to make a tuple: the values'
        first positions in C order; lazily, each cell's position among the values; their counts.
    equal_nan: whether all NaNs are one value. If not, each is listed.

    >>> values, counts = ds.unique(3 * ds.eye(1000), return_counts=True)
    >>> values.to_numpy(), counts.to_numpy()
    (array([0., 3.]), array([999000,   1000]))
    """
    tensor = asarray(ar)
    asked = {"index": return_index, "inverse": return_inverse, "counts": return_counts}
    wanted = [flag(value, f"return_{name}") for name, value in asked.items()]
    if (return_index or return_counts) and math.prod(tensor.shape) >= 2**63:
        raise ValueError(
            f"Counts and positions among the cells of {tensor.shape} may not fit int64"
        )
    values, counts, firsts = _distinct(tensor, bool(return_index))
    numbers = int(np.count_nonzero(values == values))
    inverse = searchsorted(values[:numbers], tensor)
    if numbers < len(values):
        is_nan, places = call_ufunc(np.isnan, tensor), asarray(numbers)
        if not flag(equal_nan, "equal_nan"):
            shaped = reshape(tensor, tensor.shape or (1,))
            coords = call_ufunc(np.isnan, shaped).to_coo()[0]
            count = coords.shape[1]
            values = np.append(values[:numbers], shaped[tuple(coords)].to_numpy())
            counts = np.append(counts[:numbers], np.ones(count, INT64))
            if firsts is not None:
                firsts = np.append(firsts[:numbers], ravel(list(coords), shaped.shape, count))
            places = from_coo(coords, numbers + np.arange(count), shaped.shape)
            places = reshape(places, tensor.shape)
        inverse = where(is_nan, places, inverse)
    results = [values, *(x for x, on in zip((firsts, inverse, counts), wanted, strict=True) if on)]
    tensors = tuple(asarray(result, copy=False) for result in results)
    return tensors if any(wanted) else tensors[0]


def unique_values(x: Any, /) -> Tensor:
    """Compute now, and return the distinct values of `x` in ascending order. Each NaN is distinct.

    >>> ds.unique_values(ds.eye(10**6)).to_numpy()
    array([0., 1.])
    """
    return unique(x, equal_nan=False)  # type: ignore[no-any-return]


def unique_counts(x: Any, /) -> UniqueCounts:
    """Compute now, and return the `values` of `x` as `unique_values` does, with their `counts`.

    >>> ds.unique_counts([0, 5, 0]).counts.to_numpy()
    array([2, 1])
    """
    return UniqueCounts(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: Any, /) -> UniqueInverse:
    """Compute the distinct `values` of `x` now, and return them with lazy `inverse_indices`.

    >>> ds.unique_inverse([0, 5, -1]).inverse_indices.to_numpy()
    array([1, 2, 0])
    """
    return UniqueInverse(*unique(x, return_inverse=True, equal_nan=False))


def unique_all(x: Any, /) -> UniqueAll:
    """Compute now, and return the `values` of `x`, `indices`, `inverse_indices` and `counts`.

    >>> ds.unique_all([5, 0, 5]).indices.to_numpy()
    array([1, 0])
    """
    return UniqueAll(*unique(x, True, True, True, equal_nan=False))
