"""Coordinate lists: their checks, and the node that shuffles Dask arrays of them into blocks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dsparse.interop.from_dask import graph_of, is_dask_array
from dsparse.model.grid import Cuts, Grid, Index, cell_box, slab_cuts
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import Part, bytes_for, estimated_part, foreign_part, new_task, opaque_part
from dsparse.model.statistics import Statistics
from dsparse.nodes.exchange.rechunk import with_requested_chunks
from dsparse.plan.chunks import Chunking, block_count
from dsparse_blocks.core import build
from dsparse_blocks.core.block import Block, Box, box_shape, slab_shape
from dsparse_blocks.core.crop import crop
from dsparse_blocks.core.dtypes import Array, DType, Shape
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.ids import run_starts

Entries = tuple[list[Array], Array]

_GUESSED_LENGTH = 1 << 20  # entries assumed for a Dask chunk of unknown length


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


def _partition(
    shape: Shape, dtype: DType, cuts: Cuts, values: Any, *axes: Array
) -> dict[Index, Entries]:
    """One chunk's entries by grid cell. Duplicates stay, since a partial sum might overflow."""
    coords, numbers = checked_entries(shape, dtype, values, *axes)
    pairs = zip(cuts, coords, strict=True)
    cells = [np.searchsorted(axis_cuts[1:-1], axis, "right") for axis_cuts, axis in pairs]
    ids = np.ravel_multi_index(cells, [len(axis_cuts) - 1 for axis_cuts in cuts])
    by_cell = np.argsort(ids, kind="stable")
    return {
        tuple(int(cell[run[0]]) for cell in cells): ([axis[run] for axis in coords], numbers[run])
        for run in np.split(by_cell, run_starts(ids[by_cell])[1:])
        if len(run)
    }


def _pick(partitions: dict[Index, Entries], index: Index) -> Entries | None:
    return partitions.get(index)


def _collect(
    picks: list[Entries | None], box: Box, dtype: DType, duplicates: build.Duplicates
) -> Block:
    batches = [batch for batch in picks if batch is not None]
    if not batches:
        return Block.empty(box_shape(box), dtype)
    coords = [np.concatenate(axis) for axis in zip(*(axes for axes, _ in batches), strict=True)]
    values = np.concatenate([numbers for _, numbers in batches])
    # Built in the tensor's coordinates, so that an error names the cell as the user knows it.
    block = build.from_entries(coords, values, tuple(stop for _, stop in box), duplicates)
    return reformat(crop(block, box))


class FromLazyCoo(Node):
    op = "from coordinates"

    def __init__(
        self,
        axes: Sequence[Any],
        values: Any,
        dtype: DType,
        duplicates: build.Duplicates,
        chunking: Chunking,
    ) -> None:
        import dask.array as da

        super().__init__(chunking.shape, dtype)
        self.duplicates, self.chunking = duplicates, chunking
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

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        shape, dtype, order = self.shape, self.dtype, tuple(range(len(self.shape)))
        lengths = [_GUESSED_LENGTH if math.isnan(n) else n for n in self.arrays[-1].chunks[0]]
        entry_bytes = dtype.itemsize + 8 * len(shape)
        count = block_count(bytes_for(shape, order, sum(lengths), dtype), machine)
        cuts = slab_cuts(shape, slab_shape(shape, -(-math.prod(shape) // int(count))))
        graphs = [(*graph_of(array), array.ndim) for array in self.arrays]
        partitioned = []
        for chunk, length in enumerate(lengths):
            chunks = []
            for name, graph, ndim in graphs:
                key: Any = (name, chunk)[: 1 + ndim]
                chunks.append(foreign_part(key, graph))
            source = new_task("partition", _partition, shape, dtype, cuts, *chunks)
            partitioned.append(Part(source, (), (), length, length * entry_bytes))

        parts = {}
        indices = list(np.ndindex(*(len(axis_cuts) - 1 for axis_cuts in cuts)))
        for index in indices:
            picks = []
            for part in partitioned:
                pick = opaque_part(new_task("pick", _pick, part, index), part.nbytes / len(indices))
                picks.append(pick if machine.on_cluster else pick.inlined())
            box, entries = cell_box(cuts, index), sum(lengths) / len(indices)
            source = new_task("from-coo", _collect, picks, box, dtype, self.duplicates)
            parts[index] = estimated_part(source, box_shape(box), order, dtype, entries)
        grid = Grid(shape, dtype, cuts, parts, Statistics("at most"))
        return with_requested_chunks(grid, self.chunking, machine)
