"""The same cells under another shape."""

import math
from collections.abc import Sequence
from typing import Any

from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_reduced_axes, integer, is_sequence, one_of, within_limits
from dsparse.nodes.arrays.reshape import reshaped


def reshape(a: Any, shape: int | Sequence[int], order: str = "C") -> Tensor:
    """The same cells in C order under another shape, in which one size may be -1.

    >>> import dsparse as ds
    >>> ds.reshape(ds.eye(10**6), (10**3, 10**3, -1)).shape
    (1000, 1000, 1000000)
    """
    one_of(order, "order", ("C",))
    node = as_node(a)
    given = shape if is_sequence(shape) else (shape,)
    sizes = [integer(size, f"Each size in shape={shape!r}", -1) for size in given]  # type: ignore[union-attr]
    cells, known = math.prod(node.shape), math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and known:
        sizes[sizes.index(-1)] = cells // known
    if -1 in sizes or math.prod(sizes) != cells:
        raise ValueError(f"Cannot reshape a tensor of shape {node.shape} into shape {shape!r}")
    return Tensor(reshaped(node, within_limits(tuple(sizes)), is_shown=True))


def ravel(a: Any, order: str = "C") -> Tensor:
    """All cells along one axis, in C order.

    >>> import dsparse as ds
    >>> ds.ravel([[1, 2], [3, 4]]).to_numpy()
    array([1, 2, 3, 4])
    """
    return reshape(a, -1, order)


def squeeze(a: Any, axis: int | Sequence[int] | None = None) -> Tensor:
    """`a` without these axes of length one; by default without any.

    >>> import dsparse as ds
    >>> ds.squeeze(ds.zeros((1, 3, 1))).shape
    (3,)
    """
    node = as_node(a)
    units = [own for own, size in enumerate(node.shape) if size == 1]
    axes = units if axis is None else as_reduced_axes(axis, len(node.shape))
    if not set(axes) <= set(units):
        raise ValueError(
            f"axis={axis!r} must name axes of length one, but the shape is {node.shape}"
        )
    return reshape(Tensor(node), [size for own, size in enumerate(node.shape) if own not in axes])


def expand_dims(a: Any, axis: int | Sequence[int]) -> Tensor:
    """`a` with new axes of length one, at these places in the result.

    >>> import dsparse as ds
    >>> ds.expand_dims([1, 2], (0, -1)).shape
    (1, 2, 1)
    """
    node = as_node(a)
    added = list(axis) if is_sequence(axis) else [axis]  # type: ignore[arg-type]
    rank, sizes = len(node.shape) + len(added), iter(node.shape)
    axes = as_reduced_axes(added, rank)
    return reshape(Tensor(node), [1 if own in axes else next(sizes) for own in range(rank)])
