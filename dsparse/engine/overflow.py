"""Saying, before a plan runs, that its tasks will hold far more than their aim."""

from collections.abc import Sequence
from typing import Any

from dsparse.model.node import Node, bottom_up
from dsparse.model.statistics import GUESSED
from dsparse.run.graph import keyed_parts
from dsparse.run.warn import warn_once
from dsparse_blocks.core.memory import format_bytes

_TOLERATED, _HARMLESS_BYTES = 2, 1 << 20  # a task's memory: as a multiple of its aim, and outright
_MAX_COPIES = 4  # of an expression's data, that one task could hold


def _has_known_size(node: Node) -> bool:
    statistics = node.planned.statistics
    if node.inputs:
        return statistics.basis in ("", "sampled")
    return statistics.basis != GUESSED or statistics.has_user_cuts


def memory_notice(roots: Sequence[Node]) -> str:
    """Names the first step that cannot keep to its memory. Empty if all can."""
    seen: set[Any] = set()
    nodes = [node for node in bottom_up(roots) if node.grid is not None]
    # A bound may be far above the truth, so it counts only as far as known sizes bear it out.
    most = _MAX_COPIES * sum(node.planned.nbytes for node in nodes if _has_known_size(node))
    for node in nodes:
        if (machine := node.machine) is None:
            continue
        limit = max(_TOLERATED * machine.task_memory * machine.sharing_tasks, _HARMLESS_BYTES)
        parts = keyed_parts(node.planned.parts.values(), seen) if most > limit else ()
        peaks = (x.working_bytes(not machine.on_cluster) for x in parts if x.source.function)
        if (peak := max(peaks, default=0)) > limit:
            return (
                f"The step '{node.op}' cannot keep to its memory: a task is estimated to hold "
                f"{format_bytes(peak)}, and the aim is {format_bytes(machine.task_memory)}. Use "
                "smaller chunks, or raise dsparse.task-memory."
            )
    return ""


def warn_of_memory(roots: Sequence[Node]) -> None:
    if notice := memory_notice(roots):
        warn_once(notice)
