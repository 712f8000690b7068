"""Read Matrix Market files.

SciPy's reader stops at the first character that it cannot use, so `1,5` becomes 1 and extra
columns vanish. Here a line is read whole or refused with a ValueError that names it.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dsparse.common.fill_values import FillValue, refuse_fill_value
from dsparse.io.common.entries import BATCH_BYTES, Entries, Outline, Reader, Span
from dsparse.io.common.options import with_chunks
from dsparse.io.formats.matrix_market.header import Header, read_header
from dsparse.io.streaming.partitioning import repeated_cell
from dsparse.io.streaming.shuffle import Shuffled, reversed_axes
from dsparse.io.text.batches import BadLine, Batch, Text
from dsparse.io.text.columns import Syntax, find_rows, read_cells, read_numbers, split_lines
from dsparse.io.text.numbers import BadRow, Column, check_range, parsed_dtype, refuse_any
from dsparse.io.text.scan import byte_spans, rows_at
from dsparse.model.node import Node
from dsparse.model.sample import Sample
from dsparse.nodes.arrays.reshape import reshaped
from dsparse.plan.chunks import Chunks
from dsparse_blocks.core.dtypes import INT64, Array, DType, index_dtype
from dsparse_blocks.core.survey import strata

_STORED, _MIRRORED = range(2)

# The planner's sample of entries is `_PROBE_BYTES` of lines at each of `_PROBES` offsets.
_PROBES, _PROBE_BYTES = 128, 256


def open_tensor(
    path: str,
    *,
    dtype: DType | None,
    chunks: Chunks,
    storage_options: Mapping[str, Any] | None,
    fill_value: FillValue = 0,
    key: str | None = None,
) -> Node:
    return open_text(Text.at(path, storage_options, key), dtype, chunks, fill_value)


def open_text(whole: Text, dtype: DType | None, chunks: Chunks, fill_value: FillValue) -> Node:
    header, text = read_header(whole)
    if header.dense:
        refuse_fill_value(fill_value, f"{text.path}, in the array layout,")
    parsed = parsed_dtype(header.dtype, dtype)
    if parsed.kind == "u" and header.symmetry == "skew-symmetric":
        parsed = header.dtype
    # An array runs down its columns, so it is read as the rows of its transpose.
    shape = header.shape[::-1] if header.dense else header.shape
    reader = _Reader(text.path, shape, parsed, "sum", text, whole.start, header)
    make = reversed_axes if header.dense else Shuffled
    if not header.is_column_vector:
        return make(reader, _Outline(reader), dtype, chunks, fill_value)
    column = make(reader, _Outline(reader), dtype, "auto", fill_value)
    return with_chunks(reshaped(column, header.shape[:1]), chunks)


@dataclass(frozen=True)
class _Reader(Reader):
    text: Text
    header_start: int
    header: Header

    @property
    def needs_position(self) -> bool:
        return self.header.dense

    @cached_property
    def _syntax(self) -> Syntax:
        return Syntax(tuple(column.name for column in self.header.columns), "%")

    @cached_property
    def _columns(self) -> tuple[Column, ...]:
        columns = self.header.columns
        if self.dtype == self.header.dtype:
            return columns
        return (*columns[:-1], Column("value", self.dtype))

    def read(self, span: Span, batch_bytes: int) -> Iterator[Entries]:
        if span.start == self.text.start:
            whole = replace(self.text, start=self.header_start)
            if read_header(whole) != (self.header, self.text):
                raise self.text.file.changed()
        for _, entries in self._batches(span, batch_bytes):
            yield from entries

    def count(self, span: Span, batch_bytes: int) -> int:
        batches = self.text.batches(span.start, span.stop, batch_bytes)
        return sum(int(find_rows(split_lines(batch.data), "%").sum()) for batch in batches)

    def _batches(self, span: Span, size: int) -> Iterator[tuple[Batch, list[Entries]]]:
        first = span.first

        def parse(batch: Batch) -> list[Entries]:
            return self.parse(batch.data, first)

        for batch, entries in self.text.parse(span.start, span.stop, size, parse):
            first = None if first is None else first + entries[0].records
            yield batch, entries

    def parse(self, data: bytes, first: int | None) -> list[Entries]:
        """The entries that are stored, then any mirror images."""
        try:
            return self._entries(read_numbers(data, self._syntax, self._columns), first)
        except BadRow as bad:
            raise BadLine(self._line(data, bad.row), bad.cause) from None

    def _line(self, data: bytes, row: int) -> int:
        return int(read_cells(data, self._syntax).lines[row])

    def _entries(self, fields: list[Array], first: int | None) -> list[Entries]:
        header, count = self.header, len(fields[0])
        if first is not None and first + count > header.stored:
            cause = f"there are more entries than the {header.stored} that the header declares"
            raise BadRow(max(header.stored - first, 0), cause)
        axes = 0 if header.dense else len(self.shape)
        coords, values = [], _values(fields[axes:], count)
        for axis, column, size in zip(fields[:axes], header.columns, self.shape, strict=False):
            check_range(axis, 1, size, column.name)
            out = np.empty(count, index_dtype(size))
            coords.append(np.subtract(axis, 1, out=out, casting="unsafe"))
        if header.symmetry == "skew-symmetric":
            _check_skew(coords, values)
        if header.dense:
            places = np.flatnonzero(values)
            coords, values = self._array_cells(places + (first or 0)), values[places]
        stored = Entries(coords, values, count, _STORED)
        return [stored] if header.symmetry == "general" else [stored, self._mirror(stored)]

    def _array_cells(self, places: Array) -> list[Array]:
        """The column and the row of the values at these positions in an array file."""
        if self.header.symmetry == "general":
            cells: Sequence[Array] = np.unravel_index(places, self.shape) if len(places) else ()
        else:
            side, skip = self.shape[0], self.header.symmetry == "skew-symmetric"
            starts = np.append(0, np.cumsum(np.arange(side - skip, 0, -1)))
            columns = np.searchsorted(starts, places, "right") - 1
            cells = columns, places - starts[columns] + columns + skip
        dtype = index_dtype(max(self.shape))
        return [axis.astype(dtype) for axis in cells or [places] * len(self.shape)]

    def _mirror(self, stored: Entries) -> Entries:
        rows, columns = stored.coords
        off_diagonal = rows != columns
        values = stored.values[off_diagonal]
        if self.header.symmetry != "symmetric":
            values = values.conj() if self.header.symmetry == "hermitian" else -values
        return Entries([columns[off_diagonal], rows[off_diagonal]], values, 0, _MIRRORED)

    def check(self, records: int, entries: Sequence[Entries]) -> None:
        if records != self.header.stored:
            raise self._miscounted()
        if self.header.symmetry != "general" and (cell := _given_twice(entries)):
            raise self._on_both_sides(*cell)

    def _miscounted(self) -> ValueError:
        count, last = 0, Batch(self.text.start - 1, b" ")
        for batch, entries in self._batches(Span(self.text.start, None, 0), BATCH_BYTES):
            count, last = count + entries[0].records, batch
        if count == self.header.stored:
            return self.text.file.changed()
        cause = f"the file ends after {count} of the {self.header.stored} entries that it declares"
        start = max(last.start, self.text.start)
        has_end = last.start < start and self.text.line_at(start) > self.text.line_at(start - 2)
        return self.text.error(start, len(last.data.splitlines()) - 1 - has_end, cause)

    def _on_both_sides(self, i: int, j: int) -> ValueError:
        lines: dict[tuple[int, int], tuple[int, int]] = {}
        for batch, entries in self._batches(Span(self.text.start, None), BATCH_BYTES):
            for cell in {(i, j), (j, i)} - lines.keys():
                if len(rows := rows_at(entries[0].coords, cell)):
                    lines[cell] = batch.start, self._line(batch.data, rows[0])
            if len(lines) == 2:
                i, j = max(lines, key=lines.__getitem__)
                cause = (
                    f"both ({j + 1}, {i + 1}) and ({i + 1}, {j + 1}) are given, but a "
                    f"{self.header.symmetry} file stores only one; if it holds the whole matrix, "
                    "its banner should say general"
                )
                return self.text.error(*lines[i, j], cause)
        return self.text.file.changed()


def _values(fields: Sequence[Array], count: int) -> Array:
    if len(fields) == 2:
        # real + 1j * imaginary would turn an infinite part into NaN.
        return np.column_stack(fields).view(np.complex128)[:, 0]
    return fields[0] if fields else np.ones(count)


def _check_skew(coords: Sequence[Array], values: Array) -> None:
    if coords:
        on_diagonal = (coords[0] == coords[1]) & (values != 0)
        refuse_any(on_diagonal, "a skew-symmetric matrix has a zero diagonal")
    if values.dtype.kind == "i":
        lowest = np.iinfo(values.dtype).min
        refuse_any(values == lowest, f"the mirror image of {lowest} does not fit {values.dtype}")


def _given_twice(entries: Sequence[Entries]) -> tuple[int, ...] | None:
    """A cell that is both stored and a mirror image, and so would count twice."""
    sides: list[set[bool]] = [set(), set()]
    for batch in entries:
        for is_above, compare in ((True, np.less), (False, np.greater)):
            if compare(*batch.coords).any():
                sides[batch.kind].add(is_above)
    if not sides[_STORED] & sides[_MIRRORED]:
        return None
    distinct = []
    for kind in (_STORED, _MIRRORED):
        cells = np.hstack([np.stack(batch.coords) for batch in entries if batch.kind == kind])
        cells = cells[:, np.lexsort(cells)]
        distinct.append(cells[:, np.append(True, (cells[:, 1:] != cells[:, :-1]).any(axis=0))])
    return repeated_cell(list(np.hstack(distinct)))


class _Outline(Outline):
    def __init__(self, reader: _Reader) -> None:
        self.reader = reader
        self.entries = reader.header.entries
        self.can_seek = reader.text.can_seek

    def spans(self, count: int) -> list[Span]:
        return byte_spans(self.reader.text, count)

    def sample(self) -> Sample | None:
        reader, text = self.reader, self.reader.text
        if reader.header.dense or not text.can_seek:
            return None
        probes = (strata(_PROBES) * (text.file.size - text.start)).astype(INT64) + text.start
        lines = b"".join(text.probe(probes.tolist(), _PROBE_BYTES))
        with suppress(BadLine):  # the task that reads the line reports it
            points = np.hstack([batch.coords for batch in reader.parse(lines, None)], dtype=INT64)
            return Sample(points, np.ones(points.shape[1]))
        return None
