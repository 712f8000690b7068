"""Build a table's parser from its first rows and the options."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypedDict

from dsparse.common.arguments import integer, one_of
from dsparse.interop.column_names import as_columns
from dsparse.io.common.options import as_flag
from dsparse.io.formats.tables.columns import choose_columns
from dsparse.io.formats.tables.layout import (
    MISSING,
    Head,
    TableLayout,
    find_delimiter,
    find_layout,
    is_number,
    is_numeral,
)
from dsparse.io.formats.tables.parser import TableParser, doubtful_comment, grouped
from dsparse.io.formats.tables.write import as_delimiter
from dsparse.io.text.batches import Text, excerpt
from dsparse.io.text.columns import Syntax
from dsparse_blocks.core.dtypes import Shape

_OTHER_FORMATS = {
    "mtx": re.compile(r"\s*%+matrixmarket\s", re.IGNORECASE),
    "svmlight": re.compile(r"\s*[-+\d.,]+(\s+qid:\d+)?\s+\d+:[-+\d.eE]+(\s+\d+:|\s*#|\s*$)"),
}


class NumberOptions(TypedDict, total=False):
    """The options for a file whose coordinates are all numbers."""

    shape: Any
    values: bool | None
    index_base: int | None
    duplicates: Any
    missing: str
    header: bool | None
    delimiter: str | None
    decimal: str | None
    comments: str | None
    skip_rows: int
    encoding: str | None


class Options(NumberOptions, total=False):
    columns: Sequence[str | int] | None
    square: bool | None
    labels: bool | None


def recognise(
    text: Text, format: str, shape: Shape | None, options: Options
) -> tuple[Text, TableParser, bool]:
    """The text of the rows, their parser, and whether the axes share their ids."""
    comments, decimal = options.get("comments"), options.get("decimal")
    if comments is not None and (not isinstance(comments, str) or re.search(r'[\w\s"]', comments)):
        rule = "comments must be the marks that start one, such as '#'"
        raise ValueError(f"{rule}, not {comments!r}")
    if decimal is not None:
        one_of(decimal, "decimal", (".", ","))
    one_of(missing := options.get("missing", "error"), "missing", ("error", "skip"))
    header, labels = (as_flag(options.get(name), name, None) for name in ("header", "labels"))
    columns = as_columns(options.get("columns"))

    marks = "#%" if comments is None else comments
    head = Head(text, marks, integer(options.get("skip_rows", 0), "skip_rows", 0))
    if (delimiter := options.get("delimiter")) is None:
        delimiter = find_delimiter(head, format)
        _refuse_other_formats(head)
    else:
        delimiter = as_delimiter(delimiter).strip(" ") or None
    layout = find_layout(head, delimiter, header, [key for key in columns if isinstance(key, str)])
    has_value = as_flag(options.get("values"), "values", None)
    chosen = choose_columns(head, layout, columns, has_value, shape, any_width=format == "tns")
    if header is None:
        _refuse_lone_header(head, layout, chosen.value)
    width = max(layout.width, 1 + max(*chosen.axes, chosen.value or 0))

    is_graph = len(chosen.axes) == 2 and (shape is None or shape[0] == shape[-1])
    is_square = as_flag(options.get("square"), "square", is_graph)
    labelled = [_holds_words(layout, at) if labels is None else labels for at in chosen.axes]
    names = [*(layout.names or []), *[""] * width][:width]
    shown = tuple(f"column {excerpt(name) if name else at}" for at, name in enumerate(names))
    remedy = "; if it is no row, see skip_rows= and comments=" * bool(layout.rows)
    # A row that repeats a header of numbers is data.
    has_words = any(name and not is_number(name) for name in names)
    parser = TableParser(
        Syntax(shown, marks, delimiter, True, layout.padding, remedy),
        tuple(layout.names) if layout.names and has_words else None,
        chosen.axes,
        (any(labelled),) * len(labelled) if is_square else tuple(labelled),
        chosen.value,
        chosen.blank,
        decimal or _find_decimal(layout, chosen.value),
        has_thousands=decimal is not None,
        skips_missing=missing == "skip",
        doubts_comments=comments is None and any(labelled),
        label_hint="; labels=True reads ids as labels" * (format != "tns"),
    )
    if parser.doubts_comments:
        for row in head.commented_rows(delimiter, layout.first_line):
            line = head.lines[row.line].as_py()
            is_below = row.line > layout.header_line
            if is_below and row.cells != layout.names and parser.could_be_row(line):
                raise head.error(row.line, doubtful_comment(line))
    return replace(text, start=head.offset_of(layout.first_line)), parser, is_square


def _refuse_other_formats(head: Head) -> None:
    for line, content in enumerate(head.lines[:10].to_pylist()):
        for format, pattern in _OTHER_FORMATS.items():
            if pattern.match(content):
                cause = f"this looks like the {format} format; pass format={format!r}"
                raise head.error(line, f"{cause}, or delimiter= if it is a table")


def _refuse_lone_header(head: Head, layout: TableLayout, value: int | None) -> None:
    """With no row below it, a header of unfamiliar words would be refused as a bad row."""
    if layout.names or len(layout.rows) != 1:
        return
    line = layout.rows[0].line
    for cell in _column(layout, value):
        if cell.isidentifier() and not is_number(cell) and cell.lower() not in MISSING:
            cause = (
                f"the only row has {excerpt(cell)} for a value, which is not a number; if it is a "
                "header with no rows below it, pass header=True"
            )
            raise head.error(line, cause)


def _column(layout: TableLayout, place: int | None) -> list[str]:
    rows = (row.cells for row in layout.rows if len(row.cells) >= layout.width)
    return [cells[place] for cells in rows if place is not None and place < len(cells)]


def _holds_words(layout: TableLayout, place: int) -> bool:
    """A few words among numbers are more likely typos than labels."""
    present = [cell for cell in _column(layout, place) if cell.lower() not in MISSING]
    return 2 * sum(not is_numeral(cell) for cell in present) > len(present)


def _find_decimal(layout: TableLayout, place: int | None) -> str | None:
    """The first point or comma among the values that cannot be a thousands separator."""
    for cell in filter(is_number, _column(layout, place)):
        for mark in ".,":
            if mark in cell and not re.match(grouped(mark) + "$", cell):
                return mark
    return None
