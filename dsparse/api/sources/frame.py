"""Tensors from frames whose coordinates are labels."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from numpy.typing import DTypeLike

from dsparse.api.sources.coordinates import from_coo
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_duplicates, as_shape, boolean, merged_dtype
from dsparse.common.blame import blaming
from dsparse.common.fill_values import FillValue, as_fill, as_fill_value, dtype_with_fill
from dsparse.interop import frames
from dsparse.interop.arrow import ColumnRoles, Heading, find_column_roles
from dsparse.interop.column_names import as_columns
from dsparse.interop.labels import (
    LabelIndex,
    factorize_complete,
    is_for_each_axis,
    labels_by_axis,
    sorted_labels,
)
from dsparse.io.common.casting import checked_cast
from dsparse.io.streaming.dask_frames import FromLazyFrame, Partitions
from dsparse.plan.chunks import Chunks, parse_chunks
from dsparse_blocks.core.dtypes import Array, value_dtype

_SOURCE = "Cannot make a tensor of the frame"


def from_frame(
    frame: Any,
    columns: Sequence[str | int],
    *,
    labels: Any = None,
    square: bool = False,
    duplicates: Literal["sum", "min", "max", "mean", "error"] = "sum",
    fill_value: FillValue = 0,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
) -> tuple[Tensor, tuple[Array, ...]]:
    """Return a tensor of a frame whose coordinates are labels, and each axis's labels in NumPy.

    frame: pandas, Polars, Arrow or Dask. A Dask frame gives a lazy tensor, but is read now for the
        labels that are not given.
    columns: names or positions, one for each axis and then the values. Two alone have values of 1.
    labels: a sequence or None for each axis, or one sequence for all, which gives the ids their
        order. By default they are the column's distinct values, sorted.
    square: whether all axes share their labels, as a graph's do.
    duplicates, fill_value, dtype, chunks: as in `from_coo`.

    >>> import pyarrow as pa
    >>> frame = pa.table({"user": ["bo", "al", "bo"], "film": [7, 7, 30], "stars": [4, 5, 2]})
    >>> ratings, (users, films) = ds.from_frame(frame, ["user", "film", "stars"])
    >>> ratings.to_numpy().tolist(), users.tolist(), films.tolist()
    ([[5, 0], [4, 2]], ['al', 'bo'], [7, 30])
    """
    is_lazy, square = frames.is_dask_frame(frame), boolean(square, "square")
    table, heading = frames.as_frame(frame._meta if is_lazy else frame, "frame")
    target, fill_value = None if dtype is None else value_dtype(dtype), as_fill_value(fill_value)
    with blaming(_SOURCE):
        roles = _column_roles(heading, columns, labels)
        given = _given_indexes(labels, len(roles.axes), square)
        values = frames.values_of(table, roles.value)
        out_dtype = merged_dtype(duplicates, values.dtype, target)
        out_dtype = dtype_with_fill(out_dtype, target, fill_value)
        rule = as_duplicates(duplicates, out_dtype)
        if is_lazy:
            partitions = Partitions(frame, roles.columns)
            unknown = [name for name, index in zip(roles.axes, given, strict=True) if not index]
            found = partitions.survey(unknown) if unknown else {}
        else:
            factors = {n: factorize_complete(frames.column_of(table, n), n) for n in roles.axes}
            found = {name: [column.labels] for name, column in factors.items()}
        indexes = _all_indexes(roles.axes, given, found, square)
        shape = as_shape([len(index.labels) for index in indexes])
        if is_lazy:
            layout = parse_chunks(chunks, shape), as_fill(fill_value, out_dtype, shape)
            node = FromLazyFrame(partitions, roles, indexes, out_dtype, rule, *layout)
            return Tensor(node), tuple(index.labels.copy() for index in indexes)
        coords = [x.ids(factors[name], name) for name, x in zip(roles.axes, indexes, strict=True)]
        values = checked_cast(values, out_dtype)
    tensor = from_coo(
        coords, values, shape, duplicates=duplicates, fill_value=fill_value, chunks=chunks
    )
    return tensor, tuple(index.labels for index in indexes)


def _column_roles(heading: Heading, columns: Any, labels: Any) -> ColumnRoles:
    """The number of sequences in `labels` says how many columns are axes, as a shape would."""
    shape, count = None, len(as_columns(columns))
    if is_for_each_axis(labels):
        if count and count - len(labels) not in (0, 1):
            raise ValueError(
                f"labels has {len(labels)} sequences, but columns={columns} needs one for each axis"
            )
        shape = (0,) * len(labels)
    roles = find_column_roles(heading, columns, shape, 0)
    if not roles.axes:
        raise ValueError(f"columns={columns} names no column of labels")
    return roles


def _given_indexes(labels: Any, ndim: int, square: bool) -> list[LabelIndex | None]:
    indexes = [x if x is None else LabelIndex(x) for x in labels_by_axis(labels, ndim)]
    for axis, index in enumerate(indexes):
        if index:
            index.check_distinct(f"labels[{axis}]" if is_for_each_axis(labels) else "labels")
    if not square or not (given := [index for index in indexes if index]):
        return indexes
    if any(x.labels.tolist() != given[0].labels.tolist() for x in given[1:]):
        raise ValueError("square=True needs the same labels on every axis, but those given differ")
    return [given[0]] * ndim


def _all_indexes(
    axes: Sequence[str],
    given: Sequence[LabelIndex | None],
    found: Mapping[str, Sequence[Array]],
    square: bool,
) -> list[LabelIndex]:
    if square and not given[0]:
        every = [labels for name in axes for labels in found[name]]
        return [LabelIndex(sorted_labels(every, f"the columns {list(axes)}"))] * len(axes)
    return [
        index or LabelIndex(sorted_labels(found[name], f"column {name!r}"))
        for name, index in zip(axes, given, strict=True)
    ]
