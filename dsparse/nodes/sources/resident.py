"""Tensors whose blocks exist, in this process or on a cluster, and how they come to."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dask.task_spec import DataNode

from dsparse.plan.ask import ask
from dsparse.plan.chunks import Chunking, parse_chunks
from dsparse.plan.execute import (
    Options,
    evaluate,
    require_cluster_room,
    require_room,
    scheduler_for,
    submit,
)
from dsparse.plan.graph import build_graph, is_future
from dsparse.plan.grid import Grid, Index, cell_box, cell_shape
from dsparse.plan.machine import Machine, client_of, current_machine
from dsparse.plan.node import Node
from dsparse.plan.part import Key, Part, Source, of_unknown_size, shapeless, summarised
from dsparse.plan.tiles import are_too_fine
from dsparse_blocks.block import Block, Order, inverse
from dsparse_blocks.crop import crops_as_view, split
from dsparse_blocks.dtypes import Shape
from dsparse_blocks.formats import settle
from dsparse_blocks.survey import summarize


class InMemory(Node):
    op = "in memory"
    is_resident = True

    def __init__(self, grid: Grid) -> None:
        super().__init__(grid.shape, grid.dtype)
        self.grid = grid
        grid.take_hints_from(())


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
        # Automatic cuts bind nobody: an operation may cut the one block as suits it.
        return replace(Grid.of_blocks(shape, dtype, cuts, pieces), whole=whole.largest)
    return Grid.of_blocks(shape, dtype, cuts, {i: settle(piece) for i, piece in pieces.items()})


def hold(block: Block, chunking: Chunking) -> Node:
    return InMemory(_cut_block(block, chunking, current_machine()))


class Frame:
    """A grid less its parts: enough to make it again from the values of its keys."""

    def __init__(self, grid: Grid) -> None:
        self.shape, self.dtype, self.cuts = grid.shape, grid.dtype, grid.cuts
        self.fine_cuts, self.spots = grid.fine_cuts, grid.spots
        self.cells = [(index, part.source.key, part.axes) for index, part in grid.parts.items()]

    def of_blocks(self, blocks: Sequence[Block]) -> Node:
        """From the values of the keys, in order."""
        viewed = {
            index: block if axes is None else block.transpose(axes)
            for (index, _, axes), block in zip(self.cells, blocks, strict=True)
        }
        grid = Grid.of_blocks(self.shape, self.dtype, self.cuts, viewed)
        return InMemory(replace(grid, fine_cuts=self.fine_cuts, spots=self.spots))

    def of_graph(self, graph: Mapping[Any, Any], rename: Mapping[str, str] | None) -> Node:
        """From what Dask hands back: blocks, futures, or tasks that it has rewritten."""
        keys = [((rename or {}).get(key[0], key[0]), key[1]) for _, key, _ in self.cells]
        values = [graph[key] for key in keys]
        values = [value.value if isinstance(value, DataNode) else value for value in values]
        if all(isinstance(value, Block) for value in values):
            return self.of_blocks(values)
        if all(map(is_future, values)):
            return OnWorkers(self, values)
        return Rewritten(self, keys, graph)

    def source_shape(self, index: Index, axes: Order | None) -> Shape:
        shape = cell_shape(self.cuts, index)
        return shape if axes is None else tuple(shape[axis] for axis in inverse(axes))


def _viewed(part: Part, axes: Order | None) -> Part:
    return part if axes is None else part.transpose(axes)


class OnWorkers(Node):
    op = "persisted"
    is_resident = True

    def __init__(self, frame: Frame, futures: Sequence[Any]) -> None:
        super().__init__(frame.shape, frame.dtype)
        self._frame, self._futures = frame, futures

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        frame, parts = self._frame, {}
        for future in (own for own in self._futures if own.client is None):  # it was pickled
            future.bind_client(sys.modules["distributed"].get_client())
        unknown = [shapeless(Source(own.key, future=own)) for own in self._futures]
        summaries = ask(unknown, summarize, [()] * len(unknown))
        for (index, _, axes), part, summary in zip(frame.cells, unknown, summaries, strict=True):
            if summary.nnz or summary.entries:
                known = summarised(part.source, frame.source_shape(index, axes), summary)
                parts[index] = _viewed(known, axes)
        return Grid(
            self.shape, self.dtype, frame.cuts, parts, fine_cuts=frame.fine_cuts, spots=frame.spots
        )


class Rewritten(Node):
    """What `dask.optimize` and the like give back. Nothing is known of its blocks."""

    op = "graph"

    def __init__(self, frame: Frame, keys: Sequence[Key], graph: Mapping[Any, Any]) -> None:
        super().__init__(frame.shape, frame.dtype)
        parts = {}
        for (index, _, axes), key in zip(frame.cells, keys, strict=True):
            shape = frame.source_shape(index, axes)
            parts[index] = _viewed(
                of_unknown_size(Source(key, graph=graph), shape, frame.dtype), axes
            )
        self.grid = Grid(
            self.shape, self.dtype, frame.cuts, parts, basis="a guess", fine_cuts=frame.fine_cuts
        )


def compute_nodes(nodes: Sequence[Node], options: Options) -> list[Node]:
    """The same tensors with their blocks in this process. Work that they share is done once."""
    grids = [node.plan(options) for node in nodes]
    require_room(grids, options)
    blocks = iter(evaluate([part for grid in grids for part in grid.parts.values()], options))
    computed: list[Node] = []
    for grid in grids:
        own = {index: next(blocks) for index in grid.parts}
        made = Grid.of_blocks(grid.shape, grid.dtype, grid.cuts, own)
        made = replace(made, whole=grid.whole, fine_cuts=grid.fine_cuts, spots=grid.spots)
        computed.append(InMemory(made))
    return computed


def persist_node(node: Node, options: Options) -> Node:
    """The same tensor with its blocks where they were computed. Waits for their real counts."""
    grid = node.plan(options)
    parts = list(grid.parts.values())
    scheduler = scheduler_for(parts, options)
    if client_of(scheduler) is None or not parts:
        return compute_nodes([node], options)[0]
    require_cluster_room(grid, client_of(scheduler))
    keys = [part.source.key for part in parts]
    futures = submit(scheduler, build_graph(parts), keys, {**options, "sync": False})
    for future in futures:
        if future.exception() is not None or future.cancelled():
            future.result()  # raises the cause
    persisted = OnWorkers(Frame(grid), futures)
    persisted.plan_for(node.simplest().machine or current_machine(options))
    return persisted
