"""Tensors and their labels from files."""

import os
from collections.abc import Mapping
from typing import Any

from numpy.typing import DTypeLike

from dsparse.api.tensor import Tensor
from dsparse.io.registry import format_of, handler
from dsparse.plan.chunks import Chunks
from dsparse_blocks.core.dtypes import Array, value_dtype


def read(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Tensor:
    """A lazy tensor from a path, or from an fsspec URL, which takes `storage_options`.

    The format follows the name unless it is given; docs/files.md lists the formats and their
    `options`. On a cluster, every worker must see the same path.

    >>> import dsparse as ds, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = (path := pathlib.Path(folder, "edges.csv")).write_text("1,2\\n2,1\\n2,2\\n")
    ...     ds.read(path, index_base=1).to_numpy()
    array([[0., 1.],
           [1., 1.]])
    """
    name, wanted = os.fsdecode(path), None if dtype is None else value_dtype(dtype)
    common = {"dtype": wanted, "chunks": chunks, "storage_options": storage_options}
    return Tensor(handler("open_tensor", format_of(name, format), common, options)(name))


def read_labels(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> tuple[Array | None, ...]:
    """For each axis of what `read` gives with these options, an array of its labels, or None.

    >>> import dsparse as ds, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = (path := pathlib.Path(folder, "pay.csv")).write_text("bo,al,5\\nal,cy,7\\n")
    ...     rows, columns = ds.read_labels(path)
    >>> rows.tolist()
    ['al', 'bo', 'cy']
    """
    name, common = os.fsdecode(path), {"storage_options": storage_options}
    return tuple(handler("read_labels", format_of(name, format), common, options)(name))
