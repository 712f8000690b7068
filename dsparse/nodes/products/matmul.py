"""The node of a product, which is cut into a grid of rows, columns and inner spans, or fetches."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from dsparse.common.arguments import within_limits
from dsparse.model.grid import Grid, derived
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.nodes.products.costs import block_seconds
from dsparse.nodes.products.fetch import FETCH, Fetch, may_fetch
from dsparse.nodes.products.job import ProductJob, are_transposes
from dsparse.nodes.products.pruning import NOTHING, best_of_rows
from dsparse.nodes.products.tasks import multiply_tiles, product_parts
from dsparse.plan.choose import all_zeros, choose_cuts
from dsparse.plan.costs import Split
from dsparse.plan.probe import can_probe, min_entries
from dsparse_blocks.arrays.pruning import Pruning
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import DType, Shape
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
    """A mask is boolean and has the result's shape. Vector sides allow no mask or pruning."""

    op = "matmul"
    plan_fields = ("split", "pruning")

    def __init__(
        self,
        a: Node,
        b: Node,
        dtype: DType,
        split: str,
        mask: Node | None = None,
        pruning: Pruning | None = None,
    ) -> None:
        super().__init__(result_shape(a.shape, b.shape), dtype, a, b, *([mask] if mask else []))
        self.split, self.pruning = split, pruning
        self.work_and_entries: tuple[float, float] | None = None  # cached by chain reordering

    def seconds(self, *blocks: Block) -> float:
        is_plain = self.split == "auto" and blocks[0].ndim <= 2 and blocks[1].ndim <= 2
        if not is_plain or self.pruning == NOTHING:
            return math.inf
        return block_seconds(blocks[0], blocks[1], self.dtype)

    def run(self, *blocks: Block) -> Block:
        a, b, mask = blocks[0], blocks[1], blocks[2] if blocks[2:] else None
        is_gram = mask is None and self.pruning is None and are_transposes(a, b)
        return multiply_tiles(None if is_gram else a, b, mask, self.pruning, self.dtype)

    def stores_fill(self, *inputs: Grid) -> bool:
        a, b, *masks = inputs
        if self.pruning in (None, NOTHING) or (masks and not masks[0].statistics.has_fill):
            return False
        return a.has_unstored_fill or b.has_unstored_fill

    def fill_axes(self, *inputs: set[int]) -> set[int]:
        return set(range(len(self.shape)))

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        a, b = inputs[:2]
        if not all(grid.parts for grid in inputs) or self.pruning == NOTHING:
            split = SPLITS[0] if self.split == "auto" else self.split
            return all_zeros(self.shape, self.dtype, split)
        is_auto = self.split == "auto"
        product = ProductJob(inputs, self.shape, self.dtype, self.pruning, is_auto, machine)
        job, split, fetch = product.job, self.split, None
        if may_fetch(product, self.split, machine):
            fetch = Fetch(product, machine)
            sides = product.rows, product.columns
            more = {_PANELS: Split(sides, sides), FETCH: fetch.split}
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
            is_known = is_known and not product.is_filtered
            return min_entries(a, b) * self.dtype.itemsize if is_known else 0

        statistics = derived(
            inputs,
            basis="at most" if product.kept < product.entries else product.estimate.basis,
            expected_row_length=max(product.kept / max(product.occupied_rows, 1), 1),
            min_bytes=min_bytes,
            mesh_dimension=None if product.is_filtered else product.estimate.mesh_dimension,
            has_fill=not product.is_filtered and (a.statistics.has_fill or b.statistics.has_fill),
            has_user_cuts=bool(product.job.fixed),
        )
        return Grid(self.shape, self.dtype, result_cuts, parts, statistics, choice=choice)
