"""Taking positions along an axis in any order, through an exchange."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from dsparse.model.grid import Cuts, Grid, Index, cell_shape, ravel_cell
from dsparse.model.machine import Machine
from dsparse.model.part import Part, estimated_part, new_task, shared_value
from dsparse.plan.exchange import Producer, exchange
from dsparse.plan.tile_exchange import (
    JOINING_COPIES,
    SENDING_COPIES,
    longest_spans,
    sent_entry_bytes,
)
from dsparse.run.exchange.spool import Inbox
from dsparse.run.fusion import recomputed
from dsparse_blocks.arrays.indexing import take
from dsparse_blocks.core.block import Block, Order
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape, index_dtype
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.ids import offsets, run_starts
from dsparse_blocks.exchange.parcels import Batch, Field
from dsparse_blocks.exchange.partition import order_by_grid_cell
from dsparse_blocks.exchange.pieces import cut_pieces, join_pieces, piece_dtypes, piece_shapes


def _send_taken(
    block: Block,
    axis: int,
    moves: tuple[Array, Array],
    cuts: Array,
    numbering: tuple[int, int],
    extents: Shape,
) -> Iterator[Batch]:
    """Position moves[0][p] of the block goes to moves[1][p], which ascend, of the result.

    `cuts` are the result's on the axis. Its stripe s is consumer numbering[0] + s * numbering[1].
    """
    step = block.shape[axis]  # so that repeated picks are not all taken at once
    for first in range(0, len(moves[0]), step):
        picks, targets = (array[first : first + step] for array in moves)
        stripes = cuts.searchsorted(targets, "right") - 1
        edges = np.append(run_starts(stripes), len(picks))
        places = (targets - cuts[stripes]).astype(index_dtype(extents[axis]))
        local = [edges if x == axis else np.array([0, n]) for x, n in enumerate(block.shape)]
        pieces = cut_pieces(take(block, axis, picks), local, extents)
        consumers = numbering[0] + stripes[edges[:-1]] * numbering[1]
        yield Batch(consumers, [Field(places, edges), *pieces])


def _join_taken(
    inbox: Inbox, shape: Shape, order: Order, dtype: DType, axis: int, extents: Shape
) -> Block:
    """Lays the pieces end to end, with zeros after them if any position got none, and permutes."""
    places, *pieces = inbox.read([index_dtype(extents[axis]), *piece_dtypes(extents, dtype)]).fields
    if not (count := len(places.values)):
        return Block.empty(shape, dtype)
    origins = np.zeros((len(places.lengths), len(shape)), INT64)
    origins[:, axis] = offsets(piece_shapes(pieces)[:, axis])[:-1]
    laid = (*shape[:axis], min(count + 1, shape[axis]), *shape[axis + 1 :])
    joined, picks = join_pieces(pieces, origins, laid, order), np.full(shape[axis], count)
    del pieces
    picks[places.values] = np.arange(count)
    return reformat(take(joined, axis, picks))


def exchanged_take(
    grid: Grid, axis: int, picks: Array, cuts: Cuts, machine: Machine
) -> dict[Index, Part]:
    """The parts, between `cuts`, of the grid at `picks`."""
    edges, counts = np.array(grid.cuts[axis]), [len(axis_cuts) - 1 for axis_cuts in cuts]
    picks = picks.astype(index_dtype(grid.shape[axis]), copy=False)
    targets, runs = order_by_grid_cell([picks], [edges])
    targets = np.arange(len(picks)) if targets is None else targets
    moves = [
        (picks[targets[first:stop]] - start, targets[first:stop])
        for (first, stop), start in zip(itertools.pairwise(runs), grid.cuts[axis], strict=False)
    ]
    extents = longest_spans(cuts)
    listed = sent_entry_bytes(grid, extents)
    shared, stride = shared_value("cuts", np.array(cuts[axis])), math.prod(counts[axis + 1 :])
    producers: dict[int, Producer] = {}
    lines: dict[Index, float] = {}  # the entries taken, by the first grid cell of each line
    for index, part in sorted(grid.parts.items(), key=lambda pair: pair[0]):
        line, move = (*index[:axis], 0, *index[axis + 1 :]), moves[index[axis]]
        if share := len(move[0]) / part.shape[axis]:
            arguments = (axis, move, shared, (ravel_cell(line, counts), stride), extents)
            source = new_task("send", _send_taken, recomputed(part), *arguments, is_fusible=True)
            batch = (part.nbytes + SENDING_COPIES * part.entries * listed) * min(share, 1)
            sent = part.entries * share * listed + move[1].nbytes
            producers[len(producers)] = Producer(source, sent, part.nbytes + batch)
            lines[line] = lines.get(line, 0) + part.entries * share
    cells = {
        (*line[:axis], stripe, *line[axis + 1 :]): entries / counts[axis]
        for line, entries in lines.items()
        for stripe in range(counts[axis])
    }
    numbers: Sequence[int] = sorted(ravel_cell(cell, counts) for cell in cells)
    inboxes, parts = exchange("send", producers, numbers, machine) if cells else {}, {}
    for cell, entries in sorted(cells.items()):
        inbox, shape = inboxes[ravel_cell(cell, counts)], cell_shape(cuts, cell)
        arguments = (shape, grid.order, grid.dtype, axis, extents)  # type: ignore[assignment]
        source = new_task("take", _join_taken, inbox, *arguments)
        source.is_repeatable = source.pin is not None
        scratch = JOINING_COPIES * entries * listed
        parts[cell] = estimated_part(source, shape, grid.order, grid.dtype, entries, None, scratch)
    return parts
