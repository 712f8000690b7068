"""FROSTT's .tns files: on each line, the coordinates of an entry and then its value."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsparse.arguments import as_shape
from dsparse.io.drafts import new_file
from dsparse.io.options import as_base, as_duplicates, as_flag, as_sizes
from dsparse.io.pieces import Pieces
from dsparse.io.shuffle import Shuffled
from dsparse.io.text import HEAD_BYTES, Batch, Text
from dsparse.io.text_columns import Syntax, read_cells, read_numbers, read_records, split_lines
from dsparse.io.text_numbers import Column, parsed_dtype, value_column
from dsparse.io.text_scan import (
    Parsed,
    Parser,
    Scan,
    ScannedOutline,
    ScannedReader,
)
from dsparse.io.text_write import Lines, check_real, compression_of
from dsparse.plan.chunks import Chunks
from dsparse.plan.node import Node
from dsparse_blocks.dtypes import INT64, Array, DType, Shape

_COMMENTS = "#%"
_MOST_AXES = 32
_LONG_AXIS = 1000


@dataclass(frozen=True)
class _Parser(Parser):
    axis_names: tuple[str, ...]
    has_values: bool
    way_out = "; check shape= and index_base="

    @property
    def _syntax(self) -> Syntax:
        return Syntax((*self.axis_names, *["value"] * self.has_values), _COMMENTS)

    def parse(self, data: bytes, dtype: DType | None) -> Parsed:
        columns = [Column(name, INT64) for name in self.axis_names]
        fields = read_numbers(data, self._syntax, columns + [value_column(dtype)] * self.has_values)
        values = fields.pop() if self.has_values else np.ones(len(fields[0]), dtype)
        return Parsed(fields, values, len(values))

    def lines(self, data: bytes) -> Array:
        return read_cells(data, self._syntax).lines


def open_tensor(
    path: str,
    *,
    dtype: DType | None,
    chunks: Chunks,
    storage_options: Mapping[str, Any] | None,
    shape: Any = None,
    index_base: int | None = None,
    values: bool | None = None,
    duplicates: Any = "sum",
) -> Node:
    rule = as_duplicates(duplicates)
    base = None if index_base is None else as_base(index_base)
    shape = None if shape is None else as_shape(shape)
    text = Text.at(path, storage_options)
    width, place = _first_row(text, shape)
    has_values = as_flag(values, "values", default=shape is None or len(shape) != width)
    ndim = width - has_values
    if not 1 <= ndim <= _MOST_AXES:
        way_out = "; values=False reads coordinates alone" * (ndim < 1)
        raise text.error(
            *place, f"{width} field(s) cannot be 1 to {_MOST_AXES} axes and a value{way_out}"
        )
    sizes = as_sizes(shape, ndim, text.path)
    parser = _Parser(tuple(f"index of axis {axis}" for axis in range(ndim)), has_values)
    scan = Scan(text, parser, sizes, base)
    found = tuple(scan.size(axis) for axis in range(ndim))
    if values is None and shape is None and _seems_an_axis(scan, found):
        raise text.error(
            *place,
            "the last column holds large whole numbers like the one before it, so it may be "
            "coordinates; pass values=False if it is, and values=True if it holds the values",
        )
    parsed = parsed_dtype(scan.dtype, dtype)
    reader = ScannedReader(text.path, sizes or found, parsed, rule, text, parser, scan.base)
    return Shuffled(reader, ScannedOutline(scan, reader), dtype, chunks)


def _first_row(text: Text, shape: Shape | None) -> tuple[int, tuple[int, int]]:
    """Its width, and where it is."""

    def first(batch: Batch) -> tuple[int, list[str]] | None:
        return next(read_records(split_lines(batch.data), None, _COMMENTS), None)

    for batch, row in text.parse(text.start, None, HEAD_BYTES, first):
        if row:
            return len(row[1]), (batch.start, row[0])
    if shape is None:
        raise text.error(text.start, 0, "the file has no entries, so it needs shape=")
    return len(shape) + 1, (text.start, 0)


def _seems_an_axis(scan: Scan, shape: Shape) -> bool:
    """Whether the values are integers that span a long axis's range to within a hundredth."""
    ranges = [own.value_range for own in scan.seen if own.value_range]
    if scan.dtype != INT64 or not ranges or min(low for low, _ in ranges) < 1:
        return False
    high = max(high for _, high in ranges)
    return high > _LONG_AXIS and abs(high - shape[-1]) <= shape[-1] / 100


def write_tensor(
    node: Node,
    path: str,
    *,
    overwrite: bool,
    storage_options: Mapping[str, Any] | None,
    values: bool = True,
) -> None:
    has_values = as_flag(values, "values", default=True)
    check_real(node.dtype, "tns")
    if not node.shape or 0 in node.shape:
        raise ValueError(f"A tns file cannot hold shape {node.shape}; use .npy or .dsparse")
    lines = Lines(" ", 1, has_values, compression_of(path))
    with new_file(path, overwrite, storage_options) as file, Pieces(node, file) as pieces:
        reach = np.maximum.reduce([np.zeros(len(node.shape), INT64), *lines.write(pieces, file)])
        if has_values and tuple(reach.tolist()) != node.shape:
            # The format has no header, so a zero in the last cell tells any reader the shape.
            corner = [np.array([size - 1]) for size in node.shape]
            file.write(lines.encode(corner, np.zeros(1, node.dtype)))
