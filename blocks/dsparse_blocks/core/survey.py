"""Statistics of a block for the planner: its counts, bounds, sketches and samples."""

import math
from typing import NamedTuple

import numpy as np

from dsparse_blocks.core.block import Block, Box, Format, Order, inverse, whole_box
from dsparse_blocks.core.dtypes import INT64, Array, Shape, is_finite
from dsparse_blocks.core.export import count_nonzero
from dsparse_blocks.core.ids import locate, match, offsets, unravel
from dsparse_blocks.core.rows import row_lengths
from dsparse_blocks.kernels.arrays.search import find_cells
from dsparse_blocks.kernels.arrays.tally import BUCKETS as BUCKETS
from dsparse_blocks.kernels.arrays.tally import tally

_SUMMARY_POINTS = 128
_LONG_ROW = 32  # entries, from which reading a row's two ends costs less than reading it all
_GOLDEN = (math.sqrt(5) - 1) / 2


class Summary(NamedTuple):
    """Enough of a block to plan with, when the block is on a worker or in a file."""

    format: Format
    order: Order
    entries: int
    nnz: int
    nbytes: int
    occupied_rows: int
    bounds: Box  # holds every non-zero
    points: Array  # (ndim, n) coordinates of an even sample of the stored values
    nonfinite_fill: float = 0  # the fill if it is infinite or NaN, and else 0


def nonfinite_value(fill: Array | None) -> float:
    """A fill that is one real number, if that is infinite or NaN. Else 0."""
    if fill is None or fill.size != 1 or fill.dtype.kind != "f" or is_finite(fill):
        return 0
    return float(fill.item())


def summarize(block: Block) -> Summary:
    occupied = np.count_nonzero(row_lengths(block)) if block.is_compressed else block.stored_rows
    counts = (block.entries, count_nonzero(block), block.nbytes, int(occupied))
    points = sample_points(block, _SUMMARY_POINTS)
    return Summary(
        block.format, block.order, *counts, bounds(block), points, nonfinite_value(block.fill)
    )


def bounds(block: Block) -> Box:
    """A box that holds every non-zero, found without reading them all."""
    if block.fill is not None or block.format == "dense" or not block.ndim:
        return whole_box(block.shape)
    if not block.values.size:
        return ((0, 0),) * block.ndim
    places, columns = np.array([0, block.stored_rows - 1]), (0, block.columns)
    if block.is_compressed:
        indptr, indices, _ = block.compressed
        places, lows, highs = _rows_at(block, np.array([0, len(indices) - 1])), indices, indices
        if len(indices) > _LONG_ROW * block.stored_rows:
            # An empty row picks a neighbour's entry, which does no harm.
            lows, highs = indices.take(indptr[:-1], mode="clip"), indices[indptr[1:] - 1]
        columns = (int(lows.min()), int(highs.max()) + 1)
    # Rows ascend, so the first and the last bound each axis until one of them varies.
    stored, varies = [], False
    end_coords = unravel(_ids_of(block, places), block.row_shape)
    for (first, last), size in zip(end_coords, block.row_shape, strict=True):
        stored.append((0, size) if varies else (int(first), int(last) + 1))
        varies = varies or first != last
    stored.append(columns)
    return tuple(stored[level] for level in inverse(block.order))


def sketch(matrix: Block, origin: Shape) -> Array:
    """(2, BUCKETS): count sketches of the values in each row and in each column.

    The sketches of a matrix's blocks add up to the matrix's sketch. The dot product of two sketches
    estimates the dot product of the counts that they stand for.
    """
    out = np.zeros((2, BUCKETS), INT64)
    row_axis, column_axis = matrix.order
    if matrix.indices is None:
        lengths, columns = np.array([matrix.columns]), np.arange(matrix.columns)
        height = matrix.stored_rows
    else:
        lengths, columns, height = row_lengths(matrix), matrix.indices, 1
    tally(matrix.stored_row_ids(), origin[row_axis], np.asarray(lengths, INT64), out[row_axis])
    tally(columns, origin[column_axis], np.array([height], INT64), out[column_axis])
    return out


def low_discrepancy(count: int, phase: int = 1) -> Array:
    """A low-discrepancy sequence in [0, 1), which avoids aliasing with regular patterns."""
    steps = np.arange(1, count + 1) * (_GOLDEN * math.sqrt(phase)) + 0.5
    return np.asarray(steps - np.floor(steps))


def strata(count: int) -> Array:
    """A fraction in each of `count` equal parts of [0, 1)."""
    return np.asarray((np.arange(count) + low_discrepancy(count)) / max(count, 1))


def sample_points(block: Block, count: int) -> Array:
    """The coordinates of `count` stored values, or of all if there are no more than that."""
    size = block.values.size
    places = np.arange(size) if size <= count else (strata(count) * size).astype(INT64)
    if block.is_compressed:
        rows, columns = _rows_at(block, places), block.compressed[1][places]
    else:
        rows, columns = np.divmod(places, max(block.columns, 1))
    stored = [*unravel(_ids_of(block, rows), block.row_shape), columns]
    points = np.array([stored[level] for level in inverse(block.order)], INT64)
    return points.reshape(block.ndim, len(places))


def subsample(points: Array, count: int) -> Array:
    """At most `count` of the (ndim, n) points, evenly chosen."""
    if points.shape[1] <= count:
        return points
    return points[:, (strata(count) * points.shape[1]).astype(INT64)]


def _rows_at(block: Block, places: Array) -> Array:
    indptr = block.compressed[0]
    return np.searchsorted(indptr, places.astype(indptr.dtype), "right") - 1


def _ids_of(block: Block, rows: Array) -> Array:
    return rows if block.row_ids is None else block.row_ids[rows]


def _places_of(block: Block, ids: Array) -> Array:
    """The position of each row id among the stored rows, or -1."""
    if block.row_ids is not None:
        return locate(block.row_ids, ids).astype(INT64)
    return np.where((ids >= 0) & (ids < block.rows), ids, -1)


class Lines(NamedTuple):
    """A sample of the stored values of some rows or columns of a matrix."""

    line: Array  # the index of each sampled value's line among the requested ids
    position: Array  # its coordinate along that line
    weight: Array  # how many stored values it stands for


def sample_lines(matrix: Block, axis: int, ids: Array, limit: int) -> Lines:
    """Up to `limit` values of each slice at `ids` on `axis`. Ids may repeat or be out of range."""
    along_rows = matrix.order[0] == axis
    members: Array | None = None
    if along_rows:
        places = _places_of(matrix, ids)
        starts, lengths = np.zeros_like(ids), matrix.columns * (places >= 0)
        if matrix.indptr is not None:
            starts, members = matrix.indptr[places], matrix.indices
            lengths = (matrix.indptr[places + 1] - starts) * (places >= 0)
    elif matrix.indices is None:
        starts = np.zeros_like(ids)
        lengths = matrix.stored_rows * ((ids >= 0) & (ids < matrix.columns))
    else:
        distinct = np.unique(ids)
        matched, places = match(distinct, matrix.indices)
        ascending = np.argsort(places, kind="stable")
        members = ascending if matched is None else matched[ascending]
        counts, slots = np.bincount(places, minlength=len(distinct)), np.searchsorted(distinct, ids)
        starts, lengths = offsets(counts)[slots], counts[slots]

    sizes = np.minimum(lengths, limit)
    line = np.repeat(np.arange(len(ids)), sizes)
    weight = lengths[line] / sizes[line]
    steps = np.arange(len(line)) - offsets(sizes)[line] + low_discrepancy(len(ids), 3)[line]
    position = starts[line] + np.minimum((steps * weight).astype(INT64), lengths[line] - 1)
    if members is not None:
        position = members[position]
    if not along_rows:
        position = _ids_of(matrix, position if members is None else _rows_at(matrix, position))
    return Lines(line, position.astype(INT64), weight)


def count_lines(matrix: Block, axis: int, ids: Array) -> Array:
    """A lower bound on the non-zeros of each slice at `ids` on `axis`."""
    if matrix.fill is not None:
        return np.zeros(len(ids))
    if matrix.is_compressed:
        sample = sample_lines(matrix, axis, ids, 1)
        return np.bincount(sample.line, sample.weight, len(ids))
    along_rows = matrix.order[0] == axis
    lines = matrix.values if along_rows else matrix.values.T
    places = (_places_of(matrix, ids) if along_rows else ids).tolist()
    counts = [np.count_nonzero(lines[place]) if 0 <= place < len(lines) else 0 for place in places]
    return np.array(counts, float)


def stores_cells(matrix: Block, cells: Array) -> Array:
    """Whether the matrix stores each of the (2, n) cells, which may lie outside it."""
    rows, columns = _places_of(matrix, cells[matrix.order[0]]), cells[matrix.order[1]]
    if not matrix.is_compressed:
        return np.asarray((rows >= 0) & (columns >= 0) & (columns < matrix.columns))
    places = np.empty(len(rows), INT64)
    find_cells(*matrix.compressed[:2], rows, columns, places)
    return places >= 0
