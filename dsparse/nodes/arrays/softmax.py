"""The node of a softmax along a short last axis, such as an image's channels."""

import math

from dsparse.model.grid import Grid, cell_shape, derived
from dsparse.model.machine import Machine
from dsparse.model.node import Node, possible_fill_axes
from dsparse.model.part import estimated_part, new_task
from dsparse.nodes.arrays.lines import tiles_of
from dsparse.plan.align import coarsened
from dsparse_blocks.arrays.softmax import softmax


class Softmax(Node):
    """The input is of floats. Each row with an entry is stored whole."""

    plan_fields = ("is_log",)

    def __init__(self, source: Node, is_log: bool) -> None:
        super().__init__(source.shape, source.dtype, source)
        self.op, self.is_log = "log_softmax" if is_log else "softmax", is_log

    def stores_fill(self, *inputs: Grid) -> bool:
        return inputs[0].has_unstored_fill and bool(
            possible_fill_axes(self.inputs[0]) - self.fill_axes()
        )

    def fill_axes(self, *inputs: set[int]) -> set[int]:
        return {len(self.shape) - 1}

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (grid,), order, length = inputs, tuple(range(len(self.shape))), self.shape[-1]
        if 0 in self.shape:
            return Grid.zeros(self.shape, self.dtype)
        # Every grid cell gets a fill, so empty ones are merged.
        cuts = (*coarsened(grid.cuts, grid.order, len(grid.parts))[:-1], (0, length))
        parts = {}
        for index, tile in tiles_of(grid, cuts, machine, with_zeros=True).items():
            shape = cell_shape(cuts, index)
            source = new_task(self.op, softmax, tile, self.is_log, is_fusible=True)
            entries = min(tile.entries / grid.row_length * length, math.prod(shape))
            scratch = 2 * entries * self.dtype.itemsize
            parts[index] = estimated_part(source, shape, order, self.dtype, entries, None, scratch)
        statistics = derived(
            inputs,
            basis=grid.statistics.basis or "at most",
            expected_row_length=length,
            site_boxes=grid.statistics.site_boxes,
            has_fill=True,
            nonfinite_fill=0,
        )
        return Grid(self.shape, self.dtype, cuts, parts, statistics)
