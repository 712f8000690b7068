"""Shortest paths by Bellman and Ford's method: each step is a min_plus product."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dsparse.api.compute import compute
from dsparse.api.products.matmul import matmul
from dsparse.api.sources.coordinates import from_coo
from dsparse.api.tensor import Tensor
from dsparse.graph.adjacency import Adjacency, kept
from dsparse_blocks.core.dtypes import Array
from dsparse_blocks.graphs import traversal

_Rounding = Callable[[Array], Array]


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
    sources = graph.as_nodes(source, "source")
    if graph.least_weight == -np.inf:
        raise ValueError("shortest_paths got a weight of -inf, so distances are undefined")
    if graph.block is not None and graph.least_weight >= 0:
        return traversal.distances(graph.block, sources)
    costs = kept(graph.weights(np.inf))
    # Rounding can make distances fall around a cycle of length zero, as 0.1 + 0.7 - 0.7 < 0.1. If
    # they still fall when every sum is rounded up, the cycle is truly negative.
    for rounded in (np.asarray, _rounded_up):
        distances = _settled(costs, sources, graph.least_weight < 0, rounded)
        if distances is not None:
            return distances
    raise ValueError("The source reaches a negative cycle, so no path is shortest")


def _rounded_up(sums: Array) -> Array:
    return np.asarray(np.nextafter(sums, np.inf))


def _settled(costs: Tensor, sources: Array, may_fall: bool, rounded: _Rounding) -> Array | None:
    """The distances, or None if they keep falling around a cycle."""
    nodes = costs.shape[0]
    distances, changed, steps = np.full(nodes, np.inf), sources, 0
    distances[sources] = 0
    while len(changed):
        steps += 1
        # No path has as many edges as there are nodes, but a cycle usually shows far sooner.
        is_due = may_fall and steps >= 16 and steps.bit_count() == 1
        if steps > nodes or (is_due and _shows_falling_cycle(costs, distances, rounded)):
            return None
        frontier = from_coo([changed], distances[changed], (nodes,), fill_value=np.inf)
        (reached,), sums = matmul(frontier, costs, semiring="min_plus").to_coo(fill_value=np.inf)
        offers = rounded(sums)
        is_shorter = offers < distances[reached]
        changed = reached[is_shorter]
        distances[changed] = offers[is_shorter]
    return distances


def _shows_falling_cycle(costs: Tensor, distances: Array, rounded: _Rounding) -> bool:
    """Whether the nodes' best last edges close a cycle around which distances still fall."""
    through = costs + distances[:, None]
    sums, best = (x.to_numpy() for x in compute(through.min(axis=0), through.argmin(axis=0)))
    offers = rounded(sums)
    has_parent = (offers <= distances) & (offers < np.inf)
    ancestors = np.where(has_parent, best, np.arange(len(best)))
    for _ in range(len(best).bit_length()):  # far enough that every ancestor lies on a cycle
        ancestors = ancestors[ancestors]
    return bool((offers < distances)[ancestors].any())
