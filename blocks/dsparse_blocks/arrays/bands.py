"""Diagonals of the last two axes of a block. Diagonal k holds the cells (i, i + k)."""

import math

import numpy as np

from dsparse_blocks.core.block import Block, whole_box
from dsparse_blocks.core.build import from_dense, from_entries
from dsparse_blocks.core.cells import Cells, values_at
from dsparse_blocks.core.crop import crop
from dsparse_blocks.core.dtypes import INT64
from dsparse_blocks.core.export import dense_view, entries
from dsparse_blocks.core.fills import materialize_fill
from dsparse_blocks.core.formats import DENSE_FROM, reformat
from dsparse_blocks.core.ids import offsets
from dsparse_blocks.core.memory import require
from dsparse_blocks.core.outer import broadcast
from dsparse_blocks.core.rows import keep_entries


def band(block: Block, low: int, high: int) -> Block:
    """The block on the diagonals from `low` to `high`, and zero elsewhere."""
    if block.fill is not None and block.format != "dense":
        if high - low < DENSE_FROM * block.shape[-1]:
            return _narrow_band(block, low, high)
        block = materialize_fill(block)
    if not block.values.size:
        return block
    cells = Cells(block)
    diagonals = np.subtract(*map(cells.coordinate, (block.ndim - 1, block.ndim - 2)), dtype=INT64)
    inside = np.broadcast_to((diagonals >= low) & (diagonals <= high), block.values.shape)
    if block.is_compressed:
        return reformat(keep_entries(block, inside))
    return cells.filled(np.where(inside, block.values, block.dtype.type(0)), None)


def _narrow_band(block: Block, low: int, high: int) -> Block:
    """As `band`, materialising the fill inside the band only."""
    rows, columns = block.shape[-2:]
    first, stop = max(-high, 0), min(rows, columns - low)
    count = (stop - first) * (high - low + 1) * math.prod(block.shape[:-2])
    require(count * 4 * INT64.itemsize, f"Storing the fill in a band of shape {block.shape}")
    row_ids = np.arange(first, stop)
    starts = np.maximum(row_ids + low, 0)
    lengths = np.minimum(row_ids + high + 1, columns) - starts
    indptr = offsets(lengths)
    indices = np.arange(indptr[-1]) + np.repeat(starts - indptr[:-1], lengths)
    shape, order = (*[1] * (block.ndim - 2), rows, columns), tuple(range(block.ndim))
    pattern = Block(shape, order, np.ones(len(indices), bool), indptr, indices, row_ids)
    cells = Cells(materialize_fill(broadcast(pattern, block.shape)))
    values = values_at(block, cells.coordinate)
    return cells.filled(np.where(cells.pattern.values, values, block.dtype.type(0)), None)


def diagonal(block: Block, row: int, column: int, length: int) -> Block:
    """out[..., p] = block[..., row + p, column + p]"""
    square = (*whole_box(block.shape[:-2]), (row, row + length), (column, column + length))
    block = crop(block, square)
    if block.format == "dense":
        return from_dense(np.diagonal(dense_view(block), 0, -2, -1), block.dtype)
    fill = None if block.fill is None else block.fill.reshape(*block.fill.shape[:-2], -1)
    if block.ndim == 2 and length <= block.values.size:  # a search in each row beats a pass
        steps = np.arange(length)
        return from_dense(values_at(block, lambda axis: steps), block.dtype)
    coords, values = entries(block)
    on_diagonal = np.flatnonzero(coords[-1] == coords[-2])
    kept = [coordinate[on_diagonal] for coordinate in coords[:-1]]
    return from_entries(kept, values[on_diagonal], block.shape[:-1], fill=fill)
