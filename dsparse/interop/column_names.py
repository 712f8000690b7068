"""What the names of a table's columns mean, in text and in Arrow alike."""

import re
from collections.abc import Sequence

VALUE_NAME = "value"

SOURCE, TARGET, VALUE, OTHER = "source", "target", "value", "other"
_ROLES = {
    SOURCE: r"(source|src|from|row|origin)(node)?(id|index|idx)?",
    TARGET: r"(target|dst|dest|destination|to|col|column)(node)?(id|index|idx)?",
    VALUE: r"(value|val|weight|count|rating|score|amount)s?",
    OTHER: r"(node|id|user|item|vertex|name|gene|protein)(id)?[12ab]?|i\d+|v[12]|head|tail",
}


def axis_names(ndim: int) -> list[str]:
    """As dsparse writes them, before `VALUE_NAME`."""
    return [f"i{axis}" for axis in range(ndim)]


def role_of(name: str) -> str | None:
    """What a column of this name usually holds."""
    word = re.sub(r"[\s_.-]", "", name.lower())
    return next((role for role, words in _ROLES.items() if re.fullmatch(words, word)), None)


def is_unusual_order(names: Sequence[str]) -> bool:
    """Whether the names belie their places, as in (weight, source, target)."""
    homes = {SOURCE: 0, TARGET: 1, VALUE: len(names) - 1}
    return any(homes.get(role_of(name) or "", place) != place for place, name in enumerate(names))
