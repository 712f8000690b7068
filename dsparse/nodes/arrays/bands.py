"""The nodes that keep a band of diagonals, or take one diagonal out."""

import bisect
import itertools
import math

from dsparse.model.grid import Grid, cell_box, derived
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import estimated_part, new_task
from dsparse.model.statistics import SiteBoxes
from dsparse_blocks.arrays import bands as blocks
from dsparse_blocks.core.dtypes import Shape

# A narrow band is described by boxes this tall, so that a window widens few of them.
_MIN_BOX_ROWS = 32


class Band(Node):
    op = "band"

    def __init__(self, source: Node, low: int, high: int) -> None:
        super().__init__(source.shape, source.dtype, source)
        self.low, self.high = low, high

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (grid,), parts = inputs, {}
        for index, part in grid.parts.items():
            (top, _), (left, _) = cell_box(grid.cuts, index)[-2:]
            rows, columns = part.occupied()[-2:]
            least, most = columns[0] - rows[1] + 1, columns[1] - 1 - rows[0]
            low, high = max(self.low + top - left, least), min(self.high + top - left, most)
            if (low, high) == (least, most):
                parts[index] = part
            elif low <= high:
                source = new_task("band", blocks.band, part, low, high, is_fusible=True)
                cells = _cells_on(part.shape, high - low + 1)
                kept = estimated_part(
                    source, part.shape, part.order, self.dtype, cells, part.bounds
                )
                if part.entries <= kept.entries:
                    kept.entries, kept.nbytes = part.entries, part.nbytes
                kept.scratch, parts[index] = part.entries * 8, kept
        width, site_boxes = self.high - self.low + 1, None
        if width < min(self.shape[-2:]):
            height = max(width, _MIN_BOX_ROWS)
            site_boxes = SiteBoxes(
                _cells_on(self.shape, 1) / height, (height, height + width), (0, 0)
            )
        statistics = derived(
            inputs,
            basis=grid.statistics.basis or "at most",
            expected_row_length=grid.stored_row_length,
            site_boxes=site_boxes,
        )
        return Grid(self.shape, self.dtype, grid.cuts, parts, statistics, fine_cuts=grid.fine_cuts)


def _cells_on(shape: Shape, diagonals: int) -> int:
    """At least as many as so many diagonals have."""
    return math.prod(shape[:-2]) * min(shape[-2:]) * diagonals


class Diagonal(Node):
    op = "diagonal"

    def __init__(self, source: Node, offset: int) -> None:
        self.starts = top, left = max(-offset, 0), max(offset, 0)
        length = max(min(source.shape[-2] - top, source.shape[-1] - left), 0)
        super().__init__((*source.shape[:-2], length), source.dtype, source)

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (grid,), length = inputs, self.shape[-1]
        if 0 in self.shape:
            return Grid.zeros(self.shape, self.dtype)
        crossed = (
            cut - start
            for own, start in zip(grid.cuts[-2:], self.starts, strict=True)
            for cut in own
        )
        edges = tuple(sorted({0, length, *(own for own in crossed if 0 < own < length)}))
        runs = {}  # the diagonal crosses a cell of the last two axes once at most
        for place, (first, stop) in enumerate(itertools.pairwise(edges)):
            corner = [start + first for start in self.starts]
            cell = tuple(
                bisect.bisect(own, at) - 1 for own, at in zip(grid.cuts[-2:], corner, strict=True)
            )
            inside = (at - own[i] for at, own, i in zip(corner, grid.cuts[-2:], cell, strict=True))
            runs[cell] = place, (*inside, stop - first)
        parts = {}
        for index, part in grid.parts.items():
            if (pair := (index[-2], index[-1])) in runs:
                place, run = runs[pair]
                source = new_task("diagonal", blocks.diagonal, part, *run, is_fusible=True)
                shape, order = (*part.shape[:-2], run[-1]), tuple(range(len(self.shape)))
                parts[*index[:-2], place] = estimated_part(
                    source, shape, order, self.dtype, part.entries
                )
        return Grid(
            self.shape,
            self.dtype,
            (*grid.cuts[:-2], edges),
            parts,
            derived(inputs, basis="at most"),
        )
