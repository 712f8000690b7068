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

# With this many sampled points to a task, the sample and the prior count alike.
_POINTS_TO_TRUST = 8


def prepare(block: Block, dtype: DType, order: Order | None) -> Block:
    block = cast(block, dtype)
    return block if order is None else reorder(block, order)


def prepared_tiles(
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
    for index, consumers in Counter(taken).items():
        tile = tiles[index]
        is_new = id(tile) not in operand.grid.part_ids
        wanted = order if consumers > 1 and order != tile.order else None
        if wanted is not None or operand.grid.dtype != dtype:
            source = new_task("prepare", prepare, tile.inlined() if is_new else tile, dtype, wanted)
            scratch = tile.nbytes if wanted else 0
            tile = estimated_part(
                source, tile.shape, wanted or tile.order, dtype, tile.entries, tile.bounds, scratch
            )
            is_new = True
        ready[index] = tile.inlined() if is_new and consumers == 1 else tile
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


def bounding_box(parts: Sequence[Part]) -> Box:
    spans = zip(*(part.occupied() for part in parts), strict=True)
    return tuple((min(low for low, _ in own), max(high for _, high in own)) for own in spans)


def tree_sum(
    terms: list[Part], dtype: DType, entries: float, machine: Machine, in_one_task: bool = False
) -> Part:
    """The sum of parts of one shape, which has about `entries`."""

    def add(group: list[Part]) -> Part:
        return _sum([term.inlined() for term in group] if in_one_task else group, dtype, entries)

    nbytes = bytes_for(terms[0].shape, terms[0].order, entries, dtype)
    return tree_reduce(terms, lambda _: sum_fan_in(nbytes, machine), add)


def _sum(terms: list[Part], dtype: DType, most: float) -> Part:
    first, entries = terms[0], min(sum(term.entries for term in terms), most)
    total = estimated_part(
        new_task("sum", elementwise.total, terms),
        first.shape,
        first.order,
        dtype,
        entries,
        bounding_box(terms),
    )
    total.scratch = total.nbytes * (len(terms) > 2)
    return total
