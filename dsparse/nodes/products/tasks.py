"""The tasks of a product whose cuts are chosen."""

import math
from collections import Counter, defaultdict

from dsparse.model.grid import Cuts, Index, cell_shape
from dsparse.model.machine import Machine
from dsparse.model.part import Part, estimated_part, new_task
from dsparse.nodes.products.job import ProductJob
from dsparse.nodes.products.pruning import kept_entries
from dsparse.plan.estimate import (
    Axes,
)
from dsparse.plan.lowering import prepared_tiles, tree_sum, work_shares
from dsparse.plan.tiles import cut_tiles
from dsparse_blocks.arrays.pruning import Pruning, prune
from dsparse_blocks.arrays.reducers import wide_dtype
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import DType, Shape
from dsparse_blocks.core.export import cast
from dsparse_blocks.products import with_fill
from dsparse_blocks.products.pruned import pruned_matmul


def _multiply(
    a: Block | None, b: Block, mask: Block | None, pruning: Pruning | None, dtype: DType
) -> Block:
    """Without `a`, the left side is the right's transpose."""
    b = cast(b, dtype)
    if a is None:
        return with_fill.matmul(b.transpose((1, 0)), b, is_gram=True)
    a = cast(a, dtype)
    if mask is None and pruning is None:
        return with_fill.matmul(a, b)
    return pruned_matmul(a, b, mask, pruning)


def _finish(total: Block, dtype: DType, pruning: Pruning | None) -> Block:
    total = cast(total, dtype)
    return total if pruning is None else prune(total, pruning)


def product_parts(
    planned: ProductJob, cuts: Cuts, runs_anywhere: bool, machine: Machine
) -> dict[Index, Part]:
    """A task for each pair of tiles that meet, and a sum of those that make one block."""
    left, right, *masks = planned.job.operands
    a_tiles, b_tiles = (cut_tiles(side.grid, side.spans(cuts), machine) for side in (left, right))
    pairs = _matching_tiles(a_tiles, left.axes, b_tiles, right.axes)
    if not pairs:
        return {}
    flipped = planned.is_flipped(
        *(math.prod(len(cuts[x]) - 1 for x in own) for own in (planned.rows, planned.columns))
    )
    order, a_order, b_order = (
        planned.order(flipped),
        *(planned.wanted_order(side, flipped) for side in (0, 1)),
    )
    # Where each of the job's axes is found among the two tiles' axes, laid end to end.
    both = (*left.axes, *right.axes)
    places = [both.index(axis) if axis in both else -1 for axis in range(len(cuts))]
    cells = [tuple([(*a, *b, 0)[place] for place in places]) for a, b in pairs]
    wanted: dict[Index, Part] = {}
    for mask in masks:
        wanted = cut_tiles(mask.grid, mask.spans(cuts), machine)
        pairs = [pair for pair, cell in zip(pairs, cells, strict=True) if cell[:-1] in wanted]
        cells = [cell for cell in cells if cell[:-1] in wanted]
        wanted = prepared_tiles(mask, wanted, (cell[:-1] for cell in cells), mask.grid.dtype)
        if not pairs:
            return {}
    is_gram = planned.is_gram and all(len(own) == 2 for own in cuts[:-1])
    a_tiles = prepared_tiles(left, a_tiles, (a for a, _ in pairs), planned.dtype, a_order)
    b_tiles = prepared_tiles(right, b_tiles, (b for _, b in pairs), planned.dtype, b_order)

    shares = [1.0]
    if len(pairs) > 1:
        priors = [a_tiles[a].entries * b_tiles[b].entries / a_tiles[a].shape[-1] for a, b in pairs]
        shares = work_shares(planned.job.work(), cuts, cells, priors)
    block_shares: dict[Index, float] = defaultdict(float)
    for cell, share in zip(cells, shares, strict=True):
        block_shares[cell[:-1]] += share

    # Partial sums of centred data may all but cancel.
    may_cancel = planned.dtype.kind in "fc" and any(
        side.statistics.has_fill for side in planned.sides
    )
    summed = wide_dtype(planned.dtype) if may_cancel else planned.dtype
    terms, counts = defaultdict(list), Counter(cell[:-1] for cell in cells)
    for (a_index, b_index), cell, share in zip(pairs, cells, shares, strict=True):
        a, b, index = a_tiles[a_index], b_tiles[b_index], cell[:-1]
        entries = min(planned.products * share, planned.entries * block_shares[index])
        shape, pruning = (
            cell_shape(cuts[:-1], index),
            planned.pruning if counts[index] == 1 else None,
        )
        dtype, left_tile = summed if counts[index] > 1 else planned.dtype, None if is_gram else a
        source = new_task(
            "matmul",
            _multiply,
            left_tile,
            b,
            wanted.get(index),
            pruning,
            dtype,
            runs_anywhere=runs_anywhere,
        )
        entries = _kept(planned, entries, shape) if pruning else entries
        occupied = (*a.occupied(), *b.occupied(), (0, 1))
        bounds = tuple([occupied[place] for place in places[:-1]])
        terms[index].append(estimated_part(source, shape, order, dtype, entries, bounds))

    parts = {}
    for index, own in terms.items():
        # Dask would make the first term of every block before the second of any.
        together = planned.pruning is not None and len(terms) >= 2 * machine.threads
        total = tree_sum(own, summed, planned.entries * block_shares[index], machine, together)
        if len(own) > 1 and (planned.pruning or summed != planned.dtype):
            source = new_task("sum", _finish, total.inlined(), planned.dtype, planned.pruning)
            known = (_kept(planned, total.entries, total.shape), total.bounds)
            total = estimated_part(
                source, total.shape, order, planned.dtype, *known, total.working_bytes()
            )
        parts[index] = total
    return parts


def _kept(planned: ProductJob, entries: float, shape: Shape) -> float:
    if planned.pruning is not None and planned.pruning.k is None:
        return entries * planned.job.kept_share
    return kept_entries(entries, min(math.prod(shape[:-1]), planned.occupied_rows), planned.pruning)


def _matching_tiles(
    a_tiles: dict[Index, Part], a_axes: Axes, b_tiles: dict[Index, Part], b_axes: Axes
) -> list[tuple[Index, Index]]:
    """The pairs of tiles that agree on the axes that both span."""
    shared = [axis for axis in a_axes if axis is not None and axis in b_axes]
    in_a, in_b = ([axes.index(axis) for axis in shared] for axes in (a_axes, b_axes))
    partners = defaultdict(list)
    for index in b_tiles:
        partners[tuple([index[place] for place in in_b])].append(index)
    return [
        (index, partner)
        for index in a_tiles
        for partner in partners.get(tuple([index[place] for place in in_a]), ())
    ]
