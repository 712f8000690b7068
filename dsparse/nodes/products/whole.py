"""Which products of whole blocks in this process need no plan, since threads share their rows."""

import math

from dsparse.model.machine import local_threads
from dsparse.nodes.products.job import are_transposes
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, DType
from dsparse_blocks.core.memory import fits_on_every_core
from dsparse_blocks.core.semiring import Semiring
from dsparse_blocks.products.dense import is_matrix_times_vector
from dsparse_blocks.products.gram import gram_pays
from dsparse_blocks.products.matmul import blas_pays
from dsparse_blocks.products.sparse import entries_in_rows

_MIN_ROWS = 32  # for each thread
_SAMPLE = 256


def product_shares_itself(
    a: Block, b: Block, mask: Block | None, dtype: DType, semiring: Semiring
) -> bool:
    if not (semiring.is_fill_of(a) and semiring.is_fill_of(b) and a.values.size and b.values.size):
        return False
    if is_matrix_times_vector(a, b):
        matrix, inner = (a, 1) if a.ndim == 2 else (b, 0)
        return matrix.dtype == dtype and (matrix.order[1] == inner or not semiring.ring)
    if not (a.ndim == b.ndim == 2 and a.is_compressed and a.order == (0, 1)):
        return False
    if a.stored_rows < _MIN_ROWS * local_threads():
        return False
    if not b.is_compressed:
        is_plain = mask is None and b.format == "dense" and b.order == (0, 1) and b.dtype == dtype
        return is_plain and fits_on_every_core(a.stored_rows * b.columns * dtype.itemsize)
    if mask is not None:
        return mask.is_compressed and mask.fill is None and mask.order == (0, 1)
    products = _products(a, b)
    if blas_pays(a.entries / math.prod(a.shape), b.entries / math.prod(b.shape), dtype):
        return False
    if are_transposes(a, b) and gram_pays(b.shape[1], products):
        return False
    return fits_on_every_core(2 * products * (dtype.itemsize + INT64.itemsize))


def _products(a: Block, b: Block) -> float:
    """An estimate of the multiplications."""
    if b.format != "csr" or b.order != (0, 1):
        return a.entries * b.entries / min(b.shape[0], b.entries)
    rows, indptr = a.compressed[1][:: a.entries // _SAMPLE + 1], b.compressed[0]
    return entries_in_rows(indptr, rows) / len(rows) * a.entries
