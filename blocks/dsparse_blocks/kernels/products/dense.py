"""Compressed rows times dense rows. Dense operands are flat, with `columns` values to a row.

Sums, products and zeros are those of the semiring `ring`. In plus_times these kernels multiply the
zeros of the dense side too, so a NaN that they give may be spurious.
"""

from dsparse_blocks.kernels.base.jit import Array, at, inlined, kernel
from dsparse_blocks.kernels.base.lanes import (
    Width,
    count_bits,
    differing,
    load,
    store,
)
from dsparse_blocks.kernels.base.machine import (
    CACHE_LINE,
    CACHED_BYTES,
    prefetch,
    size_of,
)
from dsparse_blocks.kernels.base.semirings import (
    Ring,
    ring_add,
    ring_add_scaled,
    ring_multiply_add,
    ring_zero,
    ring_zeros,
)
from dsparse_blocks.kernels.base.transpose import STRIP, transpose_strip

_ENTRIES_AHEAD = 512
_ROWS_AHEAD = 20
_WORD_BITS = 64


@inlined
def _prefetch_entries(indices: Array, values: Array, position: int) -> None:
    """About a short row's worth, well ahead. Short rows hide the stream from the hardware."""
    ahead = position + at(_ENTRIES_AHEAD)
    prefetch(values, ahead)
    prefetch(values, ahead + at(8))
    prefetch(indices, ahead)


@kernel
def gather_vector(
    indptr: Array, indices: Array, values: Array, vector: Array, out: Array, ring: Ring
) -> tuple[int, bool]:
    """out[i] = sum over k of A[i, k] * vector[k]. Returns (non-zero count, whether any is NaN)."""
    zero = ring_zero(values, ring)
    entries, has_nan = 0, False
    p, one, two = at(indptr[0]), at(1), at(2)
    is_streamed = len(values) * size_of(values) > 4 * CACHED_BYTES
    for i in range(len(out)):
        stop, total, other = at(indptr[i + 1]), zero, zero
        if is_streamed:
            _prefetch_entries(indices, values, p)
        while p + one < stop:  # in pairs, which LLVM does not turn into slow gathers
            total = ring_multiply_add(total, values[p], vector[at(indices[p])], ring)
            other = ring_multiply_add(other, values[p + one], vector[at(indices[p + one])], ring)
            p += two
        if p < stop:
            total = ring_multiply_add(total, values[p], vector[at(indices[p])], ring)
            p = stop
        out[i] = total = ring_add(total, other, ring)
        entries += total != zero
        has_nan |= total != total
    return entries, has_nan


@kernel
def gather_rows(
    indptr: Array,
    indices: Array,
    values: Array,
    dense: Array,
    columns: int,
    width: Width,
    out: Array,
    ring: Ring,
) -> tuple[int, bool]:
    """out[i, :] = sum over k of A[i, k] * dense[k, :]. Returns the same as `gather_vector`."""
    zeros = ring_zeros(values, width, ring)
    last = len(indices) - 1
    entries = nans = 0
    for i in range(len(indptr) - 1):
        # Only the first vector of a dense row is prefetched: the CPU fetches the rest by itself.
        for p in range(indptr[i] + 0, indptr[i + 1] + 0):
            ahead = indices[at(min(p + _ROWS_AHEAD, last))] * columns
            for offset in range(0, len(width), CACHE_LINE // size_of(values)):
                prefetch(dense, ahead + offset)
        first = 0
        while first < columns:
            count = min(len(width), columns - first)
            total = zeros
            for p in range(indptr[i] + 0, indptr[i + 1] + 0):
                row = load(dense, indices[at(p)] * columns + first, width, count)
                total = ring_add_scaled(total, values[at(p)], row, ring)
            store(out, i * columns + first, total, count)
            nonzero = differing(total, zeros)
            if len(ring):  # lanes past the row were loaded as 0, which need not be the zero
                nonzero <<= _WORD_BITS - count
            entries += count_bits(nonzero)
            nans |= differing(total, total)
            first += len(width)
    return entries, nans != 0


@kernel
def scatter_vector(
    indptr: Array, indices: Array, values: Array, vector: Array, out: Array, ring: Ring
) -> None:
    """out[j] += sum over k of A[k, j] * vector[k]"""
    is_streamed = len(values) * size_of(values) > 4 * CACHED_BYTES
    for k in range(len(vector)):
        factor = vector[k]
        if is_streamed:
            _prefetch_entries(indices, values, at(indptr[k]))
        for p in range(at(indptr[k]), at(indptr[k + 1])):
            j = at(indices[p])
            out[j] = ring_multiply_add(out[j], values[p], factor, ring)


@inlined
def _scatter_rows(
    indptr: Array,
    indices: Array,
    values: Array,
    dense: Array,
    columns: int,
    width: Width,
    pitch: int,
    out: Array,
    ring: Ring,
) -> None:
    line = CACHE_LINE // size_of(values)
    last = len(indices) - 1
    is_cached = len(out) * size_of(values) <= 4 * CACHED_BYTES
    for k in range(len(indptr) - 1):
        first = 0
        while first < columns:
            row = load(dense, k * columns + first, width, min(len(width), columns - first))
            count = min(len(width), pitch - first)
            for p in range(indptr[at(k)] + 0, indptr[at(k + 1)] + 0):
                if not is_cached:
                    ahead = indices[at(min(p + _ROWS_AHEAD, last))] * pitch + first
                    for offset in range(0, len(width), line):
                        prefetch(out, ahead + min(offset, count - 1))
                target = indices[at(p)] * pitch + first
                total = ring_add_scaled(load(out, target, width, count), values[at(p)], row, ring)
                store(out, target, total, count)
            first += len(width)


@kernel
def scatter_rows(
    indptr: Array,
    indices: Array,
    values: Array,
    dense: Array,
    columns: int,
    width: Width,
    pitch: int,
    out: Array,
    ring: Ring,
) -> None:
    """out[j, :] += sum over k of A[k, j] * dense[k, :]. Rows of `out` have `pitch` >= `columns`."""
    _scatter_rows(indptr, indices, values, dense, columns, width, pitch, out, ring)


@kernel
def scatter_columns(
    indptr: Array,
    indices: Array,
    values: Array,
    dense: Array,
    picked: Array,
    columns: int,
    width: Width,
    pitch: int,
    work: Array,
    work_cast: Array,
    out: Array,
    ring: Ring,
) -> None:
    """As `scatter_rows`, for row k = dense[:, picked[k]].

    `work` holds STRIP such rows, and `work_cast` those in the dtype of `out`. They may coincide.
    """
    for first in range(0, len(picked), STRIP):
        transpose_strip(dense, len(dense) // columns, picked[first : first + STRIP], work, 0)
        if work.ctypes.data != work_cast.ctypes.data:
            for place in range(len(work)):
                work_cast[place] = work[place]
        strip = indptr[first : first + STRIP + 1]
        _scatter_rows(strip, indices, values, work_cast, columns, width, pitch, out, ring)
