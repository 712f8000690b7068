"""Compressed rows times compressed rows, where both have a few well-filled diagonals.

Diagonal d of A times diagonal e of B adds to diagonal d + e of the product, so neighbouring rows
share vector registers and no column is looked up. Bands and grids' stencils are such matrices.
An entry (i, j) lies on the diagonal whose offset is j - i.
"""

from dsparse_blocks.kernels.base.jit import Array, at, inlined, kernel
from dsparse_blocks.kernels.base.lanes import Width, add_products, differing, load, no_lanes, store
from dsparse_blocks.kernels.base.machine import prefetch, zero_of

_PANELS_AHEAD = 2  # the prefetch distance


@kernel
def list_diagonals(indptr: Array, indices: Array, first: int, stop: int, out: Array) -> int:
    """List the offsets of rows first:stop in order. Returns how many, or -1 if `out` is full."""
    count = 0
    for i in range(first, stop):
        start, end = indptr[at(i)] + 0, indptr[at(i + 1)] + 0
        if end - start == count:
            differences = 0
            for d in range(count):
                differences |= (indices[at(start + d)] - i) ^ out[d]
            if not differences:
                continue
        d = 0
        for p in range(start, end):
            offset = indices[at(p)] - i
            while d < count and out[at(d)] < offset:
                d += 1
            if d == count or out[at(d)] != offset:
                if count == len(out):
                    return -1
                for later in range(count, d, -1):
                    out[at(later)] = out[at(later - 1)]
                out[at(d)], count = offset, count + 1
            d += 1
    return count


@inlined
def _spread_row(
    indptr: Array, indices: Array, values: Array, i: int, offsets: Array, out: Array, place: int
) -> None:
    """out[d, place] = M[i, i + offsets[d]], where `offsets` covers the row."""
    p, end = indptr[at(i)] + 0, indptr[at(i + 1)] + 0
    if end - p == len(offsets):
        for d in range(len(offsets)):
            out[d, at(place)] = values[at(p + d)]
        return
    for d in range(len(offsets)):
        is_here = p < end and indices[at(p)] - i == offsets[d]
        out[d, at(place)] = values[at(p)] if is_here else zero_of(values)
        p += is_here


@kernel
def spread_diagonals(
    indptr: Array,
    indices: Array,
    values: Array,
    first: int,
    stop: int,
    origin: int,
    offsets: Array,
    out: Array,
) -> None:
    """out[d, i - origin] = M[i, i + offsets[d]], for first <= i < stop"""
    for i in range(first, stop):
        _spread_row(indptr, indices, values, i, offsets, out, i - origin)


@kernel
def multiply_diagonals(
    a_indptr: Array,
    a_indices: Array,
    a_values: Array,
    first: int,
    a_offsets: Array,
    b_diagonals: Array,
    c_offsets: Array,
    pair_ends: Array,
    pairs: Array,
    width: Width,
    work_a: Array,
    work_c: Array,
    out_indptr: Array,
    out_indices: Array,
    out_values: Array,
) -> bool:
    """C[i, i + c_offsets[c]] = sum over pairs (d, b) of A[i, i + a_offsets[d]] * b_diagonals[b + i]

    For the rows from `first` on. The pairs of diagonal c end at pairs[pair_ends[c]]. `b_diagonals`
    is flat, with len(width) spare slots. The work arrays have a row of len(width) values for each
    diagonal. Rows of C come out sorted and without zeros; its entries need one spare slot.

    Returns whether it met a NaN, which leaves C unfinished. Absent entries are multiplied as zeros,
    so the NaN may be spurious, and C may have no room for it.
    """
    lanes, zero, rows = len(width), zero_of(a_values), len(out_indptr) - 1
    count = nans = out_indptr[0] = 0
    for top in range(first, first + rows, lanes):
        height = min(lanes, first + rows - top)
        for lane in range(height):
            _spread_row(a_indptr, a_indices, a_values, top + lane, a_offsets, work_a, lane)
        t = 0
        for c in range(len(c_offsets)):
            sums = no_lanes(a_values, width)
            while t < pair_ends[c]:
                factors = load(work_a, pairs[at(t), 0] * lanes, width, lanes)
                start = pairs[at(t), 1] + top
                prefetch(b_diagonals, start + _PANELS_AHEAD * lanes)
                prefetch(b_diagonals, start + _PANELS_AHEAD * lanes + lanes // 2)
                sums = add_products(sums, factors, load(b_diagonals, start, width, lanes))
                t += 1
            store(work_c, c * lanes, sums, lanes)
            nans |= differing(sums, sums) << (64 - height)  # without the lanes past the last row
        if nans:
            return True
        for lane in range(height):
            for c in range(len(c_offsets)):
                total = work_c[c, lane]
                out_indices[at(count)], out_values[at(count)] = top + lane + c_offsets[c], total
                count += total != zero
            out_indptr[at(top - first + lane + 1)] = count
    return False
