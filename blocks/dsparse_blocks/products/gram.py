"""The product of a sparse matrix's transpose with itself, where the result is dense."""

import itertools

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import as_bits, as_operand
from dsparse_blocks.core.memory import allocate
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.core.rows import kernel_operands, row_lengths
from dsparse_blocks.kernels.products.gram import add_upper_products, mirror_upper

_PANEL_ENTRIES = 1 << 18  # rows go in stripes of this many entries, which stay in the cache


def gram_pays(columns: int, products: float) -> bool:
    """Whether there are enough multiplications to fill a dense result."""
    return columns * columns <= 2 * products


def gram(x: Block) -> Block | None:
    """x.T @ x for compressed rows, with half the multiplications; None where that does not pay."""
    rows, columns = x.shape
    if x.order == (0, 1):
        products = float(np.square(row_lengths(x).astype(float)).sum())
    else:
        products = x.entries**2 / min(rows, x.entries)
    if not gram_pays(columns, products):
        return None
    indptr, indices, values = kernel_operands(reorder(x, (0, 1), keep_compressed=True))
    out = allocate((columns, columns), x.dtype, "A dense block of a product", zeros=True)
    quotas = np.arange(0, len(values), max(_PANEL_ENTRIES, 64 * columns), dtype=indptr.dtype)
    cuts = np.unique([*np.searchsorted(indptr, quotas), len(indptr) - 1])
    ends = np.empty(columns + 1, indptr.dtype)
    starts, stops = np.empty((2, np.diff(indptr[cuts]).max()), indptr.dtype)
    for first, stop in itertools.pairwise(cuts):
        stripe = indptr[first : stop + 1]
        add_upper_products(stripe, indices, values, ends, starts, stops, as_operand(out))
    mirror_upper(as_bits(out))
    return Block((columns, columns), (0, 1), out)
