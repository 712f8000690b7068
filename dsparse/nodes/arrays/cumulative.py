"""The node of a running sum or product. Each block hands its last cells to the next."""

import math

import numpy as np

from dsparse.model.grid import Cuts, Grid, Index, cell_shape, count_cells, derived
from dsparse.model.machine import Machine
from dsparse.model.node import Node, possible_fill_axes
from dsparse.model.part import Part, estimated_part, new_task, zero_part
from dsparse.nodes.arrays.lines import occupied_cells, recut_across, tiles_of
from dsparse.plan.align import coarsened
from dsparse.plan.chunks import MAX_AUTOMATIC_BLOCKS
from dsparse.plan.costs import PASS_BYTE, unless_self_shared
from dsparse_blocks.arrays.cumulative import accumulate, last_cells
from dsparse_blocks.core.block import Block


class Accumulate(Node):
    """`ufunc.accumulate` along the last axis, in the source's dtype."""

    plan_fields = ("ufunc",)

    def __init__(self, op: str, ufunc: np.ufunc, source: Node) -> None:
        super().__init__(source.shape, source.dtype, source)
        self.op, self.ufunc = op, ufunc

    def seconds(self, *blocks: Block) -> float:
        if 0 in self.shape:
            return math.inf
        entries = blocks[0].values.size if blocks[0].fill is None else math.inf
        cells = occupied_cells(self.shape, entries)
        return unless_self_shared(cells * self.dtype.itemsize * PASS_BYTE)

    def run(self, *blocks: Block) -> Block:
        return accumulate(blocks[0], self.ufunc)

    def stores_fill(self, *inputs: Grid) -> bool:
        across = possible_fill_axes(self.inputs[0]) - self.fill_axes()
        return inputs[0].has_unstored_fill and bool(across)

    def fill_axes(self, *inputs: set[int]) -> set[int]:
        return {len(self.shape) - 1}

    def _cells(self, grid: Grid) -> float:
        """An estimate of the cells that the result stores."""
        if self.stores_fill(grid):
            return math.prod(self.shape)
        if self.ufunc is np.multiply and not grid.statistics.has_fill:
            return grid.entries  # a product ends at its first zero
        return occupied_cells(self.shape, grid.entries)

    def _cuts(self, grid: Grid, machine: Machine) -> Cuts:
        cuts = coarsened(grid.cuts, tuple(range(len(self.shape))), len(grid.parts))
        nbytes, length = self._cells(grid) * self.dtype.itemsize, self.shape[-1]
        # Such a result either proves to be sparse, or is refused at its first block.
        if nbytes > MAX_AUTOMATIC_BLOCKS * machine.block_bytes:
            return cuts
        cuts = recut_across(grid, cuts, len(self.shape) - 1, nbytes, machine)
        pieces = nbytes / machine.block_bytes / count_cells(cuts[:-1])
        if pieces < 2 * (len(cuts[-1]) - 1):
            return cuts
        return (*cuts[:-1], (*range(0, length, math.ceil(length / pieces)), length))

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (grid,), order = inputs, tuple(range(len(self.shape)))
        if not grid.parts:
            return Grid.zeros(self.shape, self.dtype)
        cuts = self._cuts(grid, machine)
        tiles, parts = tiles_of(grid, cuts, machine, False), dict[Index, Part]()
        cells_per_entry = self._cells(grid) / self.shape[-1] / max(grid.entries, 1)
        for stripe in dict.fromkeys(index[:-1] for index in tiles):
            carry, seen = None, 0.0
            for index in ((*stripe, place) for place in range(len(cuts[-1]) - 1)):
                if carry is None and index not in tiles and self.ufunc is np.add:
                    continue
                shape = cell_shape(cuts, index)
                tile = tiles.get(index) or zero_part(shape, self.dtype)
                seen += tile.entries
                source = new_task(self.op, accumulate, tile, self.ufunc, carry)
                lines = min(max(seen * cells_per_entry, 0), math.prod(shape[:-1]))
                part = estimated_part(source, shape, order, self.dtype, lines * shape[-1])
                parts[index], part.scratch = part, part.nbytes
                source = new_task("carry", last_cells, part)
                carry = estimated_part(source, (*shape[:-1], 1), order, self.dtype, lines)
        statistics = derived(inputs, basis=grid.statistics.basis or "at most")
        return Grid(self.shape, self.dtype, cuts, parts, statistics)
