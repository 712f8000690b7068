"""Sets of ids, held as ascending int64 arrays without repeats."""

from dsparse_blocks.kernels.base.jit import Array, at, kernel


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
def find_ids(ids: Array, keys: Array, shift: int, work_starts: Array, out: Array) -> None:
    """ids[out[p]] = keys[p], or out[p] = -1. `ids` is not empty; `keys` are in any order.

    Ids are bucketed by `(id - ids[0]) >> shift`, so evenly spread ids leave little to bisect.
    `work_starts` holds zeros, one more than there are buckets.
    """
    low, high = ids[0], ids[len(ids) - 1]
    if len(work_starts) == 2:
        work_starts[1] = len(ids)
    else:
        for p in range(len(ids)):
            work_starts[at(((ids[p] - low) >> shift) + 1)] += 1
        for bucket in range(1, len(work_starts)):
            work_starts[bucket] += work_starts[bucket - 1]
    for p in range(len(keys)):
        key = keys[p]
        position = -1
        if low <= key <= high:
            bucket = (key - low) >> shift
            first, span = work_starts[at(bucket)], work_starts[at(bucket + 1)]
            span -= first
            while span > 1:
                half = span >> 1
                first += half * (ids[at(first + half)] <= key)
                span -= half
            if ids[at(first)] == key:
                position = first
        out[p] = position
