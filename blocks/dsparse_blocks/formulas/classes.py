"""Intervals for a chain's operands, which may be finer along each axis.

The indices of an axis fall into classes, by the signs, zeros, infinities and NaNs of the vectors
along it. Intervals for each class keep `r != 0` in step with `r`, and one NaN to its own row.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dsparse_blocks.arrays.elementwise import fill_block
from dsparse_blocks.core.block import Block, long_axes
from dsparse_blocks.core.cells import fill_array, values_at
from dsparse_blocks.core.dtypes import INT64, Array, Shape, real_dtype
from dsparse_blocks.core.export import dense_view, entries
from dsparse_blocks.core.ids import compact, table_pays
from dsparse_blocks.formulas import functions
from dsparse_blocks.formulas.formula import formula_of
from dsparse_blocks.formulas.intervals import (
    Interval,
    bounds_of,
    bounds_of_sum,
    covering,
    ordered,
)
from dsparse_blocks.formulas.operands import Operand, Product

_KINDS = 6  # NaN, -inf, negative, zero, positive, inf
_MAX_CLASSES = 1024  # over all axes together


class AxisClasses(NamedTuple):
    size: int  # of the axis
    # The indices that were looked at; None for all. The last also stands for those not listed.
    indices: Array | None
    labels: Array  # the class of each of those
    counts: Array  # how many indices each class has, as floats

    def members(self, is_chosen: Array) -> Array:
        """The indices of some classes, ascending, given a flag for each class."""
        flags = is_chosen.take(self.labels)
        if self.indices is None:
            return np.flatnonzero(flags)
        if not flags[-1]:
            return np.asarray(self.indices[flags])
        return np.delete(np.arange(self.size), self.indices[~flags])

    def spread(self, by_class: Array) -> Array:
        """A value for each index, given one for each class."""
        if self.indices is None:
            return by_class.take(self.labels)
        line = np.full(self.size, by_class[self.labels[-1]])
        line[self.indices] = by_class.take(self.labels)
        return line


class Ranges:
    """The intervals of the operands, which are the same in every cell."""

    def __init__(
        self, operands: Sequence[Operand], shape: Shape, range_of: Callable[[Block], Interval]
    ) -> None:
        self.operands, self.shape, self._range_of = operands, shape, range_of
        self.classes: dict[int, AxisClasses] = {}
        self._intervals: dict[tuple[int, bool], Interval] = {}

    def of(self, number: int, is_unstored: bool) -> Interval:
        """An operand's values, or only those of the cells that it does not store."""
        if (number, is_unstored) not in self._intervals:
            operand = self.operands[number]
            if isinstance(operand, Product):
                sides = [self._of_side(number, side) for side in (0, 1)]
                times = formula_of(functions.times, [None] * 2, [operand.dtype] * 2, gates=[0, 1])
                interval = bounds_of_sum(bounds_of(times, sides), operand.a.shape[-1])
                for side, peaks in self._peaks(number).items():
                    # A sum of terms that are not negative is at least the largest of them.
                    least = bounds_of(times, [peaks, sides[1 - side]]).low
                    holds = (sides[0].low >= 0) & (sides[1].low >= 0) & (interval.low >= 0)
                    holds = holds & ~interval.has_nan & (least > interval.low)
                    interval = interval._replace(low=np.where(holds, least, interval.low))
            else:
                interval = self._of_block(number, operand, is_unstored)
            self._intervals[number, is_unstored] = interval
        return self._intervals[number, is_unstored]

    def _of_block(self, number: int, block: Block, is_unstored: bool) -> Interval:
        return covering([fill_array(block)]) if is_unstored else self._range_of(block)

    def _of_side(self, number: int, side: int) -> Interval:
        product = self.operands[number]
        assert isinstance(product, Product)
        return self._range_of(product[side])

    def _peaks(self, number: int) -> dict[int, Interval]:
        """For each side of a product for which it is known: the greatest value of each line."""
        return {}


def range_of(block: Block) -> Interval:
    is_full = block.values.size == block.rows * block.columns
    return covering([block.values] if is_full else [block.values, fill_array(block)])


class RangesByClass(Ranges):
    """Intervals with an axis for each of the result's, along which its classes lie."""

    def _classify(self, lines: Sequence[Array], indices: Array | None, size: int) -> AxisClasses:
        return _classes_by_kind(lines, indices, size)

    @cached_property
    def _by_class(self) -> dict[tuple[int, int], Interval]:
        """By the number of the operand, and the side if it is a product, plus 2 for its peaks."""
        vectors: dict[int, dict[tuple[int, int], list[Block]]] = defaultdict(dict)
        for number, operand in enumerate(self.operands):
            if isinstance(operand, Product):
                for side, block in enumerate(operand):
                    if block.format == "dense" and block.shape[side - 2] > 1:
                        axis = block.ndim + side - 2
                        vectors[axis][number, side] = _line_extremes(block, axis)
            elif (vector := _vector_of(operand)) is not None:
                vectors[long_axes(vector.shape)[0]][number, 0] = [vector]
        intervals, total = {}, 1
        for axis, blocks in vectors.items():
            indices = _distinct_indices([x for ends in blocks.values() for x in ends], axis)
            lines = {key: [_line(x, indices) for x in ends] for key, ends in blocks.items()}
            classes = self._classify(
                [x for ends in lines.values() for x in ends], indices, self.shape[axis]
            )
            if total * len(classes.counts) > _MAX_CLASSES:
                continue
            self.classes[axis], total = classes, total * len(classes.counts)
            shape = [-1 if x == axis else 1 for x in range(len(self.shape))]
            for key, ends in lines.items():
                low, high = (
                    _class_extremes(ufunc, line, classes).reshape(shape)
                    for ufunc, line in ((np.minimum, ends[0]), (np.maximum, ends[-1]))
                )
                intervals[key] = Interval(low, high, high != high, self.operands[key[0]].dtype)
                if len(ends) > 1 and intervals[key].dtype.kind == "f":
                    low = _class_extremes(np.minimum, ends[1], classes).reshape(shape)
                    intervals[key[0], key[1] + 2] = intervals[key]._replace(low=low)
        return intervals

    def _of_block(self, number: int, block: Block, is_unstored: bool) -> Interval:
        is_vector = len(long_axes(block.shape)) == 1
        interval = self._by_class.get((number, 0)) if is_vector != is_unstored else None
        return interval or super()._of_block(number, block, is_unstored)

    def _of_side(self, number: int, side: int) -> Interval:
        return self._by_class.get((number, side)) or super()._of_side(number, side)

    def _peaks(self, number: int) -> dict[int, Interval]:
        return {x: peaks for x in (0, 1) if (peaks := self._by_class.get((number, x + 2)))}


class RangesByIndex(RangesByClass):
    """Each index of a short axis is a class. Any function of vectors along it is then exact."""

    def _classify(self, lines: Sequence[Array], indices: Array | None, size: int) -> AxisClasses:
        if indices is not None or size > _MAX_CLASSES:
            return _classes_by_kind(lines, indices, size)
        return AxisClasses(size, None, np.arange(size), np.ones(size))


def _vector_of(block: Block) -> Block | None:
    """The block if it varies along one axis only, or else its fill if that does."""
    if len(long_axes(block.shape)) == 1:
        return block
    has_vector_fill = block.format != "dense" and fill_array(block).size > 1
    return fill_block(block) if has_vector_fill else None


def _line_extremes(side: Block, axis: int) -> list[Block]:
    """The least and the greatest value at each index of an axis. Both are NaN if any value is."""
    values, others = ordered(dense_view(side)), tuple(x for x in range(side.ndim) if x != axis)
    order = (*others, axis)
    lines = (ufunc.reduce(values, others, keepdims=True) for ufunc in (np.minimum, np.maximum))
    return [Block(line.shape, order, line.reshape(1, -1)) for line in lines]


def _distinct_indices(vectors: Sequence[Block], axis: int) -> Array | None:
    """Those where any vector has an entry, and then one where none has. None for all."""
    size = vectors[0].shape[axis]
    if table_pays(size, sum(x.values.size + fill_array(x).size for x in vectors)):
        return None
    stored = np.unique(np.concatenate([entries(vector)[0][axis] for vector in vectors]))
    return np.append(stored.astype(INT64), np.count_nonzero(stored == np.arange(len(stored))))


def _line(vector: Block, indices: Array | None) -> Array:
    if indices is None:
        return ordered(dense_view(vector).reshape(-1))
    return ordered(np.broadcast_to(values_at(vector, lambda _: indices), indices.shape))


def _classes_by_kind(lines: Sequence[Array], indices: Array | None, size: int) -> AxisClasses:
    labels, count = np.zeros(len(lines[0]), INT64), 1
    for line in lines:
        tests = [line == line, line > -np.inf, line >= 0, line > 0, line == np.inf]
        kinds = sum(test.view(np.uint8) for test in tests)
        used, labels = compact(labels * _KINDS + kinds, count * _KINDS)
        count = len(used)
    counts = np.bincount(labels).astype(float)
    counts[labels[-1]] += size - len(labels)
    return AxisClasses(size, indices, labels, counts)


def _class_extremes(ufunc: np.ufunc, line: Array, classes: AxisClasses) -> Array:
    extremes = np.empty(len(classes.counts), real_dtype(line.dtype))
    extremes[classes.labels] = line
    ufunc.at(extremes, classes.labels, line)
    return extremes
