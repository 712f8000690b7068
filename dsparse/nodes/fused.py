"""Nodes that do several element-wise steps at once, with products before or a reduction after."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from dsparse.model.grid import Choice, Cuts, Grid, count_cells
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import Part, Source, new_task, opaque_part
from dsparse.nodes.arrays.elementwise import Elementwise, apply_chain, evaluate_and_warn
from dsparse.nodes.arrays.reduction import Reduce
from dsparse.nodes.products.job import ProductJob
from dsparse.nodes.products.matmul import Matmul
from dsparse.plan.choose import choose_cuts
from dsparse.plan.costs import PASS_BYTE, Operand, Split
from dsparse_blocks.arrays.reducers import Reducer
from dsparse_blocks.arrays.reduction import Partial, finish
from dsparse_blocks.core.block import Block, Order
from dsparse_blocks.core.dtypes import Shape
from dsparse_blocks.formulas.chain import Chain, chain_of
from dsparse_blocks.formulas.operands import with_products
from dsparse_blocks.formulas.reduction import reduce_chain

Wiring = tuple[tuple[int, ...], ...]  # for each step of a chain, the values that it reads


def _chain_from(wiring: Wiring, *steps: Chain) -> Chain:
    return chain_of(wiring, *(chain.steps[0].formula for chain in steps))


class Fused(Elementwise):
    """Its inputs are the chain's plain operands, and then the two sides of each product."""

    plan_fields = None

    def __init__(
        self,
        steps: Sequence[Elementwise],
        wiring: Wiring,
        operands: Sequence[Node],
        products: Sequence[Matmul],
        shape: Shape,
    ) -> None:
        sides = [side for product in products for side in product.inputs]
        chain = _chain_from(wiring, *(step.chain for step in steps))
        super().__init__(steps[-1].op, chain, shape, *operands, *sides)
        self.products = tuple(product.dtype for product in products)
        self.shown_steps = [(node.op, node.dtype) for node in (*products, *steps)]
        self.shown_shape = steps[-1].shown_shape
        if isinstance(steps[-1].parameter, Part):  # the steps' constants change between runs
            source = new_task("chain", _chain_from, wiring, *(step.parameter for step in steps))
            self.parameter = opaque_part(source).inlined()

    def _side_operands(self, sides: Sequence[Grid]) -> list[Operand]:
        operands, rank = [], len(self.shape)
        for place, grid in enumerate(sides):
            inner = rank - 1 - place % 2
            spans = [x != inner and size == self.shape[x] for x, size in enumerate(grid.shape)]
            operands.append(Operand(grid, tuple(x if spans[x] else None for x in range(rank))))
        return operands

    def _cuts_for_products(
        self, sides: Sequence[Grid], pattern: Grid, machine: Machine
    ) -> tuple[Cuts, Choice] | None:
        """Those of the largest product under the pattern as a mask, with its inner axis uncut."""
        pairs = zip(sides[::2], sides[1::2], self.products, strict=True)
        a, b, dtype = max(pairs, key=lambda pair: pair[0].nbytes + pair[1].nbytes)
        is_spanning = all(
            size in (a.shape[x], b.shape[x]) for x, size in enumerate(self.shape[:-2])
        )
        if not (a.parts and b.parts and pattern.parts and is_spanning):
            return None
        product = ProductJob((a, b, pattern), self.shape, dtype, None, False, machine)
        rows, columns = product.rows, product.columns
        splits = {name: split for name, split in product.job.splits.items() if name != "inner"}
        splits["grid"] = Split((rows, columns), (rows, columns))
        for operand in product.job.operands[:2]:  # each task finds the range of its tiles
            operand.rescan += operand.grid.nbytes * PASS_BYTE
        seconds = product.job.seconds + (a.nbytes + b.nbytes + pattern.nbytes) * PASS_BYTE
        cuts, choice = choose_cuts(
            replace(product.job, splits=splits, seconds=seconds), "auto", machine
        )
        # Joining a lazy pattern's blocks would save nothing, and its chunks may be the user's.
        if pattern.whole is None and count_cells(cuts) <= pattern.cells:
            cuts = tuple(tuple(sorted({*x, *y})) for x, y in zip(cuts, pattern.cuts, strict=False))
        return cuts[: len(self.shape)], choice


def _reduce_chain(
    blocks: Sequence[Block],
    chain: Chain,
    shape: Shape,
    reducer: Reducer,
    axes: Order,
    strides: Shape,
    first: int,
) -> Partial:
    operands = with_products(blocks, len(blocks) - chain.operands)
    evaluate = partial(evaluate_and_warn, is_final=False)
    return reduce_chain(evaluate, chain, operands, shape, reducer, axes, strides, first)


class FusedReduce(Reduce):
    """A reduction that takes an element-wise node's inputs, and never holds its blocks whole."""

    plan_fields = None

    def __init__(self, reduce: Reduce, source: Elementwise) -> None:
        keepdims = len(reduce.shape) == len(source.shape)
        super().__init__(reduce.op, reduce.reducer, source, reduce.axes, keepdims, reduce.dtype)
        self.source, self.inputs, self.task_memory = source, source.inputs, reduce.task_memory
        self.shown_shape = reduce.shown_shape

    @property
    def source_shape(self) -> Shape:
        return self.source.shape

    def seconds(self, *blocks: Block) -> float:
        return self.source.seconds(*blocks) if 0 not in self.shape else math.inf

    def run(self, *blocks: Block) -> Block:
        reduction = (self.reducer, self.axes, self._strides(), 0)
        result = _reduce_chain(blocks, self.source.chain, self.source.shape, *reduction)
        return finish(self.reducer, [result], self.shape, self.dtype)

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        self.source_grid = grid = self.source.lower(machine, *inputs)  # kept for `explain`
        return super().lower(machine, grid)

    def _reducing_task(self, part: Part, strides: Shape, first: int) -> Source:
        assert part.source.function is apply_chain
        reduction = (self.reducer, self.axes, strides, first)
        arguments = (*part.source.arguments, *reduction)
        return new_task(self.op, _reduce_chain, *arguments, is_fusible=part.source.is_fusible)
