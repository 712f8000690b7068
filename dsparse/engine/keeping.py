"""Keeping a tensor at hand for an algorithm that passes over it many times."""

from dsparse.engine.compute import persist_node
from dsparse.engine.planning import placed, plan_node
from dsparse.model.cluster import roster_of
from dsparse.model.grid import Grid
from dsparse.model.machine import current_machine, default_client
from dsparse.model.node import Node, bottom_up
from dsparse.run.graph import keyed_parts
from dsparse_blocks.core.memory import fits

_WORKER_SHARE = 0.4  # of the workers' memory. Dask starts to spill at 0.6, and tasks need some.


def kept_for_passes(node: Node) -> Node:
    """The node persisted. If memory is too short for that, each pass makes its blocks again."""
    with placed([node], {}):
        on_cluster = current_machine().on_cluster
    if on_cluster:
        grid = plan_node(node)
        is_streamed = not _fits_on_workers(grid) and _is_cheap_to_repeat(node, grid)
        return node if is_streamed else persist_node(node, {})
    is_as_it_is = node.is_resident or not fits(2 * plan_node(node).nbytes)
    return node if is_as_it_is else persist_node(node, {})


def _fits_on_workers(grid: Grid) -> bool:
    client = default_client()
    capacity = None if client is None else roster_of(client).capacity
    return not capacity or grid.nbytes <= _WORKER_SHARE * capacity.threads * capacity.thread_memory


def _is_cheap_to_repeat(node: Node, grid: Grid) -> bool:
    """Whether each block follows from one read, which is faster than spilling it."""
    if any(source.is_resident for source in bottom_up([node])):
        return False
    return all(len(part.source.inputs) <= 1 for part in keyed_parts(grid.parts.values()))
