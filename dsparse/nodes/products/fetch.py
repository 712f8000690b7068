"""A product by stripes of A, each of which gets only the rows of B that it names.

One exchange carries the requests to the stripes of B, and a second carries the rows back.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dsparse.model.grid import Cuts, Grid, Index, cell_shape, count_cells, ravel_cell
from dsparse.model.machine import Machine
from dsparse.model.part import Part, estimated_part, new_task, shared_value
from dsparse.model.sample import refine, work_shares
from dsparse.nodes.products.job import ProductJob, has_other_fill
from dsparse.nodes.products.tasks import contributing_tiles, finish_sum, kept_of, multiply_tiles
from dsparse.plan.costs import SORT_ENTRY, WIRE_BYTE, Cost, Job, Operand, Split, cost_of
from dsparse.plan.exchange import Producer, exchange
from dsparse.plan.lowering import prepared_tiles
from dsparse.plan.tiles import Spans, cut_tiles, lasting_tiles, spans_of
from dsparse.run.exchange.spool import Inbox
from dsparse.run.fusion import recomputed
from dsparse_blocks.arrays.pruning import Pruning
from dsparse_blocks.arrays.reshape import reshape
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape, index_dtype
from dsparse_blocks.core.semiring import Semiring
from dsparse_blocks.exchange import rows
from dsparse_blocks.exchange.parcels import Batch
from dsparse_blocks.products.matmul import product_shape
from dsparse_blocks.products.semirings import semiring_sum

FETCH = "fetch"

_MIN_TASK_SHARE = 1 / 8  # of a task's memory: a smaller B is better shared whole
_REQUEST_ROW = 5e-8  # seconds to ask for a row, find it, and match it to the entries that use it
_FETCHED_BYTE = 1.8e-9
_REQUEST_BYTES = 40  # that serving holds for each requested row
_REPLY_COPIES = 3  # of a batch, while it is sent
_FEW_USES = 2  # of each fetched row, so that the unpruned product is not much larger than they are


class _Rows(NamedTuple):
    """How the rows of B travel."""

    shape: Shape  # of B
    dtype: DType
    as_dense: bool
    max_bytes: int  # that a task should hold
    semiring: Semiring

    @property
    def matrix(self) -> Shape:
        return self.shape[0], math.prod(self.shape[1:])

    @property
    def entry_bytes(self) -> int:
        return self.dtype.itemsize + index_dtype(self.matrix[1]).itemsize * (not self.as_dense)

    @property
    def id_bytes(self) -> int:
        return index_dtype(self.shape[0]).itemsize


def _request(a: Block, stripes: tuple[Array, Array], semiring: Semiring) -> Iterator[Batch]:
    yield rows.request_rows(a, *stripes, semiring)


def _serve(inbox: Inbox, stripe: Block, first_row: int, b: _Rows) -> Iterator[Batch]:
    stripe = b.semiring.operand(reshape(stripe, (stripe.shape[0], b.matrix[1])), b.dtype)
    stripe = rows.by_rows(stripe, b.as_dense)
    max_entries = max(b.max_bytes // (2 * _REPLY_COPIES * b.entry_bytes), 1)
    max_requests = b.max_bytes / _REQUEST_BYTES * b.id_bytes
    for requests in inbox.read_in_batches([index_dtype(b.shape[0])], max_requests):
        yield from rows.reply_rows(stripe, first_row, requests, b.as_dense, max_entries)


def _multiply(
    inbox: Inbox,
    a: Block,
    b: _Rows,
    mask: Block | None,
    pruning: Pruning | None,
    dtype: DType,
    is_complement: bool,
) -> Block:
    """A hub in A may name more rows than a task can hold, and then sums the batches' products."""
    is_whole = inbox.nbytes <= b.max_bytes / 2 or (
        pruning is not None and a.values.size > _FEW_USES * len(rows.used_rows(a, b.semiring))
    )
    max_bytes, total = math.inf if is_whole else b.max_bytes / 4, None
    for replies in inbox.read_in_batches(rows.reply_dtypes(b.matrix, b.dtype), max_bytes):
        fetched = b.semiring.with_fill(rows.join_rows(replies, b.matrix, b.as_dense))
        rules = (pruning if is_whole else None, dtype, b.semiring, is_complement)
        term = multiply_tiles(a, fetched, mask, *rules)
        del replies, fetched
        total = term if total is None else semiring_sum([total, term], b.semiring)
        del term
    assert total is not None
    total = total if is_whole else finish_sum(total, dtype, pruning)
    return reshape(total, product_shape(a.shape, b.shape))


def may_fetch(product: ProductJob, split: str, machine: Machine) -> bool:
    """A fill other than the zero would name every row. A batch has no single set of rows."""
    a, b = product.sides
    is_large = b.nbytes > _MIN_TASK_SHARE * machine.task_memory
    is_wanted = split == FETCH or (split == "auto" and is_large and not product.job.fixed)
    has_fill = a.statistics.has_fill or b.statistics.has_fill
    if product.semiring.ring:
        has_fill = any(has_other_fill(side, product.semiring) for side in product.sides)
    return is_wanted and not has_fill and len(a.shape) >= 2 >= len(b.shape)


class Fetch:
    def __init__(self, product: ProductJob, machine: Machine) -> None:
        self._product, self._machine = product, machine
        self._a, self._b = _, b = product.sides
        dtype = product.dtype if product.semiring.ring else b.dtype  # in which it has that zero
        self._rows = _Rows(
            b.shape, dtype, product.is_dense[1], machine.piece_bytes, product.semiring
        )
        self.split = Split((product.rows,), (product.rows,), self._price)

    @cached_property
    def _b_cuts(self) -> Cuts:
        """Stripes that are small enough, and enough of them to keep the threads busy."""
        b, machine, job = self._b, self._machine, self._product.job
        cuts = refine(b.sample, 0, b.cuts[0], b.nbytes / machine.block_bytes / 2)
        cuts = refine(job.work(), len(job.shape) - 1, cuts, 2 * machine.threads)
        return (cuts, *((0, size) for size in b.shape[1:]))

    def _traffic(self, cuts: Cuts) -> tuple[float, float]:
        """For all stripes of A: the rows that they request, and the bytes that they get."""
        product, stripes = self._product, count_cells(cuts)
        entries = product.estimate.fetched_entries(stripes, cuts[product.rows[-1]])
        most = self._b.shape[0] * stripes
        requests = min(most * -math.expm1(-self._a.entries / most), self._a.entries)
        replies = min(requests, entries)
        return requests, entries * self._rows.entry_bytes + replies * 2 * self._rows.id_bytes

    def _held(self, fetched: float, result: float) -> float:
        """Beside the result: the rows, which are held twice while they are unpacked."""
        return max(fetched, 2 * fetched - result)

    def _price(self, cuts: Cuts) -> Cost:
        product, machine, a, b = self._product, self._machine, self._a, self._b
        job, (left, _, *masks) = product.job, product.job.operands
        left = Operand(a, left.axes, prepare=a.entries * SORT_ENTRY * product.by_columns[0])
        own = cost_of(replace(job, operands=[left, *masks]), cuts, machine)
        axes = (0, None)[: len(b.shape)]
        right = Operand(b, axes, prepare=b.entries * SORT_ENTRY * product.by_columns[1])
        served = cost_of(
            Job(b.shape, [right], {}, lambda: b.sample, 0, (0,), 0), self._b_cuts, machine
        )

        (requests, fetched), stripes = self._traffic(cuts), count_cells(cuts)
        moved = fetched + requests * self._rows.id_bytes
        for operand, cost in ((left, own), (right, served)):
            # A task goes to its inbox, and takes along a block that would have stayed in place.
            is_in_place = not (cost.moved_bytes or operand.grid.largest.inline)  # type: ignore[union-attr]
            moved += operand.grid.nbytes * is_in_place
        moved *= machine.remote_share
        share = job.work().heaviest_share(cuts)
        seconds = (requests * _REQUEST_ROW + fetched * _FETCHED_BYTE) / machine.threads
        seconds += moved * WIRE_BYTE / max(machine.workers / 2, 1)
        # On a cluster, a task with an inbox is started twice.
        seconds += (stripes * 2 + served.tasks) * job.task_overhead(machine)
        result = job.result_bytes * job.kept_share * share
        held = self._held(fetched * share, result)
        return Cost(
            own.seconds + served.seconds + seconds,
            own.tasks + served.tasks + stripes,
            own.moved_bytes + served.moved_bytes + moved,
            max(own.peak_bytes + min(held, machine.piece_bytes), served.peak_bytes),
            own.private_bytes + held,
            False,
            own.pieces + served.pieces,
        )

    def _stripes(self, grid: Grid, spans: Spans) -> dict[Index, Part]:
        tiles = lasting_tiles(grid, spans, tuple(range(len(grid.shape))), self._machine)
        return contributing_tiles(tiles, spans, grid.dtype, self._product.semiring)

    def parts(self, cuts: Cuts) -> dict[Index, Part]:
        product, machine = self._product, self._machine
        left, _, *masks = product.job.operands
        a_tiles = self._stripes(self._a, left.spans(cuts))
        # B adds an uncut axis to the result, unless it is a vector.
        tiles = {(*i[:-1], 0)[: len(cuts) - 1]: a_tiles[i] for i in sorted(a_tiles)}
        mask_tiles: dict[Index, Part] = {}
        for mask in masks:
            mask_tiles = cut_tiles(mask.grid, mask.spans(cuts), machine)
            masked = {index: tile for index, tile in tiles.items() if index in mask_tiles}
            tiles = tiles if product.is_complement else masked
            mask_tiles = prepared_tiles(mask, mask_tiles, list(masked), mask.grid.dtype)
        if not tiles:
            return {}
        tiles = prepared_tiles(left, tiles, list(tiles), self._a.dtype)
        counts = [len(axis_cuts) - 1 for axis_cuts in cuts[:-1]]
        numbered = {ravel_cell(index, counts): tile for index, tile in tiles.items()}
        requests, fetched = self._traffic(cuts)
        inboxes = self._replies(numbered, requests, fetched)

        cells, parts = [(*index, 0) for index in tiles], {}
        shares = work_shares(product.job.work(), cuts, cells, [x.entries for x in tiles.values()])
        for (index, tile), inbox, share in zip(tiles.items(), inboxes, shares, strict=True):
            arguments = (self._rows, mask_tiles.get(index), product.pruning, product.dtype)
            stripe = tile if tile.source.inputs else tile.inlined()  # made where the inbox is
            source = new_task("matmul", _multiply, inbox, stripe, *arguments, product.is_complement)
            shape = cell_shape(cuts[:-1], index)
            entries = kept_of(product, product.entries * share, shape)
            bounds = (*tile.occupied()[:-1], (0, shape[-1]))[: len(shape)]
            order = tuple(range(len(shape)))
            part = estimated_part(
                source,
                shape,
                order,
                product.dtype,
                entries,
                None if product.semiring.zero else bounds,
            )
            part.scratch = min(self._held(fetched * share, part.nbytes), machine.piece_bytes)
            parts[index] = part
        return parts

    def _replies(self, tiles: dict[int, Part], requests: float, fetched: float) -> list[Part]:
        """The inbox of each numbered stripe of A, with the rows that it asked for."""
        a, b, machine, cuts = self._a, self._b, self._machine, self._b_cuts
        stripes = self._stripes(b, [spans_of(axis_cuts) for axis_cuts in cuts])
        stripes = prepared_tiles(Operand(b, ()), stripes, sorted(stripes), b.dtype)
        numbers, is_served = [index[0] for index in stripes], np.zeros(len(cuts[0]) - 1, bool)
        is_served[numbers] = True
        shared, asking = shared_value("cuts", (np.array(cuts[0], INT64), is_served)), {}
        for number, tile in tiles.items():
            request = (recomputed(tile), shared, self._rows.semiring)
            source = new_task("request", _request, *request, is_fusible=True)
            sent = requests * tile.entries / max(a.entries, 1) * self._rows.id_bytes
            asking[number] = Producer(source, sent, tile.nbytes + _REPLY_COPIES * sent)
        inboxes, serving = exchange("request", asking, numbers, machine), {}
        for number, stripe in zip(numbers, stripes.values(), strict=True):
            arguments = (recomputed(stripe, "requests"), cuts[0][number], self._rows)
            source = new_task("serve", _serve, inboxes[number], *arguments, is_fusible=True)
            sent = fetched * stripe.entries / max(b.entries, 1)
            peak = stripe.nbytes + min(sent * _REPLY_COPIES, machine.piece_bytes / 2)
            serving[number] = Producer(source, sent, peak)
        replies = exchange("serve", serving, list(tiles), machine)
        return [replies[number] for number in tiles]
