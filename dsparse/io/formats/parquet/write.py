"""Write Parquet: a sorted file through this process, or a folder with a file from each task."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from dsparse.common.arguments import one_of
from dsparse.engine.planning import plan_to_run
from dsparse.interop.arrow import Entries, names_to_write, to_table
from dsparse.io.access.places import Place
from dsparse.io.atomic.drafts import new_file, new_folder
from dsparse.io.atomic.targets import FolderFormat
from dsparse.io.common.options import as_flag
from dsparse.io.common.room import require_disk
from dsparse.io.formats.parquet.members import part_names
from dsparse.io.streaming.pieces import Pieces, entries_of
from dsparse.model.grid import Grid, cell_box
from dsparse.model.node import Node
from dsparse.run.execute import evaluate, summary_task
from dsparse_blocks.core.block import Block, Box, boxes, slab_shape, whole_box
from dsparse_blocks.core.crop import crop
from dsparse_blocks.core.dtypes import INT64, DType, Shape
from dsparse_blocks.core.export import count_nonzero

_GROUP_ROWS = 1 << 20
_MAX_ENTRIES_PER_BYTE = 64

_CODECS = ("zstd", "snappy", "gzip", "lz4")
_DATASET_FILE = re.compile(r".*\.(parquet|pq|crc)|_SUCCESS|_(common_)?metadata", re.IGNORECASE)
_DATASET = FolderFormat(lambda names: all(map(_DATASET_FILE.fullmatch, names)), ".parquet")


class _Style(NamedTuple):
    shape: Shape
    dtype: DType
    names: tuple[str, ...]
    compression: str | None


def _write_entries(file: IO[bytes], pieces: Iterable[Entries], style: _Style) -> None:
    no_entries = [np.zeros(0, INT64)] * len(style.shape), np.zeros(0, style.dtype)
    schema = to_table(*no_entries, style.shape, style.names).schema
    # Coordinates seldom repeat enough for a dictionary, which doubles the time on both sides.
    with pq.ParquetWriter(
        file, schema, compression=style.compression, write_page_checksum=True, use_dictionary=False
    ) as writer:
        for coords, values in pieces:
            if len(values):
                writer.write_table(to_table(coords, values, style.shape, style.names), _GROUP_ROWS)


def _require_room(place: Place, count: int) -> None:
    require_disk(
        place,
        count // _MAX_ENTRIES_PER_BYTE,
        f"Listing {count:,} non-zeros, however well compressed,",
    )


def _slabs(block: Block, box: Box) -> Iterator[Entries]:
    """The non-zeros of the block at `box`. A fill is materialised a slab at a time."""
    slab = block.shape if block.fill is None else slab_shape(block.shape, _GROUP_ROWS)
    for within, placed in zip(boxes(whole_box(block.shape), slab), boxes(box, slab), strict=True):
        yield entries_of(crop(block, within), placed)


def _write_part(block: Block, box: Box, place: Place, style: _Style) -> int:
    try:
        _require_room(place, count_nonzero(block))
        with place.writing() as file:
            _write_entries(file, _slabs(block, box), style)
            size = file.tell()
    except FileNotFoundError:
        raise _not_shared(place) from None
    return size


def _not_shared(place: Place) -> FileNotFoundError:
    return FileNotFoundError(
        f"{place.name} is not where both this process and every worker can see it. Write to a "
        "path that they share, or to a single file."
    )


def _write_folder(grid: Grid, folder: Place, style: _Style) -> None:
    if not grid.parts:
        with (folder / part_names(1)[0]).writing() as file:
            _write_entries(file, [], style)
        return
    names = part_names(len(grid.parts))
    writes = []
    for (index, part), name in zip(grid.parts.items(), names, strict=True):
        box = cell_box(grid.cuts, index)
        writes.append(summary_task("write", _write_part, part.inlined(), box, folder / name, style))
    sizes = dict(zip(names, evaluate(writes, {}), strict=True))
    if sizes != {name: info.size for name, info in folder.listing().items()}:
        raise _not_shared(folder)


def write_tensor(
    node: Node,
    path: str,
    *,
    overwrite: bool,
    storage_options: Mapping[str, Any] | None,
    names: Sequence[str] | None = None,
    folder: bool | None = None,
    compression: str | None = "zstd",
) -> None:
    if compression is not None:
        one_of(compression, "compression", _CODECS)
    is_folder = as_flag(folder, "folder", path.endswith("/"))
    style = _Style(node.shape, node.dtype, tuple(names_to_write(node.shape, names)), compression)
    if is_folder:
        with new_folder(path, overwrite, storage_options, _DATASET) as place:
            _write_folder(plan_to_run(node), place, style)
        return
    with new_file(path, overwrite, storage_options, _DATASET) as file, Pieces(node, file) as pieces:
        pieces.require_disk(pieces.nnz // _MAX_ENTRIES_PER_BYTE)
        _write_entries(file, pieces.map(entries_of, pieces.sparse_boxes()), style)
