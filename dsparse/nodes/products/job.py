"""A product as a job for the planner: its estimates, its costs and the splits that it allows."""

import math
from collections.abc import Sequence

from dsparse.model.grid import Grid
from dsparse.model.machine import Machine
from dsparse.model.part import Part, bytes_for
from dsparse.nodes.products.pruning import kept_entries
from dsparse.plan.costs import SORT_ENTRY, TRANSPOSE_BYTE, Job, Operand, Split
from dsparse.plan.estimate import ProductEstimate, is_dense
from dsparse_blocks.arrays.pruning import Pruning
from dsparse_blocks.core.block import BUFFERS, Order
from dsparse_blocks.core.dtypes import DType, Shape
from dsparse_blocks.products.gram import gram_pays
from dsparse_blocks.products.matmul import blas_pays
from dsparse_blocks.products.sparse import goes_by_columns

# Seconds, on the scale of `plan.costs`.
_SPARSE_PRODUCT = 1.5e-9  # one multiplication of compressed rows
_SPARSE_RESULT = 6e-9  # sorting and writing one entry of their result
_ROW_VISIT = 1.2e-8  # one entry of the left side finding its row of the right
_DENSE_VISIT = 5e-9  # the same, where that row is dense
_VECTOR_VISIT = 2e-9  # the same, where it is one value
_MIXED_BYTE = 6e-11  # one byte of a dense row, times one entry
_BLAS_BYTE = 6e-12  # one multiplication, for each byte of the dtype
_WRITE_BYTE = 3e-10
_GRAM_PRODUCT = 5e-10  # one multiplication of X.T @ X, where symmetry saves half

# A threshold is guessed to keep this share of a product, or as much as its operands hold.
_THRESHOLD_SHARE = 0.01

# X.T @ X is a sum of dense partial results if each takes at most this many times X's bytes.
_GRAM_SHARE = 4


def _is_gram(a: Grid, b: Grid) -> bool:
    """Whether one matrix is the other's transpose. Decided here for all tasks and kernels."""
    a, b = a.joined, b.joined
    if len(a.shape) != 2 or a.cuts != b.cuts[::-1] or len(a.parts) != len(b.parts):
        return False
    return all(_are_transposes(part, b.parts.get(index[::-1])) for index, part in a.parts.items())


def _are_transposes(a: Part, b: Part | None) -> bool:
    if b is None or a.source.key == b.source.key:
        return b is not None and a.axes != b.axes
    # A transpose that was computed has a different key, but still shares its buffers.
    x, y = a.block, b.block
    if x is None or y is None or x.order == y.order or x.fill is not None:
        return False
    return all(getattr(x, name) is getattr(y, name) for name in BUFFERS)


class ProductJob:
    """A product's estimates and its `Job`. `inputs` are the two sides, and perhaps a mask."""

    def __init__(
        self, inputs: Sequence[Grid], shape: Shape, dtype: DType, pruning: Pruning | None
    ) -> None:
        a, b, *masks = inputs
        self.sides, self.dtype, self.pruning = (a, b), dtype, pruning
        self.drops = bool(masks or pruning)
        self.is_gram = not self.drops and _is_gram(a, b)
        self.estimate = estimate = ProductEstimate(a, b, shape)
        self.products, self.entries = estimate.products, estimate.entries
        self.axes = a_axes, b_axes = estimate.axes
        self.sizes, inner = estimate.sizes, len(shape)
        self.rows = rows = tuple(axis for axis in a_axes[:-1] if axis is not None)
        self.columns = columns = tuple(x for x in b_axes if x is not None and x not in a_axes)
        self.is_dense = is_dense(a), is_dense(b)
        self.by_columns = [side.order[-1] != len(side.shape) - 1 for side in self.sides]

        self.occupied_rows = min(math.prod(shape[:-1]), a.entries / a.row_length)
        self.kept: float = kept_entries(self.entries, self.occupied_rows, self.pruning)
        if masks and not masks[0].statistics.has_fill:
            share = min(masks[0].entries / max(self.entries, 1), 1)
            self.kept, self.entries = min(self.kept, masks[0].entries), self.entries * share
            self.products *= share if any(self.is_dense) else 1

        densities = [side.entries / math.prod(side.shape) for side in self.sides]
        is_sparse_pair = not (self.drops or any(self.is_dense))
        self.uses_blas = is_sparse_pair and blas_pays(densities[0], densities[1], dtype)

        flipped = self.is_flipped(1, 1)
        operands = [self._operand(side, flipped) for side in (0, 1)]
        operands += [Operand(mask, tuple(range(inner))) for mask in masks]
        result_bytes = bytes_for(shape, self.order(flipped), self.entries, dtype)
        kept_bytes = bytes_for(shape, self.order(flipped), self.kept, dtype)
        if self.pruning is not None and self.pruning.k is None:
            guess = max(a.nbytes + b.nbytes, kept_bytes * _THRESHOLD_SHARE)
            kept_bytes = min(kept_bytes, int(guess))
        # Partial sums cannot be pruned, so with pruning the rows may need cuts to fit memory too.
        summed = ((inner,), rows) if self.pruning else ((inner,),)
        splits = {
            "rows": Split((rows,), (rows,)),
            "columns": Split((columns,), (columns,)),
            "inner": Split(summed, ((inner,),)),
            "grid": Split((rows, columns, (inner,)), (rows, columns)),
        }
        self.job = Job(
            self.sizes,
            operands,
            {"columns": splits["columns"]} | splits if flipped else splits,
            estimate.work,
            self._kernel_seconds(kept_bytes) + sum(operand.rescan for operand in operands),
            tuple(range(inner)),
            result_bytes,
            self.products * (dtype.itemsize + 4),
            kept_share=kept_bytes / max(result_bytes, 1),
        )

    def narrow_choice(self, machine: Machine) -> None:
        """Restrict the splits for X.T @ X and dense Dask arrays, which the cost model misjudges."""
        job, dense_bytes = self.job, math.prod(self.sizes[:-1]) * self.dtype.itemsize
        is_small = dense_bytes <= min(machine.piece_bytes / 2, _GRAM_SHARE * self.sides[0].nbytes)
        if self.is_gram and is_small and gram_pays(self.sizes[0], self.products):
            job.splits = {"inner": job.splits["inner"]}
            job.seconds = min(job.seconds, self.products * _GRAM_PRODUCT)
            for operand in job.operands:
                operand.prepare = 0
            return
        for side, (name, other) in enumerate((("rows", self.columns), ("columns", self.rows))):
            grid = self.sides[side]
            is_only_dense = self.is_dense[side] and not self.is_dense[1 - side]
            if grid.statistics.has_user_cuts and is_only_dense:
                spans = zip(self.axes[side], grid.cuts, strict=True)
                job.fixed = {x: cuts for x, cuts in spans if x is not None and x in job.result_axes}
                free = tuple(axis for axis in other if axis not in job.fixed)
                job.splits = {
                    name: Split((free,), ()),
                    "inner": Split((free, (len(job.shape) - 1,)), ()),
                }

    def _kernel_seconds(self, result_bytes: float) -> float:
        if self.uses_blas:
            cells = math.prod(self.sizes) * self.dtype.itemsize
            return cells * _BLAS_BYTE + result_bytes * _WRITE_BYTE
        if not any(self.is_dense):
            return self.products * _SPARSE_PRODUCT + self.kept * _SPARSE_RESULT
        per_byte = _BLAS_BYTE if all(self.is_dense) and self.dtype.kind in "fc" else _MIXED_BYTE
        return self.products * self.dtype.itemsize * per_byte + result_bytes * _WRITE_BYTE

    def is_flipped(self, row_pieces: int, column_pieces: int) -> bool:
        """Whether kernels compute (B.T @ A.T).T, going through B entry by entry instead of A."""
        (a, b), (a_dense, b_dense) = self.sides, self.is_dense
        if self.drops:
            return False
        if a_dense or b_dense:
            return a_dense and not b_dense
        flipped = goes_by_columns(self.by_columns[0], a.entries, self.by_columns[1], b.entries)
        # Reordering both sides once costs less than going through a shared one many times.
        scans = a.entries * column_pieces, b.entries * row_pieces
        saved = (scans[flipped] - scans[not flipped] - self.products) * _ROW_VISIT
        return flipped != (saved > 2 * (a.entries + b.entries) * SORT_ENTRY)

    def order(self, flipped: bool) -> Order:
        are_matrices = all(len(side.shape) == 2 for side in self.sides)
        return (1, 0) if flipped and are_matrices else tuple(range(len(self.sizes) - 1))

    def wanted_order(self, side: int, flipped: bool) -> Order | None:
        """The storage order that a side must be converted to, or None if it needs no change."""
        grid, other = self.sides[side], self.sides[1 - side]
        if self.drops and side and all(self.is_dense):
            return None
        if len(grid.shape) != 2 or self.by_columns[side] == flipped or self.is_dense[1 - side]:
            return None  # opposite a dense side, kernels accept either order
        if self.is_dense[side] and other.entries < self.sizes[-1]:
            return None  # only the lines that are needed are picked
        return (1, 0) if flipped else (0, 1)

    def _operand(self, side: int, flipped: bool) -> Operand:
        grid, dense = self.sides[side], self.is_dense[side]
        operand = Operand(grid, self.axes[side])
        if self.uses_blas:  # each task makes its tiles dense
            operand.rescan = math.prod(grid.shape) * self.dtype.itemsize * _WRITE_BYTE
        elif side == flipped and not dense:
            other = self.sides[1 - side]
            visit = _DENSE_VISIT if math.prod(other.shape) > self.sizes[-1] else _VECTOR_VISIT
            operand.rescan = grid.entries * (visit if any(self.is_dense) else _ROW_VISIT)
        if self.wanted_order(side, flipped):
            operand.prepare = grid.nbytes * TRANSPOSE_BYTE if dense else grid.entries * SORT_ENTRY
        return operand
