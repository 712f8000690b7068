"""The node that applies a user's function to the non-zeros."""

import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dsparse.model.grid import Grid, derived_like
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import estimated_part, new_task
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.cells import Cells
from dsparse_blocks.core.dtypes import INT64, DType, Shape
from dsparse_blocks.core.export import entries
from dsparse_blocks.core.fills import materialize_fill
from dsparse_blocks.core.rows import compress


@dataclass(frozen=True)
class UserFunction:
    """A user's function among a task's arguments. A random identity keeps task keys distinct."""

    function: Callable[..., Any] = field(repr=False)
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)


def _map_entries(block: Block, f: UserFunction, origin: Shape, dtype: DType) -> Block:
    block = compress(materialize_fill(block))
    coords, values = entries(block)
    if not len(values):
        return Block.empty(block.shape, dtype)
    shifted = [np.add(ids, first, dtype=INT64) for ids, first in zip(coords, origin, strict=True)]
    argument = values.copy()
    result = np.asarray(f(argument, *shifted))
    if result.shape not in (values.shape, ()) or result.dtype.kind not in "biufc":
        raise ValueError(
            f"f must give a number for each of {len(values)} entries, but gave {result.dtype} of "
            f"shape {result.shape}"
        )
    # Copied, since `f` may return an array that it keeps and later changes.
    return Cells(block).filled(result.astype(dtype, copy=result is not argument), None)


class MapEntries(Node):
    op = "map_entries"

    def __init__(self, source: Node, f: UserFunction, dtype: DType) -> None:
        super().__init__(source.shape, dtype, source)
        self.f = f
        self.origin = (0,) * len(source.shape)  # the coordinates that `f` gets for the first cell

    def stores_fill(self, *inputs: Grid) -> bool:
        return inputs[0].has_unstored_fill

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (grid,), parts = inputs, {}
        for (index, part), box in zip(grid.parts.items(), grid.boxes.tolist(), strict=True):
            origin = tuple(first + span[0] for first, span in zip(self.origin, box, strict=True))
            arguments = (part, self.f, origin, self.dtype)
            source = new_task(self.op, _map_entries, *arguments, is_fusible=True)
            entries = math.prod(part.shape) if grid.has_unstored_fill else part.entries
            estimates = (entries, part.bounds, entries * INT64.itemsize * (len(box) + 2))
            parts[index] = estimated_part(source, part.shape, part.order, self.dtype, *estimates)
        statistics = derived_like(grid, parts, inputs, has_fill=False)
        return Grid(self.shape, self.dtype, grid.cuts, parts, statistics, fine_cuts=grid.fine_cuts)
