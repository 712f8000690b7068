"""A batch of lines as columns. A line is read whole, or refused.

What `regular.py` cannot parse is split with Arrow's string functions, and only a batch with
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

DOUBLE_COLON = "::"  # MovieLens's delimiter, whose fields are never quoted

# What a spreadsheet leaves in a cell that it could not evaluate. It is bad data, not a comment.
_SPREADSHEET_ERROR = r"^#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)"
_TRAILING_COMMENT = r"^([-+\d.eE,;:| \t]*\d)[ \t]+#.*$"


@dataclass(frozen=True)
class Syntax:
    names: tuple[str, ...]  # of the fields in a row, for messages
    comments: str  # the characters that start a comment
    delimiter: str | None = None  # None for runs of white space
    has_quotes: bool = False
    padding: int = 0  # how many empty fields usually end a row; any number is accepted
    remedy: str = ""  # appended to the error for a row of the wrong width


class Cells(NamedTuple):
    columns: list[pa.Array]
    lines: Array  # each row's line number within the batch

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
    return [to_numbers(texts, column) for texts, column in zip(cells, columns, strict=True)]


def split_lines(data: bytes) -> pa.Array:
    text = decode(data)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = pc.split_pattern(pa.array([text.removesuffix("\n")]), "\n").flatten()
    # Concatenated files have byte-order marks inside, and old files end in Ctrl-Z.
    return pc.utf8_trim(lines, "\ufeff\x1a") if "\ufeff" in text or "\x1a" in text else lines


def find_comments(lines: pa.Array, marks: str) -> Array:
    """Which lines are comments."""
    trimmed, is_comment = pc.utf8_ltrim_whitespace(lines), np.zeros(len(lines), bool)
    for mark in marks:
        is_comment |= np.asarray(pc.starts_with(trimmed, mark))
    if is_comment.any():
        is_comment &= ~np.asarray(pc.match_substring_regex(trimmed, _SPREADSHEET_ERROR))
    return is_comment


def find_rows(lines: pa.Array, marks: str) -> Array:
    is_blank = np.asarray(pc.equal(pc.utf8_trim_whitespace(lines), ""))
    return np.asarray(~(is_blank | find_comments(lines, marks)))


def _without_trailing_comments(lines: pa.Array, marks: str) -> pa.Array:
    """Strip a trailing `# comment` from each line that otherwise holds only numbers."""
    if "#" in marks and pc.any(pc.match_substring(lines, "#")).as_py():
        return pc.replace_substring_regex(lines, _TRAILING_COMMENT, r"\1")
    return lines


def _rows_of(lines: pa.Array, syntax: Syntax) -> tuple[pa.Array, Array]:
    is_row = find_rows(lines, syntax.comments)
    return _without_trailing_comments(lines.filter(is_row), syntax.comments), np.flatnonzero(is_row)


def read_cells(data: bytes, syntax: Syntax) -> Cells:
    """The trimmed text of each field of each row."""
    if syntax.has_quotes and b'"' in data:
        rows, line_ids = _rows_of(split_lines(data), syntax)
        if columns := _regular_quoted(rows, syntax):
            are_blank = [np.asarray(pc.equal(column, "")) for column in columns]
            return Cells(columns, line_ids).without(np.logical_and.reduce(are_blank))
    cells, starts, line_ids = read_fields(data, syntax)
    return Cells([cells.take(starts + field) for field in range(len(syntax.names))], line_ids)


def read_fields(data: bytes, syntax: Syntax) -> tuple[pa.Array, Array, Array]:
    """All trimmed fields in one array, with the position of each row's first, and its line."""
    lines, delimiter, width = split_lines(data), syntax.delimiter, len(syntax.names)
    rows, line_ids = _rows_of(lines, syntax)
    if syntax.has_quotes and b'"' in data:
        records = list(read_records(lines, delimiter, syntax.comments))
        line_ids = np.array([line for line, _ in records], INT64)
        fields = pa.array([cells for _, cells in records], pa.list_(pa.string()))
    elif delimiter:
        fields = pc.split_pattern(rows, delimiter)
    else:
        fields = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(rows))

    cells, offsets = pc.utf8_trim_whitespace(fields.flatten()), np.asarray(fields.offsets)
    before = np.append(0, np.cumsum(np.asarray(pc.not_equal(cells, ""))))  # non-empty so far
    starts, stops = offsets[:-1], offsets[1:]
    is_empty = before[starts] == before[stops]
    starts, stops, line_ids = starts[~is_empty], stops[~is_empty], line_ids[~is_empty]
    misfits = (stops - starts < width) | (before[np.minimum(starts + width, stops)] < before[stops])
    if misfits.any():
        row = int(misfits.argmax())
        expected = f"expected {width} field(s) ({', '.join(syntax.names[:12])})"
        actual = f"not {stops[row] - starts[row]}: {excerpt(lines[line_ids[row]].as_py().strip())}"
        raise BadLine(int(line_ids[row]), f"{expected}, {actual}{syntax.remedy}")
    return cells, starts, line_ids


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
    """The first line number and the trimmed fields of each non-empty row, respecting quotes."""
    is_comment, raw = find_comments(lines, comments), lines.to_pylist()
    uncommented = _without_trailing_comments(lines, comments).to_pylist()
    first = cursor = 0

    def feed() -> Iterator[str]:
        nonlocal cursor
        while cursor < len(raw):
            cursor += 1
            line = uncommented[first] if cursor == first + 1 else raw[cursor - 1]
            if not delimiter:  # a line that continues a row starts inside quotes
                parts, outside = line.split('"'), slice(cursor > first + 1, None, 2)
                parts[outside] = [part.replace("\t", " ") for part in parts[outside]]
                line = '"'.join(parts)
            yield line + "\n"
        raise OpenQuote(first, "a quote is never closed")

    def reader(source: Iterator[str], strict: bool) -> Iterator[list[str]]:
        mark = (delimiter or " ")[0]
        return csv.reader(source, delimiter=mark, skipinitialspace=True, strict=strict)

    lenient = reader(feed(), False)
    while (first := cursor) < len(raw):
        if is_comment[first] or '"' not in uncommented[first] or delimiter == DOUBLE_COLON:
            cells = [] if is_comment[first] else uncommented[first].split(delimiter)
            cursor += 1
        else:
            try:
                cells = next(lenient)
                if cursor > first + 1:
                    # Re-read strictly: a stray quote would swallow rows up to the next quote.
                    cursor = first
                    cells = next(reader(feed(), True))
            except csv.Error as error:
                cause = f"a quote is not closed where a field ends ({error})"
                raise BadLine(first, cause) from None
            if not delimiter and uncommented[first][-1:].isspace() and not cells[-1]:
                cells.pop()
        if any(cells := [cell.strip() for cell in cells]):
            yield first, cells
