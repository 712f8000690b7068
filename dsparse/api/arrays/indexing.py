"""`tensor[...]`, with NumPy's meanings."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dsparse.api.arrays.reduction import any as any_nonzero
from dsparse.api.arrays.reshape import flat_or_along
from dsparse.api.compute import compute
from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_reduced_axes, within_limits
from dsparse.interop.convert import as_array
from dsparse.interop.from_dask import is_dask_array
from dsparse.model.node import Node
from dsparse.nodes.arrays.indexing import Take, sliced
from dsparse.nodes.arrays.lookup import Lookup
from dsparse.nodes.arrays.reshape import reshaped
from dsparse.nodes.arrays.transpose import transposed
from dsparse_blocks.core.dtypes import INT64, Array, Shape
from dsparse_blocks.core.ids import ravel, union


class _Mask:
    """A boolean index as the coordinates of its true cells."""

    def __init__(self, mask: Any) -> None:
        self.shape: Shape = mask.shape
        mask = mask if self.shape else mask.reshape(1)
        self.coords = list(mask.to_coo()[0] if isinstance(mask, Tensor) else np.nonzero(mask))


def _parse_item(item: Any) -> Any:
    """One item of an index as None, Ellipsis, a slice, an int, an integer array or a `_Mask`."""
    if item is None or item is Ellipsis or isinstance(item, slice) or type(item) is int:
        return item
    if is_dask_array(item) or hasattr(item, "tocoo"):
        item = Tensor(as_node(item))
    if isinstance(item, Tensor) and item.dtype == bool:
        return _Mask(item)
    try:
        array = item.to_numpy() if isinstance(item, Tensor) else as_array(item, "An index")
    except TypeError as error:
        raise IndexError(str(error)) from None
    if array.dtype == bool:
        return _Mask(array)
    if array.dtype.kind in "iu" or (not array.size and isinstance(item, Sequence)):
        return array if array.ndim else operator.index(array)
    raise IndexError(
        "An index is made of integers, slices, None, ..., and integer or boolean arrays, "
        f"not of {array.dtype if array.ndim else repr(item)}"
    )


def _checked_positions(index: Any, axis: int, size: int) -> Any:
    """`index` checked against `size` and made non-negative: an int, or a new int64 array."""
    is_array = isinstance(index, np.ndarray)
    ends = [index] if not is_array else [int(index.min()), int(index.max())] if index.size else []
    for end in ends:
        if not -size <= end < size:
            raise IndexError(f"index {end} is out of bounds for axis {axis} with size {size}")
    index = index.astype(INT64) if is_array else index
    return index + size * (index < 0) if min(ends, default=0) < 0 else index


class Expanded(NamedTuple):
    """An index with every axis spelled out."""

    shape: Shape  # of the tensor, with an axis of length one for each single True or False
    items: list[Any]  # a slice, an int or an array for each of those axes, and None for a new one
    start: int  # the axis of the result at which the arrays' common shape starts


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """The index that applies `item` to one axis."""
    return (*[slice(None)] * axis, item)


def expand_index(index: Any, shape: Shape) -> Expanded:
    items = [_parse_item(item) for item in (index if isinstance(index, tuple) else (index,))]
    used = sum(
        len(item.shape) if isinstance(item, _Mask) else item is not None and item is not Ellipsis
        for item in items
    )
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("An index can have only one ellipsis (...)")
    if used > len(shape):
        raise IndexError(f"Too many indices: {used} for a tensor of shape {shape}")
    advanced = [n for n, item in enumerate(items) if isinstance(item, int | np.ndarray | _Mask)]
    if not any(item is Ellipsis for item in items):
        items.append(Ellipsis)
    expanded: list[Any] = []
    axis, spare = 0, len(shape) - used
    for item in items:
        if isinstance(item, _Mask) and not item.shape:
            shape, axis_items = (*shape[:axis], 1, *shape[axis:]), item.coords
        elif isinstance(item, _Mask):
            if item.shape != (sizes := shape[axis : axis + len(item.shape)]):
                raise IndexError(
                    f"A mask of shape {item.shape} does not fit the axes of sizes {sizes}"
                )
            axis_items = item.coords
        elif item is Ellipsis:
            axis_items = [slice(None)] * spare
        elif item is None or isinstance(item, slice):
            axis_items = [item]
        else:
            axis_items = [_checked_positions(item, axis, shape[axis])]
        expanded += axis_items
        axis += len(axis_items) * (item is not None)
    are_adjacent = not advanced or advanced[-1] - advanced[0] < len(advanced)
    first = next((n for n, item in enumerate(expanded) if isinstance(item, int | np.ndarray)), 0)
    return Expanded(shape, expanded, first * are_adjacent)


def _as_slice(item: int | slice | Array) -> slice:
    if isinstance(item, int):
        return slice(item, item + 1)
    return item if isinstance(item, slice) else slice(None)


def getitem(a: Any, index: Any) -> Tensor:
    node = as_node(a)
    expanded = expand_index(index, node.shape)
    return select(reshaped(node, expanded.shape), expanded)


def select(node: Node, expanded: Expanded) -> Tensor:
    items = expanded.items
    slices = [_as_slice(item) for item in items if item is not None]
    node = sliced(node, [range(size)[span] for span, size in zip(slices, node.shape, strict=True)])
    sizes = iter(node.shape)
    kept = [(item, 1 if item is None else next(sizes)) for item in items]
    kept = [(item, size) for item, size in kept if not isinstance(item, int)]
    node = reshaped(node, tuple(size for _, size in kept))
    arrays = {axis: item for axis, (item, _) in enumerate(kept) if isinstance(item, np.ndarray)}
    return Tensor(_take_together(node, arrays, expanded.start) if arrays else node)


def _take_together(node: Node, arrays: dict[int, Array], start: int) -> Node:
    """Index by `arrays`, keyed by axis. Their broadcast shape starts at result axis `start`."""
    try:
        shape = np.broadcast_shapes(*(index.shape for index in arrays.values()))
    except ValueError:
        shapes = " and ".join(str(index.shape) for index in arrays.values())
        raise IndexError(f"Index arrays of shapes {shapes} do not broadcast together") from None
    others = [axis for axis in range(len(node.shape)) if axis not in arrays]
    node = transposed(node, (*others[:start], *arrays, *others[start:]))
    before, after = node.shape[:start], node.shape[start + len(arrays) :]
    result_shape = within_limits((*before, *shape, *after))
    spans = [[n for n in range(-index.ndim, 0) if index.shape[n] != 1] for index in arrays.values()]
    varied = [n for span in spans for n in span]
    if varied == sorted(set(varied)):  # an outer index, as from np.ix_: take axis by axis
        for axis, index in enumerate(arrays.values(), start):
            node = Take(node, axis, index.ravel())
    else:
        sizes = node.shape[start : start + len(arrays)]
        coords = [np.broadcast_to(index, shape).ravel() for index in arrays.values()]
        node = _take_cells(node, start, sizes, coords)
    return reshaped(node, result_shape)


def _take_cells(node: Node, start: int, sizes: Shape, coords: list[Array]) -> Node:
    if len(sizes) == len(node.shape):
        return Lookup(node, np.stack(coords))
    # Unused positions are dropped first, so that the merged axis stays within the limits.
    for offset, axis_coords in enumerate(coords):
        used, coords[offset] = np.unique(axis_coords, return_inverse=True)
        node = Take(node, start + offset, used)
    before, after = node.shape[:start], node.shape[start + len(sizes) :]
    sizes = node.shape[start : start + len(sizes)]
    merged = reshaped(node, within_limits((*before, math.prod(sizes), *after)))
    return Take(merged, start, ravel(coords, sizes, len(coords[0])).astype(INT64))


def take(a: Any, indices: Any, axis: int | None = None) -> Tensor:
    """Return a lazy tensor of the slices of `a` at `indices` along `axis`; None flattens first.

    >>> ds.take([[1, 2], [3, 4]], [1, 1], axis=1).to_numpy()
    array([[2, 2],
           [4, 4]])
    """
    tensor, axis = flat_or_along(Tensor(as_node(a)), axis)
    index = as_array(indices, "indices")
    index = index.astype(INT64) if index.dtype == bool or not index.size else index
    return getitem(tensor, along(axis, index))


def nonzero(a: Any) -> tuple[Array, ...]:
    """Compute now, and return where `a` is non-zero, in C order: a NumPy array for each axis.

    >>> ds.nonzero([0, 5, 7])
    (array([1, 2]),)
    """
    return tuple(Tensor(as_node(a)).to_coo()[0])


def argwhere(a: Any) -> Array:
    """Compute now, and return a NumPy array with a row of coordinates for each non-zero of `a`.

    >>> ds.argwhere([[0, 5], [7, 0]]).tolist()
    [[0, 1], [1, 0]]
    """
    return Tensor(as_node(a)).to_coo()[0].T


def compact(a: Any, axis: int | Sequence[int] = 0) -> tuple[Tensor, Array]:
    """Return `a` lazily without its all-zero slices, and a NumPy array of the positions kept.

    The positions are computed now.
    axis: one axis, or several of one size that keep the same positions, as a graph's two should.

    >>> small, ids = ds.compact(ds.from_coo([[7], [10**11]], 1, (10**12,) * 2), axis=(0, 1))
    >>> small.shape, ids.tolist()
    ((2, 2), [7, 100000000000])
    """
    node = as_node(a)
    axes = as_reduced_axes(axis, len(node.shape))
    if len({node.shape[i] for i in axes}) != 1:
        raise ValueError(f"axis={axis!r} must name axes of one size, but the shape is {node.shape}")
    all_axes = range(len(node.shape))
    occupied = [any_nonzero(Tensor(node), tuple(j for j in all_axes if j != i)) for i in axes]
    ids = union([flags.to_coo()[0][0] for flags in compute(*occupied)])
    for i in axes:
        node = Take(node, i, ids)
    return Tensor(node), ids.copy()
