"""A network's layers and their gradients, on a row of features for each active site.

Weights are (taps, C / groups, K). Idle threads share the work, and no result depends on how many
there are.
"""

import math

import numpy as np

from dsparse_blocks.core.dtypes import INT64, Array, Shape
from dsparse_blocks.core.memory import allocate
from dsparse_blocks.core.threads import fine_span_count, map_spans
from dsparse_blocks.kernels.windows import gather, pool
from dsparse_blocks.windows.neighbour_lists import NeighbourLists
from dsparse_blocks.windows.panels import Panels, panels_for, sorting_room

_WHAT = "The features of a layer"

# A weight gradient is summed in spans, each into a copy of its own, which must be worth adding up.
_SUM_NANOSECONDS, _MAX_SUMS, _MAX_SUMS_BYTES = 1_500_000, 32, 256 << 20


def _nanoseconds(lists: NeighbourLists, panels: Panels) -> float:
    count, _, span, lanes = panels.shape
    return len(lists.sites) * (5 + count * span * lanes * panels.dtype.itemsize * 0.006)


def convolve_rows(
    lists: NeighbourLists, features: Array, weight: Array, bias: Array | None, groups: int
) -> Array:
    """out[o, k] = bias[k] + sum over (tap, j) in row o, and c, of features[j, c] * W[tap, c, k]"""
    panels = panels_for(weight.shape, features.dtype, groups)
    operands = panels.operands(weight, bias)
    out = allocate((lists.outputs, weight.shape[-1]), features.dtype, _WHAT)

    def convolve_span(first: int, stop: int) -> None:
        (indptr, taps, sites), work = lists.rows(first, stop), sorting_room(len(weight))
        gather.convolve_taps(indptr, taps, sites, features, *operands, *work, out[first:stop])

    map_spans(convolve_span, lists.spans(fine_span_count(_nanoseconds(lists, panels))))
    return out


def input_gradient(lists: NeighbourLists, gradient: Array, weight: Array, groups: int) -> Array:
    """The gradient of `convolve_rows` for its features, given that for its result."""
    taps, per_group, filters = weight.shape
    swapped = weight.reshape(taps, per_group, groups, -1).swapaxes(1, 3)
    transposed = swapped.reshape(taps, filters // groups, -1)
    return convolve_rows(lists.transposed, gradient, transposed, None, groups)


def weight_gradient(
    lists: NeighbourLists, features: Array, gradient: Array, shape: Shape, groups: int
) -> Array:
    """The gradient of `convolve_rows` for its weight, which has `shape`."""
    panels = panels_for(shape, features.dtype, groups)

    def sum_span(first: int, stop: int) -> Array:
        total, work = panels.zeros(), sorting_room(shape[0])
        pairs, rows = lists.rows(first, stop), gradient[first:stop]
        gather.weight_gradient(
            *pairs, features, rows, panels.first_channels, panels.width, *work, total
        )
        return total

    room = _MAX_SUMS_BYTES // (math.prod(panels.shape) * features.itemsize)
    count = int(min(_nanoseconds(lists, panels) // _SUM_NANOSECONDS, _MAX_SUMS, room))
    total, *others = map_spans(sum_span, lists.spans(max(count + count % 2, 1)))
    with np.errstate(all="ignore"):
        for other in others:
            total += other
    return panels.unpack(total)


def pool_rows(lists: NeighbourLists, features: Array, is_max: bool) -> Array:
    """The maximum or the sum of each output's inputs. Zero for an output that has none."""
    out = allocate((lists.outputs, features.shape[1]), features.dtype, _WHAT, zeros=True)
    lengths, fill = np.diff(lists.indptr).astype(INT64), np.zeros(out.shape[1], out.dtype)
    if is_max:
        out[lengths > 0] = -np.inf
    kernel = pool.max_sites if is_max else pool.sum_sites

    def pool_span(first: int, stop: int) -> None:
        indptr, _, sites = lists.rows(first, stop)
        kernel(indptr, sites, features, lengths[first:stop], fill, out[first:stop])

    map_spans(pool_span, lists.spans(fine_span_count(len(lists.sites) * (5 + out.shape[1] / 4))))
    return out


def max_gradient(lists: NeighbourLists, features: Array, gradient: Array) -> Array:
    """The gradient of the maxima for their features. The first of equal inputs takes it all."""
    out = allocate(features.shape, features.dtype, _WHAT, zeros=True)
    maxima = pool_rows(lists, features, is_max=True)  # a model may have changed its own in place
    pool.max_gradient(lists.indptr, lists.sites, features, maxima, gradient, out)
    return out
