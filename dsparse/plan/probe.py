"""Estimates for a product of matrices from samples of their blocks. The job's axes: (i, j, k)."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dsparse.model.grid import Grid
from dsparse.model.sample import POINTS_PER_BLOCK, Sample
from dsparse.run.query import query_blocks
from dsparse_blocks.core import survey
from dsparse_blocks.core.dtypes import INT64, Array

# More blocks than the first limit are worth querying only if they are large, or in files.
_FEW_PARTS, MAX_QUERIED_PARTS, _LARGE_PART = 64, 1024, 1 << 14
_MAX_READ_BYTES = 512 << 20  # of a store, whose blocks are read to be sampled
_EXAMINED = 128  # sampled multiplications for which all others in the same result cell are counted
_LOOKUPS = 96  # the most entries of A's row that are looked up in B for each such count
_UNEXAMINED_PRODUCTS = 1 << 12  # up to this many, doing them beats counting how many share a cell
_STORE_POINTS = 1 << 13  # a small sample misses rare hubs, and a store's blocks are read anyway
_MAX_FINE_POINTS = 1 << 19
_FEW_TASKS = 4  # are cut well enough by the usual sample, however uneven the work
_NEIGHBOURS = 32  # examined multiplications that are averaged for each length of A's rows
_COLUMN_POINTS = 256  # sampled from a column of A, to count the stripes that use it


class Sampled(NamedTuple):
    products: float  # scalar multiplications
    entries: float  # of the result
    work: Sample  # of the multiplications, over the job's axes
    basis: str  # as `Statistics.basis`
    is_probed: bool = True


def can_query(grid: Grid) -> bool:
    """Whether a grid is a matrix whose blocks exist: here, on workers, or in a modest store."""
    parts = grid.joined.parts.values()
    return (
        len(grid.shape) == 2
        and len(parts) <= MAX_QUERIED_PARTS
        and all(part.is_held or part.is_mapped for part in parts)
        and sum(part.nbytes for part in parts if part.is_mapped) <= _MAX_READ_BYTES
    )


def can_probe(grid: Grid) -> bool:
    """Whether the several queries of `probed` can be made, and are worth their time."""
    count, part = len(grid.joined.parts), grid.largest
    is_few = count <= _FEW_PARTS or grid.entries >= _LARGE_PART * count
    return (is_few or bool(part and part.is_mapped)) and can_query(grid)


def _query_near(
    grid: Grid, axis: int, ids: Array, query: Callable[..., Any], ask: Callable[..., Any]
) -> Iterator[tuple[Array, Array, Any]]:
    """For each block that spans some of the ids: their places, its origin, and its reply.

    The query's arguments are ask(places, origin).
    """
    ascending = np.argsort(ids, kind="stable")
    runs = ids[ascending].searchsorted(grid.boxes[:, axis]).tolist()
    asked = [
        (part, ascending[first:stop], origin)
        for part, (first, stop), origin in zip(
            grid.parts.values(), runs, grid.boxes[:, :, 0], strict=True
        )
        if first < stop
    ]
    replies = query_blocks([x[0] for x in asked], query, [ask(*x[1:]) for x in asked])
    return ((*x[1:], reply) for x, reply in zip(asked, replies, strict=True))


def _lines(grid: Grid, axis: int, ids: Array, max_values: int) -> survey.Lines:
    """`sample_lines` over all the blocks of a matrix, in the matrix's coordinates."""

    def ask(places: Array, origin: Array) -> tuple[int, Array, int]:
        return axis, ids[places] - origin[axis], max_values

    shifted = [(np.zeros(0, INT64), np.zeros(0, INT64), np.zeros(0))]
    for places, origin, lines in _query_near(grid, axis, ids, survey.sample_lines, ask):
        shifted.append((places[lines.line], lines.position + origin[1 - axis], lines.weight))
    return survey.Lines(*map(np.concatenate, zip(*shifted, strict=True)))


def _stores_cells(grid: Grid, cells: Array) -> Array:
    def ask(places: Array, origin: Array) -> tuple[Array]:
        return (cells[:, places] - origin[:, None],)

    is_stored, axis = np.zeros(cells.shape[1], bool), int(len(grid.cuts[1]) > len(grid.cuts[0]))
    for places, _, reply in _query_near(grid, axis, cells[axis], survey.stores_cells, ask):
        is_stored[places] |= reply
    return is_stored


def _multiplications(entries: Sample, b: Grid) -> Sample:
    """For each sampled entry of A, one of its multiplications, weighted by how many it has."""
    rows, inner = entries.points
    b_rows = _lines(b, 0, inner, 1)
    points = np.stack([rows[b_rows.line], b_rows.position, inner[b_rows.line]])
    return Sample(points, entries.weights[b_rows.line] * b_rows.weight)


def _evenly(work: Sample, count: int) -> Sample:
    """`count` points of equal weight, spread evenly over the work in the order of its rows."""
    ascending = np.argsort(work.points[0], kind="stable")
    places = np.cumsum(work.weights[ascending]).searchsorted(survey.strata(count) * work.total)
    points = work.points[:, ascending.take(places, mode="clip")]
    return Sample(points, np.full(count, work.total / count))


def _entries_of(grid: Grid, count: float) -> Sample:
    parts = list(grid.parts.values())
    counts = [(math.ceil(count * part.entries / grid.entries),) for part in parts]
    samples = query_blocks(parts, survey.sample_points, counts)
    sizes = np.array([points.shape[1] for points in samples])
    weights = np.array([part.entries for part in parts]) / sizes.clip(min=1)
    points = np.hstack(samples) + grid.boxes[:, :, 0].repeat(sizes, axis=0).T
    return Sample(points, weights.repeat(sizes))


def probed(a: Grid, b: Grid, task_products: float) -> Sampled:
    """entries = the sum of 1 / m over all multiplications, where m is how many multiplications fall
    in the same result cell. m is counted for a sample of them.

    A task is expected to do about `task_products`.
    """
    a, b = a.joined, b.joined
    sample = a.sample
    if a.largest and a.largest.is_mapped and len(sample.weights) < _STORE_POINTS < a.entries:
        sample = _entries_of(a, _STORE_POINTS)
    (rows, inner), weights = sample.points, sample.weights
    work = _multiplications(sample, b)
    if not work.total:
        return Sampled(0, 0, Sample(np.stack([rows, 0 * rows, inner]), weights), "sampled")

    # If A is stored by columns, finding its rows takes a pass, which a small result does not merit.
    max_entries = min(work.total, a.shape[0] * b.shape[1])
    if work.total <= _UNEXAMINED_PRODUCTS or (a.order == (1, 0) and max_entries <= a.entries):
        return Sampled(work.total, max_entries, work, "at most")

    # With hubs in B, a few entries of A cause most of the work, and each task's must be found.
    variance = len(weights) * float(work.weights @ work.weights) / work.total**2 - 1
    tasks = work.total / task_products
    has_hubs = variance > 1 and tasks > _FEW_TASKS
    if has_hubs and (count := POINTS_PER_BLOCK * tasks * variance) > len(weights):
        work = _multiplications(_entries_of(a, min(2 * count, _MAX_FINE_POINTS)), b)
        work = _evenly(
            work, int(min(max(POINTS_PER_BLOCK * tasks, len(weights)), len(work.weights)))
        )

    count = _EXAMINED * (4 if has_hubs else 1)
    i, j, k = _evenly(work, count).points
    a_rows = _lines(a, 0, i, _LOOKUPS)
    others = _stores_cells(b, np.stack([a_rows.position, j[a_rows.line]]))
    others &= a_rows.position != k[a_rows.line]
    yields = 1 / (1 + np.bincount(a_rows.line, a_rows.weight * others, count))
    entries = min(work.total * float(yields.mean()), a.shape[0] * b.shape[1])
    if has_hubs:
        work = _by_yield(work, a, np.bincount(a_rows.line, a_rows.weight, count), yields)
    return Sampled(work.total, entries, work, "sampled")


def _by_yield(work: Sample, a: Grid, lengths: Array, yields: Array) -> Sample:
    """The work weighted by the entries that it gives, which are fewer in A's longer rows.

    A multiplication in a row of `lengths[n]` entries was seen to give `yields[n]` of an entry.
    """
    ascending = np.argsort(lengths)
    lengths, yields = (x[ascending].reshape(-1, _NEIGHBOURS).mean(1) for x in (lengths, yields))
    rows = _lines(a, 0, work.points[0], 1)
    own_lengths = np.bincount(rows.line, rows.weight, len(work.weights))
    weights = work.weights * (np.interp(own_lengths, lengths, yields) + yields.mean() / 4)
    return Sample(work.points, weights * (work.total / weights.sum()))


class ColumnUsers:
    """Which rows of A use a sample of its columns, drawn in proportion to their work."""

    def __init__(self, a: Grid, b: Grid) -> None:
        a, work = a.joined, _multiplications(a.joined.sample, b.joined)
        columns = _evenly(work, _EXAMINED).points[2] if work.total else np.zeros(0, INT64)
        lines = _lines(a, 1, columns, max(_COLUMN_POINTS // len(a.parts), 4))
        ascending = np.lexsort((lines.position, lines.line))
        self._lines = survey.Lines(*(array[ascending] for array in lines))

    def stripes_per_entry(self, cuts: Sequence[int]) -> float:
        """The stripes between `cuts` that use a column, over its entries, on average."""
        line, rows, weights = self._lines
        # A sampled entry stands for those up to the next, which reach one new stripe each at most.
        steps = np.minimum(np.diff(np.searchsorted(cuts, rows, "right")), weights[:-1])
        stripes = 1 + np.bincount(line[:-1], steps * (line[:-1] == line[1:]), _EXAMINED)
        return float(np.mean(stripes / np.bincount(line, weights, _EXAMINED).clip(min=1)))


def min_entries(a: Grid, b: Grid) -> float:
    """A lower bound on the entries of a @ b: the largest sampled column of A times its row of B."""
    a, b = a.joined, b.joined
    inner = np.unique(np.append(a.sample.points[1], b.sample.points[0]))

    def lengths(side: Grid, axis: int) -> Any:
        arguments = [(axis, inner - first) for first in side.boxes[:, axis, 0]]
        return np.sum(query_blocks([*side.parts.values()], survey.count_lines, arguments), axis=0)

    return float((lengths(a, 1) * lengths(b, 0)).max(initial=0))
