"""The node that changes a tensor's chunks."""

from dataclasses import replace

from dsparse.model.grid import Cuts, Grid
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.plan.chunks import KEEP, Chunking
from dsparse.plan.tiles import are_too_fine, cut_tiles, reformatted_tile, spans_of


class Rechunk(Node):
    op = "rechunk"

    def __init__(self, source: Node, chunking: Chunking) -> None:
        super().__init__(source.shape, source.dtype, source)
        self.chunking = chunking

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        return recut(inputs[0], self.chunking, machine)


def recut(grid: Grid, chunking: Chunking, machine: Machine) -> Grid:
    current = grid.fine_cuts or grid.cuts
    cuts = chunking.cuts(grid.nbytes, grid.order, lambda: grid.sample, machine, current)
    if cuts == grid.cuts:
        whole = grid.whole if chunking.is_automatic else None
        return replace(grid, choice=None, whole=whole, fine_cuts=None)
    if are_too_fine(grid, cuts):
        return replace(grid, choice=None, fine_cuts=cuts)
    return with_cuts(grid, cuts, machine)


def with_cuts(grid: Grid, cuts: Cuts, machine: Machine) -> Grid:
    tiles = cut_tiles(grid, [spans_of(axis_cuts) for axis_cuts in cuts], machine)
    parts = {
        index: tile if id(tile) in grid.part_ids else reformatted_tile(tile)
        for index, tile in tiles.items()
    }
    statistics = replace(grid.statistics, proxy=grid.best_known)
    return Grid(grid.shape, grid.dtype, cuts, parts, statistics)


def with_requested_chunks(grid: Grid, chunking: Chunking, machine: Machine) -> Grid:
    """A source's grid, recut only on the axes for which the user gave chunks."""
    if chunking.block_bytes is None:
        chunking = replace(chunking, axes=tuple(request or KEEP for request in chunking.axes))
    return recut(grid, chunking, machine)
