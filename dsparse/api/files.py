"""Tensors and their labels from files."""

import os
from collections.abc import Mapping
from typing import Any

from numpy.typing import DTypeLike

from dsparse.api.tensor import Tensor
from dsparse.common.fill_values import FillValue, as_fill_value, refuse_fill_value
from dsparse.io.registry import format_of, handler, keywords_of
from dsparse.plan.chunks import Chunks
from dsparse_blocks.core.dtypes import Array, value_dtype


def read(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    fill_value: FillValue = 0,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Tensor:
    """Return a lazy tensor of the file or store at `path`, which may be an fsspec URL.

    format, options: see docs/files.md. By default the format follows the name.
    fill_value: the value of the cells that the file does not list. A dense file or a store, which
        gives every cell, refuses any but 0.
    dtype, chunks: as in `asarray`.
    storage_options: passed to fsspec. On a cluster, every worker must see the same path.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = (path := pathlib.Path(folder, "edges.csv")).write_text("1,2\\n2,1\\n2,2\\n")
    ...     ds.read(path, index_base=1).to_numpy()
    array([[0., 1.],
           [1., 1.]])
    """
    name, dtype = os.fsdecode(path), None if dtype is None else value_dtype(dtype)
    format, fill_value = format_of(name, format), as_fill_value(fill_value)
    common = {"dtype": dtype, "chunks": chunks, "storage_options": storage_options}
    if fill_value:
        if "fill_value" not in keywords_of("open_tensor", format):
            refuse_fill_value(fill_value, f"the {format} format")
        options["fill_value"] = fill_value
    return Tensor(handler("open_tensor", format, common, options)(name))


def read_labels(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> tuple[Array | None, ...]:
    """Return a tuple with a NumPy array of labels, or None, for each axis of a file's tensor.

    path, format, storage_options, options: as in `read`.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = (path := pathlib.Path(folder, "pay.csv")).write_text("bo,al,5\\nal,cy,7\\n")
    ...     rows, columns = ds.read_labels(path)
    >>> rows.tolist()
    ['al', 'bo', 'cy']
    """
    name, common = os.fsdecode(path), {"storage_options": storage_options}
    return tuple(handler("read_labels", format_of(name, format), common, options)(name))
