"""The node of a pooling."""

import itertools
import math
from functools import cache

from dsparse.common.arguments import within_limits
from dsparse.model.grid import Grid, cell_box, derived
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import Part, new_task, zero_part
from dsparse.nodes.windows.halos import (
    has_spatial_fill,
    image_operand,
    image_splits,
    output_sample,
    reached_count,
    widened_site_boxes,
)
from dsparse.plan.choose import all_zeros, choose_cuts
from dsparse.plan.costs import Job, unless_self_shared
from dsparse.plan.lowering import prepared_tiles
from dsparse.plan.tiles import cut_tiles
from dsparse_blocks.core.block import Block, box_shape
from dsparse_blocks.windows.pool import Averaging, pool
from dsparse_blocks.windows.window import Window

_POOLED_BYTE = 3e-9  # seconds, on the scale of `plan.costs`

# Axes are pooled in turn, so a task holds its input's sites and the previous axis's result.
_SCRATCH = 2


class Pool(Node):
    plan_fields = ("window", "averaging")

    def __init__(self, x: Node, window: Window, averaging: Averaging | None) -> None:
        shape = within_limits((x.shape[0], *window.outputs(x.shape[1:-1]), x.shape[-1]))
        super().__init__(shape, x.dtype, x)
        self.op = f"{'avg' if averaging else 'max'}_pool{len(window.kernel)}d"
        self.window, self.averaging = window, averaging

    def seconds(self, *blocks: Block) -> float:
        (x,), sizes = blocks, blocks[0].shape[1:-1]
        may_be_empty = any(map(self.window.may_be_empty, range(len(sizes)), sizes))
        if x.fill is not None or may_be_empty or 0 in self.shape:
            return math.inf
        growth = max(self.window.taps / math.prod(self.window.stride), 1)
        return unless_self_shared(x.nbytes * growth * _POOLED_BYTE)

    def run(self, *blocks: Block) -> Block:
        return pool(blocks[0], self.window, self.averaging)

    def stores_fill(self, *inputs: Grid) -> bool:
        return has_spatial_fill(self.inputs[0])

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (x,), window, sizes = inputs, self.window, inputs[0].shape[1:-1]
        # A window that covers only padding has a value even where the image has no entries.
        may_be_empty = any(map(window.may_be_empty, range(len(sizes)), sizes))
        if 0 in self.shape or not (x.parts or may_be_empty):
            return all_zeros(self.shape, self.dtype, "batch")
        sites, site_boxes = max(x.entries / x.row_length, 1), widened_site_boxes(x, window)
        reached = reached_count(sites, math.prod(x.shape[:-1]), math.prod(self.shape[:-1]), window)
        border = math.prod(self.shape[:-1]) * site_boxes.border_share(self.shape[1:-1])
        growth = min(reached, site_boxes.boxes * math.prod(site_boxes.extents) + border) / sites
        axes, splits = tuple(range(len(self.shape))), image_splits(len(sizes))
        image = image_operand(x, window, None)
        nbytes, work = x.nbytes * max(growth, 1), cache(lambda: output_sample(x, window))
        seconds = nbytes * _POOLED_BYTE
        job = Job(self.shape, [image], splits, work, seconds, axes, nbytes, scratch=_SCRATCH)
        cuts, choice = choose_cuts(job, "auto", machine)

        tiles = cut_tiles(x, image.spans(cuts), machine)
        tiles, parts = prepared_tiles(image, tiles, [*tiles], self.dtype), {}
        cells = (
            itertools.product(*(range(len(edges) - 1) for edges in cuts)) if may_be_empty else tiles
        )
        for cell in cells:
            box = cell_box(cuts, cell)
            shape, (reads, tile_window) = box_shape(box), window.tile(sizes, box[1:-1])
            tile_shape = (shape[0], *box_shape(reads), shape[-1])
            tile = tiles.get(cell) or zero_part(tile_shape, self.dtype)
            arguments = (tile, tile_window, self.averaging)
            source = new_task(self.op, pool, *arguments, runs_anywhere=choice.runs_anywhere)
            entries, scratch = min(tile.entries * growth, math.prod(shape)), tile.nbytes * _SCRATCH
            parts[cell] = Part(source, shape, axes, entries, tile.nbytes * growth, None, scratch)
        statistics = derived(
            inputs,
            basis="fewer if sites cluster",
            expected_row_length=x.row_length,
            site_boxes=site_boxes,
        )
        return Grid(self.shape, self.dtype, cuts, parts, statistics, choice=choice)
