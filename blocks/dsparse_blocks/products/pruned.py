"""A product under a mask, a threshold or a top k, holding little more than what is kept."""

import itertools
import math

import numpy as np

from dsparse_blocks.arrays.elementwise import masked
from dsparse_blocks.arrays.pruning import Pruning, in_column_order, prune
from dsparse_blocks.arrays.reshape import reshape
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.combine import assemble
from dsparse_blocks.core.crop import crop
from dsparse_blocks.core.dtypes import INT64, index_dtype
from dsparse_blocks.core.export import count_nonzero
from dsparse_blocks.core.fills import materialize_fill
from dsparse_blocks.core.formats import DENSE_FROM
from dsparse_blocks.core.ids import locate, offsets, table_pays
from dsparse_blocks.core.memory import allocate_entries, fits, require, shrink
from dsparse_blocks.core.outer import broadcast
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.core.rows import compress
from dsparse_blocks.kernels.base.machine import CACHED_BYTES
from dsparse_blocks.kernels.products.pruned import multiply_pruned
from dsparse_blocks.products.masked import masked_product
from dsparse_blocks.products.matmul import block_diagonal, product_shape
from dsparse_blocks.products.sparse import compact_columns, entries_in_rows, join, through_rows
from dsparse_blocks.products.with_fill import matmul, product_with_fills

# Where no kernel prunes as it goes, the product is made and pruned this many cells at a time.
_SLAB_CELLS = 1 << 18
_MAX_SLABS = 1 << 20

# The kernel's output buffers start at this many entries, and double on each call up to the limit.
_FIRST_ROOM, _MAX_ROOM = 1 << 14, 1 << 22

# Panels of columns need this many products per entry of B, and per entry of A in each panel.
_PANELS_FROM = 16

# A full BLAS product beats one dot product per cell once the mask keeps this share of the cells.
_BLAS_FROM_DENSITY = 0.1

# A mask that holds whole lines as its fill is listed cell by cell, if they are under this share.
_LISTED_SHARE, _LISTED_CELL_BYTES = 0.01, 64


def _mask_and_prune(product: Block, mask: Block | None, pruning: Pruning | None) -> Block:
    """Apply the mask, then the pruning, to complete sums."""
    product = product if mask is None else masked(product, mask)
    return product if pruning is None else prune(product, pruning)


def pruned_matmul(a: Block, b: Block, mask: Block | None, pruning: Pruning | None) -> Block:
    """a @ b, masked and pruned. Operands have 2+ axes; the boolean mask has the result's shape."""
    shape = product_shape(a.shape, b.shape)
    if a.is_zero or b.is_zero or (mask is not None and mask.is_zero):
        return Block.empty(shape, a.dtype)
    a, b = (reshape(side, (1,) * (len(shape) - side.ndim) + side.shape) for side in (a, b))
    has_fill = a.fill is not None or b.fill is not None
    if mask is not None and _saves_work(mask, a, b):
        multiply = product_with_fills if has_fill else masked_product
        return _mask_and_prune(multiply(a, b, materialize_fill(mask)), None, pruning)
    if len(shape) == 2:
        return _of_matrices(a, b, mask, pruning)
    if has_fill and pruning is None:
        return _mask_and_prune(matmul(a, b), mask, None)
    # Each row of the result must be a row of one matrix product.
    batch, (rows, columns), inner = shape[:-2], shape[-2:], a.shape[-1]
    count = math.prod(batch)
    left = reshape(broadcast(a, (*batch, rows, inner)), (count * rows, inner))
    if math.prod(b.shape[:-2]) > 1:
        left = block_diagonal(reorder(materialize_fill(left), (0, 1)), count)
        b = broadcast(b, (*batch, inner, columns))
    right = reshape(b, (left.shape[1], columns))
    flat = None if mask is None else reshape(mask, (count * rows, columns))
    return reshape(_of_matrices(left, right, flat, pruning), shape)


def _saves_work(mask: Block, a: Block, b: Block) -> bool:
    """Whether to work out the mask's cells one by one, and no others."""
    cells = math.prod(mask.shape)
    if mask.fill is not None:
        has_fill, kept = a.fill is not None or b.fill is not None, count_nonzero(mask)
        return has_fill and kept < _LISTED_SHARE * cells and fits(kept * _LISTED_CELL_BYTES)
    is_blas = a.format == b.format == "dense" and a.dtype.kind in "fc"
    return mask.entries < (_BLAS_FROM_DENSITY if is_blas else DENSE_FROM) * cells


def _of_matrices(a: Block, b: Block, mask: Block | None, pruning: Pruning | None) -> Block:
    has_fill = a.fill is not None or b.fill is not None
    is_complement = mask is None or (mask.fill is not None and mask.fill.size == 1)
    if pruning and is_complement and "dense" not in (a.format, b.format) and not has_fill:
        return _in_panels(a, b, mask, pruning)
    return _in_slabs(a, b, mask, pruning)


def _in_slabs(a: Block, b: Block, mask: Block | None, pruning: Pruning | None) -> Block:
    shape, a = (a.shape[0], b.shape[1]), reorder(a, (0, 1))
    rows = a.stored_rows if a.fill is None else a.rows
    cells = rows * shape[1]
    if a.fill is None and b.fill is None and (a.is_compressed or b.is_compressed):
        cells = min(cells, a.entries * b.entries // max(min(b.shape[0], b.entries), 1) + 1)
    # Each slab reads all of B, which must not cost more than making the slab.
    count = min(-(-cells // max(_SLAB_CELLS, b.values.size // 4)), rows)
    if not 1 < count <= _MAX_SLABS:
        return _mask_and_prune(matmul(a, b), mask, pruning)
    b = reorder(b, (0, 1)) if a.is_compressed else b
    mask = None if mask is None else reorder(mask, (0, 1))
    firsts = np.arange(1, count) * (rows // count)
    cuts = [0, *(firsts if rows == a.rows else a.stored_row_ids()[firsts]).tolist(), shape[0]]
    slabs = []
    for span in itertools.pairwise(cuts):
        product = matmul(crop(a, (span, (0, a.shape[1]))), b)
        slab_mask = None if mask is None else crop(mask, (span, (0, shape[1])))
        slabs.append(_mask_and_prune(product, slab_mask, pruning))
    return assemble(shape, a.dtype, [(first, 0) for first in cuts[:-1]], slabs)


def _in_panels(a: Block, b: Block, complement: Block | None, pruning: Pruning) -> Block:
    """If rows are long, prune each panel of columns, and then prune what the panels kept."""
    a, b = (compress(reorder(side, (0, 1), keep_compressed=True)) for side in (a, b))
    (rows, inner), columns = a.shape, b.shape[1]
    count = -(-columns * a.dtype.itemsize // CACHED_BYTES)
    min_products = _PANELS_FROM * max(b.entries, count * a.entries)
    if count == 1 or a.entries * b.entries < min_products or _count_products(a, b) < min_products:
        return _in_kernel(a, b, complement, pruning)
    cuts, panels = [columns * i // count for i in range(count + 1)], []
    for span in itertools.pairwise(cuts):
        skipped = None if complement is None else crop(complement, ((0, rows), span))
        panels.append(_in_kernel(a, crop(b, ((0, inner), span)), skipped, pruning))
    origins = [(0, first) for first in cuts[:-1]]
    return prune(assemble((rows, columns), a.dtype, origins, panels), pruning)


def _count_products(a: Block, b: Block) -> int:
    a, b = through_rows(a, b)
    return entries_in_rows(b.compressed[0], a.compressed[1])


def _in_kernel(a: Block, b: Block, complement: Block | None, pruning: Pruning) -> Block:
    shape, index = (a.shape[0], b.shape[1]), index_dtype(b.shape[1])
    a, b = through_rows(a, b)
    skipped = Block.empty(shape, np.dtype(bool)) if complement is None else complement
    skipped = compress(reorder(skipped, (0, 1), keep_compressed=True))
    if not (a.entries and b.entries):
        return Block.empty(shape, a.dtype)
    column_ids = None
    if not table_pays(b.columns, b.entries):
        b, column_ids = compact_columns(b)
        skipped = join(skipped, column_ids)
    pointers, skips, _ = skipped.compressed
    rows = a.stored_row_ids()
    rows = rows if skipped.row_ids is None else locate(skipped.row_ids, rows)
    starts, stops = (np.where(rows < 0, 0, pointers[rows + end]).astype(INT64) for end in (0, 1))

    floors, k = pruning.limits(a.dtype, b.columns)
    indptr, left = a.compressed[0], a.compressed[1:]
    sums, ends = np.zeros(b.columns, a.dtype), np.empty(a.stored_rows + 1, INT64)
    lengths, runs, done, room = [], [], 0, _FIRST_ROOM
    while done < a.stored_rows:
        indices, values = allocate_entries(room + min(k, b.columns), index, a.dtype, "A block")
        skipping = (starts[done:], stops[done:], skips)
        count = multiply_pruned(
            indptr[done:], *left, *b.compressed, *skipping, floors, k, sums, ends, indices, values
        )
        lengths.append(np.diff(ends[: count + 1]))
        runs.append((shrink(indices, ends[count]), shrink(values, ends[count])))
        done, room = done + count, min(2 * room, _MAX_ROOM)
    require(sum(i.nbytes + v.nbytes for i, v in runs), "What is kept of a block of a product")
    indices, values = (np.concatenate(arrays) for arrays in zip(*runs, strict=True))
    del runs
    indices = indices if column_ids is None else column_ids[indices]
    pointers = offsets(np.concatenate(lengths))
    return in_column_order(Block(shape, (0, 1), values, pointers, indices, a.row_ids))
