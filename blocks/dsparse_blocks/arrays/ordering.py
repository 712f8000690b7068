"""Sorting a block's lines, and their order statistics. The fill is counted, and not stored."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dsparse_blocks.arrays.lines import equal_runs, map_dense_lines, varies_along_lines
from dsparse_blocks.core.block import Block, differs
from dsparse_blocks.core.build import from_dense, from_entries
from dsparse_blocks.core.cells import fill_array
from dsparse_blocks.core.combine import assemble
from dsparse_blocks.core.dtypes import INT64, Array, DType
from dsparse_blocks.core.export import dense_view, entries
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.ids import ravel, unravel
from dsparse_blocks.core.memory import require
from dsparse_blocks.core.rows import drop_empty_rows
from dsparse_blocks.core.sorting import group_entries

_WHAT = "Sorting whole lines"
_REMEDY = "Each line's entries must fit one task. Slice the tensor, or choose a shorter axis."
WORK_BYTES = 64  # for each entry: its coordinates, its place, and sorted copies


class Ranked(NamedTuple):
    """Some lines in ascending order, with NaN last."""

    select: Callable[[Array], Array]  # the value in each line at that line's given rank
    numbers: Array  # how many cells of each line are not NaN


class Quantiles(NamedTuple):
    fractions: tuple[float, ...]
    method: str  # NumPy's, or "median"
    skips_nan: bool


def _lines_of(block: Block, axes: int) -> Block:
    """A row for each line with entries. An entry's column is its place in the fill, unsorted."""
    require(block.entries * WORK_BYTES, _WHAT, _REMEDY)
    coords, values = entries(block)
    fill, kept = fill_array(block), block.shape[:-axes]
    rows = ravel(coords[:-axes], kept, len(values))
    columns = ravel(coords, fill.shape, len(values))
    lines = group_entries((math.prod(kept), fill.size), (0, 1), rows, columns, values)
    return drop_empty_rows(lines)


def _sort_around(indptr: Array, values: Array, fills: Array) -> tuple[Array, Array]:
    """Each run of `values` sorted, and how many of them come before that run's fill."""
    ascending, before = np.empty_like(values), np.empty(len(fills), INT64)
    for runs, places in equal_runs(indptr):
        rows = np.sort(np.column_stack([values[places], fills[runs]]))
        is_entry = differs(rows, fills[runs, None])
        ascending[places], before[runs] = rows[is_entry].reshape(places.shape), is_entry.argmin(1)
    return ascending, before


def _fills_of(lines: Block, fill: Array) -> Array:
    indptr, columns, _ = lines.compressed
    return np.asarray(fill.ravel()[columns[indptr[:-1]]])


def sort(block: Block) -> Block:
    """Each line along the last axis in ascending order, with NaN last."""
    if block.format == "dense" or varies_along_lines(block):
        return map_dense_lines(block, np.sort, block.dtype)
    lines = _lines_of(block, 1)
    indptr, _, values = lines.compressed
    values, before = _sort_around(indptr, values, _fills_of(lines, fill_array(block)))
    lengths = np.diff(indptr).astype(INT64)
    ranks = np.arange(len(values)) - np.repeat(indptr[:-1], lengths)
    ranks += np.repeat(block.shape[-1] - lengths, lengths) * (ranks >= np.repeat(before, lengths))
    order = tuple(range(block.ndim))
    return reformat(Block(block.shape, order, values, indptr, ranks, lines.row_ids, block.fill))


def argsort(block: Block) -> Block:
    """The stable order of each line along the last axis. Only lines with entries are stored."""
    return map_dense_lines(block, partial(np.argsort, kind="stable"), INT64)


def _rank_dense(rows: Array) -> Ranked:
    require(2 * rows.nbytes, _WHAT, _REMEDY)
    ascending, lines = np.sort(rows), np.arange(len(rows))
    return Ranked(lambda ranks: ascending[lines, ranks], np.count_nonzero(rows == rows, axis=1))


def _rank_around_fills(lines: Block, fill: Array, length: int) -> Ranked:
    """The lines, and then one without entries for each value of a fill that is constant on each."""
    indptr, _, values = lines.compressed
    indptr = np.append(indptr, np.full(fill.size, len(values), INT64))
    fills = np.append(_fills_of(lines, fill), fill)
    values, before = _sort_around(indptr, values, fills)
    unstored, padded = length - np.diff(indptr), np.append(values, fills[:1])

    def select(ranks: Array) -> Array:
        is_after = ranks >= before + unstored
        stored = padded.take(indptr[:-1] + ranks - unstored * is_after, mode="clip")
        return np.where(is_after | (ranks < before), stored, fills)

    stored_numbers = np.diff(np.append(0, np.cumsum(values == values))[indptr])
    return Ranked(select, stored_numbers + unstored * (fills == fills))


def _rank_by_counting(lines: Block, fill: Array, length: int) -> Ranked:
    """The lines, and then one without entries, for a fill that varies along them.

    A line has the fill's values, less those under its entries, plus its entries. So its cells up
    to any value can be counted, and a bisection finds the value at which they pass a rank.
    """
    indptr, columns, values = lines.compressed
    levels, codes = np.unique(np.append(fill, values), return_inverse=True)
    fill_codes, copies = codes[: fill.size], length // fill.size
    of_fill = np.cumsum(np.bincount(fill_codes, minlength=len(levels))) * copies
    starts = np.arange(len(indptr)) * len(levels)
    owners = np.repeat(starts[:-1], np.diff(indptr))
    added, covered = np.sort(owners + codes[fill.size :]), np.sort(owners + fill_codes[columns])

    def count_up_to(code: Array) -> Array:  # earlier lines add as many as they cover
        gained, lost = (keys.searchsorted(starts + code, "right") for keys in (added, covered))
        return np.where(code < 0, 0, of_fill[code] + gained - lost)

    def select(ranks: Array) -> Array:
        low, high = np.zeros_like(ranks), np.full_like(ranks, len(levels) - 1)
        while (low < high).any():
            middle = (low + high) // 2
            is_past = count_up_to(middle) > ranks
            low, high = np.where(is_past, low, middle + 1), np.where(is_past, middle, high)
        return np.asarray(levels[low])

    return Ranked(select, count_up_to(np.array(np.count_nonzero(levels == levels) - 1)))


def _at_fraction(ranked: Ranked, fraction: float, method: str, dtype: DType) -> Array:
    """NumPy's quantile of each line's numbers, by its formulas, so that infinities agree too."""
    last = (ranked.numbers - 1).clip(min=0)
    if method == "median":
        low, high = (ranked.select(rank).astype(dtype) for rank in (last // 2, (last + 1) // 2))
        return np.where(last % 2, (low + high) / 2, low)
    place = last * fraction
    rounding = {"higher": np.ceil, "nearest": np.rint}.get(method, np.floor)
    # A float cannot hold every rank of a line of over 2**53 cells.
    ranks = last if fraction == 1 else np.minimum(rounding(place).astype(INT64), last)
    if method not in ("linear", "midpoint"):
        return ranked.select(ranks)
    low, high = (ranked.select(np.minimum(ranks + step, last)).astype(float) for step in (0, 1))
    share = place % 1 if method == "linear" else (place % 1 > 0) / 2
    span = high - low
    return np.asarray(np.where(share < 0.5, low + span * share, high - span * (1 - share)))


def quantiles(block: Block, axes: int, wanted: Quantiles, dtype: DType) -> Block:
    """The last `axes` axes, which hold some cells, replaced by one of the `wanted` quantiles."""
    kept, length = block.shape[:-axes], math.prod(block.shape[-axes:])
    fill, shape = fill_array(block), (*kept, 1)
    if block.format == "dense":
        ranked = _rank_dense(dense_view(block).reshape(-1, length))
    else:
        lines, is_varied = _lines_of(block, axes), varies_along_lines(block, axes)
        ranked = (_rank_by_counting if is_varied else _rank_around_fills)(lines, fill, length)
        coords, count = unravel(lines.stored_row_ids(), shape), lines.stored_rows
    is_nan = ranked.numbers < (1 if wanted.skips_nan else length)
    pieces = []
    for fraction in wanted.fractions:
        with np.errstate(all="ignore"):
            values = _at_fraction(ranked, fraction, wanted.method, dtype).astype(dtype)
        if is_nan.any():
            values[is_nan] = np.nan
        if block.format == "dense":
            pieces.append(from_dense(values.reshape(shape), dtype))
        else:
            of_fill = values[count:].reshape(*fill.shape[:-axes], 1)
            pieces.append(from_entries(coords, values[:count], shape, fill=of_fill))
    origins = [(*[0] * len(kept), place) for place in range(len(pieces))]
    return assemble((*kept, len(pieces)), dtype, origins, pieces)
