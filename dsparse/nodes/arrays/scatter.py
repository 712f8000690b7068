"""The nodes that move values into a larger tensor of zeros: to listed points, or to a diagonal."""

import math

import numpy as np

from dsparse.model.grid import Grid, cell_shape, derived, uncut
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import Part, estimated_part, new_task
from dsparse.nodes.arrays.lines import tiles_of
from dsparse.plan.costs import SORT_ENTRY, unless_self_shared
from dsparse_blocks.arrays.ordering import WORK_BYTES
from dsparse_blocks.arrays.scatter import diagonal_matrix, scatter
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import Array, Shape


def _non_zeros(part: Part, grid: Grid) -> float:
    return math.prod(part.shape) if grid.statistics.has_fill else part.entries


class Scatter(Node):
    """out[*points[:, i]] += source[i]. `points` lie within `sizes`, and their first row ascends."""

    op = "scatter"

    def __init__(self, source: Node, points: Array, sizes: Shape) -> None:
        super().__init__((*sizes, *source.shape[1:]), source.dtype, source)
        self.points = points

    def stores_fill(self, *inputs: Grid) -> bool:
        return inputs[0].has_unstored_fill

    def seconds(self, *blocks: Block) -> float:
        size = blocks[0].values.size if blocks[0].fill is None else math.prod(blocks[0].shape)
        return unless_self_shared(size * SORT_ENTRY)

    def run(self, *blocks: Block) -> Block:
        return scatter(blocks[0], self.points, self.shape)

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (grid,), leading, count = inputs, self.points[0], len(self.points)
        # Points that share their first coordinate go to one block.
        starts = np.unique(leading.searchsorted(leading[list(grid.cuts[0][:-1])])).tolist()
        before = ((*starts, len(leading)), *grid.cuts[1:])
        edges = (0, *leading[starts[1:]].tolist(), self.shape[0])
        cuts, parts = (edges, *uncut(self.shape[1:count]), *grid.cuts[1:]), {}
        for (place, *others), tile in tiles_of(grid, before, machine, False).items():
            points = self.points[:, before[0][place] : before[0][place + 1]].copy()
            points[0] -= edges[place]
            cell = (place, *[0] * (count - 1), *others)
            shape, entries = cell_shape(cuts, cell), _non_zeros(tile, grid)
            source = new_task(self.op, scatter, tile, points, shape)
            estimates = self.dtype, entries, None, entries * WORK_BYTES
            parts[cell] = estimated_part(source, shape, tuple(range(len(shape))), *estimates)
        statistics = derived(inputs, basis=grid.statistics.basis or "at most", has_fill=False)
        return Grid(self.shape, self.dtype, cuts, parts, statistics)


class DiagonalMatrix(Node):
    """The square matrix with a vector on its diagonal."""

    op = "diag"
    plan_fields = ()

    def __init__(self, vector: Node) -> None:
        super().__init__(vector.shape * 2, vector.dtype, vector)

    def stores_fill(self, *inputs: Grid) -> bool:
        return inputs[0].has_unstored_fill

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (grid,), parts = inputs, {}
        for index, part in grid.parts.items():
            source = new_task(self.op, diagonal_matrix, part, is_fusible=True)
            entries = _non_zeros(part, grid)
            parts[index * 2] = estimated_part(source, part.shape * 2, (0, 1), self.dtype, entries)
        statistics = derived(inputs, basis=grid.statistics.basis or "at most", has_fill=False)
        return Grid(self.shape, self.dtype, grid.cuts * 2, parts, statistics)
