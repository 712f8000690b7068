"""Tensors from files. Only a header is read at the call; workers read the rest."""

import os
from collections.abc import Mapping
from typing import Any

from numpy.typing import DTypeLike

from dsparse.io.files import open_matrix_market, open_npy
from dsparse.io.formats import format_of
from dsparse.io.store.tensors import open_store
from dsparse.plan.chunks import Chunks
from dsparse.tensor import Tensor
from dsparse_blocks.dtypes import value_dtype

_LOCAL_OPENERS = {"mtx": open_matrix_market, "npy": open_npy}


def read(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
    storage_options: Mapping[str, Any] | None = None,
) -> Tensor:
    """A lazy tensor from a store ("dsparse"), or a Matrix Market ("mtx") or NumPy ("npy") file.

    The format follows the name unless it is given. On a cluster, workers must see the same path.
    A store may be at an fsspec URL, which takes `storage_options`.
    """
    name, wanted = os.fsdecode(path), None if dtype is None else value_dtype(dtype)
    format = format_of(name, format, ["dsparse", *_LOCAL_OPENERS])
    if format == "dsparse":
        return Tensor(open_store(name, wanted, chunks, storage_options))
    if "://" in name or storage_options:
        raise ValueError(f"A {format} file must be local, with no storage_options: {name!r}")
    return Tensor(_LOCAL_OPENERS[format](name, wanted, chunks))
