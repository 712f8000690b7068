"""Medians and quantiles. Unstored cells are counted, and never materialised."""

import math
from typing import Any

import numpy as np

from dsparse.api.arrays.creation import full
from dsparse.api.arrays.reduction import Axis
from dsparse.api.arrays.transpose import moveaxis
from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_reduced_axes, flag, one_of
from dsparse.common.callers import warn_caller
from dsparse.interop.convert import as_numbers
from dsparse.nodes.arrays.lines import AlongLines
from dsparse.nodes.arrays.reshape import reshaped
from dsparse.nodes.arrays.transpose import transposed
from dsparse_blocks.arrays.ordering import Quantiles, quantiles
from dsparse_blocks.core.dtypes import MAX_EXTENT, DType, Shape, inexact_dtype, value_dtype

_METHODS = ("linear", "lower", "higher", "midpoint", "nearest")


def _order_statistics(
    op: str, a: Tensor, wanted: Quantiles, leading: Shape, axis: Axis, keepdims: bool, dtype: DType
) -> Tensor:
    """`leading` is the shape that the fractions were given in."""
    axes = as_reduced_axes(axis, a.ndim)
    kept = [other for other in range(a.ndim) if other not in axes]
    sizes = [1 if x in axes else size for x, size in enumerate(a.shape)]
    shape = (*leading, *(sizes if flag(keepdims, "keepdims") else (sizes[x] for x in kept)))
    length = math.prod(a.shape[x] for x in axes)
    if length > MAX_EXTENT:
        raise ValueError(f"{op} ranks up to 2**62 cells, but shape {a.shape} has more; give axis=")
    if not length:
        warn_caller(f"{op} of an empty slice", RuntimeWarning)
        return full(shape, np.nan, inexact_dtype(dtype))
    source = transposed(a._node, (*kept, *axes)) if axes else reshaped(a._node, (*a.shape, 1))
    count, tail = max(len(axes), 1), (len(wanted.fractions),)
    node = AlongLines(op, quantiles, source, count, tail, dtype, (count, wanted, dtype))
    return Tensor(reshaped(moveaxis(Tensor(node), -1, 0)._node, shape))


def _median(op: str, a: Any, axis: Axis, keepdims: bool) -> Tensor:
    tensor, wanted = Tensor(as_node(a)), Quantiles((0.5,), "median", op.startswith("nan"))
    return _order_statistics(op, tensor, wanted, (), axis, keepdims, inexact_dtype(tensor.dtype))


def _quantile(op: str, a: Any, q: Any, axis: Axis, method: str, keepdims: bool) -> Tensor:
    one_of(method, "method", _METHODS)
    tensor, given = Tensor(as_node(a)), as_numbers(q, "q")
    if tensor.dtype.kind == "c" or given.dtype.kind == "c":
        raise TypeError(f"{op} needs values that have an order, and not complex ones")
    whole = 100 if op.endswith("percentile") else 1
    if not ((given >= 0) & (given <= whole)).all():
        raise ValueError(f"q must be from 0 to {whole}, not {q!r}")
    if method == "linear" and given.dtype.kind != "f" and whole == 1:
        method = "lower"  # the least or the greatest, exactly
    # NumPy's dtype depends on how q is spelled. It cannot interpolate booleans at all.
    is_interpolated = tensor.dtype == bool and method in ("linear", "midpoint")
    cell = np.ones(1, float if is_interpolated else tensor.dtype)
    trial = getattr(np, op.removeprefix("nan"))(cell, given if given.ndim else q, method=method)
    dtype = value_dtype(trial.dtype)
    wanted = Quantiles(tuple((given.ravel() / whole).tolist()), method, op.startswith("nan"))
    return _order_statistics(op, tensor, wanted, given.shape, axis, keepdims, dtype)


def median(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Return a lazy tensor of the medians of `a`. Unstored zeros take part, and NaN propagates.

    axis, keepdims: as in `sum`. The entries that give one median must fit one task.

    >>> ds.median([[1, 0, 5], [0, -2, 0]], axis=1).to_numpy()
    array([1., 0.])
    """
    return _median("median", a, axis, keepdims)


def nanmedian(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Return `median` of the cells of `a` that are not NaN, with its `axis` and `keepdims`.

    >>> ds.nanmedian([1, np.nan, 0]).compute()
    np.float64(0.5)
    """
    return _median("nanmedian", a, axis, keepdims)


def quantile(
    a: Any, q: Any, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """Return a lazy tensor of the quantiles of `a`. Unstored zeros take part, and NaN propagates.

    q: from 0 to 1. The axes of an array of them come first in the result.
    method: NumPy's "linear", "lower", "higher", "midpoint" or "nearest".
    axis, keepdims: as in `median`.

    >>> ds.quantile([0, 0, 0, 4, 8], [0.5, 0.875]).to_numpy()
    array([0., 6.])
    """
    return _quantile("quantile", a, q, axis, method, keepdims)


def nanquantile(
    a: Any, q: Any, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """Return `quantile` of the cells of `a` that are not NaN.

    q, axis, method, keepdims: as in `quantile`.

    >>> ds.nanquantile([0, np.nan, 4], 0.25).compute()
    np.float64(1.0)
    """
    return _quantile("nanquantile", a, q, axis, method, keepdims)


def percentile(
    a: Any, q: Any, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """Return `quantile` of `a` for a `q` from 0 to 100, with its `axis`, `method` and `keepdims`.

    >>> ds.percentile([0, 0, 4], 75).compute()
    np.float64(2.0)
    """
    return _quantile("percentile", a, q, axis, method, keepdims)


def nanpercentile(
    a: Any, q: Any, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """Return `percentile` of the cells of `a` that are not NaN.

    q, axis, method, keepdims: as in `percentile`.

    >>> ds.nanpercentile([0, np.nan, 4], 25).compute()
    np.float64(1.0)
    """
    return _quantile("nanpercentile", a, q, axis, method, keepdims)
