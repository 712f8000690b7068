"""Products of blocks that may have a fill, which is not materialised.

With A = S + F, where F is the fill and S is sparse, A @ B = S @ T + F @ T + A @ G for B = T + G.
A fill has rank one, so each term that holds one is a vector, or an outer product of two.
"""

import math
from functools import partial

import numpy as np

from dsparse_blocks.arrays.elementwise import SimpleFormula, apply, fill_block, is_all_finite
from dsparse_blocks.arrays.reducers import Sum, wide_dtype
from dsparse_blocks.arrays.reduction import finish, reduce
from dsparse_blocks.arrays.reshape import reshape
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import Array
from dsparse_blocks.core.export import cast
from dsparse_blocks.core.fills import materialize_fill, subtract_fill
from dsparse_blocks.core.formats import DENSE_FROM
from dsparse_blocks.products.masked import masked_product
from dsparse_blocks.products.matmul import matmul as matmul_without_fill
from dsparse_blocks.products.matmul import product_shape
from dsparse_blocks.products.nonfinite import nonfinite_product


def matmul(a: Block, b: Block, is_gram: bool = False) -> Block:
    """For sides from `cast_sides`, with NumPy's rules for vectors and batch axes."""
    if a.fill is None and b.fill is None:
        return matmul_without_fill(a, b, is_gram)
    shape = product_shape(a.shape, b.shape)
    if a.is_zero or b.is_zero:
        return Block.empty(shape, a.dtype)
    left, right = ((1, *a.shape) if a.ndim == 1 else a.shape), (*b.shape, 1)[: max(b.ndim, 2)]
    rank = max(len(left), len(right))
    a, b = (reshape(x, (1,) * (rank - len(dims)) + dims) for x, dims in ((a, left), (b, right)))
    return reshape(product_with_fills(a, b, None, is_gram), shape)


def product_with_fills(a: Block, b: Block, mask: Block | None, is_gram: bool = False) -> Block:
    """For blocks with the same number of axes, two or more. `mask` is as in `masked_product`."""

    def multiply(x: Block, y: Block) -> Block:
        return matmul_without_fill(x, y, is_gram) if mask is None else masked_product(x, y, mask)

    dtype = a.dtype
    a, b = (x if _is_sparse(x) else materialize_fill(x) for x in (a, b))
    if a.fill is None and b.fill is None:
        return multiply(a, b)
    if not (is_all_finite(a) and is_all_finite(b)):
        return nonfinite_product(a, b, partial(product_with_fills, mask=mask))
    # The terms may nearly cancel, so they are summed in a wide dtype. Booleans become counts.
    b = cast(b, wide := wide_dtype(dtype))
    a = b.transpose((1, 0)) if is_gram else cast(a, wide)
    right = subtract_fill(b)
    left = right.transpose((1, 0)) if is_gram else subtract_fill(a)
    factors = []
    if a.fill is not None:
        fill = fill_block(a)
        by_column = fill.shape[-1] > 1
        factors += [_one(fill), matmul(fill, right)] if by_column else [fill, _sums(right, -2)]
    if b.fill is not None:
        fill = fill_block(b)
        factors += [matmul(a, fill), _one(fill)] if fill.shape[-2] > 1 else [_sums(a, -1), fill]

    def total(wanted: Array, sums: Array, *pairs: Array) -> Array:
        for x, y in zip(pairs[::2], pairs[1::2], strict=True):
            sums = sums + x * y
        return np.where(wanted, sums.astype(dtype, copy=False), dtype.type(0))

    sparse = multiply(left, right)
    wanted = _one(sparse) if mask is None else mask
    return apply(SimpleFormula(total, dtype, (0,)), [wanted, sparse, *factors], sparse.shape)


def _is_sparse(block: Block) -> bool:
    return block.values.size < DENSE_FROM * math.prod(block.shape)


def _one(like: Block) -> Block:
    return Block((1,) * like.ndim, like.order, np.ones((1, 1), like.dtype))


def _sums(block: Block, axis: int) -> Block:
    axis += block.ndim
    sums = reduce(Sum(), block, (axis,), (0,) * block.ndim, 0)
    shape = (*block.shape[:axis], 1, *block.shape[axis + 1 :])
    return finish(Sum(), [sums], shape, block.dtype)
