"""Filters in the layout of the direct kernels: panels whose sums stay in registers."""

import math
from functools import lru_cache

import numpy as np

from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape, as_operand
from dsparse_blocks.core.memory import aligned
from dsparse_blocks.kernels.base.lanes import Width, width_for
from dsparse_blocks.kernels.windows.gather import CACHED_OUTPUTS

# A kernel's features, and then what `Panels.operands` gives.
Operands = tuple[Array, Array, Array, Array, Width]


class Panels:
    """The layout (panel, tap, channel, lane) for weights of `shape`, (taps, C / groups, K).

    A panel spans the channels of all its filters' groups, with zeros where a filter reads none.
    """

    def __init__(self, shape: Shape, dtype: DType, groups: int, registers: int = 2) -> None:
        self.weight_shape, self.dtype, (taps, per_group, filters) = shape, dtype, shape
        self.width = width_for(filters, dtype.itemsize, registers)
        lanes = len(self.width)
        panel, lane = np.divmod(np.arange(filters), lanes)
        group_first = np.arange(filters) // (filters // groups) * per_group
        span = int((group_first - group_first[panel * lanes]).max()) + per_group
        self.first_channels = np.minimum(group_first[::lanes], groups * per_group - span)
        self.shape = (len(self.first_channels), taps, span, lanes)
        self._is_full = span == per_group and not filters % lanes
        channel = (group_first - self.first_channels[panel]) + np.arange(per_group)[:, None]
        self._places = (slice(None), panel, channel, lane)

    def zeros(self) -> Array:
        what = "A dense copy of the filters"
        return aligned(math.prod(self.shape), self.dtype, what, zeros=True).reshape(self.shape)

    def operands(self, weight: Array, bias: Array | None) -> tuple[Array, Array, Array, Width]:
        """A kernel's weights, first channels, bias and width."""
        packed, padded = self.zeros(), np.zeros(self.shape[0] * len(self.width), self.dtype)
        if self._is_full:  # a plain copy is several times as fast
            by_tap = packed.transpose(1, 2, 0, 3)
            by_tap[...] = weight.reshape(by_tap.shape)
        else:
            packed.swapaxes(0, 1)[self._places] = weight
        padded[: weight.shape[-1]] = 0 if bias is None else bias.ravel()
        return as_operand(packed), self.first_channels, as_operand(padded), self.width

    def unpack(self, packed: Array) -> Array:
        if self._is_full:
            return packed.transpose(1, 2, 0, 3).reshape(self.weight_shape)
        return packed.swapaxes(0, 1)[self._places]


# A network asks for the same few layouts again and again.
panels_for = lru_cache(maxsize=64)(Panels)


def sorting_room(taps: int) -> tuple[Array, Array]:
    """The work arrays in which a kernel sorts pairs by tap."""
    return np.empty(taps + 1, INT64), np.empty((2, CACHED_OUTPUTS * taps), INT64)
