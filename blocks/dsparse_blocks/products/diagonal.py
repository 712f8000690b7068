"""Multiplying compressed rows by their diagonals, if they have few."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dsparse_blocks.core.appending import Workspaces
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, Array
from dsparse_blocks.core.ids import run_starts
from dsparse_blocks.core.memory import aligned, fits_on_every_core
from dsparse_blocks.core.rows import kernel_operands
from dsparse_blocks.core.threads import even_spans, map_spans, span_count
from dsparse_blocks.kernels.base.lanes import width_for
from dsparse_blocks.kernels.base.machine import CACHE_LINE
from dsparse_blocks.kernels.products.diagonal import (
    list_diagonals,
    multiply_diagonals,
    spread_diagonals,
)
from dsparse_blocks.products.bundled import Shortcut

_MIN_PRODUCTS = 1 << 17  # fewer do not repay the set-up
_MIN_FILLED = 0.6  # the share of the diagonals' cells that must hold entries
_MAX_DIAGONALS = 256  # so that the list of all pairs stays in the cache
_MAX_PADDING = 4  # cells in the copy of B, for each entry of the larger side
_FIRST_ROWS = 256  # which are searched alone, since most matrices fail within them

_WHAT = "The diagonals of a matrix in a product"


def by_diagonals(a: Block, b: Block, products: int, longest: int) -> Shortcut | None:
    """None unless diagonals pay. Of all the `products`, one row has at most `longest`."""
    rows = a.stored_rows
    if products < max(_MIN_PRODUCTS, _MIN_FILLED * rows * longest) or a.dtype.kind == "c":
        return None
    if (a_offsets := _offsets(a, 0, rows)) is None:
        return None
    # The rows of B that the diagonals of A cross, some of which may lie outside it.
    low, high = int(a_offsets[0]), rows + int(a_offsets[-1])
    first, stop = max(low, 0), min(high, b.stored_rows)
    copied = (high - low) * products / a.entries
    if copied > min(2 * products, _MAX_PADDING * max(a.entries, b.entries)):
        return None
    is_same = a.indices is b.indices and a.indptr is b.indptr and (first, stop) == (0, rows)
    if (b_offsets := a_offsets if is_same else _offsets(b, first, stop)) is None:
        return None

    operands, dtype = kernel_operands(b), kernel_operands(b)[2].dtype
    width, line = width_for(rows, dtype.itemsize), CACHE_LINE // dtype.itemsize
    # An odd number of cache lines, so that the diagonals fall into different sets of the cache.
    length = ((high - low + len(width)) // line + 1 | 1) * line
    if not fits_on_every_core(len(b_offsets) * length * dtype.itemsize):
        return None
    flat = aligned(len(b_offsets) * length, dtype, _WHAT)
    diagonals = flat.reshape(-1, length)

    def spread(start: int, end: int) -> None:
        spread_diagonals(*operands, first + start, first + end, low, b_offsets, diagonals)

    map_spans(spread, even_spans(stop - first, span_count(len(flat))))
    diagonals[:, : first - low] = diagonals[:, stop - low :] = 0
    c_offsets, pair_ends, pairs = _pairs(a_offsets, b_offsets, length)
    workspaces = Workspaces(
        lambda: [
            aligned(len(x) * len(width), dtype, _WHAT, zeros=True).reshape(len(x), -1)
            for x in (a_offsets, c_offsets)
        ]
    )
    fixed = (a_offsets, flat, c_offsets, pair_ends, pairs, width)

    def multiply(top: int, indptr: Array, entries: Sequence[Array]) -> bool:
        work = workspaces.take()
        rest: tuple[Any, ...] = (top, *fixed, *work, indptr, *entries)
        has_nan = multiply_diagonals(*kernel_operands(a), *rest)
        workspaces.give_back(work)
        return not has_nan

    return multiply


def _offsets(matrix: Block, first: int, stop: int) -> Array | None:
    """Those of the diagonals of rows first:stop, if they are few and well filled."""
    indptr, indices, _ = matrix.compressed
    entries = indptr.item(stop) - indptr.item(first)
    room = min(int(entries / (stop - first) / _MIN_FILLED), _MAX_DIAGONALS)

    def search(start: int, end: int) -> Array | None:
        out = np.empty(room, INT64)
        count = list_diagonals(indptr, indices, first + start, first + end, out)
        return None if count < 0 else out[:count]

    if search(0, min(_FIRST_ROWS, stop - first)) is None:
        return None
    found = map_spans(search, even_spans(stop - first, span_count(entries / 2)))
    lists = [offsets for offsets in found if offsets is not None]
    if len(lists) < len(found):
        return None
    offsets = lists[0] if len(lists) == 1 else np.unique(np.concatenate(lists))
    return offsets if len(offsets) <= room else None


def _pairs(a_offsets: Array, b_offsets: Array, length: int) -> tuple[Array, Array, Array]:
    """The product's offsets, `pair_ends` and `pairs`, where each diagonal of B has this length."""
    sums = np.add.outer(a_offsets, b_offsets).ravel()
    order = sums.argsort(kind="stable")
    d, e = np.divmod(order, len(b_offsets))
    starts = run_starts(sums[order])
    pairs = np.stack([d, e * length + a_offsets[d] - a_offsets[0]], axis=1)
    return sums[order[starts]], np.append(starts[1:], len(sums)), pairs
