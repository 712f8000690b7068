"""The node of a reshape, and the cuts under which each block can be reshaped independently."""

import itertools
import math
from collections.abc import Sequence

from dsparse.model.grid import Grid, cell_shape, derived, ravel_cell, uncut, unravel_cell
from dsparse.model.machine import Machine
from dsparse.model.node import Node, possible_fill_axes
from dsparse.model.part import Part, in_memory_part, new_task
from dsparse.model.sample import refine
from dsparse.plan.costs import PASS_BYTE, SORT_ENTRY, Operand, unless_self_shared
from dsparse.plan.lowering import prepared_tiles
from dsparse.plan.tiles import cut_tiles, spans_of
from dsparse_blocks.arrays.reshape import Group, axis_groups, reshape
from dsparse_blocks.core.block import Block, Order, long_axes
from dsparse_blocks.core.dtypes import MAX_EXTENT, Shape

Edges = tuple[int, ...]

# Cutting outer axes at every index avoids a shuffle. It is done up to this many pieces,
# or as many as there are already.
_FEW_PIECES = 64


def with_rank(node: Node, rank: int) -> Node:
    """With leading axes of length one, as broadcasting adds them."""
    missing = rank - len(node.shape)
    return reshaped(node, (1,) * missing + node.shape) if missing else node


def reshaped(node: Node, shape: Shape, is_shown: bool = False) -> Node:
    """`is_shown` is for a reshape that the user wrote, or that may move values."""
    return node if shape == node.shape else Reshape(node, shape, is_shown)


def keeps_long_axes(old: Shape, new: Shape) -> bool:
    """Whether a reshape only adds or drops axes of length one."""
    return [n for n in old if n != 1] == [n for n in new if n != 1]


class Reshape(Node):
    op = "reshape"
    plan_fields = ()

    def __init__(self, source: Node, shape: Shape, is_shown: bool) -> None:
        super().__init__(shape, source.dtype, source)
        self.is_shown = is_shown

    def seconds(self, *blocks: Block) -> float:
        (block,) = blocks
        if keeps_long_axes(block.shape, self.shape):
            return unless_self_shared(block.nbytes * PASS_BYTE * block.is_compressed)
        may_materialize = block.fill is not None and block.fill.size > 1
        size = math.prod(self.shape) if may_materialize else block.values.size
        return unless_self_shared(size * SORT_ENTRY)

    def run(self, *blocks: Block) -> Block:
        return reshape(blocks[0], self.shape)

    def stores_fill(self, *inputs: Grid) -> bool:
        if not inputs[0].has_unstored_fill:
            return False
        shape, varied = inputs[0].shape, possible_fill_axes(self.inputs[0])
        # A fill stays a vector only if each line of the last new axis holds whole periods of it.
        return any(
            self.shape[new[-1]] % math.prod(shape[axis : old[-1] + 1])
            for old, new in axis_groups(shape, self.shape)
            for axis in varied.intersection(old)
        )

    def fill_axes(self, *inputs: set[int]) -> set[int]:
        groups = axis_groups(self.inputs[0].shape, self.shape) if 0 not in self.shape else []
        return {new[-1] for old, new in groups if inputs[0].intersection(old)}

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (grid,) = inputs
        if not grid.parts:
            return Grid.zeros(self.shape, self.dtype)
        # Axes that both merge and split may have few cuts in common, so they merge first.
        between: list[int] = []
        for old, new in axis_groups(grid.shape, self.shape):
            sizes = [grid.shape[axis] for axis in old]
            is_cut = any(len(grid.cuts[axis]) > 2 for axis in old)
            merges = min(len(old), len(new)) > 1 and is_cut and math.prod(sizes) <= MAX_EXTENT
            between += [math.prod(sizes)] if merges else sizes
        if len(between) < len(long_axes(grid.shape)) and _is_within_limits(between):
            grid = _reshaped(grid, tuple(between), machine)
        return _reshaped(grid, self.shape, machine)


def _is_within_limits(shape: Sequence[int]) -> bool:
    return math.prod(shape) // min(shape) <= MAX_EXTENT


def _every_index(size: int) -> Edges:
    return tuple(range(size + 1))


def _linear(sizes: Shape, cuts: Sequence[Edges]) -> Edges:
    """The linear offsets of grid cells, each of which is a contiguous run in C order."""
    starts = [0]
    for size, axis_cuts in zip(sizes, cuts, strict=True):
        starts = [start * size + cut for start in starts for cut in axis_cuts[:-1]]
    return (*starts, math.prod(sizes))


def _merging(grid: Grid, axes: Order) -> list[Edges]:
    """Cuts that give contiguous runs: outer axes at every index, one anywhere, the rest uncut."""
    cuts, sizes = [grid.cuts[axis] for axis in axes], [grid.shape[axis] for axis in axes]
    pieces = min(math.prod(len(edges) - 1 for edges in cuts), 2 * len(grid.parts))
    for level, size in enumerate(sizes):
        later = math.prod(len(edges) - 1 for edges in cuts[level + 1 :])
        if later == 1:
            break
        if math.prod(sizes[: level + 1]) <= max(pieces, _FEW_PIECES):
            cuts[level] = _every_index(size)
        else:
            wanted = math.ceil(pieces / math.prod(sizes[:level]))
            cuts[level] = refine(grid.sample, axes[level], cuts[level], wanted)
            cuts[level + 1 :] = uncut(tuple(sizes[level + 1 :]))
            break
    return cuts


def _splitting(edges: Edges, sizes: Shape, multiple: int) -> list[Edges]:
    """Cuts of `sizes` into contiguous runs that end near `edges`, at multiples of `multiple`."""
    pieces, level = len(edges) - 1, 0
    while multiple == 1 and level < len(sizes) - 1 and math.prod(sizes[: level + 1]) < pieces:
        level += 1
    inner, outer = math.prod(sizes[level + 1 :]), math.prod(sizes[:level])
    step = math.lcm(inner, multiple)
    offsets = {(edge + step // 2) // step * step // inner % sizes[level] for edge in edges}
    kept = sorted(offsets)[:: math.ceil(len(offsets) / math.ceil(pieces / outer))]
    return [*map(_every_index, sizes[:level]), (*kept, sizes[level]), *uncut(sizes[level + 1 :])]


def _group_cuts(grid: Grid, shape: Shape, group: Group) -> tuple[list[Edges], list[Edges]]:
    old = tuple(grid.shape[axis] for axis in group[0])
    new = tuple(shape[axis] for axis in group[1])
    before = _merging(grid, group[0])
    if len(new) == 1:
        return before, [_linear(old, before)]
    inner = math.prod(old[1:])
    after = _splitting(_linear(old, before), new, inner)
    return [tuple(edge // inner for edge in _linear(new, after)), *uncut(old[1:])], after


def _reshaped(grid: Grid, shape: Shape, machine: Machine) -> Grid:
    groups = axis_groups(grid.shape, shape)
    before, after = list(grid.cuts), list(uncut(shape))
    for group in groups:
        group_cuts = _group_cuts(grid, shape, group)
        for cuts, axes, axes_cuts in zip((before, after), group, group_cuts, strict=True):
            for axis, edges in zip(axes, axes_cuts, strict=True):
                cuts[axis] = edges
    tiles = cut_tiles(grid, [spans_of(edges) for edges in before], machine)
    tiles = prepared_tiles(Operand(grid, ()), tiles, [*tiles], grid.dtype)
    # Runs follow one another in C order on both sides, so grid cells pair off in that order.
    counts = [tuple(len(edges) - 1 for edges in cuts) for cuts in (before, after)]
    parts = {}
    for index, tile in tiles.items():
        cell = unravel_cell(ravel_cell(index, counts[0]), counts[1])
        parts[cell] = _part(tile, cell_shape(tuple(after), cell))
    only_units, fine_cuts = all(len(old) == len(new) == 1 for old, new in groups), None
    if only_units and grid.fine_cuts:
        fine = dict(zip(long_axes(shape), long_axes(grid.shape), strict=True))
        fine_cuts = tuple(
            grid.fine_cuts[fine[axis]] if axis in fine else (0, 1) for axis in range(len(shape))
        )
    old = grid.statistics
    site_boxes = old.site_boxes if only_units else None
    statistics = derived([grid], basis=old.basis, min_bytes=old.min_bytes, site_boxes=site_boxes)
    return Grid(shape, grid.dtype, tuple(after), parts, statistics, fine_cuts=fine_cuts)


def _part(tile: Part, shape: Shape) -> Part:
    source = new_task("reshape", reshape, tile, shape, is_fusible=True)
    groups = axis_groups(tile.shape, shape)
    only_units = all(len(old) == len(new) == 1 for old, new in groups)
    if only_units and (block := tile.block) and (block.columns > 1 or not groups):
        return in_memory_part(reshape(block, shape), source.key)  # a view needs no task
    groups.sort(key=lambda group: max(map(tile.order.index, group[0])))
    units = (axis for axis, size in enumerate(shape) if size == 1)
    order = tuple(itertools.chain(units, *(new for _, new in groups)))
    bounds = None
    if only_units and tile.bounds:
        spans = (span for span, size in zip(tile.bounds, tile.shape, strict=True) if size > 1)
        bounds = tuple(next(spans) if size > 1 else (0, 1) for size in shape)
    scratch = tile.nbytes * (not only_units)
    return Part(source, shape, order, tile.entries, tile.nbytes, bounds, scratch)
