"""Computing several tensors together."""

from typing import Any

from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import as_result
from dsparse.engine.compute import compute_nodes
from dsparse.run.progress import progress_bar


def compute(*tensors: Any, progress: bool = False, **dask_options: Any) -> tuple[Any, ...]:
    """Compute several tensors at once, doing the work that they share only once.

    >>> import dsparse as ds
    >>> a = ds.eye(3)
    >>> square, cube = ds.compute(a @ a, a @ a @ a)
    >>> cube.nnz
    3
    """
    nodes = [as_node(tensor) for tensor in tensors]
    with progress_bar("compute", progress):
        return tuple(map(as_result, compute_nodes(nodes, dask_options)))
