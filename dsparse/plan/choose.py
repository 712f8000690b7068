"""Choosing how to cut a job: each split is cut as finely as it needs, and the cheapest wins."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from dsparse.plan.chunks import MOST_AUTOMATIC_BLOCKS
from dsparse.plan.costs import DISTANT_TASK, LOCAL_TASK, Cost, Job, Split, cost_of
from dsparse.plan.grid import Choice, Cuts, uncut
from dsparse.plan.machine import Machine
from dsparse.plan.sample import share_out
from dsparse_blocks.memory import format_bytes

# Several tasks for each thread make up for errors in the estimates.
_TASKS_PER_THREAD = 4

# A task should last this many times its overhead.
_WORTH_A_TASK = 8

# Modelled times within this factor of each other are as good as equal.
_NEAR = 1.1

# Finer cuts must save this share of a task's memory to be worth their tasks.
_LEAST_SAVING = 0.1


class _Candidate(NamedTuple):
    name: str
    cuts: Cuts
    cost: Cost


def choose_cuts(job: Job, split: str, machine: Machine) -> tuple[Cuts, Choice]:
    """The cuts for a named split, or for the best one if `split` is "auto"."""
    if split != "auto":
        _, cuts, cost = _fit(job, split, machine)
        return cuts, Choice(split, lambda: "it was asked for", cost.moved_bytes, cost.roams)

    first, whole = next(iter(job.splits)), uncut(job.shape)
    operand_bytes = sum(operand.grid.nbytes for operand in job.operands)
    if (
        job.seconds < _least_task(machine) * 2
        and operand_bytes + job.result_bytes * (1 + job.scratch) <= machine.task_memory
        and all(operand.grid.joined.cells == 1 for operand in job.operands)
    ):
        moved = cost_of(job, whole, machine).moved_bytes if machine.distant else 0
        return whole, Choice(first, lambda: "one task, as the work is too small to share", moved)

    @cache
    def candidate(name: str) -> _Candidate:
        found = _fit(job, name, machine) if name else None
        if found is not None and found.cuts != whole:
            return found
        return candidate("") if name else _Candidate("", whole, cost_of(job, whole, machine))

    def ranked(names: Sequence[str]) -> list[_Candidate]:
        distinct = {found.name: found for found in map(candidate, names)}
        return sorted(distinct.values(), key=lambda found: _rank(found.cost, machine))

    # Costing a split takes time too, so stop at one that leaves little to gain.
    names = [name for name, own in job.splits.items() if _can_cut(job, own)] + [""]
    good_enough = _NEAR * job.seconds / machine.threads + _least_task(machine)
    for count in range(1, len(names) + 1):
        best = ranked(names[:count])[0]
        if _rank(best.cost, machine) <= (0, good_enough):
            break
    choice = Choice(
        best.name or first,
        lambda: _reason(best, ranked(names), machine),
        best.cost.moved_bytes,
        best.cost.roams,
    )
    return best.cuts, choice


def _can_cut(job: Job, split: Split) -> bool:
    return all(any(job.shape[axis] > 1 for axis in axes) for axes in split.cuts)


def _least_task(machine: Machine) -> float:
    return _WORTH_A_TASK * (DISTANT_TASK if machine.distant else LOCAL_TASK)


def _rank(cost: Cost, machine: Machine) -> tuple[float, float]:
    """What fits goes first, then what nearly does; time decides among equals."""
    excess = max(cost.peak_bytes / machine.task_memory, cost.own_bytes / machine.piece_bytes / 8, 1)
    return math.ceil(2 * math.log2(excess)), cost.seconds


def _excess(cost: Cost, machine: Machine) -> float:
    return max(cost.peak_bytes / machine.task_memory, cost.own_bytes / machine.piece_bytes)


def _present_cuts(job: Job, split: Split) -> list[tuple[int, ...]]:
    """On the split's axes, the cuts of the largest operand that has any: keeping them is free."""
    cuts = list(uncut(job.shape))
    cuttable = {axis for group in split.groups for axis in group}
    for operand in sorted(job.operands, key=lambda operand: operand.grid.nbytes):
        for own, axis in enumerate(operand.axes):
            present = operand.grid.joined.cuts[own]
            if axis is not None and axis in cuttable and len(present) > 2:
                cuts[axis] = operand.matching.get(own, present)
    return cuts


def _fit(job: Job, name: str, machine: Machine) -> _Candidate:
    """Cut for the threads, then further until a task fits its memory or more cuts stop helping."""
    split, present = job.splits[name], _present_cuts(job, job.splits[name])

    def candidate(pieces: list[float]) -> _Candidate:
        cuts = present
        for group, count in zip(split.groups, pieces, strict=True):
            cuts = share_out(job.work(), cuts, group, count)
        for axes in split.cuts:
            if all(len(cuts[axis]) == 2 for axis in axes):
                cuts = share_out(job.work(), cuts, axes, 2)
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

    most = max(MOST_AUTOMATIC_BLOCKS, 1024 * machine.threads)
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
        trials = [[n * factor if g in own else n for g, n in enumerate(pieces)] for own in grown]
        helpful = [
            (trial, found)
            for trial, found in zip(trials, map(candidate, trials), strict=True)
            if _excess(found.cost, machine) <= max(excess * (1 - _LEAST_SAVING), 1)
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
        if _rank(cost, machine)[0]:
            return f"{format_bytes(cost.peak_bytes)} a task, which is too much"
        return _format_seconds(cost.seconds)

    others = [f"{own.name or 'one task'} {verdict(own)}" for own in ranked if own is not best]
    if not others:
        return "one task, as there is nothing to cut"
    own = f"{'' if best.name else 'one task, '}modelled at {verdict(best)}"
    near = "" if best is ranked[0] else ", too near the least possible to look further"
    return f"{own}{near}; against {'; '.join(others)}"


def nothing_to_do(split: str, splits: Sequence[str]) -> Choice:
    return Choice(splits[0] if split == "auto" else split, lambda: "an operand is all zeros")
