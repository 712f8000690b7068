"""A tensor from a file that lists entries in any order, read once, in pieces, in bounded memory.

No block is complete until every span that may reach it has been read. Until then, a cluster's
workers hold the entries and spill them; on threads, they go to temporary files if they are many.
"""

import math
from dataclasses import replace

import numpy as np

from dsparse.common.arguments import within_limits
from dsparse.io.common.entries import BATCH_BYTES, Outline, Reader, Span
from dsparse.io.streaming import partitioning
from dsparse.io.streaming.partitioning import Settings, collect, partition, pick
from dsparse.model.grid import Cuts, Grid, cell_box, count_cells, even_sample, uncut
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import Part, bytes_for, estimated_part, new_task, opaque_part
from dsparse.model.sample import Sample, balanced_cuts
from dsparse.model.statistics import Statistics
from dsparse.nodes.arrays.transpose import transposed
from dsparse.nodes.exchange.rechunk import with_requested_chunks
from dsparse.plan.chunks import Chunks, block_count, parse_chunks
from dsparse.plan.lowering import work_shares
from dsparse_blocks.core.block import Box, box_shape, whole_box
from dsparse_blocks.core.dtypes import DType, index_dtype

_MIN_SPAN_ENTRIES = 1 << 16  # a span with fewer is not worth a thread
_MAX_LOCAL_SPANS = 128  # on threads, each span may hold a temporary file open

# On a cluster each (span, block) pair is a task, so past this many of either they grow instead.
_MANY_PIECES = 128
# Past _MANY_PIECES blocks, each has at least this many entries, however small a task's memory is.
_MIN_BLOCK_ENTRIES = 1 << 12
# The limit on spans or blocks on a cluster, even if a task then outgrows its memory.
_MAX_CLUSTER_PIECES = 1024

# Parsing holds several copies of a batch, and sorting several of a block.
_PARSING_COPIES, _SORTING_COPIES = 16, 4


def batch_bytes(machine: Machine) -> int:
    return max(min(BATCH_BYTES, machine.task_memory // _PARSING_COPIES), 1)


def parallel_spans(entries: float, can_seek: bool, machine: Machine) -> int:
    """How many spans keep the threads evenly busy."""
    min_entries = max(min(_MIN_SPAN_ENTRIES, machine.block_bytes // 16), 1)
    count = min(int(entries // min_entries), 4 * machine.threads, _MAX_LOCAL_SPANS)
    if count > machine.threads:
        count -= count % machine.threads
    return max(count, 1) if can_seek else 1


def _capped_count(count: float, nbytes: float, machine: Machine) -> int:
    """`count` pieces, or fewer if they are many and a task has room for larger ones."""
    min_count = nbytes * _SORTING_COPIES / machine.task_memory
    return math.ceil(min(count, max(_MANY_PIECES, min(min_count, _MAX_CLUSTER_PIECES))))


class Shuffled(Node):
    op = "read"

    def __init__(
        self, reader: Reader, outline: Outline, dtype: DType | None, chunks: Chunks
    ) -> None:
        try:
            shape = within_limits(reader.shape)
        except ValueError as error:
            raise ValueError(f"{reader.path}: {error}") from None
        super().__init__(shape, reader.dtype if dtype is None else dtype)
        self.reader, self.outline, self.chunking = reader, outline, parse_chunks(chunks, shape)

    def _cuts(self, machine: Machine) -> tuple[Cuts, Sample | None]:
        shape, entries, order = self.shape, self.outline.entries, tuple(range(len(self.shape)))
        # Entries take more room as coordinate lists than as a block, above all a dense block.
        nbytes = max(bytes_for(shape, order, entries, self.dtype), self._listed_bytes * 3 / 4)
        max_count = max(entries / _MIN_BLOCK_ENTRIES, _MANY_PIECES)
        count = math.ceil(min(block_count(nbytes, machine), max_count))
        count = _capped_count(count, nbytes, machine) if machine.on_cluster else count
        if count == 1 or not math.prod(shape):
            return uncut(shape), None
        sample = self.outline.sample()
        if sample is None or not len(sample.weights):
            sample = even_sample(shape)
        return tuple(balanced_cuts(sample, uncut(shape), order, count)), sample

    @property
    def _listed_bytes(self) -> float:
        coordinates = sum(index_dtype(size).itemsize for size in self.shape)
        return self.outline.entries * (coordinates + self.reader.dtype.itemsize)

    def _partition_tasks(self, cuts: Cuts, machine: Machine) -> list[tuple[Span, Part]]:
        reader, outline, listed = self.reader, self.outline, self._listed_bytes
        count = parallel_spans(outline.entries, outline.can_seek, machine)
        if machine.on_cluster:
            room = machine.piece_bytes if outline.can_seek else machine.task_memory
            count = max(count, _capped_count(listed * _SORTING_COPIES / room, listed, machine))
        spans, batch = outline.spans(count), batch_bytes(machine)
        spills = not machine.on_cluster and listed > machine.piece_bytes
        # A run is divided among all grid cells, and their shares should not be tiny.
        run_entries = min(count_cells(cuts) << 12, machine.block_bytes // 16)
        counts = [
            opaque_part(new_task("count", partitioning.count, reader, span, batch))
            for span in (spans[:-1] if reader.needs_position else ())
        ]
        # On a cluster, faults are raised at once: the job may be far too long to wait for.
        settings = Settings(batch, run_entries, spills, defers_faults=not machine.on_cluster)
        scratch = min(batch * _PARSING_COPIES + run_entries * 64, listed * _PARSING_COPIES)
        tasks = []
        for number, span in enumerate(spans):
            source = new_task("parse", partition, reader, span, counts[:number], cuts, settings)
            nbytes = 0 if spills else listed / len(spans)
            tasks.append((span, Part(source, (), (), 0, nbytes, scratch=scratch)))
        return tasks

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        shape, dtype, order = self.shape, self.dtype, tuple(range(len(self.shape)))
        cuts, sample = self._cuts(machine)
        tasks = self._partition_tasks(cuts, machine)
        cells = list(np.ndindex(*(len(axis_cuts) - 1 for axis_cuts in cuts)))
        shares = [1.0] if sample is None else work_shares(sample, cuts, cells, [1] * len(cells))
        parts = {}
        for cell, (index, share) in enumerate(zip(cells, shares, strict=True)):
            box, listed = cell_box(cuts, index), self._listed_bytes * share
            overlaps, partitioned = [], []
            for span, task in tasks:
                if (overlap := _overlap(span, box)) is not None:
                    overlaps.append(overlap)
                    partitioned.append(task)
            if not partitioned:
                continue
            if len(cells) == len(tasks) == 1:
                partitioned = [partitioned[0].inlined()]
            elif machine.on_cluster and len(cells) > 1:
                picks = [new_task("pick", pick, task, cell) for task in partitioned]
                partitioned = [opaque_part(task, listed / len(picks)) for task in picks]
            source = new_task("read", collect, self.reader, partitioned, cell, box, dtype)
            bounds = tuple(
                (min(low for low, _ in axis), max(high for _, high in axis))
                for axis in zip(*overlaps, strict=True)
            )
            size, entries = box_shape(box), self.outline.entries * share
            parts[index] = estimated_part(source, size, order, dtype, entries, bounds, listed * 2)
        row_length = max(self.outline.entries / max(math.prod(shape[:-1]), 1), 1)
        grid = Grid(shape, dtype, cuts, parts, Statistics(self.outline.basis, row_length))
        return with_requested_chunks(grid, self.chunking, machine)


def reversed_axes(reader: Reader, outline: Outline, dtype: DType | None, chunks: Chunks) -> Node:
    """The transpose of what the reader gives, for a file in column-major order."""
    node = Shuffled(reader, outline, dtype, "auto")
    chunking = parse_chunks(chunks, node.shape[::-1])
    node.chunking = replace(chunking, shape=node.shape, axes=chunking.axes[::-1])
    return transposed(node, tuple(range(len(node.shape)))[::-1])


def _overlap(span: Span, box: Box) -> Box | None:
    """Where the span may have entries, relative to the box's origin, or None if nowhere in it."""
    if span.bounds is None:
        return whole_box(box_shape(box))
    overlap = tuple(
        (max(low, start) - start, min(high, stop) - start)
        for (low, high), (start, stop) in zip(span.bounds, box, strict=True)
    )
    return overlap if all(low < high for low, high in overlap) else None
