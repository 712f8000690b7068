"""Parse the rows of a table into entries."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsparse.io.formats.tables.labels import as_text_labels
from dsparse.io.formats.tables.layout import MISSING, is_number
from dsparse.io.formats.tables.networkx import with_plain_weights
from dsparse.io.formats.tables.values import FIGURES, Notation, grouped
from dsparse.io.text.batches import BadLine, excerpt
from dsparse.io.text.columns import Cells, Syntax, find_comments, read_cells, split_lines
from dsparse.io.text.numbers import BadRow, Column, refuse_matches, to_numbers, value_column
from dsparse.io.text.regular import regular_numbers
from dsparse.io.text.scan import Parsed, Parser
from dsparse_blocks.core.dtypes import INT64, Array, DType

_QUOTED = re.compile(r'"[^"]*"')
_SKIP_REMEDY = "; missing='skip' leaves out such rows"


def _without_delimiters(quoted: re.Match[str]) -> str:
    return re.sub(r'[",;:|\s]', "", quoted[0])


@dataclass(frozen=True)
class TableParser(Parser):
    syntax: Syntax
    header: tuple[str, ...] | None  # rows that repeat it, as in joined files, are skipped
    axes: tuple[int, ...]  # the position of each axis's column
    labelled: tuple[bool, ...]  # for each axis, whether it holds labels
    value: int | None
    blank: tuple[int, ...]  # columns that are left out because they were empty in the head
    notation: Notation
    skips_missing: bool
    doubts_comments: bool  # whether to refuse a comment that could be a row of labels
    label_hint: str  # the remedy for an id that is not an integer
    has_attributes: bool  # whether rows end in networkx's dicts

    @property
    def index_columns(self) -> tuple[Column, ...]:
        names = (self.syntax.names[place] for place in self.axes)
        return tuple(Column("id", INT64, f", in {name}{self.label_hint}") for name in names)

    def parse(self, data: bytes, dtype: DType | None) -> Parsed:
        columns = dict(zip(self.axes, self.index_columns, strict=True))
        if self.value is not None:
            columns[self.value] = value_column(dtype)
        fields = None
        if not self.has_attributes and self._may_be_regular(data, len(columns)):
            fields = regular_numbers(data, len(self.syntax.names), self.syntax.delimiter, columns)
        if fields is None:
            cells = self._cells(data).columns
            fields = [self._field(cells[at], at, column) for at, column in columns.items()]
        values = np.ones(len(fields[0]), dtype) if self.value is None else fields.pop()
        return Parsed(fields, values, len(values))

    def _may_be_regular(self, data: bytes, read_count: int) -> bool:
        syntax = self.syntax
        if any(self.labelled) or self.blank or syntax.padding:
            return False
        # A point may separate thousands, and a field that is not read may hide anything.
        decimal = self.notation.decimal
        marks = "." * (decimal == "," or (decimal, syntax.delimiter) == (None, ";"))
        marks += (syntax.comments + '"') * (read_count < len(syntax.names))
        return not any(mark.encode() in data for mark in marks)

    def lines(self, data: bytes) -> Array:
        return self._cells(data).lines

    def _cells(self, data: bytes) -> Cells:
        cells = read_cells(with_plain_weights(data) if self.has_attributes else data, self.syntax)
        if self.doubts_comments:
            refuse_doubtful_comments(data, self.syntax.comments, self.could_be_row)
        if self.header and len(self.header) == len(cells.columns):
            same = list(map(np.asarray, map(pc.equal, cells.columns, self.header)))
            cells = cells.without(np.logical_and.reduce(same))
        for place in self.blank:
            if (row := pc.index(pc.equal(cells.columns[place], ""), False).as_py()) >= 0:
                cause = f"{self.syntax.names[place]} is empty above, but not here; pass columns="
                raise BadLine(int(cells.lines[row]), cause)
        for place in (*self.axes, *([] if self.value is None else [self.value])):
            column = cells.columns[place]
            words = [""] if self._is_labelled(place) else MISSING
            is_missing = np.asarray(pc.is_in(pc.ascii_lower(column), pa.array(words)))
            if is_missing.any() and not self.skips_missing:
                row = int(is_missing.argmax())
                cause = f"{self.syntax.names[place]} is missing ({excerpt(column[row].as_py())})"
                raise BadLine(int(cells.lines[row]), cause + _SKIP_REMEDY)
            cells = cells.without(is_missing)
        return cells

    def _is_labelled(self, place: int) -> bool:
        return place in self.axes and self.labelled[self.axes.index(place)]

    def could_be_row(self, comment: str) -> bool:
        # Quotes may hide a delimiter.
        cells = _QUOTED.sub(_without_delimiters, comment).split(self.syntax.delimiter)
        width, is_joined = len(self.syntax.names), bool(comment.strip()[1:2].strip())
        fits = is_joined and width <= len(cells) <= width + self.syntax.padding
        if not fits or self.value is None:
            return fits
        value = cells[self.value].strip()
        if value.lower() in MISSING:  # a spreadsheet pads a comment with empty cells
            return all(cells[place].strip() for place in self.axes)
        return is_number(value) or bool(FIGURES.fullmatch(value))

    def _field(self, cells: pa.Array, place: int, column: Column) -> Array:
        if self._is_labelled(place):
            return as_text_labels(cells)  # type: ignore[no-any-return]
        if place == self.value:
            return to_numbers(self.notation.plain(cells), column)
        if self.syntax.delimiter == ";" or self.notation.decimal == ",":
            cells = pc.replace_substring_regex(cells, r"^(\d+),0{1,2}$", r"\1")
        if pc.any(pc.match_substring(cells, ".")).as_py() and self.syntax.delimiter == ";":
            fault = "may have a thousands separator; write it without"
            refuse_matches(cells, grouped(".") + "$", column.name, fault)
        return to_numbers(cells, column)


@dataclass(frozen=True)
class Mirrored(Parser):
    """Each edge, and then each that is no self loop in the other direction."""

    edges: TableParser

    @property
    def index_columns(self) -> tuple[Column, ...]:
        return self.edges.index_columns

    def parse(self, data: bytes, dtype: DType | None) -> Parsed:
        (sources, targets), values, records = self.edges.parse(data, dtype)
        back = _not_loops(sources, targets)
        join = np.concatenate if isinstance(sources, np.ndarray) else pa.concat_arrays
        coords = [join([sources, targets.take(back)]), join([targets, sources.take(back)])]
        return Parsed(coords, np.append(values, values[back]), records)

    def lines(self, data: bytes) -> Array:
        lines = self.edges.lines(data)
        with suppress(BadRow):  # then the line of that row is what is wanted
            return np.append(lines, lines[_not_loops(*self.edges.parse(data, None).coords)])
        return lines


def _not_loops(sources: Array | pa.Array, targets: Array | pa.Array) -> Array:
    return np.flatnonzero(np.asarray(pc.not_equal(sources, targets)))


def doubtful_comment(line: str) -> str:
    mark = line.strip()[0]
    return (
        f"{excerpt(line)} may be a comment or a row whose label starts with {mark!r}; pass "
        f"comments={mark!r} or comments=''"
    )


def refuse_doubtful_comments(data: bytes, marks: str, could_be_row: Callable[[str], bool]) -> None:
    if any(mark.encode() in data for mark in marks):
        lines = split_lines(data)
        for place in np.flatnonzero(find_comments(lines, marks)).tolist():
            if could_be_row(line := lines[place].as_py()):
                raise BadLine(place, doubtful_comment(line))
