"""Pooling one block of images (N, *sizes, C), an axis at a time."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dsparse_blocks.arrays.groups import identity_of
from dsparse_blocks.arrays.reshape import reshape
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.build import from_dense
from dsparse_blocks.core.cells import fill_array
from dsparse_blocks.core.dtypes import Array, DType, Shape
from dsparse_blocks.core.export import dense_view
from dsparse_blocks.core.formats import convert, reformat
from dsparse_blocks.core.ids import offsets, ravel, union, unravel
from dsparse_blocks.core.memory import allocate, require
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.kernels.windows.pool import max_sites, sum_sites
from dsparse_blocks.windows.channel_fill import border_sites, channel_fill, with_channel_fill
from dsparse_blocks.windows.sites import Pairs, neighbours, reached_sites
from dsparse_blocks.windows.window import Span, Window

# If active sites have more cells per entry than this, each channel is pooled as a separate image.
_MAX_CELLS_PER_ENTRY = 16

_LONG_WINDOW = 64  # with more taps than this, sorting the pairs beats visiting every tap

_WHAT = "A block of a pooling"


class Averaging(NamedTuple):
    """How a window's sum becomes a mean."""

    counted: tuple[Span, ...] | None  # the padding that the divisor counts; None: no division


def pool(x: Block, window: Window, averaging: Averaging | None) -> Block:
    """Each window's mean, or without `averaging` its max. Unstored cells count as the fill."""
    x, order = with_channel_fill(x), tuple(range(x.ndim))
    if x.format == "dense":
        return from_dense(_pool_dense(dense_view(x), window, averaging), x.dtype)
    images, *sizes, channels = x.shape
    sites = min(x.entries, math.prod(x.shape[:-1]))
    has_scalar_fill = fill_array(x).size == 1
    if has_scalar_fill and x.order[-1] == order[-1]:
        sites = min(sites, x.stored_rows)
    is_sparse = sites * channels > _MAX_CELLS_PER_ENTRY * x.entries
    if channels > _MAX_CELLS_PER_ENTRY and has_scalar_fill and is_sparse:
        split = reshape(x.transpose((0, order[-1], *order[1:-1])), (images * channels, *sizes, 1))
        y = pool(split, window, averaging)
        return reshape(y, (images, channels, *y.shape[1:-1])).transpose((0, *order[2:], 1))
    x = convert(reorder(x, order), "rowsparse").replace(order=order)
    for axis in reversed(range(len(sizes))):
        x = _pool_sites(x, window, axis, averaging)
    return reformat(x)


def _divide_sums(
    sums: Array, window: Window, axis: int, size: int, positions: Array, averaging: Averaging | None
) -> None:
    if averaging is not None and averaging.counted is not None:
        low, high = averaging.counted[axis]
        with np.errstate(all="ignore"):
            sums /= window.count_taps(axis, positions, -low, size + high).astype(sums.real.dtype)


def _initial_value(dtype: DType, averaging: Averaging | None) -> Array:
    return np.array(0 if averaging else identity_of(np.maximum, dtype), dtype)


def _pool_dense(image: Array, window: Window, averaging: Averaging | None) -> Array:
    outputs, ufunc = window.outputs(image.shape[1:-1]), np.add if averaging else np.maximum
    for axis, (size, count) in enumerate(zip(image.shape[1:-1], outputs, strict=True)):
        shape = (*image.shape[: axis + 1], count, *image.shape[axis + 2 :])
        require(math.prod(shape) * image.itemsize, _WHAT)
        out = np.full_like(image, _initial_value(image.dtype, averaging), shape=shape)
        source, target = (np.moveaxis(array, axis + 1, -1) for array in (image, out))
        with np.errstate(all="ignore"):
            for tap in range(window.kernel[axis]):
                written, read = window.overlap(axis, tap, size, count)
                ufunc(target[..., written], source[..., read], out=target[..., written])
        _divide_sums(target, window, axis, size, np.arange(count), averaging)
        image = out
    return image


def _sorted_pairs(sites: Array, shape: Shape, window: Window, axis: int) -> tuple[Array, Array]:
    """Each (output site, index in `sites` of an input that it reads), by ascending output."""
    coords, outputs = unravel(sites, shape), (shape[0], *window.outputs(shape[1:]))
    first, step, counts = window.taps_on(axis, outputs[axis + 1], coords[axis + 1])
    require(int(counts.sum(dtype=float)) * 8 * (len(shape) + 4), _WHAT)
    sources = np.repeat(np.arange(len(sites)), counts)
    taps = first[sources] + (np.arange(len(sources)) - offsets(counts)[sources]) * step
    coords = [coord[sources] for coord in coords]
    reach = coords[axis + 1] - taps * window.dilation[axis] + window.padding[axis][0]
    coords[axis + 1] = reach // window.stride[axis]
    ids = ravel(coords, outputs, len(sources)).astype(np.int64)
    ascending = np.argsort(ids, kind="stable")
    return ids[ascending], sources[ascending]


def _pool_sites(x: Block, window: Window, axis: int, averaging: Averaging | None) -> Block:
    window, sizes, fill = window.along(axis), x.shape[1:-1], channel_fill(x)
    shape, size = (x.shape[0], *window.outputs(sizes), x.shape[-1]), sizes[axis]
    sites, new_fill = x.stored_row_ids(), x.fill
    pairs = _sorted_pairs(sites, x.shape[:-1], window, axis) if window.taps > _LONG_WINDOW else None
    targets = reached_sites(sites, sizes, window) if pairs is None else np.unique(pairs[0])
    if averaging is None or averaging.counted is None or not any(averaging.counted[axis]):
        differs_at_border = window.may_be_empty(axis, size)
    else:
        differs_at_border = x.fill is not None
    if averaging is not None and averaging.counted is None and x.fill is not None:
        new_fill, differs_at_border = x.fill * window.kernel[axis], True
    if differs_at_border:
        targets = union([targets, border_sites(shape[0], sizes, window, fill.nbytes)])
    positions = unravel(targets, shape[:-1])[axis + 1]
    covered = window.count_taps(axis, positions, 0, size)
    out = allocate((len(targets), shape[-1]), x.dtype, _WHAT)
    out[...] = _initial_value(x.dtype, averaging)
    batches: Iterable[Pairs] = neighbours(sites, targets, sizes, window)
    if pairs is not None:
        ends = np.append(np.searchsorted(pairs[0], targets), len(pairs[0]))
        batches = [Pairs(slice(None), ends, ends[:0], pairs[1])]
    kernel = sum_sites if averaging else max_sites
    for rows, indptr, _, sources in batches:
        kernel(indptr, sources, x.values, covered[rows], fill, out[rows])
    _divide_sums(out.T, window, axis, size, positions, averaging)
    return Block(shape, x.order, out, row_ids=targets, fill=new_fill)
