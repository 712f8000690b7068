"""Which columns of a table hold the coordinates, and which the values."""

from typing import NamedTuple

from dsparse.interop.column_names import (
    VALUE,
    VALUE_NAME,
    are_default_names,
    find_column,
    order_by_role,
    role_of,
)
from dsparse.io.formats.tables.layout import Head, TableLayout
from dsparse.io.text.batches import excerpt
from dsparse_blocks.core.dtypes import Shape

_MAX_AXES = 32


class Columns(NamedTuple):
    axes: tuple[int, ...]
    value: int | None
    blank: tuple[int, ...]  # left out because they are empty in the head


def choose_columns(
    head: Head,
    layout: TableLayout,
    requested: list[str | int],
    has_value: bool | None,
    shape: Shape | None,
    any_width: bool,
) -> Columns:
    """`requested` is `columns=`. The table is a graph by default, unless `any_width` is set."""
    names, blank = layout.names or [], []
    if requested:
        places = [_locate(head, layout, key) for key in requested]
        if len(set(places)) < len(places):
            raise ValueError(f"columns={requested} names a column twice")
    elif not layout.width:
        if shape is None:
            remedy = ", or comments='' if its lines are not comments" * bool(head.raw)
            raise head.error(0, f"the file has no rows, so it needs shape={remedy}")
        places = list(range(len(shape) + bool(has_value)))
    elif names and are_default_names(names):
        places = list(range(len(names)))
        has_value = names[-1] == VALUE_NAME if has_value is None else has_value
    else:
        rows = [row.cells for row in layout.rows if len(row.cells) >= layout.width] + [names]
        places = [at for at in range(layout.width) if any(any(row[at : at + 1]) for row in rows)]
        blank = sorted(set(range(layout.width)) - set(places))
        ndim = 2 if shape is None else len(shape)
        widths = range(ndim, ndim + 2) if has_value is None or shape else range(1, 4)
        places = _ordered(head, layout, places, None if any_width else widths)
    if has_value is None:
        has_value = len(places) > len(shape) if shape is not None else any_width or len(places) > 2
    if not 0 < len(places) - has_value <= _MAX_AXES:
        cause = f"{len(places)} column(s) cannot be 1 to {_MAX_AXES} axes"
        remedy = " and a value; values=False reads coordinates alone" * has_value
        raise head.error(layout.first_line, cause + remedy)
    value = places.pop() if has_value else None
    return Columns(tuple(places), value, tuple(blank))


def _ordered(head: Head, layout: TableLayout, places: list[int], widths: range | None) -> list[int]:
    """The columns in order of role, less any row index. `widths` limits how many there may be."""
    padded = [*(layout.names or []), *[""] * layout.width]
    names = [padded[place] for place in places]
    is_indexed = bool(layout.names and names) and names[0] in ("", "Unnamed: 0")  # by pandas or R
    if is_indexed and len(names) > 2 and all(map(role_of, names[1:])):
        places, names, is_indexed = places[1:], names[1:], False
    fits = widths is None or len(places) in widths
    if fits and not is_indexed and (order := order_by_role(names, is_text=True)) is not None:
        return [places[at] for at in order]
    fault = "an unusual order of columns" if fits else f"{len(places)} column(s)"
    shown = ", ".join(names) if layout.names else head.lines[layout.first_line].as_py()
    example = sorted(filter(None, names), key=lambda name: role_of(name) == VALUE and fits)
    cause = f"the table has {fault} ({excerpt(shown, 200)})"
    remedy = "say which are the coordinates, and last the value, with columns=, such as columns="
    raise head.error(layout.first_line, f"{cause}; {remedy}{(example or places)[:3]}")


def _locate(head: Head, layout: TableLayout, key: str | int) -> int:
    if not layout.width and isinstance(key, int) and key >= 0:  # no row to check it against
        return key
    try:
        return find_column(key, layout.names or [], layout.width)
    except ValueError as error:
        line = layout.rows[0].line if layout.rows else 0
        is_name = isinstance(key, str)  # then the fault is in the header, a line above the rows
        raise head.error(max(line - is_name, 0), str(error)) from None
