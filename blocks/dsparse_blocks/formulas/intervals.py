"""Interval arithmetic in the operands' dtypes, so that overflow and NaN come out as in NumPy."""

import operator
from collections.abc import Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from dsparse_blocks.core.dtypes import Array, DType, real_dtype
from dsparse_blocks.formulas import functions
from dsparse_blocks.formulas.formula import Formula


def _named(names: str) -> set[Any]:
    named = {getattr(functions, name, None) or getattr(np, name) for name in names.split()}
    return named | {operator.pow} if np.power in named else named


# Monotone in each argument between any two neighbours among `_pivots`, so extremes lie at those.
_MONOTONE = _named("""
    absolute add arccos arccosh arcsin arcsinh arctan arctanh as_type asarray both_zero cbrt ceil
    clip conjugate cosh deg2rad degrees divide exp exp2 expm1 fabs floor fmax fmin greater
    greater_equal hypot isfinite isinf isnan less less_equal log log10 log1p log2 logaddexp
    logaddexp2 logical_and logical_not logical_or logical_xor maximum minimum multiply nan_to_num
    negative positive rad2deg radians real reciprocal rint round scaled_entries sign sinh sqrt
    square subtract tanh times trunc where zero_and_infinity
""")
_POWERS = _named("power float_power")  # the same, unless a negative base meets a varying exponent
_REMAINDERS = _named("floor_divide fmod remainder")  # the same, if the dividend is zero
# The largest magnitude of functions that are NaN only for an argument that is not finite.
_BOUNDED = {np.sin: 1.0, np.cos: 1.0, np.arctan2: 4.0, np.tan: 1e30}
# Of those, the functions that are also monotone on integers: always, or until they wrap around.
_SELECTING = _named("asarray clip conjugate fmax fmin maximum minimum positive real sign where")
_WRAPPING = _named("absolute add multiply negative power square subtract times")
# The magnitude of their complex result is the same function of their arguments' magnitudes.
_MULTIPLICATIVE = _named("""
    absolute as_type asarray conjugate divide multiply negative positive reciprocal sqrt square
    times
""")


class Interval(NamedTuple):
    """Sets of values, cell by cell: those from `low` to `high`, and perhaps NaN.

    The ends are NaN where there is no other value. For complex values they bound the magnitude.
    """

    low: Array
    high: Array
    has_nan: Array
    dtype: DType

    @property
    def is_point(self) -> Array:
        """Where the only value is `low`."""
        if self.dtype.kind == "c":
            return np.asarray((self.high == 0) & ~self.has_nan)
        return np.asarray(((self.low == self.high) & ~self.has_nan) | (self.low != self.low))

    def where(self, condition: Array, other: "Interval") -> "Interval":
        low, high, has_nan = map(np.where, [condition] * 3, self[:3], other[:3])
        return Interval(low, high, has_nan, self.dtype)


def ordered(values: Array) -> Array:
    """What an interval bounds of these values."""
    return np.abs(values) if values.dtype.kind == "c" else values


def point(values: Array) -> Interval:
    ends = ordered(values)
    return Interval(ends, ends, np.asarray(values != values), values.dtype)


def covering(arrays: Sequence[Array]) -> Interval:
    """One interval around all values of the arrays."""
    parts = [ordered(array) for array in arrays if array.size]
    ends = np.array([end for part in parts for end in (part.min(), part.max())])
    if has_nan := bool((ends != ends).any()):
        ends = np.array([f.reduce(part, None) for part in parts for f in (np.fmin, np.fmax)])
    low, high = np.fmin.reduce(ends), np.fmax.reduce(ends)
    return Interval(np.array(low), np.array(high), np.array(has_nan), arrays[0].dtype)


def anything(dtype: DType) -> Interval:
    pivots = _pivots(real_dtype(dtype))
    low = np.zeros((), pivots.dtype) if dtype.kind == "c" else pivots[0, ...]
    return Interval(low, pivots[-1, ...], np.array(dtype.kind in "fc"), dtype)


@cache
def _pivots(dtype: DType) -> Array:
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        above = np.array(
            [np.finfo(dtype).smallest_subnormal, 1, np.finfo(dtype).max, np.inf], dtype
        )
        return np.concatenate([-above[::-1], np.zeros(1, dtype), above])
    limits = np.iinfo(dtype)
    return np.array([limits.min, max(limits.min, -1), 0, 1, limits.max], dtype)


def _corners(intervals: Sequence[Interval]) -> list[Array]:
    """For each interval, its ends and the pivots inside it, along a last axis of its own."""
    corners = []
    for place, (low, high, has_nan, _) in enumerate(intervals):
        values = np.minimum(np.maximum(_pivots(low.dtype), low[..., None]), high[..., None])
        if has_nan.any():
            nans = np.where(has_nan[..., None], np.nan, values[..., :1])
            values = np.broadcast_to(values, (*nans.shape[:-1], values.shape[-1]))
            values = np.concatenate([values, nans], -1)
        own_axes = [-1 if n == place else 1 for n in range(len(intervals))]
        corners.append(values.reshape((*values.shape[:-1], *own_axes)))
    return corners


def _extremes(values: Array, count: int) -> Interval:
    """The interval over the last `count` axes."""
    axes = tuple(range(-count, 0))
    low, high = (np.asarray(f.reduce(values, axes)) for f in (np.fmin, np.fmax))
    return Interval(low, high, np.asarray((values != values).any(axes)), values.dtype)


def bounds_of(formula: Formula, arguments: Sequence[Interval]) -> Interval:
    """An interval that holds the formula's value for any arguments in theirs."""
    is_complex = any(dtype.kind == "c" for dtype in (formula.dtype, *formula.dtypes))
    try:
        result = _of_complex(formula, arguments) if is_complex else _of_real(formula, arguments)
        are_points = reduce(np.logical_and, [argument.is_point for argument in arguments])
        if are_points.any():
            lows = [np.asarray(x.low, x.dtype)[..., None] for x in arguments]
            result = point(formula(*lows)[..., 0]).where(are_points, result)
    except (ValueError, OverflowError):  # of values that may never occur together
        result = anything(formula.dtype)
    for gate in formula.gates:
        is_zero = arguments[gate].is_point & (arguments[gate].low == 0)
        result = point(np.zeros((), formula.dtype)).where(is_zero, result)
    return result


def _with_constants(formula: Formula, arguments: Sequence[Any], convert: Any) -> list[Any]:
    """The function's own arguments, without any mask."""
    operands = iter(arguments)
    template = formula.template[: len(formula.template) - formula.is_masked]
    return [next(operands) if constant is None else convert(constant) for constant in template]


def _of_real(formula: Formula, arguments: Sequence[Interval]) -> Interval:
    function, dtype, unknown = formula.function, formula.dtype, anything(formula.dtype)
    corners, count = _corners(arguments), len(arguments)
    if all(argument.dtype.kind == "b" for argument in arguments):  # the corners are all cases
        return _extremes(formula(*corners), count)
    if function in _BOUNDED and dtype.kind == "f":
        least, most = (np.array(sign * _BOUNDED[function], dtype) for sign in (-1, 1))
        return Interval(least, most, _extremes(formula(*corners), count).has_nan, dtype)
    if function in (np.equal, np.not_equal) and not formula.is_masked:
        a, b = _with_constants(formula, arguments, lambda x: point(np.asarray(x)))
        # In float32, as the coarsest dtype in which NumPy may compare them.
        low, high = ([np.float32(1) * end.astype("f4") for end in (a[n], b[n])] for n in (0, 1))
        are_apart = (high[0] < low[1]) | (high[1] < low[0])
        return point(np.array(function is np.not_equal)).where(are_apart, unknown)
    if function not in _MONOTONE | _POWERS | _REMAINDERS or (formula.output is not None):
        return unknown
    result, holds = _extremes(formula(*corners), count), np.array(True)
    if function in _POWERS | _REMAINDERS:
        x, y = _with_constants(formula, arguments, lambda x: point(np.asarray(x)))
        holds = (x.low >= 0) | y.is_point if function in _POWERS else x.is_point & (x.low == 0)
    if dtype.kind not in "iu" or function in _SELECTING | _REMAINDERS:
        return result.where(holds, unknown)
    # An integer result must not have wrapped around, which the same work in floats shows.
    rough = _with_constants(formula, [corner.astype(float) for corner in corners], float)
    if function is not functions.as_type and (function not in _WRAPPING or formula.options):
        return unknown
    values = rough[0] if function is functions.as_type else function(*rough)
    limits = np.iinfo(dtype)
    fits = (values >= limits.min * 0.999) & (values <= limits.max * 0.999)
    fits = np.broadcast_arrays(fits, *corners)[0].all(tuple(range(-count, 0)))
    return result.where(holds & fits, unknown)


def _magnitudes(interval: Interval) -> Interval:
    low, high = interval.low.astype(float), interval.high.astype(float)
    least = np.maximum(np.maximum(low, -high), 0)
    return Interval(least, np.maximum(-low, high), interval.has_nan, np.dtype(float))


def _of_complex(formula: Formula, arguments: Sequence[Interval]) -> Interval:
    """Loose bounds on magnitudes, as long as those are far from overflow and underflow."""
    function, unknown = formula.function, anything(formula.dtype)
    may_vanish = function in (np.add, np.subtract, np.exp)  # whatever the arguments' magnitudes
    keeps_magnitude = formula.dtype.kind == "c" or function is np.absolute
    if not (may_vanish or function in _MULTIPLICATIVE) or not keeps_magnitude:
        return unknown
    terms = _with_constants(formula, arguments, lambda x: point(np.asarray(x)))
    terms = [_magnitudes(term) for term in terms]
    is_same = function in (functions.as_type, np.negative)
    plain: Any = np.asarray if is_same else np.add if function is np.subtract else function
    low, high, has_nan, _ = _extremes(plain(*_corners(terms)), len(terms))
    ends = real_dtype(formula.dtype)
    narrowest = min(
        (x.itemsize // (1 + (x.kind == "c")) for x in formula.dtypes if x.kind in "fc"), default=8
    )
    limit = float(np.finfo("f4" if min(narrowest, ends.itemsize) < 8 else "f8").max) ** 0.5
    holds = ~has_nan & (high < limit)
    for term in terms:
        holds = holds & (term.high < limit)
    if function in (np.divide, np.reciprocal):
        holds = holds & (terms[-1].low > 1 / limit)
    low = np.where((low > 1 / limit) & (not may_vanish and not formula.is_masked), low / 2, 0)
    bounds = Interval(low.astype(ends), np.asarray(2 * high, ends), has_nan, formula.dtype)
    return bounds.where(holds, unknown)


def bounds_of_sum(term: Interval, count: int) -> Interval:
    """For sums of `count` values in an interval, in any order. A sum with NaN may be anything."""
    dtype, unknown = term.dtype, anything(term.dtype)
    if dtype.kind == "b":
        return term
    limit = float(np.iinfo(dtype).max if dtype.kind in "iu" else np.finfo(dtype).max)
    # Twice the exact bound, which leaves room for rounding.
    low, high = (end.astype(float) * (2 * count) for end in term[:2])
    holds = ~term.has_nan & (low > -limit / 2) & (high < limit / 2)
    low = np.where(low < 0, low.astype(term.low.dtype), term.low * (dtype.kind != "c"))
    high = np.where(high > 0, high.astype(term.high.dtype), term.high)
    return Interval(low, high, term.has_nan, dtype).where(holds, unknown)
