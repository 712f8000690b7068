"""Blocks from arrays as users have them: unsorted, with duplicates and zeros, not yet checked."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from dsparse_blocks.core.block import Block, Order
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape, index_dtype
from dsparse_blocks.core.export import drop_fill_entries
from dsparse_blocks.core.formats import reformat
from dsparse_blocks.core.ids import ravel, run_starts, unravel
from dsparse_blocks.core.memory import allocate, require
from dsparse_blocks.core.sorting import sort_entries, sort_rows
from dsparse_blocks.kernels.arrays.structure import CANONICAL, UNSORTED, row_order

# "wrap" sums as NumPy does, where "sum" refuses an integer overflow. "mean" needs floats.
Duplicates = Literal["sum", "min", "max", "mean", "error", "wrap"]

_BORROW = "asarray() can borrow instead, with copy=False."


def check_range(indices: Array, size: int, name: str) -> Array:
    """`indices` in an index dtype. Raises unless they are integers in range(size)."""
    if not indices.size:
        return indices.astype(np.int32)
    if indices.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {indices.dtype}")
    # Viewed as unsigned, a negative index is large, so one pass checks both bounds.
    max_index = int(indices.view(indices.dtype.str.replace("i", "u")).max())
    if max_index >= size or max_index > np.iinfo(indices.dtype).max:
        place = int(np.argmax((indices < 0) | (indices >= size)))
        raise OutOfRangeError(
            f"{name} holds {indices[place]} at position {place}, "
            f"which is out of range for an axis of size {size}"
        )
    return indices.astype(index_dtype(size), copy=False)


class OutOfRangeError(IndexError, ValueError):
    """NumPy calls a coordinate out of range an IndexError and SciPy a ValueError: this is both."""


def from_dense(array: Array, dtype: DType) -> Block:
    """The axes keep their order in memory, so the block may share the array's buffer."""
    order = tuple(range(array.ndim))
    if not array.size:
        return Block.empty(array.shape, dtype)
    if not array.flags.c_contiguous:
        by_stride = tuple(sorted(order, key=lambda axis: -array.strides[axis]))
        order = by_stride if array.transpose(by_stride).flags.c_contiguous else order
    stored = array.transpose(order)
    if stored.dtype != dtype or not stored.flags.c_contiguous:
        require(stored.size * dtype.itemsize, f"A copy of an array of shape {array.shape}")
        stored = stored.astype(dtype, order="C")
    block = Block(array.shape, order, stored.reshape(-1, stored.shape[-1] if order else 1))
    if dtype.kind == "b" and stored.view(np.uint8).max() > 1:  # bytes viewed as booleans
        block = block.replace(values=block.values.view(np.uint8) != 0)
    return reformat(block)


def copy_shared(block: Block, arrays: Sequence[Array]) -> Block:
    """The block with a copy of any buffer that it shares with `arrays`."""
    copies: dict[str, Any] = {}
    for name, buffer in block.buffers().items():
        if any(map(np.may_share_memory, arrays, itertools.repeat(buffer))):
            require(buffer.nbytes, "A copy of the input", _BORROW)
            copies[name] = allocate(buffer.shape, buffer.dtype, "A copy")
            copies[name][...] = buffer
    return block.replace(**copies, entries=block.known_entries) if copies else block


def from_entries(
    coords: Sequence[Array],
    values: Array,
    shape: Shape,
    duplicates: Duplicates = "sum",
    fill: Array | None = None,
) -> Block:
    """From coordinates known to be in range. The block may share memory with the arguments."""
    return from_listing(list_entries(coords, values, shape, duplicates), fill)


def from_listing(listing: Block, fill: Array | None, values: Array | None = None) -> Block:
    """The block with `fill` in the cells that are not listed. `values` may replace the listed ones.

    A listing is sorted compressed rows with no duplicates. Unlike a block it may store any value,
    so a zero stays until the fill, in the final dtype, says what can be dropped.
    """
    if fill is not None or (values is not None and values is not listing.values):
        listing = listing.replace(values=listing.values if values is None else values, fill=fill)
    return reformat(drop_fill_entries(listing)) if listing.values.size else reformat(listing)


def list_entries(
    coords: Sequence[Array], values: Array, shape: Shape, duplicates: Duplicates
) -> Block:
    """A listing from coordinates known to be in range. It may share memory with the arguments."""
    count = len(values)
    if not count:
        return Block.empty(shape, values.dtype)
    rows, columns = ravel(coords[:-1], shape[:-1], count), ravel(coords[-1:], shape[-1:], count)
    return _merged(sort_entries(shape, tuple(range(len(shape))), rows, columns, values), duplicates)


def list_compressed(
    shape: Shape, order: Order, indptr: Array, indices: Array, values: Array
) -> Block:
    """A listing from CSR or CSC arrays, which are checked. It may share memory with them."""
    rows = shape[order[0]] if len(shape) == 2 else 1
    indices = check_compressed(rows, shape[order[-1]], indptr, indices, values)
    return _merged(Block(shape, order, values[: len(indices)], indptr, indices), "wrap")


def check_compressed(rows: int, columns: int, indptr: Array, indices: Array, data: Array) -> Array:
    """Validate CSR arrays, and return the indices that `indptr` covers."""
    if indptr.dtype.kind not in "iu":
        raise TypeError(f"indptr must hold integers, not {indptr.dtype}")
    if indptr.shape != (rows + 1,):
        raise ValueError(f"indptr has shape {indptr.shape}, but {rows} rows need ({rows + 1},)")
    if indices.ndim != 1 or indices.shape != data.shape:
        raise ValueError(f"indices has shape {indices.shape}, but data has shape {data.shape}")
    if indptr[0] != 0:
        raise ValueError(f"indptr must start at 0, not at {indptr[0]}")
    if (falls := indptr[1:] < indptr[:-1]).any():
        row = int(falls.argmax())
        raise ValueError(
            f"indptr must never fall, but goes from {indptr[row]} to {indptr[row + 1]} "
            f"at position {row + 1}"
        )
    count = int(indptr[-1])
    if count > len(indices):
        raise ValueError(f"indptr ends at {count}, but indices has only {len(indices)} entries")
    return check_range(indices[:count], columns, "indices")


def from_rows(
    coords: Sequence[Array],
    features: Array,
    shape: Shape,
    duplicates: Duplicates = "sum",
    fill: Array | None = None,
) -> Block:
    """From whole rows at coordinates known to be in range. The block may share their memory."""
    if not features.size:
        return Block.empty(shape, features.dtype, fill)
    row_ids = ravel(coords, shape[:-1], len(features))

    def site_at(place: int) -> tuple[int, ...]:
        return tuple(int(axis[0]) for axis in unravel(row_ids[[place]], shape[:-1]))

    if (row_ids[1:] <= row_ids[:-1]).any():
        ascending = np.argsort(row_ids, kind="stable")
        row_ids, features = row_ids[ascending], features[ascending]
        starts = run_starts(row_ids)
        if len(starts) < len(row_ids):
            features = _merge_runs(features, starts, duplicates, site_at)
            row_ids = row_ids[starts]
    return reformat(Block(shape, tuple(range(len(shape))), features, row_ids=row_ids, fill=fill))


def _merged(block: Block, duplicates: Duplicates) -> Block:
    state = row_order(*block.compressed[:2])
    if state == UNSORTED:
        block = sort_rows(block)
        state = row_order(*block.compressed[:2])
    return block if state == CANONICAL else _merge_duplicates(block, duplicates)


def _merge_duplicates(block: Block, duplicates: Duplicates) -> Block:
    indptr, indices, values = block.compressed
    is_first = np.ones(len(indices) + 1, bool)
    np.not_equal(indices[1:], indices[:-1], out=is_first[1:-1])
    is_first[indptr] = True
    starts = np.flatnonzero(is_first[:-1])

    def cell_at(place: int) -> tuple[int, ...]:
        row = block.stored_row_ids()[[np.searchsorted(indptr, place, "right") - 1]]
        coords = [*unravel(row, block.row_shape), indices[[place]]]
        return tuple(int(axis[0]) for axis in coords[: block.ndim])

    merged = _merge_runs(values, starts, duplicates, cell_at)
    indptr = np.searchsorted(starts, indptr)
    return block.replace(values=merged, indptr=indptr, indices=indices[starts])


def _merge_runs(
    values: Array, starts: Array, duplicates: Duplicates, cell_at: Callable[[int], tuple[int, ...]]
) -> Array:
    """One value for each run along the first axis. `cell_at` names a place in an error."""
    if duplicates == "error":
        repeated = cell_at(starts[(np.diff(starts, append=len(values)) > 1).argmax()])
        raise ValueError(f"coords holds {repeated} more than once, and duplicates='error'")
    if duplicates in ("min", "max"):
        return (np.minimum if duplicates == "min" else np.maximum).reduceat(values, starts)
    if duplicates == "mean":
        return _average_runs(values, starts)
    sums, overflow = _sum_runs(values, starts)
    if overflow is not None and duplicates == "sum":
        raise _overflow_error(cell_at(starts[overflow]), values.dtype)
    return sums


def _average_runs(values: Array, starts: Array) -> Array:
    counts = np.diff(starts, append=len(values)).reshape(-1, *[1] * (values.ndim - 1))
    with np.errstate(all="ignore"):
        means = np.add.reduceat(values, starts, dtype=np.result_type(values, np.float64)) / counts
    # Equal values have exactly that value as their mean, which a rounded sum can miss.
    are_equal = np.logical_and.reduceat(values == values[starts].repeat(counts.ravel(), 0), starts)
    return np.where(are_equal, values[starts], means.astype(values.dtype, copy=False))


def _sum_runs(values: Array, starts: Array) -> tuple[Array, int | None]:
    """The sum of each run along the first axis, and the first run that overflowed, if any."""
    with np.errstate(all="ignore"):
        sums = np.add.reduceat(values, starts, dtype=values.dtype)
    if values.dtype.kind not in "iu":
        return sums, None
    # The 32-bit halves of the values add up exactly, and a sum that wrapped disagrees with them.
    wide = INT64 if values.dtype.kind == "i" else np.dtype(np.uint64)
    words = values.astype(wide, copy=False)
    lower = np.add.reduceat(words & 0xFFFFFFFF, starts)
    upper = np.add.reduceat(words >> 32, starts) + (lower >> 32)
    actual = sums.astype(wide)
    wrong = np.argwhere((actual >> 32 != upper) | (actual & 0xFFFFFFFF != lower & 0xFFFFFFFF))
    return sums, int(wrong[0, 0]) if len(wrong) else None


class SumOverflowError(OverflowError, ValueError):
    """Duplicates add up to more than their dtype holds: an overflow, and also a bad argument."""


def _overflow_error(cell: tuple[int, ...], dtype: DType) -> SumOverflowError:
    return SumOverflowError(f"The sum of the duplicates at {cell} overflows {dtype}; widen dtype=")
