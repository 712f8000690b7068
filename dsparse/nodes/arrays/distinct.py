"""A tensor's distinct values, merged in a tree, and the node that searches among them."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dsparse.model.grid import Grid, Index, first_absent_cell
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import Part, new_task, opaque_part
from dsparse.nodes.arrays.lines import AlongLines
from dsparse.plan.costs import SORT_ENTRY, sum_fan_in, unless_self_shared
from dsparse.plan.tree import tree_reduce
from dsparse_blocks.arrays import distinct
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64

_VALUE_BYTES = 24  # a value, its count and its first position


def distinct_part(grid: Grid, machine: Machine, with_firsts: bool = False) -> Part:
    """The `Distinct` of a grid that has at least one cell."""
    steps = tuple(math.prod(grid.shape[axis + 1 :]) for axis in range(len(grid.shape)))
    strides = steps if with_firsts else None

    def first(index: Index) -> int | None:
        origin = map(operator.getitem, grid.cuts, index)
        return sum(map(operator.mul, origin, steps)) if with_firsts else None

    def merge(group: list[Part]) -> Part:
        return opaque_part(new_task("unique", distinct.merge, group), sum(x.nbytes for x in group))

    terms, missing = [], math.prod(grid.shape)
    for index, part in grid.parts.items():
        source = new_task("unique", distinct.distinct, part, strides, first(index))
        terms.append(opaque_part(source, part.entries * _VALUE_BYTES))
        missing -= math.prod(part.shape)
    if missing:
        empty = first_absent_cell(grid.cuts, grid.parts)
        source = new_task("zeros", distinct.of_zeros, grid.dtype, missing, first(empty))
        terms.append(opaque_part(source))
    return tree_reduce(terms, lambda level: sum_fan_in(level[0].nbytes, machine), merge)


class Search(AlongLines):
    """Each cell of `keys` looked up among the cells of `table`, which has at least one."""

    def __init__(self, op: str, keys: Node, table: Node, side: str | None) -> None:
        dtype = np.dtype(bool) if side is None else INT64
        super().__init__(op, distinct.search, keys, 0, (), dtype, (side,), keeps_zero=False)
        self.inputs = keys, table

    def fill_axes(self, *inputs: set[int]) -> set[int]:
        return inputs[0]

    def seconds(self, *blocks: Block) -> float:
        return super().seconds(*blocks) + unless_self_shared(blocks[1].values.size * SORT_ENTRY)

    def run(self, *blocks: Block) -> Block:
        return self.function(blocks[0], *self.arguments, distinct.distinct(blocks[1], None, None))

    def _shared_arguments(self, others: Sequence[Grid], machine: Machine) -> tuple[Any, ...]:
        return *self.arguments, distinct_part(others[0], machine)
