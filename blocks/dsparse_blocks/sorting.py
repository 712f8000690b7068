"""Entries into sorted compressed rows, by stable counting sorts over the occupied ids."""

import math

import numpy as np

from dsparse_blocks.block import Block, Order
from dsparse_blocks.dtypes import Array, Shape, as_bits, index_dtype
from dsparse_blocks.ids import compact, run_starts, table_pays
from dsparse_blocks.kernels.structure import UNSORTED, bucket_entries, row_order, sort_short_rows
from dsparse_blocks.memory import allocate_entries
from dsparse_blocks.rows import entry_rows


def group_entries(shape: Shape, order: Order, rows: Array, columns: Array, values: Array) -> Block:
    """Entries gathered into their rows, within which they keep their present order."""
    if not (rows[1:] < rows[:-1]).any():
        starts = run_starts(rows)
        return Block(shape, order, values, np.append(starts, len(rows)), columns, rows[starts])
    extent = math.prod(shape[axis] for axis in order[:-1])
    row_ids = None
    if not table_pays(extent, len(rows)):
        row_ids, rows = compact(rows, extent)
        extent = len(row_ids)
    index = index_dtype(shape[order[-1]])
    indptr = np.zeros(extent + 2, index_dtype(len(rows)))
    indices, moved = allocate_entries(len(rows), index, values.dtype, "Sorting entries")
    rows, columns = rows.astype(index_dtype(extent), copy=False), columns.astype(index, copy=False)
    bucket_entries(rows, columns, as_bits(values), indptr, indices, as_bits(moved))
    return Block(shape, order, moved, indptr[:-1], indices, row_ids)


def flip(matrix: Block) -> Block:
    """The transpose of the stored matrix of compressed rows. Its own rows come out sorted."""
    _, indices, values = matrix.compressed
    shape = (matrix.columns, matrix.rows)
    return group_entries(shape, (0, 1), indices, entry_rows(matrix), values)


def sort_rows(block: Block) -> Block:
    """Sort each compressed row by column. Duplicates stay, in their present order."""
    indptr, indices, values = block.compressed
    indices, values = indices.copy(), values.copy()
    if sort_short_rows(indptr, indices, as_bits(values)):
        return block.replace(indices=indices, values=values)
    del indices, values
    return flip(flip(block)).replace(shape=block.shape, order=block.order, fill=block.fill)


def sort_entries(shape: Shape, order: Order, rows: Array, columns: Array, values: Array) -> Block:
    block = group_entries(shape, order, rows, columns, values)
    return sort_rows(block) if row_order(*block.compressed[:2]) == UNSORTED else block
