"""Arrays for many consumers in one buffer, so that no Python runs for each pair of tasks.

A buffer of 64-bit words holds a segment for each consumer. A segment is its own length, a tag,
the bytes of each field, and then the fields, each padded to whole words. Tags order a consumer's
segments by producer and then by batch, however they arrived, so results do not depend on timing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsparse_blocks.core.dtypes import INT64, Array, DType
from dsparse_blocks.core.ids import offsets
from dsparse_blocks.core.memory import allocate
from dsparse_blocks.kernels.arrays.partition import copy_segments, find_segments

WORD = INT64.itemsize
_PREFIX = 2  # words before the sizes of a segment's fields
_BATCH_BITS = 32  # of a tag, below the producer's number


class Field(NamedTuple):
    """A flat array in runs: run r is values[offsets[r]:offsets[r + 1]]."""

    values: Array
    offsets: Array

    @staticmethod
    def of_rows(table: Array) -> "Field":
        """A run for each item along the first axis."""
        return Field(table.ravel(), np.arange(len(table) + 1) * (table.size // max(len(table), 1)))

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def run(self, number: int) -> Array:
        return self.values[self.offsets[number] : self.offsets[number + 1]]


class Batch(NamedTuple):
    """Run r of every field goes to, or came from, task `peers[r]`. Peers ascend."""

    peers: Array
    fields: Sequence[Field]


class Parcel(NamedTuple):
    """words[offsets[c]:offsets[c + 1]] are the segments for `consumers[c]`, which ascend."""

    consumers: Array
    offsets: Array
    words: Array


def _copy(source: Array, starts: Array, lengths: Array, targets: Array, out: Array) -> None:
    """All positions are in bytes."""
    starts, lengths, targets = (np.asarray(array, INT64) for array in (starts, lengths, targets))
    source = np.ascontiguousarray(source).view(np.uint8)
    copy_segments(source, starts, lengths, targets, out.view(np.uint8))


def _field_starts(sizes: Array) -> Array:
    """From (segments, fields) bytes: the word where each field starts, then each segment's end."""
    starts = np.full((len(sizes), sizes.shape[1] + 1), _PREFIX + sizes.shape[1])
    starts[:, 1:] += np.cumsum((sizes + WORD - 1) // WORD, axis=1)
    return starts


def pack(batch: Batch, producer: int, sequence: int) -> Parcel:
    sizes = np.array([x.lengths.astype(INT64) * x.values.itemsize for x in batch.fields]).T
    starts = _field_starts(sizes)
    edges = offsets(starts[:, -1])
    words, heads = allocate(int(edges[-1]), INT64, "A batch of an exchange"), edges[:-1]
    words[heads[:, None] + starts[:, 1:] - 1] = 0  # the padding, which is sent too
    for number, (values, bounds) in enumerate(batch.fields):
        firsts = bounds[:-1].astype(INT64) * values.itemsize
        _copy(values, firsts, sizes[:, number], (heads + starts[:, number]) * WORD, words)
    words[heads], words[heads + 1] = starts[:, -1], producer << _BATCH_BITS | sequence
    words[heads[:, None] + _PREFIX + np.arange(sizes.shape[1])] = sizes
    return Parcel(batch.peers.astype(INT64, copy=False), edges, words)


def list_segments(words: Array) -> tuple[Array, Array, Array]:
    """The start, the length and the tag of each segment."""
    starts = np.empty(len(words) // _PREFIX, INT64)
    starts = starts[: find_segments(words, starts)].copy()
    return starts, words[starts], words[starts + 1]


def unpack(words: Array, dtypes: Sequence[DType]) -> Batch:
    """The fields of one consumer's segments, in the order of their tags."""
    heads, _, tags = list_segments(words)
    by_tag = np.argsort(tags)
    heads = heads[by_tag]
    sizes = words[heads[:, None] + _PREFIX + np.arange(len(dtypes))]
    starts, fields = (heads[:, None] + _field_starts(sizes)) * WORD, []
    for number, dtype in enumerate(dtypes):
        edges = offsets(sizes[:, number])
        values = allocate(int(edges[-1]) // dtype.itemsize, dtype, "What an exchange delivers")
        _copy(words, starts[:, number], sizes[:, number], edges[:-1], values)
        fields.append(Field(values, edges // dtype.itemsize))
    return Batch(tags[by_tag] >> _BATCH_BITS, fields)


def select(parcel: Parcel, places: Array) -> Parcel:
    """A copy of the segments for the consumers at these ascending places."""
    starts = parcel.offsets[places]
    lengths = parcel.offsets[places + 1] - starts
    edges = offsets(lengths)
    words = allocate(int(edges[-1]), INT64, "A batch of an exchange")
    _copy(parcel.words, starts * WORD, lengths * WORD, edges[:-1] * WORD, words)
    return Parcel(parcel.consumers[places], edges, words)


def merge(parcels: Sequence[Parcel]) -> Parcel:
    """One parcel, in which all that a consumer gets lies together."""
    if len(parcels) == 1:
        return parcels[0]
    consumers = np.concatenate([parcel.consumers for parcel in parcels])
    lengths = np.concatenate([np.diff(parcel.offsets) for parcel in parcels])
    by_consumer = np.argsort(consumers, kind="stable")
    edges, targets = offsets(lengths[by_consumer]), np.empty(len(lengths), INT64)
    targets[by_consumer] = edges[:-1]
    words, first = allocate(int(edges[-1]), INT64, "The buffer of an exchange"), 0
    for parcel in parcels:
        run = slice(first, first := first + len(parcel.consumers))
        starts = parcel.offsets[:-1] * WORD
        _copy(parcel.words, starts, lengths[run] * WORD, targets[run] * WORD, words)
    distinct, firsts = np.unique(consumers[by_consumer], return_index=True)
    return Parcel(distinct, np.append(edges[firsts], edges[-1]), words)
