"""From an expression to the grid of tasks that computes it, and where those will run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import dask

from dsparse.engine.overflow import warn_of_memory
from dsparse.model.grid import Grid
from dsparse.model.machine import (
    client_of,
    current_machine,
    default_client,
    find_scheduler,
    ignoring_default_client,
    is_scheduler_named,
)
from dsparse.model.node import Node, bottom_up
from dsparse.plan.costs import PASS_BYTE
from dsparse.rewrites.simplify import simplify, simplify_together
from dsparse.run.execute import Options, prepare_cluster, scheduler_for
from dsparse.run.warn import forget_warnings

# Work within both limits is not worth sending to a cluster that the user did not name.
MAX_LOCAL_BYTES, _MAX_LOCAL_SECONDS = 16 << 20, 1


def plan_node(node: Node) -> Grid:
    """Rewrite the expression, and lower it for the scheduler that will run it."""
    forget_warnings()
    if node.machine is None and node.grid is not None:
        return node.grid
    with placed([node], {}):
        return simplify(node.counted()).plan_as_written()


def plan_and_warn(node: Node) -> Grid:
    """As `plan_node`, with a warning if the plan cannot keep to its memory."""
    grid = plan_node(node)
    if node.machine is not None or node.grid is None:
        warn_of_memory([simplify(node.counted())])
    return grid


def plan_to_run(node: Node) -> Grid:
    """As `plan_and_warn`, for tasks that are about to run."""
    if node.machine is None and node.grid is not None:
        return plan_node(node)
    forget_warnings()
    with placed([node], {}):
        (grid,) = lower_to_run(roots := [simplify(node.counted())], {})
    warn_of_memory(roots)
    return grid


def lower_to_run(roots: Sequence[Node], options: Options) -> list[Grid]:
    """The grids of rewritten expressions, for the workers that will really run them."""
    grids = [root.plan_as_written(options) for root in roots]
    if client_of(find_scheduler(options)) is not None:
        pending = [x for grid in grids for x in grid.parts.values() if x.source.value is None]
        if pending and (client := client_of(scheduler_for(pending, options))) is not None:
            was_empty, machine = prepare_cluster(client, options), current_machine(options)
            for root in roots:
                root.plan_for(machine.still_growing() if was_empty else machine)
            grids = [root.planned for root in roots]
    return grids


def modelled_seconds(roots: Sequence[Node]) -> float:
    """The time that these lowered expressions should take."""
    grids = [node.planned for node in bottom_up(roots) if not node.is_resident]
    return sum(grid.choice.seconds if grid.choice else grid.nbytes * PASS_BYTE for grid in grids)


@contextmanager
def placed(roots: Sequence[Node], options: Options) -> Iterator[None]:
    """Keep small work on data in this process here, even though a `Client` is the default."""
    is_directed = options or is_scheduler_named(options) or dask.get_annotations()
    may_stay = not is_directed and default_client() is not None
    sources = [node for node in bottom_up(roots) if not node.inputs] if may_stay else ()
    if sources and sum(node.local_bytes for node in sources) <= MAX_LOCAL_BYTES:
        with ignoring_default_client():
            simplified = simplify_together(roots)
            for root in simplified:
                root.plan_as_written(options)
            if modelled_seconds(simplified) <= _MAX_LOCAL_SECONDS:
                yield
                return
    yield
