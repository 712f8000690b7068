"""A matrix in tiles, whose parts of both vectors stay in the cache, times a dense vector.

A tile is where a stripe of rows meets a panel of columns. Its entries are a run of `values` and of
`cells`, which pack the row within the stripe above the column within the panel.
"""

from dsparse_blocks.kernels.base.jit import Array, at, inlined, kernel
from dsparse_blocks.kernels.base.machine import multiply_add, prefetch

STRIPE_BITS, PANEL_BITS = 18, 14
_FRACTION_BITS = 8


@kernel
def sort_into_tiles(
    indptr: Array,
    indices: Array,
    values: Array,
    out_starts: Array,
    out_cells: Array,
    out_values: Array,
) -> None:
    """Sort one stripe by panel, within its run of entries. Panel t starts at out_starts[t].

    `out_starts` starts as zeros, one more than the panels.
    """
    for p in range(at(indptr[0]), at(indptr[len(indptr) - 1])):
        out_starts[at(indices[p] >> PANEL_BITS) + at(1)] += 1
    out_starts[0] = start = indptr[0] + 0
    for t in range(1, len(out_starts)):  # each panel's cursor is in the next one's slot
        out_starts[t], start = start, start + out_starts[t]
    for i in range(len(indptr) - 1):
        for p in range(at(indptr[i]), at(indptr[i + 1])):
            cursor = at(indices[p] >> PANEL_BITS) + at(1)
            q = at(out_starts[cursor])
            out_cells[q] = i << PANEL_BITS | indices[p] & ((1 << PANEL_BITS) - 1)
            out_values[q] = values[p]
            out_starts[cursor] += 1


@inlined
def _next_panel(panel: int, entries: int) -> tuple[int, int]:
    """A start and a step, in fixed point, that sweep the next panel during this tile's entries.

    Its reads will come in no order, so the hardware cannot fetch it ahead.
    """
    bits = PANEL_BITS + _FRACTION_BITS
    return (panel + 1) << bits, (1 << bits) // max(entries, 1)


@kernel
def gather_stripe(starts: Array, cells: Array, values: Array, vector: Array, out: Array) -> None:
    """out[i] += sum over k of A[i, k] * vector[k], for the stripe whose tiles have these starts."""
    for t in range(len(starts) - 1):
        first, (ahead, step) = at(t << PANEL_BITS), _next_panel(t, starts[t + 1] - starts[t])
        for p in range(at(starts[t]), at(starts[t + 1])):
            prefetch(vector, ahead >> _FRACTION_BITS)
            i, k = at(cells[p] >> PANEL_BITS), first + at(cells[p] & ((1 << PANEL_BITS) - 1))
            out[i], ahead = multiply_add(out[i], values[p], vector[k]), ahead + step


@kernel
def scatter_panels(
    starts: Array, cells: Array, values: Array, vector: Array, low: int, high: int, out: Array
) -> None:
    """out[j] += sum over k of A[k, j] * vector[k], in panels low:high. `starts` is by stripe."""
    for stripe in range(len(starts)):
        top = at(stripe << STRIPE_BITS)
        for t in range(low, high):
            start, stop = starts[stripe, t], starts[stripe, t + 1]
            first, (ahead, step) = at(t << PANEL_BITS), _next_panel(t, stop - start)
            for p in range(at(start), at(stop)):
                prefetch(out, ahead >> _FRACTION_BITS)
                k = top + at(cells[p] >> PANEL_BITS)
                j = first + at(cells[p] & ((1 << PANEL_BITS) - 1))
                out[j], ahead = multiply_add(out[j], values[p], vector[k]), ahead + step
