"""Steps that operations share once a job's cuts are chosen."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from dsparse.plan.costs import Operand, sum_fan_in
from dsparse.plan.grid import Cuts, Index
from dsparse.plan.machine import Machine
from dsparse.plan.part import Part, bytes_for, call, estimated
from dsparse.plan.sample import Sample
from dsparse_blocks import elementwise
from dsparse_blocks.block import Block, Box, Order
from dsparse_blocks.dtypes import INT64, DType
from dsparse_blocks.export import cast
from dsparse_blocks.reorder import reorder

# With this many sampled points to a task, the sample and the prior count alike.
_POINTS_TO_TRUST = 8


def prepare(block: Block, dtype: DType, order: Order | None) -> Block:
    block = cast(block, dtype)
    return block if order is None else reorder(block, order)


def ready_tiles(
    operand: Operand,
    tiles: dict[Index, Part],
    taken: Iterable[Index],
    dtype: DType,
    order: Order | None = None,
) -> dict[Index, Part]:
    """The `taken` tiles in `dtype`, and those that several tasks share in `order` too.

    A shared tile is made once, by a task of its own. Any other is made inside its only taker.
    """
    ready = {}
    for index, takers in Counter(taken).items():
        tile = tiles[index]
        is_new = id(tile) not in operand.grid.part_ids
        wanted = order if takers > 1 and order != tile.order else None
        if wanted is not None or operand.grid.dtype != dtype:
            source = call("prepare", prepare, tile.inlined() if is_new else tile, dtype, wanted)
            scratch = tile.nbytes if wanted else 0
            tile = estimated(
                source, tile.shape, wanted or tile.order, dtype, tile.entries, tile.bounds, scratch
            )
            is_new = True
        ready[index] = tile.inlined() if is_new and takers == 1 else tile
    return ready


def work_shares(
    work: Sample, cuts: Cuts, cells: Sequence[Index], priors: Sequence[float]
) -> list[float]:
    """Each cell's share of the work: by the sample where it is large enough, else by `priors`."""
    prior = np.array(priors, float) + 1e-30
    counts = [len(own) - 1 for own in cuts]
    # Ids may wrap, which at worst moves some weight to another cell.
    steps = np.cumprod([1, *counts[:0:-1]])[::-1]
    wanted, sampled = np.array(cells, INT64) @ steps, steps @ work.cells(cuts)
    ascending = np.argsort(wanted)
    places = ascending.take(np.searchsorted(wanted[ascending], sampled), mode="clip")
    seen = np.bincount(places, work.weights * (wanted[places] == sampled), len(cells))
    trust = len(work.weights) / (len(work.weights) + _POINTS_TO_TRUST * len(cells)) * seen.any()
    shares = trust * seen / max(seen.sum(), 1e-30) + (1 - trust) * prior / prior.sum()
    return [float(share) for share in shares]


def hull(parts: Sequence[Part]) -> Box:
    spans = zip(*(part.occupied() for part in parts), strict=True)
    return tuple((min(low for low, _ in own), max(high for _, high in own)) for own in spans)


def tree_sum(
    terms: list[Part], dtype: DType, entries: float, machine: Machine, in_one_task: bool = False
) -> Part:
    """The sum of parts of one shape, which has about `entries`."""
    if len(terms) == 1:
        return terms[0]
    fan_in = sum_fan_in(bytes_for(terms[0].shape, terms[0].order, entries, dtype), machine)
    while len(terms) > 1:
        terms = [term.inlined() for term in terms] if in_one_task else terms
        groups = [terms[i : i + fan_in] for i in range(0, len(terms), fan_in)]
        terms = [group[0] if len(group) == 1 else _sum(group, dtype, entries) for group in groups]
    return terms[0]


def _sum(terms: list[Part], dtype: DType, most: float) -> Part:
    first, entries = terms[0], min(sum(term.entries for term in terms), most)
    total = estimated(
        call("sum", elementwise.total, terms), first.shape, first.order, dtype, entries, hull(terms)
    )
    total.scratch = total.nbytes * (len(terms) > 2)
    return total
