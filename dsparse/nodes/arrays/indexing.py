"""The nodes that take positions along axes: ranges on all at once, or an array along one."""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from dsparse.model.grid import Grid, Index, cell_box, cell_shape, derived, uncut
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import Part, in_memory_part, new_task
from dsparse.model.sample import Sample, balanced_cuts, refine
from dsparse.nodes.arrays.site_boxes import image_boxes, taken_boxes
from dsparse.nodes.exchange.rechunk import with_cuts
from dsparse.nodes.exchange.take import exchanged_take
from dsparse.plan.chunks import block_count
from dsparse.plan.costs import COPY_BYTE, unless_self_shared
from dsparse.plan.tile_exchange import DIRECT_FAN
from dsparse_blocks.arrays import indexing
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.combine import assemble
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.ids import run_starts
from dsparse_blocks.core.survey import strata

Ranges = tuple[range, ...]

_FEW_PICKS = 1 << 20  # over all the parts that go through them
_PICKS_PER_STRIPE = 256  # that are sampled


def sliced(node: Node, ranges: Sequence[range], is_shown: bool = True) -> Node:
    plain = tuple(
        picks if len(picks) > 1 else range(picks[0], picks[0] + 1) if picks else range(0)
        for picks in ranges
    )
    if all(picks == range(size) for picks, size in zip(plain, node.shape, strict=True)):
        return node
    return Slice(node, plain, is_shown)


def _within(picks: range, start: int, stop: int) -> tuple[int, int]:
    """The span of `picks` that lies in [start, stop)."""
    first, last = (start, stop) if picks.step > 0 else (stop - 1, start - 1)
    low, high = (min(max(-((picks.start - x) // picks.step), 0), len(picks)) for x in (first, last))
    return low, high


def _cuts_of(picks: range, cuts: Sequence[int]) -> tuple[int, ...]:
    low, high = sorted((picks[0], picks[-1]))
    inner = cuts[bisect.bisect(cuts, low) : bisect.bisect(cuts, high)]
    edges = (_within(picks, 0, cut)[picks.step > 0] for cut in inner)
    return tuple(sorted({0, len(picks), *edges}))


def _selection_seconds(block: Block, shape: Shape) -> float:
    """To select `shape` of a block. Only the axis that is stored first can be skipped along."""
    if 0 in shape:
        return math.inf
    shares = [size / whole for size, whole in zip(shape, block.shape, strict=True)]
    first = next((axis for axis in block.order[:-1] if block.shape[axis] > 1), None)
    read = math.prod(x if axis == first else max(x, 1) for axis, x in enumerate(shares))
    return unless_self_shared(read * block.nbytes * COPY_BYTE)


class Slice(Node):
    op = "slice"
    plan_fields = ("ranges",)

    def __init__(self, source: Node, ranges: Ranges, is_shown: bool) -> None:
        super().__init__(tuple(map(len, ranges)), source.dtype, source)
        self.ranges, self.is_shown = ranges, is_shown

    def seconds(self, *blocks: Block) -> float:
        return _selection_seconds(blocks[0], self.shape)

    def run(self, *blocks: Block) -> Block:
        return indexing.take_ranges(blocks[0], self.ranges)

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (grid,), ranges = inputs, self.ranges
        if 0 in self.shape:
            return Grid.zeros(self.shape, self.dtype)
        cuts = tuple(map(_cuts_of, ranges, grid.cuts))
        ends = np.array([sorted((picks[0], picks[-1])) for picks in ranges], INT64)
        is_near = (grid.bounds[..., 0] <= ends[:, 1]) & (grid.bounds[..., 1] > ends[:, 0])
        parts = {}
        for index, part in itertools.compress(grid.parts.items(), np.asarray(is_near.all(axis=1))):
            cell, local, box = [], [], cell_box(grid.cuts, index)
            for picks, axis_cuts, (start, stop) in zip(ranges, cuts, box, strict=True):
                low, high = _within(picks, start, stop)
                cell.append(bisect.bisect_left(axis_cuts, low))
                local.append(indexing.shifted(picks[low:high], start))
            if all(local) and (piece := _slice_of(part, tuple(local), machine)):
                parts[tuple(cell)] = piece
        share = self.shape[grid.order[-1]] / grid.shape[grid.order[-1]]
        statistics = derived(
            inputs,
            basis=grid.statistics.basis or "if spread evenly",
            expected_row_length=max(grid.stored_row_length * share, 1),
            site_boxes=image_boxes(grid),
        )
        fine_cuts = grid.fine_cuts and tuple(map(_cuts_of, ranges, grid.fine_cuts))
        return Grid(self.shape, self.dtype, cuts, parts, statistics, fine_cuts=fine_cuts)


def _slice_of(part: Part, ranges: Ranges, machine: Machine) -> Part | None:
    """The slice of a part, or None if the ranges miss its bounds."""
    shape = tuple(map(len, ranges))
    if all(picks == range(size) for picks, size in zip(ranges, part.shape, strict=True)):
        return part
    occupied = part.occupied()
    bounds = tuple(_within(picks, *span) for picks, span in zip(ranges, occupied, strict=True))
    if any(low >= high for low, high in bounds):
        return None
    share = math.prod((b - a) / (d - c) for (a, b), (c, d) in zip(bounds, occupied, strict=True))
    source = new_task("slice", indexing.take_ranges, part, ranges, is_fusible=True)
    if machine.on_cluster and share < 0.5 and (block := part.block):  # send only the slice
        return in_memory_part(indexing.take_ranges(block, ranges), source.key)
    return Part(source, shape, part.order, part.entries * share, part.nbytes * share, bounds)


def _take(block: Block, axis: int, picks: Array) -> Block:
    return reformat(indexing.take(block, axis, picks))


def _shuffle(
    pieces: Sequence[Block], shape: Shape, dtype: DType, axis: int, starts: Shape, places: Array
) -> Block:
    origins = [tuple(start * (x == axis) for x in range(len(shape))) for start in starts]
    return _take(assemble(shape, dtype, origins, pieces), axis, places)


def _striped_for(grid: Grid, axis: int, picks: int, machine: Machine) -> Grid:
    """The grid, recut along `axis` alone if each of many parts would go through all the picks."""
    stripes = len(grid.cuts[axis]) - 1
    lines = len(grid.parts) / stripes
    if lines <= DIRECT_FAN or picks * lines <= max(DIRECT_FAN * grid.entries, _FEW_PICKS):
        return grid
    cuts = balanced_cuts(grid.sample, uncut(grid.shape), [axis], block_count(grid.nbytes, machine))
    return with_cuts(grid, tuple(cuts), machine)


def _cuts_of_picks(grid: Grid, axis: int, picks: Array) -> tuple[int, ...]:
    """Stripes of the picks with about as many entries as the grid's own stripes have."""
    edges = np.array(grid.cuts[axis])
    count = min(math.ceil((len(edges) - 1) * len(picks) / grid.shape[axis]), len(picks))
    entries = np.full(len(edges) - 1, 1e-9)
    for index, part in grid.parts.items():
        entries[index[axis]] += part.entries
    places = (strata(_PICKS_PER_STRIPE * count) * len(picks)).astype(INT64)
    places = places[run_starts(places)]
    densities = (entries / np.diff(edges))[np.searchsorted(edges[1:-1], picks[places], "right")]
    return refine(Sample(places[None], densities), 0, (0, len(picks)), count)


def _crosses_widely(picks: Array, edges: Array, cuts: Sequence[int]) -> bool:
    """Whether stripes of the picks each draw on many of the stripes between `edges`."""
    places = (strata(_PICKS_PER_STRIPE) * np.diff(cuts)[:, None]).astype(INT64)
    sources = np.searchsorted(edges, picks[places + np.array(cuts[:-1])[:, None]], "right")
    pairs = np.count_nonzero(np.diff(np.sort(sources, axis=1), axis=1)) + len(sources)
    return bool(len(sources) > DIRECT_FAN and pairs > DIRECT_FAN * len(sources))


class Take(Node):
    op = "take"

    def __init__(self, source: Node, axis: int, picks: Array) -> None:
        shape = (*source.shape[:axis], len(picks), *source.shape[axis + 1 :])
        super().__init__(shape, source.dtype, source)
        self.axis, self.picks = axis, picks

    def seconds(self, *blocks: Block) -> float:
        return _selection_seconds(blocks[0], self.shape)

    def run(self, *blocks: Block) -> Block:
        return _take(blocks[0], self.axis, self.picks)

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (grid,), axis, picks = inputs, self.axis, self.picks
        if 0 in self.shape:
            return Grid.zeros(self.shape, self.dtype)
        grid = _striped_for(grid, axis, len(picks), machine)
        stripes = len(grid.cuts[axis]) - 1
        is_ordered = stripes == 1 or not (picks[1:] < picks[:-1]).any()
        axis_cuts = () if is_ordered else _cuts_of_picks(grid, axis, picks)
        if not is_ordered and not machine.on_cluster:
            grid = grid.joined
        known: dict[str, Any] = {"basis": grid.statistics.basis or "if spread evenly"}
        if site_boxes := taken_boxes(inputs[0], axis, picks):
            known |= {"site_boxes": site_boxes, "expected_row_length": grid.stored_row_length}
        statistics = derived(inputs, **known)
        edges = np.array(grid.cuts[axis])
        if is_ordered:
            axis_cuts = tuple(
                np.unique(np.searchsorted(picks, edges)).tolist()
                if stripes > 1
                else (0, len(picks))
            )
        cuts = (*grid.cuts[:axis], axis_cuts, *grid.cuts[axis + 1 :])
        if not is_ordered and _crosses_widely(picks, edges, axis_cuts):
            parts = exchanged_take(grid, axis, picks, cuts, machine)
            return Grid(self.shape, self.dtype, cuts, parts, statistics)

        stripe_ids = np.searchsorted(edges[1:-1], picks, "right")
        by_stripe: dict[int, list[tuple[Index, Part]]] = defaultdict(list)
        for index, part in grid.parts.items():
            by_stripe[index[axis]].append((index, part))
        parts = {}
        for place, (start, stop) in enumerate(itertools.pairwise(axis_cuts)):
            ascending = np.argsort(stripe_ids[start:stop], kind="stable")
            sources, wanted = stripe_ids[start:stop][ascending], picks[start:stop][ascending]
            firsts = run_starts(sources).tolist()
            pieces: dict[Index, dict[int, Part]] = defaultdict(dict)
            for first, last in itertools.pairwise([*firsts, len(sources)]):
                local = wanted[first:last] - edges[sources[first]]
                for index, part in by_stripe[int(sources[first])]:
                    cell = (*index[:axis], place, *index[axis + 1 :])
                    pieces[cell][first] = self._piece(part, local)
            places = np.argsort(ascending) if len(firsts) > 1 else None
            for cell, group in pieces.items():
                if places is None:
                    parts[cell] = group[0]
                else:
                    parts[cell] = self._shuffled(group, cell_shape(cuts, cell), places, machine)
        return Grid(self.shape, self.dtype, cuts, parts, statistics)

    def _piece(self, part: Part, picks: Array) -> Part:
        axis = self.axis
        shape = (*part.shape[:axis], len(picks), *part.shape[axis + 1 :])
        # On a long axis with few entries, picks tend to hit the occupied positions.
        share = len(picks) / max(min(part.shape[axis], part.entries), 1)
        share = min(share, max(len(picks) / part.shape[axis], 1))
        source = new_task("take", _take, part, axis, picks, is_fusible=True)
        return Part(source, shape, part.order, part.entries * share, part.nbytes * share)

    def _shuffled(
        self, pieces: dict[int, Part], shape: Shape, places: Array, machine: Machine
    ) -> Part:
        # On a cluster, cut a piece on its block's worker, unless the block is read from a file.
        inputs = [
            part if machine.on_cluster and not part.source.inputs[0].inline else part.inlined()
            for part in pieces.values()
        ]
        starts = tuple(pieces)
        source = new_task("shuffle", _shuffle, inputs, shape, self.dtype, self.axis, starts, places)
        entries, nbytes = sum(part.entries for part in inputs), sum(part.nbytes for part in inputs)
        return Part(source, shape, inputs[0].order, entries, nbytes, scratch=nbytes)
