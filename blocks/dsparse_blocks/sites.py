"""Which outputs a window gives a value, and which active sites each of them reads.

Images here are channels-last, (N, *sizes, C), so that a site is a row of a block.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dsparse_blocks.dtypes import INT64, Array, Shape
from dsparse_blocks.ids import union, unravel
from dsparse_blocks.kernels.windows import find_neighbours, shift_sites
from dsparse_blocks.memory import shrink
from dsparse_blocks.window import Window

# Pairs are found and used in batches that stay in the second-level cache.
_BATCH_PAIRS = 1 << 15


class Pairs(NamedTuple):
    """For a run of output sites, compressed rows of (tap, place of the input site)."""

    rows: slice
    indptr: Array
    taps: Array
    sites: Array


def reached_sites(sites: Array, sizes: Shape, window: Window) -> Array:
    """The output sites that read any of `sites`."""
    outputs, shape = window.outputs(sizes), list(sizes)
    # A window is a product of its axes, so they go one at a time: shrinking ones first, which
    # keeps ids within the larger of the two images.
    for axis in sorted(range(len(sizes)), key=lambda axis: (outputs[axis] > sizes[axis], -axis)):
        step = math.prod(shape[axis + 1 :])
        lines = sites // step
        outer = lines // shape[axis]
        positions = lines - outer * shape[axis]
        bases = sites + (outer * outputs[axis] - lines) * step
        del lines, outer
        shifted = partial(_shifted, bases, positions, window, axis, outputs[axis], step)
        sites = _union_of(shifted, range(window.kernel[axis]))
        shape[axis] = outputs[axis]
    return sites


def _shifted(
    bases: Array, positions: Array, window: Window, axis: int, outputs: int, step: int, tap: int
) -> Array:
    out = np.empty(len(bases), INT64)
    offset, stride = -window.offset(axis, tap), window.stride[axis]
    return shrink(out, shift_sites(bases, positions, offset, stride, outputs, step, out))


def _union_of(stream: Callable[[int], Array], taps: range) -> Array:
    """By halves, so that few streams are held at once."""
    if len(taps) == 1:
        return stream(taps[0])
    middle = len(taps) // 2
    return union([_union_of(stream, taps[:middle]), _union_of(stream, taps[middle:])])


def neighbours(sites: Array, targets: Array, sizes: Shape, window: Window) -> Iterator[Pairs]:
    """The pairs of all `targets`, in batches. Each batch overwrites the one before."""
    geometry = np.array([sizes, window.outputs(sizes), window.stride], INT64)
    run = window.kernel[-1] if window.dilation[-1] == 1 else 1
    firsts = np.stack(unravel(np.arange(0, window.taps, run), window.kernel), axis=1)
    offsets = firsts * np.array(window.dilation) - [low for low, _ in window.padding]
    cursors, lines = np.zeros((2, len(offsets)), INT64)
    room = min(_BATCH_PAIRS, len(targets) * window.taps) + window.taps
    indptr, taps, places = np.empty((3, room + 1), INT64)
    done = 0
    while done < len(targets):
        rows = find_neighbours(
            sites, targets[done:], geometry, offsets, run, cursors, lines, indptr, taps, places
        )
        pairs = indptr[rows]
        yield Pairs(slice(done, done + rows), indptr[: rows + 1], taps[:pairs], places[:pairs])
        done += rows
