"""Tensors from other libraries' arrays."""

import itertools
import math
import sys
from typing import Any

import dask
import numpy as np
from numpy.typing import DTypeLike

from dsparse.arguments import within_limits
from dsparse.export import gather
from dsparse.foreign import to_block
from dsparse.ops.cellwise import cast
from dsparse.ops.rechunk import Rechunk, as_asked
from dsparse.ops.resident import hold
from dsparse.plan.chunks import Chunking, Chunks, parse_chunks
from dsparse.plan.grid import Grid
from dsparse.plan.machine import Machine
from dsparse.plan.node import Node
from dsparse.plan.part import borrowed, call, estimated, of_unknown_size
from dsparse.tensor import Tensor
from dsparse_blocks.block import Block
from dsparse_blocks.dtypes import DType, Shape, value_dtype
from dsparse_blocks.export import cast as cast_block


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
    return Tensor(hold(block, parse_chunks(chunks, block.shape)))


def as_node(obj: Any) -> Node:
    return (obj if isinstance(obj, Tensor) else asarray(obj))._node


def is_dask_array(obj: Any) -> bool:
    return "dask.array" in sys.modules and isinstance(obj, sys.modules["dask.array"].Array)


def graph_of(array: Any) -> tuple[str, dict[Any, Any]]:
    """The name of a Dask array's keys, and its optimised graph."""
    (optimised,) = dask.optimize(array)
    return optimised.name, dict(optimised.__dask_graph__())


def chunk_to_block(chunk: Any, shape: Shape, dtype: DType) -> Block:
    if isinstance(chunk, Tensor):
        chunk = chunk.compute(scheduler="sync")
    if isinstance(chunk, Tensor):
        block = cast_block(gather(chunk._node)[0], dtype)
    else:
        block = to_block(chunk, dtype, copy=False)
    if block.shape != shape:
        raise ValueError(f"A chunk has shape {block.shape}, but should have {shape}")
    return block


class FromDask(Node):
    op = "from dask"

    def __init__(self, array: Any, dtype: DType, chunking: Chunking) -> None:
        super().__init__(chunking.shape, dtype)
        # A copy, since assigning to a Dask array changes it in place.
        self.array, self.chunking = array.copy(), chunking

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        name, graph = graph_of(self.array)
        is_dense = isinstance(self.array._meta, np.ndarray)
        filled = [[(i, int(n)) for i, n in enumerate(own) if n] for own in self.array.chunks]
        parts = {}
        for cell in itertools.product(*map(enumerate, filled)):
            shape = tuple(size for _, (_, size) in cell)
            key: Any = (name, *(place for _, (place, _) in cell))
            source = call("from-dask", chunk_to_block, borrowed(key, graph), shape, self.dtype)
            parts[tuple(index for index, _ in cell)] = (
                estimated(source, shape, tuple(range(len(shape))), self.dtype, math.prod(shape))
                if is_dense
                else of_unknown_size(source, shape, self.dtype)
            )
        cuts = tuple((0, *itertools.accumulate([n for _, n in own] or [0])) for own in filled)
        natural = Grid(
            self.shape, self.dtype, cuts, parts, basis="a guess", has_given_cuts=is_dense
        )
        return as_asked(natural, self.chunking, machine)
