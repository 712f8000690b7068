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
from dsparse_blocks.products.kron import kron


class Kron(Node):
    op = "kron"
    plan_fields = ()

    def __init__(self, a: Node, b: Node) -> None:
        shape = within_limits(tuple(x * y for x, y in zip(a.shape, b.shape, strict=True)))
        super().__init__(shape, np.promote_types(a.dtype, b.dtype), a, b)

    def stores_fill(self, *inputs: Grid) -> bool:
        return any(grid.has_unstored_fill for grid in inputs)

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (a, b), order = inputs, tuple(range(len(self.shape)))
        if not a.parts or not b.parts:
            return Grid.zeros(self.shape, self.dtype)
        nbytes = bytes_for(self.shape, order, a.entries * b.entries, self.dtype)
        count, a_cuts, b_cuts = block_count(nbytes, machine), list(a.cuts), list(uncut(b.shape))
        if order and b.nbytes > machine.block_bytes and a.shape[0] <= MAX_AUTOMATIC_BLOCKS:
            # A stripe of b gives a contiguous block only when paired with a single row of a.
            a_cuts[0] = tuple(range(a.shape[0] + 1))
            b_cuts[0] = refine(b.sample, 0, b.cuts[0], max(count / min(a.shape[0], a.entries), 1))
            firsts = (i * b.shape[0] + cut for i in range(a.shape[0]) for cut in b_cuts[0][:-1])
            scaled = [(*firsts, self.shape[0])]
        else:
            a_cuts, scaled = balanced_cuts(a.sample, a.cuts, order, count), []
        scaled += [tuple(cut * b.shape[x] for cut in a_cuts[x]) for x in order[len(scaled) :]]
        lefts = cut_tiles(a, [*map(spans_of, a_cuts)], machine)
        rights = cut_tiles(b, [*map(spans_of, b_cuts)], machine)
        pairs, cuts, parts = list(itertools.product(lefts, rights)), tuple(scaled), {}
        lefts = prepared_tiles(Operand(a, ()), lefts, (i for i, _ in pairs), self.dtype)
        rights = prepared_tiles(Operand(b, ()), rights, (j for _, j in pairs), self.dtype)
        for i, j in pairs:
            index = tuple(i[axis] * (len(b_cuts[axis]) - 1) + j[axis] for axis in order)
            source, shape = new_task("kron", kron, lefts[i], rights[j]), cell_shape(cuts, index)
            entries = lefts[i].entries * rights[j].entries
            part = parts[index] = estimated_part(source, shape, order, self.dtype, entries)
            part.scratch = 2 * part.nbytes
        value_bytes = a.entries * b.entries * self.dtype.itemsize
        statistics = derived(
            inputs,
            basis=a.statistics.basis or b.statistics.basis,
            min_bytes=(lambda: value_bytes) if all(x.is_resident for x in self.inputs) else None,
            has_fill=False,
        )
        return Grid(self.shape, self.dtype, cuts, parts, statistics)
