"""Text files that do not state their shape: scanned once when opened, and read again later."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsparse.io.common.entries import BATCH_BYTES, Entries, Outline, Reader, Span
from dsparse.io.streaming.shuffle import batch_bytes, parallel_spans
from dsparse.io.text.batches import BadLine, Batch, OpenQuoteError, Text
from dsparse.io.text.numbers import FLOAT64, UINT64, BadRow, Column, check_range
from dsparse.model.machine import current_machine
from dsparse.model.part import new_task, opaque_part
from dsparse.model.sample import POINTS, Sample
from dsparse.run.execute import evaluate
from dsparse_blocks.core.block import Box
from dsparse_blocks.core.dtypes import INT64, MAX_EXTENT, Array, DType, Shape, index_dtype
from dsparse_blocks.core.survey import strata

_LINE_BYTES = 16  # a guess, used only to divide a scan among tasks


class Parsed(NamedTuple):
    coords: list[Any]  # for each axis, the file's indices as an array or its labels in Arrow
    values: Array
    records: int


class Parser(ABC):
    """Parses a batch of one format's lines. Its repr is part of task keys."""

    rows_are_lines = False  # whether the first axis counts the records

    @property
    @abstractmethod
    def index_columns(self) -> tuple[Column, ...]:
        """The column that holds each axis's indices."""

    @abstractmethod
    def parse(self, data: bytes, dtype: DType | None) -> Parsed:
        """With no `dtype`, the values serve to infer one. Raises BadLine or BadRow."""

    @abstractmethod
    def lines(self, data: bytes) -> Array:
        """The line of each entry."""


class BatchSummary(NamedTuple):
    start: int
    stop: int
    records: int
    entries: int
    dtype: DType
    ranges: list[tuple[int, int] | None]  # the min and max index on each axis
    points: list[Any]  # sampled coordinates, in the form of `Parsed.coords`
    value_range: tuple[int, int] | None  # the min and max value, if they are signed integers


class Limits(NamedTuple):
    """The min and max index that each axis may have."""

    low: int
    highs: tuple[int, ...]

    @staticmethod
    def of(shape: Shape | None, ndim: int, base: int | None) -> "Limits":
        sizes = shape or (MAX_EXTENT - 1,) * ndim
        return Limits(base or 0, tuple(size - (base == 0) for size in sizes))


def _parse(parser: Parser, dtype: DType | None, limits: Limits, batch: Batch) -> Parsed:
    try:
        parsed = parser.parse(batch.data, dtype)
        axes = zip(parsed.coords, limits.highs, parser.index_columns, strict=True)
        for axis, high, column in itertools.islice(axes, parser.rows_are_lines, None):
            if isinstance(axis, np.ndarray):
                remedy = f"{column.remedy}; check shape= and index_base="
                check_range(axis, limits.low, high, column.name, remedy)
    except BadRow as bad:
        raise BadLine(int(parser.lines(batch.data)[bad.row]), bad.cause) from None
    return parsed


def _distinct(labels: Sequence[pa.Array]) -> pa.Array:
    wide = pa.large_string()
    return pc.unique(pa.chunked_array([array.cast(wide) for array in labels], wide))


def _range(column: Any) -> tuple[int, int] | None:
    are_integers = isinstance(column, np.ndarray) and column.dtype.kind == "i" and len(column)
    return (int(column.min()), int(column.max())) if are_integers else None


def _scan_span(
    text: Text, parser: Parser, limits: Limits, span: Span, size: int, text_bytes: int
) -> tuple[list[BatchSummary], list[pa.Array]] | ValueError:
    """Returns a fault instead of raising it, so that the earliest in the file is reported."""
    summaries: list[BatchSummary] = []
    labels: list[list[pa.Array]] = [[] for _ in parser.index_columns]
    parse = partial(_parse, parser, None, limits)
    try:
        for batch, parsed in text.parse(span.start, span.stop, size, parse):
            total = len(parsed.values)
            wanted = min(total, POINTS, max(POINTS * len(batch.data) // max(text_bytes, 1), 4))
            picked = (strata(wanted) * total).astype(INT64)
            ranges = [_range(axis) for axis in parsed.coords]
            for axis, axis_labels in zip(parsed.coords, labels, strict=True):
                if not isinstance(axis, np.ndarray):
                    axis_labels.append(pc.unique(axis))
                    if sum(map(len, axis_labels[1:])) > len(axis_labels[0]):
                        axis_labels[:] = [_distinct(axis_labels)]
            points = [axis.take(picked) for axis in parsed.coords]
            header = (batch.start, batch.stop, parsed.records, total, parsed.values.dtype)
            summaries.append(BatchSummary(*header, ranges, points, _range(parsed.values)))
    except ValueError as error:
        return error
    return summaries, [_distinct(axis_labels) for axis_labels in labels]


def byte_spans(text: Text, count: int) -> list[Span]:
    """Even shares of the text. The last runs to the end, wherever that is."""
    size = max(text.estimate_size() - text.start, 0) if count > 1 else 0
    starts = sorted({text.start + size * share // count for share in range(count)})
    return [
        Span(start, stop, 0 if start == text.start else None)
        for start, stop in zip(starts, [*starts[1:], None], strict=True)
    ]


class Scan:
    """The batches of a file and the distinct labels on each axis, found by the active scheduler.

    With no `base`, indices count from 1 unless a 0 occurs.
    """

    def __init__(self, text: Text, parser: Parser, shape: Shape | None, base: int | None) -> None:
        self.text, self.parser, ndim = text, parser, len(parser.index_columns)
        self._run(Limits.of(shape, ndim, base))
        axes = range(parser.rows_are_lines, ndim)
        lows = [extent[0] for axis in axes if (extent := self._extent(axis))]
        self.base = min([1, *lows]) if base is None else base
        if shape and any(self.size(axis) > shape[axis] for axis in axes):
            self._run(Limits.of(shape, ndim, self.base))  # with the base known, this names the line

    def _run(self, limits: Limits) -> None:
        text, parser = self.text, self.parser
        machine, size = current_machine(), text.estimate_size()
        self.seen: list[BatchSummary] = []
        spans = byte_spans(text, parallel_spans(size / _LINE_BYTES, text.can_seek, machine))
        labels: list[list[pa.Array]] = []
        scan_task = partial(new_task, "scan", _scan_span, text, parser, limits)
        while spans:
            tasks = [opaque_part(scan_task(span, batch_bytes(machine), size)) for span in spans]
            scanned, spans = spans, []
            for span, result in zip(scanned, evaluate(tasks, {}), strict=True):
                if isinstance(result, OpenQuoteError) and span.stop is not None:
                    # The span ends inside a quoted field, so the next may not start at a row.
                    spans = [Span(span.start, None)]
                    break
                if isinstance(result, ValueError):
                    raise result
                self.seen += result[0]
                labels.append(result[1])
        self.labels = [_distinct(axis_labels) for axis_labels in zip(*labels, strict=True)]

    @property
    def dtype(self) -> DType:
        dtypes = {batch.dtype for batch in self.seen if batch.entries}
        return next((dtype for dtype in (FLOAT64, UINT64, INT64) if dtype in dtypes), FLOAT64)

    def _extent(self, axis: int) -> tuple[int, int] | None:
        """The min and max index, if there is any."""
        ends = [end for batch in self.seen for end in batch.ranges[axis] or ()]
        return (min(ends), max(ends)) if ends else None

    def size(self, axis: int) -> int:
        extent = self._extent(axis)
        return extent[1] + 1 - self.base if extent else 0


@dataclass(frozen=True)
class ScannedReader(Reader):
    text: Text
    parser: Parser
    base: int
    shares_labels: bool = False  # read only by the repr, where it tells two sets of labels apart
    # Each axis's labels. The other fields determine them, so task keys can leave them out.
    labels: tuple[pa.Array | None, ...] = field(default=(), repr=False)

    @property
    def index_base(self) -> int:
        return self.base

    def coordinates(self, coords: Sequence[Any], first: int) -> list[Array]:
        shifted = []
        for axis, (indices, size) in enumerate(zip(coords, self.shape, strict=True)):
            shift = first if self.parser.rows_are_lines and not axis else -self.base
            if not isinstance(indices, np.ndarray):
                labels: pa.Array = self.labels[axis]
                indices = np.asarray(pc.index_in(indices.cast(labels.type), labels).fill_null(-1))
                shift = 0
            shifted.append(np.add(indices, shift, dtype=index_dtype(size + 1), casting="unsafe"))
        return shifted

    def _batches(self, span: Span, size: int) -> Iterator[tuple[Batch, Entries]]:
        first, limits = span.first or 0, Limits.of(self.shape, len(self.shape), self.base)
        # Each batch builds a hash table of the labels, which a small batch would not repay.
        size = max([size, *(labels.nbytes for labels in self.labels if labels is not None)])
        parse = partial(_parse, self.parser, self.dtype, limits)
        for batch, parsed in self.text.parse(span.start, span.stop, size, parse):
            coords = self.coordinates(parsed.coords, first)
            yield batch, Entries(coords, parsed.values, parsed.records)
            first += parsed.records

    def read(self, span: Span, batch_bytes: int) -> Iterator[Entries]:
        for _, entries in self._batches(span, batch_bytes):
            for axis, (low, high) in zip(entries.coords, span.bounds or (), strict=False):
                if len(axis) and not low <= axis.min() <= axis.max() < high:
                    raise self.text.file.changed()
            yield entries

    def repeated(self, cell: tuple[int, ...]) -> ValueError:
        hits = []
        for batch, entries in self._batches(Span(self.text.start, None), BATCH_BYTES):
            if len(rows := rows_at(entries.coords, cell)):
                hits += [(batch.start, int(n)) for n in sorted(self.parser.lines(batch.data)[rows])]
            if len(hits) > 1:
                earlier = self.text.line_at(hits[0][0]) + hits[0][1]
                cause = f"an entry repeats one on line {earlier}; duplicates='sum' would add them"
                return self.text.error(*hits[1], cause)
        return self.text.file.changed()


def rows_at(coords: Sequence[Array], cell: Sequence[int]) -> Array:
    return np.flatnonzero(np.all([axis == i for axis, i in zip(coords, cell, strict=True)], axis=0))


class ScannedOutline(Outline):
    def __init__(self, scan: Scan, reader: ScannedReader) -> None:
        self.can_seek, self.reader = scan.text.can_seek, reader
        firsts = itertools.accumulate((batch.records for batch in scan.seen), initial=0)
        numbered = zip(scan.seen, firsts, strict=False)  # each with the records before it
        self.seen = [(batch, first) for batch, first in numbered if batch.entries]
        self.entries = sum(batch.entries for batch, _ in self.seen)

    def _bounds(self, batches: Sequence[tuple[BatchSummary, int]]) -> Box:
        reader, bounds = self.reader, []
        for axis, size in enumerate(reader.shape):
            counts_rows = reader.parser.rows_are_lines and not axis
            ends = [
                end + (first if counts_rows else -reader.base)
                for batch, first in batches
                for end in batch.ranges[axis] or ()
            ]
            bounds.append((min(ends), max(ends) + 1) if ends else (0, size))
        return tuple(bounds)

    def spans(self, count: int) -> list[Span]:
        groups: dict[int, list[tuple[BatchSummary, int]]] = {}
        before = 0
        for batch, first in self.seen:
            groups.setdefault(int(before * count // self.entries), []).append((batch, first))
            before += batch.entries
        return [
            Span(group[0][0].start, group[-1][0].stop, group[0][1], self._bounds(group))
            for group in groups.values()
        ]

    def sample(self) -> Sample:
        sizes = [len(batch.points[0]) for batch, _ in self.seen]
        coords = [
            (np.concatenate if isinstance(axis[0], np.ndarray) else pa.concat_arrays)(axis)
            for axis in zip(*(batch.points for batch, _ in self.seen), strict=True)
        ]
        points = np.array(self.reader.coordinates(coords, 0), INT64)
        if self.reader.parser.rows_are_lines:
            points[0] += np.repeat([first for _, first in self.seen], sizes)
        weights = np.repeat(np.divide([batch.entries for batch, _ in self.seen], sizes), sizes)
        return Sample(points, weights)
