"""A product as a job for the planner: its estimates, its costs and the splits that it allows."""

import math
from collections.abc import Sequence

import numpy as np

from dsparse.model.grid import Grid
from dsparse.model.machine import Machine
from dsparse.model.part import Part, bytes_for
from dsparse.nodes.products.costs import (
    GRAM_PRODUCT,
    ROW_VISIT,
    WRITE_BYTE,
    blas_seconds,
    kernel_seconds,
    undivided_seconds,
    visit_seconds,
)
from dsparse.nodes.products.pruning import kept_entries
from dsparse.plan.costs import PASS_BYTE, SORT_ENTRY, TRANSPOSE_BYTE, Job, Operand, Split
from dsparse.plan.estimate import ProductEstimate, is_dense
from dsparse_blocks.arrays.pruning import Pruning
from dsparse_blocks.core.block import BUFFERS, Block, Order
from dsparse_blocks.core.dtypes import DType, Shape
from dsparse_blocks.core.semiring import PLUS_TIMES, Semiring
from dsparse_blocks.products.gram import gram_pays
from dsparse_blocks.products.matmul import blas_pays
from dsparse_blocks.products.sparse import goes_by_columns

# A threshold is guessed to keep this share of a product, or as much as its operands hold.
_THRESHOLD_SHARE = 0.01
_COPIES_IN_TASK = 2  # of its result's entries, counting the rows that give them


def _is_gram(a: Grid, b: Grid) -> bool:
    """Whether one matrix is the other's transpose. Decided here for all tasks and kernels."""
    a, b = a.joined, b.joined
    if len(a.shape) != 2 or a.cuts != b.cuts[::-1] or len(a.parts) != len(b.parts):
        return False
    return all(
        _are_transposed_parts(part, b.parts.get(index[::-1])) for index, part in a.parts.items()
    )


def _are_transposed_parts(a: Part, b: Part | None) -> bool:
    if b is None or a.source.key == b.source.key:
        return b is not None and a.axes != b.axes
    return bool((x := a.block) and (y := b.block) and are_transposes(x, y))


def are_transposes(a: Block, b: Block) -> bool:
    """Whether two blocks are one matrix's buffers, stored the two ways round."""
    is_shared = a.values is b.values and all(getattr(a, x) is getattr(b, x) for x in BUFFERS)
    return is_shared and a.fill is None and a.ndim == b.ndim == 2 and a.order != b.order


def has_other_fill(grid: Grid, semiring: Semiring) -> bool:
    """Whether many unstored cells are likely to hold something else than the semiring's zero."""
    if semiring.zero is not None and len(grid.parts) < grid.cells:
        return True
    if grid.largest is None or is_dense(grid):
        return False
    if (block := grid.largest.example) is not None:
        return block.format != "dense" and not semiring.is_fill_of(block)
    if fill := grid.statistics.nonfinite_fill:
        return semiring.zero is None or np.sign(fill) != np.sign(semiring.zero)
    return grid.statistics.has_fill == (semiring.zero is None)


class ProductJob:
    """A product's estimates and its `Job`. `inputs` are the two sides, and perhaps a mask."""

    def __init__(
        self,
        inputs: Sequence[Grid],
        shape: Shape,
        dtype: DType,
        pruning: Pruning | None,
        is_auto: bool,
        machine: Machine,
        semiring: Semiring = PLUS_TIMES,
        is_complement: bool = False,
    ) -> None:
        a, b, *masks = inputs
        self.sides, self.dtype, self.pruning = (a, b), dtype, pruning
        self.is_filtered = bool(masks or pruning)
        self.semiring, self.is_complement = semiring, is_complement
        self.is_gram = not (self.is_filtered or semiring.ring) and _is_gram(a, b)
        task_products = machine.piece_bytes / (_COPIES_IN_TASK * (dtype.itemsize + 4))
        self.estimate = estimate = ProductEstimate(a, b, shape, task_products)
        self.products, self.entries = estimate.products, estimate.entries
        self.axes = a_axes, b_axes = estimate.axes
        self.sizes, inner = estimate.sizes, len(shape)
        self.rows = tuple(axis for axis in a_axes[:-1] if axis is not None)
        self.columns = tuple(x for x in b_axes if x is not None and x not in a_axes)
        self.is_dense = is_dense(a), is_dense(b)
        self.by_columns = [side.order[-1] != len(side.shape) - 1 for side in self.sides]

        self.occupied_rows = min(math.prod(shape[:-1]), a.entries / a.row_length)
        self.kept: float = kept_entries(self.entries, self.occupied_rows, self.pruning)
        if masks and masks[0].statistics.has_fill == is_complement:
            share = min(masks[0].entries / max(self.entries, 1), 1)
            self.kept, self.entries = min(self.kept, masks[0].entries), self.entries * share
            self.products *= share if any(self.is_dense) else 1

        densities = [side.entries / math.prod(side.shape) for side in self.sides]
        is_sparse_pair = not (self.is_filtered or semiring.ring or any(self.is_dense))
        self.uses_blas = is_sparse_pair and blas_pays(densities[0], densities[1], dtype)

        flipped = self.is_flipped(1, 1)
        self.undivided = 0.0  # seconds of the arithmetic that count as a pass over the sparse side
        operands = [self._operand(side, flipped) for side in (0, 1)]
        operands += [Operand(mask, tuple(range(inner))) for mask in masks]
        result_bytes = bytes_for(shape, self.order(flipped), self.entries, dtype)
        kept_bytes = bytes_for(shape, self.order(flipped), self.kept, dtype)
        if self.pruning is not None and self.pruning.k is None:
            guess = max(a.nbytes + b.nbytes, kept_bytes * _THRESHOLD_SHARE)
            kept_bytes = min(kept_bytes, int(guess))
        splits, fixed = self._splits(flipped, is_auto)
        if self.uses_blas:
            seconds = blas_seconds(math.prod(self.sizes), kept_bytes, dtype)
        else:
            seconds = kernel_seconds(
                self.is_dense, self.products, self.kept, kept_bytes, dtype, semiring
            )
        is_symmetric = self.is_gram and gram_pays(self.sizes[0], self.products)
        self.job = Job(
            self.sizes,
            operands,
            splits,
            estimate.work,
            max(seconds - self.undivided, 0) + sum(operand.rescan for operand in operands),
            tuple(range(inner)),
            result_bytes,
            self.products * (dtype.itemsize + 4),
            kept_share=kept_bytes / max(result_bytes, 1),
            fixed=fixed,
            whole_result_seconds=self.products * GRAM_PRODUCT if is_symmetric else math.inf,
        )

    def _splits(self, flipped: bool, is_auto: bool) -> tuple[dict[str, Split], dict[int, Shape]]:
        """The splits, likeliest to win first, and the cuts that are imposed on all of them."""
        rows, columns, inner = self.rows, self.columns, (len(self.sizes) - 1,)
        for side, (name, other) in enumerate((("rows", columns), ("columns", rows))):
            grid = self.sides[side]
            is_only_dense = self.is_dense[side] and not self.is_dense[1 - side]
            if is_auto and grid.statistics.has_user_cuts and is_only_dense:
                # The result keeps the chunks of a user's dense Dask array.
                spans = zip(self.axes[side], grid.cuts, strict=True)
                fixed = {x: cuts for x, cuts in spans if x is not None and x not in inner}
                free = tuple(axis for axis in other if axis not in fixed)
                return {name: Split((free,), ()), "inner": Split((free, inner), ())}, fixed
        splits = {
            "rows": Split((rows,), (rows,)),
            "columns": Split((columns,), (columns,)),
            # Partial sums cannot be pruned, so with pruning the rows may need cuts for memory too.
            "inner": Split((inner, rows) if self.pruning else (inner,), (inner,)),
            "grid": Split((rows, columns, inner), (rows, columns)),
        }
        first = "columns" if flipped else "rows"
        return {first: splits[first]} | splits, {}

    def is_flipped(self, row_pieces: int, column_pieces: int) -> bool:
        """Whether kernels compute (B.T @ A.T).T, going through B entry by entry instead of A."""
        (a, b), (a_dense, b_dense) = self.sides, self.is_dense
        if self.is_filtered:
            return False
        if a_dense or b_dense:
            return a_dense and not b_dense
        flipped = goes_by_columns(self.by_columns[0], a.entries, self.by_columns[1], b.entries)
        # Reordering both sides once costs less than going through a shared one many times.
        scans = a.entries * column_pieces, b.entries * row_pieces
        saved = (scans[flipped] - scans[not flipped] - self.products) * ROW_VISIT
        return flipped != (saved > 2 * (a.entries + b.entries) * SORT_ENTRY)

    def order(self, flipped: bool) -> Order:
        are_matrices = all(len(side.shape) == 2 for side in self.sides)
        return (1, 0) if flipped and are_matrices else tuple(range(len(self.sizes) - 1))

    def wanted_order(self, side: int, flipped: bool) -> Order | None:
        """The storage order that a side must be converted to, or None if it needs no change."""
        grid, other = self.sides[side], self.sides[1 - side]
        if self.is_filtered and side and all(self.is_dense):
            return None
        if len(grid.shape) != 2 or self.by_columns[side] == flipped or self.is_dense[1 - side]:
            return None  # opposite a dense side, kernels accept either order
        if self.is_dense[side] and other.entries < self.sizes[-1]:
            return None  # only the lines that are needed are picked
        return (1, 0) if flipped else (0, 1)

    def wanted_dtype(self, side: int) -> DType:
        """A side keeps its dtype if the product has a way of its own to cast what it reads."""
        is_vector = math.prod(self.sides[1 - side].shape) == self.sizes[-1]
        is_kept = self._is_scattered(side) and self.dtype.kind == "f"
        is_kept = is_kept or bool(self.semiring.ring) or (is_vector and not any(self.is_dense))
        return self.sides[side].dtype if is_kept else self.dtype

    def _is_scattered(self, side: int) -> bool:
        """Whether it is dense, opposite a sparse side that is stored along the inner axis."""
        is_only_dense = self.is_dense[side] and not self.is_dense[1 - side]
        return is_only_dense and not self.is_filtered and self.by_columns[1 - side] == side

    def _operand(self, side: int, flipped: bool) -> Operand:
        grid, dense = self.sides[side], self.is_dense[side]
        operand = Operand(grid, self.axes[side])
        if self.uses_blas:  # each task makes its tiles dense
            operand.rescan = math.prod(grid.shape) * self.dtype.itemsize * WRITE_BYTE
        elif side == flipped and not dense:
            other = self.sides[1 - side]
            width = math.prod(other.shape) / self.sizes[-1]
            operand.rescan = grid.entries * visit_seconds(any(self.is_dense), width)
            if any(self.is_dense) and width > 1:
                self.undivided = grid.entries * undivided_seconds(width, self.dtype)
                operand.rescan += self.undivided
                # Entries pick rows by their stored column: of the dense side, or of the result.
                picked = (self.axes[side][grid.order[-1]], *(self.rows if side else self.columns))
                axes = tuple(axis for axis in picked if axis is not None)
                operand.table = grid.shape[grid.order[-1]] * width * self.dtype.itemsize, axes
        elif self._is_scattered(side) and self.sides[1 - side].entries >= self.sizes[-1]:
            operand.rescan = grid.nbytes * PASS_BYTE  # each task goes through all its lines
        if self.wanted_order(side, flipped):
            operand.prepare = grid.nbytes * TRANSPOSE_BYTE if dense else grid.entries * SORT_ENTRY
        is_as_wanted = not operand.prepare and grid.dtype == self.dtype
        operand.is_read_in_place = is_as_wanted and not (any(self.is_dense) or self.uses_blas)
        return operand
