"""The node of a product. Every split is a preset of one grid of row, column and inner cuts."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dsparse.arguments import within_limits
from dsparse.ops.keeping import NOTHING, best_of_rows, kept_entries
from dsparse.ops.transpose import Transpose
from dsparse.plan.choose import all_zeros, choose_cuts
from dsparse.plan.costs import SORT_ENTRY, TRANSPOSE_BYTE, Job, Operand, Split
from dsparse.plan.estimate import (
    Axes,
    Estimate,
    can_probe,
    certain_entries,
    from_counts,
    mesh_dimension,
    mesh_entries,
    probe,
)
from dsparse.plan.grid import Cuts, Grid, Index, cell_shape
from dsparse.plan.lowering import ready_tiles, tree_sum, work_shares
from dsparse.plan.machine import Machine
from dsparse.plan.node import Node
from dsparse.plan.part import Part, bytes_for, call, estimated
from dsparse.plan.tiles import cut_tiles
from dsparse_blocks import fill_product, product
from dsparse_blocks.block import Block, Order
from dsparse_blocks.dtypes import DType, Shape
from dsparse_blocks.export import cast
from dsparse_blocks.formats import DENSE_FROM
from dsparse_blocks.gram import gram_pays
from dsparse_blocks.prune import Pruning, prune
from dsparse_blocks.pruned_product import pruned_matmul
from dsparse_blocks.reducers import wide_dtype
from dsparse_blocks.sparse_product import goes_by_columns

SPLITS = ("rows", "columns", "inner", "grid")

# Seconds, on the scale of `plan.costs`.
_SPARSE_PRODUCT = 2e-9  # one multiplication of compressed rows
_SPARSE_RESULT = 8e-9  # sorting and writing one entry of their result
_ROW_VISIT = 1.2e-8  # one entry of the left side finding its row of the right
_DENSE_VISIT = 5e-9  # the same, where that row is dense
_VECTOR_VISIT = 2e-9  # the same, where it is one value
_MIXED_BYTE = 6e-11  # one byte of a dense row, times one entry
_BLAS_BYTE = 6e-12  # one multiplication, for each byte of the dtype
_WRITE_BYTE = 3e-10
_GRAM_PRODUCT = 5e-10  # one multiplication of X.T @ X, of which half are spared

# A threshold is guessed to keep this share of a product, or as much as its operands hold.
_THRESHOLD_SHARE = 0.01

# X.T @ X goes by dense partial sums while one of those is at most this many times X.
_GRAM_SHARE = 4

# Up to this many multiplications for certain, estimating them would take longer than they do.
_FEW_PRODUCTS = 1 << 17


def result_shape(a: Shape, b: Shape) -> Shape:
    def mismatch(cause: str) -> ValueError:
        return ValueError(f"Cannot multiply a of shape {a} by b of shape {b}: {cause}")

    if not a or not b:
        raise mismatch("each needs at least one axis")
    if a[-1] != b[-min(len(b), 2)]:
        raise mismatch(f"the inner sizes {a[-1]} and {b[-min(len(b), 2)]} differ")
    if any(x != y and 1 not in (x, y) for x, y in zip(a[:-2][::-1], b[:-2][::-1], strict=False)):
        raise mismatch(f"the batch axes {a[:-2]} and {b[:-2]} do not broadcast")
    return within_limits(product.product_shape(a, b))


def _job_axes(a: Shape, b: Shape, result: Shape) -> tuple[Axes, Axes]:
    """The job's axes are the result's, then the inner one. A batch axis of length 1 has none."""
    rank, inner = max(len(a), len(b), 2) - 2, len(result)

    def batch(shape: Shape) -> Axes:
        first = rank - len(shape[:-2])
        return tuple(first + i if size != 1 else None for i, size in enumerate(shape[:-2]))

    return (
        (*batch(a), rank, inner) if len(a) > 1 else (inner,),
        (*batch(b), inner, inner - 1) if len(b) > 1 else (inner,),
    )


def _is_dense(grid: Grid) -> bool:
    return grid.entries >= DENSE_FROM * math.prod(grid.shape)


class Matmul(Node):
    """A mask is boolean and has the result's shape. With it or a pruning, no side is a vector."""

    op = "matmul"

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
        self.rough: tuple[float, float] | None = None  # its work and entries, to order a chain

    @property
    def is_gram(self) -> bool:
        """Whether one side is the other's transpose."""
        a, b = self.inputs[:2]
        return any(
            isinstance(x, Transpose) and x.axes == (1, 0) and x.inputs[0] is y
            for x, y in ((a, b), (b, a))
        )

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        a, b = inputs[:2]
        if not all(grid.parts for grid in inputs) or self.pruning == NOTHING:
            return all_zeros(
                self.shape, self.dtype, SPLITS[0] if self.split == "auto" else self.split
            )
        lowering = _Lowering(self, inputs, machine)
        cuts, choice = choose_cuts(lowering.job, self.split, machine)
        parts = lowering.parts(cuts, choice.roams, machine)
        parts, own_cuts = best_of_rows(parts, cuts[:-1], self.dtype, self.pruning, machine)

        def least_bytes() -> float:
            is_known = all(can_probe(own) and np.can_cast(own.dtype, self.dtype) for own in inputs)
            is_known = is_known and not lowering.drops
            return certain_entries(a, b) * self.dtype.itemsize if is_known else 0

        return Grid(
            self.shape,
            self.dtype,
            own_cuts,
            parts,
            least_bytes=least_bytes,
            choice=choice,
            basis="at most" if lowering.kept < lowering.entries else lowering.basis,
            dimension=None if lowering.drops else lowering.dimension,
            expected_row_length=max(lowering.kept / max(lowering.occupied_rows, 1), 1),
            has_fill=False if lowering.drops else None,
            has_given_cuts=bool(lowering.job.fixed),
        )


def _multiply(
    a: Block | None, b: Block, mask: Block | None, pruning: Pruning | None, dtype: DType
) -> Block:
    """Without `a`, the left side is the right's transpose."""
    b = cast(b, dtype)
    a = b.transpose((1, 0)) if a is None else cast(a, dtype)
    if mask is None and pruning is None:
        return fill_product.matmul(a, b)
    return pruned_matmul(a, b, mask, pruning)


def _finish(total: Block, dtype: DType, pruning: Pruning | None) -> Block:
    total = cast(total, dtype)
    return total if pruning is None else prune(total, pruning)


class _Lowering:
    """One product's job, and its tasks once the job is cut."""

    def __init__(self, node: Matmul, inputs: Sequence[Grid], machine: Machine) -> None:
        (a, b, *masks), shape, dtype = inputs, node.shape, node.dtype
        self.sides, self.dtype, self.pruning = (a, b), dtype, node.pruning
        self.drops = bool(masks or node.pruning)
        self.is_gram = node.is_gram and not self.drops
        self.axes = a_axes, b_axes = _job_axes(a.shape, b.shape, shape)
        self.sizes, inner = (*shape, a.shape[-1]), len(shape)
        self.rows = rows = tuple(axis for axis in a_axes[:-1] if axis is not None)
        self.columns = columns = tuple(x for x in b_axes if x is not None and x not in a_axes)
        self.dimension: float | None = None
        self.is_dense = _is_dense(a), _is_dense(b)
        self.by_columns = [side.order[-1] != len(side.shape) - 1 for side in self.sides]

        # No entry meets more than a full line of the other side.
        a_lines = math.prod(self.sizes[axis] for axis in rows if axis not in b_axes)
        b_lines = math.prod(self.sizes[axis] for axis in columns)
        self.products: float = min(
            a.entries * min(b_lines, b.entries), b.entries * min(a_lines, a.entries)
        )
        self.entries: float = min(self.products, math.prod(shape))
        self.basis = "at most"
        if not any(self.is_dense) and self.products > _FEW_PRODUCTS:
            self.products, self.entries, _, self.basis = self.estimate
            if self.basis == "sampled":
                longer = max(a.entries, b.entries)
                self.dimension = mesh_dimension(self.entries, self.products, longer)
        if self.basis != "sampled" and (like_mesh := mesh_entries(a, b)) < self.entries:
            self.entries, self.basis = like_mesh, "as for a mesh"
            self.dimension = max(a.dimension or 0, b.dimension or 0)

        self.occupied_rows = min(math.prod(shape[:-1]), a.entries / a.row_length)
        self.kept: float = kept_entries(self.entries, self.occupied_rows, self.pruning)
        if masks and not masks[0].has_fill:
            share = min(masks[0].entries / max(self.entries, 1), 1)
            self.kept, self.entries = min(self.kept, masks[0].entries), self.entries * share
            self.products *= share if any(self.is_dense) else 1

        flipped = self._is_flipped(1, 1)
        operands = [self._operand(side, flipped) for side in (0, 1)]
        operands += [Operand(mask, tuple(range(inner))) for mask in masks]
        result_bytes, kept_bytes = (
            bytes_for(shape, self._order(flipped), own, dtype) for own in (self.entries, self.kept)
        )
        if self.pruning is not None and self.pruning.k is None:
            guess = max(a.nbytes + b.nbytes, kept_bytes * _THRESHOLD_SHARE)
            kept_bytes = min(kept_bytes, int(guess))
        # Partial sums cannot be pruned, so there the rows may have to be cut for memory too.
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
            lambda: self.estimate.work,
            self._kernel_seconds(kept_bytes) + sum(operand.rescan for operand in operands),
            tuple(range(inner)),
            result_bytes,
            self.products * (dtype.itemsize + 4),
            kept_share=kept_bytes / max(result_bytes, 1),
        )
        if node.split == "auto":
            self._narrow_choice(machine)

    def _narrow_choice(self, machine: Machine) -> None:
        """Two kinds of product have a best split that the cost model cannot see."""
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
            if grid.has_given_cuts and self.is_dense[side] and not self.is_dense[1 - side]:
                spans = zip(self.axes[side], grid.cuts, strict=True)
                job.fixed = {x: own for x, own in spans if x is not None and x in job.result_axes}
                free = tuple(axis for axis in other if axis not in job.fixed)
                job.splits = {
                    name: Split((free,), ()),
                    "inner": Split((free, (len(job.shape) - 1,)), ()),
                }

    @cached_property
    def estimate(self) -> Estimate:
        a, b = (side.like if side.like and side.like.parts else side for side in self.sides)
        if not any(self.is_dense) and can_probe(a) and can_probe(b):
            return probe(a, b)
        return from_counts(a, self.axes[0], b, self.axes[1], self.sizes, not any(self.is_dense))

    def _kernel_seconds(self, result_bytes: float) -> float:
        if not any(self.is_dense):
            return self.products * _SPARSE_PRODUCT + self.kept * _SPARSE_RESULT
        per_byte = _BLAS_BYTE if all(self.is_dense) and self.dtype.kind in "fc" else _MIXED_BYTE
        return self.products * self.dtype.itemsize * per_byte + result_bytes * _WRITE_BYTE

    def _is_flipped(self, row_pieces: int, column_pieces: int) -> bool:
        """Whether kernels take (B.T @ A.T).T, going through B entry by entry instead of A."""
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

    def _order(self, flipped: bool) -> Order:
        are_matrices = all(len(side.shape) == 2 for side in self.sides)
        return (1, 0) if flipped and are_matrices else tuple(range(len(self.sizes) - 1))

    def _wanted_order(self, side: int, flipped: bool) -> Order | None:
        """The order that a side must be put in, if it is not so already."""
        grid, other = self.sides[side], self.sides[1 - side]
        if self.drops and side and all(self.is_dense):
            return None
        if len(grid.shape) != 2 or self.by_columns[side] == flipped or self.is_dense[1 - side]:
            return None  # a dense side's partner is taken either way round
        if self.is_dense[side] and other.entries < self.sizes[-1]:
            return None  # only the lines that are needed are picked
        return (1, 0) if flipped else (0, 1)

    def _operand(self, side: int, flipped: bool) -> Operand:
        grid, is_dense = self.sides[side], self.is_dense[side]
        operand = Operand(grid, self.axes[side])
        if side == flipped and not is_dense:
            other = self.sides[1 - side]
            visit = _DENSE_VISIT if math.prod(other.shape) > self.sizes[-1] else _VECTOR_VISIT
            operand.rescan = grid.entries * (visit if any(self.is_dense) else _ROW_VISIT)
        if self._wanted_order(side, flipped):
            operand.prepare = (
                grid.nbytes * TRANSPOSE_BYTE if is_dense else grid.entries * SORT_ENTRY
            )
        return operand

    def parts(self, cuts: Cuts, roams: bool, machine: Machine) -> dict[Index, Part]:
        left, right, *masks = self.job.operands
        a_tiles, b_tiles = (
            cut_tiles(side.grid, side.spans(cuts), machine) for side in (left, right)
        )
        pairs = _matching_tiles(a_tiles, left.axes, b_tiles, right.axes)
        if not pairs:
            return {}
        flipped = self._is_flipped(
            *(math.prod(len(cuts[x]) - 1 for x in own) for own in (self.rows, self.columns))
        )
        order, a_order, b_order = (
            self._order(flipped),
            *(self._wanted_order(side, flipped) for side in (0, 1)),
        )
        # Where each of the job's axes is found among the two tiles' axes, laid end to end.
        both = (*left.axes, *right.axes)
        places = [both.index(axis) if axis in both else -1 for axis in range(len(cuts))]
        cells = [tuple([(*a, *b, 0)[place] for place in places]) for a, b in pairs]
        wanted: dict[Index, Part] = {}
        for mask in masks:
            wanted = cut_tiles(mask.grid, mask.spans(cuts), machine)
            pairs = [pair for pair, cell in zip(pairs, cells, strict=True) if cell[:-1] in wanted]
            cells = [cell for cell in cells if cell[:-1] in wanted]
            wanted = ready_tiles(mask, wanted, (cell[:-1] for cell in cells), mask.grid.dtype)
            if not pairs:
                return {}
        is_gram = self.is_gram and all(len(own) == 2 for own in cuts[:-1])
        a_tiles = ready_tiles(left, a_tiles, (a for a, _ in pairs), self.dtype, a_order)
        b_tiles = ready_tiles(right, b_tiles, (b for _, b in pairs), self.dtype, b_order)

        shares = [1.0]
        if len(pairs) > 1:
            priors = [
                a_tiles[a].entries * b_tiles[b].entries / a_tiles[a].shape[-1] for a, b in pairs
            ]
            shares = work_shares(self.job.work(), cuts, cells, priors)
        block_shares: dict[Index, float] = defaultdict(float)
        for cell, share in zip(cells, shares, strict=True):
            block_shares[cell[:-1]] += share

        # Partial sums of centred data may all but cancel.
        may_cancel = self.dtype.kind in "fc" and any(side.has_fill for side in self.sides)
        summed = wide_dtype(self.dtype) if may_cancel else self.dtype
        terms, counts = defaultdict(list), Counter(cell[:-1] for cell in cells)
        for (a_index, b_index), cell, share in zip(pairs, cells, shares, strict=True):
            a, b, index = a_tiles[a_index], b_tiles[b_index], cell[:-1]
            entries = min(self.products * share, self.entries * block_shares[index])
            shape, pruning = (
                cell_shape(cuts[:-1], index),
                self.pruning if counts[index] == 1 else None,
            )
            dtype, left_tile = summed if counts[index] > 1 else self.dtype, None if is_gram else a
            source = call(
                "matmul", _multiply, left_tile, b, wanted.get(index), pruning, dtype, roams=roams
            )
            entries = self._kept(entries, shape) if pruning else entries
            occupied = (*a.occupied(), *b.occupied(), (0, 1))
            bounds = tuple([occupied[place] for place in places[:-1]])
            terms[index].append(estimated(source, shape, order, dtype, entries, bounds))

        parts = {}
        for index, own in terms.items():
            # Dask would make the first term of every block before the second of any.
            together = self.pruning is not None and len(terms) >= 2 * machine.threads
            total = tree_sum(own, summed, self.entries * block_shares[index], machine, together)
            if len(own) > 1 and (self.pruning or summed != self.dtype):
                source = call("sum", _finish, total.inlined(), self.dtype, self.pruning)
                known = (self._kept(total.entries, total.shape), total.bounds)
                total = estimated(
                    source, total.shape, order, self.dtype, *known, total.working_bytes()
                )
            parts[index] = total
        return parts

    def _kept(self, entries: float, shape: Shape) -> float:
        if self.pruning is not None and self.pruning.k is None:
            return entries * self.job.kept_share
        return kept_entries(entries, min(math.prod(shape[:-1]), self.occupied_rows), self.pruning)


def _matching_tiles(
    a_tiles: dict[Index, Part], a_axes: Axes, b_tiles: dict[Index, Part], b_axes: Axes
) -> list[tuple[Index, Index]]:
    """The pairs of tiles that agree on the axes that both span."""
    shared = [axis for axis in a_axes if axis is not None and axis in b_axes]
    in_a, in_b = ([axes.index(axis) for axis in shared] for axes in (a_axes, b_axes))
    partners = defaultdict(list)
    for index in b_tiles:
        partners[tuple([index[place] for place in in_b])].append(index)
    return [
        (index, partner)
        for index in a_tiles
        for partner in partners.get(tuple([index[place] for place in in_a]), ())
    ]
