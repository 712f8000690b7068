"""Rearranging axes, and laying tensors side by side."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dsparse.arguments import as_axis, as_reduced_axes, integer, is_sequence, one_of, within_limits
from dsparse.foreign import as_numbers
from dsparse.ops.asarray import as_node
from dsparse.ops.cellwise import cast
from dsparse.ops.diagonals import zeros
from dsparse.ops.elementwise import broadcast_to
from dsparse.ops.reshape import reshaped
from dsparse.ops.slices import Take
from dsparse.ops.transpose import transposed
from dsparse.plan.align import common_cuts
from dsparse.plan.grid import Grid
from dsparse.plan.machine import Machine
from dsparse.plan.node import Node
from dsparse.plan.tiles import cut_tiles, settled, spans_of
from dsparse.tensor import Tensor
from dsparse_blocks.dtypes import Array, value_dtype
from dsparse_blocks.memory import require


def reshape(a: Any, shape: int | Sequence[int], order: str = "C") -> Tensor:
    """The same cells in C order under another shape, in which one size may be -1.

    >>> import dsparse as ds
    >>> ds.reshape(ds.eye(10**6), (10**3, 10**3, -1)).shape
    (1000, 1000, 1000000)
    """
    one_of(order, "order", ("C",))
    node = as_node(a)
    given = shape if is_sequence(shape) else (shape,)
    sizes = [integer(size, f"Each size in shape={shape!r}", -1) for size in given]  # type: ignore[union-attr]
    cells, known = math.prod(node.shape), math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and known:
        sizes[sizes.index(-1)] = cells // known
    if -1 in sizes or math.prod(sizes) != cells:
        raise ValueError(f"Cannot reshape a tensor of shape {node.shape} into shape {shape!r}")
    return Tensor(reshaped(node, within_limits(tuple(sizes)), is_shown=True))


def ravel(a: Any, order: str = "C") -> Tensor:
    """All cells along one axis, in C order.

    >>> import dsparse as ds
    >>> ds.ravel([[1, 2], [3, 4]]).to_numpy()
    array([1, 2, 3, 4])
    """
    return reshape(a, -1, order)


def squeeze(a: Any, axis: int | Sequence[int] | None = None) -> Tensor:
    """`a` without these axes of length one; by default without any.

    >>> import dsparse as ds
    >>> ds.squeeze(ds.zeros((1, 3, 1))).shape
    (3,)
    """
    node = as_node(a)
    units = [own for own, size in enumerate(node.shape) if size == 1]
    axes = units if axis is None else as_reduced_axes(axis, len(node.shape))
    if not set(axes) <= set(units):
        raise ValueError(
            f"axis={axis!r} must name axes of length one, but the shape is {node.shape}"
        )
    return reshape(Tensor(node), [size for own, size in enumerate(node.shape) if own not in axes])


def expand_dims(a: Any, axis: int | Sequence[int]) -> Tensor:
    """`a` with new axes of length one, at these places in the result.

    >>> import dsparse as ds
    >>> ds.expand_dims([1, 2], (0, -1)).shape
    (1, 2, 1)
    """
    node = as_node(a)
    added = list(axis) if is_sequence(axis) else [axis]  # type: ignore[arg-type]
    rank, sizes = len(node.shape) + len(added), iter(node.shape)
    axes = as_reduced_axes(added, rank)
    return reshape(Tensor(node), [1 if own in axes else next(sizes) for own in range(rank)])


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


def _nodes_of(arrays: Any, call: str) -> list[Node]:
    if not is_sequence(arrays) and not isinstance(arrays, Tensor):
        raise TypeError(f"{call}() takes a list of tensors, not a {type(arrays).__name__}")
    if not len(arrays):
        raise ValueError(f"{call}() needs at least one tensor")
    return [as_node(own) for own in arrays]


def concatenate(arrays: Any, axis: int | None = 0, *, dtype: DTypeLike | None = None) -> Tensor:
    """The tensors end to end along `axis`. Their chunks may differ.

    >>> import dsparse as ds
    >>> ds.concatenate([ds.eye(2), ds.zeros((2, 3))], axis=1).shape
    (2, 5)
    """
    nodes = _nodes_of(arrays, "concatenate")
    if axis is None:
        nodes, axis = [ravel(Tensor(node))._node for node in nodes], 0
    first = nodes[0].shape
    own = as_axis(axis, len(first))
    for place, node in enumerate(nodes):
        shape = node.shape
        if len(shape) != len(first) or (shape[:own], shape[own + 1 :]) != (
            first[:own],
            first[own + 1 :],
        ):
            raise ValueError(
                f"Cannot join along axis {own} the shapes {first} and, at position {place}, {shape}"
            )
    common = (
        np.result_type(*{node.dtype for node in nodes}) if dtype is None else value_dtype(dtype)
    )
    return Tensor(Concatenate([cast(node, common) for node in nodes], own))


def stack(arrays: Any, axis: int = 0, *, dtype: DTypeLike | None = None) -> Tensor:
    """Tensors of one shape along a new axis.

    >>> import dsparse as ds
    >>> ds.stack([ds.eye(2)] * 3, axis=-1).shape
    (2, 2, 3)
    """
    nodes = _nodes_of(arrays, "stack")
    if len(shapes := dict.fromkeys(node.shape for node in nodes)) > 1:
        raise ValueError(f"stack() needs one shape, but got {' and '.join(map(str, shapes))}")
    first = nodes[0].shape
    own = as_axis(axis, len(first) + 1)
    layers = [Tensor(reshaped(node, (*first[:own], 1, *first[own:]))) for node in nodes]
    return concatenate(layers, own, dtype=dtype)


class Concatenate(Node):
    op = "concatenate"

    def __init__(self, inputs: Sequence[Node], axis: int) -> None:
        first, length = inputs[0].shape, sum(node.shape[axis] for node in inputs)
        shape = within_limits((*first[:axis], length, *first[axis + 1 :]))
        super().__init__(shape, inputs[0].dtype, *inputs)
        self.axis = axis

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        if 0 in self.shape:
            return Grid.zeros(self.shape, self.dtype)
        axis, grids = self.axis, [grid for grid in inputs if 0 not in grid.shape]
        across = common_cuts(grids, (*self.shape[:axis], -1, *self.shape[axis + 1 :]))
        parts, edges = {}, [0]
        for grid in grids:
            cuts = (*across[:axis], grid.cuts[axis], *across[axis + 1 :])
            for index, tile in cut_tiles(grid, [*map(spans_of, cuts)], machine).items():
                cell = (*index[:axis], index[axis] + len(edges) - 1, *index[axis + 1 :])
                parts[cell] = tile if id(tile) in grid.part_ids else settled(tile)
            edges += [edges[-1] + cut for cut in grid.cuts[axis][1:]]
        cuts = (*across[:axis], tuple(edges), *across[axis + 1 :])
        largest = max(grids, key=lambda grid: grid.entries)
        made = Grid(self.shape, self.dtype, cuts, parts, basis=largest.basis)
        made.expected_row_length = largest.stored_row_length
        return made


def _per_side(given: Any, name: str, rank: int) -> Array:
    values = as_numbers(given, name)
    try:
        return np.broadcast_to(values, (rank, 2))
    except ValueError:
        raise ValueError(
            f"{name}={given!r} must be one number, a (before, after) pair, or a pair for each of "
            f"{rank} axes"
        ) from None


def _copied_positions(positions: Array, size: int, mode: str) -> Array:
    if mode == "edge":
        return positions.clip(0, size - 1)
    if mode == "wrap":
        return positions % size
    period = max(2 * size - 2 * (mode == "reflect"), 1)
    folded = positions % period
    return np.where(folded < size, folded, period - folded - (mode == "symmetric"))


def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    """`array` with a border, as NumPy's "constant", "edge", "reflect", "symmetric" or "wrap" gives.

    >>> import dsparse as ds
    >>> ds.pad([1, 2], (1, 2)).to_numpy()
    array([0, 1, 2, 0, 0])
    """
    one_of(mode, "mode", ("constant", "edge", "reflect", "symmetric", "wrap"))
    node = as_node(array)
    widths = _per_side(pad_width, "pad_width", len(node.shape)).tolist()
    given = _per_side(constant_values, "constant_values", len(node.shape))
    # From Python's numbers, so that one which the dtype cannot hold raises.
    constants = np.array(given.tolist(), node.dtype)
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
        return Take(node, axis, _copied_positions(positions, size, mode))

    for axis in (axis for axis, own in enumerate(widths) if any(own)):
        node = Concatenate([border(axis, 0), node, border(axis, 1)], axis)
    return Tensor(node)
