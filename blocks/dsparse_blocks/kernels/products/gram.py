"""X.T @ X from the rows of X, into a dense square."""

from dsparse_blocks.kernels.base.jit import Array, at, kernel
from dsparse_blocks.kernels.base.machine import TILE, prefetch
from dsparse_blocks.kernels.products.accumulator import add_run

_AHEAD = 6  # the prefetch distance, in entries


@kernel
def add_upper_products(
    indptr: Array,
    indices: Array,
    values: Array,
    work_ends: Array,
    work_starts: Array,
    work_stops: Array,
    out: Array,
) -> None:
    """out[i, j] += sum over these rows k of X[k, i] * X[k, j], for i <= j.

    The entries are first listed by column, so that one row of `out` at a time is in the cache.
    `work_ends` has columns + 1 slots; `work_starts` and `work_stops` have one for each entry.
    """
    columns, first, end = len(out), indptr[0] + 0, indptr[len(indptr) - 1] + 0
    work_ends[:] = 0
    for p in range(first, end):
        work_ends[at(indices[at(p)] + 1)] += 1
    for i in range(columns):
        work_ends[i + 1] += work_ends[i]
    for k in range(len(indptr) - 1):
        for p in range(indptr[k] + 0, indptr[k + 1] + 0):
            slot = at(work_ends[at(indices[at(p)])])
            work_ends[at(indices[at(p)])] += 1
            work_starts[slot], work_stops[slot] = p, indptr[k + 1]
    done = 0
    for i in range(columns):
        row = out[i]
        for t in range(done, work_ends[i]):
            ahead = work_starts[at(min(t + _AHEAD, end - first - 1))]
            for line in range(4):
                prefetch(indices, ahead + 8 * line)
                prefetch(values, ahead + 8 * line)
            start = work_starts[at(t)]
            add_run(row, values[at(start)], indices, values, start, work_stops[at(t)])
        done = work_ends[i] + 0


@kernel
def mirror_upper(out: Array) -> None:
    """out[j, i] = out[i, j] for i < j, in tiles that stay in the cache."""
    size = len(out)
    for top in range(0, size, TILE):
        for left in range(top, size, TILE):
            for j in range(left, min(left + TILE, size)):
                for i in range(top, min(top + TILE, j)):
                    out[at(j), at(i)] = out[at(i), at(j)]
