"""Read edge lists and tables, and their labels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from dsparse.common.arguments import as_base, as_duplicates, as_shape
from dsparse.common.fill_values import FillValue
from dsparse.io.common.options import as_sizes
from dsparse.io.formats.tables.labels import in_order
from dsparse.io.formats.tables.recognise import Options, recognise
from dsparse.io.streaming.shuffle import Shuffled
from dsparse.io.text.batches import Text
from dsparse.io.text.numbers import parsed_dtype
from dsparse.io.text.scan import Scan, ScannedOutline, ScannedReader
from dsparse.model.node import Node
from dsparse.plan.chunks import Chunks
from dsparse_blocks.core.dtypes import Array, DType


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
    scan, reader = _open(path, format, storage_options, options)
    reader = replace(reader, dtype=parsed_dtype(reader.dtype, dtype))
    return Shuffled(reader, ScannedOutline(scan, reader), dtype, chunks, fill_value)


def read_labels(
    path: str, *, format: str, storage_options: Mapping[str, Any] | None, **options: Unpack[Options]
) -> list[Array | None]:
    labels = _open(path, format, storage_options, options)[1].labels
    return [None if axis is None else np.array(axis.to_pylist(), object) for axis in labels]


def _open(
    path: str, format: str, storage_options: Mapping[str, Any] | None, options: Options
) -> tuple[Scan, ScannedReader]:
    duplicates = as_duplicates(options.get("duplicates", "sum"))
    base = as_base(options.get("index_base", 0))
    shape = None if options.get("shape") is None else as_shape(options["shape"])
    text = Text.at(path, storage_options, options.get("encoding"))
    text, parser, is_square = recognise(text, format, shape, options)
    sizes = as_sizes(shape, len(parser.axes), text.path)
    scan = Scan(text, parser, sizes, base)
    labels: list[pa.Array | None] = [
        in_order(scan.labels if is_square else [axis]) if is_labelled else None
        for axis, is_labelled in zip(scan.labels, parser.labelled, strict=True)
    ]
    needed = tuple(scan.size(at) if axis is None else len(axis) for at, axis in enumerate(labels))
    if sizes and any(np.greater(needed, sizes)):
        cause = f"shape={sizes} is too small for the {needed} labels of {text.path}"
        raise ValueError(cause + "; square=False gives each axis labels of its own" * is_square)
    sizes = sizes or ((max(needed),) * len(needed) if is_square else needed)
    fields = (text.path, sizes, scan.dtype, duplicates, text, parser, base)
    return scan, ScannedReader(*fields, is_square, tuple(labels))
