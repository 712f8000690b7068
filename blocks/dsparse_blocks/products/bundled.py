"""Multiplying compressed rows in bundles, if a trial on a few bundles shows that it is faster."""

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, Array
from dsparse_blocks.core.memory import aligned, fits_on_every_core
from dsparse_blocks.core.rows import kernel_operands
from dsparse_blocks.kernels.base.marks import MARK_FANOUT
from dsparse_blocks.kernels.products.bundled import BUNDLE, multiply_bundles

# A trial needs at least this many products: in total, per entry of A, and per column of B (whose
# sums must be cleared).
_MIN_PRODUCTS, _PER_ENTRY, _PER_COLUMN = 1 << 20, 32, 32

# This many evenly spaced bundles are tried. To represent the rest, they must have at least this
# share of an average bundle's products.
_TRIALS, _TYPICAL = 4, 0.5

_BUNDLE_CYCLES = (100, 5, 30, 3)  # per row of B, entry of B, result column and node of marks
_ROW_CYCLES = (2.2, 5)  # without bundles: per product and per result entry


def multiplied_in_bundles(a: Block, b: Block, offsets: Array, out: tuple[Array, ...]) -> bool:
    """Whether `out` now holds A @ B. offsets[i] is the number of products before row i."""
    products, rows, dtype = int(offsets[-1]), a.stored_rows, out[2].dtype
    if products < max(_MIN_PRODUCTS, _PER_ENTRY * a.entries, _PER_COLUMN * b.columns):
        return False
    if rows < 8 * _TRIALS * BUNDLE or not fits_on_every_core(b.columns * BUNDLE * dtype.itemsize):
        return False
    tops = [rows * (2 * n + 1) // (2 * _TRIALS * BUNDLE) * BUNDLE for n in range(_TRIALS)]
    tried = [int(offsets[top + BUNDLE] - offsets[top]) for top in tops]
    if sum(tried) < _TYPICAL * _TRIALS * BUNDLE * products / rows:
        return False
    inputs = (*kernel_operands(a), *kernel_operands(b))
    work = (
        np.empty((2, BUNDLE), INT64),
        np.empty(BUNDLE, dtype),
        aligned(b.columns * BUNDLE, dtype, "The sums of some rows of a product", zeros=True),
        np.zeros(-(-b.columns // MARK_FANOUT) * MARK_FANOUT, np.uint8),
        np.empty(b.columns, b.compressed[1].dtype),
    )
    indptr, saved = out[0], 0.0
    for top, count in zip(tops, tried, strict=True):
        indptr[top] = 0
        *visited, _ = multiply_bundles(*inputs, top, top + BUNDLE, *work, *out)
        unbundled = np.dot((count, indptr[top + BUNDLE]), _ROW_CYCLES)
        saved += unbundled - np.dot(visited, _BUNDLE_CYCLES)
        if saved < 0:
            return False
    indptr[0] = 0
    return not multiply_bundles(*inputs, 0, rows, *work, *out)[-1]
