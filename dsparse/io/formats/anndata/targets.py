"""Create or copy the .h5ad file or Zarr folder that a matrix is written into."""

import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import numpy as np

from dsparse.io.common.containers import library_for, open_zarr
from dsparse.io.common.files import Place
from dsparse_blocks.core.block import slab_shape
from dsparse_blocks.core.dtypes import Shape

_CHUNK_CELLS = 1 << 18
_ZARR_MARKS = {".zgroup", "zarr.json"}


def is_zarr_group(folder: Place) -> bool:
    return bool(_ZARR_MARKS & folder.sizes().keys())


def describe(member: Any, kind: str, version: str, more: Mapping[str, Any] | None = None) -> Any:
    member.attrs.update({"encoding-type": kind, "encoding-version": version, **(more or {})})
    return member


def new_array(group: Any, name: str, shape: Shape, dtype: Any) -> Any:
    """An array of numbers, or of text if `dtype` is str."""
    if hasattr(group, "create_array"):
        chunks = slab_shape(shape, _CHUNK_CELLS)
        return group.create_array(name, shape=shape, dtype=dtype, chunks=chunks)
    stored = library_for("h5ad").string_dtype() if dtype is str else np.dtype(dtype)
    return group.create_dataset(name, shape, stored)


def writable(format: str, place: Place, original: Place | None) -> AbstractContextManager[Any]:
    """The top group of a new container at `place`, which starts as a copy of any `original`."""
    return (_zarr if format == "zarr" else _hdf5)(place, original)


@contextmanager
def _hdf5(place: Place, original: Place | None) -> Iterator[Any]:
    with ExitStack() as stack:
        path = place.url
        if not place.is_local:  # HDF5 seeks back into what it has written, so it needs a local file
            path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "draft.h5ad")
        if original is not None:
            _copy(original, Place(path, True))
        with library_for("h5ad").File(path, "a") as root:
            yield root
        if not place.is_local:
            _copy(Place(path, True), place)


def _copy(source: Place, target: Place) -> None:
    with source.open_file("rb") as reading, target.open_file("wb") as writing:
        shutil.copyfileobj(reading, writing)


@contextmanager
def _zarr(place: Place, original: Place | None) -> Iterator[Any]:
    if original is None:
        root = open_zarr(place, "w", zarr_format=2)  # which every version of AnnData reads
    else:
        (filesystem, source), (_, target) = original.filesystem(), place.filesystem()
        for file in filesystem.find(source):
            copy = target + file[len(source) :]
            filesystem.makedirs(copy.rpartition("/")[0], exist_ok=True)
            filesystem.cp_file(file, copy)
        root = open_zarr(place, "r+")
    yield root
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")  # in format 3, as AnnData does
        library_for("zarr").consolidate_metadata(root.store)
