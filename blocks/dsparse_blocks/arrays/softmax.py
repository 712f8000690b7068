"""Softmax along a block's last axis, a whole row at a time."""

import numpy as np

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.cells import fill_array
from dsparse_blocks.core.dtypes import Array
from dsparse_blocks.core.fills import materialize_fill
from dsparse_blocks.core.formats import convert, reformat
from dsparse_blocks.core.memory import require
from dsparse_blocks.core.reorder import reorder


def _of_rows(rows: Array, is_log: bool) -> Array:
    require(2 * rows.nbytes, "A block of a softmax")
    with np.errstate(all="ignore"):
        shifted = rows - rows.max(-1, keepdims=True)  # so that exp cannot overflow
        weights = np.exp(shifted)
        totals = weights.sum(-1, keepdims=True)
        if is_log:
            shifted -= np.log(totals)
        else:
            weights /= totals
    return np.asarray(shifted if is_log else weights)


def softmax(block: Block, is_log: bool) -> Block:
    """exp(x) / sum(exp(x)), or its logarithm. The rows without entries share the result's fill."""
    order, length = tuple(range(block.ndim)), block.shape[-1]
    if block.fill is not None and block.fill.size != block.fill.shape[-1]:
        block = materialize_fill(block)
    block = convert(reorder(block, order), "rowsparse").replace(order=order)
    fill = _of_rows(np.broadcast_to(fill_array(block), (*[1] * order[-1], length)), is_log)
    values = _of_rows(block.values, is_log)
    return reformat(Block(block.shape, order, values, row_ids=block.row_ids, fill=fill))
