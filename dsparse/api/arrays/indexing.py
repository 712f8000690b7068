"""`tensor[...]`, with NumPy's meanings."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dsparse.api.arrays.reduction import any as any_nonzero
from dsparse.api.compute import compute
from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_axis, as_reduced_axes, within_limits
from dsparse.interop.from_dask import is_dask_array
from dsparse.model.node import Node
from dsparse.nodes.arrays.indexing import Take, sliced
from dsparse.nodes.arrays.reshape import reshaped
from dsparse.nodes.arrays.transpose import transposed
from dsparse_blocks.core.dtypes import INT64, Array, Shape
from dsparse_blocks.core.ids import ravel, union


class _Mask:
    """A boolean index as the coordinates of its true cells."""

    def __init__(self, mask: Any) -> None:
        self.shape: Shape = mask.shape
        if not self.shape:
            raise TypeError("A tensor cannot be indexed by a single True or False")
        self.coords = list(mask.to_coo()[0] if isinstance(mask, Tensor) else np.nonzero(mask))


def _parsed(item: Any) -> Any:
    """None, Ellipsis, a slice, an int, an integer array or a mask."""
    if item is None or item is Ellipsis or isinstance(item, slice) or type(item) is int:
        return item
    if is_dask_array(item) or hasattr(item, "tocoo"):
        item = Tensor(as_node(item))
    if isinstance(item, Tensor) and item.dtype == bool:
        return _Mask(item)
    array = item.to_numpy() if isinstance(item, Tensor) else np.asarray(item)
    if array.dtype == bool:
        return _Mask(array)
    if array.dtype.kind in "iu" or (not array.size and isinstance(item, Sequence)):
        return array if array.ndim else operator.index(array)
    raise IndexError(
        "An index is made of integers, slices, None, ..., and integer or boolean arrays, "
        f"not of {array.dtype if array.ndim else repr(item)}"
    )


def _in_range(picks: Any, axis: int, size: int) -> Any:
    """An int or a new int64 array, counted from the start."""
    is_array = isinstance(picks, np.ndarray)
    ends = [picks] if not is_array else [int(picks.min()), int(picks.max())] if picks.size else []
    for end in ends:
        if not -size <= end < size:
            raise IndexError(f"index {end} is out of bounds for axis {axis} with size {size}")
    picks = picks.astype(INT64) if is_array else picks
    return picks + size * (picks < 0) if min(ends, default=0) < 0 else picks


def _per_axis(index: Any, shape: Shape) -> tuple[list[Any], bool]:
    """An item for each axis, with None where one is added; and whether the arrays are adjacent."""
    items = [_parsed(item) for item in (index if isinstance(index, tuple) else (index,))]
    used = sum(
        len(own.shape) if isinstance(own, _Mask) else own is not None and own is not Ellipsis
        for own in items
    )
    if sum(own is Ellipsis for own in items) > 1:
        raise IndexError("An index can have only one ellipsis (...)")
    if used > len(shape):
        raise IndexError(f"Too many indices: {used} for a tensor of shape {shape}")
    picking = [n for n, own in enumerate(items) if isinstance(own, int | np.ndarray | _Mask)]
    if not any(own is Ellipsis for own in items):
        items.append(Ellipsis)
    found: list[Any] = []
    axis = 0
    for item in items:
        if isinstance(item, _Mask):
            if item.shape != (own := shape[axis : axis + len(item.shape)]):
                raise IndexError(
                    f"A mask of shape {item.shape} does not fit the axes of sizes {own}"
                )
            more = item.coords
        elif item is Ellipsis:
            more = [slice(None)] * (len(shape) - used)
        else:
            more = [
                item
                if item is None or isinstance(item, slice)
                else _in_range(item, axis, shape[axis])
            ]
        found += more
        axis += len(more) * (item is not None)
    return found, not picking or picking[-1] - picking[0] < len(picking)


def getitem(a: Any, index: Any) -> Tensor:
    node = as_node(a)
    items, are_adjacent = _per_axis(index, node.shape)
    real = [item for item in items if item is not None]
    ranges = [
        range(size)[own]
        if isinstance(own, slice)
        else range(own, own + 1)
        if isinstance(own, int)
        else range(size)
        for own, size in zip(real, node.shape, strict=True)
    ]
    node = sliced(node, ranges)
    sizes = iter(node.shape)
    kept = [(item, 1 if item is None else next(sizes)) for item in items]
    place = next((n for n, own in enumerate(items) if isinstance(own, int | np.ndarray)), 0)
    kept = [(item, size) for item, size in kept if not isinstance(item, int)]
    node = reshaped(node, tuple(size for _, size in kept))
    arrays = {axis: item for axis, (item, _) in enumerate(kept) if isinstance(item, np.ndarray)}
    return Tensor(_take_together(node, arrays, place * are_adjacent) if arrays else node)


def _take_together(node: Node, arrays: dict[int, Array], place: int) -> Node:
    """The cells at broadcast coordinates on some axes, whose shape then starts at axis `place`."""
    try:
        shape = np.broadcast_shapes(*(own.shape for own in arrays.values()))
    except ValueError:
        shapes = " and ".join(str(own.shape) for own in arrays.values())
        raise IndexError(f"Index arrays of shapes {shapes} do not broadcast together") from None
    others = [axis for axis in range(len(node.shape)) if axis not in arrays]
    node = transposed(node, (*others[:place], *arrays, *others[place:]))
    before, after = node.shape[:place], node.shape[place + len(arrays) :]
    result = within_limits((*before, *shape, *after))
    spans = [[n for n in range(-own.ndim, 0) if own.shape[n] != 1] for own in arrays.values()]
    varied = [n for own in spans for n in own]
    if varied == sorted(set(varied)):  # as np.ix_ gives them: each axis can go by itself
        for axis, picks in enumerate(arrays.values(), place):
            node = Take(node, axis, picks.ravel())
    else:
        sizes = node.shape[place : place + len(arrays)]
        coords = [np.broadcast_to(own, shape).ravel() for own in arrays.values()]
        node = _take_cells(node, place, sizes, coords)
    return reshaped(node, result)


def _take_cells(node: Node, place: int, sizes: Shape, coords: list[Array]) -> Node:
    # Only positions that are named are kept, so that the merged axis stays within the limits.
    for offset, own in enumerate(coords):
        named, coords[offset] = np.unique(own, return_inverse=True)
        node = Take(node, place + offset, named)
    before, after = node.shape[:place], node.shape[place + len(sizes) :]
    sizes = node.shape[place : place + len(sizes)]
    merged = reshaped(node, within_limits((*before, math.prod(sizes), *after)))
    return Take(merged, place, ravel(coords, sizes, len(coords[0])).astype(INT64))


def take(a: Any, indices: Any, axis: int | None = None) -> Tensor:
    """The slices of `a` at `indices` along `axis`, or its cells in C order if that is None.

    >>> import dsparse as ds
    >>> ds.take([[1, 2], [3, 4]], [1, 1], axis=1).to_numpy()
    array([[2, 2],
           [4, 4]])
    """
    node = as_node(a)
    if axis is None:
        node, axis = reshaped(node, within_limits((math.prod(node.shape),)), is_shown=True), 0
    picks = np.asarray(indices)
    picks = picks.astype(INT64) if picks.dtype == bool or not picks.size else picks
    return getitem(Tensor(node), (*[slice(None)] * as_axis(axis, len(node.shape)), picks))


def nonzero(a: Any) -> tuple[Array, ...]:
    """The coordinates of the non-zeros in C order, as a NumPy array for each axis. Computes now.

    >>> import dsparse as ds
    >>> ds.nonzero([0, 5, 7])
    (array([1, 2]),)
    """
    return tuple(Tensor(as_node(a)).to_coo()[0])


def compact(a: Any, axis: int | Sequence[int] = 0) -> tuple[Tensor, Array]:
    """`a` without its all-zero slices along `axis`, and the positions of those that stay.

    Several axes of one size share one map, as the two of a graph's matrix should. The positions
    are computed now; the tensor is lazy.

    >>> import dsparse as ds
    >>> small, ids = ds.compact(ds.from_coo([[7], [10**11]], 1, (10**12,) * 2), axis=(0, 1))
    >>> small.shape, ids.tolist()
    ((2, 2), [7, 100000000000])
    """
    node = as_node(a)
    axes = as_reduced_axes(axis, len(node.shape))
    if len({node.shape[own] for own in axes}) != 1:
        raise ValueError(f"axis={axis!r} must name axes of one size, but the shape is {node.shape}")
    every = range(len(node.shape))
    lines = [any_nonzero(Tensor(node), tuple(x for x in every if x != own)) for own in axes]
    ids = union([line.to_coo()[0][0] for line in compute(*lines)])
    for own in axes:
        node = Take(node, own, ids)
    return Tensor(node), ids.copy()
