"""Read .npz files: SciPy's and pydata/sparse's arrays, or a dense one. Nothing is unpickled."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dsparse.common.arguments import as_shape
from dsparse.common.callers import warn_caller
from dsparse.common.fill_values import FillValue, refuse_fill_value
from dsparse.io.access.files import File
from dsparse.io.common.entries import Entries, Outline, Reader, Span
from dsparse.io.common.options import with_chunks
from dsparse.io.formats.npz.archive import Archive, Member
from dsparse.io.streaming.shuffle import Shuffled, reversed_axes
from dsparse.model.node import Node
from dsparse.model.sample import MAX_POINTS, POINTS, Sample, points_inside
from dsparse.nodes.arrays.reshape import reshaped
from dsparse.nodes.arrays.transpose import transposed
from dsparse.plan.chunks import Chunks
from dsparse_blocks.core.block import Box, whole_box
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape, index_dtype, value_dtype
from dsparse_blocks.core.survey import strata

_ENTRY_BYTES = 16
_ENTRIES_PER_POINT = 1 << 12  # of the sample of a large file
_SPARSE_MEMBERS = (
    "data shape format indices indptr row col coords offsets _is_array fill_value compressed_axes"
).split()


class _Stored(NamedTuple):
    reader: "_Reader"
    shape: Shape  # of the array; the reader's axes may each merge several of its axes
    order: tuple[int, ...]  # the array's axes, as the file stores them


def open_tensor(
    path: str,
    *,
    dtype: DType | None,
    chunks: Chunks,
    storage_options: Mapping[str, Any] | None,
    fill_value: FillValue = 0,
    key: str | None = None,
) -> Node:
    with Archive(File.at(path, storage_options)) as archive:
        prefix, dense = _find(archive, key)
        if dense:
            refuse_fill_value(fill_value, f"the dense array {dense!r} in {archive.path}")
        else:
            fill_value = _fill_value(archive, f"{prefix}fill_value", fill_value)
        reader, shape, order = _dense(archive, dense) if dense else _sparse(archive, prefix)
        outline = _Outline(reader, archive)
    axes = tuple(range(len(shape)))
    if len(reader.shape) == len(shape) and order in (axes, axes[::-1]):
        make = Shuffled if order == axes else reversed_axes
        return make(reader, outline, dtype, chunks, fill_value)
    merged = Shuffled(reader, outline, dtype, "auto", fill_value)
    permuted = reshaped(merged, tuple(shape[axis] for axis in order))
    return with_chunks(transposed(permuted, tuple(map(order.index, axes))), chunks)


def _find(archive: Archive, key: Any) -> tuple[str, str | None]:
    """The prefix of a sparse array's members, or else the name of a dense one."""
    names = archive.names
    starts = [name.removesuffix("data") for name in names if name.endswith("data")]
    prefixes = {start.rstrip("_./"): start for start in starts if f"{start}shape" in names}
    sparse = {prefix + suffix for prefix in prefixes.values() for suffix in _SPARSE_MEMBERS}
    others = [name for name in names if name not in sparse]
    keys, chosen = [*prefixes, *others], key
    if key is None and ("" in prefixes or len(keys) == 1):
        chosen = "" if "" in prefixes else keys[0]
    if isinstance(chosen, str) and chosen in prefixes:
        prefix = prefixes[chosen]
        if key != "" and (unknown := [name for name in others if name.startswith(prefix)]):
            warn_caller(
                f"{archive.path} also holds {unknown[:20]}, which dsparse does not know and has "
                "not applied to the sparse array" + "; key='' reads it with no warning" * (not key)
            )
        return prefix, None
    if chosen in names:
        return "", chosen
    fault = f"holds {len(keys)} arrays" if key is None else f"has no array {key!r}"
    raise ValueError(f"{archive.path} {fault}; pass key=, one of {keys[:20]}")


def _fill_value(archive: Archive, name: str, requested: FillValue) -> FillValue:
    """The value of the unlisted cells: what the file states, as pydata/sparse's do, if it does."""
    if name not in archive.names:
        return requested
    if (member := archive.member(name)).size != 1:
        raise ValueError(f"{archive.path} is damaged: {name} is not one number")
    stated: FillValue = archive.whole(member)[0]
    if not np.array_equal(requested, stated, equal_nan=True):
        refuse_fill_value(requested, f"{archive.path}, whose own fill_value is {stated},")
    return stated


@dataclass(frozen=True)
class _Reader(Reader):
    """Its spans count stored values, or for BSR blocks of values."""

    file: File
    format: str
    data: Member
    indices: tuple[Member, ...] = ()  # arrays with an index for each value, or block of values
    table: Member | None = None  # `indptr` or `offsets`, which is held whole

    @property
    def block_shape(self) -> Shape:
        return self.data.header.shape[1:] if self.format == "bsr" else (1, 1)

    @property
    def items(self) -> int:
        return self.data.size // math.prod(self.block_shape)

    def fault(self, cause: str) -> ValueError:
        return ValueError(f"{self.path} is damaged: {cause}")

    @property
    def members(self) -> list[Member]:
        return [self.data, *self.indices, *([self.table] if self.table else [])]

    @property
    def has_checksum(self) -> bool:
        return True

    def verify(self) -> None:
        with Archive(self.file) as archive:
            for member in {member.name: member for member in self.members}.values():
                archive.verify(member)

    def read_table(self, archive: Archive, bounds: Box | None = None) -> tuple[Array, int]:
        """The offsets of diagonals, or the pointers of the rows in `bounds` and the first row."""
        if self.table is None:
            return np.zeros(0, INT64), 0
        first, has_pointers = 0, self.format in ("csr", "bsr")
        if bounds and has_pointers:
            first, stop = (row // self.block_shape[0] for row in bounds[0])
            with archive.stream(self.table, first) as take:
                table = take(stop - first + 1).astype(INT64)
        else:
            table = archive.whole(self.table).astype(INT64)
        falls = (table[1:] < table[:-1]).any()
        if has_pointers and ((table[0] and not first) or falls or table[-1] > self.items):
            raise self.fault(f"indptr must rise from 0 to at most {self.items}, the entries")
        return table, first

    def read(self, span: Span, batch_bytes: int) -> Iterator[Entries]:
        cells, stop = math.prod(self.block_shape), span.stop or 0
        step = max(batch_bytes // _ENTRY_BYTES // cells, 1)
        with Archive(self.file) as archive, ExitStack() as stack:
            table, first_row = self.read_table(archive, span.bounds)
            if first_row and table[0] != span.start:
                raise self.file.changed()
            data = stack.enter_context(archive.stream(self.data, span.start * cells))
            streams = [stack.enter_context(archive.stream(m, span.start)) for m in self.indices]
            for first in range(span.start, stop, step):
                count = min(step, stop - first)
                values = data(count * cells).astype(self.dtype)
                if self.format == "dense":
                    kept = np.flatnonzero(values)
                    coords = list(np.unravel_index(kept + first, self.shape))
                else:
                    indices = [take(count) for take in streams]
                    coords, kept = self._cells(table, first, count, indices)
                    coords = [axis[kept] for axis in coords]
                    if first_row:
                        coords[0] += first_row * self.block_shape[0]
                yield Entries(list(map(self._checked, coords, self.shape)), values[kept], count)

    def _cells(
        self, table: Array, first: int, count: int, indices: list[Array]
    ) -> tuple[list[Array], Any]:
        """The coordinates of a batch's values, and which of those are entries."""
        if self.format == "coo":
            return indices, slice(None)
        if self.format == "dia":
            places = np.arange(first, first + count)
            if self.data.header.fortran_order:
                columns, diagonals = np.divmod(places, len(table))
            else:
                diagonals, columns = np.divmod(places, self.data.header.shape[1])
            rows = columns - table[diagonals]
            return [rows, columns], (rows >= 0) & (rows < self.shape[0]) & (columns < self.shape[1])
        # SciPy allows unused room after the last row.
        low, high = np.searchsorted(table, [first, first + count - 1], "right") - 1
        ends = np.append(table[low + 1 : high + 1], first + count)
        rows = np.repeat(np.arange(low, high + 1), np.diff(ends, prepend=first))
        used = max(min(count, int(table[-1]) - first), 0)
        if self.format == "csr":
            return [rows, indices[0]][-len(self.shape) :], slice(used)
        (height, width), offsets = self.block_shape, np.indices(self.block_shape).reshape(2, -1)
        columns = self._checked(indices[0][:used], self.shape[1] // width).astype(INT64)
        coords = [rows[:used, None] * height + offsets[0], columns[:, None] * width + offsets[1]]
        return [axis.ravel() for axis in coords], slice(used * height * width)

    def _checked(self, indices: Array, size: int) -> Array:
        if len(indices) and (indices.min() < 0 or int(indices.max()) >= size):
            wrong = indices[((indices < 0) | (indices >= size)).argmax()]
            raise self.fault(f"the index {wrong} is outside an axis of size {size}")
        return indices.astype(index_dtype(size))


def _dense(archive: Archive, name: str) -> _Stored:
    data = archive.member(name)
    if not data.header.shape:
        raise ValueError(f"{name!r} in {archive.path} is a single number, not an array")
    dtype, shape = value_dtype(data.header.dtype), data.header.stored_shape
    reader = _Reader(archive.path, shape, dtype, "sum", archive.file, "dense", data)
    order = tuple(range(len(shape)))[:: -1 if data.header.fortran_order else 1]
    return _Stored(reader, data.header.shape, order)


def _sparse(archive: Archive, prefix: str) -> _Stored:
    def has(name: str) -> bool:
        return prefix + name in archive.names

    def index(name: str, *sizes: int) -> Member:
        member = archive.member(prefix + name, "iu")
        expect(member.header.shape == sizes, f"{name} has shape {member.header.shape}, not {sizes}")
        return member

    def expect(condition: Any, cause: str) -> None:
        if not condition:
            raise ValueError(f"{archive.path} is damaged: {cause}")

    data, sizes = archive.member(prefix + "data"), archive.member(prefix + "shape", "iu")
    expect(len(sizes.header.shape) == 1 and 0 < sizes.size <= 64, "its shape is no list of sizes")
    try:
        shape = as_shape(archive.whole(sizes).tolist())
    except ValueError as error:
        raise ValueError(f"{archive.path}: {error}") from None
    # A file that does not name its format is CSR by custom, if it has pointers.
    format = archive.word(prefix + "format") if has("format") else "csr" if has("indptr") else "coo"
    if has("compressed_axes") and format in ("csr", "csc"):
        format = "gcxs"
    ranks = {"csr": 1, "csc": 1, "gcxs": 1, "coo": 1, "dia": 2, "bsr": 3}
    expect(format in ranks, f"its format {format[:20]!r} is none of {', '.join(ranks)}")
    stored = data.header.shape
    expect(len(stored) == ranks[format], f"{format} data cannot have shape {stored}")
    allows_ndim = format in ("coo", "gcxs") or len(shape) == 2 or (format, len(shape)) == ("csr", 1)
    expect(allows_ndim, f"{format} cannot have shape {shape}")
    dtype = value_dtype(data.header.dtype)
    reader = _Reader(archive.path, shape, dtype, "sum", archive.file, format, data)
    order = tuple(range(len(shape)))
    if format == "dia":
        return _Stored(replace(reader, table=index("offsets", stored[0])), shape, order)
    if format == "coo" and has("coords"):
        coords = index("coords", len(shape), stored[0])
        return _Stored(replace(reader, indices=tuple(map(coords.row, order))), shape, order)
    if format == "coo" or (format, len(shape)) == ("gcxs", 1):
        expect(len(shape) <= 2, f"it has no coords for shape {shape}")
        names = ("row", "col")[-len(shape) :] if format == "coo" else ("indices",)
        members = tuple(index(name, stored[0]) for name in names)
        return _Stored(replace(reader, format="coo", indices=members), shape, order)
    if format in ("csc", "gcxs"):
        # Either is CSR of the matrix whose rows are the compressed axes, and columns the others.
        leading = [1]
        if format == "gcxs":
            leading = archive.whole(archive.member(prefix + "compressed_axes", "iu")).tolist()
        trailing = [axis for axis in order if axis not in leading]
        is_split = leading and trailing and len(leading + trailing) == len(shape)
        expect(is_split, f"compressed_axes {leading[:64]} do not fit shape {shape}")
        order = (*leading, *trailing)
        merged = tuple(math.prod(shape[axis] for axis in side) for side in (leading, trailing))
        reader = replace(reader, shape=merged, format="csr")
    block = reader.block_shape
    if format == "bsr":
        fits = all(side and not size % side for size, side in zip(shape, block, strict=True))
        expect(fits and not data.header.fortran_order, f"blocks of {block} do not tile {shape}")
    rows = math.prod(reader.shape[:-1]) // block[0]
    indices, indptr = index("indices", stored[0]), index("indptr", rows + 1)
    return _Stored(replace(reader, indices=(indices,), table=indptr), shape, order)


class _Outline(Outline):
    def __init__(self, reader: _Reader, archive: Archive) -> None:
        self.shape, self.items, self.entries = reader.shape, reader.items, reader.data.size
        self.can_seek = all(map(archive.can_seek, reader.members))
        self.points: Array | None = None
        self.row_starts: Array | None = None  # (2, n): some rows, and the first item of each
        indptr, _ = reader.read_table(archive)
        if reader.format in ("csr", "bsr") and len(reader.shape) == 2 and indptr[-1]:
            count = min(max(int(indptr[-1]) // _ENTRIES_PER_POINT, POINTS), MAX_POINTS)
            self.points = points_inside(np.broadcast_to(whole_box(self.shape), (count, 2, 2)))
            rows = np.searchsorted(indptr, (strata(count) * indptr[-1]).astype(INT64), "right") - 1
            self.points[0] = rows * reader.block_shape[0]
            self.row_starts = np.array([self.points[0], indptr[rows]])
        elif reader.format == "dense" and self.items:
            rows = np.unique((strata(POINTS) * self.shape[0]).astype(INT64))
            self.row_starts = np.array([rows, rows * (self.items // self.shape[0])])

    def spans(self, count: int) -> list[Span]:
        ends = sorted({self.items * share // count for share in range(count + 1)})
        if self.row_starts is not None and count > 1:
            places = np.searchsorted(self.row_starts[1], ends[1:-1])
            chosen = self.row_starts[:, np.unique(places[places < self.row_starts.shape[1]])]
            marks = [(0, 0), *(mark for mark in chosen.T.tolist() if mark[1])]
            if 2 * len(marks) >= count:  # else a few rows hold most, and must be divided
                pairs = itertools.pairwise([*marks, (self.shape[0], self.items)])
                others = whole_box(self.shape[1:])
                return [Span(a, b, a, ((low, high), *others)) for (low, a), (high, b) in pairs]
        return [Span(start, stop, start) for start, stop in itertools.pairwise(ends)]

    def sample(self) -> Sample | None:
        return None if self.points is None else Sample(self.points, np.ones(self.points.shape[1]))
