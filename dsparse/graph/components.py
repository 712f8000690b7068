"""Connected components, by hooking trees onto their neighbours and flattening them."""

from typing import Any

import numpy as np

from dsparse.api.compute import compute
from dsparse.api.products.matmul import matmul
from dsparse.graph.adjacency import Adjacency, kept
from dsparse_blocks.core.dtypes import Array, index_dtype
from dsparse_blocks.graphs import components


def connected_components(a: Any, *, no_edge: float = 0) -> Array:
    """Compute now, and return each node's component, ignoring the edges' directions.

    Components are numbered from 0 in the order of their lowest nodes.
    a, no_edge: a square matrix, and the value of the cells that are not edges.

    >>> ds.graph.connected_components([[0, 0, 0], [0, 0, 0], [1, 0, 0]])
    array([0, 1, 0])
    """
    graph = Adjacency(a, no_edge, "connected_components")
    if graph.block is not None:
        return components.labels(graph.block)
    edges, n = kept(graph.is_edge), graph.nodes
    roots = nodes = np.arange(n, dtype=index_dtype(n + 1))  # of each node's tree: its lowest node
    while True:
        scores = n - roots  # positive, and highest for the lowest root
        pairs = (edges, scores), (scores, edges)
        best = compute(*(matmul(x, y, semiring="max_times") for x, y in pairs))
        parents = roots.copy()
        np.minimum.at(parents, roots, n - np.maximum(*(x.to_numpy() for x in best)))
        if np.array_equal(parents, roots):
            return np.asarray(np.cumsum(roots == nodes)[roots] - 1)
        while not np.array_equal(roots := parents[parents], parents):
            parents = roots
