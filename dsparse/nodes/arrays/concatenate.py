"""The node that lays tensors end to end."""

from collections.abc import Sequence

from dsparse.common.arguments import within_limits
from dsparse.model.grid import Grid, derived
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.plan.align import common_cuts
from dsparse.plan.tiles import cut_tiles, reformatted_tile, spans_of


class Concatenate(Node):
    op = "concatenate"

    def __init__(self, inputs: Sequence[Node], axis: int) -> None:
        first, length = inputs[0].shape, sum(node.shape[axis] for node in inputs)
        shape = within_limits((*first[:axis], length, *first[axis + 1 :]))
        super().__init__(shape, inputs[0].dtype, *inputs)
        self.axis = axis

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        if 0 in self.shape:
            return Grid.zeros(self.shape, self.dtype)
        axis, grids = self.axis, [grid for grid in inputs if 0 not in grid.shape]
        shared = common_cuts(grids, (*self.shape[:axis], -1, *self.shape[axis + 1 :]))
        parts, edges = {}, [0]
        for grid in grids:
            cuts = (*shared[:axis], grid.cuts[axis], *shared[axis + 1 :])
            for index, tile in cut_tiles(grid, [*map(spans_of, cuts)], machine).items():
                cell = (*index[:axis], index[axis] + len(edges) - 1, *index[axis + 1 :])
                parts[cell] = tile if id(tile) in grid.part_ids else reformatted_tile(tile)
            edges += [edges[-1] + cut for cut in grid.cuts[axis][1:]]
        cuts = (*shared[:axis], tuple(edges), *shared[axis + 1 :])
        largest = max(grids, key=lambda grid: grid.entries)
        statistics = derived(
            inputs, basis=largest.statistics.basis, expected_row_length=largest.stored_row_length
        )
        return Grid(self.shape, self.dtype, cuts, parts, statistics)
