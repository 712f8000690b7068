"""The manifest: what a store holds, in which files, with the counts that planning needs."""

import itertools
import json
import math
import re
import zlib
from typing import Any, NamedTuple

import numpy as np

from dsparse.common.arguments import as_shape
from dsparse.io.access.places import Place
from dsparse.io.store.missing import expecting
from dsparse.model.grid import Cuts, Index, cell_shape
from dsparse.model.sample import MAX_POINTS, POINTS, POINTS_PER_BLOCK
from dsparse_blocks.core.dtypes import INT64, Array, DType, Shape, value_dtype
from dsparse_blocks.core.survey import BUCKETS, Summary, subsample

NAME = "manifest.json"
FORMAT, VERSION = "dsparse", 1

DATA_FOLDER = re.compile(r"data-[0-9a-f]{32}")
_BLOCK_FILE = re.compile(r"[0-9a-z-]+\.arrow")

# A complex value and its fill, with a column, a pointer and a row id.
_MAX_BYTES_PER_CELL = 56


class BlockFile(NamedTuple):
    name: str
    size: int
    crc32: int


class Manifest(NamedTuple):
    shape: Shape
    dtype: DType
    cuts: Cuts
    data: str  # the folder of the block files
    blocks: dict[Index, tuple[BlockFile, Summary]]
    sketch: Array | None
    labels: tuple[BlockFile | None, ...]  # for each axis


def _checksum(fields: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())


def _file_fields(file: BlockFile) -> dict[str, Any]:
    return {"file": file.name, "size": file.size, "crc32": file.crc32}


def _file_of(fields: dict[str, Any], what: str) -> BlockFile:
    _expect(_BLOCK_FILE.fullmatch(fields["file"]), f"{what} has a wrong file name")
    return BlockFile(fields["file"], int(fields["size"]), int(fields["crc32"]))


def encode(manifest: Manifest) -> bytes:
    entries = max(sum(summary.entries for _, summary in manifest.blocks.values()), 1)
    blocks, count = [], min(max(2 * POINTS, POINTS_PER_BLOCK * len(manifest.blocks)), MAX_POINTS)
    for index, (file, summary) in manifest.blocks.items():
        points = subsample(summary.points, count * summary.entries // entries)
        location = {"index": index} | _file_fields(file)
        block = location | summary._asdict() | {"points": points.tolist()}
        if fill := block.pop("nonfinite_fill"):
            block["nonfinite_fill"] = str(fill)  # JSON has no such numbers
        blocks.append(block)
    fields = {
        "format": FORMAT,
        "version": VERSION,
        "shape": manifest.shape,
        "dtype": manifest.dtype.name,
        "cuts": manifest.cuts,
        "data": manifest.data,
        "blocks": blocks,
        "sketch": None if manifest.sketch is None else manifest.sketch.tolist(),
    }
    if any(manifest.labels):
        fields["labels"] = [file and _file_fields(file) for file in manifest.labels]
    return json.dumps(fields | {"checksum": _checksum(fields)}).encode() + b"\n"


def load(store: Place) -> Manifest:
    with expecting(place := store / NAME):
        content = place.read()
    try:
        fields = json.loads(content)
        _expect(fields["format"] == FORMAT, f"its format is not {FORMAT!r}")
        is_newer = fields["version"] > VERSION
        if not is_newer:
            _expect(fields.pop("checksum") == _checksum(fields), "its checksum does not match")
            return _decode(fields)
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{place.name} is damaged: {cause}") from None
    raise ValueError(
        f"{place.name} has format version {fields['version']}, and this dsparse reads "
        f"up to version {VERSION}. Upgrade dsparse to open it."
    )


def _expect(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _decode(fields: dict[str, Any]) -> Manifest:
    """A checksum finds accidents. These checks are for a manifest that another program wrote."""
    shape = as_shape(fields["shape"])
    cuts = tuple(tuple(map(int, axis)) for axis in fields["cuts"])
    for axis_cuts, size in zip(cuts, shape, strict=True):
        ascends = all(a < b for a, b in itertools.pairwise(axis_cuts)) or axis_cuts == (0, 0)
        covers_axis = len(axis_cuts) > 1 and (axis_cuts[0], axis_cuts[-1]) == (0, size)
        _expect(ascends and covers_axis, "its cuts do not fit its shape")
    _expect(DATA_FOLDER.fullmatch(fields["data"]), "its data folder has a wrong name")
    blocks = {}
    for block in fields["blocks"]:
        index, order = tuple(block["index"]), tuple(block["order"])
        _expect(min(index, default=0) >= 0 and index not in blocks, f"block {index} is misplaced")
        file = _file_of(block, f"block {index}")
        _expect(sorted(order) == list(range(len(shape))), f"block {index} has a wrong order")
        bounds = tuple((int(low), int(high)) for low, high in block["bounds"])
        spans = zip(bounds, cell_shape(cuts, index), strict=True)
        are_inside = all(0 <= low <= high <= size for (low, high), size in spans)
        _expect(are_inside, f"block {index} has wrong bounds")
        counts = [int(block[name]) for name in ("entries", "nnz", "nbytes", "occupied_rows")]
        cells = math.prod(cell_shape(cuts, index))
        limits = (cells, cells, _MAX_BYTES_PER_CELL * (cells + 1), cells)
        are_possible = all(0 <= n <= limit for n, limit in zip(counts, limits, strict=True))
        _expect(are_possible, f"block {index} has wrong counts")
        points = np.array(block["points"], INT64).reshape(len(shape), -1 if shape else 0)
        fill = block.get("nonfinite_fill", 0)
        _expect(fill in (0, "inf", "-inf", "nan"), f"block {index} has a wrong nonfinite_fill")
        summary = Summary._make((block["format"], order, *counts, bounds, points, float(fill)))
        blocks[index] = file, summary
    listed = fields.get("sketch")
    sketch = None if listed is None else np.array(listed, INT64).reshape(len(shape), BUCKETS)
    named = fields.get("labels", [None] * len(shape))
    _expect(len(named) == len(shape), "its labels do not fit its shape")
    labels = tuple(x if x is None else _file_of(x, "an axis's labels") for x in named)
    dtype = value_dtype(fields["dtype"])
    return Manifest(shape, dtype, cuts, fields["data"], blocks, sketch, labels)
