"""Describing a planned expression, for `Tensor.explain`."""

from dataclasses import replace
from typing import Any

from dsparse.display.plan import Plan, Step
from dsparse.engine.overflow import memory_notice
from dsparse.engine.planning import placed
from dsparse.model.grid import Grid
from dsparse.model.machine import current_machine
from dsparse.model.node import Node, bottom_up
from dsparse.model.part import gc_paused
from dsparse.nodes.fused import Fused, FusedReduce
from dsparse.rewrites.fusing import fusion_names
from dsparse.rewrites.simplify import rewrite, simplify
from dsparse.run.graph import build_graph, keyed_parts, task_groups, task_keys
from dsparse.run.traffic import traffic
from dsparse_blocks.core.memory import format_bytes

_FUSION = "fuse element-wise steps into the task that makes their input"


def _steps(node: Node, grid: Grid) -> list[Step]:
    """One for each operation that the node does, with no tasks yet."""
    choice, before = grid.choice, []
    if isinstance(node, FusedReduce):
        before = _steps(node.source, node.source_grid)
    step = Step(
        node.op,
        choice.split if choice else None,
        choice.reason() if choice else "",
        node.shown_shape,
        node.dtype,
        len(grid.parts),
        0,
        round(grid.entries),
        grid.statistics.basis,
        0,
        0,
        not before and node.stores_fill(*(child.planned for child in node.inputs)),
    )
    step = replace(step, remedy=node.fill_remedy) if step.stores_fill else step
    if not isinstance(node, Fused):
        return [*before, step]
    plain = replace(step, split=None, reason="", stores_fill=False)
    steps = [replace(plain, op=op, dtype=dtype) for op, dtype in node.shown_steps]
    steps[0] = replace(step, op=steps[0].op, dtype=steps[0].dtype, stores_fill=False)
    return [*steps[:-1], replace(steps[-1], stores_fill=step.stores_fill)]


@gc_paused()
def explain(expression: Node) -> Plan:
    with placed([expression], {}):
        counted = expression.counted()
        root, rules = simplify(counted), rewrite(counted)[1]
        groups = task_groups(root.plan_as_written().parts.values())
        machine = root.machine or current_machine()
    # A fused task counts toward its first step, and its peak is the largest of its steps' peaks.
    peaks = {
        group[0].source.key: max(part.working_bytes(not machine.on_cluster) for part in group)
        for group in groups
        if group[0].source.function is not None
    }
    seen, steps, moved = set[Any](), [], traffic(groups, machine)
    for node in bottom_up([root]):
        grid = node.planned
        parts = keyed_parts(grid.parts.values(), seen) if node.is_shown or node is root else ()
        keys = [part.source.key for part in parts if part.source.key in peaks]
        task_peaks, sent = [peaks[key] for key in keys], round(sum(moved[key] for key in keys))
        if not node.is_shown and not task_peaks:
            continue
        # The tasks of a fused node count toward its first step.
        for step in _steps(node, grid):
            peak = round(max(task_peaks, default=0))
            steps.append(replace(step, tasks=len(task_peaks), moved_bytes=sent, peak_bytes=peak))
            task_peaks, sent = [], 0
    foreign = [group[0] for group in groups if group[0].source.graph is not None]
    return Plan(
        tuple(steps),
        len(peaks) + len(task_keys(build_graph(foreign))),
        sum(step.moved_bytes for step in steps),
        max(step.peak_bytes for step in steps),
        f"{machine}, aiming at {format_bytes(machine.task_memory)} a task",
        (
            *dict.fromkeys(rules),
            *fusion_names(root),
            *[_FUSION] * any(len(group) > 1 for group in groups),
        ),
        memory_notice([root]),
    )
