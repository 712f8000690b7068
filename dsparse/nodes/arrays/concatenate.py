"""The node that lays tensors end to end."""

from collections.abc import Sequence

from dsparse.common.arguments import within_limits
from dsparse.model.grid import Grid, derived
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.statistics import GUESSED
from dsparse.nodes.arrays.site_boxes import joined_boxes
from dsparse.nodes.exchange.rechunk import with_cuts
from dsparse.plan.align import common_cuts
from dsparse.plan.tiles import cut_tiles, reformatted_tile, spans_of

# Small neighbouring stripes are merged once that saves this many, so that appending in a loop does
# not pile up blocks. Merging less often than at each step spreads the cost of the copy.
_MIN_MERGED = 32
_SMALL_BYTES = 256 << 10


class Concatenate(Node):
    op = "concatenate"
    plan_fields = ("axis",)

    def __init__(self, inputs: Sequence[Node], axis: int) -> None:
        first, length = inputs[0].shape, sum(node.shape[axis] for node in inputs)
        shape = within_limits((*first[:axis], length, *first[axis + 1 :]))
        super().__init__(shape, inputs[0].dtype, *inputs)
        self.axis = axis

    def absorbs(self, child: Node) -> bool:
        return type(child) is Concatenate and child.axis == self.axis

    def fill_axes(self, *inputs: set[int]) -> set[int]:
        return set().union(*inputs)

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        if 0 in self.shape:
            return Grid.zeros(self.shape, self.dtype)
        axis, grids = self.axis, [grid for grid in inputs if 0 not in grid.shape]
        shared = common_cuts(grids, (*self.shape[:axis], -1, *self.shape[axis + 1 :]))
        parts, edges, fine_edges = {}, [0], [0]
        for grid in grids:
            cuts = (*shared[:axis], grid.cuts[axis], *shared[axis + 1 :])
            for index, tile in cut_tiles(grid, [*map(spans_of, cuts)], machine).items():
                cell = (*index[:axis], index[axis] + len(edges) - 1, *index[axis + 1 :])
                parts[cell] = tile if id(tile) in grid.part_ids else reformatted_tile(tile)
            start, chunked = edges[-1], (grid.fine_cuts or grid.cuts)[axis][1:]
            fine_edges += [start + cut for cut in chunked] if start else chunked
            edges += [start + cut for cut in grid.cuts[axis][1:]]
        cuts = (*shared[:axis], tuple(edges), *shared[axis + 1 :])
        largest = max(grids, key=lambda grid: grid.entries)
        statistics = derived(
            inputs,
            basis=largest.statistics.basis,
            expected_row_length=largest.stored_row_length,
            site_boxes=joined_boxes(grids, axis),
        )
        joined = Grid(self.shape, self.dtype, cuts, parts, statistics)
        # Blocks of unknown size may be large, and unlike fills would be materialised.
        if not statistics.has_fill and all(x.statistics.basis != GUESSED for x in grids):
            joined = _with_merged_stripes(joined, axis, machine)
        if len(fine_edges) > len(joined.cuts[axis]):
            joined.fine_cuts = (*shared[:axis], tuple(fine_edges), *shared[axis + 1 :])
        return joined


def _with_merged_stripes(grid: Grid, axis: int, machine: Machine) -> Grid:
    edges = grid.cuts[axis]
    if min(len(edges), len(grid.parts)) <= _MIN_MERGED:
        return grid
    stripe_bytes = [0.0] * (len(edges) - 1)
    for index, part in grid.parts.items():
        stripe_bytes[index[axis]] += part.nbytes
    limit = min(machine.block_bytes, max(_SMALL_BYTES, grid.nbytes / 8 / machine.threads))
    kept, run_bytes = [0], stripe_bytes[0]
    for edge, nbytes in zip(edges[1:-1], stripe_bytes[1:], strict=True):
        run_bytes += nbytes
        if run_bytes > limit:
            kept.append(edge)
            run_bytes = nbytes
    if len(edges) - len(kept) <= _MIN_MERGED:
        return grid
    return with_cuts(grid, (*grid.cuts[:axis], (*kept, edges[-1]), *grid.cuts[axis + 1 :]), machine)
