"""Permuting axes."""

from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from dsparse.api.sources.asarray import as_node, asarray
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_axis
from dsparse.interop.convert import refuse_non_arrays
from dsparse.nodes.arrays.transpose import transposed


def transpose(a: Any, axes: Sequence[int] | None = None) -> Tensor:
    """Return a lazy tensor of `a` with its axes in the order `axes`; reversed by default.

    >>> ds.transpose(ds.zeros((2, 3, 4)), (1, 2, 0)).shape
    (3, 4, 2)
    """
    return asarray(a).transpose(axes)


def moveaxis(a: Any, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Return a lazy tensor of `a` with axes `source` moved to `destination`, the rest in order.

    >>> ds.moveaxis(ds.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    node = as_node(a)
    rank = len(node.shape)
    refuse_non_arrays(source, "source")
    refuse_non_arrays(destination, "destination")
    old, new = normalize_axis_tuple(source, rank), normalize_axis_tuple(destination, rank)
    if len(old) != len(new):
        raise ValueError(f"source={source!r} and destination={destination!r} differ in length")
    placed, rest = dict(zip(new, old, strict=True)), (i for i in range(rank) if i not in old)
    axes = tuple(placed[i] if i in placed else next(rest) for i in range(rank))
    return Tensor(transposed(node, axes, is_shown=True))


def swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    """Return a lazy tensor of `a` with `axis1` and `axis2` exchanged.

    >>> ds.swapaxes(ds.zeros((2, 3, 4)), 0, 1).shape
    (3, 2, 4)
    """
    node = as_node(a)
    axes = list(range(len(node.shape)))
    first, second = (as_axis(axis, len(axes)) for axis in (axis1, axis2))
    axes[first], axes[second] = second, first
    return Tensor(transposed(node, tuple(axes), is_shown=True))


def matrix_transpose(x: Any, /) -> Tensor:
    """Return a lazy tensor of `x` with its last two axes exchanged.

    >>> ds.matrix_transpose(ds.zeros((2, 3, 4))).shape
    (2, 4, 3)
    """
    return asarray(x).mT
