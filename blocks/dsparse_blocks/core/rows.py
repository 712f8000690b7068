"""Changing which rows a block stores, and whether they are compressed. Its axes stay the same."""

import numpy as np

from dsparse_blocks.core.block import Block, differs
from dsparse_blocks.core.dtypes import INT64, Array, as_bits, as_operand, index_dtype
from dsparse_blocks.core.ids import offsets
from dsparse_blocks.core.memory import allocate, allocate_entries, require
from dsparse_blocks.kernels.arrays.structure import copy_runs, keep_marked, place_entries


def row_lengths(block: Block) -> Array:
    """How many values of each stored row differ from the fill."""
    if block.indptr is not None:
        return np.subtract(block.indptr[1:], block.indptr[:-1])
    return np.asarray(np.count_nonzero(differs(block.values, block.fill_of_rows()), axis=1))


def entry_rows(block: Block) -> Array:
    """The row id of each entry of compressed rows."""
    ids = block.stored_row_ids().astype(index_dtype(block.rows), copy=False)
    return np.repeat(ids, row_lengths(block))


def compress(block: Block) -> Block:
    if block.is_compressed:
        return block
    require(block.entries * (2 * INT64.itemsize + block.dtype.itemsize), "A compressed block")
    cells = np.flatnonzero(differs(block.values, block.fill_of_rows()))
    indptr = np.searchsorted(cells, np.arange(block.stored_rows + 1) * block.columns)
    values = block.values.ravel()[cells]
    return block.replace(values=values, indptr=indptr, indices=cells % max(block.columns, 1))


def expand(block: Block) -> Block:
    """The same block with its stored rows dense."""
    if not block.is_compressed:
        return block
    indptr, indices, values = block.compressed
    dense = _fill_rows(block, block.row_ids)
    place_entries(indptr, indices, as_bits(values), as_bits(dense))
    return block.replace(values=dense, indptr=None, indices=None, entries=len(values))


def _fill_rows(block: Block, row_ids: Array | None) -> Array:
    """Dense rows that hold the fill: those of `row_ids`, or every row if that is None."""
    shape = (block.rows if row_ids is None else len(row_ids), block.columns)
    what = f"Storing {shape[0]:,} x {shape[1]:,} cells of a {block.shape} block densely"
    dense = allocate(shape, block.dtype, what, zeros=block.fill is None)
    if block.fill is not None:
        dense[...] = block.fill_of_rows(np.arange(block.rows) if row_ids is None else row_ids)
    return dense


def store_rows(block: Block, row_ids: Array | None = None) -> Block:
    """The same block storing `row_ids` (default: every row), a superset of its stored rows."""
    count = block.rows if row_ids is None else len(row_ids)
    if count == block.stored_rows:
        return block.replace(row_ids=row_ids)
    stored_ids = block.stored_row_ids()
    places = stored_ids if row_ids is None else np.searchsorted(row_ids, stored_ids)
    if block.indptr is None:
        dense = _fill_rows(block, row_ids)
        dense[places] = block.values
        return block.replace(values=dense, row_ids=row_ids, entries=block.entries)
    indptr = allocate(count + 1, block.indptr.dtype, f"Pointers to {count:,} rows", zeros=True)
    indptr[places + 1] = row_lengths(block)
    return block.replace(indptr=np.cumsum(indptr, out=indptr), row_ids=row_ids)


def drop_empty_rows(block: Block) -> Block:
    """The same block, listing only its occupied rows."""
    kept = np.flatnonzero(row_lengths(block) > 0)
    row_ids = kept if block.row_ids is None else block.row_ids[kept]
    if len(kept) == block.stored_rows:
        return block.replace(row_ids=row_ids)
    if block.indptr is None:
        return block.replace(values=block.values[kept], row_ids=row_ids, entries=block.entries)
    return block.replace(indptr=np.append(block.indptr[kept], block.entries), row_ids=row_ids)


def keep_entries(block: Block, kept: Array) -> Block:
    """Compressed rows with only the entries where `kept` is true."""
    count = int(np.count_nonzero(kept))
    if count == len(kept):
        return block
    indptr, indices, values = block.compressed
    ends = np.empty_like(indptr)
    columns, out = allocate_entries(count + 1, indices.dtype, values.dtype, "A block")
    keep_marked(indptr, indices, as_bits(values), kept, ends, columns, as_bits(out))
    return block.replace(values=out[:count], indptr=ends, indices=columns[:count])


def copy_entries(
    source: Block,
    starts: Array,
    lengths: Array,
    targets: Array,
    shifts: Array | int,
    indices: Array,
    values: Array,
) -> None:
    """Copy runs of the entries of `source` into `indices` and `values`, shifting their columns."""
    runs = (starts, lengths, targets, shifts)
    starts, lengths, targets, shifts = (np.asarray(field, INT64).reshape(-1) for field in runs)
    from_indices, from_values = source.compressed[1], as_bits(source.values)
    copy_runs(from_indices, from_values, starts, lengths, targets, shifts, indices, as_bits(values))


def take_runs(block: Block, starts: Array, stops: Array, shift: int, columns: int) -> Block:
    """A csr matrix whose row r is the entries starts[r]:stops[r], with `shift` added to columns."""
    lengths = stops - starts
    indptr, index = offsets(lengths), index_dtype(columns)
    indices, values = allocate_entries(int(indptr[-1]), index, block.dtype, "A selection of rows")
    copy_entries(block, starts, lengths, indptr[:-1], shift, indices, values)
    return Block((len(starts), columns), (0, 1), values, indptr, indices)


def take_rows(block: Block, places: Array) -> Block:
    """A matrix of the stored rows at these positions, with no `row_ids`."""
    if block.indptr is None:
        return Block((len(places), block.columns), (0, 1), block.values[places])
    return take_runs(block, block.indptr[places], block.indptr[places + 1], 0, block.columns)


def stored_matrix(block: Block) -> Block:
    """The stored rows as a matrix, without their ids or the fill."""
    shape = (block.stored_rows, block.columns)
    return Block(shape, (0, 1), block.values, block.indptr, block.indices)


def kernel_operands(block: Block) -> tuple[Array, Array, Array]:
    """Compressed rows as an arithmetic kernel takes them."""
    indptr, indices, values = block.compressed
    return indptr, indices, as_operand(values)
