"""The node that keeps only what a masked transposed convolution needs of an image with a fill."""

import math

from dsparse.model.grid import Grid, cell_box, derived
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import estimated_part, new_task
from dsparse.nodes.windows.halos import halo_spans
from dsparse.plan.costs import Operand
from dsparse.plan.lowering import prepared_tiles
from dsparse.plan.tiles import cut_tiles, spans_of
from dsparse_blocks.core.block import box_shape
from dsparse_blocks.core.dtypes import Shape
from dsparse_blocks.windows.masks import reaching_mask
from dsparse_blocks.windows.window import Window


class ReachingMask(Node):
    """Equals `x` at the sites whose transposed convolution, of `sizes`, can reach the mask.

    Other sites are unspecified. `window` is the forward convolution's.
    """

    op = "sites under the mask"
    is_shown = False
    plan_fields = ("sizes", "window")

    def __init__(self, x: Node, mask: Node, sizes: Shape, window: Window) -> None:
        super().__init__(x.shape, x.dtype, x, mask)
        self.sizes, self.window = sizes, window

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (x, mask), order = inputs, tuple(range(len(self.shape)))
        if not x.statistics.has_fill:
            return x
        halos = (halo_spans(self.window, a, n, x.cuts[a + 1]) for a, n in enumerate(self.sizes))
        is_cut = [size > 1 for size in mask.shape[:-1]] + [False]
        spans = [spans_of((0, size)) for size in mask.shape]
        for axis, reads in enumerate([spans_of(x.cuts[0]), *halos]):
            spans[axis] = reads if is_cut[axis] else spans[axis]
        tiles = cut_tiles(mask, spans, machine)
        indices = {cell: tuple(map(int.__mul__, cell, is_cut)) for cell in x.parts}
        indices = {cell: index for cell, index in indices.items() if index in tiles}
        tiles = prepared_tiles(Operand(mask, ()), tiles, indices.values(), mask.dtype)
        parts, copies = {}, self.window.taps / math.prod(self.window.stride)
        for cell, index in indices.items():
            part, tile = x.parts[cell], tiles[index]
            reads_box, window = self.window.tile(self.sizes, cell_box(x.cuts, cell)[1:-1])
            if 0 in (sizes := box_shape(reads_box)):
                continue
            source = new_task("mask-sites", reaching_mask, part, tile, sizes, window)
            targets = tile.entries * part.shape[0] * math.prod(sizes) / math.prod(tile.shape[:-1])
            entries = (
                part.entries if mask.statistics.has_fill else targets * copies * part.shape[-1]
            )
            parts[cell] = estimated_part(source, part.shape, order, self.dtype, entries)
        statistics = derived(
            inputs,
            basis="fewer if sites cluster",
            expected_row_length=self.shape[-1],
            has_fill=mask.statistics.has_fill,
        )
        return Grid(self.shape, self.dtype, x.cuts, parts, statistics)
