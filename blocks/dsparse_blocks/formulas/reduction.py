"""Reducing a chain's result slab by slab, so that no more than a slab of it ever exists."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from dsparse_blocks.arrays.reducers import Reducer, Sum
from dsparse_blocks.arrays.reduction import Partial, combine, reduce
from dsparse_blocks.core.block import Block, Order
from dsparse_blocks.core.dtypes import Array, Shape, is_finite
from dsparse_blocks.core.export import dense_view
from dsparse_blocks.core.threads import even_spans
from dsparse_blocks.formulas.chain import Chain
from dsparse_blocks.formulas.operands import Operand, slab_of

_SLAB_VALUES = 1 << 18
_MIN_GAIN = 4  # a slab has this many values for each that all slabs must read or write again


def reduce_chain(
    evaluate: Callable[[Chain, Sequence[Operand], Shape], Block],
    chain: Chain,
    operands: Sequence[Operand],
    shape: Shape,
    reducer: Reducer,
    axes: Order,
    strides: Shape,
    first: int,
) -> Partial:
    """As `reduce` of evaluate(chain, operands, shape)."""
    reduction = shape, reducer, axes, strides, first
    if type(reducer) is Sum and (factored := _common_factor(chain, operands, shape, axes)):
        rest, rest_operands, factor = factored
        sums = _in_slabs(partial(evaluate, rest), rest_operands, *reduction)
        (totals,) = sums.at(None)
        if not np.isinf(totals).any():  # else the scaled terms may have a finite sum
            with np.errstate(all="ignore"):
                scaled = totals.reshape(sums.shape) * factor
            return Partial.of_all_groups(sums.shape, (scaled.ravel(),))
    return _in_slabs(partial(evaluate, chain), operands, *reduction)


def _common_factor(
    chain: Chain, operands: Sequence[Operand], shape: Shape, axes: Order
) -> tuple[Chain, list[Operand], Array] | None:
    """Split off a last factor that is the same for all terms of a sum, which saves gathering it."""
    formula, arguments = chain.steps[-1]
    is_product = formula.function is np.multiply and formula.takes_out
    if not is_product or formula.dtypes != (np.dtype(float),) * 2:
        return None
    number, step = sorted(arguments)
    if not number < chain.operands <= step or not isinstance(factor := operands[number], Block):
        return None
    rest, read = chain.part(step)
    size = sum(
        x.values.size for n in read if isinstance(x := operands[n], Block) and x.shape == shape
    )
    groups = math.prod(length for x, length in enumerate(shape) if x not in axes)
    is_common = factor.format == "dense" and all(factor.shape[axis] == 1 for axis in axes)
    # With a zero in the factor, the rest may be denser than the whole.
    if not is_common or size < max(_SLAB_VALUES, groups) or factor.entries < factor.values.size:
        return None
    if not is_finite(factor.values):
        return None
    return rest, [operands[n] for n in read], dense_view(factor).squeeze(axes)


def _in_slabs(
    evaluate: Callable[[Sequence[Operand], Shape], Block],
    operands: Sequence[Operand],
    shape: Shape,
    reducer: Reducer,
    axes: Order,
    strides: Shape,
    first: int,
) -> Partial:
    axis, count = _slabs(operands, shape, axes)
    if count < 2:
        return reduce(reducer, evaluate(operands, shape), axes, strides, first)
    partials: list[Partial] = []
    for start, stop in even_spans(shape[axis], count):
        slab_operands = [slab_of(operand, axis, (start, stop)) for operand in operands]
        slab = evaluate(slab_operands, (*shape[:axis], stop - start, *shape[axis + 1 :]))
        partials.append(reduce(reducer, slab, axes, strides, first + start * strides[axis]))
        if axis in axes:
            partials = [combine(reducer, partials)]
    if axis in axes:
        return partials[0]
    return _side_by_side(partials, sum(x not in axes for x in range(axis)))


def _slabs(operands: Sequence[Operand], shape: Shape, axes: Order) -> tuple[int, int]:
    """The axis to cut and the number of slabs. Only an axis that gives views is cut."""
    blocks = [x for x in operands if isinstance(x, Block)]
    spanning = [block for block in blocks if block.shape == shape and block.values.size]
    size = sum(block.values.size for block in spanning)
    if size < 2 * _SLAB_VALUES:
        return 0, 1
    axis, *others = {next((x for x in block.order if shape[x] > 1), 0) for block in spanning}
    groups = math.prod(length for x, length in enumerate(shape) if x not in axes)
    if others or groups > size:
        return 0, 1
    sides = [side for x in operands if not isinstance(x, Block) for side in x]
    repeated = sum(x.values.size for x in blocks if x.shape[axis] == 1) + groups * (axis in axes)
    repeated += sum(side.values.size for side in sides)
    repeated += sum(x.fill.size for x in spanning if x.fill is not None)
    return axis, min(size // max(_SLAB_VALUES, _MIN_GAIN * repeated), shape[axis])


def _side_by_side(partials: Sequence[Partial], axis: int) -> Partial:
    """Join partial results along one of their kept axes."""
    states = [[field.reshape(x.shape) for field in x.at(None)] for x in partials]
    fields = [np.concatenate(pieces, axis) for pieces in zip(*states, strict=True)]
    return Partial.of_all_groups(fields[0].shape, tuple(field.ravel() for field in fields))
