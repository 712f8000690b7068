"""Element-wise functions of blocks, with broadcasting. NumPy does the arithmetic."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple, Protocol

import numpy as np

from dsparse_blocks.arrays.runs import FEW_VALUES, Function, evaluate_in_runs, of_arrays
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.cells import Cells, cells_of, fill_array, main_order
from dsparse_blocks.core.combine import add
from dsparse_blocks.core.dtypes import Array, DType, Shape, is_finite
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.outer import apply_densely, apply_outer, broadcast
from dsparse_blocks.core.reorder import reorder


class Formula(Function, Protocol):
    """An element-wise function of arrays, with the properties that let `apply` skip work."""

    @property
    def gates(self) -> tuple[int, ...]:
        """The operands whose zero makes the result zero."""

    @property
    def factors(self) -> tuple[int, ...]:
        """The operands that act as gates as long as all other operands are finite."""

    @property
    def sign(self) -> int:
        """1 if it is a + b, -1 if it is a - b, and else 0."""


class SimpleFormula(NamedTuple):
    """A formula from a plain function."""

    function: Callable[..., Array]
    dtype: DType
    gates: tuple[int, ...] = ()
    factors: tuple[int, ...] = ()
    sign: int = 0
    nanoseconds: float = 1
    itemsize: int = 8

    def __call__(self, *arrays: Array, out: Array | None = None) -> Array:
        return self.function(*arrays)


def sum_blocks(blocks: Sequence[Block]) -> Block:
    """The sum of blocks of one shape and dtype."""
    if all(block.fill is None for block in blocks):
        return add(blocks)
    formula = SimpleFormula(lambda *arrays: reduce(np.add, arrays), blocks[0].dtype)
    return apply(formula, blocks, blocks[0].shape)


def masked(block: Block, mask: Block) -> Block:
    """The block where a boolean mask that broadcasts to it is true, and zero elsewhere."""
    formula = SimpleFormula(
        lambda kept, x: np.where(kept, x, x.dtype.type(0)), block.dtype, gates=(0, 1)
    )
    return apply(formula, [mask, block], block.shape)


def joint_shape(shapes: Sequence[Shape]) -> Shape:
    """The broadcast of shapes that have the same number of axes."""
    return tuple(min(sizes) and max(sizes) for sizes in zip(*shapes, strict=True))


@np.errstate(all="ignore")
def apply(formula: Formula, blocks: Sequence[Block], shape: Shape, is_final: bool = True) -> Block:
    """formula(*blocks), broadcast to `shape`. The unstored cells give the result's fill.

    Unless `is_final`, dense operands give a dense result, whose zeros nobody has to count.
    """
    order = blocks[0].order
    for block in blocks:
        if block.format != "dense" or block.shape != shape or block.order != order:
            break
    else:  # the buffers line up cell for cell
        values, count = evaluate_in_runs(formula, [x.values for x in blocks], block.values.shape)
        result = Block(shape, order, values, entries=count)
        return reformat(result) if is_final else result
    if 0 in shape:
        return Block.empty(shape, formula.dtype)
    return broadcast(_apply(formula, blocks), shape)


def _apply(formula: Formula, blocks: Sequence[Block]) -> Block:
    shape = joint_shape([block.shape for block in blocks])
    spanning = [block for block in blocks if block.shape == shape]
    if (gate := _sparsest_gate(formula, blocks, shape)) is not None:
        return apply_at(Cells(gate), formula, blocks, None)
    if formula.sign and all(is_addable(block, shape, formula.dtype) for block in blocks):
        a, b = blocks
        if formula.sign < 0:
            b = b.replace(values=-b.values, entries=b.known_entries)
        return add([a, b])
    size = math.prod(shape)
    if any(block.format == "dense" or fill_array(block).size == size for block in spanning):
        return apply_everywhere(formula, blocks, shape)
    if not spanning:
        return apply_outer(partial(of_arrays, formula), blocks, shape)

    fills = [fill_block(block) if block.shape == shape else block for block in blocks]
    unstored = broadcast(_apply(formula, fills), shape)  # the result at the unstored cells
    if unstored.format == "dense":
        del unstored
        return apply_everywhere(formula, blocks, shape)
    order = main_order(spanning)
    blocks = [reorder(block, order) if block.shape == shape else block for block in blocks]
    stored = [*(block for block in blocks if block.shape == shape), reorder(unstored, order)]
    return apply_at(cells_of(stored), formula, blocks, unstored.fill)


@np.errstate(all="ignore")
def apply_at(cells: Cells, formula: Formula, blocks: Sequence[Block], fill: Array | None) -> Block:
    """formula(*blocks) at the cells, and `fill` at all others."""
    pattern = cells.pattern
    if not pattern.values.size:
        return Block.empty(pattern.shape, formula.dtype, fill)
    read = cells.reader if pattern.values.size > FEW_VALUES else cells.of_block
    values, nonzeros = evaluate_in_runs(formula, [*map(read, blocks)], pattern.values.shape)
    return cells.filled(values, fill, nonzeros)


@np.errstate(all="ignore")
def apply_everywhere(formula: Formula, blocks: Sequence[Block], shape: Shape) -> Block:
    """formula(*blocks) at every cell, with no attempt to skip any."""
    return apply_densely(partial(of_arrays, formula), blocks, shape)


def is_addable(block: Block, shape: Shape, dtype: DType) -> bool:
    matches = block.shape == shape and block.dtype == dtype
    return matches and block.fill is None and block.is_compressed


def fill_block(block: Block) -> Block:
    fill = fill_array(block)
    order = tuple(sorted(range(block.ndim), key=fill.shape.__getitem__))
    return Block(fill.shape, order, fill.reshape(1, -1))


def is_all_finite(block: Block) -> bool:
    return is_finite(block.values) and (block.fill is None or is_finite(block.fill))


def _sparsest_gate(formula: Formula, blocks: Sequence[Block], shape: Shape) -> Block | None:
    """A sparse operand outside whose entries the result is zero, if there is one."""
    sparse = [
        number
        for number in (*formula.gates, *formula.factors)
        if (gate := blocks[number]).shape == shape and gate.fill is None and gate.format != "dense"
    ]
    for number in sorted(sparse if shape else (), key=lambda number: blocks[number].values.size):
        others = (block for place, block in enumerate(blocks) if place != number)
        if number in formula.gates or all(map(is_all_finite, others)):
            return blocks[number]
    return None
