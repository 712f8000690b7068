"""A chain's operands: blocks, and products that are multiplied only where they are needed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsparse_blocks.core.block import Block, long_axes, whole_box
from dsparse_blocks.core.crop import crop
from dsparse_blocks.core.dtypes import DType, Shape
from dsparse_blocks.core.outer import broadcast
from dsparse_blocks.products.matmul import product_shape
from dsparse_blocks.products.pruned import pruned_matmul
from dsparse_blocks.products.with_fill import matmul


class Product(NamedTuple):
    """a @ b, for sides with the chain's number of axes and one dtype."""

    a: Block
    b: Block

    @property
    def shape(self) -> Shape:
        return product_shape(self.a.shape, self.b.shape)

    @property
    def dtype(self) -> DType:
        return self.a.dtype

    def at(self, pattern: Block) -> Block:
        """The product at the cells that `pattern` stores, and zero elsewhere."""
        kept = np.ones(pattern.values.shape, bool)
        mask = pattern.replace(values=kept, fill=None, entries=kept.size)
        a = self.a
        if self.shape != pattern.shape:
            a = broadcast(a, (*pattern.shape[:-1], a.shape[-1]))
        return pruned_matmul(a, self.b, mask, None)


Operand = Block | Product


def with_products(blocks: Sequence[Block], count: int) -> list[Operand]:
    """The operands, given as blocks of which the last are the two sides of `count` products."""
    first = len(blocks) - 2 * count
    return [*blocks[:first], *map(Product, blocks[first::2], blocks[first + 1 :: 2])]


def in_full(operand: Operand) -> Block:
    return operand if isinstance(operand, Block) else matmul(*operand)


def varied_axes(operands: Sequence[Operand], shape: Shape) -> set[int]:
    """The axes along which the operands may vary, in cells that none of them stores."""
    axes: set[int] = set()
    for operand in operands:
        if not isinstance(operand, Block) or operand.shape != shape:
            axes.update(long_axes(operand.shape))
        elif operand.fill is not None and operand.format != "dense":
            axes.update(long_axes(operand.fill.shape))
    return axes


def slab_of(operand: Operand, axis: int, span: tuple[int, int]) -> Operand:
    """A span of one of the result's axes. What is broadcast along that axis stays whole."""

    def cropped(block: Block) -> Block:
        box = whole_box(block.shape)
        return crop(block, (*box[:axis], span, *box[axis + 1 :])) if box[axis][1] > 1 else block

    if isinstance(operand, Block):
        return cropped(operand)
    a, b = operand
    return Product(a if axis == a.ndim - 1 else cropped(a), b if axis == b.ndim - 2 else cropped(b))
