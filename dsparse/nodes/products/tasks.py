"""The tasks of a product whose cuts are chosen."""

import math
from collections import Counter, defaultdict

import numpy as np

from dsparse.model.grid import Cuts, Index, cell_shape
from dsparse.model.machine import Machine
from dsparse.model.part import Part, estimated_part, new_task, zero_part
from dsparse.model.sample import work_shares
from dsparse.nodes.products.job import ProductJob
from dsparse.nodes.products.pruning import kept_entries
from dsparse.plan.costs import Operand
from dsparse.plan.estimate import Axes
from dsparse.plan.lowering import prepared_tiles, tree_sum
from dsparse.plan.tiles import Spans, cut_tiles
from dsparse_blocks.arrays.elementwise import SimpleFormula, apply
from dsparse_blocks.arrays.pruning import Pruning, prune
from dsparse_blocks.arrays.reducers import wide_dtype
from dsparse_blocks.core.block import Block, Order, box_shape
from dsparse_blocks.core.dtypes import DType, Shape
from dsparse_blocks.core.export import cast
from dsparse_blocks.core.semiring import PLUS_TIMES, Semiring
from dsparse_blocks.products import with_fill
from dsparse_blocks.products.frontier import frontier_side, looked_up, touched_lines
from dsparse_blocks.products.matmul import cast_sides
from dsparse_blocks.products.pruned import pruned_matmul
from dsparse_blocks.products.semirings import semiring_matmul


def multiply_tiles(
    a: Block | None,
    b: Block,
    mask: Block | None,
    pruning: Pruning | None,
    dtype: DType,
    semiring: Semiring = PLUS_TIMES,
    is_complement: bool = False,
) -> Block:
    """Without `a`, the left side is the right's transpose. The rest is as in `Matmul`."""
    if a is None:
        b = cast(b, dtype)
        return with_fill.matmul(b.transpose((1, 0)), b, is_gram=True)
    is_cast = not a.dtype == b.dtype == dtype
    if (is_cast or mask is not None) and (side := frontier_side(a, b, semiring)) is not None:
        if (b, a)[side].dtype != dtype:
            a, b = (touched_lines(a, b), b) if side else (a, touched_lines(b, a))
        if mask is not None:
            product = multiply_tiles(a, b, None, None, dtype, semiring)
            product = looked_up(product, mask, is_complement)
            return product if pruning is None else prune(product, pruning)
    if mask is not None and (is_complement or mask.dtype != bool):
        is_kept = SimpleFormula(lambda values: (values != 0) != is_complement, np.dtype(bool))
        mask = apply(is_kept, [mask], mask.shape)
    if semiring.ring:
        return semiring_matmul(a, b, mask, dtype, semiring)
    if mask is None and pruning is None:
        return with_fill.matmul(*cast_sides(a, b, dtype))
    return pruned_matmul(cast(a, dtype), cast(b, dtype), mask, pruning)


def contributing_tiles(
    tiles: dict[Index, Part], spans: Spans, dtype: DType, semiring: Semiring
) -> dict[Index, Part]:
    """A missing tile holds the number 0, which counts wherever that is not the semiring's zero."""
    if semiring.zero is None:
        return tiles

    def zeros(index: Index) -> Part:
        return zero_part(
            box_shape(tuple(x[i].tolist() for x, i in zip(spans, index, strict=True))), dtype
        )

    return {index: tiles.get(index) or zeros(index) for index in np.ndindex(*map(len, spans))}


def finish_sum(total: Block, dtype: DType, pruning: Pruning | None) -> Block:
    total = cast(total, dtype)
    return total if pruning is None else prune(total, pruning)


def product_parts(
    product: ProductJob, cuts: Cuts, runs_anywhere: bool, machine: Machine
) -> dict[Index, Part]:
    """A task for each pair of tiles that meet, and a sum of the terms of each result block."""
    left, right, *masks = product.job.operands
    row_pieces = math.prod(len(cuts[axis]) - 1 for axis in product.rows)
    column_pieces = math.prod(len(cuts[axis]) - 1 for axis in product.columns)
    flipped = product.is_flipped(row_pieces, column_pieces)
    order = product.order(flipped)
    a_order, b_order = (product.wanted_order(side, flipped) for side in (0, 1))
    semiring = product.semiring

    def tiles_of(side: Operand, order: Order | None) -> dict[Index, Part]:
        tiles = cut_tiles(side.grid, spans := side.spans(cuts), machine, order)
        return contributing_tiles(tiles, spans, side.grid.dtype, semiring)

    a_tiles, b_tiles = tiles_of(left, a_order), tiles_of(right, b_order)
    pairs = _matching_tiles(a_tiles, left.axes, b_tiles, right.axes)
    if not pairs:
        return {}
    # Where each of the job's axes is found among the two tiles' axes, laid end to end.
    both = (*left.axes, *right.axes)
    places = [both.index(axis) if axis in both else -1 for axis in range(len(cuts))]
    cells = [tuple([(*a, *b, 0)[place] for place in places]) for a, b in pairs]
    mask_tiles: dict[Index, Part] = {}
    for mask in masks:
        mask_tiles = cut_tiles(mask.grid, mask.spans(cuts), machine)
        masked = [cell for cell in cells if cell[:-1] in mask_tiles]
        if not product.is_complement:
            pairs = [x for x, cell in zip(pairs, cells, strict=True) if cell[:-1] in mask_tiles]
            cells = masked
        mask_tiles = prepared_tiles(mask, mask_tiles, (c[:-1] for c in masked), mask.grid.dtype)
        if not pairs:
            return {}
    is_gram = product.is_gram and all(len(axis_cuts) == 2 for axis_cuts in cuts[:-1])
    a_tiles = prepared_tiles(left, a_tiles, (a for a, _ in pairs), product.wanted_dtype(0), a_order)
    b_tiles = prepared_tiles(
        right, b_tiles, (b for _, b in pairs), product.wanted_dtype(1), b_order
    )

    shares = [1.0]
    if len(pairs) > 1:
        priors = [a_tiles[a].entries * b_tiles[b].entries / a_tiles[a].shape[-1] for a, b in pairs]
        shares = work_shares(product.job.work(), cuts, cells, priors)
    block_shares: dict[Index, float] = defaultdict(float)
    for cell, share in zip(cells, shares, strict=True):
        block_shares[cell[:-1]] += share

    # Partial sums of centred data may nearly cancel, so they are added in a wider dtype.
    has_fill = any(side.statistics.has_fill for side in product.sides)
    may_cancel = product.dtype.kind in "fc" and has_fill and not semiring.ring
    sum_dtype = wide_dtype(product.dtype) if may_cancel else product.dtype
    terms, counts = defaultdict(list), Counter(cell[:-1] for cell in cells)
    for (a_index, b_index), cell, share in zip(pairs, cells, shares, strict=True):
        a, b, index = a_tiles[a_index], b_tiles[b_index], cell[:-1]
        entries = min(product.products * share, product.entries * block_shares[index])
        shape, is_partial = cell_shape(cuts[:-1], index), counts[index] > 1
        dtype, pruning = (sum_dtype, None) if is_partial else (product.dtype, product.pruning)
        arguments = (None if is_gram else a, b, mask_tiles.get(index), pruning, dtype)
        rules = (semiring, product.is_complement)
        source = new_task("matmul", multiply_tiles, *arguments, *rules, runs_anywhere=runs_anywhere)
        entries = kept_of(product, entries, shape) if pruning else entries
        occupied = (*a.occupied(), *b.occupied(), (0, 1))
        bounds = None if semiring.zero else tuple([occupied[place] for place in places[:-1]])
        terms[index].append(estimated_part(source, shape, order, dtype, entries, bounds))

    parts = {}
    # As separate tasks, Dask would make the first term of every block before the second of any.
    in_one_task = product.pruning is not None and len(terms) >= 2 * machine.threads
    for index, addends in terms.items():
        entries = product.entries * block_shares[index]
        total = tree_sum(addends, sum_dtype, entries, machine, in_one_task, semiring)
        if len(addends) > 1 and (product.pruning or sum_dtype != product.dtype):
            source = new_task("sum", finish_sum, total.inlined(), product.dtype, product.pruning)
            shape, box, scratch = total.shape, total.bounds, total.working_bytes()
            entries = kept_of(product, total.entries, shape)
            total = estimated_part(source, shape, order, product.dtype, entries, box, scratch)
        parts[index] = total
    return parts


def kept_of(product: ProductJob, entries: float, shape: Shape) -> float:
    """What pruning leaves of the entries of a block of the result."""
    if product.pruning is not None and product.pruning.k is None:
        return entries * product.job.kept_share
    return kept_entries(entries, min(math.prod(shape[:-1]), product.occupied_rows), product.pruning)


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
