"""Evaluating a chain on blocks: in one pass where that is possible, and else step by step."""

import math
from collections.abc import Sequence
from typing import Any

from dsparse_blocks.arrays.elementwise import (
    apply,
    apply_at,
    apply_everywhere,
    is_addable,
    joint_shape,
)
from dsparse_blocks.core.block import Block, long_axes
from dsparse_blocks.core.cells import main_order
from dsparse_blocks.core.combine import assemble
from dsparse_blocks.core.dtypes import Shape
from dsparse_blocks.core.memory import TooLargeError
from dsparse_blocks.core.outer import broadcast
from dsparse_blocks.formulas.chain import Chain
from dsparse_blocks.formulas.operands import Operand, Product, in_full, slab_of, varied_axes
from dsparse_blocks.formulas.sites import evaluate_by_rows, is_masked_by_rows
from dsparse_blocks.formulas.support import Prover, is_sparse_array

_FEW_CELLS = 1 << 14  # computing all of them takes less time than a proof
_SLAB_CELLS = 1 << 21  # of a dense intermediate result, where no proof was found
_MAX_UNPROVEN_CELLS = 1 << 34  # in one block; they take minutes
_GROWTH = 4  # of a slab whose intermediate results were sparse after all


def evaluate(
    chain: Chain, operands: Sequence[Operand], shape: Shape, is_final: bool = True
) -> Block:
    """chain(*operands), broadcast to `shape`. `is_final` is as for `apply`."""
    blocks = [operand for operand in operands if isinstance(operand, Block)]
    has_products = len(blocks) < len(operands)
    is_wide = has_products or (len(shape) > 1 and len(varied_axes(operands, shape)) > 1)
    is_one_step = len(chain.steps) == 1 and not has_products
    if is_one_step and not is_wide:
        formula, arguments = chain.steps[0]
        return apply(formula, [blocks[number] for number in arguments], shape, is_final)
    if 0 in shape:
        return Block.empty(shape, chain.dtype)
    if not has_products and is_masked_by_rows(blocks, shape):
        return evaluate_by_rows(chain, blocks, shape)
    if (joint := joint_shape([operand.shape for operand in operands])) != shape:
        return broadcast(evaluate(chain, operands, joint), shape)
    if (number := _structural_step(chain, operands, shape)) is not None:
        return _in_two_parts(chain, operands, shape, number)
    spanning = [block for block in blocks if block.shape == shape]
    has_dense = any(block.format == "dense" for block in spanning)
    if not is_wide and (len(spanning) < 2 or all(block.format == "dense" for block in spanning)):
        return apply(chain, blocks, shape, is_final)
    if math.prod(shape) <= _FEW_CELLS or (is_one_step and not spanning):
        return _step_by_step(chain, operands, shape)[0]

    prover = Prover(chain, operands, shape)
    if proof := prover.prove(by_class=is_wide):
        cells, fill = prover.cells_and_fill(proof)
        gathered = [x.at(cells.pattern) if isinstance(x, Product) else x for x in operands]
        return apply_at(cells, chain, gathered, fill)
    if has_dense or is_one_step or not is_wide:
        return apply(chain, [*map(in_full, operands)], shape, is_final)
    if (number := prover.provable_step()) is not None:
        return _in_two_parts(chain, operands, shape, number)
    return _in_slabs(chain, operands, shape)


def _structural_step(chain: Chain, operands: Sequence[Operand], shape: Shape) -> int | None:
    """A step that merges or joins the patterns of operands, as one pass over cells cannot."""
    for number, (formula, arguments) in enumerate(chain.steps[:-1], chain.operands):
        terms = [x for n in arguments if n < chain.operands and isinstance(x := operands[n], Block)]
        if len(terms) == len(arguments) == 2 and terms[0].indices is not terms[1].indices:
            is_sum = formula.sign and all(is_addable(x, shape, formula.dtype) for x in terms)
            is_join = all(x.shape != shape and is_sparse_array(x) for x in terms)
            if is_sum or (is_join and joint_shape([x.shape for x in terms]) == shape):
                return number
    return None


def _in_two_parts(chain: Chain, operands: Sequence[Operand], shape: Shape, number: int) -> Block:
    """Make the value `number` as a block, and then the result from that."""
    values = dict(enumerate(operands))
    first, read = chain.part(number)
    values[number] = evaluate(first, [values[n] for n in read], shape)
    rest, read = chain.part(chain.operands + len(chain.steps) - 1, [number])
    return evaluate(rest, [values[n] for n in read], shape)


def _step_by_step(chain: Chain, operands: Sequence[Operand], shape: Shape) -> tuple[Block, int]:
    """The result, and the most values that a step or a product stored."""
    values = dict(enumerate(map(in_full, operands)))
    peak = max([values[n].values.size for n, x in enumerate(operands) if x is not values[n]] or [0])
    for number, (step, unused) in enumerate(
        zip(chain.steps, chain.last_uses, strict=True), chain.operands
    ):
        arguments = [values[argument] for argument in step.arguments]
        values[number] = apply(step.formula, arguments, joint_shape([x.shape for x in arguments]))
        peak = max(peak, values[number].values.size)
        for argument in unused:
            del values[argument]
    return broadcast(values[number], shape), peak


def _in_slabs(chain: Chain, operands: Sequence[Operand], shape: Shape) -> Block:
    """Step by step, in slabs so thin that a dense intermediate result is small."""
    cells = math.prod(shape)
    spanning = [x for x in operands if isinstance(x, Block) and x.shape == shape]
    order = main_order(spanning) if spanning else long_axes(shape)
    thin = (axis for axis in order if 1 < shape[axis] >= cells / _SLAB_CELLS)
    axis = next(thin, max(order, key=shape.__getitem__))
    layer = cells // shape[axis]
    start, thickness = 0, max(_SLAB_CELLS // layer, 1)
    origins: list[Any] = []
    slabs: list[Block] = []
    while start < shape[axis]:
        stop = min(start + thickness, shape[axis])
        slab_operands = [slab_of(operand, axis, (start, stop)) for operand in operands]
        slab_shape = (*shape[:axis], stop - start, *shape[axis + 1 :])
        slab, peak = _step_by_step(chain, slab_operands, slab_shape)
        if slab.format == "dense" and not start and stop < shape[axis]:  # slabs would save nothing
            return apply_everywhere(chain, [*map(in_full, operands)], shape)
        if peak <= max(_SLAB_CELLS / _GROWTH, slab.values.size):
            thickness *= _GROWTH
        elif peak * (shape[axis] - start) // (stop - start) > _MAX_UNPROVEN_CELLS:
            raise TooLargeError(
                f"An element-wise formula would visit all {cells:,} cells of a block of shape "
                f"{shape}, since its operands' ranges do not show its result to be sparse, as "
                f"when a divisor may be zero. The limit is {_MAX_UNPROVEN_CELLS:,}. Name the cells "
                "that you want, with where= or dsparse.where(a != 0, formula, 0)."
            )
        origins.append(tuple(start if x == axis else 0 for x in range(len(shape))))
        slabs.append(slab)
        start = stop
    return assemble(shape, chain.dtype, origins, slabs)
