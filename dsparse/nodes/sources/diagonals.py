"""Tensors that are zero but for some diagonals, or for none."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dsparse.arguments import as_shape, integer, is_sequence
from dsparse.foreign import as_numbers
from dsparse.ops.resident import hold
from dsparse.plan.chunks import Chunking, Chunks, parse_chunks
from dsparse.plan.estimate import mesh_dimension
from dsparse.plan.grid import Grid, Index, cell_shape
from dsparse.plan.machine import Machine
from dsparse.plan.node import Node
from dsparse.plan.part import bytes_for, call, estimated
from dsparse.plan.sample import POINTS, Sample
from dsparse.tensor import Tensor
from dsparse_blocks import build
from dsparse_blocks.block import Block
from dsparse_blocks.dtypes import INT64, Array, DType, Shape, value_dtype
from dsparse_blocks.memory import require
from dsparse_blocks.survey import strata

# Building a block holds coordinates and their sorted copy beside it.
_BUILDING_BYTES = 32

_MOST_COMPARED = 256  # diagonals, to see how their offsets add up


def zeros(
    shape: int | Sequence[int], *, dtype: DTypeLike | None = None, chunks: Chunks = "auto"
) -> Tensor:
    """A tensor of zeros, which stores nothing.

    >>> import dsparse as ds
    >>> ds.zeros((10**12, 10**12)).nbytes
    0
    """
    sizes = as_shape(shape)
    return Tensor(
        hold(Block.empty(sizes, value_dtype(dtype or float)), parse_chunks(chunks, sizes))
    )


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    *,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
) -> Tensor:
    """An N x M matrix with ones on diagonal `k`, as NumPy's `eye` gives.

    >>> import dsparse as ds
    >>> ds.eye(2, 3, k=1, dtype=int).to_numpy()
    array([[0, 1, 0],
           [0, 0, 1]])
    """
    shape = as_shape((integer(N, "N", 0), integer(N if M is None else M, "M", 0)))
    one = np.ones(1, value_dtype(dtype or float))
    return Tensor(
        Diagonals([_diagonal(shape, integer(k, "k"), one)], one.dtype, parse_chunks(chunks, shape))
    )


def diags(
    diagonals: Any,
    offsets: int | Sequence[int] = 0,
    shape: Sequence[int] | None = None,
    *,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
) -> Tensor:
    """A matrix with these diagonals at these offsets, as SciPy's `diags_array` gives.

    A scalar fills its diagonal. Without `shape`, the matrix is the square that the first fits.

    >>> import dsparse as ds
    >>> ds.diags([1, -2], [0, 1], shape=(2, 3)).to_numpy()
    array([[ 1, -2,  0],
           [ 0,  1, -2]])
    """
    wanted = None if dtype is None else value_dtype(dtype)
    if not is_sequence(offsets):
        is_wrapped = isinstance(diagonals, list | tuple) and any(map(np.ndim, diagonals[:1]))
        diagonals, offsets = diagonals if is_wrapped else [diagonals], [offsets]  # type: ignore[list-item]
    places = [integer(offset, "Each of offsets") for offset in offsets]  # type: ignore[union-attr]
    if not is_sequence(diagonals) or len(diagonals) != len(places) or not places:
        raise ValueError(f"offsets={places} needs as many diagonals, and at least one")
    if len(set(places)) < len(places):
        raise ValueError(f"offsets={places} names a diagonal twice")
    lines = [np.atleast_1d(as_numbers(line, "diagonals", wanted)) for line in diagonals]
    sizes = as_shape((len(lines[0]) + abs(places[0]),) * 2 if shape is None else shape)
    if len(sizes) != 2:
        raise ValueError(f"shape={sizes} must have two axes")
    own = value_dtype(np.result_type(*lines)) if wanted is None else wanted
    made = []
    for offset, line in zip(places, lines, strict=True):
        if not -sizes[0] <= offset <= sizes[1]:
            raise ValueError(f"offsets holds {offset}, which is outside shape {sizes}")
        diagonal = _diagonal(sizes, offset, line.astype(own))
        if line.ndim != 1 or (len(line) < diagonal.length and len(line) != 1):
            raise ValueError(
                f"diagonals has shape {line.shape} at offset {offset}, where a matrix of shape "
                f"{sizes} needs {diagonal.length} values"
            )
        made.append(diagonal)
    return Tensor(Diagonals(made, own, parse_chunks(chunks, sizes)))


class _Run(NamedTuple):
    """Cells down a diagonal. A single value stands for all."""

    row: int
    column: int
    length: int
    values: Array


def _diagonal(shape: Shape, offset: int, values: Array) -> _Run:
    row, column = max(-offset, 0), max(offset, 0)
    return _Run(row, column, max(min(shape[0] - row, shape[1] - column), 0), values)


def _make_block(shape: Shape, runs: Array, values: Array) -> Block:
    """Each of `runs` is a row, a column, a length, and how many of `values` it takes."""
    require(sum(runs[:, 2].tolist()) * (_BUILDING_BYTES + values.itemsize), "A block of diagonals")
    coords = [np.concatenate([np.arange(run[2]) + run[axis] for run in runs]) for axis in (0, 1)]
    lines = zip(np.split(values, np.cumsum(runs[:-1, 3])), runs[:, 2], strict=True)
    return build.from_entries(
        coords, np.concatenate([np.broadcast_to(*own) for own in lines]), shape
    )


class Diagonals(Node):
    op = "diagonals"

    def __init__(self, diagonals: Sequence[_Run], dtype: DType, chunking: Chunking) -> None:
        super().__init__(chunking.shape, dtype)
        self.diagonals = [run for run in diagonals if run.length and run.values.any()]
        self.chunking = chunking

    def _sample(self) -> Sample:
        fractions = strata(POINTS // len(self.diagonals) + 1)
        points = [
            (fractions * run.length).astype(INT64) + np.array([[run.row], [run.column]])
            for run in self.diagonals
        ]
        weights = np.repeat([float(run.length) for run in self.diagonals], len(fractions))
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
            source = call(
                "diagonals", _make_block, shape, geometry, np.concatenate([r.values for r in runs])
            )
            starts = geometry[:, :2]
            lows, highs = starts.min(axis=0), (starts + geometry[:, 2:3]).max(axis=0)
            bounds = tuple(zip(lows.tolist(), highs.tolist(), strict=True))
            entries = sum(run.length for run in runs)
            parts[index] = estimated(
                source, shape, (0, 1), self.dtype, entries, bounds, entries * _BUILDING_BYTES
            )
        filled = sum(run.length for run in self.diagonals if len(run.values) == 1)
        grid = Grid(
            self.shape, self.dtype, cuts, parts, least_bytes=lambda: filled * self.dtype.itemsize
        )
        grid.expected_row_length = max(total / max(self.shape[0], 1), 1)
        offsets = [run.column - run.row for run in self.diagonals[:_MOST_COMPARED]]
        sums = len({x + y for x in offsets for y in offsets})
        grid.dimension = mesh_dimension(sums, len(offsets) ** 2, len(offsets))
        return grid
