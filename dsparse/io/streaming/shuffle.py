"""A tensor from a file that lists entries in any order, read once, in pieces, in bounded memory.

No block is complete until every span that may reach it has been read. Until then the entries wait
with the workers of a cluster, which spill them, and on threads in temporary files if they are many.
"""

import math
from dataclasses import replace

import numpy as np

from dsparse.common.arguments import within_limits
from dsparse.io.common.entries import BATCH_BYTES, Outline, Reader, Span
from dsparse.io.streaming import partitioning
from dsparse.model.grid import Cuts, Grid, cell_box, even_sample, uncut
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

# A thread is given a span of its own from this many entries on.
_MIN_SPAN_ENTRIES = 1 << 16

# Each span on threads may hold a temporary file open.
_MAX_LOCAL_SPANS = 128

# On a cluster every span and block make a task together, so past this many of either they grow.
_MANY = 128

# Past that many, a block has this many entries however small a task's memory is.
_MIN_BLOCK_ENTRIES = 1 << 12
# There are never more than this on a cluster, even if a task then outgrows its memory.
_MAX_DISTANT_PIECES = 1024

# Parsing holds several copies of a batch, and sorting several of a block.
_PARSING_COPIES, _SORTING_COPIES = 16, 4


def batch_bytes(machine: Machine) -> int:
    return max(min(BATCH_BYTES, machine.task_memory // _PARSING_COPIES), 1)


def parallel_spans(entries: float, can_seek: bool, machine: Machine) -> int:
    """How many spans keep the threads evenly busy."""
    least = max(min(_MIN_SPAN_ENTRIES, machine.block_bytes // 16), 1)
    count = min(int(entries // least), 4 * machine.threads, _MAX_LOCAL_SPANS)
    if count > machine.threads:
        count -= count % machine.threads
    return max(count, 1) if can_seek else 1


def _tempered(count: float, nbytes: float, machine: Machine) -> int:
    """`count` pieces, or fewer if they are many and a task has room for larger ones."""
    least = nbytes * _SORTING_COPIES / machine.task_memory
    return math.ceil(min(count, max(_MANY, min(least, _MAX_DISTANT_PIECES))))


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
        # Entries take more room in a list than in a block, above all in a dense one.
        nbytes = max(bytes_for(shape, order, entries, self.dtype), self._listed_bytes * 3 / 4)
        count = math.ceil(
            min(block_count(nbytes, machine), max(entries / _MIN_BLOCK_ENTRIES, _MANY))
        )
        count = _tempered(count, nbytes, machine) if machine.on_cluster else count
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

    def _hands(self, cuts: Cuts, machine: Machine) -> list[tuple[Span, Part]]:
        reader, outline, listed = self.reader, self.outline, self._listed_bytes
        count = parallel_spans(outline.entries, outline.can_seek, machine)
        if machine.on_cluster:
            room = machine.piece_bytes if outline.can_seek else machine.task_memory
            count = max(count, _tempered(listed * _SORTING_COPIES / room, listed, machine))
        spans, batch = outline.spans(count), batch_bytes(machine)
        spills = not machine.on_cluster and listed > machine.piece_bytes
        # Each run has a piece for every cell, which should not be tiny.
        cells = math.prod(len(own) - 1 for own in cuts)
        run_entries = min(cells << 12, machine.block_bytes // 16)
        counts = [
            opaque_part(new_task("count", partitioning.count, reader, span, batch))
            for span in (spans[:-1] if reader.needs_first else ())
        ]
        # A cluster's job may be far too long to finish before a fault is told.
        terms = partitioning.Terms(batch, run_entries, spills, defers_faults=not machine.on_cluster)
        hands = []
        for place, span in enumerate(spans):
            source = new_task(
                "parse", partitioning.partition, reader, span, counts[:place], cuts, terms
            )
            nbytes = 0 if spills else listed / len(spans)
            scratch = min(batch * _PARSING_COPIES + run_entries * 64, listed * _PARSING_COPIES)
            hands.append((span, Part(source, (), (), 0, nbytes, scratch=scratch)))
        return hands

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        shape, dtype, order = self.shape, self.dtype, tuple(range(len(self.shape)))
        cuts, sample = self._cuts(machine)
        hands = self._hands(cuts, machine)
        cells = list(np.ndindex(*(len(own) - 1 for own in cuts)))
        shares = [1.0] if sample is None else work_shares(sample, cuts, cells, [1] * len(cells))
        parts = {}
        for cell, (index, share) in enumerate(zip(cells, shares, strict=True)):
            box, listed = cell_box(cuts, index), self._listed_bytes * share
            met = [(own, hand) for span, hand in hands if (own := _overlap(span, box)) is not None]
            if not met:
                continue
            taken = [hand for _, hand in met]
            if len(cells) == len(hands) == 1:
                taken = [taken[0].inlined()]
            elif machine.on_cluster and len(cells) > 1:
                picks = [new_task("pick", partitioning.pick, hand, cell) for hand in taken]
                taken = [opaque_part(source, listed / len(picks)) for source in picks]
            source = new_task("read", partitioning.collect, self.reader, taken, cell, box, dtype)
            bounds = tuple(
                (min(low for low, _ in axis), max(high for _, high in axis))
                for axis in zip(*(own for own, _ in met), strict=True)
            )
            entries = self.outline.entries * share
            parts[index] = estimated_part(
                source, box_shape(box), order, dtype, entries, bounds, listed * 2
            )
        row_length = max(self.outline.entries / max(math.prod(shape[:-1]), 1), 1)
        grid = Grid(shape, dtype, cuts, parts, Statistics(self.outline.basis, row_length))
        return with_requested_chunks(grid, self.chunking, machine)


def reversed_axes(reader: Reader, outline: Outline, dtype: DType | None, chunks: Chunks) -> Node:
    """The transpose of what the reader gives, for a file that runs down its columns."""
    node = Shuffled(reader, outline, dtype, "auto")
    chunking = parse_chunks(chunks, node.shape[::-1])
    node.chunking = replace(chunking, shape=node.shape, axes=chunking.axes[::-1])
    return transposed(node, tuple(range(len(node.shape)))[::-1])


def _overlap(span: Span, box: Box) -> Box | None:
    """Where in the box the span may have entries, if anywhere."""
    if span.bounds is None:
        return whole_box(box_shape(box))
    own = tuple(
        (max(low, start) - start, min(high, stop) - start)
        for (low, high), (start, stop) in zip(span.bounds, box, strict=True)
    )
    return own if all(low < high for low, high in own) else None
