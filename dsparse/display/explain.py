"""A plan as data that prints well."""

import re
import textwrap
from dataclasses import dataclass
from typing import Any

from dsparse.display.words import counted, format_shape, hedged
from dsparse.plan.graph import build_graph, count_tasks, keyed_parts, task_groups
from dsparse.plan.machine import current_machine
from dsparse.plan.node import Node, bottom_up
from dsparse.plan.part import uncollected
from dsparse.plan.rewrite import rewrites_are_on
from dsparse_blocks.dtypes import DType, Shape
from dsparse_blocks.memory import format_bytes

_WIDTH = 100
_FUSION = "fuse element-wise steps into the task that makes their input"


@dataclass(frozen=True)
class Step:
    """One operation of a plan. The wording of `reason` and `basis` may change between releases.

    op: the operation's name
    split: how its work is cut, or None where there is nothing to choose
    reason: why it is cut so
    shape: of its result
    dtype: of its result
    blocks: how many of the result's may hold something
    tasks: how many it adds to the plan
    entries: how many values the result stores
    basis: what `entries` rests on if it is an estimate or a bound, and else empty
    moved_bytes: an estimate of what travels between processes
    peak_bytes: an estimate of the largest working set of one of its tasks

    >>> import dsparse as ds
    >>> step = ds.matmul(ds.eye(4), ds.eye(4, 2), split="rows").explain().steps[-1]
    >>> step.op, step.split, step.shape
    ('matmul', 'rows', (4, 2))
    """

    op: str
    split: str | None
    reason: str
    shape: Shape
    dtype: DType
    blocks: int
    tasks: int
    entries: int
    basis: str
    moved_bytes: int
    peak_bytes: int

    def __str__(self) -> str:
        entries, basis = hedged(self.entries, self.basis)
        known = f"{entries} entries ({basis})" if basis else f"{entries} entries"
        lines = [
            f"{self.op} -> {format_shape(self.shape)} {self.dtype}",
            f"{known} in {counted(self.blocks, 'block')}",
        ]
        if self.split is not None:
            lines.append(f"split by {self.split}: {self.reason}")
        if self.tasks:
            lines.append(_costs(self.tasks, self.moved_bytes, self.peak_bytes))
        # A number stays on the line of its unit.
        glued = (re.sub(r"(?<=\d) ", "\0", line) for line in lines)
        wrapped = (textwrap.wrap(line, _WIDTH - 4, subsequent_indent="  ") for line in glued)
        return "\n    ".join(piece for line in wrapped for piece in line).replace("\0", " ")


@dataclass(frozen=True, repr=False)
class Plan:
    """What computing a tensor would run. The wording of its text may change between releases.

    steps: the operations, inputs first
    tasks: how many Dask would run
    moved_bytes: an estimate of what travels between processes
    peak_bytes: an estimate of the largest working set of one task
    runs_on: the threads or workers that it was made for, in words
    rewrites: the names of those that were applied to the expression

    >>> import dsparse as ds
    >>> a = ds.asarray([[1.0, 2.0], [0.0, 3.0]])
    >>> plan = (a.T.T @ a).explain()
    >>> [step.op for step in plan.steps], plan.rewrites
    (['in memory', 'matmul'], ('merge transposes',))
    """

    steps: tuple[Step, ...]
    tasks: int
    moved_bytes: int
    peak_bytes: int
    runs_on: str
    rewrites: tuple[str, ...]

    def __repr__(self) -> str:
        lines = [f"Plan for {self.runs_on}"]
        lines += [f"{number:2}. {step}" for number, step in enumerate(self.steps, 1)]
        lines += [f"Rewrite: {name}" for name in self.rewrites]
        return "\n".join(
            [*lines, f"In all: {_costs(self.tasks, self.moved_bytes, self.peak_bytes)}"]
        )

    def _repr_html_(self) -> str:
        from dsparse.display.plan_html import plan_html

        return plan_html(self)


def _costs(tasks: int, moved_bytes: int, peak_bytes: int) -> str:
    return (
        f"{counted(tasks, 'task')}, {format_bytes(moved_bytes)} moved between processes, "
        f"peak memory {format_bytes(peak_bytes)} a task"
    )


@uncollected()
def explain(given: Node) -> Plan:
    groups = task_groups(given.plan().parts.values())
    # A task counts toward its first step, and holds the most that any of its steps does.
    peaks = {
        group[0].source.key: max(part.working_bytes() for part in group)
        for group in groups
        if group[0].source.function is not None
    }
    root, seen, steps = given.simplest(), set[Any](), []
    for node in bottom_up([root]):
        grid = node.planned
        own = [
            peaks[part.source.key]
            for part in (
                keyed_parts(grid.parts.values(), seen) if node.is_shown or node is root else ()
            )
            if part.source.key in peaks
        ]
        if not node.is_shown and not own:
            continue
        choice = grid.choice
        steps.append(
            Step(
                node.op,
                choice.split if choice else None,
                choice.reason() if choice else "",
                node.shown_shape,
                node.dtype,
                len(grid.parts),
                len(own),
                round(grid.entries),
                grid.basis,
                round(choice.moved_bytes) if choice else 0,
                round(max(own, default=0)),
            )
        )
    borrowed = [group[0] for group in groups if group[0].source.graph is not None]
    machine = root.machine or current_machine()
    return Plan(
        tuple(steps),
        len(peaks) + count_tasks(build_graph(borrowed)),
        sum(step.moved_bytes for step in steps),
        max(step.peak_bytes for step in steps),
        f"{machine}, aiming at {format_bytes(machine.task_memory)} a task",
        _rewrites(given, is_fused=any(len(group) > 1 for group in groups)),
    )


def _rewrites(root: Node, is_fused: bool) -> tuple[str, ...]:
    nodes = bottom_up([root]) if rewrites_are_on() else ()
    names = [name for node in nodes if node.rewriting for name in node.rewriting.rules]
    return (*dict.fromkeys(names), *[_FUSION] * is_fused)
