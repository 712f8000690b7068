"""The node of every element-wise operation."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from dsparse.model.grid import (
    Cuts,
    Grid,
    Index,
    cell_shape,
    count_cells,
    derived,
    derived_like,
    slab_cuts,
)
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import Part, bytes_for, estimated_part, new_task, zero_part
from dsparse.nodes.arrays import formulas
from dsparse.nodes.arrays.formulas import Formula, formula_of
from dsparse.plan.align import coarsened, common_cuts
from dsparse.plan.chunks import MAX_AUTOMATIC_BLOCKS
from dsparse.plan.costs import Operand
from dsparse.plan.lowering import bounding_box, prepared_tiles
from dsparse.plan.tiles import cut_tiles
from dsparse_blocks.core.block import long_axes, slab_shape
from dsparse_blocks.core.dtypes import DType, Shape


def cast(source: Node, dtype: DType) -> Node:
    if dtype == source.dtype:
        return source
    formula = formula_of(formulas.as_type, [None], [source.dtype], gates=[0], to=dtype)
    return Elementwise("astype", formula, source.shape, source)


class Elementwise(Node):
    """Inputs have as many axes as the result, and are broadcast to it."""

    def __init__(self, op: str, formula: Formula, shape: Shape, *inputs: Node) -> None:
        super().__init__(shape, formula.dtype, *inputs)
        self.op, self.formula = op, formula

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        shape, formula = self.shape, self.formula
        if 0 in shape:
            return Grid.zeros(shape, self.dtype)
        spanning = [n for n, grid in enumerate(inputs) if grid.shape == shape]
        are_finite = all(grid.dtype.kind not in "fc" for grid in inputs)
        gates = [n for n in formula.gates + formula.factors * are_finite if n in spanning]
        keeps_zero = bool(gates) or (
            formula.keeps_zero([grid.dtype for grid in inputs])
            and not any(grid.parts for grid in inputs if grid.shape != shape)
        )
        # The operand whose entries the result's are most like.
        sparing = [inputs[n] for n in (*formula.gates, *formula.factors) if n in spanning]
        leader = min(sparing, key=lambda grid: grid.entries, default=None)
        leader = leader or max(inputs, key=lambda grid: (grid.shape == shape, grid.entries))

        cuts = asked = common_cuts(inputs, shape)
        if not keeps_zero:
            cuts = coarsened(cuts, leader.order, sum(len(grid.parts) for grid in inputs))
        if not spanning:
            cuts = asked = self._cut_to_fit(cuts, inputs, machine)
        operands = [
            Operand(grid, tuple(x if n == shape[x] else None for x, n in enumerate(grid.shape)))
            for grid in inputs
        ]
        tiles = [cut_tiles(own.grid, own.spans(cuts), machine) for own in operands]
        cells: list[Index]
        if gates:
            cells = [cell for cell in tiles[gates[0]] if all(cell in tiles[n] for n in gates)]
        elif keeps_zero:
            cells = list(dict.fromkeys(itertools.chain(*(tiles[n] for n in spanning))))
        else:
            cells = list(np.ndindex(*(len(own) - 1 for own in cuts)))

        columns = [self._taken(*pair, cells, cuts) for pair in zip(operands, tiles, strict=True)]
        parts = {
            cell: self._part(taken, cell_shape(cuts, cell), keeps_zero)
            for cell, *taken in zip(cells, *columns, strict=True)
        }
        spared = sparing and not all(grid.statistics.has_fill for grid in sparing)
        has_fill = not spared and (
            not keeps_zero or any(grid.statistics.has_fill for grid in inputs)
        )
        fine_cuts = asked if asked != cuts else None
        if leader.shape == shape:
            fine_cuts = leader.fine_cuts or fine_cuts
            statistics = derived_like(leader, parts, inputs, has_fill=has_fill)
        else:
            statistics = derived(
                inputs, basis=leader.statistics.basis or "at most", has_fill=has_fill
            )
        return Grid(shape, self.dtype, cuts, parts, statistics, fine_cuts=fine_cuts)

    def _cut_to_fit(self, cuts: Cuts, inputs: Sequence[Grid], machine: Machine) -> Cuts:
        """More cuts where broadcasting makes blocks far larger than their operands."""
        order = tuple(range(len(self.shape)))
        nbytes = bytes_for(self.shape, order, self._entries(inputs, self.shape), self.dtype)
        count = nbytes / machine.block_bytes
        if not 2 * count_cells(cuts) < count <= MAX_AUTOMATIC_BLOCKS:
            return cuts
        more = slab_cuts(self.shape, slab_shape(self.shape, math.prod(self.shape) // int(count)))
        return tuple(tuple(sorted({*a, *b})) for a, b in zip(cuts, more, strict=True))

    def _taken(
        self, operand: Operand, tiles: dict[Index, Part], cells: Sequence[Index], cuts: Cuts
    ) -> list[Part]:
        grid, spans = operand.grid, [axis is not None for axis in operand.axes]
        indices = cells if all(spans) else [tuple(map(int.__mul__, cell, spans)) for cell in cells]
        ready = prepared_tiles(operand, tiles, filter(tiles.__contains__, indices), grid.dtype)
        own_cuts = tuple(own if is_cut else (0, 1) for own, is_cut in zip(cuts, spans, strict=True))
        return [ready.get(i) or zero_part(cell_shape(own_cuts, i), grid.dtype) for i in indices]

    def _entries(self, operands: Sequence[Grid | Part], shape: Shape) -> float:
        """A guess that takes one broadcast vector to become the fill."""
        cells, formula = math.prod(shape), self.formula
        shares = [own.entries / math.prod(own.shape) for own in operands]
        if formula.gates or formula.factors:
            sparing = [shares[n] for n in (*formula.gates, *formula.factors)]
            is_spanned = any(own.shape == shape for own in operands)
            return cells * (min(sparing) if is_spanned else math.prod(sparing))
        pairs = list(zip(operands, shares, strict=True))
        if spanning := [share for own, share in pairs if own.shape == shape]:
            return cells * sum(spanning)
        varied = {axis for own in operands for axis in long_axes(own.shape)}
        return cells * min(sum(shares), 1) if len(varied) > 1 else 0

    def _part(self, taken: list[Part], shape: Shape, keeps_zero: bool) -> Part:
        source = new_task(self.op, formulas.apply, taken, self.formula, shape, is_fusible=True)
        spanning = [own for own in taken if own.shape == shape and not own.is_zero]
        order = max(spanning or taken, key=lambda own: own.entries).order
        bounds = None
        if keeps_zero and spanning:
            bounds = bounding_box(spanning)
        part = estimated_part(source, shape, order, self.dtype, self._entries(taken, shape), bounds)
        if spanning:  # which know better than a count how tightly their entries pack
            widest = max(self.dtype.itemsize / own.dtype.itemsize for own in self.inputs)
            part.nbytes = min(part.nbytes, sum(own.nbytes for own in spanning) * max(widest, 1))
        part.scratch = part.nbytes * (len(spanning) > 1)
        return part
