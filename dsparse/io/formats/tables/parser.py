"""Parse the rows of a table into entries."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsparse.io.formats.tables.labels import composed, unguarded
from dsparse.io.formats.tables.layout import MISSING, is_number
from dsparse.io.text.batches import BadLine, excerpt
from dsparse.io.text.columns import Cells, Syntax, find_comments, read_cells, split_lines
from dsparse.io.text.numbers import Column, refuse_matches, to_numbers, value_column
from dsparse.io.text.regular import regular_numbers
from dsparse.io.text.scan import Parsed, Parser
from dsparse_blocks.core.dtypes import INT64, Array, DType

_SPACING = " '\xa0\u202f"
_QUOTED = re.compile(r'"[^"]*"')
_FIGURES = re.compile(rf"[-+]?\d[\d.,{_SPACING}]*")
_SKIP_REMEDY = "; missing='skip' leaves out such rows"


def grouped(marks: str) -> str:
    """A pattern for numbers whose thousands one of these marks may separate."""
    return rf"^[-+]?[1-9]\d{{0,2}}([{marks}]\d{{3}})+"


def _without_delimiters(quoted: re.Match[str]) -> str:
    return re.sub(r'[",;:|\s]', "", quoted[0])


def _ungrouped(cells: pa.Array, marks: str, decimals: str) -> pa.Array:
    is_grouped = pc.match_substring_regex(cells, f"{grouped(marks)}{decimals}$")
    return pc.if_else(is_grouped, pc.replace_substring_regex(cells, f"[{marks}]", ""), cells)


@dataclass(frozen=True)
class TableParser(Parser):
    syntax: Syntax
    header: tuple[str, ...] | None  # rows that repeat it, as in joined files, are skipped
    axes: tuple[int, ...]  # the position of each axis's column
    labelled: tuple[bool, ...]  # for each axis, whether it holds labels
    value: int | None
    blank: tuple[int, ...]  # columns that are left out because they were empty in the head
    decimal: str | None  # None if the head did not show the mark
    has_thousands: bool  # whether the other mark may separate thousands
    skips_missing: bool
    doubts_comments: bool  # whether to refuse a comment that could be a row of labels
    label_hint: str  # the remedy for an id that is not an integer

    @property
    def index_columns(self) -> tuple[Column, ...]:
        names = (self.syntax.names[place] for place in self.axes)
        return tuple(Column("id", INT64, f", in {name}{self.label_hint}") for name in names)

    def parse(self, data: bytes, dtype: DType | None) -> Parsed:
        columns = dict(zip(self.axes, self.index_columns, strict=True))
        if self.value is not None:
            columns[self.value] = value_column(dtype)
        fields = None
        if self._may_be_regular(data, len(columns)):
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
        marks = "." * (self.decimal == "," or (self.decimal, syntax.delimiter) == (None, ";"))
        marks += (syntax.comments + '"') * (read_count < len(syntax.names))
        return not any(mark.encode() in data for mark in marks)

    def lines(self, data: bytes) -> Array:
        return self._cells(data).lines

    def _cells(self, data: bytes) -> Cells:
        cells = read_cells(data, self.syntax)
        if self.doubts_comments and any(mark.encode() in data for mark in self.syntax.comments):
            self._check_comments(data)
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
        return is_number(value) or bool(_FIGURES.fullmatch(value))

    def _check_comments(self, data: bytes) -> None:
        lines = split_lines(data)
        for place in np.flatnonzero(find_comments(lines, self.syntax.comments)).tolist():
            if self.could_be_row(line := lines[place].as_py()):
                raise BadLine(place, doubtful_comment(line))

    def _field(self, cells: pa.Array, place: int, column: Column) -> Array:
        if self._is_labelled(place):
            if pc.any(pc.match_substring(cells, "\ufffd")).as_py():
                fault = "has bytes that are not text; pass encoding=, such as 'cp1252'"
                refuse_matches(cells, "\ufffd", "label", fault)
            return unguarded(composed(cells))  # type: ignore[no-any-return]
        if place == self.value:
            return to_numbers(self._plain_values(cells), column)
        if self.syntax.delimiter == ";" or self.decimal == ",":
            cells = pc.replace_substring_regex(cells, r"^(\d+),0{1,2}$", r"\1")
        if pc.any(pc.match_substring(cells, ".")).as_py() and self.syntax.delimiter == ";":
            fault = "may have a thousands separator; write it without"
            refuse_matches(cells, grouped(".") + "$", column.name, fault)
        return to_numbers(cells, column)

    def _plain_values(self, cells: pa.Array) -> pa.Array:
        """The values with a decimal point, no thousands separator, and digits for booleans."""

        def has(text: str) -> bool:
            return bool(pc.any(pc.match_substring(cells, text)).as_py())

        if has("E") or has("e"):
            lower = pc.ascii_lower(cells)
            for word, digit in (("true", "1"), ("false", "0")):
                cells = pc.if_else(pc.equal(lower, word), digit, cells)
        if pc.any(pc.match_substring_regex(cells, f"[{_SPACING}]")).as_py():
            cells = _ungrouped(cells, _SPACING, r"([.,]\d*)?")
        if has(".") and has(","):  # a number with both marks shows which is which
            for mark, other in (".,", ",."):
                if self.decimal != other:
                    cells = _ungrouped(cells, other, rf"\{mark}\d+")
        other = {".": ",", ",": ".", None: ""}[self.decimal]
        if other and has(other):
            fault = f"has {other!r} where the decimal mark is {self.decimal!r}"
            if self.has_thousands:
                cells = _ungrouped(cells, other, "")
            else:
                fault += f"; decimal={self.decimal!r} allows it between thousands"
            refuse_matches(cells, rf"\d\{other}|\{other}\d", "value", fault)
        if self.decimal is None:
            doubtful = "." if self.syntax.delimiter == ";" else ","
            if has(doubtful):
                fault = "may have decimals or thousands; pass decimal='.' or decimal=','"
                refuse_matches(cells, grouped(doubtful) + r"($|[.,])", "value", fault)
        if self.decimal != "." and has(","):
            return pc.replace_substring_regex(cells, r"^([^,.]*),(\d[^,.]*)$", r"\1.\2")
        return cells


def doubtful_comment(line: str) -> str:
    mark = line.strip()[0]
    return (
        f"{excerpt(line)} may be a comment or a row whose label starts with {mark!r}; pass "
        f"comments={mark!r} or comments=''"
    )
