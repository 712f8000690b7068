"""The tasks of a shuffle: partition each span's entries by grid cell, then collect each block."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dsparse.io.common.casting import checked_cast_block, summing_dtype
from dsparse.io.common.entries import Entries, Reader, Span
from dsparse.io.common.spill import Spill, Spilled
from dsparse.model.grid import Cuts, count_cells
from dsparse_blocks.core import build
from dsparse_blocks.core.block import Block, Box, box_shape
from dsparse_blocks.core.dtypes import Array, DType, index_dtype
from dsparse_blocks.core.memory import require

# Up to this many cuts, comparing with each is faster than a binary search.
_FEW_CUTS = 32


class Settings(NamedTuple):
    batch_bytes: int
    run_entries: int  # how many entries are buffered before they are sorted into a run
    spills: bool  # whether runs go to a temporary file
    defers_faults: bool  # `collect` raises them, so that the earliest in the file is reported


class Run(NamedTuple):
    """Entries sorted by grid cell. Grid cells are numbered in C order."""

    arrays: list[Array | Spilled]  # the coordinates, then the values
    cells: Array  # the grid cells that have entries, ascending
    offsets: Array  # cells[i] has the entries offsets[i]:offsets[i + 1]
    kind: int


class Partitions:
    """A span's entries, for all grid cells or for one."""

    def __init__(self, runs: list[Run], records: int) -> None:
        self.runs, self.records = runs, records
        self.fault: ValueError | None = None

    def entries_in(self, cell: int) -> Iterator[Entries]:
        for run in self.runs:
            position = int(np.searchsorted(run.cells, cell))
            if position < len(run.cells) and run.cells[position] == cell:
                start, stop = run.offsets[position : position + 2].tolist()
                *coords, values = (
                    array.read(start, stop) if isinstance(array, Spilled) else array[start:stop]
                    for array in run.arrays
                )
                yield Entries(coords, values, 0, run.kind)

    def __sizeof__(self) -> int:
        arrays = (array for run in self.runs for array in run.arrays)
        return object.__sizeof__(self) + sum(a.nbytes for a in arrays if isinstance(a, np.ndarray))


def count(reader: Reader, span: Span, batch_bytes: int) -> int:
    return reader.count(span, batch_bytes)


def partition(
    reader: Reader, span: Span, counts: list[int], cuts: Cuts, settings: Settings
) -> Partitions:
    """`counts` holds the number of records in each earlier span, if the reader needs that."""
    span = span._replace(first=sum(counts)) if counts else span
    partitions, spill = Partitions([], 0), Spill() if settings.spills else None
    buffered: dict[int, list[Entries]] = {}

    def flush() -> None:
        while buffered:
            run = _sorted_run(_joined(buffered.popitem()[1]), cuts)
            if spill:
                run.arrays[:] = [spill.put(np.asarray(array)) for array in run.arrays]
            partitions.runs.append(run)

    buffered_entries = 0
    try:
        for entries in reader.read(span, settings.batch_bytes):
            partitions.records += entries.records
            if len(entries.values):
                buffered.setdefault(entries.kind, []).append(entries)
                buffered_entries += len(entries.values)
            if buffered_entries >= settings.run_entries:
                flush()
                buffered_entries = 0
    except ValueError as error:
        if not settings.defers_faults:
            raise
        partitions.fault = error
    flush()
    return partitions


def _joined(batches: Sequence[Entries]) -> Entries:
    if len(batches) == 1:
        return batches[0]
    axes = zip(*(batch.coords for batch in batches), strict=True)
    values = np.concatenate([batch.values for batch in batches])
    return Entries([np.concatenate(axis) for axis in axes], values, 0, batches[0].kind)


def _sorted_run(entries: Entries, cuts: Cuts) -> Run:
    arrays, total = [*entries.coords, entries.values], len(entries.values)
    dtype = np.min_scalar_type(count_cells(cuts))
    cells = np.zeros(1, dtype)
    for axis, axis_cuts in zip(entries.coords, cuts, strict=True):
        if len(axis_cuts) > 2:
            cells = cells * dtype.type(len(axis_cuts) - 1) + _cells_along(axis, axis_cuts, dtype)
    if len(cells) == 1:
        return Run([*arrays], cells, np.array([0, total]), entries.kind)
    by_cell = np.argsort(cells, kind="stable")
    cells = cells[by_cell]
    starts = np.append(0, np.flatnonzero(cells[1:] != cells[:-1]) + 1)
    ordered = [array.take(by_cell, mode="wrap") for array in arrays]
    return Run([*ordered], cells[starts], np.append(starts, total), entries.kind)


def _cells_along(axis: Array, cuts: Sequence[int], dtype: DType) -> Array:
    """Each coordinate's grid cell along one axis, or an array of length 1 if all share one."""
    inner_cuts = cuts[1:-1]
    low, high = np.searchsorted(inner_cuts, [axis.min(), axis.max()], "right").tolist()
    if high - low > _FEW_CUTS:
        return np.searchsorted(np.array(inner_cuts, axis.dtype), axis, "right").astype(dtype)
    cells = np.full(len(axis) if high > low else 1, low, dtype)
    for cut in inner_cuts[low:high]:
        cells += (axis >= cut).view(np.uint8)
    return cells


def pick(partitions: Partitions, cell: int) -> Partitions:
    """Copy out one grid cell's entries, so that only they are sent to another worker."""
    by_kind: dict[int, list[Entries]] = {}
    for entries in partitions.entries_in(cell):
        by_kind.setdefault(entries.kind, []).append(entries)
    runs = []
    for kind, batches in by_kind.items():
        coords, values, *_ = _joined(batches)
        arrays = [array.copy() if len(batches) == 1 else array for array in (*coords, values)]
        runs.append(Run([*arrays], np.array([cell]), np.array([0, len(values)]), kind))
    return Partitions(runs, partitions.records)


def collect(reader: Reader, spans: list[Partitions], cell: int, box: Box, dtype: DType) -> Block:
    if fault := next((span.fault for span in spans if span.fault), None):
        raise fault
    shape = box_shape(box)
    total = sum(int(np.diff(r.offsets)[r.cells == cell].sum()) for s in spans for r in s.runs)
    sum_dtype = summing_dtype(reader.dtype, dtype)
    require(2 * total * (sum_dtype.itemsize + 4 * len(box)), f"A block of {reader.path}")
    batches = [entries for span in spans for entries in span.entries_in(cell)]
    reader.check(sum(span.records for span in spans), batches)
    if not total:
        return Block.empty(shape, dtype)
    coords, values = [], np.concatenate([batch.values for batch in batches], dtype=sum_dtype)
    for axis, (start, stop) in enumerate(box):
        relative, done = np.empty(total, index_dtype(stop - start)), 0
        for batch in batches:
            out = relative[done : (done := done + len(batch.values))]
            np.subtract(batch.coords[axis], start, out=out, casting="unsafe")
        coords.append(relative)
    del batches
    try:
        block = build.from_entries(coords, values, shape, reader.duplicates)
    except ValueError:
        coords = [axis.astype(np.int64) + low for axis, (low, _) in zip(coords, box, strict=True)]
    else:
        return checked_cast_block(block, dtype, reader.path)
    if reader.duplicates == "error":
        raise reader.repeated(repeated_cell(coords) or ())
    try:  # again, so that the error names the cell in the tensor's coordinates
        return build.from_entries(coords, values, reader.shape, reader.duplicates)
    except build.SumOverflowError as error:
        raise build.SumOverflowError(f"{reader.path}: {error}") from None


def repeated_cell(coords: Sequence[Array]) -> tuple[int, ...] | None:
    """The first cell in C order that occurs twice, if any does."""
    ordered = np.stack(coords)[:, np.lexsort(coords[::-1])]
    repeats = (ordered[:, 1:] == ordered[:, :-1]).all(axis=0)
    return tuple(ordered[:, repeats.argmax()].tolist()) if repeats.any() else None
