"""A tensor from a file that lists entries in any order, read once, in pieces, in bounded memory.

Spans of the file send their entries through an exchange. If the spans are known to follow one
another along the first axis, the blocks are cut where the spans are, and next to nothing moves.
"""

import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dsparse.common.arguments import merged_dtype, within_limits
from dsparse.common.fill_values import FillValue, as_fill, dtype_with_fill
from dsparse.io.common.entries import BATCH_BYTES, Outline, Reader, Span
from dsparse.io.streaming import partitioning
from dsparse.io.streaming.partitioning import Settings
from dsparse.model.grid import (
    Cuts,
    Grid,
    cell_box,
    cell_shape,
    count_cells,
    even_sample,
    uncut,
    unravel_cell,
)
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import Part, bytes_for, estimated_part, new_task, opaque_part, shared_value
from dsparse.model.sample import Sample, balanced_cuts, work_shares
from dsparse.model.statistics import Statistics
from dsparse.nodes.arrays.transpose import transposed
from dsparse.nodes.exchange.rechunk import with_requested_chunks
from dsparse.plan.chunks import Chunks, block_count, parse_chunks
from dsparse.plan.exchange import Producer, exchange
from dsparse.plan.tile_exchange import JOINING_COPIES, LISTED_SHARE
from dsparse_blocks.core.block import Box, box_shape, box_slices, whole_box
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape
from dsparse_blocks.exchange.entries import entry_bytes

_MIN_SPAN_ENTRIES = 1 << 16  # a span with fewer is not worth a thread
_MAX_COUNTED_SPANS = 128  # each is given the counts of all before it
# Past this many blocks, each has at least this many entries, however small a task's memory is.
_MANY_BLOCKS, _MIN_BLOCK_ENTRIES = 128, 1 << 12

_PARSING_COPIES = 16  # of a batch


def batch_bytes(machine: Machine) -> int:
    return max(min(BATCH_BYTES, machine.task_memory // _PARSING_COPIES), 1)


def parallel_spans(entries: float, can_seek: bool, machine: Machine) -> int:
    """How many spans keep the threads evenly busy."""
    min_entries = max(min(_MIN_SPAN_ENTRIES, machine.block_bytes // 16), 1)
    count = min(int(entries // min_entries), 4 * machine.threads)
    if count > machine.threads:
        count -= count % machine.threads
    return max(count, 1) if can_seek else 1


class Shuffled(Node):
    op = "read"

    def __init__(
        self,
        reader: Reader,
        outline: Outline,
        dtype: DType | None,
        chunks: Chunks,
        fill_value: FillValue,
    ) -> None:
        try:
            shape = within_limits(reader.shape)
        except ValueError as error:
            raise ValueError(f"{reader.path}: {error}") from None
        merged = merged_dtype(reader.duplicates, reader.dtype, dtype)
        super().__init__(shape, dtype_with_fill(merged, dtype, fill_value))
        self.fill = as_fill(fill_value, self.dtype, shape)
        self.reader, self.outline, self.chunking = reader, outline, parse_chunks(chunks, shape)

    def _cuts(self, machine: Machine) -> tuple[Cuts, Sample | None]:
        shape, entries, order = self.shape, self.outline.entries, tuple(range(len(self.shape)))
        listed = self._listed_bytes * LISTED_SHARE
        nbytes = max(bytes_for(shape, order, entries, self.dtype), listed)
        max_count = max(entries / _MIN_BLOCK_ENTRIES, _MANY_BLOCKS)
        count = math.ceil(min(block_count(nbytes, machine), max_count))
        if count == 1 or not math.prod(shape):
            return uncut(shape), None
        sample = self.outline.sample()
        if sample is None or not len(sample.weights):
            sample = even_sample(shape)
        return tuple(balanced_cuts(sample, uncut(shape), order, count)), sample

    @property
    def _listed_bytes(self) -> float:
        return self.outline.entries * entry_bytes(self.shape, self.reader.dtype)

    def _spans(self, blocks: int, machine: Machine) -> list[Span]:
        outline = self.outline
        count = max(parallel_spans(outline.entries, True, machine), blocks)
        count = min(count, _MAX_COUNTED_SPANS) if self.reader.needs_position else count
        return outline.spans(count if outline.can_seek else 1)

    def _producers(
        self, reader: Part, spans: list[Span], reaches: list[Array], cuts: Cuts, machine: Machine
    ) -> dict[int, Producer]:
        listed, batch = self._listed_bytes, batch_bytes(machine)
        counts = [
            opaque_part(new_task("count", partitioning.count, reader, span, batch))
            for span in (spans[:-1] if self.reader.needs_position else ())
        ]
        verified = None
        if self.reader.has_checksum and len(spans) > 1:
            verified = opaque_part(new_task("verify", partitioning.verify, reader))
        # What is sent at once is divided among all grid cells, and their shares should not be tiny.
        sent_entries = min(count_cells(cuts) << 12, machine.block_bytes // 16)
        # On a cluster, faults are raised at once: the job may be far too long to wait for.
        settings = Settings(self.dtype, batch, sent_entries, defers_faults=not machine.on_cluster)
        peak = min(batch * _PARSING_COPIES + sent_entries * 64, listed * _PARSING_COPIES)
        edges = shared_value("cuts", tuple(np.array(axis_cuts) for axis_cuts in cuts))
        everywhere, producers = shared_value("cells", np.arange(count_cells(cuts))), {}
        for number, (span, reach) in enumerate(zip(spans, reaches, strict=True)):
            cells = everywhere if len(reach) == count_cells(cuts) else reach
            arguments = (reader, span, edges, cells, settings, counts[:number], verified)
            source = new_task("parse", partitioning.send_span, *arguments)
            producers[number] = Producer(source, listed / len(spans), peak, reach)
        return producers

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        shape, dtype, order = self.shape, self.dtype, tuple(range(len(self.shape)))
        cuts, sample = self._cuts(machine)
        spans = self._spans(count_cells(cuts), machine)
        cuts = _cuts_at_spans(spans, cuts)
        counts = [len(axis_cuts) - 1 for axis_cuts in cuts]
        everywhere = np.arange(math.prod(counts))
        reaches = [_reach(span.bounds, cuts, everywhere.reshape(counts)) for span in spans]
        is_reached, bounds = np.zeros(len(everywhere), bool), _Bounds(len(everywhere), shape)
        for span, reach in zip(spans, reaches, strict=True):
            is_reached[reach] = True
            bounds.widen(reach, span.bounds or whole_box(shape))
        numbers, reader = np.flatnonzero(is_reached).tolist(), shared_value("file", self.reader)
        producers = self._producers(reader, spans, reaches, cuts, machine)
        inboxes = exchange("parse", producers, numbers, machine)
        cells = [unravel_cell(number, counts) for number in numbers]
        shares = [1.0] * len(cells)
        if sample is not None and cells:
            shares = work_shares(sample, cuts, cells, shares)
        parts, fill = {}, self.fill
        for number, index, share in zip(numbers, cells, shares, strict=True):
            box, entries = cell_box(cuts, index), self.outline.entries * share
            arguments = (inboxes[number], reader, box, dtype, fill)
            source = new_task("read", partitioning.build_block, *arguments)
            source.is_repeatable = source.pin is not None
            known = (
                entries,
                bounds.within(number, box) if fill is None else None,
                self._listed_bytes * share * JOINING_COPIES,
            )
            parts[index] = estimated_part(source, box_shape(box), order, dtype, *known)
        for number in () if fill is None else np.flatnonzero(~is_reached).tolist():
            sizes = cell_shape(cuts, index := unravel_cell(number, counts))
            source = new_task("fill", partitioning.unlisted_block, sizes, fill)
            parts[index] = estimated_part(source, sizes, order, dtype, 0)
        row_length = max(self.outline.entries / max(math.prod(shape[:-1]), 1), 1)
        statistics = Statistics("at most", row_length, sample=sample).with_fill(fill)
        grid = Grid(shape, dtype, cuts, parts, statistics)
        return with_requested_chunks(grid, self.chunking, machine)


def reversed_axes(
    reader: Reader, outline: Outline, dtype: DType | None, chunks: Chunks, fill_value: FillValue
) -> Node:
    """The transpose of what the reader gives, for a file in column-major order."""
    node = Shuffled(reader, outline, dtype, "auto", fill_value)
    chunking = parse_chunks(chunks, node.shape[::-1])
    node.chunking = replace(chunking, shape=node.shape, axes=chunking.axes[::-1])
    return transposed(node, tuple(range(len(node.shape)))[::-1])


def _cuts_at_spans(spans: Sequence[Span], cuts: Cuts) -> Cuts:
    """Cuts where the spans start, if they are sorted along the first axis. Else `cuts`."""
    rows = [span.bounds[0] for span in spans if span.bounds]
    if len(rows) < max(len(spans), 2) or not 1 < count_cells(cuts) < len(cuts[0]):
        return cuts
    if any(before[1] > after[0] + 1 for before, after in itertools.pairwise(rows)):
        return cuts
    starts = sorted({0, *(low for low, _ in rows[1:])})
    return ((*starts, cuts[0][-1]), *cuts[1:]) if 2 * len(starts) >= len(cuts[0]) else cuts


def _reach(bounds: Box | None, cuts: Cuts, numbers: Array) -> Array:
    """The numbers of the grid cells that overlap `bounds`."""
    spans = zip(bounds or (), cuts, strict=False)
    box = [(bisect_right(x, low) - 1, bisect_left(x, high)) for (low, high), x in spans]
    return np.ravel(numbers[box_slices(tuple(box))])


class _Bounds:
    """For each grid cell, a box that holds the bounds of all the spans that reach it."""

    def __init__(self, count: int, shape: Shape) -> None:
        self.lows = np.tile(np.array(shape, INT64), (count, 1))
        self.highs = np.zeros_like(self.lows)

    def widen(self, cells: Array, box: Box) -> None:
        at = slice(None) if len(cells) == len(self.lows) else cells
        lows, highs = np.array(box, INT64).reshape(-1, 2).T
        self.lows[at] = np.minimum(self.lows[at], lows)
        self.highs[at] = np.maximum(self.highs[at], highs)

    def within(self, cell: int, box: Box) -> Box:
        """Relative to the origin of the grid cell, which lies at `box`."""
        spans = zip(self.lows[cell].tolist(), self.highs[cell].tolist(), box, strict=True)
        return tuple((max(low, a) - a, min(high, b) - a) for low, high, (a, b) in spans)
