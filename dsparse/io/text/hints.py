"""What a header's names suggest. They word errors and warnings, and never change a result."""

import re
from collections.abc import Sequence

from dsparse.interop.column_names import SOURCE, TARGET, VALUE, bare_word, role_of
from dsparse.io.text.batches import excerpt

IF_TWO_KINDS = ", with square=False if its ids are of two kinds, as users and films are"

_TIME = re.compile(
    r"t|ts|unixts|epoch|year|month|day|(unix|start|end|event)?(date|time|datetime)(utc|ms|s)?"
    r"|.*timestamp.*|(created|updated)(at|utc)?"
)
_ID = re.compile(r"[\s_.-](id|Id|ID)$|[a-z]I[dD]$")
_KINDS = set(
    """user customer person author actor student item movie film product book song track artist
    business course paper page tag doc document word term gene cell sample drug disease
    title article game isbn asin""".split()
)


def _stem(name: str) -> str:
    """What a column's ids are of: "user" for userId, user_2 and User B."""
    return re.sub(
        r"(?<=.)s?(id|idx|index|name)?\d*$", "", bare_word(re.sub(r"[\s_.-][abAB]$", "", name))
    )


def is_time(name: str) -> bool:
    return bool(_TIME.fullmatch(bare_word(name)))


def is_id(name: str) -> bool:
    return role_of(name) not in (None, VALUE) or _stem(name) in _KINDS or bool(_ID.search(name))


def are_alike(names: Sequence[str]) -> bool:
    """Whether they are one word with different numbers, as sample1 and sample2 are."""
    return all(names) and len(set(map(_stem, names))) == 1


def differ_in_kind(first: str, second: str) -> bool:
    return len({_stem(first), _stem(second)} & _KINDS) == 2


def columns_option(names: Sequence[str], places: Sequence[int], ndim: int) -> str:
    """`columns=` for these places, the first `ndim` of them ids, with what must go with it."""
    are_named = all(names[at] and names.count(names[at]) == 1 for at in places)
    option = f"columns={[names[at] for at in places] if are_named else list(places)}"
    if ndim != 2:
        return option + ", values=False" * (len(places) == ndim)
    pair = [names[at] for at in places[:2]]
    if differ_in_kind(*pair):
        return f"{option}, square=False"
    if are_alike(pair) or set(map(role_of, pair)) == {SOURCE, TARGET}:
        return option
    return option + IF_TWO_KINDS


def named_columns(
    names: Sequence[str], places: Sequence[int], ndim: int, has_value: bool | None
) -> list[int] | None:
    """The ids and then any value, if the names leave one choice. A time is never the value."""
    roles = {at: role_of(names[at]) for at in places}
    values = [at for at in places if roles[at] == VALUE]
    others = [at for at in places if at not in values and not is_time(names[at])]
    ids = [at for role in (SOURCE, TARGET) for at in others if roles[at] == role]
    if len(ids) != ndim:
        ids = [at for at in others if is_id(names[at])]
    if len(ids) != ndim and len(others) <= ndim + (not values):
        ids = others[:ndim]
    values = [] if has_value is False else values or [at for at in others if at not in ids]
    return ids + values if len(ids) == ndim and len(values) < 2 else None


def value_doubts(names: Sequence[str], places: Sequence[int], value: int | None) -> list[str]:
    """What speaks against taking the columns at `places` for the axes, and the last for values."""
    if value is None or role_of(name := names[value]) == VALUE:
        return []
    axes, fact = list(places), f"the column {excerpt(name)} was taken for the values"
    if others := [at for at in axes if role_of(names[at]) == VALUE]:
        axes = [at for at in (*axes, value) if at != others[0]]
        option = columns_option(names, [*axes, others[0]], len(axes))
        return [
            f"{fact}, since it is last; if {excerpt(names[others[0]])} holds them, pass {option}"
        ]
    if is_time(name):
        option = columns_option(names, axes, len(axes))
        return [f"{fact}, but seems to hold times; to count the rows instead, pass {option}"]
    return []


def kind_doubts(names: Sequence[str], are_words: Sequence[bool]) -> list[str]:
    if not differ_in_kind(*names) and len(set(are_words)) == 1:
        return []
    kinds = " and ".join(map(excerpt, names)) if all(names) else "words and numbers"
    return [
        f"its ids, {kinds}, seem to be of two kinds, but were read as the nodes of one square "
        "graph; pass square=False to give each axis its own"
    ]
