"""A set of cells in a block's storage order, and what other blocks hold at them."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce

import numpy as np

from dsparse_blocks.core.block import Block, Order, differs, long_axes
from dsparse_blocks.core.dtypes import INT64, Array, as_bits, index_dtype
from dsparse_blocks.core.export import dense_view
from dsparse_blocks.core.formats import DENSE_FROM, reformat
from dsparse_blocks.core.ids import locate, ravel_axes, union, unravel
from dsparse_blocks.core.memory import allocate, shrink
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.core.rows import compress, expand, keep_entries, store_rows
from dsparse_blocks.core.threads import map_spans, row_spans, span_count
from dsparse_blocks.kernels.arrays.patterns import merge_rows, pick_entries
from dsparse_blocks.kernels.arrays.search import find_cells
from dsparse_blocks.kernels.arrays.structure import repeat_by_rows

# Maps an axis to the coordinates of some cells on it. The arrays of all axes broadcast together.
Coordinates = Callable[[int], Array]
Reader = Callable[[slice], Array]  # gives the values at a run of a block's entries

_WHAT = "The values of an element-wise operation"


def main_order(blocks: Sequence[Block]) -> Order:
    """The storage order that most of the blocks' values already have."""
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
    fill = array_at(fill_array(block), coordinates)
    if not block.values.size:
        return fill
    coords = np.broadcast_arrays(*map(coordinates, axes))
    flat = {axis: coordinate.ravel() for axis, coordinate in zip(axes, coords, strict=True)}
    rows = ravel_axes(flat, block.shape, block.order[:-1], coords[0].size).astype(INT64)
    columns = ravel_axes(flat, block.shape, block.order[-1:], coords[0].size).astype(INT64)
    if block.row_ids is not None:
        rows = locate(block.row_ids, rows).astype(INT64)
    places: Array
    if block.is_compressed:
        places = np.empty(len(rows), INT64)
        find_cells(*block.compressed[:2], rows, columns, places)
    else:
        places = np.where(rows < 0, -1, rows * block.columns + columns)
    places = places.reshape(coords[0].shape)
    return np.where(places < 0, fill, block.values.ravel()[places])


class Cells:
    """The cells that `pattern` stores. Values for them are flat, or 2-d if its rows are dense."""

    def __init__(self, pattern: Block) -> None:
        self.pattern = pattern
        self._coordinates: dict[int, Array] = {}

    @cached_property
    def _row_coords(self) -> dict[int, Array]:
        coords = unravel(self.pattern.stored_row_ids(), self.pattern.row_shape)
        return dict(zip(self.pattern.order, coords, strict=False))

    def _per_cell(self, per_row: Array) -> Array:
        if per_row.size == 1:
            return per_row
        if self.pattern.is_compressed:
            return _repeated(self.pattern.compressed[0], per_row)
        return per_row[:, None]

    def coordinate(self, axis: int) -> Array:
        pattern = self.pattern
        if axis == pattern.order[-1]:
            return np.arange(pattern.columns) if pattern.indices is None else pattern.indices
        if axis not in self._coordinates:
            self._coordinates[axis] = self._per_cell(self._row_coords[axis])
        return self._coordinates[axis]

    def _gather(self, shape: Sequence[int], values_for: Callable[[Coordinates], Array]) -> Array:
        if shape[self.pattern.order[-1]] > 1:
            return values_for(self.coordinate)
        return self._per_cell(values_for(lambda axis: self._row_coords[axis]))

    def _of_rows(self, block: Block) -> Array:
        """The value in each stored row, of a block that is broadcast along the rows."""
        pattern = self.pattern
        is_matrix = pattern.ndim == 2 and pattern.row_ids is None
        if is_matrix and block.shape[pattern.order[0]] == pattern.rows:
            return dense_view(block).reshape(-1)
        return values_at(block, lambda axis: self._row_coords[axis])

    def of_array(self, array: Array) -> Array:
        return self._gather(array.shape, lambda coords: array_at(array, coords))

    def of_block(self, block: Block) -> Array:
        """The block's values at the cells, to be broadcast. Its axes may have length one."""
        pattern = self.pattern
        if block is pattern:
            return block.values
        if pattern.ndim and block.shape[pattern.order[-1]] < pattern.columns:
            return self._per_cell(self._of_rows(block))
        if block.shape != pattern.shape or block.format == "dense" or not block.values.size:
            return self._gather(block.shape, lambda coords: values_at(block, coords))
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
            arguments = (starts, stops, indices, as_bits(values), as_bits(out))
            pick_entries(*pattern.compressed[:2], *arguments)
        elif places is None:
            return expand(block).values
        elif block.is_compressed:
            return values_at(block, self.coordinate)
        else:
            present = np.flatnonzero(places >= 0)
            out[present] = block.values[places[present]]
        return out

    def reader(self, block: Block) -> Array | Reader:
        """As `of_block`, but a vector is gathered one run at a time if the rows are compressed."""
        pattern, axes = self.pattern, long_axes(block.shape)
        if not pattern.is_compressed or block.shape == pattern.shape or not axes:
            return self.of_block(block)
        indptr, indices, _ = pattern.compressed
        if axes == pattern.order[-1:] and block.columns <= len(indices):
            line = dense_view(block).reshape(-1)
            return lambda run: line.take(indices[run], mode="wrap")
        if pattern.order[-1] in axes:
            return self.of_block(block)
        per_row = self._of_rows(block)
        return per_row if per_row.size == 1 else partial(_repeated_run, indptr, per_row)

    def filled(self, values: Array, fill: Array | None, nonzeros: int | None = None) -> Block:
        """The block with these values at the cells, and `fill` at all others."""
        if values.shape != self.pattern.values.shape:
            values = np.broadcast_to(values, self.pattern.values.shape)
        entries = nonzeros if fill is None else None
        block = self.pattern.replace(values=values, fill=fill, entries=entries)
        if block.is_compressed and entries != values.size:
            cell_fill = None if block.fill is None else self.of_array(block.fill)
            block = keep_entries(block, differs(block.values, cell_fill))
        return reformat(block)


def _repeated(indptr: Array, per_row: Array) -> Array:
    out = allocate(int(indptr[-1]), per_row.dtype, _WHAT)

    def repeat(first: int, stop: int) -> None:
        repeat_by_rows(indptr[first : stop + 1], as_bits(per_row[first:stop]), as_bits(out))

    map_spans(repeat, row_spans(indptr, span_count(len(out) / 2)))
    return out


def _repeated_run(indptr: Array, per_row: Array, run: slice) -> Array:
    ends = np.array([run.start, run.stop - 1], indptr.dtype)
    first, last = (indptr.searchsorted(ends, "right") - 1).tolist()
    within = indptr[first : last + 2] - ends[0]
    within[0], within[-1] = 0, run.stop - run.start
    out = np.empty(run.stop - run.start, per_row.dtype)
    repeat_by_rows(within, as_bits(per_row[first : last + 1]), as_bits(out))
    return out


def _places_of_rows(block: Block, pattern: Block) -> Array | None:
    """Each pattern row's position among the block's stored rows, or -1; None if rows match."""
    if block.row_ids is None or block.row_ids is pattern.row_ids:
        return pattern.row_ids if block.row_ids is None else None
    return locate(block.row_ids, pattern.stored_row_ids())


def _same_cells(a: Block, b: Block) -> bool:
    pairs = ((getattr(a, name), getattr(b, name)) for name in ("row_ids", "indptr", "indices"))
    same_indices = (x is y or np.array_equal(x, y) for x, y in pairs)
    return a.values.shape == b.values.shape and all(same_indices)


def cells_of(blocks: Sequence[Block]) -> Cells:
    """Cells that include the entries of all these blocks. They have one shape and one order."""
    stored = [block for block in blocks if block.values.size] or blocks[:1]
    first, *others = stored
    if all(_same_cells(block, first) for block in others):
        return Cells(first)
    if first.is_compressed:  # blocks with the same dense rows may differ in their entries
        stored = [first, *(block for block in others if not _same_cells(block, first))]
    if not all(block.is_compressed for block in stored):
        row_ids = all_row_ids(stored)
        shape = (first.rows if row_ids is None else len(row_ids), first.columns)
        if sum(block.values.size for block in stored) >= DENSE_FROM * shape[0] * shape[1]:
            return Cells(Block(first.shape, first.order, np.ones(shape, bool), row_ids=row_ids))
    return Cells(reduce(_merge_patterns, map(compress, stored)))


def _merge_patterns(a: Block, b: Block) -> Block:
    row_ids = all_row_ids([a, b])
    a, b = store_rows(a, row_ids), store_rows(b, row_ids)
    capacity = a.entries + b.entries
    indptr = np.empty(a.stored_rows + 1, index_dtype(capacity))
    indices = allocate(capacity, index_dtype(a.columns), _WHAT)
    count = merge_rows(*a.compressed[:2], *b.compressed[:2], indptr, indices)
    return Block(a.shape, a.order, np.ones(count, bool), indptr, shrink(indices, count), row_ids)
