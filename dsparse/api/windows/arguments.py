"""The arguments that convolution and pooling share: layout, stride, padding and dilation.

Nodes work channels-last, (N, *sizes, C). The other layout is a transpose on the way in and out.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from dsparse.common.arguments import integer, is_sequence, one_of
from dsparse.model.node import Node
from dsparse.nodes.arrays.transpose import transposed
from dsparse_blocks.core.block import Box
from dsparse_blocks.core.dtypes import MAX_EXTENT, Shape
from dsparse_blocks.windows.window import Window

PerAxis = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]

# The channels-first and channels-last names, by the number of spatial axes.
_LAYOUTS = {1: (("NCL", "NCW"), ("NLC", "NWC")), 3: (("NCDHW",), ("NDHWC",))}


class ImageLayout(NamedTuple):
    """The user's axis order for images with `axes` spatial axes; converts to channels-last."""

    name: str
    axes: int
    is_channels_first: bool

    @staticmethod
    def named(name: str, axes: int) -> "ImageLayout":
        """The names "NCHW" and "NHWC" serve for any number of axes."""
        first, last = _LAYOUTS.get(axes, ((), ()))
        one_of(name, "layout", (*first, *last, "NCHW", "NHWC"))
        return ImageLayout(name, axes, name.startswith("NC"))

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
        """A new channels-last node in the user's layout, which `explain()` then shows too."""
        y.shown_shape = self.shown(y.shape)
        return transposed(y, self.shown(tuple(range(len(y.shape)))))


def per_axis(value: Any, name: str, axes: int, minimum: int = 1) -> Shape:
    """An integer for each axis, from a `value` that gives one for all or one for each."""
    values = list(value) if is_sequence(value) else [value]
    if len(values) not in (1, axes):
        raise ValueError(f"{name}={value!r} must be one integer, or {axes}: one for each axis")
    numbers = tuple(integer(number, f"{name}={value!r}") for number in values)
    if not all(minimum <= number <= MAX_EXTENT for number in numbers):
        raise ValueError(f"{name}={value!r} must be from {minimum} to 2**62")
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
    is_plain = {type(stride), type(padding), type(dilation)} <= {int, str}
    parse = _parse_window if is_plain else _parse_window.__wrapped__
    return parse(sizes, kernel, stride, padding, dilation, kernel_name, may_overhang)


@lru_cache(maxsize=256)
def _parse_window(
    sizes: Shape,
    kernel: Shape,
    stride: Any,
    padding: Any,
    dilation: Any,
    kernel_name: str,
    may_overhang: bool,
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


def parse_pairs(padding: Any, axes: int, alternatives: str = "") -> Box:
    pads = list(padding) if is_sequence(padding) else [padding]
    pairs = [tuple(pad) if is_sequence(pad) else (pad, pad) for pad in pads]
    if len(pairs) not in (1, axes) or any(len(pair) != 2 for pair in pairs):
        raise ValueError(
            f"padding={padding!r} must be an integer, {alternatives}or for each of {axes} axes an "
            "integer or a (low, high) pair"
        )
    name = f"padding={padding!r}"
    checked = tuple((integer(low, name, 0), integer(high, name, 0)) for low, high in pairs)
    return checked * (axes // len(checked))
