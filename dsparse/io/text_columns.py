"""Parse lines of whitespace-separated numbers into typed columns, exactly or not at all.

A row is a line that is neither blank nor a `%` comment. Faults are reported by row, and
`line_of_row` finds the line afterwards, so that good files never pay for counting lines.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from dsparse.io.text import excerpt, read_pieces

Array = NDArray[Any]

# One thread reads and decodes, and it cannot feed more parsers than this.
_MOST_THREADS = 8
# Arrow's integer parser also takes hexadecimal, and wraps it, so digits are checked first.
_PLAIN_INTEGER = r"^(-[1-9])?\d*$"
# Bounded, so that every match fits a 76-digit decimal.
_DECIMAL_INTEGER = r"^[+-]?\d{1,25}(\.\d{0,25})?([eE][+-]?0{0,2}1?\d)?$"


class Column(NamedTuple):
    name: str
    dtype: np.dtype[Any]


class BadRow(Exception):
    """What is wrong with a row, counted from 0."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row = row
        self.cause = cause


def read_columns(text: TextIO, columns: Sequence[Column]) -> Iterator[list[Array]]:
    """Yield the remaining rows in order, in batches of one array a column. Raises BadRow."""
    rows = 0
    for parsed in _parse_ahead(text, columns):
        try:
            batch = parsed.result()
        except BadRow as bad:
            raise BadRow(rows + bad.row, bad.cause) from None
        yield batch
        rows += len(batch[0])


def line_of_row(text: TextIO, row: int) -> int:
    """How many of the remaining lines lead up to and include `row`; all, if there is no such row.

    Reads to the end, so that a failed checksum is reported in place of the nonsense it caused.
    """
    line = 0
    for piece in read_pieces(text):
        if row >= 0:
            lines, is_row = _split_lines(piece)
            places = pc.indices_nonzero(is_row)
            line += places[row].as_py() + 1 if row < len(places) else len(lines)
            row -= len(places)
    return line


def _parse_ahead(text: TextIO, columns: Sequence[Column]) -> Iterator[Future[list[Array]]]:
    threads = min(pa.cpu_count(), _MOST_THREADS)
    pending: deque[Future[list[Array]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for piece in read_pieces(text):
            pending.append(pool.submit(_parse, piece, columns))
            if len(pending) > threads:
                yield pending.popleft()
        yield from pending


def _parse(piece: str, columns: Sequence[Column]) -> list[Array]:
    return _parse_regular(piece, columns) or _parse_free_form(piece, columns)


def _parse_regular(piece: str, columns: Sequence[Column]) -> list[Array] | None:
    """Parse finite numbers with one separator between them, or give None."""
    # The CSV reader would take hexadecimal, and skip a stray byte-order mark.
    if "x" in piece or "X" in piece or not piece.isascii():
        return None
    types = {column.name: pa.from_numpy_dtype(column.dtype) for column in columns}
    try:
        table = csv.read_csv(
            pa.py_buffer(piece.encode()),
            csv.ReadOptions(column_names=list(types), use_threads=False, block_size=len(piece) + 1),
            csv.ParseOptions(delimiter="\t" if "\t" in piece else " ", quote_char=False),
            csv.ConvertOptions(column_types=types, null_values=[]),
        )
    except pa.ArrowInvalid:
        return None
    batch = [column.to_numpy() for column in table.columns]
    # Only its text tells an infinity from an overflow.
    overflowed = any(array.dtype.kind == "f" and np.isinf(array).any() for array in batch)
    return None if overflowed else batch


def _parse_free_form(piece: str, columns: Sequence[Column]) -> list[Array]:
    lines, is_row = _split_lines(piece)
    rows = lines.filter(is_row)
    fields = pc.utf8_split_whitespace(rows)
    widths = pc.list_value_length(fields).to_numpy()
    if (misfits := widths != len(columns)).any():
        row = int(misfits.argmax())
        names = ", ".join(column.name for column in columns)
        found = excerpt(rows[row].as_py())
        raise BadRow(row, f"expected {len(columns)} field(s) ({names}), not {widths[row]}: {found}")
    return [_convert(pc.list_element(fields, i), column) for i, column in enumerate(columns)]


def _split_lines(piece: str) -> tuple[pa.Array, pa.Array]:
    """The trimmed lines, and which of them are rows."""
    whole = pa.array([piece.removesuffix("\n")])
    lines = pc.utf8_trim_whitespace(pc.split_pattern(whole, "\n").flatten())
    return lines, pc.and_not(pc.not_equal(lines, ""), pc.starts_with(lines, "%"))


def _convert(fields: pa.Array, column: Column) -> Array:
    numbers = _numbers(fields, column.dtype)
    if numbers is not None:
        return numbers
    row = bisect_left(
        range(len(fields)),
        True,
        key=lambda last: _numbers(fields[: last + 1], column.dtype) is None,
    )
    field = fields[row].as_py()
    raise BadRow(row, f"the {column.name} {excerpt(field)} {_fault(field, column.dtype)}")


def _numbers(fields: pa.Array, dtype: np.dtype[Any]) -> Array | None:
    """The fields as numbers of this type, or None if any is not one."""
    try:
        parsed = _reals(fields) if dtype.kind == "f" else _integers(fields, dtype)
    except pa.ArrowInvalid:
        return None
    return None if parsed is None else np.asarray(parsed)


def _reals(fields: pa.Array) -> pa.Array | None:
    try:
        reals = fields.cast(pa.float64())
    except pa.ArrowInvalid:
        # Fortran writes the exponent of a double with D.
        reals = pc.replace_substring(pc.ascii_lower(fields), "d", "e").cast(pa.float64())
    return reals if _all_match(fields.filter(pc.is_inf(reals)), "(?i)inf") else None


def _integers(fields: pa.Array, dtype: np.dtype[Any]) -> pa.Array | None:
    if _all_match(fields, _PLAIN_INTEGER):
        exact = fields
    elif _all_match(fields, _DECIMAL_INTEGER):
        # R writes 1e+05 and savetxt 3.000e+00. Unlike a float, a decimal keeps all 64 bits.
        exact = fields.cast(pa.decimal256(76, 0))
    else:
        return None
    return exact.cast(pa.from_numpy_dtype(dtype))


def _all_match(fields: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(fields, pattern), min_count=0).as_py())


def _fault(field: str, dtype: np.dtype[Any]) -> str:
    if "," in field:
        return "has a comma; write decimals with a point, and no thousands separator"
    if dtype.kind != "f":
        return f"is not an integer that fits {dtype}"
    try:
        pa.scalar(field.lower().replace("d", "e")).cast(pa.float64())
    except pa.ArrowInvalid:
        return "is not a number"
    return f"is too large for {dtype}"
