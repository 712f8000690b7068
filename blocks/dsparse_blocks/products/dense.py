"""Products in which a side has dense rows.

Each returns the product and whether it holds a NaN, which may come of multiplying a stored zero.
"""

from typing import NamedTuple

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import Array, Shape, as_operand, has_nan
from dsparse_blocks.core.ids import match, table_pays
from dsparse_blocks.core.memory import allocate
from dsparse_blocks.core.reorder import columns_as_rows
from dsparse_blocks.core.rows import (
    body,
    compress,
    drop_empty_rows,
    operands,
    store_rows,
    take_rows,
)
from dsparse_blocks.kernels.base.lanes import width_for
from dsparse_blocks.kernels.base.machine import CACHED_BYTES
from dsparse_blocks.kernels.products.dense import (
    gather_rows,
    gather_vector,
    scatter_rows,
    scatter_vector,
)
from dsparse_blocks.products.sparse import compact_columns, join

# Against a side this thin, multiplying by zeros costs less than looking for them.
THIN = 4

_WHAT = "A dense block of a product"


class _Cells(NamedTuple):
    """A matrix as a dense array over some of its rows and columns; None stands for all of them."""

    array: Array
    row_ids: Array | None
    column_ids: Array | None

    @staticmethod
    def of(matrix: Block) -> "_Cells":
        if matrix.order == (0, 1):
            return _Cells(matrix.values, matrix.row_ids, None)
        return _Cells(matrix.values.T, None, matrix.row_ids)

    def take_rows(self, places: Array | None) -> Array:
        """The rows at these places, contiguous."""
        if self.array.flags.c_contiguous:
            return self.array if places is None else self.array[places]
        picked = np.arange(len(self.array)) if places is None else places
        return columns_as_rows(self.array.T, picked)

    def as_block(self, shape: Shape, entries: int | None = None) -> Block:
        row_ids, column_ids = self.row_ids, self.column_ids
        stored = Block(self.array.shape, (0, 1), self.array, entries=entries)
        if column_ids is None or len(column_ids) == shape[1]:
            return stored.replace(shape=shape, row_ids=row_ids)
        stored = compress(stored)
        indices = column_ids[stored.compressed[1]]
        return stored.replace(shape=shape, row_ids=row_ids, indices=indices)


def _shared(left: Array | None, right: Array | None) -> tuple[Array | None, Array | None]:
    """The places in each list of the ids that both hold; None stands for all."""
    if left is None or right is None:
        return right, left
    found, places = match(right, left)
    return found, places.astype(np.int64)


def dense_times_dense(a: Block, b: Block) -> tuple[Block, bool]:
    left, right = _Cells.of(a), _Cells.of(b)
    if left.row_ids is None and right.column_ids is not None:
        product, suspect = dense_times_dense(b.transpose((1, 0)), a.transpose((1, 0)))
        return product.transpose((1, 0)), suspect
    in_left, in_right = _shared(left.column_ids, right.row_ids)
    x = left.array if in_left is None else left.array[:, in_left]
    y = right.array if in_right is None else right.array[in_right]
    shape = (a.shape[0], b.shape[1])
    if not x.size:
        return Block.empty(shape, a.dtype), False
    out = allocate((x.shape[0], y.shape[1]), a.dtype, _WHAT)
    with np.errstate(all="ignore"):
        np.matmul(x, y, out=out)
    return _Cells(out, left.row_ids, right.column_ids).as_block(shape), has_nan(out)


def sparse_times_dense(sparse: Block, dense: Block) -> tuple[Block, bool]:
    if dense.shape[1] <= THIN and table_pays(dense.shape[0], sparse.entries):
        dense = store_rows(dense)
    multiply = _gather if sparse.order == (0, 1) else _scatter
    return multiply(sparse.as_matrix(), _Cells.of(dense), (sparse.shape[0], dense.shape[1]))


def _gather(a: Block, cells: _Cells, shape: Shape) -> tuple[Block, bool]:
    """A @ cells"""
    columns, used = cells.array.shape[1], None
    if cells.row_ids is not None:
        a = join(a, cells.row_ids)
    if not a.entries:
        return Block.empty(shape, a.dtype), False
    if not cells.array.flags.c_contiguous and a.entries < a.columns:
        a, used = compact_columns(a)
    if not table_pays(a.stored_rows * columns, a.entries):
        a = drop_empty_rows(a)
    dense = as_operand(cells.take_rows(used)).ravel()
    out = allocate((a.stored_rows, columns), a.dtype, _WHAT)
    flat = as_operand(out).ravel()
    if columns == 1:
        entries, suspect = gather_vector(*operands(a), dense, flat)
    else:
        width = width_for(columns, a.dtype.itemsize)
        entries, suspect = gather_rows(*operands(a), dense, columns, width, flat)
    return _Cells(out, a.row_ids, cells.column_ids).as_block(shape, entries), suspect


def _scatter(a: Block, cells: _Cells, shape: Shape) -> tuple[Block, bool]:
    """A.T @ cells"""
    columns, row_ids = cells.array.shape[1], None
    if a.entries < a.stored_rows:
        a = drop_empty_rows(a)
    in_a, in_cells = _shared(a.row_ids, cells.row_ids)
    a = body(a) if in_a is None else take_rows(a, in_a)
    if not a.entries:
        return Block.empty(shape, a.dtype), False
    if not table_pays(a.columns * columns, a.entries):
        a, row_ids = compact_columns(a)
    out = allocate((a.columns, columns), a.dtype, _WHAT, zeros=True)
    (indptr, *entries), flat = operands(a), as_operand(out).ravel()
    # Rows that must be copied out of `cells` go in runs that stay in the cache until they are used.
    is_copied = in_cells is not None or not cells.array.flags.c_contiguous
    step = max(CACHED_BYTES // (columns * a.dtype.itemsize), 64) if is_copied else a.rows
    for first in range(0, a.rows, step):
        stop = min(first + step, a.rows)
        run = np.arange(first, stop) if is_copied and in_cells is None else None
        dense = as_operand(cells.take_rows(run if in_cells is None else in_cells[first:stop]))
        given = (indptr[first : stop + 1], entries[0], entries[1], dense.ravel())
        if columns == 1:
            scatter_vector(*given, flat)
        else:
            scatter_rows(*given, columns, width_for(columns, a.dtype.itemsize), flat)
    return _Cells(out, row_ids, cells.column_ids).as_block(shape), has_nan(out)
