"""Element-wise operations whose operands are all broadcast, as in an outer product.

A cell's value depends only on which operands have an entry there. So each subset of the operands
is joined on the axes that they share, and only what then differs from the fill is spread along
the remaining axes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from dsparse_blocks.core.block import Block, Order, differs, long_axes
from dsparse_blocks.core.build import from_dense
from dsparse_blocks.core.cells import Cells, array_at, cells_of, fill_array, values_at
from dsparse_blocks.core.dtypes import INT64, Array, Shape
from dsparse_blocks.core.export import dense_view, entries
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.ids import offsets, ravel_axes, unravel
from dsparse_blocks.core.memory import require
from dsparse_blocks.core.sorting import sort_entries

Function = Callable[..., Array]

# From this share of the cells on, a dense array takes fewer bytes than their coordinates.
_LISTED_SHARE = 0.1

_SAMPLE_SIZE = 64  # values sampled to find an array's most common value

_REMEDY = (
    "A non-zero fill stays unstored only while it varies along one axis at most. "
    "To keep zeros zero, use where=, normalize() or map_entries()."
)


class _Table(NamedTuple):
    """A list of cells: their coordinates by axis, and operands' values by operand number."""

    coords: dict[int, Array]
    values: dict[int, Array]
    length: int

    def take(self, places: Array) -> "_Table":
        coords = {axis: column[places] for axis, column in self.coords.items()}
        values = {number: column[places] for number, column in self.values.items()}
        return _Table(coords, values, len(places))


def common_value(array: Array) -> Array:
    """The most frequent value in a sample of the array, with the array's number of axes."""
    flat = array.reshape(-1)
    sample = flat[:: len(flat) // _SAMPLE_SIZE | 1]
    votes = np.count_nonzero(~differs(sample[:, None], sample), axis=0) + (sample == 0) / 2
    return np.asarray(sample[[votes.argmax()]].reshape((1,) * array.ndim))


def without_repeats(array: Array) -> Array:
    """The array with each axis along which it does not vary cut to length one."""
    for axis in long_axes(array.shape):
        first, last = (array.take([place], axis) for place in (0, -1))
        if not differs(last, first).any() and not differs(array, first).any():
            array = first
    return array


def apply_densely(function: Function, blocks: Sequence[Block], shape: Shape) -> Block:
    itemsize = function(*(np.zeros(0, block.dtype) for block in blocks)).itemsize
    what = f"Storing all {math.prod(shape):,} cells of an element-wise result of shape {shape}"
    require(math.prod(shape) * itemsize, what, _REMEDY)
    arrays = [dense_view(block) if block.values.size else fill_array(block) for block in blocks]
    values = np.broadcast_to(function(*arrays), shape)
    return from_dense(values, values.dtype)


def _tables_of(block: Block, number: int) -> tuple[Array, list[_Table]]:
    """An operand as a constant, and tables of exceptions to it. Later tables take priority."""
    is_dense = block.format == "dense"
    base = without_repeats(dense_view(block) if is_dense else fill_array(block))
    value, tables = common_value(base), []
    if base.size > 1:
        squeezed = base.squeeze()
        exceptions = np.nonzero(differs(squeezed, value.ravel()))
        coords = dict(zip(long_axes(base.shape), exceptions, strict=True))
        tables.append(_Table(coords, {number: squeezed[exceptions]}, len(exceptions[0])))
    if not is_dense and block.entries:
        all_coords, values = entries(block)
        coords = {axis: all_coords[axis] for axis in long_axes(block.shape)}
        tables.append(_Table(coords, {number: values}, len(values)))
    return value.ravel(), tables


def _require_listing(count: int, shape: Shape) -> None:
    what = f"Listing {count:,} cells of an element-wise result of shape {shape}"
    require(count * (len(shape) + 2) * INT64.itemsize, what, _REMEDY)


def _join(a: _Table, b: _Table, shape: Shape) -> _Table:
    shared = [axis for axis in a.coords if axis in b.coords]
    a_keys, b_keys = (ravel_axes(table.coords, shape, shared, table.length) for table in (a, b))
    ascending = np.argsort(b_keys, kind="stable")
    starts, stops = (np.searchsorted(b_keys[ascending], a_keys, side) for side in ("left", "right"))
    indptr = offsets(stops - starts)
    _require_listing(int(indptr[-1]), shape)
    left = np.repeat(np.arange(a.length), stops - starts)
    a, b = a.take(left), b.take(ascending[np.arange(len(left)) + (starts - indptr[:-1])[left]])
    return _Table(a.coords | b.coords, a.values | b.values, len(left))


def _subset_joins(tables: Sequence[_Table], shape: Shape) -> Iterator[_Table]:
    """The join of each subset of the tables, where that is not empty."""
    for place, table in enumerate(tables):
        yield table
        for earlier in _subset_joins(tables[:place], shape):
            if (joined := _join(earlier, table, shape)).length:
                yield joined


def _repeats(table: _Table, shape: Shape) -> int:
    return math.prod(size for axis, size in enumerate(shape) if axis not in table.coords)


def _pattern(tables: Sequence[_Table], shape: Shape, order: Order) -> Block:
    """A block that stores the cells of the tables, each spread along the axes that it lacks."""
    _require_listing(sum(table.length * _repeats(table, shape) for table in tables), shape)
    patterns = []
    for table in tables:
        # The rows' own axis is not listed, since whole rows are stored as dense ones.
        others = [axis for axis in order[:-1] if axis not in table.coords]
        repeats = math.prod(shape[axis] for axis in others)
        spread = unravel(np.arange(repeats), tuple(shape[axis] for axis in others))
        coords = {axis: np.repeat(column, repeats) for axis, column in table.coords.items()}
        for axis, column in zip(others, spread, strict=True):
            coords[axis] = np.tile(column, table.length)
        count = table.length * repeats
        rows = ravel_axes(coords, shape, order[:-1], count)
        if order[-1] in coords:
            columns = coords[order[-1]]
            patterns.append(sort_entries(shape, order, rows, columns, np.ones(count, bool)))
        else:
            whole_rows = np.ones((count, shape[order[-1]]), bool)
            patterns.append(Block(shape, order, whole_rows, row_ids=np.sort(rows)))
    return cells_of(patterns).pattern


def spread_entries(block: Block, shape: Shape, order: Order) -> Block:
    """A block that stores the cells to which the entries of a sparse block are broadcast."""
    coords, values = entries(block)
    table = _Table({axis: coords[axis] for axis in long_axes(block.shape)}, {}, len(values))
    return _pattern([table], shape, order)


def crossings(picks: Sequence[dict[int, Array]], shape: Shape, order: Order) -> Block:
    """A block that stores, for each of `picks`, the cells whose indices it lists on each axis."""
    tables = []
    for by_axis in picks:
        lines = [_Table({axis: indices}, {}, len(indices)) for axis, indices in by_axis.items()]
        tables.append(reduce(partial(_join, shape=shape), lines, _Table({}, {}, 1)))
    return _pattern(tables, shape, order)


def apply_outer(
    function: Function, blocks: Sequence[Block], shape: Shape, may_fill: bool = True
) -> Block:
    """function(*blocks), broadcast to `shape`, at a cost proportional to the result's entries."""
    constants, exceptions = zip(*map(_tables_of, blocks, range(len(blocks))), strict=True)
    tables = [table for operand_tables in exceptions for table in operand_tables]
    cells = math.prod(shape)
    density = math.prod(table.length * _repeats(table, shape) / cells for table in tables)
    if density >= _LISTED_SHARE and len({x for table in tables for x in table.coords}) > 1:
        return apply_densely(function, blocks, shape)

    def differing(table: _Table, fill: Array) -> _Table:
        values = function(*(table.values.get(n, constant) for n, constant in enumerate(constants)))
        kept = differs(values, array_at(fill, table.coords.__getitem__))
        return table.take(np.flatnonzero(np.broadcast_to(kept, table.length)))

    fill = scalar = function(*constants).reshape((1,) * len(shape))
    joins = list(_subset_joins(tables, shape))
    if not may_fill and scalar.any():
        return apply_densely(function, blocks, shape)
    # The fill may vary along one axis: choose the axis where that saves the most stored cells.
    saved = dict.fromkeys(long_axes(shape), 0)
    for table in (join for join in joins if len(join.coords) == 1):
        saved[next(iter(table.coords))] += differing(table, scalar).length * _repeats(table, shape)
    axis = max(saved, key=lambda axis: saved[axis] - shape[axis], default=None)
    if may_fill and axis is not None and saved[axis] > shape[axis]:
        require(shape[axis] * (scalar.itemsize + INT64.itemsize), "A fill", _REMEDY)
        lines = [np.repeat(constant, shape[axis]) for constant in constants]
        for table in (table for table in tables if set(table.coords) <= {axis}):
            for number, column in table.values.items():
                lines[number][table.coords.get(axis, slice(None))] = column
        fill = function(*lines).reshape([-1 if x == axis else 1 for x in range(len(shape))])
    kept = [differing(table, fill if axis in table.coords else scalar) for table in joins]
    kept = [table for table in kept if table.length]
    if not kept:
        return Block.empty(shape, scalar.dtype, fill)
    count = sum(table.length * _repeats(table, shape) for table in kept)
    if count >= _LISTED_SHARE * cells:
        return apply_densely(function, blocks, shape)
    order = tuple(sorted(range(len(shape)), key=lambda axis: shape[axis] > 1))
    stored = Cells(_pattern(kept, shape, order))
    return stored.filled(function(*(values_at(block, stored.coordinate) for block in blocks)), fill)


def broadcast(block: Block, shape: Shape) -> Block:
    """The block repeated along its axes of length one."""
    if block.shape == shape:
        return block
    if 0 in shape:
        return Block.empty(shape, block.dtype)
    if not block.values.size:
        return Block.empty(shape, block.dtype, block.fill)
    if block.format == "dense":
        fill = without_repeats(dense_view(block))
        if fill.size == 1 or (fill.size == max(fill.shape) and _pays_as_fill(fill, shape)):
            return Block.empty(shape, block.dtype, fill)
    return reformat(apply_outer(np.asarray, [block], shape))


def _pays_as_fill(line: Array, shape: Shape) -> bool:
    """Whether storing the exceptions to a line's common value would take more than the line."""
    exceptions = int(np.count_nonzero(differs(line, common_value(line))))
    return exceptions * (math.prod(shape) // line.size) > line.size
