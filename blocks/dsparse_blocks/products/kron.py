"""The Kronecker product of two blocks."""

import math

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.build import from_dense, from_entries
from dsparse_blocks.core.dtypes import INT64, index_dtype, is_finite
from dsparse_blocks.core.export import dense_view, entries
from dsparse_blocks.core.fills import materialize_fill
from dsparse_blocks.core.memory import require


def kron(a: Block, b: Block) -> Block:
    """out[i * b.shape + j] = a[i] * b[j], for one dtype and rank. A zero factor gives zero."""
    shape = tuple(x * y for x, y in zip(a.shape, b.shape, strict=True))
    a, b, what = materialize_fill(a), materialize_fill(b), f"A block of shape {shape} of kron"
    with np.errstate(all="ignore"):
        if all(side.format == "dense" and is_finite(side.values) for side in (a, b)):
            require(math.prod(shape) * a.dtype.itemsize, what)
            return from_dense(np.asarray(np.kron(dense_view(a), dense_view(b))), a.dtype)
        require(2 * a.entries * b.entries * (a.ndim * INT64.itemsize + a.dtype.itemsize), what)
        (outer, left), (inner, right) = entries(a), entries(b)
        coords = [
            np.add.outer(i.astype(index_dtype(size)) * step, j).ravel()
            for i, j, step, size in zip(outer, inner, b.shape, shape, strict=True)
        ]
        return from_entries(coords, np.multiply.outer(left, right).ravel(), shape)
