"""Merging the sorted rows of two matrices, with no unpredictable branches."""

from dsparse_blocks.kernels.base.jit import Array, at, kernel
from dsparse_blocks.kernels.base.machine import either, zero_of


@kernel
def merge_rows(
    a_indptr: Array,
    a_indices: Array,
    b_indptr: Array,
    b_indices: Array,
    out_indptr: Array,
    out_indices: Array,
) -> int:
    """Row i = the union of the columns of A[i] and B[i]. Returns the count. Needs room for both."""
    count = 0
    out_indptr[0] = 0
    for i in range(len(a_indptr) - 1):
        p, p_stop = a_indptr[i] + 0, a_indptr[i + 1] + 0
        q, q_stop = b_indptr[i] + 0, b_indptr[i + 1] + 0
        while p < p_stop and q < q_stop:
            x, y = a_indices[at(p)], b_indices[at(q)]
            out_indices[at(count)] = min(x, y)
            count += 1
            p += x <= y
            q += y <= x
        while p < p_stop:
            out_indices[at(count)] = a_indices[at(p)]
            count += 1
            p += 1
        while q < q_stop:
            out_indices[at(count)] = b_indices[at(q)]
            count += 1
            q += 1
        out_indptr[i + 1] = count
    return count


@kernel
def pick_entries(
    indptr: Array,
    indices: Array,
    b_starts: Array,
    b_stops: Array,
    b_indices: Array,
    b_values: Array,
    out: Array,
) -> None:
    """out[p] = B[i, indices[p]] for each p of row i. Unchanged where B has no such entry."""
    for i in range(len(indptr) - 1):
        p, p_stop = indptr[i] + 0, indptr[i + 1] + 0
        q, q_stop = b_starts[i] + 0, b_stops[i] + 0
        while p < p_stop and q < q_stop:
            x, y = indices[at(p)], b_indices[at(q)]
            out[at(p)] = either(x == y, b_values[at(q)], out[at(p)])
            p += x <= y
            q += y <= x


@kernel
def add_rows(
    a_indptr: Array,
    a_indices: Array,
    a_values: Array,
    b_indptr: Array,
    b_indices: Array,
    b_values: Array,
    out_indptr: Array,
    out_indices: Array,
    out_values: Array,
) -> int:
    """C = A + B, without zero sums. Returns C's entry count. The outputs have room for A and B."""
    zero = zero_of(a_values)
    count = 0
    out_indptr[0] = 0
    for i in range(len(a_indptr) - 1):
        p, p_stop = a_indptr[i] + 0, a_indptr[i + 1] + 0
        q, q_stop = b_indptr[i] + 0, b_indptr[i + 1] + 0
        while p < p_stop and q < q_stop:
            x, y = a_indices[at(p)], b_indices[at(q)]
            out_indices[at(count)] = min(x, y)
            if x == y:
                out_values[at(count)] = a_values[at(p)] + b_values[at(q)]
                count += out_values[at(count)] != zero
            else:
                out_values[at(count)] = either(x < y, a_values[at(p)], b_values[at(q)])
                count += 1
            p += x <= y
            q += y <= x
        while p < p_stop:
            out_indices[at(count)], out_values[at(count)] = a_indices[at(p)], a_values[at(p)]
            count += 1
            p += 1
        while q < q_stop:
            out_indices[at(count)], out_values[at(count)] = b_indices[at(q)], b_values[at(q)]
            count += 1
            q += 1
        out_indptr[i + 1] = count
    return count
