"""The same cells under another shape."""

import math
from collections.abc import Sequence
from typing import Any

from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import (
    as_axis,
    as_reduced_axes,
    axis_or_none,
    integer,
    is_sequence,
    one_of,
    within_limits,
)
from dsparse.nodes.arrays.reshape import reshaped


def reshape(
    a: Any, shape: int | Sequence[int], order: str = "C", *, copy: bool | None = None
) -> Tensor:
    """Return a lazy tensor of `a` in a `shape` that may hold one -1. `order` must be "C".

    `copy` has no effect: tensors never change.

    >>> ds.reshape(ds.eye(10**6), (10**3, 10**3, -1)).shape
    (1000, 1000, 1000000)
    """
    one_of(order, "order", ("C",))
    node = as_node(a)
    requested = shape if is_sequence(shape) else (shape,)
    sizes = [integer(size, f"Each size in shape={shape!r}", -1) for size in requested]  # type: ignore[union-attr]
    cells, known = math.prod(node.shape), math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and known:
        sizes[sizes.index(-1)] = cells // known
    if -1 in sizes or math.prod(sizes) != cells:
        raise ValueError(f"Cannot reshape a tensor of shape {node.shape} into shape {shape!r}")
    return Tensor(reshaped(node, within_limits(tuple(sizes)), is_shown=True))


def ravel(a: Any, order: str = "C") -> Tensor:
    """Return a lazy vector of all the cells of `a`. `order` must be "C".

    >>> ds.ravel([[1, 2], [3, 4]]).to_numpy()
    array([1, 2, 3, 4])
    """
    return reshape(a, -1, order)


def flat_or_along(tensor: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """The tensor and the axis to work along. None flattens it, and a single cell is a vector."""
    if axis is None or not tensor.ndim:
        tensor = ravel(tensor)
    return tensor, as_axis(0 if axis is None else axis, tensor.ndim)


def squeeze(a: Any, axis: int | Sequence[int] | None = None) -> Tensor:
    """Return a lazy tensor of `a` without its axes of length one, or just those in `axis`.

    >>> ds.squeeze(ds.zeros((1, 3, 1))).shape
    (3,)
    """
    node = as_node(a)
    unit_axes = [i for i, size in enumerate(node.shape) if size == 1]
    axis = axis_or_none(axis, len(node.shape))
    axes = unit_axes if axis is None else as_reduced_axes(axis, len(node.shape))
    if not set(axes) <= set(unit_axes):
        raise ValueError(
            f"axis={axis!r} must name axes of length one, but the shape is {node.shape}"
        )
    return reshape(Tensor(node), [size for i, size in enumerate(node.shape) if i not in axes])


def expand_dims(a: Any, axis: int | Sequence[int] = 0) -> Tensor:
    """Return a lazy tensor of `a` with new axes of length one at the result's positions `axis`.

    >>> ds.expand_dims([1, 2], (0, -1)).shape
    (1, 2, 1)
    """
    node = as_node(a)
    added = list(axis) if is_sequence(axis) else [axis]  # type: ignore[arg-type]
    rank, sizes = len(node.shape) + len(added), iter(node.shape)
    axes = as_reduced_axes(added, rank)
    return reshape(Tensor(node), [1 if i in axes else next(sizes) for i in range(rank)])
