"""Reading Parquet. Footers are read at the call; their statistics give each row group's box."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dsparse.common.arguments import as_duplicates
from dsparse.common.blame import blaming
from dsparse.interop import arrow as arrow_tables
from dsparse.interop.arrow import ColumnRoles, Heading
from dsparse.io.common.casting import fitted
from dsparse.io.common.entries import Entries, Outline, Reader, Span
from dsparse.io.common.files import Place
from dsparse.io.formats.parquet import members as dataset
from dsparse.io.formats.parquet.members import Group, Member, Range
from dsparse.io.streaming.shuffle import Shuffled
from dsparse.model.node import Node
from dsparse.model.part import new_task, opaque_part
from dsparse.model.sample import POINTS, Sample, points_inside
from dsparse.plan.chunks import Chunks
from dsparse.run.execute import evaluate
from dsparse_blocks.core.block import Box
from dsparse_blocks.core.build import OutOfRangeError
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape
from dsparse_blocks.core.survey import strata, thin

# A row group that spans more of the first axis than this says too little of where entries crowd,
# so some such groups are read for a sample.
_NARROW, _SAMPLED_GROUPS = 1 / 8, 16


@dataclass(frozen=True)
class _Reader(Reader):
    """Its spans count rows through all the files, and end where row groups do."""

    layout: ColumnRoles
    members: tuple[Member, ...]
    first_rows: tuple[int, ...]  # of each member, and then the total

    def read(self, span: Span, batch_bytes: int) -> Iterator[Entries]:
        assert span.stop is not None
        for member, (first, stop) in zip(
            self.members, itertools.pairwise(self.first_rows), strict=True
        ):
            if first < span.stop and stop > span.start:
                with member.opened() as parquet:
                    for group in dataset.groups_of(member, parquet):
                        if span.start <= first + group.first_row < span.stop:
                            yield from self._entries(parquet, group, span.bounds or ())

    def _entries(self, parquet: Any, group: Group, bounds: Box) -> Iterator[Entries]:
        for table, row in group.tables(parquet, self.layout.columns):
            own = arrow_tables.dtype_of({f.name: f.type for f in table.schema}, self.layout)
            coords, values = arrow_tables.entries_of(table, self.layout, own, row)
            for axis, (low, high) in zip(coords, bounds, strict=False):
                if axis.min() < low or axis.max() >= high:  # no block would take it
                    raise ValueError(
                        f"row group {group.number} is outside the range that it states"
                    )
            yield Entries(coords, fitted(values, self.dtype), len(values))


class _Outline(Outline):
    can_seek = True

    def __init__(self, reader: _Reader, rows: Sequence[int], boxes: Sequence[Box]) -> None:
        self.reader, self.starts = reader, np.cumsum([0, *rows])
        self.boxes = np.array(boxes, INT64).reshape(len(rows), len(reader.shape), 2)
        self.entries = sum(rows)

    def _span(self, first: int, stop: int) -> Span:
        own = self.boxes[first:stop]
        bounds = zip(
            own[:, :, 0].min(axis=0).tolist(), own[:, :, 1].max(axis=0).tolist(), strict=True
        )
        return Span(int(self.starts[first]), int(self.starts[stop]), None, tuple(bounds))

    def spans(self, count: int) -> list[Span]:
        edges = np.unique(np.searchsorted(self.starts, np.linspace(0, self.entries, count + 1)))
        return list(itertools.starmap(self._span, itertools.pairwise(edges.tolist())))

    def sample(self) -> Sample | None:
        return self._sample if self.entries and self.reader.shape else None

    @cached_property
    def _sample(self) -> Sample:
        owners = np.searchsorted(self.starts, strata(POINTS) * self.entries, "right") - 1
        points = points_inside(self.boxes[owners])
        lows, highs = self.boxes[:, 0].T
        vague = np.flatnonzero((highs - lows)[owners] > _NARROW * (highs.max() - lows.min()))
        if len(vague):
            chosen = np.unique(thin(owners[None, vague], _SAMPLED_GROUPS))
            real = np.hstack([own for group in chosen.tolist() for own in self._points(group)])
            points[:, vague] = real[:, (strata(len(vague)) * real.shape[1]).astype(INT64)]
        return Sample(points, np.ones(POINTS))

    def _points(self, group: int) -> Iterator[Array]:
        for entries in self.reader.read(self._span(group, group + 1), 0):
            yield thin(np.array(entries.coords, INT64), POINTS)


class _Footer(NamedTuple):
    member: Member
    layout: ColumnRoles
    dtype: DType
    ranges: dict[Group, tuple[Range, ...]]


def _read_footer(member: Member, columns: Any, shape: Any, index_base: int) -> _Footer:
    with member.opened() as parquet:
        types = {field.name: field.type for field in parquet.schema_arrow}
        partitions = {name: own for name, own in member.partitions if name not in types}
        member = member._replace(partitions=tuple(partitions.items()))
        names, record, is_ordered = arrow_tables.heading_of(parquet.schema_arrow)
        heading = Heading([*names, *partitions], record, is_ordered and not partitions)
        layout = arrow_tables.find_column_roles(heading, columns, shape, index_base)
        types |= {name: pa.scalar(own).type for name, own in partitions.items()}
        dtype, groups = arrow_tables.dtype_of(types, layout), dataset.groups_of(member, parquet)
        dataset.check_metadata(groups, [own for own in layout.axes if own not in partitions])
        by_axis = [dataset.stated_ranges(parquet, groups, name) for name in layout.axes]
    ranges = {group: tuple(own[place] for own in by_axis) for place, group in enumerate(groups)}
    return _Footer(member, layout, dtype, ranges)


def _common_layout(footers: Sequence[_Footer]) -> ColumnRoles:
    first = footers[0]
    for other in footers:
        if other.layout != first.layout:
            one, another = (
                f"{member.file.path} has columns {layout.columns} and shape {layout.shape}"
                for member, layout, *_ in (first, other)
            )
            raise ValueError(f"{one}, but {another}; columns= and shape= can read them together")
    return first.layout


def _scanned(
    ranges: dict[Group, tuple[Range, ...]], layout: ColumnRoles
) -> dict[Group, tuple[Range, ...]]:
    """With the ranges that the footers lack, found on the workers."""
    unknown = [group for group, stated in ranges.items() if None in stated]
    scans = [new_task("scan", dataset.found_ranges, group, layout.axes) for group in unknown]
    found = evaluate([opaque_part(scan) for scan in scans], {})
    return ranges | dict(zip(unknown, found, strict=True))


def _box(ranges: Sequence[Range], shape: Shape, base: int) -> Box:
    """Within the shape and never empty, so that some task reads the group and sees any fault."""
    box = []
    for own, size in zip(ranges, shape, strict=True):
        low, high = (min(max(end - base, 0), size - 1) for end in own or (0, size))
        box.append((low, high + 1))
    return tuple(box)


def open_tensor(
    path: str,
    *,
    dtype: DType | None,
    chunks: Chunks,
    storage_options: Mapping[str, Any] | None,
    shape: int | Sequence[int] | None = None,
    columns: Sequence[str | int] | None = None,
    index_base: int = 0,
    duplicates: str = "sum",
) -> Node:
    rule, name = as_duplicates(duplicates), Place.at(path, storage_options).url
    members = dataset.find_members(path, storage_options)
    footers = [_read_footer(member, columns, shape, index_base) for member in members]
    footers = [own for own in footers if own.ranges] or footers[:1]  # an empty file has no say
    layout = _common_layout(footers)
    ranges = {group: stated for own in footers for group, stated in own.ranges.items()}
    dtype = np.result_type(*{own.dtype for own in footers}) if dtype is None else dtype
    with blaming(name):
        if (sizes := layout.shape) is None:
            ranges = _scanned(ranges, layout)
            ends = [[own[1] for own in axis if own] for axis in zip(*ranges.values(), strict=True)]
            sizes = layout.shape_for(list(map(max, ends)) or [None] * len(layout.axes))
        if ranges and 0 in sizes:
            raise OutOfRangeError(f"its coordinates are out of range for shape {sizes}")
        as_duplicates(rule, dtype)
    counts = (sum(group.rows for group in own.ranges) for own in footers)
    files = tuple(own.member for own in footers), (0, *itertools.accumulate(counts))
    reader = _Reader(name, sizes, dtype, rule, layout._replace(shape=sizes), *files)
    boxes = [_box(stated, sizes, layout.index_base) for stated in ranges.values()]
    return Shuffled(reader, _Outline(reader, [own.rows for own in ranges], boxes), dtype, chunks)
