"""Coordinate lists: their checks, and the node that sends Dask arrays of them to their blocks."""

import copy
import math
import operator
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dsparse.interop.from_dask import graph_of, is_dask_array
from dsparse.model.grid import Grid, all_cells, cell_box, slab_cuts, uncut
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import (
    Part,
    Source,
    bytes_for,
    estimated_part,
    foreign_part,
    new_task,
    opaque_part,
    shared_value,
)
from dsparse.model.sample import Sample, balanced_cuts, sample_size
from dsparse.model.statistics import Statistics
from dsparse.nodes.exchange.rechunk import with_requested_chunks
from dsparse.plan.chunks import Chunking, block_count
from dsparse.plan.exchange import Producer, exchange
from dsparse.plan.tile_exchange import JOINING_COPIES, LISTED_SHARE, SENDING_COPIES
from dsparse.run.exchange.spool import Inbox
from dsparse.run.execute import evaluate
from dsparse.run.foreign import futures_in
from dsparse_blocks.core import build
from dsparse_blocks.core.block import Block, Box, box_shape, slab_shape
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape
from dsparse_blocks.core.survey import strata
from dsparse_blocks.exchange.entries import (
    entry_bytes,
    entry_dtypes,
    entry_fields,
    listing_of_entries,
)
from dsparse_blocks.exchange.parcels import Batch

Entries = tuple[list[Array], Array]

GUESSED_LENGTH = 1 << 20  # entries assumed for a Dask chunk of unknown length
_MIN_STEP = 1 << 12  # entries that are sent at once
_SAMPLED_CHUNKS, _SAMPLED_FROM = 4, 1 << 20  # the latter in bytes


def check_lengths(axes: Sequence[Any], values: Any) -> None:
    lengths = [axis.shape[0] for axis in axes]
    known = {length for length in lengths if not math.isnan(length)}
    if len(known) > 1:
        raise ValueError(f"The arrays of coords have different lengths: {lengths}")
    if values.ndim > 1 or any(known - {n} for n in values.shape if not math.isnan(n)):
        raise ValueError(f"values has shape {values.shape}, but coords has lengths {lengths}")


def check_in_range(axes: Sequence[Array], shape: Shape) -> list[Array]:
    return [build.check_range(axis, shape[i], f"coords[{i}]") for i, axis in enumerate(axes)]


def checked_entries(shape: Shape, dtype: DType, values: Any, *axes: Array) -> Entries:
    numbers = np.asarray(values).astype(dtype, copy=False)
    check_lengths(axes, numbers)
    return check_in_range(axes, shape), np.broadcast_to(numbers, axes[0].shape) if axes else numbers


def _send_chunk(
    shape: Shape, dtype: DType, cuts: Sequence[Array], step: int, values: Any, *axes: Array
) -> Iterator[Batch]:
    coords, numbers = checked_entries(shape, dtype, values, *axes)
    for first in range(0, len(numbers), step):
        run = slice(first, first + step)
        yield Batch(*entry_fields([axis[run] for axis in coords], numbers[run], cuts))


def _build_block(
    inbox: Inbox,
    shape: Shape,
    box: Box,
    dtype: DType,
    duplicates: build.Duplicates,
    fill: Array | None,
) -> Block:
    values, *coords = (field.values for field in inbox.read(entry_dtypes(shape, dtype)).fields)
    return build.from_listing(listing_of_entries(coords, values, box, duplicates), fill)


def _sample_chunk(shape: Shape, count: int, *axes: Array) -> Array:
    check_lengths(axes, np.zeros(()))
    places = (strata(min(count, len(axes[0]))) * len(axes[0])).astype(INT64)
    return np.array([axis[places] for axis in check_in_range(axes, shape)], INT64)


class FromLazyCoo(Node):
    op = "from coordinates"
    may_sample = True

    def __init__(
        self,
        axes: Sequence[Any],
        values: Any,
        dtype: DType,
        duplicates: build.Duplicates,
        chunking: Chunking,
        fill: Array | None = None,
    ) -> None:
        import dask.array as da

        super().__init__(chunking.shape, dtype)
        self.duplicates, self.chunking, self.fill = duplicates, chunking, fill
        arrays = (values, *axes)
        self.lengths = next((a.chunks[0] for a in arrays if is_dask_array(a) and a.ndim), (-1,))
        is_known = not any(map(math.isnan, self.lengths))
        self.arrays = []
        for array in arrays:
            lazy = array.copy() if is_dask_array(array) else da.from_array(array.copy(), name=False)
            if lazy.ndim and is_known and not math.isnan(lazy.shape[0]):
                lazy = lazy.rechunk(self.lengths if self.lengths == (-1,) else (self.lengths,))
            elif lazy.ndim and lazy.numblocks != (len(self.lengths),):
                raise ValueError(
                    "coords and values have unknown chunk sizes and different numbers of chunks; "
                    "call compute_chunk_sizes() on them first"
                )
            self.arrays.append(lazy)

    @cached_property
    def futures(self) -> Collection[Any]:
        return [x for array in self.arrays for x in futures_in(array.__dask_graph__()).values()]

    def without_queries(self) -> Node:
        if not self.may_sample:
            return self
        node = copy.copy(self)
        node.may_sample = False
        return node

    def _sample(self, chunks: Sequence[Sequence[Part]], blocks: int) -> Sample | None:
        """Computes the coordinates of a few chunks. None unless they look like the others'."""
        count = min(len(chunks), _SAMPLED_CHUNKS)
        size = sample_size(blocks) // count
        chosen = [chunks[int(place)][1:] for place in strata(count) * len(chunks)]
        tasks = [new_task("sample", _sample_chunk, self.shape, size, *axes) for axes in chosen]
        samples = [points for points in evaluate([*map(opaque_part, tasks)], {}) if points.size]
        # Chunks of sorted coordinates cover ranges of their own, and say nothing of those between.
        ranges = np.array([(points[0].min(), points[0].max()) for points in samples])
        if not samples or (count < len(chunks) and ranges[:, 0].max() > ranges[:, 1].min()):
            return None
        points = np.hstack(samples)
        return Sample(points, np.ones(points.shape[1]))

    def chunk_parts(self) -> tuple[list[int], list[list[Part]]]:
        """The expected length of each Dask chunk, and its part of each of `arrays`."""
        lengths = [GUESSED_LENGTH if math.isnan(n) else n for n in self.arrays[-1].chunks[0]]
        graphs = [(*graph_of(array), array.ndim) for array in self.arrays]
        chunks = [
            [foreign_part((name, chunk, 0)[: 1 + ndim], graph) for name, graph, ndim in graphs]  # type: ignore[arg-type]
            for chunk in range(len(lengths))
        ]
        return lengths, chunks

    def _fields_of(self, task: Source) -> list[Part]:
        """For a task that gives a list of the values and then the coordinates on each axis."""
        entries, numbers = opaque_part(task), range(1 + len(self.shape))
        return [opaque_part(new_task("field", operator.getitem, entries, n)) for n in numbers]

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        shape, dtype, order = self.shape, self.dtype, tuple(range(len(self.shape)))
        lengths, chunks = self.chunk_parts()
        total, listed = sum(lengths), entry_bytes(shape, dtype)
        nbytes = max(bytes_for(shape, order, total, dtype), total * listed * LISTED_SHARE)
        count = int(block_count(nbytes, machine))
        # Even cuts could put most entries in one block, which matters if no task can hold them all.
        is_large = total * listed * (1 + JOINING_COPIES) > max(machine.task_memory, _SAMPLED_FROM)
        sample = self._sample(chunks, count) if is_large and shape and self.may_sample else None
        cuts = slab_cuts(shape, slab_shape(shape, -(-math.prod(shape) // count)))
        if sample is not None:
            cuts = tuple(balanced_cuts(sample, uncut(shape), order, count))

        edges = shared_value("cuts", tuple(np.array(axis_cuts) for axis_cuts in cuts))
        step, producers = max(2 * machine.block_bytes // listed, _MIN_STEP), {}
        for number, (length, arrays) in enumerate(zip(lengths, chunks, strict=True)):
            source = new_task("send", _send_chunk, shape, dtype, edges, step, *arrays)
            peak = length * 2 * listed + min(length, step) * listed * SENDING_COPIES
            producers[number] = Producer(source, length * listed, peak)
        cells = list(all_cells(cuts))
        inboxes, parts = exchange("send", producers, range(len(cells)), machine), {}
        for number, index in enumerate(cells):
            box, entries = cell_box(cuts, index), total / len(cells)
            arguments = (inboxes[number], shape, box, dtype, self.duplicates, self.fill)
            source = new_task("from-coo", _build_block, *arguments)
            source.is_repeatable = source.pin is not None
            known = (entries, None, entries * listed * JOINING_COPIES)
            parts[index] = estimated_part(source, box_shape(box), order, dtype, *known)
        statistics = Statistics("at most", sample=sample).with_fill(self.fill)
        grid = Grid(shape, dtype, cuts, parts, statistics)
        return with_requested_chunks(grid, self.chunking, machine)
