"""The nodes that keep a band of diagonals, or take one diagonal out."""

import bisect
import itertools
import math

from dsparse.model.grid import Grid, cell_box, derived
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import estimated_part, new_task
from dsparse.model.statistics import SiteBoxes
from dsparse_blocks.arrays import bands
from dsparse_blocks.core.dtypes import Shape

# The least height of a narrow band's site boxes. Fewer boxes grow less under a window.
_MIN_BOX_ROWS = 32


class Band(Node):
    op = "band"
    plan_fields = ("low", "high")

    def __init__(self, source: Node, low: int, high: int) -> None:
        super().__init__(source.shape, source.dtype, source)
        self.low, self.high = low, high

    def stores_fill(self, *inputs: Grid) -> bool:
        rows, columns = self.shape[-2:]
        return inputs[0].has_unstored_fill and (self.low > 1 - rows or self.high < columns - 1)

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (grid,), parts = inputs, {}
        for index, part in grid.parts.items():
            (top, _), (left, _) = cell_box(grid.cuts, index)[-2:]
            rows, columns = part.occupied()[-2:]
            lowest, highest = columns[0] - rows[1] + 1, columns[1] - 1 - rows[0]
            low, high = max(self.low + top - left, lowest), min(self.high + top - left, highest)
            if (low, high) == (lowest, highest):
                parts[index] = part
            elif low <= high:
                source = new_task("band", bands.band, part, low, high, is_fusible=True)
                cells = _cells_on(part.shape, high - low + 1)
                layout = (part.shape, part.order, self.dtype)
                kept = estimated_part(source, *layout, cells, part.bounds)
                if part.entries <= kept.entries and not grid.has_unstored_fill:
                    kept.entries, kept.nbytes = part.entries, part.nbytes
                kept.scratch, parts[index] = part.entries * 8, kept
        width, site_boxes = self.high - self.low + 1, None
        if width < min(self.shape[-2:]):
            height = max(width, _MIN_BOX_ROWS)
            boxes = _cells_on(self.shape, 1) / height
            site_boxes = SiteBoxes(boxes, (height, height + width), (0, 0))
        statistics = derived(
            inputs,
            basis=grid.statistics.basis or "at most",
            expected_row_length=grid.stored_row_length,
            site_boxes=site_boxes,
        )
        return Grid(self.shape, self.dtype, grid.cuts, parts, statistics, fine_cuts=grid.fine_cuts)


def _cells_on(shape: Shape, diagonals: int) -> int:
    """An upper bound on the cells of this many diagonals."""
    return math.prod(shape[:-2]) * min(shape[-2:]) * diagonals


class Diagonal(Node):
    op = "diagonal"
    plan_fields = ("starts",)

    def __init__(self, source: Node, offset: int) -> None:
        self.starts = top, left = max(-offset, 0), max(offset, 0)
        length = max(min(source.shape[-2] - top, source.shape[-1] - left), 0)
        super().__init__((*source.shape[:-2], length), source.dtype, source)

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (grid,), length = inputs, self.shape[-1]
        if 0 in self.shape:
            return Grid.zeros(self.shape, self.dtype)
        row_cuts, column_cuts = grid.cuts[-2:]
        top, left = self.starts
        crossings = [cut - top for cut in row_cuts] + [cut - left for cut in column_cuts]
        edges = tuple(sorted({0, length, *(cut for cut in crossings if 0 < cut < length)}))
        runs = {}  # the diagonal crosses each grid cell of the last two axes at most once
        for place, (first, stop) in enumerate(itertools.pairwise(edges)):
            row, column = top + first, left + first
            i, j = bisect.bisect(row_cuts, row) - 1, bisect.bisect(column_cuts, column) - 1
            runs[i, j] = place, (row - row_cuts[i], column - column_cuts[j], stop - first)
        parts = {}
        for index, part in grid.parts.items():
            if (pair := (index[-2], index[-1])) in runs:
                place, run = runs[pair]
                source = new_task("diagonal", bands.diagonal, part, *run, is_fusible=True)
                shape, order = (*part.shape[:-2], run[-1]), tuple(range(len(self.shape)))
                parts[*index[:-2], place] = estimated_part(
                    source, shape, order, self.dtype, part.entries
                )
        cuts = (*grid.cuts[:-2], edges)
        return Grid(self.shape, self.dtype, cuts, parts, derived(inputs, basis="at most"))
