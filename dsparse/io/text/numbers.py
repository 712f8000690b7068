"""Parse text fields as numbers, exactly or with an error."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsparse.io.text.batches import excerpt
from dsparse_blocks.core.dtypes import INT64, Array, DType

FLOAT64, UINT64 = np.dtype(np.float64), np.dtype(np.uint64)

# Arrow's integer parser also takes hexadecimal, and wraps it, so digits are checked first.
_PLAIN_INTEGER = r"^(-[1-9])?\d*$"
_SIGNED_INTEGER = "^[-+\u2212]?\\d+$"
# Bounded, so that every match fits a 76-digit decimal.
_DECIMAL_INTEGER = r"^[+-]?\d{1,25}(\.\d{0,25})?([eE][+-]?0{0,2}1?\d)?$"


class Column(NamedTuple):
    name: str
    dtype: DType | None  # None for int64 if the cells allow, then uint64, then float64
    remedy: str = ""  # appended to the error for a field that does not parse as `dtype`


def value_column(dtype: DType | None) -> Column:
    may_need_floats = dtype is not None and dtype.kind != "f"
    return Column("value", dtype, "; dtype='float64' reads it" * may_need_floats)


class BadRow(Exception):
    """What is wrong with a row of a batch, counted from 0. Comments and blanks are not rows."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row, self.cause = row, cause


def refuse_any(faulty: Array, cause: str) -> None:
    if faulty.any():
        raise BadRow(int(faulty.argmax()), cause)


def refuse_matches(cells: pa.Array, pattern: str, name: str, fault: str) -> None:
    if (row := pc.index(pc.match_substring_regex(cells, pattern), True).as_py()) >= 0:
        raise BadRow(row, f"the {name} {excerpt(cells[row].as_py())} {fault}")


def check_range(indices: Array, low: int, high: int, name: str, remedy: str = "") -> None:
    if len(indices) and (int(indices.min()) < low or int(indices.max()) > high):
        row = int(((indices < low) | (indices > high)).argmax())
        raise BadRow(row, f"the {name} {indices[row]} is outside {low} to {high}{remedy}")


def parsed_dtype(file_dtype: DType, wanted: DType | None) -> DType:
    """The dtype to parse as. `wanted` widens integers, to read values beyond `file_dtype`."""
    if wanted is None or file_dtype.kind not in "iu":
        return file_dtype
    return FLOAT64 if wanted.kind in "fc" else UINT64 if wanted == UINT64 else file_dtype


def to_numbers(cells: pa.Array, column: Column) -> Array:
    dtype = column.dtype
    if dtype is None:
        dtype = FLOAT64
        if _are_digits(cells) or _all_match(cells, _SIGNED_INTEGER):
            # The caller needs only the dtype, so zeros stand in for what int64 cannot hold.
            integers = _numbers(cells, INT64)
            return np.zeros(len(cells), UINT64) if integers is None else integers
    if (numbers := _numbers(cells, dtype)) is not None:
        return numbers
    rows = range(len(cells))
    row = bisect_left(rows, True, key=lambda last: _numbers(cells[: last + 1], dtype) is None)
    cell = cells[row].as_py()
    raise BadRow(row, f"the {column.name} {excerpt(cell)} {_fault(cell, dtype)}{column.remedy}")


def _numbers(cells: pa.Array, dtype: DType) -> Array | None:
    """The cells as numbers of this type, or None if any is not one."""
    try:
        parsed = _reals(cells) if dtype.kind == "f" else _integers(cells, dtype)
    except pa.ArrowInvalid:
        return None
    return None if parsed is None else np.asarray(parsed)


def _plain_minus(cells: pa.Array) -> pa.Array:
    return pc.replace_substring(cells, "\u2212", "-")


def _as_reals(cells: pa.Array) -> pa.Array:
    try:
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        # Fortran writes the exponent of a double with D.
        normalised = pc.replace_substring(pc.ascii_lower(_plain_minus(cells)), "d", "e")
        return normalised.cast(pa.float64())


def _reals(cells: pa.Array) -> pa.Array | None:
    reals = _as_reals(cells)
    return reals if _all_match(cells.filter(pc.is_inf(reals)), "(?i)inf") else None


def _integers(cells: pa.Array, dtype: DType) -> pa.Array | None:
    if _are_digits(cells) or _all_match(cells, _PLAIN_INTEGER):
        exact = cells
    elif _all_match(cells := _plain_minus(cells), _DECIMAL_INTEGER):
        # R writes 1e+05 and savetxt 3.000e+00. Unlike a float, a decimal keeps all 64 bits.
        exact = cells.cast(pa.decimal256(76, 0))
    else:
        return None
    return exact.cast(pa.from_numpy_dtype(dtype))


def _are_digits(cells: pa.Array) -> bool:
    return bool(pc.all(pc.ascii_is_decimal(cells), min_count=0).as_py())


def _all_match(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, pattern), min_count=0).as_py())


def _fault(cell: str, dtype: DType) -> str:
    if "," in cell:
        return "has a comma; write decimals with a point, and no thousands separator"
    if dtype.kind != "f":
        return f"is not an integer that fits {dtype}"
    try:
        _as_reals(pa.array([cell]))
    except pa.ArrowInvalid:
        return "is not a number"
    return f"is too large for {dtype}"
