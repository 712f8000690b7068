"""Diagonals of the last two axes: bands that stay in place, and extracted diagonals."""

from typing import Any

from numpy.typing import DTypeLike

from dsparse.api.arrays.elementwise import broadcast_to
from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_axis, integer
from dsparse.nodes.arrays.bands import Band, Diagonal
from dsparse.nodes.arrays.transpose import transposed


def band(a: Any, low: int | None, high: int | None) -> Tensor:
    """Return a lazy tensor of `a` inside a band of its last two axes, and zero elsewhere.

    low, high: the band is the cells with low <= column - row <= high. None is no limit.

    >>> ds.band(np.ones((2, 4), int), -1, 1).to_numpy()
    array([[1, 1, 0, 0],
           [1, 1, 1, 0]])
    """
    node = as_node(a)
    if len(node.shape) < 2:
        raise ValueError(f"A band needs two axes or more, but the tensor has shape {node.shape}")
    first = -node.shape[-2] if low is None else integer(low, "low")
    last = node.shape[-1] if high is None else integer(high, "high")
    if None not in (low, high) and first > last:
        raise ValueError(
            f"low={low} is above high={high}. Both are offsets from the main diagonal, so those "
            "below it are negative."
        )
    return Tensor(Band(node, first, last))


def _as_rows(m: Any) -> Tensor:
    """As in NumPy, a vector stands for the square matrix that has it in every row."""
    tensor = Tensor(as_node(m))
    return broadcast_to(tensor, tensor.shape * 2) if tensor.ndim == 1 else tensor


def triu(m: Any, k: int = 0) -> Tensor:
    """Return a lazy tensor of `m` on and above diagonal `k`, and zero below.

    >>> ds.triu([[1, 2], [3, 4]], 1).to_numpy()
    array([[0, 2],
           [0, 0]])
    """
    return band(_as_rows(m), integer(k, "k"), None)


def tril(m: Any, k: int = 0) -> Tensor:
    """Return a lazy tensor of `m` on and below diagonal `k`, and zero above.

    >>> ds.tril([[1, 2], [3, 4]]).to_numpy()
    array([[1, 0],
           [3, 4]])
    """
    return band(_as_rows(m), None, integer(k, "k"))


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Return a lazy tensor of a diagonal of `a`, along a new last axis, as in NumPy.

    offset, axis1, axis2: it is the cells (i, i + offset) of these two axes, and replaces them.

    >>> ds.diagonal([[1, 2], [3, 4]]).to_numpy()
    array([1, 4])
    """
    node = as_node(a)
    pair = [as_axis(axis, len(node.shape)) for axis in (axis1, axis2)]
    if pair[0] == pair[1]:
        raise ValueError(f"axis1={axis1} and axis2={axis2} are the same axis")
    others = (axis for axis in range(len(node.shape)) if axis not in pair)
    return Tensor(Diagonal(transposed(node, (*others, *pair)), integer(offset, "offset")))


def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Tensor:
    """Return a lazy tensor of the sums along a diagonal of `a`.

    offset, axis1, axis2, dtype: as in `diagonal` and `sum`.

    >>> ds.trace([[1, 2], [3, 4]]).compute()
    np.int64(5)
    """
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype)
