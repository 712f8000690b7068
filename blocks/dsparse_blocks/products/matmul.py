"""The product of two blocks, in any formats, with NumPy's rules for vectors and batch axes."""

import math
from functools import lru_cache

import numpy as np

from dsparse_blocks.core.block import Block, Order
from dsparse_blocks.core.combine import add
from dsparse_blocks.core.dtypes import INT64, DType, Shape, has_nan, is_finite
from dsparse_blocks.core.export import cast, dense_view
from dsparse_blocks.core.formats import convert, reformat
from dsparse_blocks.core.memory import allocate
from dsparse_blocks.core.reorder import from_matrix, to_matrix, view_as_matrix
from dsparse_blocks.core.rows import compress, entry_rows, keep_entries
from dsparse_blocks.core.semiring import PLUS_TIMES, Semiring
from dsparse_blocks.products.dense import (
    THIN,
    dense_times_dense,
    is_matrix_times_vector,
    matrix_times_vector,
    sparse_times_dense,
)
from dsparse_blocks.products.gram import gram
from dsparse_blocks.products.sparse import sparse_times_sparse

# A multiplication in BLAS takes this share of the time of one in compressed rows, so BLAS wins once
# the product of the two densities reaches it.
BLAS_SHARE = 0.03

# A side below this density is never made dense, which bounds the extra memory.
_MIN_EXPANDED = 0.1


@lru_cache(maxsize=1024)
def product_shape(a: Shape, b: Shape) -> Shape:
    """The shape of a @ b, for shapes that agree."""
    rank = max(len(a), len(b), 2) - 2
    left, right = ((1,) * (rank - len(shape[:-2])) + shape[:-2] for shape in (a, b))
    batch = tuple(x if y == 1 else y for x, y in zip(left, right, strict=True))
    return batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def cast_sides(a: Block, b: Block, dtype: DType) -> tuple[Block, Block]:
    """The sides in the product's dtype, but for a dense one that is cast while it is scattered."""
    if a.dtype == b.dtype == dtype:
        return a, b
    if a.ndim == b.ndim == 2 and a.fill is None and b.fill is None and dtype.kind == "f":
        for dense, sparse, inner in ((a, b, 0), (b, a, 1)):
            if dense.format == "dense" and np.can_cast(dense.dtype, dtype) and not dense.is_zero:
                sparse = cast(sparse, dtype)
                if sparse.is_compressed and sparse.order[0] == inner and sparse.entries:
                    return (sparse, dense) if inner else (dense, sparse)
    return cast(a, dtype), cast(b, dtype)


def matmul(a: Block, b: Block, is_gram: bool = False, semiring: Semiring = PLUS_TIMES) -> Block:
    """For sides from `cast_sides`, whose fill is the semiring's zero, as the result's is.

    That zero contributes nothing, even against NaN. `is_gram` promises that `a` is the transpose
    of the matrix `b`.
    """
    shape = product_shape(a.shape, b.shape)
    if a.is_zero or b.is_zero:
        return Block.empty(shape, a.dtype)
    if a.ndim == b.ndim == 2:
        return reformat(multiply(a, b, is_gram, semiring))
    if is_matrix_times_vector(a, b):
        vector, any_nan = matrix_times_vector(a, b, semiring)
        if not any_nan:  # else `multiply` tells true NaNs from those of stored zeros
            return reformat(semiring.with_fill(vector))
    a, b = (reformat(side) if side.ndim == 1 else side for side in (a, b))  # perhaps uncounted

    # A batch axis that only A spans joins its rows, and one that only B spans joins its columns.
    rank = max(a.ndim, b.ndim, 2) - 2
    in_a, in_b = (
        {rank - len(side.shape[:-2]) + axis: axis for axis in range(side.ndim - 2)}
        for side in (a, b)
    )
    long_in_b = [axis for axis in in_b if b.shape[in_b[axis]] > 1]
    shared = tuple(axis for axis in long_in_b if axis in in_a and a.shape[in_a[axis]] > 1)
    right = tuple(axis for axis in long_in_b if axis not in shared)
    left = tuple(axis for axis in range(rank) if axis not in long_in_b)

    def side_axes(axes: Order, axis_map: dict[int, int]) -> Order:
        return tuple(axis_map[axis] for axis in axes if axis in axis_map)

    a_rows = side_axes(shared + left + right, in_a) + ((a.ndim - 2,) if a.ndim > 1 else ())
    b_rows = (*side_axes(shared, in_b), max(b.ndim - 2, 0))
    b_columns = side_axes(left + right, in_b) + ((b.ndim - 1,) if b.ndim > 1 else ())
    if not shared:
        x, y = view_as_matrix(a, a_rows, (a.ndim - 1,)), view_as_matrix(b, b_rows, b_columns)
    elif not semiring.ring and (batched := _batched_blas(a, b, shape)) is not None:
        return batched
    else:
        batches = math.prod(shape[axis] for axis in shared)
        x = block_diagonal(semiring.with_fill(to_matrix(a, a_rows, (a.ndim - 1,))), batches)
        y = to_matrix(b, b_rows, b_columns)
    rows = shared + left + ((rank,) if a.ndim > 1 else ())
    columns = right + ((len(shape) - 1,) if b.ndim > 1 else ())
    product = multiply(semiring.with_fill(x), semiring.with_fill(y), False, semiring)
    stored = from_matrix(semiring.without_fill(product), shape, rows, columns)
    return reformat(semiring.with_fill(stored))


def _batched_blas(a: Block, b: Block, shape: Shape) -> Block | None:
    if a.format != "dense" or b.format != "dense" or a.dtype.kind not in "fc":
        return None
    out = allocate(shape, a.dtype, "A dense block of a product")
    with np.errstate(all="ignore"):
        np.matmul(dense_view(a), dense_view(b), out=out)
    if has_nan(out):
        return None
    return reformat(Block(shape, tuple(range(len(shape))), out.reshape(-1, shape[-1])))


def block_diagonal(matrix: Block, batches: int) -> Block:
    """Cut the rows into `batches` equal stripes, and shift each stripe to separate columns."""
    matrix = compress(matrix)
    batch = entry_rows(matrix).astype(INT64) // (matrix.rows // batches)
    indices = batch * matrix.columns + matrix.compressed[1]
    return matrix.replace(shape=(matrix.rows, batches * matrix.columns), indices=indices)


def multiply(a: Block, b: Block, is_gram: bool = False, semiring: Semiring = PLUS_TIMES) -> Block:
    """`matmul` for matrices. The caller picks the result's format."""
    if semiring.ring:
        return semiring.with_fill(_multiply_stored(a, b, False, semiring)[0])
    if a.is_compressed and b.is_compressed and blas_pays(_density(a), _density(b), a.dtype):
        right = convert(b, "dense")
        a, b = right.transpose((1, 0)) if is_gram else convert(a, "dense"), right
    product, any_nan = _multiply_stored(a, b, is_gram)
    if not any_nan or all(
        other.is_compressed or is_finite(side.values) for side, other in ((a, b), (b, a))
    ):
        return product
    # A stored zero may have met NaN or infinity: multiply those by compressed rows only.
    a, b = cast(a, product.dtype), cast(b, product.dtype)
    del product
    (finite_a, nonfinite_a), (finite_b, nonfinite_b) = _split_finite(a), _split_finite(b)
    terms = [_multiply_stored(finite_a, finite_b)[0]]
    if not nonfinite_a.is_zero:
        terms.append(_multiply_stored(nonfinite_a, compress(b))[0])
    if not nonfinite_b.is_zero:
        terms.append(_multiply_stored(compress(finite_a), nonfinite_b)[0])
    return add(terms)


def _density(matrix: Block) -> float:
    return matrix.entries / math.prod(matrix.shape)


def blas_pays(left: float, right: float, dtype: DType) -> bool:
    """Whether compressed sides of these densities are made dense for BLAS."""
    return dtype.kind in "fc" and min(left, right) >= _MIN_EXPANDED and left * right >= BLAS_SHARE


def _split_finite(matrix: Block) -> tuple[Block, Block]:
    finite = np.isfinite(matrix.values)
    if matrix.is_compressed:
        return keep_entries(matrix, finite), keep_entries(matrix, ~finite)
    nonfinite = compress(matrix.replace(values=np.where(finite, 0, matrix.values)))
    return matrix.replace(values=np.where(finite, matrix.values, 0)), nonfinite


def _multiply_stored(
    a: Block, b: Block, is_gram: bool = False, semiring: Semiring = PLUS_TIMES
) -> tuple[Block, bool]:
    """The product of the stored values, zeros included, and whether it holds a NaN."""
    if a.is_zero or b.is_zero:
        return Block.empty((a.shape[0], b.shape[1]), a.dtype), False
    if a.is_compressed and b.is_compressed:
        return (gram(b) if is_gram else None) or sparse_times_sparse(a, b, semiring), False
    if a.is_compressed:
        return sparse_times_dense(a, b, semiring)
    if b.is_compressed:
        product, any_nan = sparse_times_dense(b.transpose((1, 0)), a.transpose((1, 0)), semiring)
        return product.transpose((1, 0)), any_nan
    if not semiring.ring and (a.dtype.kind in "fc" or min(a.shape[0], b.shape[1]) <= THIN):
        return dense_times_dense(a, b)
    # BLAS has no integers and no other semirings, and NumPy's loop is slow.
    return sparse_times_dense(compress(a), b, semiring)
