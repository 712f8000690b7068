"""The bound on an image's sites, carried through upsampling, padding and joining.

Without it the next convolution would take the sites to be scattered, and along a network's decoder
its estimate would grow with every layer.
"""

import math
from collections.abc import Sequence

from dsparse.model.grid import Grid
from dsparse.model.statistics import SiteBoxes
from dsparse_blocks.core.dtypes import Array, Shape


def _spatial_axes(grid: Grid) -> Shape:
    """Windows store their results channels-last, but a single channel before the last axis."""
    order = grid.order
    return (*order[1:-2], order[-1]) if grid.shape[order[-2]] == 1 else order[1:-1]


def image_boxes(grid: Grid) -> SiteBoxes | None:
    """The grid's site boxes, if it is a batch of images."""
    known = grid.statistics.site_boxes
    return known if known and len(known.extents) == len(grid.shape) - 2 else None


def taken_boxes(grid: Grid, axis: int, picks: Array) -> SiteBoxes | None:
    """After `picks` along an axis. Ascending picks are taken to stretch it evenly."""
    if (known := image_boxes(grid)) is None or (picks[1:] < picks[:-1]).any():
        return None
    scale, axes = max(len(picks) / grid.shape[axis], 1), _spatial_axes(grid)
    if axis == grid.order[0]:
        return known._replace(boxes=known.boxes * scale)
    extents, border = (
        tuple(math.ceil(n * scale) if x == axis else n for x, n in zip(axes, lengths, strict=True))
        for lengths in (known.extents, known.border)
    )
    return SiteBoxes(known.boxes, extents, border)


def joined_boxes(grids: Sequence[Grid], axis: int) -> SiteBoxes | None:
    """After joining along an axis. Channels are taken to have their sites in common."""
    longest = max(grids, key=lambda grid: grid.shape[axis])
    if (known := image_boxes(longest)) is None:
        return None
    if axis in (axes := _spatial_axes(longest)):  # the other grids are a border
        others = [grid.shape[axis] for grid in grids if grid is not longest]
        if sum(others) >= longest.shape[axis]:
            return None
        pairs = zip(axes, known.border, strict=True)
        return known._replace(border=tuple(n + sum(others) * (x == axis) for x, n in pairs))
    each = [boxes for grid in grids if (boxes := image_boxes(grid))]
    if len(each) < len(grids):
        return None
    counts, extents, borders = zip(*each, strict=True)
    count = sum(counts) if axis == longest.order[0] else max(counts)
    widest = (tuple(map(max, zip(*lengths, strict=True))) for lengths in (extents, borders))
    return SiteBoxes(count, *widest)
