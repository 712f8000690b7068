"""`tensor.at[index]`: a new tensor with some cells changed, in place of assignment."""

import math
from typing import Any

import numpy as np

from dsparse.api.arrays.concatenate import concatenate
from dsparse.api.arrays.elementwise import broadcast_to, where
from dsparse.api.arrays.indexing import along, expand_index, select, take
from dsparse.api.arrays.rearranging import flip
from dsparse.api.arrays.reshape import reshape
from dsparse.api.arrays.transpose import moveaxis
from dsparse.api.sources.asarray import asarray
from dsparse.api.sources.coordinates import from_coo
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import broadcasts_to
from dsparse.nodes.arrays.scatter import Scatter
from dsparse_blocks.core.block import Order
from dsparse_blocks.core.dtypes import INT64, Array, Shape
from dsparse_blocks.core.memory import require

_LISTED = "Slices with no step, and a mask that is given one value, need no list."


class At:
    """What `tensor.at` gives, and then `tensor.at[index]`."""

    def __init__(self, tensor: Tensor, index: Any = ...) -> None:
        self._tensor, self._index = Tensor(tensor._node), index

    def __getitem__(self, index: Any) -> "At":
        return At(self._tensor, index)

    def set(self, values: Any) -> Tensor:
        """Return a lazy tensor with `values`, cast to its dtype, in these cells. The last wins."""
        return _updated(self._tensor, self._index, asarray(values, dtype=self._tensor.dtype), False)

    def add(self, values: Any) -> Tensor:
        """Return a lazy tensor with `values` added to these cells, as often as they are named."""
        dtype, is_number = self._tensor.dtype, type(values) in (bool, int, float, complex)
        values = values if is_number else asarray(values)
        total = np.result_type(dtype, values if is_number else values.dtype)
        if not np.can_cast(total, dtype, "same_kind"):
            raise TypeError(
                f"A sum of dtype {total} does not fit a {dtype} tensor; astype() it first"
            )
        return _updated(self._tensor, self._index, asarray(values, dtype=dtype), True)


def at(tensor: Tensor) -> At:
    """Stand in for assignment: `at[index].set(values)` and `.add(values)` give a new lazy tensor.

    The index is any that reads the cells, and the values broadcast to those. Of a cell that is
    named twice, `set` keeps the last value, and `add` adds both.

    >>> ds.eye(2).at[0, 1].set(5).at[[1, 1]].add(1).to_numpy()
    array([[1., 5.],
           [2., 3.]])
    """
    return At(tensor)


def _fitted(values: Tensor, shape: Shape) -> Tensor:
    """`values` with the axes of `shape`, to which they broadcast."""
    extra = max(values.ndim - len(shape), 0)
    if not broadcasts_to(values.shape, (1,) * extra + shape):
        raise ValueError(f"Values of shape {values.shape} do not fit the cells of shape {shape}")
    return reshape(values, ((1,) * len(shape) + values.shape)[values.ndim :])


def _updated(tensor: Tensor, index: Any, values: Tensor, adds: bool) -> Tensor:
    is_mask = isinstance(index, Tensor) and index.dtype == bool
    if is_mask and values.size == 1 and index.shape == tensor.shape[: index.ndim]:
        # Its cells need no list, so it stays lazy, and may be true almost everywhere.
        mask = reshape(index, index.shape + (1,) * (tensor.ndim - index.ndim))
        value = reshape(values, ())
        return tensor + where(mask, value, False) if adds else where(mask, value, tensor)

    expanded = expand_index(index, tensor.shape)
    source = reshape(tensor, expanded.shape)
    selected = select(source._node, expanded).shape
    values = _fitted(values, selected)
    if 0 in selected:
        return tensor
    items = [item for item in expanded.items if item is not None]
    listed = {axis: item for axis, item in enumerate(items) if not isinstance(item, slice)}
    spans = {x: range(source.shape[x])[item] for x, item in enumerate(items) if x not in listed}

    # The values get one axis for the listed points, and then one for each slice.
    sizes, start = np.broadcast_shapes(*map(np.shape, listed.values())), expanded.start
    values = moveaxis(values, range(start, start + len(sizes)), range(len(sizes)))
    others = values.shape[len(sizes) :]
    if math.prod(values.shape[: len(sizes)]) > 1 and values.shape != sizes + others:
        values = broadcast_to(values, sizes + others)
    unlisted = [item for item in expanded.items if item is None or isinstance(item, slice)]
    lengths = [size for size, item in zip(others, unlisted, strict=True) if item is not None]
    values = reshape(values, (math.prod(values.shape[: len(sizes)]), *lengths))

    count = math.prod(sizes)
    require(3 * count * len(listed) * INT64.itemsize, f"A list of {count:,} cells", _LISTED)
    points = np.array([np.broadcast_to(item, sizes).ravel() for item in listed.values()], INT64)
    groups = {tuple(listed): points} if listed else {}
    values = _placed(values, 0, points, tuple(source.shape[x] for x in listed), adds)
    values = moveaxis(values, range(len(listed)), tuple(listed))
    return reshape(_in_spans(source, spans, groups, values, adds), tensor.shape)


def _placed(values: Tensor, axis: int, points: Array, sizes: Shape, adds: bool) -> Tensor:
    """`values` with `axis` replaced by axes of `sizes`, along which slice i lies at points[:, i].

    A single value that is to be set is left to broadcast.
    """
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    if not sizes or (values.size == 1 and not adds):
        return reshape(values, (*before, *[1] * len(sizes), *after))
    if values.shape[axis] < points.shape[1]:
        values = broadcast_to(values, (*before, points.shape[1], *after))
    order = np.lexsort(points[::-1])
    if not adds:
        order = order[np.append(np.diff(points[:, order]).any(axis=0), True)]
    if not np.array_equal(order, np.arange(points.shape[1])):
        values, points = take(values, order, axis), points[:, order]
    scattered = Tensor(Scatter(moveaxis(values, axis, 0)._node, points, sizes))
    return moveaxis(scattered, range(len(sizes)), range(axis, axis + len(sizes)))


def _in_spans(
    tensor: Tensor, spans: dict[int, range], groups: dict[Order, Array], values: Tensor, adds: bool
) -> Tensor:
    """Update the cells that lie in `spans` and at the points of `groups`, both keyed by axes.

    What lies before and after a span is cut off and joined on again, so no mask has to name it.
    """
    if not spans:
        return tensor + values if adds else _overwritten(tensor, groups, values)
    (axis, span), *others = spans.items()
    if span.step < 0:
        span, values = span[::-1], flip(values, axis)
    first, stop = span[0], span[-1] + 1
    if len(span) < stop - first:
        require(3 * len(span) * INT64.itemsize, f"A list of {len(span):,} slices", _LISTED)
        points = np.arange(0, stop - first, span.step)[None]
        values = _placed(values, axis, points, (stop - first,), adds)
        groups = groups | {(axis,): points}
    before, inside, after = (
        tensor[along(axis, slice(*ends))] for ends in ((0, first), (first, stop), (stop, None))
    )
    inside = _in_spans(inside, dict(others), groups, values, adds)
    pieces = [piece for piece in (before, inside, after) if piece.size]
    return concatenate(pieces, axis) if len(pieces) > 1 else inside


def _overwritten(tensor: Tensor, groups: dict[Order, Array], values: Tensor) -> Tensor:
    for axes, points in groups.items():
        flags = from_coo(points, True, [tensor.shape[axis] for axis in axes])
        mask = reshape(flags, [size if x in axes else 1 for x, size in enumerate(tensor.shape)])
        values = where(mask, values, tensor)
    return values if values.shape == tensor.shape else broadcast_to(values, tensor.shape)
