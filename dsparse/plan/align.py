"""Cuts that several operands can share."""

import math
from collections.abc import Sequence

from dsparse.model.grid import Cuts, Grid, count_cells
from dsparse_blocks.core.block import Order
from dsparse_blocks.core.dtypes import Shape

_FEW_CELLS = 32  # up to this many grid cells, all operands' cuts are kept, so no blocks are joined
# When even empty grid cells need a task, allow this many per input part, or else this many in all.
_CELLS_PER_PART, _FEW_TASKS = 4, 256


def common_cuts(grids: Sequence[Grid], shape: Shape) -> Cuts:
    """Cuts for `shape`. A grid has a say only on the axes where it has the size of `shape`."""
    by_size = sorted(grids, key=lambda grid: -grid.nbytes)
    # An in-memory block with automatic chunks can be re-sliced for free, so its cuts do not bind.
    binding = [grid for grid in by_size if grid.whole is None or grid is by_size[0]]
    if by_size[0].whole is not None and any(grid.cells >= by_size[0].cells for grid in binding[1:]):
        binding = binding[1:]
    per_axis = [
        [grid.cuts[axis] for grid in binding if grid.shape[axis] == size] or [(0, size)]
        for axis, size in enumerate(shape)
    ]
    merged = tuple(
        options[0] if len(set(options)) == 1 else tuple(sorted(set().union(*options)))
        for options in per_axis
    )
    if count_cells(merged) <= max(_FEW_CELLS, *(grid.cells for grid in grids)):
        return merged
    return tuple(options[0] for options in per_axis)


def coarsened(cuts: Cuts, order: Order, parts: int) -> Cuts:
    """`cuts` thinned until every grid cell can have a task. Cuts within rows are dropped first."""
    max_cells, kept = max(_CELLS_PER_PART * parts, _FEW_TASKS), list(cuts)
    for axis in reversed(order):
        if (cells := count_cells(tuple(kept))) > max_cells:
            spans = len(kept[axis]) - 1
            step = math.ceil(spans / max(max_cells // (cells // spans), 1))
            kept[axis] = (*kept[axis][:-1:step], kept[axis][-1])
    return tuple(kept)
