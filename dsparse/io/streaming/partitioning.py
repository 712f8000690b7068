"""The tasks of a shuffle: deal each span's entries to a grid's cells, and collect each cell."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dsparse.io.common.casting import fitted_block, summing_dtype
from dsparse.io.common.entries import Entries, Reader, Span
from dsparse.io.common.spill import Spill, Spilled
from dsparse.model.grid import Cuts
from dsparse_blocks.core import build
from dsparse_blocks.core.block import Block, Box, box_shape
from dsparse_blocks.core.dtypes import Array, DType, index_dtype
from dsparse_blocks.core.memory import require

# Up to this many cuts, comparing with each is faster than a binary search.
_FEW_CUTS = 32


class Terms(NamedTuple):
    batch_bytes: int
    run_entries: int
    spills: bool
    defers_faults: bool  # so that the first in the file is raised, and not the first to be met


class Run(NamedTuple):
    """Entries in the order of their cells."""

    arrays: list[Array | Spilled]  # the coordinates, then the values
    cells: Array  # those that have entries, rising
    offsets: Array
    kind: int


class Partitions:
    """A span's entries, for all cells or for one."""

    def __init__(self, runs: list[Run], records: int) -> None:
        self.runs, self.records = runs, records
        self.fault: ValueError | None = None

    def of(self, cell: int) -> Iterator[Entries]:
        for run in self.runs:
            place = int(np.searchsorted(run.cells, cell))
            if place < len(run.cells) and run.cells[place] == cell:
                start, stop = run.offsets[place : place + 2].tolist()
                *coords, values = (
                    own.part(start, stop) if isinstance(own, Spilled) else own[start:stop]
                    for own in run.arrays
                )
                yield Entries(coords, values, 0, run.kind)

    def __sizeof__(self) -> int:
        arrays = (own for run in self.runs for own in run.arrays if isinstance(own, np.ndarray))
        return object.__sizeof__(self) + sum(array.nbytes for array in arrays)


def count(reader: Reader, span: Span, batch_bytes: int) -> int:
    return reader.count(span, batch_bytes)


def partition(
    reader: Reader, span: Span, counts: list[int], cuts: Cuts, terms: Terms
) -> Partitions:
    """`counts` are the records of the spans before this one, if it needs them."""
    span = span._replace(first=sum(counts)) if counts else span
    hand, spill = Partitions([], 0), Spill() if terms.spills else None
    waiting: dict[int, list[Entries]] = {}

    def lay_down() -> None:
        while waiting:
            run = _run(_joined(waiting.popitem()[1]), cuts)
            if spill:
                run.arrays[:] = [spill.put(np.asarray(array)) for array in run.arrays]
            hand.runs.append(run)

    held = 0
    try:
        for entries in reader.read(span, terms.batch_bytes):
            hand.records += entries.records
            if len(entries.values):
                waiting.setdefault(entries.kind, []).append(entries)
                held += len(entries.values)
            if held >= terms.run_entries:
                lay_down()
                held = 0
    except ValueError as error:
        if not terms.defers_faults:
            raise
        hand.fault = error
    lay_down()
    return hand


def _joined(batches: Sequence[Entries]) -> Entries:
    if len(batches) == 1:
        return batches[0]
    coords = [np.concatenate(axis) for axis in zip(*(own.coords for own in batches), strict=True)]
    return Entries(coords, np.concatenate([own.values for own in batches]), 0, batches[0].kind)


def _run(entries: Entries, cuts: Cuts) -> Run:
    arrays, total = [*entries.coords, entries.values], len(entries.values)
    narrow = np.min_scalar_type(math.prod(len(own) - 1 for own in cuts))
    cells = np.zeros(1, narrow)
    for axis, own in zip(entries.coords, cuts, strict=True):
        if len(own) > 2:
            cells = cells * narrow.type(len(own) - 1) + _cells_along(axis, own[1:-1], narrow)
    if len(cells) == 1:
        return Run([*arrays], cells, np.array([0, total]), entries.kind)
    by_cell = np.argsort(cells, kind="stable")
    cells = cells[by_cell]
    starts = np.append(0, np.flatnonzero(cells[1:] != cells[:-1]) + 1)
    moved = [array.take(by_cell, mode="wrap") for array in arrays]
    return Run([*moved], cells[starts], np.append(starts, total), entries.kind)


def _cells_along(axis: Array, inner: Sequence[int], dtype: DType) -> Array:
    """The cell of each coordinate, or a single one if they agree."""
    low, high = np.searchsorted(inner, [axis.min(), axis.max()], "right").tolist()
    if high - low > _FEW_CUTS:
        return np.searchsorted(np.array(inner, axis.dtype), axis, "right").astype(dtype)
    cells = np.full(len(axis) if high > low else 1, low, dtype)
    for cut in inner[low:high]:
        cells += (axis >= cut).view(np.uint8)
    return cells


def pick(hand: Partitions, cell: int) -> Partitions:
    """One cell's entries in arrays of their own, so that only they travel."""
    kinds: dict[int, list[Entries]] = {}
    for entries in hand.of(cell):
        kinds.setdefault(entries.kind, []).append(entries)
    runs = []
    for kind, batches in kinds.items():
        own = _joined(batches)
        arrays = [
            array.copy() if len(batches) == 1 else array for array in (*own.coords, own.values)
        ]
        runs.append(Run([*arrays], np.array([cell]), np.array([0, len(own.values)]), kind))
    return Partitions(runs, hand.records)


def collect(reader: Reader, hands: list[Partitions], cell: int, box: Box, dtype: DType) -> Block:
    if fault := next((hand.fault for hand in hands if hand.fault), None):
        raise fault
    shape = box_shape(box)
    total = sum(int(np.diff(r.offsets)[r.cells == cell].sum()) for h in hands for r in h.runs)
    summed = summing_dtype(reader.dtype, dtype)
    require(2 * total * (summed.itemsize + 4 * len(box)), f"A block of {reader.path}")
    batches = [entries for hand in hands for entries in hand.of(cell)]
    reader.check(sum(hand.records for hand in hands), batches)
    if not total:
        return Block.empty(shape, dtype)
    coords, values = [], np.concatenate([own.values for own in batches], dtype=summed)
    for axis, (start, stop) in enumerate(box):
        moved, done = np.empty(total, index_dtype(stop - start)), 0
        for own in batches:
            out = moved[done : (done := done + len(own.values))]
            np.subtract(own.coords[axis], start, out=out, casting="unsafe")
        coords.append(moved)
    del batches
    try:
        block = build.from_entries(coords, values, shape, reader.duplicates)
    except ValueError:
        coords = [
            axis.astype(np.int64) + start for axis, (start, _) in zip(coords, box, strict=True)
        ]
    else:
        return fitted_block(block, dtype, reader.path)
    if reader.duplicates == "error":
        raise reader.repeated(repeated_cell(coords) or ())
    try:  # again, so that the error names the cell as the user knows it
        return build.from_entries(coords, values, reader.shape, reader.duplicates)
    except build.SumOverflowError as error:
        raise build.SumOverflowError(f"{reader.path}: {error}") from None


def repeated_cell(coords: Sequence[Array]) -> tuple[int, ...] | None:
    """The first cell in C order that occurs twice, if any does."""
    ordered = np.stack(coords)[:, np.lexsort(coords[::-1])]
    repeats = (ordered[:, 1:] == ordered[:, :-1]).all(axis=0)
    return tuple(ordered[:, repeats.argmax()].tolist()) if repeats.any() else None
