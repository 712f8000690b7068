"""The cost model: what a way of cutting an operation takes in time, traffic and memory.

An operation is a `Job` over some axes. Its operands and its result each span some of them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dsparse.model.grid import Cuts, Grid
from dsparse.model.machine import Machine
from dsparse.model.sample import Sample
from dsparse.plan.tiles import spans_of, tile_ranges
from dsparse_blocks.core.dtypes import Array, Shape

# Seconds, measured on two cores of a 2.6 GHz Xeon. Plans depend on their ratios only.
LOCAL_TASK = 2.5e-4  # Dask's share and the Python around the kernels, which hold the GIL
CLUSTER_TASK = 2.5e-3
THREAD_START = 6e-4  # a run of more than one task leaves the calling thread
COPY_BYTE = 4e-10
SEARCH_ROW = 1.2e-8  # looking through one stored row for the part that a tile wants
SORT_ENTRY = 1.2e-8
TRANSPOSE_BYTE = 9e-10
ADD_BYTE = 8e-10
READ_BYTE = 3e-10
WIRE_BYTE = 1.5e-9

_MAX_TERMS = 4

# Dask queues a task at its largest input, and evens the queues out only once a second. A job
# shorter than this would be over first, with some workers idle throughout.
_STEALING_SECONDS = 5


def sum_fan_in(block_bytes: float, machine: Machine) -> int:
    """How many partial results one task adds. It also holds their sum, and a sum of some."""
    return int(min(max(machine.piece_bytes // max(block_bytes, 1) - 2, 2), _MAX_TERMS))


@dataclass(eq=False)
class Operand:
    grid: Grid
    axes: tuple[int | None, ...]  # the job's axis for each of its own; None is taken whole
    # Seconds to go through it all, paid again by every further task that takes the same tile.
    rescan: float = 0
    # Seconds to put it in the order that the kernel wants, paid once for each tile.
    prepare: float = 0
    # By own axis, where that is not measured as the job's: the spans read under the job's cuts,
    # and the job's cuts that best match its own.
    reads: dict[int, Callable[[Sequence[int]], Array]] = field(default_factory=dict)
    matching: dict[int, tuple[int, ...]] = field(default_factory=dict)

    def spans(self, cuts: Cuts) -> list[Array]:
        return [
            spans_of((0, size)) if axis is None else self.reads.get(own, spans_of)(cuts[axis])
            for own, (axis, size) in enumerate(zip(self.axes, self.grid.shape, strict=True))
        ]


class Split(NamedTuple):
    """A named preset: groups of the job's axes, each cut into a number of pieces of its own."""

    groups: tuple[tuple[int, ...], ...]
    cuts: tuple[tuple[int, ...], ...]  # of each of these sets of axes, one is cut for certain


@dataclass
class Job:
    shape: Shape
    operands: Sequence[Operand]
    splits: dict[str, Split]  # the likeliest to win first
    work: Callable[[], Sample]  # where along the job's axes the seconds go
    seconds: float
    result_axes: tuple[int, ...]  # the others are summed over
    result_bytes: float
    unsummed_bytes: float = 0  # the result if no two contributions met
    scratch: float = 0  # working bytes for each byte of a task's result
    kept_share: float = 1  # of the result, that a task with complete sums holds
    fixed: dict[int, tuple[int, ...]] = field(default_factory=dict)  # the cuts of some axes

    @property
    def coarsest_cuts(self) -> Cuts:
        return tuple(self.fixed.get(axis, (0, size)) for axis, size in enumerate(self.shape))


class Cost(NamedTuple):
    seconds: float
    tasks: int
    moved_bytes: float
    peak_bytes: float
    own_bytes: float  # of the peak, what a task does not share with others
    runs_anywhere: bool  # whether tasks should go to any idle worker, and not to their inputs
    pieces: float  # of the operands' parts, each of which takes time to plan


def cost_of(job: Job, cuts: Cuts, machine: Machine) -> Cost:
    pieces = [len(own) - 1 for own in cuts]
    cells = math.prod(pieces)
    work = job.work() if cells > 1 else None

    def share(axes: Sequence[int | None]) -> float:
        if work is None:
            return 1
        return work.heaviest_share([own if a in axes else None for a, own in enumerate(cuts)])

    tilings = [_tiling(operand, cuts, machine) for operand in job.operands]
    tasks = max(cells * math.prod(tiling.occupancy for tiling in tilings), 1)
    spread = 1 - 1 / machine.workers
    parallel, before, moved, extra_tasks = job.seconds, 0.0, 0.0, 0.0
    shared = own = settled = 0.0
    for operand, tiling in zip(job.operands, tilings, strict=True):
        grid = operand.grid
        if grid.largest is None:
            continue
        consumers, nbytes = tasks / tiling.tiles, grid.nbytes * tiling.overlap
        used = min(consumers, 1)
        seconds = (tiling.seconds + operand.prepare) * used
        parallel += operand.rescan * max(consumers - 1, 0)
        tile_bytes = nbytes * max(tiling.share, share(operand.axes) if tiling.tiles > 1 else 1)
        if grid.largest.inline and tiling.searches:  # each piece is found by reading its block
            tile_bytes += grid.largest.nbytes / (1 + tiling.copies)
            seconds += tiling.pieces * grid.largest.nbytes * READ_BYTE * used
        if consumers > 1.5:
            # A shared tile is made first, by a task of its own, while the other threads wait.
            before += seconds / min(tiling.tiles, machine.threads)
            extra_tasks += tiling.tiles * (seconds > 0)
            shared += tile_bytes * (1 + tiling.copies)
        else:
            parallel += seconds
            own += tile_bytes * (1 + tiling.copies)
        if grid.largest.inline and not (tiling.copies and consumers > 1.5):
            parallel += nbytes * consumers * READ_BYTE
        elif machine.on_cluster:
            extra_tasks += tiling.crops
            replicas = min(consumers, machine.workers)
            if grid.largest.source.value is not None:
                moved += nbytes * (used + replicas)  # through the scheduler, then to the workers
            else:
                moved += nbytes * (max(replicas - 1, 0) + spread * used * tiling.regrouped)
                settled += nbytes * used * (consumers <= 1.5 and not tiling.regrouped)

    is_brief = tasks <= 8 * machine.threads and job.seconds < _STEALING_SECONDS * machine.threads
    runs_anywhere = (
        machine.on_cluster and tasks > 1 and is_brief and job.seconds > 4 * settled * WIRE_BYTE
    )
    moved += settled * spread * runs_anywhere

    blocks = math.prod(pieces[axis] for axis in job.result_axes)
    block_bytes = job.result_bytes * share(job.result_axes)
    own += block_bytes * (1 + job.scratch) * (job.kept_share if blocks == cells else 1)
    after = 0.0
    if (terms := tasks / blocks) > 1:
        partial_bytes = min(job.unsummed_bytes, job.result_bytes * terms)
        levels, fan_in = math.log2(terms), sum_fan_in(block_bytes, machine)
        parallel += max(partial_bytes - job.result_bytes, 0) * COPY_BYTE
        summed = min(partial_bytes * levels, 2 * job.result_bytes * terms) * ADD_BYTE
        after = summed / min(blocks * math.ceil(terms / fan_in), machine.threads)
        extra_tasks += blocks * math.ceil((terms - 1) / (fan_in - 1))
        moved += (
            min(partial_bytes, job.result_bytes * machine.workers) * spread * machine.on_cluster
        )
        term_bytes = min(partial_bytes / tasks * fan_in, block_bytes * fan_in)
        own = max(own, max(term_bytes, block_bytes) + block_bytes * (1 + (fan_in > 2)))

    heaviest = share(range(len(cuts)))
    rounds = math.ceil(tasks / machine.threads) / tasks if tasks < 4 * machine.threads else 0
    seconds = before + parallel * max(1 / machine.threads, heaviest, rounds) + after
    seconds += moved * WIRE_BYTE / max(machine.workers / 2, 1)
    seconds += (tasks + extra_tasks) * (CLUSTER_TASK if machine.on_cluster else LOCAL_TASK)
    seconds += THREAD_START * (tasks > 1)
    return Cost(
        seconds,
        round(tasks + extra_tasks),
        moved,
        shared / machine.sharers + own,
        own,
        runs_anywhere,
        sum(tiling.pieces for tiling in tilings),
    )


class _Tiling(NamedTuple):
    """What it takes to turn an operand's parts into a job's tiles."""

    tiles: float  # that may hold something
    occupancy: float  # their share of all tiles
    share: float  # of the operand in a tile
    overlap: float  # cells in all tiles for each cell of the operand, above 1 with halos
    crops: float
    regrouped: bool  # whether a tile's values come from elsewhere than one whole part
    copies: bool  # whether they are copied, and so held twice
    seconds: float
    pieces: float = 1  # of parts, in all tiles
    searches: bool = False  # whether cropping goes through a part, as against taking a run of it


def _tiling(operand: Operand, cuts: Cuts, machine: Machine) -> _Tiling:
    grid, spans = operand.grid.joined, operand.spans(cuts)
    cells = math.prod(map(len, spans))
    if not grid.parts:
        return _Tiling(1, 0, 0, 1, 0, False, False, 0)
    if cells == 1 == grid.cells:
        return _Tiling(1, 1, 1, 1, 0, False, False, 0)
    counts = tile_ranges(grid.bounds, spans)[1]
    pieces = float(counts.prod(axis=1, dtype=float).sum())
    tiles = max(min(cells, pieces, math.ceil(grid.entries)), 1)
    overlap = math.prod(
        max(float(np.diff(own).sum(dtype=float)) / max(size, 1), 1)
        for own, size in zip(spans, grid.shape, strict=True)
    )
    divided = [axis for axis in grid.order if counts[:, axis].max() > 1]
    joins = pieces > cells or (len(grid.parts) > 1 and overlap > 1)
    # Cutting along the axis that is stored first gives views.
    assert grid.largest is not None
    long = [axis for axis in grid.order if grid.largest.shape[axis] > 1]
    is_dense = grid.nbytes >= math.prod(grid.shape) * grid.dtype.itemsize
    searches = bool(divided) and (divided != long[:1] or (len(long) == 1 and not is_dense))
    seconds = (
        grid.nbytes * overlap * COPY_BYTE * (joins + searches) + joins * pieces * LOCAL_TASK / 4
    )
    if searches and not is_dense:
        rows = (
            math.prod(grid.shape)
            // grid.shape[grid.order[-1]]
            * (len(grid.cuts[grid.order[-1]]) - 1)
        )
        seconds += min(rows, grid.entries) * SEARCH_ROW * pieces / len(grid.parts)
    crops = pieces if divided and (searches or grid.largest.source.value is None) else 0
    regrouped = joins or bool(divided)
    return _Tiling(
        tiles, tiles / cells, 1 / tiles, overlap, crops, regrouped, joins, seconds, pieces, searches
    )
