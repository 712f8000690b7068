"""What reductions that leave NaN out need beyond the ordinary ones."""

import math
from dataclasses import dataclass

import numpy as np

from dsparse_blocks.arrays.groups import Groups, identity_of
from dsparse_blocks.arrays.reducers import State
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, Array
from dsparse_blocks.core.export import count_nonzero


@dataclass(frozen=True)
class NanMoments:
    """The state is the count of the numbers, their sum, their mean, and their squares about it.

    As with `Mean` and `Deviation`, equal numbers are exactly their own mean, and have no variance.
    """

    ddof: float | None  # of a variance, or None for the mean
    takes_positions = False

    def start(self, groups: Groups, values: Array, positions: Array) -> State:
        return self.collapse(groups, self.repeat(values, np.ones(1), positions))

    def repeat(self, values: Array, counts: Array, positions: Array) -> State:
        is_number = values == values
        means = np.where(is_number, values, 0).astype(np.result_type(values, float), copy=False)
        means, sizes = np.broadcast_arrays(means, counts.astype(float) * is_number)
        squares = () if self.ddof is None else (np.abs(means - means),)
        return sizes.copy(), means * sizes, means.copy(), *squares

    def collapse(self, groups: Groups, state: State) -> State:
        counts, totals, means = state[:3]
        count, total = groups.reduce(np.add, counts), groups.reduce(np.add, totals)
        low, high = (
            groups.reduce(ufunc, np.where(counts > 0, means, identity_of(ufunc, means.dtype)))
            for ufunc in (np.minimum, np.maximum)
        )
        mean = np.where(low == high, low, total / count.clip(min=1))
        if self.ddof is None:
            return count, total, mean
        distances = np.where(counts > 0, np.abs(means - groups.spread(mean)), 0)
        return count, total, mean, groups.reduce(np.add, state[3] + counts * distances**2)

    def finish(self, state: State) -> Array:
        if self.ddof is None:
            return np.where(state[0] > 0, state[2], np.nan)
        return np.where(state[0] > self.ddof, state[3] / (state[0] - self.ddof), np.nan)


def refuse_all_nan(flags: Block) -> Block:
    """Zeros, unless `flags` marks a line as having no number."""
    if count := count_nonzero(flags):
        cells = math.prod(flags.shape)
        raise ValueError(f"{count:,} of {cells:,} slices are all NaN, and so have no extreme")
    return Block.empty(flags.shape, INT64)
