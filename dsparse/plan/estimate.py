"""How many multiplications a product takes, how many entries it gives, and where they lie.

`ProductEstimate` uses the best evidence that is worth its time: a bound from the counts, a
weighted sample of the multiplications A[i, k] * B[k, j], or the growth of a mesh's powers.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from dsparse.model.grid import Grid
from dsparse.model.sample import Sample
from dsparse.plan.probe import ColumnUsers, Sampled, can_probe, can_query, probed
from dsparse.run.query import query_blocks
from dsparse_blocks.core import survey
from dsparse_blocks.core.dtypes import INT64, Array, Shape
from dsparse_blocks.core.formats import DENSE_FROM
from dsparse_blocks.products.matmul import BLAS_SHARE

Axes = tuple[int | None, ...]  # as `Operand.axes`

_BIN = 16  # B's sampled entries per bin, when measuring their density along the inner axis
_MESH_RATIO = 0.7  # at most this many entries per multiplication marks a product as a mesh's
_SPARE_DIMENSION = 0.4  # added to a mesh's dimension, as low powers grow slower than high ones
_FEW_PRODUCTS = 1 << 17  # so few multiplications take less time than sampling them
_FEW_ENTRIES = 1 << 12  # of one side, below which a matrix on the workers is not queried


class ProductEstimate:
    """Estimates for a @ b of `shape`. The job's axes are the result's, then the inner axis."""

    def __init__(self, a: Grid, b: Grid, shape: Shape, task_products: float) -> None:
        self._task_products = task_products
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
            self.products, self.entries, _, self.basis, _ = self._sampled
        if self.basis == "sampled":
            longer = max(a.entries, b.entries)
            self.mesh_dimension = mesh_dimension(self.entries, self.products, longer)
        elif (like_mesh := _mesh_entries(a, b)) < self.entries:
            self.entries, self.basis = like_mesh, "as for a mesh"
            self.mesh_dimension = max(side.statistics.mesh_dimension or 0 for side in (a, b))

    def work(self) -> Sample:
        """Where along the job's axes the multiplications lie."""
        return self._sampled.work

    def fetched_entries(self, stripes: int, row_cuts: Sequence[int]) -> float:
        """The entries of B in the rows that a stripe of A names, summed over the stripes."""
        if self._sampled.is_probed:
            return self.products * self._column_users.stripes_per_entry(row_cuts)
        most = self._sides[1].entries * stripes
        return most * -math.expm1(-self.products / max(most, 1))

    @cached_property
    def _column_users(self) -> ColumnUsers:
        return ColumnUsers(*(side.best_known for side in self._sides))

    @cached_property
    def _may_query(self) -> bool:
        small, large = sorted((side.best_known for side in self._sides), key=lambda x: x.entries)
        # A round trip to the workers takes longer than a poor plan for so small an operand can.
        is_remote = any(part.source.future is not None for part in large.parts.values())
        return self._is_sparse and not (is_remote and small.entries < _FEW_ENTRIES)

    @cached_property
    def _sampled(self) -> Sampled:
        a, b = (side.best_known for side in self._sides)
        if self._may_query and can_probe(a) and can_probe(b):
            # A task that reads a damaged store will say so, and a plan needs only the manifest.
            with suppress(OSError, ValueError):
                return probed(a, b, self._task_products)
        return _from_counts(a, self.axes[0], b, self.axes[1], self.sizes, self._may_query)


def _from_counts(
    a: Grid, a_axes: Axes, b: Grid, b_axes: Axes, shape: Shape, sketched: bool
) -> Sampled:
    """Estimate from counts and sampled coordinates alone. The job's last axis is the inner one."""
    inner = len(shape) - 1
    k = a.sample.points[a_axes.index(inner)]
    shared = math.prod(shape[axis] for axis in b_axes[:-2] if axis is not None and axis in a_axes)
    if b.entries >= math.prod(b.shape):
        lengths = np.full(len(k), b.entries / shape[inner])
        partners = (survey.low_discrepancy(len(k), 2) * len(b.sample.weights)).astype(INT64)
    else:
        lengths, partners = _rows_around(k, b.sample.points[b_axes.index(inner)], b.sample.weights)
    is_vector = math.prod(b.shape) == shape[inner]  # so most entries of A may meet nothing
    lengths = np.maximum(lengths / shared, 0 if is_vector else b.row_length)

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
    return Sampled(work.total, entries, work, "from counts; fewer if products meet", False)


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
    if any(s.statistics.sketch is None and not can_query(s) for s in (a, b)):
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
