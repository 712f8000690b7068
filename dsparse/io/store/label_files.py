"""The labels of one axis in one Arrow IPC file."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dsparse.common.blame import blaming
from dsparse.interop.labels import are_missing, label_array, labels_by_axis
from dsparse.io.access.places import Place
from dsparse.io.store.block_files import write_batch
from dsparse.io.store.manifest import BlockFile
from dsparse.io.store.missing import expecting
from dsparse_blocks.core.dtypes import Array, Shape

_COLUMN = "labels"


def as_label_columns(labels: Any, shape: Shape) -> list[Any]:
    """An Arrow array or None for each axis, from `write`'s `labels=`."""
    columns = []
    for axis, (array, size) in enumerate(
        zip(labels_by_axis(labels, len(shape)), shape, strict=True)
    ):
        if array is not None and len(array) != size:
            raise ValueError(f"labels has {len(array)} for axis {axis}, whose size is {size}")
        columns.append(None if array is None else _column(array, axis))
    return columns


def _column(labels: Array, axis: int) -> Any:
    is_missing = are_missing(labels)
    try:
        if labels.dtype.kind in "mM" and labels.dtype != "M8[D]":  # Arrow has no months or hours
            labels = labels.astype(np.promote_types(labels.dtype, f"{labels.dtype.kind}8[s]"))
        if labels.dtype != object:
            return pa.array(labels)
        is_text = set(map(type, labels[~is_missing])) == {str}
        column = pa.array(labels, pa.large_string() if is_text else None, mask=is_missing)
        # Arrow converts some mixtures without a word, such as text among bytes.
        if is_text or np.array_equal(label_array(column)[~is_missing], labels[~is_missing]):
            return column
        cause = "they would change"
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        cause = str(error)
    raise TypeError(f"The labels of axis {axis} cannot be stored ({cause}); turn them into strings")


def write_labels(
    columns: Sequence[Any], folder: Place, compression: str | None
) -> tuple[BlockFile | None, ...]:
    """Axes with equal labels, as a graph's are, share a file."""
    files: list[BlockFile | None] = []
    for axis, column in enumerate(columns):
        if column is None:
            files.append(None)
        elif equal := [n for n in range(axis) if files[n] and column.equals(columns[n])]:
            files.append(files[equal[0]])
        else:
            batch = pa.record_batch({_COLUMN: column})
            files.append(write_batch(batch, folder, f"labels-{axis}.arrow", compression))
    return tuple(files)


def read_axis_labels(folder: Place, file: BlockFile, size: int) -> Array:
    with expecting(place := folder / file.name):
        content = place.read()
    with blaming(f"{place.name} is damaged", LookupError, OSError, pa.ArrowException):
        if (len(content), zlib.crc32(content)) != (file.size, file.crc32):
            raise ValueError("its size or checksum does not match the manifest's")
        column = pa.ipc.open_file(pa.py_buffer(content)).read_all()[_COLUMN]
        column.validate(full=True)
        if len(column) != size:
            raise ValueError(f"it holds {len(column):,} labels for an axis of size {size:,}")
        return label_array(column)
