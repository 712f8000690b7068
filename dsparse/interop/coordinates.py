"""Coordinate lists: their checks, and the node that shuffles Dask arrays of them into blocks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dsparse.interop.from_dask import graph_of, is_dask_array
from dsparse.model.grid import Cuts, Grid, Index, cell_box, slab_cuts
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import Part, bytes_for, estimated_part, foreign_part, new_task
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


# What a Dask chunk of unknown length is taken to hold.
_GUESSED_LENGTH = 1 << 20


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


def _deal(
    shape: Shape, dtype: DType, cuts: Cuts, values: Any, *axes: Array
) -> dict[Index, Entries]:
    """One chunk's entries by cell. Duplicates stay, since a partial sum might overflow."""
    coords, numbers = checked_entries(shape, dtype, values, *axes)
    cells = [
        np.searchsorted(own[1:-1], axis, "right") for own, axis in zip(cuts, coords, strict=True)
    ]
    ids = np.ravel_multi_index(cells, [len(own) - 1 for own in cuts])
    by_cell = np.argsort(ids, kind="stable")
    return {
        tuple(int(cell[run[0]]) for cell in cells): ([axis[run] for axis in coords], numbers[run])
        for run in np.split(by_cell, run_starts(ids[by_cell])[1:])
        if len(run)
    }


def _pick(dealt: dict[Index, Entries], index: Index) -> Entries | None:
    return dealt.get(index)


def _collect(
    hands: list[Entries | None], box: Box, dtype: DType, duplicates: build.Duplicates
) -> Block:
    held = [hand for hand in hands if hand is not None]
    if not held:
        return Block.empty(box_shape(box), dtype)
    coords = [np.concatenate(axis) for axis in zip(*(own for own, _ in held), strict=True)]
    values = np.concatenate([own for _, own in held])
    # Built in the tensor's own coordinates, so that an error names the cell as the user knows it.
    return reformat(
        crop(build.from_entries(coords, values, tuple(stop for _, stop in box), duplicates), box)
    )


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
        given = (values, *axes)
        self.lengths = next((a.chunks[0] for a in given if is_dask_array(a) and a.ndim), (-1,))
        is_known = not any(map(math.isnan, self.lengths))
        self.arrays = []
        for array in given:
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
        dealt = []
        for chunk, length in enumerate(lengths):
            keys: list[Any] = [(name, chunk)[: 1 + ndim] for name, _, ndim in graphs]
            chunks = [
                foreign_part(key, graph) for key, (_, graph, _) in zip(keys, graphs, strict=True)
            ]
            source = new_task("deal", _deal, shape, dtype, cuts, *chunks)
            dealt.append(Part(source, (), (), length, length * entry_bytes))

        parts = {}
        cells = list(np.ndindex(*(len(own) - 1 for own in cuts)))
        for index in cells:
            hands = [
                Part(
                    new_task("pick", _pick, own, index),
                    (),
                    (),
                    0,
                    own.nbytes / len(cells),
                    inline=not machine.on_cluster,
                )
                for own in dealt
            ]
            box = cell_box(cuts, index)
            source = new_task("from-coo", _collect, hands, box, dtype, self.duplicates)
            parts[index] = estimated_part(
                source, box_shape(box), order, dtype, sum(lengths) / len(cells)
            )
        return with_requested_chunks(
            Grid(shape, dtype, cuts, parts, Statistics("at most")), self.chunking, machine
        )
