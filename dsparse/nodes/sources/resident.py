"""Nodes whose blocks already exist, in this process or on a cluster."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dask.task_spec import DataNode

from dsparse.model.grid import Grid, Index, cell_box, cell_shape, measured
from dsparse.model.machine import Machine, current_machine
from dsparse.model.node import Node
from dsparse.model.part import Key, Part, Source, opaque_part, part_of_unknown_size, summarized_part
from dsparse.model.statistics import Statistics
from dsparse.plan.chunks import Chunking, parse_chunks
from dsparse.plan.tiles import are_too_fine
from dsparse.run.graph import is_future
from dsparse.run.query import query_blocks
from dsparse_blocks.core.block import Block, Order, inverse
from dsparse_blocks.core.crop import crops_as_view, split
from dsparse_blocks.core.dtypes import Shape
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.survey import summarize


class InMemory(Node):
    op = "in memory"
    is_resident = True

    def __init__(self, grid: Grid) -> None:
        super().__init__(grid.shape, grid.dtype)
        self.grid = grid


def _cut_block(block: Block, chunking: Chunking, machine: Machine) -> Grid:
    shape, dtype = block.shape, block.dtype
    whole = Grid.of_block(block)
    cuts = chunking.cuts(block.nbytes, block.order, lambda: whole.sample, machine)
    if cuts == whole.cuts:
        return whole
    if not chunking.is_automatic and are_too_fine(whole, cuts):
        automatic = _cut_block(block, parse_chunks("auto", shape), machine)
        return replace(automatic, fine_cuts=cuts)
    pieces = dict(split(block, cuts))
    if chunking.is_automatic and all(crops_as_view(block, cell_box(cuts, i)) for i in pieces):
        # Keep the whole block: with automatic chunks, an operation may re-slice it for free.
        return replace(Grid.of_blocks(shape, dtype, cuts, pieces), whole=whole.largest)
    return Grid.of_blocks(shape, dtype, cuts, {i: reformat(piece) for i, piece in pieces.items()})


def in_memory_node(block: Block, chunking: Chunking) -> Node:
    return InMemory(_cut_block(block, chunking, current_machine()))


class GridTemplate:
    """A grid without its parts: enough to rebuild it from the computed values of its keys."""

    def __init__(self, grid: Grid) -> None:
        self.shape, self.dtype, self.cuts = grid.shape, grid.dtype, grid.cuts
        self.fine_cuts, self.site_boxes = grid.fine_cuts, grid.statistics.site_boxes
        self.cells = [(index, part.source.key, part.axes) for index, part in grid.parts.items()]

    def of_blocks(self, blocks: Sequence[Block]) -> Node:
        """A node of the computed blocks, which are in the order of the keys."""
        viewed = {
            index: block if axes is None else block.transpose(axes)
            for (index, _, axes), block in zip(self.cells, blocks, strict=True)
        }
        grid = Grid.of_blocks(self.shape, self.dtype, self.cuts, viewed, site_boxes=self.site_boxes)
        return InMemory(replace(grid, fine_cuts=self.fine_cuts))

    def of_graph(self, graph: Mapping[Any, Any], rename: Mapping[str, str] | None) -> Node:
        """A node of what Dask returns: blocks, futures, or tasks that it has rewritten."""
        keys = [((rename or {}).get(key[0], key[0]), key[1]) for _, key, _ in self.cells]
        values = [graph[key] for key in keys]
        values = [value.value if isinstance(value, DataNode) else value for value in values]
        if all(isinstance(value, Block) for value in values):
            return self.of_blocks(values)
        if all(map(is_future, values)):
            return OnWorkers(self, values)
        return FromGraph(self, keys, graph)

    def grid(self, parts: dict[Index, Part], statistics: Statistics) -> Grid:
        return Grid(self.shape, self.dtype, self.cuts, parts, statistics, fine_cuts=self.fine_cuts)

    def source_shape(self, index: Index, axes: Order | None) -> Shape:
        shape = cell_shape(self.cuts, index)
        return shape if axes is None else tuple(shape[axis] for axis in inverse(axes))


def _viewed(part: Part, axes: Order | None) -> Part:
    return part if axes is None else part.transpose(axes)


class OnWorkers(Node):
    op = "persisted"
    is_resident = True

    def __init__(self, template: GridTemplate, futures: Sequence[Any]) -> None:
        super().__init__(template.shape, template.dtype)
        self._template, self._futures = template, futures

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        template, parts = self._template, {}
        for future in self._futures:
            if future.client is None:  # it was pickled
                future.bind_client(sys.modules["distributed"].get_client())
        unknown = [opaque_part(Source(future.key, future=future)) for future in self._futures]
        summaries = query_blocks(unknown, summarize, [()] * len(unknown))
        for (index, _, axes), part, summary in zip(template.cells, unknown, summaries, strict=True):
            if summary.nnz or summary.entries:
                known = summarized_part(part.source, template.source_shape(index, axes), summary)
                parts[index] = _viewed(known, axes)
        return template.grid(parts, measured(parts, site_boxes=template.site_boxes))


class FromGraph(Node):
    """The result of `dask.optimize` and the like. Nothing is known of its blocks."""

    op = "graph"

    def __init__(
        self, template: GridTemplate, keys: Sequence[Key], graph: Mapping[Any, Any]
    ) -> None:
        super().__init__(template.shape, template.dtype)
        parts = {}
        for (index, _, axes), key in zip(template.cells, keys, strict=True):
            source, shape = Source(key, graph=graph), template.source_shape(index, axes)
            parts[index] = _viewed(part_of_unknown_size(source, shape, template.dtype), axes)
        self.grid = template.grid(parts, Statistics("a guess"))
