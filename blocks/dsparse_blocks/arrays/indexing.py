"""Taking some positions along the axes of a block."""

from collections.abc import Sequence

import numpy as np

from dsparse_blocks.core.block import Block, long_axes
from dsparse_blocks.core.crop import crop
from dsparse_blocks.core.dtypes import INT64, Array, as_bits, index_dtype
from dsparse_blocks.core.export import dense_view
from dsparse_blocks.core.fills import materialize_fill
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.ids import locate, match, offsets, ravel, run_starts, table_pays, unravel
from dsparse_blocks.core.memory import allocate_entries, require, shrink
from dsparse_blocks.core.rows import compress, take_rows
from dsparse_blocks.core.sorting import sort_rows
from dsparse_blocks.kernels.arrays.structure import rename_columns

Picks = range | Array  # positions along an axis, in any order; only an array may repeat them


def as_slice(picks: range) -> slice:
    return slice(picks.start, picks.stop if picks.stop >= 0 else None, picks.step)


def shifted(picks: range, origin: int) -> range:
    """`picks`, counted from `origin`."""
    return range(picks.start - origin, picks.stop - origin, picks.step)


def take_ranges(block: Block, ranges: Sequence[range]) -> Block:
    """block[ranges]. No range may be empty."""
    hull = tuple((min(picks[0], picks[-1]), max(picks[0], picks[-1]) + 1) for picks in ranges)
    block = crop(block, hull)
    for axis in block.order:
        picks, low = ranges[axis], hull[axis][0]
        if picks.step != 1 and len(picks) > 1:
            block = take(block, axis, shifted(picks, low))
    return reformat(block)


def take(block: Block, axis: int, picks: Picks) -> Block:
    """The block at `picks` along `axis`. They are in range, and there is at least one."""
    shape = (*block.shape[:axis], len(picks), *block.shape[axis + 1 :])
    fill = block.fill
    if fill is not None and fill.shape[axis] > 1:
        fill = _take_dense(fill, axis, picks)
    if not block.values.size:
        return Block.empty(shape, block.dtype, fill)
    if block.format == "dense":
        stored = dense_view(block).transpose(block.order)
        picked = _take_dense(stored, block.order.index(axis), picks)
        return Block(shape, block.order, picked.reshape(-1, picked.shape[-1]), fill=fill)
    if axis != block.order[-1]:
        matrix = _take_row_axis(block, axis, picks)
    elif block.is_compressed:
        matrix = _take_columns(block, picks)
    else:
        matrix = block.replace(values=_take_dense(block.values, 1, picks))
    buffers = (matrix.values, matrix.indptr, matrix.indices, matrix.row_ids)
    return Block(shape, block.order, *buffers, fill)


def _take_dense(array: Array, axis: int, picks: Picks) -> Array:
    require(array.nbytes // array.shape[axis] * len(picks), "A selection from a dense block")
    if isinstance(picks, range):
        return array[(*[slice(None)] * axis, as_slice(picks))]
    return array.take(picks, axis)


def _as_array(picks: Picks) -> Array:
    return np.arange(picks.start, picks.stop, picks.step) if isinstance(picks, range) else picks


def _matches(positions: Array, picks: Picks) -> tuple[Array, Array]:
    """The pairs (p, q) with positions[p] == picks[q], as two arrays with p ascending."""
    if isinstance(picks, range):
        places, rest = np.divmod(np.subtract(positions, picks.start, dtype=INT64), picks.step)
        matched = np.flatnonzero((rest == 0) & (places >= 0) & (places < len(picks)))
        return matched, places[matched]
    ascending = np.argsort(picks, kind="stable")
    starts = run_starts(picks[ascending])
    kept, runs = match(picks[ascending[starts]], positions)
    matched = np.arange(len(positions)) if kept is None else kept
    if len(starts) == len(picks):
        return matched, ascending[runs]
    lengths = np.diff(starts, append=len(picks))[runs]
    indptr = offsets(lengths)
    require(int(indptr[-1]) * 4 * INT64.itemsize, "A selection with repeats")
    places = np.arange(indptr[-1]) + np.repeat(starts[runs] - indptr[:-1], lengths)
    return np.repeat(matched, lengths), ascending[places]


def _take_row_axis(block: Block, axis: int, picks: Picks) -> Block:
    level, sizes = block.order.index(axis), list(block.row_shape)
    if set(long_axes(block.row_shape)) <= {level} and len(picks) <= 2 * block.stored_rows:
        if block.row_ids is None:
            return take_rows(block, _as_array(picks))
        places = locate(block.row_ids, _as_array(picks))
        matched = np.flatnonzero(places >= 0)
        return take_rows(block, places[matched]).replace(row_ids=matched)
    coords = unravel(block.stored_row_ids(), block.row_shape)
    matched, places = _matches(coords[level], picks)
    coords, sizes[level] = [coordinate[matched] for coordinate in coords], len(picks)
    coords[level] = places
    row_ids = ravel(coords, tuple(sizes), len(matched))
    ascending = np.argsort(row_ids, kind="stable")
    return take_rows(block, matched[ascending]).replace(row_ids=row_ids[ascending])


def _take_columns(block: Block, picks: Picks) -> Block:
    indptr, indices, values = block.compressed
    is_ascending = picks.step > 0 if isinstance(picks, range) else (picks[1:] > picks[:-1]).all()
    new_ids = None
    if table_pays(block.columns * 4, block.entries):
        new_ids = np.full(block.columns, -1, index_dtype(len(picks)))
        new_ids[_as_array(picks)] = np.arange(len(picks))
    if new_ids is not None and np.count_nonzero(new_ids >= 0) == len(picks):
        ends = np.empty_like(indptr)
        columns, kept = allocate_entries(len(values), new_ids.dtype, values.dtype, "A selection")
        count = rename_columns(
            indptr, indices, as_bits(values), new_ids, ends, columns, as_bits(kept)
        )
        buffers = shrink(kept, count), ends, shrink(columns, count)
    else:
        matched, places = _matches(indices, picks)
        buffers = values[matched], np.searchsorted(matched, indptr), places
    matrix = Block((block.rows, len(picks)), (0, 1), *buffers, block.row_ids)
    return matrix if is_ascending or not matrix.entries else sort_rows(matrix)


def spread(block: Block, steps: Sequence[int]) -> Block:
    """out[i * steps] = block[i], with zeros between."""
    shape = tuple(size * step for size, step in zip(block.shape, steps, strict=True))
    block = materialize_fill(block)
    sizes = tuple(shape[axis] for axis in block.order[:-1])
    coords = zip(block.order, unravel(block.stored_row_ids(), block.row_shape), strict=False)
    scaled = [coordinate.astype(INT64) * steps[axis] for axis, coordinate in coords]
    row_ids = ravel(scaled, sizes, block.stored_rows)
    del scaled
    if (step := steps[block.order[-1]]) == 1:
        return reformat(block.replace(shape=shape, row_ids=row_ids))
    block = compress(block)
    indices = block.compressed[1].astype(INT64) * step
    return reformat(block.replace(shape=shape, row_ids=row_ids, indices=indices))
