"""Shortest paths by Bellman and Ford's method: each step is a min_plus product."""

from typing import Any

import numpy as np

from dsparse.api.compute import compute
from dsparse.api.products.matmul import matmul
from dsparse.api.sources.coordinates import from_coo
from dsparse.api.tensor import Tensor
from dsparse.graph.adjacency import Adjacency, kept
from dsparse_blocks.core.dtypes import Array
from dsparse_blocks.graphs import traversal


def shortest_paths(a: Any, source: Any, *, no_edge: float = 0) -> Array:
    """Compute now, and return each node's float64 distance from `source`, or inf if unreached.

    Weights may be negative. A cycle of negative length that the source reaches raises ValueError.
    a, no_edge: a square matrix, and the value of the cells that are not edges. Edges of cost 0
        need `no_edge=np.inf`.
    source: a node, or several, of which the nearest counts.

    >>> costs = ds.from_coo([[0, 1, 0], [1, 2, 2]], [0.0, 2.0, 5.0], (3, 3), fill_value=np.inf)
    >>> ds.graph.shortest_paths(costs, 0, no_edge=np.inf)
    array([0., 0., 2.])
    """
    graph = Adjacency(a, no_edge, "shortest_paths")
    changed = graph.as_nodes(source, "source")
    if graph.least_weight == -np.inf:
        raise ValueError("shortest_paths got a weight of -inf, so distances are undefined")
    if graph.block is not None and graph.least_weight >= 0:
        return traversal.distances(graph.block, changed)
    costs, distances = kept(graph.weights(np.inf)), np.full(graph.nodes, np.inf)
    distances[changed], steps = 0, 0
    while len(changed):
        steps += 1
        # No path has as many edges as there are nodes, but a cycle usually shows far sooner.
        is_due = graph.least_weight < 0 and steps >= 16 and steps.bit_count() == 1
        if steps > graph.nodes or (is_due and _shows_negative_cycle(costs, distances)):
            raise ValueError("The source reaches a negative cycle, so no path is shortest")
        frontier = from_coo([changed], distances[changed], (graph.nodes,), fill_value=np.inf)
        (reached,), offers = matmul(frontier, costs, semiring="min_plus").to_coo(fill_value=np.inf)
        is_shorter = offers < distances[reached]
        changed = reached[is_shorter]
        distances[changed] = offers[is_shorter]
    return distances


def _shows_negative_cycle(costs: Tensor, distances: Array) -> bool:
    """Whether the nodes' best last edges close a cycle around which distances still fall."""
    through = costs + distances[:, None]
    offers, best = (x.to_numpy() for x in compute(through.min(axis=0), through.argmin(axis=0)))
    has_parent = (offers <= distances) & (offers < np.inf)
    ancestors = np.where(has_parent, best, np.arange(len(best)))
    for _ in range(len(best).bit_length()):  # far enough that every ancestor lies on a cycle
        ancestors = ancestors[ancestors]
    return bool((offers < distances)[ancestors].any())
