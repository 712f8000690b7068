"""The node of every element-wise operation."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dsparse.model.grid import (
    Choice,
    Cuts,
    Grid,
    Index,
    all_cells,
    cell_shape,
    count_cells,
    derived,
    derived_like,
    slab_cuts,
)
from dsparse.model.machine import Machine
from dsparse.model.node import Node, bottom_up, possible_fill_axes
from dsparse.model.part import Part, bytes_for, estimated_part, new_task, zero_part
from dsparse.plan.align import coarsened, common_cuts
from dsparse.plan.chunks import MAX_AUTOMATIC_BLOCKS
from dsparse.plan.costs import PASS_BYTE, Operand, unless_self_shared
from dsparse.plan.estimate import is_dense
from dsparse.plan.lowering import bounding_box, prepared_tiles
from dsparse.plan.tiles import cut_tiles
from dsparse.run.warn import warn_once
from dsparse_blocks.core.block import Block, Order, long_axes, slab_shape
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape
from dsparse_blocks.core.export import dense_view
from dsparse_blocks.core.survey import nonfinite_value
from dsparse_blocks.formulas import functions
from dsparse_blocks.formulas.chain import Chain, one_step
from dsparse_blocks.formulas.evaluate import evaluate
from dsparse_blocks.formulas.formula import formula_of
from dsparse_blocks.formulas.invalid import evaluate_with_warning
from dsparse_blocks.formulas.operands import with_products
from dsparse_blocks.formulas.sites import is_masked_by_rows

_FEW_CELLS = 1 << 18  # take little time even if all of them come to be stored
_MAX_VECTOR_AT_HAND = 1 << 24  # cells of a vector that `explain` computes to look for odd values


def cast(source: Node, dtype: DType) -> Node:
    if dtype == source.dtype:
        return source
    formula = formula_of(functions.as_type, [None], [source.dtype], gates=[0], to=dtype)
    return Elementwise("astype", one_step(formula), source.shape, source)


def evaluate_and_warn(
    chain: Chain, operands: Sequence[Any], shape: Shape, is_final: bool = True
) -> Block:
    if not chain.warns:
        return evaluate(chain, operands, shape, is_final)
    result, message = evaluate_with_warning(chain, operands, shape, is_final)
    if message:
        if (policy := np.geterr()["invalid"]) == "raise":
            raise FloatingPointError(message)
        if policy != "ignore":
            warn_once(message)
    return result


def apply_chain(blocks: Sequence[Block], chain: Chain, shape: Shape) -> Block:
    return evaluate_and_warn(chain, with_products(blocks, len(blocks) - chain.operands), shape)


def _is_sparse_array(grid: Grid) -> bool:
    return len(long_axes(grid.shape)) > 1 and not (is_dense(grid) or grid.statistics.has_fill)


class Elementwise(Node):
    """Inputs have as many axes as the result, and are broadcast to it."""

    plan_fields: tuple[str, ...] | None = ("zero_rules",)
    # The dtypes of the chain's last operands, if they are products.
    products: tuple[DType, ...] = ()

    def __init__(self, op: str, chain: Chain, shape: Shape, *inputs: Node) -> None:
        super().__init__(shape, chain.dtype, *inputs)
        self.op, self.chain, self.parameter = op, chain, chain

    @property
    def zero_rules(self) -> tuple[Any, ...]:
        """All that a plan relies on, so that the formula's constants may change between runs."""
        formula = self.chain.steps[0].formula
        return formula.gates, formula.factors, formula.keeps_zero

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
        if varied and not (len(varied) > 1 and is_masked_by_rows(blocks, shape)):
            size += math.prod(shape) if len(varied) > 1 else shape[varied.pop()]
        return unless_self_shared(size * INT64.itemsize * PASS_BYTE)

    def run(self, *blocks: Block) -> Block:
        """The result may be dense with many zeros: whoever ends a chain picks its format."""
        return evaluate_and_warn(self.chain, blocks, self.shape, is_final=False)

    def stores_fill(self, *inputs: Grid) -> bool:
        plain = inputs[: self.chain.operands - len(self.products)]
        spanning = [n for n, grid in enumerate(plain) if grid.shape == self.shape]
        if not spanning or any(is_dense(plain[n]) for n in spanning):
            return False
        # A fill whose axis is not known is taken to be a number.
        fills = {n: axes for n in spanning if len(axes := possible_fill_axes(self.inputs[n])) == 1}
        varied = {axis for x in plain if x.shape != self.shape for axis in long_axes(x.shape)}
        if len(varied.union(*fills.values())) < 2 or self._absorbed_fill() is not None:
            return False
        masks = {n for n, x in enumerate(plain) if n not in spanning and _is_sparse_array(x)}
        if not self.chain.is_likely_constant(zeros := set(spanning) - set(fills) | masks):
            return True
        at_hand = enumerate(map(_vector_at_hand, self.inputs[: len(plain)]))
        vectors = {n: dense_view(vector) for n, vector in at_hand if vector is not None}
        return len(self.chain.axes_varied_by(vectors, zeros)) > 1

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        shape, chain = self.shape, self.chain
        if 0 in shape:
            return Grid.zeros(shape, self.dtype)
        count = chain.operands - len(self.products)
        plain, sides = inputs[:count], inputs[count:]
        spanning = [n for n, grid in enumerate(plain) if grid.shape == shape]
        gates = [n for n in chain.gates if n in spanning]
        keeps_zero = chain.is_zero({n for n, x in enumerate(plain) if n in spanning or not x.parts})
        gating = [plain[n] for n in chain.likely_gates if n in spanning]
        # The operand whose entries best predict where the result's lie.
        pattern = min(gating, key=lambda grid: grid.entries, default=None)
        pattern = pattern or max(plain, key=lambda grid: (grid.shape == shape, grid.entries))

        cuts, choice = common_cuts(plain, shape), None
        if sides and (chosen := self._cuts_for_products(sides, pattern, machine)):
            cuts, choice = chosen
        requested_cuts = cuts
        if not keeps_zero and not choice:
            cuts = coarsened(cuts, pattern.order, sum(len(grid.parts) for grid in plain))
        if not spanning or self._is_spread(plain, shape):
            cuts = requested_cuts = self._cut_to_fit(cuts, plain, machine)
        operands = [
            Operand(grid, tuple(x if n == shape[x] else None for x, n in enumerate(grid.shape)))
            for grid in plain
        ]
        operands += self._side_operands(sides)
        # An operand that is exchanged takes the storage order of one that stays where it is.
        order = next((plain[n].order for n in spanning if plain[n].cuts == cuts), None)
        tiles = [cut_tiles(x.grid, x.spans(cuts), machine, order) for x in operands]
        cells: list[Index]
        if gates:
            cells = [cell for cell in tiles[gates[0]] if all(cell in tiles[n] for n in gates)]
        elif keeps_zero:
            cells = list(dict.fromkeys(itertools.chain(*(tiles[n] for n in spanning))))
        else:
            cells = list(all_cells(cuts))

        # A masked product reads the rows of its left side, and the columns of its right.
        rows = tuple(range(len(shape)))
        orders = [None] * count + [rows, (*rows[:-2], *rows[:-3:-1])] * len(self.products)
        dtypes = [*(grid.dtype for grid in plain), *(x for x in self.products for _ in range(2))]
        by_input = [
            _input_parts(*arguments, cells, cuts)
            for arguments in zip(operands, tiles, dtypes, orders, strict=True)
        ]
        parts = {
            cell: self._part(arguments, cell_shape(cuts, cell), keeps_zero)
            for cell, *arguments in zip(cells, *by_input, strict=True)
        }
        is_gated = any(
            not plain[n].statistics.has_fill and chain.is_likely_zero({n})
            for n in chain.likely_gates
            if n in spanning
        )
        may_fill = not keeps_zero or any(grid.statistics.has_fill for grid in inputs)
        has_fill = may_fill and not is_gated
        fill = {"has_fill": has_fill, "nonfinite_fill": nonfinite_value(self._absorbed_fill())}
        fine_cuts = requested_cuts if requested_cuts != cuts else None
        if pattern.shape == shape:
            fine_cuts = pattern.fine_cuts or fine_cuts
            statistics = derived_like(pattern, parts, inputs, **fill)
        else:
            basis = pattern.statistics.basis or "at most"
            statistics = derived(inputs, basis=basis, **fill)
        return Grid(shape, self.dtype, cuts, parts, statistics, choice=choice, fine_cuts=fine_cuts)

    def _side_operands(self, sides: Sequence[Grid]) -> list[Operand]:
        return []

    def _cuts_for_products(
        self, sides: Sequence[Grid], pattern: Grid, machine: Machine
    ) -> tuple[Cuts, Choice] | None:
        return None

    def _is_spread(self, operands: Sequence[Grid | Part], shape: Shape) -> bool:
        """Whether broadcast operands probably make the result vary along several axes at once."""
        varied = {axis for x in operands if x.shape != shape for axis in long_axes(x.shape)}
        spanning = frozenset(n for n, operand in enumerate(operands) if operand.shape == shape)
        is_spread = len(varied) > 1 and not self.chain.is_likely_constant(spanning)
        return is_spread and self._absorbed_fill() is None

    def _absorbed_fill(self) -> Array | None:
        """The result's likely fill, if an infinite or NaN fill decides it, as in inf + row."""
        plain = self.inputs[: self.chain.operands - len(self.products)]
        fills = {
            number: fill
            for number, child in enumerate(plain)
            if (fill := child.planned.statistics.nonfinite_fill)
            and child.shape == self.shape
            and child.dtype.kind == "f"
        }
        return self.chain.likely_constant(fills) if fills else None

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
        cells = math.prod(shape)
        if cells > 1 and not any(long_axes(operand.shape) for operand in operands):
            return 0  # one value, which is the fill
        densities = [operand.entries / math.prod(operand.shape) for operand in operands]
        if gating := [densities[n] for n in self.chain.likely_gates if n < len(operands)]:
            is_spanned = any(operand.shape == shape for operand in operands)
            return cells * (min(gating) if is_spanned else math.prod(gating))
        if self._is_spread(operands, shape):
            return cells * min(sum(densities), 1)
        return sum(operand.entries for operand in operands if operand.shape == shape)

    def _part(self, tiles: list[Part], shape: Shape, keeps_zero: bool) -> Part:
        source = new_task(self.op, apply_chain, tiles, self.parameter, shape)
        source.is_fusible = not self.products
        tiles = tiles[: self.chain.operands - len(self.products)]
        spanning = [tile for tile in tiles if tile.shape == shape and not tile.is_zero]
        order = max(spanning or tiles, key=lambda tile: tile.entries).order
        bounds = bounding_box(spanning) if keeps_zero and spanning else None
        part = estimated_part(source, shape, order, self.dtype, self._entries(tiles, shape), bounds)
        if spanning and not self._is_spread(tiles, shape):
            # Their bytes show better than a count how tightly the entries pack
            widest = max(self.dtype.itemsize / child.dtype.itemsize for child in self.inputs)
            part.nbytes = min(part.nbytes, sum(tile.nbytes for tile in spanning) * max(widest, 1))
        part.scratch = part.nbytes * (len(spanning) + len(self.products) > 1)
        return part


def _vector_at_hand(root: Node) -> Block | None:
    """The value of a vector that cheap steps make from vectors in this process's memory."""
    values: dict[Node, Block] = {}
    for node in bottom_up([root]):
        if len(long_axes(node.shape)) > 1 or math.prod(node.shape) > _MAX_VECTOR_AT_HAND:
            return None
        blocks = [values[child] for child in node.inputs]
        if node.seconds(*blocks) == math.inf:
            return None
        with np.errstate(invalid="ignore"):
            values[node] = node.run(*blocks)
    return values[root]


def _input_parts(
    operand: Operand,
    tiles: dict[Index, Part],
    dtype: DType,
    order: Order | None,
    cells: Sequence[Index],
    cuts: Cuts,
) -> list[Part]:
    """The operand's tile for each of the result's grid cells, or zeros where it has none."""
    grid, spans = operand.grid, [axis is not None for axis in operand.axes]
    indices = cells if all(spans) else [tuple(map(int.__mul__, cell, spans)) for cell in cells]
    ready = prepared_tiles(
        operand,
        tiles,
        filter(tiles.__contains__, indices),
        dtype,
        order if is_dense(grid) else None,
    )
    tile_cuts = tuple(
        cuts[axis] if is_cut else (0, grid.shape[axis]) for axis, is_cut in enumerate(spans)
    )
    return [ready.get(i) or zero_part(cell_shape(tile_cuts, i), dtype) for i in indices]
