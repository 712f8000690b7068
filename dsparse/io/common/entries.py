"""What a format that lists entries in any order provides, for `streaming.shuffle` to read it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dsparse.model.sample import Sample
from dsparse_blocks.core.block import Box
from dsparse_blocks.core.build import Duplicates
from dsparse_blocks.core.dtypes import Array, DType, Shape

# Large, since threads hand the GIL over a fixed number of times for each batch.
BATCH_BYTES = 1 << 21


class Entries(NamedTuple):
    coords: list[Array]  # 0-based and in range
    values: Array
    records: int = 0  # how many rows of the file they came from
    kind: int = 0  # a tag for `Reader.check`; batches of different kinds are never merged


class Span(NamedTuple):
    """The share of a file that one task reads, in units that the reader chooses."""

    start: int
    stop: int | None
    first: int | None = None  # how many records precede the span, if known
    bounds: Box | None = None  # contains every entry of the span


@dataclass(frozen=True)
class Reader(ABC):
    """Reads spans of a file. It is sent to the workers, and its repr is part of task keys."""

    path: str
    shape: Shape
    dtype: DType
    duplicates: Duplicates

    @abstractmethod
    def read(self, span: Span, batch_bytes: int) -> Iterator[Entries]: ...

    @property
    def needs_position(self) -> bool:
        """Whether `read` needs `Span.first`, so that the earlier spans must be counted."""
        return False

    @property
    def index_base(self) -> int | None:
        """The number that the file counts from, where its format leaves that open."""
        return None

    @property
    def has_checksum(self) -> bool:
        """Whether only a span of the whole file notices damage, so that shorter ones `verify`."""
        return False

    def verify(self) -> None:  # noqa: B027
        """Refuse the file if it is damaged anywhere."""

    def count(self, span: Span, batch_bytes: int) -> int:
        return sum(entries.records for entries in self.read(span, batch_bytes))

    def check(self, records: int, entries: Sequence[Entries]) -> None:  # noqa: B027
        """Refuse faults that no single span shows, given a block's entries and records read."""

    def repeated(self, cell: tuple[int, ...]) -> ValueError:
        return ValueError(f"{self.path} holds {cell} more than once")


class Outline(ABC):
    """What the planner knows of a file before it is read."""

    entries: float  # an upper bound
    can_seek: bool  # otherwise reading a span means reading everything before it

    @abstractmethod
    def spans(self, count: int) -> list[Span]:
        """At most `count` spans with about as many entries in each."""

    def sample(self) -> Sample | None:
        return None
