"""What a product keeps: the arguments `threshold` and `top_k`, and the steps that apply them."""

import math
from collections import defaultdict
from numbers import Real
from typing import Any

import numpy as np

from dsparse.common.arguments import integer
from dsparse.model.grid import Cuts, Grid, Index, cell_box, derived
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import Part, estimated_part, new_task
from dsparse.plan.costs import sum_fan_in
from dsparse.plan.tree import tree_reduce
from dsparse_blocks.arrays.pruning import Pruning, prune
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.combine import assemble
from dsparse_blocks.core.dtypes import DType, Shape

NOTHING = Pruning(None, 0)


def parse_pruning(
    threshold: Any, top_k: Any, dtype: DType, k_name: str = "top_k"
) -> Pruning | None:
    """None if everything is kept, and NOTHING if no value of `dtype` can be."""
    if threshold is None and top_k is None:
        return None
    threshold = threshold[()] if isinstance(threshold, np.ndarray) else threshold
    k = None if top_k is None else integer(top_k, k_name, 0)
    if dtype.kind == "c":
        raise TypeError(f"threshold and {k_name} need values that have an order, not {dtype}")
    if threshold is not None and not isinstance(threshold, Real | np.bool_):
        raise TypeError(f"threshold must be a real number, not {threshold!r}")
    if threshold != threshold:
        raise ValueError("threshold is NaN, which no value reaches")
    floor = None if threshold is None else _threshold_in_dtype(threshold, dtype)
    return NOTHING if k == 0 or (floor is None and threshold is not None) else Pruning(floor, k)


def _threshold_in_dtype(threshold: Any, dtype: DType) -> float | None:
    """The least value of `dtype` that NumPy finds to be >= `threshold`, if any is."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            near = dtype.type(threshold)
            return float(near if near >= threshold else np.nextafter(near, dtype.type(np.inf)))
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    exact = threshold.item() if isinstance(threshold, np.generic) else threshold
    return None if exact > high else low if exact <= low else math.ceil(exact)


def kept_entries(entries: float, rows: float, pruning: Pruning | None) -> float:
    return entries if pruning is None or pruning.k is None else min(entries, rows * pruning.k)


def _best_of(pieces: list[Block], starts: Shape, shape: Shape, pruning: Pruning) -> Block:
    """Lay the pieces side by side at the columns `starts` of a block of `shape`, and prune it."""
    origins = [(*[0] * (len(shape) - 1), start) for start in starts]
    return prune(assemble(shape, pieces[0].dtype, origins, pieces), pruning)


def best_of_rows(
    parts: dict[Index, Part], cuts: Cuts, dtype: DType, pruning: Pruning | None, machine: Machine
) -> tuple[dict[Index, Part], Cuts]:
    """Merge parts along the last axis, turning each part's top k into the top k of whole rows."""
    if pruning is None or pruning.k is None or len(cuts[-1]) == 2:
        return parts, cuts
    stripes: dict[Index, list[tuple[int, Part]]] = defaultdict(list)
    for index in sorted(parts):
        stripes[index[:-1]].append((cell_box(cuts, index)[-1][0], parts[index]))

    def joined(run: list[tuple[int, Part]], start: int, stop: int) -> tuple[int, Part]:
        pieces, shape = [part for _, part in run], (*run[0][1].shape[:-1], stop - start)
        starts = tuple(column - start for column, _ in run)
        source = new_task("top-k", _best_of, pieces, starts, shape, pruning)
        entries = kept_entries(sum(part.entries for part in pieces), math.prod(shape[:-1]), pruning)
        order, scratch = tuple(range(len(shape))), sum(part.nbytes for part in pieces)
        return start, estimated_part(source, shape, order, dtype, entries, None, scratch)

    best = {
        (*index, 0): tree_reduce(
            pieces,
            lambda level: sum_fan_in(max(part.nbytes for _, part in level), machine),
            lambda run: joined(run, run[0][0], run[-1][0] + run[-1][1].shape[-1]),
            lambda run: joined(run, 0, cuts[-1][-1]),
        )[1]
        for index, pieces in stripes.items()
    }
    return best, (*cuts[:-1], (0, cuts[-1][-1]))


class Prune(Node):
    op = "top_k"
    plan_fields = ("pruning",)

    def __init__(self, source: Node, pruning: Pruning) -> None:
        super().__init__(source.shape, source.dtype, source)
        self.pruning = pruning

    def stores_fill(self, *inputs: Grid) -> bool:
        return inputs[0].has_unstored_fill and self.pruning != NOTHING

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (grid,), order, parts = inputs, tuple(range(len(self.shape))), {}
        for index, part in grid.parts.items() if self.pruning != NOTHING else ():
            source = new_task("top-k", prune, part, self.pruning, is_fusible=True)
            entries = kept_entries(part.entries, math.prod(part.shape[:-1]), self.pruning)
            parts[index] = estimated_part(
                source, part.shape, order, self.dtype, entries, part.bounds
            )
        parts, cuts = best_of_rows(parts, grid.cuts, self.dtype, self.pruning, machine)
        statistics = derived(inputs, basis="at most", has_fill=False)
        return Grid(self.shape, self.dtype, cuts, parts, statistics)
