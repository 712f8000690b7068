"""The fast way through lines that are all alike. Whatever is in doubt is left to `columns.py`."""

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
    """The fields at these places, if they are finite numbers."""
    if b"x" in data or b"X" in data:  # Arrow would take hexadecimal
        return None
    is_open = any(column.dtype is None for column in columns.values())
    has_point = is_open and len(columns) == width and b"." in data  # a failing cast is slow
    for guess in (INT64, FLOAT64)[has_point : 1 + is_open]:
        types = {
            place: guess if column.dtype is None else column.dtype
            for place, column in columns.items()
        }
        if delimiter is None:
            arrays = _read_spaced(data, width, types) if len(types) == width else None
        else:
            table = read_csv(data, width, delimiter, types, has_quotes=False)
            arrays = None if table is None else [column.to_numpy() for column in table.columns]
        if arrays is None:
            continue
        for reals in (array for array in arrays if array.dtype.kind == "f"):
            # Only its text tells an infinity from an overflow, or a real from an odd integer.
            if np.isinf(reals).any():
                return None
            if is_open and (reals == np.rint(reals)).all():
                return None if b"+" in data or (abs(reals) >= 2**63).any() else arrays
        return arrays
    return None


def read_csv(
    data: bytes, width: int, delimiter: str, types: Types, has_quotes: bool
) -> pa.Table | None:
    names = list(map(str, range(width)))
    wanted = {str(place): pa.from_numpy_dtype(dtype) for place, dtype in types.items()}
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
    """For one space or tab between fields. It is faster than the CSV reader."""
    if not data.endswith(b"\n"):
        data += b"\r\n" if b"\r" in data else b"\n"
    codes = np.frombuffer(data, np.uint8)
    are_ids_first = list(types.items())[:-1] == list(enumerate([INT64] * (width - 1)))
    if are_ids_first and _SHORT_IDS.match(data):
        arrays = _read_after_ids(data, codes, width - 1, types[width - 1])
        if arrays is not None:
            return arrays
    ends: Array = np.flatnonzero(codes <= ord(" "))
    marks = codes.take(ends, mode="wrap").tobytes().replace(b"\t", b" ")
    pattern = b" " * (width - 1) + (b"\r\n" if marks.endswith(b"\r\n") else b"\n")
    count = len(marks) // len(pattern)
    if marks != pattern * count:
        return None
    ends = ends.reshape(count, -1)
    if len(pattern) > width and (ends[:, -1] - ends[:, -2] != 1).any():
        return None
    arrays = []
    for place, dtype in types.items():
        starts = ends[:, place - 1] + 1 if place else _line_starts(ends[:, -1])
        if (numbers := _cast_fields(data, starts, ends[:, place], dtype)) is None:
            return None
        arrays.append(numbers)
    return arrays


def _read_after_ids(data: bytes, codes: Array, count: int, dtype: DType) -> list[Array] | None:
    """For lines of `count` short ids and then one number."""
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
    """The CSV reader copies each field before it converts it.

    Here a column is an Arrow array over the batch itself, in which all that lies between one
    line's field and the next line's is a null.
    """
    count = len(starts)
    offsets = np.empty((count, 2), np.int32)  # a batch is far below 2 GiB
    offsets[:, 0], offsets[:, 1] = starts, stops
    buffers = [pa.py_buffer(own) for own in (b"\x55" * (count // 4 + 1), offsets, data)]
    try:
        cells = pa.Array.from_buffers(pa.binary(), 2 * count - 1, buffers)
        numbers = cells.cast(pa.from_numpy_dtype(dtype))
    except (pa.ArrowInvalid, UnicodeError):
        return None
    return np.frombuffer(numbers.buffers()[1], dtype, len(numbers))[::2].copy()
