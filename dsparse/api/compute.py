"""Computing several tensors together."""

from typing import Any

from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import as_result
from dsparse.engine.compute import compute_nodes
from dsparse.run.progress import progress_bar


def compute(*tensors: Any, progress: bool = False, **dask_options: Any) -> tuple[Any, ...]:
    """Compute `tensors` now, doing shared work once, and return a tuple of the results.

    progress, dask_options: as in `Tensor.compute`, which also describes each result.

    >>> a = ds.eye(3)
    >>> square, cube = ds.compute(a @ a, a @ a @ a)
    >>> cube.nnz
    3
    """
    nodes = [as_node(tensor) for tensor in tensors]
    with progress_bar("compute", progress):
        return tuple(map(as_result, compute_nodes(nodes, dask_options).results))
