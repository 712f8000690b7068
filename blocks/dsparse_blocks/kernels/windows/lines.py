"""Convolution of a dense image along its lines, where no site needs to be looked for."""

from typing import Any

from dsparse_blocks.kernels.base.jit import Array, at, inlined, kernel
from dsparse_blocks.kernels.base.lanes import Width, add_scaled, load, no_lanes
from dsparse_blocks.kernels.windows.channels import SITES_AT_ONCE, finish


@inlined
def _finish_new(
    sums: Any, bias: Any, out: Array, offset: int, count: int, is_new: bool, stats: tuple[int, int]
) -> tuple[int, int]:
    entries, nans = finish(sums, bias, out, offset, count)
    return stats[0] + entries * is_new, stats[1] | nans


@kernel
def convolve_lines(
    starts: Array,
    line: tuple[int, int, int, int, int],
    features: Array,
    weights: Array,
    first_channels: Array,
    bias: Array,
    width: Width,
    out: Array,
) -> tuple[int, bool]:
    """out[l * length + left + p, k] = bias[k] + sum of features[j, c] * W[tap, c, k], for p < count

    `line` is (length, left, count, stride, dilation), with count >= SITES_AT_ONCE. Tap s of run t
    reads j = starts[l, t] + p * stride + s * dilation, or nothing if that start is negative.
    Otherwise as `convolve_sites`.
    """
    (panels, window, span, _), (length, left, count, stride, dilation) = weights.shape, line
    lanes, filters, runs, channels = len(width), out.shape[1], starts.shape[1], features.shape[1]
    flat, apart, stats = features.ravel(), at(stride * channels), (0, 0)
    for number in range(len(starts)):
        for panel in range(panels):
            biases = load(bias, panel * lanes, width, lanes)
            used = min(lanes, filters - panel * lanes)
            for first in range(0, count, SITES_AT_ONCE):
                p = min(first, count - SITES_AT_ONCE)  # the last batch overlaps the one before
                y0 = y1 = y2 = y3 = y4 = y5 = no_lanes(bias, width)
                for t in range(runs):
                    for s in range(window // runs * (starts[number, t] >= 0)):
                        site = starts[number, t] + p * stride + s * dilation
                        x = at(site * channels + first_channels[panel])
                        row = (panel * window + t * (window // runs) + s) * span
                        for c in range(span):
                            weight, j = load(weights, (row + c) * lanes, width, lanes), x + at(c)
                            y0 = add_scaled(y0, flat[j], weight)
                            y1 = add_scaled(y1, flat[j + apart], weight)
                            y2 = add_scaled(y2, flat[j + at(2) * apart], weight)
                            y3 = add_scaled(y3, flat[j + at(3) * apart], weight)
                            y4 = add_scaled(y4, flat[j + at(4) * apart], weight)
                            y5 = add_scaled(y5, flat[j + at(5) * apart], weight)
                o = (number * length + left + p) * filters + panel * lanes
                stats = _finish_new(y0, biases, out, o, used, p >= first, stats)
                stats = _finish_new(y1, biases, out, o + filters, used, p + 1 >= first, stats)
                stats = _finish_new(y2, biases, out, o + 2 * filters, used, p + 2 >= first, stats)
                stats = _finish_new(y3, biases, out, o + 3 * filters, used, p + 3 >= first, stats)
                stats = _finish_new(y4, biases, out, o + 4 * filters, used, p + 4 >= first, stats)
                stats = _finish_new(y5, biases, out, o + 5 * filters, used, True, stats)
    return stats[0], stats[1] != 0
