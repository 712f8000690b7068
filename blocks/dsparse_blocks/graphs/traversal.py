"""Hops and distances from a set of nodes. `sources` are distinct int64 ids that are in range."""

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, Array
from dsparse_blocks.core.memory import allocate
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.core.rows import store_rows
from dsparse_blocks.kernels.graphs.traversal import breadth_first, dijkstra


def _out_edges(graph: Block) -> tuple[Array, Array, Array]:
    return store_rows(reorder(graph, (0, 1), keep_compressed=True)).compressed


def levels(graph: Block, sources: Array) -> Array:
    indptr, indices, _ = _out_edges(graph)
    out, is_seen = np.full(graph.rows, -1), np.zeros(graph.rows, np.uint8)
    queue = allocate(graph.rows + 1, indices.dtype, "A queue of nodes")
    breadth_first(indptr, indices, sources, is_seen, queue, out)
    return out


def distances(graph: Block, sources: Array) -> Array:
    """No weight may be negative or NaN."""
    indptr, indices, weights = _out_edges(graph)
    out, keys = np.full(graph.rows, np.inf), np.full(graph.rows + 4, np.inf)
    heap, places = allocate((2, graph.rows), indices.dtype, "A heap of nodes")
    dijkstra(indptr, indices, weights, sources.astype(INT64), keys, heap, places, out)
    return out
