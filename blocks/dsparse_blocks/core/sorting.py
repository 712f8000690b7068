"""Entries into sorted compressed rows, by stable counting sorts over the occupied ids."""

import itertools
import math

import numpy as np

from dsparse_blocks.core.block import Block, Order
from dsparse_blocks.core.dtypes import Array, Shape, as_bits, index_dtype
from dsparse_blocks.core.ids import compact, run_starts, table_pays
from dsparse_blocks.core.memory import allocate, allocate_entries
from dsparse_blocks.core.rows import entry_rows, row_lengths
from dsparse_blocks.kernels.arrays.sorting import (
    LONGEST_RANKED,
    bucket_entries,
    deal_entries,
    end_rows,
    sort_short_rows,
)
from dsparse_blocks.kernels.arrays.structure import UNSORTED, row_order
from dsparse_blocks.kernels.base.ranking import RANK_LANES

# A pile fits the cache, and so do the ends of all the piles while they are dealt.
_PILE_ENTRIES, _MAX_PILES = 1 << 15, 256


def group_entries(shape: Shape, order: Order, rows: Array, columns: Array, values: Array) -> Block:
    """Entries gathered into their rows, within which they keep their present order."""
    extent = math.prod(shape[axis] for axis in order[:-1])
    if not (rows[1:] < rows[:-1]).any():
        if extent > len(rows):
            starts = run_starts(rows)
            return Block(shape, order, values, np.append(starts, len(rows)), columns, rows[starts])
        indptr = np.zeros(extent + 1, index_dtype(len(rows)))
        end_rows(rows, indptr)
        return Block(shape, order, values, indptr, columns)
    row_ids = None
    if not table_pays(extent, len(rows)):
        row_ids, rows = compact(rows, extent)
        extent = len(row_ids)
    index = index_dtype(shape[order[-1]])
    indptr = np.zeros(extent + 1, index_dtype(len(rows)))
    indices, moved = allocate_entries(len(rows), index, values.dtype, "Sorting entries")
    rows, columns = rows.astype(index_dtype(extent), copy=False), columns.astype(index, copy=False)
    _bucket(rows, columns, as_bits(values), indptr, indices, as_bits(moved))
    return Block(shape, order, moved, indptr, indices, row_ids)


def _bucket(keys: Array, columns: Array, values: Array, indptr: Array, *out: Array) -> None:
    """A large sort first deals its entries into piles, and sorts each in the cache."""
    extent, piles = len(indptr) - 1, min(len(keys) // _PILE_ENTRIES, _MAX_PILES)
    if piles < 8 or extent <= _MAX_PILES:
        bucket_entries(keys, columns, values, 0, indptr, *out)
        return
    shift = ((extent - 1) // piles).bit_length()
    ends = np.zeros(((extent - 1) >> shift) + 2, np.int64)
    dealt = allocate(len(keys), keys.dtype, "Sorting entries")
    deal_entries(keys, columns, values, shift, ends, dealt, *out)
    for pile, (start, stop) in enumerate(itertools.pairwise([0, *ends[:-1].tolist()])):
        first, copies = pile << shift, [own[start:stop].copy() for own in out]
        pointers = indptr[first : first + (1 << shift) + 1]
        bucket_entries(dealt[start:stop], copies[0], copies[1], first, pointers, *out)


def flip(matrix: Block) -> Block:
    """The transpose of the stored matrix of compressed rows. Its own rows come out sorted."""
    _, indices, values = matrix.compressed
    shape = (matrix.columns, matrix.rows)
    return group_entries(shape, (0, 1), indices, entry_rows(matrix), values)


def sort_rows(block: Block, is_new: bool = False) -> Block:
    """Sort each compressed row by column. Duplicates stay, in their present order.

    The buffers of a block that `is_new`, and that nobody else holds, are sorted in place.
    """
    indptr, indices, values = block.compressed
    if (longest := int(row_lengths(block).max(initial=0))) <= LONGEST_RANKED:
        indices, values = (own.view() if is_new else own.copy() for own in (indices, values))
        indices.setflags(write=True)
        values.setflags(write=True)
        lists = np.zeros((4, longest + RANK_LANES), indices.dtype)
        bits = as_bits(values)
        sort_short_rows(indptr, lists, np.empty(longest, bits.dtype), indices, bits)
        return block.replace(indices=indices, values=values)
    return flip(flip(block)).replace(shape=block.shape, order=block.order, fill=block.fill)


def sort_entries(shape: Shape, order: Order, rows: Array, columns: Array, values: Array) -> Block:
    block = group_entries(shape, order, rows, columns, values)
    if row_order(*block.compressed[:2]) != UNSORTED:
        return block
    return sort_rows(
        block,
        is_new=not np.may_share_memory(block.values, values)
        and not np.may_share_memory(block.compressed[1], columns),
    )
