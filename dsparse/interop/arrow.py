"""A tensor as an Arrow table: a column for each axis and one of values, the shape in metadata."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dsparse.common.arguments import as_base, as_shape
from dsparse.interop.column_names import (
    VALUE_NAME,
    are_axis_names,
    as_columns,
    default_names,
    find_column,
    order_by_role,
)
from dsparse_blocks.core.build import OutOfRangeError
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape, index_dtype, value_dtype

Entries = tuple[list[Array], Array]

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def names_to_write(shape: Shape, names: Sequence[str] | None) -> list[str]:
    columns = default_names(len(shape))
    if names is not None:
        if not isinstance(names, list | tuple) or not all(isinstance(n, str) for n in names):
            raise TypeError(f"names must be a list of strings, not {names!r}")
        if len(names) not in (len(columns) - 1, len(columns)):
            raise ValueError(
                f"names={names!r} needs a name for each axis of shape {shape}, "
                "and may add one for the values"
            )
        columns[: len(names)] = names
        if len(set(columns)) < len(columns):
            raise ValueError(f"names={names!r} would give two columns one name: {columns}")
    return columns


def to_column(values: Array) -> Any:
    if values.dtype.kind == "c":  # Arrow has no complex type
        return pa.StructArray.from_arrays([values.real, values.imag], ["real", "imag"])
    return pa.array(values)


def to_table(coords: Sequence[Array], values: Array, shape: Shape, names: Sequence[str]) -> Any:
    record = {"shape": list(shape), "axes": list(names[:-1])}
    metadata = {key: json.dumps(value) for key, value in record.items()}
    # to_pandas() turns these attributes into the frame's `attrs`, and drops all other metadata.
    metadata["pandas"] = json.dumps({"index_columns": [], "columns": [], "attributes": record})
    columns = [*(axis.astype(INT64, copy=False) for axis in coords), to_column(values)]
    return pa.table(columns, names=list(names), metadata=metadata)


class Heading(NamedTuple):
    """A table's column names and metadata."""

    names: list[str]
    record: Mapping[str, Any]  # may hold the "shape" and "axes" that `to_table` wrote
    is_ordered: bool  # False if some columns have no position: a pandas index, or partitions


def heading_of(schema: Any) -> Heading:
    metadata = schema.metadata or {}
    try:
        pandas = json.loads(metadata.get(b"pandas", "{}"))
        indexes = [name for name in pandas.get("index_columns", ()) if name in schema.names]
        keys = [key for key in ("shape", "axes") if key.encode() in metadata]
        record = dict(pandas.get("attributes") or {})
        record |= {key: json.loads(metadata[key.encode()]) for key in keys}
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"the metadata that should give the shape is damaged: {error}") from None
    names = [name for name in schema.names if not _UNNAMED_INDEX.fullmatch(name)]
    return Heading(names, record, not set(indexes) & set(names))


class ColumnRoles(NamedTuple):
    """Which columns of a table hold the coordinates, and which the values."""

    axes: tuple[str, ...]
    value: str | None  # None if every value is 1
    shape: Shape | None  # None if it must be inferred from the coordinates
    index_base: int

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.axes, *([] if self.value is None else [self.value])]))

    @property
    def is_graph(self) -> bool:
        """Two axes share their ids by default, unless they are named like i0 and i1."""
        return len(self.axes) == 2 and not are_axis_names(self.axes)

    def shape_for(self, largest: Sequence[int | None], is_square: bool) -> Shape:
        """From each axis's largest coordinate."""
        sizes = [0 if last is None else max(last + 1 - self.index_base, 0) for last in largest]
        return as_shape([max(sizes, default=0)] * len(sizes) if is_square else sizes)


def find_column_roles(
    heading: Heading, columns: Sequence[str | int] | None, shape: Any, index_base: int
) -> ColumnRoles:
    names, record, is_ordered = heading
    base = as_base(index_base)
    sizes = None if shape is None else as_shape(shape)
    recorded = as_shape(record["shape"]) if "shape" in record and sizes is None else None
    recorded_axes = record.get("axes")
    if not isinstance(recorded_axes, list) or not all(name in names for name in recorded_axes):
        recorded_axes = None

    if columns is not None:
        chosen = [names[find_column(key, names, len(names))] for key in as_columns(columns)]
    elif recorded_axes is not None:
        chosen = [*recorded_axes, *(name for name in names if name not in recorded_axes)]
    else:
        order = order_by_role(names, is_text=False)
        by_name = are_axis_names([name for name in names if name != VALUE_NAME])
        by_position = is_ordered and (sizes is not None or recorded is not None or len(names) <= 3)
        if order is None or not (by_name or by_position):
            raise _unclear(names)
        chosen = [names[at] for at in order]
    if repeated := [name for name in chosen if names.count(name) > 1]:
        raise ValueError(f"more than one column is named {repeated[0]!r}")

    ndim = len(chosen) - 1
    if sizes is not None:
        ndim = len(sizes)
    elif recorded is not None and columns is None:
        ndim = len(recorded)
    elif chosen and chosen[-1] != VALUE_NAME:
        ends_in_axis = chosen[-1] in recorded_axes if recorded_axes else are_axis_names(chosen)
        ndim += ends_in_axis or len(chosen) <= 2
    axes, values = tuple(chosen[:ndim]), chosen[ndim:]
    if len(axes) != ndim or len(values) > 1 or (columns is None and VALUE_NAME in axes):
        raise _unclear(chosen, sizes or recorded)
    if recorded is not None:
        sizes = _recorded_sizes(recorded, recorded_axes, axes)
    return ColumnRoles(axes, values[0] if values else None, sizes, base)


def _recorded_sizes(shape: Shape, names: Sequence[str] | None, axes: Sequence[str]) -> Shape | None:
    if names is None:  # the columns were renamed, or another program recorded the shape
        return shape if len(shape) == len(axes) else None
    sizes = dict(zip(names, shape, strict=False))
    return tuple(sizes[axis] for axis in axes) if sizes.keys() >= set(axes) else None


def _unclear(names: Sequence[str], shape: Shape | None = None) -> ValueError:
    return ValueError(
        f"the columns {list(names)} do not say which are the coordinates"
        f"{'' if shape is None else f' of shape {shape}'} and which the values; pass columns= "
        "with a column for each axis, and then the values"
    )


def _number_dtype(kind: Any) -> DType | None:
    if pa.types.is_dictionary(kind):
        return _number_dtype(kind.value_type)
    if pa.types.is_decimal(kind):  # as SQL gives for a literal or a sum
        return np.dtype(np.float64 if kind.scale > 0 else np.int64)
    if pa.types.is_struct(kind) and sorted(field.name for field in kind) == ["imag", "real"]:
        halves = [field.type for field in kind]
        if all(map(pa.types.is_floating, halves)):
            return np.dtype(np.complex128 if pa.float64() in halves else np.complex64)
    if pa.types.is_boolean(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return value_dtype(pa.array([], kind).to_numpy(zero_copy_only=False).dtype)
    return np.dtype(np.float64) if pa.types.is_null(kind) else None


def dtype_of(types: Mapping[str, Any], roles: ColumnRoles) -> DType:
    """The dtype of the values, after checking that each column's type suits its role."""
    for name in roles.axes:
        dtype = _number_dtype(types[name])
        if dtype is None or dtype.kind in "bc":
            raise TypeError(
                f"column {name!r} holds {types[name]}, but coordinates are integers. For labels, "
                "use from_frame(), or labels=True to read a file"
            )
    if roles.value is None:
        return np.dtype(np.float64)
    if (dtype := _number_dtype(types[roles.value])) is None:
        raise TypeError(f"column {roles.value!r} holds {types[roles.value]}, not numbers")
    return dtype


def _numbers(column: Any, name: str, first_row: int) -> Array:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.null_count:
        row = first_row + int(column.is_null().to_numpy().argmax())
        raise ValueError(f"column {name!r} has a null in row {row}; drop or fill it first")
    dtype = _number_dtype(column.type)
    if pa.types.is_struct(column.type):
        values = np.empty(len(column), dtype)
        halves = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
        values.real, values.imag = (_numbers(halves[x], name, first_row) for x in ("real", "imag"))
        return values
    if pa.types.is_decimal(column.type):
        try:
            # By way of text, since Arrow's direct cast does not round to the nearest float.
            column = column.cast(pa.string()) if column.type.scale > 0 else column
            column = column.cast(pa.from_numpy_dtype(dtype))
        except pa.ArrowInvalid as error:
            raise ValueError(f"column {name!r} does not fit {dtype}: {error}") from None
    return np.asarray(column.to_numpy(), dtype)


def coordinates(table: Any, name: str, first_row: int = 0) -> Array:
    """A column as integers. Whole floats count, since pandas turns integers into floats."""
    numbers = _numbers(table[name], name, first_row)
    if numbers.dtype.kind != "f":
        return numbers
    # From 2 / eps on, neighbouring integers may have been rounded together.
    may_be_rounded = np.abs(numbers) * np.finfo(numbers.dtype).eps >= 2
    if (is_inexact := (numbers != np.rint(numbers)) | may_be_rounded).any():
        row = int(is_inexact.argmax())
        raise ValueError(
            f"column {name!r} has {numbers[row]} in row {first_row + row}, which is no coordinate"
        )
    return numbers.astype(INT64)


def entries_of(table: Any, roles: ColumnRoles, dtype: DType, first_row: int = 0) -> Entries:
    """The 0-based coordinates, checked against the shape, and the values."""
    assert roles.shape is not None
    coords, base = [], roles.index_base
    for name, size in zip(roles.axes, roles.shape, strict=True):
        axis = coordinates(table, name, first_row)
        if len(axis) and (axis.min() < base or int(axis.max()) >= size + base):
            row = int(((axis < base) | (axis >= size + base)).argmax())
            raise OutOfRangeError(
                f"column {name!r} has {axis[row]} in row {first_row + row}, which is out of range "
                f"for an axis of size {size} that starts at {base}"
            )
        coords.append((axis - base if base else axis).astype(index_dtype(size), copy=False))
    if roles.value is None:
        return coords, np.ones(table.num_rows, dtype)
    return coords, _numbers(table[roles.value], roles.value, first_row).astype(dtype, copy=False)
