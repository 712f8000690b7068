"""The arithmetic of sliding windows, in any number of axes."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dsparse_blocks.core.block import Box
from dsparse_blocks.core.dtypes import INT64, Array, Shape

Span = tuple[int, int]

IDENTITY = (1, 1, 1, (0, 0))  # the kernel, stride, dilation and padding that leave an axis as it is


class Window(NamedTuple):
    """On each axis, output p and tap r read input p * stride + r * dilation - low padding.

    Padding reads as zero and is never stored.
    """

    kernel: Shape
    stride: Shape
    dilation: Shape
    padding: tuple[Span, ...]  # (low, high) on each axis

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def extents(self) -> Shape:
        """How far the window spans on each axis."""
        return tuple((r - 1) * d + 1 for r, d in zip(self.kernel, self.dilation, strict=True))

    @lru_cache(maxsize=1024)  # noqa: B019 (a window is a few integers)
    def outputs(self, sizes: Shape) -> Shape:
        axes = zip(sizes, self.padding, self.extents, self.stride, strict=True)
        return tuple((size + sum(pads) - extent) // step + 1 for size, pads, extent, step in axes)

    def offset(self, axis: int, tap: int) -> int:
        """The input that output 0 reads through `tap`."""
        return tap * self.dilation[axis] - self.padding[axis][0]

    def clip(self, axis: int, size: int, outputs: Span) -> tuple[Span, Span]:
        """The inputs that a span of outputs reads, and the (low, high) padding around them."""
        # Map the last output, not the stop, which would add a stride's worth of unread inputs.
        first = outputs[0] * self.stride[axis] + self.offset(axis, 0)
        last = (outputs[1] - 1) * self.stride[axis] + self.offset(axis, self.kernel[axis] - 1)
        start, stop = min(max(first, 0), size), min(max(last + 1, 0), size)
        padding = (start - first, last + 1 - stop) if stop > start else (last + 1 - first, 0)
        return (start, stop), padding

    def readers(self, axis: int, size: int, outputs: Span, inputs: Span) -> Span:
        """Which of `outputs` can read `inputs`. Both `inputs` and the result are tile-relative."""
        stride, low = self.stride[axis], self.clip(axis, size, outputs)[1][0]
        first = -(((self.kernel[axis] - 1) * self.dilation[axis] - low - inputs[0]) // stride)
        last, count = (inputs[1] - 1 + low) // stride, outputs[1] - outputs[0]
        return min(max(first, 0), count), min(max(last + 1, 0), count)

    def interior(self, axis: int, size: int) -> Span:
        """The outputs that read no padding."""
        (low, high), stride, extent = self.padding[axis], self.stride[axis], self.extents[axis]
        start = min(-(-low // stride), (size + low + high - extent) // stride + 1)
        return start, max((size + low - extent) // stride + 1, start)

    def may_be_empty(self, axis: int, size: int) -> bool:
        """Whether some output might read nothing but padding."""
        widest = max(self.padding[axis])
        return widest >= self.extents[axis] or (widest > 0 and self.dilation[axis] > size)

    def count_taps(self, axis: int, outputs: Array, start: int, stop: int) -> Array:
        """How many taps of each of these outputs read an input from `start` up to `stop`."""
        first = np.multiply(outputs, self.stride[axis], dtype=INT64) + self.offset(axis, 0)
        low, high = (
            (-((first - edge) // self.dilation[axis])).clip(0, self.kernel[axis])
            for edge in (start, stop)
        )
        return np.asarray(high - low)

    def along(self, axis: int) -> "Window":
        """The window on one axis, which leaves the others as they are."""

        def only(values: tuple[Any, ...], other: Any) -> tuple[Any, ...]:
            return tuple(value if i == axis else other for i, value in enumerate(values))

        return Window(*map(only, self, IDENTITY))

    def rounded_up(self, sizes: Shape) -> "Window":
        """Ceil mode: more high padding wherever a last window would start before the image ends."""
        padding, axes = [], zip(sizes, self.padding, self.extents, self.stride, strict=True)
        for size, (low, high), extent, stride in axes:
            last = -((extent - size - low - high) // stride) * stride
            padding.append((low, last + extent - size - low if last < size + low else high))
        return self.padded(tuple(padding))

    def padded(self, padding: tuple[Span, ...]) -> "Window":
        return Window(self.kernel, self.stride, self.dilation, padding)

    def tile(self, sizes: Shape, outputs: Box) -> tuple[Box, "Window"]:
        """The tile that a box of outputs reads, and the window that computes the box from it."""
        reads, padding = zip(*map(self.clip, range(len(sizes)), sizes, outputs), strict=True)
        return reads, self.padded(padding)

    def overlap(self, axis: int, tap: int, size: int, outputs: int) -> tuple[slice, slice]:
        """The outputs for which `tap` reads the image (not padding), and the inputs it reads."""
        stride, offset = self.stride[axis], self.offset(axis, tap)
        start = max(-(offset // stride), 0)
        stop = min((size - 1 - offset) // stride + 1, outputs)
        if stop <= start:
            return slice(0, 0), slice(0, 0)
        read = slice(start * stride + offset, (stop - 1) * stride + offset + 1, stride)
        return slice(start, stop), read

    def taps_on(self, axis: int, outputs: int, inputs: Array) -> tuple[Array, int, Array]:
        """The taps through which each input is read: the first, the step between, and how many."""
        stride, dilation = self.stride[axis], self.dilation[axis]
        reach = np.add(inputs, self.padding[axis][0], dtype=INT64)
        # reach - tap * dilation must be a multiple of the stride, fixing the tap modulo `step`.
        common = math.gcd(stride, dilation)
        step = stride // common
        wide = (reach // common % step).astype(INT64 if step < 2**31 else object)
        residue = (wide * pow(dilation // common, -1, step) % step).astype(INT64)
        min_tap = (-(((outputs - 1) * stride - reach) // dilation)).clip(min=0)
        first = min_tap + (residue - min_tap) % step
        max_tap = np.minimum(reach // dilation, self.kernel[axis] - 1)
        return first, step, ((max_tap - first) // step + 1).clip(min=0) * (reach % common == 0)
