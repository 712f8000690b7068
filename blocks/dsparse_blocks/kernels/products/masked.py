"""out[p] = sum over k of A[i, k] * B[k, j], for each entry p = (i, j) of a mask's sorted rows.

Row i of the mask goes with row a_rows[i] of A, or with none if that is -1. `out` starts zeroed.
A zero factor contributes nothing. Sums, products and zeros are those of the semiring `ring`.
"""

from dsparse_blocks.kernels.base.bisection import lower_bound
from dsparse_blocks.kernels.base.jit import Array, at, kernel
from dsparse_blocks.kernels.base.machine import either, prefetch
from dsparse_blocks.kernels.base.semirings import (
    Ring,
    ring_multiply_add,
    ring_zero,
)

_SEARCH_STEPS = 48  # a binary search takes as long as walking past this many entries


@kernel
def masked_by_rows(
    indptr: Array,
    indices: Array,
    a_rows: Array,
    a_indptr: Array,
    a_indices: Array,
    a_values: Array,
    b_indptr: Array,
    b_indices: Array,
    b_values: Array,
    work_slots: Array,
    out: Array,
    ring: Ring,
) -> None:
    """Walks B's rows, multiplying only the mask's columns. `work_slots` has a zero per column.

    A row of B that is far longer than the mask's is searched instead, so a hub costs its logarithm.
    """
    last = len(a_indices) - 1
    for i in range(len(a_rows)):
        first, end, row = indptr[i] + 0, indptr[i + 1] + 0, a_rows[i]
        if first == end or row < 0:
            continue
        for p in range(first, end):
            work_slots[at(indices[at(p)])] = p - first + 1
        max_column = indices[at(end - 1)]
        for p in range(a_indptr[at(row)] + 0, a_indptr[at(row + 1)] + 0):
            prefetch(b_indptr, a_indices[at(min(p + 16, last))])
            prefetch(b_indices, b_indptr[at(a_indices[at(min(p + 6, last))])])
            k, a = a_indices[at(p)], a_values[at(p)]
            low, high = b_indptr[at(k)] + 0, b_indptr[at(k + 1)] + 0
            if high - low > _SEARCH_STEPS * (end - first):
                for t in range(at(first), at(end)):
                    low = lower_bound(b_indices, low, high, indices[t])
                    if low < high and b_indices[at(low)] == indices[t]:
                        out[t] = ring_multiply_add(out[t], a, b_values[at(low)], ring)
                continue
            for q in range(at(low), at(high)):
                if b_indices[q] > max_column:
                    break
                slot = work_slots[at(b_indices[q])]
                if slot:
                    target = at(first + slot - 1)
                    out[target] = ring_multiply_add(out[target], a, b_values[q], ring)
        for p in range(first, end):
            work_slots[at(indices[at(p)])] = 0


@kernel
def masked_by_columns(
    indptr: Array,
    indices: Array,
    a_rows: Array,
    a_indptr: Array,
    a_indices: Array,
    a_values: Array,
    b_indptr: Array,
    b_indices: Array,
    b_values: Array,
    work_row: Array,
    out: Array,
    ring: Ring,
) -> None:
    """A dot product for each entry, with B stored by columns. `work_row` has a zero for each k.

    A column of B that is far longer than A's row is searched, and not walked.
    """
    zero, last = ring_zero(out, ring), len(indices) - 1
    for i in range(len(a_rows)):
        row = a_rows[i]
        if indptr[i] == indptr[i + 1] or row < 0:
            continue
        first, end = a_indptr[at(row)] + 0, a_indptr[at(row + 1)] + 0
        for t in range(at(first), at(end)):
            work_row[at(a_indices[t])] = a_values[t]
        for p in range(indptr[i] + 0, indptr[i + 1] + 0):
            prefetch(b_indptr, indices[at(min(p + 16, last))])
            ahead = b_indptr[at(indices[at(min(p + 6, last))])]
            prefetch(b_indices, ahead)
            prefetch(b_values, ahead)
            j, total = indices[at(p)], zero
            low, high = b_indptr[at(j)] + 0, b_indptr[at(j + 1)] + 0
            if high - low > _SEARCH_STEPS * (end - first):
                for t in range(at(first), at(end)):
                    low = lower_bound(b_indices, low, high, a_indices[t])
                    if low < high and b_indices[at(low)] == a_indices[t]:
                        total = ring_multiply_add(total, a_values[t], b_values[at(low)], ring)
            else:
                for q in range(at(low), at(high)):
                    a = work_row[at(b_indices[q])]
                    total = ring_multiply_add(total, a, either(a != zero, b_values[q], zero), ring)
            out[at(p)] = total
        for t in range(at(first), at(end)):
            work_row[at(a_indices[t])] = zero


@kernel
def masked_by_dense(
    indptr: Array,
    indices: Array,
    a_rows: Array,
    a_indptr: Array,
    a_indices: Array,
    a_values: Array,
    dense: Array,
    row_step: int,
    column_step: int,
    out: Array,
    ring: Ring,
) -> None:
    """A has compressed rows, and B[k, j] is dense[k * row_step + j * column_step]."""
    zero = ring_zero(out, ring)
    for i in range(len(a_rows)):
        row = a_rows[i]
        if row < 0:
            continue
        for p in range(at(indptr[i]), at(indptr[i + 1])):
            total, column = zero, indices[p] * column_step
            for q in range(at(a_indptr[at(row)]), at(a_indptr[at(row + 1)])):
                b = dense[at(a_indices[q] * row_step + column)]
                total = ring_multiply_add(total, either(b != zero, a_values[q], zero), b, ring)
            out[p] = total


@kernel
def masked_dense(
    indptr: Array, indices: Array, a_rows: Array, a: Array, b_columns: Array, out: Array, ring: Ring
) -> None:
    """A and B are both dense, with B stored by columns."""
    zero, inner, last = ring_zero(out, ring), a.shape[1], len(indices) - 1
    for i in range(len(a_rows)):
        if a_rows[i] < 0:
            continue
        row = at(a_rows[i])
        for p in range(indptr[i] + 0, indptr[i + 1] + 0):
            prefetch(b_columns, indices[at(min(p + 4, last))] * inner)
            j, total = at(indices[at(p)]), zero
            for k in range(at(inner)):
                total = ring_multiply_add(total, a[row, k], b_columns[j, k], ring)
            if total != total:
                total = zero
                for k in range(at(inner)):
                    if a[row, k] != zero and b_columns[j, k] != zero:
                        total = ring_multiply_add(total, a[row, k], b_columns[j, k], ring)
            out[at(p)] = total
