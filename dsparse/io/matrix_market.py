"""Read the entries of a Matrix Market file.

SciPy's reader stops at the first character that it cannot use, so `1,5` becomes 1 and extra
columns vanish. Here a line is read whole or refused with a ValueError that names it.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from dsparse.arguments import within_limits
from dsparse.io.files import File
from dsparse.io.matrix_market_header import Header, parse_header, read_header
from dsparse.io.text import line_error, open_text
from dsparse.io.text_columns import Array, BadRow, line_of_row, read_columns
from dsparse.ops.rechunk import recut
from dsparse.plan.chunks import Chunking, Chunks, parse_chunks
from dsparse.plan.grid import Grid, uncut
from dsparse.plan.machine import Machine
from dsparse.plan.node import Node
from dsparse.plan.part import call, estimated
from dsparse_blocks import build
from dsparse_blocks.block import Block
from dsparse_blocks.dtypes import DType
from dsparse_blocks.export import cast
from dsparse_blocks.memory import require

__all__ = ["Header", "read_array", "read_coordinates", "read_header"]


def read_coordinates(path: str, header: Header) -> tuple[tuple[Array, ...], Array]:
    """The 0-based, range-checked coordinates and the values of a coordinate file.

    Symmetries are mirrored. Entries are in no order, and duplicates and zeros are left in.
    """
    if header.dense:
        raise ValueError(f"{path} is in array format; use read_array")
    with _naming_lines(path):
        *coords, values = _read_stored(path, header)
        if header.symmetry == "general":
            return tuple(coords), values
        return _mirror_coordinates(coords[0], coords[1], values, header.symmetry)


def read_array(path: str, header: Header) -> Array:
    """The values of an array file, with symmetries mirrored, in Fortran order."""
    if not header.dense:
        raise ValueError(f"{path} is in coordinate format; use read_coordinates")
    with _naming_lines(path):
        (values,) = _read_stored(path, header)
        if header.symmetry == "general":
            return values.reshape(header.shape, order="F")
        mirrored = _mirror_values(values, header.symmetry)
    # The lower triangle by columns is the upper triangle of the transpose by rows.
    upper = ~np.tri(header.shape[0], k=0 if header.symmetry == "skew-symmetric" else -1, dtype=bool)
    matrix = np.zeros(header.shape, header.dtype, order="F")
    matrix[upper] = mirrored
    matrix.T[upper] = values
    return matrix


@contextmanager
def _naming_lines(path: str) -> Iterator[None]:
    try:
        yield
    except BadRow as bad:
        with open_text(path) as text:
            _, header_lines = parse_header(path, text)
            line = header_lines + line_of_row(text, bad.row)
        raise line_error(path, line, bad.cause) from None


def _read_stored(path: str, header: Header) -> list[Array]:
    """An array for each coordinate in the file and one for the values, in the file's order."""
    axes = () if header.dense else header.shape
    index_dtype = np.dtype(np.int32 if max(header.shape) < 2**31 else np.int64)
    # Arrays grow with what is read, since a compressed file's count can be far too high.
    arrays = [np.empty(0, dtype) for dtype in [index_dtype] * len(axes) + [header.dtype]]
    count = 0
    with open_text(path) as text:
        declared, line = parse_header(path, text)
        if declared != header:
            raise line_error(path, line, "the file has changed since its header was read")
        for batch in read_columns(text, header.columns):
            end = count + len(batch[0])
            if end > header.stored:
                cause = f"there are more entries than the {header.stored} that the header declares"
                raise BadRow(header.stored, cause)
            if end > len(arrays[0]):
                for array in arrays:
                    array.resize(min(2 * end, header.stored), refcheck=False)
            for axis, length in enumerate(axes):
                _check_range(batch[axis], length, header.columns[axis].name, count)
                np.subtract(batch[axis], 1, out=arrays[axis][count:end], casting="unsafe")
            arrays[-1][count:end] = _values(batch[len(axes) :])
            count = end
    if count < header.stored:
        cause = f"the file ends after {count} of the {header.stored} entries that it declares"
        raise BadRow(count, cause)
    return arrays


def _check_range(indices: Array, length: int, name: str, first_row: int) -> None:
    if len(indices) and (indices.min() < 1 or indices.max() > length):
        row = int(((indices < 1) | (indices > length)).argmax())
        raise BadRow(first_row + row, f"the {name} {indices[row]} is outside 1 to {length}")


def _values(parts: list[Array]) -> Any:
    if len(parts) == 2:
        # real + 1j * imaginary would turn an infinite part into NaN.
        return np.column_stack(parts).view(np.complex128)[:, 0]
    return parts[0] if parts else 1


def _mirror_coordinates(
    rows: Array, columns: Array, values: Array, symmetry: str
) -> tuple[tuple[Array, ...], Array]:
    off_diagonal = rows != columns
    if symmetry == "skew-symmetric":
        _refuse_any(~off_diagonal & (values != 0), "a skew-symmetric matrix has a zero diagonal")
    _check_one_side(rows, columns, symmetry)
    coords = (
        np.concatenate([rows, columns[off_diagonal]]),
        np.concatenate([columns, rows[off_diagonal]]),
    )
    return coords, np.concatenate([values, _mirror_values(values, symmetry)[off_diagonal]])


def _mirror_values(values: Array, symmetry: str) -> Array:
    if symmetry != "skew-symmetric":
        return values.conj() if symmetry == "hermitian" else values
    if values.dtype.kind == "i":
        lowest = np.iinfo(values.dtype).min
        _refuse_any(values == lowest, f"the mirror image of {lowest} does not fit {values.dtype}")
    return -values


def _check_one_side(rows: Array, columns: Array, symmetry: str) -> None:
    """Refuse a cell given on both sides of the diagonal, which mirroring would count twice."""
    above = rows < columns
    if not (above.any() and (rows > columns).any()):
        return
    low, high = np.minimum(rows, columns), np.maximum(rows, columns)
    order = np.lexsort((low, high))
    earlier, later = order[:-1], order[1:]
    same_cell = (low[earlier] == low[later]) & (high[earlier] == high[later])
    repeats = later[same_cell & (above[earlier] != above[later])]
    if len(repeats):
        row = int(repeats.min())
        i, j = rows[row] + 1, columns[row] + 1
        raise BadRow(
            row,
            f"both ({j}, {i}) and ({i}, {j}) are given, but a {symmetry} file stores only one; "
            "if it holds the whole matrix, its banner should say general",
        )


def _refuse_any(faulty: Array, cause: str) -> None:
    if faulty.any():
        raise BadRow(int(faulty.argmax()), cause)


_PARSING_BYTES = 48


def open_tensor(
    path: str, *, dtype: DType | None, chunks: Chunks, storage_options: Mapping[str, Any] | None
) -> Node:
    file = File.at(path)
    header = read_header(file.path)
    chunking = parse_chunks(chunks, within_limits(header.shape))
    return MatrixMarket(file, header, header.dtype if dtype is None else dtype, chunking)


def _read_matrix_market(file: File, header: Header, dtype: DType) -> Block:
    path = file.path
    require(header.entries * header.dtype.itemsize, f"Reading {path}", "Use a larger machine.")
    if header.dense:
        return build.from_dense(read_array(path, header), dtype)
    coords, values = read_coordinates(path, header)
    try:
        return cast(build.from_entries(coords, values, header.shape), dtype)
    except build.SumOverflowError as error:
        raise build.SumOverflowError(f"{path}: {error}") from None


class MatrixMarket(Node):
    op = "read"

    def __init__(self, file: File, header: Header, dtype: DType, chunking: Chunking) -> None:
        super().__init__(header.shape, dtype)
        self.file, self.header, self.chunking = file, header, chunking

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        shape, order, entries = self.shape, tuple(range(len(self.shape))), self.header.entries
        source = call("read", _read_matrix_market, self.file, self.header, self.dtype)
        part = estimated(source, shape, order, self.dtype, entries, None, entries * _PARSING_BYTES)
        whole = Grid(shape, self.dtype, uncut(shape), {(0,) * len(shape): part}, basis="at most")
        whole.expected_row_length = max(entries / max(math.prod(shape[:-1]), 1), 1)
        return whole if self.chunking.is_automatic else recut(whole, self.chunking, machine)
