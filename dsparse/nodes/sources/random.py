"""Random tensors.

A tensor is made of tiles whose boxes and seeds follow from its shape and density alone. A block
is a run of tiles, so chunks cannot change the values.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from numbers import Real

import numpy as np
from numpy.typing import DTypeLike

from dsparse.arguments import as_shape, integer
from dsparse.ops.rechunk import as_asked
from dsparse.plan.chunks import Chunking, Chunks, block_count, parse_chunks
from dsparse.plan.grid import Grid, cell_box, slab_cuts
from dsparse.plan.machine import Machine
from dsparse.plan.node import Node
from dsparse.plan.part import bytes_for, call, estimated
from dsparse.tensor import Tensor
from dsparse_blocks import build
from dsparse_blocks.block import Block, Box, box_shape, boxes, slab_shape, whole_box
from dsparse_blocks.combine import assemble
from dsparse_blocks.dtypes import MAX_EXTENT, Array, DType, Shape, value_dtype
from dsparse_blocks.ids import unravel
from dsparse_blocks.memory import require

# Changing either would change what every seed gives.
_TILE_ENTRIES = 1 << 16
_LARGEST_INTEGER = 100


def random(
    shape: int | Sequence[int],
    density: float,
    *,
    seed: int | np.random.Generator | None = None,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
) -> Tensor:
    """A tensor with round(density * size) non-zeros at random places, made on the workers.

    Floats are uniform in (0, 1] and integers in 1..100. The result depends on the seed, shape
    and density, never on the chunks.

    >>> import dsparse as ds
    >>> ds.random((10**9, 10**9), 1e-15, seed=0).compute().nnz
    1000
    """
    sizes = as_shape(shape)
    if not isinstance(density, Real):
        raise TypeError(f"density must be a number, not {density!r}")
    if not 0 <= density <= 1:
        raise ValueError(f"density must be from 0 to 1, not {density}")
    if seed is None or isinstance(seed, np.random.Generator):
        seed = int(np.random.default_rng(seed).integers(2**63))
    total = round(Fraction(float(density)) * math.prod(sizes))
    node = Random(
        parse_chunks(chunks, sizes), value_dtype(dtype or float), total, integer(seed, "seed", 0)
    )
    return Tensor(node)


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
        else:  # among so many cells, two draws all but never meet
            coords = [rng.integers(size, size=count) for size in sizes]
        tiles.append(build.from_entries(coords, _values(rng, count, dtype), sizes, "max"))
        origins.append(tuple(own[0] - outer[0] for own, outer in zip(tile, box, strict=True)))
    return assemble(box_shape(box), dtype, origins, tiles)


class Random(Node):
    op = "random"

    def __init__(self, chunking: Chunking, dtype: DType, total: int, seed: int) -> None:
        super().__init__(chunking.shape, dtype)
        self.chunking, self.total, self.seed = chunking, total, seed

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        shape = self.shape
        dtype = self.dtype
        total = self.total
        order = tuple(range(len(self.shape)))
        recipe = (self.seed, shape, dtype, total)
        if total <= _TILE_ENTRIES:  # made at once, so that no task is planned for an empty chunk
            block = _make_block(*recipe, whole_box(shape)) if total else Block.empty(shape, dtype)
            return as_asked(Grid.of_block(block), self.chunking, machine)
        tile = _tile_shape(shape, total)
        tiles = tuple(-(-size // step) for size, step in zip(shape, tile, strict=True))
        count = block_count(bytes_for(shape, order, total, dtype), machine)
        per_block = slab_shape(tiles, -(-math.prod(tiles) // int(count)))
        cuts = slab_cuts(shape, tuple(n * step for n, step in zip(per_block, tile, strict=True)))
        parts = {}
        for index in np.ndindex(*(len(own) - 1 for own in cuts)):
            box = cell_box(cuts, index)
            source = call("random", _make_block, *recipe, box)
            entries = _share(shape, total, box)[1]
            part = parts[index] = estimated(source, box_shape(box), order, dtype, entries)
            part.scratch = part.nbytes
        natural = Grid(shape, dtype, cuts, parts, least_bytes=lambda: total * dtype.itemsize)
        natural.expected_row_length = max(total / math.prod(shape[:-1]), 1)
        return as_asked(natural, self.chunking, machine)
