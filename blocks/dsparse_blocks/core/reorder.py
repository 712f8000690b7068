"""Storing a block with its axes in another order, or several of them merged into the columns."""

import math

import numpy as np

from dsparse_blocks.core.block import Block, Order
from dsparse_blocks.core.dtypes import Array, Shape, as_bits
from dsparse_blocks.core.export import dense_view, entries
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.ids import ravel, unravel
from dsparse_blocks.core.memory import allocate, require
from dsparse_blocks.core.rows import compress, entry_rows, take_rows
from dsparse_blocks.core.sorting import flip, group_entries, sort_entries
from dsparse_blocks.kernels.products.dense import transpose_columns


def columns_as_rows(dense: Array, picked: Array) -> Array:
    """dense[:, picked].T, contiguous."""
    rows, columns = dense.shape
    if len(picked) == columns and 1 in dense.shape:
        return dense.reshape(columns, rows)
    out = allocate((len(picked), rows), dense.dtype, "A transposed block")
    transpose_columns(as_bits(dense).ravel(), columns, picked, as_bits(out).ravel())
    return out


def _long(block: Block, row_axes: Order, column_axes: Order) -> tuple[Order, ...]:
    """The axes of each side that matter to where a value is stored."""
    return tuple(
        tuple(axis for axis in axes if block.shape[axis] > 1) for axes in (row_axes, column_axes)
    )


def view_as_matrix(block: Block, row_axes: Order, column_axes: Order) -> Block:
    """As `to_matrix`, but stored by columns if the block already is."""
    held = _long(block, block.order[:-1], block.order[-1:])
    if held == _long(block, column_axes, row_axes) and held[0] != held[1]:
        return to_matrix(block, column_axes, row_axes).transpose((1, 0))
    return to_matrix(block, row_axes, column_axes)


def to_matrix(block: Block, row_axes: Order, column_axes: Order) -> Block:
    """What differs from the fill, as a matrix with these axes merged in C order on each side."""
    row_shape, column_shape = (
        tuple(block.shape[axis] for axis in axes) for axes in (row_axes, column_axes)
    )
    shape = (math.prod(row_shape), math.prod(column_shape))
    if not block.values.size:
        return Block.empty(shape, block.dtype)

    wanted = _long(block, row_axes, column_axes)
    held = _long(block, block.order[:-1], block.order[-1:])
    if wanted == held:
        return block.replace(shape=shape, order=(0, 1), fill=None, entries=block.known_entries)
    if block.format == "dense":
        if wanted == held[::-1]:
            return Block(shape, (0, 1), columns_as_rows(block.values, np.arange(block.columns)))
        moved = dense_view(block).transpose(row_axes + column_axes)
        require(0 if moved.flags.c_contiguous else moved.nbytes, "A transposed block")
        return Block(shape, (0, 1), moved.reshape(shape))
    if wanted == held[::-1]:
        return flip(compress(block))
    if wanted[1] == held[1]:  # whole rows change places
        sites = dict(
            zip(block.order, unravel(block.stored_row_ids(), block.row_shape), strict=False)
        )
        sizes = tuple(block.shape[axis] for axis in wanted[0])
        row_ids = ravel([sites[axis] for axis in wanted[0]], sizes, block.stored_rows)
        ascending = np.argsort(row_ids)
        return take_rows(block, ascending).replace(shape=shape, row_ids=row_ids[ascending])
    coords, values = entries(block)
    rows = ravel([coords[axis] for axis in row_axes], row_shape, len(values))
    columns = ravel([coords[axis] for axis in column_axes], column_shape, len(values))
    del coords
    return sort_entries(shape, (0, 1), rows, columns, values)


def from_matrix(matrix: Block, shape: Shape, row_axes: Order, column_axes: Order) -> Block:
    """The inverse of `to_matrix`, for a matrix stored either way round. Nothing is sorted."""
    if matrix.order == (1, 0):
        matrix, row_axes, column_axes = matrix.as_matrix(), column_axes, row_axes
    if not matrix.values.size:
        return Block.empty(shape, matrix.dtype)
    # An axis of length one as the columns would give every entry a row of its own.
    column_axes = tuple(sorted(column_axes, key=lambda axis: shape[axis] > 1))
    order = row_axes + column_axes
    columns = shape[order[-1]] if order else 1
    if columns == matrix.columns:
        return matrix.replace(shape=shape, order=order)
    if matrix.format == "dense":
        return Block(shape, order, matrix.values.reshape(-1, columns))
    matrix = compress(matrix)
    _, indices, values = matrix.compressed
    rows = entry_rows(matrix).astype(np.int64)
    if matrix.columns > columns:
        above, indices = np.divmod(indices, np.int64(columns))
        rows = rows * (matrix.columns // columns) + above
    else:  # a single column, whose place the last row axis takes
        rows, indices = np.divmod(rows, columns)
    return group_entries(shape, order, rows, indices, values)


def reorder(block: Block, order: Order, *, keep_compressed: bool = False) -> Block:
    """The same block, stored in `order`, in the format that then suits it."""
    if block.order == order:
        return block
    matrix = to_matrix(block, order[:-1], order[-1:])
    moved = matrix.replace(shape=block.shape, order=order, fill=block.fill)
    return compress(moved) if keep_compressed else reformat(moved).replace(order=order)
