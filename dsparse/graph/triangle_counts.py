"""Triangles, as the paths of two edges that a third one closes: a product under a mask."""

from typing import Any

import numpy as np

from dsparse.api.compute import compute
from dsparse.api.products.matmul import matmul
from dsparse.api.sources.asarray import asarray
from dsparse.graph.adjacency import Adjacency, kept
from dsparse_blocks.core.dtypes import Array


def triangles(a: Any, *, no_edge: float = 0) -> Array:
    """Compute now, and return how many triangles each node is a corner of.

    Directions, weights and self loops are ignored. The graph has a third of the sum in all.
    a, no_edge: a square matrix, and the value of the cells that are not edges.

    >>> ds.graph.triangles([[0, 1, 1, 1], [0, 0, 1, 0], [0, 0, 0, 0], [0, 0, 0, 1]])
    array([1, 1, 1, 0])
    """
    graph = Adjacency(a, no_edge, "triangles")
    edges = graph.is_edge
    degrees = (edges.sum(axis=0) + edges.sum(axis=1)).to_numpy()
    ranks = asarray(np.argsort(np.argsort(degrees, kind="stable")))
    # With each edge pointing to its end of higher degree, even a hub's row is short.
    up = kept((edges | edges.T) & (ranks[:, None] < ranks))
    # Of a triangle u < v < w, the first product counts the edge (u, w), and the second (v, w).
    outer, upper = (matmul(left, up, mask=up, dtype=np.int64) for left in (up, up.T))
    corners = compute(outer.sum(axis=1), upper.sum(axis=1), outer.sum(axis=0))
    return np.asarray(sum(corner.to_numpy() for corner in corners))
