"""How many multiplications a product takes, how many entries it gives, and where they lie.

`ProductEstimate` uses the best evidence that is worth its time: a bound from the counts, a
weighted sample of the multiplications A[i, k] * B[k, j], or the growth of a mesh's powers.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dsparse.model.grid import Grid
from dsparse.model.sample import Sample
from dsparse.run.query import query_blocks
from dsparse_blocks.core.dtypes import INT64, Array, Shape
from dsparse_blocks.core.formats import DENSE_FROM
from dsparse_blocks.core.survey import (
    Lines,
    count_lines,
    sample_lines,
    scattered,
    sketch,
    stores_cells,
    strata,
)
from dsparse_blocks.products.matmul import BLAS_SHARE

Axes = tuple[int | None, ...]

# Looking into each block is not worth its time beyond this many.
_MAX_PROBED_PARTS, _MAX_SKETCHED_PARTS = 64, 1024

# Multiplications whose cell is examined, and the most entries of A's row looked up for each.
_EXAMINED, _LOOKUPS = 128, 96

# B's sampled entries are counted in bins of this many, to see how they crowd along the inner axis.
_BIN = 16


# A product with at most this many entries for each multiplication is taken to be a mesh's. Its
# dimension is set a little high, since small reaches grow more slowly than large ones.
_MEETING, _SPARE_DIMENSION = 0.7, 0.4


# Up to this many multiplications for certain, estimating them would take longer than they do.
_FEW_PRODUCTS = 1 << 17

_UNEXAMINED_PRODUCTS = 1 << 12  # which take less time than seeing how they meet


class _Sampled(NamedTuple):
    products: float
    entries: float
    work: Sample  # over the job's axes
    basis: str


class ProductEstimate:
    """Of a @ b, which has `shape`. The job's axes are the result's, and then the inner one."""

    def __init__(self, a: Grid, b: Grid, shape: Shape) -> None:
        self._sides, self._is_sparse = (a, b), not (is_dense(a) or is_dense(b))
        self.axes = a_axes, b_axes = _job_axes(a.shape, b.shape, shape)
        self.sizes = sizes = (*shape, a.shape[-1])
        # No entry meets more than a full line of the other side.
        a_lines = math.prod(sizes[x] for x in a_axes[:-1] if x is not None and x not in b_axes)
        b_lines = math.prod(sizes[x] for x in b_axes if x is not None and x not in a_axes)
        self.products: float = min(
            a.entries * min(b_lines, b.entries), b.entries * min(a_lines, a.entries)
        )
        self.entries: float = min(self.products, math.prod(shape))
        self.basis = "at most"
        self.mesh_dimension: float | None = None
        if self._is_sparse and self.products > _FEW_PRODUCTS:
            self.products, self.entries, _, self.basis = self._sampled
        if self.basis == "sampled":
            longer = max(a.entries, b.entries)
            self.mesh_dimension = mesh_dimension(self.entries, self.products, longer)
        elif (like_mesh := _mesh_entries(a, b)) < self.entries:
            self.entries, self.basis = like_mesh, "as for a mesh"
            self.mesh_dimension = max(side.statistics.mesh_dimension or 0 for side in (a, b))

    def work(self) -> Sample:
        """Where along the job's axes the multiplications lie."""
        return self._sampled.work

    @cached_property
    def _sampled(self) -> _Sampled:
        a, b = (side.best_known for side in self._sides)
        if self._is_sparse and can_probe(a) and can_probe(b):
            return _probed(a, b)
        return _from_counts(a, self.axes[0], b, self.axes[1], self.sizes, self._is_sparse)


def can_probe(grid: Grid, most_parts: int = _MAX_PROBED_PARTS) -> bool:
    """Whether a grid is a matrix whose blocks exist, here or on workers, and can be looked into."""
    parts = grid.joined.parts.values()
    return (
        len(grid.shape) == 2
        and len(parts) <= most_parts
        and all(p.source.value is not None or p.source.future is not None for p in parts)
    )


def _lines(grid: Grid, axis: int, ids: Array, most: int) -> Lines:
    origins = grid.boxes[:, :, 0]
    found = query_blocks(
        [*grid.parts.values()],
        sample_lines,
        [(axis, ids - origin[axis], most) for origin in origins],
    )
    moved = [
        (own.line, own.position + origin[1 - axis], own.weight)
        for own, origin in zip(found, origins, strict=True)
    ]
    return Lines(*map(np.concatenate, zip(*moved, strict=True)))


def _probed(a: Grid, b: Grid) -> _Sampled:
    """From the matrices themselves. The job's axes are (i, j, k).

    A cell that gets m multiplications is met by m of them, so the entries are the sum of 1 / m
    over all multiplications; m is counted for a few.
    """
    a, b = a.joined, b.joined
    (rows, inner), weights = a.sample.points, a.sample.weights
    met = _lines(b, 0, inner, 1)
    points = np.stack([rows[met.line], met.position, inner[met.line]])
    work = Sample(points, weights[met.line] * met.weight)
    if not work.total:
        return _Sampled(0, 0, Sample(np.stack([rows, 0 * rows, inner]), weights), "sampled")

    # Finding rows of A that is stored by columns takes a pass, which a small result does not merit.
    most = min(work.total, a.shape[0] * b.shape[1])
    if work.total <= _UNEXAMINED_PRODUCTS or (a.order == (1, 0) and most <= a.entries):
        return _Sampled(work.total, most, work, "at most")

    picks = np.searchsorted(np.cumsum(work.weights), strata(_EXAMINED) * work.total)
    i, j, k = points[:, picks.clip(max=len(work.weights) - 1)]
    row = _lines(a, 0, i, _LOOKUPS)
    cells = np.stack([row.position, j[row.line]])
    stored = query_blocks(
        [*b.parts.values()], stores_cells, [(cells - origin,) for origin in b.boxes[:, :, :1]]
    )
    others = np.logical_or.reduce(stored) & (row.position != k[row.line])
    meetings = 1 + np.bincount(row.line, row.weight * others, _EXAMINED)
    entries = min(work.total * float(np.mean(1 / meetings)), most)
    return _Sampled(work.total, entries, work, "sampled")


def certain_entries(a: Grid, b: Grid) -> float:
    """Cells that certainly get a multiplication: a column of A times the matching row of B."""
    a, b = a.joined, b.joined
    inner = np.unique(np.append(a.sample.points[1], b.sample.points[0]))
    left, right = (
        np.sum(
            query_blocks(
                [*side.parts.values()],
                count_lines,
                [(axis, inner - first) for first in side.boxes[:, axis, 0]],
            ),
            axis=0,
        )
        for side, axis in ((a, 1), (b, 0))
    )
    return float((left * right).max(initial=0))


def _from_counts(
    a: Grid, a_axes: Axes, b: Grid, b_axes: Axes, shape: Shape, sketched: bool
) -> _Sampled:
    """From counts and sampled coordinates alone. The job's last axis is the inner one."""
    inner = len(shape) - 1
    ours, theirs = a.sample, b.sample
    k = ours.points[a_axes.index(inner)]
    shared = math.prod(shape[axis] for axis in b_axes[:-2] if axis is not None and axis in a_axes)
    if b.entries >= math.prod(b.shape):
        lengths = np.full(len(k), b.entries / shape[inner])
        partners = (scattered(len(k), 2) * len(theirs.weights)).astype(INT64)
    else:
        lengths, partners = _rows_around(k, theirs.points[b_axes.index(inner)], theirs.weights)
    lengths = np.maximum(lengths / shared, b.row_length)

    points = np.zeros((len(shape), len(k)), INT64)
    for axes, own in ((b_axes, theirs.points[:, partners]), (a_axes, ours.points)):
        for axis, coordinates in zip(axes, own, strict=True):
            if axis is not None:
                points[axis] = coordinates
    columns = math.prod(shape[axis] for axis in b_axes if axis is not None and axis not in a_axes)
    work = Sample(points, ours.weights * lengths.clip(max=columns))
    if sketched:
        work = Sample(points, work.weights * (_sketched_products(a, b, work.total) / work.total))
    rows = min(math.prod(a.shape[:-1]), a.entries / a.row_length)
    entries = min(work.total, rows * min(columns, b.entries))  # as if products seldom met
    return _Sampled(work.total, entries, work, "from counts; fewer if products meet")


def _rows_around(k: Array, rows: Array, weights: Array) -> tuple[Array, Array]:
    """From a sample of a matrix: how long its rows are around each `k`, and a point from there."""
    ascending = np.argsort(rows)
    ks, before = rows[ascending], np.append(0, np.cumsum(weights[ascending]))
    low = (np.searchsorted(ks, k) - _BIN // 2).clip(0, max(len(ks) - _BIN, 0))
    high = np.maximum(low + _BIN, np.searchsorted(ks, k, "right")).clip(max=len(ks))
    low, high = np.searchsorted(ks, ks[low]), np.searchsorted(ks, ks[high - 1], "right")
    span = (ks[high - 1] - ks[low]) * (1 + 1 / np.maximum(high - low - 1, 1)) + 1.0
    partners = ascending[low + (scattered(len(k), 2) * (high - low)).astype(INT64)]
    return (before[high] - before[low]) / span, partners


def _sketched_products(a: Grid, b: Grid, guess: float) -> float:
    """The multiplications by count sketches, which see the few long lines that a sample misses."""
    if not all(
        side.statistics.sketch is not None or can_probe(side, _MAX_SKETCHED_PARTS)
        for side in (a, b)
    ):
        return guess
    columns, rows = _sketch_of(a.joined)[1].astype(float), _sketch_of(b.joined)[0].astype(float)
    found = float(columns @ rows)
    error = math.sqrt((columns @ columns) * (rows @ rows) / len(rows))
    return found if found > 4 * error else min(guess, max(found, 0) + 3 * error + 1)


def _sketch_of(grid: Grid) -> Array:
    if grid.statistics.sketch is not None:
        return grid.statistics.sketch
    origins = [(tuple(origin),) for origin in grid.boxes[:, :, 0].tolist()]
    return np.asarray(np.sum(query_blocks([*grid.parts.values()], sketch, origins), axis=0))


def mesh_dimension(entries: float, products: float, longer: float) -> float | None:
    """From a product and its longer operand's entries: doubling a reach multiplies them by 2^d."""
    if entries > _MEETING * products or not longer:
        return None
    return math.log2(max(entries / longer, 1)) + _SPARE_DIMENSION


def _mesh_entries(a: Grid, b: Grid) -> float:
    """The entries of a product of powers of a mesh, in which the operands' reaches add up."""
    known = [
        side.statistics.mesh_dimension
        for side in (a, b)
        if side.statistics.mesh_dimension is not None
    ]
    # One side may be the mesh itself, of which nothing is known but that it is the shorter.
    if (
        a.shape != b.shape
        or max(a, b, key=lambda side: side.entries).statistics.mesh_dimension is None
    ):
        return math.inf
    longer, shorter = max(a.entries, b.entries), min(a.entries, b.entries)
    return float(longer * (1 + (shorter / longer) ** (1 / max(known))) ** max(known))


def rough_product(
    a: float, a_cells: int, b: float, b_cells: int, shared: int, cells: int | None = None
) -> tuple[float, float]:
    """The work and the entries of a product, from its sides' entries alone: enough to order some.

    `shared` is the size of the axes that both span, and `cells` the result's, if not a matrix's.
    """
    shared = max(shared, 1)
    products = a * b / max(min(shared, max(a, b)), 1)
    entries = min(products, a_cells * b_cells // shared**2 if cells is None else cells)
    both_dense = a >= DENSE_FROM * a_cells and b >= DENSE_FROM * b_cells
    return products * (BLAS_SHARE if both_dense else 1) + a + b + 2 * entries, entries


def _job_axes(a: Shape, b: Shape, result: Shape) -> tuple[Axes, Axes]:
    """The job's axes are the result's, then the inner one. A batch axis of length 1 has none."""
    rank, inner = max(len(a), len(b), 2) - 2, len(result)

    def batch(shape: Shape) -> Axes:
        first = rank - len(shape[:-2])
        return tuple(first + i if size != 1 else None for i, size in enumerate(shape[:-2]))

    return (
        (*batch(a), rank, inner) if len(a) > 1 else (inner,),
        (*batch(b), inner, inner - 1) if len(b) > 1 else (inner,),
    )


def is_dense(grid: Grid) -> bool:
    return grid.entries >= DENSE_FROM * math.prod(grid.shape)
