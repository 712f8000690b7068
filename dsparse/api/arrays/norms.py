"""Norms, and scaling by them."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dsparse.api.arrays import reduction
from dsparse.api.arrays.elementwise import call_ufunc, elementwise
from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_axis, as_reduced_axes
from dsparse.nodes.arrays.elementwise import cast
from dsparse.nodes.arrays.reduction import Reduce
from dsparse.nodes.arrays.reshape import reshaped
from dsparse_blocks.arrays.reducers import MagnitudeSum, Norm
from dsparse_blocks.core.block import Order
from dsparse_blocks.core.dtypes import inexact_dtype, real_dtype
from dsparse_blocks.formulas import functions


def _magnitudes(x: Tensor) -> Tensor:
    """|x|, widened first: an integer's could overflow, and a complex64's would be rounded."""
    wide = x if x.dtype.kind == "f" else x.astype(np.result_type(x.dtype, float))
    return call_ufunc(np.absolute, wide)  # type: ignore[no-any-return]


def _vector_norm(x: Tensor, ord: Any, axes: Order) -> Tensor:
    if not isinstance(ord, Real) or math.isnan(ord):
        raise ValueError(f"ord={ord!r} is no norm of vectors; give a number")
    if (power := float(ord)) == 0:
        return reduction.count_nonzero(x, axes, keepdims=True)
    if power == 1 and x.dtype.kind == "f" and 0 not in x.shape:
        return Tensor(Reduce("norm", MagnitudeSum(), x._node, axes, True, np.dtype(float)))
    magnitudes = _magnitudes(x)
    if power == 1 or (power == math.inf and 0 in x.shape):
        return reduction.sum(magnitudes, axes, float, keepdims=True)
    if math.isinf(power):
        return (reduction.max if power > 0 else reduction.min)(magnitudes, axes, keepdims=True)
    if power > 0 and 0 not in x.shape:
        return Tensor(Reduce("norm", Norm(power), x._node, axes, True, np.dtype(float)))
    return reduction.sum(magnitudes.astype(float) ** power, axes, keepdims=True) ** (1 / power)


def norm(
    x: Any, ord: Any = None, axis: int | Sequence[int] | None = None, keepdims: bool = False
) -> Tensor:
    """Return a lazy tensor of the vector or matrix norms of `x`, in a real float dtype.

    ord, axis, keepdims: as in `numpy.linalg.norm`. The matrix norms that need singular values
        (2, -2 and "nuc") raise TypeError.

    >>> ds.linalg.norm([[3, 4], [0, 0]], axis=1).to_numpy()
    array([5., 0.])
    """
    tensor = Tensor(as_node(x))
    axes = as_reduced_axes(axis, tensor.ndim)
    if (ord is None and axis is None) or (len(axes) == 2 and ord in (None, "fro", "f")):
        norms = _vector_norm(tensor, 2, axes)
    elif len(axes) == 1:
        norms = _vector_norm(tensor, 2 if ord is None else ord, axes)
    elif len(axes) != 2:
        raise ValueError(
            f"A norm is over one axis or two, not axis={axis!r} of shape {tensor.shape}"
        )
    elif ord in (2, -2, "nuc"):
        raise TypeError(f"The matrix norm ord={ord!r} needs singular values; see linalg.svds()")
    elif ord in (1, -1, math.inf, -math.inf):
        row, column = axes if axis is None else normalize_axis_tuple(axis, tensor.ndim)
        summed, compared = (row, column) if abs(ord) == 1 else (column, row)
        sums = _vector_norm(tensor, 1, (summed,))
        norms = _vector_norm(sums, math.copysign(math.inf, ord), (compared,))
    else:
        raise ValueError(f"ord={ord!r} is no norm of matrices")
    shape = tuple(size for i, size in enumerate(norms.shape) if keepdims or i not in axes)
    return Tensor(reshaped(cast(norms._node, real_dtype(inexact_dtype(tensor.dtype))), shape))


def normalize(a: Any, axis: int = -1, ord: float = 2) -> Tensor:
    """Return a lazy tensor of `a` over its norms along `axis`. Zeros and empty rows stay zero.

    ord: the norm. With 1 the magnitudes add up to 1, and with `np.inf` the largest is 1.

    >>> ds.normalize([[1, 3], [0, 0]], axis=1, ord=1).to_numpy()
    array([[0.25, 0.75],
           [0.  , 0.  ]])
    """
    tensor = Tensor(as_node(a))
    norms = _vector_norm(tensor, ord, (as_axis(axis, tensor.ndim),))
    dtype = inexact_dtype(tensor.dtype)
    return elementwise("normalize", functions.scaled_entries, (tensor, norms), gates=[0], to=dtype)
