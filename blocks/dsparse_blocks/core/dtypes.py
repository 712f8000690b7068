"""The dtypes of values and of indices."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dsparse_blocks.kernels.base.jit import Array as Array

DType = np.dtype[Any]
Shape = tuple[int, ...]

INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)

# Linear ids are int64, and a sum of two must not overflow.
MAX_EXTENT = 2**62

_SUPPORTED = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16".split()))
_BITS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_NATIVE = {dtype: dtype for dtype in _SUPPORTED}


def value_dtype(dtype: DTypeLike) -> DType:
    """The dtype in which values of `dtype` are held. float32 stands in for float16."""
    if isinstance(dtype, np.dtype) and (held := _NATIVE.get(dtype)) is not None:
        return held
    requested = np.dtype(dtype)
    if requested.kind in "biufc":
        code = "f4" if requested.char == "e" else f"{requested.kind}{requested.itemsize}"
        if (stored := np.dtype(code)) in _SUPPORTED:
            return stored
    raise TypeError(
        f"dtype {requested} is not supported: use bool, an integer type, float32, float64, "
        "complex64 or complex128"
    )


def inexact_dtype(dtype: DType) -> DType:
    """The dtype of a mean or a ratio of values of `dtype`."""
    return dtype if dtype.kind in "fc" else np.dtype(float)


def real_dtype(dtype: DType) -> DType:
    """The dtype of the real part."""
    return np.zeros(0, dtype).real.dtype


def index_dtype(extent: int) -> DType:
    """The narrowest index dtype that holds `extent` itself."""
    return INT32 if extent < 2**31 else INT64


def as_bits(values: Array) -> Array:
    """A view as raw bits, so that a kernel that only moves values compiles once per item size."""
    return values if values.itemsize == 16 else values.view(_BITS[values.itemsize])


def as_operand(values: Array) -> Array:
    """A view for arithmetic. Wrapping sums and products have the same bits with or without sign."""
    return as_bits(values) if values.dtype.kind == "i" else values


def has_nan(values: Array) -> bool:
    return values.dtype.kind in "fc" and bool(np.count_nonzero(np.isnan(values)))


def is_finite(values: Array) -> bool:
    return values.dtype.kind not in "fc" or bool(np.isfinite(values).all())
