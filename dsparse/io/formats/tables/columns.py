"""Which columns of a table hold the coordinates, and which the values."""

from typing import Any, NamedTuple

from dsparse.common.arguments import integer, is_sequence
from dsparse.interop.column_names import (
    SOURCE,
    TARGET,
    VALUE,
    VALUE_NAME,
    axis_names,
    is_unusual_order,
    role_of,
)
from dsparse.io.formats.tables.layout import Head, TableLayout, place_of
from dsparse.io.text.batches import excerpt
from dsparse_blocks.core.dtypes import Shape

_MAX_AXES = 32


class Columns(NamedTuple):
    axes: tuple[int, ...]
    value: int | None
    blank: tuple[int, ...]  # left out because they are empty in the head


def as_columns(columns: Any) -> list[str | int]:
    if columns is None:
        return []
    if not is_sequence(columns) or not len(columns):
        raise TypeError(f"columns must be a list of names or positions, not {columns!r}")
    return [
        str(own) if isinstance(own, str) else integer(own, "Each of columns", 0) for own in columns
    ]


def choose_columns(
    head: Head,
    layout: TableLayout,
    asked: list[str | int],
    has_value: bool | None,
    shape: Shape | None,
    any_width: bool,
) -> Columns:
    """Unless `any_width` or the arguments say otherwise, the table is a graph."""
    names, blank = layout.names or [], []
    axes = axis_names(len(names))
    if asked:
        places = [_find_column(head, layout, own) for own in asked]
        if len(set(places)) < len(places):
            raise ValueError(f"columns={asked} names a column twice")
    elif not layout.width:
        if shape is None:
            way_out = ", or comments='' if its lines are not comments" * bool(head.raw)
            raise head.error(0, f"the file has no rows, so it needs shape={way_out}")
        places = list(range(len(shape) + bool(has_value)))
    elif names and names in (axes, [*axes[:-1], VALUE_NAME]):  # as `write` names them
        places = list(range(len(names)))
        has_value = names != axes if has_value is None else has_value
    else:
        rows = [row.cells for row in layout.rows if len(row.cells) >= layout.width] + [names]
        places = [at for at in range(layout.width) if any(any(own[at : at + 1]) for own in rows)]
        blank = sorted(set(range(layout.width)) - set(places))
        ndim = 2 if shape is None else len(shape)
        widths = range(ndim, ndim + 2) if has_value is None or shape else range(1, 4)
        places = _in_usual_order(
            head, layout, places, range(len(places) + 1) if any_width else widths
        )
    if has_value is None:
        has_value = len(places) > len(shape) if shape is not None else any_width or len(places) > 2
    if not 0 < len(places) - has_value <= _MAX_AXES:
        cause = f"{len(places)} column(s) cannot be 1 to {_MAX_AXES} axes"
        way_out = " and a value; values=False reads coordinates alone" * has_value
        raise head.error(layout.first_line, cause + way_out)
    value = places.pop() if has_value else None
    return Columns(tuple(places), value, tuple(blank))


def _in_usual_order(head: Head, layout: TableLayout, places: list[int], widths: range) -> list[int]:
    """All the columns, if there is no doubt about what each is for."""
    padded = [*(layout.names or []), *[""] * layout.width]
    names = [padded[place] for place in places]
    roles = [role_of(name) for name in names]
    is_indexed = bool(layout.names and names) and names[0] in ("", "Unnamed: 0")  # by pandas or R
    if is_indexed and len(names) > 2 and all(roles[1:]):
        places, names, roles, is_indexed = places[1:], names[1:], roles[1:], False
    usual, fits = [SOURCE, TARGET, VALUE][: len(roles)], len(places) in widths
    if fits and len(roles) in (2, 3) and set(roles) == set(usual):
        return [places[roles.index(role)] for role in usual]
    is_misplaced = len(names) <= 3 and is_unusual_order(names)
    if fits and not is_misplaced and not is_indexed:
        return places
    fault = "an unusual order of columns" if fits else f"{len(places)} column(s)"
    shown = ", ".join(names) if layout.names else head.lines[layout.first_line].as_py()
    example: list[Any] = sorted(filter(None, names), key=lambda own: role_of(own) == VALUE and fits)
    raise head.error(
        layout.first_line,
        f"the table has {fault} ({excerpt(shown, 200)}); say which are the coordinates, and last "
        f"the value, with columns=, such as columns={(example or places)[:3]}",
    )


def _find_column(head: Head, layout: TableLayout, wanted: str | int) -> int:
    line = layout.rows[0].line if layout.rows else 0
    if isinstance(wanted, int):
        if wanted >= layout.width > 0:
            raise head.error(
                line, f"columns= asks for {wanted}, but they are 0 to {layout.width - 1}"
            )
        return wanted
    found = place_of(wanted, layout.names or [])
    if len(found) != 1:
        known = f"the header is {excerpt(', '.join(layout.names), 200)}" if layout.names else ""
        fault = "more than one column has" if found else "no column has"
        raise head.error(
            max(line - 1, 0),
            f"{fault} the name {wanted!r} of columns=; {known or 'there is no header'}, and "
            "positions from 0 serve too",
        )
    return found[0]
