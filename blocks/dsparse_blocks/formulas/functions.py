"""The element-wise functions that NumPy lacks, or has in another form."""

from typing import Any

import numpy as np

from dsparse_blocks.core.dtypes import Array, DType, as_bits, has_nan, is_finite

_FEW_VALUES = 1 << 12


def as_type(values: Array, to: DType) -> Any:
    return (values.real if to.kind in "iuf" else values).astype(to, copy=False)


def where(condition: Array, x: Any, y: Any, out: Array | None = None) -> Any:
    """As NumPy's, but by arithmetic on the bits, which has no branch to mispredict."""
    if np.size(condition) < _FEW_VALUES or (dtype := np.result_type(x, y)).itemsize > 8:
        return np.where(condition, x, y)
    chosen, other = (as_bits(np.asarray(side).astype(dtype, copy=False)) for side in (x, y))
    flags = condition.astype(bool, copy=False).view(np.uint8)
    if out is None or out.dtype != dtype:
        out = np.empty(np.broadcast(flags, chosen, other).shape, dtype)
    bits = as_bits(out)
    if other.size == 1 and not other.item():
        np.multiply(chosen, flags, out=bits)
    else:  # other ^ (chosen ^ other) is chosen
        np.multiply(np.bitwise_xor(chosen, other, out=bits), flags, out=bits)
        np.bitwise_xor(bits, other, out=bits)
    return out


def clip(values: Array, *bounds: Any, sides: tuple[bool, bool]) -> Any:
    limits = iter(bounds)
    return np.clip(values, *(next(limits) if is_given else None for is_given in sides))


def nan_as(values: Array, value: Any) -> Any:
    return np.where(np.isnan(values), value, values) if has_nan(values) else values


def are_far(a: Array, b: Array, rtol: Any, atol: Any, equal_nan: bool) -> Any:
    """The opposite of `np.isclose`, since that is what is sparse."""
    return np.logical_not(np.isclose(a, b, rtol, atol, equal_nan))


def checked_count(count: Array, rough: Array) -> Array:
    if (rough >= 2.0**63).any():
        raise OverflowError(
            f"A count of {rough.max():.3g} does not fit int64; use sum(dtype=float)"
        )
    return count


def times(a: Array, b: Array) -> Any:
    """a * b, where a zero factor gives zero."""
    product = a * b
    return np.where((a != 0) & (b != 0), product, 0) if has_nan(product) else product


def scaled_entries(values: Array, norms: Array, to: DType, out: Array | None = None) -> Any:
    """values / norms, where neither is zero."""
    scaled = np.empty(np.broadcast(values, norms).shape, to) if out is None else out
    np.divide(values, norms, out=scaled)  # which casts in small pieces, with no wide copy
    if not is_finite(scaled):
        np.copyto(scaled, 0, where=(values == 0) | (norms == 0))
    return scaled


def batch_norm(x: Array, mean: Array, variance: Array, weight: Any, bias: Any, eps: float) -> Any:
    return (x - mean) * (weight / np.sqrt(variance + eps)) + bias


def both_zero(a: Array, b: Array) -> Any:
    return np.logical_and(a == 0, b == 0)


def zero_and_infinity(a: Array, b: Array) -> Any:
    return ((a == 0) & np.isinf(b)) | (np.isinf(a) & (b == 0))
