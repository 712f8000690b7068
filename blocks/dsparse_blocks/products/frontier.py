"""A sparse vector times a matrix, at the cost of the lines of the matrix that it touches.

Nothing here may pass over the whole matrix, or over a whole mask.
"""

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.cells import Cells, values_at
from dsparse_blocks.core.dtypes import INT64
from dsparse_blocks.core.ids import match
from dsparse_blocks.core.rows import take_rows
from dsparse_blocks.core.semiring import Semiring


def frontier_side(a: Block, b: Block, semiring: Semiring) -> int | None:
    """Which side is a sparse vector, opposite a matrix that is stored along the inner axis."""
    if a.is_compressed and b.is_compressed and a.ndim <= 2 >= b.ndim:
        for side, vector, matrix in ((0, a, b), (1, b, a)):
            is_vector = vector.rows == 1 and vector.columns == a.shape[-1]
            if is_vector and matrix.ndim == 2 and matrix.order[0] == side:
                return side if semiring.is_fill_of(a) and semiring.is_fill_of(b) else None
    return None


def touched_lines(matrix: Block, vector: Block) -> Block:
    """The matrix without the stored rows for which the vector has no entry."""
    ids = places = vector.compressed[1].astype(INT64)
    if matrix.row_ids is not None:
        places = match(matrix.row_ids, ids)[1]
        ids = matrix.row_ids[places]
    fill = None if matrix.fill is None else matrix.fill[:1, :1]
    rows = take_rows(matrix, places)
    return rows.replace(shape=matrix.shape, order=matrix.order, row_ids=ids, fill=fill)


def looked_up(product: Block, mask: Block, is_complement: bool) -> Block:
    """The product's entries where the mask is not zero, or where it is zero for a complement."""
    if not product.values.size:
        return product
    cells = Cells(product)
    is_kept = (values_at(mask, cells.coordinate) != 0) != is_complement
    zero = product.dtype.type(0) if product.fill is None else product.fill.flat[0]
    return cells.filled(np.where(is_kept, product.values, zero), product.fill)
