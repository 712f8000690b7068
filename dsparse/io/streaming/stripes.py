"""Read a matrix in HDF5 or Zarr: in stripes if it is CSR or CSC, and in slabs if it is dense."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dsparse.common.arguments import as_shape
from dsparse.common.blame import blaming
from dsparse.common.fill_values import FillValue, as_fill, dtype_with_fill, refuse_fill_value
from dsparse.io.common.casting import checked_cast
from dsparse.io.common.containers import Container, vector
from dsparse.model.grid import Grid, Index, all_cells, cell_box, slab_cuts
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import Part, estimated_part, new_task
from dsparse.model.statistics import Statistics
from dsparse.nodes.exchange.rechunk import with_requested_chunks
from dsparse.plan.chunks import Chunking, Chunks, block_count, parse_chunks
from dsparse_blocks.core import build
from dsparse_blocks.core.block import Block, Box, box_shape, box_slices, slab_shape
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape, value_dtype
from dsparse_blocks.core.memory import require

# Planning reads at most this many evenly spaced pointers, and cuts stripes only at those.
_MAX_MARKS = 1 << 16


class Header(NamedTuple):
    layout: str  # "csr", "csc" or "dense"
    shape: Shape
    dtype: DType
    stored: int  # the number of values in the file


def compressed_header(group: Any, key: str, layout: str, sizes: Any) -> Header:
    """Checks that the group's `data`, `indices` and `indptr` fit each other and the shape."""
    if len(shape := as_shape(sizes)) != 2:
        raise ValueError(f"{key} gives its shape as {shape}, which is not a matrix's")
    data = vector(group, "data", "biufc")
    (pointers,), (indices,) = (vector(group, name, "iu").shape for name in ("indptr", "indices"))
    if pointers != shape[layout == "csc"] + 1 or (indices,) != data.shape:
        raise ValueError(
            f"{key} is {layout} of shape {shape}, but has {pointers:,} pointers, {indices:,} "
            f"indices and {data.shape[0]:,} values"
        )
    first, last = (int(group["indptr"][place]) for place in (0, pointers - 1))
    if (first, last) != (0, indices):
        raise ValueError(f"{key} has {indices:,} values, but its indptr runs {first} to {last}")
    return Header(layout, shape, data.dtype, indices)


# Given the root group and a key, a format's function returns the dense array or the group there.
Finder = Callable[[Any, str], tuple[Any, Header]]


class Matrix(NamedTuple):
    container: Container
    find: Finder
    key: str
    header: Header

    @staticmethod
    def at(container: Container, find: Finder, key: str) -> "Matrix":
        with container.root() as root:
            return Matrix(container, find, key, find(root, key)[1])

    @contextmanager
    def opened(self) -> Iterator[Any]:
        with self.container.root() as root:
            member, header = self.find(root, self.key)
            if header != self.header:
                raise ValueError("it has changed since dsparse.read() opened it")
            yield member

    def pointers(self, member: Any, lines: slice) -> Array:
        indptr = np.asarray(member["indptr"][lines]).astype(INT64)
        if (np.diff(indptr, prepend=0, append=self.header.stored) < 0).any():
            raise ValueError(f"the indptr of {self.key} must rise from 0 to its count of values")
        return indptr


def _read_slab(matrix: Matrix, box: Box, dtype: DType) -> Block:
    what = f"A block of {matrix.container.path}"
    require(math.prod(box_shape(box)) * matrix.header.dtype.itemsize, what)
    with matrix.opened() as member:
        return build.from_dense(checked_cast(np.asarray(member[box_slices(box)]), dtype), dtype)


def _read_stripe(matrix: Matrix, start: int, stop: int, dtype: DType, fill: Array | None) -> Block:
    """Rows of a csr matrix, or columns of a csc one as rows."""
    header, what = matrix.header, f"A block of {matrix.container.path}"
    require((stop - start) * INT64.itemsize, what)
    with matrix.opened() as member:
        indptr = matrix.pointers(member, slice(start, stop + 1))
        run = slice(int(indptr[0]), int(indptr[-1]))
        require((run.stop - run.start) * (header.dtype.itemsize + INT64.itemsize), what)
        width = header.shape[header.layout == "csr"]
        name = f"{matrix.key}/indices, from position {run.start},"
        indices = build.check_range(member["indices"][run], width, name)
        values = checked_cast(member["data"][run], dtype)
        shape = stop - start, width
        listing = build.list_compressed(shape, (0, 1), indptr - run.start, indices, values)
        return build.from_listing(listing, fill)


class StoredMatrix(Node):
    op = "read"

    def __init__(
        self, matrix: Matrix, dtype: DType, chunking: Chunking, fill: Array | None
    ) -> None:
        super().__init__(chunking.shape, dtype)
        self.matrix, self.chunking, self.fill = matrix, chunking, fill

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        layout = self.matrix.header.layout
        grid = self._slabs(machine) if layout == "dense" else self._stripes(machine)
        grid = grid.transpose((1, 0)) if layout == "csc" else grid
        return with_requested_chunks(grid, self.chunking, machine)

    def _slabs(self, machine: Machine) -> Grid:
        shape, dtype, cells = self.shape, self.dtype, self.matrix.header.stored
        count = block_count(cells * max(dtype.itemsize, self.matrix.header.dtype.itemsize), machine)
        cuts, parts = slab_cuts(shape, slab_shape(shape, math.ceil(cells / count))), {}
        for index in all_cells(cuts) if cells else ():
            box, order = cell_box(cuts, index), tuple(range(len(shape)))
            source = new_task("read", _read_slab, self.matrix, box, dtype)
            sizes = box_shape(box)
            parts[index] = estimated_part(source, sizes, order, dtype, math.prod(sizes))
        return Grid(shape, dtype, cuts, parts, Statistics("at most"))

    @cached_property
    def _marks(self) -> tuple[Array, Array]:
        """Evenly spaced rows (columns for CSC) and the end, and how many values precede each."""
        header = self.matrix.header
        lines = header.shape[header.layout == "csc"]
        step = -(-lines // _MAX_MARKS)
        with self.matrix.opened() as member:
            before = self.matrix.pointers(member, slice(0, lines, step))
        return np.append(np.arange(0, lines, step), lines), np.append(before, header.stored)

    def _stripes(self, machine: Machine) -> Grid:
        header, dtype, fill = self.matrix.header, self.dtype, self.fill
        lines, width = header.shape[:: -1 if header.layout == "csc" else 1]
        marks, before = np.array([0, lines]), np.array([0, header.stored])
        entry_bytes = dtype.itemsize + 4
        count = int(block_count(float(header.stored) * entry_bytes + 8.0 * lines, machine))
        if count > 1 and lines:
            marks, before = self._marks
            cost = before * float(entry_bytes) + 8.0 * marks
            kept = np.unique(np.searchsorted(cost, np.linspace(0, cost[-1], count + 1)))
            marks, before = marks[kept], before[kept]
        cuts = tuple(marks.tolist())
        parts: dict[Index, Part] = {}
        for at, entries in enumerate(np.diff(before).tolist()):
            start, stop = cuts[at : at + 2]
            if header.stored or fill is not None:
                source = new_task("read", _read_stripe, self.matrix, start, stop, dtype, fill)
                sizes, scratch = (stop - start, width), entries * entry_bytes
                parts[at, 0] = estimated_part(source, sizes, (0, 1), dtype, entries, None, scratch)
        statistics = Statistics("at most", max(header.stored / max(lines, 1), 1)).with_fill(fill)
        return Grid((lines, width), dtype, (cuts, (0, width)), parts, statistics)


def open_matrix(matrix: Matrix, dtype: DType | None, chunks: Chunks, fill_value: FillValue) -> Node:
    header, path = matrix.header, matrix.container.path
    if dtype is None:
        with blaming(path):
            dtype = dtype_with_fill(value_dtype(header.dtype), None, fill_value)
    if header.layout == "dense":
        refuse_fill_value(fill_value, f"the dense matrix {matrix.key!r} in {path}")
    chunking, fill = parse_chunks(chunks, header.shape), as_fill(fill_value, dtype, header.shape)
    return StoredMatrix(matrix, dtype, chunking, fill)
