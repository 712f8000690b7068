"""Compressed rows times compressed rows, where neighbouring rows of A have similar columns.

A bundle of rows of A shares one pass over each row of B, with one vector lane for each of its rows.
Finite-element matrices are the usual case: the unknowns of one node have the same neighbours.
"""

from dsparse_blocks.kernels.base.jit import Array, at, inlined, kernel
from dsparse_blocks.kernels.base.lanes import add_scaled, differing, load, no_lanes, store
from dsparse_blocks.kernels.base.machine import either, lowest_bit, zero_of
from dsparse_blocks.kernels.base.marks import MARK_BITS, marked

BUNDLE = 8
_WIDTH = (0,) * BUNDLE
_NO_COLUMN = 2**62


@inlined
def _start(indptr: Array, indices: Array, top: int, cursors: Array) -> int:
    """cursors[0], cursors[1] = the starts and stops of a bundle's rows. Returns its min column."""
    first = _NO_COLUMN
    for lane in range(BUNDLE):
        start = indptr[at(min(top + lane, len(indptr) - 1))]
        stop = indptr[at(min(top + lane + 1, len(indptr) - 1))]
        cursors[0, lane], cursors[1, lane] = start, stop
        if start < stop:
            first = min(first, indices[at(start)])
    return first


@inlined
def _advance(indices: Array, values: Array, column: int, cursors: Array, factors: Array) -> int:
    """factors = the bundle's values in `column`. Returns its next column, or _NO_COLUMN."""
    next_column, last = _NO_COLUMN, len(indices) - 1
    for lane in range(BUNDLE):
        p, stop = cursors[0, lane], cursors[1, lane]
        is_here = (p < stop) & (indices[at(min(p, last))] == column)
        factors[lane] = either(is_here, values[at(min(p, last))], zero_of(values))
        p += is_here
        cursors[0, lane] = p
        next_column = min(next_column, either(p < stop, indices[at(min(p, last))] + 0, _NO_COLUMN))
    return next_column


@kernel
def multiply_bundles(
    a_indptr: Array,
    a_indices: Array,
    a_values: Array,
    b_indptr: Array,
    b_indices: Array,
    b_values: Array,
    work_cursors: Array,
    work_factors: Array,
    work_sums: Array,
    work_marks: Array,
    work_columns: Array,
    out_indptr: Array,
    out_indices: Array,
    out_values: Array,
) -> tuple[int, int, int, int, bool]:
    """C[i, j] = sum over k of A[i, k] * B[k, j]

    Rows of C come out sorted and without zeros; its entries need one spare slot. `work_cursors` is
    (2, BUNDLE) and `work_factors` is (BUNDLE,). Each column of B has BUNDLE zeros in `work_sums`, a
    zero in `work_marks` (padded to whole nodes) and a slot in `work_columns`.

    Returns how many rows of B, entries of B, columns of C and nodes of marks the bundles visited,
    and whether they met a NaN, which leaves C unfinished. Absent entries of A are multiplied as
    zeros, so the NaN may be spurious, and C may have no room for it.
    """
    zero, zeros = zero_of(a_values), no_lanes(a_values, _WIDTH)
    count, visits, products, cells, nodes, nans = 0, 0, 0, 0, 0, 0
    bottom, out_indptr[0] = len(a_indptr) - 1, 0
    for first_row in range(0, bottom, BUNDLE):
        low, high, n = _NO_COLUMN, -1, 0
        k = _start(a_indptr, a_indices, first_row, work_cursors)
        while k != _NO_COLUMN:
            first, stop = at(b_indptr[at(k)]), at(b_indptr[at(k + 1)])
            k = _advance(a_indices, a_values, k, work_cursors, work_factors)
            visits += 1
            if first == stop:
                continue
            factors, products = load(work_factors, 0, _WIDTH, BUNDLE), products + int(stop - first)
            low, high = min(low, b_indices[first]), max(high, b_indices[stop - at(1)])
            for q in range(first, stop):
                j = b_indices[q] + 0
                sums = load(work_sums, j * BUNDLE, _WIDTH, BUNDLE)
                store(work_sums, j * BUNDLE, add_scaled(sums, b_values[q], factors), BUNDLE)
                work_marks[at(j)] = 1

        for node in range(low >> MARK_BITS, (high >> MARK_BITS) + 1):
            bits, nodes = marked(work_marks, node), nodes + 1
            while bits:
                work_columns[at(n)] = (node << MARK_BITS) + lowest_bit(bits)
                bits &= bits - 1
                n += 1
        for t in range(n):
            sums = load(work_sums, work_columns[t] * BUNDLE, _WIDTH, BUNDLE)
            nans |= differing(sums, sums)
        for lane in range(min(BUNDLE, bottom - first_row)):
            for t in range(0 if nans else n):
                total = work_sums[at(work_columns[t] * BUNDLE + lane)]
                out_indices[at(count)], out_values[at(count)] = work_columns[t], total
                count += total != zero
            out_indptr[at(first_row + lane + 1)] = count
        for t in range(n):
            store(work_sums, work_columns[t] * BUNDLE, zeros, BUNDLE)
        cells += n
    return visits, products, cells, nodes, nans != 0
