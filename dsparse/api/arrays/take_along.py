"""Picking other cells in each line."""

import math
from typing import Any

from dsparse.api.arrays.elementwise import broadcast_shapes, broadcast_to
from dsparse.api.arrays.indexing import take
from dsparse.api.arrays.reshape import flat_or_along, reshape
from dsparse.api.arrays.updates import At
from dsparse.api.sources.asarray import asarray
from dsparse.api.sources.diagonals import zeros
from dsparse.api.tensor import Tensor


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tensor:
    """Return a lazy tensor of the cells that `indices` picks in each line of `arr` along `axis`.

    `indices` has as many axes, and broadcasts along the others. It is computed at once, at the
    cost of its non-zeros. An axis of None flattens `arr` first.

    >>> a = ds.asarray([[0, 7, 2], [5, 0, 0]])
    >>> ds.take_along_axis(a, a.argmax(axis=1, keepdims=True), axis=1).to_numpy()
    array([[7],
           [5]])
    """
    (tensor, axis), picks = flat_or_along(asarray(arr), axis), asarray(indices)
    if picks.dtype.kind not in "iu":
        raise IndexError(f"indices must hold integers, not {picks.dtype}")
    if picks.ndim != tensor.ndim:
        raise ValueError(f"indices has shape {picks.shape}, but needs the axes of {tensor.shape}")
    lines = (*tensor.shape[:axis], 1, *tensor.shape[axis + 1 :])
    shape = broadcast_shapes(lines, picks.shape)
    if 0 in shape:
        return zeros(shape, dtype=tensor.dtype)
    coords, places = broadcast_to(picks, shape).to_coo()
    cells = [places if x == axis else coords[x] * (n > 1) for x, n in enumerate(lines)]
    picked = tensor[tuple(cells)]
    if len(places) == math.prod(shape):
        return reshape(picked, shape)
    firsts = broadcast_to(take(tensor, [0], axis), shape)  # what an index of zero picks
    return At(firsts, tuple(coords)).set(picked)
