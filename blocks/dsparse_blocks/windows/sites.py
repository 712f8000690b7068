"""Which outputs of a window read an active site, and which active sites each of them reads.

Images here are channels-last, (N, *sizes, C), so that a site is a row of a block.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dsparse_blocks.core.dtypes import INT64, Array, Shape
from dsparse_blocks.core.ids import union, unravel
from dsparse_blocks.core.memory import shrink
from dsparse_blocks.kernels.windows.gather import find_neighbours, shift_sites
from dsparse_blocks.windows.window import Window

# Pairs are found and used in batches that stay in the second-level cache.
_BATCH_PAIRS = 1 << 15


class Pairs(NamedTuple):
    """For a run of output sites, compressed rows of (tap, index of the input site)."""

    rows: slice
    indptr: Array
    taps: Array
    sites: Array


def reached_sites(sites: Array, sizes: Shape, window: Window) -> Array:
    """The output sites that read any of `sites`."""
    outputs, shape = window.outputs(sizes), list(sizes)
    # A window is a product of its axes, so axes go one at a time. Taking shrinking axes first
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


def read_sites(targets: Array, sizes: Shape, window: Window) -> Array:
    """The input sites that any of the output sites `targets` reads."""
    shape = list(outputs := window.outputs(sizes))
    for axis in sorted(range(len(sizes)), key=lambda axis: sizes[axis] > outputs[axis]):
        step = math.prod(shape[axis + 1 :])
        lines, inner = np.divmod(targets, step, dtype=INT64)
        outer, positions = np.divmod(lines, shape[axis])
        bases = outer * (sizes[axis] * step) + inner
        read = partial(_read_by_tap, bases, positions, window, axis, sizes[axis], step)
        targets = _union_of(read, range(window.kernel[axis]))
        shape[axis] = sizes[axis]
    return targets


def _read_by_tap(
    bases: Array, positions: Array, window: Window, axis: int, size: int, step: int, tap: int
) -> Array:
    reads = positions * window.stride[axis] + window.offset(axis, tap)
    is_real = (reads >= 0) & (reads < size)
    return np.asarray(bases[is_real] + reads[is_real] * step)


def _union_of(stream: Callable[[int], Array], taps: range) -> Array:
    """The union of stream(tap) over `taps`, merged by halves so that few are held at once."""
    if len(taps) == 1:
        return stream(taps[0])
    middle = len(taps) // 2
    return union([_union_of(stream, taps[:middle]), _union_of(stream, taps[middle:])])


def run_length(window: Window) -> int:
    """How many consecutive taps read neighbouring sites."""
    return window.kernel[-1] if window.dilation[-1] == 1 else 1


def neighbours(sites: Array, targets: Array, sizes: Shape, window: Window) -> Iterator[Pairs]:
    """The pairs of all `targets`, in batches. Each batch overwrites the one before."""
    geometry = np.array([sizes, window.outputs(sizes), window.stride], INT64)
    run = run_length(window)
    firsts = np.stack(unravel(np.arange(0, window.taps, run), window.kernel), axis=1)
    offsets = firsts * np.array(window.dilation) - [low for low, _ in window.padding]
    cursors, lines = np.zeros((2, len(offsets)), INT64)
    room = min(_BATCH_PAIRS, len(targets) * window.taps) + window.taps
    indptr, taps, sources = np.empty((3, room + 1), INT64)
    done = 0
    while done < len(targets):
        rows = find_neighbours(
            sites, targets[done:], geometry, offsets, run, cursors, lines, indptr, taps, sources
        )
        pairs = indptr[rows]
        yield Pairs(slice(done, done + rows), indptr[: rows + 1], taps[:pairs], sources[:pairs])
        done += rows
