"""Whole tensors to and from a store."""

import shutil
from collections.abc import Mapping
from typing import Any

import numpy as np

from dsparse.common.arguments import one_of
from dsparse.engine.planning import plan_to_run
from dsparse.io.access.places import Place
from dsparse.io.access.urls import shown
from dsparse.io.atomic.targets import target_at
from dsparse.io.common.casting import checked_cast_block
from dsparse.io.store import manifest
from dsparse.io.store.block_files import read_block, write_block
from dsparse.io.store.commit import new_data
from dsparse.io.store.label_files import as_label_columns, read_axis_labels, write_labels
from dsparse.io.store.missing import MissingFileError
from dsparse.model.grid import Grid, cell_shape, derived_like, measured
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import estimated_part, new_task, summarized_part
from dsparse.nodes.exchange.rechunk import with_requested_chunks
from dsparse.plan.chunks import Chunks, parse_chunks
from dsparse.run.execute import evaluate, summary_task
from dsparse_blocks.core.dtypes import Array, DType
from dsparse_blocks.core.memory import require_within


class Stored(Node):
    op = "read"

    def __init__(self, store: Place, chunks: Chunks) -> None:
        self.store, self.manifest = store, manifest.load(store)
        super().__init__(self.manifest.shape, self.manifest.dtype)
        self.chunking = parse_chunks(chunks, self.shape)

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        folder, cuts = self.store / self.manifest.data, self.manifest.cuts
        parts = {}
        for index, (file, summary) in self.manifest.blocks.items():
            shape = cell_shape(cuts, index)
            source = new_task("read", read_block, folder, file, shape, self.dtype)
            part = parts[index] = summarized_part(source, shape, summary)
            # Mapping a file again costs less than holding its block, or sending it.
            part.inline = folder.is_local
        statistics = measured(parts, sketch=self.manifest.sketch)
        grid = Grid(self.shape, self.dtype, cuts, parts, statistics)
        return with_requested_chunks(grid, self.chunking, machine)


class _Fitted(Node):
    op = "astype"

    def __init__(self, source: Node, dtype: DType, path: str) -> None:
        super().__init__(source.shape, dtype, source)
        self.path = path

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (grid,), parts, dtype = inputs, {}, self.dtype
        for index, part in grid.parts.items():
            task = new_task(self.op, checked_cast_block, part, dtype, self.path, is_fusible=True)
            shape, order = part.shape, part.order
            parts[index] = estimated_part(task, shape, order, dtype, part.entries, part.bounds)
        statistics = derived_like(grid, parts, inputs)
        return Grid(self.shape, self.dtype, grid.cuts, parts, statistics, fine_cuts=grid.fine_cuts)


def open_tensor(
    path: str, *, dtype: DType | None, chunks: Chunks, storage_options: Mapping[str, Any] | None
) -> Node:
    stored = Stored(Place.at(path, storage_options), chunks)
    return stored if dtype is None or dtype == stored.dtype else _Fitted(stored, dtype, shown(path))


def read_labels(path: str, *, storage_options: Mapping[str, Any] | None) -> list[Array | None]:
    contents = manifest.load(store := Place.at(path, storage_options))
    return [
        None if file is None else read_axis_labels(store / contents.data, file, size)
        for file, size in zip(contents.labels, contents.shape, strict=True)
    ]


def write_tensor(
    node: Node,
    path: str,
    *,
    overwrite: bool,
    storage_options: Mapping[str, Any] | None,
    compression: str | None = None,
    labels: Any = None,
) -> None:
    if compression is not None:
        one_of(compression, "compression", ("lz4", "zstd"))
    label_columns = as_label_columns(labels, node.shape)
    with new_data(target_at(path, storage_options), overwrite) as (folder, name, publish):
        grid = plan_to_run(node)
        if folder.is_local and compression is None and (min_bytes := grid.statistics.min_bytes):
            free = shutil.disk_usage(folder.url).free
            if grid.nbytes > free:
                what = f"A store of shape {grid.shape} at {path}"
                require_within(int(min_bytes()), free, what, "Write to a larger disk.")
        origins = map(tuple, grid.boxes[:, :, 0].tolist())
        writes = [
            summary_task("write", write_block, part.inlined(), folder, index, origin, compression)
            for (index, part), origin in zip(grid.parts.items(), origins, strict=True)
        ]
        results = zip(grid.parts, evaluate(writes, {}), strict=True)
        written = {index: result for index, result in results if result}
        blocks = {index: (result.file, result.summary) for index, result in written.items()}
        sketches = [result.sketch for result in written.values() if result.sketch is not None]
        sketch = np.sum(sketches, axis=0) if sketches else None

        sizes = {name: info.size for name, info in folder.listing().items()}
        for file, _ in blocks.values():
            if sizes.pop(file.name, None) != file.size:
                raise MissingFileError(
                    f"A worker wrote {(folder / file.name).name}, but it is not there. Write to "
                    "a path that this process and every worker share."
                )
        folder.remove_files(sizes)  # of tasks that ran twice
        files = write_labels(label_columns, folder, compression)
        contents = manifest.Manifest(grid.shape, grid.dtype, grid.cuts, name, blocks, sketch, files)
        publish(manifest.encode(contents))
