"""A set of cells in a block's storage order, and what other blocks hold at them."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, reduce

import numpy as np

from dsparse_blocks.core.block import Block, Order, differs, long_axes
from dsparse_blocks.core.dtypes import INT64, Array, as_bits, index_dtype
from dsparse_blocks.core.export import dense_view
from dsparse_blocks.core.formats import DENSE_FROM, reformat
from dsparse_blocks.core.ids import locate, ravel, union, unravel
from dsparse_blocks.core.memory import allocate, shrink
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.core.rows import compress, expand, keep_entries, row_lengths, store_rows
from dsparse_blocks.kernels.arrays.patterns import merge_rows, pick_entries
from dsparse_blocks.kernels.arrays.search import find_cells

# Gives the coordinates of some cells on an axis. Those of different axes broadcast together.
Coordinates = Callable[[int], Array]

_WHAT = "The values of an element-wise operation"


def main_order(blocks: Sequence[Block]) -> Order:
    """The order in which most of the values already are."""
    votes: Counter[Order] = Counter()
    for block in blocks:
        votes[block.order] += block.values.size
    return max(votes, key=votes.__getitem__)


def all_row_ids(blocks: Sequence[Block]) -> Array | None:
    listed = [block.row_ids for block in blocks if block.row_ids is not None]
    return union(listed) if len(listed) == len(blocks) else None


def array_at(array: Array, coordinates: Coordinates) -> Array:
    """The values at some cells of an array that is broadcast along its axes of length one."""
    axes = long_axes(array.shape)
    if len(axes) < 2:
        return array.reshape(-1).take(coordinates(axes[0])) if axes else array.reshape(1)
    return np.asarray(array.squeeze()[tuple(map(coordinates, axes))])


def fill_array(block: Block) -> Array:
    return np.zeros((1,) * block.ndim, block.dtype) if block.fill is None else block.fill


def values_at(block: Block, coordinates: Coordinates) -> Array:
    """As `array_at`, for a block in any format."""
    axes = long_axes(block.shape)
    if block.format == "dense" or not axes:
        return array_at(dense_view(block), coordinates)
    background = array_at(fill_array(block), coordinates)
    if not block.values.size:
        return background
    given = np.broadcast_arrays(*map(coordinates, axes))
    flat = dict(zip(axes, (own.ravel() for own in given), strict=True))
    rows, columns = (
        ravel([flat.get(axis, given[0]) for axis in own], sizes, given[0].size).astype(INT64)
        for own, sizes in (
            (block.order[:-1], block.row_shape),
            (block.order[-1:], (block.columns,)),
        )
    )
    if block.row_ids is not None:
        rows = locate(block.row_ids, rows).astype(INT64)
    places: Array
    if block.is_compressed:
        places = np.empty(len(rows), INT64)
        find_cells(*block.compressed[:2], rows, columns, places)
    else:
        places = np.where(rows < 0, -1, rows * block.columns + columns)
    places = places.reshape(given[0].shape)
    return np.where(places < 0, background, block.values.ravel()[places])


class Cells:
    """The cells that `pattern` stores. Values for them are flat, or 2-d if its rows are dense."""

    def __init__(self, pattern: Block) -> None:
        self.pattern = pattern
        self._coordinates: dict[int, Array] = {}

    @cached_property
    def _sites(self) -> dict[int, Array]:
        pattern = self.pattern
        sites = unravel(pattern.stored_row_ids(), pattern.row_shape)
        return dict(zip(pattern.order, sites, strict=False))

    def _per_cell(self, per_row: Array) -> Array:
        if per_row.size == 1:
            return per_row
        if self.pattern.is_compressed:
            return np.repeat(per_row, row_lengths(self.pattern))
        return per_row[:, None]

    def coordinate(self, axis: int) -> Array:
        pattern = self.pattern
        if axis == pattern.order[-1]:
            return np.arange(pattern.columns) if pattern.indices is None else pattern.indices
        if axis not in self._coordinates:
            self._coordinates[axis] = self._per_cell(self._sites[axis])
        return self._coordinates[axis]

    def _looked_up(self, shape: Sequence[int], look: Callable[[Coordinates], Array]) -> Array:
        if shape[self.pattern.order[-1]] > 1:
            return look(self.coordinate)
        return self._per_cell(look(lambda axis: self._sites[axis]))

    def of_array(self, array: Array) -> Array:
        return self._looked_up(array.shape, lambda where: array_at(array, where))

    def of_block(self, block: Block) -> Array:
        """The block's values at the cells, to be broadcast. It may have axes of length one."""
        pattern = self.pattern
        if block is pattern:
            return block.values
        if block.shape != pattern.shape or block.format == "dense" or not block.values.size:
            return self._looked_up(block.shape, lambda where: values_at(block, where))
        if block.order != pattern.order:
            if pattern.values.size < block.values.size / 2:
                return values_at(block, self.coordinate)
            return self.of_block(reorder(block, pattern.order))
        if _same_cells(block, pattern):
            return block.values
        places = _places_of_rows(block, pattern)
        out = allocate(pattern.values.shape, block.dtype, _WHAT, zeros=block.fill is None)
        if block.fill is not None:
            out[...] = self.of_array(block.fill)
        if pattern.is_compressed:
            indptr, indices, values = compress(block).compressed
            starts, stops = indptr[:-1], indptr[1:]
            if places is not None:
                starts, stops = starts[places], np.where(places < 0, 0, stops[places])
            picked = (starts, stops, indices, as_bits(values), as_bits(out))
            pick_entries(*pattern.compressed[:2], *picked)
        elif places is None:
            return expand(block).values
        elif block.is_compressed:
            return values_at(block, self.coordinate)
        else:
            found = np.flatnonzero(places >= 0)
            out[found] = block.values[places[found]]
        return out

    def filled(self, values: Array, fill: Array | None) -> Block:
        """The block with these values at the cells, and `fill` at all others."""
        values = np.broadcast_to(values, self.pattern.values.shape)
        block = self.pattern.replace(values=values, fill=fill)
        if block.is_compressed:
            background = None if block.fill is None else self.of_array(block.fill)
            block = keep_entries(block, differs(block.values, background))
        return reformat(block)


def _places_of_rows(block: Block, pattern: Block) -> Array | None:
    """Which of the block's stored rows each of the pattern's is, or -1; None if they are alike."""
    if block.row_ids is None or block.row_ids is pattern.row_ids:
        return pattern.row_ids if block.row_ids is None else None
    return locate(block.row_ids, pattern.stored_row_ids())


def _same_cells(a: Block, b: Block) -> bool:
    def same(x: Array | None, y: Array | None) -> bool:
        return x is y or (x is not None and y is not None and np.array_equal(x, y))

    return a.values.shape == b.values.shape and all(
        same(getattr(a, name), getattr(b, name)) for name in ("row_ids", "indptr", "indices")
    )


def cells_of(blocks: Sequence[Block]) -> Cells:
    """The cells that any of these blocks stores. They have one shape and one order."""
    stored = [block for block in blocks if block.values.size] or blocks[:1]
    stored = [stored[0], *(own for own in stored[1:] if not _same_cells(own, stored[0]))]
    if len(stored) == 1:
        return Cells(stored[0])
    if not all(block.is_compressed for block in stored):
        row_ids, first = all_row_ids(stored), stored[0]
        shape = (first.rows if row_ids is None else len(row_ids), first.columns)
        if sum(block.values.size for block in stored) >= DENSE_FROM * shape[0] * shape[1]:
            unused = np.zeros(shape, bool)
            return Cells(Block(first.shape, first.order, unused, row_ids=row_ids))
    return Cells(reduce(_merged, map(compress, stored)))


def _merged(a: Block, b: Block) -> Block:
    row_ids = all_row_ids([a, b])
    a, b = store_rows(a, row_ids), store_rows(b, row_ids)
    most = a.entries + b.entries
    indptr = np.empty(a.stored_rows + 1, index_dtype(most))
    indices = allocate(most, index_dtype(a.columns), _WHAT)
    count = merge_rows(*a.compressed[:2], *b.compressed[:2], indptr, indices)
    return Block(a.shape, a.order, np.zeros(count, bool), indptr, shrink(indices, count), row_ids)
