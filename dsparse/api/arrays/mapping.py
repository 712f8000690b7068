"""Users' functions, applied to entries or to whole chunks."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.sources.asarray import as_node, asarray
from dsparse.api.tensor import Tensor
from dsparse.interop import export
from dsparse.interop.convert import to_block
from dsparse.nodes.arrays.formulas import Opaque
from dsparse.nodes.arrays.mapping import MapEntries
from dsparse_blocks.core.dtypes import INT64, DType, value_dtype


def _result_dtype(f: Any, dtype: DTypeLike | None, trial: Callable[[], Any]) -> DType:
    if not callable(f):
        raise TypeError(f"f must be a function, not {f!r}")
    if dtype is not None:
        return value_dtype(dtype)
    try:
        with np.errstate(all="ignore"):
            return to_block(trial(), None, copy=False).dtype
    except Exception as error:
        raise ValueError(
            f"f was tried on a single value to learn its dtype, and gave {error!r}. Give dtype=."
        ) from error


def map_entries(a: Any, f: Callable[..., Any], dtype: DTypeLike | None = None) -> Tensor:
    """`a` with its non-zeros replaced by `f(values, *coords)`. Zeros stay zero.

    `f` gets the non-zeros of a block in any order, with their int64 coordinates in the whole
    tensor. Without `dtype`, it is first tried on a one at the origin.

    >>> import dsparse as ds
    >>> ds.map_entries([[5, 0], [7, 9]], lambda values, i, j: values * (i != j)).to_numpy()
    array([[0, 0],
           [7, 0]])
    """
    node = as_node(a)
    origin = np.zeros((len(node.shape), 1), INT64)
    result = _result_dtype(f, dtype, lambda: f(np.ones(1, node.dtype), *origin))
    return Tensor(MapEntries(node, Opaque(f), result))


def map_blocks(
    a: Any,
    f: Callable[[Any], Any],
    dtype: DTypeLike | None = None,
    *,
    chunk_type: Literal["numpy", "scipy", "sparse"] | None = None,
) -> Tensor:
    """`a` with each chunk replaced by `f(chunk)`: anything of that shape that `asarray` takes.

    Chunks are as `to_dask(chunk_type)` gives them: by default SciPy's for a matrix, and NumPy's
    for any other tensor. Those take memory by rows and by cells, so for huge shapes ask for
    "sparse". Without `dtype`, `f` is first tried on a chunk of a single one.

    >>> import dsparse as ds
    >>> ds.map_blocks([[1, 0], [0, 2]], lambda chunk: chunk.power(2)).to_numpy()
    array([[1, 0],
           [0, 4]])
    """
    node = as_node(a)
    kind = chunk_type or ("scipy" if len(node.shape) == 2 else "numpy")
    chunks = export.to_dask(node, kind)
    one = as_node(np.ones((1,) * len(node.shape), node.dtype))
    result = _result_dtype(f, dtype, lambda: f(export.to_dask(one, kind).compute(scheduler="sync")))
    name = f"map-blocks-{(own := Opaque(f)).identity}"
    return asarray(chunks.map_blocks(own, name=name, meta=chunks._meta), dtype=result)
