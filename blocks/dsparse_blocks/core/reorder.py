"""Storing a block with its axes in another order, or several of them merged into the columns."""

import math

import numpy as np

from dsparse_blocks.core.block import Block, Order
from dsparse_blocks.core.dtypes import Array, Shape, as_bits
from dsparse_blocks.core.export import dense_view, entries
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.ids import ravel_axes, unravel
from dsparse_blocks.core.memory import allocate, require
from dsparse_blocks.core.rows import compress, entry_rows, take_rows
from dsparse_blocks.core.sorting import group_entries, sort_entries, transpose_compressed
from dsparse_blocks.kernels.arrays.structure import transpose_columns


def columns_as_rows(dense: Array, picked: Array) -> Array:
    """dense[:, picked].T, contiguous."""
    rows, columns = dense.shape
    if len(picked) == columns and 1 in dense.shape:
        return dense.reshape(columns, rows)
    out = allocate((len(picked), rows), dense.dtype, "A transposed block")
    transpose_columns(as_bits(dense).ravel(), columns, picked, as_bits(out).ravel())
    return out


def _long_sides(block: Block, row_axes: Order, column_axes: Order) -> tuple[Order, ...]:
    """The row axes and the column axes without those of length one, which affect no layout."""
    sides = (row_axes, column_axes)
    return tuple(tuple(axis for axis in axes if block.shape[axis] > 1) for axes in sides)


def view_as_matrix(block: Block, row_axes: Order, column_axes: Order) -> Block:
    """As `to_matrix`, but stored by columns if the block already is."""
    current = _long_sides(block, block.order[:-1], block.order[-1:])
    if current == _long_sides(block, column_axes, row_axes) and current[0] != current[1]:
        return to_matrix(block, column_axes, row_axes).transpose((1, 0))
    return to_matrix(block, row_axes, column_axes)


def to_matrix(block: Block, row_axes: Order, column_axes: Order) -> Block:
    """The entries as a matrix with no fill, with these axes merged in C order on each side."""
    shape = tuple(math.prod(block.shape[axis] for axis in axes) for axes in (row_axes, column_axes))
    if not block.values.size:
        return Block.empty(shape, block.dtype)

    wanted = _long_sides(block, row_axes, column_axes)
    current = _long_sides(block, block.order[:-1], block.order[-1:])
    if wanted == current:
        return block.replace(shape=shape, order=(0, 1), fill=None, entries=block.known_entries)
    if block.format == "dense":
        if wanted == current[::-1]:
            return Block(shape, (0, 1), columns_as_rows(block.values, np.arange(block.columns)))
        moved = dense_view(block).transpose(row_axes + column_axes)
        require(0 if moved.flags.c_contiguous else moved.nbytes, "A transposed block")
        return Block(shape, (0, 1), moved.reshape(shape))
    if wanted == current[::-1]:
        return transpose_compressed(compress(block))
    if wanted[1] == current[1]:  # whole rows change places
        row_coords = unravel(block.stored_row_ids(), block.row_shape)
        by_axis = dict(zip(block.order, row_coords, strict=False))
        row_ids = ravel_axes(by_axis, block.shape, row_axes, block.stored_rows)
        ascending = np.argsort(row_ids)
        return take_rows(block, ascending).replace(shape=shape, row_ids=row_ids[ascending])
    coords, values = entries(block)
    rows = ravel_axes(dict(enumerate(coords)), block.shape, row_axes, len(values))
    columns = ravel_axes(dict(enumerate(coords)), block.shape, column_axes, len(values))
    del coords
    return sort_entries(shape, (0, 1), rows, columns, values)


def from_matrix(matrix: Block, shape: Shape, row_axes: Order, column_axes: Order) -> Block:
    """The inverse of `to_matrix`, for a matrix stored either way round. Nothing is sorted."""
    if matrix.order == (1, 0):
        matrix, row_axes, column_axes = matrix.as_matrix(), column_axes, row_axes
    if not matrix.values.size:
        return Block.empty(shape, matrix.dtype)
    # An axis of length one as the columns would give every entry a separate row.
    column_axes = tuple(sorted(column_axes, key=lambda axis: shape[axis] > 1))
    order = row_axes + column_axes
    columns = shape[order[-1]] if order else 1
    if columns == matrix.columns:
        return matrix.replace(shape=shape, order=order)
    if matrix.format == "dense":
        return Block(shape, order, matrix.values.reshape(-1, columns), entries=matrix.known_entries)
    matrix = compress(matrix)
    _, indices, values = matrix.compressed
    rows = entry_rows(matrix).astype(np.int64)
    if matrix.columns > columns:
        quotient, indices = np.divmod(indices, np.int64(columns))
        rows = rows * (matrix.columns // columns) + quotient
    else:  # the matrix has one column, so the last row axis becomes the columns
        rows, indices = np.divmod(rows, columns)
    return group_entries(shape, order, rows, indices, values)


def reorder(block: Block, order: Order, *, keep_compressed: bool = False) -> Block:
    """The same block, stored in `order`, in the format that then suits it."""
    if block.order == order:
        return block
    matrix = to_matrix(block, order[:-1], order[-1:])
    moved = matrix.replace(shape=block.shape, order=order, fill=block.fill)
    return compress(moved) if keep_compressed else reformat(moved).replace(order=order)
