"""Users' functions, applied to entries or to whole chunks."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.sources.asarray import as_node, asarray
from dsparse.api.tensor import Tensor
from dsparse.interop import export
from dsparse.interop.convert import to_block
from dsparse.nodes.arrays.mapping import MapEntries, UserFunction
from dsparse_blocks.core.dtypes import INT64, DType, value_dtype


def _result_dtype(f: Any, dtype: DTypeLike | None, call: str, trial: Callable[[], Any]) -> DType:
    if not callable(f):
        raise TypeError(f"f must be a function, not {f!r}")
    if dtype is not None:
        return value_dtype(dtype)
    try:
        with np.errstate(all="ignore"):
            return to_block(trial(), None, copy=False).dtype
    except Exception as error:
        raise ValueError(
            f"{call} was tried on a single value to learn its dtype, and gave {error!r}. If f "
            "takes those arguments and only the trial is at fault, give dtype=."
        ) from error


def map_entries(a: Any, f: Callable[..., Any], dtype: DTypeLike | None = None) -> Tensor:
    """Return a lazy tensor of `a` with its non-zeros replaced by `f(values, *coords)`.

    f: gets a block's non-zeros in any order, with their int64 coordinates in the whole tensor.
        It must be pure: it may run twice, or on any cut of the data. It never gets a zero.
    dtype: the result's. By default it is learned by trying `f` on a 1 at the origin.

    >>> ds.map_entries([[5, 0], [7, 9]], lambda values, i, j: values * (i != j)).to_numpy()
    array([[0, 0],
           [7, 0]])
    """
    node = as_node(a)
    origin = np.zeros((len(node.shape), 1), INT64)
    dtype = _result_dtype(
        f, dtype, "f(values, *coords)", lambda: f(np.ones(1, node.dtype), *origin)
    )
    return Tensor(MapEntries(node, UserFunction(f), dtype))


def map_blocks(
    a: Any,
    f: Callable[[Any], Any],
    dtype: DTypeLike | None = None,
    *,
    chunk_type: Literal["numpy", "scipy", "sparse"] | None = None,
) -> Tensor:
    """Return a lazy tensor of `a` with each chunk replaced by `f(chunk)`.

    f: returns anything of the chunk's shape that `asarray` takes. It must be pure: it may run
        twice, or on any cut of the data. Zeros that it stores explicitly are dropped.
    dtype: the result's. By default it is learned by trying `f` on a chunk of a single 1.
    chunk_type: as in `to_dask`; by default "scipy" for a matrix and "numpy" otherwise. Those take
        memory for every row or cell, so ask for "sparse" if the shape is huge.

    >>> ds.map_blocks([[1, 0], [0, 2]], lambda chunk: chunk.power(2)).to_numpy()
    array([[1, 0],
           [0, 4]])
    """
    node = as_node(a)
    kind = chunk_type or ("scipy" if len(node.shape) == 2 else "numpy")
    chunks = export.to_dask(node, kind)
    one = as_node(np.ones((1,) * len(node.shape), node.dtype))
    dtype = _result_dtype(
        f, dtype, "f(chunk)", lambda: f(export.to_dask(one, kind).compute(scheduler="sync"))
    )
    name = f"map-blocks-{(function := UserFunction(f)).identity}"
    return asarray(chunks.map_blocks(function, name=name, meta=chunks._meta), dtype=dtype)
