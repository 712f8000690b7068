"""Element-wise functions of blocks, with broadcasting. NumPy does the arithmetic."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from dsparse_blocks.core.block import Block, count_values
from dsparse_blocks.core.cells import Cells, cells_of, fill_array, main_order
from dsparse_blocks.core.combine import add
from dsparse_blocks.core.dtypes import Array, DType, Shape, is_finite
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.memory import allocate, require
from dsparse_blocks.core.outer import apply_densely, apply_outer, broadcast
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.core.threads import even_spans, fine_span_count, map_spans

_FEW_VALUES = 1 << 13  # no formula takes long enough on these to share
_RUN_VALUES = 1 << 16  # stay in the cache between the formula and the count
_WHAT = "The values of an element-wise operation"


class Formula(Protocol):
    """An element-wise function of arrays, with the properties that let `apply` skip work."""

    @property
    def dtype(self) -> DType: ...

    @property
    def gates(self) -> tuple[int, ...]:
        """The operands whose zero makes the result zero."""

    @property
    def factors(self) -> tuple[int, ...]:
        """The operands that act as gates as long as all other operands are finite."""

    @property
    def sign(self) -> int:
        """1 if it is a + b, -1 if it is a - b, and else 0."""

    @property
    def nanoseconds(self) -> float:
        """For one value."""

    def __call__(self, *arrays: Array, out: Array | None = None) -> Array:
        """The result, which is `out` if that is given and the function can write to it."""


class SimpleFormula(NamedTuple):
    """A formula from a plain function."""

    function: Callable[..., Array]
    dtype: DType
    gates: tuple[int, ...] = ()
    factors: tuple[int, ...] = ()
    sign: int = 0
    nanoseconds: float = 1

    def __call__(self, *arrays: Array, out: Array | None = None) -> Array:
        return self.function(*arrays)


def sum_blocks(blocks: Sequence[Block]) -> Block:
    """The sum of blocks of one shape and dtype."""
    if all(block.fill is None for block in blocks):
        return add(blocks)
    formula = SimpleFormula(lambda *arrays: functools.reduce(np.add, arrays), blocks[0].dtype)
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
        values, count = _evaluate(formula, [block.values for block in blocks], block.values)
        result = Block(shape, order, values, entries=count)
        return reformat(result) if is_final else result
    if 0 in shape:
        return Block.empty(shape, formula.dtype)
    return broadcast(_apply(formula, blocks), shape)


def _apply(formula: Formula, blocks: Sequence[Block]) -> Block:
    shape = joint_shape([block.shape for block in blocks])
    spanning = [block for block in blocks if block.shape == shape]
    if (gate := _sparsest_gate(formula, blocks, shape)) is not None:
        return _apply_at(Cells(gate), formula, blocks, None)
    if formula.sign and all(_is_addable(block, shape, formula.dtype) for block in blocks):
        a, b = blocks
        if formula.sign < 0:
            b = b.replace(values=-b.values, entries=b.known_entries)
        return add([a, b])
    size = math.prod(shape)
    if any(block.format == "dense" or fill_array(block).size == size for block in spanning):
        return apply_densely(formula, blocks, shape)
    if not spanning:
        return apply_outer(formula, blocks, shape)

    fills = [fill_block(block) if block.shape == shape else block for block in blocks]
    unstored = broadcast(_apply(formula, fills), shape)  # the result at the unstored cells
    if unstored.format == "dense":
        del unstored
        return apply_densely(formula, blocks, shape)
    order = main_order(spanning)
    blocks = [reorder(block, order) if block.shape == shape else block for block in blocks]
    stored = [*(block for block in blocks if block.shape == shape), reorder(unstored, order)]
    return _apply_at(cells_of(stored), formula, blocks, unstored.fill)


def _apply_at(cells: Cells, formula: Formula, blocks: Sequence[Block], fill: Array | None) -> Block:
    if not cells.pattern.values.size:
        return Block.empty(cells.pattern.shape, formula.dtype, fill)
    values, nonzeros = _evaluate(formula, [*map(cells.of_block, blocks)], cells.pattern.values)
    return cells.filled(values, fill, nonzeros)


def _evaluate(formula: Formula, arrays: list[Array], like: Array) -> tuple[Array, int | None]:
    """The formula's values, to be broadcast to the shape of `like`, and perhaps their non-zeros."""
    count = fine_span_count(like.size * formula.nanoseconds) if like.size > _FEW_VALUES else 1
    if count == 1 or any(array.size > 1 and array.shape != like.shape for array in arrays):
        require(like.size * formula.dtype.itemsize, _WHAT)
        return formula(*arrays), None
    result = allocate(like.size, formula.dtype, _WHAT)
    flat = [array.reshape(-1) for array in arrays]

    def evaluate_span(start: int, stop: int) -> int:
        nonzeros = 0
        for first in range(start, stop, _RUN_VALUES):
            run = slice(first, min(first + _RUN_VALUES, stop))
            out = result[run]
            values = formula(*[x[run] if x.size > 1 else x for x in flat], out=out)
            if values is not out:
                out[:] = values
            nonzeros += count_values(out)
        return nonzeros

    return result.reshape(like.shape), sum(map_spans(evaluate_span, even_spans(like.size, count)))


def _is_addable(block: Block, shape: Shape, dtype: DType) -> bool:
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
