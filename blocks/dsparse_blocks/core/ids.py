"""Linear ids, and sets of them as ascending int64 arrays. No cost here follows an extent."""

from collections.abc import Sequence

import numpy as np

from dsparse_blocks.core.dtypes import INT64, Array, Shape, index_dtype
from dsparse_blocks.core.memory import allocate, shrink
from dsparse_blocks.kernels.arrays.ids import find_ids, merge_ids
from dsparse_blocks.kernels.arrays.search import sift

# A table with a place for every id is used while it has at most this many places for each key.
_TABLE_SLACK = 8

_SIEVE_LENGTH = 1 << 15  # bytes, which fit the first-level cache


def table_pays(extent: int, keys: int) -> bool:
    """Whether an array as long as an axis is in proportion to the keys that will index it."""
    return extent <= _TABLE_SLACK * keys + 1024


def sieve_pays(ids: int, keys: int) -> bool:
    """Whether `match` can drop most keys at a glance."""
    return ids * _TABLE_SLACK <= _SIEVE_LENGTH < keys


def ravel(coords: Sequence[Array], shape: Shape, count: int) -> Array:
    """The C-order ids of `count` cells. With no axes they are all zero."""
    ids = None
    for coordinate, size in zip(coords, shape, strict=True):
        if size > 1:
            ids = coordinate if ids is None else np.multiply(ids, size, dtype=INT64) + coordinate
    return np.zeros(count, np.int32) if ids is None else ids


def unravel(ids: Array, shape: Shape) -> list[Array]:
    """The coordinates of C-order ids, an array for each axis."""
    coords = []
    for axis in reversed(range(len(shape))):
        if shape[axis] <= 1:
            coords.append(np.zeros(len(ids), np.int32))
        elif all(size == 1 for size in shape[:axis]):
            coords.append(ids)
        else:
            above = np.floor_divide(ids, shape[axis], dtype=INT64)
            coords.append(ids - above * shape[axis])
            ids = above
    return coords[::-1]


def run_starts(ascending: Array) -> Array:
    """Where each run of equal values starts."""
    starts = np.ones(len(ascending), bool)
    np.not_equal(ascending[1:], ascending[:-1], out=starts[1:])
    return np.flatnonzero(starts)


def offsets(lengths: Array) -> Array:
    """The `indptr` of rows with these lengths."""
    indptr = np.zeros(len(lengths) + 1, INT64)
    np.cumsum(lengths, out=indptr[1:])
    return indptr


def union(sets: Sequence[Array]) -> Array:
    if len(sets) == 1:
        return sets[0]
    left, right = union(sets[: len(sets) // 2]), union(sets[len(sets) // 2 :])
    merged = allocate(len(left) + len(right), INT64, "A list of occupied rows")
    return shrink(merged, merge_ids(left, right, merged))


def locate(ids: Array, keys: Array) -> Array:
    """The position of each key among `ids`, or -1."""
    positions = np.empty(len(keys), index_dtype(len(ids)))
    if not len(ids):
        positions.fill(-1)
        return positions
    span = int(ids[-1] - ids[0])
    # Bucketing reads every id, which a few keys do not repay.
    buckets = 2 * len(ids) if table_pays(len(ids), 4 * len(keys)) else 1
    shift = (span // buckets).bit_length()
    find_ids(ids, keys, shift, np.zeros((span >> shift) + 2, INT64), positions)
    return positions


def match(ids: Array, keys: Array) -> tuple[Array | None, Array]:
    """Which keys are among `ids`, or None if all are, and the position there of each of those."""
    found = None
    if sieve_pays(len(ids), len(keys)):
        # Few ids: most keys fall through a sieve, a batch at a time, and take no memory.
        sieve, passed = np.zeros(_SIEVE_LENGTH, np.uint8), np.empty(_SIEVE_LENGTH, np.int32)
        sieve[ids % _SIEVE_LENGTH] = 1
        batches = [
            np.add(
                passed[: sift(keys[first : first + len(passed)], sieve, passed)], first, dtype=INT64
            )
            for first in range(0, len(keys), len(passed))
        ]
        found = np.concatenate(batches)
        keys = keys[found]
    places = locate(ids, keys)
    kept = places >= 0
    if kept.all():
        return found, places
    return np.flatnonzero(kept) if found is None else found[kept], places[kept]


def compact(keys: Array, extent: int) -> tuple[Array, Array]:
    """The distinct keys, and the position of each key among them."""
    if table_pays(extent, len(keys)):
        present = np.zeros(extent, bool)
        present[keys] = True
        ids = np.flatnonzero(present)
        if len(ids) == extent:
            return ids, keys.astype(index_dtype(extent), copy=False)
        positions = np.empty(extent, index_dtype(len(ids)))
        positions[ids] = np.arange(len(ids))
        return ids, positions[keys]
    ascending = np.sort(keys)
    ids = ascending[run_starts(ascending)].astype(INT64, copy=False)
    return ids, locate(ids, keys)
