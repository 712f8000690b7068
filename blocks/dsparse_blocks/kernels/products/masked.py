"""out[p] = sum over k of A[i, k] * B[k, j], for each entry p = (i, j) of a mask's sorted rows.

Row i of the mask goes with row a_rows[i] of A, or with none if that is -1. `out` holds zeros. A
zero factor contributes nothing.
"""

from dsparse_blocks.kernels.base.jit import Array, at, kernel
from dsparse_blocks.kernels.base.machine import either, multiply_add, prefetch, zero_of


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
    work_places: Array,
    out: Array,
) -> None:
    """Goes through B's rows, and multiplies only what is wanted. `work_places`: a 0 a column."""
    last = len(a_indices) - 1
    for i in range(len(a_rows)):
        first, end, row = indptr[i] + 0, indptr[i + 1] + 0, a_rows[i]
        if first == end or row < 0:
            continue
        for p in range(first, end):
            work_places[at(indices[at(p)])] = p - first + 1
        highest = indices[at(end - 1)]
        for p in range(a_indptr[at(row)] + 0, a_indptr[at(row + 1)] + 0):
            prefetch(b_indptr, a_indices[at(min(p + 16, last))])
            prefetch(b_indices, b_indptr[at(a_indices[at(min(p + 6, last))])])
            k, a = a_indices[at(p)], a_values[at(p)]
            for q in range(at(b_indptr[at(k)]), at(b_indptr[at(k + 1)])):
                if b_indices[q] > highest:
                    break
                place = work_places[at(b_indices[q])]
                if place:
                    target = at(first + place - 1)
                    out[target] = multiply_add(out[target], a, b_values[q])
        for p in range(first, end):
            work_places[at(indices[at(p)])] = 0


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
) -> None:
    """A dot product for each entry, where B is given by columns. `work_row`: a zero for each k."""
    zero, last = zero_of(out), len(indices) - 1
    for i in range(len(a_rows)):
        row = a_rows[i]
        if indptr[i] == indptr[i + 1] or row < 0:
            continue
        for t in range(at(a_indptr[at(row)]), at(a_indptr[at(row + 1)])):
            work_row[at(a_indices[t])] = a_values[t]
        for p in range(indptr[i] + 0, indptr[i + 1] + 0):
            prefetch(b_indptr, indices[at(min(p + 16, last))])
            ahead = b_indptr[at(indices[at(min(p + 6, last))])]
            prefetch(b_indices, ahead)
            prefetch(b_values, ahead)
            j, total = indices[at(p)], zero
            for q in range(at(b_indptr[at(j)]), at(b_indptr[at(j + 1)])):
                a = work_row[at(b_indices[q])]
                total = multiply_add(total, a, either(a != zero, b_values[q], zero))
            out[at(p)] = total
        for t in range(at(a_indptr[at(row)]), at(a_indptr[at(row + 1)])):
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
) -> None:
    """B[k, j] is dense[k * row_step + j * column_step]."""
    zero = zero_of(out)
    for i in range(len(a_rows)):
        row = a_rows[i]
        if row < 0:
            continue
        for p in range(at(indptr[i]), at(indptr[i + 1])):
            total, column = zero, indices[p] * column_step
            for q in range(at(a_indptr[at(row)]), at(a_indptr[at(row + 1)])):
                b = dense[at(a_indices[q] * row_step + column)]
                total = multiply_add(total, either(b != zero, a_values[q], zero), b)
            out[p] = total


@kernel
def masked_dense(
    indptr: Array, indices: Array, a_rows: Array, a: Array, b_columns: Array, out: Array
) -> None:
    """A is dense, and so is B, given by columns."""
    zero, inner, last = zero_of(out), a.shape[1], len(indices) - 1
    for i in range(len(a_rows)):
        if a_rows[i] < 0:
            continue
        row = at(a_rows[i])
        for p in range(indptr[i] + 0, indptr[i + 1] + 0):
            prefetch(b_columns, indices[at(min(p + 4, last))] * inner)
            j, total = at(indices[at(p)]), zero
            for k in range(at(inner)):
                total = multiply_add(total, a[row, k], b_columns[j, k])
            if total != total:
                total = zero
                for k in range(at(inner)):
                    if a[row, k] != zero and b_columns[j, k] != zero:
                        total = multiply_add(total, a[row, k], b_columns[j, k])
            out[at(p)] = total
