"""Computing a small expression with no plan: node by node, each on whole blocks."""

import math
from collections.abc import Sequence

from dsparse.model.machine import local_threads
from dsparse.model.node import Node
from dsparse.nodes.arrays.elementwise import Elementwise
from dsparse.nodes.sources.resident import InMemory
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.threads import IdleThreads

# A few milliseconds of work hold less than this, so a larger limit on tasks cannot be exceeded.
_MIN_TASK_MEMORY = 64 << 20


def run_directly(
    nodes: Sequence[Node], roots: Sequence[Node], max_seconds: float
) -> list[InMemory] | None:
    """The roots' values, or None at the first node that would take longer than `max_seconds`.

    `nodes` are all of the expression's, inputs first. Each is judged by its real inputs. A last
    step that shares itself among the threads may take any time.
    """
    last_consumers: dict[Node, Node | None] = {x: node for node in nodes for x in node.inputs}
    for root in roots:
        last_consumers[root] = None
    values: dict[Node, Block] = {}
    long_nodes: set[Node] = set()
    with IdleThreads(local_threads()):
        for node in nodes:
            blocks = tuple(map(values.__getitem__, node.inputs))
            is_limited = node.task_memory and node.task_memory < _MIN_TASK_MEMORY
            if is_limited:
                return None
            if (seconds := node.seconds(*blocks)) > max_seconds:
                if not (_may_run_long(node, nodes, roots) and node.shares_itself(*blocks)):
                    return None
                # Shorter steps that follow must not end the attempt, which would waste this one.
                long_nodes.add(node)
                max_seconds = seconds if seconds < math.inf else max_seconds
            block = node.run(*blocks)
            ends_chain = isinstance(node, Elementwise) and not isinstance(
                last_consumers[node], Elementwise
            )
            values[node] = reformat(block) if ends_chain and block.format == "dense" else block
            for child in node.inputs:
                if last_consumers[child] is node:
                    values.pop(child, None)
    return [
        (InMemory.of_large_block if x in long_nodes else InMemory.of_block)(values[x])
        for x in roots
    ]


def _may_run_long(node: Node, nodes: Sequence[Node], roots: Sequence[Node]) -> bool:
    """Only if no plan could avoid holding its result, or all that is left to make are vectors."""
    later = nodes[nodes.index(node) + 1 :]
    are_vectors = all(len(x.shape) < 2 or x.is_resident for x in later)
    is_kept = len(node.shape) < 2 or (node in roots and not later)
    return are_vectors and is_kept and not node.task_memory
