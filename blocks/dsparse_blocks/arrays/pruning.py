"""Keeping the largest values along a block's last axis."""

from typing import NamedTuple

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.cells import Cells
from dsparse_blocks.core.dtypes import INT64, Array, DType, index_dtype
from dsparse_blocks.core.fills import materialize_fill
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.memory import allocate_entries, shrink
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.core.rows import row_lengths
from dsparse_blocks.core.sorting import sort_rows
from dsparse_blocks.kernels.products.pruned import prune_dense, prune_rows


class Pruning(NamedTuple):
    """Keeps non-zeros of at least `floor`, and of those each row's `k` largest. NaN is dropped."""

    floor: float | None  # a value that the dtype holds exactly
    k: int | None

    def limits(self, dtype: DType, columns: int) -> tuple[Array, int]:
        """The floor and k as a kernel takes them."""
        lowest = -np.inf if dtype.kind == "f" else 0 if dtype.kind == "b" else np.iinfo(dtype).min
        floors = np.array([lowest if self.floor is None else self.floor], dtype)
        # With k above the row length a row never fills up, so the kernel builds no heap.
        return floors, columns + 1 if self.k is None or self.k >= columns else self.k


def in_column_order(block: Block) -> Block:
    """Sort, in place, the unordered rows that a pruning kernel has just written."""
    return reformat(sort_rows(block, is_new=True) if block.entries else block)


def prune(block: Block, pruning: Pruning) -> Block:
    """Prune each row along the last axis. The values must be real, and k above zero."""
    if block.fill is not None and pruning.floor is not None:
        is_kept = block.fill >= pruning.floor
        if not is_kept.all():  # a fill that is pruned anyway need not be materialised
            fill = np.where(is_kept, block.fill, block.dtype.type(0))
            block = Cells(block).filled(block.values, fill)
    block = materialize_fill(block)
    if block.is_zero:
        return Block.empty(block.shape, block.dtype)
    if block.order[-1:] != (order := tuple(range(block.ndim)))[-1:]:
        block = reorder(block, order)
    floors, k = pruning.limits(block.dtype, block.columns)
    if block.is_compressed:
        capacity = int(row_lengths(block).clip(max=min(k, block.entries)).sum(dtype=INT64))
    else:
        capacity = min(k * block.stored_rows, block.entries)
    indptr = np.empty(block.stored_rows + 1, index_dtype(capacity))
    indices, values = allocate_entries(capacity, index_dtype(block.columns), block.dtype, "A block")
    if block.is_compressed:
        prune_rows(*block.compressed, floors, k, indptr, indices, values)
    else:
        prune_dense(block.values.ravel(), block.columns, floors, k, indptr, indices, values)
    count = int(indptr[-1])
    values, indices = shrink(values, count), shrink(indices, count)
    return in_column_order(block.replace(values=values, indptr=indptr, indices=indices))
