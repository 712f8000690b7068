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
    store,
)

# This many sites share each load of a weight. At two registers each, they fit AVX2's sixteen.
SITES_AT_ONCE = 6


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
    lanes, filters, last = len(width), out.shape[1], stop - 1
    left, row = panel * lanes, (panel * window + tap) * span
    count = min(lanes, filters - left)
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
def finish(sums: Any, bias: Any, out: Array, offset: int, count: int) -> tuple[int, int]:
    """Store sums + bias. Returns how many lanes differ from the bias, and a bit mask of NaNs."""
    total = add_lanes(sums, bias)
    store(out, offset, total, count)
    return count_bits(differing(total, bias)), differing(total, total)
