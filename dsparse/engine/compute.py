"""Computing and persisting expressions."""

from collections.abc import Sequence
from dataclasses import replace

from dsparse.engine.planning import plan_node
from dsparse.model.grid import Grid
from dsparse.model.machine import client_of, current_machine
from dsparse.model.node import Node
from dsparse.nodes.sources.resident import GridTemplate, InMemory, OnWorkers
from dsparse.rewrites.simplify import simplify
from dsparse.run import execute
from dsparse.run.execute import Options, evaluate, require_cluster_room, require_room
from dsparse.run.graph import build_graph


def compute_nodes(nodes: Sequence[Node], options: Options) -> list[Node]:
    """The same tensors with their blocks in this process. Work that they share is done once."""
    grids = [plan_node(node, options) for node in nodes]
    require_room(grids, options)
    values = iter(evaluate([part for grid in grids for part in grid.parts.values()], options))
    computed: list[Node] = []
    for grid in grids:
        blocks, site_boxes = {at: next(values) for at in grid.parts}, grid.statistics.site_boxes
        held = Grid.of_blocks(grid.shape, grid.dtype, grid.cuts, blocks, site_boxes=site_boxes)
        computed.append(InMemory(replace(held, whole=grid.whole, fine_cuts=grid.fine_cuts)))
    return computed


def persist_node(node: Node, options: Options) -> Node:
    """The same tensor with its blocks where they were computed. Waits for their real counts."""
    grid = plan_node(node, options)
    parts = list(grid.parts.values())
    scheduler = execute.scheduler_for(parts, options)
    if client_of(scheduler) is None or not parts:
        return compute_nodes([node], options)[0]
    require_cluster_room(grid, client_of(scheduler))
    keys = [part.source.key for part in parts]
    futures = execute.submit(scheduler, build_graph(parts), keys, {**options, "sync": False})
    for future in futures:
        if future.exception() is not None or future.cancelled():
            future.result()  # raises the cause
    persisted = OnWorkers(GridTemplate(grid), futures)
    persisted.plan_for(simplify(node).machine or current_machine(options))
    return persisted
