"""Computing and persisting expressions, each by the cheapest way that is open to it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask

from dsparse.engine.direct import run_directly
from dsparse.engine.overflow import warn_of_memory
from dsparse.engine.planning import MAX_LOCAL_BYTES, lower_to_run, placed
from dsparse.engine.reuse import plans, signature_of
from dsparse.model.machine import client_of, current_machine, default_client, find_scheduler
from dsparse.model.node import Node, bottom_up
from dsparse.model.settings import rewrites_are_on
from dsparse.nodes.arrays.indexing import Slice
from dsparse.nodes.arrays.transpose import Transpose
from dsparse.nodes.sources.resident import GridTemplate, InMemory, OnWorkers, Uncounted
from dsparse.nodes.windows.conv import Conv
from dsparse.plan.costs import PLANNING_SECONDS, SHARING_SECONDS
from dsparse.plan.estimate import is_dense
from dsparse.rewrites.fusing import fuse
from dsparse.rewrites.simplify import rewrite, simplify, simplify_together
from dsparse.run import execute
from dsparse.run.execute import Options, may_bypass_dask
from dsparse.run.room import require_cluster_room, require_room
from dsparse.run.warn import forget_warnings

_SMALL_BYTES = 6 << 20


class Computed(NamedTuple):
    results: list[InMemory]
    owners: Sequence[InMemory]  # a result's memory is the caller's, unless one of these shares it


def compute_nodes(roots: Sequence[Node], options: Options) -> Computed:
    """The same tensors with their blocks in this process. Work that they share is done once."""
    forget_warnings()
    return _without_planning(roots, options) or _by_plan(roots, options)


def _by_plan(roots: Sequence[Node], options: Options) -> Computed:
    with placed(roots, options):
        roots = _simplified(roots)
        grids = lower_to_run(roots, options)
        warn_of_memory(roots)
        require_room(grids, options)
        parts = [part for grid in grids for part in grid.parts.values()]
        values = iter(execute.evaluate(parts, options))
    results = []
    for grid in grids:
        blocks = {index: next(values) for index in grid.parts}
        known: dict[str, Any] = {"fine_cuts": grid.fine_cuts}
        known["site_boxes"] = grid.statistics.site_boxes
        known |= {"whole": grid.whole.block} if grid.whole else {}
        results.append(InMemory(grid.shape, grid.dtype, grid.cuts, blocks, **known))
    return Computed(results, results)


def _has_plan(node: Node) -> bool:
    """A plan that `explain()` or `chunks` has shown is the one that runs."""
    rewriting = node.root_rewriting
    node = (rewriting and rewriting.node) or node
    return ((node.fusion and node.fusion.node) or node).machine is not None


def _simplified(roots: Sequence[Node]) -> list[Node]:
    return list(map(simplify, roots)) if any(map(_has_plan, roots)) else simplify_together(roots)


def _slices_a_result(node: Node) -> bool:
    return type(node) is Slice and not node.inputs[0].is_resident


def _without_planning(roots: Sequence[Node], options: Options) -> Computed | None:
    """By a plan that was kept, or by none if planning would take longer than it could save."""
    if not may_bypass_dask(options):
        return None
    nodes = bottom_up(roots)
    inputs: list[Any] = [node for node in nodes if not node.inputs]
    if set(map(type, inputs)) != {InMemory} or any(map(_has_plan, roots)):
        return None
    nbytes = sum([node.local_bytes for node in inputs])
    if (nbytes > MAX_LOCAL_BYTES or dask.get_annotations()) and default_client() is not None:
        return None
    if Slice in map(type, nodes) and any(map(_slices_a_result, nodes)):
        roots = [rewrite(root)[0] for root in roots]  # which may leave far less to do
        nodes = bottom_up(roots)
    # On small inputs or one step, a look-up would cost more than the steps that a failed
    # attempt wastes. A convolution makes small inputs large.
    is_small = len(nodes) == len(inputs) + 1 or (
        nbytes < _SMALL_BYTES and Conv not in map(type, nodes)
    )
    if is_small and (results := run_directly(nodes, roots, SHARING_SECONDS)):
        return Computed(results, inputs)
    signature = signature_of(nodes, roots)
    results = plans.run(signature, nodes, roots) if signature else None
    if not (results or is_small):
        if rewrites_are_on():  # small blocks stay in the cache anyway
            roots = fuse(roots, masks_products=False)
            nodes = bottom_up(roots)
        results = run_directly(nodes, roots, SHARING_SECONDS)
    if not results:
        if signature:
            plans.note(signature)
        results = run_directly(nodes, roots, PLANNING_SECONDS)
    return Computed(results, inputs) if results else None


def _is_in_memory(node: Node) -> bool:
    while type(node) is Transpose:
        node = node.inputs[0]
    return type(node) is InMemory


def compute_node(node: Node, options: Options) -> Node:
    return node if _is_in_memory(node) else compute_nodes([node], options).results[0]


def persist_node(node: Node, options: Options) -> Node:
    """The same tensor with its blocks where they were computed. Waits for them."""
    forget_warnings()
    is_local = client_of(find_scheduler(options)) is None
    if is_local and not node.is_resident and (here := _without_planning([node], options)):
        return here.results[0]
    root = simplify(node)
    (grid,) = lower_to_run([root], options)
    parts = list(grid.parts.values())
    scheduler = execute.scheduler_for(parts, options)
    if (client := client_of(scheduler)) is None or not parts:
        return node if _is_in_memory(node) else _by_plan([node], options).results[0]
    require_cluster_room(grid, client)
    warn_of_memory([root])
    with execute.persisted(client, parts, options) as futures:
        persisted = OnWorkers(GridTemplate(grid), futures)
        # A loop's vector: its real counts could hardly change a plan, and cost a second round trip.
        is_small = math.prod(grid.shape) * grid.dtype.itemsize <= MAX_LOCAL_BYTES
        if is_small and (len(grid.shape) < 2 or is_dense(grid)):
            return Uncounted(persisted)
        persisted.plan_for(root.machine or current_machine(options))
        return persisted
