"""The array that another library's container stands for: xarray's, AnnData's or networkx's."""

from typing import Any

import numpy as np

from dsparse.interop.convert import as_numbers, is_a
from dsparse_blocks.core.dtypes import INT64, DType, value_dtype


def contained_array(obj: Any, dtype: DType | None) -> Any:
    """The array in `obj`, as lazy and as sparse as it is there, or else `obj` itself."""
    if is_a(obj, "xarray", "DataArray") or is_a(obj, "xarray", "Variable"):
        return obj.data
    if is_a(obj, "anndata", "AnnData") or is_a(obj, "anndata", "Raw"):
        if (matrix := obj.X) is None:
            raise ValueError("This AnnData has no X; pass one of its layers instead")
        return contained_array(matrix, dtype)
    if is_a(obj, "anndata.abc", "CSRDataset") or is_a(obj, "anndata.abc", "CSCDataset"):
        return obj.to_memory()
    if is_a(obj, "networkx", "Graph"):
        return _adjacency(obj, dtype)
    return obj


def _adjacency(graph: Any, dtype: DType | None) -> Any:
    """A SciPy array that stores every edge, even of weight zero. Nodes keep the graph's order.

    networkx's own function refuses an empty graph, and makes NaN of an infinite self loop.
    """
    import scipy.sparse

    ids = {node: number for number, node in enumerate(graph)}
    edges = [(ids[u], ids[v], weight) for u, v, weight in graph.edges(data="weight", default=1)]
    if not graph.is_directed():
        edges += [(v, u, weight) for u, v, weight in edges if u != v]
    rows, columns = (np.array([edge[end] for edge in edges], INT64) for end in (0, 1))
    weights = as_numbers([edge[2] for edge in edges], "The edges' attribute 'weight'", dtype)
    if weights.ndim != 1:
        raise ValueError(f"An edge's weight must be one number, not of shape {weights.shape[1:]}")
    weights = weights.astype(value_dtype(weights.dtype), copy=False)
    return scipy.sparse.coo_array((weights, (rows, columns)), shape=(len(ids), len(ids)))
