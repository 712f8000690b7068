"""Choosing how to cut a job: each split is cut as finely as it needs, and the cheapest wins."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from dsparse.model.grid import Choice, Cuts, Grid
from dsparse.model.machine import Machine
from dsparse.model.sample import balanced_cuts
from dsparse.plan.chunks import MAX_AUTOMATIC_BLOCKS, MAX_BLOCKS
from dsparse.plan.costs import THREAD_START, Cost, Job, Split, cost_of
from dsparse_blocks.core.dtypes import DType, Shape
from dsparse_blocks.core.memory import format_bytes

_TASKS_PER_THREAD = 4  # several tasks for each thread make up for errors in the estimates
_MIN_TASK_OVERHEADS = 8  # a task should last at least this many times its overhead
_NEAR = 1.1  # modelled times within this factor of each other count as equal
_MIN_SAVING = 0.1  # the share of a task's memory that finer cuts must save to be worth their tasks
# On a summed axis, use one task per thread if the partial results of more would exceed this share
# of the operands' bytes.
_PARTIALS_SHARE = 0.25
_PIECES_PER_TASK = 8  # cutting for memory stops at this many `Cost.pieces` for each allowed task
_ONE_TASK = "one task"  # the name of the candidate that leaves the job uncut


class _Candidate(NamedTuple):
    name: str  # of the split
    cuts: Cuts
    cost: Cost


def choose_cuts(job: Job, split: str, machine: Machine) -> tuple[Cuts, Choice]:
    """The cuts for a named split, or for the best one if `split` is "auto"."""
    if split != "auto":
        _, cuts, cost = _fit(job, split, machine, is_forced=True)
        return cuts, _choice(split, lambda: "it was asked for", cost)

    first, whole = next(iter(job.splits)), job.coarsest_cuts
    one_task = _Candidate(first if job.fixed else _ONE_TASK, whole, cost_of(job, whole, machine))
    fitted = cache(lambda name: _fit(job, name, machine, is_forced=False))

    def rank(candidate: _Candidate) -> tuple[float, float]:
        # The first split follows the storage order, and wins ties that the model cannot resolve.
        overflow, seconds = _rank(candidate.cost, machine)
        return overflow, seconds * (1 if candidate.name in (first, _ONE_TASK) else _NEAR)

    def ranked(names: Sequence[str]) -> list[_Candidate]:
        divided = [candidate for candidate in map(fitted, names) if candidate.cuts != whole]
        return sorted([one_task, *divided], key=rank)

    # Pricing a split takes time too, so stop at a candidate that is near the best conceivable.
    names = [name for name in job.splits if _can_cut(job, job.splits[name])]
    floor = job.min_seconds / machine.threads + 2 * job.task_overhead(machine) + THREAD_START
    for count in range(len(names) + 1):
        best = ranked(names[:count])[0]
        slack = _min_task_seconds(job, machine) / 2 * (best is not one_task)
        if _rank(best.cost, machine) <= (0, _NEAR * floor + slack):
            break
    name = first if best is one_task else best.name
    return best.cuts, _choice(name, lambda: _reason(best, ranked(names), machine), best.cost)


def _choice(split: str, reason: Callable[[], str], cost: Cost) -> Choice:
    return Choice(split, reason, cost.seconds, cost.runs_anywhere)


def _can_cut(job: Job, split: Split) -> bool:
    return all(any(job.shape[axis] > 1 for axis in axes) for axes in split.must_cut)


def _min_task_seconds(job: Job, machine: Machine) -> float:
    return _MIN_TASK_OVERHEADS * job.task_overhead(machine)


def _rank(cost: Cost, machine: Machine) -> tuple[float, float]:
    """A sort key: how far a task overflows its memory, in steps of sqrt(2), and then the time."""
    if max(cost.pieces, cost.tasks) > MAX_BLOCKS / 4:
        return math.inf, cost.seconds
    return math.ceil(2 * math.log2(max(cost.peak_bytes / machine.task_memory, 1))), cost.seconds


def _excess(cost: Cost, machine: Machine) -> float:
    """A task's size as a multiple of its target. Above 1, the job should be cut further."""
    return max(cost.peak_bytes / machine.task_memory, cost.private_bytes / machine.piece_bytes)


def _present_cuts(job: Job, split: Split) -> list[tuple[int, ...]]:
    """On the split's axes, the cuts of the largest operand that has any: keeping them is free."""
    cuts = list(job.coarsest_cuts)
    cuttable = {axis for group in split.groups for axis in group}
    for operand in sorted(job.operands, key=lambda operand: operand.grid.nbytes):
        for grid_axis, axis in enumerate(operand.axes):
            present = operand.grid.joined.cuts[grid_axis]
            if axis is not None and axis in cuttable and len(present) > 2:
                cuts[axis] = operand.matching.get(grid_axis, present)
    return cuts


def _fit(job: Job, name: str, machine: Machine, is_forced: bool) -> _Candidate:
    """Cut for the threads, then further until a task fits its memory or more cuts stop helping."""
    split, present = job.splits[name], _present_cuts(job, job.splits[name])
    counts = [math.prod(len(present[axis]) - 1 for axis in group) for group in split.groups]
    # If the operands' cuts already occupy the threads on several groups, no more are required.
    if not is_forced and sum(count >= machine.threads > 1 for count in counts) > 1:
        split = split._replace(must_cut=())

    def candidate(pieces: list[float]) -> _Candidate:
        cuts = present
        for group, count in zip(split.groups, pieces, strict=True):
            cuts = balanced_cuts(job.work(), cuts, group, count)
        for axes in split.must_cut:
            if all(len(cuts[axis]) == 2 for axis in axes):
                cuts = balanced_cuts(job.work(), cuts, axes, 2)
            longest = max(axes, key=job.shape.__getitem__, default=None)
            is_uncut = all(len(cuts[axis]) == 2 for axis in axes)
            if is_uncut and longest is not None and job.shape[longest] > 1:
                cuts[longest] = (0, job.shape[longest] // 2, job.shape[longest])
        cost = split.price(tuple(cuts)) if split.price else cost_of(job, tuple(cuts), machine)
        return _Candidate(name, tuple(cuts), cost)

    def pieces_per_group(tasks: float) -> list[float]:
        cut = [any(set(axes) & set(group) for axes in split.must_cut) for group in split.groups]
        return [math.ceil(tasks ** (1 / sum(cut))) if is_cut else 1 for is_cut in cut]

    rounds = min(
        job.min_seconds / _min_task_seconds(job, machine) / 2 // machine.threads, _TASKS_PER_THREAD
    )
    is_summed = any(axis not in job.result_axes for axes in split.must_cut for axis in axes)
    partial_bytes = min(job.result_bytes * machine.threads * rounds, job.unsummed_bytes)
    if is_summed and partial_bytes > _PARTIALS_SHARE * sum(op.grid.nbytes for op in job.operands):
        rounds = 1
    pieces = pieces_per_group(machine.threads * (max(rounds, 1) if machine.threads > 1 else 1))
    best = candidate(pieces)
    # More than one task per thread is worthwhile only where further cuts cost next to nothing.
    one_round = pieces_per_group(machine.threads)
    if pieces != one_round and best.cost.seconds > _NEAR * job.min_seconds / machine.threads:
        coarser = candidate(one_round)
        if _NEAR * coarser.cost.seconds < best.cost.seconds:
            pieces, best = one_round, coarser

    max_tasks = max(MAX_AUTOMATIC_BLOCKS, 1024 * machine.threads)
    while (excess := _excess(best.cost, machine)) > 1:
        factor = 2 if len(pieces) > 1 else max(excess, 1.25)
        factor = min(factor, max_tasks / max(best.cost.tasks, 1))
        if factor < 1.25:
            break
        # Start from the cuts that exist already, or the first steps would change nothing.
        pieces = [
            max(count, math.prod(len(best.cuts[axis]) - 1 for axis in group))
            for count, group in zip(pieces, split.groups, strict=True)
        ]
        # Try cutting all groups further, and then each group alone.
        subsets = [set(range(len(pieces)))] + [{g} for g in range(len(pieces)) if len(pieces) > 1]
        trials = [
            [min(n * factor, max_tasks) if g in subset else n for g, n in enumerate(pieces)]
            for subset in subsets
        ]
        if len(pieces) == 1 and factor < 2:  # a span that is cut at all is cut in two
            trials.append([min(2 * pieces[0], max_tasks)])
        helpful = [
            (trial, finer)
            for trial, finer in zip(trials, map(candidate, trials), strict=True)
            if _excess(finer.cost, machine) <= max(excess * (1 - _MIN_SAVING), 1)
            and finer.cost.pieces <= _PIECES_PER_TASK * max_tasks
        ]
        if not helpful:
            break
        pieces, best = min(
            helpful,
            key=lambda pair: pair[1].cost.seconds * max(_excess(pair[1].cost, machine), 1) ** 2,
        )
    return best


def _format_seconds(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.{int(seconds < 0.01)}f} ms"
    return f"{seconds:,.{int(seconds < 10)}f} s"


def _reason(best: _Candidate, ranked: list[_Candidate], machine: Machine) -> str:
    def verdict(candidate: _Candidate) -> str:
        cost = candidate.cost
        if (overflow := _rank(cost, machine)[0]) == math.inf:
            return "too many pieces"
        if overflow:
            return f"{format_bytes(cost.peak_bytes)} a task, which is too much"
        return _format_seconds(cost.seconds)

    others = [f"{other.name} {verdict(other)}" for other in ranked if other is not best]
    if not others:
        return "left uncut, as there is nothing to cut"
    chosen = f"{'left uncut, ' * (best.name == _ONE_TASK)}modelled at {verdict(best)}"
    near = "" if best is ranked[0] else ", near enough to the best that planning stopped there"
    return f"{chosen}{near}; against {'; '.join(others)}"


def all_zeros(shape: Shape, dtype: DType, split: str) -> Grid:
    """The result of an operation that has nothing to do."""
    choice = Choice(split, lambda: "an operand is all zeros")
    return replace(Grid.zeros(shape, dtype), choice=choice)
