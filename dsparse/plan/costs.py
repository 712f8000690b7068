"""The cost model: what a way of cutting an operation takes in time, traffic and memory.

An operation is a `Job` over some axes. Its operands and its result each span some of them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dsparse.model.grid import Cuts, Grid, count_cells
from dsparse.model.machine import Machine
from dsparse.model.sample import Sample
from dsparse.plan.tile_exchange import crops_by_search, exchange_pays, searched_rows
from dsparse.plan.tiles import spans_of, tile_ranges
from dsparse_blocks.core.dtypes import Array, Shape

# Seconds, measured on two cores of a 2.6 GHz Xeon. Plans depend on their ratios only.
LOCAL_TASK = 1.2e-4  # scheduling a task, and the Python around its kernels, which holds the GIL
CLUSTER_TASK = 2.5e-3
THREAD_START = 1e-4  # waking other threads for a run of more than one task
SHARING_SECONDS = 2 * (LOCAL_TASK + THREAD_START)  # the shortest work that two threads speed up
PLANNING_SECONDS = 4e-3  # the shortest work whose speed-up also repays making a plan
_UNSPLIT_SECONDS = 8e-3  # up to this, a pass that shares itself among threads gains nothing by cuts
PASS_BYTE = 3e-10  # an element-wise step or a reduction, for each byte of a block
COPY_BYTE = 4e-10
SEARCH_ROW = 1.2e-8  # searching one stored row for the columns of a tile
SORT_ENTRY = 1.2e-8  # putting one sparse entry in another storage order
EXCHANGE_ENTRY = 4e-8  # sending it through an exchange, and building a tile of it
TRANSPOSE_BYTE = 9e-10  # the same for a byte of a dense block
ADD_BYTE = 8e-10  # summing partial results
READ_BYTE = 3e-10  # making an inline part, as by reading it from a file
WIRE_BYTE = 1.5e-9  # sending between the processes of a cluster
_CACHE_MISS = 1.2e-8  # a random access beyond the cache
_CACHE_BYTES = 8 << 20  # of the last cache, that one task can count on

_MAX_TERMS = 4  # partial results that one task adds
# Dask queues a task on the worker with its largest input, and rebalances queues only once a second.
# A job shorter than this would end before that helps, with some workers idle throughout.
_STEALING_SECONDS = 5


def unless_self_shared(seconds: float) -> float:
    """The time that a plan could shorten, of a step that is never cut or uses idle threads."""
    return seconds if seconds > _UNSPLIT_SECONDS else 0


def sum_fan_in(block_bytes: float, machine: Machine) -> int:
    """How many partial results one task adds. It also holds their total and a running sum."""
    return int(min(max(machine.piece_bytes // max(block_bytes, 1) - 2, 2), _MAX_TERMS))


@dataclass(eq=False)
class Operand:
    grid: Grid
    axes: tuple[int | None, ...]  # the job's axis for each axis of the grid; None is never cut
    rescan: float = 0  # seconds for a pass over the operand, repeated by each task sharing a tile
    prepare: float = 0  # seconds to put the operand in the kernel's order, paid once per tile
    is_read_in_place: bool = False  # kernels copy none of it, so a view of it takes no memory
    # A dense array that each entry reads or writes at random: its bytes, and the job's axes for it.
    table: tuple[float, tuple[int, ...]] = (0, ())
    # For grid axes whose coordinates differ from the job's, as under a window: a function from the
    # job's cuts to the spans that tasks read, and the job's cuts that best match the grid's.
    reads: dict[int, Callable[[Sequence[int]], Array]] = field(default_factory=dict)
    matching: dict[int, tuple[int, ...]] = field(default_factory=dict)

    def spans(self, cuts: Cuts) -> list[Array]:
        return [
            spans_of((0, size)) if axis is None else self.reads.get(grid_axis, spans_of)(cuts[axis])
            for grid_axis, (axis, size) in enumerate(zip(self.axes, self.grid.shape, strict=True))
        ]


class Split(NamedTuple):
    """A way to divide a job, such as by rows. It says which axes are cut, but not where."""

    groups: tuple[tuple[int, ...], ...]  # sets of the job's axes; each gets its number of pieces
    must_cut: tuple[tuple[int, ...], ...]  # sets of axes; at least one axis of each is cut
    price: "Callable[[Cuts], Cost] | None" = None  # in place of `cost_of`


@dataclass(frozen=True)
class Job:
    shape: Shape  # the sizes of the job's axes: (i, j, k) for a product of matrices
    operands: Sequence[Operand]
    splits: dict[str, Split]  # by name, the likeliest to win first
    work: Callable[[], Sample]  # samples where along the job's axes the time is spent
    seconds: float  # for the whole job, uncut, on one thread
    result_axes: tuple[int, ...]  # the job's other axes are summed over
    result_bytes: float  # before any pruning
    unsummed_bytes: float = 0  # the result's size if no two contributions fell in the same cell
    scratch: float = 0  # working bytes for each byte of a task's result
    kept_share: float = 1  # of the result after pruning, which only a task with full sums can do
    fixed: dict[int, tuple[int, ...]] = field(default_factory=dict)  # cuts imposed on some axes
    # Seconds instead, with no reordering, while no axis of the result is cut: X.T @ X is symmetric.
    whole_result_seconds: float = math.inf
    local_task: float = LOCAL_TASK  # more, if a task has much Python around its kernels

    def task_overhead(self, machine: Machine) -> float:
        return CLUSTER_TASK if machine.on_cluster else self.local_task

    @property
    def min_seconds(self) -> float:
        return min(self.seconds, self.whole_result_seconds)

    @property
    def coarsest_cuts(self) -> Cuts:
        return tuple(self.fixed.get(axis, (0, size)) for axis, size in enumerate(self.shape))


class Cost(NamedTuple):
    seconds: float  # modelled time from start to end
    tasks: int  # including those that make tiles and add partial results
    moved_bytes: float  # between processes
    peak_bytes: float  # charged to the heaviest task
    private_bytes: float  # the portion of the peak that the task shares with no other
    runs_anywhere: bool  # tasks should go to any idle worker, instead of to their inputs
    pieces: float  # overlaps of an operand's part with a tile; each takes time to plan


def cost_of(job: Job, cuts: Cuts, machine: Machine) -> Cost:
    cells = count_cells(cuts)
    work = job.work() if cells > 1 else None

    def share(axes: Sequence[int | None]) -> float:
        if work is None:
            return 1
        return work.heaviest_share([cuts[a] if a in axes else None for a in range(len(cuts))])

    tilings = [_tiling(operand, cuts, machine) for operand in job.operands]
    tasks = max(cells * math.prod(tiling.occupancy for tiling in tilings), 1)
    remote_share = machine.remote_share
    blocks = math.prod(len(cuts[axis]) - 1 for axis in job.result_axes)
    is_symmetric = blocks == 1 and job.whole_result_seconds < math.inf
    parallel = job.min_seconds if is_symmetric else job.seconds
    setup = moved = extra_tasks = 0.0
    # Bytes: a task's shared and private memory, and the tiles that can be used where they are.
    shared = private = in_place = 0.0
    joining = 0.0  # the most that a task holds which makes a shared tile
    for operand, tiling in zip(job.operands, tilings, strict=True):
        grid = operand.grid
        if grid.largest is None:
            continue
        consumers, nbytes = tasks / tiling.tiles, grid.nbytes * tiling.overlap
        used = min(consumers, 1)
        seconds = (tiling.seconds + operand.prepare * (not is_symmetric)) * used
        parallel += operand.rescan * max(consumers - 1, 0)
        table_bytes = operand.table[0] / math.prod(len(cuts[x]) - 1 for x in operand.table[1])
        if table_bytes > _CACHE_BYTES:
            parallel += grid.entries * consumers * (1 - _CACHE_BYTES / table_bytes) * _CACHE_MISS
        tile_bytes = nbytes * max(tiling.share, share(operand.axes) if tiling.tiles > 1 else 1)
        if grid.largest.inline and tiling.searches:  # each piece is found by reading its block
            tile_bytes += grid.largest.nbytes / (1 + tiling.copies)
            seconds += tiling.pieces * grid.largest.nbytes * READ_BYTE * used
        if consumers > 1.5:
            # A shared tile is made first, by a separate task, while the other threads wait.
            setup += seconds / min(tiling.tiles, machine.threads)
            extra_tasks += tiling.tiles * (seconds > 0)
            is_view = grid.joined.largest.source.value is not None and not tiling.seconds  # type: ignore[union-attr]
            if not (is_view and operand.is_read_in_place and not machine.on_cluster):
                shared += tile_bytes
                joining = max(joining, tile_bytes * (1 + tiling.copies))
        else:
            parallel += seconds
            private += tile_bytes * (1 + tiling.copies)
        if tiling.is_exchanged:
            extra_tasks += tiling.crops
            moved += nbytes * (remote_share + max(min(consumers, machine.workers) - 1, 0))
        elif grid.largest.inline and not (tiling.copies and consumers > 1.5):
            parallel += nbytes * consumers * READ_BYTE
        elif machine.on_cluster:
            extra_tasks += tiling.crops
            replicas = min(consumers, machine.workers)
            if grid.largest.source.value is not None:
                moved += nbytes * (used + replicas)  # through the scheduler, then to the workers
            else:
                moved += nbytes * (max(replicas - 1, 0) + remote_share * used * tiling.regrouped)
                in_place += nbytes * used * (consumers <= 1.5 and not tiling.regrouped)

    is_brief = tasks <= 8 * machine.threads and job.seconds < _STEALING_SECONDS * machine.threads
    is_worth_moving = job.seconds > 4 * in_place * WIRE_BYTE
    # Dask would crowd the tasks on the worker with a shared tile that outweighs their own inputs.
    would_crowd = is_brief or shared * tasks > in_place > 0
    runs_anywhere = machine.on_cluster and tasks > 1 and would_crowd and is_worth_moving
    moved += in_place * remote_share * runs_anywhere

    block_bytes = job.result_bytes * share(job.result_axes)
    private += block_bytes * (1 + job.scratch) * (job.kept_share if blocks == cells else 1)
    summing = 0.0
    if (terms := tasks / blocks) > 1:
        partial_bytes = min(job.unsummed_bytes, job.result_bytes * terms)
        levels, fan_in = math.log2(terms), sum_fan_in(block_bytes, machine)
        parallel += max(partial_bytes - job.result_bytes, 0) * COPY_BYTE
        add_seconds = min(partial_bytes * levels, 2 * job.result_bytes * terms) * ADD_BYTE
        summing = add_seconds / min(blocks * math.ceil(terms / fan_in), machine.threads)
        extra_tasks += blocks * math.ceil((terms - 1) / (fan_in - 1))
        sent = min(partial_bytes, job.result_bytes * machine.workers)
        moved += sent * remote_share * machine.on_cluster
        term_bytes = min(partial_bytes / tasks * fan_in, block_bytes * fan_in)
        private = max(private, max(term_bytes, block_bytes) + block_bytes * (1 + (fan_in > 2)))

    heaviest = share(range(len(cuts)))
    rounds = math.ceil(tasks / machine.threads) / tasks if tasks < 4 * machine.threads else 0
    seconds = setup + parallel * max(1 / machine.threads, heaviest, rounds) + summing
    seconds += moved * WIRE_BYTE / max(machine.workers / 2, 1)
    seconds += (tasks + extra_tasks) * job.task_overhead(machine)
    seconds += THREAD_START * (tasks > 1)
    peak = max(shared / machine.sharing_tasks + private, joining / machine.sharing_tasks)
    pieces = sum(tiling.pieces for tiling in tilings)
    return Cost(seconds, round(tasks + extra_tasks), moved, peak, private, runs_anywhere, pieces)


class _Tiling(NamedTuple):
    """What it takes to turn an operand's parts into a job's tiles."""

    tiles: float  # how many may hold a non-zero
    occupancy: float  # those tiles as a share of all tiles
    share: float  # of the operand in one tile, on average
    overlap: float  # cells in all tiles for each cell of the operand, above 1 with halos
    crops: float  # tasks that cut a part where it is held, on a cluster or for an exchange
    regrouped: bool  # whether a tile is anything other than one whole part
    copies: bool  # whether tiles are joined from several parts, so that values are held twice
    seconds: float  # to make all the tiles
    pieces: float = 1  # overlaps of a part with a tile
    searches: bool = False  # whether cropping scans a part, instead of slicing a contiguous run
    is_exchanged: bool = False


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
        max(float(np.diff(axis_spans).sum(dtype=float)) / max(size, 1), 1)
        for axis_spans, size in zip(spans, grid.shape, strict=True)
    )
    if exchange_pays(grid, spans, counts, machine):
        seconds = grid.entries * EXCHANGE_ENTRY
        parts = len(operand.grid.parts)
        return _Tiling(
            tiles, tiles / cells, 1 / tiles, 1, parts, True, True, seconds, tiles, False, True
        )
    divided = (counts > 1).any()
    joins = pieces > cells or (len(grid.parts) > 1 and overlap > 1)
    searches = crops_by_search(grid, counts)
    seconds = grid.nbytes * overlap * COPY_BYTE * (joins + searches)
    seconds += joins * pieces * LOCAL_TASK / 4
    if searches and not grid.stores_all:
        seconds += searched_rows(grid) * SEARCH_ROW * pieces / len(grid.parts)
    assert grid.largest is not None
    crops = pieces if divided and (searches or grid.largest.source.value is None) else 0
    regrouped = joins or bool(divided)
    return _Tiling(
        tiles, tiles / cells, 1 / tiles, overlap, crops, regrouped, joins, seconds, pieces, searches
    )
