"""Write edge lists and tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from dsparse.common.arguments import as_base
from dsparse.interop.column_names import default_names
from dsparse.io.atomic.drafts import new_file
from dsparse.io.common.options import as_flag
from dsparse.io.formats.tables.labels import as_labels, quoted
from dsparse.io.formats.tables.options import as_delimiter
from dsparse.io.streaming.pieces import Pieces
from dsparse.io.text.write import Lines, check_real, compression_of
from dsparse.model.node import Node

DELIMITERS = {"csv": ",", "tsv": "\t", "txt": " "}


def write_tensor(
    node: Node,
    path: str,
    *,
    format: str,
    overwrite: bool,
    storage_options: Mapping[str, Any] | None,
    columns: Sequence[str] | None = None,
    values: bool = True,
    labels: Any = None,
    index_base: int = 0,
    header: bool = True,
    delimiter: str | None = None,
) -> None:
    has_values, has_header = as_flag(values, "values", True), as_flag(header, "header", True)
    delimiter = DELIMITERS[format] if delimiter is None else as_delimiter(delimiter)
    check_real(node.dtype, format)
    if not node.shape:
        raise ValueError(f"A {format} file cannot hold shape (); use .npy or .dsparse")
    names = _names(columns, len(node.shape), has_values)
    fields = tuple(None if axis is None else quoted(axis) for axis in as_labels(labels, node.shape))
    lines = Lines(delimiter, as_base(index_base), has_values, compression_of(path), fields)
    with new_file(path, overwrite, storage_options) as file, Pieces(node, file) as pieces:
        if has_header:
            # Programs that read edge lists skip a comment, where a header would stop them.
            file.write(lines.pack(f"{'# ' * (format == 'txt')}{delimiter.join(names)}\n".encode()))
        lines.write(pieces, file)


def _names(columns: Any, ndim: int, has_values: bool) -> list[str]:
    names = default_names(ndim, has_values)
    if columns is None:
        return names
    if not isinstance(columns, list | tuple) or not all(isinstance(name, str) for name in columns):
        raise TypeError(f"columns must be a list of names, not {columns!r}")
    if not ndim <= len(columns) <= len(names):
        raise ValueError(f"columns={columns!r} needs a name for each of {', '.join(names)}")
    names[: len(columns)] = columns
    if len(set(names)) < len(names) or not all(n.strip() and n.isprintable() for n in names):
        raise ValueError(f"columns={columns!r} needs distinct names of one line each")
    return [name if name.isidentifier() else quoted(pa.array([name]))[0].as_py() for name in names]
