"""One filter over a one-channel image (a map), whose last spatial axis is stored as columns."""

import math

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, Array, Shape, as_operand, index_dtype
from dsparse_blocks.core.ids import compact, locate, table_pays, union
from dsparse_blocks.core.memory import allocate, allocate_entries, shrink
from dsparse_blocks.core.reorder import from_matrix, to_matrix
from dsparse_blocks.core.rows import compress, drop_empty_rows, expand
from dsparse_blocks.kernels.base.lanes import width_for
from dsparse_blocks.kernels.windows.map_filter import (
    GROUP,
    GROUP_BITS,
    count_stamped,
    slide_rows,
    stamp_rows,
)
from dsparse_blocks.windows.sites import neighbours, reached_sites
from dsparse_blocks.windows.window import IDENTITY, Window

# Nanoseconds per byte multiplied when stamping and when sliding, and per entry of a sparse result.
_STAMP_BYTE, _SLIDE_BYTE, _WRITE_ENTRY = 0.04, 0.006, 4

_WHAT = "A block of a convolution"


def is_map(channels: int, filters: int, window: Window) -> bool:
    return channels == filters == window.stride[-1] == window.dilation[-1] == 1


def map_costs(entries: float, cells: float, window: Window, itemsize: int) -> tuple[float, float]:
    """Rough nanoseconds to stamp the filter at each entry, and to slide it over all `cells`."""
    products = entries * window.taps / math.prod(window.stride)
    stamping = products * (itemsize * _STAMP_BYTE + 6 / window.kernel[-1])
    sliding = cells * (window.taps * _SLIDE_BYTE + 0.5) * itemsize
    return stamping + min(products, cells) * _WRITE_ENTRY, sliding


def filter_map(x: Block, weight: Array, window: Window) -> Block:
    """For finite operands with no fill, where `is_map` holds."""
    last = x.ndim - 2
    row_axes = (*range(last), last + 1)
    shape = (x.shape[0], *window.outputs(x.shape[1:-1]), 1)
    matrix = drop_empty_rows(to_matrix(x, row_axes, (last,)))
    # `across` is the window on the other spatial axes, or on a dummy axis if there are none.
    sizes = x.shape[1:last] or (1,)
    across = Window._make(axes[:-1] or (unit,) for axes, unit in zip(window, IDENTITY, strict=True))
    targets = reached_sites(matrix.stored_row_ids(), sizes, across)
    weights = weight.reshape(across.taps, -1)
    cells = len(targets) * shape[last]
    stamping, sliding = map_costs(matrix.entries, cells, window, x.dtype.itemsize)
    multiply = _stamp if stamping < sliding else _slide
    y = multiply(matrix, weights, window.padding[-1], targets, sizes, across)
    y = y.replace(shape=(math.prod(shape) // shape[last], shape[last]), row_ids=targets)
    return from_matrix(y, shape, row_axes, (last,))


def _slide(
    x: Block, weights: Array, padding: tuple[int, int], targets: Array, sizes: Shape, across: Window
) -> Block:
    padded = allocate((x.stored_rows, x.columns + sum(padding)), x.dtype, _WHAT, zeros=True)
    padded[:, padding[0] : padding[0] + x.columns] = expand(x).values
    out = allocate((len(targets), padded.shape[1] - weights.shape[1] + 1), x.dtype, _WHAT)
    dense = (as_operand(padded), as_operand(weights), width_for(out.shape[1], x.dtype.itemsize))
    for rows, indptr, taps, sources in neighbours(x.stored_row_ids(), targets, sizes, across):
        slide_rows(indptr, taps, sources, *dense, as_operand(out)[rows])
    return Block(out.shape, (0, 1), out)


def _stamp(
    x: Block, weights: Array, padding: tuple[int, int], targets: Array, sizes: Shape, across: Window
) -> Block:
    length, (x_indptr, columns, x_values) = weights.shape[1], compress(x).compressed
    outputs, width = x.columns + sum(padding) - length + 1, width_for(1, x.dtype.itemsize)
    stamps = np.zeros((len(weights), -(-length // len(width)) * len(width)), x.dtype)
    stamps[:, :length] = weights[:, ::-1]
    slots, spill = columns.astype(INT64), (length - 1) // GROUP + 1
    count = (x.columns >> GROUP_BITS) + 1
    if table_pays(count * GROUP, len(slots) * length // 4):
        groups = np.arange(count + spill)
    else:  # keep only the groups that a stamp can touch; neighbours stay adjacent
        used = compact(slots >> GROUP_BITS, count)[0]
        groups = union([used + step for step in range(spill + 1)])
        slots = locate(groups, slots >> GROUP_BITS).astype(INT64) * GROUP + slots % GROUP
    firsts, listed = groups * GROUP + padding[0] - (length - 1), np.empty(len(groups) + 1, INT64)

    ids = x.stored_row_ids()
    max_entries = sum(
        count_stamped(pairs.indptr, pairs.sites, x_indptr, slots, length, listed)
        for pairs in neighbours(ids, targets, sizes, across)
    )
    indices, values = allocate_entries(max_entries + 1, index_dtype(outputs), x.dtype, _WHAT)
    indptr, done = np.zeros(len(targets) + 1, INT64), 0
    sums = as_operand(np.zeros(len(groups) * GROUP + stamps.shape[1], x.dtype))
    image = (x_indptr, slots, as_operand(x_values))
    inputs = (*image, as_operand(stamps), length, width, firsts, outputs)
    work = (sums, np.zeros(len(groups), np.uint8), listed)
    for rows, ends, taps, sites in neighbours(ids, targets, sizes, across):
        out = (indptr[1:][rows], indices)
        done = stamp_rows(ends, taps, sites, *inputs, done, *work, *out, as_operand(values))
    shape = (len(targets), outputs)
    return Block(shape, (0, 1), shrink(values, done), indptr, shrink(indices, done))
