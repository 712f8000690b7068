"""Diagonals of the last two axes: kept in place, or taken out."""

import bisect
import itertools
import math
from typing import Any

from dsparse.arguments import as_axis, integer
from dsparse.ops.asarray import as_node
from dsparse.ops.transpose import transposed
from dsparse.plan.grid import Grid, Spots, cell_box
from dsparse.plan.machine import Machine
from dsparse.plan.node import Node
from dsparse.plan.part import call, estimated
from dsparse.tensor import Tensor
from dsparse_blocks import band as blocks
from dsparse_blocks.dtypes import Shape

# A narrow band is described by boxes this tall, so that a window widens few of them.
_LEAST_BOX_ROWS = 32


def band(a: Any, low: int | None, high: int | None) -> Tensor:
    """`a` where low <= column - row <= high on its last two axes, and zero elsewhere.

    None is no limit.

    >>> import numpy as np, dsparse as ds
    >>> ds.band(np.ones((2, 4), int), -1, 1).to_numpy()
    array([[1, 1, 0, 0],
           [1, 1, 1, 0]])
    """
    node = as_node(a)
    if len(node.shape) < 2:
        raise ValueError(f"A band needs two axes or more, but the tensor has shape {node.shape}")
    first = -node.shape[-2] if low is None else integer(low, "low")
    last = node.shape[-1] if high is None else integer(high, "high")
    if None not in (low, high) and first > last:
        raise ValueError(
            f"low={low} is above high={high}. Both are offsets from the main diagonal, so those "
            "below it are negative."
        )
    return Tensor(Band(node, first, last))


def triu(m: Any, k: int = 0) -> Tensor:
    """`m` on and above diagonal `k`, and zero below.

    >>> import dsparse as ds
    >>> ds.triu([[1, 2], [3, 4]], 1).to_numpy()
    array([[0, 2],
           [0, 0]])
    """
    return band(m, integer(k, "k"), None)


def tril(m: Any, k: int = 0) -> Tensor:
    """`m` on and below diagonal `k`, and zero above.

    >>> import dsparse as ds
    >>> ds.tril([[1, 2], [3, 4]]).to_numpy()
    array([[1, 0],
           [3, 4]])
    """
    return band(m, None, integer(k, "k"))


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The cells (i, i + offset) of two axes, along a new last axis, as in NumPy.

    >>> import dsparse as ds
    >>> ds.diagonal([[1, 2], [3, 4]]).to_numpy()
    array([1, 4])
    """
    node = as_node(a)
    pair = [as_axis(own, len(node.shape)) for own in (axis1, axis2)]
    if pair[0] == pair[1]:
        raise ValueError(f"axis1={axis1} and axis2={axis2} are the same axis")
    others = (axis for axis in range(len(node.shape)) if axis not in pair)
    return Tensor(Diagonal(transposed(node, (*others, *pair)), integer(offset, "offset")))


class Band(Node):
    op = "band"

    def __init__(self, source: Node, low: int, high: int) -> None:
        super().__init__(source.shape, source.dtype, source)
        self.low, self.high = low, high

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (grid,), parts = inputs, {}
        for index, part in grid.parts.items():
            (top, _), (left, _) = cell_box(grid.cuts, index)[-2:]
            rows, columns = part.occupied()[-2:]
            least, most = columns[0] - rows[1] + 1, columns[1] - 1 - rows[0]
            low, high = max(self.low + top - left, least), min(self.high + top - left, most)
            if (low, high) == (least, most):
                parts[index] = part
            elif low <= high:
                source = call("band", blocks.band, part, low, high, fuses=True)
                cells = _cells_on(part.shape, high - low + 1)
                kept = estimated(source, part.shape, part.order, self.dtype, cells, part.bounds)
                if part.entries <= kept.entries:
                    kept.entries, kept.nbytes = part.entries, part.nbytes
                kept.scratch, parts[index] = part.entries * 8, kept
        made = Grid(self.shape, self.dtype, grid.cuts, parts, basis=grid.basis or "at most")
        made.fine_cuts, made.expected_row_length = grid.fine_cuts, grid.stored_row_length
        width = self.high - self.low + 1
        if width < min(self.shape[-2:]):
            height = max(width, _LEAST_BOX_ROWS)
            made.spots = Spots(_cells_on(self.shape, 1) / height, (height, height + width), (0, 0))
        return made


def _cells_on(shape: Shape, diagonals: int) -> int:
    """At least as many as so many diagonals have."""
    return math.prod(shape[:-2]) * min(shape[-2:]) * diagonals


class Diagonal(Node):
    op = "diagonal"

    def __init__(self, source: Node, offset: int) -> None:
        self.starts = top, left = max(-offset, 0), max(offset, 0)
        length = max(min(source.shape[-2] - top, source.shape[-1] - left), 0)
        super().__init__((*source.shape[:-2], length), source.dtype, source)

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (grid,), length = inputs, self.shape[-1]
        if 0 in self.shape:
            return Grid.zeros(self.shape, self.dtype)
        crossed = (
            cut - start
            for own, start in zip(grid.cuts[-2:], self.starts, strict=True)
            for cut in own
        )
        edges = tuple(sorted({0, length, *(own for own in crossed if 0 < own < length)}))
        runs = {}  # the diagonal crosses a cell of the last two axes once at most
        for place, (first, stop) in enumerate(itertools.pairwise(edges)):
            corner = [start + first for start in self.starts]
            cell = tuple(
                bisect.bisect(own, at) - 1 for own, at in zip(grid.cuts[-2:], corner, strict=True)
            )
            inside = (at - own[i] for at, own, i in zip(corner, grid.cuts[-2:], cell, strict=True))
            runs[cell] = place, (*inside, stop - first)
        parts = {}
        for index, part in grid.parts.items():
            if (pair := (index[-2], index[-1])) in runs:
                place, run = runs[pair]
                source = call("diagonal", blocks.diagonal, part, *run, fuses=True)
                shape, order = (*part.shape[:-2], run[-1]), tuple(range(len(self.shape)))
                parts[*index[:-2], place] = estimated(
                    source, shape, order, self.dtype, part.entries
                )
        return Grid(self.shape, self.dtype, (*grid.cuts[:-2], edges), parts, basis="at most")
