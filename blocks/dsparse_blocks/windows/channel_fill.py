"""Sliding a window over an image's fill, which is one value for each channel.

The result is again one value for each channel, except at the border, which reads padding.
"""

import math

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.cells import fill_array
from dsparse_blocks.core.dtypes import INT64, Array, Shape
from dsparse_blocks.core.fills import materialize_fill
from dsparse_blocks.core.ids import compact, union, unravel
from dsparse_blocks.core.memory import require
from dsparse_blocks.windows.window import Window


def has_channel_fill(x: Block) -> bool:
    """Whether the fill varies along no axis but the channels."""
    return x.fill is None or x.fill.size == x.fill.shape[-1]


def with_channel_fill(x: Block) -> Block:
    """The same image, with any other fill materialised."""
    return x if has_channel_fill(x) else materialize_fill(x)


def channel_fill(x: Block) -> Array:
    return np.broadcast_to(fill_array(x).ravel(), x.shape[-1])


def border_count(images: int, sizes: Shape, window: Window) -> int:
    interior = (stop - start for start, stop in map(window.interior, range(len(sizes)), sizes))
    return images * (math.prod(window.outputs(sizes)) - math.prod(interior))


def border_sites(images: int, sizes: Shape, window: Window, site_bytes: int) -> Array:
    """The outputs whose window reaches into the padding."""
    count, outputs = border_count(images, sizes, window), window.outputs(sizes)
    require(
        count * (site_bytes + 2 * INT64.itemsize),
        f"The border of {count:,} sites where padding meets a non-zero fill",
        "Leave out the padding, give a mask, or take a crop of the result.",
    )
    spans = [window.interior(axis, size) for axis, size in enumerate(sizes)]
    slabs = [np.zeros(0, INT64)]
    for axis, (start, stop) in enumerate(spans):
        if (start or stop < outputs[axis]) and all(low < high for low, high in spans[:axis]):
            lines = [
                *(np.arange(*span) for span in spans[:axis]),
                np.append(np.arange(start), np.arange(stop, outputs[axis])),
                *map(np.arange, outputs[axis + 1 :]),
            ]
            ids = np.arange(images)
            for line, size in zip(lines, outputs, strict=True):
                ids = np.add.outer(ids * size, line)
            slabs.append(ids.ravel())
    return union(slabs)


def tap_sums(
    per_tap: Array, sites: Array, images: int, sizes: Shape, window: Window
) -> tuple[Array, Array]:
    """A table of sums of `per_tap` over the taps that read no padding, and each site's row in it.

    `per_tap` is (*kernel, filters). Output sites whose taps meet the padding alike share a row.
    """
    positions = unravel(sites, (images, *window.outputs(sizes)))[1:]
    table, rows = per_tap, np.zeros(len(sites), INT64)
    for axis, (size, coords) in enumerate(zip(sizes, positions, strict=True)):
        start, stop = window.interior(axis, size)
        # The first interior position stands for all the others.
        is_interior = (coords > start) & (coords < stop)
        distinct, ranks = compact(np.where(is_interior, start, coords), int(coords.max()) + 1)
        tap_offsets = np.arange(window.kernel[axis]) * window.dilation[axis]
        reads = np.add.outer(distinct * window.stride[axis], tap_offsets)
        is_real = (reads >= window.padding[axis][0]) & (reads < window.padding[axis][0] + size)
        patterns, pattern_ids = np.unique(is_real, axis=0, return_inverse=True)
        table = np.moveaxis(np.tensordot(patterns.astype(table.dtype), table, (1, axis)), 0, axis)
        rows = rows * len(patterns) + pattern_ids.ravel()[ranks]
    return table.reshape(-1, per_tap.shape[-1]), rows
