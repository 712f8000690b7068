"""Steps that operations share once a job's cuts are chosen."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from dsparse.model.grid import Cuts, Index
from dsparse.model.machine import Machine
from dsparse.model.part import Part, bytes_for, estimated_part, new_task
from dsparse.model.sample import Sample
from dsparse.plan.costs import Operand, sum_fan_in
from dsparse.plan.tree import tree_reduce
from dsparse_blocks.arrays import elementwise
from dsparse_blocks.core.block import Block, Box, Order
from dsparse_blocks.core.dtypes import INT64, DType
from dsparse_blocks.core.export import cast
from dsparse_blocks.core.reorder import reorder

_POINTS_TO_TRUST = 8  # sampled points per task at which the sample and the prior weigh the same


def prepare(block: Block, dtype: DType, order: Order | None) -> Block:
    block = cast(block, dtype)
    return block if order is None else reorder(block, order)


def prepared_tiles(
    operand: Operand,
    tiles: dict[Index, Part],
    uses: Iterable[Index],
    dtype: DType,
    order: Order | None = None,
) -> dict[Index, Part]:
    """The tiles that `uses` lists, once per consumer, cast to `dtype`.

    A shared tile is made once, by a separate task, and put in `order` too. Any other tile is made
    inside its only consumer.
    """
    ready = {}
    for index, consumers in Counter(uses).items():
        tile = tiles[index]
        is_new = id(tile) not in operand.grid.part_ids
        target = order if consumers > 1 and order != tile.order else None
        if target is not None or operand.grid.dtype != dtype:
            source = new_task("prepare", prepare, tile.inlined() if is_new else tile, dtype, target)
            scratch = tile.nbytes if target else 0
            tile = estimated_part(
                source, tile.shape, target or tile.order, dtype, tile.entries, tile.bounds, scratch
            )
            is_new = True
        ready[index] = tile.inlined() if is_new and consumers == 1 else tile
    return ready


def work_shares(
    work: Sample, cuts: Cuts, cells: Sequence[Index], priors: Sequence[float]
) -> list[float]:
    """Each grid cell's share of the work: by the sample if it is large enough, else by `priors`."""
    prior = np.array(priors, float) + 1e-30
    counts = [len(axis_cuts) - 1 for axis_cuts in cuts]
    # Ids may overflow, which at worst moves some weight to another grid cell.
    strides = np.cumprod([1, *counts[:0:-1]])[::-1]
    ids, sampled = np.array(cells, INT64) @ strides, strides @ work.cells(cuts)
    ascending = np.argsort(ids)
    places = ascending.take(np.searchsorted(ids[ascending], sampled), mode="clip")
    seen = np.bincount(places, work.weights * (ids[places] == sampled), len(cells))
    trust = len(work.weights) / (len(work.weights) + _POINTS_TO_TRUST * len(cells)) * seen.any()
    shares = trust * seen / max(seen.sum(), 1e-30) + (1 - trust) * prior / prior.sum()
    return [float(share) for share in shares]


def bounding_box(parts: Sequence[Part]) -> Box:
    spans = zip(*(part.occupied() for part in parts), strict=True)
    return tuple((min(low for low, _ in axis), max(high for _, high in axis)) for axis in spans)


def tree_sum(
    terms: list[Part], dtype: DType, entries: float, machine: Machine, in_one_task: bool = False
) -> Part:
    """The sum of parts of one shape, estimated to have `entries` entries."""

    def add(group: list[Part]) -> Part:
        return _sum([term.inlined() for term in group] if in_one_task else group, dtype, entries)

    nbytes = bytes_for(terms[0].shape, terms[0].order, entries, dtype)
    return tree_reduce(terms, lambda _: sum_fan_in(nbytes, machine), add)


def _sum(terms: list[Part], dtype: DType, max_entries: float) -> Part:
    first, entries = terms[0], min(sum(term.entries for term in terms), max_entries)
    source = new_task("sum", elementwise.sum_blocks, terms)
    total = estimated_part(source, first.shape, first.order, dtype, entries, bounding_box(terms))
    total.scratch = total.nbytes * (len(terms) > 2)
    return total
