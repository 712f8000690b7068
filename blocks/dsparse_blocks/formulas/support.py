"""Proving where a chain's result can differ from its fill, without looking at the other cells.

Outside the entries of some sparse operands, those hold their fills and the others lie in known
intervals. If the chain then gives a single value, that is the result's fill.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from dsparse_blocks.core.block import Block, differs, long_axes
from dsparse_blocks.core.cells import Cells, cells_of, main_order
from dsparse_blocks.core.dtypes import Array, Shape
from dsparse_blocks.core.outer import crossings, spread_entries
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.formulas.chain import Chain
from dsparse_blocks.formulas.classes import (
    AxisClasses,
    Ranges,
    RangesByClass,
    RangesByIndex,
    range_of,
)
from dsparse_blocks.formulas.intervals import Interval, bounds_of
from dsparse_blocks.formulas.operands import Operand, varied_axes

_MAX_EXCEPTED = 0.2  # of the cells; beyond this, listing them takes more than a dense block

Group = tuple[int, ...]  # numbers of sparse operands


class Proof(NamedTuple):
    """A value equals the fill outside the group's entries and the excepted classes of cells."""

    size: float  # a bound on the cells that remain
    group: Group
    ranges: Ranges
    fill: Array | None = None  # by class, along one axis at most
    excepted: Array | None = None  # a flag for each combination of classes


def is_sparse_array(block: Block) -> bool:
    """Whether it is sparse, and more than a vector."""
    return block.format != "dense" and len(long_axes(block.shape)) > 1


class Prover:
    def __init__(self, chain: Chain, operands: Sequence[Operand], shape: Shape) -> None:
        self.chain, self.operands, self.shape = chain, operands, shape
        # Sparse vectors are left to their classes, which cost no more than their entries.
        self.sparse = {
            number: block
            for number, block in enumerate(operands)
            if isinstance(block, Block)
            and (is_sparse_array(block) or (block.shape == shape and block.format != "dense"))
        }
        self._trials: list[tuple[Group, Ranges, list[Interval]]] = []

    def _size(self, group: Group) -> float:
        blocks = [self.sparse[number] for number in group]
        return sum(x.values.size * math.prod(self.shape) / math.prod(x.shape) for x in blocks)

    @cached_property
    def _groups(self) -> list[Group]:
        """The groups to try, smallest first: each operand, the unbroadcast ones, and all."""
        spanning = tuple(n for n, block in self.sparse.items() if block.shape == self.shape)
        groups = {*((number,) for number in self.sparse), spanning, tuple(self.sparse)} - {()}
        small = [x for x in groups if self._size(x) < math.prod(self.shape)]
        return sorted(small, key=lambda group: (self._size(group), group))

    @np.errstate(all="ignore")
    def prove(self, by_class: bool) -> Proof | None:
        """The proof that leaves the fewest cells. Classes are tried if whole intervals fail."""
        cached_range = cache(range_of)
        ranges = Ranges(self.operands, self.shape, cached_range)
        for group in self._groups:
            if self.chain.is_zero([n for n in group if self.sparse[n].fill is None]):
                return Proof(self._size(group), group, ranges)
            if proof := self._try(group, ranges):
                return proof
        for finer in (RangesByClass, RangesByIndex) if by_class else ():
            ranges = finer(self.operands, self.shape, cached_range)
            if proofs := [proof for x in self._groups if (proof := self._try(x, ranges))]:
                return min(proofs, key=lambda proof: proof.size)
        return None

    def _try(self, group: Group, ranges: Ranges) -> Proof | None:
        values = [ranges.of(number, number in group) for number in range(self.chain.operands)]
        for formula, arguments in self.chain.steps:
            values.append(bounds_of(formula, [values[number] for number in arguments]))
        self._trials.append((group, ranges, values))
        return self._proof(group, ranges, values[-1])

    def _proof(self, group: Group, ranges: Ranges, value: Interval) -> Proof | None:
        if not value.is_point.any():
            return None
        weights = np.full((1,) * len(self.shape), float(math.prod(self.shape)))
        for axis, classes in ranges.classes.items():
            along = [-1 if x == axis else 1 for x in range(len(self.shape))]
            weights = weights * (classes.counts / classes.size).reshape(along)
        is_point = np.broadcast_to(value.is_point, weights.shape)
        lows = np.broadcast_to(value.low, weights.shape).astype(value.dtype)
        proofs = []
        for fill, fill_size in self._fills(lows, weights * is_point, ranges):
            excepted = ~is_point | differs(lows, fill)
            if (count := weights[excepted].sum()) <= _MAX_EXCEPTED * math.prod(self.shape):
                size = self._size(group) + count + fill_size
                proofs.append(Proof(size, group, ranges, fill, excepted))
        return min(proofs, key=lambda proof: proof.size, default=None)

    @staticmethod
    def _fills(values: Array, weights: Array, ranges: Ranges) -> Iterator[tuple[Array, int]]:
        """Fills to try, with their lengths: the commonest value, overall and along each axis."""
        yield values.flat[[weights.argmax()]].reshape((1,) * values.ndim), 0
        for axis, classes in ranges.classes.items():
            count = len(classes.counts)
            rows, shares = (np.moveaxis(x, axis, 0).reshape(count, -1) for x in (values, weights))
            along = [-1 if x == axis else 1 for x in range(values.ndim)]
            yield rows[np.arange(count), shares.argmax(1)].reshape(along), classes.size

    @np.errstate(all="ignore")
    def provable_step(self) -> int | None:
        """After a failure: the last value that would be dense in full, but has a proof itself."""
        chain = self.chain
        reads = [{number} for number in range(chain.operands)]
        for step in chain.steps:
            reads.append(set().union(*(reads[number] for number in step.arguments)))
        for number in range(len(reads) - 2, chain.operands - 1, -1):
            if len(varied_axes([self.operands[n] for n in reads[number]], self.shape)) > 1:
                for group, ranges, values in self._trials:
                    if reads[number] & set(group) and self._proof(group, ranges, values[number]):
                        return number
        return None

    def cells_and_fill(self, proof: Proof) -> tuple[Cells, Array | None]:
        shape, classes = self.shape, proof.ranges.classes
        blocks = [self.sparse[number] for number in proof.group]
        spanning = [x for x in self.operands if isinstance(x, Block) and x.shape == shape]
        order = main_order([x for x in blocks if x.shape == shape] or spanning or blocks)
        patterns = [
            reorder(block, order) if block.shape == shape else spread_entries(block, shape, order)
            for block in blocks
        ]
        if proof.excepted is not None and proof.excepted.any():
            patterns.append(crossings(_picks(proof.excepted, classes), shape, order))
        fill = proof.fill
        if fill is not None and fill.size > 1:
            (axis,) = long_axes(fill.shape)
            fill = (
                classes[axis].spread(fill.ravel()).reshape([-1 if n > 1 else 1 for n in fill.shape])
            )
        return cells_of(patterns), fill if fill is not None and fill.any() else None


def _picks(excepted: Array, classes: dict[int, AxisClasses]) -> list[dict[int, Array]]:
    """The excepted cells, as crossings of indices. The axis with the most classes is not split."""
    # An axis needs no list where all of its classes are excepted alike.
    axes = [x for x in classes if (excepted != excepted.take([0], x)).any()]
    axes.sort(key=excepted.shape.__getitem__)
    flags = np.moveaxis(excepted, axes, range(len(axes)))
    flags = flags.reshape((*flags.shape[: len(axes)], -1))[..., 0]
    picks = []
    for labels in np.argwhere(flags.any(-1)):
        chosen = [np.arange(count) == x for count, x in zip(flags.shape, labels, strict=False)]
        by_axis = zip(axes, [*chosen, flags[tuple(labels)]], strict=True)
        picks.append({axis: classes[axis].members(is_chosen) for axis, is_chosen in by_axis})
    return picks
