"""Reversing, rotating and repeating the slices along axes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dsparse.api.arrays.concatenate import concatenate
from dsparse.api.arrays.elementwise import broadcast_to
from dsparse.api.arrays.indexing import along, take
from dsparse.api.arrays.reshape import flat_or_along, reshape
from dsparse.api.sources.asarray import asarray
from dsparse.api.sources.diagonals import zeros
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_axis, as_reduced_axes, integer, is_sequence, within_limits
from dsparse.interop.convert import as_numbers, refuse_non_arrays
from dsparse.nodes.arrays.reshape import with_rank
from dsparse.nodes.products.kron import Kron
from dsparse_blocks.core.dtypes import INT64, MAX_EXTENT
from dsparse_blocks.core.memory import require

_MAX_JOINED = 16  # copies that `tile` lays end to end, which keeps their blocks and fills


def flip(m: Any, axis: int | Sequence[int] | None = None) -> Tensor:
    """Return a lazy tensor of `m` reversed along `axis`: one, several, or by default all.

    >>> ds.flip([[1, 2], [0, 3]], 1).to_numpy()
    array([[2, 1],
           [3, 0]])
    """
    tensor = asarray(m)
    axes = as_reduced_axes(axis, tensor.ndim)
    return tensor[tuple(slice(None, None, -1 if x in axes else 1) for x in range(tensor.ndim))]


def roll(a: Any, shift: int | Sequence[int], axis: int | Sequence[int] | None = None) -> Tensor:
    """Return a lazy tensor of `a` moved on by `shift`. What leaves at one end enters at the other.

    axis: one, or one for each shift. By default all cells move in C order.

    >>> ds.roll([1, 2, 0], 2).to_numpy()
    array([2, 0, 1])
    """
    tensor = asarray(a)
    if axis is None:
        return reshape(roll(tensor.ravel(), shift, 0), tensor.shape)
    refuse_non_arrays(shift, "shift")
    refuse_non_arrays(axis, "axis")
    shifts, axes = (np.array(x, object, ndmin=1) for x in (shift, axis))
    if max(shifts.ndim, axes.ndim) > 1 or len({len(shifts), len(axes)} - {1}) > 1:
        raise ValueError(f"shift={shift!r} and axis={axis!r} must be integers, or lists that pair")
    for steps, number in np.broadcast(shifts, axes):
        rolled = as_axis(number, tensor.ndim)
        if cut := -integer(steps, "shift") % max(tensor.shape[rolled], 1):
            ends = along(rolled, slice(cut, None)), along(rolled, slice(cut))
            tensor = concatenate([tensor[end] for end in ends], rolled)
    return tensor


def _copied(tensor: Tensor, axis: int, count: int, is_tiled: bool) -> Tensor:
    """`count` copies of the whole axis if `is_tiled`, else of each slice."""
    before, size, after = tensor.shape[:axis], tensor.shape[axis], tensor.shape[axis + 1 :]
    shape = within_limits((*before, size * count, *after))
    if count == 1 or 0 in shape:
        return tensor if count == 1 else zeros(shape, dtype=tensor.dtype)
    if size == 1:
        return broadcast_to(tensor, shape)
    if is_tiled and count <= _MAX_JOINED:
        return concatenate([tensor] * count, axis)
    if math.prod(shape) > MAX_EXTENT:  # the copies cannot have an axis of their own
        counts = [count if other == axis else 1 for other in range(tensor.ndim)]
        factors = [tensor._node, broadcast_to(tensor.dtype.type(1), counts)._node]
        return Tensor(Kron(*factors[:: -1 if is_tiled else 1]))
    single, copies = ((n, size) if is_tiled else (size, n) for n in (1, count))
    spread = broadcast_to(reshape(tensor, (*before, *single, *after)), (*before, *copies, *after))
    return reshape(spread, shape)


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Tensor:
    """Return a lazy tensor with each slice of `a` along `axis` repeated; None flattens first.

    repeats: how often, for all slices or for each. A tensor of counts is computed at once.

    >>> ds.repeat([1, 0, 2], 2).to_numpy()
    array([1, 1, 0, 0, 2, 2])
    """
    tensor, axis = flat_or_along(asarray(a), axis)
    counts = as_numbers(repeats, "repeats")
    if counts.size and counts.dtype.kind not in "biu":
        raise TypeError(f"repeats must hold integers, not {counts.dtype}")
    size = tensor.shape[axis]
    if counts.shape not in ((), (1,), (size,)) or counts.min(initial=0) < 0:
        raise ValueError(
            f"repeats must be one count from zero up, or one for each of {size} slices"
        )
    if counts.size == 1:
        return _copied(tensor, axis, int(counts.item()), is_tiled=False)
    total = int(counts.sum(dtype=float))
    require(total * INT64.itemsize, f"A list of {total:,} slices", "A single count needs no list.")
    return take(tensor, np.repeat(np.arange(len(counts)), counts.astype(INT64)), axis)


def tile(a: Any, reps: int | Sequence[int]) -> Tensor:
    """Return a lazy tensor of copies of `a`, with `reps` of them along each of the last axes.

    >>> ds.tile([1, 0], (2, 2)).to_numpy()
    array([[1, 0, 1, 0],
           [1, 0, 1, 0]])
    """
    listed: Any = reps if is_sequence(reps) else [reps]
    counts, tensor = [integer(count, "Each of reps", 0) for count in listed], asarray(a)
    tensor = Tensor(with_rank(tensor._node, max(tensor.ndim, len(counts))))
    for axis, count in reversed(list(enumerate(counts, tensor.ndim - len(counts)))):
        tensor = _copied(tensor, axis, count, is_tiled=True)
    return tensor
