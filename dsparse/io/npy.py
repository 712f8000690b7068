"""NumPy's .npy files. Nothing is ever unpickled."""

import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from dsparse.arguments import within_limits
from dsparse.io.files import File
from dsparse.plan.chunks import Chunking, Chunks, parse_chunks
from dsparse.plan.grid import Grid, cell_box
from dsparse.plan.machine import Machine
from dsparse.plan.node import Node
from dsparse.plan.part import call, estimated
from dsparse.plan.sample import POINTS, Sample, evenly_inside
from dsparse_blocks import build
from dsparse_blocks.block import Block, Box, box_shape, box_slices, whole_box
from dsparse_blocks.dtypes import Array, DType, Shape, value_dtype


class Header(NamedTuple):
    shape: Shape
    fortran_order: bool
    dtype: DType
    offset: int


def read_header(path: str) -> Header:
    with open(path, "rb") as file:
        try:
            is_first = npy_format.read_magic(file) == (1, 0)
            parse = (
                npy_format.read_array_header_1_0 if is_first else npy_format.read_array_header_2_0
            )
            header = Header(*parse(file), file.tell())
        except Exception as error:  # NumPy passes on whatever Python's own parser raises
            raise ValueError(f"{path} is not a readable .npy file: {error}") from error
    if header.dtype.kind not in "biufc":
        raise TypeError(f"{path} holds dtype {header.dtype}, where numbers are needed")
    needed, held = math.prod(header.shape) * header.dtype.itemsize, os.path.getsize(path)
    if min(header.shape, default=0) < 0 or needed > held - header.offset:
        raise ValueError(
            f"{path} is cut short: shape {header.shape} of {header.dtype} takes {needed:,} "
            f"bytes, and {held - header.offset:,} follow the header"
        )
    return header


def map_values(path: str, header: Header) -> Array:
    if read_header(path) != header:
        raise ValueError(f"{path} has changed since its header was read")
    mapped = np.memmap(path, header.dtype, "r", header.offset, (math.prod(header.shape),))
    return np.asarray(mapped).reshape(header.shape, order="F" if header.fortran_order else "C")


def open_tensor(
    path: str, *, dtype: DType | None, chunks: Chunks, storage_options: Mapping[str, Any] | None
) -> Node:
    file = File.at(path)
    header = read_header(file.path)
    chunking = parse_chunks(chunks, within_limits(header.shape))
    return Npy(file, header, value_dtype(header.dtype) if dtype is None else dtype, chunking)


def _read_npy(file: File, header: Header, dtype: DType, box: Box) -> Block:
    cells = map_values(file.path, header)[box_slices(box)]
    return build.unshared(build.from_dense(cells, dtype), [cells])


class Npy(Node):
    op = "read"

    def __init__(self, file: File, header: Header, dtype: DType, chunking: Chunking) -> None:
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
