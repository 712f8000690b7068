"""Which columns of a table hold the coordinates, and which the values."""

from typing import NamedTuple

from dsparse.interop.column_names import (
    VALUE,
    VALUE_NAME,
    are_axis_names,
    are_default_names,
    find_column,
    order_by_role,
    role_of,
)
from dsparse.io.formats.tables.layout import Head, TableLayout
from dsparse.io.text.batches import excerpt
from dsparse.io.text.hints import IF_TWO_KINDS, are_alike, columns_option, is_id, named_columns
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
    else:
        rows = [row.cells for row in layout.rows if len(row.cells) >= layout.width] + [names]
        places = [at for at in range(layout.width) if any(any(row[at : at + 1]) for row in rows)]
        blank = sorted(set(range(layout.width)) - set(places))
        places, states_value = _ordered(head, layout, places, has_value, shape, any_width)
        has_value = states_value if has_value is None else has_value
    if has_value is None:
        has_value = len(places) > len(shape) if shape is not None else any_width or len(places) > 2
    if not 0 < len(places) - has_value <= _MAX_AXES:
        cause = f"{len(places)} column(s) cannot be 1 to {_MAX_AXES} axes"
        remedy = " and a value; values=False reads coordinates alone" * has_value
        raise head.error(layout.first_line, cause + remedy)
    value = places.pop() if has_value else None
    return Columns(tuple(places), value, tuple(blank))


def _ordered(
    head: Head,
    layout: TableLayout,
    places: list[int],
    has_value: bool | None,
    shape: Shape | None,
    any_width: bool,
) -> tuple[list[int], bool | None]:
    """The columns by role, less any row index, and whether dsparse's own header names a value."""
    padded = [*(layout.names or []), *[""] * layout.width]
    names = [padded[place] for place in places]
    is_indexed = bool(layout.names and names) and names[0] in ("", "Unnamed: 0")  # by pandas or R
    if is_indexed:
        places, names = places[1:], names[1:]
    is_known = not is_indexed or (len(names) > 1 and all(map(role_of, names)))
    ndim = 2 if shape is None else len(shape)
    widths = range(ndim, ndim + 2) if has_value is None or shape else range(1, 4)
    fits = any_width or len(places) in widths
    if is_known and (order := _by_own_names(names)) is not None:
        if are_default_names([names[at] for at in order]):
            return [places[at] for at in order], VALUE_NAME in names
        if fits:
            return [places[at] for at in order], None
    if is_known and fits and (order := order_by_role(names, is_text=True)) is not None:
        return [places[at] for at in order], None
    fault = "an unusual order of columns" if fits else f"{len(places)} column(s)"
    shown = ", ".join(layout.names or []) or head.lines[layout.first_line].as_py()
    cause = f"the table has {fault} ({excerpt(shown, 200)})"
    remedy = "say which are the coordinates, and last the value, with columns="
    if layout.names and (example := named_columns(padded, places, ndim, has_value)):
        remedy += f", such as {columns_option(padded, example, ndim)}"
    elif not layout.names and len(places) > ndim:
        example = places[: ndim + (has_value is not False)]
        remedy += f"; if those are the first, pass {columns_option(padded, example, ndim)}"
    elif ndim == 2:
        remedy += IF_TWO_KINDS
    has_roles = any(is_id(name) or role_of(name) for name in names) and not are_alike(names)
    if not any_width and (not has_roles if layout.names else len(places) > 4):
        remedy += "; if the table is itself the matrix, pass layout='dense'"
    raise head.error(layout.first_line, f"{cause}; {remedy}")


def _by_own_names(names: list[str]) -> list[int] | None:
    """i0, i1, ... by their numbers and then the value, wherever the header has them."""
    values = [at for at, name in enumerate(names) if role_of(name) == VALUE]
    axes = [at for at in range(len(names)) if at not in values]
    if axes and len(values) < 2 and are_axis_names([names[at] for at in axes]):
        return sorted(axes, key=lambda at: int(names[at][1:])) + values
    # Among other names, a count or a score may be a coordinate, but `value` is not.
    if len(names) > 3 and len(values) == 1 and names[values[0]].lower() == VALUE_NAME:
        return axes + values
    return None


def _locate(head: Head, layout: TableLayout, key: str | int) -> int:
    if not layout.width and isinstance(key, int) and key >= 0:  # no row to check it against
        return key
    try:
        return find_column(key, layout.names or [], layout.width)
    except ValueError as error:
        line = layout.rows[0].line if layout.rows else 0
        is_name = isinstance(key, str)  # then the fault is in the header, a line above the rows
        raise head.error(max(line - is_name, 0), str(error)) from None
