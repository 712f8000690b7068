"""Tensors from other libraries' arrays."""

import math
from collections.abc import Sequence
from typing import Any

import dask
import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_shape, check_device, within_limits
from dsparse.common.fill_values import (
    FillValue,
    as_fill_value,
    dtype_with_fill,
    refuse_fill_value,
)
from dsparse.interop.containers import contained_array
from dsparse.interop.convert import check_fill_value, to_block
from dsparse.interop.from_dask import FromDask, FromDelayed, is_dask_array
from dsparse.model.node import Node
from dsparse.model.settings import task_memory_setting
from dsparse.nodes.arrays.elementwise import cast
from dsparse.nodes.exchange.rechunk import Rechunk
from dsparse.nodes.sources.resident import InMemory, in_memory_node
from dsparse.plan.chunks import Chunks, parse_chunks
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import value_dtype

_UNCOUNTED_BYTES = 2 << 20


def asarray(
    obj: Any,
    *,
    fill_value: FillValue = 0,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
    copy: bool | None = True,
    device: Any = None,
) -> Tensor:
    """Return a tensor of `obj`: a snapshot of data in memory, or lazy for a `dask.array`.

    obj: lists, a tensor, or a NumPy, SciPy, pydata/sparse, torch or Dask array. A `DataArray`
        gives its data, an `AnnData` its X, and a networkx graph its adjacency matrix.
    fill_value: the value of the cells that a SciPy or torch sparse array, a graph, or a Dask array
        of SciPy chunks does not store. If it is not 0, stored zeros are kept.
    dtype: the dtype of the values; by default the data's, promoted if it cannot hold `fill_value`.
    chunks: as in `dask.array`, but "auto" and sizes such as "32 MiB" count stored bytes.
    copy: False borrows memory where it can, and the caller must then leave the data unchanged.
    device: None or "cpu".

    >>> ds.asarray([[0, 1.5], [0, 0]]).nnz
    1
    >>> import scipy.sparse
    >>> edges = scipy.sparse.coo_array(([0, 4], ([0, 1], [1, 0])))
    >>> ds.asarray(edges, fill_value=np.inf).to_numpy()
    array([[inf,  0.],
           [ 4., inf]])
    """
    check_device(device)
    target, fill_value = None if dtype is None else value_dtype(dtype), as_fill_value(fill_value)
    if type(obj) not in (np.ndarray, Tensor):
        obj = contained_array(obj, target)
    if isinstance(obj, Tensor):
        refuse_fill_value(fill_value, "a tensor")
        node = obj._node if target is None else cast(obj._node, target)
        chunking = parse_chunks(chunks, node.shape)
        return Tensor(node if chunking.is_automatic else Rechunk(node, chunking))
    if is_dask_array(obj):
        if any(math.isnan(size) for size in obj.shape):
            raise ValueError(f"obj has shape {obj.shape}; call its compute_chunk_sizes() first")
        shape = within_limits(tuple(map(int, obj.shape)))
        out_dtype = value_dtype(obj.dtype) if target is None else target
        if fill_value:
            check_fill_value(obj._meta, fill_value, "a Dask array of dense chunks")
            out_dtype = dtype_with_fill(out_dtype, target, fill_value)
        return Tensor(FromDask(obj, out_dtype, parse_chunks(chunks, shape), fill_value))
    block = to_block(obj, target, copy is None or copy, fill_value)
    return Tensor(in_memory_node(block, chunks))


def as_node(obj: Any) -> Node:
    return (obj if isinstance(obj, Tensor) else asarray(obj))._node


def as_operand_node(obj: Any) -> Node:
    """As `as_node`, for arithmetic, whose result gets a format of its own.

    A loop passes a new NumPy vector each round. Counting and compressing it would take longer than
    most operations do, so it stays as dense as it came.
    """
    if type(obj) is np.ndarray and obj.ndim == 1 and 0 < obj.nbytes <= _UNCOUNTED_BYTES:
        is_plain = obj.dtype.kind in "fciu" and value_dtype(obj.dtype) == obj.dtype
        if is_plain and task_memory_setting() is None:
            return InMemory.of_block(Block(obj.shape, (0,), obj[None].copy()))
    return obj._node if isinstance(obj, Tensor) else asarray(obj)._node


def from_delayed(
    value: Any, shape: int | Sequence[int], dtype: DTypeLike, *, chunks: Chunks = "auto"
) -> Tensor:
    """Return a lazy tensor of a `dask.delayed` value or a future. `concatenate` joins several.

    value, shape, dtype: it must yield in-memory data for `asarray`, of this shape and dtype.
    chunks: as in `asarray`.

    >>> import dask, scipy.sparse
    >>> ds.from_delayed(dask.delayed(scipy.sparse.eye_array)(3), (3, 3), float).sum().compute()
    np.float64(3.0)
    """
    if not hasattr(value, "key"):
        raise TypeError(f"value must be delayed or a future, not a {type(value).__name__}")
    lazy = dask.delayed(value)
    return Tensor(FromDelayed(lazy, value_dtype(dtype), parse_chunks(chunks, as_shape(shape))))
