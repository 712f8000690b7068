"""The node of every reduction: a partial result for each block, and a tree that joins them."""

import math
from collections import defaultdict
from collections.abc import Sequence

from dsparse.model.grid import Grid, Index, cell_box, cell_shape, derived, first_absent_cell
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import Part, Source, estimated_part, new_task, permuted
from dsparse.plan.costs import PASS_BYTE, sum_fan_in, unless_self_shared
from dsparse.plan.tree import tree_reduce
from dsparse.run.fusion import recomputed
from dsparse_blocks.arrays import reduction
from dsparse_blocks.arrays.reducers import Reducer
from dsparse_blocks.core.block import Block, Order
from dsparse_blocks.core.dtypes import DType, Shape

_GROUP_BYTES = 24  # a group's id, and a state of up to three numbers

# Partial results below this size are joined many at a time, since a task costs more than they do.
_SMALL_BYTES, _SMALL_FAN_IN = 1 << 16, 32


class Reduce(Node):
    """Requires that no reduced axis has length 0, and that a group of zeros reduces to zero."""

    plan_fields: tuple[str, ...] | None = ("reducer", "axes", "origins")

    def __init__(
        self, op: str, reducer: Reducer, source: Node, axes: Order, keepdims: bool, dtype: DType
    ) -> None:
        # The source's axis for each of the result's.
        self.origins = tuple(x for x in range(len(source.shape)) if keepdims or x not in axes)
        shape = tuple(1 if x in axes else source.shape[x] for x in self.origins)
        super().__init__(shape, dtype, source)
        self.op, self.reducer, self.axes = op, reducer, axes

    @property
    def source_shape(self) -> Shape:
        return self.inputs[0].shape

    def seconds(self, *blocks: Block) -> float:
        return (
            unless_self_shared(blocks[0].nbytes * PASS_BYTE / 2)
            if 0 not in self.shape
            else math.inf
        )

    def run(self, *blocks: Block) -> Block:
        partial = reduction.reduce(self.reducer, blocks[0], self.axes, self._strides(), 0)
        return reduction.finish(self.reducer, [partial], self.shape, self.dtype)

    def _strides(self) -> Shape:
        """The step in position along each axis, for a reducer that gives positions; else zeros."""
        shape, axes = self.source_shape, self.axes if self.reducer.takes_positions else ()
        return tuple(
            math.prod(shape[later] for later in axes if later > axis) if axis in axes else 0
            for axis in range(len(shape))
        )

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (grid,), axes = inputs, self.axes
        if 0 in self.shape:
            return Grid.zeros(self.shape, self.dtype)
        cuts, fine_cuts = (
            source_cuts and tuple((0, 1) if x in axes else source_cuts[x] for x in self.origins)
            for source_cuts in (grid.cuts, grid.fine_cuts)
        )
        assert cuts is not None
        lines: dict[Index, list[Index]] = defaultdict(list)
        for index in grid.parts:
            lines[tuple(0 if x in axes else index[x] for x in self.origins)].append(index)
        parts = {}
        for cell, indices in lines.items():
            parts[cell] = self._part(grid, indices, cell_shape(cuts, cell), machine)
        statistics = derived(inputs, basis="at most")
        return Grid(self.shape, self.dtype, cuts, parts, statistics, fine_cuts=fine_cuts)

    def _part(self, grid: Grid, indices: list[Index], shape: Shape, machine: Machine) -> Part:
        """The block of the result that the parts at `indices` reduce to."""
        groups = math.prod(shape)

        def combine(terms: list[Part]) -> Part:
            entries = min(sum(term.entries for term in terms), groups)
            source = new_task(self.op, reduction.combine, self.reducer, terms)
            return Part(source, (), (), entries, entries * _GROUP_BYTES)

        def finish(terms: list[Part]) -> Part:
            source = new_task(self.op, reduction.finish, self.reducer, terms, shape, self.dtype)
            source.is_fusible = len(indices) == 1
            order = tuple(sorted(range(len(shape)), key=lambda axis: self.shape[axis] > 1))
            entries = sum(term.entries for term in terms)
            return estimated_part(source, shape, order, self.dtype, entries)

        terms = self._terms(grid, indices, groups, machine)
        return tree_reduce(terms, lambda level: _fan_in(level, machine), combine, finish)

    def _terms(self, grid: Grid, indices: list[Index], groups: int, machine: Machine) -> list[Part]:
        """A partial result for each part at `indices`, and one for the line's empty grid cells."""
        axes, reducer, strides = self.axes, self.reducer, self._strides()

        def position(index: Index) -> int:
            return sum(grid.cuts[axis][index[axis]] * strides[axis] for axis in axes)

        terms, missing = [], math.prod(grid.shape[axis] for axis in axes)
        for index in indices:
            part = grid.parts[index]
            missing -= math.prod(part.shape[axis] for axis in axes)
            # Recompute, or x - x.mean(axis=0) would hold every block until its second pass.
            operand = recomputed(part) if len(grid.parts) > 2 * machine.threads else part
            source = self._reducing_task(operand, strides, position(index))
            entries = min(part.entries, groups)
            terms.append(Part(source, (), (), entries, entries * _GROUP_BYTES, scratch=part.nbytes))
        if missing:
            box = cell_box(grid.cuts, indices[0])
            kept = tuple(stop - start for x, (start, stop) in enumerate(box) if x not in axes)
            at = position(self._first_missing(grid, indices))
            source = new_task("zeros", reduction.of_zeros, reducer, kept, grid.dtype, missing, at)
            terms.append(Part(source, (), (), 0, 0, inline=True))
        return terms

    def _reducing_task(self, part: Part, strides: Shape, first: int) -> Source:
        arguments = (self.reducer, part, self.axes, strides, first)
        return new_task(self.op, reduction.reduce, *arguments, is_fusible=True)

    def _first_missing(self, grid: Grid, indices: list[Index]) -> Index:
        present = {tuple(index[axis] for axis in self.axes) for index in indices}
        cell = first_absent_cell(permuted(grid.cuts, self.axes), present)
        first = dict(zip(self.axes, cell, strict=True))
        return tuple(first.get(axis, 0) for axis in range(len(grid.shape)))


def _fan_in(terms: Sequence[Part], machine: Machine) -> int:
    largest = max(term.nbytes for term in terms)
    return _SMALL_FAN_IN if largest < _SMALL_BYTES else sum_fan_in(largest, machine)
