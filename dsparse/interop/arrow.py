"""A tensor as an Arrow table: a column for each axis and one of values, the shape in metadata."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dsparse.common.arguments import as_base, as_shape, integer
from dsparse.interop.column_names import VALUE_NAME, axis_names, is_unusual_order
from dsparse_blocks.core.build import OutOfRangeError
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape, index_dtype, value_dtype

Entries = tuple[list[Array], Array]

_AXIS_NAME = re.compile(r"i\d+")
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def column_names(shape: Shape, names: Sequence[str] | None) -> list[str]:
    columns = [*axis_names(len(shape)), VALUE_NAME]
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
    metadata = {key: json.dumps(own) for key, own in record.items()}
    # What to_pandas() turns into the frame's `attrs`; it drops all other metadata.
    metadata["pandas"] = json.dumps({"index_columns": [], "columns": [], "attributes": record})
    columns = [*(axis.astype(INT64, copy=False) for axis in coords), to_column(values)]
    return pa.table(columns, names=list(names), metadata=metadata)


class Heading(NamedTuple):
    """What a table says of its columns."""

    names: list[str]
    record: Mapping[str, Any]  # may hold the "shape" and "axes" that `to_table` left
    is_ordered: bool  # unlike a pandas index or a folder's partitions, which have no place


def heading_of(schema: Any) -> Heading:
    metadata = schema.metadata or {}
    try:
        pandas = json.loads(metadata.get(b"pandas", "{}"))
        indexes = [own for own in pandas.get("index_columns", ()) if own in schema.names]
        keys = [key for key in ("shape", "axes") if key.encode() in metadata]
        record = dict(pandas.get("attributes") or {})
        record |= {key: json.loads(metadata[key.encode()]) for key in keys}
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"the metadata that should give the shape is damaged: {error}") from None
    names = [name for name in schema.names if not _UNNAMED_INDEX.fullmatch(name)]
    return Heading(names, record, not set(indexes) & set(names))


class ColumnRoles(NamedTuple):
    """Which columns of a table are what."""

    axes: tuple[str, ...]
    value: str | None  # None if every value is 1
    shape: Shape | None  # None if the coordinates must tell
    index_base: int

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.axes, *([] if self.value is None else [self.value])]))

    def shape_for(self, largest: Sequence[int | None]) -> Shape:
        """From each axis's largest coordinate. A graph is square; i0 and i1 are no graph."""
        sizes = [0 if own is None else max(own + 1 - self.index_base, 0) for own in largest]
        is_graph = len(sizes) == 2 and not _are_axis_names(self.axes)
        return as_shape([max(sizes)] * 2 if is_graph else sizes)


def _are_axis_names(names: Sequence[str]) -> bool:
    return all(map(_AXIS_NAME.fullmatch, names))


def find_column_roles(
    heading: Heading, columns: Sequence[str | int] | None, shape: Any, index_base: int
) -> ColumnRoles:
    names, record, is_ordered = heading
    base = as_base(index_base)
    given = None if shape is None else as_shape(shape)
    kept = as_shape(record["shape"]) if "shape" in record and given is None else None
    kept_axes = record.get("axes")
    if not isinstance(kept_axes, list) or not all(own in names for own in kept_axes):
        kept_axes = None

    if columns is not None:
        chosen = _named(columns, names)
    else:
        values = [name for name in names if name == VALUE_NAME]
        others = [name for name in names if name != VALUE_NAME]
        if kept_axes is not None:
            chosen = [*kept_axes, *(name for name in names if name not in kept_axes)]
        elif _are_axis_names(others):
            chosen = [*sorted(others, key=lambda name: int(name[1:])), *values]
        elif is_ordered and (given is not None or kept is not None or len(names) <= 3):
            chosen = [*others, *values]
            if is_unusual_order(chosen):
                raise _unclear(names)
        else:
            raise _unclear(names)
    if repeated := [name for name in chosen if names.count(name) > 1]:
        raise ValueError(f"more than one column is named {repeated[0]!r}")

    rank = len(chosen) - 1
    if given is not None:
        rank = len(given)
    elif kept is not None and columns is None:
        rank = len(kept)
    elif chosen and chosen[-1] != VALUE_NAME:
        is_known = chosen[-1] in kept_axes if kept_axes else _are_axis_names(chosen)
        rank += is_known or len(chosen) <= 2
    if (
        rank < 0
        or len(chosen) - rank not in (0, 1)
        or (columns is None and VALUE_NAME in chosen[:rank])
    ):
        raise _unclear(chosen, given or kept)
    axes = tuple(chosen[:rank])
    if kept is not None:
        given = _kept_sizes(kept, kept_axes, axes)
    return ColumnRoles(axes, chosen[rank] if rank < len(chosen) else None, given, base)


def _kept_sizes(shape: Shape, names: Sequence[str] | None, axes: Sequence[str]) -> Shape | None:
    if names is None:  # renamed, or recorded by another program
        return shape if len(shape) == len(axes) else None
    sizes = dict(zip(names, shape, strict=False))
    return tuple(sizes[axis] for axis in axes) if sizes.keys() >= set(axes) else None


def _unclear(names: Sequence[str], shape: Shape | None = None) -> ValueError:
    return ValueError(
        f"the columns {list(names)} do not say which are the coordinates"
        f"{'' if shape is None else f' of shape {shape}'} and which the values; pass columns= "
        "with a column for each axis, and then the values"
    )


def _named(columns: Sequence[str | int], names: Sequence[str]) -> list[str]:
    if not isinstance(columns, list | tuple) or not columns:
        raise TypeError(f"columns must be a list of names or positions, not {columns!r}")
    chosen = []
    for own in columns:
        if not isinstance(own, str) and -len(names) <= integer(own, "Each of columns") < len(names):
            own = names[own]
        if own not in names:
            raise ValueError(f"there is no column {own!r}; the columns are {list(names)}")
        chosen.append(str(own))
    return chosen


def _number_dtype(kind: Any) -> DType | None:
    if pa.types.is_dictionary(kind):
        return _number_dtype(kind.value_type)
    if pa.types.is_decimal(kind):  # as SQL gives for a literal or a sum
        return np.dtype(np.float64 if kind.scale > 0 else np.int64)
    if pa.types.is_struct(kind) and [own.name for own in kind] == ["real", "imag"]:
        parts = [own.type for own in kind]
        if all(map(pa.types.is_floating, parts)):
            return np.dtype(np.complex128 if pa.float64() in parts else np.complex64)
    if pa.types.is_boolean(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return value_dtype(pa.array([], kind).to_numpy(zero_copy_only=False).dtype)
    return np.dtype(np.float64) if pa.types.is_null(kind) else None


def dtype_of(types: Mapping[str, Any], layout: ColumnRoles) -> DType:
    """The dtype of the values, once every column is seen to have a type that can serve."""
    for name in layout.axes:
        own = _number_dtype(types[name])
        if own is None or own.kind in "bc":
            raise TypeError(f"column {name!r} holds {types[name]}, but coordinates are integers")
    if layout.value is None:
        return np.dtype(np.float64)
    if (found := _number_dtype(types[layout.value])) is None:
        raise TypeError(f"column {layout.value!r} holds {types[layout.value]}, not numbers")
    return found


def _numbers(column: Any, name: str, first_row: int) -> Array:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.null_count:
        row = first_row + int(column.is_null().to_numpy().argmax())
        raise ValueError(f"column {name!r} has a null in row {row}; drop or fill it first")
    dtype = _number_dtype(column.type)
    if pa.types.is_struct(column.type):
        values = np.empty(len(column), dtype)
        values.real, values.imag = (_numbers(own, name, first_row) for own in column.flatten())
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
    """A column as integers. Whole floats count, since pandas makes them of integers."""
    found = _numbers(table[name], name, first_row)
    if found.dtype.kind != "f":
        return found
    # From 1 / eps on, neighbouring integers may have been rounded together.
    odd = (found != np.rint(found)) | (np.abs(found) * np.finfo(found.dtype).eps >= 2)
    if odd.any():
        row = int(odd.argmax())
        raise ValueError(
            f"column {name!r} has {found[row]} in row {first_row + row}, which is no coordinate"
        )
    return found.astype(INT64)


def entries_of(table: Any, layout: ColumnRoles, dtype: DType, first_row: int = 0) -> Entries:
    """The 0-based coordinates, checked against the layout's shape, and the values."""
    assert layout.shape is not None
    coords, base = [], layout.index_base
    for name, size in zip(layout.axes, layout.shape, strict=True):
        own = coordinates(table, name, first_row)
        if len(own) and (own.min() < base or int(own.max()) >= size + base):
            row = int(((own < base) | (own >= size + base)).argmax())
            raise OutOfRangeError(
                f"column {name!r} has {own[row]} in row {first_row + row}, which is out of range "
                f"for an axis of size {size} that starts at {base}"
            )
        coords.append((own - base if base else own).astype(index_dtype(size), copy=False))
    if layout.value is None:
        return coords, np.ones(table.num_rows, dtype)
    return coords, _numbers(table[layout.value], layout.value, first_row).astype(dtype, copy=False)
