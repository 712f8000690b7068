"""Sorting entries into rows, and rows by column. Every sort here is stable."""

from dsparse_blocks.kernels.base.jit import Array, at, kernel
from dsparse_blocks.kernels.base.machine import prefetch
from dsparse_blocks.kernels.base.ranking import rank

# Ranking a row is quadratic; longer ones are left to two counting sorts.
LONGEST_RANKED = 1024


@kernel
def deal_entries(
    keys: Array,
    indices: Array,
    values: Array,
    shift: int,
    out_ends: Array,
    out_keys: Array,
    out_indices: Array,
    out_values: Array,
) -> None:
    """Pile k of the outputs gets the entries p with keys[p] >> shift == k.

    `out_ends` holds zeros, one more than there are piles, and gets where each pile ends.
    """
    for p in range(len(keys)):
        out_ends[at((keys[p] >> shift) + 1)] += 1
    for k in range(1, len(out_ends)):
        out_ends[at(k)] += out_ends[at(k - 1)]
    for p in range(len(keys)):
        pile = at(keys[p] >> shift)
        place = out_ends[pile]
        out_ends[pile] += 1
        out_keys[at(place)] = keys[p]
        out_indices[at(place)], out_values[at(place)] = indices[p], values[p]
        # There are more piles than the processor follows by itself.
        prefetch(out_keys, place + 32)
        prefetch(out_indices, place + 32)
        prefetch(out_values, place + 16)


@kernel
def bucket_entries(
    keys: Array,
    indices: Array,
    values: Array,
    first_key: int,
    out_indptr: Array,
    out_indices: Array,
    out_values: Array,
) -> None:
    """Row k of the output gets the entries p with keys[p] == first_key + k.

    `out_indptr` holds where the first row starts in the outputs, and then zeros.
    """
    for p in range(len(keys)):
        out_indptr[at(keys[p] - first_key + 1)] += 1
    start = out_indptr[0] + 0
    for k in range(1, len(out_indptr)):
        start, out_indptr[at(k)] = start + out_indptr[at(k)], start
    for p in range(len(keys)):
        slot = at(keys[p] - first_key + 1)
        place = at(out_indptr[slot])
        out_indptr[slot] += 1
        out_indices[place], out_values[place] = indices[p], values[p]


@kernel
def end_rows(keys: Array, out_indptr: Array) -> None:
    """out_indptr[k + 1] = how many of the rising `keys` are at most k. It holds zeros."""
    for p in range(len(keys)):
        out_indptr[at(keys[p] + 1)] = p + 1
    for k in range(1, len(out_indptr)):
        out_indptr[at(k)] = max(out_indptr[at(k)], out_indptr[at(k - 1)])


@kernel
def sort_short_rows(
    indptr: Array, work_lists: Array, work_values: Array, out_indices: Array, out_values: Array
) -> None:
    """Sort each row by column, stably and in place.

    `work_values` has room for the longest row, and each of the four `work_lists` RANK_LANES more.
    """
    columns, keys, places, ties = work_lists[0], work_lists[1], work_lists[2], work_lists[3]
    for i in range(len(indptr) - 1):
        start, n = indptr[i] + 0, indptr[i + 1] - indptr[i]
        if n < 2:
            continue
        for t in range(n):
            columns[at(t)] = out_indices[at(start + t)]
            work_values[at(t)] = out_values[at(start + t)]
            ties[at(t)] = 0
        rank(columns, 0, n, keys, places)
        for t in range(n):
            least = places[at(t)]
            place = at(start + least + ties[at(least)])
            ties[at(least)] += 1
            out_indices[place], out_values[place] = columns[at(t)], work_values[at(t)]
