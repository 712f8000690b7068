"""What is known of a tensor without running any task, and its text form."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dsparse.engine.planning import plan_node
from dsparse.model.grid import Grid, cell_box
from dsparse.model.node import Node, bottom_up
from dsparse.model.part import Part
from dsparse.run.execute import forbid_tasks
from dsparse_blocks.core.block import Block, box_slices
from dsparse_blocks.core.export import count_nonzero, write_dense
from dsparse_blocks.core.memory import format_bytes

_LISTED_CHUNKS = 4
_MAX_SHOWN_CELLS = 400


class BlockCounts(NamedTuple):
    format: str
    nnz: int
    nbytes: int


class Counts(NamedTuple):
    nnz: int
    nbytes: int
    formats: dict[str, int]  # as `Tensor.formats`, in which an empty block is hypersparse


def count_block(block: Block) -> BlockCounts:
    return BlockCounts(block.format, count_nonzero(block), block.nbytes)


def known_counts(part: Part) -> BlockCounts | None:
    if part.summary is not None:
        return BlockCounts(part.summary.format, part.summary.nnz, part.summary.nbytes)
    return None if part.source.value is None else count_block(part.source.value)


def total_counts(grid: Grid, blocks: Iterable[BlockCounts | None]) -> Counts | None:
    """The sum over the grid's parts, or None if any part's counts are unknown."""
    known = [block for block in blocks if block is not None]
    if len(known) < len(grid.parts):
        return None
    formats = Counter(block.format for block in known)
    formats["hypersparse"] += grid.cells - len(known)
    nnz, nbytes = sum(block.nnz for block in known), sum(block.nbytes for block in known)
    return Counts(nnz, nbytes, dict(+formats))


def counts_of(grid: Grid) -> Counts | None:
    return total_counts(grid, map(known_counts, grid.parts.values()))


def planned_grid(node: Node) -> Grid | None:
    """The grid, unless planning would have to run tasks, or fails."""
    try:
        with forbid_tasks():
            return plan_node(node)
    except Exception:  # a repr must not raise; computing the tensor will
        return None


def state_of(node: Node) -> str:
    """Where the blocks are, or the operation that will make them."""
    shown = [step.op for step in bottom_up([node]) if step.is_shown]
    return shown[0] if node.is_resident else f"lazy {shown[-1]}"


def format_chunks(chunks: Sequence[Sequence[int]]) -> str:
    """As `Tensor.chunks` prints, but short however many there are."""

    def axis(lengths: Sequence[int]) -> str:
        if len(lengths) <= _LISTED_CHUNKS:
            return str(tuple(lengths))
        if len(set(lengths[:-1])) == 1:
            count = lengths.count(lengths[0])
            return f"({lengths[0]},) * {count}" + f" + ({lengths[-1]},)" * (count < len(lengths))
        return f"({lengths[0]}, {lengths[1]}, ... {len(lengths) - 3} more, {lengths[-1]})"

    return f"({', '.join(map(axis, chunks))}{',' * (len(chunks) == 1)})"


def format_formats(formats: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {format}" for format, count in sorted(formats.items()))


def values_text(node: Node, grid: Grid | None) -> str:
    """The cells as NumPy prints them, if they are few and in this process. Otherwise empty."""
    if grid is None or not node.is_resident or not 0 < math.prod(node.shape) <= _MAX_SHOWN_CELLS:
        return ""
    dense = np.zeros(node.shape, node.dtype)
    for index, part in grid.parts.items():
        if part.example is None:
            return ""
        write_dense(part.example, dense[box_slices(cell_box(grid.cuts, index))])
    return str(dense)


def tensor_text(node: Node) -> str:
    grid = planned_grid(node)
    chunks = format_chunks(grid.chunks) if grid else "unknown"
    words = [f"shape={node.shape} dtype={node.dtype} chunks={chunks}", state_of(node)]
    if grid and (counts := counts_of(grid)):
        formats = format_formats(counts.formats)
        words.append(f"nnz={counts.nnz}, {format_bytes(counts.nbytes)} ({formats})")
    heading, values = f"<dsparse.Tensor {', '.join(words)}>", values_text(node, grid)
    return f"{heading}\n{values}" if values else heading
