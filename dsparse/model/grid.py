"""A grid: a planned tensor, cut into parts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dsparse.plan.part import Part, fresh_name, held
from dsparse.plan.sample import POINTS, Sample, evenly_inside
from dsparse_blocks.block import Block, Box, Order, box_shape, whole_box
from dsparse_blocks.dtypes import INT64, Array, DType, Shape
from dsparse_blocks.survey import strata

Index = tuple[int, ...]
Cuts = tuple[tuple[int, ...], ...]  # on each axis, rising from 0 to its size


def uncut(shape: Shape) -> Cuts:
    return tuple((0, size) for size in shape)


def slab_cuts(shape: Shape, slab: Shape) -> Cuts:
    return tuple(
        (*range(0, max(size, 1), step), size) for size, step in zip(shape, slab, strict=True)
    )


def even_sample(shape: Shape) -> Sample:
    """For entries of which nothing is known but the shape that holds them."""
    everywhere = np.broadcast_to(whole_box(shape), (POINTS, len(shape), 2))
    return Sample(evenly_inside(everywhere), np.ones(POINTS))


def count_cells(cuts: Cuts) -> int:
    return math.prod([len(axis) - 1 for axis in cuts])


def ravel_cell(index: Index, counts: Sequence[int]) -> int:
    """A cell's place in C order. Unlike NumPy's, this one cannot overflow."""
    place = 0
    for own, count in zip(index, counts, strict=True):
        place = place * count + own
    return place


def unravel_cell(place: int, counts: Sequence[int]) -> Index:
    index = []
    for count in reversed(counts):
        place, own = divmod(place, count)
        index.append(own)
    return tuple(index[::-1])


def cell_box(cuts: Cuts, index: Index) -> Box:
    return tuple([(axis[i], axis[i + 1]) for axis, i in zip(cuts, index, strict=True)])


def cell_shape(cuts: Cuts, index: Index) -> Shape:
    return box_shape(cell_box(cuts, index))


@dataclass(frozen=True)
class Choice:
    """How the planner split an operation, and why."""

    split: str
    reason: Callable[[], str]  # may cost further splits, which only `explain` waits for
    moved_bytes: float = 0
    roams: bool = False


class Spots(NamedTuple):
    """Sites in so many boxes of these extents, and in a rim so thick along each axis's two ends."""

    boxes: float
    extents: Shape
    rim: Shape

    def rim_share(self, sizes: Shape) -> float:
        inner = math.prod(max(size - 2 * own, 0) for size, own in zip(sizes, self.rim, strict=True))
        return (math.prod(sizes) - inner) / max(math.prod(sizes), 1)


@dataclass(eq=False)
class Grid:
    """A cell with no part is all zeros."""

    shape: Shape
    dtype: DType
    cuts: Cuts
    parts: dict[Index, Part]
    # The same values as one block in this process, of which the parts are views.
    whole: Part | None = None
    # Bytes that the parts certainly take, asked only when their estimate does not fit.
    least_bytes: Callable[[], float] | None = None
    choice: Choice | None = None
    basis: str = ""  # what the estimate of its entries rests on
    expected_row_length: float = 1
    # Chunks that the user asked for, where they are too fine to be blocks of their own.
    fine_cuts: Cuts | None = None
    # What keeps estimates from compounding along a chain. For a matrix, the dimension of the mesh
    # that it is like; for images, where their stored sites lie.
    dimension: float | None = None
    spots: Spots | None = None
    sketch: Array | None = None  # of a stored matrix's counts by row and by column
    like: "Grid | None" = None  # a grid with entries in about the same cells, and known better
    # Hints, which a grid that leaves them None takes from its inputs: whether its blocks are likely
    # to have a fill, and whether its cuts are the chunks of a user's dense Dask array.
    has_fill: bool | None = None
    has_given_cuts: bool | None = None

    def take_hints_from(self, inputs: Sequence["Grid"]) -> None:
        if self.has_fill is None:
            self.has_fill = any(own.has_fill for own in inputs or self.parts.values())
        if self.has_given_cuts is None:
            self.has_given_cuts = any(own.has_given_cuts for own in inputs)

    def take_pattern_from(self, other: "Grid") -> None:
        """For a grid whose entries lie where the other's do, and perhaps in more cells."""
        self.expected_row_length, self.spots = other.stored_row_length, other.spots
        if self.entries <= other.entries:
            self.like = other.like or other
            self.dimension = other.dimension
            self.sketch = other.sketch

    @staticmethod
    def zeros(shape: Shape, dtype: DType) -> "Grid":
        return Grid(shape, dtype, uncut(shape), {})

    @staticmethod
    def of_blocks(shape: Shape, dtype: DType, cuts: Cuts, blocks: dict[Index, Block]) -> "Grid":
        name = fresh_name()
        kept = ((index, block) for index, block in blocks.items() if not block.is_zero)
        parts = {index: held(block, (name, place)) for place, (index, block) in enumerate(kept)}
        return Grid(shape, dtype, cuts, parts)

    @staticmethod
    def of_block(block: Block) -> "Grid":
        return Grid.of_blocks(
            block.shape, block.dtype, uncut(block.shape), {(0,) * block.ndim: block}
        )

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(np.diff(axis).tolist()) for axis in self.fine_cuts or self.cuts)

    @property
    def cells(self) -> int:
        return count_cells(self.cuts)

    @cached_property
    def entries(self) -> float:
        return sum(part.entries for part in self.parts.values())

    @cached_property
    def nbytes(self) -> float:
        return sum(part.nbytes for part in self.parts.values())

    @cached_property
    def part_ids(self) -> set[int]:
        return set(map(id, self.parts.values()))

    @cached_property
    def largest(self) -> Part | None:
        """The part that speaks for the rest on how and where they are stored."""
        return max(self.parts.values(), key=lambda part: part.nbytes, default=None)

    @property
    def order(self) -> Order:
        return self.largest.order if self.largest else tuple(range(len(self.shape)))

    @property
    def row_length(self) -> float:
        """As `stored_row_length`, if rows run along the last axis; else 1."""
        return self.stored_row_length if self.order[-1:] == (len(self.shape) - 1,) else 1

    @cached_property
    def stored_row_length(self) -> float:
        """The mean entries of an occupied row."""
        if (part := self.largest) is None:
            return 1
        if part.source.value is not None:
            return float(max(part.entries / max(part.source.value.stored_rows, 1), 1))
        if part.summary is not None:
            return max(part.entries / max(part.summary.occupied_rows, 1), 1)
        return self.expected_row_length

    @cached_property
    def joined(self) -> "Grid":
        """The grid to cut from: a single part, where one holds everything."""
        if self.whole is None:
            return self
        return Grid(self.shape, self.dtype, uncut(self.shape), {(0,) * len(self.shape): self.whole})

    @cached_property
    def boxes(self) -> Array:
        """(parts, ndim, 2): the start and stop of each part."""
        indices = np.array(list(self.parts), INT64).reshape(len(self.parts), len(self.shape))
        boxes = np.empty((*indices.shape, 2), INT64)
        for axis, cuts in enumerate(self.cuts):
            boxes[:, axis] = np.array(cuts)[np.add.outer(indices[:, axis], (0, 1))]
        return boxes

    @cached_property
    def bounds(self) -> Array:
        """As `boxes`, narrowed to where each part's non-zeros can be."""
        if not any(part.bounds for part in self.parts.values()):
            return self.boxes
        own = np.array([part.occupied() for part in self.parts.values()], INT64)
        return np.asarray(own.reshape(self.boxes.shape) + self.boxes[:, :, :1])

    @cached_property
    def sample(self) -> Sample:
        """Where the entries lie: real ones where parts are known, else even within their bounds."""
        if self.whole is not None:
            return self.joined.sample
        if self.like is not None and self.like.parts:
            return self.like.sample
        parts = list(self.parts.values())
        ends = np.cumsum([max(part.entries, 1e-9) for part in parts])
        if not parts:
            return Sample(np.zeros((len(self.shape), 0), INT64), np.zeros(0))
        owners = np.searchsorted(ends, strata(POINTS) * ends[-1]).clip(max=len(parts) - 1)
        points = evenly_inside(self.bounds[owners])
        weights = np.full(POINTS, ends[-1] / POINTS)
        places, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
        # Among very many parts, their bounds already say where the entries are.
        for place, first, count in zip(places, firsts, counts, strict=True):
            known = parts[place].points(int(count)) if count > 2 else None
            if known is not None and (found := known.shape[1]):
                points[:, first : first + found] = known + self.boxes[place, :, :1]
                weights[first : first + found] *= count / found
                weights[first + found : first + count] = 0
        return Sample(points[:, weights > 0], weights[weights > 0])

    def transpose(self, axes: Sequence[int]) -> "Grid":
        order = tuple(axes)
        return Grid(
            tuple(self.shape[axis] for axis in order),
            self.dtype,
            tuple(self.cuts[axis] for axis in order),
            {
                tuple([index[axis] for axis in order]): part.transpose(order)
                for index, part in self.parts.items()
            },
            self.whole and self.whole.transpose(order),
            self.least_bytes,
            basis=self.basis,
            expected_row_length=self.expected_row_length,
            fine_cuts=self.fine_cuts and tuple(self.fine_cuts[axis] for axis in order),
            dimension=self.dimension,
            sketch=None if self.sketch is None else self.sketch[list(order)],
            spots=self.spots,
            like=self.like and self.like.transpose(order),
        )
