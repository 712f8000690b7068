"""Tiles: boxes of a grid as new parts. Rechunks, stripes and halos are all made here."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from dsparse.model.grid import Cuts, Grid, Index, count_cells
from dsparse.model.machine import Machine
from dsparse.model.part import Part, in_memory_part, new_task
from dsparse.plan.chunks import MAX_AUTOMATIC_BLOCKS, MAX_BLOCKS
from dsparse.plan.tile_exchange import exchange_pays, exchanged_tiles
from dsparse.run.fusion import recomputed
from dsparse_blocks.core.block import Block, Box, Order, box_shape
from dsparse_blocks.core.combine import assemble
from dsparse_blocks.core.crop import crop, crops_as_view
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape
from dsparse_blocks.core.formats import LISTED_UP_TO, reformat
from dsparse_blocks.core.ids import offsets
from dsparse_blocks.core.rows import drop_empty_rows
from dsparse_blocks.core.survey import sample_points

Spans = Sequence[Array]  # on each axis, (tiles, 2) ascending starts and stops, which may overlap

# An in-memory part with at most this many entries, or no more than the tiles it overlaps, has each
# entry located exactly, so that no empty tile gets a task.
_PLACED_ENTRIES = 1 << 14
_SHARING_POINTS = 256  # sampled from any other part, to estimate its share in each tile
_MAX_EXAMINED_PARTS = 256  # if more parts than this span several tiles, use only their bounds
_FEW_BLOCKS = 256  # cuts that give up to this many blocks are never too fine
_MIN_ENTRIES = 64  # the mean entries per block required of more than MAX_AUTOMATIC_BLOCKS blocks
_RENUMBERED_ROWS = 1 << 20  # sparse stripes renumber rows; above this, tasks do it in parallel


def spans_of(cuts: Sequence[int]) -> Array:
    return np.array([cuts[:-1], cuts[1:]], INT64).T


def tile_ranges(boxes: Array, spans: Spans) -> tuple[Array, Array]:
    """For (n, ndim, 2) boxes: the first tile that each overlaps on each axis, and how many."""
    firsts, counts = np.empty((2, *boxes.shape[:2]), INT64)
    for axis, axis_spans in enumerate(spans):
        firsts[:, axis] = np.searchsorted(axis_spans[:, 1], boxes[:, axis, 0], "right")
        counts[:, axis] = np.searchsorted(axis_spans[:, 0], boxes[:, axis, 1]) - firsts[:, axis]
    return firsts, counts.clip(min=0)


def are_too_fine(grid: Grid, cuts: Cuts) -> bool:
    """Whether blocks between these cuts would cost far more in tasks than their entries do."""
    grid = grid.joined
    if grid.largest is None or count_cells(cuts) <= _FEW_BLOCKS:
        return False
    counts = tile_ranges(grid.bounds, [spans_of(axis_cuts) for axis_cuts in cuts])[1]
    blocks = float(counts.prod(axis=1, dtype=float).sum())
    block = grid.largest.block
    if grid.cells == 1 and block and block.fill is None:  # so empty grid cells can be left out
        blocks = min(blocks, grid.entries, 1 / grid.sample.heaviest_share(cuts))
    if blocks > MAX_AUTOMATIC_BLOCKS:
        return grid.entries < _MIN_ENTRIES * blocks
    return blocks > max(_FEW_BLOCKS, 4 * grid.entries, len(grid.parts))


def _overlaps(boxes: Array, spans: Spans) -> tuple[Array, Array]:
    """Every pair of a box and a tile that overlap, as box numbers and tile indices."""
    firsts, counts = tile_ranges(boxes, spans)
    if (total := counts.prod(axis=1, dtype=float).sum()) > MAX_BLOCKS:
        raise ValueError(
            f"These chunks would cut a tensor into {total:,.0f} pieces whose emptiness is not "
            f"known; the limit is {MAX_BLOCKS:,}. Use larger chunks, or compute() it first."
        )
    per_box = counts.prod(axis=1)
    owners = np.repeat(np.arange(len(boxes)), per_box)
    rank = np.arange(len(owners)) - offsets(per_box)[owners]
    tiles = firsts[owners]
    for axis in reversed(range(len(spans))):
        rank, step = np.divmod(rank, counts[owners, axis])
        tiles[:, axis] += step
    return owners, tiles


def _tile_boxes(tiles: Array, spans: Spans) -> Array:
    boxes = np.empty((*tiles.shape, 2), INT64)
    for axis, axis_spans in enumerate(spans):
        boxes[:, axis] = axis_spans[tiles[:, axis]]
    return boxes


def _intersect(a: Array, b: Array) -> Array:
    return np.stack([np.maximum(a[..., 0], b[..., 0]), np.minimum(a[..., 1], b[..., 1])], axis=-1)


def _volumes(boxes: Array) -> Array:
    return np.asarray((boxes[..., 1] - boxes[..., 0]).clip(min=0).prod(axis=-1, dtype=float))


def _group_by_tile(tiles: Array) -> tuple[Array, Array]:
    """The order that sorts (n, ndim) tile indices, and where each distinct index then starts."""
    ascending = np.lexsort(tiles.T[::-1])
    ordered = tiles[ascending]
    is_first = np.append(True, (ordered[1:] != ordered[:-1]).any(axis=1))
    return ascending, np.flatnonzero(is_first[: len(tiles)])


def _tiles_of_points(grid: Grid, place: int, points: Array, spans: Spans) -> Array:
    """The tiles that each of a part's points lies in."""
    cells = np.add.outer(points.T + grid.boxes[place, :, 0], (0, 1))
    return _overlaps(cells, spans)[1]


def _pieces(grid: Grid, spans: Spans) -> tuple[Array, Array, Array]:
    """Each (part, tile index) that may share a non-zero, and the part's share in that tile."""
    parts = list(grid.parts.values())
    overlapped = tile_ranges(grid.bounds, spans)[1].prod(axis=1, dtype=float)
    divided = np.flatnonzero(overlapped > 1).tolist()
    examined = divided if len(divided) <= _MAX_EXAMINED_PARTS else []

    pieces, by_bounds = [], np.ones(len(parts), bool)
    for place in examined:
        block, max_placed = parts[place].block, max(_PLACED_ENTRIES, overlapped[place])
        if block and block.fill is None and block.values.size <= max_placed:
            tiles = _tiles_of_points(grid, place, sample_points(block, block.values.size), spans)
            ascending, firsts = _group_by_tile(tiles)
            shares = np.diff(firsts, append=len(tiles)) / block.values.size
            pieces.append((np.full(len(firsts), place), tiles[ascending[firsts]], shares))
            by_bounds[place] = False

    owners, tiles = _overlaps(grid.bounds[by_bounds], spans)
    owners = np.flatnonzero(by_bounds)[owners]
    bounds = grid.bounds[owners]
    shares = _volumes(_intersect(_tile_boxes(tiles, spans), bounds)) / _volumes(bounds).clip(min=1)
    for place in examined:
        points = parts[place].points(_SHARING_POINTS) if by_bounds[place] else None
        if points is not None and points.size:
            run = slice(*np.searchsorted(owners, (place, place + 1)))
            first, extent = tiles[run.start], tiles[run.stop - 1] - tiles[run.start] + 1
            within = (_tiles_of_points(grid, place, points, spans) - first).clip(0, extent - 1)
            hits = np.bincount(np.ravel_multi_index(tuple(within.T), extent), None, extent.prod())
            # A sample that misses a tile does not show it to be empty.
            blended = (hits + len(hits) * shares[run]) / (points.shape[1] + len(hits))
            shares[run] = np.where(shares[run] > 0, blended, 0)
    pieces.append((owners[shares > 0], tiles[shares > 0], shares[shares > 0]))
    owners, tiles, shares = map(np.concatenate, zip(*pieces, strict=True))
    return owners, tiles, shares


def crop_piece(block: Block, box: Box) -> Block:
    """A thin piece of a sparse block has mostly empty rows, which would outweigh its entries."""
    piece = crop(block, box)
    is_thin = piece.is_compressed and piece.entries <= LISTED_UP_TO * piece.stored_rows
    return drop_empty_rows(piece) if is_thin and piece.columns < block.columns else piece


def make_tile(
    shape: Shape, dtype: DType, geometry: Array, blocks: list[Block | Callable[[], Block]]
) -> Block:
    """geometry[b, axis] is the start and stop within block b, and where that goes in the tile.

    A block given as a function is read, cropped and freed before the next.
    """
    pieces = [
        crop_piece(block() if callable(block) else block, tuple((a, b) for a, b, _ in axes))
        for block, axes in zip(blocks, geometry.tolist(), strict=True)
    ]
    return assemble(shape, dtype, [tuple(origin) for origin in geometry[:, :, 2].tolist()], pieces)


def cut_tiles(
    grid: Grid, spans: Spans, machine: Machine, order: Order | None = None
) -> dict[Index, Part]:
    """The tiles that may hold a non-zero. Each reads the cells of its box and no other.

    Tiles that are built from their entries anyway are stored in `order`.
    """
    if _spans_are_cuts(grid.cuts, spans) or not grid.parts:
        return grid.parts
    blocks, grid = grid, grid.joined
    if _spans_are_cuts(grid.cuts, spans):
        return grid.parts
    if (views := _views(grid, spans)) is not None:
        return views
    if exchange_pays(grid, spans, tile_ranges(grid.bounds, spans)[1], machine):
        return _exchanged(blocks, spans, order or grid.order, machine)
    parts = list(grid.parts.values())
    owners, tiles, shares = _pieces(grid, spans)
    if not len(owners):
        return {}
    by_tile, firsts = _group_by_tile(tiles)
    owners, tiles, shares = owners[by_tile], tiles[by_tile], shares[by_tile]
    boxes, sources = _tile_boxes(tiles, spans), grid.boxes[owners]
    overlaps = _intersect(boxes, sources)
    geometry = np.concatenate([overlaps - sources[..., :1], (overlaps - boxes)[..., :1]], axis=-1)
    is_whole = (overlaps == sources).all(axis=(1, 2)).tolist()

    counts = np.array([(part.entries, part.nbytes) for part in parts])[owners] * shares[:, None]
    occupied = _intersect(boxes, grid.bounds[owners]) - boxes[..., :1]
    lows = np.minimum.reduceat(occupied[..., 0], firsts).tolist()
    highs = np.maximum.reduceat(occupied[..., 1], firsts).tolist()
    pieces = [parts[owner] for owner in owners.tolist()]
    if machine.on_cluster:
        for place in np.flatnonzero(np.logical_not(is_whole)).tolist():
            box = tuple((start, stop) for start, stop, _ in geometry[place].tolist())
            piece = _cropped_at_source(pieces[place], box, float(shares[place]))
            if piece is not None:
                pieces[place], is_whole[place] = piece, True
                geometry[place, :, :2] -= geometry[place, :, :1].copy()

    result = {}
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
        group = pieces[first:stop]
        if len(group) == 1 and is_whole[first] and group[0].shape == shape:
            result[tuple(index)] = group[0]
            continue
        source = new_task("tile", make_tile, shape, grid.dtype, geometry[first:stop], group)
        source.only_crops = True
        is_read_whole = group[0].inline and not is_whole[first]  # only to be cropped
        scratch = nbytes * (len(group) > 1) + group[0].nbytes * is_read_whole
        bounds = tuple(zip(low, high, strict=True))
        result[tuple(index)] = Part(source, shape, group[0].order, entries, nbytes, bounds, scratch)
    return result


def _exchanged(grid: Grid, spans: Spans, order: Order, machine: Machine) -> dict[Index, Part]:
    cuts = tuple((0, *axis_spans[:, 1].tolist()) for axis_spans in spans)
    return exchanged_tiles(grid, cuts, *tile_ranges(grid.bounds, spans), order, machine)


def lasting_tiles(grid: Grid, spans: Spans, order: Order, machine: Machine) -> dict[Index, Part]:
    """As `cut_tiles`, for use after a barrier, until which Dask would hold all that were computed.

    Blocks that are costly to make again wait in an exchange instead, which spills them.
    """
    part = grid.largest
    is_light = part is None or part.is_held or grid.nbytes <= machine.task_memory
    if is_light or (part and recomputed(part).source is not part.source):
        return cut_tiles(grid, spans, machine, order)
    return _exchanged(grid, spans, order, machine)


def _views(grid: Grid, spans: Spans) -> dict[Index, Part] | None:
    """A few stripes of one in-memory block as views. Cutting now is quicker than planning tasks."""
    part = grid.largest if grid.cells == 1 else None
    if part is None or (block := part.block) is None or block.values.size <= _PLACED_ENTRIES:
        return None
    renumbered = 0 if block.format == "dense" else block.stored_rows
    if math.prod(map(len, spans)) > _FEW_BLOCKS or renumbered > _RENUMBERED_ROWS:
        return None
    indices = itertools.product(*(range(len(axis_spans)) for axis_spans in spans))
    boxes = list(itertools.product(*(map(tuple, axis_spans.tolist()) for axis_spans in spans)))
    if not all(crops_as_view(block, box) for box in boxes):
        return None
    views = (in_memory_part(crop(block, b), new_task("crop", crop, part, b).key) for b in boxes)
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
    source = new_task("crop", crop_piece, part, box)
    source.only_crops, block = True, part.block
    if block is not None and crops_as_view(block, box):
        return in_memory_part(crop(block, box), source.key)
    return Part(source, box_shape(box), part.order, part.entries * share, part.nbytes * share)


def _spans_are_cuts(cuts: Cuts, spans: Spans) -> bool:
    return all(
        len(tiles) == len(axis) - 1 and tiles.T.tolist() == [list(axis[:-1]), list(axis[1:])]
        for axis, tiles in zip(cuts, spans, strict=True)
    )
