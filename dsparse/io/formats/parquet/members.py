"""The files of a Parquet dataset, and their row groups."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from dsparse.common.blame import blaming
from dsparse.interop.arrow import coordinates
from dsparse.io.access.files import File
from dsparse.io.access.places import Place
from dsparse.io.atomic.targets import is_marker, unfinished

_BATCH_ROWS = 1 << 17
_BUFFER_BYTES = 1 << 20

# The total is in each name, so that a reader can tell when a part has gone missing.
_NUMBERED_PART = re.compile(r"part-\d+-of-(\d+)\.parquet")
_INTEGER = re.compile(r"-?\d{1,18}")

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"  # the value in the folder of a column's nulls

Range = tuple[int, int] | None  # the minimum and maximum coordinate, if known


def part_names(total: int) -> list[str]:
    return [f"part-{number:05}-of-{total:05}.parquet" for number in range(total)]


class Member(NamedTuple):
    file: File
    partitions: tuple[tuple[str, int | str], ...] = ()  # from folders named column=value

    @contextmanager
    def opened(self, pre_buffer: bool = False) -> Iterator[Any]:
        """A `ParquetFile`. Errors raised while it is open are prefixed with its path."""
        options = {"buffer_size": _BUFFER_BYTES, "page_checksum_verification": True}
        with blaming(self.file.path, OSError, pa.ArrowException), self.file.open() as handle:
            yield pq.ParquetFile(handle, pre_buffer=pre_buffer, **options)


class Group(NamedTuple):
    member: Member
    number: int
    first_row: int  # in its file
    rows: int

    def tables(self, parquet: Any, columns: Sequence[str]) -> Iterator[tuple[Any, int]]:
        """The rows in batches, each with the number of its first row."""
        constants = {name: value for name, value in self.member.partitions if name in columns}
        stored, row = [name for name in columns if name not in constants], self.first_row
        for batch in parquet.iter_batches(_BATCH_ROWS, [self.number], stored, use_threads=False):
            table = pa.table(batch)
            for name, value in constants.items():
                table = table.append_column(name, pa.repeat(value, batch.num_rows))
            yield table, row
            row += batch.num_rows
        if row != self.first_row + self.rows:
            raise ValueError(f"row group {self.number} lacks the {self.rows} rows that it states")


def groups_of(member: Member, parquet: Any) -> list[Group]:
    """The file's row groups that are not empty."""
    groups, row, metadata = [], 0, parquet.metadata
    for number in range(metadata.num_row_groups):
        if (rows := metadata.row_group(number).num_rows) > 0:
            groups.append(Group(member, number, row, rows))
            row += rows
    if row != metadata.num_rows:
        raise ValueError(f"it states {metadata.num_rows} rows, but its row groups state {row}")
    return groups


def _partitions(paths: Sequence[Sequence[str]]) -> list[tuple[tuple[str, int | str], ...]]:
    """For each path, its column=value folders. A column holds integers if all its values are."""
    pairs = [[[*map(unquote, x.split("=", 1))] for x in steps[:-1] if "=" in x] for steps in paths]
    worded = {key for own in pairs for key, text in own if not _INTEGER.fullmatch(text)}
    return [tuple((key, x if key in worded else int(x)) for key, x in own) for own in pairs]


def find_members(path: str, options: Mapping[str, Any] | None) -> list[Member]:
    try:
        return [Member(File.at(path, options))]
    except IsADirectoryError:
        folder = Place.at(path, options)
    paths = [path.split("/") for path in folder.files(lambda name: name.startswith(("_", ".")))]
    if any(is_marker(steps[-1]) for steps in paths):
        raise unfinished(folder)
    if not paths:
        raise ValueError(f"{folder.name} is a folder with no Parquet files")
    totals = [int(match[1]) for steps in paths if (match := _NUMBERED_PART.fullmatch(steps[-1]))]
    if totals and len(totals) < max(totals):
        raise ValueError(f"{folder.name} has only {len(totals)} of its {max(totals)} parts")
    files = (File.of(folder / "/".join(steps)) for steps in paths)
    return list(map(Member, files, _partitions(paths)))


def check_metadata(groups: Sequence[Group], names: Sequence[str]) -> None:
    """Raise for damaged column metadata by reading a row; asking for it would abort the process.

    With `pre_buffer`, pyarrow parses every row group's metadata, then reads from the smallest.
    """
    if groups:
        numbers = [group.number for group in sorted(groups, key=lambda group: group.rows)]
        with groups[0].member.opened(pre_buffer=len(groups) > 1) as parquet:
            next(parquet.iter_batches(1, numbers, names, use_threads=False), None)


def stated_ranges(parquet: Any, groups: Sequence[Group], name: str) -> list[Range]:
    """A column's range in each of one file's row groups, by the footer's statistics."""
    if groups and name in (constants := dict(groups[0].member.partitions)):
        return [(int(constants[name]), int(constants[name]))] * len(groups)
    if not groups or not pa.types.is_integer(parquet.schema_arrow.field(name).type):
        return [None] * len(groups)
    place = [leaf.path for leaf in parquet.schema].index(name)
    chunks = [parquet.metadata.row_group(group.number).column(place) for group in groups]
    if any(chunk.physical_type != parquet.schema.column(place).physical_type for chunk in chunks):
        raise ValueError(f"its row groups disagree with its schema on the type of {name!r}")
    return [
        (stats.min, stats.max) if stats and stats.has_min_max and stats.min <= stats.max else None
        for stats in (chunk.statistics for chunk in chunks)
    ]


def scan_ranges(group: Group, axes: tuple[str, ...]) -> tuple[Range, ...]:
    """Each axis's range in a row group, by reading its coordinates."""
    ends = []
    with group.member.opened() as parquet:
        for table, row in group.tables(parquet, axes):
            coords = (coordinates(table, name, row) for name in axes)
            ends.append([(int(axis.min()), int(axis.max())) for axis in coords])
    return tuple((min(axis)[0], max(high for _, high in axis)) for axis in zip(*ends, strict=True))
