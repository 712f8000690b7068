"""Tensors of one value, and ranges of numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.arrays.elementwise import broadcast_to
from dsparse.api.sources.asarray import asarray
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_shape, check_device, integer
from dsparse.interop.convert import refuse_non_arrays
from dsparse.nodes.sources.resident import in_memory_node
from dsparse.plan.chunks import Chunks
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import value_dtype
from dsparse_blocks.core.memory import require

Sizes = int | Sequence[int]

_DENSE_RANGE = "It is dense. asarray() of a dask.array's range is lazy."


def full(
    shape: Sizes,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    *,
    chunks: Chunks = "auto",
    device: Any = None,
) -> Tensor:
    """Return a tensor of `shape` with `fill_value` in every cell, which it stores only once.

    dtype, chunks: as in `asarray`; by default the value's dtype.
    device: None or "cpu".

    >>> ds.full((10**12, 10**12), 7).nbytes < 100
    True
    """
    check_device(device)
    sizes, value = as_shape(shape), asarray(fill_value, dtype=dtype)
    if value.ndim:
        return asarray(broadcast_to(value, sizes), chunks=chunks)
    fill = value.to_numpy().reshape((1,) * len(sizes)) if math.prod(sizes) else None
    return Tensor(in_memory_node(Block.empty(sizes, value.dtype, fill), chunks))


def ones(
    shape: Sizes, dtype: DTypeLike | None = None, *, chunks: Chunks = "auto", device: Any = None
) -> Tensor:
    """Return a tensor of ones of `shape`, which stores a single one.

    dtype, chunks, device: as in `full`; float64 by default.

    >>> ds.ones((10**6, 10**6)).sum().compute()
    np.float64(1000000000000.0)
    """
    return full(shape, 1, float if dtype is None else dtype, chunks=chunks, device=device)


def empty(
    shape: Sizes, dtype: DTypeLike | None = None, *, chunks: Chunks = "auto", device: Any = None
) -> Tensor:
    """Return a tensor of zeros of `shape`, since those take no memory.

    dtype, chunks, device: as in `full`; float64 by default.

    >>> ds.empty((2, 3)).shape
    (2, 3)
    """
    return full(shape, 0, float if dtype is None else dtype, chunks=chunks, device=device)


def full_like(
    a: Any,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    *,
    shape: Sizes | None = None,
    chunks: Chunks = "auto",
    device: Any = None,
) -> Tensor:
    """Return `full` of `fill_value`, with the `shape` and `dtype` of `a` unless those are given.

    chunks, device: as in `full`.

    >>> ds.full_like(ds.eye(2, dtype=int), 7.5)[0].to_numpy()
    array([7, 7])
    """
    like = a if hasattr(a, "shape") and isinstance(getattr(a, "dtype", 0), np.dtype) else asarray(a)
    sizes, target = like.shape if shape is None else shape, like.dtype if dtype is None else dtype
    return full(sizes, fill_value, target, chunks=chunks, device=device)


def zeros_like(
    a: Any,
    dtype: DTypeLike | None = None,
    *,
    shape: Sizes | None = None,
    chunks: Chunks = "auto",
    device: Any = None,
) -> Tensor:
    """Return zeros like `a`. See `full_like` for `dtype`, `shape`, `chunks` and `device`.

    >>> ds.zeros_like([1, 2]).to_numpy()
    array([0, 0])
    """
    return full_like(a, 0, dtype, shape=shape, chunks=chunks, device=device)


def ones_like(
    a: Any,
    dtype: DTypeLike | None = None,
    *,
    shape: Sizes | None = None,
    chunks: Chunks = "auto",
    device: Any = None,
) -> Tensor:
    """Return ones like `a`. See `full_like` for `dtype`, `shape`, `chunks` and `device`.

    >>> ds.ones_like([0.0, 2.0]).to_numpy()
    array([1., 1.])
    """
    return full_like(a, 1, dtype, shape=shape, chunks=chunks, device=device)


empty_like = zeros_like


def arange(
    start: Any,
    stop: Any = None,
    step: Any = 1,
    dtype: DTypeLike | None = None,
    *,
    chunks: Chunks = "auto",
    device: Any = None,
) -> Tensor:
    """Return an in-memory vector from `start` up to `stop` by `step`, or from zero up to `start`.

    dtype, chunks, device: as in `full`.

    >>> ds.arange(1, 6, 2).to_numpy()
    array([1, 3, 5])
    """
    check_device(device)
    given = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (x.item() if isinstance(x, Tensor) else x for x in given)
    if not step:
        raise ValueError("step must not be zero")
    target = None if dtype is None else value_dtype(dtype)
    if math.isfinite(count := (float(stop) - float(start)) / float(step)):
        itemsize = (target or np.result_type(start, stop, step, np.int64)).itemsize
        require(max(int(count), 0) * itemsize, f"A range of {count:,.0f} numbers", _DENSE_RANGE)
    return asarray(np.arange(start, stop, step, dtype=target), chunks=chunks, copy=False)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
    device: Any = None,
) -> Tensor:
    """Return an in-memory tensor of `num` evenly spaced numbers from `start` to `stop`.

    endpoint: whether `stop` is the last of them.
    dtype, chunks, device: as in `full`.

    >>> ds.linspace(0, 1, 3).to_numpy()
    array([0. , 0.5, 1. ])
    """
    check_device(device)
    refuse_non_arrays(start, "start")
    refuse_non_arrays(stop, "stop")
    ends = [np.asarray(x) if isinstance(x, Tensor) else x for x in (start, stop)]
    count = integer(num, "num", 0) * np.broadcast(*ends).size
    require(count * np.dtype(float).itemsize, f"A range of {count:,} numbers", _DENSE_RANGE)
    target = None if dtype is None else value_dtype(dtype)
    numbers = np.linspace(ends[0], ends[1], num, endpoint, dtype=target)
    return asarray(numbers, chunks=chunks, copy=False)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """Return a tensor of `x`, a dense array on the CPU that has `__dlpack__`.

    device: None or "cpu".
    copy: False borrows memory where it can, as in `asarray`. By default it is a snapshot.

    >>> ds.from_dlpack(np.eye(3)).nnz
    3
    """
    check_device(device)
    return asarray(x if isinstance(x, Tensor) else np.from_dlpack(x), copy=copy)
