"""Tiles: boxes of a grid as parts of their own. Rechunks, stripes and halos are all made here."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from dsparse.model.grid import Cuts, Grid, Index
from dsparse.model.machine import Machine
from dsparse.model.part import Part, in_memory_part, new_task
from dsparse.plan.chunks import MAX_AUTOMATIC_BLOCKS, MAX_BLOCKS
from dsparse_blocks.core.block import Block, Box, box_shape
from dsparse_blocks.core.combine import assemble
from dsparse_blocks.core.crop import crop, crops_as_view
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.ids import offsets
from dsparse_blocks.core.survey import sample_points

Spans = Sequence[Array]  # on each axis, (tiles, 2) rising starts and stops, which may overlap

# Entries in memory are placed one by one, so that no empty tile gets a task, if there are no more
# than this, or than the tiles that they might be in. Of other parts, some points are placed.
_PLACED_ENTRIES = 1 << 14
_SHARING_POINTS = 256

# Beyond a few blocks, most must hold something; beyond very many, this much on average.
_FEW_BLOCKS, _MIN_ENTRIES = 256, 64

# Among more divided parts than this, bounds alone say how entries divide among the tiles.
_MAX_EXAMINED_PARTS = 256

# Each stripe of a sparse block numbers its rows anew. Beyond this many, tasks do that in parallel.
_RENUMBERED_ROWS = 1 << 20


def spans_of(cuts: Sequence[int]) -> Array:
    return np.array([cuts[:-1], cuts[1:]], INT64).T


def tile_ranges(boxes: Array, spans: Spans) -> tuple[Array, Array]:
    """For (n, ndim, 2) boxes: the first tile that each meets on each axis, and how many."""
    firsts, counts = np.empty((2, *boxes.shape[:2]), INT64)
    for axis, own in enumerate(spans):
        firsts[:, axis] = np.searchsorted(own[:, 1], boxes[:, axis, 0], "right")
        counts[:, axis] = np.searchsorted(own[:, 0], boxes[:, axis, 1]) - firsts[:, axis]
    return firsts, counts.clip(min=0)


def are_too_fine(grid: Grid, cuts: Cuts) -> bool:
    """Whether blocks between these cuts would cost far more in tasks than their entries do."""
    grid = grid.joined
    if grid.largest is None or math.prod(len(own) - 1 for own in cuts) <= _FEW_BLOCKS:
        return False
    counts = tile_ranges(grid.bounds, [spans_of(own) for own in cuts])[1]
    blocks = float(counts.prod(axis=1, dtype=float).sum())
    if grid.cells == 1 and grid.largest.block:  # its empty cells can be seen, and left out
        blocks = min(blocks, grid.entries, 1 / grid.sample.heaviest_share(cuts))
    if blocks > MAX_AUTOMATIC_BLOCKS:
        return grid.entries < _MIN_ENTRIES * blocks
    return blocks > max(_FEW_BLOCKS, 4 * grid.entries, len(grid.parts))


def _meetings(boxes: Array, spans: Spans) -> tuple[Array, Array]:
    """Every (box, tile index) that overlap."""
    firsts, counts = tile_ranges(boxes, spans)
    if (total := counts.prod(axis=1, dtype=float).sum()) > MAX_BLOCKS:
        raise ValueError(
            f"These chunks would cut a tensor into {total:,.0f} pieces whose emptiness is not "
            f"known; the limit is {MAX_BLOCKS:,}. Use larger chunks, or compute() it first."
        )
    each = counts.prod(axis=1)
    owners = np.repeat(np.arange(len(boxes)), each)
    rank = np.arange(len(owners)) - offsets(each)[owners]
    tiles = firsts[owners]
    for axis in reversed(range(len(spans))):
        rank, step = np.divmod(rank, counts[owners, axis])
        tiles[:, axis] += step
    return owners, tiles


def _tile_boxes(tiles: Array, spans: Spans) -> Array:
    boxes = np.empty((*tiles.shape, 2), INT64)
    for axis, own in enumerate(spans):
        boxes[:, axis] = own[tiles[:, axis]]
    return boxes


def _intersect(a: Array, b: Array) -> Array:
    return np.stack([np.maximum(a[..., 0], b[..., 0]), np.minimum(a[..., 1], b[..., 1])], axis=-1)


def _volumes(boxes: Array) -> Array:
    return np.asarray((boxes[..., 1] - boxes[..., 0]).clip(min=0).prod(axis=-1, dtype=float))


def _runs(tiles: Array) -> tuple[Array, Array]:
    """The order that sorts (n, ndim) tile indices, and where each distinct one then starts."""
    ascending = np.lexsort(tiles.T[::-1])
    ordered = tiles[ascending]
    is_first = np.append(True, (ordered[1:] != ordered[:-1]).any(axis=1))
    return ascending, np.flatnonzero(is_first[: len(tiles)])


def _points_met(grid: Grid, place: int, points: Array, spans: Spans) -> Array:
    """The tiles that each of a part's points lies in."""
    cells = np.add.outer(points.T + grid.boxes[place, :, 0], (0, 1))
    return _meetings(cells, spans)[1]


def _pieces(grid: Grid, spans: Spans) -> tuple[Array, Array, Array]:
    """Each (part, tile index) that may share a non-zero, and the part's share that is there."""
    parts = list(grid.parts.values())
    met = tile_ranges(grid.bounds, spans)[1].prod(axis=1, dtype=float)
    divided = np.flatnonzero(met > 1).tolist()
    examined = divided if len(divided) <= _MAX_EXAMINED_PARTS else []

    found, by_bounds = [], np.ones(len(parts), bool)
    for place in examined:
        block = parts[place].block
        if block and block.fill is None and block.values.size <= max(_PLACED_ENTRIES, met[place]):
            tiles = _points_met(grid, place, sample_points(block, block.values.size), spans)
            ascending, firsts = _runs(tiles)
            shares = np.diff(firsts, append=len(tiles)) / block.values.size
            found.append((np.full(len(firsts), place), tiles[ascending[firsts]], shares))
            by_bounds[place] = False

    owners, tiles = _meetings(grid.bounds[by_bounds], spans)
    owners = np.flatnonzero(by_bounds)[owners]
    bounds = grid.bounds[owners]
    shares = _volumes(_intersect(_tile_boxes(tiles, spans), bounds)) / _volumes(bounds).clip(min=1)
    for place in examined:
        points = parts[place].points(_SHARING_POINTS) if by_bounds[place] else None
        if points is not None and points.size:
            own = slice(*np.searchsorted(owners, (place, place + 1)))
            first, extent = tiles[own.start], tiles[own.stop - 1] - tiles[own.start] + 1
            within = (_points_met(grid, place, points, spans) - first).clip(0, extent - 1)
            hits = np.bincount(np.ravel_multi_index(tuple(within.T), extent), None, extent.prod())
            # A sample that misses a tile does not show it to be empty.
            blended = (hits + len(hits) * shares[own]) / (points.shape[1] + len(hits))
            shares[own] = np.where(shares[own] > 0, blended, 0)
    found.append((owners[shares > 0], tiles[shares > 0], shares[shares > 0]))
    owners, tiles, shares = map(np.concatenate, zip(*found, strict=True))
    return owners, tiles, shares


def make_tile(
    shape: Shape, dtype: DType, geometry: Array, blocks: list[Block | Callable[[], Block]]
) -> Block:
    """geometry[b, axis] is the start and stop within block b, and where that goes in the tile.

    A block given as a function is read, cropped and let go before the next.
    """
    pieces = [
        crop(block() if callable(block) else block, tuple((start, stop) for start, stop, _ in own))
        for block, own in zip(blocks, geometry.tolist(), strict=True)
    ]
    return assemble(shape, dtype, [tuple(origin) for origin in geometry[:, :, 2].tolist()], pieces)


def cut_tiles(grid: Grid, spans: Spans, machine: Machine) -> dict[Index, Part]:
    """The tiles that may hold a non-zero. Each reads the cells of its box and no other."""
    if _are_cells(grid.cuts, spans):
        return grid.parts
    grid = grid.joined
    if _are_cells(grid.cuts, spans):
        return grid.parts
    if (views := _views(grid, spans)) is not None:
        return views
    parts = list(grid.parts.values())
    owners, tiles, shares = _pieces(grid, spans)
    if not len(owners):
        return {}
    by_tile, firsts = _runs(tiles)
    owners, tiles, shares = owners[by_tile], tiles[by_tile], shares[by_tile]
    boxes, sources = _tile_boxes(tiles, spans), grid.boxes[owners]
    taken = _intersect(boxes, sources)
    geometry = np.concatenate([taken - sources[..., :1], (taken - boxes)[..., :1]], axis=-1)
    is_whole = (taken == sources).all(axis=(1, 2)).tolist()

    counts = np.array([(part.entries, part.nbytes) for part in parts])[owners] * shares[:, None]
    occupied = _intersect(boxes, grid.bounds[owners]) - boxes[..., :1]
    lows = np.minimum.reduceat(occupied[..., 0], firsts).tolist()
    highs = np.maximum.reduceat(occupied[..., 1], firsts).tolist()
    taken_parts = [parts[owner] for owner in owners.tolist()]
    if machine.on_cluster:
        for place in np.flatnonzero(np.logical_not(is_whole)).tolist():
            box = tuple((start, stop) for start, stop, _ in geometry[place].tolist())
            piece = _cropped_at_source(taken_parts[place], box, float(shares[place]))
            if piece is not None:
                taken_parts[place], is_whole[place] = piece, True
                geometry[place, :, :2] -= geometry[place, :, :1].copy()

    made = {}
    for first, stop, index, shape, (entries, nbytes), low, high in zip(
        firsts.tolist(),
        [*firsts[1:].tolist(), len(owners)],
        tiles[firsts].tolist(),
        map(tuple, (boxes[firsts, :, 1] - boxes[firsts, :, 0]).tolist()),
        np.add.reduceat(counts, firsts).tolist(),
        lows,
        highs,
        strict=True,
    ):
        own = taken_parts[first:stop]
        if len(own) == 1 and is_whole[first] and own[0].shape == shape:
            made[tuple(index)] = own[0]
            continue
        source = new_task("tile", make_tile, shape, grid.dtype, geometry[first:stop], own)
        source.only_crops = True
        pieces = nbytes * (len(own) > 1) + own[0].nbytes * (own[0].inline and not is_whole[first])
        bounds = tuple(zip(low, high, strict=True))
        made[tuple(index)] = Part(source, shape, own[0].order, entries, nbytes, bounds, pieces)
    return made


def _views(grid: Grid, spans: Spans) -> dict[Index, Part] | None:
    """A few stripes of one block in this process, cut now: that is quicker than planning to."""
    part = grid.largest if grid.cells == 1 else None
    if part is None or (block := part.block) is None or block.values.size <= _PLACED_ENTRIES:
        return None
    renumbered = 0 if block.format == "dense" else block.stored_rows
    if math.prod(map(len, spans)) > _FEW_BLOCKS or renumbered > _RENUMBERED_ROWS:
        return None
    indices = itertools.product(*(range(len(own)) for own in spans))
    boxes = list(itertools.product(*(map(tuple, own.tolist()) for own in spans)))
    if not all(crops_as_view(block, box) for box in boxes):
        return None
    views = (
        in_memory_part(crop(block, box), new_task("crop", crop, part, box).key) for box in boxes
    )
    pairs = zip(indices, views, strict=True)
    return {index: view for index, view in pairs if not view.source.value.is_zero}


def reformatted_tile(tile: Part) -> Part:
    """A new tile as a block of a tensor, in the format that suits it."""
    source = new_task("rechunk", reformat, tile.inlined(), is_fusible=True)
    return Part(source, tile.shape, tile.order, tile.entries, tile.nbytes, tile.bounds)


def _cropped_at_source(part: Part, box: Box, share: float) -> Part | None:
    """A box of a part, cut out where the part is, so that only the box travels."""
    if part.inline:
        return None
    source = new_task("crop", crop, part, box)
    source.only_crops, block = True, part.block
    if block is not None and crops_as_view(block, box):
        return in_memory_part(crop(block, box), source.key)
    return Part(source, box_shape(box), part.order, part.entries * share, part.nbytes * share)


def _are_cells(cuts: Cuts, spans: Spans) -> bool:
    return all(
        len(own) == len(axis) - 1 and own.T.tolist() == [list(axis[:-1]), list(axis[1:])]
        for axis, own in zip(cuts, spans, strict=True)
    )
