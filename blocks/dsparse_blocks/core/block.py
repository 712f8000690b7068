"""The block: an immutable N-d array, stored as a matrix."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape, index_dtype
from dsparse_blocks.kernels.base.jit import frozen
from dsparse_blocks.kernels.base.machine import CACHED_BYTES

Format = Literal["dense", "csr", "hypersparse", "rowsparse"]
Order = tuple[int, ...]
Box = tuple[tuple[int, int], ...]  # (start, stop) on each axis

BUFFERS = ("values", "indptr", "indices", "row_ids", "fill")
_DERIVED = ("columns", "dtype", "format", "is_compressed", "nbytes", "ndim", "rows")
_SAME: Any = object()


@lru_cache(maxsize=1024)
def inverse(order: Order) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def long_axes(shape: Sequence[int]) -> Order:
    return tuple([axis for axis, size in enumerate(shape) if size > 1])


def box_shape(box: Box) -> Shape:
    return tuple([stop - start for start, stop in box])


def whole_box(shape: Shape) -> Box:
    return tuple([(0, size) for size in shape])


def slab_shape(shape: Shape, cells: float) -> Shape:
    """The largest box that is contiguous in C order and has at most max(cells, 1) cells."""
    slab, room = [], int(cells)
    for size in reversed(shape):
        slab.append(max(min(size, room), 1))
        room //= max(size, 1)
    return tuple(slab[::-1])


def boxes(box: Box, slab: Shape) -> Iterator[Box]:
    """`box` cut into slabs, in C order."""
    spans = [
        [(first, min(first + step, stop)) for first in range(start, stop, step)]
        for (start, stop), step in zip(box, slab, strict=True)
    ]
    return itertools.product(*spans)


def box_slices(box: Box) -> Any:
    """An index that gives a view of the box, even of a 0-d array."""
    return (*(slice(start, stop) for start, stop in box), ...)


def differs(values: Array, fill: Array | None) -> Array:
    """Where values are not the fill. A NaN equals a fill of NaN."""
    if fill is None:
        return np.asarray(values != values.dtype.type(0))
    if values.dtype.kind == "c":
        return differs(values.real, fill.real) | differs(values.imag, fill.imag)
    if fill.dtype.kind != "f" or not np.isnan(fill).any():
        return np.asarray(values != fill)
    return np.asarray((values != fill) & ((values == values) | (fill == fill)))


def count_values(values: Array) -> int:
    """NumPy counts only booleans quickly, so other dtypes are compared in cache-sized runs."""
    if values.dtype.kind == "b":
        return int(np.count_nonzero(values))
    if len(values) <= CACHED_BYTES:
        return int(np.count_nonzero(values != 0))
    runs = (values[first : first + CACHED_BYTES] for first in range(0, len(values), CACHED_BYTES))
    return sum([int(np.count_nonzero(differs(run, None))) for run in runs])


class Block:
    """An array stored as a matrix: the last axis in `order` is the columns, the rest the rows.

    Two independent choices make the four formats:

    |                      | compressed rows | dense rows |
    | every row is stored  | csr             | dense      |
    | `row_ids` lists rows | hypersparse     | rowsparse  |

    Compressed rows are `indptr`, `indices` and flat `values`; columns ascend within a row and no
    value equals the fill. Dense rows are 2-d `values`. `row_ids` ascend. Unstored cells hold
    `fill`: zero if None, else an array that broadcasts to `shape` and varies along one axis at
    most. The constructor trusts its caller; `build` has the functions that check.
    """

    __slots__ = (*BUFFERS, *_DERIVED, "known_entries", "order", "shape")

    def __init__(
        self,
        shape: Shape,
        order: Order,
        values: Array,
        indptr: Array | None = None,
        indices: Array | None = None,
        row_ids: Array | None = None,
        fill: Array | None = None,
        entries: int | None = None,
    ) -> None:
        self.shape, self.order, self.ndim = shape, order, len(shape)
        self.rows = 1
        for axis in order[:-1]:
            self.rows *= shape[axis]
        self.columns = shape[order[-1]] if order else 1
        self.values, self.dtype, self.nbytes = frozen(values), values.dtype, values.nbytes
        self.row_ids = None if row_ids is None else _index(row_ids, INT64)
        self.fill = None if fill is None or not fill.any() else frozen(fill)
        self.is_compressed = indptr is not None
        self.format: Format
        if indptr is None or indices is None:
            self.indptr: Array | None = None
            self.indices: Array | None = None
            self.format = "dense" if row_ids is None else "rowsparse"
            self.known_entries = entries
        else:
            self.indptr = _index(indptr, index_dtype(len(values)))
            self.indices = _index(indices, index_dtype(self.columns))
            self.format = "csr" if row_ids is None else "hypersparse"
            self.known_entries = len(values)
            self.nbytes += self.indptr.nbytes + self.indices.nbytes
        for array in (self.row_ids, self.fill):
            if array is not None:
                self.nbytes += array.nbytes

    @staticmethod
    def empty(shape: Shape, dtype: DType, fill: Array | None = None) -> "Block":
        no_ids = np.zeros(0, INT64)
        order = tuple(range(len(shape)))
        return Block(shape, order, np.zeros(0, dtype), np.zeros(1, INT64), no_ids, no_ids, fill)

    def replace(
        self,
        *,
        shape: Shape = _SAME,
        order: Order = _SAME,
        values: Array = _SAME,
        indptr: Array | None = _SAME,
        indices: Array | None = _SAME,
        row_ids: Array | None = _SAME,
        fill: Array | None = _SAME,
        entries: int | None = _SAME,
    ) -> "Block":
        if entries is _SAME:
            is_counted = values is _SAME and (fill is _SAME or fill is self.fill)
            entries = self.known_entries if is_counted else None
        return Block(
            self.shape if shape is _SAME else shape,
            self.order if order is _SAME else order,
            self.values if values is _SAME else values,
            self.indptr if indptr is _SAME else indptr,
            self.indices if indices is _SAME else indices,
            self.row_ids if row_ids is _SAME else row_ids,
            self.fill if fill is _SAME else fill,
            entries,
        )

    @property
    def compressed(self) -> tuple[Array, Array, Array]:
        assert self.indptr is not None and self.indices is not None
        return self.indptr, self.indices, self.values

    @property
    def row_shape(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.order[:-1])

    @property
    def stored_rows(self) -> int:
        return self.rows if self.row_ids is None else len(self.row_ids)

    def stored_row_ids(self) -> Array:
        return np.arange(self.rows) if self.row_ids is None else self.row_ids

    @property
    def entries(self) -> int:
        """How many values differ from the fill."""
        if self.known_entries is None:
            values = self.values if self.fill is None else differs(self.values, self.fill_of_rows())
            self.known_entries = count_values(values.ravel())
        return self.known_entries

    @property
    def is_zero(self) -> bool:
        """Whether the block is known to be all zeros without reading a value."""
        return self.fill is None and (not self.values.size or self.known_entries == 0)

    def buffers(self) -> dict[str, Array]:
        if self.format == "dense" and self.fill is None:
            return {"values": self.values}
        return {name: array for name in BUFFERS if (array := getattr(self, name)) is not None}

    def fill_of_rows(self, row_ids: Array | None = None) -> Array | None:
        """The fill of these rows, by default the stored ones, to broadcast to (rows, columns)."""
        fill = self.fill
        if fill is None:
            return None
        if fill.size == 1 or fill.shape[self.order[-1]] > 1:
            return fill.reshape(1, -1)
        level = self.order.index(fill.shape.index(fill.size))
        ids = self.stored_row_ids() if row_ids is None else row_ids
        return fill.ravel()[ids // math.prod(self.row_shape[level + 1 :]) % fill.size, None]

    def transpose(self, axes: Order) -> "Block":
        """Permute the axes as NumPy does. No value moves: only `order` changes."""
        new_axes = inverse(axes)
        shape = tuple([self.shape[axis] for axis in axes])
        order = tuple([new_axes[axis] for axis in self.order])
        fill = None if self.fill is None else self.fill.transpose(axes)
        return self.replace(shape=shape, order=order, fill=fill, entries=self.known_entries)

    def as_matrix(self) -> "Block":
        """The stored rows and columns as a 2-d block. The block must have no fill."""
        assert self.fill is None
        if self.order == (0, 1):
            return self
        return self.replace(shape=(self.rows, self.columns), order=(0, 1))

    def __reduce__(self) -> tuple[Any, ...]:
        # Arrays pickle out of band, so a block crosses the wire without a copy.
        buffers = (getattr(self, name) for name in BUFFERS)
        return Block, (self.shape, self.order, *buffers, self.known_entries)

    def __sizeof__(self) -> int:
        return object.__sizeof__(self) + self.nbytes

    def __repr__(self) -> str:
        return f"Block({self.format}, {self.shape}, {self.dtype}, order={self.order})"


def _index(array: Array, dtype: DType) -> Array:
    return frozen(array if array.dtype is dtype else array.astype(dtype, copy=False))
