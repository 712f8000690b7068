"""Multiplying compressed rows in bundles, if a trial on a few bundles shows that it is faster."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from dsparse_blocks.core.appending import Workspaces
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, Array, DType
from dsparse_blocks.core.memory import aligned, fits_on_every_core
from dsparse_blocks.core.rows import kernel_operands
from dsparse_blocks.kernels.base.marks import MARK_FANOUT
from dsparse_blocks.kernels.products.bundled import BUNDLE, multiply_bundles

Workspace = tuple[Array, Array, Array, Array, Array]  # the work arrays of a kernel

# shortcut(first, indptr, entries) fills both with a product's rows from `first` on. It multiplies
# some absent entries as zeros, so on meeting a NaN it returns False, and the ordinary kernel runs.
Shortcut = Callable[[int, Array, Sequence[Array]], bool]

# A trial needs at least this many products: in total, per entry of A, and per column of B (whose
# sums must be cleared).
_MIN_PRODUCTS, _PER_ENTRY, _PER_COLUMN = 1 << 20, 32, 32

# This many evenly spaced bundles are tried. To represent the rest, they must have at least this
# share of an average bundle's products.
_TRIALS, _TYPICAL = 4, 0.5

_BUNDLE_CYCLES = (100, 5, 30, 3)  # per row of B, entry of B, result column and node of marks
_ROW_CYCLES = (2.2, 5)  # without bundles: per product and per result entry


def by_bundles(
    a: Block, b: Block, offsets: Array, out: tuple[Array, Array, Array]
) -> Shortcut | None:
    """None unless bundles pay. offsets[i] products precede row i. Trials write to `out`."""
    products, rows, dtype = int(offsets[-1]), a.stored_rows, out[2].dtype
    if products < max(_MIN_PRODUCTS, _PER_ENTRY * a.entries, _PER_COLUMN * b.columns):
        return None
    if rows < 8 * _TRIALS * BUNDLE or not fits_on_every_core(b.columns * BUNDLE * dtype.itemsize):
        return None
    tops = [rows * (2 * n + 1) // (2 * _TRIALS * BUNDLE) * BUNDLE for n in range(_TRIALS)]
    tried = [int(offsets[top + BUNDLE] - offsets[top]) for top in tops]
    if sum(tried) < _TYPICAL * _TRIALS * BUNDLE * products / rows:
        return None
    a_indptr, sides = a.compressed[0], (*kernel_operands(a)[1:], *kernel_operands(b))
    workspaces, saved = Workspaces(partial(_workspace, b, dtype)), 0.0
    work = workspaces.take()
    for top, count in zip(tops, tried, strict=True):
        *visited, _ = multiply_bundles(a_indptr[top : top + BUNDLE + 1], *sides, *work, *out)
        unbundled = np.dot((count, out[0][BUNDLE]), _ROW_CYCLES)
        saved += unbundled - np.dot(visited, _BUNDLE_CYCLES)
        if saved < 0:
            return None
    workspaces.give_back(work)

    def multiply(first: int, indptr: Array, entries: Sequence[Array]) -> bool:
        work, rows = workspaces.take(), a_indptr[first : first + len(indptr)]
        *_, has_nan = multiply_bundles(rows, *sides, *work, indptr, entries[0], entries[1])
        workspaces.give_back(work)
        return not has_nan

    return multiply


def _workspace(b: Block, dtype: DType) -> Workspace:
    return (
        np.empty((2, BUNDLE), INT64),
        np.empty(BUNDLE, dtype),
        aligned(b.columns * BUNDLE, dtype, "The sums of some rows of a product", zeros=True),
        np.zeros(-(-b.columns // MARK_FANOUT) * MARK_FANOUT, np.uint8),
        np.empty(b.columns, b.compressed[1].dtype),
    )
