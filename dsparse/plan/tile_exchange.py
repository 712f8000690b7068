"""Tiles through an exchange, for when cutting each from its parts would take quadratic time."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from dsparse.model.grid import Cuts, Grid, Index, cell_shape
from dsparse.model.machine import Machine
from dsparse.model.part import Part, estimated_part, new_task, permuted, shared_value
from dsparse.model.sample import work_shares
from dsparse.plan.chunks import MAX_BLOCKS
from dsparse.plan.exchange import Producer, exchange
from dsparse.run.exchange.spool import Inbox
from dsparse.run.fusion import recomputed
from dsparse_blocks.core.block import Block, Box, Order
from dsparse_blocks.core.crop import crop, even_slabs
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape
from dsparse_blocks.exchange.entries import entry_bytes
from dsparse_blocks.exchange.parcels import Batch, Field
from dsparse_blocks.exchange.pieces import cut_pieces, grid_points, join_pieces, piece_dtypes

DIRECT_FAN = 4  # tiles for each part, and parts for each tile, up to which pieces are cut directly
# What cutting directly wastes, in units of the time to exchange one entry.
_PIECE, _SEARCHED_ROW, _ENTRY_READ_AGAIN = 4096, 0.5, 0.05
_MIN_WASTE = 1 << 16
_MIN_TILE_ENTRIES = 16  # with fewer in memory, locating them leaves out many empty tiles
SENDING_COPIES, JOINING_COPIES = 3, 2  # of the listed entries, at the peak of a task
# Lists of entries outweigh their block, so blocks are also cut for this share of the lists.
LISTED_SHARE = 3 / 4


def crops_by_search(grid: Grid, counts: Array) -> bool:
    """Whether a crop scans a part, instead of slicing a run. `counts` is from `tile_ranges`."""
    assert grid.largest is not None
    divided = [axis for axis in grid.order if counts[:, axis].max() > 1]
    long = [axis for axis in grid.order if grid.largest.shape[axis] > 1]
    return bool(divided) and (divided != long[:1] or (len(long) == 1 and not grid.stores_all))


def searched_rows(grid: Grid) -> float:
    """The stored rows of all the parts of a sparse grid."""
    column_axis = grid.order[-1]
    rows = math.prod(grid.shape) // grid.shape[column_axis] * (len(grid.cuts[column_axis]) - 1)
    return min(rows, grid.entries)


def exchange_pays(grid: Grid, spans: Sequence[Array], counts: Array, machine: Machine) -> bool:
    pieces, cells = float(counts.prod(axis=1, dtype=float).sum()), math.prod(map(len, spans))
    fan_out, part = pieces / len(grid.parts), grid.largest
    if fan_out <= DIRECT_FAN or cells > MAX_BLOCKS or part is None:
        return False
    if part.block is not None and grid.entries < _MIN_TILE_ENTRIES * cells:
        return False
    for axis, size in zip(spans, grid.shape, strict=True):
        if axis[0, 0] or axis[-1, 1] != size or (axis[1:, 0] != axis[:-1, 1]).any():
            return False  # as with halos
    # Cuts that are merely out of step give two pieces for each cut axis.
    usual = max(DIRECT_FAN, 2 ** sum(len(axis) > 1 for axis in spans))
    surplus = max(pieces - usual * max(len(grid.parts), min(cells, pieces)), 0)
    is_at_hand = part.inline or (part.source.value is not None and not machine.on_cluster)
    if surplus and not is_at_hand:  # all pieces would be tasks, or wait in memory
        return True
    waste = surplus * _PIECE
    if crops_by_search(grid, counts) and not grid.stores_all:
        again = grid.entries * _ENTRY_READ_AGAIN * part.inline
        waste += fan_out * (searched_rows(grid) * _SEARCHED_ROW + again)
    return waste > max(grid.entries, _MIN_WASTE)


def longest_spans(cuts: Sequence[Array] | Cuts) -> Shape:
    return tuple(int(np.diff(axis_cuts).max()) for axis_cuts in cuts)


def sent_entry_bytes(grid: Grid, extents: Shape) -> int:
    """Pieces of dense blocks travel without coordinates."""
    return grid.dtype.itemsize if grid.stores_all else entry_bytes(extents, grid.dtype)


def _send_tiles(
    block: Block, origin: Shape, bounds: Box, cuts: Sequence[Array], max_bytes: int
) -> Iterator[Batch]:
    """The block's piece of each tile that its `bounds` overlap, and where in the tile that lies."""
    counts, extents = [len(axis_cuts) - 1 for axis_cuts in cuts], longest_spans(cuts)
    for box in even_slabs(block, bounds, max_bytes):
        local, tiles, origins = [], [], []
        for axis_cuts, start, span in zip(cuts, origin, box, strict=True):
            low, high = span[0] + start, span[1] + start
            first, stop = axis_cuts.searchsorted(low, "right") - 1, axis_cuts.searchsorted(high)
            edges = axis_cuts[first : stop + 1].clip(low, high)
            local.append(edges - low)
            tiles.append(np.arange(first, stop))
            origins.append(edges[:-1] - axis_cuts[first:stop])
        consumers = np.ravel_multi_index(tuple(grid_points(tiles).T), counts)
        placing = Field.of_rows(grid_points(origins))
        yield Batch(consumers, [placing, *cut_pieces(crop(block, box), local, extents)])


def _join_tile(inbox: Inbox, shape: Shape, order: Order, dtype: DType, extents: Shape) -> Block:
    origins, *fields = inbox.read([INT64, *piece_dtypes(extents, dtype)]).fields
    return join_pieces(fields, origins.values.reshape(-1, len(shape)), shape, order)


def _spread(amounts: Array, firsts: Array, counts: Array, shape: Shape) -> Array:
    """For each grid cell, the sum of the amounts of the boxes that cover it."""
    cut = [axis for axis, size in enumerate(shape) if size > 1] or [0]
    steps = np.zeros([shape[axis] + 1 for axis in cut], amounts.dtype)
    for corner in itertools.product((0, 1), repeat=len(cut)):
        at = firsts[:, cut] + counts[:, cut] * corner
        np.add.at(steps, tuple(at.T), amounts * (-1) ** sum(corner))
    for axis in range(len(cut)):
        steps = steps.cumsum(axis)
    return steps[(slice(-1),) * len(cut)].reshape(shape)


def exchanged_tiles(
    grid: Grid, cuts: Cuts, firsts: Array, counts: Array, order: Order, machine: Machine
) -> dict[Index, Part]:
    """As `cut_tiles`, for the parts' `tile_ranges`. No step takes time for each piece."""
    shape, edges = tuple(len(x) - 1 for x in cuts), tuple(np.array(x, INT64) for x in cuts)
    pieces, extents = counts.prod(axis=1), longest_spans(edges)
    is_met = _spread((pieces > 0).astype(INT64), firsts, counts, shape) > 0
    indices = list(map(tuple, np.argwhere(is_met).tolist()))
    entries = np.array([part.entries for part in grid.parts.values()], float)
    evenly = _spread(entries / pieces.clip(min=1), firsts, counts, shape)[is_met].clip(min=0)
    shares = work_shares(grid.sample, cuts, indices, evenly.tolist())
    listed = sent_entry_bytes(grid, extents)

    shared = shared_value("cuts", edges)
    producers: dict[int, Producer] = {}
    places = sorted(zip(grid.parts, itertools.count()), key=lambda x: permuted(x[0], grid.order))
    for index, place in (pair for pair in places if pieces[pair[1]]):
        part, origin = grid.parts[index], tuple(grid.boxes[place, :, 0].tolist())
        arguments = (recomputed(part), origin, part.occupied(), shared, 2 * machine.block_bytes)
        source = new_task("send", _send_tiles, *arguments, is_fusible=True)
        batch = part.entries * listed * min(2 * machine.block_bytes / max(part.nbytes, 1), 1)
        peak = part.nbytes + SENDING_COPIES * batch
        producers[len(producers)] = Producer(source, part.entries * listed, peak)
    numbers = np.flatnonzero(is_met).tolist()
    inboxes, tiles = exchange("send", producers, numbers, machine), {}
    for index, number, share in zip(indices, numbers, shares, strict=True):
        sizes, count = cell_shape(cuts, index), grid.entries * share
        source = new_task("tile", _join_tile, inboxes[number], sizes, order, grid.dtype, extents)
        source.is_repeatable = source.pin is not None
        scratch = JOINING_COPIES * count * listed
        tiles[index] = estimated_part(source, sizes, order, grid.dtype, count, None, scratch)
    return tiles
