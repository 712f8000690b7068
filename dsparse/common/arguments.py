"""Checks of arguments that several calls share. Each error names the argument and its value."""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from dsparse_blocks.core.build import Duplicates
from dsparse_blocks.core.dtypes import MAX_EXTENT, DType, Shape, inexact_dtype

DUPLICATE_RULES = ("sum", "min", "max", "mean", "error")


def integer(value: Any, name: str, minimum: int | None = None) -> int:
    try:
        if isinstance(value, bool | np.bool_):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if minimum is not None and number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}")
    return number


def is_sequence(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray) and value.ndim > 0
    return is_array or isinstance(value, tuple | list | range)


def one_of(value: Any, name: str, options: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")


def as_shape(shape: Any) -> Shape:
    sizes = shape if is_sequence(shape) else (shape,)
    return within_limits(tuple(integer(size, f"Each size in shape={shape!r}", 0) for size in sizes))


@lru_cache(maxsize=1024)
def within_limits(shape: Shape) -> Shape:
    """Return `shape` if, whichever axis is stored as columns, the other axes fit one row id."""
    sizes = sorted(max(size, 1) for size in shape)
    if max(sizes, default=1) > MAX_EXTENT or math.prod(sizes[1:]) > MAX_EXTENT:
        raise ValueError(
            f"shape {shape} is too large: each axis, and the product of all axes but the "
            "shortest, may reach 2**62"
        )
    return shape


def as_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    """A permutation of range(ndim); None reverses it."""
    if axes is None:
        return tuple(reversed(range(ndim)))
    listed = [integer(axis, "Each of axes") for axis in (axes if is_sequence(axes) else (axes,))]
    order = tuple(axis + ndim if axis < 0 else axis for axis in listed)
    if sorted(order) != list(range(ndim)):
        raise ValueError(f"axes={tuple(listed)} must name each of the tensor's {ndim} axes once")
    return order


def as_axis(axis: Any, ndim: int) -> int:
    """A non-negative axis. Raises NumPy's AxisError, both a ValueError and an IndexError."""
    return int(np.lib.array_utils.normalize_axis_index(integer(axis, "axis"), ndim))


def as_reduced_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """Distinct axes in ascending order; None stands for all."""
    if axis is None:
        return tuple(range(ndim))
    axes = sorted(as_axis(number, ndim) for number in (axis if is_sequence(axis) else (axis,)))
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis={axis!r} names an axis twice")
    return tuple(axes)


def axis_or_none(axis: Any, ndim: int) -> Any:
    """`axis`, or None for the axis 0 or -1 that NumPy's reductions allow a single cell."""
    return None if not ndim and isinstance(axis, int | np.integer) and axis in (0, -1) else axis


def check_device(device: Any) -> None:
    if device is not None and str(device) != "cpu":
        raise ValueError(f"device must be 'cpu', the only one that a tensor has, not {device!r}")


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def boolean(value: Any, name: str) -> bool:
    """As `flag`, but refuses 0 and 1: for arguments that NumPy and PyTorch do not have."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def as_duplicates(duplicates: Any, dtype: DType | None = None) -> Duplicates:
    """Check the rule for repeated coordinates, and that it suits `dtype` if that is known."""
    one_of(duplicates, "duplicates", DUPLICATE_RULES)
    if duplicates in ("min", "max") and dtype is not None and dtype.kind == "c":
        raise TypeError(f"duplicates={duplicates!r} needs values that have an order, not {dtype}")
    return duplicates  # type: ignore[no-any-return]


def merged_dtype(duplicates: str, given: DType, requested: DType | None) -> DType:
    """The dtype of a tensor made of `given` values. Means of integers are float64."""
    if requested is None:
        return inexact_dtype(given) if duplicates == "mean" else given
    if duplicates == "mean" and requested.kind not in "fc":
        raise TypeError(f"duplicates='mean' needs a floating-point dtype, not dtype={requested}")
    return requested


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(size in (1, full) for size, full in pairs)


def as_base(index_base: Any) -> int:
    if integer(index_base, "index_base") not in (0, 1):
        raise ValueError(f"index_base must be 0 or 1, not {index_base}")
    return int(index_base)
