"""Write a matrix as AnnData, a piece at a time."""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from dsparse.common.arguments import one_of
from dsparse.io.access.places import Place
from dsparse.io.atomic.drafts import new_folder, new_local_file
from dsparse.io.atomic.targets import target_at
from dsparse.io.common.containers import Container, clean_key, library_for
from dsparse.io.common.room import require_disk
from dsparse.io.formats.anndata.labels import length_of
from dsparse.io.formats.anndata.layout import SLOTS, frames_of
from dsparse.io.formats.anndata.targets import ZARR, describe, new_array, writable
from dsparse.io.streaming.pieces import Pieces, dense_of, entries_of, row_pointers
from dsparse.model.node import Node
from dsparse.nodes.arrays.transpose import transposed
from dsparse_blocks.core.block import Block, Box, box_slices
from dsparse_blocks.core.dtypes import Array, Shape, index_dtype

_LINES_AT_ONCE = 1 << 18
_NAME_BYTES = 16  # the minimum that a name takes in an HDF5 file


def _placed_cells(block: Block, box: Box) -> tuple[Box, Array]:
    return box, dense_of(block)


def _write_dense(pieces: Pieces, group: Any, name: str) -> None:
    array = describe(new_array(group, name, pieces.shape, pieces.grid.dtype), "array", "0.2.0")
    for box, cells in pieces.map(_placed_cells, pieces.dense_boxes(as_text=False)):
        array[box_slices(box)] = cells


def _write_compressed(pieces: Pieces, group: Any) -> None:
    lines, width = pieces.shape
    index = index_dtype(max(lines, width, pieces.nnz))  # SciPy needs one dtype for both arrays
    data = new_array(group, "data", (pieces.nnz,), pieces.grid.dtype)
    indices = new_array(group, "indices", (pieces.nnz,), index)
    indptr = new_array(group, "indptr", (lines + 1,), index)

    def write_entries() -> Iterator[Array]:
        """Yields the rows of each piece's entries."""
        count = 0
        for (rows, columns), values in pieces.map(entries_of, pieces.sparse_boxes()):
            if len(values):
                run = slice(count, count := count + len(values))
                data[run], indices[run] = values, columns.astype(index)
                yield rows

    line = 0
    for pointers in row_pointers(write_entries(), lines, _LINES_AT_ONCE):
        indptr[line : line + len(pointers)] = pointers.astype(index)
        line += len(pointers)


def _write_matrix(node: Node, layout: str, group: Any, name: str, place: Place) -> None:
    pieces = Pieces(transposed(node, (1, 0)) if layout == "csc" else node, io.BytesIO())
    pieces.folder = os.path.dirname(place.url) if place.is_local else None
    with pieces:
        if layout == "dense":
            _write_dense(pieces, group, name)
            return
        nnz, shape = pieces.nnz, {"shape": list(node.shape)}
        require_disk(place, nnz * (4 + node.dtype.itemsize), f"Listing {nnz:,} non-zeros")
        matrix = describe(group.create_group(name), f"{layout}_matrix", "0.1.0", shape)
        _write_compressed(pieces, matrix)


def _write_frame(root: Any, name: str, length: int, labels: Any) -> None:
    frame = root.create_group(name)
    describe(frame, "dataframe", "0.2.0", {"_index": "_index", "column-order": []})
    index = describe(new_array(frame, "_index", (length,), str), "string-array", "0.2.0")
    for first in range(0, length, _LINES_AT_ONCE):
        stop = min(first + _LINES_AT_ONCE, length)
        names = range(first, stop) if labels is None else labels[first:stop]
        index[first:stop] = np.array(list(map(str, names)), object)


def _frames(key: str, shape: Shape, labels: Sequence[Any] | None) -> dict[str, tuple[int, Any]]:
    """The length and the labels that a matrix at `key` gives to the data frames."""
    slot, _, name = key.partition("/")
    if key != "X" and (slot not in SLOTS or not name or "/" in name or name.startswith(".")):
        places = ", ".join(f"{slot}/NAME" for slot in SLOTS)
        raise ValueError(f"key must be X or one of {places}, not {key!r}")
    labels = (None, None) if labels is None else labels
    if not isinstance(labels, tuple | list) or len(labels) != 2:
        raise ValueError("labels must be a pair: the names of the rows and the columns, or None")
    frames: dict[str, tuple[int, Any]] = {}
    for axis, (size, names) in enumerate(zip(shape, labels, strict=True)):
        frame = frames_of(key)[axis] if axis < len(frames_of(key)) else None
        if names is not None:
            names = np.asarray(names, object)
            if frame is None or names.shape != (size,):
                rule = f"Axis {axis} of {key} takes {'no' if frame is None else f'{size:,}'} labels"
                raise ValueError(f"{rule}, but got shape {names.shape}")
        if frame in frames:
            length, earlier = frames[frame]
            if length != size:
                raise ValueError(f"{key} must be square, but the tensor has shape {shape}")
            if names is not None and earlier is not None and (names != earlier).any():
                raise ValueError(f"Both axes of {key} must have the same labels")
            names = earlier if names is None else names
        if frame is not None:
            frames[frame] = size, names
    return frames


def _check_fit(original: Container, key: str, frames: Mapping[str, tuple[int, Any]]) -> None:
    with original.root() as root:
        for name, (length, labels) in frames.items():
            if labels is not None:
                raise ValueError("it has labels already; leave out labels= to add a matrix to it")
            if name not in root:
                raise ValueError(f"it has no {name}, so it is not AnnData that {key} can join")
            if (actual := length_of(root[name])) != length:
                raise ValueError(f"its {name} has {actual:,} rows, but {key} would have {length:,}")


def write_tensor(
    node: Node,
    path: str,
    *,
    format: str,
    overwrite: bool,
    storage_options: Mapping[str, Any] | None,
    key: str | None = None,
    layout: Literal["csr", "csc", "dense"] = "csr",
    labels: Sequence[Any] | None = None,
) -> None:
    """With `key`, the matrix is added to what is already at `path`."""
    one_of(layout, "layout", ("csr", "csc", "dense"))
    library_for(format)
    shape, slot = node.shape, "X" if key is None else clean_key(key)
    if len(shape) != 2:
        raise ValueError(f"AnnData holds matrices, but the tensor has shape {shape}")
    frames = _frames(slot, shape, labels)
    new = partial(new_folder, format=ZARR) if format == "zarr" else new_local_file
    with new(path, overwrite, storage_options, is_update=key is not None) as place:
        target = target_at(path, storage_options)
        found = None if key is None else target.info_or_none()
        is_adding = found is not None and (not found.is_folder or bool(target.listing()))
        if is_adding:
            _check_fit(Container.at(target.url, format, target.options), slot, frames)
        name_bytes = sum(length for length, _ in frames.values()) * _NAME_BYTES * (not is_adding)
        dense_bytes = shape[0] * shape[1] * node.dtype.itemsize
        min_bytes = name_bytes + (dense_bytes if layout == "dense" else shape[layout == "csc"] * 4)
        require_disk(place, min_bytes, f"AnnData of shape {shape}, stored as {layout},")

        with writable(format, place, target if is_adding else None) as root:
            if not is_adding:
                describe(root, "anndata", "0.1.0")
            parent, _, name = slot.rpartition("/")
            if parent and parent not in root:
                describe(root.create_group(parent), "dict", "0.1.0")
            group = root[parent] if parent else root
            if name in group:
                del group[name]
            _write_matrix(node, layout, group, name, place)
            # The names come last, so that no time is spent on them if the matrix is refused.
            for name in () if is_adding else ("obs", "var"):
                _write_frame(root, name, *frames.get(name, (0, None)))
