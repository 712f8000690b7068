"""NumPy's .npy files. Nothing is ever unpickled."""

import math
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from dsparse.common.arguments import within_limits
from dsparse.common.blame import blaming
from dsparse.io.access.files import File
from dsparse.io.atomic.drafts import new_file
from dsparse.io.common.casting import checked_cast
from dsparse.io.streaming.pieces import Pieces, dense_of
from dsparse.model.grid import Cuts, Grid, all_cells, cell_box, even_sample, slab_cuts
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import estimated_part, new_task
from dsparse.model.statistics import Statistics
from dsparse.nodes.exchange.rechunk import with_requested_chunks
from dsparse.plan.chunks import Chunks, block_count, parse_chunks
from dsparse_blocks.core import build
from dsparse_blocks.core.block import Block, Box, box_shape, box_slices, slab_shape
from dsparse_blocks.core.dtypes import Array, DType, Shape, value_dtype
from dsparse_blocks.core.memory import aligned


class Header(NamedTuple):
    shape: Shape
    fortran_order: bool
    dtype: DType
    encoded: bytes  # all of the file before its first value

    @property
    def offset(self) -> int:
        return len(self.encoded)

    def begins(self, file: IO[bytes]) -> bool:
        """Whether a file that has just been opened still has this header.

        Tasks compare bytes, as NumPy parses with `ast`, which in CPython 3.11 is not thread-safe.
        """
        return file.read(self.offset) == self.encoded

    @property
    def stored_shape(self) -> Shape:
        return self.shape[::-1] if self.fortran_order else self.shape


def read_header(file: IO[bytes], name: str, size: int, kinds: str = "biufc") -> Header:
    """The header of an open file of `size` bytes. The file is left at its first value."""
    try:
        is_v1 = npy_format.read_magic(file) == (1, 0)
        parse = npy_format.read_array_header_1_0 if is_v1 else npy_format.read_array_header_2_0
        fields, offset = parse(file), file.tell()
        file.seek(0)
        header = Header(*fields, file.read(offset))
    except Exception as error:  # NumPy passes on whatever Python's parser raises
        if getattr(error, "errno", None):
            raise
        raise ValueError(f"{name} is not a readable .npy file: {error}") from error
    if header.dtype.kind not in kinds:
        unpickled = "; nothing is ever unpickled" * header.dtype.hasobject
        raise TypeError(f"{name} holds dtype {header.dtype}, where numbers are needed{unpickled}")
    needed, actual = math.prod(header.shape) * header.dtype.itemsize, size - header.offset
    if min(header.shape, default=0) < 0 or needed != actual:
        fault = "is cut short" if needed > actual else "has more than one array, or a wrong header"
        raise ValueError(
            f"{name} {fault}: shape {header.shape} of {header.dtype} takes {needed:,} bytes, and "
            f"{actual:,} follow the header"
        )
    return header


def write_header(file: IO[bytes], shape: Shape, dtype: DType) -> None:
    fields = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(file, fields)


def open_tensor(
    path: str, *, dtype: DType | None, chunks: Chunks, storage_options: Mapping[str, Any] | None
) -> Node:
    file = File.at(path, storage_options)
    with file.open() as opened:
        header = read_header(opened, file.path, file.size)
    return Npy(file, header, value_dtype(header.dtype) if dtype is None else dtype, chunks)


def _read(file: File, header: Header, dtype: DType, box: Box) -> Block:
    """Read the cells of `box`. At a URL they must be contiguous in the file."""
    order: Any = "F" if header.fortran_order else "C"
    with file.open() as opened:
        if not header.begins(opened):
            raise file.changed()
        if not _is_run(box[::-1] if header.fortran_order else box, header.stored_shape):
            mapped = np.memmap(opened, header.dtype, "r", header.offset, (math.prod(header.shape),))
            cells = np.asarray(mapped).reshape(header.shape, order=order)[box_slices(box)]
            return build.copy_shared(_block(cells, dtype, file), [cells])
        # Reading a run costs less than faulting in its pages and then copying them.
        corner = [low for low, _ in box]
        first = np.ravel_multi_index(corner, header.shape, order=order) if box else 0
        opened.seek(header.offset + int(first) * header.dtype.itemsize)
        content = aligned(math.prod(box_shape(box)) * header.dtype.itemsize, "u1", "A block")
        if opened.readinto(content.data) < len(content):
            raise file.changed()
    return _block(content.view(header.dtype).reshape(box_shape(box), order=order), dtype, file)


def _is_run(box: Box, shape: Shape) -> bool:
    """Whether the box's cells follow one another in C order."""
    sizes = box_shape(box)
    return slab_shape(shape, math.prod(sizes)) == sizes


def _block(cells: Array, dtype: DType, file: File) -> Block:
    with blaming(file.path):
        return build.from_dense(checked_cast(cells, dtype), dtype)


class Npy(Node):
    op = "read"

    def __init__(self, file: File, header: Header, dtype: DType, chunks: Chunks) -> None:
        super().__init__(within_limits(header.shape), dtype)
        self.file, self.header, self.chunking = file, header, parse_chunks(chunks, header.shape)

    def _cuts(self, order: tuple[int, ...], machine: Machine) -> Cuts:
        shape, nbytes = self.shape, math.prod(self.shape) * self.dtype.itemsize
        if self.file.place.is_local:
            return self.chunking.cuts(nbytes, order, lambda: even_sample(shape), machine)
        stored = self.header.stored_shape
        block_cells = math.prod(shape) / block_count(nbytes, machine)
        runs = slab_cuts(stored, slab_shape(stored, block_cells))
        return runs[::-1] if self.header.fortran_order else runs

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        shape, dtype = self.shape, self.dtype
        order = tuple(range(len(shape)))[:: -1 if self.header.fortran_order else 1]
        cuts, parts = self._cuts(order, machine), {}
        for index in all_cells(cuts) if math.prod(shape) else ():
            box = cell_box(cuts, index)
            source = new_task("read", _read, self.file, self.header, dtype, box)
            sizes = box_shape(box)
            parts[index] = estimated_part(source, sizes, order, dtype, math.prod(sizes))
        grid = Grid(shape, dtype, cuts, parts, Statistics("at most"))
        if self.file.place.is_local:
            return grid
        return with_requested_chunks(grid, self.chunking, machine)


def _cells(block: Block, box: Box) -> Array:
    return dense_of(block).reshape(-1)


def write_tensor(
    node: Node, path: str, *, overwrite: bool, storage_options: Mapping[str, Any] | None
) -> None:
    with new_file(path, overwrite, storage_options) as file, Pieces(node, file) as pieces:
        pieces.require_disk(math.prod(node.shape) * node.dtype.itemsize)
        write_header(file, node.shape, node.dtype)
        for cells in pieces.map(_cells, pieces.dense_boxes(as_text=False)):
            file.write(cells.view(np.uint8).data)
