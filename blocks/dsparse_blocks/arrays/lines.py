"""What operations along a block's last axes share. A line is the cells that differ only there."""

from collections.abc import Callable, Iterator

import numpy as np

from dsparse_blocks.core.block import Block, long_axes
from dsparse_blocks.core.cells import fill_array
from dsparse_blocks.core.dtypes import Array, DType
from dsparse_blocks.core.formats import convert, reformat
from dsparse_blocks.core.ids import run_starts
from dsparse_blocks.core.memory import require
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.core.rows import drop_empty_rows

DENSE_BY_NATURE = "Slice the tensor first, or use smaller chunks on workers with room for them."


def equal_runs(indptr: Array) -> Iterator[tuple[Array, Array]]:
    """For each length of run: which runs have it, and their places as the rows of a matrix.

    NumPy then works on all of those at once, and n values have under sqrt(2 n) + 1 lengths.
    """
    lengths = np.diff(indptr)
    ascending = np.argsort(lengths, kind="stable")
    for runs in np.split(ascending, run_starts(lengths[ascending]))[1:]:
        yield runs, indptr[runs, None] + np.arange(lengths[runs[0]])


def varies_along_lines(block: Block, axes: int = 1) -> bool:
    """Whether the fill varies along any of the last `axes` axes."""
    return bool(long_axes(fill_array(block).shape[block.ndim - axes :]))


def require_lines(count: int, length: int, cell_bytes: int) -> None:
    """Refuse `count` whole lines that do not fit beside a fill along them and its copy."""
    what = f"A result that is dense along an axis of {length:,}"
    require((count + 2) * length * cell_bytes, what, DENSE_BY_NATURE)


def map_dense_lines(block: Block, function: Callable[[Array], Array], dtype: DType) -> Block:
    """`function` of a matrix of the lines with entries. All others share the result's fill.

    So if the fill varies across the lines, `function` must give the same for any constant line.
    """
    order, length = tuple(range(block.ndim)), block.shape[-1]
    block = reorder(block, order)
    is_dense = block.format == "dense"
    block = block if is_dense else drop_empty_rows(block)
    # The input's lines are written out too, unless they are dense already.
    cell_bytes = dtype.itemsize + block.dtype.itemsize * block.is_compressed
    require_lines(block.stored_rows, length, cell_bytes)
    block = block if is_dense else convert(block, "rowsparse")
    fill = None
    if block.stored_rows < block.rows:
        line = fill_array(block).reshape(-1, fill_array(block).shape[-1])[:1]
        fill = function(np.broadcast_to(line, (1, length))).reshape(*[1] * order[-1], length)
    values = function(block.values).reshape(-1, length)
    return reformat(Block(block.shape, order, values, row_ids=block.row_ids, fill=fill))
