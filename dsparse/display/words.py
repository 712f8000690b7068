"""Shapes and counts in words, for plans and tensors alike."""

from collections.abc import Sequence


def format_shape(shape: Sequence[int]) -> str:
    return " x ".join(f"{size:,}" for size in shape) or "scalar"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def hedged(count: int, basis: str) -> tuple[str, str]:
    """A count, with "about" or "at most" as its `basis` requires, and any basis left to show."""
    if basis in ("", "at most"):
        return f"{basis} {count:,}".lstrip(), ""
    return f"about {count:,}", basis
