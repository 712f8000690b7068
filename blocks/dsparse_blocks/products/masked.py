"""A product of matrices at the cells of a sparse mask, with no work for any other cell."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dsparse_blocks.core.appending import Workspaces
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.cells import Cells
from dsparse_blocks.core.dtypes import INT64, Array, DType, as_operand
from dsparse_blocks.core.export import dense_view
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.ids import compact, locate, table_pays
from dsparse_blocks.core.reorder import columns_as_rows, from_matrix, reorder, to_matrix
from dsparse_blocks.core.rows import (
    compress,
    kernel_operands,
    row_lengths,
    store_rows,
    stored_matrix,
)
from dsparse_blocks.core.semiring import PLUS_TIMES, Semiring
from dsparse_blocks.core.threads import map_spans, piece_count, work_spans
from dsparse_blocks.kernels.products import masked as kernels
from dsparse_blocks.products.matmul import block_diagonal
from dsparse_blocks.products.sparse import compact_columns, join, through_rows

_HITS_AT_ONCE = 1024
_SORT_STEPS = 12  # moving an entry into another order takes as long as this many look-ups


def masked_product(a: Block, b: Block, mask: Block, semiring: Semiring = PLUS_TIMES) -> Block:
    """(a @ b) at the entries of `mask`, which has no fill. All have one rank, two or more.

    The fill of `a` and `b` is the semiring's zero, as the result's is.
    """
    if not (a.entries and b.entries and mask.entries):
        return semiring.empty(mask.shape, a.dtype)
    if mask.ndim > 2:
        return _batched(a, b, mask, semiring)
    a, b = (side if side.format == "dense" else compress(side) for side in (a, b))
    if b.is_compressed and not a.is_compressed:
        a, b, mask = (side.transpose((1, 0)) for side in (b, a, mask))
        return masked_product(a, b, mask, semiring).transpose((1, 0))
    mask = compress(reorder(mask, (0, 1), keep_compressed=True))
    out = semiring.zeros(mask.entries, a.dtype, "A masked block of a product")
    if not a.is_compressed:
        _dense_by_dense(a, b, mask, out, semiring)
    elif b.is_compressed:
        _sparse_by_sparse(reorder(a, (0, 1), keep_compressed=True), b, mask, out, semiring)
    else:
        a, dense = reorder(a, (0, 1), keep_compressed=True), as_operand(b.values).ravel()
        steps = (b.columns, 1) if b.order == (0, 1) else (1, b.columns)
        left = (*mask.compressed[:2], _stored_rows_at(a, mask), *kernel_operands(a))
        kernels.masked_by_dense(*left, dense, *steps, as_operand(out), semiring.ring)
    return Cells(mask).filled(out, semiring.fill(2))


def _batched(a: Block, b: Block, mask: Block, semiring: Semiring) -> Block:
    """As one product of matrices, in which neither side is repeated along a batch axis."""
    *batch, row, column = range(mask.ndim)
    shared = tuple(axis for axis in batch if min(a.shape[axis], b.shape[axis]) > 1)
    left = tuple(axis for axis in batch if b.shape[axis] == 1)
    right = tuple(axis for axis in batch if axis not in shared + left)
    x = semiring.with_fill(to_matrix(a, (*shared, *left, *right, row), (column,)))
    y = semiring.with_fill(to_matrix(b, (*shared, row), (*left, *right, column)))
    if shared:
        x = block_diagonal(x, math.prod(a.shape[axis] for axis in shared))
    sides = (*shared, *left, row), (*right, column)
    product = semiring.without_fill(masked_product(x, y, to_matrix(mask, *sides), semiring))
    return reformat(semiring.with_fill(from_matrix(product, mask.shape, *sides)))


def _stored_rows_at(a: Block, mask: Block) -> Array:
    """For each stored row of the mask, its position among the stored rows of `a`, or -1."""
    row_ids = mask.stored_row_ids()
    return row_ids if a.row_ids is None else locate(a.row_ids, row_ids).astype(INT64)


def _contiguous_rows(matrix: Block, picks: Array) -> tuple[Array, Array]:
    """A contiguous array that includes rows `picks` of a dense matrix, and their positions."""
    if matrix.order == (0, 1):
        return matrix.values, picks
    used, positions = compact(picks, matrix.shape[0])
    return columns_as_rows(dense_view(matrix).T, used), positions


def _dense_by_dense(a: Block, b: Block, mask: Block, out: Array, semiring: Semiring) -> None:
    indptr, indices, _ = mask.compressed
    left, rows = _contiguous_rows(a, mask.stored_row_ids())
    right, columns = _contiguous_rows(b.transpose((1, 0)), indices)
    dense = (as_operand(left), as_operand(right), as_operand(out))
    kernels.masked_dense(indptr, columns, rows.astype(INT64), *dense, semiring.ring)


def _sparse_by_sparse(a: Block, b: Block, mask: Block, out: Array, semiring: Semiring) -> None:
    rows, (indptr, indices, _) = _stored_rows_at(a, mask), mask.compressed
    a_entries = float(row_lengths(a)[rows[(rows >= 0) & (row_lengths(mask) > 0)]].sum())
    inner, columns = (min(size, b.entries) for size in b.shape)
    by_rows = a_entries * b.entries / inner + _SORT_STEPS * b.entries * (b.order != (0, 1))
    by_columns = mask.entries * b.entries / columns + _SORT_STEPS * b.entries * (b.order == (0, 1))
    multiply: Callable[..., None]
    work: Callable[[], tuple[Array, ...]]
    if by_rows <= by_columns:
        a, b = through_rows(a, reorder(b, (0, 1), keep_compressed=True))
        if not table_pays(b.columns, b.entries + mask.entries):
            used, indices = compact(indices, b.columns)
            b = join(b, used)
        multiply, work = kernels.masked_by_rows, partial(_slots_and_hits, b, indptr.dtype)
    else:
        b = reorder(b.transpose((1, 0)), (0, 1), keep_compressed=True)
        if b.row_ids is not None:  # columns that B does not store map to an extra, empty column
            positions = locate(b.row_ids, indices)
            indices = np.where(positions < 0, b.stored_rows, positions)
            shape = (b.stored_rows + 1, b.columns)
            b = store_rows(stored_matrix(b).replace(shape=shape, row_ids=np.arange(b.stored_rows)))
        if not table_pays(b.columns, a.entries + b.entries):
            b, used = compact_columns(b)
            a = join(a, used)
        multiply = kernels.masked_by_columns
        work = partial(_row_of_zeros, b, semiring)
    if not (a.entries and b.entries):
        return
    sides, workspaces = (*kernel_operands(a), *kernel_operands(b)), Workspaces(work)

    def run(first: int, stop: int) -> None:
        cells, scratch = (indptr[first : stop + 1], indices, rows[first:stop]), workspaces.take()
        arguments: tuple[Any, ...] = (*cells, *sides, *scratch, as_operand(out), semiring.ring)
        multiply(*arguments)
        workspaces.give_back(scratch)

    map_spans(run, work_spans(indptr, piece_count(min(by_rows, by_columns) + 20 * mask.entries)))


def _slots_and_hits(b: Block, index: DType) -> tuple[Array, ...]:
    return np.zeros(b.columns, index), np.empty(_HITS_AT_ONCE, INT64)


def _row_of_zeros(b: Block, semiring: Semiring) -> tuple[Array, ...]:
    return (as_operand(semiring.zeros(b.columns, b.dtype, "A row of a matrix")),)
