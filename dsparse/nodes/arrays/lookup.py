"""The node that looks up the values of listed cells, as `a[i, j]` does with index arrays."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from dsparse.model.grid import Grid, Index, derived, slab_cuts
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import Part, estimated_part, new_task
from dsparse.plan.chunks import block_count
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.build import from_dense
from dsparse_blocks.core.cells import values_at
from dsparse_blocks.core.dtypes import Array, DType
from dsparse_blocks.core.export import dense_view


def _look_up(block: Block, coords: Array) -> Block:
    values = values_at(block, coords.__getitem__)
    return from_dense(np.broadcast_to(values, coords.shape[1]), block.dtype)


def _in_order(pieces: Sequence[Block], places: Array, length: int, dtype: DType) -> Block:
    """A vector with the pieces' values, laid end to end, at `places`, and zeros elsewhere."""
    values = np.zeros(length, dtype)
    values[places] = np.concatenate([dense_view(piece) for piece in pieces])
    return from_dense(values, dtype)


class Lookup(Node):
    """`coords` is (ndim, n), and within the source's shape."""

    op = "take"

    def __init__(self, source: Node, coords: Array) -> None:
        super().__init__((coords.shape[1],), source.dtype, source)
        self.coords = coords

    def seconds(self, *blocks: Block) -> float:
        """Planning sorts and hashes the coordinates, which takes longer than looking them up."""
        return 0 if self.shape[0] else math.inf

    def run(self, *blocks: Block) -> Block:
        return _look_up(blocks[0], self.coords)

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        grid = inputs[0] if machine.on_cluster else inputs[0].joined
        if not self.shape[0]:
            return Grid.zeros(self.shape, self.dtype)
        length = math.ceil(self.shape[0] / block_count(self.coords.nbytes, machine))
        cuts, parts = slab_cuts(self.shape, (length,)), dict[Index, Part]()
        for place, (start, stop) in enumerate(itertools.pairwise(cuts[0])):
            if part := self._part(grid, self.coords[:, start:stop]):
                parts[place,] = part
        statistics = derived(inputs, basis="at most", has_fill=False)
        return Grid(self.shape, self.dtype, cuts, parts, statistics)

    def _part(self, grid: Grid, coords: Array) -> Part | None:
        """A task for each block in which some of the cells lie, and one to put them in order."""
        pairs = zip(grid.cuts, coords, strict=True)
        cells = np.array([np.searchsorted(cuts[1:-1], axis, "right") for cuts, axis in pairs])
        by_cell = np.lexsort(cells)
        starts = np.flatnonzero(np.diff(cells[:, by_cell]).any(axis=0)) + 1
        pieces, places = [], []
        for run in np.split(by_cell, starts):
            index = tuple(cells[:, run[0]].tolist())
            if part := grid.parts.get(index):
                origin = [[cuts[i]] for cuts, i in zip(grid.cuts, index, strict=True)]
                source = new_task("take", _look_up, part, coords[:, run] - origin, is_fusible=True)
                pieces.append(estimated_part(source, (len(run),), (0,), self.dtype, len(run)))
                places.append(run)
        length = coords.shape[1]
        if not pieces or pieces[0].shape == (length,):
            return pieces[0] if pieces else None
        source = new_task("shuffle", _in_order, pieces, np.concatenate(places), length, self.dtype)
        return estimated_part(source, (length,), (0,), self.dtype, sum(map(len, places)))
