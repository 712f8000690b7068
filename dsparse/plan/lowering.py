"""Steps that operations share once a job's cuts are chosen."""

from collections import Counter
from collections.abc import Iterable, Sequence

from dsparse.model.grid import Index
from dsparse.model.machine import Machine
from dsparse.model.part import Part, bytes_for, estimated_part, new_task
from dsparse.plan.costs import Operand, sum_fan_in
from dsparse.plan.tree import tree_reduce
from dsparse_blocks.core.block import Block, Box, Order
from dsparse_blocks.core.dtypes import DType
from dsparse_blocks.core.export import cast
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.core.semiring import Semiring
from dsparse_blocks.products.semirings import semiring_sum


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


def bounding_box(parts: Sequence[Part]) -> Box:
    spans = zip(*(part.occupied() for part in parts), strict=True)
    return tuple((min(low for low, _ in axis), max(high for _, high in axis)) for axis in spans)


def tree_sum(
    terms: list[Part],
    dtype: DType,
    entries: float,
    machine: Machine,
    in_one_task: bool,
    semiring: Semiring,
) -> Part:
    """The sum of parts of one shape, estimated to have `entries` entries."""

    def add(group: list[Part]) -> Part:
        group = [term.inlined() for term in group] if in_one_task else group
        return _sum(group, dtype, entries, semiring)

    nbytes = bytes_for(terms[0].shape, terms[0].order, entries, dtype)
    return tree_reduce(terms, lambda _: sum_fan_in(nbytes, machine), add)


def _sum(terms: list[Part], dtype: DType, max_entries: float, semiring: Semiring) -> Part:
    first, entries = terms[0], min(sum(term.entries for term in terms), max_entries)
    source = new_task("sum", semiring_sum, terms, semiring)
    total = estimated_part(source, first.shape, first.order, dtype, entries, bounding_box(terms))
    total.scratch = total.nbytes * (len(terms) > 2)
    return total
