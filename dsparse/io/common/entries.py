"""What a format provides if its files list entries, in any order. `shuffle` makes the blocks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dsparse.model.sample import Sample
from dsparse_blocks.core.block import Box
from dsparse_blocks.core.build import Duplicates
from dsparse_blocks.core.dtypes import Array, DType, Shape


class Entries(NamedTuple):
    coords: list[Array]  # 0-based and in range
    values: Array
    records: int = 0  # how many rows of the file they came from
    kind: int = 0  # the reader's own, for its `check`. Kinds are never mixed.


class Span(NamedTuple):
    """The share of a file that one task reads, in the reader's own units."""

    start: int
    stop: int | None
    first: int | None = None  # the records before it, if known
    bounds: Box | None = None  # holds every entry


@dataclass(frozen=True)
class Reader(ABC):
    """It travels to the workers, and its repr is part of their tasks' keys."""

    path: str
    shape: Shape
    dtype: DType
    duplicates: Duplicates

    @abstractmethod
    def read(self, span: Span, batch_bytes: int) -> Iterator[Entries]: ...

    @property
    def needs_first(self) -> bool:
        """Whether a span's `first` must be known, if need be by a `count` of those before it."""
        return False

    def count(self, span: Span, batch_bytes: int) -> int:
        return sum(entries.records for entries in self.read(span, batch_bytes))

    def check(self, records: int, entries: Sequence[Entries]) -> None:  # noqa: B027
        """Refuse what no one span shows, given a block's entries and all its spans' records."""

    def repeated(self, cell: tuple[int, ...]) -> ValueError:
        return ValueError(f"{self.path} holds {cell} more than once")


class Outline(ABC):
    """What the planner knows of a file before it is read."""

    entries: float
    can_seek: bool  # otherwise each span reads through all that is before it
    basis = "at most"

    @abstractmethod
    def spans(self, count: int) -> list[Span]:
        """At most `count` spans with about as many entries in each."""

    def sample(self) -> Sample | None:
        return None


# Threads hand Python's lock over a fixed number of times for each batch, so it is not small.
BATCH_BYTES = 1 << 21
