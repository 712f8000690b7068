"""The node of every element-wise operation."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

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
from dsparse.plan.costs import PASS_BYTE, Operand, unless_self_shared
from dsparse.plan.lowering import bounding_box, prepared_tiles
from dsparse.plan.tiles import cut_tiles
from dsparse_blocks.core.block import Block, long_axes, slab_shape
from dsparse_blocks.core.dtypes import INT64, DType, Shape

_FEW_CELLS = 1 << 18  # take little time even if all of them come to be stored


def cast(source: Node, dtype: DType) -> Node:
    if dtype == source.dtype:
        return source
    formula = formula_of(formulas.as_type, [None], [source.dtype], gates=[0], to=dtype)
    return Elementwise("astype", formula, source.shape, source)


class Elementwise(Node):
    """Inputs have as many axes as the result, and are broadcast to it."""

    plan_fields = ("zero_rules",)

    def __init__(self, op: str, formula: Formula, shape: Shape, *inputs: Node) -> None:
        super().__init__(shape, formula.dtype, *inputs)
        self.op, self.formula, self.parameter = op, formula, formula

    @property
    def zero_rules(self) -> tuple[Any, ...]:
        """All that a plan knows of the formula, so that its constants may change between runs."""
        return self.formula.gates, self.formula.factors, self.formula.keeps_zero

    def seconds(self, *blocks: Block) -> float:
        if math.prod(self.shape) <= _FEW_CELLS:
            return 0
        shape, size = self.shape, 0
        varied: set[int] = set()
        for block in blocks:
            size += block.values.size
            if block.is_compressed and block.order != blocks[0].order:
                size += 4 * block.values.size  # to sort it
            if block.shape != shape:
                varied.update(long_axes(block.shape))
            elif block.fill is not None:
                varied.update(long_axes(block.fill.shape))
        # What varies along one axis becomes the fill. Along more, it may have to be stored.
        if varied:
            size += math.prod(shape) if len(varied) > 1 else shape[varied.pop()]
        return unless_self_shared(size * INT64.itemsize * PASS_BYTE)

    def run(self, *blocks: Block) -> Block:
        """The result may be dense with many zeros: whoever ends a chain picks its format."""
        return formulas.apply(blocks, self.formula, self.shape, is_final=False)

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        shape, formula = self.shape, self.formula
        if 0 in shape:
            return Grid.zeros(shape, self.dtype)
        spanning = [n for n, grid in enumerate(inputs) if grid.shape == shape]
        are_finite = all(grid.dtype.kind not in "fc" for grid in inputs)
        gates = [n for n in formula.gates + formula.factors * are_finite if n in spanning]
        keeps_zero = bool(gates) or (
            formula.keeps_zero and not any(grid.parts for grid in inputs if grid.shape != shape)
        )
        gating = [inputs[n] for n in (*formula.gates, *formula.factors) if n in spanning]
        # The operand whose entries best predict where the result's lie.
        pattern = min(gating, key=lambda grid: grid.entries, default=None)
        pattern = pattern or max(inputs, key=lambda grid: (grid.shape == shape, grid.entries))

        cuts = requested_cuts = common_cuts(inputs, shape)
        if not keeps_zero:
            cuts = coarsened(cuts, pattern.order, sum(len(grid.parts) for grid in inputs))
        if not spanning:
            cuts = requested_cuts = self._cut_to_fit(cuts, inputs, machine)
        operands = [
            Operand(grid, tuple(x if n == shape[x] else None for x, n in enumerate(grid.shape)))
            for grid in inputs
        ]
        tiles = [cut_tiles(operand.grid, operand.spans(cuts), machine) for operand in operands]
        cells: list[Index]
        if gates:
            cells = [cell for cell in tiles[gates[0]] if all(cell in tiles[n] for n in gates)]
        elif keeps_zero:
            cells = list(dict.fromkeys(itertools.chain(*(tiles[n] for n in spanning))))
        else:
            cells = list(np.ndindex(*(len(axis_cuts) - 1 for axis_cuts in cuts)))

        by_input = [_input_parts(*pair, cells, cuts) for pair in zip(operands, tiles, strict=True)]
        parts = {
            cell: self._part(arguments, cell_shape(cuts, cell), keeps_zero)
            for cell, *arguments in zip(cells, *by_input, strict=True)
        }
        is_gated = gating and not all(grid.statistics.has_fill for grid in gating)
        may_fill = not keeps_zero or any(grid.statistics.has_fill for grid in inputs)
        has_fill = may_fill and not is_gated
        fine_cuts = requested_cuts if requested_cuts != cuts else None
        if pattern.shape == shape:
            fine_cuts = pattern.fine_cuts or fine_cuts
            statistics = derived_like(pattern, parts, inputs, has_fill=has_fill)
        else:
            basis = pattern.statistics.basis or "at most"
            statistics = derived(inputs, basis=basis, has_fill=has_fill)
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

    def _entries(self, operands: Sequence[Grid | Part], shape: Shape) -> float:
        """An estimate of the result's entries. One broadcast vector is assumed to become fill."""
        cells, formula = math.prod(shape), self.formula
        densities = [operand.entries / math.prod(operand.shape) for operand in operands]
        if gating := [densities[n] for n in (*formula.gates, *formula.factors)]:
            is_spanned = any(operand.shape == shape for operand in operands)
            return cells * (min(gating) if is_spanned else math.prod(gating))
        pairs = list(zip(operands, densities, strict=True))
        if spanning := [density for operand, density in pairs if operand.shape == shape]:
            return cells * sum(spanning)
        varied = {axis for operand in operands for axis in long_axes(operand.shape)}
        return cells * min(sum(densities), 1) if len(varied) > 1 else 0

    def _part(self, tiles: list[Part], shape: Shape, keeps_zero: bool) -> Part:
        source = new_task(self.op, formulas.apply, tiles, self.parameter, shape, is_fusible=True)
        spanning = [tile for tile in tiles if tile.shape == shape and not tile.is_zero]
        order = max(spanning or tiles, key=lambda tile: tile.entries).order
        bounds = bounding_box(spanning) if keeps_zero and spanning else None
        part = estimated_part(source, shape, order, self.dtype, self._entries(tiles, shape), bounds)
        if spanning:  # their bytes show better than a count how tightly the entries pack
            widest = max(self.dtype.itemsize / child.dtype.itemsize for child in self.inputs)
            part.nbytes = min(part.nbytes, sum(tile.nbytes for tile in spanning) * max(widest, 1))
        part.scratch = part.nbytes * (len(spanning) > 1)
        return part


def _input_parts(
    operand: Operand, tiles: dict[Index, Part], cells: Sequence[Index], cuts: Cuts
) -> list[Part]:
    """The operand's tile for each of the result's grid cells, or zeros where it has none."""
    grid, spans = operand.grid, [axis is not None for axis in operand.axes]
    indices = cells if all(spans) else [tuple(map(int.__mul__, cell, spans)) for cell in cells]
    ready = prepared_tiles(operand, tiles, filter(tiles.__contains__, indices), grid.dtype)
    tile_cuts = tuple(cuts[axis] if is_cut else (0, 1) for axis, is_cut in enumerate(spans))
    return [ready.get(i) or zero_part(cell_shape(tile_cuts, i), grid.dtype) for i in indices]
