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

Picks = range | Array  # positions along an axis, in any order; an array's may repeat


def as_slice(picks: range) -> slice:
    return slice(picks.start, picks.stop if picks.stop >= 0 else None, picks.step)


def take_ranges(block: Block, ranges: Sequence[range]) -> Block:
    """block[ranges], of which none is empty."""
    hull = tuple((min(own[0], own[-1]), max(own[0], own[-1]) + 1) for own in ranges)
    block = crop(block, hull)
    for axis in block.order:
        own, low = ranges[axis], hull[axis][0]
        if own.step != 1 and len(own) > 1:
            block = take(block, axis, range(own.start - low, own.stop - low, own.step))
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
        taken = _take_dense(stored, block.order.index(axis), picks)
        return Block(shape, block.order, taken.reshape(-1, taken.shape[-1]), fill=fill)
    if axis != block.order[-1]:
        matrix = _take_sites(block, axis, picks)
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


def _listed(picks: Picks) -> Array:
    return np.arange(picks.start, picks.stop, picks.step) if isinstance(picks, range) else picks


def _matches(positions: Array, picks: Picks) -> tuple[Array, Array]:
    """Each (p, q) with positions[p] == picks[q], by rising p."""
    if isinstance(picks, range):
        places, rest = np.divmod(np.subtract(positions, picks.start, dtype=INT64), picks.step)
        found = np.flatnonzero((rest == 0) & (places >= 0) & (places < len(picks)))
        return found, places[found]
    ascending = np.argsort(picks, kind="stable")
    starts = run_starts(picks[ascending])
    kept, runs = match(picks[ascending[starts]], positions)
    found = np.arange(len(positions)) if kept is None else kept
    if len(starts) == len(picks):
        return found, ascending[runs]
    lengths = np.diff(starts, append=len(picks))[runs]
    indptr = offsets(lengths)
    require(int(indptr[-1]) * 4 * INT64.itemsize, "A selection with repeats")
    places = np.arange(indptr[-1]) + np.repeat(starts[runs] - indptr[:-1], lengths)
    return np.repeat(found, lengths), ascending[places]


def _take_sites(block: Block, axis: int, picks: Picks) -> Block:
    level, sizes = block.order.index(axis), list(block.row_shape)
    if set(long_axes(block.row_shape)) <= {level} and len(picks) <= 2 * block.stored_rows:
        if block.row_ids is None:
            return take_rows(block, _listed(picks))
        places = locate(block.row_ids, _listed(picks))
        found = np.flatnonzero(places >= 0)
        return take_rows(block, places[found]).replace(row_ids=found)
    sites = unravel(block.stored_row_ids(), block.row_shape)
    found, places = _matches(sites[level], picks)
    sites, sizes[level] = [own[found] for own in sites], len(picks)
    sites[level] = places
    row_ids = ravel(sites, tuple(sizes), len(found))
    ascending = np.argsort(row_ids, kind="stable")
    return take_rows(block, found[ascending]).replace(row_ids=row_ids[ascending])


def _take_columns(block: Block, picks: Picks) -> Block:
    indptr, indices, values = block.compressed
    rises = picks.step > 0 if isinstance(picks, range) else (picks[1:] > picks[:-1]).all()
    names = None
    if table_pays(block.columns * 4, block.entries):
        names = np.full(block.columns, -1, index_dtype(len(picks)))
        names[_listed(picks)] = np.arange(len(picks))
    if names is not None and np.count_nonzero(names >= 0) == len(picks):
        ends = np.empty_like(indptr)
        columns, kept = allocate_entries(len(values), names.dtype, values.dtype, "A selection")
        count = rename_columns(
            indptr, indices, as_bits(values), names, ends, columns, as_bits(kept)
        )
        buffers = shrink(kept, count), ends, shrink(columns, count)
    else:
        found, places = _matches(indices, picks)
        buffers = values[found], np.searchsorted(found, indptr), places
    matrix = Block((block.rows, len(picks)), (0, 1), *buffers, block.row_ids)
    return matrix if rises or not matrix.entries else sort_rows(matrix)


def spread(block: Block, steps: Sequence[int]) -> Block:
    """out[i * steps] = block[i], with zeros between."""
    shape = tuple(size * step for size, step in zip(block.shape, steps, strict=True))
    block = materialize_fill(block)
    sizes = tuple(shape[axis] for axis in block.order[:-1])
    sites = zip(unravel(block.stored_row_ids(), block.row_shape), block.order, strict=False)
    row_ids = ravel(
        [own.astype(INT64) * steps[axis] for own, axis in sites], sizes, block.stored_rows
    )
    if (step := steps[block.order[-1]]) == 1:
        return reformat(block.replace(shape=shape, row_ids=row_ids))
    block = compress(block)
    indices = block.compressed[1].astype(INT64) * step
    return reformat(block.replace(shape=shape, row_ids=row_ids, indices=indices))
