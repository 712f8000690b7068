"""The state that each reduction keeps for a group of values. States merge in any order."""

from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np

from dsparse_blocks.arrays.groups import Axes, Groups, tallies_of
from dsparse_blocks.core.dtypes import INT64, Array, DType
from dsparse_blocks.kernels.arrays.groups import add_tallies

State = tuple[Array, ...]  # arrays with a value for each group

# Counts are floats, which round past 2**53. Up to 2**48 cells, one missing cell falls below this.
_FULL_COUNT = 1 - 2.0**-49


@cache
def wide_dtype(dtype: DType) -> DType:
    """The dtype in which sums and products of `dtype` accumulate."""
    return np.dtype({"b": "i8", "i": "i8", "u": "u8", "f": "f8", "c": "c16"}[dtype.kind])


class Reducer(Protocol):
    @property
    def takes_positions(self) -> bool:
        """Whether `start` and `repeat` use their `positions`."""

    def start(self, groups: Groups, values: Array, positions: Array) -> State: ...

    def repeat(self, values: Array, counts: Array, positions: Array) -> State:
        """The state of `counts` (even over 2**63) copies of each value, first at `positions`."""

    def collapse(self, groups: Groups, state: State) -> State:
        """Merge the states within each group."""

    def finish(self, state: State) -> Array: ...


def merged(reducer: Reducer, states: list[State]) -> State:
    """Merge the states element-wise."""
    if len(states) == 1:
        return states[0]
    if isinstance(reducer, Mean):
        first, *others = np.broadcast_arrays(*(state[0] for state in states))
        tallies = first.copy()
        for other in others:
            add_tallies(other.ravel(), tallies.reshape(-1))
        return (tallies,)
    if isinstance(reducer, Sum):  # a sum needs no stacked copy
        total = states[0][0] + states[1][0]
        for (term,) in states[2:]:
            total += term
        return (total,)
    stacked = tuple(np.stack(np.broadcast_arrays(*field)) for field in zip(*states, strict=True))
    return reducer.collapse(Axes(stacked[0].shape, (0,)), stacked)


def _wrapped(counts: Array, dtype: DType) -> Array:
    if counts.dtype == object and dtype.kind in "iu":
        counts = (counts % 2**64).astype(np.uint64)
    return counts.astype(dtype if dtype.kind in "iu" else float)


class _ValueReducer:
    takes_positions = False

    def finish(self, state: State) -> Array:
        return state[0]


@dataclass(frozen=True)
class Sum(_ValueReducer):
    def start(self, groups: Groups, values: Array, positions: Array) -> State:
        return (groups.reduce(np.add, values, wide_dtype(values.dtype)),)

    def repeat(self, values: Array, counts: Array, positions: Array) -> State:
        wide = values.astype(wide_dtype(values.dtype))
        if wide.dtype.kind != "c":
            return (wide * _wrapped(counts, wide.dtype),)
        # By parts, since a complex product would spread an infinity to the other part as NaN.
        total = np.empty(np.broadcast_shapes(wide.shape, counts.shape), wide.dtype)
        total.real, total.imag = wide.real * counts.astype(float), wide.imag * counts.astype(float)
        return (total,)

    def collapse(self, groups: Groups, state: State) -> State:
        return (groups.reduce(np.add, state[0]),)


@dataclass(frozen=True)
class MagnitudeSum(Sum):
    """The sum of |x|, for real floats."""

    def start(self, groups: Groups, values: Array, positions: Array) -> State:
        is_signed = not values.min(initial=0) >= 0  # reading is cheaper than a copy
        return super().start(groups, np.abs(values) if is_signed else values, positions)

    def repeat(self, values: Array, counts: Array, positions: Array) -> State:
        return super().repeat(np.abs(values), counts, positions)


@dataclass(frozen=True)
class Mean(Sum):
    """The sum over `cells`, or for equal values exactly that value, which the sum would round.

    The state is a tally. As in a sum, zeros may be left out of it: its count then falls short.
    """

    cells: float  # in each whole group

    def start(self, groups: Groups, values: Array, positions: Array) -> State:
        return (groups.tally(values),)

    def repeat(self, values: Array, counts: Array, positions: Array) -> State:
        wide = values.astype(np.result_type(values, float))
        return (tallies_of(super().repeat(wide, counts, positions)[0], wide, counts),)

    def collapse(self, groups: Groups, state: State) -> State:
        total, count = (groups.reduce(np.add, state[0][name]) for name in ("total", "count"))
        return (tallies_of(total, groups.tally(state[0]["common"])["common"], count),)

    def finish(self, state: State) -> Array:
        total, common, count = (state[0][name] for name in ("total", "common", "count"))
        is_constant = (common == common) & (count >= self.cells * _FULL_COUNT)
        return np.where(is_constant, common, total / self.cells)


@dataclass(frozen=True)
class Product(_ValueReducer):
    """The state is the product, and a second product of only the zeros, infinities and NaNs.

    A product that overflows before it meets a zero is thus zero, and not NaN.
    """

    def _special(self, values: Array) -> Array:
        return np.where(np.isfinite(values), values != 0, np.abs(values)).astype(np.float32)

    def start(self, groups: Groups, values: Array, positions: Array) -> State:
        wide = values.astype(wide_dtype(values.dtype))
        return self.collapse(groups, (wide, self._special(values)))

    def repeat(self, values: Array, counts: Array, positions: Array) -> State:
        wide = values.astype(wide_dtype(values.dtype))
        if wide.dtype.kind in "iu":  # wrapped integer powers are periodic from the 64th on
            powers = wide ** np.minimum(counts, (counts - 64) % 2**62 + 64).astype(wide.dtype)
        else:  # a float cannot tell a large odd count from an even one
            powers = wide ** (counts - counts % 2).astype(float)
            powers = np.where((counts % 2).astype(bool), powers * wide, powers)
        return powers, np.broadcast_to(self._special(values), powers.shape)

    def collapse(self, groups: Groups, state: State) -> State:
        return tuple(groups.reduce(np.multiply, field) for field in state)

    def finish(self, state: State) -> Array:
        product, special = state
        return np.where(special > 0, product, special.astype(product.dtype))


@dataclass(frozen=True)
class Extreme(_ValueReducer):
    ufunc: np.ufunc  # minimum or maximum

    def start(self, groups: Groups, values: Array, positions: Array) -> State:
        return (groups.reduce(self.ufunc, values),)

    def repeat(self, values: Array, counts: Array, positions: Array) -> State:
        return (np.broadcast_arrays(values, counts)[0],)

    def collapse(self, groups: Groups, state: State) -> State:
        return (groups.reduce(self.ufunc, state[0]),)


@dataclass(frozen=True)
class FirstExtreme:
    """The extreme value and its first position. A NaN beats any number."""

    ufunc: np.ufunc
    takes_positions = True

    def start(self, groups: Groups, values: Array, positions: Array) -> State:
        best = groups.reduce(self.ufunc, values)
        is_best = (values == groups.spread(best)) | (values != values)
        return best, groups.reduce(np.minimum, np.where(is_best, positions, np.iinfo(INT64).max))

    def repeat(self, values: Array, counts: Array, positions: Array) -> State:
        return tuple(np.broadcast_arrays(values, positions, counts)[:2])

    def collapse(self, groups: Groups, state: State) -> State:
        return self.start(groups, *state)

    def finish(self, state: State) -> Array:
        return state[1]


def _squares(values: Array) -> Array:
    return np.asarray(values.real**2 + values.imag**2 if values.dtype.kind == "c" else values**2)


def _common_or(tallies: Array, means: Array) -> Array:
    """Equal values are their own mean, with no rounding, so that they have no variance."""
    return np.where(np.isnan(tallies["common"]), means, tallies["common"])


@dataclass(frozen=True)
class Deviation(_ValueReducer):
    """The sum of squared distances from the mean, with the mean and the count, all in float64."""

    def start(self, groups: Groups, values: Array, positions: Array) -> State:
        tallies = groups.tally(values)
        counts = tallies["count"].copy()
        means = _common_or(tallies, tallies["total"] / counts.clip(min=1))
        return groups.reduce(np.add, _squares(values - groups.spread(means))), means, counts

    def repeat(self, values: Array, counts: Array, positions: Array) -> State:
        means, sizes = np.broadcast_arrays(values.astype(np.result_type(values, float)), counts)
        return _squares(means - means), means, sizes.astype(float)

    def collapse(self, groups: Groups, state: State) -> State:
        squares, means, counts = state
        total = groups.reduce(np.add, counts)
        shares = counts / groups.spread(total)
        mean = _common_or(groups.tally(means), groups.reduce(np.add, means * shares))
        # A state of no values is at no distance, or a square that overflows would make NaN of it.
        deviations = squares + counts * _squares((means - groups.spread(mean)) * (counts > 0))
        return groups.reduce(np.add, deviations), mean, total


@dataclass(frozen=True)
class Norm(_ValueReducer):
    """The state is a scale and sum((|x| / scale) ** power), which cannot overflow or underflow."""

    power: float  # above zero

    def start(self, groups: Groups, values: Array, positions: Array) -> State:
        magnitudes = np.abs(values.astype(np.result_type(values, float), copy=False))
        safe = 1e100 ** min(2 / self.power, 1)
        if not (
            magnitudes.max() < safe and not ((magnitudes < 1 / safe) & (magnitudes != 0)).any()
        ):
            return self.collapse(groups, (magnitudes, np.ones(1)))
        magnitudes **= self.power
        total = groups.reduce(np.add, magnitudes)
        return np.sign(total), total

    def repeat(self, values: Array, counts: Array, positions: Array) -> State:
        magnitudes = np.abs(values.astype(np.result_type(values, float)))
        return tuple(np.broadcast_arrays(magnitudes, counts.astype(float)))

    def collapse(self, groups: Groups, state: State) -> State:
        scales, totals = state
        largest = groups.reduce(np.maximum, scales).clip(min=0)
        spread = groups.spread(largest)
        shares = np.where(scales == spread, 1, scales / spread)
        return largest, groups.reduce(np.add, totals * shares**self.power)

    def finish(self, state: State) -> Array:
        return np.asarray(state[0] * state[1] ** (1 / self.power))
