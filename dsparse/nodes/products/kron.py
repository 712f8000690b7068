"""The node of a Kronecker product."""

import itertools

import numpy as np

from dsparse.common.arguments import within_limits
from dsparse.model.grid import Grid, cell_shape, derived, uncut
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import bytes_for, estimated_part, new_task
from dsparse.model.sample import balanced_cuts, refine
from dsparse.plan.chunks import MAX_AUTOMATIC_BLOCKS, block_count
from dsparse.plan.costs import Operand
from dsparse.plan.lowering import prepared_tiles
from dsparse.plan.tiles import cut_tiles, spans_of
from dsparse_blocks.products import kron as blocks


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
        if order and b.nbytes > machine.block_bytes and a.shape[0] <= MAX_AUTOMATIC_BLOCKS:
            # Stripes of the right side make blocks only with single slices of the left.
            ours[0] = tuple(range(a.shape[0] + 1))
            theirs[0] = refine(b.sample, 0, b.cuts[0], max(count / min(a.shape[0], a.entries), 1))
            firsts = (i * b.shape[0] + cut for i in range(a.shape[0]) for cut in theirs[0][:-1])
            scaled = [(*firsts, self.shape[0])]
        else:
            ours, scaled = balanced_cuts(a.sample, a.cuts, order, count), []
        scaled += [tuple(cut * b.shape[x] for cut in ours[x]) for x in order[len(scaled) :]]
        lefts, rights = (
            cut_tiles(grid, [*map(spans_of, own)], machine)
            for grid, own in ((a, ours), (b, theirs))
        )
        pairs, cuts, parts = list(itertools.product(lefts, rights)), tuple(scaled), {}
        lefts = prepared_tiles(Operand(a, ()), lefts, (i for i, _ in pairs), self.dtype)
        rights = prepared_tiles(Operand(b, ()), rights, (j for _, j in pairs), self.dtype)
        for i, j in pairs:
            index = tuple(x * (len(own) - 1) + y for x, y, own in zip(i, j, theirs, strict=True))
            source, shape = (
                new_task("kron", blocks.kron, lefts[i], rights[j]),
                cell_shape(cuts, index),
            )
            entries = lefts[i].entries * rights[j].entries
            part = parts[index] = estimated_part(source, shape, order, self.dtype, entries)
            part.scratch = 2 * part.nbytes
        certain = a.entries * b.entries * self.dtype.itemsize
        statistics = derived(
            inputs,
            basis=a.statistics.basis or b.statistics.basis,
            min_bytes=(lambda: certain) if all(x.is_resident for x in self.inputs) else None,
            has_fill=False,
        )
        return Grid(self.shape, self.dtype, cuts, parts, statistics)
