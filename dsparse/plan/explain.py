"""A plan as data that prints well."""

import re
import textwrap
from dataclasses import dataclass
from typing import Any

from dsparse.plan.graph import build_graph, count_tasks, keyed_parts
from dsparse.plan.machine import current_machine
from dsparse.plan.node import Node, bottom_up
from dsparse.plan.part import uncollected
from dsparse_blocks.dtypes import DType, Shape
from dsparse_blocks.memory import format_bytes

_WIDTH = 100


@dataclass(frozen=True)
class Step:
    """One operation of a plan. `split` is None where there is nothing to choose."""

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
        known = f"{self.entries:,} entries"
        if self.basis:
            known = (
                f"at most {known}" if self.basis == "at most" else f"about {known} ({self.basis})"
            )
        shape = " x ".join(f"{size:,}" for size in self.shape) or "scalar"
        lines = [
            f"{self.op} -> {shape} {self.dtype}",
            f"{known} in {_counted(self.blocks, 'block')}",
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
    """What computing a tensor would run. `peak_bytes` is the largest working set of one task."""

    steps: tuple[Step, ...]
    tasks: int
    moved_bytes: int
    peak_bytes: int
    runs_on: str

    def __repr__(self) -> str:
        lines = [f"Plan for {self.runs_on}"]
        lines += [f"{number:2}. {step}" for number, step in enumerate(self.steps, 1)]
        return "\n".join(
            [*lines, f"In all: {_costs(self.tasks, self.moved_bytes, self.peak_bytes)}"]
        )

    def _repr_html_(self) -> str:
        from dsparse.display.plan_html import plan_html

        return plan_html(self)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _costs(tasks: int, moved_bytes: int, peak_bytes: int) -> str:
    return (
        f"{_counted(tasks, 'task')}, {format_bytes(moved_bytes)} moved between processes, "
        f"peak memory {format_bytes(peak_bytes)} a task"
    )


@uncollected()
def explain(root: Node) -> Plan:
    needed = {part.source.key: part for part in keyed_parts(root.plan().parts.values())}
    seen: set[Any] = set()
    steps = []
    for node in filter(lambda node: node.is_shown, bottom_up([root])):
        grid = node.planned
        own = [
            part
            for part in keyed_parts(grid.parts.values(), seen)
            if part.source.key in needed and part.source.function is not None
        ]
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
                round(max((part.working_bytes() for part in own), default=0)),
            )
        )
    borrowed = [part for part in needed.values() if part.source.graph is not None]
    machine = root.machine or current_machine()
    return Plan(
        tuple(steps),
        sum(step.tasks for step in steps) + count_tasks(build_graph(borrowed)),
        sum(step.moved_bytes for step in steps),
        max(step.peak_bytes for step in steps),
        f"{machine}, aiming at {format_bytes(machine.task_memory)} a task",
    )
