"""Tensors and their labels from files."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import DTypeLike

from dsparse.api.arrays.concatenate import concatenate
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_axis
from dsparse.common.fill_values import FillValue, as_fill_value, refuse_fill_value
from dsparse.io.common.options import with_chunks
from dsparse.io.joining import Path, check_joinable, expanded, joined_labels, labels_of
from dsparse.io.locating import Source, locate
from dsparse.io.registry import handler, keywords_of
from dsparse.model.node import Node
from dsparse.plan.chunks import Chunks
from dsparse_blocks.core.dtypes import Array, DType, value_dtype


def read(
    path: Path | Sequence[Path],
    *,
    format: str | None = None,
    axis: int = 0,
    fill_value: FillValue = 0,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Tensor:
    """Return a lazy tensor of the file or store at `path`, which may be an fsspec URL.

    format, options: see docs/files.md. By default the format follows the name.
    axis: the files of a list of paths, or of a pattern such as "*.h5ad", are joined along it.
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
    dtype, fill_value = None if dtype is None else value_dtype(dtype), as_fill_value(fill_value)
    sources = _sources(path, format, storage_options, options)
    if len(sources) == 1 and axis == 0:
        return Tensor(_open(sources[0], fill_value, dtype, chunks))
    nodes = [_open(source, fill_value, dtype, "auto") for source in sources]
    check_joinable(sources, nodes, axis := as_axis(axis, len(nodes[0].shape)))
    return Tensor(with_chunks(concatenate(list(map(Tensor, nodes)), axis)._node, chunks))


def _sources(
    path: Path | Sequence[Path],
    format: str | None,
    storage_options: Mapping[str, Any] | None,
    options: Mapping[str, Any],
) -> list[Source]:
    names = expanded(path, storage_options)
    return [locate(name, format, options, storage_options) for name in names]


def _open(source: Source, fill_value: FillValue, dtype: DType | None, chunks: Chunks) -> Node:
    path, format, options, storage_options = source
    common = {"dtype": dtype, "chunks": chunks, "storage_options": storage_options}
    if fill_value:
        if "fill_value" not in keywords_of("open_tensor", format):
            refuse_fill_value(fill_value, f"the {format} format")
        options = {**options, "fill_value": fill_value}
    node: Node = handler("open_tensor", format, common, options)(path)
    return node


def read_labels(
    path: Path | Sequence[Path],
    *,
    format: str | None = None,
    axis: int = 0,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> tuple[Array | None, ...]:
    """Return a tuple with a NumPy array of labels, or None, for each axis of a file's tensor.

    path, format, axis, storage_options, options: as in `read`.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = (path := pathlib.Path(folder, "pay.csv")).write_text("bo,al,5\\nal,cy,7\\n")
    ...     rows, columns = ds.read_labels(path)
    >>> rows.tolist()
    ['al', 'bo', 'cy']
    """
    sources = _sources(path, format, storage_options, options)
    labels = list(map(labels_of, sources))
    return labels[0] if len(labels) == 1 and axis == 0 else joined_labels(sources, labels, axis)
