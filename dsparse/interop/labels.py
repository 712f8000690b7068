"""Labels along an axis: as NumPy arrays, in sorted order, and turned into ids.

A column is first reduced to its distinct labels by its own library. All else works on those alone,
in NumPy, so that any hashable Python value can be a label.
"""

import datetime
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dsparse.interop.convert import is_a
from dsparse_blocks.core.dtypes import INT64, Array, index_dtype

MISSING = -1  # the code of a missing label, as in pandas

_ARROW_ARRAYS = (pa.Array, pa.ChunkedArray)
# The dtype for Python values that are all of one of these groups of types.
_NATIVE_DTYPES: dict[tuple[type, ...], str] = {
    (bool, np.bool_): "?",
    (int, np.integer): "i8",
    (float, np.floating): "f8",
    (datetime.date, np.datetime64): "M8",
    (datetime.timedelta, np.timedelta64): "m8",
}


def _objects(items: Sequence[Any]) -> Array:
    return np.fromiter(items, object, len(items))  # np.array would give tuples an axis


def _items(labels: Array) -> list[Any]:
    return list(labels) if labels.dtype.kind in "mM" else labels.tolist()  # it may make times ints


def _of_items(items: Sequence[Any]) -> Array:
    """An array of NumPy's own dtype if the items allow one, and else of objects."""
    types = set(map(type, items))
    for group, dtype in _NATIVE_DTYPES.items():
        if types and all(issubclass(kind, group) for kind in types):
            if dtype == "i8" and np.timedelta64 in types:  # which NumPy counts as an integer
                continue
            if dtype in ("M8", "m8"):
                if any(getattr(item, "tzinfo", None) for item in items):
                    break
                # pandas' own times would lose their nanoseconds.
                return np.array([getattr(item, "asm8", item) for item in items], dtype)
            with suppress(OverflowError):
                return np.array([int(x) for x in items] if dtype == "i8" else items, dtype)
    return _objects(items)


def _hashable(item: Any) -> Any:
    """Arrow's lists and structs as tuples."""
    if isinstance(item, list | dict):
        return tuple(map(_hashable, item.values() if isinstance(item, dict) else item))
    return item


def _of_arrow(column: Any) -> Array:
    kind = column.type
    is_time = pa.types.is_timestamp(kind) and kind.tz is None
    is_time = is_time or pa.types.is_date(kind) or pa.types.is_duration(kind)
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    if is_time or is_text(kind) or (is_number and not column.null_count):
        return np.array(_decoded(column).to_numpy(zero_copy_only=False))
    if pa.types.is_time64(kind):  # refuses nanoseconds, which Python's times would drop
        column = column.cast(pa.time64("us"))
    items = column.to_pylist()
    return _of_items(list(map(_hashable, items)) if pa.types.is_nested(kind) else items)


def _decoded(column: Any) -> Any:
    if not pa.types.is_dictionary(column.type):
        return column
    plain = pa.large_string() if is_text(column.type) else column.type.value_type
    # Polars' categories are string views, of which Arrow cannot take a selection.
    return column.cast(pa.dictionary(column.type.index_type, plain)).cast(plain)


def is_text(kind: Any) -> bool:
    """Whether an Arrow type holds strings."""
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _is_sequence(value: Any) -> bool:
    is_array = hasattr(value, "__array__") and hasattr(value, "__len__")
    return (is_array or isinstance(value, Sequence)) and not isinstance(value, str | bytes)


def label_array(labels: Any, name: str = "labels") -> Array:
    """A new vector of any library's sequence of labels. Text has the dtype object."""
    if not _is_sequence(labels):
        raise TypeError(f"{name} must be a sequence of labels, not a {type(labels).__name__}")
    if is_a(labels, "polars", "Series"):
        labels = labels.to_arrow()
    if isinstance(labels, _ARROW_ARRAYS):
        return _of_arrow(labels)
    if isinstance(labels, range):
        return np.arange(labels.start, labels.stop, labels.step)
    if is_a(labels, "numpy.ma", "MaskedArray") and labels.mask.any():
        return _of_items(labels.tolist())  # with None where it is masked
    if not hasattr(labels, "__array__"):
        return _of_items(labels)
    if (array := np.array(labels)).ndim != 1:
        raise ValueError(f"{name} must have one axis, but has shape {array.shape}")
    return array if array.dtype.kind in "biufmM" else _of_items(array.tolist())


def is_for_each_axis(labels: Any) -> bool:
    """Whether `labels` is a sequence or None for each axis, and not one sequence for all."""
    is_listed = isinstance(labels, list | tuple)
    return is_listed and all(axis is None or _is_sequence(axis) for axis in labels)


def labels_by_axis(labels: Any, ndim: int) -> list[Array | None]:
    """An array or None for each axis, from a `labels=` argument."""
    if labels is None:
        return [None] * ndim
    if not is_for_each_axis(labels):
        return [label_array(labels)] * ndim
    if len(labels) != ndim:
        raise ValueError(f"labels has {len(labels)} sequences, but there are {ndim} axes")
    return [x if x is None else label_array(x, f"labels[{n}]") for n, x in enumerate(labels)]


def are_missing(labels: Array) -> Array:
    """None, NaN, NaT and pandas' NA."""
    if labels.dtype != object:
        return np.asarray(labels != labels)
    if set(map(type, labels)) <= {str}:
        return np.zeros(len(labels), bool)
    flags = (x is None or type(x).__name__ == "NAType" or x != x for x in labels)
    return np.fromiter(flags, bool, len(labels))


class Factors(NamedTuple):
    """A column as `labels[codes]`. The labels are distinct, in any order."""

    codes: Array  # MISSING where the column has no label
    labels: Array

    def recoded(self, ids: Array) -> Array:
        """The column with `ids` in place of `labels`."""
        return np.asarray(np.append(ids, MISSING)[self.codes])


def factorize(column: Any) -> Factors:
    """Of a pandas, Arrow or Polars column, or of any other sequence."""
    if hasattr(column, "factorize"):
        codes, distinct = column.factorize()
        return Factors(codes, label_array(distinct))
    if is_a(column, "polars", "Series"):
        column = column.to_arrow()
    factors = _factorize_arrow(column) if isinstance(column, _ARROW_ARRAYS) else None
    factors = factors or _factorize_array(label_array(column))
    if not (is_missing := are_missing(factors.labels)).any():
        return factors
    ids = np.where(is_missing, MISSING, np.cumsum(~is_missing) - 1)
    return Factors(factors.recoded(ids), label_array(factors.labels[~is_missing]))


def _factorize_array(column: Array) -> Factors:
    if column.dtype != object:
        distinct, codes = np.unique(column, return_inverse=True)
        return Factors(codes, distinct)
    places: dict[Any, int] = {}
    codes = np.fromiter((places.setdefault(x, len(places)) for x in column), INT64, len(column))
    return Factors(codes, _of_items(list(places)))


def _factorize_arrow(column: Any) -> Factors | None:
    """None for the types that Arrow cannot hash, such as lists."""
    try:
        # Decoded first, since a dictionary may hold labels that are unused or repeated.
        encoded = pa.chunked_array(_decoded(column)).dictionary_encode().combine_chunks()
    except pa.ArrowNotImplementedError:
        return None
    return Factors(encoded.indices.fill_null(MISSING).to_numpy(), _of_arrow(encoded.dictionary))


def factorize_complete(column: Any, name: str, first_row: int = 0) -> Factors:
    """As `factorize`, for a table's column in which every row needs a label."""
    try:
        factors = factorize(column)
    except TypeError as error:
        raise TypeError(f"column {name!r} holds a value that is no label: {error}") from None
    if factors.codes.min(initial=0) == MISSING:
        row = first_row + int(factors.codes.argmin())
        raise ValueError(f"column {name!r} has a null in row {row}; drop or fill it first")
    return factors


def sorted_labels(arrays: Sequence[Array], what: str) -> Array:
    """The distinct labels of all `arrays`, which belong to `what`, in ascending order."""
    arrays = [array for array in arrays if len(array)] or arrays[:1]
    if len({array.dtype.kind for array in arrays}) == 1 and arrays[0].dtype != object:
        return np.unique(np.concatenate(arrays))
    try:
        return _of_items(sorted({item for array in arrays for item in _items(array)}))
    except TypeError as error:
        raise TypeError(
            f"the labels of {what} cannot be sorted ({error}); give them one type"
        ) from None


class LabelIndex:
    """Gives each label its position among an axis's distinct labels."""

    def __init__(self, labels: Array, name: str | None = None) -> None:
        self.labels, self.name = labels, name or uuid.uuid4().hex

    def __repr__(self) -> str:
        return f"LabelIndex({self.name})"  # part of task keys, and labels are too many to hash

    def __reduce__(self) -> tuple[Any, ...]:
        return LabelIndex, (self.labels, self.name)

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self.labels, kind="stable")

    @cached_property
    def _places(self) -> dict[Any, int]:
        return dict(zip(_items(self.labels), range(len(self.labels)), strict=True))

    def find(self, labels: Array) -> Array:
        """The position of each of `labels`, or MISSING."""
        own = self.labels
        if own.dtype.kind != labels.dtype.kind or own.dtype == object or not len(own):
            return np.fromiter(map(self._places.get, _items(labels), repeat(MISSING)), INT64)
        ids = self._order.take(np.searchsorted(own, labels, sorter=self._order), mode="clip")
        return np.where(own[ids] == labels, ids, MISSING)

    def check_distinct(self, name: str) -> None:
        if (is_missing := are_missing(self.labels)).any():
            raise ValueError(f"{name} has a null at position {is_missing.argmax()}")
        if (is_repeated := self.find(self.labels) != np.arange(len(self.labels))).any():
            raise ValueError(f"{name} holds {_items(self.labels[is_repeated])[0]!r} more than once")

    def ids(self, factors: Factors, name: str, first_row: int = 0) -> Array:
        """The id of each row of the complete column `name`."""
        ids = self.find(factors.labels)
        if ids.min(initial=0) == MISSING:
            row = int(ids[factors.codes].argmin())
            (label,) = _items(factors.labels[factors.codes[row : row + 1]])
            raise ValueError(
                f"column {name!r} has {label!r} in row {first_row + row}, which is not among the "
                "labels of its axis"
            )
        return np.asarray(ids.astype(index_dtype(len(self.labels)))[factors.codes])
