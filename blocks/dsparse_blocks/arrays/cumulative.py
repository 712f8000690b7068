"""Running sums and products along a block's last axis, in NumPy's order and so its rounding."""

from functools import partial

import numpy as np

from dsparse_blocks.arrays.lines import (
    DENSE_BY_NATURE,
    equal_runs,
    map_dense_lines,
    require_lines,
    varies_along_lines,
)
from dsparse_blocks.core.block import Block, whole_box
from dsparse_blocks.core.combine import assemble
from dsparse_blocks.core.crop import crop
from dsparse_blocks.core.dtypes import INT64
from dsparse_blocks.core.fills import materialize_fill
from dsparse_blocks.core.formats import DENSE_FROM, reformat
from dsparse_blocks.core.ids import offsets
from dsparse_blocks.core.memory import require
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.core.rows import compress, drop_empty_rows


def accumulate(block: Block, ufunc: np.ufunc, carry: Block | None = None) -> Block:
    """`carry` is the result's last cell before each line, if the lines began in another block."""
    if carry is not None:
        if block.fill is not None:  # joining may already write out a line, or all of the carry
            require_lines(0, block.shape[-1], 2 * block.dtype.itemsize)
        origins = [(*[0] * (block.ndim - 1), start) for start in (0, 1)]
        shape = (*block.shape[:-1], block.shape[-1] + 1)
        joined = accumulate(assemble(shape, block.dtype, origins, [carry, block]), ufunc)
        return _from_position(joined, 1)
    if block.fill is not None and block.fill.size > 1 and not varies_along_lines(block):
        block = materialize_fill(block)
    with np.errstate(all="ignore"):
        if block.fill is None and block.format != "dense":
            return _accumulate_runs(block, ufunc)
        running = partial(ufunc.accumulate, axis=1, dtype=block.dtype)
        return map_dense_lines(block, running, block.dtype)


def last_cells(block: Block) -> Block:
    return _from_position(block, block.shape[-1] - 1)


def _from_position(block: Block, start: int) -> Block:
    return reformat(crop(block, (*whole_box(block.shape[:-1]), (start, block.shape[-1]))))


def _accumulate_runs(block: Block, ufunc: np.ufunc) -> Block:
    """A gap acts as a single zero, and the result is constant along it. Zeros stay unstored."""
    if not block.entries:
        return Block.empty(block.shape, block.dtype)
    block = drop_empty_rows(compress(reorder(block, tuple(range(block.ndim)))))
    indptr, indices, values = block.compressed
    # Each line as runs: its leading gap, and then each entry and the gap after it.
    firsts = 2 * indptr[:-1].astype(INT64)
    starts = np.insert(np.add.outer(indices.astype(INT64), [0, 1]).ravel(), firsts, 0)
    running = np.insert(np.column_stack([values, np.zeros_like(values)]).ravel(), firsts, 0)
    bounds = np.append(firsts + np.arange(len(firsts)), len(starts))
    lengths = np.diff(starts, append=0)
    lengths[bounds[1:] - 1] += block.columns
    is_run = lengths > 0
    starts, lengths, running = starts[is_run], lengths[is_run], running[is_run]
    bounds = offsets(is_run)[bounds]
    for _, places in equal_runs(bounds):
        running[places] = ufunc.accumulate(running[places], axis=1, dtype=block.dtype)

    stored = lengths * (running != 0)
    cells, count = block.stored_rows * block.columns, int(stored.sum(dtype=float))
    is_dense, what = count >= DENSE_FROM * cells, f"A running total with {count:,} non-zeros"
    index_bytes = 0 if is_dense else 3 * INT64.itemsize
    require((cells if is_dense else count) * (values.itemsize + index_bytes), what, DENSE_BY_NATURE)
    if is_dense:
        rows = np.repeat(running, lengths).reshape(-1, block.columns)
        return reformat(block.replace(values=rows, indptr=None, indices=None))
    ends = offsets(stored)
    indices = np.arange(ends[-1]) + np.repeat(starts - ends[:-1], stored)
    values = np.repeat(running, stored)
    return reformat(block.replace(values=values, indptr=ends[bounds], indices=indices))
