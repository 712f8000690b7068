"""Keeping each row's largest values: those that are not zero, at least `floor`, and in its top k.

Ties go to the lower column, and NaN is dropped. A row's kept entries are an unordered run of the
outputs. Once there are k, they form a min-heap whose root value is the new floor.
"""

from typing import Any

from dsparse_blocks.kernels.base.jit import Array, at, inlined, kernel
from dsparse_blocks.kernels.base.lanes import at_least, differing, load, no_lanes
from dsparse_blocks.kernels.base.machine import lowest_bit, prefetch, zero_of
from dsparse_blocks.kernels.products.accumulator import add_run

# A dense row is tested this many values at a time, in vector registers.
_SPAN = 32
_WIDTH = (0,) * _SPAN

# With at least one product per this many columns, scanning all sums beats revisiting the products.
_SCAN_FROM = 12


@inlined
def _sift(indices: Array, values: Array, start: int, size: int, slot: int, j: Any, v: Any) -> None:
    """Put entry (j, v) at `slot` of the heap, and sift it down."""
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        p = start + child
        if child + 1 < size:
            left, right = values[at(p)], values[at(p + 1)]
            p += (right < left) | ((right == left) & (indices[at(p + 1)] > indices[at(p)]))
        if values[at(p)] > v or (values[at(p)] == v and indices[at(p)] < j):
            break
        indices[at(start + slot)], values[at(start + slot)] = indices[at(p)], values[at(p)]
        slot = p - start
    indices[at(start + slot)], values[at(start + slot)] = j, v


@inlined
def _offer(indices: Array, values: Array, start: int, size: int, k: int, j: Any, v: Any) -> int:
    """Offer entry (j, v), where v >= floor, to a row of `size` entries. Returns its new size."""
    if size < k:
        indices[at(start + size)], values[at(start + size)] = j, v
        if size + 1 == k:
            for slot in range(k // 2 - 1, -1, -1):
                p = at(start + slot)
                _sift(indices, values, start, k, slot, indices[p], values[p])
        return size + 1
    if v > values[at(start)] or j < indices[at(start)]:
        _sift(indices, values, start, k, 0, j, v)
    return size


@inlined
def _scan(
    row: Array,
    first: int,
    length: int,
    floor: Any,
    k: int,
    indices: Array,
    values: Array,
    start: int,
) -> int:
    """Keep the best of row[first : first + length], from values[start] on. Returns how many."""
    zeros, size = no_lanes(row, _WIDTH), 0
    for low in range(0, length, _SPAN):
        span = load(row, first + low, _WIDTH, min(_SPAN, length - low))
        hits = at_least(span, floor)
        if hits:
            hits &= differing(span, zeros)
        while hits:
            j = low + lowest_bit(hits)
            hits &= hits - 1
            if row[at(first + j)] >= floor:
                size = _offer(indices, values, start, size, k, j, row[at(first + j)])
                if size == k:
                    floor = values[at(start)]
    return size


@kernel
def prune_dense(
    dense: Array,
    columns: int,
    floors: Array,
    k: int,
    out_indptr: Array,
    out_indices: Array,
    out_values: Array,
) -> None:
    """Prune flat dense rows, with the floor in `floors[0]`. The outputs have room for all kept."""
    count = 0
    out_indptr[0] = 0
    for i in range(len(out_indptr) - 1):
        count += _scan(dense, i * columns, columns, floors[0], k, out_indices, out_values, count)
        out_indptr[i + 1] = count


@kernel
def prune_rows(
    indptr: Array,
    indices: Array,
    values: Array,
    floors: Array,
    k: int,
    out_indptr: Array,
    out_indices: Array,
    out_values: Array,
) -> None:
    """As `prune_dense`, for compressed rows."""
    count = 0
    out_indptr[0] = 0
    for i in range(len(indptr) - 1):
        floor, size = floors[0], 0
        for p in range(at(indptr[i]), at(indptr[i + 1])):
            if values[p] >= floor:
                size = _offer(out_indices, out_values, count, size, k, indices[p], values[p])
                if size == k:
                    floor = out_values[at(count)]
        count += size
        out_indptr[i + 1] = count


@kernel
def multiply_pruned(
    a_indptr: Array,
    a_indices: Array,
    a_values: Array,
    b_indptr: Array,
    b_indices: Array,
    b_values: Array,
    skip_starts: Array,
    skip_stops: Array,
    skip_indices: Array,
    floors: Array,
    k: int,
    work_sums: Array,
    out_indptr: Array,
    out_indices: Array,
    out_values: Array,
) -> int:
    """Prune C[i, j] = sum over t of A[i, t] * B[t, j], leaving out the columns that row i skips.

    Those columns are skip_indices[skip_starts[i] : skip_stops[i]]. `work_sums` holds a zero for
    each column. Stops at a row that might not fit the outputs, and returns how many rows are done.
    """
    zero, columns, last = zero_of(a_values), len(work_sums), len(a_indices) - 1
    count = 0
    out_indptr[0] = 0
    for i in range(len(a_indptr) - 1):
        start, stop = a_indptr[i] + 0, a_indptr[i + 1] + 0
        products = 0
        for p in range(start, stop):
            products += b_indptr[at(a_indices[at(p)] + 1)] - b_indptr[at(a_indices[at(p)])]
        if count + min(products, k, columns) > len(out_values):
            return i
        for p in range(start, stop):
            ahead = b_indptr[at(a_indices[at(min(p + 4, last))])]
            prefetch(b_indices, ahead)
            prefetch(b_values, ahead)
            row, a = a_indices[at(p)], a_values[at(p)]
            add_run(work_sums, a, b_indices, b_values, b_indptr[at(row)], b_indptr[at(row + 1)])
        for q in range(skip_starts[i], skip_stops[i]):
            work_sums[at(skip_indices[at(q)])] = zero

        floor, size = floors[0], 0
        if products * _SCAN_FROM >= columns:
            size = _scan(work_sums, 0, columns, floor, k, out_indices, out_values, count)
            for j in range(columns):
                work_sums[at(j)] = zero
        else:
            for p in range(start, stop):
                row = a_indices[at(p)]
                for q in range(at(b_indptr[at(row)]), at(b_indptr[at(row + 1)])):
                    column = at(b_indices[q])
                    v, work_sums[column] = work_sums[column], zero
                    if (v >= floor) & (v != zero):
                        size = _offer(out_indices, out_values, count, size, k, b_indices[q], v)
                        if size == k:
                            floor = out_values[at(count)]
        count += size
        out_indptr[i + 1] = count
    return len(a_indptr) - 1
