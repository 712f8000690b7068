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
from dsparse_blocks.windows.window import Window

# With more cells than this in the active sites for each entry, channels go as images of their own.
_MAX_CELLS_AN_ENTRY = 16

_LONG_WINDOW = 64  # taps, beyond which going through them costs more than sorting the pairs

_WHAT = "A block of a pooling"


class Averaging(NamedTuple):
    """A window's sum is divided by its cells in the image and in so much padding, or not at all."""

    counted: tuple[tuple[int, int], ...] | None


def pool(x: Block, window: Window, averaging: Averaging | None) -> Block:
    """Each window's mean, or without `averaging` its greatest real cell. Unstored cells count."""
    x, order = with_channel_fill(x), tuple(range(x.ndim))
    if x.format == "dense":
        return from_dense(_pool_dense(dense_view(x), window, averaging), x.dtype)
    images, *sizes, channels = x.shape
    sites = min(x.entries, math.prod(x.shape[:-1]))
    if fill_array(x).size == 1 and x.order[-1] == order[-1]:
        sites = min(sites, x.stored_rows)
    if (
        channels > _MAX_CELLS_AN_ENTRY
        and fill_array(x).size == 1
        and sites * channels > _MAX_CELLS_AN_ENTRY * x.entries
    ):
        apart = reshape(x.transpose((0, order[-1], *order[1:-1])), (images * channels, *sizes, 1))
        y = pool(apart, window, averaging)
        return reshape(y, (images, channels, *y.shape[1:-1])).transpose((0, *order[2:], 1))
    x = convert(reorder(x, order), "rowsparse").replace(order=order)
    for axis in reversed(range(len(sizes))):
        x = _pool_sites(x, window, axis, averaging)
    return reformat(x)


def _divided(
    sums: Array, window: Window, axis: int, size: int, positions: Array, averaging: Averaging | None
) -> None:
    if averaging is not None and averaging.counted is not None:
        low, high = averaging.counted[axis]
        with np.errstate(all="ignore"):
            sums /= window.count_taps(axis, positions, -low, size + high).astype(sums.real.dtype)


def _start(dtype: DType, averaging: Averaging | None) -> Array:
    return np.array(0 if averaging else identity_of(np.maximum, dtype), dtype)


def _pool_dense(image: Array, window: Window, averaging: Averaging | None) -> Array:
    outputs, ufunc = window.outputs(image.shape[1:-1]), np.add if averaging else np.maximum
    for axis, (size, count) in enumerate(zip(image.shape[1:-1], outputs, strict=True)):
        shape = (*image.shape[: axis + 1], count, *image.shape[axis + 2 :])
        require(math.prod(shape) * image.itemsize, _WHAT)
        out = np.full_like(image, _start(image.dtype, averaging), shape=shape)
        source, target = (np.moveaxis(own, axis + 1, -1) for own in (image, out))
        with np.errstate(all="ignore"):
            for tap in range(window.kernel[axis]):
                written, read = window.overlap(axis, tap, size, count)
                ufunc(target[..., written], source[..., read], out=target[..., written])
        _divided(target, window, axis, size, np.arange(count), averaging)
        image = out
    return image


def _readers(sites: Array, shape: Shape, window: Window, axis: int) -> tuple[Array, Array]:
    """Each (output site, place of an input site that it reads), by rising output."""
    coords, outputs = unravel(sites, shape), (shape[0], *window.outputs(shape[1:]))
    first, step, counts = window.taps_on(axis, outputs[axis + 1], coords[axis + 1])
    require(int(counts.sum(dtype=float)) * 8 * (len(shape) + 4), _WHAT)
    places = np.repeat(np.arange(len(sites)), counts)
    taps = first[places] + (np.arange(len(places)) - offsets(counts)[places]) * step
    coords = [own[places] for own in coords]
    reach = coords[axis + 1] - taps * window.dilation[axis] + window.padding[axis][0]
    coords[axis + 1] = reach // window.stride[axis]
    ids = ravel(coords, outputs, len(places)).astype(np.int64)
    ascending = np.argsort(ids, kind="stable")
    return ids[ascending], places[ascending]


def _pool_sites(x: Block, window: Window, axis: int, averaging: Averaging | None) -> Block:
    own, sizes, fill = window.along(axis), x.shape[1:-1], channel_fill(x)
    shape, size = (x.shape[0], *own.outputs(sizes), x.shape[-1]), sizes[axis]
    sites, new_fill = x.stored_row_ids(), x.fill
    readers = None
    if own.taps > _LONG_WINDOW:
        readers = _readers(sites, x.shape[:-1], own, axis)
    targets = reached_sites(sites, sizes, own) if readers is None else np.unique(readers[0])
    if averaging is None or averaging.counted is None or not any(averaging.counted[axis]):
        differs_at_border = own.may_miss(axis, size)
    else:
        differs_at_border = x.fill is not None
    if averaging is not None and averaging.counted is None and x.fill is not None:
        new_fill, differs_at_border = x.fill * window.kernel[axis], True
    if differs_at_border:
        targets = union([targets, border_sites(shape[0], sizes, own, fill.nbytes)])
    positions = unravel(targets, shape[:-1])[axis + 1]
    cells = own.count_taps(axis, positions, 0, size)
    out = allocate((len(targets), shape[-1]), x.dtype, _WHAT)
    out[...] = _start(x.dtype, averaging)
    batches: Iterable[Pairs] = neighbours(sites, targets, sizes, own)
    if readers is not None:
        ends = np.append(np.searchsorted(readers[0], targets), len(readers[0]))
        batches = [Pairs(slice(None), ends, ends[:0], readers[1])]
    for rows, indptr, _, places in batches:
        (sum_sites if averaging else max_sites)(
            indptr, places, x.values, cells[rows], fill, out[rows]
        )
    _divided(out.T, own, axis, size, positions, averaging)
    return Block(shape, x.order, out, row_ids=targets, fill=new_fill)
