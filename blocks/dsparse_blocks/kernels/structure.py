"""Moving the entries of compressed rows about. Only `add_rows` looks at their values."""

from dsparse_blocks.kernels.jit import Array, at, kernel
from dsparse_blocks.kernels.machine import zero_of

UNSORTED, REPEATED, CANONICAL = range(3)

# Insertion sort is quadratic; longer rows are left to two counting sorts.
_LONGEST_INSERTION = 64


@kernel
def row_order(indptr: Array, indices: Array) -> int:
    """CANONICAL if columns rise in every row, REPEATED if they never fall, else UNSORTED."""
    falls = repeats = 0
    for p in range(1, len(indices)):
        falls += indices[at(p)] < indices[at(p - 1)]
        repeats += indices[at(p)] == indices[at(p - 1)]
    # Take back the pairs that straddle two rows.
    for i in range(1, len(indptr) - 1):
        start = indptr[at(i)]
        if indptr[at(i - 1)] < start < len(indices):
            falls -= indices[at(start)] < indices[at(start - 1)]
            repeats -= indices[at(start)] == indices[at(start - 1)]
    return UNSORTED if falls else REPEATED if repeats else CANONICAL


@kernel
def bucket_entries(
    keys: Array,
    indices: Array,
    values: Array,
    out_indptr: Array,
    out_indices: Array,
    out_values: Array,
) -> None:
    """Row k of the output gets the entries p with keys[p] == k, in their present order.

    `out_indptr` holds zeros, two more than there are rows; the last is scratch.
    """
    for p in range(len(keys)):
        out_indptr[at(keys[p] + 2)] += 1
    for k in range(2, len(out_indptr)):
        out_indptr[at(k)] += out_indptr[at(k - 1)]
    for p in range(len(keys)):
        slot = at(keys[p] + 1)
        place = at(out_indptr[slot])
        out_indptr[slot] += 1
        out_indices[place] = indices[p]
        out_values[place] = values[p]


@kernel
def sort_short_rows(indptr: Array, out_indices: Array, out_values: Array) -> bool:
    """Sort each row by column, stably and in place. Gives up, with False, at a long one."""
    for i in range(len(indptr) - 1):
        start, stop = indptr[i] + 0, indptr[i + 1] + 0
        for p in range(start + 1, stop):
            column = out_indices[at(p)]
            if out_indices[at(p - 1)] <= column:
                continue
            if stop - start > _LONGEST_INSERTION:
                return False
            value, place = out_values[at(p)], p
            while place > start and out_indices[at(place - 1)] > column:
                out_indices[at(place)] = out_indices[at(place - 1)]
                out_values[at(place)] = out_values[at(place - 1)]
                place -= 1
            out_indices[at(place)], out_values[at(place)] = column, value
    return True


@kernel
def copy_runs(
    indices: Array,
    values: Array,
    starts: Array,
    lengths: Array,
    targets: Array,
    shifts: Array,
    out_indices: Array,
    out_values: Array,
) -> None:
    """Copy `lengths[r]` entries from `starts[r]` to `targets[r]`, adding `shifts[r]` to columns.

    A single shift serves all the runs.
    """
    step = len(shifts) > 1
    for r in range(len(starts)):
        start, target, shift = starts[r], targets[r], shifts[at(r * step)]
        for p in range(lengths[r]):
            out_indices[at(target + p)] = indices[at(start + p)] + shift
            out_values[at(target + p)] = values[at(start + p)]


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
    """C = A + B for sorted rows, less what cancels. Returns C's entries; there is room for all."""
    zero = zero_of(a_values)
    count = 0
    out_indptr[0] = 0
    for i in range(len(a_indptr) - 1):
        p, p_stop = a_indptr[i] + 0, a_indptr[i + 1]
        q, q_stop = b_indptr[i] + 0, b_indptr[i + 1]
        while p < p_stop or q < q_stop:
            from_a = p < p_stop and (q == q_stop or a_indices[at(p)] <= b_indices[at(q)])
            from_b = q < q_stop and (p == p_stop or b_indices[at(q)] <= a_indices[at(p)])
            out_indices[at(count)] = a_indices[at(p)] if from_a else b_indices[at(q)]
            out_values[at(count)] = a_values[at(p)] if from_a else zero
            if from_b:
                out_values[at(count)] += b_values[at(q)]
            count += out_values[at(count)] != zero
            p += from_a
            q += from_b
        out_indptr[i + 1] = count
    return count
