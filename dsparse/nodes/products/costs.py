"""The time that a product's kernels take on one thread, on the scale of `plan.costs`."""

from dsparse.plan.costs import SORT_ENTRY, unless_self_shared
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import DType
from dsparse_blocks.core.export import entries
from dsparse_blocks.core.semiring import PLUS_TIMES, Semiring
from dsparse_blocks.products.dense import is_matrix_times_vector
from dsparse_blocks.products.sparse import entries_in_rows

_SPARSE_PRODUCT = 1.5e-9  # one multiplication of compressed rows
_SPARSE_RESULT = 6e-9  # sorting and writing one entry of their result
ROW_VISIT = 1.2e-8  # one entry of the left side finding its row of the right
_DENSE_VISIT = 5e-9  # the same, where that row is dense
_VECTOR_VISIT = 6e-10  # the same, where it is one value
_MIXED_BYTE = 6e-11  # one byte of a dense row, times one entry
_BLAS_BYTE = 6e-12  # one multiplication, for each byte of the dtype
WRITE_BYTE = 3e-10
GRAM_PRODUCT = 5e-10  # one multiplication of X.T @ X, where symmetry saves half

_SHORT_LINE_BYTES = 128  # two cache lines
_UNCOUNTED_PRODUCTS = 1 << 14  # take less time than counting them would
_MAX_COUNTED_ENTRIES = 1 << 14


def blas_seconds(products: float, result_bytes: float, dtype: DType) -> float:
    return products * dtype.itemsize * _BLAS_BYTE + result_bytes * WRITE_BYTE


def kernel_seconds(
    is_dense: tuple[bool, bool],
    products: float,
    kept: float,
    result_bytes: float,
    dtype: DType,
    semiring: Semiring,
) -> float:
    """The arithmetic and the result, which has `kept` entries. Visits come on top."""
    if not any(is_dense):
        return products * _SPARSE_PRODUCT + kept * _SPARSE_RESULT
    if all(is_dense) and dtype.kind in "fc" and not semiring.ring:
        return blas_seconds(products, result_bytes, dtype)
    return products * dtype.itemsize * _MIXED_BYTE + result_bytes * WRITE_BYTE


def visit_seconds(is_dense: bool, width: float) -> float:
    """For one entry of a sparse side to find the other side's line, which is `width` long."""
    return ROW_VISIT if not is_dense else _DENSE_VISIT if width > 1 else _VECTOR_VISIT


def undivided_seconds(width: float, dtype: DType) -> float:
    """Of an entry's arithmetic on a dense line, the part that cutting the line would not divide.

    Half of a short line takes as long as all of it: as many cache lines, and part-filled vectors.
    """
    nbytes = width * dtype.itemsize
    return nbytes * _MIXED_BYTE if nbytes < _SHORT_LINE_BYTES else 0


def block_seconds(a: Block, b: Block, dtype: DType, semiring: Semiring = PLUS_TIMES) -> float:
    """For matrices or vectors, from counts that are upper bounds."""
    has_fill = not (semiring.is_fill_of(a) and semiring.is_fill_of(b))
    if semiring.ring:  # whose zero, in a dense side, is found by one pass
        has_fill = not all(x.format == "dense" or semiring.is_fill_of(x) for x in (a, b))
    if not has_fill and is_matrix_times_vector(a, b):
        matrix = a if a.ndim == 2 else b
        return unless_self_shared(
            len(matrix.values) * (_VECTOR_VISIT + dtype.itemsize * _MIXED_BYTE)
        )
    inner, sizes = a.shape[-1], (a.values.size, b.values.size)
    rows, columns = a.shape[0] if a.ndim == 2 else 1, b.shape[1] if b.ndim == 2 else 1
    is_dense = not a.is_compressed, not b.is_compressed
    products = min(sizes[0] * min(columns, sizes[1]), sizes[1] * min(rows, sizes[0]))
    if has_fill:  # which may be materialised
        products, visits = rows * inner * columns, 0.0
    elif any(is_dense):
        side = is_dense[0]
        visits = sizes[side] * visit_seconds(True, rows if side else columns) * (not all(is_dense))
    else:
        # A large side is passed over, or sorted, unless it is stored along the inner axis.
        small, large, axis = (a, b, 0) if sizes[0] <= sizes[1] else (b, a, a.ndim - 1)
        is_indexed = large.ndim == 2 and large.order[0] == axis
        visits = min(sizes) * (ROW_VISIT + SORT_ENTRY) + max(sizes) * ROW_VISIT * (not is_indexed)
        is_countable = is_indexed and large.format == "csr" and min(sizes) < _MAX_COUNTED_ENTRIES
        if is_countable and products > _UNCOUNTED_PRODUCTS:
            inner_axis, indptr = a.ndim - 1 if small is a else 0, large.compressed[0]
            is_listed = small.order[-1] == inner_axis
            lines = small.compressed[1] if is_listed else entries(small)[0][inner_axis]
            products = entries_in_rows(indptr, lines)
    kept = min(products, rows * columns)
    return visits + kernel_seconds(is_dense, products, kept, kept * dtype.itemsize, dtype, semiring)
