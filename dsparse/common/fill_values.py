"""`fill_value=`: the value of the cells that a list of entries leaves out."""

from typing import Any

import numpy as np

from dsparse_blocks.core.dtypes import Array, DType, Shape, value_dtype

FillValue = complex | np.number[Any] | np.bool_

_NUMBERS = (int, float, complex, np.inexact, np.integer, np.bool_)


def as_fill_value(fill_value: Any) -> FillValue:
    if isinstance(fill_value, np.ndarray) and not fill_value.ndim:
        fill_value = fill_value[()]
    if not isinstance(fill_value, _NUMBERS):
        raise TypeError(f"fill_value must be one number, such as 0 or np.inf, not {fill_value!r}")
    return fill_value


def _holds(dtype: DType, number: Any) -> bool:
    """Floating-point dtypes may round a number, though not to infinity. Others must be exact."""
    if dtype.kind == "c":
        return all(_holds(np.finfo(dtype).dtype, part) for part in (number.real, number.imag))
    real = number.real.item() if isinstance(number, np.generic) else number.real
    if number.imag:
        return False
    if dtype.kind == "f":
        return not float(np.finfo(dtype).max) < abs(real) < np.inf
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return bool(low <= real <= high and real == int(real))


def dtype_with_fill(given: DType, requested: DType | None, fill_value: FillValue) -> DType:
    """`requested`, or else `given`, which NumPy promotes if it cannot hold `fill_value`."""
    if requested is not None:
        return requested
    if not fill_value or _holds(given, fill_value):
        return given
    return value_dtype(np.result_type(given, fill_value))


def as_fill(fill_value: FillValue, dtype: DType, shape: Shape) -> Array | None:
    """The `Block.fill` for a tensor of this dtype and shape."""
    if not fill_value:
        return None
    if not _holds(dtype, fill_value):
        remedy = "choose another fill_value, or a dtype that holds it"
        if dtype.kind in "iu" and fill_value in (np.inf, -np.inf):
            remedy += f". For integers, np.iinfo({dtype.name!r}).max and .min serve as infinities"
        raise ValueError(f"fill_value={fill_value} does not fit dtype {dtype}; {remedy}")
    fill = np.full((1,) * len(shape), fill_value if dtype.kind == "c" else fill_value.real, dtype)
    return fill if fill.any() and 0 not in shape else None


def refuse_fill_value(fill_value: FillValue, what: str) -> None:
    """For a source that gives the value of every cell."""
    if fill_value:
        raise UnusedFillValueError(
            f"fill_value={fill_value} is for the cells that a list of entries leaves out, but "
            f"{what} gives every cell its value. To replace the zeros of a tensor t, use "
            "ds.where(t != 0, t, fill_value)"
        )


class UnusedFillValueError(TypeError, ValueError):
    """The source is of the wrong kind, which for a file only its content may show."""
