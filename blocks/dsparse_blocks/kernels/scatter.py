"""Convolution at stride 1, from each input site to the outputs that read it.

Among the linear ids of the padded image, a tap is a constant offset. So the outputs are a merge of
shifted copies of the sites, and the merge itself says where each site's products go.
"""

from dsparse_blocks.kernels.jit import Array, at, kernel
from dsparse_blocks.kernels.lanes import (
    Width,
    add_lanes,
    add_scaled,
    count_bits,
    differing,
    load,
    store,
)
from dsparse_blocks.kernels.machine import either

_NEVER = 2**63 - 1
_CACHED_SITES = 48  # whose outputs stay in the first-level cache while all taps add to them

# The rows of `frames`, which has a column for each spatial axis.
OLD, NEW, SHIFT = range(3)


@kernel
def reframe(ids: Array, frames: Array, out_ids: Array, out_places: Array) -> int:
    """List the rising `ids` of images of the OLD sizes as ids of the NEW, moved by SHIFT.

    Those that fall outside are left out. out_places[p] is where ids[p] went, or -1. Returns how
    many are listed; `out_ids` needs one spare place.
    """
    x = frames.shape[1] - 1
    old, new = frames[OLD, x], frames[NEW, x]
    line_start = line_stop = moved = count = 0
    is_inside = False
    for p in range(len(ids)):
        given = ids[p]
        if given >= line_stop:
            rest = given // old
            line_start, moved, step, is_inside = rest * old, 0, new, True
            line_stop = line_start + old
            for axis in range(x - 1, -1, -1):
                above = 0 if rest < frames[OLD, axis] else rest // frames[OLD, axis]
                position = rest - above * frames[OLD, axis] + frames[SHIFT, axis]
                is_inside &= position < frames[NEW, axis]
                rest, moved, step = above, moved + position * step, step * frames[NEW, axis]
            moved += rest * step
        position = given - line_start + frames[SHIFT, x]
        is_kept = is_inside & (position < new) & (given >= 0)
        out_ids[at(count)] = moved + position
        out_places[p] = either(is_kept, count, -1)
        count += is_kept
    return count


@kernel
def merge_runs(
    sites: Array,
    offsets: Array,
    run: int,
    work_heads: Array,
    work_cursors: Array,
    out_ids: Array,
    out_firsts: Array,
) -> int:
    """List the union of the `run` ids from each sites[j] - offsets[t] on, and return how many.

    out_firsts[t, j] is where that run starts in the list. The work arrays have a place for each t.
    """
    for t in range(len(offsets)):
        work_heads[t], work_cursors[t] = sites[0] - offsets[t], 0
    count, end, last = 0, -_NEVER >> 1, len(sites) - 1
    for _ in range(len(sites) * len(offsets)):
        start, t = work_heads[0], 0
        for other in range(1, len(offsets)):
            t = either(work_heads[at(other)] < start, other, t)
            start = min(start, work_heads[at(other)])
        j = work_cursors[at(t)]
        work_cursors[at(t)] = j + 1
        work_heads[at(t)] = either(j < last, sites[at(min(j + 1, last))] - offsets[at(t)], _NEVER)
        first, s = count - max(end - start, 0), 0
        out_firsts[at(t), at(j)] = first
        while s < run:
            out_ids[at(first + s)] = start + s
            s += 1
        count, end = first + run, start + run
    return count


@kernel
def scatter_sites(
    firsts: Array,
    places: Array,
    features: Array,
    weights: Array,
    first_channels: Array,
    bias: Array,
    width: Width,
    out: Array,
) -> int:
    """out[places[firsts[t, j] + s], k] += sum over c of features[j, c] * W[tap, c, k], and bias.

    The tap is the s-th from the end of run t. `out` holds zeros, and its last row takes what has
    the place -1. Otherwise as `convolve_sites`; four sites share each load of a weight.
    """
    panels, window, span, _ = weights.shape
    lanes, filters, run, spare = len(width), out.shape[1], window // len(firsts), len(out) - 1
    entries = 0
    for panel in range(panels):
        left, first = panel * lanes, first_channels[panel]
        count = min(lanes, filters - left)
        for top in range(0, len(features), _CACHED_SITES):
            last = min(top + _CACHED_SITES, len(features)) - 1
            for tap in range(window):
                t, s, row = at(tap // run), run - 1 - tap % run, (panel * window + tap) * span
                for j in range(top, last + 1, 4):
                    # Where fewer than four are left, the last is worked out again, to no effect.
                    j0, j1, j2, j3 = (
                        at(j),
                        at(min(j + 1, last)),
                        at(min(j + 2, last)),
                        at(min(j + 3, last)),
                    )
                    o0 = min(at(places[at(firsts[t, j0] + s)]), at(spare))
                    o1 = min(at(places[at(firsts[t, j1] + s)]), at(spare))
                    o2 = min(at(places[at(firsts[t, j2] + s)]), at(spare))
                    o3 = min(at(places[at(firsts[t, j3] + s)]), at(spare))
                    p0, p1 = o0 * at(filters) + at(left), o1 * at(filters) + at(left)
                    p2, p3 = o2 * at(filters) + at(left), o3 * at(filters) + at(left)
                    y0, y1 = load(out, p0, width, count), load(out, p1, width, count)
                    y2, y3 = load(out, p2, width, count), load(out, p3, width, count)
                    for c in range(span):
                        weight, channel = (
                            load(weights, (row + c) * lanes, width, lanes),
                            at(first + c),
                        )
                        y0 = add_scaled(y0, features[j0, channel], weight)
                        y1 = add_scaled(y1, features[j1, channel], weight)
                        y2 = add_scaled(y2, features[j2, channel], weight)
                        y3 = add_scaled(y3, features[j3, channel], weight)
                    store(out, p0, y0, count)
                    store(out, p1, y1, count)
                    store(out, p2, y2, count)
                    store(out, p3, y3, count)
        background = load(bias, left, width, lanes)
        for o in range(spare):
            total = add_lanes(load(out, o * filters + left, width, count), background)
            store(out, o * filters + left, total, count)
            entries += count_bits(differing(total, background))
    return entries
