"""Adding a multiple of a compressed row to dense sums, in the arithmetic of a semiring."""

from typing import Any

from dsparse_blocks.kernels.base.jit import Array, at, inlined
from dsparse_blocks.kernels.base.semirings import Ring, ring_multiply_add


@inlined
def add_four(
    sums: Array, factor: Any, indices: Array, values: Array, q: int, ring: Ring
) -> tuple[int, int, int, int]:
    """sums[indices[q + t]] += factor * values[q + t], for t < 4. Returns those four columns.

    They differ, so all the sums are loaded before any is stored, and no load waits for a store.
    """
    j0, j1 = at(indices[q]), at(indices[q + at(1)])
    j2, j3 = at(indices[q + at(2)]), at(indices[q + at(3)])
    sums[j0], sums[j1], sums[j2], sums[j3] = (
        ring_multiply_add(sums[j0], factor, values[q], ring),
        ring_multiply_add(sums[j1], factor, values[q + at(1)], ring),
        ring_multiply_add(sums[j2], factor, values[q + at(2)], ring),
        ring_multiply_add(sums[j3], factor, values[q + at(3)], ring),
    )
    return j0, j1, j2, j3


@inlined
def add_run(sums: Array, factor: Any, indices: Array, values: Array, start: int, stop: int) -> None:
    """sums[indices[q]] += factor * values[q], for start <= q < stop within one row."""
    q, end = at(start), at(stop)
    while q + at(4) <= end:
        add_four(sums, factor, indices, values, q, ())
        q += at(4)
    while q < end:
        j = at(indices[q])
        sums[j] = ring_multiply_add(sums[j], factor, values[q], ())
        q += at(1)
