"""Shapes and counts in words, for plans and tensors alike."""

from collections.abc import Sequence


def format_shape(shape: Sequence[int]) -> str:
    return " x ".join(f"{size:,}" for size in shape) or "scalar"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def hedged(count: int, basis: str) -> tuple[str, str]:
    """A count as surely as its `basis` allows, and what is left to say of that basis."""
    if basis in ("", "at most"):
        return f"{basis} {count:,}".lstrip(), ""
    return f"about {count:,}", basis
