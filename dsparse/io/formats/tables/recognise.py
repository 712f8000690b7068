"""Build a table's parser from its first rows and the options."""

import re
from dataclasses import replace
from typing import NamedTuple

from dsparse.interop.column_names import as_columns
from dsparse.io.common.options import as_flag
from dsparse.io.formats.tables.columns import choose_columns
from dsparse.io.formats.tables.layout import (
    MISSING,
    Head,
    TableLayout,
    find_layout,
    is_number,
    is_numeral,
)
from dsparse.io.formats.tables.options import Options
from dsparse.io.formats.tables.parser import TableParser, doubtful_comment
from dsparse.io.formats.tables.values import Notation
from dsparse.io.text.batches import Text, excerpt
from dsparse.io.text.columns import DOUBLE_COLON, Syntax
from dsparse.io.text.hints import kind_doubts, value_doubts
from dsparse_blocks.core.dtypes import Shape


class Table(NamedTuple):
    text: Text  # from the first row on
    parser: TableParser
    is_square: bool  # whether the axes share their ids
    doubts: list[str]  # for warnings, where the header speaks against the default reading


def recognise(
    head: Head, delimiter: str | None, format: str, shape: Shape | None, options: Options
) -> Table:
    header, labels = (as_flag(options.get(name), name, None) for name in ("header", "labels"))
    columns = as_columns(options.get("columns"))
    layout = find_layout(head, delimiter, header, [key for key in columns if isinstance(key, str)])
    has_value = as_flag(options.get("values"), "values", None)
    chosen = choose_columns(head, layout, columns, has_value, shape, any_width=format == "tns")
    if header is None:
        _refuse_lone_header(head, layout, chosen.value)
    width = max(layout.width, 1 + max(*chosen.axes, chosen.value or 0))

    is_graph = len(chosen.axes) == 2 and (shape is None or shape[0] == shape[-1])
    is_square = as_flag(options.get("square"), "square", is_graph)
    are_words = [_holds_words(layout, at) for at in chosen.axes]
    labelled = are_words if labels is None else [labels] * len(are_words)
    names = [*(layout.names or []), *[""] * width][:width]
    shown = tuple(f"column {excerpt(name) if name else at}" for at, name in enumerate(names))
    remedy = "; if it is no row, see skip_rows= and comments=" * bool(layout.rows)
    # A row that repeats a header of numbers is data.
    has_words = any(name and not is_number(name) for name in names)
    parser = TableParser(
        Syntax(shown, head.comments, delimiter, delimiter != DOUBLE_COLON, layout.padding, remedy),
        tuple(layout.names) if layout.names and has_words else None,
        chosen.axes,
        (any(labelled),) * len(labelled) if is_square else tuple(labelled),
        chosen.value,
        chosen.blank,
        Notation.of(delimiter, options.get("decimal"), _column(layout, chosen.value)),
        skips_missing=options.get("missing") == "skip",
        doubts_comments=options.get("comments") is None and any(labelled),
        label_hint="; labels=True reads ids as labels" * (format != "tns"),
        has_attributes=head.has_attributes,
    )
    if parser.doubts_comments:
        for row in head.commented_rows(delimiter, layout.first_line):
            line = head.lines[row.line].as_py()
            is_below = row.line > layout.header_line
            if is_below and row.cells != layout.names and parser.could_be_row(line):
                raise head.error(row.line, doubtful_comment(line))
    is_value_chosen = bool(columns) or has_value is not None
    doubts = [] if is_value_chosen else value_doubts(names, chosen.axes, chosen.value)
    if doubts and any(map(_is_date, _column(layout, chosen.value))):  # which could not be summed
        raise head.error(layout.first_line, doubts[0])
    is_square_by_default = is_square and not shape and options.get("square") is None
    if is_square_by_default and not options.get("symmetric"):
        doubts += kind_doubts([names[at] for at in chosen.axes], are_words)
    text = replace(head.text, start=head.offset_of(layout.first_line))
    return Table(text, parser, is_square, doubts)


def _is_date(cell: str) -> bool:
    return bool(re.search(r"\d[-/:]\d", cell))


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
