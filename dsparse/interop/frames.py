"""The columns of a pandas, Polars or Arrow frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dsparse.interop import arrow
from dsparse.interop.arrow import ColumnRoles, Heading
from dsparse.interop.convert import is_a
from dsparse_blocks.core.dtypes import Array


def is_dask_frame(obj: Any) -> bool:
    return is_a(obj, "dask.dataframe", "DataFrame")


def as_frame(frame: Any, name: str) -> tuple[Any, Heading]:
    """A pandas frame or an Arrow table, and its heading. A named index becomes columns."""
    if is_a(frame, "pandas", "DataFrame"):
        is_ordered = all(level is None for level in frame.index.names)
        frame = frame if is_ordered else frame.reset_index()
        return frame, Heading(list(map(str, frame.columns)), frame.attrs, is_ordered)
    if is_a(frame, "pandas", "Series"):
        raise TypeError(f"{name} must be a table, not a Series; call its reset_index() first")
    if not hasattr(frame, "__arrow_c_stream__") and not hasattr(frame, "__arrow_c_array__"):
        hint = "; call its collect() first" if hasattr(frame, "collect") else ""
        raise TypeError(
            f"{name} must be an Arrow, pandas or Polars table, not a {type(frame).__name__}{hint}"
        )
    try:
        table = frame if isinstance(frame, pa.Table) else pa.table(frame)
    except pa.ArrowInvalid as error:
        raise TypeError(f"{name} is a {type(frame).__name__} with no columns: {error}") from None
    return table, arrow.heading_of(table.schema)


def column_of(frame: Any, name: str) -> Any:
    """Of what `as_frame` gives."""
    if isinstance(frame, pa.Table):
        return frame[name]
    return frame.iloc[:, list(map(str, frame.columns)).index(name)]


def number_table(frame: Any, names: Sequence[str]) -> Any:
    """An Arrow table with these columns. `pa.table` would make NaN null and refuse complex."""
    if isinstance(frame, pa.Table):
        return frame
    columns = {}
    for name in names:
        series = column_of(frame, name)
        is_plain = isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufc"
        try:
            columns[name] = arrow.to_column(series.to_numpy()) if is_plain else pa.array(series)
        except (pa.ArrowException, OverflowError) as error:
            raise TypeError(f"column {name!r} does not hold numbers: {error}") from None
    return pa.table(columns)


def values_of(frame: Any, name: str | None) -> Array:
    """The numbers in a column, or ones if there is none."""
    if name is None:
        return np.ones(len(frame))
    table, roles = number_table(frame, [name]), ColumnRoles((), name, (), 0)
    dtype = arrow.dtype_of({name: table[name].type}, roles)
    return arrow.entries_of(table, roles, dtype)[1]
