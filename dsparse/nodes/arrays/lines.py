"""The node of an operation that needs whole lines along the last axes, as a sort does."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from dsparse.model.grid import Cuts, Grid, Index, all_cells, cell_shape, count_cells, derived, uncut
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import Part, estimated_part, new_task, zero_part
from dsparse.model.sample import balanced_cuts
from dsparse.nodes.exchange.rechunk import with_cuts
from dsparse.plan.align import coarsened
from dsparse.plan.chunks import block_count
from dsparse.plan.costs import SORT_ENTRY, unless_self_shared
from dsparse_blocks.arrays.ordering import WORK_BYTES
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import DType, Shape


def recut_across(grid: Grid, cuts: Cuts, kept: int, nbytes: float, machine: Machine) -> Cuts:
    """`cuts`, refined on the first `kept` axes until blocks share `nbytes` of work fairly."""
    if (pieces := block_count(nbytes, machine)) <= count_cells(cuts):
        return cuts
    return tuple(balanced_cuts(grid.sample, cuts, range(kept), pieces))


def tiles_of(grid: Grid, cuts: Cuts, machine: Machine, with_zeros: bool) -> dict[Index, Part]:
    """The grid's parts between `cuts`, and if asked, zeros for the grid cells that have none."""
    tiles = (grid if cuts == grid.cuts else with_cuts(grid, cuts, machine)).parts
    if not with_zeros:
        return tiles
    return {i: tiles.get(i) or zero_part(cell_shape(cuts, i), grid.dtype) for i in all_cells(cuts)}


def occupied_cells(shape: Shape, entries: float) -> float:
    """The most cells that the lines with entries have, along the last axis."""
    return min(entries * shape[-1], math.prod(shape))


class AlongLines(Node):
    """function(block, *arguments) of blocks that are whole along the last `axes` axes.

    It replaces those axes by `tail`. `is_dense` says that it stores each line with an entry whole,
    and `keeps_zero` that it gives zeros for zeros.
    """

    plan_fields: tuple[str, ...] | None = ("function", "arguments", "axes")

    def __init__(
        self,
        op: str,
        function: Callable[..., Block],
        source: Node,
        axes: int,
        tail: Shape,
        dtype: DType,
        arguments: tuple[Any, ...] = (),
        *,
        is_dense: bool = False,
        keeps_zero: bool = True,
    ) -> None:
        self.kept = len(source.shape) - axes
        super().__init__((*source.shape[: self.kept], *tail), dtype, source)
        self.op, self.function, self.arguments, self.axes = op, function, arguments, axes
        self.is_dense, self.keeps_zero = is_dense, keeps_zero

    def _entries(self, shape: Shape, entries: float) -> float:
        """Of a block of the result, whose input has `entries`."""
        if self.is_dense:
            return occupied_cells(shape, entries)
        return entries * max(math.prod(self.shape) / math.prod(self.inputs[0].shape), 1)

    def seconds(self, *blocks: Block) -> float:
        if 0 in self.shape:
            return math.inf
        size = blocks[0].values.size
        return unless_self_shared(max(self._entries(self.shape, size), size) * SORT_ENTRY)

    def run(self, *blocks: Block) -> Block:
        return self.function(blocks[0], *self.arguments)

    def _shared_arguments(self, others: Sequence[Grid], machine: Machine) -> tuple[Any, ...]:
        return self.arguments

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        if 0 in self.shape:
            return Grid.zeros(self.shape, self.dtype)
        grid, kept, order = inputs[0], self.kept, tuple(range(len(self.shape)))
        cuts = (*grid.cuts[:kept], *uncut(grid.shape[kept:]))
        if not self.keeps_zero:
            cuts = coarsened(cuts, grid.order, len(grid.parts))
        if self.axes:
            nbytes = max(grid.nbytes, self._entries(self.shape, grid.entries) * self.dtype.itemsize)
            cuts = recut_across(grid, cuts, kept, nbytes, machine)
        out_cuts = (*cuts[:kept], *uncut(self.shape[kept:]))
        arguments, parts = self._shared_arguments(inputs[1:], machine), {}
        for index, tile in tiles_of(grid, cuts, machine, not self.keeps_zero).items():
            cell = (*index[:kept], *[0] * (len(self.shape) - kept))
            source = new_task(self.op, self.function, tile, *arguments)
            shape, scratch = cell_shape(out_cuts, cell), tile.entries * WORK_BYTES
            entries = self._entries(shape, tile.entries)
            parts[cell] = estimated_part(source, shape, order, self.dtype, entries, None, scratch)
        has_fill = grid.statistics.has_fill or not self.keeps_zero
        statistics = derived([grid], basis=grid.statistics.basis or "at most", has_fill=has_fill)
        return Grid(self.shape, self.dtype, out_cuts, parts, statistics)
