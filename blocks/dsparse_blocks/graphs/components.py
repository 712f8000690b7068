"""Weakly connected components."""

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import INT64, Array
from dsparse_blocks.core.memory import allocate
from dsparse_blocks.core.rows import store_rows
from dsparse_blocks.kernels.graphs.components import label_components


def labels(graph: Block) -> Array:
    """Directions do not matter, so the block may be stored by rows or by columns."""
    indptr, indices, _ = store_rows(graph).compressed
    out = allocate(graph.rows, INT64, "The components of a graph")
    label_components(indptr, indices, np.arange(graph.rows, dtype=indices.dtype), out)
    return out
