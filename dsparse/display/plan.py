"""What `Tensor.explain` returns: a plan as data, as text and as a table in a notebook."""

import re
import textwrap
from dataclasses import dataclass

from dsparse.display.markup import FAINT, FONT, Markup, cell, table, tag
from dsparse.display.words import counted, format_shape, hedged
from dsparse_blocks.core.dtypes import DType, Shape
from dsparse_blocks.core.memory import format_bytes

_TEXT_HEADINGS = ("", "Operation", "Result", "Split")
_NUMBER_HEADINGS = ("Entries", "Blocks", "Tasks", "Moved", "Peak a task")
_WIDTH = 100
_STORES_FILL = (
    "stores out a fill (a non-zero background), so it may turn dense: time and memory follow the "
    "cells that it covers, not the entries"
)


@dataclass(frozen=True)
class Step:
    """One operation of a plan. The wording of `reason` and `basis` may change between releases.

    op: the operation's name
    split: how its work is cut, or None where there is nothing to choose
    reason: why that split was chosen
    shape: of its result
    dtype: of its result
    blocks: how many of the result's blocks may hold entries
    tasks: how many it adds to the plan
    entries: how many values the result stores
    basis: what `entries` rests on if it is an estimate or a bound, and else empty
    moved_bytes: an estimate of what travels between processes
    peak_bytes: an estimate of the largest working set of one of its tasks
    stores_fill: whether it is likely to store out an input's non-zero fill, at a cost that the
        estimates above may leave out
    remedy: how to avoid that, if there is a way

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
    stores_fill: bool = False
    remedy: str = ""

    def __str__(self) -> str:
        entries, basis = hedged(self.entries, self.basis)
        stored = f"{entries} entries ({basis})" if basis else f"{entries} entries"
        lines = [
            f"{self.op} -> {format_shape(self.shape)} {self.dtype}",
            f"{stored} in {counted(self.blocks, 'block')}",
        ]
        if self.stores_fill:
            lines.append(_fill_text(self))
        if self.split is not None:
            lines.append(f"split by {self.split}: {self.reason}")
        if self.tasks:
            lines.append(_costs_text(self.tasks, self.moved_bytes, self.peak_bytes))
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
    rewrites: the names of the rewrites that were applied to the expression
    warning: says which step cannot keep to its memory, if one cannot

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
    warning: str = ""

    def __repr__(self) -> str:
        lines = [f"Plan for {self.runs_on}"]
        lines += [f"{number:2}. {step}" for number, step in enumerate(self.steps, 1)]
        lines += [f"Rewrite: {name}" for name in self.rewrites]
        lines.append(f"In all: {_costs_text(self.tasks, self.moved_bytes, self.peak_bytes)}")
        lines += textwrap.wrap(f"Warning: {self.warning}", _WIDTH) if self.warning else []
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return _plan_html(self)


def _fill_text(step: Step) -> str:
    return f"{_STORES_FILL}. {step.remedy}" if step.remedy else _STORES_FILL


def _costs_text(tasks: int, moved_bytes: int, peak_bytes: int) -> str:
    return (
        f"{counted(tasks, 'task')}, {format_bytes(moved_bytes)} moved between processes, "
        f"peak memory {format_bytes(peak_bytes)} a task"
    )


def _plan_html(plan: Plan) -> str:
    headings = [cell(name, heading=True) for name in _TEXT_HEADINGS]
    headings += [cell(name, heading=True, align="right") for name in _NUMBER_HEADINGS]
    steps = [_row(number, step) for number, step in enumerate(plan.steps, 1)]
    total = [cell(), cell("In all", heading=True), *[cell()] * 4, *_costs(plan, heading=True)]
    rewrites = [tag("div", f"Rewrite: {name}") for name in plan.rewrites]
    warnings = [tag("div", tag("b", "Warning: "), plan.warning)] if plan.warning else []
    title = tag("div", tag("b", "Plan "), tag("span", f"for {plan.runs_on}", style=FAINT))
    body = tag("div", table(headings, *steps, total), style="overflow-x:auto;margin:4px 0")
    return str(tag("div", title, body, *rewrites, *warnings, style=FONT))


def _costs(row: Plan | Step, heading: bool = False) -> list[Markup]:
    texts = (f"{row.tasks:,}", format_bytes(row.moved_bytes), format_bytes(row.peak_bytes))
    is_shown = row.tasks or heading
    return [cell(text if is_shown else "", heading=heading, align="right") for text in texts]


def _note(text: str) -> Markup:
    return tag("div", text, style=f"{FAINT};white-space:normal;max-width:32em")


def _row(number: int, step: Step) -> list[Markup]:
    entries, basis = hedged(step.entries, step.basis)
    return [
        cell(str(number), align="right"),
        cell(step.op),
        cell(format_shape(step.shape), _note(str(step.dtype))),
        cell(step.split or "", _note(step.reason)),
        cell(entries, _note(basis), *[_note(_fill_text(step))] * step.stores_fill, align="right"),
        cell(f"{step.blocks:,}", align="right"),
        *_costs(step),
    ]
