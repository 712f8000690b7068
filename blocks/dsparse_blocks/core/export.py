"""A block's values as dense arrays, as coordinates, or in another dtype."""

import math

import numpy as np

from dsparse_blocks.core.block import Block, differs, inverse
from dsparse_blocks.core.dtypes import Array, DType
from dsparse_blocks.core.formats import convert, reformat
from dsparse_blocks.core.ids import unravel
from dsparse_blocks.core.memory import require
from dsparse_blocks.core.rows import compress, entry_rows, keep_entries, row_lengths


def dense_view(block: Block) -> Array:
    """The block as a read-only N-d array, which shares the memory of a dense block."""
    if block.ndim == 1 and block.format == "dense":
        return block.values[0]  # type: ignore[no-any-return]
    stored = convert(block, "dense").values.reshape([block.shape[axis] for axis in block.order])
    return stored.transpose(inverse(block.order))


def write_dense(block: Block, out: Array) -> None:
    """out[...] = block, where `out` holds zeros."""
    if block.format == "dense":
        out[...] = dense_view(block)
        return
    if block.fill is not None:
        out[...] = block.fill
    if block.is_compressed or block.ndim < 2:
        coords, values = entries(block)
        if len(values):
            out[tuple(coords)] = values if coords else values[0]
    else:
        row_coords = unravel(block.stored_row_ids(), block.row_shape)
        out.transpose(block.order)[tuple(row_coords)] = block.values


def entries(block: Block) -> tuple[list[Array], Array]:
    """The coordinates and values that differ from the fill, in the order they are stored."""
    block = compress(block)
    _, indices, values = block.compressed
    if block.ndim > 2:
        lengths = row_lengths(block)
        row_coords = unravel(block.stored_row_ids(), block.row_shape)
        stored = [*(np.repeat(coordinate, lengths) for coordinate in row_coords), indices]
    else:
        stored = [entry_rows(block), indices][2 - block.ndim :]
    return [stored[level] for level in inverse(block.order)], values


def _fill_at(fill: Array, coords: list[Array]) -> Array:
    return fill.ravel() if fill.size == 1 else fill.ravel()[coords[fill.shape.index(fill.size)]]


def count_nonzero(block: Block) -> int:
    if block.fill is None:
        return block.entries
    coords, values = entries(block)
    covered = np.broadcast_to(_fill_at(block.fill, coords), values.shape)
    fill_cells = int(np.count_nonzero(block.fill)) * (math.prod(block.shape) // block.fill.size)
    return fill_cells - int(np.count_nonzero(covered)) + int(np.count_nonzero(values))


def cast(block: Block, dtype: DType) -> Block:
    if block.dtype == dtype:
        return block
    keeps_zeros = block.fill is None and np.can_cast(block.dtype, dtype)
    require(block.values.size * dtype.itemsize, f"A block as {dtype}")
    values, count = block.values.astype(dtype), block.known_entries if keeps_zeros else None
    fill = None if block.fill is None else block.fill.astype(dtype)
    block = block.replace(values=values, fill=fill, entries=count)
    if block.is_compressed and not keeps_zeros:
        block = drop_fill_entries(block)
    return reformat(block)


def drop_fill_entries(block: Block) -> Block:
    """Compressed rows without the stored values that equal the fill."""
    fill = block.fill
    if fill is not None:
        fill = fill.ravel() if fill.size == 1 else _fill_at(fill, entries(block)[0])
    return keep_entries(block, differs(block.values, fill))
