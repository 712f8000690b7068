"""Convolution at stride 1, from each input site to the outputs that read it.

Among the linear ids of the padded image, a tap is a constant offset. So the outputs are a merge of
shifted copies of the sites, and the merge itself says where each site's products go.
"""

from dsparse_blocks.kernels.base.jit import Array, at, kernel
from dsparse_blocks.kernels.base.lanes import Width, load, no_lanes, store
from dsparse_blocks.kernels.base.machine import either
from dsparse_blocks.kernels.windows.channels import SITES_AT_ONCE, add_tap, finish

_DONE = 2**63 - 1  # the head of a merged stream that has run out

# How many sites' outputs stay in the first-level cache while all taps add to them.
CACHED_SITES = 8 * SITES_AT_ONCE

# The rows of `frames`, which has a column for each spatial axis.
OLD, NEW, SHIFT = range(3)


@kernel
def reframe(ids: Array, frames: Array, out_ids: Array, out_places: Array) -> int:
    """Convert ascending `ids` in images of the OLD sizes to ids in the NEW sizes, moved by SHIFT.

    Ids that fall outside are dropped. out_places[p] is the index in `out_ids` of ids[p], or -1.
    Returns how many are kept; `out_ids` needs one spare slot.
    """
    x = frames.shape[1] - 1
    old, new = frames[OLD, x], frames[NEW, x]
    line_start = line_stop = moved = count = 0
    is_inside = False
    for p in range(len(ids)):
        site = ids[p]
        if site >= line_stop:
            rest = site // old
            line_start, moved, step, is_inside = rest * old, 0, new, True
            line_stop = line_start + old
            for axis in range(x - 1, -1, -1):
                above = 0 if rest < frames[OLD, axis] else rest // frames[OLD, axis]
                position = rest - above * frames[OLD, axis] + frames[SHIFT, axis]
                is_inside &= position < frames[NEW, axis]
                rest, moved, step = above, moved + position * step, step * frames[NEW, axis]
            moved += rest * step
        position = site - line_start + frames[SHIFT, x]
        is_kept = is_inside & (position < new) & (site >= 0)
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

    out_firsts[t, j] is where that run starts in the list. The work arrays have a slot for each t.
    """
    for t in range(len(offsets)):
        work_heads[t], work_cursors[t] = sites[0] - offsets[t], 0
    count, end, last = 0, -_DONE >> 1, len(sites) - 1
    for _ in range(len(sites) * len(offsets)):
        start, t = work_heads[0], 0
        for other in range(1, len(offsets)):
            t = either(work_heads[at(other)] < start, other, t)
            start = min(start, work_heads[at(other)])
        j = work_cursors[at(t)]
        work_cursors[at(t)] = j + 1
        work_heads[at(t)] = either(j < last, sites[at(min(j + 1, last))] - offsets[at(t)], _DONE)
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
    work_pairs: Array,
    out: Array,
) -> tuple[int, bool]:
    """out[places[firsts[t, j] + s], k] = bias[k] + sum of features[j, c] * W[tap, c, k]

    The tap is the s-th from the end of run t. Where `places` is -1, the last row of `out` is used.
    `work_pairs` is (2, CACHED_SITES). Otherwise as `convolve_sites`.
    """
    panels, window = weights.shape[:2]
    lanes, filters, run, spare = len(width), out.shape[1], window // len(firsts), len(out) - 1
    sources, targets = work_pairs[0], work_pairs[1]
    entries = nans = 0
    for panel in range(panels):
        left, first = panel * lanes, first_channels[panel]
        count, biases = min(lanes, filters - left), load(bias, left, width, lanes)
        # To stay in cache, a row is cleared just before its first product, finished after its last.
        cleared = finished = 0
        for top in range(0, len(features), CACHED_SITES):
            n = min(CACHED_SITES, len(features) - top)
            while cleared < firsts[0, top + n - 1] + run:
                o = min(at(places[at(cleared)]), at(spare))
                store(out, o * at(filters) + at(left), no_lanes(bias, width), count)
                cleared += 1
            for q in range(n):
                sources[q] = top + q
            for tap in range(window):
                t, s = at(tap // run), run - 1 - tap % run
                for q in range(n):
                    place = places[at(firsts[t, at(top + q)] + s)]
                    if place < -1:  # never true, but an early exit stops LLVM emitting gathers
                        break
                    targets[q] = spare if place < 0 else place
                add_tap(sources, targets, 0, n, features, first, weights, panel, tap, width, out)
            is_last = top + n == len(features)
            stop = cleared if is_last else min(firsts[len(firsts) - 1, top + n], cleared)
            while finished < stop:
                offset = places[at(finished)] * filters + left
                if places[at(finished)] >= 0:
                    stats = finish(load(out, offset, width, count), biases, out, offset, count)
                    entries, nans = entries + stats[0], nans | stats[1]
                finished += 1
    return entries, nans != 0
