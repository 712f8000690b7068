"""Tensors from other libraries' arrays."""

import math
from collections.abc import Sequence
from typing import Any

import dask
from numpy.typing import DTypeLike

from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_shape, within_limits
from dsparse.interop.convert import to_block
from dsparse.interop.from_dask import FromDask, FromDelayed, is_dask_array
from dsparse.model.node import Node
from dsparse.nodes.arrays.elementwise import cast
from dsparse.nodes.exchange.rechunk import Rechunk
from dsparse.nodes.sources.resident import in_memory_node
from dsparse.plan.chunks import Chunks, parse_chunks
from dsparse_blocks.core.dtypes import value_dtype


def asarray(
    obj: Any, *, dtype: DTypeLike | None = None, chunks: Chunks = "auto", copy: bool = True
) -> Tensor:
    """A tensor from NumPy, lists, SciPy, pydata/sparse, torch, `dask.array` or another tensor.

    It takes a snapshot of data in memory. With `copy=False` it borrows where it can, and the
    caller must then leave the data unchanged. A `dask.array` stays lazy.

    >>> import dsparse as ds
    >>> ds.asarray([[0, 1.5], [0, 0]]).nnz
    1
    """
    wanted = None if dtype is None else value_dtype(dtype)
    if isinstance(obj, Tensor):
        node = obj._node
        node = node if wanted is None else cast(node, wanted)
        chunking = parse_chunks(chunks, node.shape)
        return Tensor(node if chunking.is_automatic else Rechunk(node, chunking))
    if is_dask_array(obj):
        if any(math.isnan(size) for size in obj.shape):
            raise ValueError(f"obj has shape {obj.shape}; call its compute_chunk_sizes() first")
        shape = within_limits(tuple(map(int, obj.shape)))
        own = value_dtype(obj.dtype) if wanted is None else wanted
        return Tensor(FromDask(obj, own, parse_chunks(chunks, shape)))
    block = to_block(obj, wanted, copy)
    return Tensor(in_memory_node(block, parse_chunks(chunks, block.shape)))


def as_node(obj: Any) -> Node:
    return (obj if isinstance(obj, Tensor) else asarray(obj))._node


def from_delayed(
    value: Any, shape: int | Sequence[int], dtype: DTypeLike, *, chunks: Chunks = "auto"
) -> Tensor:
    """A tensor from a `dask.delayed` value or a future, of anything in memory that `asarray` takes.

    `concatenate` joins several into a larger tensor.

    >>> import dask, scipy.sparse, dsparse as ds
    >>> ds.from_delayed(dask.delayed(scipy.sparse.eye_array)(3), (3, 3), float).sum().compute()
    np.float64(3.0)
    """
    if not hasattr(value, "key"):
        raise TypeError(f"value must be delayed or a future, not a {type(value).__name__}")
    lazy = dask.delayed(value)
    return Tensor(FromDelayed(lazy, value_dtype(dtype), parse_chunks(chunks, as_shape(shape))))
