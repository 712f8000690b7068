"""How many multiplications a product takes, how many entries it gives, and where they lie.

`ProductEstimate` uses the best evidence that is worth its time: a bound from the counts, a
weighted sample of the multiplications A[i, k] * B[k, j], or the growth of a mesh's powers.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dsparse.model.grid import Grid
from dsparse.model.sample import Sample
from dsparse.run.query import query_blocks
from dsparse_blocks.core import survey
from dsparse_blocks.core.dtypes import INT64, Array, Shape
from dsparse_blocks.core.formats import DENSE_FROM
from dsparse_blocks.products.matmul import BLAS_SHARE

Axes = tuple[int | None, ...]  # as `Operand.axes`

# Sampling or sketching each block of an operand is not worth its time beyond this many blocks.
_MAX_PROBED_PARTS, _MAX_SKETCHED_PARTS = 64, 1024
_EXAMINED = 128  # sampled multiplications for which all others in the same result cell are counted
_LOOKUPS = 96  # the most entries of A's row that are looked up in B for each such count
_BIN = 16  # B's sampled entries per bin, when measuring their density along the inner axis
_MESH_RATIO = 0.7  # at most this many entries per multiplication marks a product as a mesh's
_SPARE_DIMENSION = 0.4  # added to a mesh's dimension, as low powers grow slower than high ones
_FEW_PRODUCTS = 1 << 17  # so few multiplications take less time than sampling them
_FEW_ENTRIES = 1 << 12  # of one side, below which a matrix on the workers is not queried
_UNEXAMINED_PRODUCTS = 1 << 12  # up to this many, doing them beats counting how many share a cell


class _Sampled(NamedTuple):
    products: float  # scalar multiplications
    entries: float  # of the result
    work: Sample  # of the multiplications, over the job's axes
    basis: str  # as `Statistics.basis`


class ProductEstimate:
    """Estimates for a @ b of `shape`. The job's axes are the result's, then the inner axis."""

    def __init__(self, a: Grid, b: Grid, shape: Shape) -> None:
        self._sides, self._is_sparse = (a, b), not (is_dense(a) or is_dense(b))
        self.axes = a_axes, b_axes = _job_axes(a.shape, b.shape, shape)
        self.sizes = sizes = (*shape, a.shape[-1])
        # An entry is multiplied by at most one full row or column of the other side.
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
        small, large = sorted((a, b), key=lambda side: side.entries)
        # A round trip to the workers takes longer than a poor plan for so small an operand can.
        is_remote = any(part.source.future is not None for part in large.parts.values())
        may_query = self._is_sparse and not (is_remote and small.entries < _FEW_ENTRIES)
        if may_query and can_probe(a) and can_probe(b):
            return _probed(a, b)
        return _from_counts(a, self.axes[0], b, self.axes[1], self.sizes, may_query)


def can_probe(grid: Grid, max_parts: int = _MAX_PROBED_PARTS) -> bool:
    """Whether a grid is a matrix whose blocks exist, here or on workers, and are few enough."""
    parts = grid.joined.parts.values()
    return (
        len(grid.shape) == 2
        and len(parts) <= max_parts
        and all(p.source.value is not None or p.source.future is not None for p in parts)
    )


def _lines(grid: Grid, axis: int, ids: Array, max_values: int) -> survey.Lines:
    """`sample_lines` over all the blocks of a matrix, in the matrix's coordinates."""
    origins = grid.boxes[:, :, 0]
    arguments = [(axis, ids - origin[axis], max_values) for origin in origins]
    per_part = query_blocks([*grid.parts.values()], survey.sample_lines, arguments)
    shifted = [
        (lines.line, lines.position + origin[1 - axis], lines.weight)
        for lines, origin in zip(per_part, origins, strict=True)
    ]
    return survey.Lines(*map(np.concatenate, zip(*shifted, strict=True)))


def _probed(a: Grid, b: Grid) -> _Sampled:
    """Estimate by sampling the matrices' blocks. The job's axes are (i, j, k).

    entries = the sum of 1 / m over all multiplications, where m is how many multiplications fall
    in the same result cell. m is counted for a sample of them.
    """
    a, b = a.joined, b.joined
    (rows, inner), weights = a.sample.points, a.sample.weights
    b_rows = _lines(b, 0, inner, 1)
    points = np.stack([rows[b_rows.line], b_rows.position, inner[b_rows.line]])
    work = Sample(points, weights[b_rows.line] * b_rows.weight)
    if not work.total:
        return _Sampled(0, 0, Sample(np.stack([rows, 0 * rows, inner]), weights), "sampled")

    # If A is stored by columns, finding its rows takes a pass, which a small result does not merit.
    max_entries = min(work.total, a.shape[0] * b.shape[1])
    if work.total <= _UNEXAMINED_PRODUCTS or (a.order == (1, 0) and max_entries <= a.entries):
        return _Sampled(work.total, max_entries, work, "at most")

    picks = np.searchsorted(np.cumsum(work.weights), survey.strata(_EXAMINED) * work.total)
    i, j, k = points[:, picks.clip(max=len(work.weights) - 1)]
    a_rows = _lines(a, 0, i, _LOOKUPS)
    cells = np.stack([a_rows.position, j[a_rows.line]])
    arguments = [(cells - origin,) for origin in b.boxes[:, :, :1]]
    stored = query_blocks([*b.parts.values()], survey.stores_cells, arguments)
    others = np.logical_or.reduce(stored) & (a_rows.position != k[a_rows.line])
    multiplicity = 1 + np.bincount(a_rows.line, a_rows.weight * others, _EXAMINED)
    entries = min(work.total * float(np.mean(1 / multiplicity)), max_entries)
    return _Sampled(work.total, entries, work, "sampled")


def min_entries(a: Grid, b: Grid) -> float:
    """A lower bound on the entries of a @ b: the largest sampled column of A times its row of B."""
    a, b = a.joined, b.joined
    inner = np.unique(np.append(a.sample.points[1], b.sample.points[0]))

    def lengths(side: Grid, axis: int) -> Any:
        arguments = [(axis, inner - first) for first in side.boxes[:, axis, 0]]
        return np.sum(query_blocks([*side.parts.values()], survey.count_lines, arguments), axis=0)

    return float((lengths(a, 1) * lengths(b, 0)).max(initial=0))


def _from_counts(
    a: Grid, a_axes: Axes, b: Grid, b_axes: Axes, shape: Shape, sketched: bool
) -> _Sampled:
    """Estimate from counts and sampled coordinates alone. The job's last axis is the inner one."""
    inner = len(shape) - 1
    k = a.sample.points[a_axes.index(inner)]
    shared = math.prod(shape[axis] for axis in b_axes[:-2] if axis is not None and axis in a_axes)
    if b.entries >= math.prod(b.shape):
        lengths = np.full(len(k), b.entries / shape[inner])
        partners = (survey.low_discrepancy(len(k), 2) * len(b.sample.weights)).astype(INT64)
    else:
        lengths, partners = _rows_around(k, b.sample.points[b_axes.index(inner)], b.sample.weights)
    lengths = np.maximum(lengths / shared, b.row_length)

    points = np.zeros((len(shape), len(k)), INT64)
    for axes, side_points in ((b_axes, b.sample.points[:, partners]), (a_axes, a.sample.points)):
        for axis, coordinates in zip(axes, side_points, strict=True):
            if axis is not None:
                points[axis] = coordinates
    columns = math.prod(shape[axis] for axis in b_axes if axis is not None and axis not in a_axes)
    work = Sample(points, a.sample.weights * lengths.clip(max=columns))
    if sketched:
        work = Sample(points, work.weights * (_sketched_products(a, b, work.total) / work.total))
    rows = min(math.prod(a.shape[:-1]), a.entries / a.row_length)
    entries = min(work.total, rows * min(columns, b.entries))  # as if few shared a cell
    return _Sampled(work.total, entries, work, "from counts; fewer if products meet")


def _rows_around(k: Array, rows: Array, weights: Array) -> tuple[Array, Array]:
    """From a matrix's sample: the mean row length near each row `k`, and a sample point there."""
    ascending = np.argsort(rows)
    ks, before = rows[ascending], np.append(0, np.cumsum(weights[ascending]))
    low = (np.searchsorted(ks, k) - _BIN // 2).clip(0, max(len(ks) - _BIN, 0))
    high = np.maximum(low + _BIN, np.searchsorted(ks, k, "right")).clip(max=len(ks))
    low, high = np.searchsorted(ks, ks[low]), np.searchsorted(ks, ks[high - 1], "right")
    span = (ks[high - 1] - ks[low]) * (1 + 1 / np.maximum(high - low - 1, 1)) + 1.0
    partners = ascending[low + (survey.low_discrepancy(len(k), 2) * (high - low)).astype(INT64)]
    return (before[high] - before[low]) / span, partners


def _sketched_products(a: Grid, b: Grid, guess: float) -> float:
    """The multiplications by count sketches, which see the few long lines that a sample misses."""
    if any(s.statistics.sketch is None and not can_probe(s, _MAX_SKETCHED_PARTS) for s in (a, b)):
        return guess
    columns, rows = _sketch_of(a.joined)[1].astype(float), _sketch_of(b.joined)[0].astype(float)
    count = float(columns @ rows)
    error = math.sqrt((columns @ columns) * (rows @ rows) / len(rows))
    return count if count > 4 * error else min(guess, max(count, 0) + 3 * error + 1)


def _sketch_of(grid: Grid) -> Array:
    if grid.statistics.sketch is not None:
        return grid.statistics.sketch
    origins = [(tuple(origin),) for origin in grid.boxes[:, :, 0].tolist()]
    sketches = query_blocks([*grid.parts.values()], survey.sketch, origins)
    return np.asarray(np.sum(sketches, axis=0))


def mesh_dimension(entries: float, products: float, longer: float) -> float | None:
    """d such that entries = 2^d * `longer`, the larger operand's entries; None if not mesh-like."""
    if entries > _MESH_RATIO * products or not longer:
        return None
    return math.log2(max(entries / longer, 1)) + _SPARE_DIMENSION


def _mesh_entries(a: Grid, b: Grid) -> float:
    """The entries of a product of powers of a mesh, whose neighbourhoods' radii add up."""
    # The side with fewer entries may be the mesh itself, whose dimension is not known.
    larger = max(a, b, key=lambda side: side.entries)
    if a.shape != b.shape or larger.statistics.mesh_dimension is None:
        return math.inf
    dimension = max(side.statistics.mesh_dimension or 0 for side in (a, b))
    longer, shorter = larger.entries, min(a.entries, b.entries)
    return float(longer * (1 + (shorter / longer) ** (1 / dimension)) ** dimension)


def rough_product(
    a: float, a_cells: int, b: float, b_cells: int, shared: int, cells: int | None = None
) -> tuple[float, float]:
    """A product's work and entries, from its sides' entries `a` and `b`: enough to order a chain.

    `shared` is the size of the axes that both span. `cells` is the result's size, if not a matrix.
    """
    shared = max(shared, 1)
    products = a * b / max(min(shared, max(a, b)), 1)
    entries = min(products, a_cells * b_cells // shared**2 if cells is None else cells)
    both_dense = a >= DENSE_FROM * a_cells and b >= DENSE_FROM * b_cells
    return products * (BLAS_SHARE if both_dense else 1) + a + b + 2 * entries, entries


def _job_axes(a: Shape, b: Shape, result: Shape) -> tuple[Axes, Axes]:
    """The job's axis for each axis of `a` and of `b`; None for a batch axis of length 1."""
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
