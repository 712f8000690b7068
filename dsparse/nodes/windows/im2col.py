"""The node of im2col."""

import math
from functools import cache

from dsparse.common.arguments import within_limits
from dsparse.model.grid import Grid, cell_box, cell_shape, derived
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import bytes_for, estimated_part, new_task
from dsparse.nodes.windows.halos import image_operand, image_splits, output_sample
from dsparse.plan.choose import all_zeros, choose_cuts
from dsparse.plan.costs import Job
from dsparse.plan.lowering import prepared_tiles
from dsparse.plan.tiles import cut_tiles
from dsparse_blocks.windows.im2col import im2col
from dsparse_blocks.windows.window import Window

# Tiles are runs of whole output lines, since the result's positions are one axis.
_BY_LINES = image_splits(1)

_PATCH_BYTE = 2e-9  # seconds, on the scale of `plan.costs`
_ORDER = (0, 1, 2)


class Im2col(Node):
    op = "im2col"
    plan_fields = ("window", "channel_major")

    def __init__(self, x: Node, window: Window, channel_major: bool) -> None:
        outputs = math.prod(window.outputs(x.shape[1:-1]))
        shape = within_limits((x.shape[0], outputs, window.taps * x.shape[-1]))
        super().__init__(shape, x.dtype, x)
        self.window, self.channel_major = window, channel_major

    def stores_fill(self, *inputs: Grid) -> bool:
        return inputs[0].has_unstored_fill

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (x,), window = inputs, self.window
        if not x.parts:
            return all_zeros(self.shape, self.dtype, "batch")
        sizes = x.shape[1:-1]
        outputs, copies = window.outputs(sizes), window.taps / math.prod(window.stride)
        entries = min(x.entries * copies, math.prod(self.shape))
        nbytes = bytes_for(self.shape, _ORDER, entries, self.dtype)
        image, shape = image_operand(x, window, None), (x.shape[0], *outputs, x.shape[-1])
        work, axes = cache(lambda: output_sample(x, window)), tuple(range(len(shape)))
        job = Job(shape, [image], _BY_LINES, work, nbytes * _PATCH_BYTE, axes, nbytes, scratch=1)
        cuts, choice = choose_cuts(job, "auto", machine)

        line = math.prod(outputs[1:])
        result_cuts = (cuts[0], tuple(cut * line for cut in cuts[1]), (0, self.shape[2]))
        tiles = cut_tiles(x, image.spans(cuts), machine)
        parts = {}
        for cell, tile in prepared_tiles(image, tiles, [*tiles], self.dtype).items():
            tile_window = window.tile(sizes, cell_box(cuts, cell)[1:-1])[1]
            source = new_task("im2col", im2col, tile, tile_window, self.channel_major)
            index = (*cell[:2], 0)
            shape = cell_shape(result_cuts, index)
            part = estimated_part(source, shape, _ORDER, self.dtype, tile.entries * copies)
            part.scratch, parts[index] = part.nbytes, part
        statistics = derived(inputs, basis="from counts", has_fill=False)
        return Grid(self.shape, self.dtype, result_cuts, parts, statistics, choice=choice)
