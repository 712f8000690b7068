"""The patches under a window, as the rows of a matrix. Images are channels-last."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, Array, index_dtype
from dsparse_blocks.core.export import dense_view
from dsparse_blocks.core.fills import materialize_fill
from dsparse_blocks.core.formats import DENSE_FROM, reformat
from dsparse_blocks.core.ids import offsets, ravel, unravel
from dsparse_blocks.core.memory import allocate, allocate_entries, require
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.core.rows import compress, copy_entries, drop_empty_rows, row_lengths, take_rows
from dsparse_blocks.core.sorting import sort_entries, sort_rows
from dsparse_blocks.windows.sites import neighbours, reached_sites
from dsparse_blocks.windows.window import Window

_WHAT = "A block of patches"

# Sliding the window visits every (site, tap) pair. Where few of those pairs would reach an output,
# under a large stride or a mostly empty kernel, the pairs are listed and sorted instead.
_SORTING_COST, _FEW_PAIRS = 4, 64
_PAIR_BYTES = 96


def im2col(x: Block, window: Window, channel_major: bool) -> Block:
    """(N, *sizes, C) to (N, outputs, taps * C). Patches are tap-major or channel-major."""
    outputs = math.prod(window.outputs(x.shape[1:-1]))
    shape = (x.shape[0], outputs, window.taps * x.shape[-1])
    if x.is_zero:
        return Block.empty(shape, x.dtype)
    x = materialize_fill(x)
    copies = x.entries * window.taps / math.prod(window.stride)
    if x.format == "dense" and copies >= DENSE_FROM**2 * math.prod(shape):
        patches = dense_patches(dense_view(x), window, channel_major)
    else:
        patches = sparse_patches(x, window, channel_major)
    return reformat(patches.replace(shape=shape, order=(0, 1, 2)))


def dense_patches(x: Array, window: Window, channel_major: bool = False) -> Block:
    sizes, channels = x.shape[1:-1], x.shape[-1]
    outputs = window.outputs(sizes)
    patch = (channels, window.taps) if channel_major else (window.taps, channels)
    patches = allocate((len(x), *outputs, *patch), x.dtype, _WHAT, zeros=True)
    by_tap = patches.swapaxes(-1, -2) if channel_major else patches
    overlaps = [
        [window.overlap(axis, tap, sizes[axis], outputs[axis]) for tap in range(taps)]
        for axis, taps in enumerate(window.kernel)
    ]
    for tap, spans in enumerate(itertools.product(*overlaps)):
        written, read = zip(*spans, strict=True)
        by_tap[:, *written, tap] = x[:, *read]
    matrix = patches.reshape(-1, window.taps * channels)
    return Block(matrix.shape, (0, 1), matrix)


def dense_patches_at(
    x: Block, window: Window, targets: Array, step: int
) -> Iterator[tuple[int, Block]]:
    """The tap-major patches of the output sites `targets`, up to `step` at a time.

    Each slab comes with its position in `targets`. `x` has dense rows and no fill.
    """
    for pairs in neighbours(x.stored_row_ids(), targets, x.shape[1:-1], window):
        for first in range(0, len(pairs.indptr) - 1, step):
            indptr = pairs.indptr[first : first + step + 1]
            count, run = len(indptr) - 1, slice(indptr[0], indptr[-1])
            patches = allocate((count, window.taps, x.shape[-1]), x.dtype, _WHAT, zeros=True)
            rows = np.repeat(np.arange(count), np.diff(indptr))
            patches[rows, pairs.taps[run]] = x.values[pairs.sites[run]]
            matrix = patches.reshape(count, -1)
            yield pairs.rows.start + first, Block(matrix.shape, (0, 1), matrix)


def sparse_patches(
    x: Block, window: Window, channel_major: bool = False, taps: Array | None = None
) -> Block:
    """Only the patches that hold a non-zero are stored. Their entries are counted, then copied.

    Given `taps`, entries under other taps may be left out.
    """
    sizes, channels = x.shape[1:-1], x.shape[-1]
    outputs = window.outputs(sizes)
    shape = (x.shape[0] * math.prod(outputs), window.taps * channels)
    x = drop_empty_rows(compress(reorder(x, tuple(range(x.ndim)), keep_compressed=True)))
    sites, lengths, starts = x.stored_row_ids(), row_lengths(x), x.compressed[0]
    coords = unravel(sites, x.shape[:-1])[1:]
    on_axes = [window.taps_on(axis, outputs[axis], coord) for axis, coord in enumerate(coords)]
    reads = np.prod([count for _, _, count in on_axes], axis=0)
    if taps is not None and len(taps) * len(sites) * _SORTING_COST < reads.sum(dtype=float):
        require(len(taps) * len(sites) * _PAIR_BYTES, _WHAT)
        sources, tap = np.divmod(np.arange(len(taps) * len(sites)), len(taps))
        return _by_sorting(x, window, channel_major, sources, unravel(taps[tap], window.kernel))
    count = int(reads.astype(float) @ lengths)
    if window.taps * len(sites) > _SORTING_COST * max(reads.sum(dtype=float), _FEW_PAIRS):
        require(count * _PAIR_BYTES, _WHAT)
        return _by_sorting(x, window, channel_major, *_listed_taps(on_axes, reads))
    del coords, on_axes, reads
    indices, values = allocate_entries(count, index_dtype(shape[1]), x.dtype, _WHAT)
    targets = reached_sites(sites, sizes, window)
    indptr = np.zeros(len(targets) + 1, INT64)
    if channel_major:
        spread = np.multiply(x.compressed[1], window.taps, dtype=INT64)
        x = x.replace(shape=(*x.shape[:-1], shape[1]), indices=spread)
    for pairs in neighbours(sites, targets, sizes, window):
        counts = lengths[pairs.sites]
        bounds = indptr[pairs.rows.start] + offsets(counts)
        shifts = pairs.taps if channel_major else pairs.taps * channels
        copy_entries(x, starts[pairs.sites], counts, bounds[:-1], shifts, indices, values)
        indptr[1:][pairs.rows] = bounds[pairs.indptr[1:]]
    patches = Block(shape, (0, 1), values, indptr, indices, targets)
    return sort_rows(patches) if channel_major and channels > 1 else patches


def _listed_taps(
    on_axes: list[tuple[Array, int, Array]], reads: Array
) -> tuple[Array, list[Array]]:
    """Each site's stored row, repeated for every tap that reads it, and that tap on each axis."""
    sources = np.repeat(np.arange(len(reads)), reads)
    rank, taps = np.arange(len(sources)) - offsets(reads)[sources], []
    for first, step, count in on_axes:
        rank, index = np.divmod(rank, count[sources])
        taps.append(first[sources] + index * step)
    return sources, taps


def _by_sorting(
    x: Block, window: Window, channel_major: bool, sources: Array, taps: list[Array]
) -> Block:
    """Patches from candidate (stored row of `x`, tap) pairs, in time proportional to the pairs."""
    images, channels, outputs = x.shape[0], x.shape[-1], window.outputs(x.shape[1:-1])
    image, *coords = unravel(x.stored_row_ids()[sources], x.shape[:-1])
    positions, is_read = [], np.ones(len(sources), bool)
    for axis, (coordinate, tap) in enumerate(zip(coords, taps, strict=True)):
        reach = coordinate - (tap.astype(INT64) * window.dilation[axis] - window.padding[axis][0])
        position, remainder = np.divmod(reach, window.stride[axis])
        is_read &= (remainder == 0) & (position >= 0) & (position < outputs[axis])
        positions.append(position)
    rows = ravel([image, *positions], (images, *outputs), len(sources))[is_read]
    tap_ids = ravel(taps, window.kernel, len(sources))[is_read].astype(INT64)
    indptr, channel, values = take_rows(x, sources[is_read]).compressed
    rows, tap_ids = (np.repeat(ids, np.diff(indptr)) for ids in (rows, tap_ids))
    if channel_major:
        columns = channel.astype(INT64) * window.taps + tap_ids
    else:
        columns = tap_ids * channels + channel
    shape = (images * math.prod(outputs), window.taps * channels)
    return sort_entries(shape, (0, 1), rows, columns, values)
