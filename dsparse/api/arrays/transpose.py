"""Permuting axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dsparse.api.sources.asarray import as_node, asarray
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_axis
from dsparse.nodes.arrays.transpose import transposed


def transpose(a: Any, axes: Sequence[int] | None = None) -> Tensor:
    """`a` with its axes permuted; reversed if `axes` is None.

    >>> import dsparse as ds
    >>> ds.transpose(ds.zeros((2, 3, 4)), (1, 2, 0)).shape
    (3, 4, 2)
    """
    return asarray(a).transpose(axes)


def moveaxis(a: Any, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """`a` with some axes moved, and the others in their present order.

    >>> import dsparse as ds
    >>> ds.moveaxis(ds.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    node = as_node(a)
    rank = len(node.shape)
    old, new = (np.lib.array_utils.normalize_axis_tuple(own, rank) for own in (source, destination))
    if len(old) != len(new):
        raise ValueError(f"source={source!r} and destination={destination!r} differ in length")
    placed, rest = dict(zip(new, old, strict=True)), (x for x in range(rank) if x not in old)
    axes = tuple(placed[x] if x in placed else next(rest) for x in range(rank))
    return Tensor(transposed(node, axes, is_shown=True))


def swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    """`a` with two axes exchanged.

    >>> import dsparse as ds
    >>> ds.swapaxes(ds.zeros((2, 3, 4)), 0, 1).shape
    (3, 2, 4)
    """
    node = as_node(a)
    axes = list(range(len(node.shape)))
    first, second = (as_axis(own, len(axes)) for own in (axis1, axis2))
    axes[first], axes[second] = second, first
    return Tensor(transposed(node, tuple(axes), is_shown=True))
