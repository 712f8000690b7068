"""Lines that are all alike, through Arrow's CSV reader. On any doubt, None, for `columns.py`."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from pyarrow import csv

from dsparse.io.text.numbers import FLOAT64, Column
from dsparse_blocks.core.dtypes import INT64, Array, DType

Types = Mapping[int, DType]


def regular_numbers(
    data: bytes, width: int, delimiter: str | None, columns: Mapping[int, Column]
) -> list[Array] | None:
    """An array for each field whose position is a key of `columns`, if all are finite numbers."""
    if b"x" in data or b"X" in data:  # Arrow would take hexadecimal
        return None
    if delimiter is None:  # a run of white space makes an empty field, which is no number
        if len(columns) < width:
            return None
        data, delimiter = data.replace(b"\t", b" "), " "
    elif len(delimiter) > 1:  # Arrow takes one character
        if b"\t" in data:
            return None
        data, delimiter = data.replace(delimiter.encode(), b"\t"), "\t"
    infers_dtype = any(column.dtype is None for column in columns.values())
    has_point = infers_dtype and len(columns) == width and b"." in data  # a failing cast is slow
    for guess in (INT64, FLOAT64)[has_point : 1 + infers_dtype]:
        types = {i: guess if col.dtype is None else col.dtype for i, col in columns.items()}
        if (table := read_csv(data, width, delimiter, types, has_quotes=False)) is None:
            continue
        arrays = [column.to_numpy() for column in table.columns]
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
