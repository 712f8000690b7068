"""Convolution at stride 1 of listed sites, whose outputs are found by a merge as they are made."""

import math

import numpy as np

from dsparse_blocks.core.dtypes import (
    INT64,
    MAX_EXTENT,
    Array,
    DType,
    Shape,
    as_operand,
    index_dtype,
)
from dsparse_blocks.core.memory import allocate
from dsparse_blocks.core.threads import even_spans, map_spans, span_count
from dsparse_blocks.kernels.windows.scatter import CACHED_SITES, merge_runs, reframe, scatter_sites
from dsparse_blocks.windows.panels import Operands
from dsparse_blocks.windows.sites import run_length
from dsparse_blocks.windows.window import Window

_MAX_STREAMS = 9  # the most shifted copies of the sites that `merge_runs` merges quickly
_WHAT = "A block of a convolution"


def _padded(sizes: Shape, window: Window) -> Shape:
    return tuple([size + sum(pads) for size, pads in zip(sizes, window.padding, strict=True)])


def can_scatter(images: int, sizes: Shape, window: Window) -> bool:
    """Whether `scatter` applies, and its merge has few enough streams to be quick."""
    fits_an_id = images * math.prod(_padded(sizes, window)) <= MAX_EXTENT // 2
    is_plain = max(window.stride) == 1 and fits_an_id
    return is_plain and window.taps // run_length(window) <= _MAX_STREAMS


def _run_offsets(padded: Shape, window: Window) -> Array:
    """For each run of taps, how far the last site that it reads is from the output, in ids."""
    offsets, run = [0], run_length(window)
    for size, taps, step in zip(padded, window.kernel, window.dilation, strict=True):
        offsets = [offset * size + tap * step for offset in offsets for tap in range(taps)]
    return np.array(offsets[run - 1 :: run], INT64)


def scatter(
    sites: Array,
    sizes: Shape,
    window: Window,
    operands: Operands,
    filters: int,
    dtype: DType,
) -> tuple[Array, Array, list[tuple[int, bool]]]:
    """The output sites, their values, and what `scatter_sites` returns for each span of them."""
    features, panels, padded = operands[0], operands[1:], _padded(sizes, window)
    run, offsets = run_length(window), _run_offsets(padded, window)
    lows = [low for low, _ in window.padding]
    padded_ids, unused = np.empty((2, len(sites) + 1), INT64)
    reframe(sites, np.array([sizes, padded, lows], INT64), padded_ids, unused)
    padded_ids, frames = (
        padded_ids[:-1],
        np.array([padded, window.outputs(sizes), [0] * len(sizes)]),
    )

    def find(first: int, stop: int) -> tuple[slice, Array, Array, Array]:
        """The outputs whose ids lie from that of site `first` up to that of site `stop`."""
        is_last = stop == len(sites)
        low, high = padded_ids[first] if first else 0, MAX_EXTENT if is_last else padded_ids[stop]
        read = slice(first, stop if is_last else padded_ids.searchsorted(high + offsets[-1]))
        max_ids = (read.stop - first) * window.taps
        firsts = allocate((len(offsets), read.stop - first), index_dtype(max_ids), _WHAT)
        heads, cursors = np.empty((2, len(offsets)), INT64)
        ids = allocate(max_ids + 1, INT64, _WHAT)
        count = merge_runs(padded_ids[read], offsets, run, heads, cursors, ids, firsts)
        start, end = ids[:count].searchsorted((low, high))
        places = np.empty(count, firsts.dtype)
        places[:start] = places[end:] = -1
        # In place: no id is written before it has been read.
        kept = reframe(ids[start:end], frames, ids, places[start:end])
        return read, firsts, places, ids[:kept]

    nanoseconds = len(sites) * window.taps * (4 + features.shape[1] * filters / 32)
    found = map_spans(find, even_spans(len(sites), min(span_count(nanoseconds / 2), len(sites))))
    starts = np.cumsum([0, *(len(ids) for *_, ids in found)]).tolist()
    reached = allocate(starts[-1], INT64, _WHAT)
    out = allocate((starts[-1] + len(found), filters), dtype, _WHAT)

    def add(span: int, following: int) -> tuple[int, bool]:
        read, firsts, places, reached[starts[span] : starts[following]] = found[span]
        rows = as_operand(out)[starts[span] : starts[-1] + following]  # ending in its own spare
        work = np.empty((2, CACHED_SITES), INT64)
        return scatter_sites(firsts, places, features[read], *panels, work, rows)

    return reached, out[: starts[-1]], map_spans(add, even_spans(len(found), len(found)))
