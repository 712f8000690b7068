"""One block from several: laid side by side, or added."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.cells import all_row_ids, main_order
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape, as_operand, index_dtype
from dsparse_blocks.core.fills import Placed, with_one_fill
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.ids import offsets, ravel, union, unravel
from dsparse_blocks.core.memory import allocate, allocate_entries, require, shrink
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.core.rows import (
    compress,
    copy_entries,
    entry_rows,
    kernel_operands,
    row_lengths,
    store_rows,
)
from dsparse_blocks.core.threads import map_spans, row_spans, span_count
from dsparse_blocks.kernels.arrays.patterns import add_rows


def assemble(
    shape: Shape, dtype: DType, origins: Sequence[Shape], blocks: Sequence[Block]
) -> Block:
    """A block of `shape` with these disjoint blocks at `origins`, and zeros elsewhere."""
    if len(blocks) == 1 and blocks[0].shape == shape:
        return blocks[0]
    fill, placed = with_one_fill(shape, dtype, list(zip(blocks, origins, strict=True)))
    placed = [(block, origin) for block, origin in placed if block.entries]
    if not placed:
        return Block.empty(shape, dtype, fill)
    order = main_order([block for block, _ in placed])
    placed = [(reorder(block, order), origin) for block, origin in placed]
    placed.sort(key=lambda piece: [piece[1][axis] for axis in order])
    frame = Block.empty(shape, dtype, fill).replace(order=order)
    if sum(block.values.size for block, _ in placed) == math.prod(shape):
        return reformat(_assemble_dense(frame, placed))
    if any(block.is_compressed or block.columns != frame.columns for block, _ in placed):
        placed = [(compress(block), origin) for block, origin in placed]
    stacked = _stack(frame, placed)
    return reformat(_interleave(frame, placed) if stacked is None else stacked)


def _assemble_dense(frame: Block, placed: Placed) -> Block:
    """Assemble blocks that together store every cell. `frame` is the result, still empty."""
    stored = allocate(tuple(frame.shape[axis] for axis in frame.order), frame.dtype, "A block")
    for block, origin in placed:
        box = tuple(slice(origin[axis], origin[axis] + block.shape[axis]) for axis in frame.order)
        stored[box] = block.values.reshape(stored[box].shape)
    return Block(frame.shape, frame.order, stored.reshape(-1, frame.columns), fill=frame.fill)


def _row_ids_in(frame: Block, block: Block, origin: Shape, ids: Array | None = None) -> Array:
    """The frame's ids for those of the block's rows, by default for all that it stores."""
    ids = block.stored_row_ids() if ids is None else ids
    coords = zip(frame.order, unravel(ids, block.row_shape), strict=False)
    moved = [np.add(coordinate, origin[axis], dtype=INT64) for axis, coordinate in coords]
    return ravel(moved, frame.row_shape, len(ids)).astype(INT64, copy=False)


def _outer_rows(block: Block) -> Array:
    return np.array([0, block.rows - 1]) if block.row_ids is None else block.row_ids[[0, -1]]


def _stack(frame: Block, placed: Placed) -> Block | None:
    """Concatenate blocks of whole rows that follow one another; None for any other layout."""
    if any(block.columns != frame.columns for block, _ in placed):
        return None
    spans = [_row_ids_in(frame, block, origin, _outer_rows(block)) for block, origin in placed]
    if any(before[-1] > after[0] for before, after in itertools.pairwise(spans)):
        return None
    blocks, row_ids = [block for block, _ in placed], None
    require(sum(block.nbytes for block in blocks), "A block")
    if (rows := sum(block.stored_rows for block in blocks)) < frame.rows:
        row_ids = np.concatenate([_row_ids_in(frame, *piece) for piece in placed])
    values = np.concatenate([block.values for block in blocks])
    if not blocks[0].is_compressed:
        return Block(frame.shape, frame.order, values, row_ids=row_ids, fill=frame.fill)
    indptr, row = np.zeros(rows + 1, index_dtype(len(values))), 0
    for block in blocks:
        first, row = row, row + block.stored_rows
        np.add(block.compressed[0][1:], indptr[first], out=indptr[first + 1 : row + 1])
    indices = np.concatenate([block.compressed[1] for block in blocks])
    return frame.replace(values=values, indptr=indptr, indices=indices, row_ids=row_ids)


def _interleave(frame: Block, placed: Placed) -> Block:
    """Assemble any disjoint blocks, all with compressed rows or all with whole dense rows."""
    placed = sorted(placed, key=lambda piece: piece[1][frame.order[-1]])
    ids = [_row_ids_in(frame, block, origin) for block, origin in placed]
    row_ids = union(ids)
    places = [np.searchsorted(row_ids, block_ids) for block_ids in ids]
    if not placed[0][0].is_compressed:
        dense = allocate((len(row_ids), frame.columns), frame.dtype, "A block")
        for (block, _), rows in zip(placed, places, strict=True):
            dense[rows] = block.values
        return Block(frame.shape, frame.order, dense, row_ids=row_ids, fill=frame.fill)

    lengths = np.zeros(len(row_ids), INT64)
    for (block, _), rows in zip(placed, places, strict=True):
        lengths[rows] += row_lengths(block)
    indptr = offsets(lengths)
    index = index_dtype(frame.columns)
    indices, values = allocate_entries(int(indptr[-1]), index, frame.dtype, "A block")
    ends = indptr[:-1].copy()
    for (block, origin), rows in zip(placed, places, strict=True):
        counts, shift = row_lengths(block), origin[frame.order[-1]]
        copy_entries(block, block.compressed[0][:-1], counts, ends[rows], shift, indices, values)
        ends[rows] += counts
    return frame.replace(values=values, indptr=indptr, indices=indices, row_ids=row_ids)


def add(blocks: Sequence[Block]) -> Block:
    """The sum of blocks of one shape and dtype that have no fill. Sparse ones stay sparse."""
    terms = [block for block in blocks if not block.is_zero]
    if len(terms) < 2:
        return terms[0] if terms else blocks[0]
    order = main_order(terms)
    terms = [reorder(term, order) for term in terms]
    if any(term.format == "dense" for term in terms) or not any(t.is_compressed for t in terms):
        return reformat(_add_dense_rows(terms))
    while len(terms) > 1:
        terms = [*terms[2:], _add_compressed(compress(terms[0]), compress(terms[1]))]
    return reformat(terms[0])


def _add_dense_rows(terms: Sequence[Block]) -> Block:
    first, row_ids = terms[0], all_row_ids(terms)
    rows = first.rows if row_ids is None else len(row_ids)
    total = allocate((rows, first.columns), first.dtype, "A sum of blocks", zeros=True)
    with np.errstate(all="ignore"):
        for term in terms:
            if term.is_compressed:
                total[entry_rows(term), term.indices] += term.values
            elif term.row_ids is None:
                total += term.values
            else:
                places = term.row_ids if row_ids is None else np.searchsorted(row_ids, term.row_ids)
                total[places] += term.values
    return Block(first.shape, first.order, total, row_ids=row_ids)


def _add_compressed(a: Block, b: Block) -> Block:
    row_ids = all_row_ids([a, b])
    a, b = store_rows(a, row_ids), store_rows(b, row_ids)
    capacity = a.entries + b.entries
    indptr = np.empty(a.stored_rows + 1, index_dtype(capacity))
    indices, values = allocate_entries(capacity, index_dtype(a.columns), a.dtype, "A sum of blocks")
    left, right = kernel_operands(a), kernel_operands(b)
    a_indptr, b_indptr = left[0], right[0]

    def add_span(first: int, stop: int) -> tuple[int, Array]:
        """Writes from where the span would start if no entries met before it."""
        start, rows = int(a_indptr[first]) + int(b_indptr[first]), slice(first, stop + 1)
        ends = np.empty(stop - first + 1, indptr.dtype) if first else indptr[rows]
        out = ends, indices[start:], as_operand(values)[start:]
        add_rows(a_indptr[rows], *left[1:], b_indptr[rows], *right[1:], *out)
        return start, ends

    spans = [span for span in row_spans(a_indptr, span_count(3 * capacity)) if span[0] < span[1]]
    added = map_spans(add_span, spans)
    for (first, stop), (start, ends) in zip(spans[1:], added[1:], strict=True):
        target, length = indptr[first], ends[-1]
        np.add(ends[1:], target, out=indptr[first + 1 : stop + 1])
        for array in (indices, values) if target < start else ():
            array[target : target + length] = array[start : start + length]
    count = int(indptr[-1])
    return a.replace(values=shrink(values, count), indptr=indptr, indices=shrink(indices, count))
