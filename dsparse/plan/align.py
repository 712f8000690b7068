"""Cuts that several operands can share."""

import math
from collections.abc import Sequence

from dsparse.model.grid import Cuts, Grid, count_cells
from dsparse_blocks.core.block import Order
from dsparse_blocks.core.dtypes import Shape

# All the operands' cuts are kept up to this many cells, which spares joining any blocks.
_FEW_CELLS = 32

# Where every cell needs a task, there are at most this many for each block that holds something.
_CELLS_PER_PART, _FEW_TASKS = 4, 256


def common_cuts(grids: Sequence[Grid], shape: Shape) -> Cuts:
    """For grids that have the sizes of `shape` on some axes, and do not count on the others."""
    by_size = sorted(grids, key=lambda grid: -grid.nbytes)
    # Automatic cuts of one block in memory bind nobody.
    binding = [grid for grid in by_size if grid.whole is None or grid is by_size[0]]
    if by_size[0].whole is not None and any(grid.cells >= by_size[0].cells for grid in binding[1:]):
        binding = binding[1:]
    per_axis = [
        [grid.cuts[axis] for grid in binding if grid.shape[axis] == size] or [(0, size)]
        for axis, size in enumerate(shape)
    ]
    merged = tuple(
        own[0] if len(set(own)) == 1 else tuple(sorted(set().union(*own))) for own in per_axis
    )
    if count_cells(merged) <= max(_FEW_CELLS, *(grid.cells for grid in grids)):
        return merged
    return tuple(own[0] for own in per_axis)


def coarsened(cuts: Cuts, order: Order, parts: int) -> Cuts:
    """Few enough of `cuts` for a task in every cell. Those that divide rows go first."""
    most, kept = max(_CELLS_PER_PART * parts, _FEW_TASKS), list(cuts)
    for axis in reversed(order):
        if (cells := count_cells(tuple(kept))) > most:
            own = len(kept[axis]) - 1
            step = math.ceil(own / max(most // (cells // own), 1))
            kept[axis] = (*kept[axis][:-1:step], kept[axis][-1])
    return tuple(kept)
