"""Cutting boxes out of a block."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from dsparse_blocks.core.block import Block, Box, box_shape, box_slices, whole_box
from dsparse_blocks.core.dtypes import INT64, Array
from dsparse_blocks.core.export import dense_view
from dsparse_blocks.core.fills import crop_fill
from dsparse_blocks.core.ids import ravel, unravel
from dsparse_blocks.core.rows import take_rows, take_runs
from dsparse_blocks.core.survey import sample_points
from dsparse_blocks.kernels.arrays.search import find_column

_MAX_SLABS, _POINTS_PER_SLAB = 1024, 16


def crops_as_view(block: Block, box: Box) -> bool:
    """Whether `crop` copies no value: the box is contiguous, and whole rows unless dense."""
    whole_rows, spans_many = block.format != "dense", False
    for axis in block.order:
        length = box[axis][1] - box[axis][0]
        if length < block.shape[axis] and (spans_many or (whole_rows and axis == block.order[-1])):
            return False
        spans_many = spans_many or length > 1
    return True


def crop(block: Block, box: Box) -> Block:
    """block[box], in the same order and format."""
    if box == whole_box(block.shape):
        return block
    shape = box_shape(box)
    fill = crop_fill(block.fill, box)
    if not block.values.size or 0 in shape:
        return Block.empty(shape, block.dtype, fill)
    *row_box, (left, right) = (box[axis] for axis in block.order)
    if block.format == "dense":
        cells = dense_view(block)[box_slices(box)].transpose(block.order)
        return Block(shape, block.order, cells.reshape(-1, right - left), fill=fill)

    matrix = _crop_rows(block, tuple(row_box))
    if right - left < block.columns:
        matrix = _crop_columns(matrix, left, right)
    return matrix.replace(shape=shape, order=block.order, fill=fill)


def _crop_rows(block: Block, box: Box) -> Block:
    sizes = block.row_shape
    first = last = 0
    for (start, stop), size in zip(box, sizes, strict=True):
        first, last = first * size + start, last * size + stop - 1
    run = _row_run(block, first, last + 1)
    rows = math.prod(box_shape(box))
    if rows == run.rows:
        return run
    coords = unravel(run.stored_row_ids() + first, sizes)
    inside = np.ones(run.stored_rows, bool)
    for coordinate, (start, stop) in zip(coords, box, strict=True):
        inside &= (coordinate >= start) & (coordinate < stop)
    places = np.flatnonzero(inside)
    row_ids = None
    if run.row_ids is not None:
        moved = [axis[places] - start for axis, (start, _) in zip(coords, box, strict=True)]
        row_ids = ravel(moved, box_shape(box), len(places))
    return take_rows(run, places).replace(shape=(rows, block.columns), row_ids=row_ids)


def _row_run(block: Block, first: int, stop: int) -> Block:
    """Rows first:stop as a matrix that shares the block's values."""
    shape, row_ids = (stop - first, block.columns), block.row_ids
    low, high = first, stop
    if row_ids is not None:
        low, high = np.searchsorted(row_ids, (first, stop))
        row_ids = row_ids[low:high] - first if first else row_ids[:high]
    if not block.is_compressed:
        return Block(shape, (0, 1), block.values[low:high], row_ids=row_ids)
    indptr, indices, values = block.compressed
    run = slice(indptr[low], indptr[high])
    indptr = indptr[low : high + 1] - run.start if run.start else indptr[low : high + 1]
    return Block(shape, (0, 1), values[run], indptr, indices[run], row_ids)


def _crop_columns(matrix: Block, left: int, right: int) -> Block:
    shape = (matrix.rows, right - left)
    if not matrix.is_compressed:
        return matrix.replace(shape=shape, values=matrix.values[:, left:right])
    indptr, indices, _ = matrix.compressed

    def first_at_or_after(column: int) -> Array:
        if column in (0, matrix.columns):
            return indptr[1:] if column else indptr[:-1]
        places = np.empty(matrix.stored_rows, INT64)
        find_column(indptr, indices, column, places)
        return places

    starts, stops = first_at_or_after(left), first_at_or_after(right)
    cropped = take_runs(matrix, starts, stops, -left, right - left)
    return cropped.replace(shape=shape, row_ids=matrix.row_ids)


def even_slabs(block: Block, box: Box, max_bytes: int) -> list[Box]:
    """`box`, which holds all the non-zeros, cut on its first stored axis to about `max_bytes`."""
    axis = next((axis for axis in block.order if box[axis][1] - box[axis][0] > 1), None)
    if axis is None or block.nbytes <= max_bytes:
        return [box]
    count = min(-(-block.nbytes // max_bytes), _MAX_SLABS)
    positions = np.sort(sample_points(block, _POINTS_PER_SLAB * count)[axis])
    inner = positions[_POINTS_PER_SLAB::_POINTS_PER_SLAB].clip(*box[axis]).tolist()
    spans = itertools.pairwise(sorted({*box[axis], *inner}))
    return [(*box[:axis], span, *box[axis + 1 :]) for span in spans]


def split(block: Block, cuts: Sequence[Sequence[int]]) -> Iterator[tuple[tuple[int, ...], Block]]:
    """The index and block of each grid cell between `cuts` that is not all zeros.

    The grid is bisected and empty halves are dropped, so the cost depends on the entries.
    """
    pending = [(tuple((0, len(axis) - 1) for axis in cuts), block)]
    while pending:
        ranges, piece = pending.pop()
        if piece.is_zero:
            continue
        axis = next((a for a in block.order if ranges[a][1] - ranges[a][0] > 1), None)
        if axis is None:
            yield tuple(low for low, _ in ranges), piece
            continue
        low, high = ranges[axis]
        middle = (low + high) // 2
        for start, stop in ((middle, high), (low, middle)):
            box = list(whole_box(piece.shape))
            box[axis] = (cuts[axis][start] - cuts[axis][low], cuts[axis][stop] - cuts[axis][low])
            half = (*ranges[:axis], (start, stop), *ranges[axis + 1 :])
            pending.append((half, crop(piece, tuple(box))))
