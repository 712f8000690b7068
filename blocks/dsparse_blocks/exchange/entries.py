"""Listed entries, in any order and with duplicates, on their way to the blocks of a tensor."""

from collections.abc import Sequence

import numpy as np

from dsparse_blocks.core import build
from dsparse_blocks.core.block import Block, Box, box_shape
from dsparse_blocks.core.dtypes import Array, DType, Shape, index_dtype
from dsparse_blocks.core.memory import require
from dsparse_blocks.exchange.parcels import Field
from dsparse_blocks.exchange.partition import partition


def entry_dtypes(shape: Shape, dtype: DType) -> list[DType]:
    """Of the fields: the values, and the coordinates on each axis."""
    return [dtype, *map(index_dtype, shape)]


def entry_bytes(shape: Shape, dtype: DType) -> int:
    return sum(field.itemsize for field in entry_dtypes(shape, dtype))


def entry_fields(
    coords: Sequence[Array], values: Array, cuts: Sequence[Array]
) -> tuple[Array, list[Field]]:
    """The grid cells that have entries, and fields with a run for each.

    Duplicates stay, in their order, since a partial sum might overflow or round differently.
    """
    coords, values, edges = partition(coords, values, cuts)
    cells = np.flatnonzero(np.diff(edges))
    edges = np.append(edges[cells], len(values))
    return cells, [Field(array, edges) for array in (values, *coords)]


def listing_of_entries(
    coords: Sequence[Array], values: Array, box: Box, duplicates: build.Duplicates
) -> Block:
    """The listing at `box` of a tensor, from entries in the tensor's coordinates."""
    require(len(values) * (values.itemsize + 4 * len(box)), "Sorting the entries of a block")
    relative = [
        (axis - axis.dtype.type(start) if start else axis).astype(
            index_dtype(stop - start), copy=False
        )
        for axis, (start, stop) in zip(coords, box, strict=True)
    ]
    try:
        return build.list_entries(relative, values, box_shape(box), duplicates)
    except ValueError:
        pass
    # Again, so that the error names the cell as the user knows it.
    return build.list_entries(coords, values, tuple(stop for _, stop in box), duplicates)
