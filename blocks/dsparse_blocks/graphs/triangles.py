"""The triangles at each node."""

import numpy as np

from dsparse_blocks.core.appending import Workspaces
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, Array
from dsparse_blocks.core.memory import allocate
from dsparse_blocks.core.rows import store_rows
from dsparse_blocks.core.threads import map_spans, piece_count, work_spans
from dsparse_blocks.kernels.graphs.triangles import count_corners, orient


def corners(graph: Block) -> Array:
    """Directions do not matter, so the block may be stored by rows or by columns."""
    (indptr, indices, _), nodes = store_rows(graph).compressed, graph.rows
    degrees = np.diff(indptr) + np.bincount(indices, minlength=nodes)
    keys = np.minimum(degrees, 2**62 // nodes) * nodes + np.arange(nodes)
    starts, ends = np.zeros(nodes + 2, INT64), allocate(len(indices), indices.dtype, "Edges")
    orient(indptr, indices, keys, np.full(nodes, -1, indices.dtype), starts, ends)
    totals: list[Array] = []

    def workspace() -> tuple[Array, Array]:
        totals.append(total := np.zeros(nodes, INT64))
        return np.zeros(nodes, indices.dtype), total

    def count(first: int, stop: int) -> None:
        count_corners(starts, ends, first, stop, *(work := workspaces.take()))
        workspaces.give_back(work)

    workspaces = Workspaces(workspace)
    map_spans(count, work_spans(starts[:-1], piece_count(20 * starts[nodes])))
    return np.asarray(np.sum(totals, axis=0))
