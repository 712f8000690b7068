"""Read Parquet. `read` itself reads the footers, whose statistics bound each row group."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np
import pyarrow as pa

from dsparse.common.arguments import as_duplicates, merged_dtype
from dsparse.common.blame import blaming
from dsparse.common.callers import warn_caller
from dsparse.common.fill_values import FillValue, dtype_with_fill
from dsparse.interop import arrow
from dsparse.interop.arrow import ColumnRoles, Heading
from dsparse.interop.labels import LabelIndex, factorize_complete, is_text
from dsparse.io.access.places import Place
from dsparse.io.common.casting import checked_cast
from dsparse.io.common.entries import Entries, Outline, Reader, Span
from dsparse.io.common.options import as_flag
from dsparse.io.formats.parquet import members as dataset
from dsparse.io.formats.parquet.labels import scan_labels
from dsparse.io.formats.parquet.members import Group, Member, Range
from dsparse.io.streaming.shuffle import Shuffled
from dsparse.io.text.hints import kind_doubts, value_doubts
from dsparse.model.node import Node
from dsparse.model.part import new_task, opaque_part
from dsparse.model.sample import POINTS, Sample, points_inside
from dsparse.plan.chunks import Chunks
from dsparse.run.execute import evaluate
from dsparse_blocks.core.block import Box
from dsparse_blocks.core.build import OutOfRangeError
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape
from dsparse_blocks.core.survey import strata, subsample

# A row group that spans more than this share of the first axis says too little of where entries
# crowd, so up to `_SAMPLED_GROUPS` such groups are read for a sample.
_MAX_GROUP_SPAN, _SAMPLED_GROUPS = 1 / 8, 16

_GroupRanges = dict[Group, tuple[Range, ...]]  # a range for each axis


@dataclass(frozen=True)
class _Reader(Reader):
    """Its spans count rows through all the files, and end where row groups do."""

    roles: ColumnRoles
    members: tuple[Member, ...]
    first_rows: tuple[int, ...]  # of each member, and then the total
    indexes: Mapping[str, LabelIndex]  # for the columns that hold labels

    def read(self, span: Span, batch_bytes: int) -> Iterator[Entries]:
        assert span.stop is not None
        for member, (first, stop) in zip(self.members, pairwise(self.first_rows), strict=True):
            if first < span.stop and stop > span.start:
                with member.opened() as parquet:
                    for group in dataset.groups_of(member, parquet):
                        if span.start <= first + group.first_row < span.stop:
                            yield from self._entries(parquet, group, span.bounds or ())

    def _entries(self, parquet: Any, group: Group, bounds: Box) -> Iterator[Entries]:
        for table, row in group.tables(parquet, self.roles.columns):
            for name, index in self.indexes.items():
                ids = index.ids(factorize_complete(table[name], name, row), name, row)
                place = table.column_names.index(name)
                table = table.set_column(place, name, pa.array(ids + self.roles.index_base))
            stored_dtype = arrow.dtype_of({f.name: f.type for f in table.schema}, self.roles)
            coords, values = arrow.entries_of(table, self.roles, stored_dtype, row)
            axes = zip(coords, bounds, strict=False)
            # An entry outside the bounds would be in no block.
            if any(axis.min() < low or axis.max() >= high for axis, (low, high) in axes):
                raise ValueError(f"row group {group.number} is outside the range that it states")
            yield Entries(coords, checked_cast(values, self.dtype), len(values))


class _Outline(Outline):
    can_seek = True

    def __init__(self, reader: _Reader, rows: Sequence[int], boxes: Sequence[Box]) -> None:
        self.reader, self.starts = reader, np.cumsum([0, *rows])
        self.boxes = np.array(boxes, INT64).reshape(len(rows), len(reader.shape), 2)
        self.entries = sum(rows)

    def _span(self, first: int, stop: int) -> Span:
        lows, highs = self.boxes[first:stop].T
        bounds = zip(lows.min(axis=1).tolist(), highs.max(axis=1).tolist(), strict=True)
        return Span(int(self.starts[first]), int(self.starts[stop]), None, tuple(bounds))

    def spans(self, count: int) -> list[Span]:
        edges = np.unique(np.searchsorted(self.starts, np.linspace(0, self.entries, count + 1)))
        return list(starmap(self._span, pairwise(edges.tolist())))

    def sample(self) -> Sample | None:
        return self._sample if self.entries and self.reader.shape else None

    @cached_property
    def _sample(self) -> Sample:
        groups = np.searchsorted(self.starts, strata(POINTS) * self.entries, "right") - 1
        points = points_inside(self.boxes[groups])
        lows, highs = self.boxes[:, 0].T
        is_wide = highs - lows > _MAX_GROUP_SPAN * (highs.max() - lows.min())
        if len(in_wide := np.flatnonzero(is_wide[groups])):
            chosen = np.unique(subsample(groups[None, in_wide], _SAMPLED_GROUPS))
            sampled = np.hstack([batch for at in chosen.tolist() for batch in self._points(at)])
            points[:, in_wide] = sampled[:, (strata(len(in_wide)) * sampled.shape[1]).astype(INT64)]
        return Sample(points, np.ones(POINTS))

    def _points(self, group: int) -> Iterator[Array]:
        for entries in self.reader.read(self._span(group, group + 1), 0):
            yield subsample(np.array(entries.coords, INT64), POINTS)


class _Footer(NamedTuple):
    member: Member
    roles: ColumnRoles
    dtype: DType
    ranges: _GroupRanges
    labelled: tuple[str, ...]  # the axes' columns that hold labels


def _read_footer(
    member: Member, columns: Any, shape: Any, index_base: int, labels: bool | None
) -> _Footer:
    with member.opened() as parquet:
        types = {field.name: field.type for field in parquet.schema_arrow}
        partitions = {name: value for name, value in member.partitions if name not in types}
        member = member._replace(partitions=tuple(partitions.items()))
        names, record, is_ordered = arrow.heading_of(parquet.schema_arrow)
        heading = Heading([*names, *partitions], record, is_ordered and not partitions)
        roles = arrow.find_column_roles(heading, columns, shape, index_base)
        types |= {name: pa.scalar(value).type for name, value in partitions.items()}
        if nulls := [x for x in roles.columns if partitions.get(x) == dataset.NULL_PARTITION]:
            raise ValueError(f"column {nulls[0]!r} is null in every row; drop or fill it first")
        labelled = tuple(x for x in roles.axes if (is_text(types[x]) if labels is None else labels))
        numbered = tuple(name for name in roles.axes if name not in labelled)
        dtype = arrow.dtype_of(types, roles._replace(axes=numbered))
        groups = dataset.groups_of(member, parquet)
        dataset.check_metadata(groups, [name for name in roles.axes if name not in partitions])
        by_axis: list[Sequence[Range]] = [
            [None] * len(groups) if x in labelled else dataset.stated_ranges(parquet, groups, x)
            for x in roles.axes
        ]
    ranges = {group: tuple(axis[place] for axis in by_axis) for place, group in enumerate(groups)}
    return _Footer(member, roles, dtype, ranges, labelled)


def _common_roles(footers: Sequence[_Footer]) -> ColumnRoles:
    first = footers[0]
    for other in footers:
        if other.roles != first.roles:
            one, another = (
                f"{member.file.path} has columns {roles.columns} and shape {roles.shape}"
                for member, roles, *_ in (first, other)
            )
            raise ValueError(f"{one}, but {another}; columns= and shape= can read them together")
        if differing := sorted(set(first.labelled) ^ set(other.labelled)):
            raise ValueError(
                f"column {differing[0]!r} holds text in only one of {first.member.file.path} and "
                f"{other.member.file.path}"
            )
    return first.roles


def _scanned(ranges: _GroupRanges, axes: tuple[str, ...]) -> _GroupRanges:
    """`ranges`, with those that the footers lack computed on the workers."""
    unknown = {
        group: tuple(name for name, ends in zip(axes, stated, strict=True) if ends is None)
        for group, stated in ranges.items()
        if None in stated
    }
    scans = [new_task("scan", dataset.scan_ranges, *asked) for asked in unknown.items()]
    ranges = dict(ranges)
    for group, scanned in zip(unknown, evaluate([*map(opaque_part, scans)], {}), strict=True):
        found = dict(zip(unknown[group], scanned, strict=True))
        ranges[group] = tuple(map(found.get, axes, ranges[group]))
    return ranges


def _box(ranges: Sequence[Range], shape: Shape, base: int) -> Box:
    """A row group's box, clipped but never empty, so that some task reads it and sees any fault."""
    box = []
    for ends, size in zip(ranges, shape, strict=True):
        low, high = (min(max(end - base, 0), size - 1) for end in ends or (0, size))
        box.append((low, high + 1))
    return tuple(box)


class _Options(TypedDict, total=False):
    shape: int | Sequence[int] | None
    columns: Sequence[str | int] | None
    index_base: int
    duplicates: str
    labels: bool | None
    square: bool | None


class _Dataset(NamedTuple):
    name: str
    footers: list[_Footer]
    roles: ColumnRoles
    is_square: bool
    indexes: dict[str, LabelIndex]


def _open(path: str, storage_options: Mapping[str, Any] | None, options: _Options) -> _Dataset:
    """Reads the footers, and the columns that hold labels."""
    name = Place.at(path, storage_options).name
    members = dataset.find_members(path, storage_options)
    layout = options.get("columns"), options.get("shape"), options.get("index_base", 0)
    labels, square = (as_flag(options.get(key), key, None) for key in ("labels", "square"))
    footers = [_read_footer(member, *layout, labels) for member in members]
    footers = [footer for footer in footers if footer.ranges] or footers[:1]  # skip empty files
    roles, labelled = _common_roles(footers), footers[0].labelled
    are_alike = len(labelled) in (0, len(roles.axes))
    with blaming(name):
        if square and not are_alike:
            raise ValueError(
                f"square=True needs axes of one kind, but only {labelled[0]!r} is text"
            )
        if square and len(set(roles.shape or ())) > 1:
            raise ValueError(f"square=True does not fit shape {roles.shape}")
        if square is None:
            square = roles.is_graph and are_alike and len(set(roles.shape or ())) <= 1
        groups = [group for footer in footers for group in footer.ranges]
        indexes = scan_labels(groups, labelled, square)
        for column, size in zip(roles.axes, roles.shape or (), strict=False):
            if column in indexes and (count := len(indexes[column].labels)) > size:
                remedy = "; square=False gives each axis labels of its own" * square
                raise ValueError(
                    f"shape {roles.shape} is too small for the {count} labels of {column!r}{remedy}"
                )
    doubts = []
    if roles.shape is None and roles.value is not None and options.get("columns") is None:
        doubts += value_doubts([*roles.axes, roles.value], range(len(roles.axes)), len(roles.axes))
    if roles.shape is None and square and options.get("square") is None:
        doubts += kind_doubts(roles.axes, [column in labelled for column in roles.axes])
    for doubt in doubts:
        warn_caller(f"{name}: {doubt}")
    return _Dataset(name, footers, roles, square, indexes)


def read_labels(
    path: str, *, storage_options: Mapping[str, Any] | None, **options: Unpack[_Options]
) -> list[Array | None]:
    _, _, roles, _, indexes = _open(path, storage_options, options)
    return [indexes[name].labels if name in indexes else None for name in roles.axes]


def open_tensor(
    path: str,
    *,
    dtype: DType | None,
    chunks: Chunks,
    storage_options: Mapping[str, Any] | None,
    fill_value: FillValue = 0,
    **options: Unpack[_Options],
) -> Node:
    rule = as_duplicates(options.get("duplicates", "sum"))
    name, footers, roles, is_square, indexes = _open(path, storage_options, options)
    # A row group may hold any of the labels.
    base = roles.index_base
    spans = {column: (base, base + len(index.labels) - 1) for column, index in indexes.items()}
    ranges: _GroupRanges = {
        group: tuple(map(spans.get, roles.axes, stated))
        for footer in footers
        for group, stated in footer.ranges.items()
    }
    merged = merged_dtype(rule, np.result_type(*{footer.dtype for footer in footers}), dtype)
    dtype = dtype_with_fill(merged, dtype, fill_value)
    with blaming(name):
        if (sizes := roles.shape) is None:
            ranges = _scanned(ranges, roles.axes)
            by_axis = zip(*ranges.values(), strict=True)
            highs = [[ends[1] for ends in axis if ends] for axis in by_axis]
            sizes = roles.shape_for(list(map(max, highs)) or [None] * len(roles.axes), is_square)
        if ranges and 0 in sizes:
            raise OutOfRangeError(f"its coordinates are out of range for shape {sizes}")
        as_duplicates(rule, dtype)
    counts = (sum(group.rows for group in footer.ranges) for footer in footers)
    files = tuple(footer.member for footer in footers), (0, *accumulate(counts))
    reader = _Reader(name, sizes, dtype, rule, roles._replace(shape=sizes), *files, indexes)
    boxes = [_box(stated, sizes, base) for stated in ranges.values()]
    outline = _Outline(reader, [group.rows for group in ranges], boxes)
    return Shuffled(reader, outline, dtype, chunks, fill_value)
