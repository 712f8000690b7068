"""Where parcels wait for their consumers: in memory while they are few, and else on disk."""

import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dsparse.run.exchange.spill import Spill, Spilled
from dsparse_blocks.core.dtypes import INT64, Array, DType
from dsparse_blocks.core.ids import offsets, run_starts
from dsparse_blocks.core.memory import allocate
from dsparse_blocks.exchange.parcels import WORD, Batch, Parcel, list_segments, merge, unpack

_COARSE_BYTES = 32 << 10  # for each consumer, from which merging costs more than separate reads


class _Region(NamedTuple):
    """Whole segments, which lie together in a parcel."""

    words: Array | Spilled
    start: int
    length: int


def _read(regions: Sequence[_Region]) -> Array:
    if len(regions) == 1 and not isinstance(words := regions[0].words, Spilled):
        return words[regions[0].start :][: regions[0].length]
    out, stop = allocate(sum(x.length for x in regions), INT64, "What an exchange delivers"), 0
    for words, start, length in regions:
        target = out[stop : (stop := stop + length)]
        if isinstance(words, Spilled):
            words.read_into(start, target)
        else:
            target[:] = words[start : start + length]
    return out


class Inbox:
    """All that was sent to one consumer. It can be read any number of times."""

    def __init__(self, regions: Sequence[_Region]) -> None:
        self._regions = regions

    @property
    def nbytes(self) -> int:
        return sum(region.length for region in self._regions) * WORD

    def read(self, dtypes: Sequence[DType]) -> Batch:
        return unpack(_read(self._regions), dtypes)

    def read_in_batches(self, dtypes: Sequence[DType], max_bytes: float) -> Iterator[Batch]:
        """As `read`, about `max_bytes` at a time. The batches do not depend on timing."""
        regions = self._regions
        if self.nbytes <= max_bytes:
            yield unpack(_read(regions), dtypes)
            return
        tagged = [
            (tag, _Region(region.words, region.start + start, length))
            for region in regions
            for start, length, tag in np.transpose(list_segments(_read([region]))).tolist()
        ]
        segments = [segment for _, segment in sorted(tagged, key=lambda pair: pair[0])]
        starts = offsets(np.array([segment.length for segment in segments]))[:-1]
        firsts = run_starts(starts * WORD // max_bytes).tolist()
        for first, stop in itertools.pairwise([*firsts, len(segments)]):
            yield unpack(_read(segments[first:stop]), dtypes)


class Mail:
    """Parcels that no longer change."""

    def __init__(self, parcels: Iterable[Parcel]) -> None:
        self.parcels = list(parcels)

    def seal(self, receipts: Sequence["Mail"]) -> "Mail":
        return Mail(parcel for mail in receipts for parcel in mail.parcels)

    @cached_property
    def _index(self) -> Array:
        """(4, regions), by consumer: the consumer, the parcel, the start and the length."""
        columns = [
            (consumers, np.full(len(consumers), number), edges[:-1], np.diff(edges))
            for number, (consumers, edges, _) in enumerate(self.parcels)
        ]
        index = np.hstack([np.zeros((4, 0), INT64), *columns])
        return np.ascontiguousarray(index[:, np.argsort(index[0], kind="stable")])

    def inbox(self, consumer: int) -> Inbox:
        first, stop = self._index[0].searchsorted((consumer, consumer + 1))
        regions = zip(*self._index[1:, first:stop].tolist(), strict=True)
        return Inbox([_Region(self.parcels[n].words, start, size) for n, start, size in regions])

    def __sizeof__(self) -> int:
        arrays = (array for parcel in self.parcels for array in parcel)
        return object.__sizeof__(self) + sum(x.nbytes for x in arrays if isinstance(x, np.ndarray))


class Spool:
    """Takes parcels from any thread, and spills them as one whenever they reach `max_bytes`.

    So a consumer reads once for each such run, and not once for each producer.
    """

    def __init__(self, folder: str, max_bytes: int) -> None:
        self._folder, self._max_bytes = folder, max_bytes
        self._lock = threading.Lock()  # also makes producers wait for the disk
        self._held: list[Parcel] = []
        self._held_bytes = 0
        self._spill: Spill | None = None
        self._runs: list[Parcel] = []
        self._mail = Mail(())

    def add(self, parcel: Parcel) -> None:
        with self._lock:
            self._held.append(parcel)
            self._held_bytes += parcel.words.nbytes
            if self._held_bytes >= self._max_bytes:
                self._spill_held()

    def _spill_held(self) -> None:
        self._spill = self._spill or Spill(self._folder)
        for run in self._take_runs():
            self._runs.append(run._replace(words=self._spill.put(run.words)))  # type: ignore[arg-type]

    def _take_runs(self) -> list[Parcel]:
        held, self._held, nbytes, self._held_bytes = self._held, [], self._held_bytes, 0
        is_coarse = nbytes >= _COARSE_BYTES * sum(len(parcel.consumers) for parcel in held)
        return held if is_coarse else [merge(held)]

    def send(self, parcels: Iterable[Parcel]) -> "Spool":
        for parcel in parcels:
            self.add(parcel)
            del parcel  # or it would live while the next is made
        return self

    def seal(self, receipts: object = None) -> Mail:
        with self._lock:
            if self._held and self._spill:
                self._spill_held()
            elif self._held:
                self._runs += self._take_runs()
            if len(self._mail.parcels) < len(self._runs):
                self._mail = Mail(self._runs)
            return self._mail

    def __reduce__(self) -> tuple[Any, ...]:
        # Tasks in other processes cannot share it, and get None.
        return type(None), ()
