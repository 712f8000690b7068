"""The node of a product, which is cut into a grid of rows, columns and inner spans, or fetches."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from dsparse.common.arguments import within_limits
from dsparse.model.grid import Cuts, Grid, Index, all_cells, cell_shape, derived, uncut
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import Part, estimated_part, new_task, zero_part
from dsparse.nodes.products.costs import block_seconds
from dsparse.nodes.products.fetch import FETCH, Fetch, may_fetch
from dsparse.nodes.products.job import ProductJob, are_transposes, has_other_fill
from dsparse.nodes.products.pruning import NOTHING, best_of_rows
from dsparse.nodes.products.tasks import multiply_tiles, product_parts
from dsparse.nodes.products.whole import product_shares_itself
from dsparse.plan.choose import all_zeros, choose_cuts
from dsparse.plan.costs import Split
from dsparse.plan.probe import can_probe, min_entries
from dsparse_blocks.arrays.pruning import Pruning
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import DType, Shape
from dsparse_blocks.core.semiring import PLUS_TIMES, Semiring
from dsparse_blocks.products.matmul import product_shape

SPLITS = ("rows", "columns", "inner", "grid", FETCH)
_PANELS = "grid with whole sums"  # for a B that is a few times too large: its stripes are joined


@lru_cache(maxsize=1024)
def result_shape(a: Shape, b: Shape) -> Shape:
    def mismatch(cause: str) -> ValueError:
        return ValueError(f"Cannot multiply a of shape {a} by b of shape {b}: {cause}")

    if not a or not b:
        raise mismatch("each needs at least one axis")
    if a[-1] != b[-min(len(b), 2)]:
        raise mismatch(f"the inner sizes {a[-1]} and {b[-min(len(b), 2)]} differ")
    if any(x != y and 1 not in (x, y) for x, y in zip(a[:-2][::-1], b[:-2][::-1], strict=False)):
        raise mismatch(f"the batch axes {a[:-2]} and {b[:-2]} do not broadcast")
    return within_limits(product_shape(a, b))


class Matmul(Node):
    """A mask has the result's shape. It keeps the cells where it is not zero, or else the others.

    Vector sides allow no mask or pruning, and only plus_times allows pruning.
    """

    op = "matmul"
    plan_fields = ("split", "pruning", "semiring", "is_complement")

    def __init__(
        self,
        a: Node,
        b: Node,
        dtype: DType,
        split: str,
        mask: Node | None = None,
        pruning: Pruning | None = None,
        semiring: Semiring = PLUS_TIMES,
        is_complement: bool = False,
    ) -> None:
        super().__init__(result_shape(a.shape, b.shape), dtype, a, b, *([mask] if mask else []))
        self.split, self.pruning = split, pruning
        self.semiring, self.is_complement = semiring, is_complement
        self.work_and_entries: tuple[float, float] | None = None  # cached by chain reordering

    @property
    def is_ordinary(self) -> bool:
        """Whether it is just a @ b, which rewrites may regroup or mask."""
        return (self.split, self.pruning, self.semiring.ring, len(self.inputs)) == (
            "auto",
            None,
            (),
            2,
        )

    @property
    def fill_remedy(self) -> str:
        return self.semiring.remedy if self.semiring.ring else ""

    def seconds(self, *blocks: Block) -> float:
        is_plain = self.split == "auto" and blocks[0].ndim <= 2 and blocks[1].ndim <= 2
        if not is_plain or self.pruning == NOTHING:
            return math.inf
        return block_seconds(blocks[0], blocks[1], self.dtype, self.semiring)

    def shares_itself(self, *blocks: Block) -> bool:
        if self.split != "auto" or self.pruning or self.is_complement:
            return False
        a, b, mask = blocks[0], blocks[1], blocks[2] if blocks[2:] else None
        return product_shares_itself(a, b, mask, self.dtype, self.semiring)

    def run(self, *blocks: Block) -> Block:
        a, b, mask = blocks[0], blocks[1], blocks[2] if blocks[2:] else None
        left = None if are_transposes(a, b) and self.is_ordinary else a
        return multiply_tiles(
            left, b, mask, self.pruning, self.dtype, self.semiring, self.is_complement
        )

    def stores_fill(self, *inputs: Grid) -> bool:
        a, b, *masks = inputs
        if self.semiring.ring:
            return has_other_fill(a, self.semiring) or has_other_fill(b, self.semiring)
        is_sparse_mask = masks and masks[0].statistics.has_fill == self.is_complement
        if self.pruning in (None, NOTHING) or is_sparse_mask:
            return False
        return a.has_unstored_fill or b.has_unstored_fill

    def fill_axes(self, *inputs: set[int]) -> set[int]:
        return set() if self.semiring.ring else set(range(len(self.shape)))

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        semiring, sides, masks = self.semiring, inputs[:2], inputs[2:]
        if semiring.zero is not None:
            sides = tuple(map(_with_a_part, sides))
        if self.is_complement and not masks[0].parts:
            masks = ()
        (a, b), inputs = sides, (*sides, *masks)
        if not all(grid.parts for grid in inputs) or self.pruning == NOTHING:
            grid = all_zeros(
                self.shape, self.dtype, SPLITS[0] if self.split == "auto" else self.split
            )
            statistics = grid.statistics.with_fill(semiring.fill(0))
            return replace(grid, parts=self._completed({}, grid.cuts), statistics=statistics)
        is_auto = self.split == "auto"
        product = ProductJob(
            inputs,
            self.shape,
            self.dtype,
            self.pruning,
            is_auto,
            machine,
            semiring,
            self.is_complement,
        )
        job, split, fetch = product.job, self.split, None
        if may_fetch(product, self.split, machine):
            fetch = Fetch(product, machine)
            axes = product.rows, product.columns
            more = {_PANELS: Split(axes, axes), FETCH: fetch.split}
            job = replace(job, splits=job.splits | more)
        elif split == FETCH:
            split = "rows"
        cuts, choice = choose_cuts(job, split, machine)
        choice = replace(choice, split="grid") if choice.split == _PANELS else choice
        if fetch and choice.split == FETCH:
            parts = fetch.parts(cuts)
        else:
            parts = product_parts(product, cuts, choice.runs_anywhere, machine)
        parts, result_cuts = best_of_rows(parts, cuts[:-1], self.dtype, self.pruning, machine)

        def min_bytes() -> float:
            is_known = all(can_probe(x) and np.can_cast(x.dtype, self.dtype) for x in inputs)
            is_known = is_known and not (product.is_filtered or semiring.ring)
            return min_entries(a, b) * self.dtype.itemsize if is_known else 0

        has_fill = a.statistics.has_fill or b.statistics.has_fill
        statistics = derived(
            inputs,
            basis="at most" if product.kept < product.entries else product.estimate.basis,
            expected_row_length=max(product.kept / max(product.occupied_rows, 1), 1),
            min_bytes=min_bytes,
            mesh_dimension=None if product.is_filtered else product.estimate.mesh_dimension,
            has_fill=has_fill and not (product.is_filtered or semiring.ring),
            has_user_cuts=bool(product.job.fixed),
        ).with_fill(semiring.fill(0))
        parts = self._completed(parts, result_cuts)
        return Grid(self.shape, self.dtype, result_cuts, parts, statistics, choice=choice)

    def _completed(self, parts: dict[Index, Part], cuts: Cuts) -> dict[Index, Part]:
        """A grid cell with no part would hold the number 0, and not the semiring's zero."""
        if self.semiring.zero is None or 0 in self.shape:
            return parts

        def empty(shape: Shape) -> Part:
            source = new_task("matmul", Semiring.empty, self.semiring, shape, self.dtype)
            return estimated_part(source, shape, tuple(range(len(shape))), self.dtype, 0)

        cells = all_cells(cuts)
        return {cell: parts.get(cell) or empty(cell_shape(cuts, cell)) for cell in cells}


def _with_a_part(grid: Grid) -> Grid:
    """A side of all zeros still contributes, where the semiring's zero is another number."""
    if grid.parts or 0 in grid.shape:
        return grid
    parts = {(0,) * len(grid.shape): zero_part(grid.shape, grid.dtype)}
    return Grid(grid.shape, grid.dtype, uncut(grid.shape), parts)
