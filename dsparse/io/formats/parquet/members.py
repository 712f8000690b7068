"""The files of a Parquet dataset, and their row groups."""

import re
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from dsparse.common.blame import blaming
from dsparse.interop import arrow as arrow_tables
from dsparse.io.common.files import File, Place

_BATCH_ROWS = 1 << 17
_BUFFER_BYTES = 1 << 20

# The total is in each name, so that a reader can tell when a part has gone missing.
_NUMBERED_PART = re.compile(r"part-\d+-of-(\d+)\.parquet")

Range = tuple[int, int] | None  # the least and the largest coordinate, if known


def part_names(total: int) -> list[str]:
    return [f"part-{number:05}-of-{total:05}.parquet" for number in range(total)]


class Member(NamedTuple):
    file: File
    partitions: tuple[tuple[str, int | str], ...] = ()  # from folders named column=value

    @contextmanager
    def opened(self, pre_buffer: bool = False) -> Iterator[Any]:
        """A `ParquetFile`. An error that is raised meanwhile gets its path."""
        with blaming(self.file.path, OSError, pa.ArrowException), self.file.open() as handle:
            yield pq.ParquetFile(
                handle,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=pre_buffer,
                page_checksum_verification=True,
            )


class Group(NamedTuple):
    member: Member
    number: int
    first_row: int  # in its file
    rows: int

    def tables(self, parquet: Any, columns: Sequence[str]) -> Iterator[tuple[Any, int]]:
        """The rows in batches, each with the number of its first."""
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
    """Those that have rows."""
    groups, row, metadata = [], 0, parquet.metadata
    for number in range(metadata.num_row_groups):
        if (rows := metadata.row_group(number).num_rows) > 0:
            groups.append(Group(member, number, row, rows))
            row += rows
    if row != metadata.num_rows:
        raise ValueError(f"it states {metadata.num_rows} rows, but its row groups state {row}")
    return groups


def _partitions(folders: Sequence[str]) -> tuple[tuple[str, int | str], ...]:
    pairs = (map(urllib.parse.unquote, own.split("=", 1)) for own in folders if "=" in own)
    return tuple(
        (name, int(own) if re.fullmatch(r"-?\d{1,18}", own) else own) for name, own in pairs
    )


def find_members(path: str, options: Mapping[str, Any] | None) -> list[Member]:
    try:
        return [Member(File.at(path, options))]
    except IsADirectoryError:
        folder = Place.at(path, options)
    filesystem, root = folder.filesystem()
    found = [own[len(root) :].strip("/").split("/") for own in sorted(filesystem.find(root))]
    found = [own for own in found if not any(name.startswith(("_", ".")) for name in own)]
    if not found:
        raise ValueError(f"{folder.url} is a folder with no Parquet files")
    totals = [int(match[1]) for own in found if (match := _NUMBERED_PART.fullmatch(own[-1]))]
    if totals and len(totals) < max(totals):
        raise ValueError(f"{folder.url} has only {len(totals)} of its {max(totals)} parts")
    return [
        Member(File.at(folder.name_of("/".join(own)), options), _partitions(own[:-1]))
        for own in found
    ]


def check_metadata(groups: Sequence[Group], names: Sequence[str]) -> None:
    """Asking pyarrow for a column's damaged metadata aborts the process, where reading raises.

    To buffer ahead it goes through that of every row group, and then reads from the smallest.
    """
    if groups:
        numbers = [own.number for own in sorted(groups, key=lambda own: own.rows)]
        with groups[0].member.opened(pre_buffer=len(groups) > 1) as parquet:
            next(parquet.iter_batches(1, numbers, names, use_threads=False), None)


def stated_ranges(parquet: Any, groups: Sequence[Group], name: str) -> list[Range]:
    """A column's range in each of one file's row groups, by the footer's statistics."""
    if groups and name in (constants := dict(groups[0].member.partitions)):
        return [(int(constants[name]), int(constants[name]))] * len(groups)
    if not groups or not pa.types.is_integer(parquet.schema_arrow.field(name).type):
        return [None] * len(groups)
    place = [leaf.path for leaf in parquet.schema].index(name)
    chunks = [parquet.metadata.row_group(own.number).column(place) for own in groups]
    if any(own.physical_type != parquet.schema.column(place).physical_type for own in chunks):
        raise ValueError(f"its row groups disagree with its schema on the type of {name!r}")
    stated = (own.statistics for own in chunks)
    return [
        (own.min, own.max) if own is not None and own.has_min_max and own.min <= own.max else None
        for own in stated
    ]


def found_ranges(group: Group, axes: tuple[str, ...]) -> tuple[Range, ...]:
    ends = []
    with group.member.opened() as parquet:
        for table, row in group.tables(parquet, axes):
            found = (arrow_tables.coordinates(table, name, row) for name in axes)
            ends.append([(int(own.min()), int(own.max())) for own in found])
    return tuple((min(own)[0], max(high for _, high in own)) for own in zip(*ends, strict=True))
