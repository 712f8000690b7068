"""Reducing blocks along axes. Unstored cells are counted, and never materialised."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsparse_blocks.arrays.groups import Axes, Groups, Keys, Runs, tallies_of
from dsparse_blocks.arrays.reducers import Mean, Reducer, State, Sum, merged
from dsparse_blocks.core.block import Block, Order, long_axes
from dsparse_blocks.core.cells import Cells, array_at, fill_array
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape, index_dtype, is_finite
from dsparse_blocks.core.export import dense_view
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.ids import compact, run_starts, table_pays, union, unravel
from dsparse_blocks.core.memory import allocate
from dsparse_blocks.core.reorder import from_matrix, to_matrix
from dsparse_blocks.core.rows import compress, drop_empty_rows

_ZERO: Array = np.zeros(1, INT64)  # also the positions for a reducer that ignores them

# The fill's sum minus its covered cells is trusted while this share of the magnitude remains.
_MIN_REMAINDER = 2.0**-10


class Partial(NamedTuple):
    """A reduction of some blocks, with a group for each cell of the kept axes' `shape`."""

    shape: Shape
    ids: Array | None  # of the groups in `state`, in C order; None stands for all
    state: State
    fill_state: State  # of all other groups; it broadcasts to `shape`, like a fill

    @staticmethod
    def of_all_groups(shape: Shape, state: State) -> "Partial":
        """No group is left to a fill state, so any of the right dtypes will do."""
        unused = _reshaped(tuple(field[:1] for field in state), (1,) * len(shape))
        return Partial(shape, None, state, unused)

    def at(self, ids: Array | None) -> State:
        """The state of the groups `ids`, which must include all of `self.ids`."""
        count = math.prod(self.shape) if ids is None else len(ids)
        if self.ids is None or len(self.ids) == count:
            return self.state
        state = tuple(allocate(count, field.dtype, "A reduction") for field in self.fill_state)
        places = self.ids if ids is None else np.searchsorted(ids, self.ids)
        for out, fill, listed in zip(state, self.fill_state, self.state, strict=True):
            out[...] = _at_ids(fill, ids, self.shape)
            out[places] = listed
        return state

    def __sizeof__(self) -> int:
        return sum(field.nbytes for field in (*self.state, *self.fill_state))


def _at_ids(array: Array, ids: Array | None, shape: Shape) -> Array:
    def coordinate(axis: int) -> Array:
        return unravel(np.arange(math.prod(shape)) if ids is None else ids, shape)[axis]

    return array_at(array, coordinate)


def _count_array(count: int) -> Array:
    return np.array([count], INT64 if count < 2**63 else object)


def _reshaped(state: State, shape: Shape) -> State:
    return tuple(field.reshape(shape) for field in state)


def of_zeros(reducer: Reducer, shape: Shape, dtype: DType, count: int, position: int) -> Partial:
    """Groups of `count` zeros, of which the first is at `position`."""
    state = reducer.repeat(np.zeros(1, dtype), _count_array(count), np.array([position], INT64))
    empty = tuple(field[:0] for field in state)
    return Partial(shape, np.zeros(0, INT64), empty, _reshaped(state, (1,) * len(shape)))


def reduce(reducer: Reducer, block: Block, axes: Order, strides: Shape, first: int) -> Partial:
    """Reduce `axes`. A cell's position is first + dot(coords, strides); other strides are 0."""
    kept = tuple(axis for axis in range(block.ndim) if axis not in axes)
    with np.errstate(all="ignore"):
        if block.format == "dense":
            return _reduce_dense(reducer, block, axes, kept, strides, first)
        varied = [axis for axis in long_axes(fill_array(block).shape) if axis in axes]
        if not varied:
            return _reduce_entries(reducer, block, axes, kept, strides, first)
        if type(reducer) is Sum and (total := _sum_by_difference(block, axes, kept)):
            return total
        if type(reducer) is Mean and (tally := _tally_by_difference(block, axes, kept)):
            return tally
        # The axis along which the fill varies is reduced last, and by itself.
        others = tuple(axis for axis in axes if axis not in varied)
        lines = _reduce_entries(reducer, block, others, (*kept, *varied), strides, first)
        return _reduce_lines(reducer, lines)


def _reduce_dense(
    reducer: Reducer, block: Block, axes: Order, kept: Order, strides: Shape, first: int
) -> Partial:
    positions = _ZERO
    if reducer.takes_positions:
        lines = np.ix_(*(np.arange(n if x in axes else 1) for x, n in enumerate(block.shape)))
        positions = sum(map(np.multiply, lines, strides), _ZERO[0] + first)
    state = reducer.start(Axes(block.shape, axes), dense_view(block), positions)
    return Partial.of_all_groups(tuple([block.shape[axis] for axis in kept]), state)


def _grouped(block: Block, kept: Order, may_be_empty: bool) -> tuple[Array | None, Groups]:
    """The group ids (None for all), and the flat values grouped by their cell on `kept`."""
    sizes = tuple(block.shape[axis] for axis in kept)
    extent, long = math.prod(sizes), [axis for axis in kept if block.shape[axis] > 1]
    if not long:
        return None, Runs(np.array([0, block.values.size]))
    if long == [axis for axis in block.order[:-1] if block.shape[axis] > 1]:
        if not block.is_compressed:
            return block.row_ids, Runs(np.arange(block.stored_rows + 1) * block.columns)
        block = block if may_be_empty else drop_empty_rows(block)
        return block.row_ids, Runs(block.compressed[0])
    cells, keys = Cells(block), None
    for axis in long:  # coordinates of dense rows broadcast, so only the last step is full-sized
        coordinate = cells.coordinate(axis).astype(index_dtype(extent), copy=False)
        keys = coordinate if keys is None else keys * block.shape[axis] + coordinate
    assert keys is not None
    if keys.shape != block.values.shape:  # as with dense rows, or with a single stored row
        keys = np.broadcast_to(keys, block.values.shape)
    keys = keys.reshape(-1)
    if table_pays(extent * 2, len(keys)):
        return None, Keys(keys, extent)
    ids, places = compact(keys, extent)
    return ids, Keys(places, len(ids))


def _reduce_entries(
    reducer: Reducer, block: Block, axes: Order, kept: Order, strides: Shape, first: int
) -> Partial:
    """The fill must not vary along `axes`. Every value of a dense row counts as an entry."""
    shape, sizes = (tuple([block.shape[axis] for axis in side]) for side in (kept, axes))
    if isinstance(reducer, Sum) and block.fill is None and block.entries:  # gaps add nothing
        ids, groups = _grouped(block, kept, may_be_empty=True)
        state = reducer.start(groups, block.values.ravel(), _ZERO)
        return Partial(shape, ids, state, (np.zeros((1,) * len(kept), state[0].dtype),))
    total, fill = _count_array(math.prod(sizes)), fill_array(block).transpose(kept + axes)
    fill = fill.reshape(fill.shape[: len(kept)])
    # Only the last kept axis can have a stride: the fill varies along it, and it is reduced next.
    step = strides[kept[-1]] if kept and reducer.takes_positions else 0

    def position(within: Array) -> Array:
        coords = zip(axes, unravel(within, sizes), strict=True)
        return sum((index.astype(INT64) * strides[axis] for axis, index in coords), _ZERO + first)

    fill_state = reducer.repeat(fill.ravel(), total, first + np.arange(fill.size) * step)
    fill_state = _reshaped(fill_state, fill.shape)
    if not block.entries:
        empty = tuple(field.ravel()[:0] for field in fill_state)
        return Partial(shape, _ZERO[:0], empty, fill_state)

    positions = first_gaps = _ZERO
    if reducer.takes_positions:
        block = drop_empty_rows(to_matrix(compress(block), kept, axes))
        indptr, within, _ = block.compressed
        ids, groups = block.stored_row_ids(), Runs(indptr)
        line_offsets = ids % shape[-1] * step if step else np.zeros_like(ids)
        # Sorted positions equal their ranks up to the first that is not stored.
        is_packed = within == np.arange(len(within)) - groups.spread(indptr[:-1])
        first_gaps = position(groups.reduce(np.add, is_packed, INT64)) + line_offsets
        positions = position(within) + groups.spread(line_offsets)
    else:
        ids, groups = _grouped(block, kept, may_be_empty=False)
    state = reducer.start(groups, block.values.ravel(), positions)
    missing = total - groups.sizes()
    places = np.flatnonzero(missing)
    values = np.broadcast_to(_at_ids(fill, ids, shape), len(missing))[places]
    gaps = np.broadcast_to(first_gaps, len(missing))[places]
    _merge_into(reducer, state, places, reducer.repeat(values, missing[places], gaps))
    return Partial(shape, ids, state, fill_state)


def _merge_into(reducer: Reducer, state: State, places: Array, addition: State) -> None:
    combined = merged(reducer, [tuple(field[places] for field in state), addition])
    for out, field in zip(state, combined, strict=True):
        out[places] = field


def _sum_by_difference(block: Block, axes: Order, kept: Order) -> Partial | None:
    """sum(fill) - sum(fill under entries) + sum(entries); None if that would lose precision."""
    fill, block = fill_array(block), compress(block)
    if not is_finite(fill) or not block.entries:
        return None
    reducer, covered = Sum(), Cells(block).of_array(fill)
    covered = np.broadcast_to(covered, block.entries)
    ids, groups = _grouped(block, kept, may_be_empty=True)
    repeats = _count_array(math.prod(block.shape[axis] for axis in axes) // fill.size)

    def sums(line: Array, under: Array) -> tuple[Array, Array]:
        whole = reducer.start(Runs(np.array([0, line.size])), line.ravel(), _ZERO)[0]
        repeated = reducer.repeat(whole, repeats, _ZERO)[0]
        return repeated, reducer.start(groups, under, _ZERO)[0]

    if fill.dtype.kind in "fc":
        whole, under = sums(np.abs(fill), np.abs(covered))
        if not is_finite(whole) or (whole - under < _MIN_REMAINDER * whole).any():
            return None
    whole, under = sums(fill, covered)
    total = whole - under + reducer.start(groups, block.values, _ZERO)[0]
    shape = tuple(block.shape[axis] for axis in kept)
    return Partial(shape, ids, (total,), (whole.reshape((1,) * len(kept)),))


def _tally_by_difference(block: Block, axes: Order, kept: Order) -> Partial | None:
    """The state of `Mean`, if no group has enough entries to make all its cells equal."""
    fill, cells = fill_array(block).ravel(), math.prod(block.shape[axis] for axis in axes)
    # Whatever the value, one cell of each unequal pair of neighbours differs from it.
    unequal = np.count_nonzero(fill[1:] != fill[:-1]) / 2 * (cells / fill.size)
    if not block.entries or _grouped(compress(block), kept, True)[1].sizes().max() >= unequal:
        return None
    if fill.dtype.kind not in "fc" or not (sums := _sum_by_difference(block, axes, kept)):
        return None
    state, fill_state = (
        (tallies_of(total, np.array(np.nan), np.array(float(cells))),) for (total,) in sums[2:]
    )
    return Partial(sums.shape, sums.ids, state, fill_state)


def _reduce_lines(reducer: Reducer, lines: Partial) -> Partial:
    """Reduce the last axis, along which the fill varies.

    The gaps between a line's listed groups are covered by aligned runs of 1, 2, 4, ... cells of
    the fill state, so a gap costs its logarithm and nothing is ever subtracted.
    """
    shape, length = lines.shape[:-1], lines.shape[-1]
    level = tuple(field.ravel() for field in lines.fill_state)
    fill_state = _reshaped(reducer.collapse(Runs(np.array([0, length])), level), (1,) * len(shape))
    listed = np.arange(math.prod(lines.shape)) if lines.ids is None else lines.ids
    if not len(listed):
        return Partial(shape, listed, lines.state, fill_state)
    rows, columns = np.divmod(listed, length)
    starts = run_starts(rows)
    indptr = np.append(starts, len(rows))
    state = reducer.collapse(Runs(indptr), lines.state)

    # A gap before each listed cell, and one at the end of each line.
    lows, highs = np.insert(columns + 1, starts, 0), np.insert(columns, indptr[1:], length)
    owners = np.repeat(np.arange(len(starts)), np.diff(indptr) + 1)
    while (is_open := lows < highs).any():
        lows, highs, owners = lows[is_open], highs[is_open], owners[is_open]
        for edges, inward in ((lows, 0), (highs, 1)):
            if len(odd := np.flatnonzero(edges & 1)):
                firsts = run_starts(owners[odd])
                pieces = tuple(field[edges[odd] - inward] for field in level)
                addition = reducer.collapse(Runs(np.append(firsts, len(odd))), pieces)
                _merge_into(reducer, state, owners[odd[firsts]], addition)
        lows, highs, pairs = (lows + 1) >> 1, highs >> 1, len(level[0]) // 2
        if pairs:
            halves = [tuple(field[side : 2 * pairs : 2] for field in level) for side in (0, 1)]
            level = merged(reducer, halves)
    return Partial(shape, rows[starts], state, fill_state)


def combine(reducer: Reducer, partials: Sequence[Partial]) -> Partial:
    """Merge the partial reductions of blocks that lie along the reduced axes."""
    if len(partials) == 1:
        return partials[0]
    shape, fills = partials[0].shape, [partial.fill_state for partial in partials]
    listed = [partial.ids for partial in partials if partial.ids is not None]
    varied = {axis for fill in fills for axis in long_axes(fill[0].shape)}
    ids = union(listed) if len(listed) == len(partials) and len(varied) < 2 else None
    with np.errstate(all="ignore"):
        state = merged(reducer, [partial.at(ids) for partial in partials])
        if ids is None:
            return Partial(shape, None, state, fills[0])
        sizes = np.broadcast_shapes(*(fill[0].shape for fill in fills))
        size = math.prod(sizes)
        flat = [tuple(np.broadcast_to(field.ravel(), size) for field in fill) for fill in fills]
        return Partial(shape, ids, state, _reshaped(merged(reducer, flat), sizes))


def finish(reducer: Reducer, partials: Sequence[Partial], shape: Shape, dtype: DType) -> Block:
    """The result as a block of `shape`: the kept axes, and any others of length one."""
    partial = combine(reducer, partials)
    with np.errstate(all="ignore"):
        values, fill = (reducer.finish(state).astype(dtype, copy=False) for state in partial[2:])
    cells, axes = math.prod(shape), tuple(range(len(shape)))
    if partial.ids is None or len(partial.ids) == cells:
        return reformat(from_matrix(Block((1, cells), (0, 1), values[None]), shape, (), axes))
    sizes = iter(length for length, size in zip(fill.shape, partial.shape, strict=True) if size > 1)
    fill = fill.reshape([next(sizes) if size > 1 else 1 for size in shape])
    line = Block((1, cells), (0, 1), values, np.array([0, len(values)]), partial.ids)
    block = from_matrix(line, shape, (), axes)
    if not block.values.size:
        return Block.empty(shape, dtype, fill)
    return Cells(block).filled(block.values, fill)
