"""Which format a block should have."""

import numpy as np

from dsparse_blocks.core.block import Block, Format
from dsparse_blocks.core.dtypes import INT64, DType, index_dtype
from dsparse_blocks.core.rows import compress, drop_empty_rows, expand, row_lengths, store_rows

# From this density on, dense rows take at most 1.7 times the bytes and multiply faster.
DENSE_FROM = 0.4

# Listing row ids takes fewer bytes once under a third of the rows are occupied, but it costs a
# look-up in every product, so ids are listed only up to this smaller share of occupied rows.
LISTED_UP_TO = 1 / 8

_SAMPLE_SIZE, _SAMPLED_FROM = 1 << 10, 1 << 20  # values


def _dense_pays(entries: float, cells: float, itemsize: int, columns: int) -> bool:
    compressed_bytes = entries * (itemsize + index_dtype(columns).itemsize)
    return entries >= DENSE_FROM * cells or cells * itemsize <= compressed_bytes


def choose_format(rows: int, columns: int, occupied: float, entries: float, dtype: DType) -> Format:
    """The format for a matrix with `entries` in `occupied` of its rows."""
    if not entries:
        return "hypersparse"
    if _dense_pays(entries, rows * columns, dtype.itemsize, columns):
        return "dense"
    if _dense_pays(entries, occupied * columns, dtype.itemsize, columns):
        return "rowsparse"
    return "hypersparse" if occupied <= LISTED_UP_TO * rows else "csr"


def expected_bytes(rows: int, columns: int, entries: float, dtype: DType) -> int:
    """The bytes of a matrix whose entries are spread over as many rows as they can be."""
    occupied = min(rows, entries)
    chosen = choose_format(rows, columns, occupied, entries, dtype)
    listed = chosen in ("hypersparse", "rowsparse")
    stored = occupied if listed else rows
    size = stored * INT64.itemsize if listed else 0
    if chosen in ("dense", "rowsparse"):
        return int(size + stored * columns * dtype.itemsize)
    size += stored * index_dtype(int(entries)).itemsize
    return int(size + entries * (dtype.itemsize + index_dtype(columns).itemsize))


def convert(block: Block, target: Format) -> Block:
    if block.format == target:
        return block
    if target in ("hypersparse", "rowsparse"):
        block = drop_empty_rows(block)
        return compress(block) if target == "hypersparse" else expand(block)
    if target == "csr":
        return store_rows(compress(block))
    return expand(store_rows(block))


def _is_clearly_dense(block: Block) -> bool:
    """Whether a sample shows that a large dense block will stay so, which saves counting it."""
    if block.values.size < _SAMPLED_FROM or block.format != "dense" or block.fill is not None:
        return False
    # Multiples of the golden ratio spread evenly, and follow no period that data would have.
    places = np.arange(_SAMPLE_SIZE) * (5**0.5 - 1) / 2 % 1 * block.values.size
    sample = block.values.take(places.astype(INT64))
    return bool(np.count_nonzero(sample) > (DENSE_FROM + 0.1) * _SAMPLE_SIZE)


def reformat(block: Block) -> Block:
    """The same block in the format that suits its real counts."""
    if block.known_entries is None and _is_clearly_dense(block):
        return block
    if not (entries := block.entries):
        return Block.empty(block.shape, block.dtype, block.fill)
    if entries >= DENSE_FROM * block.rows * block.columns:
        return block if block.format == "dense" else convert(block, "dense")

    def format_for(occupied: int) -> Format:
        return choose_format(block.rows, block.columns, occupied, entries, block.dtype)

    # Counting the occupied rows is a pass over the block, and both bounds often pick one format.
    chosen = format_for(min(block.stored_rows, entries))
    stays = chosen == block.format == format_for(-(-entries // block.columns))
    if chosen == "dense" or (stays and block.stored_rows <= entries):
        return convert(block, chosen)
    occupied = 1 if block.stored_rows == 1 else int(np.count_nonzero(row_lengths(block)))
    if block.row_ids is not None and occupied < block.stored_rows:
        block = drop_empty_rows(block)
    return convert(block, format_for(occupied))
