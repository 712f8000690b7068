"""The arithmetic of sliding windows, in any number of axes."""

import math
from dataclasses import dataclass, replace

from dsparse_blocks.block import Box
from dsparse_blocks.dtypes import Shape


@dataclass(frozen=True)
class Window:
    """On each axis, output p and tap r read input p * stride + r * dilation - low padding.

    Padding reads as zero and is never stored.
    """

    kernel: Shape
    stride: Shape
    dilation: Shape
    padding: tuple[tuple[int, int], ...]

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def extents(self) -> Shape:
        """How far the window spans on each axis."""
        return tuple((r - 1) * d + 1 for r, d in zip(self.kernel, self.dilation, strict=True))

    def outputs(self, sizes: Shape) -> Shape:
        return tuple(
            (size + low + high - extent) // stride + 1
            for size, (low, high), extent, stride in zip(
                sizes, self.padding, self.extents, self.stride, strict=True
            )
        )

    def offset(self, axis: int, tap: int) -> int:
        """The input that output 0 reads through `tap`."""
        return tap * self.dilation[axis] - self.padding[axis][0]

    def reach(self, axis: int, size: int, start: int, stop: int) -> tuple[int, int]:
        """The span of real inputs under outputs start:stop; empty if they see only padding."""
        first, last = self._ends(axis, start, stop)
        return min(max(first, 0), size), min(max(last + 1, 0), size)

    def _ends(self, axis: int, start: int, stop: int) -> tuple[int, int]:
        # The closed interval is mapped: the open one would add a stride's worth of unread cells.
        return (
            start * self.stride[axis] + self.offset(axis, 0),
            (stop - 1) * self.stride[axis] + self.offset(axis, self.kernel[axis] - 1),
        )

    def tile(self, sizes: Shape, outputs: Box) -> tuple[Box, "Window"]:
        """The inputs that a box of outputs reads, and the window that makes it from only those."""
        reads, padding = [], []
        for axis, (size, span) in enumerate(zip(sizes, outputs, strict=True)):
            first, last = self._ends(axis, *span)
            start, stop = self.reach(axis, size, *span)
            reads.append((start, stop))
            padding.append(
                (start - first, last + 1 - stop) if stop > start else (last + 1 - first, 0)
            )
        return tuple(reads), replace(self, padding=tuple(padding))

    def overlap(self, axis: int, tap: int, size: int, outputs: int) -> tuple[slice, slice]:
        """The outputs for which `tap` reads a real input, and those inputs."""
        stride, offset = self.stride[axis], self.offset(axis, tap)
        start = max(-(offset // stride), 0)
        stop = min((size - 1 - offset) // stride + 1, outputs)
        if stop <= start:
            return slice(0, 0), slice(0, 0)
        return slice(start, stop), slice(
            start * stride + offset, (stop - 1) * stride + offset + 1, stride
        )
