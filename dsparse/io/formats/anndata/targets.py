"""Create or copy the .h5ad file or Zarr folder that a matrix is written into."""

import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from dsparse.io.access.files import File
from dsparse.io.access.places import Place
from dsparse.io.atomic.targets import FolderFormat, is_marker
from dsparse.io.common.containers import ZARR_GROUP_FILES, library_for, open_zarr
from dsparse_blocks.core.block import slab_shape
from dsparse_blocks.core.dtypes import Shape

_CHUNK_CELLS = 1 << 18


def _zarr_stage(path: str) -> int:
    """An array's chunks come before its description, so that no reader takes them for zeros."""
    name = path.rpartition("/")[2]
    return (name.startswith(".z") or name == "zarr.json") + (path in ZARR_GROUP_FILES)


ZARR = FolderFormat(
    lambda names: any(name in names for name in ZARR_GROUP_FILES), stage=_zarr_stage
)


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
    if original is not None:
        with File.of(original).open() as reading, place.writing() as writing:
            shutil.copyfileobj(reading, writing, 1 << 20)
    with library_for("h5ad").File(place.url, "a") as root:
        yield root


@contextmanager
def _zarr(place: Place, original: Place | None) -> Iterator[Any]:
    if original is None:
        root = open_zarr(place, "w", zarr_format=2)  # which every version of AnnData reads
    else:
        original.copy_files(original.files(is_marker), place)
        root = open_zarr(place, "r+")
    yield root
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")  # in format 3, as AnnData does
        library_for("zarr").consolidate_metadata(root.store)
