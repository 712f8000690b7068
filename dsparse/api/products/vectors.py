"""Products of vectors."""

from typing import Any

from dsparse.api.arrays.reshape import ravel
from dsparse.api.arrays.transpose import moveaxis
from dsparse.api.products.contraction import einsum, tensordot
from dsparse.api.tensor import Tensor


def outer(a: Any, b: Any) -> Tensor:
    """Return a lazy matrix of each cell of `a` times each cell of `b`.

    >>> ds.outer([1, 0], [3, 4]).to_numpy()
    array([[3, 4],
           [0, 0]])
    """
    return tensordot(ravel(a), ravel(b), 0)


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """Return a lazy tensor of the sums of conj(`x1`) * `x2` along `axis`. Other axes broadcast.

    >>> ds.vecdot([[1, 2], [0, 3]], [10, 1]).to_numpy()
    array([12,  3])
    """
    left, right = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    if left.shape[-1] != right.shape[-1]:
        raise ValueError(
            f"x1 and x2 have the sizes {left.shape[-1]} and {right.shape[-1]} along axis {axis}"
        )
    return einsum("...i,...i->...", left.conj() if left.dtype.kind == "c" else left, right)
