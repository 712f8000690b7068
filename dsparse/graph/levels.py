"""Breadth-first search: each step multiplies the frontier by the edges."""

from typing import Any

import numpy as np

from dsparse.api.sources.coordinates import from_coo
from dsparse.graph.adjacency import Adjacency, kept
from dsparse_blocks.core.dtypes import Array
from dsparse_blocks.graphs import traversal


def bfs_levels(a: Any, source: Any, *, no_edge: float = 0) -> Array:
    """Compute now, and return each node's number of hops from `source`, or -1 if it is unreached.

    a, no_edge: a square matrix, and the value of the cells that are not edges.
    source: a node, or several, of which the nearest counts.

    >>> ds.graph.bfs_levels(ds.eye(4, k=1), 1)
    array([-1,  0,  1,  2])
    """
    graph = Adjacency(a, no_edge, "bfs_levels")
    frontier = graph.as_nodes(source, "source")
    if graph.block is not None:
        return traversal.levels(graph.block, frontier)
    edges, levels, level = kept(graph.is_edge), np.full(graph.nodes, -1), 0
    while len(frontier):
        levels[frontier], level = level, level + 1
        marks = from_coo([frontier], np.ones(len(frontier), bool), (graph.nodes,))
        (reached,), _ = (marks @ edges).to_coo()
        frontier = reached[levels[reached] < 0]
    return levels
