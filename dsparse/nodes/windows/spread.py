"""The node that puts zeros between cells, as a strided transposed convolution needs."""

from dsparse.common.arguments import within_limits
from dsparse.model.grid import Grid, cell_shape, derived
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import Part, new_task
from dsparse_blocks.arrays.indexing import spread
from dsparse_blocks.core.dtypes import Shape


class Spread(Node):
    """Cell i moves to i * steps, and zeros come between."""

    op = "spread"
    plan_fields = ("steps",)

    def __init__(self, source: Node, steps: Shape) -> None:
        shape = tuple(size * step for size, step in zip(source.shape, steps, strict=True))
        super().__init__(within_limits(shape), source.dtype, source)
        self.steps = steps

    def stores_fill(self, *inputs: Grid) -> bool:
        return inputs[0].has_unstored_fill

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (grid,), parts = inputs, {}
        cuts = tuple(tuple(cut * n for cut in grid.cuts[axis]) for axis, n in enumerate(self.steps))
        for index, part in grid.parts.items():
            source = new_task("spread", spread, part, self.steps, is_fusible=True)
            shape = cell_shape(cuts, index)
            spans = zip(part.occupied(), self.steps, strict=True)
            bounds = tuple((low * n, high * n) for (low, high), n in spans)
            parts[index] = Part(source, shape, part.order, part.entries, part.nbytes, bounds)
        statistics = derived(
            inputs, basis=grid.statistics.basis, expected_row_length=grid.row_length, has_fill=False
        )
        return Grid(self.shape, self.dtype, cuts, parts, statistics)
