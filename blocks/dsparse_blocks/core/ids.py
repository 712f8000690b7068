"""Linear ids, and sets of them as ascending int64 arrays. No cost here grows with an extent."""

from collections.abc import Mapping, Sequence

import numpy as np

from dsparse_blocks.core.dtypes import INT64, Array, Shape, index_dtype
from dsparse_blocks.core.memory import allocate, shrink
from dsparse_blocks.core.threads import even_spans, map_spans, span_count
from dsparse_blocks.kernels.arrays.ids import bucket_ids, find_ids, merge_ids
from dsparse_blocks.kernels.arrays.search import sift

# A look-up table with a slot for every id is used while it has at most this many slots per key.
_TABLE_SLACK = 8

_SIEVE_LENGTH = 1 << 15  # bytes, which fit the first-level cache


def table_pays(extent: int, keys: int) -> bool:
    """Whether a table of length `extent` is small enough for this many keys."""
    return extent <= _TABLE_SLACK * keys + 1024


def sieve_pays(ids: int, keys: int) -> bool:
    """Whether `match` should first filter this many keys through a sieve of this many ids."""
    return ids * _TABLE_SLACK <= _SIEVE_LENGTH < keys


def ravel(coords: Sequence[Array], shape: Shape, count: int) -> Array:
    """The C-order ids of `count` cells. With no axes they are all zero."""
    ids = None
    for coordinate, size in zip(coords, shape, strict=True):
        if size > 1:
            ids = coordinate if ids is None else np.multiply(ids, size, dtype=INT64) + coordinate
    return np.zeros(count, np.int32) if ids is None else ids


def ravel_axes(coords: Mapping[int, Array], shape: Shape, axes: Sequence[int], count: int) -> Array:
    """As `ravel`, over only `axes` of `shape`. Axes of length one need no coordinates."""
    axes = [axis for axis in axes if shape[axis] > 1]
    return ravel([coords[axis] for axis in axes], tuple(shape[axis] for axis in axes), count)


def unravel(ids: Array, shape: Shape) -> list[Array]:
    """The coordinates of C-order ids, an array for each axis."""
    coords = []
    for axis in reversed(range(len(shape))):
        if shape[axis] <= 1:
            coords.append(np.zeros(len(ids), np.int32))
        elif all(size == 1 for size in shape[:axis]):
            coords.append(ids)
        else:
            quotient = np.floor_divide(ids, shape[axis], dtype=INT64)
            coords.append(ids - quotient * shape[axis])
            ids = quotient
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
    if not len(ids):
        return np.full(len(keys), -1, np.int32)
    positions = np.empty(len(keys), index_dtype(len(ids)))
    span = int(ids[-1] - ids[0])
    # Bucketing reads every id, which a few keys do not repay.
    buckets = 2 * len(ids) if table_pays(len(ids), 4 * len(keys)) else 1
    shift = (span // buckets).bit_length()
    starts = np.zeros((span >> shift) + 2, INT64)
    if len(starts) == 2:
        starts[1] = len(ids)
    else:
        bucket_ids(ids, shift, starts)

    def find(first: int, stop: int) -> None:
        find_ids(ids, keys[first:stop], shift, starts, positions[first:stop])

    map_spans(find, even_spans(len(keys), span_count(5 * len(keys))))
    return positions


def match(ids: Array, keys: Array) -> tuple[Array | None, Array]:
    """The indices of the keys that are in `ids` (None if all are), and their positions there."""
    sifted = None
    if sieve_pays(len(ids), len(keys)):
        # With few ids, a sieve rejects most keys, a batch at a time so that they take no memory.
        sieve, passed = np.zeros(_SIEVE_LENGTH, np.uint8), np.empty(_SIEVE_LENGTH, np.int32)
        sieve[ids % _SIEVE_LENGTH] = 1
        batches = []
        for first in range(0, len(keys), len(passed)):
            count = sift(keys[first : first + len(passed)], sieve, passed)
            batches.append(np.add(passed[:count], first, dtype=INT64))
        sifted = np.concatenate(batches)
        keys = keys[sifted]
    places = locate(ids, keys)
    kept = places >= 0
    if kept.all():
        return sifted, places
    return np.flatnonzero(kept) if sifted is None else sifted[kept], places[kept]


def distinct(keys: Array, extent: int) -> Array:
    """The keys in ascending order, each once."""
    if table_pays(extent, len(keys)):
        present = np.zeros(extent, bool)
        present[keys] = True
        return np.flatnonzero(present)
    ascending = np.sort(keys)
    return ascending[run_starts(ascending)]


def compact(keys: Array, extent: int) -> tuple[Array, Array]:
    """The distinct keys, and the position of each key among them."""
    ids = distinct(keys, extent).astype(INT64, copy=False)
    if not table_pays(extent, len(keys)):
        return ids, locate(ids, keys)
    if len(ids) == extent:
        return ids, keys.astype(index_dtype(extent), copy=False)
    positions = np.empty(extent, index_dtype(len(ids)))
    positions[ids] = np.arange(len(ids))
    return ids, positions[keys]
