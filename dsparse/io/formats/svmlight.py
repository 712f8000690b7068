"""svmlight and LIBSVM files: on each line a label, then the `index:value` pairs of a row."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsparse.common.arguments import as_base, is_sequence
from dsparse.common.fill_values import FillValue
from dsparse.io.common.entries import BATCH_BYTES
from dsparse.io.common.options import as_flag, as_sizes
from dsparse.io.streaming.shuffle import Shuffled
from dsparse.io.text.batches import HEAD_BYTES, BadLine, Text, decode
from dsparse.io.text.columns import find_rows, split_lines
from dsparse.io.text.numbers import FLOAT64, BadRow, Column, refuse_matches, to_numbers
from dsparse.io.text.scan import Parsed, Parser, Scan, ScannedOutline, ScannedReader
from dsparse.model.node import Node
from dsparse.plan.chunks import Chunks
from dsparse_blocks.core.dtypes import INT64, Array, DType

# As scikit-learn writes it.
_BASE_COMMENT = re.compile(r"#\s*(?:column|feature)?\s*indices\s+are\s+(zero|one|0|1)\Wbased", re.I)
# Rows, features and perhaps classes, as in the data sets of extreme classification.
_SIZE_LINE = re.compile(r"(\d{1,19})\s+(\d{1,19})(\s+\d+)?\s*(#.*)?")


class _Rows(NamedTuple):
    lines: Array  # the line of each row
    labels: pa.Array  # a list for each row
    query_ids: Array  # -1 where a row has none
    pairs: pa.Array
    row_ids: Array  # the row of each pair


def _numbers(cells: pa.Array, column: Column, lines: Array) -> Array:
    try:
        return to_numbers(cells, column)
    except BadRow as bad:
        raise BadLine(int(lines[bad.row]), bad.cause) from None


class _Header(NamedTuple):
    text: Text  # from after any line of sizes
    base: int | None
    shape: tuple[int, int] | None


def _read_header(text: Text) -> _Header:
    """What the comments and a line of sizes state, above the first row."""
    base, offset = None, text.start
    for batch in text.batches(text.start, None, HEAD_BYTES):
        for raw in batch.data.splitlines(keepends=True):
            offset, line = offset + len(raw), decode(raw).strip()
            if stated := _BASE_COMMENT.match(line):
                base = int(stated[1].lower() in ("one", "1"))
            elif sizes := _SIZE_LINE.fullmatch(line):
                shape = int(sizes[1]), int(sizes[2])
                return _Header(replace(text, start=offset), base or 0, shape)
            elif line and not line.startswith("#"):
                return _Header(text, base, None)
    return _Header(text, base, None)


def _split(data: bytes, has_blank_rows: bool) -> _Rows:
    lines = split_lines(data)
    is_blank = has_blank_rows and np.asarray(pc.equal(pc.utf8_trim_whitespace(lines), ""))
    if b"#" in data:
        lines = pc.list_element(pc.split_pattern(lines, "#", max_splits=1), 0)
    lines = pc.utf8_trim_whitespace(lines)
    places = np.flatnonzero(np.asarray(pc.not_equal(lines, "")) | is_blank)
    fields = pc.utf8_split_whitespace(lines.take(places))
    words, starts = fields.flatten(), np.asarray(fields.offsets)[:-1]
    row_ids, is_pair = np.asarray(pc.list_parent_indices(fields)), np.ones(len(words), bool)

    # A row of a multi-label file may have no label. A blank one splits into one empty word.
    firsts = words.take(starts)
    is_pair[starts] = np.asarray(pc.match_substring(firsts, ":"))
    has_label = ~is_pair[starts] & np.asarray(pc.not_equal(firsts, ""))
    classes = pc.split_pattern(firsts.filter(has_label), ",")
    counts = np.zeros(len(places), np.int32)
    counts[has_label] = pc.list_value_length(classes)
    numbers = _numbers(classes.flatten(), Column("label", FLOAT64), places.repeat(counts))
    labels = pa.ListArray.from_arrays(np.append(0, counts.cumsum()).astype(np.int32), numbers)

    query_ids = np.full(len(places), -1, INT64)
    if b":" in data and (b"q" in data or b"Q" in data):
        is_query = np.asarray(pc.starts_with(words, "qid:", ignore_case=True))
        ids, rows = pc.utf8_slice_codeunits(words.filter(is_query), 4), row_ids[is_query]
        query_ids[rows] = _numbers(ids, Column("qid", INT64), places[rows])
        is_pair &= ~is_query
    return _Rows(places, labels, query_ids, words.filter(is_pair), row_ids[is_pair])


@dataclass(frozen=True)
class _Parser(Parser):
    index_columns = (Column("row", INT64), Column("feature index", INT64))
    rows_are_lines = True

    has_blank_rows: bool = False

    def parse(self, data: bytes, dtype: DType | None) -> Parsed:
        rows = _split(data, self.has_blank_rows)
        halves = pc.split_pattern(rows.pairs, ":")
        if (np.asarray(pc.list_value_length(halves)) != 2).any():
            refuse_matches(rows.pairs, "^[^:]*$|:.*:", "feature", "is not index:value")
        indices = to_numbers(pc.list_element(halves, 0), self.index_columns[1])
        values = to_numbers(pc.list_element(halves, 1), Column("value", dtype or FLOAT64))
        _refuse_repeats(rows.row_ids, indices)
        return Parsed([rows.row_ids, indices], values, len(rows.lines))

    def lines(self, data: bytes) -> Array:
        rows = _split(data, self.has_blank_rows)
        return np.asarray(rows.lines[rows.row_ids])


def _refuse_repeats(row_ids: Array, indices: Array) -> None:
    if ((indices[1:] <= indices[:-1]) & (row_ids[1:] == row_ids[:-1])).any():
        order = np.lexsort((indices, row_ids))
        repeats = order[1:][(np.diff(indices[order]) == 0) & (np.diff(row_ids[order]) == 0)]
        if len(repeats):
            place = int(repeats.min())
            raise BadRow(place, f"the feature index {indices[place]} is given twice")


def _parser_for(header: _Header) -> _Parser:
    """A row with no label and no feature is a blank line, which only a stated count can show."""
    if header.shape is None:
        return _Parser()
    text, rows, blanks = header.text, 0, 0
    for batch in text.batches(text.start, None, BATCH_BYTES):
        lines = split_lines(batch.data)
        rows += int(find_rows(lines, "#").sum())
        blanks += pc.sum(pc.equal(pc.utf8_trim_whitespace(lines), "")).as_py()
    if header.shape[0] not in (rows, rows + blanks):
        raise ValueError(
            f"{text.path} has {rows} rows and {blanks} blank lines, but its line of sizes states "
            f"{header.shape[0]} rows"
        )
    return _Parser(has_blank_rows=header.shape[0] != rows)


def open_tensor(
    path: str,
    *,
    dtype: DType | None,
    chunks: Chunks,
    storage_options: Mapping[str, Any] | None,
    fill_value: FillValue = 0,
    shape: Any = None,
    index_base: int | None = None,
    key: str | None = None,
) -> Node:
    header = _read_header(Text.at(path, storage_options, key))
    base = header.base if index_base is None else as_base(index_base)
    text, parser = header.text, _parser_for(header)
    any_rows = is_sequence(shape) and len(shape) == 2 and shape[0] is None
    sizes = as_sizes((0, shape[1]) if any_rows else shape, 2, text.path) or header.shape
    scan = Scan(text, parser, sizes, base)
    rows = sum(batch.records for batch in scan.seen)
    if not rows and not sizes:
        raise text.error(text.start, 0, "the file has no rows, so it needs shape=")
    if sizes and sizes[0] != rows and not any_rows:
        raise ValueError(f"shape={sizes} does not fit {text.path}, which has {rows} rows")
    sizes = rows, sizes[1] if sizes else scan.size(1)
    # Integers are parsed as such where they are wanted, so that all 64 bits are kept.
    parsed = FLOAT64 if dtype is None or dtype.kind not in "iu" or dtype.itemsize < 8 else dtype
    reader = ScannedReader(text.path, sizes, parsed, "sum", text, parser, scan.base)
    return Shuffled(reader, ScannedOutline(scan, reader), dtype, chunks, fill_value)


def read_labels(
    path: str,
    *,
    storage_options: Mapping[str, Any] | None,
    shape: Any = None,
    index_base: int | None = None,
    query_ids: bool = False,
    key: str | None = None,
) -> tuple[Array, None]:
    """`shape` and `index_base` are ignored, so that the options of `read` can be passed here."""
    wants_ids = as_flag(query_ids, "query_ids", default=False)
    header = _read_header(Text.at(path, storage_options, key))
    text, has_blank_rows = header.text, _parser_for(header).has_blank_rows
    labels, ids = [], [np.zeros(0, INT64)]
    for _, rows in text.parse(
        text.start, None, BATCH_BYTES, lambda x: _split(x.data, has_blank_rows)
    ):
        labels.append(rows.labels)
        ids.append(rows.query_ids)
    if wants_ids:
        return np.concatenate(ids), None
    lists = pa.chunked_array(labels, pa.list_(pa.float64()))
    if (pc.list_value_length(lists).to_numpy() == 1).all():
        return np.array(pc.list_flatten(lists).to_numpy()), None
    return np.fromiter(map(tuple, lists.to_pylist()), object, len(lists)), None
