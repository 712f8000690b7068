"""Triangles, found once each along edges that point to their end of higher key."""

from dsparse_blocks.kernels.base.jit import Array, at, kernel
from dsparse_blocks.kernels.base.machine import either, prefetch


@kernel
def orient(
    indptr: Array, indices: Array, keys: Array, work_seen: Array, out_indptr: Array, out: Array
) -> None:
    """Row u lists each v once that an edge joins to u either way, if keys[v] > keys[u].

    `keys` are distinct, and rows come out unsorted. `work_seen` starts as -1, and `out_indptr` as
    zeros, two more than the nodes. `out` has room for all edges.
    """
    nodes = len(keys)
    for u in range(nodes):
        for p in range(at(indptr[u]), at(indptr[u + 1])):
            v = indices[p] + 0
            out_indptr[at(either(keys[at(v)] < keys[u], v, u) + 2)] += 1
    for u in range(nodes):
        out_indptr[u + 2] += out_indptr[u + 1]
    for u in range(nodes):
        for p in range(at(indptr[u]), at(indptr[u + 1])):
            v = indices[p] + 0
            low = either(keys[at(v)] < keys[u], v, u)
            out[at(out_indptr[at(low + 1)])] = u + v - low
            out_indptr[at(low + 1)] += 1
    kept = start = 0
    for u in range(nodes):
        work_seen[u] = u  # which drops a self loop
        for p in range(at(start), at(out_indptr[u + 1])):
            out[at(kept)] = end = out[p]
            kept += work_seen[at(end)] != u
            work_seen[at(end)] = u
        start, out_indptr[u + 1] = out_indptr[u + 1], kept


@kernel
def count_corners(
    indptr: Array, indices: Array, first: int, stop: int, work_marks: Array, out: Array
) -> None:
    """Add 1 to out[u], out[v] and out[w] for all edges u -> v -> w <- u with first <= u < stop.

    `work_marks` starts and ends as zeros. The mark of each end of u's edges counts from 1.
    """
    last = len(indices) - 1
    for u in range(first, stop):
        low, high = indptr[at(u)], indptr[at(u + 1)]
        if high - low < 2:
            continue
        for p in range(low, high):
            work_marks[at(indices[at(p)])] = 1
        for p in range(low, high):
            prefetch(indices, indptr[at(indices[at(min(p + 3, last))])])
            v, closed = at(indices[at(p)]), 0
            for q in range(at(indptr[v]), at(indptr[v + at(1)])):
                mark = work_marks[at(indices[q])]
                work_marks[at(indices[q])] = mark + (mark != 0)
                closed += mark != 0
            out[at(u)] += closed
            out[v] += closed
        for p in range(low, high):
            w = at(indices[at(p)])
            out[w] += work_marks[w] - 1
            work_marks[w] = 0
