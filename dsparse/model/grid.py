"""A grid: a planned tensor, cut into parts."""

import itertools
import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from dsparse.model.part import Part, permuted
from dsparse.model.sample import POINTS, Sample, points_inside, sample_size
from dsparse.model.statistics import Statistics
from dsparse_blocks.core.block import Box, Order, box_shape, whole_box
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape
from dsparse_blocks.core.formats import DENSE_FROM
from dsparse_blocks.core.survey import strata

Index = tuple[int, ...]  # of a grid cell
Cuts = tuple[tuple[int, ...], ...]  # the boundaries on each axis, ascending from 0 to its size

_NOTHING_KNOWN = Statistics()


@lru_cache(maxsize=1024)
def uncut(shape: Shape) -> Cuts:
    return tuple((0, size) for size in shape)


def slab_cuts(shape: Shape, slab: Shape) -> Cuts:
    return tuple((*range(0, max(n, 1), step), n) for n, step in zip(shape, slab, strict=True))


def even_sample(shape: Shape) -> Sample:
    """Points spread evenly over `shape`, for entries whose positions are unknown."""
    everywhere = np.broadcast_to(whole_box(shape), (POINTS, len(shape), 2))
    return Sample(points_inside(everywhere), np.ones(POINTS))


def count_cells(cuts: Cuts) -> int:
    return math.prod([len(axis) - 1 for axis in cuts])


def all_cells(cuts: Cuts) -> Iterator[Index]:
    """In C order."""
    return np.ndindex(*[len(axis) - 1 for axis in cuts])


def first_absent_cell(cuts: Cuts, present: Container[Index]) -> Index:
    """In C order. It takes time for those present, and none for the size of the grid."""
    counts = [len(axis) - 1 for axis in cuts]
    cells = (unravel_cell(place, counts) for place in itertools.count())
    return next(cell for cell in cells if cell not in present)


def ravel_cell(index: Index, counts: Sequence[int]) -> int:
    """A grid cell's position in C order. Unlike `np.ravel_multi_index`, it cannot overflow."""
    place = 0
    for coordinate, count in zip(index, counts, strict=True):
        place = place * count + coordinate
    return place


def unravel_cell(place: int, counts: Sequence[int]) -> Index:
    index = []
    for count in reversed(counts):
        place, coordinate = divmod(place, count)
        index.append(coordinate)
    return tuple(index[::-1])


def cell_box(cuts: Cuts, index: Index) -> Box:
    return tuple([(axis[i], axis[i + 1]) for axis, i in zip(cuts, index, strict=True)])


def cell_shape(cuts: Cuts, index: Index) -> Shape:
    return box_shape(cell_box(cuts, index))


@dataclass(frozen=True)
class Choice:
    """How the planner split an operation, and why."""

    split: str  # its name, such as "rows"
    reason: Callable[[], str]  # lazy, as it may price further splits; only `explain` calls it
    seconds: float = 0  # modelled
    runs_anywhere: bool = False  # tasks should go to any idle worker, instead of to their inputs


@dataclass(eq=False)
class Grid:
    """`cuts` divide the tensor into grid cells. A grid cell with no part is all zeros."""

    shape: Shape
    dtype: DType
    cuts: Cuts
    parts: dict[Index, Part]
    statistics: Statistics = _NOTHING_KNOWN
    whole: Part | None = None  # the tensor as one block in this process; the parts are views of it
    choice: Choice | None = None  # for `explain`, if the planner chose a split
    fine_cuts: Cuts | None = None  # the user's cuts, if they are too fine for a block per chunk

    @staticmethod
    def zeros(shape: Shape, dtype: DType) -> "Grid":
        return Grid(shape, dtype, uncut(shape), {})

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

    @property
    def stores_all(self) -> bool:
        """Whether the blocks are likely to be dense."""
        return self.nbytes >= math.prod(self.shape) * self.dtype.itemsize

    @property
    def has_unstored_fill(self) -> bool:
        """Whether many cells are likely to hold a non-zero fill without storing it."""
        return self.statistics.has_fill and self.entries < DENSE_FROM * math.prod(self.shape)

    @cached_property
    def part_ids(self) -> set[int]:
        return set(map(id, self.parts.values()))

    @cached_property
    def largest(self) -> Part | None:
        """The part with the most bytes, taken as typical of how and where all are stored."""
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
        return self.statistics.expected_row_length

    @property
    def best_known(self) -> "Grid":
        """The grid that best shows where the entries lie: the proxy, if any, else this grid."""
        proxy: Grid | None = self.statistics.proxy
        return proxy if proxy and proxy.parts else self

    @cached_property
    def joined(self) -> "Grid":
        """The grid to cut tiles from: `whole` as a single part, if it is set, else this grid."""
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
        occupied = np.array([part.occupied() for part in self.parts.values()], INT64)
        return np.asarray(occupied.reshape(self.boxes.shape) + self.boxes[:, :, :1])

    @cached_property
    def sample(self) -> Sample:
        """Where the entries lie: real coordinates if a part has any, else spread in its bounds."""
        if self.best_known is not self and self.whole is None:
            return self.best_known.sample
        if (known := self.statistics.sample) is not None and known.total and self.entries:
            return Sample(known.points, known.weights * (self.entries / known.total))
        # Without real coordinates, further points add nothing.
        part, count = self.largest, POINTS
        if part is not None and (part.summary or part.source.value is not None):
            count = sample_size(len(self.parts))
        return self.joined._sample_of(count)

    def _sample_of(self, size: int) -> Sample:
        parts = list(self.parts.values())
        ends = np.cumsum([max(part.entries, 1e-9) for part in parts])
        if not parts:
            return Sample(np.zeros((len(self.shape), 0), INT64), np.zeros(0))
        owners = np.searchsorted(ends, strata(size) * ends[-1]).clip(max=len(parts) - 1)
        points = points_inside(self.bounds[owners])
        weights = np.full(size, ends[-1] / size)
        places, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
        # Among very many parts, their bounds already say where the entries are.
        for place, first, count in zip(places, firsts, counts, strict=True):
            known = parts[place].points(int(count)) if count > 2 else None
            if known is not None and (n_known := known.shape[1]):
                points[:, first : first + n_known] = known + self.boxes[place, :, :1]
                weights[first : first + n_known] *= count / n_known
                weights[first + n_known : first + count] = 0
        return Sample(points[:, weights > 0], weights[weights > 0])

    def transpose(self, axes: Sequence[int]) -> "Grid":
        order = tuple(axes)
        shape, cuts = permuted(self.shape, order), permuted(self.cuts, order)
        parts = {permuted(at, order): part.transpose(order) for at, part in self.parts.items()}
        statistics = self.statistics.transpose(order)
        whole = self.whole and self.whole.transpose(order)
        fine_cuts = self.fine_cuts and permuted(self.fine_cuts, order)
        return Grid(shape, self.dtype, cuts, parts, statistics, whole, fine_cuts=fine_cuts)


def measured(parts: dict[Index, Part], **known: Any) -> Statistics:
    """The statistics of a source whose blocks exist or have been summarised."""
    fills = [part.nonfinite_fill for part in parts.values() if part.has_fill]
    return Statistics(has_fill=bool(fills), nonfinite_fill=_agreed(fills), **known)


def _agreed(fills: Sequence[float]) -> float:
    """Their one value, or 0 if they differ. They are compared as text, so that NaN equals NaN."""
    return fills[0] if fills and fills[0] and len(set(map(str, fills))) == 1 else 0


def derived(inputs: Sequence[Grid], **known: Any) -> Statistics:
    """The statistics of an operation's result: `known`, and other flags from `inputs`."""
    inherited: dict[str, Any] = {
        "has_fill": any(grid.statistics.has_fill for grid in inputs),
        "has_user_cuts": any(grid.statistics.has_user_cuts for grid in inputs),
    }
    if inherited["has_fill"] and known.get("has_fill", True):
        inherited["nonfinite_fill"] = _agreed([x.statistics.nonfinite_fill for x in inputs])
    return Statistics(**inherited | known)


def derived_like(
    pattern: Grid, parts: dict[Index, Part], inputs: Sequence[Grid], **known: Any
) -> Statistics:
    """As `derived`, for `parts` with entries where `pattern` has them, and perhaps elsewhere."""
    like = pattern.statistics
    known |= {"expected_row_length": pattern.stored_row_length, "site_boxes": like.site_boxes}
    if sum(part.entries for part in parts.values()) <= pattern.entries:
        known |= {"mesh_dimension": like.mesh_dimension, "sketch": like.sketch}
        known["proxy"] = like.proxy or pattern
    return derived(inputs, basis=like.basis or "at most", **known)
