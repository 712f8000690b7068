"""Products in which a side has dense rows.

Each returns the product and whether it holds a NaN, which a stored zero may have caused. The
operands' fill is the semiring's zero. Giving the product that fill is left to the caller.
"""

from typing import NamedTuple

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import Array, Shape, as_operand, has_nan, index_dtype
from dsparse_blocks.core.export import dense_view
from dsparse_blocks.core.ids import match, table_pays
from dsparse_blocks.core.memory import aligned, allocate
from dsparse_blocks.core.reorder import columns_as_rows
from dsparse_blocks.core.rows import (
    compress,
    drop_empty_rows,
    kernel_operands,
    store_rows,
    stored_matrix,
    take_rows,
)
from dsparse_blocks.core.semiring import Semiring
from dsparse_blocks.core.threads import fine_span_count, map_spans, row_spans, span_count, sum_spans
from dsparse_blocks.kernels.base.lanes import width_for
from dsparse_blocks.kernels.base.machine import CACHED_BYTES
from dsparse_blocks.kernels.base.transpose import STRIP
from dsparse_blocks.kernels.products.dense import (
    gather_rows,
    gather_vector,
    scatter_columns,
    scatter_rows,
    scatter_vector,
)
from dsparse_blocks.products.sparse import compact_columns, join

# With at most this many dense columns, multiplying by zeros costs less than skipping them.
THIN = 4

# From this density of a vector on, passing over all rows beats picking those that it names.
_SCATTERED_FROM = 0.1

_PADDED_FROM = 8  # entries for each row of a result

_WHAT = "A dense block of a product"


class _DenseSide(NamedTuple):
    """A matrix as a dense array over some of its rows and columns; None stands for all of them."""

    array: Array
    row_ids: Array | None
    column_ids: Array | None

    @staticmethod
    def of(matrix: Block) -> "_DenseSide":
        if matrix.order == (0, 1):
            return _DenseSide(matrix.values, matrix.row_ids, None)
        return _DenseSide(matrix.values.T, None, matrix.row_ids)

    def take_rows(self, positions: Array | None) -> Array:
        """The rows at these positions (None for all), as a contiguous array."""
        if self.array.flags.c_contiguous:
            return self.array if positions is None else self.array[positions]
        picked = np.arange(len(self.array)) if positions is None else positions
        return columns_as_rows(self.array.T, picked)

    def as_block(
        self, shape: Shape, entries: int | None = None, fill: Array | None = None
    ) -> Block:
        row_ids, column_ids = self.row_ids, self.column_ids
        stored = Block(self.array.shape, (0, 1), self.array, entries=entries)
        if column_ids is None or len(column_ids) == shape[1]:
            return stored.replace(shape=shape, row_ids=row_ids)
        stored = compress(stored.replace(fill=fill, entries=entries))
        indices = column_ids[stored.compressed[1]]
        return stored.replace(shape=shape, row_ids=row_ids, indices=indices, fill=None)


def _intersect(left: Array | None, right: Array | None) -> tuple[Array | None, Array | None]:
    """The positions in each list of the ids that both hold; None stands for all."""
    if left is None or right is None:
        return right, left
    in_left, in_right = match(right, left)
    return in_left, in_right.astype(np.int64)


def dense_times_dense(a: Block, b: Block) -> tuple[Block, bool]:
    left, right = _DenseSide.of(a), _DenseSide.of(b)
    if left.row_ids is None and right.column_ids is not None:
        product, any_nan = dense_times_dense(b.transpose((1, 0)), a.transpose((1, 0)))
        return product.transpose((1, 0)), any_nan
    in_left, in_right = _intersect(left.column_ids, right.row_ids)
    x = left.array if in_left is None else left.array[:, in_left]
    y = right.array if in_right is None else right.array[in_right]
    shape = (a.shape[0], b.shape[1])
    if not x.size:
        return Block.empty(shape, a.dtype), False
    out = allocate((x.shape[0], y.shape[1]), a.dtype, _WHAT)
    with np.errstate(all="ignore"):
        np.matmul(x, y, out=out)
    return _DenseSide(out, left.row_ids, right.column_ids).as_block(shape), has_nan(out)


def is_matrix_times_vector(a: Block, b: Block) -> bool:
    """Whether these are a csr matrix and a vector, either way round, and no row can be skipped."""
    if a.ndim + b.ndim != 3:
        return False
    matrix, vector, inner = (a, b, 1) if a.ndim == 2 else (b, a, 0)
    if matrix.format != "csr" or not table_pays(max(matrix.shape), len(matrix.values)):
        return False
    return matrix.order[0] != inner or vector.entries >= _SCATTERED_FROM * vector.columns


def matrix_times_vector(a: Block, b: Block, semiring: Semiring) -> tuple[Block, bool]:
    """The step of most loops, which has no ids to join and may use idle threads."""
    matrix, vector, inner = (a, b, 1) if a.ndim == 2 else (b, a, 0)
    indptr, indices, values = kernel_operands(matrix)
    length, gathers = matrix.shape[1 - inner], matrix.order[1] == inner
    ring, result = semiring.ring, (allocate if gathers else semiring.zeros)(length, a.dtype, _WHAT)
    factors, out = as_operand(dense_view(vector)), as_operand(result)

    def gather(first: int, stop: int) -> tuple[int, bool]:
        rows = indptr[first : stop + 1]
        return gather_vector(rows, indices, values, factors, out[first:stop], ring)

    def scatter(first: int, stop: int, total: Array) -> None:
        scatter_vector(indptr[first : stop + 1], indices, values, factors[first:stop], total, ring)

    if gathers and (count := fine_span_count(0.7 * len(values) + 3 * length)) == 1:
        entries, any_nan = gather_vector(indptr, indices, values, factors, out, ring)
        return Block((length,), (0,), result[None], entries=entries), any_nan
    if gathers:
        counts, nans = zip(*map_spans(gather, row_spans(indptr, count)), strict=True)
        return Block((length,), (0,), result[None], entries=sum(counts)), any(nans)
    # Each further span needs a vector of sums, to clear and to add.
    count = 1 if ring else min(span_count(len(values)), len(values) // (4 * length) + 1)
    sum_spans(scatter, row_spans(indptr, count), out)
    return Block((length,), (0,), result[None]), has_nan(result)


def sparse_times_dense(sparse: Block, dense: Block, semiring: Semiring) -> tuple[Block, bool]:
    if dense.shape[1] <= THIN and table_pays(dense.shape[0], sparse.entries):
        dense = store_rows(dense)
    multiply = _gather if sparse.order == (0, 1) else _scatter
    shape = (sparse.shape[0], dense.shape[1])
    return multiply(
        semiring.without_fill(sparse).as_matrix(), _DenseSide.of(dense), shape, semiring
    )


def _gather(a: Block, side: _DenseSide, shape: Shape, semiring: Semiring) -> tuple[Block, bool]:
    """A @ side"""
    columns, used = side.array.shape[1], None
    if side.row_ids is not None:
        a = join(a, side.row_ids)
    if not a.entries:
        return Block.empty(shape, a.dtype), False
    if not side.array.flags.c_contiguous and a.entries < a.columns:
        a, used = compact_columns(a)
    if not table_pays(a.stored_rows * columns, a.entries):
        a = drop_empty_rows(a)
    dense = as_operand(side.take_rows(used)).ravel()
    out = allocate((a.stored_rows, columns), a.dtype, _WHAT)
    flat = as_operand(out).ravel()
    if columns == 1:
        entries, any_nan = gather_vector(*kernel_operands(a), dense, flat, semiring.ring)
    else:
        width = width_for(columns, a.dtype.itemsize)
        entries, any_nan = gather_rows(
            *kernel_operands(a), dense, columns, width, flat, semiring.ring
        )
    product = _DenseSide(out, a.row_ids, side.column_ids)
    return product.as_block(shape, entries, semiring.fill(2)), any_nan


def _scatter(a: Block, side: _DenseSide, shape: Shape, semiring: Semiring) -> tuple[Block, bool]:
    """A.T @ side, where the side may have a narrower dtype than a floating-point A."""
    columns, row_ids = side.array.shape[1], None
    if a.entries < a.stored_rows:
        a = drop_empty_rows(a)
    in_a, in_side = _intersect(a.row_ids, side.row_ids)
    a = stored_matrix(a) if in_a is None else take_rows(a, in_a)
    if not a.entries:
        return Block.empty(shape, a.dtype), False
    if not table_pays(a.columns * columns, a.entries):
        a, row_ids = compact_columns(a)
    width = width_for(columns, a.dtype.itemsize)
    # Loading part of a vector that was just stored stalls, so rows that are often hit are padded.
    is_padded = 1 < columns < len(width) and a.entries >= _PADDED_FROM * a.columns
    is_padded = is_padded and a.columns * len(width) * a.dtype.itemsize <= 4 * CACHED_BYTES
    pitch = len(width) if is_padded else columns
    out = semiring.zeros((a.columns, pitch), a.dtype, _WHAT)
    (indptr, indices, values), flat = kernel_operands(a), as_operand(out).ravel()
    is_cast = side.array.dtype != a.dtype
    if side.array.flags.c_contiguous:
        # Rows that must be picked out or cast go in stripes that stay in the cache until used.
        is_copied = in_side is not None or is_cast
        step = max(CACHED_BYTES // (columns * a.dtype.itemsize), STRIP) if is_copied else a.rows
        for first in range(0, a.rows, step):
            span = slice(first, first + step)
            stripe = side.array[span if in_side is None else in_side[span]]
            dense = as_operand(stripe.astype(a.dtype, copy=False)).ravel()
            inputs = (indptr[first : first + step + 1], indices, values, dense)
            if columns == 1:
                scatter_vector(*inputs, flat, semiring.ring)
            else:
                scatter_rows(*inputs, columns, width, pitch, flat, semiring.ring)
    else:
        index = index_dtype(len(side.array))
        picked = np.arange(a.rows, dtype=index) if in_side is None else in_side.astype(index)
        dense = (side.array if is_cast else as_operand(side.array)).T.ravel()
        strip = aligned(min(STRIP, a.rows) * columns, dense.dtype, _WHAT)
        strips = strip, aligned(len(strip), flat.dtype, _WHAT) if is_cast else strip
        sides = (indptr, indices, values, dense, picked)
        scatter_columns(*sides, columns, width, pitch, *strips, flat, semiring.ring)
    out = np.ascontiguousarray(out[:, :columns])
    product = _DenseSide(out, row_ids, side.column_ids)
    return product.as_block(shape, None, semiring.fill(2)), has_nan(out)
