"""The patches under a sliding window, as a matrix for each image."""

import math
from functools import cache
from typing import Any, Literal

from dsparse.arguments import within_limits
from dsparse.ops.asarray import as_node
from dsparse.ops.transpose import transposed
from dsparse.ops.windows import (
    Layout,
    Padding,
    PerAxis,
    image_operand,
    output_sample,
    parse_window,
    per_axis,
)
from dsparse.plan.choose import all_zeros, choose_cuts
from dsparse.plan.costs import Job, Split
from dsparse.plan.grid import Grid, cell_box, cell_shape
from dsparse.plan.lowering import ready_tiles
from dsparse.plan.machine import Machine
from dsparse.plan.node import Node
from dsparse.plan.part import bytes_for, call, estimated
from dsparse.plan.tiles import cut_tiles
from dsparse.tensor import Tensor
from dsparse_blocks import im2col as blocks
from dsparse_blocks.window import Window

# Tiles are runs of whole output lines, since the result's positions are one axis.
_BY_LINES = {"batch": Split(((0,),), ((0,),)), "space": Split(((0, 1),), ((1,),))}

_PATCH_BYTE = 2e-9  # seconds, on the scale of `plan.costs`
_ORDER = (0, 1, 2)


def im2col(
    x: Any,
    kernel_size: PerAxis,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: Literal["NCHW", "NHWC"] = "NCHW",
) -> Tensor:
    """The patch under each position of a window, with `conv2d`'s arguments.

    "NCHW" gives (N, C*R*S, P*Q), as PyTorch's `unfold` does. "NHWC" gives (N, P*Q, R*S*C).

    >>> import dsparse as ds
    >>> ds.im2col([[[[1, 0, 2]]]], (1, 2)).to_numpy()
    array([[[1, 0],
            [0, 2]]])
    """
    images = Layout.named(layout, 2).checked_images(as_node(x), "im2col")
    kernel = per_axis(kernel_size, "kernel_size", 2)
    name = f"kernel_size={kernel_size!r}"
    window = parse_window(images.shape[1:-1], kernel, stride, padding, dilation, name)
    patches = Im2col(images, window, channel_major=layout == "NCHW")
    given = transposed(patches, (0, 2, 1)) if layout == "NCHW" else patches
    patches.shown_shape = given.shape
    return Tensor(given)


class Im2col(Node):
    op = "im2col"

    def __init__(self, x: Node, window: Window, channel_major: bool) -> None:
        outputs = math.prod(window.outputs(x.shape[1:-1]))
        super().__init__(
            within_limits((x.shape[0], outputs, window.taps * x.shape[-1])), x.dtype, x
        )
        self.window, self.channel_major = window, channel_major

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (x,), window = inputs, self.window
        if not x.parts:
            return all_zeros(self.shape, self.dtype, "batch")
        sizes = x.shape[1:-1]
        outputs, copies = window.outputs(sizes), window.taps / math.prod(window.stride)
        nbytes = bytes_for(
            self.shape, _ORDER, min(x.entries * copies, math.prod(self.shape)), self.dtype
        )
        image, shape = image_operand(x, window, None), (x.shape[0], *outputs, x.shape[-1])
        work, axes = cache(lambda: output_sample(x, window)), tuple(range(len(shape)))
        job = Job(shape, [image], _BY_LINES, work, nbytes * _PATCH_BYTE, axes, nbytes, scratch=1)
        cuts, choice = choose_cuts(job, "auto", machine)

        line = math.prod(outputs[1:])
        own_cuts = (cuts[0], tuple(cut * line for cut in cuts[1]), (0, self.shape[2]))
        tiles = cut_tiles(x, image.spans(cuts), machine)
        parts = {}
        for cell, tile in ready_tiles(image, tiles, [*tiles], self.dtype).items():
            own = window.tile(sizes, cell_box(cuts, cell)[1:-1])[1]
            source = call("im2col", blocks.im2col, tile, own, self.channel_major)
            index = (*cell[:2], 0)
            part = estimated(
                source, cell_shape(own_cuts, index), _ORDER, self.dtype, tile.entries * copies
            )
            part.scratch, parts[index] = part.nbytes, part
        return Grid(self.shape, self.dtype, own_cuts, parts, choice=choice, basis="from counts")
