"""The node of a matrix that is given by its diagonals."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsparse.model.grid import Grid, Index, cell_shape
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import bytes_for, estimated_part, new_task
from dsparse.model.sample import POINTS, Sample
from dsparse.model.statistics import Statistics
from dsparse.plan.chunks import Chunking
from dsparse.plan.estimate import mesh_dimension
from dsparse_blocks.core import build
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape
from dsparse_blocks.core.memory import require

# Working bytes for each entry while a block is built: its coordinates, and their sorted copy.
_BUILDING_BYTES = 32

_MAX_COMPARED = 256  # diagonals whose offsets are summed in pairs, to find the mesh dimension


class _Run(NamedTuple):
    """Consecutive cells of a diagonal. A single value is repeated along the whole run."""

    row: int
    column: int
    length: int
    values: Array


def diagonal_run(shape: Shape, offset: int, values: Array) -> _Run:
    row, column = max(-offset, 0), max(offset, 0)
    return _Run(row, column, max(min(shape[0] - row, shape[1] - column), 0), values)


def _make_block(shape: Shape, runs: Array, values: Array) -> Block:
    """Each of `runs` is a row, a column, a length, and how many of `values` it takes."""
    require(sum(runs[:, 2].tolist()) * (_BUILDING_BYTES + values.itemsize), "A block of diagonals")
    coords = [np.concatenate([np.arange(run[2]) + run[axis] for run in runs]) for axis in (0, 1)]
    lines = zip(np.split(values, np.cumsum(runs[:-1, 3])), runs[:, 2], strict=True)
    values = np.concatenate([np.broadcast_to(line, length) for line, length in lines])
    return build.from_entries(coords, values, shape)


class Diagonals(Node):
    op = "diagonals"

    def __init__(self, diagonals: Sequence[_Run], dtype: DType, chunking: Chunking) -> None:
        super().__init__(chunking.shape, dtype)
        self.diagonals = [run for run in diagonals if run.length and run.values.any()]
        self.chunking = chunking
        self.local_bytes = sum(run.length for run in self.diagonals) * dtype.itemsize

    def _sample(self) -> Sample:
        """Evenly spaced points, staggered between diagonals, so that a band is cut evenly."""
        runs = self.diagonals
        count = POINTS // len(runs) + 1
        fractions = (np.arange(count * len(runs)).reshape(count, -1).T + 0.5) / (count * len(runs))
        points = [
            (along * run.length).astype(INT64) + np.array([[run.row], [run.column]])
            for run, along in zip(runs, fractions, strict=True)
        ]
        weights = np.repeat([float(run.length) for run in runs], count)
        return Sample(np.concatenate(points, axis=1), weights)

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        total = sum(run.length for run in self.diagonals)
        nbytes = bytes_for(self.shape, (0, 1), total, self.dtype)
        rows, columns = cuts = self.chunking.cuts(nbytes, (0, 1), self._sample, machine)
        by_cell: dict[Index, list[_Run]] = defaultdict(list)
        for run in self.diagonals:
            done = 0
            while done < run.length:
                row, column = run.row + done, run.column + done
                i, j = bisect.bisect(rows, row) - 1, bisect.bisect(columns, column) - 1
                length = min(rows[i + 1] - row, columns[j + 1] - column, run.length - done)
                values = run.values[done : done + length] if len(run.values) > 1 else run.values
                by_cell[i, j].append(_Run(row - rows[i], column - columns[j], length, values))
                done += length
        parts = {}
        for index, runs in by_cell.items():
            shape = cell_shape(cuts, index)
            geometry = np.array([(*run[:3], len(run.values)) for run in runs], INT64)
            values = np.concatenate([run.values for run in runs])
            source = new_task("diagonals", _make_block, shape, geometry, values)
            starts = geometry[:, :2]
            lows, highs = starts.min(axis=0), (starts + geometry[:, 2:3]).max(axis=0)
            bounds = tuple(zip(lows.tolist(), highs.tolist(), strict=True))
            entries = sum(run.length for run in runs)
            parts[index] = estimated_part(source, shape, (0, 1), self.dtype, entries, bounds)
            parts[index].scratch = entries * _BUILDING_BYTES
        certain_entries = sum(run.length for run in self.diagonals if len(run.values) == 1)
        offsets = [run.column - run.row for run in self.diagonals[:_MAX_COMPARED]]
        sums = len({x + y for x in offsets for y in offsets})
        statistics = Statistics(
            expected_row_length=max(total / max(self.shape[0], 1), 1),
            min_bytes=lambda: certain_entries * self.dtype.itemsize,
            mesh_dimension=mesh_dimension(sums, len(offsets) ** 2, len(offsets)),
        )
        return Grid(self.shape, self.dtype, cuts, parts, statistics)
