"""Sorting entries into compressed rows, by stable counting sorts over the occupied ids."""

import itertools
import math

import numpy as np

from dsparse_blocks.core.block import Block, Order
from dsparse_blocks.core.dtypes import Array, Shape, as_bits, index_dtype
from dsparse_blocks.core.ids import compact, run_starts, table_pays
from dsparse_blocks.core.memory import allocate, allocate_entries
from dsparse_blocks.core.rows import entry_rows, row_lengths
from dsparse_blocks.core.threads import map_spans, row_spans, span_count
from dsparse_blocks.kernels.arrays.sorting import (
    LONGEST_RANKED,
    bucket_entries,
    count_keys,
    counts_to_starts,
    end_rows,
    partition_entries,
    sort_short_rows,
    transpose_rows,
)
from dsparse_blocks.kernels.arrays.structure import UNSORTED, row_order
from dsparse_blocks.kernels.base.ranking import RANK_LANES

# A partition fits the cache, and so do the ends of all partitions while they are written.
_PARTITION_ENTRIES, _MAX_PARTITIONS = 1 << 15, 256
# A transpose of up to this size is written in one pass, since the last cache holds most of it.
_MAX_DIRECT_BYTES = 16 << 20
# Threads that share a smaller one write the same cache lines while their cores still hold them.
_MIN_SHARED_BYTES = 6 << 20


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
    """Counting sort by key. A large input is partitioned first, so each sort fits the cache."""
    extent, partitions = len(indptr) - 1, min(len(keys) // _PARTITION_ENTRIES, _MAX_PARTITIONS)
    if partitions < 8 or extent <= _MAX_PARTITIONS:
        bucket_entries(keys, columns, values, 0, indptr, *out)
        return
    shift = ((extent - 1) // partitions).bit_length()
    ends = np.zeros(((extent - 1) >> shift) + 2, np.int64)
    moved_keys = allocate(len(keys), keys.dtype, "Sorting entries")
    partition_entries(keys, columns, values, shift, ends, moved_keys, *out)
    for partition, (start, stop) in enumerate(itertools.pairwise([0, *ends[:-1].tolist()])):
        first, copies = partition << shift, [array[start:stop].copy() for array in out]
        pointers = indptr[first : first + (1 << shift) + 1]
        bucket_entries(moved_keys[start:stop], copies[0], copies[1], first, pointers, *out)


def transpose_compressed(matrix: Block) -> Block:
    """The transpose of a stored matrix of compressed rows. The result's rows are sorted."""
    indptr, indices, values = matrix.compressed
    shape = (matrix.columns, matrix.rows)
    is_cached = matrix.nbytes <= _MAX_DIRECT_BYTES and matrix.columns <= len(values)
    if matrix.row_ids is not None or not is_cached:
        return group_entries(shape, (0, 1), indices, entry_rows(matrix), values)
    # A counting sort, in which each span of rows has its own count for each column.
    threads = span_count(4 * len(values)) if matrix.nbytes >= _MIN_SHARED_BYTES else 1
    count = min(threads, len(values) // (2 * matrix.columns) + 1)
    spans = list(dict.fromkeys(row_spans(indptr, count)))
    counts = np.zeros((len(spans), matrix.columns), indptr.dtype)
    starts, pointers = dict(zip(spans, counts, strict=True)), np.empty(shape[0] + 1, indptr.dtype)
    rows, moved = allocate_entries(len(values), index_dtype(shape[1]), values.dtype, "A transpose")

    def count_span(first: int, stop: int) -> None:
        count_keys(indices[indptr[first] : indptr[stop]], starts[first, stop])

    def move_span(first: int, stop: int) -> None:
        source = indptr[first : stop + 1], indices, as_bits(values)
        transpose_rows(*source, first, starts[first, stop], rows, as_bits(moved))

    map_spans(count_span, spans)
    counts_to_starts(counts, pointers)
    map_spans(move_span, spans)
    return Block(shape, (0, 1), moved, pointers, rows)


def sort_rows(block: Block, is_new: bool = False) -> Block:
    """Sort each compressed row by column. Duplicates stay, in their present order.

    `is_new` says that nothing else refers to the block's buffers, so they may be sorted in place.
    """
    indptr, indices, values = block.compressed
    if (longest := int(row_lengths(block).max(initial=0))) <= LONGEST_RANKED:
        indices, values = (array.view() if is_new else array.copy() for array in (indices, values))
        indices.setflags(write=True)
        values.setflags(write=True)
        lists = np.zeros((4, longest + RANK_LANES), indices.dtype)
        bits = as_bits(values)
        sort_short_rows(indptr, lists, np.empty(longest, bits.dtype), indices, bits)
        return block.replace(indices=indices, values=values)
    return transpose_compressed(transpose_compressed(block)).replace(
        shape=block.shape, order=block.order, fill=block.fill
    )


def sort_entries(shape: Shape, order: Order, rows: Array, columns: Array, values: Array) -> Block:
    block = group_entries(shape, order, rows, columns, values)
    if row_order(*block.compressed[:2]) != UNSORTED:
        return block
    shares_values = np.may_share_memory(block.values, values)
    shares_columns = np.may_share_memory(block.compressed[1], columns)
    return sort_rows(block, is_new=not (shares_values or shares_columns))
