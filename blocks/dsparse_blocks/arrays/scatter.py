"""Moving a block's values to other cells of a larger block."""

from dsparse_blocks.core.block import Block
from dsparse_blocks.core.build import from_entries
from dsparse_blocks.core.dtypes import Array, Shape
from dsparse_blocks.core.export import entries
from dsparse_blocks.core.fills import materialize_fill


def scatter(block: Block, points: Array, shape: Shape) -> Block:
    """out[*points[:, i]] += block[i], with zeros elsewhere."""
    (places, *coords), values = entries(materialize_fill(block))
    return from_entries([*points[:, places], *coords], values, shape, "wrap")


def diagonal_matrix(vector: Block) -> Block:
    (places,), values = entries(materialize_fill(vector))
    return from_entries([places, places], values, vector.shape * 2)
