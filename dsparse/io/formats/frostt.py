"""FROSTT's .tns files: on each line, the coordinates of an entry and then its value."""

from collections.abc import Mapping
from typing import Any, Unpack, cast

import numpy as np

from dsparse.common.arguments import as_base, as_duplicates, as_shape
from dsparse.common.fill_values import FillValue
from dsparse.io.atomic.drafts import new_file
from dsparse.io.common.options import as_flag, as_sizes
from dsparse.io.formats.tables.options import NumberOptions, Options, read_head
from dsparse.io.formats.tables.recognise import recognise
from dsparse.io.streaming.pieces import Pieces
from dsparse.io.streaming.shuffle import Shuffled
from dsparse.io.text.batches import Text
from dsparse.io.text.numbers import parsed_dtype
from dsparse.io.text.scan import Scan, ScannedOutline, ScannedReader
from dsparse.io.text.write import Lines, check_real, compression_of
from dsparse.model.node import Node
from dsparse.plan.chunks import Chunks
from dsparse_blocks.core.dtypes import INT64, DType, Shape

_LONG_AXIS = 1000  # on a shorter axis, the largest value may be near the axis's size by chance


def open_tensor(
    path: str,
    *,
    dtype: DType | None,
    chunks: Chunks,
    storage_options: Mapping[str, Any] | None,
    fill_value: FillValue = 0,
    **options: Unpack[NumberOptions],
) -> Node:
    duplicates = as_duplicates(options.get("duplicates", "sum"))
    base = None if options.get("index_base") is None else as_base(options["index_base"])
    shape = None if options.get("shape") is None else as_shape(options["shape"])
    text = Text.at(path, storage_options, options.get("key"), options.get("encoding"))
    numbers = cast(Options, {**options, "labels": False})
    text, parser, *_ = recognise(*read_head(text, "tns", numbers), "tns", shape, numbers)
    sizes = as_sizes(shape, len(parser.axes), text.path)
    scan = Scan(text, parser, sizes, base)
    extent = tuple(map(scan.size, range(len(parser.axes))))
    if options.get("values") is None and shape is None and _seems_an_axis(scan, extent):
        cause = (
            "the last column holds large whole numbers like the one before it, so it may be "
            "coordinates; pass values=False if it is, and values=True if it holds the values"
        )
        raise text.error(text.start, 0, cause)
    parsed = parsed_dtype(scan.dtype, dtype)
    reader = ScannedReader(text.path, sizes or extent, parsed, duplicates, text, parser, scan.base)
    return Shuffled(reader, ScannedOutline(scan, reader), dtype, chunks, fill_value)


def _seems_an_axis(scan: Scan, shape: Shape) -> bool:
    """Whether the values are integers that reach to within 1% of a long last axis's end."""
    ranges = [batch.value_range for batch in scan.seen if batch.value_range]
    if scan.dtype != INT64 or not ranges or min(low for low, _ in ranges) < 1:
        return False
    high = max(high for _, high in ranges)
    return high > _LONG_AXIS and abs(high - shape[-1]) <= shape[-1] / 100


def write_tensor(
    node: Node,
    path: str,
    *,
    overwrite: bool,
    storage_options: Mapping[str, Any] | None,
    values: bool = True,
) -> None:
    has_values = as_flag(values, "values", default=True)
    check_real(node.dtype, "tns")
    if not node.shape or 0 in node.shape:
        raise ValueError(f"A tns file cannot hold shape {node.shape}; use .npy or .dsparse")
    lines = Lines(" ", 1, has_values, compression_of(path))
    with new_file(path, overwrite, storage_options) as file, Pieces(node, file) as pieces:
        extent = np.maximum.reduce([np.zeros(len(node.shape), INT64), *lines.write(pieces, file)])
        if has_values and tuple(extent.tolist()) != node.shape:
            # The format has no header, so a zero in the last cell tells any reader the shape.
            corner = [np.array([size - 1]) for size in node.shape]
            file.write(lines.encode(corner, np.zeros(1, node.dtype)))
