"""A table that is itself the matrix, with or without the names of its rows and columns."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsparse.interop.column_names import VALUE, are_default_names, role_of
from dsparse.io.common.entries import BATCH_BYTES
from dsparse.io.common.options import as_flag
from dsparse.io.formats.tables.labels import as_text_labels
from dsparse.io.formats.tables.layout import MISSING, Head, Row, is_numeral, usual_width
from dsparse.io.formats.tables.options import Options
from dsparse.io.formats.tables.parser import doubtful_comment, refuse_doubtful_comments
from dsparse.io.formats.tables.values import FIGURES, Notation
from dsparse.io.text.batches import BadLine, Text, excerpt
from dsparse.io.text.columns import DOUBLE_COLON, Syntax, read_fields
from dsparse.io.text.hints import are_alike, is_id, is_time
from dsparse.io.text.numbers import UINT64, BadRow, Column, to_numbers, value_column
from dsparse.io.text.scan import Parsed, Parser
from dsparse_blocks.core.dtypes import INT64, Array, DType

# A corner that no row would be named, so that the numbers beside it name columns.
_ID_HEADING = re.compile(r"((gene|sample|cell|user|item|row|feature)[ _]?)?(id|name)?", re.I)
_ENTRY_OPTIONS = ("columns", "values", "square", "symmetric", "shape", "index_base", "duplicates")


class _Frame(NamedTuple):
    """Where the table lies among the first rows."""

    header: Row | None  # with a cell for each column, the corner included
    rows: list[Row]
    first: int  # the first field that is in use; those before and after are empty in every row
    stop: int
    is_doubtful: bool = False  # whether the first row may be a header after all

    @property
    def names(self) -> list[str]:
        return self.header.cells[self.first : self.stop] if self.header else []

    @property
    def row_names(self) -> list[str]:
        return [row.cells[self.first] for row in self.rows if len(row.cells) >= self.stop]


def _is_value(cell: str) -> bool:
    return is_numeral(cell) or bool(FIGURES.fullmatch(cell)) or cell.lower() in MISSING


def _find_frame(head: Head, delimiter: str | None, header: bool | None) -> _Frame:
    rows = head.rows(delimiter)
    # A header and a single row must not outvote that row.
    width = usual_width(rows[::-1])
    full = [row.cells for row in rows if len(row.cells) == width]
    used = [at for at, column in enumerate(zip(*full, strict=True)) if any(column)] or [0]
    first, stop = used[0], used[-1] + 1
    for place, row in enumerate(rows):
        is_short = len(row.cells) == width - 1 and all(row.cells)  # R writes no cell for the corner
        cells, below = [""] * is_short + row.cells, rows[place + 1 :]
        is_title = below and stop > first + 1 and not any(cells[first + 1 : stop])
        if len(cells) == width and not is_title and (not below or len(below[0].cells) == width):
            frame = _Frame(Row(row.line, cells), below, first, stop)
            is_header = _is_header(frame, is_short) if header is None else header
            return (
                frame if is_header else _Frame(None, rows[place:], first, stop, is_header is None)
            )
        if is_numeral(row.cells[0]) or sum(map(is_numeral, row.cells)) > 1:
            return _Frame(None, rows[place:], first, stop)  # a broken row, which the scan reports
    return _Frame(None, rows, first, stop)


def _is_header(frame: _Frame, is_short: bool) -> bool | None:
    """Whether the frame's header is one. None if it may also be a title or a damaged row."""
    corner, names, row_names = frame.names[0], frame.names[1:] or frame.names, frame.row_names
    if corner and _ID_HEADING.fullmatch(corner):
        return True
    has_words, has_numbers = not all(map(_is_value, names)), any(map(is_numeral, names))
    are_rows_named = not all(map(_is_value, row_names))
    if is_short:
        are_rs_numbers = row_names == _counting(1, row_names)
        return (not has_numbers and (are_rows_named or are_rs_numbers)) or None
    if not corner and all(row_names):
        return has_words or are_rows_named or names == _counting(0, names) or None
    if has_words:
        return None if has_numbers else True
    # pandas heads unnamed columns with 0,1,2, which shows only above reals.
    are_reals = all("." in x for row in frame.rows for x in row.cells[frame.first : frame.stop])
    return None if frame.rows and are_reals and frame.names == _counting(0, frame.names) else False


def _counting(first: int, like: list[str]) -> list[str]:
    return list(map(str, range(first, first + len(like))))


def shows_matrix(head: Head, delimiter: str | None, header: bool | None) -> bool:
    """Whether a header that is no edge list's stands above distinct row names and numbers."""
    frame = _find_frame(head, delimiter, header)
    names, row_names = frame.names[1:], frame.row_names
    if not names or not row_names or len(set(row_names)) < len(row_names):
        return False
    if are_default_names(frame.names):
        return False
    values = (cell for row in frame.rows for cell in row.cells[frame.first + 1 : frame.stop])
    if not all(map(_is_value, values)):
        return False
    if all(map(is_numeral, row_names)):  # such as genes' numbers, but more often a graph's ids
        are_samples = len(names) > 1 and are_alike(names) and not any(map(role_of, names))
        return are_samples and is_id(frame.names[0]) and not are_alike(frame.names)
    if not frame.names[0] or (len(names) > 1 and are_alike(names)):
        return True
    has_value = role_of(names[0]) != VALUE and any(
        role_of(x) == VALUE or is_time(x) for x in names[1:]
    )
    return not is_id(names[0]) and not has_value


@dataclass(frozen=True)
class DenseParser(Parser):
    index_columns = (Column("row", INT64), Column("column", INT64))
    rows_are_lines = True

    syntax: Syntax
    first: int  # the number of empty fields that start each row
    has_row_names: bool
    notation: Notation
    skips_missing: bool
    doubts_comments: bool

    @property
    def width(self) -> int:
        return len(self.syntax.names) - self.first - self.has_row_names

    def parse(self, data: bytes, dtype: DType | None) -> Parsed:
        cells, starts, lines = read_fields(data, self.syntax)
        self._check_margins(data, cells, starts, lines)
        fields = np.arange(self.width) + self.first + self.has_row_names
        cells = cells.take((starts[:, None] + fields).ravel())
        # Most cells are "0" and are never parsed. The first is kept, since it shows a dtype.
        places = np.flatnonzero(np.asarray(pc.not_equal(cells, "0")) | (np.arange(len(cells)) == 0))
        cells = cells.take(places)
        is_missing = np.asarray(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING)))
        try:
            if is_missing.any() and not self.skips_missing:
                cell = excerpt(cells[place := int(is_missing.argmax())].as_py())
                raise BadRow(place, f"the value is missing ({cell}); missing='skip' takes it for 0")
            cells = self.notation.plain(pc.if_else(is_missing, "0", cells))
            values = to_numbers(cells, value_column(dtype))
        except BadRow as bad:
            row, column = divmod(int(places[bad.row]), self.width)
            cause = f"in {self.syntax.names[fields[column]]}, {bad.cause}"
            raise BadLine(int(lines[row]), cause) from None
        # While the dtype is inferred, zeros stand in for what only uint64 holds.
        kept = (values != 0) | (places == 0) | (dtype is None and values.dtype == UINT64)
        return Parsed(list(np.divmod(places[kept], self.width)), values[kept], len(starts))

    def _check_margins(self, data: bytes, cells: pa.Array, starts: Array, lines: Array) -> None:
        """Refuse what would be left out unseen: a cell before the table, or a row named #a."""
        for field in range(self.first):
            if (row := pc.index(pc.equal(cells.take(starts + field), ""), False).as_py()) >= 0:
                raise BadLine(int(lines[row]), f"column {field} is empty above, but not here")
        if self.doubts_comments:
            refuse_doubtful_comments(data, self.syntax.comments, self.could_be_row)

    def could_be_row(self, comment: str) -> bool:
        values = [cell.strip() for cell in comment.split(self.syntax.delimiter)[1 : 1 + self.width]]
        return len(values) == self.width and all(map(is_numeral, values))

    def lines(self, data: bytes) -> Array:
        return np.asarray(read_fields(data, self.syntax)[2][self.parse(data, None).coords[0]])

    def row_names(self, data: bytes) -> pa.Array:
        cells, starts, lines = read_fields(data, self.syntax)
        try:
            return as_text_labels(cells.take(starts + self.first))
        except BadRow as bad:
            raise BadLine(int(lines[bad.row]), bad.cause) from None


class DenseTable(NamedTuple):
    text: Text  # from the first row on
    parser: DenseParser
    header: Row | None  # of the values' columns
    head: Head

    def labels(self) -> list[pa.Array | None]:
        text, parser, rows, columns = self.text, self.parser, None, None
        if parser.has_row_names:
            batches = text.parse(text.start, None, BATCH_BYTES, lambda x: parser.row_names(x.data))
            rows = pa.chunked_array([names for _, names in batches], pa.string())
        if self.header:
            try:
                columns = as_text_labels(pa.array(self.header.cells, pa.string()))
            except BadRow as bad:
                raise self.head.error(self.header.line, bad.cause) from None
        return [rows, columns]


def recognise_dense(head: Head, delimiter: str | None, options: Options) -> DenseTable:
    if unused := [name for name in _ENTRY_OPTIONS if options.get(name) is not None]:
        raise TypeError(f"{unused[0]}= is for a list of entries, and not for layout='dense'")
    header, labels = (as_flag(options.get(name), name, None) for name in ("header", "labels"))
    frame = _find_frame(head, delimiter, header)
    if not frame.rows and not frame.header:
        raise head.error(0, "the file has no rows")
    if frame.is_doubtful:
        cause = "the row may be data or name the columns; pass header=True or header=False"
        raise head.error(frame.rows[0].line, cause)
    has_row_names = _has_row_names(head, frame) if labels is None else labels
    start = frame.first + has_row_names
    if start >= frame.stop:
        raise head.error(frame.rows[0].line if frame.rows else 0, "the table has no values")
    names = frame.header.cells if frame.header else [""] * frame.stop
    shown = tuple(f"column {excerpt(x) if x else at}" for at, x in enumerate(names[: frame.stop]))
    remedy = "; if it is no row, see header=, skip_rows= and comments="
    values = (cell for row in frame.rows for cell in row.cells[start:])
    parser = DenseParser(
        Syntax(shown, head.comments, delimiter, delimiter != DOUBLE_COLON, remedy=remedy),
        frame.first,
        has_row_names,
        Notation.of(delimiter, options.get("decimal"), values),
        skips_missing=options.get("missing") == "skip",
        doubts_comments=options.get("comments") is None and has_row_names,
    )
    line = frame.header.line + 1 if frame.header else frame.rows[0].line
    if frame.header and frame.rows and any("\n" in name for name in names):
        line = frame.rows[0].line
    header_row = frame.header and Row(frame.header.line, names[start : frame.stop])
    for row in head.commented_rows(delimiter, line) if header_row is None else ():
        if parser.doubts_comments and parser.could_be_row(text := head.lines[row.line].as_py()):
            raise head.error(row.line, doubtful_comment(text))
        # As in BIOM's "#OTU ID". Among spaces, any remark could have as many words.
        if delimiter and header is None and len(row.cells) == frame.stop > 1 and all(row.cells[1:]):
            header_row = Row(row.line, row.cells[start:])
    return DenseTable(replace(head.text, start=head.offset_of(line)), parser, header_row, head)


def _has_row_names(head: Head, frame: _Frame) -> bool:
    names, row_names = frame.names, frame.row_names
    words = sum(not _is_value(name) for name in row_names)
    if names[:1] in ([""], ["Unnamed: 0"]) or 2 * words > len(row_names):
        return True
    if words or (frame.header and is_id(names[0]) and not are_alike(names[:2]) and row_names):
        cause = "the first column may hold row names or values; pass labels=True or labels=False"
        raise head.error(frame.rows[0].line, cause)
    return False
