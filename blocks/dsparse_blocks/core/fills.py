"""Changing a block's fill, and giving several blocks one fill so that they can be assembled."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from dsparse_blocks.core.block import Block, Box, box_shape, differs, long_axes
from dsparse_blocks.core.cells import Cells, cells_of, fill_array
from dsparse_blocks.core.dtypes import Array, DType, Shape
from dsparse_blocks.core.formats import DENSE_FROM, convert, reformat
from dsparse_blocks.core.memory import fits, require
from dsparse_blocks.core.outer import apply_outer, common_value, without_repeats
from dsparse_blocks.core.reorder import reorder

Placed = list[tuple[Block, Shape]]  # blocks with the coordinates of their first cells

# If the blocks' edges make more grid cells than this, gaps are not listed and the fill is zero.
_MAX_GAP_CELLS = 1 << 20


def crop_fill(fill: Array | None, box: Box) -> Array | None:
    if fill is None:
        return None
    spans = zip(box, fill.shape, strict=True)
    return fill[(*(slice(*span) if size > 1 else slice(None) for span, size in spans), ...)]


def refill(block: Block, fill: Array | None) -> Block:
    """The same values with another fill. Cells where the two fills differ become stored."""
    old = fill_array(block)
    new = np.zeros((1,) * block.ndim, block.dtype) if fill is None else fill
    if block.format == "dense" or not block.ndim:
        return reformat(convert(block, "dense").replace(fill=fill))
    if len({*long_axes(old.shape), *long_axes(new.shape)}) < 2 and not differs(old, new).any():
        return block.replace(fill=fill, entries=block.known_entries)
    cells = cells_of([block, reorder(_where_different(old, new, block.shape), block.order)])
    return cells.filled(cells.of_block(block), fill)


def _where_different(first: Array, second: Array, shape: Shape) -> Block:
    """A block that stores the cells where two fills differ."""
    if len({*long_axes(first.shape), *long_axes(second.shape)}) < 2:
        first, second = differs(first, second), np.zeros((1,) * len(shape), bool)
    blocks = [Block.empty(fill.shape, fill.dtype, fill) for fill in (first, second)]
    return apply_outer(differs, blocks, shape, may_fill=False)


def materialize_fill(block: Block) -> Block:
    """The same values with no fill, for operations that cannot handle a fill."""
    if block.fill is None:
        return block
    return checked_refill(
        block,
        None,
        f"Storing the non-zero fill of a {block.shape} block, as x + 1 or fill_value= gives,",
        "Slice or reduce it first, or use smaller chunks on workers with room for them.",
    )


def checked_refill(block: Block, fill: Array | None, what: str, remedy: str) -> Block:
    """As `refill`, for a fill of one value, after counting whether the result can fit."""
    is_stored = differs(fill_array(block), fill)
    cells = int(np.count_nonzero(is_stored)) * (math.prod(block.shape) // is_stored.size)
    require(cells * block.dtype.itemsize * (block.format != "dense"), what, remedy)
    if cells >= DENSE_FROM * math.prod(block.shape):
        block = convert(block, "dense")
    return refill(block, fill)


def subtract_fill(block: Block) -> Block:
    """block - fill, as a block with no fill."""
    if block.fill is None:
        return block
    if not block.values.size:
        return Block.empty(block.shape, block.dtype)
    cells = Cells(block)
    return cells.filled(block.values - cells.of_array(block.fill), None)


def with_one_fill(shape: Shape, dtype: DType, placed: Placed) -> tuple[Array | None, Placed]:
    """The fill that leaves the least to store, and the blocks and gaps converted to that fill."""
    if all(block.fill is None for block, _ in placed):
        return None, placed
    gaps = _gaps(shape, dtype, placed)
    placed = placed + (gaps or [])
    options = [None, *(() if gaps is None else _candidates(shape, dtype, placed))]
    fill = min(options, key=lambda option: _stored_cells(option, placed))
    return fill, [(refill(block, crop_fill(fill, _box(block, at))), at) for block, at in placed]


def _box(block: Block, origin: Shape) -> Box:
    return tuple((start, start + size) for start, size in zip(origin, block.shape, strict=True))


def _gaps(shape: Shape, dtype: DType, placed: Placed) -> Placed | None:
    """Blocks of zeros for the cells that no block covers; None if there would be too many."""
    if sum(math.prod(block.shape) for block, _ in placed) == math.prod(shape):
        return []
    boxes = [_box(block, origin) for block, origin in placed]
    edges = [
        sorted({0, size, *(edge for box in boxes for edge in box[axis])})
        for axis, size in enumerate(shape)
    ]
    if math.prod(map(len, edges)) > _MAX_GAP_CELLS:
        return None
    is_gap = np.ones([len(axis_edges) - 1 for axis_edges in edges], bool)
    for box in boxes:
        is_gap[tuple(map(slice, *np.transpose([*map(np.searchsorted, edges, box)])))] = False
    spans = [list(itertools.pairwise(axis_edges)) for axis_edges in edges]
    gaps = [tuple(map(list.__getitem__, spans, cell)) for cell in np.argwhere(is_gap).tolist()]
    return [(Block.empty(box_shape(box), dtype), tuple(low for low, _ in box)) for box in gaps]


def _candidates(shape: Shape, dtype: DType, placed: Placed) -> Iterator[Array]:
    """Fills to try: the largest block's common value, and a vector of the fills on each axis."""
    sparse = [piece for piece in placed if piece[0].format != "dense"] or placed
    by_size = sorted(sparse, key=lambda piece: math.prod(piece[0].shape))
    value = common_value(fill_array(by_size[-1][0]))
    yield value
    min_stored = min(_stored_cells(fill, placed) for fill in (None, value))
    for axis, size in enumerate(shape):
        # Each block copies its part of the line, and comparing it takes a few masks.
        if 1 < size < min_stored and fits(size * (2 * dtype.itemsize + 4)):
            line = np.repeat(value, size, axis)
            for block, origin in by_size:
                fill = fill_array(block)
                fill = fill if fill.size == fill.shape[axis] else common_value(fill)
                line.reshape(-1)[slice(*_box(block, origin)[axis])] = fill.ravel()
            yield without_repeats(line)


def _stored_cells(fill: Array | None, placed: Placed) -> float:
    """An estimate of the extra values to store with this fill, counting the fill itself."""
    total = 0.0 if fill is None else float(fill.size)
    for block, origin in placed:
        if block.format != "dense":
            old, new = fill_array(block), crop_fill(fill, _box(block, origin))
            if new is not None and new.size > 1 and old.size > 1 and old.shape != new.shape:
                value = common_value(old)
                share = min(differs(old, value).mean() + differs(new, value).mean(), 1)
            else:
                share = differs(old, new).mean()
            total += float(share) * math.prod(block.shape)
    return total
