"""The patches under a window, as the rows of a matrix. Images are channels-last."""

import itertools
import math

import numpy as np

from dsparse_blocks.block import Block
from dsparse_blocks.dtypes import INT64, Array, index_dtype
from dsparse_blocks.export import dense_view, store_out_fill
from dsparse_blocks.formats import DENSE_FROM, settle
from dsparse_blocks.ids import offsets
from dsparse_blocks.memory import allocate, allocate_entries
from dsparse_blocks.reorder import reorder
from dsparse_blocks.rows import compress, copy_entries, drop_empty_rows, row_lengths
from dsparse_blocks.sites import neighbours, reached_sites, times_read
from dsparse_blocks.sorting import sort_rows
from dsparse_blocks.window import Window

_WHAT = "A block of patches"


def im2col(x: Block, window: Window, channel_major: bool) -> Block:
    """(N, *sizes, C) to (N, outputs, taps * C). A patch goes tap by tap, or by channel."""
    outputs = math.prod(window.outputs(x.shape[1:-1]))
    shape = (x.shape[0], outputs, window.taps * x.shape[-1])
    if x.is_zero:
        return Block.empty(shape, x.dtype)
    x = store_out_fill(x)
    copies = x.entries * window.taps / math.prod(window.stride)
    if x.format == "dense" and copies >= DENSE_FROM**2 * math.prod(shape):
        patches = dense_patches(dense_view(x), window, channel_major)
    else:
        patches = sparse_patches(x, window, channel_major)
    return settle(patches.replace(shape=shape, order=(0, 1, 2)))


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


def sparse_patches(x: Block, window: Window, channel_major: bool = False) -> Block:
    """Only the patches that hold a non-zero are listed. Their entries are counted, then copied."""
    sizes, channels = x.shape[1:-1], x.shape[-1]
    shape = (x.shape[0] * math.prod(window.outputs(sizes)), window.taps * channels)
    x = drop_empty_rows(compress(reorder(x, tuple(range(x.ndim)), keep_compressed=True)))
    sites, lengths, starts = x.stored_row_ids(), row_lengths(x), x.compressed[0]
    count = int(times_read(sites, sizes, window) @ lengths)
    indices, values = allocate_entries(count, index_dtype(shape[1]), x.dtype, _WHAT)
    targets = reached_sites(sites, sizes, window)
    indptr = np.zeros(len(targets) + 1, INT64)
    if channel_major:
        spread = np.multiply(x.compressed[1], window.taps, dtype=INT64)
        x = x.replace(shape=(*x.shape[:-1], shape[1]), indices=spread)
    for pairs in neighbours(sites, targets, sizes, window):
        own = lengths[pairs.sites]
        places = indptr[pairs.rows.start] + offsets(own)
        shifts = pairs.taps if channel_major else pairs.taps * channels
        copy_entries(x, starts[pairs.sites], own, places[:-1], shifts, indices, values)
        indptr[1:][pairs.rows] = places[pairs.indptr[1:]]
    patches = Block(shape, (0, 1), values, indptr, indices, targets)
    return sort_rows(patches) if channel_major and channels > 1 else patches
