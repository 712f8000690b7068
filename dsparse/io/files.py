"""Nodes whose blocks come from a single file."""

import math
import os
from typing import NamedTuple

import numpy as np

from dsparse.arguments import within_limits
from dsparse.io import matrix_market, npy
from dsparse.ops.rechunk import recut
from dsparse.plan.chunks import Chunking, Chunks, parse_chunks
from dsparse.plan.grid import Grid, cell_box, uncut
from dsparse.plan.machine import Machine
from dsparse.plan.node import Node
from dsparse.plan.part import call, estimated
from dsparse.plan.sample import POINTS, Sample, evenly_inside
from dsparse_blocks import build
from dsparse_blocks.block import Block, Box, box_shape, box_slices, whole_box
from dsparse_blocks.dtypes import DType, value_dtype
from dsparse_blocks.export import cast
from dsparse_blocks.memory import require

# Parsing holds the text's columns, then their mirror images, then the sorted entries.
_PARSING_BYTES = 48


class File(NamedTuple):
    """A file as it was when its header was read. It is part of each task's key."""

    path: str
    size: int
    changed: int

    @staticmethod
    def at(path: str) -> "File":
        status = os.stat(path := os.path.abspath(os.path.expanduser(path)))
        return File(path, status.st_size, status.st_mtime_ns)

    def unchanged_path(self) -> str:
        if os.stat(self.path).st_size != self.size:
            raise ValueError(f"{self.path} has changed since dsparse.read() opened it")
        return self.path


def open_matrix_market(path: str, dtype: DType | None, chunks: Chunks) -> Node:
    file = File.at(path)
    header = matrix_market.read_header(file.path)
    chunking = parse_chunks(chunks, within_limits(header.shape))
    return MatrixMarket(file, header, header.dtype if dtype is None else dtype, chunking)


def _read_matrix_market(file: File, header: matrix_market.Header, dtype: DType) -> Block:
    path = file.unchanged_path()
    require(header.entries * header.dtype.itemsize, f"Reading {path}", "Use a larger machine.")
    if header.dense:
        return build.from_dense(matrix_market.read_array(path, header), dtype)
    coords, values = matrix_market.read_coordinates(path, header)
    try:
        return cast(build.from_entries(coords, values, header.shape), dtype)
    except build.SumOverflowError as error:
        raise build.SumOverflowError(f"{path}: {error}") from None


class MatrixMarket(Node):
    op = "read"

    def __init__(
        self, file: File, header: matrix_market.Header, dtype: DType, chunking: Chunking
    ) -> None:
        super().__init__(header.shape, dtype)
        self.file, self.header, self.chunking = file, header, chunking

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        shape, order, entries = self.shape, tuple(range(len(self.shape))), self.header.entries
        source = call("read", _read_matrix_market, self.file, self.header, self.dtype)
        part = estimated(source, shape, order, self.dtype, entries, None, entries * _PARSING_BYTES)
        whole = Grid(shape, self.dtype, uncut(shape), {(0,) * len(shape): part}, basis="at most")
        whole.expected_row_length = max(entries / max(math.prod(shape[:-1]), 1), 1)
        return whole if self.chunking.is_automatic else recut(whole, self.chunking, machine)


def open_npy(path: str, dtype: DType | None, chunks: Chunks) -> Node:
    file = File.at(path)
    header = npy.read_header(file.path)
    chunking = parse_chunks(chunks, within_limits(header.shape))
    return Npy(file, header, value_dtype(header.dtype) if dtype is None else dtype, chunking)


def _read_npy(file: File, header: npy.Header, dtype: DType, box: Box) -> Block:
    cells = npy.map_values(file.unchanged_path(), header)[box_slices(box)]
    return build.unshared(build.from_dense(cells, dtype), [cells])


class Npy(Node):
    op = "read"

    def __init__(self, file: File, header: npy.Header, dtype: DType, chunking: Chunking) -> None:
        super().__init__(header.shape, dtype)
        self.file, self.header, self.chunking = file, header, chunking

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        shape, dtype = self.shape, self.dtype
        order = tuple(range(len(shape)))[:: -1 if self.header.fortran_order else 1]

        def sample() -> Sample:
            everywhere = np.broadcast_to(whole_box(shape), (POINTS, len(shape), 2))
            return Sample(evenly_inside(everywhere), np.ones(POINTS))

        cuts = self.chunking.cuts(math.prod(shape) * dtype.itemsize, order, sample, machine)
        parts = {}
        for index in np.ndindex(*(len(own) - 1 for own in cuts)) if math.prod(shape) else ():
            box = cell_box(cuts, index)
            source, sizes = (
                call("read", _read_npy, self.file, self.header, dtype, box),
                box_shape(box),
            )
            parts[index] = estimated(source, sizes, order, dtype, math.prod(sizes))
        return Grid(shape, dtype, cuts, parts, basis="at most")
