"""A block as pieces for an exchange, and a block from the pieces of others.

A piece is a box of a block. Most travel as entries, which kernels cut and join for all pieces at
once. One that is dense and large, or whose fill is a vector, travels as a pickled block.
"""

import math
import pickle
from collections.abc import Sequence

import numpy as np

from dsparse_blocks.core.block import Block, Order, differs
from dsparse_blocks.core.combine import assemble
from dsparse_blocks.core.crop import crop
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape, index_dtype
from dsparse_blocks.core.export import entries
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.ids import offsets, ravel_axes
from dsparse_blocks.core.sorting import sort_entries
from dsparse_blocks.exchange.entries import entry_dtypes
from dsparse_blocks.exchange.parcels import Field
from dsparse_blocks.exchange.partition import partition

_BYTE = np.dtype(np.uint8)
_MIN_DENSE_PIECE = 1 << 14  # bytes, from which a pickle costs less than listing the entries


def piece_dtypes(extents: Shape, dtype: DType) -> list[DType]:
    """Of the fields: shapes, fills, pickles, values and coordinates. No piece exceeds `extents`."""
    return [INT64, dtype, _BYTE, *entry_dtypes(extents, dtype)]


def grid_points(axes: Sequence[Array]) -> Array:
    """(n, ndim): every choice of one number from each axis, in C order."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def cut_pieces(block: Block, cuts: Sequence[Array], extents: Shape) -> list[Field]:
    """Fields with a run for each grid cell between `cuts`, which enclose all the non-zeros."""
    starts, shapes = (grid_points([*map(f, cuts)]) for f in (lambda x: x[:-1], np.diff))
    dtypes, no_runs = piece_dtypes(extents, block.dtype), np.zeros(len(starts) + 1, INT64)
    fields = [Field.of_rows(shapes), *(Field(np.zeros(0, x), no_runs) for x in dtypes[1:])]
    is_dense = not block.is_compressed and block.nbytes >= _MIN_DENSE_PIECE * len(starts)
    if is_dense or (block.fill is not None and block.fill.size > 1):
        boxes = np.stack([starts, starts + shapes], axis=-1).tolist()
        pickles = [pickle.dumps(crop(block, tuple(map(tuple, box))), 5) for box in boxes]
        lengths = np.array([*map(len, pickles)])
        fields[2] = Field(np.frombuffer(b"".join(pickles), _BYTE), offsets(lengths))
        return fields
    if block.fill is not None:
        fields[1] = Field.of_rows(np.repeat(block.fill.ravel(), len(starts)))
    coords, values, edges = partition(*entries(block), cuts)
    fields[3] = Field(values, edges)
    for axis, coordinate in enumerate(coords):
        if starts[:, axis].any():
            shifts = starts[:, axis].astype(coordinate.dtype)
            coordinate = coordinate - np.repeat(shifts, np.diff(edges))
        fields[4 + axis] = Field(coordinate.astype(dtypes[4 + axis], copy=False), edges)
    return fields


def piece_shapes(fields: Sequence[Field]) -> Array:
    return fields[0].values.reshape(-1, len(fields) - 4)


def join_pieces(fields: Sequence[Field], origins: Array, shape: Shape, order: Order) -> Block:
    """A block with the disjoint pieces at the (n, ndim) `origins`, and zeros elsewhere."""
    (_, fills, pickles, values, *coords), shapes = fields, piece_shapes(fields)
    fill = fills.values[:1]
    has_one_fill = not len(fill) or (
        len(fills.values) == len(shapes)
        and not differs(fills.values, fill).any()
        and shapes.prod(axis=1, dtype=object).sum() == math.prod(shape)
    )
    if has_one_fill and not len(pickles.values):
        placed = [
            axis.values + np.repeat(starts.astype(index_dtype(size)), values.lengths)
            if starts.any()
            else axis.values
            for axis, starts, size in zip(coords, origins.T, shape, strict=True)
        ]
        return _from_entries(placed, values.values, fill, shape, order)
    blocks = [
        pickle.loads(pickles.run(n).data)
        if len(pickles.run(n))
        else _from_entries([x.run(n) for x in coords], values.run(n), fills.run(n), sizes, order)
        for n, sizes in enumerate(map(tuple, shapes.tolist()))
    ]
    return reformat(assemble(shape, fill.dtype, [*map(tuple, origins.tolist())], blocks))


def _from_entries(
    coords: Sequence[Array], values: Array, fill: Array, shape: Shape, order: Order
) -> Block:
    """From distinct entries. `fill` holds one value, or none for zero."""
    fill_array = fill.reshape((1,) * len(shape)) if len(fill) else None
    if not len(values):
        return Block.empty(shape, values.dtype, fill_array)
    rows = ravel_axes(dict(enumerate(coords)), shape, order[:-1], len(values))
    block = sort_entries(shape, order, rows, coords[order[-1]], values)
    return reformat(block.replace(fill=fill_array))
