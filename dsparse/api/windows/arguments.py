"""What operations with a window share: their arguments, and tiles of an image with exact halos.

Nodes work channels-last, (N, *sizes, C). The other layout is a transpose on the way in and out.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dsparse.arguments import integer, is_sequence, one_of
from dsparse.ops.transpose import transposed
from dsparse.plan.costs import SORT_ENTRY, Operand
from dsparse.plan.grid import Grid, Spots
from dsparse.plan.node import Node
from dsparse.plan.sample import Sample
from dsparse_blocks.block import Box
from dsparse_blocks.dtypes import INT64, MAX_EXTENT, Array, Shape
from dsparse_blocks.window import Window

PerAxis = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]


_LAYOUTS = {
    1: (("NCL", "NCW"), ("NLC", "NWC")),
    3: (("NCDHW",), ("NDHWC",)),
}


class Layout(NamedTuple):
    """Where a user has the channels of images with so many spatial `axes`."""

    name: str
    axes: int
    is_channels_first: bool

    @staticmethod
    def named(name: str, axes: int) -> "Layout":
        """The names "NCHW" and "NHWC" serve for any number of axes."""
        first, last = _LAYOUTS.get(axes, ((), ()))
        one_of(name, "layout", (*first, *last, "NCHW", "NHWC"))
        return Layout(name, axes, name.startswith("NC"))

    def images(self, x: Node) -> Node:
        return transposed(x, (0, *range(2, self.axes + 2), 1)) if self.is_channels_first else x

    def checked_images(self, x: Node, call: str) -> Node:
        if len(x.shape) != self.axes + 2:
            raise ValueError(
                f"{call} needs x with {self.axes + 2} axes ({self.name}), but x has shape {x.shape}"
            )
        return self.images(x)

    def filters(self, weight: Node) -> Node:
        order = (*range(2, self.axes + 2), 1, 0)
        return transposed(weight, order) if self.is_channels_first else weight

    def shown(self, shape: Shape) -> Shape:
        return (shape[0], shape[-1], *shape[1:-1]) if self.is_channels_first else shape

    def result(self, y: Node) -> Node:
        """A new channels-last node as the user expects it."""
        y.shown_shape = self.shown(y.shape)
        return transposed(y, self.shown(tuple(range(len(y.shape)))))


def per_axis(value: Any, name: str, axes: int, least: int = 1) -> Shape:
    """Integers, given one for all axes or one for each."""
    values = list(value) if is_sequence(value) else [value]
    if len(values) not in (1, axes):
        raise ValueError(f"{name}={value!r} must be one integer, or {axes}: one for each axis")
    numbers = tuple(integer(own, f"{name}={value!r}") for own in values)
    if not all(least <= number <= MAX_EXTENT for number in numbers):
        raise ValueError(f"{name}={value!r} must be from {least} to 2**62")
    return numbers * (axes // len(numbers))


def parse_window(
    sizes: Shape,
    kernel: Shape,
    stride: Any,
    padding: Any,
    dilation: Any,
    kernel_name: str,
    may_overhang: bool = False,
) -> Window:
    axes = len(sizes)
    strides, dilations = per_axis(stride, "stride", axes), per_axis(dilation, "dilation", axes)
    extents = Window(kernel, strides, dilations, ((0, 0),) * axes).extents
    window = Window(kernel, strides, dilations, _parse_padding(padding, sizes, extents, strides))
    pairs = (window.rounded_up(sizes) if may_overhang else window).padding
    padded = tuple(size + sum(pads) for size, pads in zip(sizes, pairs, strict=True))
    if any(extent > size for extent, size in zip(extents, padded, strict=True)):
        raise ValueError(
            f"The kernel is larger than the padded input: {kernel_name} with dilation={dilation!r} "
            f"spans {extents}, but x's image {sizes} with padding={padding!r} is {padded}"
        )
    if max(padded) > MAX_EXTENT:
        raise ValueError(f"padding={padding!r} takes an axis of x's image {sizes} beyond 2**62")
    return window


def _parse_padding(padding: Any, sizes: Shape, extents: Shape, strides: Shape) -> Box:
    if isinstance(padding, str):
        one_of(padding, "padding", ("valid", "same"))
        totals = [
            max((max(-(-size // stride), 1) - 1) * stride + extent - size, 0) * (padding == "same")
            for size, extent, stride in zip(sizes, extents, strides, strict=True)
        ]
        return tuple((total // 2, total - total // 2) for total in totals)
    return parse_pairs(padding, len(sizes), "'valid', 'same', ")


def parse_pairs(padding: Any, axes: int, also: str = "") -> Box:
    given = list(padding) if is_sequence(padding) else [padding]
    pairs = [tuple(own) if is_sequence(own) else (own, own) for own in given]
    if len(pairs) not in (1, axes) or any(len(pair) != 2 for pair in pairs):
        raise ValueError(
            f"padding={padding!r} must be an integer, {also}or for each of {axes} axes an "
            "integer or a (low, high) pair"
        )
    name = f"padding={padding!r}"
    checked = tuple((integer(low, name, 0), integer(high, name, 0)) for low, high in pairs)
    return checked * (axes // len(checked))


def _halo_spans(window: Window, axis: int, size: int, cuts: Sequence[int]) -> Array:
    spans = [window.clip(axis, size, span)[0] for span in itertools.pairwise(cuts)]
    return np.array(spans, INT64)


def _centred_outputs(window: Window, axis: int, outputs: int, inputs: Array) -> Array:
    """The first output whose window is centred at or after each input."""
    centre = window.offset(axis, 0) + (window.extents[axis] - 1) // 2
    return np.asarray((-((centre - inputs) // window.stride[axis])).clip(0, outputs))


def image_operand(x: Grid, window: Window, channel_axis: int | None, rescan: float = 0) -> Operand:
    """`x` for a job whose first axes are the image and the output positions."""
    sizes = x.shape[1:-1]
    is_stored_so = x.order[-1] == len(x.shape) - 1 or x.shape[-1] == 1
    operand = Operand(
        x,
        (*range(len(sizes) + 1), channel_axis),
        rescan,
        0 if is_stored_so else x.entries * SORT_ENTRY,
    )
    for axis, (size, outputs) in enumerate(zip(sizes, window.outputs(sizes), strict=True)):
        operand.reads[axis + 1] = partial(_halo_spans, window, axis, size)
        inner = _centred_outputs(window, axis, outputs, np.array(x.cuts[axis + 1][1:-1], INT64))
        operand.matching[axis + 1] = tuple(sorted({0, *inner.tolist(), outputs}))
    return operand


def output_sample(x: Grid, window: Window) -> Sample:
    """Where among (image, *output positions, channel) the entries of `x` are felt."""
    points = x.sample.points.copy()
    for axis, outputs in enumerate(window.outputs(x.shape[1:-1])):
        points[axis + 1] = _centred_outputs(window, axis, outputs - 1, points[axis + 1])
    return Sample(points, x.sample.weights)


def reached_count(sites: float, inputs: float, outputs: float, window: Window) -> float:
    """The outputs that read any of `sites`, were those spread at random over `inputs`."""
    miss = (1 - min(sites / max(inputs, 1), 1)) ** window.taps
    spread = sites * window.taps / math.prod(window.stride)
    return min(spread, outputs * (1 - miss) if miss < 0.99 else outputs)


def widened_spots(x: Grid, window: Window) -> Spots:
    """The spots that `x` is known to lie in, or its sites if those reach less, after the window.

    Where padding meets a background there is a rim, which widens likewise.
    """
    axes = len(window.kernel)
    sites = Spots(x.entries / x.row_length, (1,) * axes, (0,) * axes)
    known = x.spots if x.spots and len(x.spots.extents) == axes else sites
    ends = zip(known.rim, window.padding, window.stride, strict=True)
    rim = tuple(-(-(own + max(pads)) // stride) if x.has_fill else 0 for own, pads, stride in ends)

    def widened(spots: Spots) -> Spots:
        spans = zip(spots.extents, window.extents, window.stride, strict=True)
        return Spots(spots.boxes, tuple(-(-(own + n - 1) // step) for own, n, step in spans), rim)

    return min(widened(known), widened(sites), key=lambda own: own.boxes * math.prod(own.extents))
