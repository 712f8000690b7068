"""The inner loops of a convolution over channels, for one panel of filters.

Filters go in panels of `len(width)`, whose sums stay in registers. `weights` is (panel, tap,
channel, lane), where a panel's channels start at `first_channels[panel]`; it and `bias` are padded
with zeros. Zeros are multiplied too, so a NaN that comes out may be spurious.
"""

from typing import Any

from dsparse_blocks.kernels.base.jit import Array, at, inlined
from dsparse_blocks.kernels.base.lanes import (
    Width,
    add_lanes,
    add_scaled,
    count_bits,
    differing,
    load,
    no_lanes,
    store,
)

# This many sites share each load of a weight. At two registers each, they fit AVX2's sixteen.
SITES_AT_ONCE = 6


@inlined
def sort_by_tap(
    indptr: Array,
    taps: Array,
    sites: Array,
    top: int,
    bottom: int,
    out_ends: Array,
    out_sites: Array,
    out_targets: Array,
) -> None:
    """List the pairs of rows top:bottom by tap, and then by row. A tap's end at out_ends[tap]."""
    for tap in range(len(out_ends)):
        out_ends[tap] = 0
    for p in range(indptr[top], indptr[bottom]):
        out_ends[at(taps[at(p)] + 1)] += 1
    for tap in range(len(out_ends) - 1):
        out_ends[tap + 1] += out_ends[tap]
    for o in range(top, bottom):
        for p in range(indptr[at(o)], indptr[at(o + 1)]):
            slot = at(out_ends[at(taps[at(p)])])
            out_ends[at(taps[at(p)])] += 1
            out_sites[slot], out_targets[slot] = sites[at(p)], o


@inlined
def add_tap(
    sites: Array,
    targets: Array,
    start: int,
    stop: int,
    features: Array,
    first: int,
    weights: Array,
    panel: int,
    tap: int,
    width: Width,
    out: Array,
) -> None:
    """out[targets[q], k] += sum over c of features[sites[q], first + c] * W[tap, c, k]

    For start <= q < stop. A target that repeats gets a wrong sum, so only a discarded row may.
    """
    _, window, span, _ = weights.shape
    lanes, left = len(width), panel * len(width)
    pairs, rows = (sites, targets, start, stop), ((panel * window + tap) * span, span)
    if out.shape[1] - left >= lanes:  # compiled apart, with no masks to take up registers
        _add_pairs(pairs, features, first, weights, rows, left, lanes, width, out)
    else:
        _add_pairs(pairs, features, first, weights, rows, left, out.shape[1] - left, width, out)


@inlined
def _add_pairs(
    pairs: tuple[Array, Array, int, int],
    features: Array,
    first: int,
    weights: Array,
    rows: tuple[int, int],
    left: int,
    count: int,
    width: Width,
    out: Array,
) -> None:
    (sites, targets, start, stop), (row, span) = pairs, rows
    lanes, filters, last = len(width), out.shape[1], stop - 1
    for q in range(start, stop, SITES_AT_ONCE):
        # A short final batch repeats its last site, which stores the same sum again.
        q0, q1, q2 = at(q), at(min(q + 1, last)), at(min(q + 2, last))
        q3, q4, q5 = at(min(q + 3, last)), at(min(q + 4, last)), at(min(q + 5, last))
        j0, j1, j2 = at(sites[q0]), at(sites[q1]), at(sites[q2])
        j3, j4, j5 = at(sites[q3]), at(sites[q4]), at(sites[q5])
        y0 = load(out, targets[q0] * filters + left, width, count)
        y1 = load(out, targets[q1] * filters + left, width, count)
        y2 = load(out, targets[q2] * filters + left, width, count)
        y3 = load(out, targets[q3] * filters + left, width, count)
        y4 = load(out, targets[q4] * filters + left, width, count)
        y5 = load(out, targets[q5] * filters + left, width, count)
        for c in range(span):
            weight, channel = load(weights, (row + c) * lanes, width, lanes), at(first + c)
            y0 = add_scaled(y0, features[j0, channel], weight)
            y1 = add_scaled(y1, features[j1, channel], weight)
            y2 = add_scaled(y2, features[j2, channel], weight)
            y3 = add_scaled(y3, features[j3, channel], weight)
            y4 = add_scaled(y4, features[j4, channel], weight)
            y5 = add_scaled(y5, features[j5, channel], weight)
        store(out, targets[q0] * filters + left, y0, count)
        store(out, targets[q1] * filters + left, y1, count)
        store(out, targets[q2] * filters + left, y2, count)
        store(out, targets[q3] * filters + left, y3, count)
        store(out, targets[q4] * filters + left, y4, count)
        store(out, targets[q5] * filters + left, y5, count)


@inlined
def add_outer_products(
    sites: Array,
    targets: Array,
    features: Array,
    gradient: Array,
    run: tuple[int, int, int, int, int],
    width: Width,
    out: Array,
) -> None:
    """out[tap, c, k] += sum over q of features[sites[q], first + c] * gradient[targets[q], k]

    For start <= q < stop, where `run` is (start, stop, first, panel, tap).
    """
    start, stop, first, panel, tap = run
    _, window, span, _ = out.shape
    lanes, filters, last = len(width), gradient.shape[1], span - 1
    left, row = panel * lanes, (panel * window + tap) * span
    count = min(lanes, filters - left)
    for c in range(0, span, 6):
        # A short final batch repeats its last channel, whose further sums are dropped.
        c0, c1, c2 = at(first + c), at(first + min(c + 1, last)), at(first + min(c + 2, last))
        c3, c4 = at(first + min(c + 3, last)), at(first + min(c + 4, last))
        c5 = at(first + min(c + 5, last))
        w0 = w1 = w2 = w3 = w4 = w5 = no_lanes(out, width)
        for q in range(start, stop):
            j = at(sites[at(q)])
            values = load(gradient, targets[at(q)] * filters + left, width, count)
            w0 = add_scaled(w0, features[j, c0], values)
            w1 = add_scaled(w1, features[j, c1], values)
            w2 = add_scaled(w2, features[j, c2], values)
            w3 = add_scaled(w3, features[j, c3], values)
            w4 = add_scaled(w4, features[j, c4], values)
            w5 = add_scaled(w5, features[j, c5], values)
        _add_row(out, row + c, w0, width, True)
        _add_row(out, row + c + 1, w1, width, c + 1 < span)
        _add_row(out, row + c + 2, w2, width, c + 2 < span)
        _add_row(out, row + c + 3, w3, width, c + 3 < span)
        _add_row(out, row + c + 4, w4, width, c + 4 < span)
        _add_row(out, row + c + 5, w5, width, c + 5 < span)


@inlined
def _add_row(out: Array, row: int, sums: Any, width: Width, exists: bool) -> None:
    if exists:
        lanes = len(width)
        store(out, row * lanes, add_lanes(load(out, row * lanes, width, lanes), sums), lanes)


@inlined
def finish(sums: Any, bias: Any, out: Array, offset: int, count: int) -> tuple[int, int]:
    """Store sums + bias. Returns how many lanes differ from the bias, and a bit mask of NaNs."""
    total = add_lanes(sums, bias)
    store(out, offset, total, count)
    return count_bits(differing(total, bias)), differing(total, total)
