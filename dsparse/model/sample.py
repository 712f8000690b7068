"""Weighted points that stand for entries or work, and the cuts that share them out evenly."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dsparse_blocks.core.dtypes import INT64, Array
from dsparse_blocks.core.survey import low_discrepancy

POINTS, POINTS_PER_BLOCK, MAX_POINTS = 1024, 32, 1 << 17  # in the sample of a grid
_TOLERANCE = 1.5  # a span is cut again only when it holds this many fair shares of the weight
_SLACK = 1 / 64  # of a fair share, by which a cut may move to a rounder index
_POINTS_TO_TRUST = 8  # sampled points per task at which the sample and the prior weigh the same
_PRIMES = (1, 2, 3, 7, 11, 13, 17, 19)  # seeds of `low_discrepancy`, so that axes are uncorrelated


def sample_size(blocks: int) -> int:
    """More blocks need more cuts, and so more points."""
    return min(max(POINTS_PER_BLOCK * blocks, POINTS), MAX_POINTS)


def points_inside(boxes: Array) -> Array:
    """(ndim, n) points, one in each of the (n, ndim, 2) boxes, with no pattern among them."""
    points = np.empty(boxes.shape[1::-1], INT64)
    for axis in range(len(points)):
        low, high = boxes[:, axis].T
        fractions = low_discrepancy(len(boxes), _PRIMES[axis % len(_PRIMES)])
        points[axis] = np.minimum(low + (fractions * (high - low)).astype(INT64), high - 1)
    return points.clip(min=0)


class Sample:
    def __init__(self, points: Array, weights: Array) -> None:
        self.points = points  # (ndim, n) coordinates
        self.weights = weights  # how many entries, or how much work, each point stands for
        self._profiles: dict[int, tuple[Array, Array]] = {}

    @cached_property
    def total(self) -> float:
        return float(self.weights.sum())

    def profile(self, axis: int) -> tuple[Array, Array]:
        """Ascending positions along an axis, and the share of the weight that lies before each."""
        if axis not in self._profiles:
            ascending = np.argsort(self.points[axis])
            positions, weights = self.points[axis, ascending], self.weights[ascending]
            before = np.append(0, np.cumsum(weights))
            middles = before[1:] - weights / 2
            # Points on one index are spread across it, so that a cut snaps to its nearer side.
            low = before[np.searchsorted(positions, positions, "left")]
            high = before[np.searchsorted(positions, positions, "right")]
            within = (middles - low) / np.maximum(high - low, 1e-300)
            self._profiles[axis] = positions + within, middles / before[-1]
        return self._profiles[axis]

    def cells(self, cuts: Sequence[Sequence[int] | None]) -> Array:
        """(ndim, n): the grid cell of each point. An axis with None counts as uncut."""
        cells = np.zeros(self.points.shape, INT64)
        for axis, axis_cuts in enumerate(cuts):
            if axis_cuts is not None and len(axis_cuts) > 2:
                cells[axis] = np.searchsorted(axis_cuts[1:-1], self.points[axis], "right")
        return cells

    def heaviest_share(self, cuts: Sequence[Sequence[int] | None]) -> float:
        """The share of the weight in the heaviest grid cell, less what chance would explain."""
        count = math.prod(len(axis_cuts) - 1 for axis_cuts in cuts if axis_cuts is not None)
        if count == 1 or len(self.weights) < 2:
            return 1
        ids = np.zeros(len(self.weights), INT64)
        for axis_cuts, cells in zip(cuts, self.cells(cuts), strict=True):
            if axis_cuts is not None:
                ids = ids * (len(axis_cuts) - 1) + cells  # overflow is harmless
        if count > 4 * POINTS:
            ids = np.unique(ids, return_inverse=True)[1]
        shares = self.weights / self.total
        sums, squares = np.bincount(ids, shares), np.bincount(ids, shares**2)
        # The chance that two points share a cell shows crowding even among more cells than points.
        collision = (sums @ sums - squares.sum()) / max(1 - squares.sum(), 1e-12)
        return float(max(1 / count, collision, (sums - np.sqrt(squares) * 1.5).max()))


def refine(sample: Sample, axis: int, cuts: Sequence[int], pieces: float) -> tuple[int, ...]:
    """`cuts` with its heavy spans cut further, to about 1 / pieces of the weight each."""
    size = cuts[-1]
    if pieces <= 1 or size < 2 or not len(sample.weights):
        return tuple(cuts)
    positions, shares = sample.profile(axis)
    # The data extends beyond the sample's outermost points, by about one mean gap.
    gap = (positions[-1] - positions[0]) / len(positions)
    start, stop = max(positions[0] - gap, 0), min(positions[-1] + gap, size)
    positions = np.concatenate([[start], positions, [stop]])
    shares = np.concatenate([[0], shares, [1]])
    marks = np.interp(cuts, positions, shares)
    marks[0], marks[-1] = 0, 1
    needed = np.diff(marks) * pieces
    heavy = np.flatnonzero(needed >= _TOLERANCE)
    if not len(heavy):
        return tuple(cuts)
    targets = [np.linspace(marks[i], marks[i + 1], round(needed[i]) + 1)[1:-1] for i in heavy]
    windows = np.concatenate(targets)[:, None] + np.array([-_SLACK, _SLACK]) / pieces
    bounds = np.rint(np.interp(windows, shares, positions)).astype(INT64).clip(0, size)
    return tuple(sorted({*cuts, *(_roundest(low, high) for low, high in bounds.tolist())}))


def _roundest(low: int, high: int) -> int:
    """The multiple of the highest power of two in (low, high], or `high` if they are equal.

    Like data then gets equal cuts, so a loop whose result is its next input settles on one plan.
    """
    bits = max((low ^ high).bit_length() - 1, 0)
    return high >> bits << bits


def balanced_cuts(
    sample: Sample, cuts: Sequence[Sequence[int]], axes: Sequence[int], pieces: float
) -> list[tuple[int, ...]]:
    """`cuts` refined into about `pieces` grid cells of equal weight, trying `axes` in order."""
    refined = [tuple(axis_cuts) for axis_cuts in cuts]
    axes = [axis for axis in axes if cuts[axis][-1] > 1]
    for axis in axes:
        # Grid cells that the other axes already make count towards the pieces.
        others = [refined[a] if a in axes and a != axis else None for a in range(len(cuts))]
        refined[axis] = refine(sample, axis, refined[axis], pieces * sample.heaviest_share(others))
    return refined


def work_shares(
    work: Sample,
    cuts: Sequence[Sequence[int]],
    cells: Sequence[tuple[int, ...]],
    priors: Sequence[float],
) -> list[float]:
    """Each grid cell's share of the work: by the sample if it is large enough, else by `priors`."""
    prior = np.array(priors, float) + 1e-30
    counts = [len(axis_cuts) - 1 for axis_cuts in cuts]
    # Ids may overflow, which at worst moves some weight to another grid cell.
    strides = np.cumprod([1, *counts[:0:-1]])[::-1]
    ids, sampled = np.array(cells, INT64) @ strides, strides @ work.cells(cuts)
    ascending = np.argsort(ids)
    places = ascending.take(np.searchsorted(ids[ascending], sampled), mode="clip")
    seen = np.bincount(places, work.weights * (ids[places] == sampled), len(cells))
    trust = len(work.weights) / (len(work.weights) + _POINTS_TO_TRUST * len(cells)) * seen.any()
    shares = trust * seen / max(seen.sum(), 1e-30) + (1 - trust) * prior / prior.sum()
    return [float(share) for share in shares]
