"""The matrix product. Every split is a preset of one grid of row, column and inner cuts."""

import math
from collections import defaultdict
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from dsparse.arguments import one_of, within_limits
from dsparse.ops.asarray import as_node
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
from dsparse.tensor import Tensor
from dsparse_blocks import product
from dsparse_blocks.block import Order
from dsparse_blocks.dtypes import DType, Shape, value_dtype
from dsparse_blocks.formats import DENSE_FROM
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

# Up to this many multiplications for certain, estimating them would take longer than they do.
_FEW_PRODUCTS = 1 << 17


def matmul(
    a: Any,
    b: Any,
    *,
    dtype: DTypeLike | None = None,
    split: Literal["auto", "rows", "columns", "inner", "grid"] = "auto",
) -> Tensor:
    """The product `a @ b`, with NumPy's rules for vectors and batch axes.

    `dtype` casts the operands first, so booleans with an integer dtype count. `split` forces how
    the work is cut. A zero factor contributes nothing, even against NaN or infinity.

    >>> import dsparse as ds
    >>> ds.matmul([[1, 0], [0, 2]], [3, 4]).to_numpy()
    array([3, 8])
    """
    one_of(split, "split", ("auto", *SPLITS))
    left, right = as_node(a), as_node(b)
    common = np.promote_types(left.dtype, right.dtype) if dtype is None else value_dtype(dtype)
    return Tensor(Matmul(left, right, common, split))


def _result_shape(a: Shape, b: Shape) -> Shape:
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
    op = "matmul"

    def __init__(self, a: Node, b: Node, dtype: DType, split: str) -> None:
        super().__init__(_result_shape(a.shape, b.shape), dtype, a, b)
        self.split = split

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        a, b = inputs
        if not a.parts or not b.parts:
            return all_zeros(
                self.shape, self.dtype, SPLITS[0] if self.split == "auto" else self.split
            )
        lowering = _Lowering(a, b, self.shape, self.dtype)
        cuts, choice = choose_cuts(lowering.job, self.split, machine)
        parts = lowering.parts(cuts, choice.roams, machine)

        def least_bytes() -> float:
            is_known = all(can_probe(own) and np.can_cast(own.dtype, self.dtype) for own in inputs)
            return certain_entries(a, b) * self.dtype.itemsize if is_known else 0

        rows = min(math.prod(self.shape[:-1]), a.entries / a.row_length)
        return Grid(
            self.shape,
            self.dtype,
            cuts[:-1],
            parts,
            least_bytes=least_bytes,
            choice=choice,
            basis=lowering.basis,
            dimension=lowering.dimension,
            expected_row_length=max(lowering.entries / max(rows, 1), 1),
        )


class _Lowering:
    """One product's job, and its tasks once the job is cut."""

    def __init__(self, a: Grid, b: Grid, shape: Shape, dtype: DType) -> None:
        self.sides, self.dtype = (a, b), dtype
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
        self.products = min(
            a.entries * min(b_lines, b.entries), b.entries * min(a_lines, a.entries)
        )
        self.entries, self.basis = min(self.products, math.prod(shape)), "at most"
        if not any(self.is_dense) and self.products > _FEW_PRODUCTS:
            self.products, self.entries, _, self.basis = self.estimate
            if self.basis == "sampled":
                longer = max(a.entries, b.entries)
                self.dimension = mesh_dimension(self.entries, self.products, longer)
        if self.basis != "sampled" and (like_mesh := mesh_entries(a, b)) < self.entries:
            self.entries, self.basis = like_mesh, "as for a mesh"
            self.dimension = max(a.dimension or 0, b.dimension or 0)

        flipped = self._is_flipped(1, 1)
        operands = [self._operand(side, flipped) for side in (0, 1)]
        result_bytes = bytes_for(shape, self._order(flipped), self.entries, dtype)
        splits = {
            "rows": Split((rows,), (rows,)),
            "columns": Split((columns,), (columns,)),
            "inner": Split(((inner,),), ((inner,),)),
            "grid": Split((rows, columns, (inner,)), (rows, columns)),
        }
        self.job = Job(
            self.sizes,
            operands,
            {"columns": splits["columns"]} | splits if flipped else splits,
            lambda: self.estimate.work,
            self._kernel_seconds(result_bytes) + sum(operand.rescan for operand in operands),
            tuple(range(inner)),
            result_bytes,
            self.products * (dtype.itemsize + 4),
        )

    @cached_property
    def estimate(self) -> Estimate:
        a, b = (side.like if side.like and side.like.parts else side for side in self.sides)
        if not any(self.is_dense) and can_probe(a) and can_probe(b):
            return probe(a, b)
        return from_counts(a, self.axes[0], b, self.axes[1], self.sizes, not any(self.is_dense))

    def _kernel_seconds(self, result_bytes: float) -> float:
        if not any(self.is_dense):
            return self.products * _SPARSE_PRODUCT + self.entries * _SPARSE_RESULT
        per_byte = _BLAS_BYTE if all(self.is_dense) and self.dtype.kind in "fc" else _MIXED_BYTE
        return self.products * self.dtype.itemsize * per_byte + result_bytes * _WRITE_BYTE

    def _is_flipped(self, row_pieces: int, column_pieces: int) -> bool:
        """Whether kernels take (B.T @ A.T).T, going through B entry by entry instead of A."""
        (a, b), (a_dense, b_dense) = self.sides, self.is_dense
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
        left, right = self.job.operands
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
        a_tiles = ready_tiles(left, a_tiles, (a for a, _ in pairs), self.dtype, a_order)
        b_tiles = ready_tiles(right, b_tiles, (b for _, b in pairs), self.dtype, b_order)

        # Where each of the job's axes is found among the two tiles' axes, laid end to end.
        both = (*left.axes, *right.axes)
        places = [both.index(axis) if axis in both else -1 for axis in range(len(cuts))]
        cells = [tuple([(*a, *b, 0)[place] for place in places]) for a, b in pairs]
        shares = [1.0]
        if len(pairs) > 1:
            priors = [
                a_tiles[a].entries * b_tiles[b].entries / a_tiles[a].shape[-1] for a, b in pairs
            ]
            shares = work_shares(self.job.work(), cuts, cells, priors)
        block_shares: dict[Index, float] = defaultdict(float)
        for cell, share in zip(cells, shares, strict=True):
            block_shares[cell[:-1]] += share

        terms = defaultdict(list)
        for (a_index, b_index), cell, share in zip(pairs, cells, shares, strict=True):
            a, b, index = a_tiles[a_index], b_tiles[b_index], cell[:-1]
            occupied = (*a.occupied(), *b.occupied(), (0, 1))
            terms[index].append(
                estimated(
                    call("matmul", product.matmul, a, b, roams=roams),
                    cell_shape(cuts[:-1], index),
                    order,
                    self.dtype,
                    min(self.products * share, self.entries * block_shares[index]),
                    tuple([occupied[place] for place in places[:-1]]),
                )
            )
        return {
            index: tree_sum(own, self.dtype, self.entries * block_shares[index], machine)
            for index, own in terms.items()
        }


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
