"""Sliding windows over active sites, in any number of axes.

A site is the linear index of (image, *position). Sites come in ascending order, so the inputs
under each tap ascend with the outputs, and moving pointers stand in for a hash table.
"""

from dsparse_blocks.kernels.base.jit import Array, at, kernel
from dsparse_blocks.kernels.base.lanes import Width, add_lanes, add_scaled, load, no_lanes, store
from dsparse_blocks.kernels.windows.channels import (
    SITES_AT_ONCE,
    add_outer_products,
    add_tap,
    finish,
    sort_by_tap,
)

# The rows of `geometry`, which has a column for each spatial axis.
SIZE, OUTPUTS, STRIDE = range(3)

# How many outputs' sums stay in the second-level cache while all taps add to them.
CACHED_OUTPUTS = 40 * SITES_AT_ONCE
_CACHED_PAIRS = 64  # whose features stay in the first-level cache while all panels read them


@kernel
def shift_sites(
    bases: Array, positions: Array, offset: int, stride: int, outputs: int, step: int, out: Array
) -> int:
    """List bases[j] + p * step wherever p * stride == positions[j] + offset and 0 <= p < outputs.

    These are the outputs that read the sites through one tap of one axis. Returns how many.
    """
    count = 0
    for j in range(len(bases)):
        reach = positions[j] + offset
        p = reach if stride == 1 else reach // stride
        out[at(count)] = bases[j] + p * step
        count += (p * stride == reach) & (p >= 0) & (p < outputs)
    return count


@kernel
def find_neighbours(
    sites: Array,
    targets: Array,
    geometry: Array,
    offsets: Array,
    run: int,
    work_cursors: Array,
    work_lines: Array,
    out_indptr: Array,
    out_taps: Array,
    out_sites: Array,
) -> int:
    """Row o lists each (tap, j) for which output site targets[o] reads sites[j], by ascending tap.

    Taps come in runs of `run` that read neighbouring sites: on each axis, run t of output p starts
    at input p * stride + offsets[t]. Stops when an `out` array is full and returns how many rows
    are done; a call on the remaining targets resumes. The work arrays start with a zero per run.
    """
    x, runs = geometry.shape[1] - 1, len(offsets)
    size, outputs, stride = geometry[SIZE, x], geometry[OUTPUTS, x], geometry[STRIDE, x]
    rows = min(len(targets), len(out_indptr) - 1)
    line_start = line_stop = count = 0
    out_indptr[0] = 0
    for o in range(rows):
        if count + runs * run > len(out_taps):
            return o
        if targets[o] >= line_stop:
            # A new line of outputs: find the line of inputs under each run, or -1 in padding.
            rest = targets[o] // outputs
            line_start, step = rest * outputs, size
            line_stop = line_start + outputs
            for t in range(runs):
                work_lines[t] = 0
            for axis in range(x - 1, -1, -1):
                rest, p = divmod(rest, geometry[OUTPUTS, axis])
                for t in range(runs):
                    read = p * geometry[STRIDE, axis] + offsets[t, axis]
                    inside = 0 <= read < geometry[SIZE, axis] and work_lines[t] >= 0
                    work_lines[t] = work_lines[t] + read * step if inside else -1
                step *= geometry[SIZE, axis]
            for t in range(runs):
                if work_lines[t] >= 0:
                    work_lines[t] += rest * step

        position = (targets[o] - line_start) * stride
        for t in range(runs):
            start, left = work_lines[t], position + offsets[t, x]
            if start < 0:
                continue
            low, high = start + min(max(left, 0), size), start + min(left + run, size)
            j = work_cursors[t]
            while j < len(sites) and sites[at(j)] < low:
                j += 1
            work_cursors[t] = j
            while j < len(sites) and sites[at(j)] < high:
                out_taps[at(count)] = t * run + sites[at(j)] - start - left
                out_sites[at(count)] = j
                count += 1
                j += 1
        out_indptr[at(o + 1)] = count
    return rows


@kernel
def convolve_sites(
    indptr: Array,
    taps: Array,
    sites: Array,
    features: Array,
    weights: Array,
    first_channels: Array,
    bias: Array,
    width: Width,
    out: Array,
) -> tuple[int, bool]:
    """out[o, k] = bias[k] + sum over (tap, j) in row o, and c, of features[j, c] * W[tap, c, k]

    Weights are laid out as in `channels`. Returns how many outputs differ from the bias, and
    whether any is NaN.
    """
    panels, window, span, _ = weights.shape
    lanes, filters = len(width), out.shape[1]
    entries = nans = 0
    for panel in range(panels):
        biases = load(bias, panel * lanes, width, lanes)
        count = min(lanes, filters - panel * lanes)
        first = first_channels[panel]
        for o in range(len(out)):
            # Two sums, so that each multiplication need not wait for the one before it.
            even = odd = no_lanes(bias, width)
            for p in range(indptr[o], indptr[o + 1]):
                j = at(sites[at(p)])
                row = (panel * window + taps[at(p)]) * span
                c = 0
                while c + 1 < span:
                    weight = load(weights, (row + c) * lanes, width, lanes)
                    even = add_scaled(even, features[j, at(first + c)], weight)
                    weight = load(weights, (row + c + 1) * lanes, width, lanes)
                    odd = add_scaled(odd, features[j, at(first + c + 1)], weight)
                    c += 2
                if c < span:
                    weight = load(weights, (row + c) * lanes, width, lanes)
                    even = add_scaled(even, features[j, at(first + c)], weight)
            stats = finish(add_lanes(even, odd), biases, out, o * filters + panel * lanes, count)
            entries, nans = entries + stats[0], nans | stats[1]
    return entries, nans != 0


@kernel
def convolve_taps(
    indptr: Array,
    taps: Array,
    sites: Array,
    features: Array,
    weights: Array,
    first_channels: Array,
    bias: Array,
    width: Width,
    work_ends: Array,
    work_pairs: Array,
    out: Array,
) -> tuple[int, bool]:
    """As `convolve_sites`, for many channels: several pairs of one tap share each load of a weight.

    `work_ends` has taps + 1 slots, and `work_pairs` is (2, CACHED_OUTPUTS * taps).
    """
    panels, window = weights.shape[:2]
    lanes, filters = len(width), out.shape[1]
    sources, targets = work_pairs[0], work_pairs[1]
    entries = nans = 0
    for top in range(0, len(out), CACHED_OUTPUTS):
        bottom = min(top + CACHED_OUTPUTS, len(out))
        sort_by_tap(indptr, taps, sites, top, bottom, work_ends, sources, targets)
        for o in range(top, bottom):
            for left in range(0, filters, lanes):
                store(out, o * filters + left, no_lanes(bias, width), min(lanes, filters - left))
        for tap in range(window):
            start, stop = work_ends[tap - 1] if tap else 0, work_ends[tap]
            for panel in range(panels):
                first = first_channels[panel]
                add_tap(
                    sources, targets, start, stop, features, first, weights, panel, tap, width, out
                )
        for o in range(top, bottom):
            for left in range(0, filters, lanes):
                offset, count = o * filters + left, min(lanes, filters - left)
                biases = load(bias, left, width, lanes)
                stats = finish(load(out, offset, width, count), biases, out, offset, count)
                entries, nans = entries + stats[0], nans | stats[1]
    return entries, nans != 0


@kernel
def weight_gradient(
    indptr: Array,
    taps: Array,
    sites: Array,
    features: Array,
    gradient: Array,
    first_channels: Array,
    width: Width,
    work_ends: Array,
    work_pairs: Array,
    out: Array,
) -> None:
    """out[tap, c, k] += sum over rows o, and (tap, j) in them, of features[j, c] * gradient[o, k]

    `out` is laid out as weights are. The work arrays are as for `convolve_taps`.
    """
    panels, window = out.shape[:2]
    sources, targets = work_pairs[0], work_pairs[1]
    for top in range(0, len(gradient), CACHED_OUTPUTS):
        bottom = min(top + CACHED_OUTPUTS, len(gradient))
        sort_by_tap(indptr, taps, sites, top, bottom, work_ends, sources, targets)
        for tap in range(window):
            for start in range(work_ends[tap - 1] if tap else 0, work_ends[tap], _CACHED_PAIRS):
                stop = min(start + _CACHED_PAIRS, work_ends[tap])
                for panel in range(panels):
                    run = (start, stop, first_channels[panel], panel, tap)
                    add_outer_products(sources, targets, features, gradient, run, width, out)
