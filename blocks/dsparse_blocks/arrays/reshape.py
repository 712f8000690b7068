"""Giving a block another shape, with its cells in the same C order."""

import math

import numpy as np

from dsparse_blocks.core.block import Block, Order, long_axes
from dsparse_blocks.core.build import from_dense, from_entries
from dsparse_blocks.core.dtypes import INT64, MAX_EXTENT, Array, Shape
from dsparse_blocks.core.export import dense_view, entries
from dsparse_blocks.core.fills import materialize_fill
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.memory import fits, require
from dsparse_blocks.core.outer import without_repeats
from dsparse_blocks.core.reorder import from_matrix, to_matrix
from dsparse_blocks.core.rows import compress

Group = tuple[Order, Order]  # old and new axes that hold the same cells


def axis_groups(old: Shape, new: Shape) -> list[Group]:
    """The finest groups, for shapes of equal, non-zero size. Axes of length one are in none."""
    groups, remaining = [], [list(long_axes(old))[::-1], list(long_axes(new))[::-1]]
    while remaining[0]:
        axes: tuple[list[int], list[int]] = ([], [])
        sizes = [1, 1]
        while not axes[0] or sizes[0] != sizes[1]:
            side = sizes[0] > sizes[1]
            axes[side].append(remaining[side].pop())
            sizes[side] *= (old, new)[side][axes[side][-1]]
        groups.append((tuple(axes[0]), tuple(axes[1])))
    return groups


def _unit_axes(shape: Shape) -> Order:
    return tuple(axis for axis, size in enumerate(shape) if size == 1)


def reshape(block: Block, shape: Shape) -> Block:
    """The axes keep their storage order as far as they can, so often no value moves."""
    if block.shape == shape:
        return block
    if 0 in shape:
        return Block.empty(shape, block.dtype)
    groups, fill = axis_groups(block.shape, shape), None
    if block.fill is not None and (fill := _reshaped_fill(block, shape, groups)) is None:
        block = materialize_fill(block)
    if not block.values.size:
        return Block.empty(shape, block.dtype, fill)
    groups.sort(key=lambda group: max(map(block.order.index, group[0])))
    if not groups:
        return from_dense(dense_view(block).reshape(shape), block.dtype)
    (old_columns, new_columns), rows = groups[-1], groups[:-1]
    if math.prod(block.shape[axis] for axis in old_columns) > MAX_EXTENT:
        return _by_exact_arithmetic(block, shape, fill)
    old_rows = _unit_axes(block.shape) + tuple(axis for old, _ in rows for axis in old)
    new_rows = _unit_axes(shape) + tuple(axis for _, new in rows for axis in new)
    if fill is not None and block.format == "rowsparse" and len(old_columns + new_columns) > 2:
        block = compress(block)  # while its entries can still be told from its fill
    matrix = to_matrix(block, old_rows, old_columns)
    moved = from_matrix(matrix, shape, new_rows, new_columns)
    return reformat(moved.replace(fill=fill, entries=block.known_entries))


def _reshaped_fill(block: Block, shape: Shape, groups: list[Group]) -> Array | None:
    """The fill for the new shape; None if it would vary along several axes or be too long."""
    assert block.fill is not None
    fill = without_repeats(block.fill)
    if fill.size == 1:
        return fill.reshape((1,) * len(shape))
    varying = long_axes(fill.shape)[0]
    old, new = next(group for group in groups if varying in group[0])
    before = [size if axis in old else 1 for axis, size in enumerate(block.shape)]
    after = [size if axis in new else 1 for axis, size in enumerate(shape)]
    # Outer axes that only repeat the fill can be left out, when they do so in the new shape too.
    period = math.prod(before[varying:])
    for axis in new[:-1]:
        if math.prod(after[axis + 1 :]) % period == 0:
            after[axis] = 1
    before[:varying] = [1] * varying
    if not fits(math.prod(after) * fill.itemsize):
        return None
    repeated = np.broadcast_to(fill, (math.prod(after) // period, *before))
    moved = without_repeats(repeated.reshape(after))
    return moved if moved.size == max(moved.shape) else None


def _by_exact_arithmetic(block: Block, shape: Shape, fill: Array | None) -> Block:
    """Reshape with Python integers, for cells whose linear index may pass 2**63."""
    require(block.entries * 64 * len(shape), "Reshaping a block of over 2**62 cells")
    coords, values = entries(block)
    linear = np.zeros(len(values), object)
    for coordinate, size in zip(coords, block.shape, strict=True):
        linear = linear * size + coordinate.astype(object)
    moved = []
    for size in reversed(shape):
        moved.append((linear % size).astype(INT64))
        linear //= size
    return from_entries(moved[::-1], values, shape, fill=fill)
