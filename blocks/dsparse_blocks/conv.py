"""Convolution of one block, by whichever of three methods its counts favour.

Images are (N, *sizes, C) and filters (*kernel, C / groups, K). A bias becomes the result's fill.
"""

import math
from typing import Literal

import numpy as np

from dsparse_blocks.block import Block, box_slices, boxes, slab_shape, whole_box
from dsparse_blocks.dtypes import INT64, Array, DType, Shape, as_operand, is_finite
from dsparse_blocks.export import dense_view, drop_fill_entries, write_dense
from dsparse_blocks.fills import store_out_fill
from dsparse_blocks.formats import convert, settle
from dsparse_blocks.im2col import dense_patches, sparse_patches
from dsparse_blocks.kernels.lanes import width_for
from dsparse_blocks.kernels.windows import convolve_sites
from dsparse_blocks.memory import allocate
from dsparse_blocks.product import multiply
from dsparse_blocks.reorder import reorder, to_matrix
from dsparse_blocks.rows import compress, drop_empty_rows, entry_rows
from dsparse_blocks.sites import neighbours, reached_sites
from dsparse_blocks.sorting import sort_entries
from dsparse_blocks.window import Window

Method = Literal["direct", "im2col", "dense"]

# The dense method makes its patches in slabs that stay in the cache until they are multiplied.
_SLAB_BYTES = 1 << 21

_WHAT = "A block of a convolution"


def method_costs(
    shape: Shape,
    sites: float,
    entries: float,
    filters: int,
    weights: float,
    window: Window,
    groups: int,
    dtype: DType,
) -> dict[Method, float]:
    """Rough nanoseconds for an image with `entries` in `sites`, and `weights` non-zero weights."""
    channels, taps, size = shape[-1], window.taps, dtype.itemsize
    cells = shape[0] * math.prod(window.outputs(shape[1:-1]))
    reads = min(taps / math.prod(window.stride), cells * taps / max(sites, 1))
    pairs, reached = sites * reads, min(sites * reads, cells)
    finding = 4 * pairs + (10 + 2 * math.prod(window.kernel[:-1])) * reached
    lanes = len(width_for(filters, size))
    padded = -(-filters // lanes) * lanes
    span = min(channels, channels / groups * math.ceil(lanes * groups / max(filters, 1)))
    per_row = weights / max(taps * channels, 1)
    dense_filters = groups == 1 and 4 * per_row >= filters
    per_entry = 0.02 * filters * size if dense_filters else 4 * per_row
    per_cell = 0.006 * filters * size if dense_filters and dtype.kind in "fc" else 6 + per_entry
    writing = 0.25 * filters * size
    return {
        "direct": finding
        + span * padded * (0.008 * size * pairs + 4 * taps)
        + writing * reached
        + 0.25 * size * sites * channels
        + (sites + 2e3) * sum(window.kernel),
        "im2col": min(
            finding + 30 * pairs + 4 * entries * reads, 120 * entries * min(weights, reads)
        )
        + entries * reads * per_entry
        + 0.1 * size * weights
        + 2e5,
        "dense": cells * (taps * (4 + channels * (0.15 * size + per_cell)) + 3 * writing)
        + 0.25 * size * math.prod(shape)
        + 2e3 * taps
        + 0.1 * size * weights,
    }


def convolve(
    x: Block,
    weight: Block,
    bias: Block | None,
    window: Window,
    groups: int,
    method: Method | None = None,
) -> Block:
    """y[n, p, k] = bias[k] + sum over taps r and channels c of x[n, read(p, r), c] * w[r, c, k]

    Operands share a dtype. A zero factor contributes nothing, even against NaN or infinity.
    """
    order = tuple(range(x.ndim))
    filters = weight.shape[-1]
    shape = (x.shape[0], *window.outputs(x.shape[1:-1]), filters)
    fill = None if bias is None else dense_view(bias).reshape((1,) * (x.ndim - 1) + (filters,))
    if x.is_zero or weight.is_zero:
        return Block.empty(shape, x.dtype, fill)
    x, weight = reorder(store_out_fill(x), order), store_out_fill(weight)
    if method is None:
        sites = min(x.stored_rows, x.entries)
        costs = method_costs(
            x.shape, sites, x.entries, filters, weight.entries, window, groups, x.dtype
        )
        method = min(costs, key=costs.__getitem__)

    # The direct kernel multiplies stored zeros, which is harmless only among finite values.
    if method == "direct" and is_finite(x.values) and is_finite(weight.values):
        values, row_ids, entries = _direct(x, dense_view(weight), fill, window, groups)
        known = entries if fill is None or is_finite(fill) else None
        return settle(Block(shape, order, values, row_ids=row_ids, fill=fill, entries=known))
    matrix = _filter_matrix(weight, groups)
    if method == "dense":
        y = _dense(x, matrix, window)
    else:
        taps = np.unique(drop_empty_rows(matrix).stored_row_ids() // x.shape[-1])
        y = reorder(multiply(sparse_patches(x, window, taps=taps), matrix), (0, 1))
    return settle(_add_bias(y.replace(shape=shape, order=order), fill))


def _direct(
    x: Block, weight: Array, bias: Array | None, window: Window, groups: int
) -> tuple[Array, Array, int]:
    x = convert(x, "rowsparse")
    sites, sizes, filters = x.stored_row_ids(), x.shape[1:-1], weight.shape[-1]
    width = width_for(filters, x.dtype.itemsize)
    panels, first_channels = _pack(weight.reshape(window.taps, -1, filters), groups, len(width))
    padded = np.zeros(len(panels) * len(width), x.dtype)
    padded[:filters] = 0 if bias is None else bias.ravel()
    shared = (as_operand(x.values), as_operand(panels), first_channels, as_operand(padded), width)
    targets = reached_sites(sites, sizes, window)
    out = allocate((len(targets), filters), x.dtype, _WHAT)
    entries = 0
    for rows, indptr, taps, places in neighbours(sites, targets, sizes, window):
        entries += convolve_sites(indptr, taps, places, *shared, as_operand(out)[rows])
    return out, targets, entries


def _pack(weight: Array, groups: int, lanes: int) -> tuple[Array, Array]:
    """(tap, C / groups, K) weights as panels of `lanes` filters, and each panel's first channel.

    A panel spans the channels of all its filters' groups, with zeros where a filter reads none.
    """
    taps, per_group, filters = weight.shape
    panel, lane = np.divmod(np.arange(filters), lanes)
    own_first = np.arange(filters) // (filters // groups) * per_group
    span = int((own_first - own_first[panel * lanes]).max()) + per_group
    first_channels = np.minimum(own_first[::lanes], groups * per_group - span)
    shape = (len(first_channels), taps, span, lanes)
    panels = allocate(shape, weight.dtype, "A dense copy of the filters", zeros=True)
    channel = (own_first - first_channels[panel]) + np.arange(per_group)[:, None]
    panels.swapaxes(0, 1)[:, panel, channel, lane] = weight
    return panels, first_channels


def _filter_matrix(weight: Block, groups: int) -> Block:
    """The (taps * C, K) matrix that patches are multiplied by."""
    *_, per_group, filters = weight.shape
    matrix = to_matrix(weight, tuple(range(weight.ndim - 1)), (weight.ndim - 1,))
    if groups > 1:
        matrix = compress(matrix)
        _, columns, values = matrix.compressed
        tap, channel = np.divmod(entry_rows(matrix).astype(INT64), per_group)
        rows = (tap * groups + columns // (filters // groups)) * per_group + channel
        matrix = sort_entries((matrix.rows * groups, filters), (0, 1), rows, columns, values)
    return settle(matrix)


def _dense(x: Block, matrix: Block, window: Window) -> Block:
    sizes, filters = x.shape[1:-1], matrix.shape[1]
    cells = (x.shape[0], *window.outputs(sizes))
    out = allocate((*cells, filters), x.dtype, _WHAT, zeros=True)
    image = dense_view(x)
    slab = slab_shape(cells, _SLAB_BYTES / (matrix.shape[0] * x.dtype.itemsize))
    for box in boxes(whole_box(cells), slab):
        reads, tile = window.tile(sizes, box[1:])
        patches = dense_patches(image[box_slices((box[0], *reads))], tile)
        write_dense(multiply(patches, matrix), out[box_slices(box)].reshape(-1, filters))
    return Block((math.prod(cells), filters), (0, 1), out.reshape(-1, filters))


def _add_bias(y: Block, fill: Array | None) -> Block:
    if fill is None or not fill.any():
        return y
    bias = fill.ravel()
    with np.errstate(all="ignore"):
        values = y.values + (bias if y.indices is None else bias[y.indices])
    y = y.replace(values=values, fill=fill)
    return drop_fill_entries(y) if y.is_compressed else y
