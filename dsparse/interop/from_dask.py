"""Nodes whose blocks come from another Dask collection."""

import itertools
import math
import sys
from collections.abc import Collection
from functools import cached_property
from typing import Any

import dask
import numpy as np

from dsparse.common.fill_values import FillValue, as_fill, refuse_fill_value
from dsparse.engine.compute import compute_nodes
from dsparse.interop.containers import contained_array
from dsparse.interop.convert import to_block
from dsparse.interop.export import gather
from dsparse.model.grid import Grid, uncut
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import estimated_part, foreign_part, new_task, part_of_unknown_size
from dsparse.model.statistics import GUESSED, Statistics
from dsparse.nodes.exchange.rechunk import with_requested_chunks
from dsparse.plan.chunks import Chunking
from dsparse.run.foreign import futures_in
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import DType, Shape
from dsparse_blocks.core.export import cast


def is_dask_array(obj: Any) -> bool:
    return "dask.array" in sys.modules and isinstance(obj, sys.modules["dask.array"].Array)


def graph_of(array: Any) -> tuple[str, dict[Any, Any]]:
    """The name of a Dask array's keys, and its optimised graph."""
    (optimised,) = dask.optimize(array)
    # Optimising drops the futures of a persisted array, and keeps only references to their keys.
    return optimised.name, dict(optimised.__dask_graph__()) | futures_in(array.__dask_graph__())


def chunk_to_block(chunk: Any, shape: Shape, dtype: DType, fill_value: FillValue = 0) -> Block:
    chunk = contained_array(chunk, dtype)
    if isinstance(node := getattr(chunk, "_node", None), Node):  # a Tensor, from the layer above
        refuse_fill_value(fill_value, "a tensor")
        (computed,) = compute_nodes([node], {"scheduler": "sync"}).results
        block = cast(gather(computed)[0], dtype)
    else:
        block = to_block(chunk, dtype, copy=False, fill_value=fill_value)
    if block.shape != shape:
        raise ValueError(f"A chunk has shape {block.shape}, but should have {shape}")
    return block


class FromDask(Node):
    op = "from dask"

    def __init__(self, array: Any, dtype: DType, chunking: Chunking, fill_value: FillValue) -> None:
        super().__init__(chunking.shape, dtype)
        # A copy, since assigning to a Dask array changes it in place.
        self.array, self.chunking, self.fill_value = array.copy(), chunking, fill_value
        self.fill = as_fill(fill_value, dtype, self.shape)

    @cached_property
    def futures(self) -> Collection[Any]:
        return list(futures_in(self.array.__dask_graph__()).values())

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        name, graph = graph_of(self.array)
        is_dense = isinstance(self.array._meta, np.ndarray)
        # For each axis, the position and length of every Dask chunk that is not empty.
        nonempty = [[(i, int(n)) for i, n in enumerate(axis) if n] for axis in self.array.chunks]
        parts, dtype, order = {}, self.dtype, tuple(range(len(self.shape)))
        for grid_cell in itertools.product(*map(enumerate, nonempty)):
            shape = tuple(size for _, (_, size) in grid_cell)
            key: Any = (name, *(position for _, (position, _) in grid_cell))
            arguments = (foreign_part(key, graph), shape, dtype, self.fill_value)
            source = new_task("from-dask", chunk_to_block, *arguments)
            parts[tuple(index for index, _ in grid_cell)] = (
                estimated_part(source, shape, order, dtype, math.prod(shape))
                if is_dense
                else part_of_unknown_size(source, shape, dtype)
            )
        cuts = tuple((0, *itertools.accumulate([n for _, n in axis] or [0])) for axis in nonempty)
        statistics = Statistics(GUESSED, has_user_cuts=is_dense).with_fill(self.fill)
        grid = Grid(self.shape, self.dtype, cuts, parts, statistics)
        return with_requested_chunks(grid, self.chunking, machine)


class FromDelayed(Node):
    op = "from delayed"

    def __init__(self, value: Any, dtype: DType, chunking: Chunking) -> None:
        super().__init__(chunking.shape, dtype)
        self.key, self.graph, self.chunking = value.key, dict(value.__dask_graph__()), chunking
        self.graph |= futures_in(self.graph)

    @cached_property
    def futures(self) -> Collection[Any]:
        return list(futures_in(self.graph).values())

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        shape, dtype, chunk = self.shape, self.dtype, foreign_part(self.key, self.graph)
        source = new_task("from-delayed", chunk_to_block, chunk, shape, dtype)
        first = (0,) * len(shape)
        parts = {} if 0 in shape else {first: part_of_unknown_size(source, shape, dtype)}
        grid = Grid(shape, dtype, uncut(shape), parts, Statistics(GUESSED))
        return with_requested_chunks(grid, self.chunking, machine)
