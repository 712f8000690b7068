"""Sets of ids, held as ascending int64 arrays without repeats."""

from dsparse_blocks.kernels.base.jit import Array, at, kernel
from dsparse_blocks.kernels.base.machine import prefetch


@kernel
def merge_ids(left: Array, right: Array, out: Array) -> int:
    """out = left | right. Returns its length; `out` has room for both."""
    i = j = count = 0
    while i < len(left) and j < len(right):
        a, b = left[at(i)], right[at(j)]
        out[at(count)] = min(a, b)
        i += a <= b
        j += b <= a
        count += 1
    for p in range(i, len(left)):
        out[at(count + p - i)] = left[at(p)]
    count += len(left) - i
    for p in range(j, len(right)):
        out[at(count + p - j)] = right[at(p)]
    return count + len(right) - j


@kernel
def bucket_ids(ids: Array, shift: int, out_starts: Array) -> None:
    """out_starts[b] = how many ids have (id - ids[0]) >> shift below b. It starts as zeros."""
    for p in range(len(ids)):
        out_starts[at(((ids[p] - ids[0]) >> shift) + 1)] += 1
    for bucket in range(1, len(out_starts)):
        out_starts[bucket] += out_starts[bucket - 1]


@kernel
def find_ids(ids: Array, keys: Array, shift: int, starts: Array, out: Array) -> None:
    """ids[out[p]] = keys[p], or out[p] = -1. `ids` is not empty; `keys` are in any order.

    `starts` is from `bucket_ids`, so evenly spread ids leave little to bisect.
    """
    low, high, last = ids[0], ids[len(ids) - 1], len(keys) - 1
    for p in range(len(keys)):
        prefetch(starts, (keys[at(min(p + 16, last))] - low) >> shift)
        prefetch(ids, starts[at((min(max(keys[at(min(p + 8, last))], low), high) - low) >> shift)])
        key = keys[p]
        position = -1
        if low <= key <= high:
            bucket = (key - low) >> shift
            first, span = starts[at(bucket)], starts[at(bucket + 1)]
            span -= first
            while span > 1:
                half = span >> 1
                first += half * (ids[at(first + half)] <= key)
                span -= half
            if ids[at(first)] == key:
                position = first
        out[p] = position
