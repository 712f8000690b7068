"""Joining tensors."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.arrays.reshape import ravel
from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_axis, is_sequence
from dsparse.model.node import Node
from dsparse.nodes.arrays.concatenate import Concatenate
from dsparse.nodes.arrays.elementwise import cast
from dsparse.nodes.arrays.reshape import reshaped
from dsparse_blocks.core.dtypes import value_dtype


def nodes_of(arrays: Any, call: str) -> list[Node]:
    if not is_sequence(arrays) and not isinstance(arrays, Tensor):
        raise TypeError(f"{call}() takes a list of tensors, not a {type(arrays).__name__}")
    if not len(arrays):
        raise ValueError(f"{call}() needs at least one tensor")
    return [as_node(array) for array in arrays]


def concatenate(arrays: Any, axis: int | None = 0, *, dtype: DTypeLike | None = None) -> Tensor:
    """Return a lazy tensor of `arrays` joined end to end. Their chunks may differ.

    axis, dtype: the axis to join along, or None to flatten first; the result's dtype.

    >>> ds.concatenate([ds.eye(2), ds.zeros((2, 3))], axis=1).shape
    (2, 5)
    """
    nodes = nodes_of(arrays, "concatenate")
    if axis is None:
        nodes, axis = [ravel(Tensor(node))._node for node in nodes], 0
    first = nodes[0].shape
    axis = as_axis(axis, len(first))
    other_sizes = first[:axis] + first[axis + 1 :]
    for i, shape in enumerate(node.shape for node in nodes):
        if len(shape) != len(first) or shape[:axis] + shape[axis + 1 :] != other_sizes:
            raise ValueError(
                f"Cannot join along axis {axis} the shapes {first} and, at position {i}, {shape}"
            )
    dtypes = {node.dtype for node in nodes}
    common = np.result_type(*dtypes) if dtype is None else value_dtype(dtype)
    return Tensor(Concatenate([cast(node, common) for node in nodes], axis))


def stack(arrays: Any, axis: int = 0, *, dtype: DTypeLike | None = None) -> Tensor:
    """Return a lazy tensor of `arrays`, all of one shape, along a new `axis` and in `dtype`.

    >>> ds.stack([ds.eye(2)] * 3, axis=-1).shape
    (2, 2, 3)
    """
    nodes = nodes_of(arrays, "stack")
    if len(shapes := dict.fromkeys(node.shape for node in nodes)) > 1:
        raise ValueError(f"stack() needs one shape, but got {' and '.join(map(str, shapes))}")
    first = nodes[0].shape
    axis = as_axis(axis, len(first) + 1)
    layers = [Tensor(reshaped(node, (*first[:axis], 1, *first[axis:]))) for node in nodes]
    return concatenate(layers, axis, dtype=dtype)
