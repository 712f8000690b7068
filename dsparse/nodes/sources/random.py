"""Random tensors.

A tensor is made of tiles whose boxes and seeds follow from its shape and density alone. A block
is a run of tiles, so chunks cannot change the values.
"""

import math

import numpy as np

from dsparse.model.grid import Grid, all_cells, cell_box, slab_cuts
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import bytes_for, estimated_part, new_task
from dsparse.model.statistics import Statistics
from dsparse.nodes.exchange.rechunk import with_requested_chunks
from dsparse.nodes.sources.resident import InMemory
from dsparse.plan.chunks import Chunking, block_count
from dsparse_blocks.core import build
from dsparse_blocks.core.block import Block, Box, box_shape, boxes, slab_shape, whole_box
from dsparse_blocks.core.combine import assemble
from dsparse_blocks.core.dtypes import MAX_EXTENT, Array, DType, Shape
from dsparse_blocks.core.ids import unravel
from dsparse_blocks.core.memory import require

# Changing either would change what every seed gives.
_TILE_ENTRIES = 1 << 16
_LARGEST_INTEGER = 100


def _tile_shape(shape: Shape, total: int) -> Shape:
    return slab_shape(shape, math.prod(shape) * _TILE_ENTRIES // total)


def _share(shape: Shape, total: int, run: Box) -> tuple[int, int]:
    """The linear index at which a run of cells starts, and how many of the entries it gets."""
    start, size = 0, math.prod(shape)
    for (first, _), length in zip(run, shape, strict=True):
        start = start * length + first
    return start, total * (start + math.prod(box_shape(run))) // size - total * start // size


def _values(rng: np.random.Generator, count: int, dtype: DType) -> Array:
    if dtype.kind in "biu":
        return rng.integers(1, _LARGEST_INTEGER, count, endpoint=True).astype(dtype)
    values = 1 - rng.random(count)
    return (values + 1j * rng.random(count) if dtype.kind == "c" else values).astype(dtype)


def _make_block(seed: int, shape: Shape, dtype: DType, total: int, box: Box) -> Block:
    require(_share(shape, total, box)[1] * dtype.itemsize * 2, "A block of a random tensor")
    origins, tiles = [], []
    for tile in boxes(box, _tile_shape(shape, total)):
        (start, count), sizes = _share(shape, total, tile), box_shape(tile)
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(start,)))
        if math.prod(sizes) <= MAX_EXTENT:
            cells = rng.choice(math.prod(sizes), count, replace=False, shuffle=False)
            coords = unravel(np.sort(cells), sizes)
        else:  # among this many cells, two draws almost never collide
            coords = [rng.integers(size, size=count) for size in sizes]
        tiles.append(build.from_entries(coords, _values(rng, count, dtype), sizes, "max"))
        origins.append(tuple(span[0] - outer[0] for span, outer in zip(tile, box, strict=True)))
    return assemble(box_shape(box), dtype, origins, tiles)


class Random(Node):
    op = "random"

    def __init__(self, chunking: Chunking, dtype: DType, total: int, seed: int) -> None:
        super().__init__(chunking.shape, dtype)
        self.chunking, self.total, self.seed = chunking, total, seed
        self.local_bytes = total * dtype.itemsize

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        shape, dtype, total = self.shape, self.dtype, self.total
        order = tuple(range(len(self.shape)))
        recipe = (self.seed, shape, dtype, total)
        if total <= _TILE_ENTRIES:  # made at once, so that no task is planned for an empty chunk
            block = _make_block(*recipe, whole_box(shape)) if total else Block.empty(shape, dtype)
            return with_requested_chunks(InMemory.of_block(block).grid, self.chunking, machine)
        tile = _tile_shape(shape, total)
        tiles = tuple(-(-size // step) for size, step in zip(shape, tile, strict=True))
        count = block_count(bytes_for(shape, order, total, dtype), machine)
        per_block = slab_shape(tiles, -(-math.prod(tiles) // int(count)))
        cuts = slab_cuts(shape, tuple(n * step for n, step in zip(per_block, tile, strict=True)))
        parts = {}
        for index in all_cells(cuts):
            box = cell_box(cuts, index)
            source = new_task("random", _make_block, *recipe, box)
            entries = _share(shape, total, box)[1]
            part = parts[index] = estimated_part(source, box_shape(box), order, dtype, entries)
            part.scratch = part.nbytes
        statistics = Statistics(
            expected_row_length=max(total / math.prod(shape[:-1]), 1),
            min_bytes=lambda: total * dtype.itemsize,
        )
        grid = Grid(shape, dtype, cuts, parts, statistics)
        return with_requested_chunks(grid, self.chunking, machine)
