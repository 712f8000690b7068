"""Convolution of one block, by whichever of three methods is estimated to be fastest.

Images are (N, *sizes, C) and filters (*kernel, C / groups, K). A bias becomes the result's fill.
"""

import math
from typing import Literal

import numpy as np

from dsparse_blocks.arrays.elementwise import masked
from dsparse_blocks.arrays.reducers import wide_dtype
from dsparse_blocks.core.block import Block, box_slices, boxes, slab_shape, whole_box
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape, is_finite
from dsparse_blocks.core.export import cast, dense_view, drop_fill_entries, write_dense
from dsparse_blocks.core.fills import materialize_fill, subtract_fill
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.ids import locate, match, union
from dsparse_blocks.core.memory import allocate
from dsparse_blocks.core.reorder import reorder, to_matrix
from dsparse_blocks.core.rows import compress, drop_empty_rows, entry_rows, expand, take_rows
from dsparse_blocks.core.sorting import sort_entries
from dsparse_blocks.kernels.base.lanes import width_for
from dsparse_blocks.products.matmul import multiply
from dsparse_blocks.windows.channel_fill import (
    border_sites,
    channel_fill,
    has_channel_fill,
    tap_sums,
)
from dsparse_blocks.windows.direct import MANY_CHANNELS, convolve_directly, has_long_lines
from dsparse_blocks.windows.im2col import dense_patches, dense_patches_at, sparse_patches
from dsparse_blocks.windows.map_filter import filter_map, is_map, map_costs
from dsparse_blocks.windows.masks import at_sites, masked_sites
from dsparse_blocks.windows.sites import (
    read_sites,
)
from dsparse_blocks.windows.window import Window

Method = Literal["direct", "im2col", "dense"]

# The dense method makes its patches in slabs that stay in the cache until they are multiplied.
_SLAB_BYTES = 1 << 21

# The dense method gathers the patches of a mask's sites if they are under this share of all sites.
GATHERED_SHARE = 0.1

# If active sites have more cells per entry than this, a mask does not favour the direct method.
MAX_EXPANDED = 64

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
    per_byte = 0.004 if channels >= MANY_CHANNELS * groups else 0.008
    patches = min(finding + 30 * pairs + 4 * entries * reads, 120 * entries * min(weights, reads))
    costs: dict[Method, float] = {
        "direct": finding
        + span * padded * (per_byte * size * pairs + 4 * taps)
        + writing * reached
        + 0.25 * size * sites * channels
        + (sites + 2e3) * sum(window.kernel),
        "im2col": patches + entries * reads * per_entry + 0.1 * size * weights + 2e5,
        "dense": cells * (taps * (4 + channels * (0.15 * size + per_cell)) + 3 * writing)
        + 0.25 * size * math.prod(shape)
        + 2e3 * taps
        + 0.1 * size * weights,
    }
    if sites >= math.prod(shape[:-1]) and has_long_lines(shape[1:-1], window):
        along_lines = cells * (taps * span * padded * 0.005 * size + writing) + 5e4
        costs["direct"] = min(costs["direct"], along_lines + 4 * taps * span * padded)
    if is_map(channels, filters, window):
        costs["direct"] = min(map_costs(entries, cells, window, size)) + 1e5 + 4 * taps
    return costs


def convolve(
    x: Block,
    weight: Block,
    bias: Block | None,
    window: Window,
    groups: int,
    method: Method | None = None,
    mask: Block | None = None,
) -> Block:
    """y[n, p, k] = bias[k] + sum over taps r and channels c of x[n, read(p, r), c] * w[r, c, k]

    Operands share a dtype. A zero factor contributes nothing, even against NaN or infinity. The
    result is zero where `mask`, which is boolean and broadcasts to it, is false.
    """
    shape = (x.shape[0], *window.outputs(x.shape[1:-1]), weight.shape[-1])
    fill = None if bias is None else dense_view(bias).reshape((1,) * (x.ndim - 1) + (-1,))
    weight = materialize_fill(weight)
    stores_fill = x.fill is not None and not (
        has_channel_fill(x) and is_finite(x.fill) and is_finite(weight.values)
    )
    if x.fill is not None and x.format == "dense":
        x, stores_fill = materialize_fill(x), False
    if x.fill is not None and not stores_fill and x.dtype.kind == "b":
        # Booleans cannot be subtracted, so they become counts.
        x, weight, bias = (block and cast(block, INT64) for block in (x, weight, bias))  # type: ignore[assignment]
        return cast(convolve(x, weight, bias, window, groups, method, mask), np.dtype(bool))
    targets = None if mask is None else masked_sites(mask, shape[:-1], lists_fill=stores_fill)
    if stores_fill and targets is not None:
        x = at_sites(x, read_sites(targets, x.shape[1:-1], window))
    elif stores_fill:
        x = materialize_fill(x)
    if x.fill is None:
        y = _convolve_stored(x, weight, fill, window, groups, method, targets)
    else:
        y = _convolve_stored(subtract_fill(x), weight, None, window, groups, method, targets)
        y = _add_fill_term(y, x, dense_view(weight), fill, window, groups, targets)
    is_at_targets = targets is not None and y.fill is None and y.row_ids is targets
    if mask is None or (is_at_targets and mask.shape[-1] == 1):
        return reformat(y)
    return masked(reformat(y), mask)


def _convolve_stored(
    x: Block,
    weight: Block,
    fill: Array | None,
    window: Window,
    groups: int,
    method: Method | None,
    targets: Array | None,
) -> Block:
    """For operands with no fill. Given `targets`, only those sites need to be correct."""
    order, filters = tuple(range(x.ndim)), weight.shape[-1]
    shape = (x.shape[0], *window.outputs(x.shape[1:-1]), filters)
    if not x.entries or not weight.entries:
        return Block.empty(shape, x.dtype, fill)

    def are_finite() -> bool:
        """The direct kernels multiply stored zeros, which is harmless among finite values."""
        return is_finite(x.values) and is_finite(weight.values)

    as_map = is_map(x.shape[-1], filters, window) and targets is None and are_finite()
    x = x if as_map else reorder(x, order)
    if method is None:
        sites = x.entries if as_map else min(x.stored_rows, x.entries)
        counts = (sites, x.entries, filters, weight.entries)
        costs = method_costs(x.shape, *counts, window, groups, x.dtype)
        if targets is not None and sites * x.shape[-1] <= MAX_EXPANDED * x.entries:
            reached = min(sites * window.taps, math.prod(shape[:-1]))
            costs["direct"] *= min(len(targets) / reached, 1)
        method = min(costs, key=costs.__getitem__)

    if method == "direct" and as_map:
        return _add_bias(filter_map(x, dense_view(weight), window), fill)
    x = reorder(x, order)
    if method == "direct":
        y, has_nan = convolve_directly(x, dense_view(weight), fill, window, groups, targets)
        if not has_nan or are_finite():
            return y
    matrix = _filter_matrix(weight, groups)
    if method == "dense":
        if targets is not None and len(targets) < GATHERED_SHARE * math.prod(shape[:-1]):
            y = _dense_at(x, matrix, window, targets)
        else:
            y = _dense(x, matrix, window)
    else:
        taps = np.unique(drop_empty_rows(matrix).stored_row_ids() // x.shape[-1])
        patches = sparse_patches(x, window, taps=taps)
        if targets is not None:
            patches = drop_empty_rows(patches)
            kept = np.flatnonzero(locate(targets, patches.stored_row_ids()) >= 0)
            row_ids = patches.stored_row_ids()[kept]
            patches = take_rows(patches, kept).replace(shape=patches.shape, row_ids=row_ids)
        y = reorder(multiply(patches, matrix), (0, 1))
    return _add_bias(y.replace(shape=shape, order=order), fill)


def _add_fill_term(
    y: Block,
    x: Block,
    weight: Array,
    bias: Array | None,
    window: Window,
    groups: int,
    targets: Array | None,
) -> Block:
    """`y` plus the bias and the convolution of the fill of `x`; at `targets` only, if given."""
    (images, *_, filters), sizes, wide = y.shape, x.shape[1:-1], wide_dtype(x.dtype)
    fills = np.repeat(channel_fill(x).reshape(groups, -1).T, filters // groups, axis=1)
    per_tap = np.multiply(weight, fills, dtype=wide).sum(axis=-2)
    offset = np.zeros(filters, wide) if bias is None else bias.ravel()
    y = expand(drop_empty_rows(reorder(y, tuple(range(y.ndim)))))
    sites, fill = targets, None
    with np.errstate(all="ignore"):
        if sites is None:
            border = border_sites(images, sizes, window, filters * x.dtype.itemsize)
            sites = union([y.stored_row_ids(), border])
            # All blocks need a bit-identical fill, or joining them would store the difference.
            inside = np.cumsum(per_tap.reshape(-1, filters), axis=0)[-1] + offset
            fill = inside.astype(x.dtype).reshape((1,) * (y.ndim - 1) + (-1,))
        if not len(sites):
            return Block.empty(y.shape, y.dtype, fill)
        table, rows = tap_sums(per_tap, sites, images, sizes, window)
        values = allocate((len(sites), filters), x.dtype, _WHAT)
        (table + offset).astype(x.dtype).take(rows, axis=0, out=values, mode="clip")
        kept, positions = match(sites, y.stored_row_ids())
        values[positions] += y.values if kept is None else y.values[kept]
    return Block(y.shape, tuple(range(y.ndim)), values, row_ids=sites, fill=fill)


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
    return reformat(matrix)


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


def _dense_at(x: Block, matrix: Block, window: Window, targets: Array) -> Block:
    x = expand(drop_empty_rows(x))
    out = allocate((len(targets), matrix.shape[1]), x.dtype, _WHAT, zeros=True)
    step = max(_SLAB_BYTES // (matrix.shape[0] * x.dtype.itemsize), 1)
    for first, patches in dense_patches_at(x, window, targets, step):
        write_dense(multiply(patches, matrix), out[first : first + patches.rows])
    cells = x.shape[0] * math.prod(window.outputs(x.shape[1:-1]))
    return Block((cells, matrix.shape[1]), (0, 1), out, row_ids=targets)


def _add_bias(y: Block, fill: Array | None) -> Block:
    if fill is None or not fill.any():
        return y
    bias = fill.ravel()
    with np.errstate(all="ignore"):
        values = y.values + (bias if y.indices is None or len(bias) == 1 else bias[y.indices])
    y = y.replace(values=values, fill=fill)
    return drop_fill_entries(y) if y.is_compressed else y
