"""Matrices put together from others, as in NumPy and SciPy, and a tensor taken apart."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.arrays.bands import diagonal
from dsparse.api.arrays.concatenate import concatenate, nodes_of
from dsparse.api.arrays.padding import pad
from dsparse.api.arrays.transpose import moveaxis
from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import integer
from dsparse.nodes.arrays.reshape import with_rank
from dsparse.nodes.arrays.scatter import DiagonalMatrix


def _at_least(rank: int, arrays: Any, call: str) -> list[Tensor]:
    return [Tensor(with_rank(x, max(rank, len(x.shape)))) for x in nodes_of(arrays, call)]


def hstack(tup: Any, *, dtype: DTypeLike | None = None) -> Tensor:
    """Return a lazy tensor of those in `tup` side by side, in `dtype`. Vectors join end to end.

    >>> ds.hstack([ds.eye(2), ds.zeros((2, 3))]).shape
    (2, 5)
    """
    tensors = _at_least(1, tup, "hstack")
    return concatenate(tensors, int(tensors[0].ndim > 1), dtype=dtype)


def vstack(tup: Any, *, dtype: DTypeLike | None = None) -> Tensor:
    """Return a lazy tensor of those in `tup` above each other, in `dtype`. A vector is a row.

    >>> ds.vstack([ds.eye(2), [5, 6]]).shape
    (3, 2)
    """
    return concatenate(_at_least(2, tup, "vstack"), dtype=dtype)


def block_diag(mats: Any, *, dtype: DTypeLike | None = None) -> Tensor:
    """Return a lazy matrix with the matrices `mats` along its diagonal, in `dtype`.

    As in SciPy, a vector is a row, and a number is a single cell.

    >>> ds.block_diag([[[1, 2]], 3]).to_numpy()
    array([[1, 2, 0],
           [0, 0, 3]])
    """
    matrices = _at_least(2, mats, "block_diag")
    if shapes := [matrix.shape for matrix in matrices if matrix.ndim > 2]:
        raise ValueError(f"block_diag() takes matrices, but one has shape {shapes[0]}")
    edges = [0, *itertools.accumulate(matrix.shape[1] for matrix in matrices)]
    widths = ([(0, 0), (start, edges[-1] - stop)] for start, stop in itertools.pairwise(edges))
    return concatenate(list(map(pad, matrices, widths)), dtype=dtype)


def diag(v: Any, k: int = 0) -> Tensor:
    """Return a lazy matrix with the vector `v` on diagonal `k`, or that diagonal of a matrix `v`.

    >>> ds.diag([1, 2], 1).to_numpy()
    array([[0, 1, 0],
           [0, 0, 2],
           [0, 0, 0]])
    """
    node, offset = as_node(v), integer(k, "k")
    if len(node.shape) == 2:
        return diagonal(Tensor(node), offset)
    if len(node.shape) != 1:
        raise ValueError(f"diag() takes a vector or a matrix, not shape {node.shape}")
    above, below = max(offset, 0), max(-offset, 0)
    return pad(Tensor(DiagonalMatrix(node)), np.array([(below, above), (above, below)]))


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Return a lazy tensor for each slice of `x` along `axis`.

    >>> [column.shape for column in ds.unstack(ds.zeros((3, 2)), axis=1)]
    [(3,), (3,)]
    """
    return tuple(moveaxis(x, axis, 0))
