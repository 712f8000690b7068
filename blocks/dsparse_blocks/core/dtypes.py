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


def value_dtype(dtype: DTypeLike) -> DType:
    """The dtype in which values of `dtype` are held. float32 stands in for float16."""
    given = np.dtype(dtype)
    if given.kind in "biufc":
        held = np.dtype(np.float32 if given.char == "e" else f"{given.kind}{given.itemsize}")
        if held in _SUPPORTED:
            return held
    raise TypeError(
        f"dtype {given} is not supported: use bool, an integer type, float32, float64, "
        "complex64 or complex128"
    )


def inexact_dtype(dtype: DType) -> DType:
    """What a mean or a ratio of such values has."""
    return dtype if dtype.kind in "fc" else np.dtype(float)


def real_dtype(dtype: DType) -> DType:
    """That of the real part."""
    return np.zeros(0, dtype).real.dtype


def index_dtype(extent: int) -> DType:
    """The narrowest index dtype that holds `extent` itself."""
    return INT32 if extent < 2**31 else INT64


def as_bits(values: Array) -> Array:
    """A view by size alone, so that a kernel which only moves values compiles once for each."""
    return values if values.itemsize == 16 else values.view(f"u{values.itemsize}")


def as_operand(values: Array) -> Array:
    """A view for arithmetic. Wrapping sums and products have the same bits with or without sign."""
    return as_bits(values) if values.dtype.kind == "i" else values


def has_nan(values: Array) -> bool:
    return values.dtype.kind in "fc" and bool(np.isnan(values).any())


def is_finite(values: Array) -> bool:
    return values.dtype.kind not in "fc" or bool(np.isfinite(values).all())
