"""A chain on dense rows under masks of whole rows, as between a network's layers.

Every row that no operand stores has the same values, so one row of fills proves the result's.
"""

from collections.abc import Sequence

import numpy as np

from dsparse_blocks.arrays.runs import evaluate_in_runs
from dsparse_blocks.core.block import Block, long_axes
from dsparse_blocks.core.cells import Cells, fill_array
from dsparse_blocks.core.dtypes import Array, Shape
from dsparse_blocks.core.export import dense_view
from dsparse_blocks.core.ids import union
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.core.rows import drop_empty_rows, expand, store_rows
from dsparse_blocks.formulas.chain import Chain

_MAX_WASTE = 4  # cells visited for each value of the largest operand
_MAX_CHANNELS = 1 << 14  # of a row of fills that is made although no row is stored


def is_masked_by_rows(blocks: Sequence[Block], shape: Shape) -> bool:
    """Whether each block is a few fairly full rows, one row for all, or a flag for some rows."""
    spanning = [block for block in blocks if block.shape == shape]
    if not spanning or len(spanning) == len(blocks):
        return False
    order, rows, has_mask = spanning[0].order, 0, False
    column = order[-1]
    for block in blocks:
        if block.shape == shape:
            if block.order != order or block.row_ids is None:
                return False
            if not set(long_axes(fill_array(block).shape)) <= {column}:
                return False
            rows = max(rows, block.stored_rows)
        elif not set(long_axes(block.shape)) <= {column}:
            is_flags = block.shape == (*shape[:column], 1, *shape[column + 1 :])
            if not is_flags or block.format == "dense" or fill_array(block).size > 1:
                return False
            rows, has_mask = max(rows, block.entries), True
    if not rows and shape[column] > _MAX_CHANNELS:
        return False
    return has_mask and rows * shape[column] <= _MAX_WASTE * max(x.values.size for x in spanning)


@np.errstate(all="ignore")
def evaluate_by_rows(chain: Chain, blocks: Sequence[Block], shape: Shape) -> Block:
    """chain(*blocks), for blocks of which `is_masked_by_rows` holds."""
    first = next(block for block in blocks if block.shape == shape)
    order, columns = first.order, first.columns
    listed = {}
    for number, block in enumerate(blocks):
        if not set(long_axes(block.shape)) <= {order[-1]}:
            block = reorder(block, order).replace(order=order)
            listed[number] = expand(drop_empty_rows(block) if block.row_ids is None else block)
    row_ids = union([block.stored_row_ids() for block in listed.values()])
    stored: list[Array] = []
    unstored: list[Array] = []
    for number, block in enumerate(blocks):
        unstored.append(
            (fill_array(block) if number in listed else dense_view(block)).reshape(1, -1)
        )
        stored.append(
            store_rows(listed[number], row_ids).values if number in listed else unstored[-1]
        )
    fill = chain(*unstored)
    fill = fill.reshape([-1 if axis == order[-1] else 1 for axis in range(len(shape))])
    values, nonzeros = evaluate_in_runs(chain, stored, (len(row_ids), columns))
    pattern = Block(shape, order, np.broadcast_to(values, (len(row_ids), columns)), row_ids=row_ids)
    return Cells(pattern).filled(values, fill if fill.any() else None, nonzeros)
