"""Multiplying compressed rows in bundles, where a trial on some of them shows that it pays."""

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, Array
from dsparse_blocks.core.memory import aligned, fits_on_every_core
from dsparse_blocks.core.rows import operands
from dsparse_blocks.kernels.base.marks import MARK_FANOUT
from dsparse_blocks.kernels.products.bundled import BUNDLE, multiply_bundles

# A trial is worth its time from this many products in all, for each entry of A, and for each column
# of B, whose sums must be cleared.
_MIN_PRODUCTS, _PER_ENTRY, _PER_COLUMN = 1 << 20, 32, 32

# So many bundles are tried, evenly spread, and speak for the rest if they have this share of the
# products of as many average ones.
_TRIALS, _TYPICAL = 4, 0.5

# Cycles. For bundles: to visit a row of B, an entry of it, a column of the result and a node of
# marks. For single rows: a product, and an entry of the result.
_BUNDLED, _SINGLE = (100, 5, 30, 3), (2.2, 5)


def multiplied_in_bundles(a: Block, b: Block, before: Array, out: tuple[Array, ...]) -> bool:
    """Whether `out` now holds the rows of A @ B. `before` counts the products ahead of each row."""
    products, rows, dtype = int(before[-1]), a.stored_rows, out[2].dtype
    if products < max(_MIN_PRODUCTS, _PER_ENTRY * a.entries, _PER_COLUMN * b.columns):
        return False
    if rows < 8 * _TRIALS * BUNDLE or not fits_on_every_core(b.columns * BUNDLE * dtype.itemsize):
        return False
    tops = [rows * (2 * n + 1) // (2 * _TRIALS * BUNDLE) * BUNDLE for n in range(_TRIALS)]
    tried = [int(before[top + BUNDLE] - before[top]) for top in tops]
    if sum(tried) < _TYPICAL * _TRIALS * BUNDLE * products / rows:
        return False
    given = (*operands(a), *operands(b))
    work = (
        np.empty((2, BUNDLE), INT64),
        np.empty(BUNDLE, dtype),
        aligned(b.columns * BUNDLE, dtype, "The sums of some rows of a product", zeros=True),
        np.zeros(-(-b.columns // MARK_FANOUT) * MARK_FANOUT, np.uint8),
        np.empty(b.columns, b.compressed[1].dtype),
    )
    indptr, saved = out[0], 0.0
    for top, own in zip(tops, tried, strict=True):
        indptr[top] = 0
        *visited, _ = multiply_bundles(*given, top, top + BUNDLE, *work, *out)
        saved += np.dot((own, indptr[top + BUNDLE]), _SINGLE) - np.dot(visited, _BUNDLED)
        if saved < 0:
            return False
    indptr[0] = 0
    return not multiply_bundles(*given, 0, rows, *work, *out)[-1]
