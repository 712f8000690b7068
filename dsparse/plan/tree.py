"""Combining many partial results in a tree, so that no task takes more than a few."""

from collections.abc import Callable
from typing import TypeVar

Term = TypeVar("Term")


def tree_reduce(
    terms: list[Term],
    fan_in: Callable[[list[Term]], int],
    combine: Callable[[list[Term]], Term],
    finish: Callable[[list[Term]], Term] | None = None,
) -> Term:
    """Combine neighbours, `fan_in(level)` at a time. `finish`, if given, makes the root."""
    while len(terms) > (width := fan_in(terms)):
        groups = (terms[first : first + width] for first in range(0, len(terms), width))
        terms = [group[0] if len(group) == 1 else combine(group) for group in groups]
    if finish is not None:
        return finish(terms)
    return terms[0] if len(terms) == 1 else combine(terms)
