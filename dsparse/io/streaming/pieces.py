"""A tensor in small pieces that follow one another in C order, for writing a single file.

The tensor is computed once, into memory, onto the cluster or into a temporary store. Then a few
pieces at a time are made from it, so nothing is computed twice and little is held.
"""

import io
import itertools
import math
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import IO, Any, Self

import numpy as np

from dsparse.engine.compute import persist_node
from dsparse.engine.planning import plan_node, plan_to_run
from dsparse.io.store import tensors as store
from dsparse.model.grid import Grid
from dsparse.model.machine import client_of, current_machine
from dsparse.model.node import Node
from dsparse.model.part import Part, new_task, opaque_part, zero_part
from dsparse.model.sample import POINTS, Sample, points_inside, refine
from dsparse.plan.chunks import MAX_BLOCKS
from dsparse.plan.tiles import cut_tiles
from dsparse.run.exchange.spill import temporary_folder
from dsparse.run.execute import evaluate, scheduler_for
from dsparse.run.futures import release
from dsparse.run.progress import reserve_tasks
from dsparse_blocks.core.block import Block, Box, box_shape, boxes, slab_shape, whole_box
from dsparse_blocks.core.dtypes import INT64, Array
from dsparse_blocks.core.export import entries, write_dense
from dsparse_blocks.core.fills import materialize_fill
from dsparse_blocks.core.memory import TooLargeError, require_within
from dsparse_blocks.core.reorder import reorder, to_matrix

# One field of an entry takes about this many bytes while it is turned into text.
_FIELD_BYTES = 256

# This process holds each wave of pieces until it has written them, however large the cluster.
_MAX_HELD_PIECES = 8

_USE_A_STORE = "A .dsparse store holds only what it must."


def entries_of(block: Block, box: Box) -> tuple[list[Array], Array]:
    """The non-zeros of the block that lies at `box`, in C order and the tensor's coordinates."""
    coords, values = entries(reorder(materialize_fill(block), tuple(range(block.ndim))))
    coords = [np.add(axis, low, dtype=INT64) for axis, (low, _) in zip(coords, box, strict=True)]
    return coords, values


def dense_of(block: Block) -> Array:
    """The block's cells in C order, perhaps read-only."""
    if block.format == "dense" and block.ndim:
        return to_matrix(block, (0,), tuple(range(1, block.ndim))).values.reshape(block.shape)
    cells = np.zeros(block.shape, block.dtype)
    write_dense(block, cells)
    return cells


def row_pointers(batches: Iterable[Array], size: int, at_once: int) -> Iterator[Array]:
    """`indptr` for `size` rows, from batches of the entries' ascending row indices."""
    next_row = entries_before = 0
    for rows in itertools.chain(filter(len, batches), [np.array([size])]):
        # A row's pointer is known once an entry of that row, or of a later one, has been seen.
        stop = int(rows[-1]) + 1
        for first in range(next_row, stop, at_once):
            wanted = np.arange(first, min(first + at_once, stop))
            yield entries_before + np.searchsorted(rows, wanted)
        next_row, entries_before = stop, entries_before + len(rows)


class Pieces:
    """A context manager that computes `node` and serves it in pieces, to be written to `file`."""

    grid: Grid

    def __init__(self, node: Node, file: IO[bytes]) -> None:
        self.node, self.shape, self.machine = node, node.shape, current_machine()
        self.folder = os.path.dirname(file.name) if isinstance(file, io.BufferedWriter) else None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self.node = self._computed(self.node, cleanup)
            self.grid, self.machine = plan_to_run(self.node), current_machine()
            self.nnz = sum(part.nnz for part in self.grid.parts.values())
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *fault: object) -> None:
        self._cleanup.close()

    def _computed(self, node: Node, cleanup: ExitStack) -> Node:
        grid = plan_node(node)
        parts = list(grid.parts.values())
        is_stored = isinstance(node, store.Stored) and all(part.is_mapped for part in parts)
        if node.is_resident or is_stored:
            return node
        if client_of(scheduler_for(parts, {})) or grid.nbytes <= self.machine.piece_bytes / 2:
            persisted = persist_node(node, {})
            cleanup.callback(release, persisted.futures)
            return persisted
        # Beside a local draft, the store is on the same disk and is swept with it after a kill.
        parent = self.folder or temporary_folder()
        temporary = TemporaryDirectory(prefix="dsparse-", dir=parent, ignore_cleanup_errors=True)
        folder = cleanup.enter_context(temporary)
        store.write_tensor(node, folder, overwrite=False, storage_options=None)
        return store.open_tensor(folder, dtype=None, chunks="auto", storage_options=None)

    def require_disk(self, nbytes: int) -> None:
        if self.folder:
            what = f"A file for a tensor of shape {self.shape} with {self.nnz:,} non-zeros"
            require_within(nbytes, shutil.disk_usage(self.folder).free, what, _USE_A_STORE)

    def _check_count(self, count: float) -> None:
        if count > MAX_BLOCKS:
            raise TooLargeError(
                f"A file for a tensor of shape {self.shape} would be written in {count:,.0f} "
                f"pieces, and the limit is {MAX_BLOCKS:,}. {_USE_A_STORE}"
            )

    def _piece_entries(self, fields: int) -> int:
        return max(self.machine.piece_bytes // (_FIELD_BYTES * fields), 1)

    def dense_boxes(self, *, as_text: bool, reverse: bool = False) -> Iterator[Box]:
        """Boxes that cover the tensor, or its transpose, each with few cells."""
        shape = self.shape[::-1] if reverse else self.shape
        cells = max(self.machine.block_bytes // (2 * self.grid.dtype.itemsize), 1)
        cells = self._piece_entries(2) if as_text else cells
        self._check_count(math.prod(shape) / cells)
        return boxes(whole_box(shape), slab_shape(shape, cells))

    def sparse_boxes(self) -> Iterator[Box]:
        """Boxes that cover the tensor, each with few non-zeros."""
        max_entries = self._piece_entries(len(self.shape) + 1)
        self._check_count(self.nnz / max_entries)
        if not self.nnz:
            return iter(())
        if self.nnz <= max_entries:
            return iter([whole_box(self.shape)])
        return _split_box(whole_box(self.shape), 0, self._sample(), max_entries)

    def _sample(self) -> Sample:
        """A sample of the non-zeros, whether they are stored or are a block's fill."""
        grid, stored, parts = self.grid, self.grid.sample, self.grid.parts.values()
        fill_nnz = np.array([max(part.nnz - part.entries, 0) for part in parts], float)
        if not fill_nnz.any():
            return stored
        shares = (np.arange(POINTS) + 0.5) / POINTS * fill_nnz.sum()
        points = points_inside(grid.boxes[np.searchsorted(fill_nnz.cumsum(), shares)])
        weights = np.append(stored.weights, np.full(POINTS, fill_nnz.sum() / POINTS))
        return Sample(np.hstack([stored.points, points]), weights)

    def map(
        self,
        function: Callable[..., Any],
        boxes: Iterable[Box],
        *arguments: Any,
        grids: Iterable[Grid] = (),
    ) -> Iterator[Any]:
        """Yield function(block, box, *arguments) for each box; with `grids`, a block of each."""
        reserve_tasks(len(boxes := list(boxes)))
        grids, pending = list(grids) or [self.grid], iter(boxes)
        while wave := list(itertools.islice(pending, min(self.machine.threads, _MAX_HELD_PIECES))):
            tasks = []
            for box in wave:
                tiles = [self._tile(grid, box) for grid in grids]
                tasks.append(opaque_part(new_task("write", function, *tiles, box, *arguments)))
            yield from evaluate(tasks, {})

    def _tile(self, grid: Grid, box: Box) -> Part:
        tiles = cut_tiles(grid, [np.array([span], INT64) for span in box], self.machine)
        return next(iter(tiles.values()), zero_part(box_shape(box), grid.dtype)).inlined()


def _split_box(box: Box, axis: int, sample: Sample, limit: int) -> Iterator[Box]:
    """Cut `box`, which is one cell wide before `axis`, into boxes of about `limit` non-zeros."""
    if axis == len(box) or sample.total <= limit:
        yield box
        return
    for low, high in itertools.pairwise(refine(sample, axis, box[axis], sample.total / limit)):
        piece = (*box[:axis], (low, high), *box[axis + 1 :])
        if high - low > 1:  # cutting it along a later axis would break C order
            yield piece
        else:
            inside = sample.points[axis] == low
            slice_sample = Sample(sample.points[:, inside], sample.weights[inside])
            yield from _split_box(piece, axis + 1, slice_sample, limit)
