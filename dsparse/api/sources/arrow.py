"""Tensors from tables in memory: Arrow's, and those of any library that speaks Arrow."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from dsparse.api.sources.coordinates import from_coo
from dsparse.api.tensor import Tensor
from dsparse.common.blame import blaming
from dsparse.interop import arrow as arrow_tables
from dsparse.interop.convert import is_a
from dsparse.io.common.casting import fitted
from dsparse.plan.chunks import Chunks
from dsparse_blocks.core.dtypes import value_dtype


def from_arrow(
    table: Any,
    shape: int | Sequence[int] | None = None,
    *,
    columns: Sequence[str | int] | None = None,
    index_base: int = 0,
    duplicates: Literal["sum", "max", "error"] = "sum",
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
) -> Tensor:
    """A snapshot of an Arrow, pandas or Polars table with a column for each axis, then the values.

    Two columns alone are a graph with values of 1. `columns` picks them by name or position.
    Without `shape`, it is the one that `to_arrow` recorded, or else the least that holds the
    coordinates, and square for a graph.

    >>> import dsparse as ds, pyarrow as pa
    >>> ds.from_arrow(pa.table({"from": [0, 0], "to": [1, 0], "cost": [5, 7]})).to_numpy()
    array([[7, 5],
           [0, 0]])
    """
    is_pandas = is_a(table, "pandas", "DataFrame")
    table = table if is_pandas else _as_arrow(table)
    with blaming("Cannot make a tensor of the table"):
        if is_pandas:
            is_ordered = all(name is None for name in table.index.names)
            table = table if is_ordered else table.reset_index()
            heading = arrow_tables.Heading(list(map(str, table.columns)), table.attrs, is_ordered)
        else:
            heading = arrow_tables.heading_of(table.schema)
        layout = arrow_tables.find_column_roles(heading, columns, shape, index_base)
        if is_pandas:
            table = _of_pandas(table, {name: heading.names.index(name) for name in layout.columns})
        own = arrow_tables.dtype_of({field.name: field.type for field in table.schema}, layout)
        if layout.shape is None:
            axes = (arrow_tables.coordinates(table, name) for name in layout.axes)
            largest = [int(axis.max()) if len(axis) else None for axis in axes]
            layout = layout._replace(shape=layout.shape_for(largest))
        coords, values = arrow_tables.entries_of(table, layout, own)
        values = fitted(values, own if dtype is None else value_dtype(dtype))
    assert layout.shape is not None
    given = coords or np.empty((0, len(values)), int)
    return from_coo(given, values, layout.shape, duplicates=duplicates, chunks=chunks)


def _as_arrow(table: Any) -> Any:
    if not hasattr(table, "__arrow_c_stream__") and not hasattr(table, "__arrow_c_array__"):
        hint = "; call its collect() first" if hasattr(table, "collect") else ""
        raise TypeError(
            f"table must be an Arrow, pandas or Polars table, not a {type(table).__name__}{hint}"
        )
    try:
        return table if isinstance(table, pa.Table) else pa.table(table)
    except pa.ArrowInvalid as error:
        raise TypeError(f"table is a {type(table).__name__} with no columns: {error}") from None


def _of_pandas(frame: Any, places: dict[str, int]) -> Any:
    """Arrow's own conversion would turn NaN into null and refuse complex numbers."""
    columns = {}
    for name, place in places.items():
        series = frame.iloc[:, place]
        is_plain = isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufc"
        try:
            columns[name] = (
                arrow_tables.to_column(series.to_numpy()) if is_plain else pa.array(series)
            )
        except (pa.ArrowException, OverflowError) as error:
            raise TypeError(f"column {name!r} does not hold numbers: {error}") from None
    return pa.table(columns)
