"""Choosing how to cut a job: each split is cut as finely as it needs, and the cheapest wins."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from dsparse.model.grid import Choice, Cuts, Grid
from dsparse.model.machine import Machine
from dsparse.model.sample import balanced_cuts
from dsparse.plan.chunks import MAX_AUTOMATIC_BLOCKS, MAX_BLOCKS
from dsparse.plan.costs import CLUSTER_TASK, LOCAL_TASK, Cost, Job, Split, cost_of
from dsparse_blocks.core.dtypes import DType, Shape
from dsparse_blocks.core.memory import format_bytes

# Several tasks for each thread make up for errors in the estimates.
_TASKS_PER_THREAD = 4

# A task should last this many times its overhead.
_WORTH_A_TASK = 8

# Modelled times within this factor of each other are as good as equal.
_NEAR = 1.1

# Finer cuts must save this share of a task's memory to be worth their tasks.
_MIN_SAVING = 0.1

# Spare tasks on a summed axis each hold a partial result: at most this share of the operands.
_PARTIALS_SHARE = 0.25

# Cutting for memory also stops before the operands are in this many pieces for each allowed task.
_PIECES_PER_TASK = 8

_SHORT_JOB = 0.025  # seconds on each thread, of which comparing splits would take a tenth

_ONE_TASK = "one task"


class _Candidate(NamedTuple):
    name: str
    cuts: Cuts
    cost: Cost


def choose_cuts(job: Job, split: str, machine: Machine) -> tuple[Cuts, Choice]:
    """The cuts for a named split, or for the best one if `split` is "auto"."""
    if split != "auto":
        _, cuts, cost = _fit(job, split, machine, is_forced=True)
        return cuts, Choice(split, lambda: "it was asked for", cost.moved_bytes, cost.runs_anywhere)

    first, whole = next(iter(job.splits)), job.coarsest_cuts
    operand_bytes = sum(operand.grid.nbytes for operand in job.operands)
    if (
        job.seconds < _least_task(machine) * 2
        and operand_bytes + job.result_bytes * job.kept_share * (1 + job.scratch)
        <= machine.task_memory
        and all(operand.grid.joined.cells == 1 for operand in job.operands)
    ):
        moved = cost_of(job, whole, machine).moved_bytes if machine.on_cluster else 0
        return whole, Choice(first, lambda: "left uncut, as the work is too small to share", moved)

    if (obvious := _by_stored_rows(job, machine)) is not None:
        return obvious[1], Choice(obvious[0], lambda: "a short job, shared out by stored rows")

    one_task = _Candidate(first if job.fixed else _ONE_TASK, whole, cost_of(job, whole, machine))
    fitted = cache(lambda name: _fit(job, name, machine, is_forced=False))

    def ranked(names: Sequence[str]) -> list[_Candidate]:
        found = [one_task, *(own for own in map(fitted, names) if own.cuts != whole)]
        return sorted(found, key=lambda own: _rank(own.cost, machine))

    # Costing a split takes time too, so stop at one that leaves little to gain.
    names = [name for name, own in job.splits.items() if _can_cut(job, own)]
    good_enough, best = _NEAR * job.seconds / machine.threads + _least_task(machine), one_task
    for count in range(1, len(names) + 1):
        best = ranked(names[:count])[0]
        if _rank(best.cost, machine) <= (0, good_enough):
            break
    return best.cuts, Choice(
        first if best is one_task else best.name,
        lambda: _reason(best, ranked(names), machine),
        best.cost.moved_bytes,
        best.cost.runs_anywhere,
    )


def _by_stored_rows(job: Job, machine: Machine) -> tuple[str, Cuts] | None:
    """A stripe for each thread, where stripes are views and comparing splits would not pay."""
    largest = max(job.operands, key=lambda operand: operand.rescan)
    is_short = job.seconds < _SHORT_JOB * machine.threads and machine.threads > 1
    if machine.on_cluster or not is_short or job.fixed or any(own.prepare for own in job.operands):
        return None
    held = sum(own.grid.nbytes for own in job.operands) + job.result_bytes * (1 + job.scratch)
    if held > machine.piece_bytes or any(own.grid.joined.cells > 1 for own in job.operands):
        return None
    grid = largest.grid
    axis = next((largest.axes[own] for own in grid.order[:-1] if grid.shape[own] > 1), None)
    if axis is None or axis not in job.result_axes:
        return None
    name = next(
        (name for name, own in job.splits.items() if own.cuts and axis in own.cuts[0]), None
    )
    if name is None or not job.work().total:
        return None
    within, heaviest = job.work().quantiles(axis, machine.threads)
    cuts = list(job.coarsest_cuts)
    cuts[axis] = tuple(sorted({*cuts[axis], *within}))
    return (name, tuple(cuts)) if heaviest <= _NEAR / machine.threads else None


def _can_cut(job: Job, split: Split) -> bool:
    return all(any(job.shape[axis] > 1 for axis in axes) for axes in split.cuts)


def _least_task(machine: Machine) -> float:
    return _WORTH_A_TASK * (CLUSTER_TASK if machine.on_cluster else LOCAL_TASK)


def _rank(cost: Cost, machine: Machine) -> tuple[float, float]:
    """What fits a task's memory goes first, then what nearly does; time decides among equals."""
    if max(cost.pieces, cost.tasks) > MAX_BLOCKS / 4:
        return math.inf, cost.seconds
    return math.ceil(2 * math.log2(max(cost.peak_bytes / machine.task_memory, 1))), cost.seconds


def _excess(cost: Cost, machine: Machine) -> float:
    """How far a task is above the size that cutting aims at, which is within its memory."""
    return max(cost.peak_bytes / machine.task_memory, cost.own_bytes / machine.piece_bytes)


def _present_cuts(job: Job, split: Split) -> list[tuple[int, ...]]:
    """On the split's axes, the cuts of the largest operand that has any: keeping them is free."""
    cuts = list(job.coarsest_cuts)
    cuttable = {axis for group in split.groups for axis in group}
    for operand in sorted(job.operands, key=lambda operand: operand.grid.nbytes):
        for own, axis in enumerate(operand.axes):
            present = operand.grid.joined.cuts[own]
            if axis is not None and axis in cuttable and len(present) > 2:
                cuts[axis] = operand.matching.get(own, present)
    return cuts


def _fit(job: Job, name: str, machine: Machine, is_forced: bool) -> _Candidate:
    """Cut for the threads, then further until a task fits its memory or more cuts stop helping."""
    split, present = job.splits[name], _present_cuts(job, job.splits[name])
    counts = [math.prod(len(present[axis]) - 1 for axis in group) for group in split.groups]
    # Cuts that the operands have on several groups make a grid already; it needs no more.
    if not is_forced and sum(count >= machine.threads > 1 for count in counts) > 1:
        split = Split(split.groups, ())

    def candidate(pieces: list[float]) -> _Candidate:
        cuts = present
        for group, count in zip(split.groups, pieces, strict=True):
            cuts = balanced_cuts(job.work(), cuts, group, count)
        for axes in split.cuts:
            if all(len(cuts[axis]) == 2 for axis in axes):
                cuts = balanced_cuts(job.work(), cuts, axes, 2)
            longest = max(axes, key=job.shape.__getitem__, default=None)
            if (
                longest is not None
                and job.shape[longest] > 1
                and all(len(cuts[a]) == 2 for a in axes)
            ):
                cuts[longest] = (0, job.shape[longest] // 2, job.shape[longest])
        return _Candidate(name, tuple(cuts), cost_of(job, tuple(cuts), machine))

    def evenly(tasks: float) -> list[float]:
        named = [any(set(axes) & set(group) for axes in split.cuts) for group in split.groups]
        return [math.ceil(tasks ** (1 / sum(named))) if own else 1 for own in named]

    rounds = min(job.seconds / _least_task(machine) / 2 // machine.threads, _TASKS_PER_THREAD)
    is_summed = any(axis not in job.result_axes for axes in split.cuts for axis in axes)
    partial_bytes = min(job.result_bytes * machine.threads * rounds, job.unsummed_bytes)
    if is_summed and partial_bytes > _PARTIALS_SHARE * sum(own.grid.nbytes for own in job.operands):
        rounds = 1
    pieces = evenly(machine.threads * (max(rounds, 1) if machine.threads > 1 else 1))
    best = candidate(pieces)
    # Spare tasks are worth having only where further cuts cost next to nothing.
    if (
        pieces != evenly(machine.threads)
        and best.cost.seconds > _NEAR * job.seconds / machine.threads
    ):
        coarser = candidate(evenly(machine.threads))
        if _NEAR * coarser.cost.seconds < best.cost.seconds:
            pieces, best = evenly(machine.threads), coarser

    most = max(MAX_AUTOMATIC_BLOCKS, 1024 * machine.threads)
    while (excess := _excess(best.cost, machine)) > 1:
        factor = 2 if len(pieces) > 1 else max(excess, 1.25)
        factor = min(factor, most / max(best.cost.tasks, 1))
        if factor < 1.25:
            break
        # Cuts that were there already count, or the first steps would change nothing.
        pieces = [
            max(count, math.prod(len(best.cuts[axis]) - 1 for axis in group))
            for count, group in zip(pieces, split.groups, strict=True)
        ]
        grown = [set(range(len(pieces)))] + [{g} for g in range(len(pieces)) if len(pieces) > 1]
        trials = [
            [min(n * factor, most) if g in own else n for g, n in enumerate(pieces)]
            for own in grown
        ]
        helpful = [
            (trial, found)
            for trial, found in zip(trials, map(candidate, trials), strict=True)
            if _excess(found.cost, machine) <= max(excess * (1 - _MIN_SAVING), 1)
            and found.cost.pieces <= _PIECES_PER_TASK * most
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
        if (misfit := _rank(cost, machine)[0]) == math.inf:
            return "too many pieces"
        if misfit:
            return f"{format_bytes(cost.peak_bytes)} a task, which is too much"
        return _format_seconds(cost.seconds)

    others = [f"{own.name} {verdict(own)}" for own in ranked if own is not best]
    if not others:
        return "left uncut, as there is nothing to cut"
    own = f"{'left uncut, ' * (best.name == _ONE_TASK)}modelled at {verdict(best)}"
    near = "" if best is ranked[0] else ", near enough to the best that planning stopped there"
    return f"{own}{near}; against {'; '.join(others)}"


def all_zeros(shape: Shape, dtype: DType, split: str) -> Grid:
    """The result of an operation that has nothing to do."""
    choice = Choice(split, lambda: "an operand is all zeros")
    return replace(Grid.zeros(shape, dtype), choice=choice)
