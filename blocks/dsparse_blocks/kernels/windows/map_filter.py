"""Correlating a map of one channel with one filter, a row of outputs at a time.

Output row o has the pairs p in indptr[o] : indptr[o + 1]: row taps[p] of the filter lies on the
map's stored row rows[p]. To stamp is to add a filter row, scaled by an entry, into a row of sums.
"""

from dsparse_blocks.kernels.base.jit import Array, at, kernel
from dsparse_blocks.kernels.base.lanes import Width, add_scaled, load, no_lanes, store
from dsparse_blocks.kernels.base.machine import zero_of

GROUP_BITS = 5  # sums are marked, and drained, in groups of 32
GROUP = 1 << GROUP_BITS


@kernel
def count_stamped(
    indptr: Array, rows: Array, x_indptr: Array, x_slots: Array, length: int, work_seen: Array
) -> int:
    """An upper bound on the cells that stamps of `length` cover. `work_seen`: a slot per group."""
    work_seen[:] = -1
    total = 0
    for o in range(len(indptr) - 1):
        groups = stamps = 0
        for p in range(indptr[o], indptr[o + 1]):
            for q in range(at(x_indptr[rows[p]]), at(x_indptr[rows[p] + 1])):
                stamps += 1
                for g in range(
                    x_slots[q] >> GROUP_BITS, ((x_slots[q] + length - 1) >> GROUP_BITS) + 1
                ):
                    groups += work_seen[at(g)] != o
                    work_seen[at(g)] = o
        total += min(groups * GROUP, stamps * length)
    return total


@kernel
def stamp_rows(
    indptr: Array,
    taps: Array,
    rows: Array,
    x_indptr: Array,
    x_slots: Array,
    x_values: Array,
    stamps: Array,
    length: int,
    width: Width,
    firsts: Array,
    columns: int,
    count: int,
    work_sums: Array,
    work_marks: Array,
    work_groups: Array,
    out_ends: Array,
    out_indices: Array,
    out_values: Array,
) -> int:
    """sums[x_slots[q] + s] += x_values[q] * stamps[taps[p], s], for each entry q of row rows[p].

    A row of `stamps` is `length` values, zero-padded to whole vectors. Group g of the sums holds
    the output's columns from firsts[g] on. Non-zeros in range(columns) are appended at `count`, and
    the new count is returned. Sums and marks start zeroed; operands are finite.
    """
    zero, lanes, padded = zero_of(x_values), len(width), stamps.shape[1]
    for o in range(len(indptr) - 1):
        touched = 0
        for p in range(indptr[o], indptr[o + 1]):
            for q in range(at(x_indptr[rows[p]]), at(x_indptr[rows[p] + 1])):
                slot, value = x_slots[q] + 0, x_values[q]
                for s in range(0, padded, lanes):
                    stamp = load(stamps, taps[p] * padded + s, width, lanes)
                    total = add_scaled(load(work_sums, slot + s, width, lanes), value, stamp)
                    store(work_sums, slot + s, total, lanes)
                for g in range(slot >> GROUP_BITS, ((slot + length - 1) >> GROUP_BITS) + 1):
                    work_groups[at(touched)] = g
                    touched += 1 - work_marks[at(g)]
                    work_marks[at(g)] = 1
        work_groups[:touched].sort()
        for t in range(touched):
            group = work_groups[at(t)]
            first, start = firsts[at(group)], group << GROUP_BITS
            for lane in range(max(-first, 0), min(columns - first, GROUP)):
                out_indices[at(count)] = first + lane
                out_values[at(count)] = work_sums[at(start + lane)]
                count += work_sums[at(start + lane)] != zero
            for lane in range(GROUP):
                work_sums[at(start + lane)] = zero
            work_marks[at(group)] = 0
        out_ends[o] = count
    return count


@kernel
def slide_rows(
    indptr: Array, taps: Array, rows: Array, x: Array, weights: Array, width: Width, out: Array
) -> None:
    """out[o, j] = sum over pairs p and s of x[rows[p], j + s] * weights[taps[p], s]

    `x` is dense and finite, with its padding stored.
    """
    lanes, columns = len(width), out.shape[1]
    for o in range(len(out)):
        for j in range(0, columns, lanes):
            count, total = min(lanes, columns - j), no_lanes(x, width)
            for p in range(indptr[o], indptr[o + 1]):
                start, tap = rows[p] * x.shape[1] + j, at(taps[p])
                for s in range(weights.shape[1]):
                    total = add_scaled(total, weights[tap, at(s)], load(x, start + s, width, count))
            store(out, o * columns + j, total, count)
