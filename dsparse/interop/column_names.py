"""Find a table's columns by name or position and order them by role, for text and Arrow alike."""

import re
from collections.abc import Sequence
from typing import Any

from dsparse.common.arguments import integer, is_sequence

VALUE_NAME = "value"

SOURCE, TARGET, VALUE, OTHER = "source", "target", "value", "other"
_ROLES = {
    SOURCE: r"(source|src|from|row|origin)(node)?(id|index|idx)?",
    TARGET: r"(target|dst|dest|destination|to|col|column)(node)?(id|index|idx)?",
    VALUE: r"(value|val|weight|count|rating|score|amount)s?",
    OTHER: r"(node|id|user|item|vertex|name|gene|protein)(id)?[12ab]?|i\d+|v[12]|head|tail",
}


def default_names(ndim: int, has_values: bool = True) -> list[str]:
    """The names that dsparse writes: i0, i1, ..., value."""
    return [f"i{axis}" for axis in range(ndim)] + [VALUE_NAME] * has_values


def are_default_names(names: list[str]) -> bool:
    return names in (default_names(len(names), False), default_names(len(names) - 1))


def are_axis_names(names: Sequence[str]) -> bool:
    """Whether all are like i0 and i1, in any order and with any gaps."""
    return all(re.fullmatch(r"i\d+", name) for name in names)


def bare_word(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name.lower())


def role_of(name: str) -> str | None:
    """What a column of this name usually holds."""
    word = bare_word(name)
    return next((role for role, words in _ROLES.items() if re.fullmatch(words, word)), None)


def as_columns(columns: Any) -> list[str | int]:
    """The names and positions in a reader's `columns=`; empty for None."""
    if columns is None:
        return []
    if not is_sequence(columns) or not len(columns):
        raise TypeError(f"columns must be a list of names or positions, not {columns!r}")
    return [str(c) if isinstance(c, str) else integer(c, "Each of columns") for c in columns]


def positions_of(wanted: str, names: Sequence[str]) -> list[int]:
    """The exact matches, or failing those the matches in any case."""
    exact = [at for at, name in enumerate(names) if name == wanted]
    return exact or [at for at, name in enumerate(names) if name.lower() == wanted.strip().lower()]


def find_column(key: str | int, names: Sequence[str], width: int) -> int:
    """The position, from 0, that a name or a position means among `width` columns."""
    if isinstance(key, str):
        matches = positions_of(key, names)
    else:
        matches = [key % width] if -width <= key < width else []
    if len(matches) == 1:
        return matches[0]
    fault = "more than one column is named" if matches else "there is no column"
    shown = repr(list(names))
    shown = shown if len(shown) <= 200 else f"{shown[:200]}..."
    header = f"the names are {shown}" if names else "there is no header"
    positions = f", and by position they are 0 to {width - 1}" * bool(width)
    raise ValueError(f"{fault} {key!r} for columns=; {header}{positions}")


def order_by_role(names: Sequence[str], *, is_text: bool) -> list[int] | None:
    """The positions of the axes and then the values, or None if a name contradicts its position.

    In text only an edge list's columns move, as in (weight, source, target). In Arrow only those
    with dsparse's names do: `value` goes last, and i0, i1, ... are sorted.
    """
    roles, order = list(map(role_of, names)), list(range(len(names)))
    if is_text:
        if len(names) > 3:  # no edge list, so the roles say nothing
            return order
        if set(roles) == set(usual := [SOURCE, TARGET, VALUE][: len(names)]):
            return [roles.index(role) for role in usual]
    else:
        axes = [at for at in order if names[at] != VALUE_NAME]
        values = [at for at in order if names[at] == VALUE_NAME]
        if are_axis_names([names[at] for at in axes]):
            return sorted(axes, key=lambda at: int(names[at][1:])) + values
        order = axes + values
    expected: dict[str | None, int] = {SOURCE: 0, TARGET: 1, VALUE: len(names) - 1}
    is_usual = all(expected.get(roles[at], place) == place for place, at in enumerate(order))
    return order if is_usual else None
