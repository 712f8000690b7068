"""Read edge lists and tables: on each row, the coordinates of an entry and perhaps its value."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np
import pyarrow as pa

from dsparse.arguments import as_shape, integer, is_sequence, one_of
from dsparse.io import table_layout as top
from dsparse.io.options import as_base, as_duplicates, as_flag, as_sizes
from dsparse.io.shuffle import Shuffled
from dsparse.io.table_labels import in_order
from dsparse.io.table_layout import Head, Layout, find_delimiter, find_layout, is_number, role_of
from dsparse.io.table_parser import TableParser, doubtful_comment, grouped
from dsparse.io.table_write import as_delimiter, write_tensor
from dsparse.io.text import Text, excerpt
from dsparse.io.text_columns import Syntax
from dsparse.io.text_numbers import parsed_dtype
from dsparse.io.text_scan import (
    Scan,
    ScannedOutline,
    ScannedReader,
)
from dsparse.plan.chunks import Chunks
from dsparse.plan.node import Node
from dsparse_blocks.dtypes import Array, DType, Shape

__all__ = ["open_tensor", "read_labels", "write_tensor"]

_OTHER_FORMATS = {
    "mtx": re.compile(r"\s*%+matrixmarket\s", re.IGNORECASE),
    "svmlight": re.compile(r"\s*[-+\d.,]+(\s+qid:\d+)?\s+\d+:[-+\d.eE]+(\s+\d+:|\s*#|\s*$)"),
}


class Options(TypedDict, total=False):
    columns: Sequence[str | int] | None
    values: bool | None
    shape: Any
    square: bool | None
    index_base: int
    duplicates: Any
    labels: bool | None
    missing: str
    header: bool | None
    delimiter: str | None
    decimal: str | None
    comments: str | None
    skip_rows: int
    encoding: str | None


def open_tensor(
    path: str,
    *,
    format: str,
    dtype: DType | None,
    chunks: Chunks,
    storage_options: Mapping[str, Any] | None,
    **options: Unpack[Options],
) -> Node:
    scan, reader = _open(path, format, storage_options, options)
    reader = replace(reader, dtype=parsed_dtype(reader.dtype, dtype))
    return Shuffled(reader, ScannedOutline(scan, reader), dtype, chunks)


def read_labels(
    path: str, *, format: str, storage_options: Mapping[str, Any] | None, **options: Unpack[Options]
) -> list[Array | None]:
    labels = _open(path, format, storage_options, options)[1].labels
    return [None if own is None else np.array(own.to_pylist(), object) for own in labels]


def _open(
    path: str, format: str, storage_options: Mapping[str, Any] | None, options: Options
) -> tuple[Scan, ScannedReader]:
    duplicates = as_duplicates(options.get("duplicates", "sum"))
    base = as_base(options.get("index_base", 0))
    shape = None if options.get("shape") is None else as_shape(options["shape"])
    text = Text.at(path, storage_options, options.get("encoding"))
    text, parser, is_square = _recognise(text, format, shape, options)
    sizes = as_sizes(shape, len(parser.axes), text.path)
    scan = Scan(text, parser, sizes, base)
    labels: list[pa.Array | None] = [
        in_order(scan.labels if is_square else [own]) if is_labelled else None
        for own, is_labelled in zip(scan.labels, parser.labelled, strict=True)
    ]
    found = tuple(scan.size(at) if own is None else len(own) for at, own in enumerate(labels))
    if sizes and any(np.greater(found, sizes)):
        way_out = "; square=False gives each axis labels of its own" * is_square
        raise ValueError(
            f"shape={sizes} is too small for the {found} labels of {text.path}{way_out}"
        )
    sizes = sizes or ((max(found),) * len(found) if is_square else found)
    fields = (text.path, sizes, scan.dtype, duplicates, text, parser, base)
    return scan, ScannedReader(*fields, is_square, tuple(labels))


class _Columns(NamedTuple):
    axes: tuple[int, ...]
    value: int | None
    blank: tuple[int, ...] = ()


def _recognise(
    text: Text, format: str, shape: Shape | None, options: Options
) -> tuple[Text, TableParser, bool]:
    """The text of the rows, their parser, and whether the axes share their ids."""
    comments, decimal = options.get("comments"), options.get("decimal")
    if comments is not None and (not isinstance(comments, str) or re.search(r'[\w\s"]', comments)):
        raise ValueError(
            f"comments must be the marks that start one, such as '#', not {comments!r}"
        )
    if decimal is not None:
        one_of(decimal, "decimal", (".", ","))
    one_of(missing := options.get("missing", "error"), "missing", ("error", "skip"))
    header, labels = (as_flag(options.get(name), name, None) for name in ("header", "labels"))
    asked = _as_columns(options.get("columns"))

    marks = "#%" if comments is None else comments
    head = Head(text, marks, integer(options.get("skip_rows", 0), "skip_rows", 0))
    if (delimiter := options.get("delimiter")) is None:
        delimiter = find_delimiter(head, format)
        _refuse_other_formats(head)
    else:
        delimiter = as_delimiter(delimiter).strip(" ") or None
    layout = find_layout(head, delimiter, header, [own for own in asked if isinstance(own, str)])
    chosen = _choose(head, layout, asked, as_flag(options.get("values"), "values", None), shape)
    width = max(layout.width, 1 + max(*chosen.axes, chosen.value or 0))

    is_graph = len(chosen.axes) == 2 and (shape is None or shape[0] == shape[-1])
    is_square = as_flag(options.get("square"), "square", is_graph)
    labelled = [_holds_words(layout, at) if labels is None else labels for at in chosen.axes]
    names = [*(layout.names or []), *[""] * width][:width]
    shown = tuple(f"column {excerpt(own) if own else at}" for at, own in enumerate(names))
    way_out = "; if it is no row, see skip_rows= and comments=" * bool(layout.rows)
    parser = TableParser(
        Syntax(shown, marks, delimiter, True, layout.padding, way_out),
        tuple(layout.names) if layout.names else None,
        chosen.axes,
        tuple(any(labelled) if is_square else own for own in labelled),
        chosen.value,
        chosen.blank,
        decimal or _find_decimal(layout, chosen.value),
        has_thousands=decimal is not None,
        skips_missing=missing == "skip",
        doubts_comments=comments is None and any(labelled),
    )
    if parser.doubts_comments:
        for row in head.commented_rows(delimiter, layout.first_line):
            line = head.lines[row.line].as_py()
            if row.cells != layout.names and parser.could_be_row(line) and not layout.has_header:
                raise head.error(row.line, doubtful_comment(line))
    return replace(text, start=head.offset_of(layout.first_line)), parser, is_square


def _as_columns(columns: Any) -> list[str | int]:
    if columns is None:
        return []
    if not is_sequence(columns) or not len(columns):
        raise TypeError(f"columns must be a list of names or positions, not {columns!r}")
    return [
        str(own) if isinstance(own, str) else integer(own, "Each of columns", 0) for own in columns
    ]


def _refuse_other_formats(head: Head) -> None:
    for line, content in enumerate(head.lines[:10].to_pylist()):
        for format, pattern in _OTHER_FORMATS.items():
            if pattern.match(content):
                cause = f"this looks like the {format} format; pass format={format!r}"
                raise head.error(line, f"{cause}, or delimiter= if it is a table")


def _choose(
    head: Head, layout: Layout, asked: list[str | int], has_value: bool | None, shape: Shape | None
) -> _Columns:
    names, line = layout.names, layout.rows[0].line if layout.rows else 0
    blank: list[int] = []
    if asked:
        places = [_find_column(head, layout, own) for own in asked]
        if len(set(places)) < len(places):
            raise ValueError(f"columns={asked} names a column twice")
    elif not layout.width:
        if shape is None:
            way_out = ", or comments='' if its lines are not comments" * bool(head.raw)
            raise head.error(0, f"the file has no rows, so it needs shape={way_out}")
        places = list(range(len(shape) + bool(has_value)))
    else:
        rows = [row.cells for row in layout.rows if len(row.cells) >= layout.width] + [names or []]
        places = [at for at in range(layout.width) if any(any(own[at : at + 1]) for own in rows)]
        blank = sorted(set(range(layout.width)) - set(places))
        if names and names == [*(f"i{axis}" for axis in range(len(names) - 1)), "value"]:
            has_value = has_value is not False  # as `write` names them
        elif names and names == [f"i{axis}" for axis in range(len(names))]:
            has_value = bool(has_value)
        else:
            places = _usual_columns(head, line, layout, places, has_value, shape)
    if has_value is None:
        has_value = len(places) > 2 if shape is None else len(places) > len(shape)
    if len(places) <= has_value:
        raise head.error(line, "a single column cannot hold both coordinates and values")
    value = places.pop() if has_value else None
    return _Columns(tuple(places), value, tuple(blank))


def _usual_columns(
    head: Head,
    line: int,
    layout: Layout,
    places: list[int],
    has_value: bool | None,
    shape: Shape | None,
) -> list[int]:
    """All of `places`, where they plainly are a graph or fit `shape`."""
    names = (
        [layout.names[at] if at < len(layout.names) else "" for at in places]
        if layout.names
        else []
    )
    roles = [role_of(name) for name in names]
    is_indexed = bool(names) and names[0] in ("", "Unnamed: 0")  # by pandas or R
    if is_indexed and len(names) > 2 and all(roles[1:]):
        places, names, roles, is_indexed = places[1:], names[1:], roles[1:], False
    homes = {top.SOURCE: 0, top.TARGET: 1, top.VALUE: len(roles) - 1}
    is_misplaced = any(homes.get(role or "", at) != at for at, role in enumerate(roles))
    ndim = 2 if shape is None else len(shape)
    fits = ndim <= len(places) <= ndim + 1 or (has_value is not None and len(places) <= 3)
    if fits and not is_misplaced and not is_indexed:
        return places
    shown = excerpt(", ".join(names), 200) if names else excerpt(head.lines[line].as_py())
    fault = "an unusual order of columns" if fits else f"{len(places)} column(s)"
    example = [name for name in names if name][:3] if names and not fits else [0, 1, 2]
    if fits:
        example = sorted(filter(None, names), key=lambda own: homes.get(role_of(own) or "", 1.5))
    raise head.error(
        line,
        f"the table has {fault} ({shown}); say which are the coordinates, and last the value, "
        f"with columns=, such as columns={example[: len(places)]}",
    )


def _find_column(head: Head, layout: Layout, wanted: str | int) -> int:
    line = layout.rows[0].line if layout.rows else 0
    if isinstance(wanted, int):
        if wanted >= layout.width > 0:
            raise head.error(
                line, f"columns= asks for {wanted}, but they are 0 to {layout.width - 1}"
            )
        return wanted
    found = top.place_of(wanted, layout.names or [])
    if len(found) != 1:
        known = f"the header is {excerpt(', '.join(layout.names), 200)}" if layout.names else ""
        fault = "more than one column has" if found else "no column has"
        raise head.error(
            max(line - 1, 0),
            f"{fault} the name {wanted!r} of columns=; {known or 'there is no header'}, and "
            "positions from 0 serve too",
        )
    return found[0]


def _column(layout: Layout, place: int | None) -> list[str]:
    cells = (row.cells for row in layout.rows if len(row.cells) >= layout.width)
    return [own[place] for own in cells if place is not None and place < len(own)]


def _holds_words(layout: Layout, place: int) -> bool:
    """A few words among numbers are more likely slips than labels."""
    given = [cell for cell in _column(layout, place) if cell.lower() not in top.MISSING]
    return 2 * sum(not top.is_numeral(cell) for cell in given) > len(given)


def _find_decimal(layout: Layout, place: int | None) -> str | None:
    """The mark of the first value in which it cannot be separating thousands."""
    for cell in filter(is_number, _column(layout, place)):
        for mark in ".,":
            if mark in cell and not re.match(grouped(mark) + "$", cell):
                return mark
    return None
