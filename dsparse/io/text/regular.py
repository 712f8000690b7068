"""The fast path for lines that are all alike. On any doubt it returns None, for `columns.py`."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from pyarrow import csv

from dsparse.io.text.digits import take_ids
from dsparse.io.text.numbers import FLOAT64, Column
from dsparse_blocks.core.dtypes import INT64, Array, DType

Types = Mapping[int, DType]

_SHORT_IDS = re.compile(rb"(\d{1,7}[ \t])+\S+\r?\n")


def regular_numbers(
    data: bytes, width: int, delimiter: str | None, columns: Mapping[int, Column]
) -> list[Array] | None:
    """An array for each field whose position is a key of `columns`, if all are finite numbers."""
    if b"x" in data or b"X" in data:  # Arrow would take hexadecimal
        return None
    if delimiter and len(delimiter) > 1:  # Arrow takes one character
        if b"\t" in data:
            return None
        data, delimiter = data.replace(delimiter.encode(), b"\t"), "\t"
    infers_dtype = any(column.dtype is None for column in columns.values())
    has_point = infers_dtype and len(columns) == width and b"." in data  # a failing cast is slow
    for guess in (INT64, FLOAT64)[has_point : 1 + infers_dtype]:
        types = {i: guess if col.dtype is None else col.dtype for i, col in columns.items()}
        if delimiter is None:
            arrays = _read_spaced(data, width, types) if len(types) == width else None
        else:
            table = read_csv(data, width, delimiter, types, has_quotes=False)
            arrays = None if table is None else [column.to_numpy() for column in table.columns]
        if arrays is None:
            continue
        for reals in (array for array in arrays if array.dtype.kind == "f"):
            # Only the text tells inf from an overflow, or a real from a huge or "+" integer.
            if np.isinf(reals).any():
                return None
            if infers_dtype and (reals == np.rint(reals)).all():
                return None if b"+" in data or (abs(reals) >= 2**63).any() else arrays
        return arrays
    return None


def read_csv(
    data: bytes, width: int, delimiter: str, types: Types, has_quotes: bool
) -> pa.Table | None:
    names = list(map(str, range(width)))
    wanted = {str(field): pa.from_numpy_dtype(dtype) for field, dtype in types.items()}
    try:
        return csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(delimiter=delimiter, quote_char='"' if has_quotes else False),
            csv.ConvertOptions(column_types=wanted, null_values=[], include_columns=list(wanted)),
        )
    except pa.ArrowInvalid:
        return None


def _read_spaced(data: bytes, width: int, types: Types) -> list[Array] | None:
    """Parse fields that one space or tab separates, faster than the CSV reader does."""
    if not data.endswith(b"\n"):
        data += b"\r\n" if b"\r" in data else b"\n"
    codes = np.frombuffer(data, np.uint8)
    are_ids_first = list(types.items())[:-1] == list(enumerate([INT64] * (width - 1)))
    if are_ids_first and _SHORT_IDS.match(data):
        arrays = _read_after_ids(data, codes, width - 1, types[width - 1])
        if arrays is not None:
            return arrays
    ends: Array = np.flatnonzero(codes <= ord(" "))
    separators = codes.take(ends, mode="wrap").tobytes().replace(b"\t", b" ")
    pattern = b" " * (width - 1) + (b"\r\n" if separators.endswith(b"\r\n") else b"\n")
    count = len(separators) // len(pattern)
    if separators != pattern * count:
        return None
    ends = ends.reshape(count, -1)
    if len(pattern) > width and (ends[:, -1] - ends[:, -2] != 1).any():
        return None
    arrays = []
    for field, dtype in types.items():
        starts = ends[:, field - 1] + 1 if field else _line_starts(ends[:, -1])
        if (numbers := _cast_fields(data, starts, ends[:, field], dtype)) is None:
            return None
        arrays.append(numbers)
    return arrays


def _read_after_ids(data: bytes, codes: Array, count: int, dtype: DType) -> list[Array] | None:
    """Parse lines of `count` short ids and then one number."""
    ends = np.flatnonzero(codes == ord("\n"))
    starts, arrays = _line_starts(ends), []
    for _ in range(count):
        if (ids := take_ids(data, starts)) is None:
            return None
        arrays.append(ids)
    if data.endswith(b"\r\n"):
        ends -= 1
        if (codes.take(ends) != ord("\r")).any():
            return None
    numbers = _cast_fields(data, starts, ends, dtype)
    return None if numbers is None else [*arrays, numbers]


def _line_starts(ends: Array) -> Array:
    starts = np.empty(len(ends), INT64)
    starts[0] = 0
    np.add(ends[:-1], 1, out=starts[1:])
    return starts


def _cast_fields(data: bytes, starts: Array, stops: Array, dtype: DType) -> Array | None:
    """Parse each data[start:stop] in place, whereas the CSV reader copies each field first.

    The column is an Arrow array over the batch itself, in which the gaps between fields are nulls.
    """
    count = len(starts)
    offsets = np.empty((count, 2), np.int32)  # a batch is far below 2 GiB
    offsets[:, 0], offsets[:, 1] = starts, stops
    buffers = [pa.py_buffer(buffer) for buffer in (b"\x55" * (count // 4 + 1), offsets, data)]
    try:
        cells = pa.Array.from_buffers(pa.binary(), 2 * count - 1, buffers)
        numbers = cells.cast(pa.from_numpy_dtype(dtype))
    except (pa.ArrowInvalid, UnicodeError):
        return None
    return np.frombuffer(numbers.buffers()[1], dtype, len(numbers))[::2].copy()
