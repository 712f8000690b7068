"""Images under a sliding window: tiles with exact halos, and estimates of the outputs reached."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from dsparse.model.grid import Grid
from dsparse.model.node import Node, possible_fill_axes
from dsparse.model.sample import Sample
from dsparse.model.statistics import SiteBoxes
from dsparse.plan.costs import SORT_ENTRY, Operand, Split
from dsparse_blocks.core.dtypes import INT64, Array
from dsparse_blocks.windows.window import Window


def halo_spans(window: Window, axis: int, size: int, cuts: Sequence[int]) -> Array:
    spans = [window.clip(axis, size, span)[0] for span in itertools.pairwise(cuts)]
    return np.array(spans, INT64)


def _centred_outputs(window: Window, axis: int, outputs: int, inputs: Array) -> Array:
    """The first output whose window is centred at or after each input."""
    centre = window.offset(axis, 0) + (window.extents[axis] - 1) // 2
    return np.asarray((-((centre - inputs) // window.stride[axis])).clip(0, outputs))


def image_operand(x: Grid, window: Window, channel_axis: int | None, rescan: float = 0) -> Operand:
    """`x` for a job whose first axes are the image and the output positions."""
    sizes = x.shape[1:-1]
    is_channels_last = x.order[-1] == len(x.shape) - 1 or x.shape[-1] == 1
    prepare = 0 if is_channels_last else x.entries * SORT_ENTRY
    operand = Operand(x, (*range(len(sizes) + 1), channel_axis), rescan, prepare)
    for axis, (size, outputs) in enumerate(zip(sizes, window.outputs(sizes), strict=True)):
        operand.reads[axis + 1] = partial(halo_spans, window, axis, size)
        inner = _centred_outputs(window, axis, outputs, np.array(x.cuts[axis + 1][1:-1], INT64))
        operand.matching[axis + 1] = tuple(sorted({0, *inner.tolist(), outputs}))
    return operand


def image_splits(spatial_axes: int) -> dict[str, Split]:
    """The ways to cut a job of images: between them, or also along their first `spatial_axes`."""
    space = tuple(range(1, spatial_axes + 1))
    return {"batch": Split(((0,),), ((0,),)), "space": Split(((0, *space),), (space,))}


def output_sample(x: Grid, window: Window) -> Sample:
    """The sample of `x`, mapped to the (image, *output positions, channel) that it affects."""
    points = x.sample.points.copy()
    for axis, outputs in enumerate(window.outputs(x.shape[1:-1])):
        points[axis + 1] = _centred_outputs(window, axis, outputs - 1, points[axis + 1])
    return Sample(points, x.sample.weights)


def reached_count(sites: float, inputs: float, outputs: float, window: Window) -> float:
    """How many `outputs` read an active site, if `sites` are spread at random over `inputs`."""
    miss = (1 - min(sites / max(inputs, 1), 1)) ** window.taps
    spread = sites * window.taps / math.prod(window.stride)
    return min(spread, outputs * (1 - miss) if miss < 0.99 else outputs)


def widened_site_boxes(x: Grid, window: Window) -> SiteBoxes:
    """The site boxes of `x` after the window, or its widened sites if those cover less.

    Where padding meets a non-zero fill, the outputs form a border, which widens likewise.
    """
    axes = len(window.kernel)
    sites = SiteBoxes(x.entries / x.row_length, (1,) * axes, (0,) * axes)
    known = x.statistics.site_boxes
    if not known or len(known.extents) != axes:
        known = sites
    border = tuple(
        -(-(width + max(pads)) // stride) if x.statistics.has_fill else 0
        for width, pads, stride in zip(known.border, window.padding, window.stride, strict=True)
    )

    def widened(site_boxes: SiteBoxes) -> SiteBoxes:
        spans = zip(site_boxes.extents, window.extents, window.stride, strict=True)
        extents = tuple(-(-(extent + reach - 1) // stride) for extent, reach, stride in spans)
        return SiteBoxes(site_boxes.boxes, extents, border)

    return min(map(widened, (known, sites)), key=lambda b: b.boxes * math.prod(b.extents))


def has_spatial_fill(x: Node) -> bool:
    """Whether planned images may have a fill that varies along another axis than the channels."""
    return x.planned.has_unstored_fill and bool(possible_fill_axes(x) - {len(x.shape) - 1})
