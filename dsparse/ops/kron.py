"""The Kronecker product: each block of the left side times all of the right."""

from typing import Any

import numpy as np

from dsparse.arguments import within_limits
from dsparse.ops.asarray import as_node
from dsparse.ops.reshape import with_rank
from dsparse.plan.chunks import block_count
from dsparse.plan.costs import Operand
from dsparse.plan.grid import Grid, cell_shape, uncut
from dsparse.plan.lowering import ready_tiles
from dsparse.plan.machine import Machine
from dsparse.plan.node import Node
from dsparse.plan.part import bytes_for, call, estimated
from dsparse.plan.sample import share_out
from dsparse.plan.tiles import cut_tiles, spans_of
from dsparse.tensor import Tensor
from dsparse_blocks import kron as blocks


def kron(a: Any, b: Any) -> Tensor:
    """The Kronecker product of tensors of any rank, as in NumPy.

    >>> import dsparse as ds
    >>> ds.kron([[1, 0], [0, 2]], [1, 10]).to_numpy()
    array([[ 1, 10,  0,  0],
           [ 0,  0,  2, 20]])
    """
    nodes = as_node(a), as_node(b)
    return Tensor(Kron(*(with_rank(own, max(len(x.shape) for x in nodes)) for own in nodes)))


class Kron(Node):
    op = "kron"

    def __init__(self, a: Node, b: Node) -> None:
        shape = within_limits(tuple(x * y for x, y in zip(a.shape, b.shape, strict=True)))
        super().__init__(shape, np.promote_types(a.dtype, b.dtype), a, b)

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (a, b), order = inputs, tuple(range(len(self.shape)))
        if not a.parts or not b.parts:
            return Grid(self.shape, self.dtype, uncut(self.shape), {})
        nbytes = bytes_for(self.shape, order, a.entries * b.entries, self.dtype)
        own = tuple(share_out(a.sample, a.cuts, order, block_count(nbytes, machine)))
        tiles, wholes = (
            cut_tiles(grid, [*map(spans_of, cuts)], machine)
            for grid, cuts in ((a, own), (b, uncut(b.shape)))
        )
        tiles = ready_tiles(Operand(a, ()), tiles, [*tiles], self.dtype)
        rights = ready_tiles(Operand(b, ()), wholes, [*wholes] * len(tiles), self.dtype).values()
        cuts = tuple(tuple(cut * n for cut in axis) for axis, n in zip(own, b.shape, strict=True))
        parts = {}
        for (index, left), right in ((x, y) for x in tiles.items() for y in rights):
            source, shape = call("kron", blocks.kron, left, right), cell_shape(cuts, index)
            part = parts[index] = estimated(
                source, shape, order, self.dtype, left.entries * b.entries
            )
            part.scratch = 2 * part.nbytes
        grid = Grid(self.shape, self.dtype, cuts, parts, basis=a.basis or b.basis, has_fill=False)
        if all(node.is_resident for node in self.inputs):
            grid.least_bytes = lambda: a.entries * b.entries * self.dtype.itemsize
        return grid
