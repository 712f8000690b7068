"""Sorting entries into rows, and rows by column. Every sort here is stable."""

from dsparse_blocks.kernels.base.jit import Array, at, kernel
from dsparse_blocks.kernels.base.machine import CACHED_BYTES, prefetch, size_of
from dsparse_blocks.kernels.base.ranking import rank

# Ranking a row takes quadratic time, so rows longer than this go through two counting sorts.
LONGEST_RANKED = 1024
_WRITES_AHEAD = 24


@kernel
def partition_entries(
    keys: Array,
    indices: Array,
    values: Array,
    shift: int,
    out_ends: Array,
    out_keys: Array,
    out_indices: Array,
    out_values: Array,
) -> None:
    """Partition k of the outputs gets the entries p with keys[p] >> shift == k.

    `out_ends` holds zeros, one more than there are partitions, and receives each partition's end.
    """
    for p in range(len(keys)):
        out_ends[at((keys[p] >> shift) + 1)] += 1
    for k in range(1, len(out_ends)):
        out_ends[at(k)] += out_ends[at(k - 1)]
    for p in range(len(keys)):
        partition = at(keys[p] >> shift)
        target = out_ends[partition]
        out_ends[partition] += 1
        out_keys[at(target)] = keys[p]
        out_indices[at(target)], out_values[at(target)] = indices[p], values[p]
        # There are more partitions than the hardware prefetcher can track.
        prefetch(out_keys, target + 32)
        prefetch(out_indices, target + 32)
        prefetch(out_values, target + 16)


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

    `out_indptr` holds the first row's offset in the outputs, followed by zeros.
    """
    for p in range(len(keys)):
        out_indptr[at(keys[p] - first_key + 1)] += 1
    start = out_indptr[0] + 0
    for k in range(1, len(out_indptr)):
        start, out_indptr[at(k)] = start + out_indptr[at(k)], start
    for p in range(len(keys)):
        slot = at(keys[p] - first_key + 1)
        target = at(out_indptr[slot])
        out_indptr[slot] += 1
        out_indices[target], out_values[target] = indices[p], values[p]


@kernel
def end_rows(keys: Array, out_indptr: Array) -> None:
    """out_indptr[k + 1] = how many of the ascending `keys` are <= k. `out_indptr` starts zeroed."""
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
    columns, keys, ranks, ties = work_lists[0], work_lists[1], work_lists[2], work_lists[3]
    for i in range(len(indptr) - 1):
        start, n = indptr[i] + 0, indptr[i + 1] - indptr[i]
        if n < 2:
            continue
        for t in range(n):
            columns[at(t)] = out_indices[at(start + t)]
            work_values[at(t)] = out_values[at(start + t)]
            ties[at(t)] = 0
        rank(columns, 0, n, keys, ranks)
        for t in range(n):
            smaller = ranks[at(t)]
            target = at(start + smaller + ties[at(smaller)])
            ties[at(smaller)] += 1
            out_indices[target], out_values[target] = columns[at(t)], work_values[at(t)]


@kernel
def count_keys(keys: Array, out_counts: Array) -> None:
    """out_counts[k] += how many keys equal k."""
    for p in range(len(keys)):
        out_counts[at(keys[p])] += 1


@kernel
def counts_to_starts(out_counts: Array, out_indptr: Array) -> None:
    """Turn out_counts[s, k], the entries that span s has for row k, into where they start.

    Within a row, spans follow one another. `out_indptr` gets the pointers of the whole rows.
    """
    start = 0
    for k in range(out_counts.shape[1]):
        out_indptr[k] = start
        for span in range(out_counts.shape[0]):
            start, out_counts[span, k] = start + out_counts[span, k], start
    out_indptr[len(out_indptr) - 1] = start


@kernel
def transpose_rows(
    indptr: Array,
    indices: Array,
    values: Array,
    first_row: int,
    out_starts: Array,
    out_indices: Array,
    out_values: Array,
) -> None:
    """Write each entry (first_row + i, j) into row j of the transpose, at out_starts[j] onwards."""
    last = at(indptr[len(indptr) - 1]) - at(1)
    is_cached = len(values) * size_of(values) <= CACHED_BYTES
    for i in range(len(indptr) - 1):
        for p in range(at(indptr[i]), at(indptr[i + 1])):
            if not is_cached:
                soon = at(out_starts[at(indices[min(p + at(_WRITES_AHEAD), last)])])
                prefetch(out_indices, soon)
                prefetch(out_values, soon)
            j = at(indices[p])
            target = at(out_starts[j])
            out_starts[j] += 1
            out_indices[target], out_values[target] = first_row + i, values[p]
