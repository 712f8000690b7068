"""How a table is laid out, as its first rows show: the delimiter, the header and the first row."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from dsparse.interop.column_names import positions_of, role_of
from dsparse.io.formats.tables.networkx import ENDS_IN_ATTRIBUTES, with_plain_weights
from dsparse.io.text.batches import HEAD_BYTES, LONGEST_LINE, BadLine, Text, excerpt
from dsparse.io.text.columns import find_comments, find_rows, read_records, split_lines

HEAD_ROWS = 200
# A few rows of a wide table show as much, and 200 would take long to examine.
_MIN_HEAD_ROWS, _HEAD_FIELDS = 4, 1 << 17

# With fewer rows of reals below it, a first row of whole numbers may well be data.
_MIN_ROWS_OF_REALS = 20

MISSING = ("", "na", "n/a", "#n/a", "null", "none", "-")

_NUMBER = re.compile(
    r"[-+\u2212]?((\d+[.,]?\d*|[.,]\d+)(?<!,)([ed][-+]?\d+)?|nan|inf|infinity)|true|false",
    re.IGNORECASE | re.ASCII,
)
# The start of a number, even one with a unit or a typo. No column's name starts like this.
_NUMERAL = re.compile(r"\W{0,3}\d")
_BARE_COMMA = re.compile(r"\D,\S|,[^\d\s]")
_GROUPED = re.compile(r"\d{1,3}([\s,']\d{3})+")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class TableLayout(NamedTuple):
    delimiter: str | None
    names: list[str] | None
    rows: list[Row]  # the first rows of data
    width: int  # the number of fields in a row, less the padding
    padding: int  # the number of trailing fields that are empty in every row
    header_line: int  # -1 if there is no header row; the names may still come from a comment
    first_line: int  # of the data


def is_number(cell: str) -> bool:
    return len(cell) < 400 and bool(_NUMBER.fullmatch(cell))


def is_numeral(cell: str) -> bool:
    """Whether the cell is a number, perhaps with its thousands separated."""
    return is_number(cell) or bool(_GROUPED.fullmatch(cell))


def _are_names(cells: Sequence[str]) -> bool:
    return sum(role_of(cell) is not None for cell in cells) >= 2


class Head:
    """The first lines of a table."""

    def __init__(self, text: Text, comments: str, skip_rows: int) -> None:
        self.text, self.comments, self.start = text, comments, text.start
        self.raw: list[bytes] = []
        rows = fields = 0
        for batch in text.batches(text.start, None, HEAD_BYTES):
            lines = batch.data.splitlines(keepends=True)
            self.start += sum(map(len, lines[:skip_rows]))
            lines, skip_rows = lines[skip_rows:], max(skip_rows - len(lines), 0)
            self.raw += lines
            marks = tuple(mark.encode() for mark in comments)
            rows += sum(bool(raw.strip()) and not raw.lstrip().startswith(marks) for raw in lines)
            fields += sum(map(batch.data.count, b",;|\t ")) * bool(rows)
            is_enough = rows >= (_MIN_HEAD_ROWS if fields > _HEAD_FIELDS else HEAD_ROWS)
            if is_enough or batch.stop - self.start > LONGEST_LINE:
                break
        self.lines = split_lines(b"".join(self.raw))
        if nul := [line for line, raw in enumerate(self.raw) if b"\0" in raw]:
            cause = "there is a zero byte: this is no text, or needs encoding=, such as 'utf-16-le'"
            raise self.error(nul[0], cause)
        first_rows = self.lines.filter(find_rows(self.lines, comments))[:_MIN_HEAD_ROWS].to_pylist()
        self.has_attributes = any(map(ENDS_IN_ATTRIBUTES.search, first_rows))
        if self.has_attributes:
            self.lines = split_lines(with_plain_weights(b"".join(self.raw)))

    def error(self, line: int, cause: str) -> ValueError:
        return self.text.error(self.start, line, cause)

    def offset_of(self, line: int) -> int:
        return self.start + sum(map(len, self.raw[:line]))

    def rows(self, delimiter: str | None) -> list[Row]:
        rows = []
        with suppress(BadLine):  # the head may end within a row; the scan reports any real fault
            for record in islice(read_records(self.lines, delimiter, self.comments), HEAD_ROWS):
                rows.append(Row(*record))
        return rows

    def commented_rows(self, delimiter: str | None, stop: int) -> list[Row]:
        """The comments before line `stop`, as the rows that they would be without their marks."""
        rows, lines = [], find_comments(self.lines[:stop], self.comments).nonzero()[0]
        for line in lines[-HEAD_ROWS:].tolist():
            cells = self.lines[line].as_py().strip()[1:].split(delimiter)
            rows.append(Row(line, [cell.strip().strip('"') for cell in cells]))
        return rows


def usual_width(rows: Sequence[Row]) -> int:
    """The usual number of fields. Rows with numbers count most, since titles seldom have any."""
    votes: Counter[int] = Counter()
    for row in rows:
        numbers = sum(map(is_number, row.cells))
        votes[len(row.cells)] += (row.filled > 1) * (1 + bool(numbers) + (numbers == row.filled))
    return max(votes, key=votes.__getitem__, default=0)


class _Fit(NamedTuple):
    rows: int  # how many rows a delimiter splits to the usual width
    is_clean: bool  # False if each has a comma that is neither in a number nor before a space
    numbers: int  # how many of their cells are numbers
    numeric_rows: int  # how many of them hold only numbers


def _fit(rows: Sequence[Row]) -> _Fit:
    width = usual_width(rows)
    alike = [row for row in rows if len(row.cells) == width and row.filled > 1]
    numbers = [sum(map(is_number, row.cells)) for row in alike]
    numeric_rows = sum(count == row.filled for count, row in zip(numbers, alike, strict=True))
    is_clean = not all(any(map(_BARE_COMMA.search, row.cells)) for row in alike)
    return _Fit(len(alike), is_clean, sum(numbers), numeric_rows)


def find_delimiter(head: Head, format: str) -> str | None:
    content = b"".join(head.raw)
    fits = {mark: _fit(head.rows(mark)) for mark in "\t;|," if mark.encode() in content}

    def score(mark: str) -> tuple[int, bool, bool, int]:
        return fits[mark].rows, mark == "\t", mark == "," or fits[mark].is_clean, fits[mark].numbers

    best = max(fits, key=score, default=None)
    if best is None or not fits[best].rows:
        return None
    if (format, best) == ("tsv", "\t") and b" " not in content:
        return best  # so that two tabs enclose an empty cell
    rows = head.rows(None)
    spaced = _fit(rows)
    if spaced.numeric_rows > fits[best].numeric_rows:
        return None
    if 2 * fits[best].rows <= spaced.rows and best not in head.lines[rows[-1].line].as_py():
        return None  # the mark is only in a title
    marked = [(at, cell) for row in rows for at, cell in enumerate(row.cells) if best in cell]
    are_decimals = marked and all(at > 1 and is_number(cell) for at, cell in marked)
    return None if format in ("txt", "tns") and are_decimals else best


def find_layout(
    head: Head, delimiter: str | None, header: bool | None, required: Sequence[str]
) -> TableLayout:
    """`required` lists the names in `columns=`, which the header must have."""
    rows = head.rows(delimiter)
    width = usual_width(rows)
    comments = head.commented_rows(delimiter, rows[0].line) if rows else []
    is_named = any(len(row.cells) == width and _are_names(row.cells) for row in comments[-1:])
    place, first = _HeaderFinder(head, rows, width, is_named).find(header, required)
    names = None if place is None else rows[place].cells
    data = rows[first:]
    if names is None and header is not False:
        for row in head.commented_rows(delimiter, data[0].line if data else len(head.lines))[-1:]:
            are_wanted = _has_names(row.cells, required) if required else _are_names(row.cells)
            if are_wanted and width in (0, len(row.cells)):
                names, width = row.cells, len(row.cells)
    if names and len(names) == width - 1:  # R leaves the column of row names unnamed
        names = ["", *names]
    alike = [row.cells for row in data if len(row.cells) == width] + [(names or [])[:width]]
    used = max((at + 1 for cells in alike for at, cell in enumerate(cells) if cell), default=width)
    # If the head has no data row that can be split, the data starts after its last row.
    line = data[0].line if data else rows[-1].line + 1 if rows else 0
    names = names and names[:used]
    header_line = -1 if place is None else rows[place].line
    return TableLayout(delimiter, names, data, used, width - used, header_line, line)


def _has_names(names: Sequence[str], wanted: Sequence[str]) -> bool:
    return all(positions_of(name, names) for name in wanted)


class _HeaderFinder:
    """Tells titles and a header from the data below them. In doubt a row is data, or an error."""

    def __init__(self, head: Head, rows: list[Row], width: int, is_named: bool) -> None:
        self.head, self.rows, self.width = head, rows, width
        self.is_named = is_named  # whether a comment above the rows names the columns
        body = [row.cells for row in rows if self._is_full(row)]
        self.numeric = []  # the columns that are mostly numbers in the lower half of the rows
        for place, cells in enumerate(zip(*body[len(body) // 2 :], strict=True)):
            present = [cell for cell in cells if cell.lower() not in MISSING]
            if 2 * sum(map(is_number, present)) > len(present):
                self.numeric.append(place)

    def _is_full(self, row: Row) -> bool:
        return len(row.cells) == self.width and row.filled >= min(self.width, 2)

    def _recurs(self, place: int) -> bool:
        """Whether a word of this row is among the cells below it, as a label would be."""
        cells = self.rows[place].cells
        below = {cell for row in self.rows[place + 1 :] if row.cells != cells for cell in row.cells}
        return any(cell in below for cell in cells if cell and not is_number(cell))

    def _is_data(self, place: int) -> bool:
        row = self.rows[place]
        if is_number(row.cells[0]):
            return True
        if not self._is_full(row):
            return row.filled == 1 and self._recurs(place)
        next_rows = self.rows[place + 1 : place + 4]
        if 0 in self.numeric and any(_are_names(below.cells) for below in next_rows):
            return False  # a title, whatever numbers it has
        numbers = [row.cells[at] for at in self.numeric]
        if _are_names(row.cells) and not any(map(is_number, numbers)):
            return False
        return (
            any(is_number(cell) or _NUMERAL.match(cell) for cell in numbers)
            or (bool(numbers) and all(cell.lower() in MISSING for cell in numbers))
            or self._recurs(place)
        )

    def find(self, header: bool | None, required: Sequence[str]) -> tuple[int | None, int]:
        """Which row is the header, if any, and which the first of the data."""
        rows = self.rows
        for place, row in enumerate(rows if required and header is not False else ()):
            if _has_names(row.cells, required) and len(row.cells) >= self.width - 1:
                return place, place + 1
        data = next((place for place in range(len(rows)) if self._is_data(place)), len(rows))
        if header is None and data < len(rows) and self._may_number_columns(data):
            shown = excerpt(self.head.lines[rows[data].line].as_py())
            cause = f"{shown} may be a row or number the columns; pass header=True or header=False"
            raise self.head.error(rows[data].line, cause)
        full = [place for place in range(data) if self._is_full(rows[place])]
        if header is False:
            full, data = [], min([data, *full])
        if full:
            known = [place for place in full if _are_names(rows[place].cells)]
            if self.numeric:
                return (known or full)[-1], data
            return self._among_words((known or full)[0], header)
        if 0 < data < len(rows) and self._is_row_named(data):
            return data - 1, data
        if header and data < len(rows):
            return data, data + 1
        # With labels below it, a line of several words may be a row that has lost a field.
        has_labels = len(self.numeric) < max(self.width, 1)
        return None, min([data, *(at for at in range(data) if has_labels and rows[at].filled > 1)])

    def _may_number_columns(self, place: int) -> bool:
        """Whether the row is pandas's header 0,1,2, which shows only if the rows below differ."""
        cells = self.rows[place].cells
        below = [row.cells for row in self.rows[place + 1 :] if self._is_full(row)]
        numbers = cells[not cells[0] :]
        if place or not below or numbers != list(map(str, range(len(numbers)))):
            return False
        if not cells[0]:
            return all(row[0] for row in below)
        are_reals = [all("." in cell for cell in column) for column in zip(*below, strict=True)]
        return any(are_reals[:2]) or (any(are_reals) and len(below) >= _MIN_ROWS_OF_REALS)

    def _is_row_named(self, data: int) -> bool:
        """Whether the rows start with R's row names, for which the header has no field."""
        is_short = len(self.rows[data - 1].cells) == self.width - 1
        return is_short and self.head.raw[self.rows[data].line].startswith(b'"1"')

    def _among_words(self, place: int, header: bool | None) -> tuple[int | None, int]:
        """`find` for a table with no numbers, in which the row at `place` may be the header."""
        row, below = self.rows[place], self.rows[place + 1 :]
        if header or (_are_names(row.cells) and not self._recurs(place)):
            return place, place + 1
        forms = {re.sub(r"\d+", "0", cell) for other in below for cell in other.cells}
        is_alike = any(re.sub(r"\d+", "0", cell) in forms for cell in row.cells if cell)
        if not below or ((is_alike or self.is_named) and not _are_names(row.cells)):
            return None, min([place, *(at for at in range(place) if self.rows[at].filled > 1)])
        shown = excerpt(self.head.lines[row.line].as_py())
        cause = f"{shown} may be a header or a row of labels; pass header=True or header=False"
        raise self.head.error(row.line, cause)
