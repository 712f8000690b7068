"""How many non-zeros lie in each bin of a picture. No cost here grows with the shape."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.cells import fill_array
from dsparse_blocks.core.dtypes import INT64, Array, Shape
from dsparse_blocks.core.export import count_nonzero, entries


class Bins(NamedTuple):
    """One side of the picture: `number` bins of `width` indices on `axis`; one bin if None."""

    axis: int | None
    width: int
    number: int


class Histogram(NamedTuple):
    ids: Array  # of the occupied bins, in C order
    counts: Array  # floats, since a fill can cover more than 2**63 cells
    nnz: int


def histogram(block: Block, origin: Shape, sides: Sequence[Bins]) -> Histogram:
    """Bin a block whose first cell is at `origin`. Axes that no side names are summed over."""
    coords, values = entries(block)
    ids = np.zeros(len(values), INT64)
    for axis, width, count in sides:
        if axis is not None:
            ids *= count
            ids += np.add(coords[axis], origin[axis], dtype=INT64) // width
    size = math.prod(side.number for side in sides)
    if block.fill is None:
        counts = np.bincount(ids, minlength=size).astype(float)
    else:
        covered = np.broadcast_to(block.fill, block.shape)[tuple(coords)] if len(values) else values
        changes = (values != 0).astype(float) - (covered != 0)
        counts = _fill_counts(block, origin, sides).ravel() + np.bincount(ids, changes, size)
    occupied = np.flatnonzero(counts > 0)
    return Histogram(occupied, counts[occupied], count_nonzero(block))


def _fill_counts(block: Block, origin: Shape, sides: Sequence[Bins]) -> Array:
    """How many cells of each bin have a non-zero fill: a product of one factor per axis."""
    fill = fill_array(block)
    nonzero_before = np.append(0, np.cumsum(fill.ravel() != 0))

    def cells(axis: int, edges: Array) -> Array:
        inside = edges.clip(0, block.shape[axis])
        return np.diff(nonzero_before[inside] if fill.shape[axis] > 1 else inside).astype(float)

    shown = [side.axis for side in sides]
    summed = [axis for axis in range(block.ndim) if axis not in shown]
    counts = np.array(math.prod(cells(a, np.array([0, block.shape[a]]))[0] for a in summed), float)
    for axis, width, count in sides:
        if axis is not None:
            starts = np.arange(count) * width - origin[axis]
            counts = np.multiply.outer(counts, cells(axis, np.append(starts, block.shape[axis])))
    return counts


def add_histograms(terms: Sequence[Histogram]) -> Histogram:
    ids = np.concatenate([term.ids for term in terms])
    counts = np.bincount(ids, np.concatenate([term.counts for term in terms]))
    occupied = np.flatnonzero(counts)
    return Histogram(occupied, counts[occupied], sum(term.nnz for term in terms))
