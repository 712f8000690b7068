"""Images under a sliding window: tiles with exact halos, and estimates of the outputs reached."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from dsparse.model.grid import Grid
from dsparse.model.sample import Sample
from dsparse.model.statistics import SiteBoxes
from dsparse.plan.costs import SORT_ENTRY, Operand
from dsparse_blocks.core.dtypes import INT64, Array
from dsparse_blocks.windows.window import Window


def _halo_spans(window: Window, axis: int, size: int, cuts: Sequence[int]) -> Array:
    spans = [window.clip(axis, size, span)[0] for span in itertools.pairwise(cuts)]
    return np.array(spans, INT64)


def _centred_outputs(window: Window, axis: int, outputs: int, inputs: Array) -> Array:
    """The first output whose window is centred at or after each input."""
    centre = window.offset(axis, 0) + (window.extents[axis] - 1) // 2
    return np.asarray((-((centre - inputs) // window.stride[axis])).clip(0, outputs))


def image_operand(x: Grid, window: Window, channel_axis: int | None, rescan: float = 0) -> Operand:
    """`x` for a job whose first axes are the image and the output positions."""
    sizes = x.shape[1:-1]
    is_stored_so = x.order[-1] == len(x.shape) - 1 or x.shape[-1] == 1
    operand = Operand(
        x,
        (*range(len(sizes) + 1), channel_axis),
        rescan,
        0 if is_stored_so else x.entries * SORT_ENTRY,
    )
    for axis, (size, outputs) in enumerate(zip(sizes, window.outputs(sizes), strict=True)):
        operand.reads[axis + 1] = partial(_halo_spans, window, axis, size)
        inner = _centred_outputs(window, axis, outputs, np.array(x.cuts[axis + 1][1:-1], INT64))
        operand.matching[axis + 1] = tuple(sorted({0, *inner.tolist(), outputs}))
    return operand


def output_sample(x: Grid, window: Window) -> Sample:
    """Where among (image, *output positions, channel) the entries of `x` are felt."""
    points = x.sample.points.copy()
    for axis, outputs in enumerate(window.outputs(x.shape[1:-1])):
        points[axis + 1] = _centred_outputs(window, axis, outputs - 1, points[axis + 1])
    return Sample(points, x.sample.weights)


def reached_count(sites: float, inputs: float, outputs: float, window: Window) -> float:
    """The outputs that read any of `sites`, were those spread at random over `inputs`."""
    miss = (1 - min(sites / max(inputs, 1), 1)) ** window.taps
    spread = sites * window.taps / math.prod(window.stride)
    return min(spread, outputs * (1 - miss) if miss < 0.99 else outputs)


def widened_site_boxes(x: Grid, window: Window) -> SiteBoxes:
    """The spots that `x` is known to lie in, or its sites if those reach less, after the window.

    Where padding meets a background there is a rim, which widens likewise.
    """
    axes = len(window.kernel)
    sites = SiteBoxes(x.entries / x.row_length, (1,) * axes, (0,) * axes)
    known = (
        x.statistics.site_boxes
        if x.statistics.site_boxes and len(x.statistics.site_boxes.extents) == axes
        else sites
    )
    ends = zip(known.border, window.padding, window.stride, strict=True)
    border = tuple(
        -(-(own + max(pads)) // stride) if x.statistics.has_fill else 0
        for own, pads, stride in ends
    )

    def widened(site_boxes: SiteBoxes) -> SiteBoxes:
        spans = zip(site_boxes.extents, window.extents, window.stride, strict=True)
        return SiteBoxes(
            site_boxes.boxes, tuple(-(-(own + n - 1) // step) for own, n, step in spans), border
        )

    return min(widened(known), widened(sites), key=lambda own: own.boxes * math.prod(own.extents))
