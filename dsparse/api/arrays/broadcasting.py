"""Bringing several tensors to one shape."""

from typing import Any

from dsparse.api.arrays.elementwise import broadcast_shapes, broadcast_to
from dsparse.api.arrays.reshape import reshape
from dsparse.api.sources.asarray import asarray
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import one_of


def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    """Return a lazy tensor for each of `arrays`, in the shape to which they all broadcast.

    >>> [a.shape for a in ds.broadcast_arrays(ds.eye(3), [1, 2, 3])]
    [(3, 3), (3, 3)]
    """
    tensors = [asarray(array) for array in arrays]
    shape = broadcast_shapes((), *(tensor.shape for tensor in tensors))
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in tensors)


def meshgrid(*arrays: Any, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Return lazy grids of coordinates, one for each of `arrays`. Each stores only its vector.

    indexing: "ij" gives the axes in the order of the vectors, and "xy" swaps the first two.

    >>> ds.meshgrid([1, 2], [5, 6, 7])[0].to_numpy()
    array([[1, 2],
           [1, 2],
           [1, 2]])
    """
    one_of(indexing, "indexing", ("xy", "ij"))
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shapes = ([-1 if other == axis else 1 for other in range(len(axes))] for axis in axes)
    return broadcast_arrays(*map(reshape, arrays, shapes))
