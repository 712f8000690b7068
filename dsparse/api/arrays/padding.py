"""Giving a tensor a border."""

import itertools
from typing import Any

import numpy as np

from dsparse.api.arrays.elementwise import broadcast_to
from dsparse.api.sources.asarray import as_node
from dsparse.api.sources.diagonals import zeros
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import integer, one_of
from dsparse.interop.convert import as_numbers
from dsparse.model.node import Node
from dsparse.nodes.arrays.concatenate import Concatenate
from dsparse.nodes.arrays.indexing import Take
from dsparse_blocks.core.dtypes import Array
from dsparse_blocks.core.memory import require


def _per_side(argument: Any, name: str, rank: int) -> Array:
    values = as_numbers(argument, name)
    try:
        return np.broadcast_to(values, (rank, 2))
    except ValueError:
        raise ValueError(
            f"{name}={argument!r} must be one number, a (before, after) pair, or a pair for each "
            f"of {rank} axes"
        ) from None


def _source_positions(positions: Array, size: int, mode: str) -> Array:
    if mode == "edge":
        return positions.clip(0, size - 1)
    if mode == "wrap":
        return positions % size
    period = max(2 * size - 2 * (mode == "reflect"), 1)
    folded = positions % period
    return np.where(folded < size, folded, period - folded - (mode == "symmetric"))


def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    """Return a lazy tensor of `array` with a border.

    pad_width, constant_values: one number, a (before, after) pair, or a pair for each axis.
    mode: NumPy's "constant", "edge", "reflect", "symmetric" or "wrap".

    >>> ds.pad([1, 2], (1, 2)).to_numpy()
    array([0, 1, 2, 0, 0])
    """
    one_of(mode, "mode", ("constant", "edge", "reflect", "symmetric", "wrap"))
    node = as_node(array)
    widths = _per_side(pad_width, "pad_width", len(node.shape)).tolist()
    requested = _per_side(constant_values, "constant_values", len(node.shape))
    # Converted through Python numbers, so that a value outside the dtype's range raises.
    constants = np.array(requested.tolist(), node.dtype)
    if mode != "constant" and constants.any():
        raise ValueError(f"constant_values has no meaning with mode={mode!r}")
    for width in itertools.chain(*widths):
        integer(width, f"Each of pad_width={pad_width!r}", 0)

    def border(axis: int, side: int) -> Node:
        width, size = widths[axis][side], node.shape[axis]
        shape = (*node.shape[:axis], width, *node.shape[axis + 1 :])
        if mode == "constant" or not width:
            value = constants[axis, side]
            return (broadcast_to(value, shape) if value else zeros(shape, dtype=node.dtype))._node
        if not size:
            raise ValueError(f"mode={mode!r} cannot extend axis {axis}, which is empty")
        require(width * 32, f"A border of {width:,} copies", "A constant border takes no memory.")
        positions = np.arange(width) + (size if side else -width)
        return Take(node, axis, _source_positions(positions, size, mode))

    for axis in (axis for axis, pair in enumerate(widths) if any(pair)):
        node = Concatenate([border(axis, 0), node, border(axis, 1)], axis)
    return Tensor(node)
