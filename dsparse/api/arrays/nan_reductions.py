"""Reductions that leave NaN out, as NumPy's do. A fill of NaN costs no more than one of zero."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.arrays import reduction
from dsparse.api.arrays.creation import full_like
from dsparse.api.arrays.cumulative import cumprod, cumsum
from dsparse.api.arrays.elementwise import call_ufunc, elementwise, where
from dsparse.api.arrays.reduction import Axis
from dsparse.api.sources.asarray import asarray
from dsparse.api.tensor import Tensor
from dsparse.nodes.arrays.lines import AlongLines
from dsparse_blocks.arrays.groups import identity_of
from dsparse_blocks.arrays.nan_reductions import NanMoments, refuse_all_nan
from dsparse_blocks.core.dtypes import INT64, real_dtype, value_dtype
from dsparse_blocks.formulas import functions


def _without_nan(a: Any, ufunc: np.ufunc) -> Tensor:
    """`a` with the identity of `ufunc` in place of NaN."""
    if (tensor := asarray(a)).dtype.kind not in "fc":
        return tensor
    identity = tensor.dtype.type(identity_of(ufunc, tensor.dtype))
    return elementwise("skip_nan", functions.nan_as, [tensor], value=identity)


def _are_all_nan(tensor: Tensor, axis: Axis, keepdims: bool) -> Tensor:
    return reduction.all(call_ufunc(np.isnan, tensor), axis, keepdims=keepdims)


def nansum(
    a: Any, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """Return `sum` of the cells of `a` that are not NaN, with its `axis`, `dtype` and `keepdims`.

    >>> ds.nansum([1, np.nan, 2]).compute()
    np.float64(3.0)
    """
    return reduction.sum(_without_nan(a, np.add), axis, dtype, keepdims=keepdims)


def nanprod(
    a: Any, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """Return `prod` of the cells of `a` that are not NaN, with its `axis`, `dtype` and `keepdims`.

    >>> ds.nanprod([3, np.nan, 2]).compute()
    np.float64(6.0)
    """
    return reduction.prod(_without_nan(a, np.multiply), axis, dtype, keepdims=keepdims)


def nancumsum(a: Any, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """Return `cumsum` of `a` with zero for NaN, with its `axis` and `dtype`.

    >>> ds.nancumsum([1, np.nan, 2]).to_numpy()
    array([1., 1., 3.])
    """
    return cumsum(_without_nan(a, np.add), axis, dtype)


def nancumprod(a: Any, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """Return `cumprod` of `a` with one for NaN, with its `axis` and `dtype`.

    >>> ds.nancumprod([3, np.nan, 2]).to_numpy()
    array([3., 3., 6.])
    """
    return cumprod(_without_nan(a, np.multiply), axis, dtype)


def _moment(op: str, tensor: Tensor, axis: Axis, ddof: float | None, keepdims: bool) -> Tensor:
    """The means, or with a `ddof` the variances, of the numbers among floats. They are wide."""
    wide = np.result_type(tensor.dtype, float) if ddof is None else np.dtype(float)
    reducer = NanMoments(None if ddof is None else reduction.as_ddof(ddof))
    result = reduction.reduced(op, reducer, tensor._node, axis, keepdims, wide, np.nan)
    # A reduction takes for granted that zeros give zero, which too few of them do not.
    is_too_short = bool(reducer.ddof) and tensor.size <= (reducer.ddof or 0) * result.size
    return full_like(result, np.nan) if is_too_short else result


def nanmean(
    a: Any, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """Return `mean` of the cells of `a` that are not NaN, or NaN where there are none.

    axis, dtype, keepdims: as in `mean`.

    >>> ds.nanmean([[1, np.nan, 0], [np.nan] * 3], axis=1).to_numpy()
    array([0.5, nan])
    """
    if (tensor := asarray(a)).dtype.kind not in "fc":
        return reduction.mean(tensor, axis, dtype, keepdims=keepdims)
    means = _moment("nanmean", tensor, axis, None, keepdims)
    return means.astype(tensor.dtype if dtype is None else dtype)


def nanvar(
    a: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    """Return `var` of the cells of `a` that are not NaN, or NaN where there are `ddof` at most.

    axis, dtype, keepdims: as in `var`.

    >>> ds.nanvar([1, np.nan, 3]).compute()
    np.float64(1.0)
    """
    if (tensor := asarray(a)).dtype.kind not in "fc":
        return reduction.var(tensor, axis, dtype, ddof=ddof, keepdims=keepdims)
    target = real_dtype(tensor.dtype if dtype is None else value_dtype(dtype))
    return _moment("nanvar", tensor, axis, ddof, keepdims).astype(target)


def nanstd(
    a: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    """Return the root of `nanvar` of `a`, with its `axis`, `dtype`, `ddof` and `keepdims`.

    >>> ds.nanstd([0, np.nan, 4]).compute()
    np.float64(2.0)
    """
    if (tensor := asarray(a)).dtype.kind not in "fc":
        return reduction.std(tensor, axis, dtype, ddof=ddof, keepdims=keepdims)
    roots: Tensor = call_ufunc(np.sqrt, _moment("nanvar", tensor, axis, ddof, keepdims))
    return roots.astype(real_dtype(tensor.dtype if dtype is None else value_dtype(dtype)))


def _extreme(
    reduce: Callable[..., Tensor], ufunc: np.ufunc, a: Any, axis: Axis, keepdims: bool
) -> Tensor:
    tensor = asarray(a)
    extremes = reduce(_without_nan(tensor, ufunc), axis, keepdims=keepdims)
    if tensor.dtype.kind not in "fc":
        return extremes
    return where(_are_all_nan(tensor, axis, keepdims), np.nan, extremes)


def nanmin(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Return `min` of the cells of `a` that are not NaN, or NaN where there are none.

    axis, keepdims: as in `min`.

    >>> ds.nanmin([1, np.nan, 2]).compute()
    np.float64(1.0)
    """
    return _extreme(reduction.min, np.minimum, a, axis, keepdims)


def nanmax(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Return `max` of the cells of `a` that are not NaN. See `nanmin` for `axis` and `keepdims`.

    >>> ds.nanmax([1, np.nan, 2]).compute()
    np.float64(2.0)
    """
    return _extreme(reduction.max, np.maximum, a, axis, keepdims)


def _first_extreme(
    find: Callable[..., Tensor], ufunc: np.ufunc, a: Any, axis: int | None, keepdims: bool
) -> Tensor:
    tensor = asarray(a)
    positions = find(_without_nan(tensor, ufunc), axis, keepdims=keepdims)
    if tensor.dtype.kind not in "fc":
        return positions
    flags = _are_all_nan(tensor, axis, keepdims)._node
    return positions + Tensor(AlongLines("check", refuse_all_nan, flags, 0, (), INT64))


def nanargmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Return `argmin` of `a`, passing over NaN. A slice of only NaN raises when it is computed.

    axis, keepdims: as in `argmin`.

    >>> ds.nanargmin([np.nan, 2, 1]).compute()
    np.int64(2)
    """
    return _first_extreme(reduction.argmin, np.minimum, a, axis, keepdims)


def nanargmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Return `argmax` of `a`, passing over NaN. See `nanargmin` for `axis` and `keepdims`.

    >>> ds.nanargmax([np.nan, 2, 1]).compute()
    np.int64(1)
    """
    return _first_extreme(reduction.argmax, np.maximum, a, axis, keepdims)
