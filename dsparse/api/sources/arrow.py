"""Tensors from tables in memory: Arrow, pandas, or any that exports Arrow's C interface."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.sources.coordinates import from_coo
from dsparse.api.tensor import Tensor
from dsparse.common.blame import blaming
from dsparse.common.fill_values import FillValue
from dsparse.interop import arrow, frames
from dsparse.io.common.casting import checked_cast
from dsparse.plan.chunks import Chunks
from dsparse_blocks.core.dtypes import value_dtype


def from_arrow(
    table: Any,
    shape: int | Sequence[int] | None = None,
    *,
    columns: Sequence[str | int] | None = None,
    index_base: int = 0,
    duplicates: Literal["sum", "min", "max", "mean", "error"] = "sum",
    fill_value: FillValue = 0,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
) -> Tensor:
    """Return an in-memory tensor of a snapshot of an Arrow, pandas or Polars table.

    table: a column for each axis, then the values. Two columns alone are a graph with values of 1.
    shape: by default what `to_arrow` recorded, or else the smallest that fits, square for a graph.
    columns, index_base: the columns to use, by name or position; the coordinate that means 0.
    duplicates, fill_value, dtype, chunks: as in `from_coo`.

    >>> import pyarrow as pa
    >>> ds.from_arrow(pa.table({"from": [0, 0], "to": [1, 0], "cost": [5, 7]})).to_numpy()
    array([[7, 5],
           [0, 0]])
    """
    table, heading = frames.as_frame(table, "table")
    with blaming("Cannot make a tensor of the table"):
        layout = arrow.find_column_roles(heading, columns, shape, index_base)
        table = frames.number_table(table, layout.columns)
        table_dtype = arrow.dtype_of({field.name: field.type for field in table.schema}, layout)
        if layout.shape is None:
            axes = (arrow.coordinates(table, name) for name in layout.axes)
            largest = [int(axis.max()) if len(axis) else None for axis in axes]
            layout = layout._replace(shape=layout.shape_for(largest, layout.is_graph))
        coords, values = arrow.entries_of(table, layout, table_dtype)
        values = checked_cast(values, table_dtype if dtype is None else value_dtype(dtype))
    assert layout.shape is not None
    coord_arrays = coords or np.empty((0, len(values)), int)
    return from_coo(
        coord_arrays,
        values,
        layout.shape,
        duplicates=duplicates,
        fill_value=fill_value,
        dtype=dtype,
        chunks=chunks,
    )
