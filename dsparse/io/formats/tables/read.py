"""Read edge lists and tables, and their labels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from dsparse.common.arguments import as_base, as_duplicates, as_shape
from dsparse.common.callers import warn_caller
from dsparse.common.fill_values import FillValue, refuse_fill_value
from dsparse.io.common.options import as_flag, as_sizes
from dsparse.io.formats.tables.dense import recognise_dense, shows_matrix
from dsparse.io.formats.tables.konect import with_stated_options
from dsparse.io.formats.tables.labels import in_order
from dsparse.io.formats.tables.layout import Head
from dsparse.io.formats.tables.options import Options, read_head
from dsparse.io.formats.tables.parser import Mirrored
from dsparse.io.formats.tables.recognise import recognise
from dsparse.io.streaming.shuffle import Shuffled
from dsparse.io.text.batches import Text
from dsparse.io.text.numbers import parsed_dtype
from dsparse.io.text.scan import Scan, ScannedOutline, ScannedReader
from dsparse.model.node import Node
from dsparse.plan.chunks import Chunks
from dsparse_blocks.core.dtypes import Array, DType

_CHOOSE_ENTRIES = ("columns", "values", "shape", "square", "symmetric", "layout")
_MATRIX_HINT = (
    "the table seems to be a matrix with named rows and columns; pass layout='dense' to read it "
    "so, or columns= if each row is one entry"
)


def open_tensor(
    path: str,
    *,
    format: str,
    dtype: DType | None,
    chunks: Chunks,
    storage_options: Mapping[str, Any] | None,
    fill_value: FillValue = 0,
    **options: Unpack[Options],
) -> Node:
    head, delimiter = _head(path, format, storage_options, options)
    if options.get("layout") == "dense":
        refuse_fill_value(fill_value, f"{head.text.path}, with layout='dense',")
        text, parser, *_ = recognise_dense(head, delimiter, options)
        scan = Scan(text, parser, None, 0)
        shape = sum(batch.records for batch in scan.seen), parser.width
        reader = ScannedReader(text.path, shape, scan.dtype, "sum", text, parser, 0)
    else:
        scan, reader = _open_entries(head, delimiter, format, options)
    reader = replace(reader, dtype=parsed_dtype(reader.dtype, dtype))
    return Shuffled(reader, ScannedOutline(scan, reader), dtype, chunks, fill_value)


def read_labels(
    path: str, *, format: str, storage_options: Mapping[str, Any] | None, **options: Unpack[Options]
) -> list[Array | None]:
    head, delimiter = _head(path, format, storage_options, options)
    if options.get("layout") == "dense":
        labels = recognise_dense(head, delimiter, options).labels()
    else:
        labels = list(_open_entries(head, delimiter, format, options)[1].labels)
    return [None if axis is None else np.array(axis.to_pylist(), object) for axis in labels]


def _head(
    path: str, format: str, storage_options: Mapping[str, Any] | None, options: Options
) -> tuple[Head, str | None]:
    text = Text.at(path, storage_options, options.get("key"), options.get("encoding"))
    return read_head(text, format, options)


def _open_entries(
    head: Head, delimiter: str | None, format: str, options: Options
) -> tuple[Scan, ScannedReader]:
    """Every hint for a list of entries would mislead the owner of a matrix, who gets only one."""
    options = with_stated_options(head, delimiter, options)
    is_chosen = any(options.get(name) is not None for name in _CHOOSE_ENTRIES)
    header = as_flag(options.get("header"), "header", None)
    is_matrix = not is_chosen and shows_matrix(head, delimiter, header)
    try:
        scan, reader, doubts = _scan_entries(head, delimiter, format, options)
    except ValueError as error:
        if is_matrix and str(error).startswith(f"{head.text.path}, line"):
            raise head.error(head.rows(delimiter)[0].line, _MATRIX_HINT) from None
        raise
    for doubt in [f"it was read as a graph, but {_MATRIX_HINT}"] if is_matrix else doubts:
        warn_caller(f"{head.text.path}: {doubt}")
    return scan, reader


def _scan_entries(
    head: Head, delimiter: str | None, format: str, options: Options
) -> tuple[Scan, ScannedReader, list[str]]:
    duplicates = as_duplicates(options.get("duplicates", "sum"))
    base = as_base(options.get("index_base", 0))
    shape = None if options.get("shape") is None else as_shape(options["shape"])
    text, edges, is_square, doubts = recognise(head, delimiter, format, shape, options)
    sizes = as_sizes(shape, len(edges.axes), text.path)
    is_symmetric = as_flag(options.get("symmetric"), "symmetric", False)
    if is_symmetric and not (is_square and len(edges.axes) == 2 and len(set(sizes or [0])) == 1):
        raise ValueError(
            f"{text.path} cannot be symmetric, which needs a square graph: two axes that share "
            "their ids. Pass symmetric=False, or change columns=, shape= or square="
        )
    parser = Mirrored(edges) if is_symmetric else edges
    scan = Scan(text, parser, sizes, base)
    labels: list[pa.Array | None] = [
        in_order(scan.labels if is_square else [axis]) if is_labelled else None
        for axis, is_labelled in zip(scan.labels, edges.labelled, strict=True)
    ]
    needed = tuple(scan.size(at) if axis is None else len(axis) for at, axis in enumerate(labels))
    if sizes and any(np.greater(needed, sizes)):
        cause = f"shape={sizes} is too small for the {needed} labels of {text.path}"
        raise ValueError(cause + "; square=False gives each axis labels of its own" * is_square)
    sizes = sizes or ((max(needed),) * len(needed) if is_square else needed)
    fields = (text.path, sizes, scan.dtype, duplicates, text, parser, base)
    return scan, ScannedReader(*fields, is_square, tuple(labels)), doubts
