"""A batch of lines as columns. A line is read whole, or refused.

What `regular.py` cannot take is split with Arrow's string functions, and only a batch with
irregular quotes goes through Python's `csv`.
"""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsparse.io.text.batches import BadLine, OpenQuote, decode, excerpt
from dsparse.io.text.numbers import Column, to_numbers
from dsparse.io.text.regular import read_csv, regular_numbers
from dsparse_blocks.core.dtypes import INT64, Array

# What a spreadsheet leaves in a cell that it could not work out. It is bad data, not a comment.
_SPREADSHEET_ERROR = r"^#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)"
_REMARK = r"^([-+\d.eE,;| \t]*\d)[ \t]+#.*$"


@dataclass(frozen=True)
class Syntax:
    names: tuple[str, ...]  # of the fields in a row, for messages
    comments: str  # the characters that start one
    delimiter: str | None = None  # None for runs of white space
    has_quotes: bool = False
    padding: int = 0  # the empty fields that usually follow the last; any number may
    way_out: str = ""  # ends the message about a row of another width


class Cells(NamedTuple):
    columns: list[pa.Array]
    lines: Array  # of the batch, for each row

    def without(self, dropped: pa.Array) -> "Cells":
        kept = ~np.asarray(dropped)
        if kept.all():
            return self
        return Cells([column.filter(kept) for column in self.columns], self.lines[kept])


def read_numbers(data: bytes, syntax: Syntax, columns: Sequence[Column]) -> list[Array]:
    """An array for each field of lines that hold only numbers."""
    regular = regular_numbers(data, len(columns), syntax.delimiter, dict(enumerate(columns)))
    if regular is not None:
        return regular
    cells = read_cells(data, syntax).columns
    return [to_numbers(own, column) for own, column in zip(cells, columns, strict=True)]


def split_lines(data: bytes) -> pa.Array:
    text = decode(data)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = pc.split_pattern(pa.array([text.removesuffix("\n")]), "\n").flatten()
    # Files that were joined have a byte-order mark within, and old ones end in Ctrl-Z.
    return pc.utf8_trim(lines, "\ufeff\x1a") if "\ufeff" in text or "\x1a" in text else lines


def find_comments(lines: pa.Array, marks: str) -> Array:
    """Which lines are comments."""
    trimmed, found = pc.utf8_ltrim_whitespace(lines), np.zeros(len(lines), bool)
    for mark in marks:
        found |= np.asarray(pc.starts_with(trimmed, mark))
    if found.any():
        found &= ~np.asarray(pc.match_substring_regex(trimmed, _SPREADSHEET_ERROR))
    return found


def find_rows(lines: pa.Array, marks: str) -> Array:
    is_blank = np.asarray(pc.equal(pc.utf8_trim_whitespace(lines), ""))
    return np.asarray(~(is_blank | find_comments(lines, marks)))


def without_remarks(lines: pa.Array, marks: str) -> pa.Array:
    """The lines less any `# comment` that follows numbers alone."""
    if "#" in marks and pc.any(pc.match_substring(lines, "#")).as_py():
        return pc.replace_substring_regex(lines, _REMARK, r"\1")
    return lines


def read_cells(data: bytes, syntax: Syntax) -> Cells:
    """The trimmed text of each field of each row."""
    lines, delimiter, width = split_lines(data), syntax.delimiter, len(syntax.names)
    is_row = find_rows(lines, syntax.comments)
    places = np.flatnonzero(is_row)
    rows = without_remarks(lines.filter(is_row), syntax.comments)
    if syntax.has_quotes and b'"' in data:
        if columns := _regular_quoted(rows, syntax):
            return _without_empty_rows(Cells(columns, places))
        records = list(read_records(lines, delimiter, syntax.comments))
        places = np.array([line for line, _ in records], INT64)
        fields = pa.array([cells for _, cells in records], pa.list_(pa.string()))
    elif delimiter:
        fields = pc.split_pattern(rows, delimiter)
    else:
        fields = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(rows))

    cells, offsets = pc.utf8_trim_whitespace(fields.flatten()), np.asarray(fields.offsets)
    before = np.append(0, np.cumsum(np.asarray(pc.not_equal(cells, ""))))  # non-empty cells
    starts, stops = offsets[:-1], offsets[1:]
    is_empty = before[starts] == before[stops]
    starts, stops, places = starts[~is_empty], stops[~is_empty], places[~is_empty]
    misfits = (stops - starts < width) | (before[np.minimum(starts + width, stops)] < before[stops])
    if misfits.any():
        row = int(misfits.argmax())
        expected = f"expected {width} field(s) ({', '.join(syntax.names[:12])})"
        found = f"not {stops[row] - starts[row]}: {excerpt(lines[places[row]].as_py().strip())}"
        raise BadLine(int(places[row]), f"{expected}, {found}{syntax.way_out}")
    return Cells([cells.take(starts + place) for place in range(width)], places)


def _without_empty_rows(cells: Cells) -> Cells:
    is_empty = np.logical_and.reduce([np.asarray(pc.equal(own, "")) for own in cells.columns])
    return cells.without(is_empty)


def _regular_quoted(rows: pa.Array, syntax: Syntax) -> list[pa.Array] | None:
    """The columns, if each row is one line of the right width whose quotes enclose whole fields."""
    delimiter, width = syntax.delimiter or " ", len(syntax.names)
    mark = rf"\x{ord(delimiter):02x}"
    field = rf'("([^"]|"")*"|[^"{mark}]*)' if syntax.delimiter else r'("([^"]|"")*"|[^"\pC\pZ]+)'
    if not pc.all(pc.match_substring_regex(rows, rf"^{field}({mark}{field})*$")).as_py():
        return None
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\n")[0]
    types = dict.fromkeys(range(width), np.dtype(str))
    table = read_csv(joined.as_buffer().to_pybytes() + b"\n", width, delimiter, types, True)
    if table is None or len(table) != len(rows):
        return None
    return [pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns]


def read_records(
    lines: pa.Array, delimiter: str | None, comments: str
) -> Iterator[tuple[int, list[str]]]:
    """The first line and the trimmed cells of each row that is not empty. Quotes are heeded."""
    is_comment, plain = find_comments(lines, comments), lines.to_pylist()
    bare = without_remarks(lines, comments).to_pylist()
    first = taken = 0

    def feed() -> Iterator[str]:
        nonlocal taken
        while taken < len(plain):
            taken += 1
            line = bare[first] if taken == first + 1 else plain[taken - 1]
            if not delimiter:  # a line that continues a row starts inside quotes
                parts, outside = line.split('"'), slice(taken > first + 1, None, 2)
                parts[outside] = [part.replace("\t", " ") for part in parts[outside]]
                line = '"'.join(parts)
            yield line + "\n"
        raise OpenQuote(first, "a quote is never closed")

    def reader(source: Iterator[str], strict: bool) -> Iterator[list[str]]:
        return csv.reader(source, delimiter=delimiter or " ", skipinitialspace=True, strict=strict)

    lenient = reader(feed(), False)
    while (first := taken) < len(plain):
        if is_comment[first] or '"' not in bare[first]:
            cells, taken = [] if is_comment[first] else bare[first].split(delimiter), taken + 1
        else:
            try:
                cells = next(lenient)
                if taken > first + 1:
                    # A stray quote would swallow the rows up to the next one.
                    taken = first
                    cells = next(reader(feed(), True))
            except csv.Error as error:
                raise BadLine(
                    first, f"a quote is not closed where a field ends ({error})"
                ) from None
            if not delimiter and bare[first][-1:].isspace() and not cells[-1]:
                cells.pop()
        if any(cells := [cell.strip() for cell in cells]):
            yield first, cells
