"""The distinct values of blocks, and searches among them. The fill is counted, and not stored."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsparse_blocks.core.block import Block, long_axes
from dsparse_blocks.core.cells import Cells, fill_array
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape
from dsparse_blocks.core.export import dense_view, entries
from dsparse_blocks.core.ids import offsets, ravel, unravel
from dsparse_blocks.core.memory import require
from dsparse_blocks.core.reorder import to_matrix
from dsparse_blocks.core.rows import compress, entry_rows, row_lengths

_MAX_COUNT = 2**63 - 1
_WORK_BYTES = 48  # for each value, while they are sorted


class Distinct(NamedTuple):
    """Counts and positions are right only for a tensor of under 2**63 cells."""

    values: Array  # ascending, with all NaNs as one at the end
    counts: Array
    firsts: Array | None  # where each value first occurs in C order, if that was asked for

    def __sizeof__(self) -> int:
        return sum(field.nbytes for field in self if field is not None)


def of_zeros(dtype: DType, count: int, first: int | None) -> Distinct:
    firsts = None if first is None else np.array([first], INT64)
    return Distinct(np.zeros(1, dtype), np.array([min(count, _MAX_COUNT)], INT64), firsts)


def distinct(block: Block, strides: Shape | None, first: int | None) -> Distinct:
    """If `strides` is given, a cell's position is first + dot(coords, strides)."""

    def positions(coords: Sequence[Array]) -> Array:
        steps = zip(coords, strides or (), strict=True)
        return np.asarray(sum((axis.astype(INT64) * step for axis, step in steps), first or 0))

    require(block.values.size * _WORK_BYTES, "Sorting a block's values")
    if block.format == "dense" or not block.ndim:
        values = dense_view(block).ravel()
        if strides is None:
            return Distinct(*np.unique(values, return_counts=True), None)
        values, places, counts = np.unique(values, return_index=True, return_counts=True)
        return Distinct(values, counts, positions(unravel(places, block.shape)).ravel())
    block = compress(block)
    (coords, values), fill = entries(block), fill_array(block)
    covered = np.bincount(ravel(coords, fill.shape, len(values)), minlength=fill.size)
    unstored = min(math.prod(block.shape) // fill.size, _MAX_COUNT) - covered
    shown = np.flatnonzero(unstored)
    if strides is None:
        stored, gaps = Distinct(*np.unique(values, return_counts=True), None), None
    else:
        stored = Distinct(values, np.ones(len(values), INT64), positions(coords))
        gaps = positions(_first_gaps(block))[shown]
    return merge([stored, Distinct(fill.ravel()[shown], unstored[shown], gaps)])


def _first_gaps(block: Block) -> list[Array]:
    """For each value of the fill, the coordinates of the first cell that shows it, if any does."""
    fill = fill_array(block)
    varied = long_axes(fill.shape)
    others = tuple(axis for axis in range(block.ndim) if axis not in varied)
    matrix = to_matrix(block, varied, others)
    indptr, within, _ = matrix.compressed
    # Sorted positions equal their ranks up to the first that is not stored.
    is_packed = within == np.arange(len(within)) - np.repeat(indptr[:-1], row_lengths(matrix))
    gaps = np.bincount(entry_rows(matrix)[is_packed], minlength=fill.size)
    coords = unravel(gaps, tuple(1 if x in varied else n for x, n in enumerate(block.shape)))
    return [np.arange(fill.size) if axis in varied else coords[axis] for axis in range(block.ndim)]


def merge(parts: Sequence[Distinct]) -> Distinct:
    require(sum(len(part.values) for part in parts) * _WORK_BYTES, "The distinct values")
    values, places = np.unique(np.concatenate([x.values for x in parts]), return_inverse=True)
    counts, firsts = np.zeros(len(values), INT64), None
    np.add.at(counts, places, np.concatenate([part.counts for part in parts]))
    if listed := [part.firsts for part in parts if part.firsts is not None]:
        firsts = np.full(len(values), _MAX_COUNT)
        np.minimum.at(firsts, places, np.concatenate(listed))
    return Distinct(values, counts, firsts)


def search(block: Block, side: str | None, table: Distinct) -> Block:
    """For each cell, the table's cells below it ("left") or up to it ("right").

    With no `side`, whether the table holds it.
    """

    def look_up(keys: Array) -> Array:
        if side is None:
            return np.isin(keys, table.values)
        return offsets(table.counts)[table.values.searchsorted(keys, side)]  # type: ignore[call-overload]

    fill = look_up(fill_array(block).ravel()).reshape(fill_array(block).shape)
    if not block.values.size:
        return Block.empty(block.shape, fill.dtype, fill)
    require(block.values.size * _WORK_BYTES, "A search for a block's values")
    return Cells(block).filled(look_up(block.values), fill)
