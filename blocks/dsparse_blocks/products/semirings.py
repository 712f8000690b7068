"""Products and sums in a semiring, whose zero takes the place of the number 0."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from dsparse_blocks.arrays.elementwise import SimpleFormula, apply, sum_blocks
from dsparse_blocks.arrays.reshape import reshape
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import DType
from dsparse_blocks.core.memory import TooLargeError
from dsparse_blocks.core.semiring import Semiring
from dsparse_blocks.products.masked import masked_product
from dsparse_blocks.products.matmul import matmul, product_shape


def semiring_matmul(
    a: Block, b: Block, mask: Block | None, dtype: DType, semiring: Semiring
) -> Block:
    """For sides with any dtype and fill. A boolean mask has the result's shape, of 2+ axes."""
    left, right = semiring.operand(a, dtype), semiring.operand(b, dtype)
    try:
        return _product(left, right, mask, semiring)
    except TooLargeError as error:
        if all(side.format == "dense" or semiring.is_fill_of(side) for side in (a, b)):
            raise
        raise TooLargeError(f"{error} {semiring.remedy}") from None


def _product(a: Block, b: Block, mask: Block | None, semiring: Semiring) -> Block:
    shape, zero = product_shape(a.shape, b.shape), a.dtype.type(semiring.zero or 0)
    if not (a.entries and b.entries):
        return semiring.empty(shape, a.dtype)
    if mask is None:
        return matmul(a, b, False, semiring)
    if mask.fill is None and mask.format != "dense":
        a, b = (reshape(side, (1,) * (len(shape) - side.ndim) + side.shape) for side in (a, b))
        return masked_product(a, b, mask, semiring)
    where = SimpleFormula(lambda kept, values: np.where(kept, values, zero), a.dtype)
    return apply(where, [mask, matmul(a, b, False, semiring)], shape)


def semiring_sum(blocks: Sequence[Block], semiring: Semiring) -> Block:
    """Of blocks of one shape and dtype."""
    if not semiring.ring:
        return sum_blocks(blocks)
    formula = SimpleFormula(lambda *arrays: reduce(semiring.add, arrays), blocks[0].dtype)
    return apply(formula, blocks, blocks[0].shape)
