"""The tasks that read entries: send each span's to their blocks, and build each block."""

import pickle
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dsparse.common.blame import blaming
from dsparse.io.common.casting import checked_cast, summing_dtype
from dsparse.io.common.entries import Entries, Reader, Span
from dsparse.run.exchange.spool import Inbox
from dsparse_blocks.core import build
from dsparse_blocks.core.block import Block, Box
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape
from dsparse_blocks.exchange.entries import entry_dtypes, entry_fields, listing_of_entries
from dsparse_blocks.exchange.parcels import Batch, Field

_BYTE = np.dtype(np.uint8)


class Settings(NamedTuple):
    dtype: DType  # of the tensor
    batch_bytes: int
    sent_entries: int  # how many are gathered before they are sent
    defers_faults: bool  # blocks raise them, so that the earliest in the file is reported


def count(reader: Reader, span: Span, batch_bytes: int) -> int:
    return reader.count(span, batch_bytes)


def verify(reader: Reader) -> None:
    reader.verify()


def _repeated(values: Array, count: int) -> Field:
    return Field(np.tile(values, count), np.arange(count + 1) * len(values))


def _batch(cells: Array, fields: list[Field], kind: int, records: int, fault: bytes = b"") -> Batch:
    """Before the entries come their kind with the records read, and any pickled error."""
    notes = np.array([kind, records]), np.frombuffer(fault, _BYTE)
    return Batch(cells, [*(_repeated(note, len(cells)) for note in notes), *fields])


def send_span(
    reader: Reader,
    span: Span,
    cuts: Sequence[Array],
    reach: Array,
    settings: Settings,
    counts: list[int],
    verified: None,
) -> Iterator[Batch]:
    """The span's entries, and then a report to each grid cell in `reach`.

    `counts` holds the number of records in each earlier span, if the reader needs that.
    """
    span = span._replace(first=sum(counts)) if counts else span
    dtype, records, fault = summing_dtype(reader.dtype, settings.dtype), 0, b""
    gathered: dict[int, list[Entries]] = {}

    def flush() -> Iterator[Batch]:
        while gathered:
            kind, batches = gathered.popitem()
            coords = list(map(_joined, zip(*(batch.coords for batch in batches), strict=True)))
            values = _joined([batch.values for batch in batches]).astype(dtype, copy=False)
            del batches
            yield _batch(*entry_fields(coords, values, cuts), kind, 0)

    try:
        for entries in reader.read(span, settings.batch_bytes):
            records += entries.records
            if len(entries.values):
                gathered.setdefault(entries.kind, []).append(entries)
            if sum(len(x.values) for xs in gathered.values() for x in xs) >= settings.sent_entries:
                yield from flush()
    except ValueError as error:
        if not settings.defers_faults:
            raise
        fault = pickle.dumps(error)
    yield from flush()
    empty = [_repeated(np.zeros(0, x), len(reach)) for x in entry_dtypes(reader.shape, dtype)]
    yield _batch(reach, empty, 0, records, fault)


def _joined(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def build_block(inbox: Inbox, reader: Reader, box: Box, dtype: DType, fill: Array | None) -> Block:
    dtypes = entry_dtypes(reader.shape, summing_dtype(reader.dtype, dtype))
    notes, faults, values, *axes = inbox.read([INT64, _BYTE, *dtypes]).fields
    if len(faults.values):
        raise pickle.loads(faults.run(int((faults.lengths > 0).argmax())).data)
    (kinds, records), coords = notes.values.reshape(-1, 2).T, [axis.values for axis in axes]
    reader.check(int(records.sum()), _by_kind(coords, values, kinds))
    try:
        listing = listing_of_entries(coords, values.values, box, reader.duplicates)
    except build.SumOverflowError as error:
        raise build.SumOverflowError(f"{reader.path}: {error}") from None
    except ValueError:
        raise reader.repeated(repeated_cell(coords) or ()) from None
    with blaming(reader.path):
        cast = checked_cast(listing.values, dtype)
    return build.from_listing(listing, fill, cast)


def unlisted_block(shape: Shape, fill: Array) -> Block:
    """For a grid cell that no span reaches. A task of `Block.empty` would be taken for zeros."""
    return Block.empty(shape, fill.dtype, fill)


def _by_kind(coords: list[Array], values: Field, kinds: Array) -> list[Entries]:
    if not kinds.any():
        return [Entries(coords, values.values)]
    of_entries = np.repeat(kinds.astype(np.uint8), values.lengths)
    masks = {kind: of_entries == kind for kind in np.unique(kinds).tolist()}
    return [Entries([x[at] for x in coords], values.values[at], 0, k) for k, at in masks.items()]


def repeated_cell(coords: Sequence[Array]) -> tuple[int, ...] | None:
    """The first cell in C order that occurs twice, if any does."""
    ordered = np.stack(coords)[:, np.lexsort(coords[::-1])]
    repeats = (ordered[:, 1:] == ordered[:, :-1]).all(axis=0)
    return tuple(ordered[:, repeats.argmax()].tolist()) if repeats.any() else None
