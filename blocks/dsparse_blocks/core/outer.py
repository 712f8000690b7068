"""Element-wise operations whose operands are all broadcast, as in an outer product.

A cell's value depends only on which operands have an entry there. So each subset of the operands
is joined on the axes that they share, and only what then differs from the fill is spread along
the remaining axes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dsparse_blocks.core.block import Block, Order, differs, long_axes
from dsparse_blocks.core.build import from_dense
from dsparse_blocks.core.cells import Cells, array_at, cells_of, fill_array, values_at
from dsparse_blocks.core.dtypes import INT64, Array, Shape
from dsparse_blocks.core.export import dense_view, entries
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.ids import offsets, ravel, unravel
from dsparse_blocks.core.memory import require
from dsparse_blocks.core.rows import compress
from dsparse_blocks.core.sorting import sort_entries

Function = Callable[..., Array]

# From this share of the cells on, a dense array takes fewer bytes than their coordinates.
_LISTED_SHARE = 0.1

_VOTERS = 64  # values that choose an array's most common one

STAY_SMALL = (
    "A non-zero background stays unstored only while it varies along one axis at most. "
    "To keep zeros zero, use where=, normalize() or map_entries()."
)


class _Table(NamedTuple):
    """Cells that span some axes, and there the values of some operands, by their number."""

    coords: dict[int, Array]
    values: dict[int, Array]
    length: int

    def taken(self, places: Array) -> "_Table":
        coords, values = ({key: own[places] for key, own in both.items()} for both in self[:2])
        return _Table(coords, values, len(places))


def common_value(array: Array) -> Array:
    """The value that most of a sample of the array has, with the array's number of axes."""
    flat = array.reshape(-1)
    voters = flat[:: len(flat) // _VOTERS | 1]
    votes = np.count_nonzero(~differs(voters[:, None], voters), axis=0) + (voters == 0) / 2
    return np.asarray(voters[[votes.argmax()]].reshape((1,) * array.ndim))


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
    require(math.prod(shape) * itemsize, what, STAY_SMALL)
    arrays = [dense_view(own) if own.values.size else fill_array(own) for own in blocks]
    values = np.broadcast_to(function(*arrays), shape)
    return from_dense(values, values.dtype)


def _tables_of(block: Block, number: int) -> tuple[Array, list[_Table]]:
    """An operand as one value, and tables of exceptions to it; a later one overrides."""
    is_dense = block.format == "dense"
    layer = without_repeats(dense_view(block) if is_dense else fill_array(block))
    value, tables = common_value(layer), []
    if layer.size > 1:
        squeezed = layer.squeeze()
        found = np.nonzero(differs(squeezed, value.ravel()))
        coords = dict(zip(long_axes(layer.shape), found, strict=True))
        tables.append(_Table(coords, {number: squeezed[found]}, len(found[0])))
    if not is_dense and block.entries:
        listed, values = entries(block)
        coords = {axis: listed[axis] for axis in long_axes(block.shape)}
        tables.append(_Table(coords, {number: values}, len(values)))
    return value.ravel(), tables


def _require_listing(count: int, shape: Shape) -> None:
    what = f"Listing {count:,} cells of an element-wise result of shape {shape}"
    require(count * (len(shape) + 2) * INT64.itemsize, what, STAY_SMALL)


def _joined(a: _Table, b: _Table, shape: Shape) -> _Table:
    shared = [axis for axis in a.coords if axis in b.coords]
    sizes = tuple(shape[axis] for axis in shared)
    ours, theirs = (ravel([own.coords[x] for x in shared], sizes, own.length) for own in (a, b))
    ascending = np.argsort(theirs, kind="stable")
    starts, stops = (np.searchsorted(theirs[ascending], ours, side) for side in ("left", "right"))
    indptr = offsets(stops - starts)
    _require_listing(int(indptr[-1]), shape)
    left = np.repeat(np.arange(a.length), stops - starts)
    a, b = a.taken(left), b.taken(ascending[np.arange(len(left)) + (starts - indptr[:-1])[left]])
    return _Table(a.coords | b.coords, a.values | b.values, len(left))


def _joins(tables: Sequence[_Table], shape: Shape) -> Iterator[_Table]:
    """The join of each subset of the tables, where that is not empty."""
    for place, table in enumerate(tables):
        yield table
        for earlier in _joins(tables[:place], shape):
            if (joined := _joined(earlier, table, shape)).length:
                yield joined


def _repeats(table: _Table, shape: Shape) -> int:
    return math.prod(size for axis, size in enumerate(shape) if axis not in table.coords)


def _pattern(tables: Sequence[_Table], shape: Shape, order: Order) -> Block:
    """A block that stores the cells of the tables, each spread along the axes that it lacks."""
    patterns = []
    for table in tables:
        others = [axis for axis in range(len(shape)) if axis not in table.coords]
        repeats = _repeats(table, shape)
        spread = unravel(np.arange(repeats), tuple(shape[axis] for axis in others))
        coords = {axis: np.repeat(own, repeats) for axis, own in table.coords.items()}
        coords |= {x: np.tile(own, table.length) for x, own in zip(others, spread, strict=True)}
        count = table.length * repeats
        rows, columns = (
            ravel([coords[x] for x in axes], tuple(shape[x] for x in axes), count)
            for axes in (order[:-1], order[-1:])
        )
        patterns.append(sort_entries(shape, order, rows, columns, np.ones(count, bool)))
    return compress(cells_of(patterns).pattern)


def apply_outer(
    function: Function, blocks: Sequence[Block], shape: Shape, may_fill: bool = True
) -> Block:
    """function(*blocks), broadcast to `shape`, at a cost that follows the result's entries."""
    constants, layers = zip(*map(_tables_of, blocks, range(len(blocks))), strict=True)
    tables = [table for own in layers for table in own]
    cells = math.prod(shape)
    density = math.prod(table.length * _repeats(table, shape) / cells for table in tables)
    if density >= _LISTED_SHARE and len({x for table in tables for x in table.coords}) > 1:
        return apply_densely(function, blocks, shape)

    def values(table: _Table) -> Array:
        return function(*(table.values.get(n, own) for n, own in enumerate(constants)))

    def differing(table: _Table, fill: Array) -> _Table:
        kept = differs(values(table), array_at(fill, table.coords.__getitem__))
        return table.taken(np.flatnonzero(np.broadcast_to(kept, table.length)))

    fill = plain = function(*constants).reshape((1,) * len(shape))
    joins = list(_joins(tables, shape))
    if not may_fill and plain.any():
        return apply_densely(function, blocks, shape)
    # A vector of fill pays along the axis where it saves the most stored cells.
    saved = dict.fromkeys(long_axes(shape), 0)
    for table in (own for own in joins if len(own.coords) == 1):
        saved[next(iter(table.coords))] += differing(table, plain).length * _repeats(table, shape)
    axis = max(saved, key=lambda own: saved[own] - shape[own], default=None)
    if may_fill and axis is not None and saved[axis] > shape[axis]:
        require(shape[axis] * (plain.itemsize + INT64.itemsize), "A background", STAY_SMALL)
        lines = [np.repeat(own, shape[axis]) for own in constants]
        for table in (own for own in tables if set(own.coords) <= {axis}):
            for number, own in table.values.items():
                lines[number][table.coords.get(axis, slice(None))] = own
        fill = function(*lines).reshape([-1 if x == axis else 1 for x in range(len(shape))])
    kept = [differing(table, fill if axis in table.coords else plain) for table in joins]
    kept = [table for table in kept if table.length]
    if not kept:
        return Block.empty(shape, plain.dtype, fill)
    count = sum(table.length * _repeats(table, shape) for table in kept)
    if count >= _LISTED_SHARE * cells:
        return apply_densely(function, blocks, shape)
    _require_listing(count, shape)
    order = tuple(sorted(range(len(shape)), key=lambda own: shape[own] > 1))
    found = Cells(_pattern(kept, shape, order))
    return found.filled(function(*(values_at(own, found.coordinate) for own in blocks)), fill)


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
        if fill.size == 1 or (fill.size == max(fill.shape) and _is_varied(fill, shape)):
            return Block.empty(shape, block.dtype, fill)
    return reformat(apply_outer(np.asarray, [block], shape))


def _is_varied(line: Array, shape: Shape) -> bool:
    """Whether storing the exceptions to a line's common value would take more than the line."""
    exceptions = int(np.count_nonzero(differs(line, common_value(line))))
    return exceptions * (math.prod(shape) // line.size) > line.size
