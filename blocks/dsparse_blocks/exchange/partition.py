"""Grouping entries by the grid cell that they lie in."""

import math
from collections.abc import Sequence

import numpy as np

from dsparse_blocks.core.dtypes import INT64, Array, index_dtype
from dsparse_blocks.kernels.arrays.partition import add_spans, order_by_cell

_BUCKETS_PER_SPAN = 16  # of the table that narrows the search for a coordinate's span


def order_by_grid_cell(
    coords: Sequence[Array], cuts: Sequence[Array]
) -> tuple[Array | None, Array]:
    """The stable order that groups points by grid cell, or None if they are, and its offsets.

    Cells are in C order. There is at least one axis, and every point lies within the cuts.
    """
    count, cell_count = len(coords[0]), math.prod(len(axis_cuts) - 1 for axis_cuts in cuts)
    if cell_count == 1:
        return None, np.array([0, count])
    cells = np.zeros(count, np.int32)
    for axis, axis_cuts in zip(coords, cuts, strict=True):
        if len(axis_cuts) > 2:
            inner, size = np.asarray(axis_cuts[1:-1], INT64), int(axis_cuts[-1])
            shift = (size // (_BUCKETS_PER_SPAN * len(axis_cuts))).bit_length()
            table = np.searchsorted(inner, np.arange((size >> shift) + 2) << shift, "right")
            add_spans(inner, table, shift, axis, cells)
    edges, order = np.zeros(cell_count + 1, INT64), np.empty(count, index_dtype(count))
    return order if order_by_cell(cells, edges, order) else None, edges


def partition(
    coords: Sequence[Array], values: Array, cuts: Sequence[Array]
) -> tuple[list[Array], Array, Array]:
    """The coordinates and values grouped by grid cell, and the offsets of the cells."""
    if not coords:
        return [], values, np.array([0, len(values)])
    coords = [
        axis.astype(index_dtype(int(axis_cuts[-1])), copy=False)
        for axis, axis_cuts in zip(coords, cuts, strict=True)
    ]
    order, edges = order_by_grid_cell(coords, cuts)
    if order is not None:
        *coords, values = (array.take(order, mode="wrap") for array in (*coords, values))
    return coords, values, edges
