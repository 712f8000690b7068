"""Nodes whose blocks already exist, in this process or on a cluster."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from dask.task_spec import DataNode

from dsparse.model.grid import Cuts, Grid, Index, cell_box, cell_shape, count_cells, measured, uncut
from dsparse.model.machine import BLOCKS_PER_PIECE, Machine, current_machine
from dsparse.model.node import Node
from dsparse.model.part import (
    Key,
    Part,
    Source,
    fresh_name,
    in_memory_part,
    opaque_part,
    summarized_part,
)
from dsparse.model.statistics import SiteBoxes, Statistics
from dsparse.plan.chunks import Chunking, Chunks, parse_chunks
from dsparse.plan.tiles import are_too_fine
from dsparse.run.foreign import bound, futures_in, is_future
from dsparse.run.query import query_blocks
from dsparse_blocks.core.block import Block, Order, inverse
from dsparse_blocks.core.crop import crops_as_view, split
from dsparse_blocks.core.dtypes import DType, Shape
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.survey import summarize

# No machine's automatic chunks cut a block of which a piece of this size holds several.
_TINY_PIECE = 8 << 20


class InMemory(Node):
    """Blocks in this process. Small work reads them as they are, so the grid is made on demand."""

    op = "in memory"
    is_resident = True
    is_variable = False  # see `Source`
    whole: Block | None = None  # all the values as one block, of which `blocks` are views
    fine_cuts: Cuts | None = None  # see `Grid`
    site_boxes: SiteBoxes | None = None  # see `Statistics`

    def __init__(
        self, shape: Shape, dtype: DType, cuts: Cuts, blocks: dict[Index, Block], **fields: Any
    ) -> None:
        super().__init__(shape, dtype)
        self.cuts, self.blocks, self.local_bytes = cuts, {}, 0
        for index, block in blocks.items():
            if not block.is_zero:
                self.blocks[index] = block
                self.local_bytes += block.nbytes
            if block.shape == shape:
                self.whole = block
        if fields:
            vars(self).update(fields)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"name": self.name}

    @staticmethod
    def of_block(block: Block) -> "InMemory":
        return InMemory(block.shape, block.dtype, uncut(block.shape), {(0,) * block.ndim: block})

    @cached_property
    def name(self) -> str:
        """Of the blocks' keys."""
        return fresh_name()

    @cached_property
    def grid(self) -> Grid:  # type: ignore[override]
        def part(number: int, block: Block) -> Part:
            return in_memory_part(block, (self.name, number), self.is_variable)

        parts = {index: part(n, block) for n, (index, block) in enumerate(self.blocks.items())}
        whole = part(-1, self.whole) if self.whole and count_cells(self.cuts) > 1 else None
        statistics = measured(parts, site_boxes=self.site_boxes)
        return Grid(
            self.shape, self.dtype, self.cuts, parts, statistics, whole, None, self.fine_cuts
        )

    def seconds(self, *blocks: Block) -> float:
        """A result with no plan is one block, and keeps no chunks or statistics."""
        return math.inf if self.whole is None or self.fine_cuts or self.site_boxes else 0

    def run(self, *blocks: Block) -> Block:
        assert self.whole is not None
        return self.whole


def in_memory_node(block: Block, chunks: Chunks | Chunking) -> InMemory:
    """The block, cut into `chunks`."""
    single, shape, dtype = InMemory.of_block(block), block.shape, block.dtype
    is_tiny = single.local_bytes * BLOCKS_PER_PIECE <= _TINY_PIECE and not single.task_memory
    if is_tiny and type(chunks) is str and chunks == "auto":  # as a loop's vectors are
        return single
    chunking = chunks if isinstance(chunks, Chunking) else parse_chunks(chunks, shape)
    cuts = chunking.cuts(block.nbytes, block.order, lambda: single.grid.sample, current_machine())
    if cuts == single.cuts:
        return single
    if not chunking.is_automatic and are_too_fine(single.grid, cuts):
        automatic = in_memory_node(block, "auto")
        automatic.fine_cuts = cuts
        return automatic
    pieces = dict(split(block, cuts))
    if chunking.is_automatic and all(crops_as_view(block, cell_box(cuts, i)) for i in pieces):
        # Keep the whole block: with automatic chunks, an operation may re-slice it for free.
        return InMemory(shape, dtype, cuts, pieces, whole=block)
    return InMemory(shape, dtype, cuts, {i: reformat(piece) for i, piece in pieces.items()})


class GridTemplate:
    """A grid without its parts: enough to rebuild it from the computed values of its keys."""

    def __init__(self, grid: Grid) -> None:
        self.shape, self.dtype, self.cuts = grid.shape, grid.dtype, grid.cuts
        self.fine_cuts, self.site_boxes = grid.fine_cuts, grid.statistics.site_boxes
        self.cells = [(index, part.source.key, part.axes) for index, part in grid.parts.items()]
        self._fill = grid.statistics.has_fill, grid.statistics.nonfinite_fill
        self._estimates = [
            (x.shape, x.order, x.entries, x.nbytes, x.bounds) for x in grid.parts.values()
        ]

    def of_blocks(self, blocks: Sequence[Block]) -> InMemory:
        """A node of the computed blocks, which are in the order of the keys."""
        viewed = {
            index: block if axes is None else block.transpose(axes)
            for (index, _, axes), block in zip(self.cells, blocks, strict=True)
        }
        known = {"fine_cuts": self.fine_cuts, "site_boxes": self.site_boxes}
        return InMemory(self.shape, self.dtype, self.cuts, viewed, **known)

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

    def estimated_grid(self, sources: Sequence[Source]) -> Grid:
        """Of blocks that are known only by the estimates of the plan that made them."""
        cells = zip(self.cells, sources, self._estimates, strict=True)
        parts = {i: Part(source, *known, axes=axes) for (i, _, axes), source, known in cells}
        has_fill, fill = self._fill
        return self.grid(parts, Statistics("at most", has_fill=has_fill, nonfinite_fill=fill))

    def source_shape(self, index: Index, axes: Order | None) -> Shape:
        shape = cell_shape(self.cuts, index)
        return shape if axes is None else tuple(shape[axis] for axis in inverse(axes))


def _viewed(part: Part, axes: Order | None) -> Part:
    return part if axes is None else part.transpose(axes)


class OnWorkers(Node):
    op = "persisted"
    is_resident = True
    _counted: Grid | None = None  # the same for every machine

    def __init__(self, template: GridTemplate, futures: Sequence[Any]) -> None:
        super().__init__(template.shape, template.dtype)
        self.template, self._futures = template, futures

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_counted": None}

    @property
    def futures(self) -> Collection[Any]:
        return self._futures

    def sources(self) -> list[Source]:
        return [Source(future.key, future=bound(future)) for future in self._futures]

    def without_queries(self) -> Node:
        template, keys = self.template, [future.key for future in self._futures]
        if self._counted is not None:
            template = GridTemplate(self._counted)
            keys = [key for _, key, _ in template.cells]
        node = FromGraph(template, keys, {future.key: future for future in self._futures})
        node.is_finite = bool(self.is_finite) or self.dtype.kind not in "fc"
        return node

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        self._counted = self._counted or self._count()
        return self._counted

    def _count(self) -> Grid:
        template, parts = self.template, {}
        unknown = list(map(opaque_part, self.sources()))
        summaries = query_blocks(unknown, summarize, [()] * len(unknown))
        for (index, _, axes), part, summary in zip(template.cells, unknown, summaries, strict=True):
            if summary.nnz or summary.entries:
                known = summarized_part(part.source, template.source_shape(index, axes), summary)
                parts[index] = _viewed(known, axes)
        return template.grid(parts, measured(parts, site_boxes=template.site_boxes))


class Uncounted(Node):
    """Persisted blocks that later plans know only by the estimates of the plan that made them."""

    op = "persisted"
    is_resident = True

    def __init__(self, persisted: OnWorkers) -> None:
        super().__init__(persisted.shape, persisted.dtype)
        self._persisted = persisted

    @property
    def futures(self) -> Collection[Any]:
        return self._persisted.futures

    def counted(self) -> Node:
        return self._persisted

    def without_queries(self) -> Node:
        return self._persisted.without_queries()

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        return self._persisted.template.estimated_grid(self._persisted.sources())


class FromGraph(Node):
    """Blocks that a graph will give, as after `dask.optimize`. A plan cannot look at them."""

    op = "graph"

    def __init__(
        self, template: GridTemplate, keys: Sequence[Key], graph: Mapping[Any, Any]
    ) -> None:
        super().__init__(template.shape, template.dtype)
        self._futures = futures_in(graph)
        self.grid = template.estimated_grid([Source(key, graph=graph) for key in keys])

    @property
    def futures(self) -> Collection[Any]:
        return self._futures.values()
