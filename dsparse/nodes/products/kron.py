"""The Kronecker product."""

import itertools
from typing import Any

import numpy as np

from dsparse.arguments import within_limits
from dsparse.ops.asarray import as_node
from dsparse.ops.reshape import with_rank
from dsparse.plan.chunks import MOST_AUTOMATIC_BLOCKS, block_count
from dsparse.plan.costs import Operand
from dsparse.plan.grid import Grid, cell_shape, uncut
from dsparse.plan.lowering import ready_tiles
from dsparse.plan.machine import Machine
from dsparse.plan.node import Node
from dsparse.plan.part import bytes_for, call, estimated
from dsparse.plan.sample import refine, share_out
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
            return Grid.zeros(self.shape, self.dtype)
        nbytes = bytes_for(self.shape, order, a.entries * b.entries, self.dtype)
        count, ours, theirs = block_count(nbytes, machine), list(a.cuts), list(uncut(b.shape))
        if order and b.nbytes > machine.block_bytes and a.shape[0] <= MOST_AUTOMATIC_BLOCKS:
            # Stripes of the right side make blocks only with single slices of the left.
            ours[0] = tuple(range(a.shape[0] + 1))
            theirs[0] = refine(b.sample, 0, b.cuts[0], max(count / min(a.shape[0], a.entries), 1))
            firsts = (i * b.shape[0] + cut for i in range(a.shape[0]) for cut in theirs[0][:-1])
            scaled = [(*firsts, self.shape[0])]
        else:
            ours, scaled = share_out(a.sample, a.cuts, order, count), []
        scaled += [tuple(cut * b.shape[x] for cut in ours[x]) for x in order[len(scaled) :]]
        lefts, rights = (
            cut_tiles(grid, [*map(spans_of, own)], machine)
            for grid, own in ((a, ours), (b, theirs))
        )
        pairs, cuts, parts = list(itertools.product(lefts, rights)), tuple(scaled), {}
        lefts = ready_tiles(Operand(a, ()), lefts, (i for i, _ in pairs), self.dtype)
        rights = ready_tiles(Operand(b, ()), rights, (j for _, j in pairs), self.dtype)
        for i, j in pairs:
            index = tuple(x * (len(own) - 1) + y for x, y, own in zip(i, j, theirs, strict=True))
            source, shape = call("kron", blocks.kron, lefts[i], rights[j]), cell_shape(cuts, index)
            entries = lefts[i].entries * rights[j].entries
            part = parts[index] = estimated(source, shape, order, self.dtype, entries)
            part.scratch = 2 * part.nbytes
        grid = Grid(self.shape, self.dtype, cuts, parts, basis=a.basis or b.basis, has_fill=False)
        if all(node.is_resident for node in self.inputs):
            grid.least_bytes = lambda: a.entries * b.entries * self.dtype.itemsize
        return grid
