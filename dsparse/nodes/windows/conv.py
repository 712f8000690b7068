"""The node of a convolution. Each split is a preset of one grid of image, space and filter cuts."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from dsparse.common.arguments import within_limits
from dsparse.model.grid import Cuts, Grid, Index, cell_box, derived
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import Part, bytes_for, new_task, zero_part
from dsparse.model.sample import Sample, points_inside
from dsparse.model.statistics import SiteBoxes
from dsparse.nodes.windows.halos import (
    has_spatial_fill,
    image_operand,
    image_splits,
    output_sample,
    reached_count,
    widened_site_boxes,
)
from dsparse.plan.choose import all_zeros, choose_cuts
from dsparse.plan.costs import COPY_BYTE, SORT_ENTRY, TRANSPOSE_BYTE, Job, Operand, Split
from dsparse.plan.lowering import prepared_tiles
from dsparse.plan.tiles import cut_tiles, spans_of
from dsparse_blocks.arrays.elementwise import is_all_finite
from dsparse_blocks.core.block import Block, box_shape
from dsparse_blocks.core.dtypes import INT64, Array, Shape, is_finite
from dsparse_blocks.core.export import cast
from dsparse_blocks.core.formats import DENSE_FROM
from dsparse_blocks.core.memory import fits_on_every_core
from dsparse_blocks.windows.conv import GATHERED_SHARE, MAX_EXPANDED, Method, convolve, method_costs
from dsparse_blocks.windows.map_filter import is_map
from dsparse_blocks.windows.window import Window

SPLITS = ("batch", "space", "filters")
METHODS = ("direct", "im2col", "dense")

_REORDER_BYTES = 48  # for each entry, while an image is stored channels-last

# As if every tap met a site. Longer work is planned, to bound its memory.
_SELF_SHARED_SECONDS = 0.25
_TASK_SECONDS = 5e-4  # a task makes some 600 Python calls, which hold the GIL


def _map_order(rank: int) -> tuple[int, ...]:
    return (*range(rank - 2), rank - 1, rank - 2)


def _index_in(operand: Operand, cell: Index) -> Index:
    return tuple([0 if axis is None else cell[axis] for axis in operand.axes])


def _blocks_at_hand(grid: Grid) -> list[Block]:
    return [block for part in grid.parts.values() if (block := part.example) is not None]


def _scaled_spans(scale: int, cuts: Sequence[int]) -> Array:
    return spans_of(cuts) * scale


def _by_filter_unit(operand: Operand, units: int) -> Operand:
    """The job's last axis counts `units`: single filters, or whole groups if there are several."""
    axis = len(operand.axes) - 1
    scale = operand.grid.shape[axis] // units
    operand.reads[axis] = partial(_scaled_spans, scale)
    operand.matching[axis] = tuple(sorted({cut // scale for cut in operand.grid.cuts[axis]}))
    return operand


class Conv(Node):
    """Images are (N, *sizes, C) and filters (*kernel, C / groups, K). A mask has the same rank."""

    plan_fields = ("window", "groups", "method", "split", "is_masked")

    def __init__(
        self,
        x: Node,
        weight: Node,
        bias: Node | None,
        mask: Node | None,
        window: Window,
        groups: int,
        method: Method | None,
        split: str,
    ) -> None:
        shape = within_limits((x.shape[0], *window.outputs(x.shape[1:-1]), weight.shape[-1]))
        terms = [x, weight] if bias is None else [x, weight, bias]
        dtype = np.result_type(*(node.dtype for node in terms))
        super().__init__(shape, dtype, *terms, *([] if mask is None else [mask]))
        self.op, self.is_masked = f"conv{len(window.kernel)}d", mask is not None
        self.window, self.groups, self.method, self.split = window, groups, method, split

    def seconds(self, *blocks: Block) -> float:
        x, weight, mask = blocks[0], blocks[1], blocks[-1] if self.is_masked else None
        has_fill = x.fill is not None or (mask is not None and mask.fill is not None)
        if has_fill or self.split != "auto" or self.method or 0 in (*self.shape, *x.shape):
            return math.inf
        is_by_site = x.order[-1] == x.ndim - 1
        sites = min(x.stored_rows, x.entries) if is_by_site else x.entries
        counts = (sites, x.entries, self.shape[-1], weight.entries)
        costs = method_costs(x.shape, *counts, self.window, self.groups, self.dtype)
        seconds = (min(costs.values()) + x.entries * SORT_ENTRY * 1e9 * (not is_by_site)) * 1e-9
        # Under a sparse mask the direct method shares its outputs among the idle threads.
        if mask is None or mask.format == "dense" or mask.shape[:-1] != self.shape[:-1]:
            return seconds
        is_shared = is_by_site and mask.entries <= sites * self.window.taps
        return 0 if is_shared and seconds < _SELF_SHARED_SECONDS else seconds

    def shares_itself(self, *blocks: Block) -> bool:
        x, weight = blocks[:2]
        is_plain = not self.is_masked and x.order[-1] == x.ndim - 1 and not x.is_compressed
        if not is_plain or self.seconds(*blocks) == math.inf or self._is_map:
            return False
        counts = (x.stored_rows, x.entries, self.shape[-1], weight.entries)
        costs = method_costs(x.shape, *counts, self.window, self.groups, self.dtype)
        reached = min(x.stored_rows * self.window.taps, math.prod(self.shape[:-1]))
        nbytes = reached * (self.shape[-1] * self.dtype.itemsize + 4 * INT64.itemsize)
        return costs["direct"] == min(costs.values()) and fits_on_every_core(nbytes)

    def run(self, *blocks: Block) -> Block:
        x, weight, *bias = (cast(x, self.dtype) for x in blocks[: len(blocks) - self.is_masked])
        offsets = bias[0] if bias and not bias[0].is_zero else None
        mask = blocks[-1] if self.is_masked else None
        return convolve(x, weight, offsets, self.window, self.groups, None, mask)

    def stores_fill(self, *inputs: Grid) -> bool:
        x, weight = inputs[:2]
        if not x.has_unstored_fill or (self.is_masked and not inputs[-1].statistics.has_fill):
            return False
        # NaN and infinity can be seen only in blocks that are in this process.
        fills = (block.fill for block in _blocks_at_hand(x) if block.fill is not None)
        are_finite = all(map(is_finite, fills)) and all(map(is_all_finite, _blocks_at_hand(weight)))
        return not are_finite or has_spatial_fill(self.inputs[0])

    def fill_axes(self, *inputs: set[int]) -> set[int]:
        return {len(self.shape) - 1}

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        x, weight, *bias = inputs
        mask = bias.pop() if self.is_masked else None
        bias = [grid for grid in bias if grid.parts]
        if 0 in self.shape or not (bias or (x.parts and weight.parts)) or (mask and not mask.parts):
            split = SPLITS[0] if self.split == "auto" else self.split
            return all_zeros(self.shape, self.dtype, split)
        job = self._job(x, weight, bias, mask)
        cuts, choice = choose_cuts(job, self.split, machine)
        scale = self.shape[-1] // job.shape[-1]
        result_cuts = (*cuts[:-1], tuple(cut * scale for cut in cuts[-1]))
        statistics = derived(
            inputs,
            basis="fewer if sites cluster",
            expected_row_length=self.shape[-1],
            site_boxes=widened_site_boxes(x, self.window),
            has_fill=bool(bias or x.statistics.has_fill)
            and (mask is None or mask.statistics.has_fill),
        )
        parts = self._parts(job, cuts, result_cuts, choice.runs_anywhere, machine)
        return Grid(self.shape, self.dtype, result_cuts, parts, statistics, choice=choice)

    @property
    def _is_map(self) -> bool:
        is_direct = self.method in (None, "direct") and not self.is_masked
        return is_direct and is_map(self.inputs[0].shape[-1], self.shape[-1], self.window)

    def _masked_sites(self, mask: Grid | Part | None, is_sparse: bool, y: Shape) -> float:
        if mask is None or not is_sparse:
            return math.inf
        return mask.entries * math.prod(y[:-1]) / math.prod(mask.shape[:-1])

    def _footprint(
        self,
        x: Shape,
        entries: float,
        y: Shape,
        context: tuple[Grid, Grid, SiteBoxes],
        max_sites: float,
    ) -> tuple[float, float, float]:
        """The entries, bytes and working bytes of a tile of the result, of shape `y`."""
        image, weight, site_boxes = context
        cells, row_bytes = math.prod(y[:-1]), y[-1] * self.dtype.itemsize
        weight_density = min(weight.entries / max(math.prod(weight.shape), 1), 1)
        copies = entries * self.window.taps / math.prod(self.window.stride)
        products = copies * weight_density * y[-1]
        reached = reached_count(entries / image.row_length, math.prod(x[:-1]), cells, self.window)
        boxed = site_boxes.boxes * math.prod(site_boxes.extents) * entries / max(image.entries, 1)
        reached = min(reached, products, boxed)
        if self._is_map:
            nbytes = bytes_for(y, _map_order(len(y)), reached, self.dtype)
            return reached, nbytes, nbytes
        if has_fill := bool(image.statistics.has_fill):
            reached += cells * site_boxes.border_share(self.shape[1:-1])
            products = math.inf
        reached = min(reached, cells, max_sites)
        scratch = reached * (INT64.itemsize + 2 * row_bytes * has_fill)
        if image.order[-1] != len(x) - 1 and x[-1] > 1:
            scratch += entries * _REORDER_BYTES
        gathers = self.method == "dense" and max_sites < GATHERED_SHARE * cells
        if self.method in (None, "direct") or gathers:  # these hold all channels of active sites
            sites = min(entries / image.row_length, math.prod(x[:-1]))
            channels = x[-1] if self.method else min(x[-1], MAX_EXPANDED * image.row_length)
            scratch += max(sites * channels - entries, 0) * self.dtype.itemsize
        elif self.method == "im2col":
            scratch += copies * (self.dtype.itemsize + 4)
        elif self.method == "dense":
            scratch = cells * row_bytes + math.prod(x) * self.dtype.itemsize
        stored = min(reached * y[-1], products)
        if stored < DENSE_FROM * reached * y[-1]:
            return stored, bytes_for(y, tuple(range(len(y))), stored, self.dtype), scratch
        return stored, min(reached * (row_bytes + INT64.itemsize), cells * row_bytes), scratch

    def _job(self, x: Grid, weight: Grid, bias: Sequence[Grid], mask: Grid | None) -> Job:
        window, groups, filters = self.window, self.groups, self.shape[-1]
        units, last = groups if groups > 1 else filters, len(self.shape) - 1
        sites = min(x.entries / x.row_length, math.prod(x.shape[:-1]))
        max_sites = self._masked_sites(mask, not (mask and mask.statistics.has_fill), self.shape)
        masked_share = max_sites / math.prod(self.shape[:-1])

        def seconds(count: int) -> float:
            weights = weight.entries * count / filters
            costs = method_costs(
                x.shape, sites, x.entries, count, weights, window, groups, self.dtype
            )
            if self.method == "dense" and masked_share < GATHERED_SHARE:
                costs["dense"] *= masked_share
            return (costs[self.method] if self.method else min(costs.values())) * 1e-9

        # Finding the sites is priced as two filters, since one alone may use a special kernel.
        image = image_operand(x, window, last if groups > 1 else None, seconds(min(filters, 2)))
        operands = [_by_filter_unit(image, units) if groups > 1 and x.parts else image]
        for grid in (weight, *bias):
            operand = Operand(grid, (*[None] * (len(grid.shape) - 1), last))
            operand.rescan = grid.nbytes * COPY_BYTE
            if grid.order != tuple(sorted(grid.order)):
                operand.prepare = grid.nbytes * TRANSPOSE_BYTE
            operands.append(_by_filter_unit(operand, units))

        if mask is not None:
            operand = Operand(mask, tuple(a if n > 1 else None for a, n in enumerate(mask.shape)))
            operands.append(_by_filter_unit(operand, units) if mask.shape[-1] > 1 else operand)

        @cache
        def work() -> Sample:
            sample = output_sample(x, window)
            spread = np.broadcast_to([0, units], (len(sample.weights), 2, 2))
            sample.points[-1] = points_inside(spread)[1]
            return sample

        context = (x, weight, widened_site_boxes(x, window))
        _, nbytes, scratch = self._footprint(x.shape, x.entries, self.shape, context, max_sites)
        splits = image_splits(last - 1) | {"filters": Split(((last,),), ((last,),))}
        shape, axes = (*self.shape[:-1], units), tuple(range(last + 1))
        scratch /= max(nbytes, 1)
        job = Job(shape, operands, splits, work, seconds(filters), axes, nbytes, scratch=scratch)
        return replace(job, local_task=_TASK_SECONDS)

    def _parts(
        self, job: Job, cuts: Cuts, result_cuts: Cuts, runs_anywhere: bool, machine: Machine
    ) -> dict[Index, Part]:
        image, filters, *bias = job.operands
        masks = [bias.pop()] if self.is_masked else []
        tiles = [cut_tiles(operand.grid, operand.spans(cuts), machine) for operand in job.operands]
        filter_cells = range(len(cuts[-1]) - 1)
        if bias:  # the bias gives every grid cell a non-zero fill
            cells: list[Index] = list(itertools.product(*(range(len(edges) - 1) for edges in cuts)))
        elif image.axes[-1] is None:
            cells = [(*index[:-1], f) for index in tiles[0] for f in filter_cells]
        else:
            cells = list(tiles[0])
        if masks:
            cells = [cell for cell in cells if _index_in(masks[0], cell) in tiles[-1]]
        indices = [[_index_in(operand, cell) for cell in cells] for operand in job.operands]
        order = tuple(range(len(cuts)))
        ready = [
            prepared_tiles(
                operand,
                operand_tiles,
                filter(operand_tiles.__contains__, needed),
                operand.grid.dtype if operand in masks else self.dtype,
                None if operand in masks or self._is_map else order[: len(operand.axes)],
            )
            for operand, operand_tiles, needed in zip(job.operands, tiles, indices, strict=True)
        ]

        parts, y_order = {}, _map_order(len(order)) if self._is_map else order
        sizes = image.grid.shape[1:-1]
        space = range(len(sizes))
        context = (image.grid, filters.grid, widened_site_boxes(image.grid, self.window))
        is_mask_sparse = not any(operand.grid.statistics.has_fill for operand in masks)
        # Cached, since tiles in one line of the grid have the same spans on that axis.
        clip, readers = cache(self.window.clip), cache(self.window.readers)
        for cell, *tile_indices in zip(cells, *indices, strict=True):
            x, weight, *offsets = (ready[n].get(index) for n, index in enumerate(tile_indices))
            mask = offsets.pop() if masks else None
            offset = offsets[0] if offsets else None
            if offset is None and (x is None or weight is None):
                continue
            box = cell_box(result_cuts, cell)
            shape = box_shape(box)
            reads, padding = zip(*map(clip, space, sizes, box[1:-1]), strict=True)
            window = self.window.padded(padding)
            groups = self.groups * shape[-1] // self.shape[-1] if self.groups > 1 else 1
            weight_shape = (*filters.grid.shape[:-1], shape[-1])
            x = x or zero_part((shape[0], *box_shape(reads), groups * weight_shape[-2]), self.dtype)
            weight = weight or zero_part(weight_shape, self.dtype)
            arguments = (x, weight, offset, window, groups, self.method, mask)
            source = new_task(self.op, convolve, *arguments, runs_anywhere=runs_anywhere)
            limit = self._masked_sites(mask, is_mask_sparse, shape)
            entries, nbytes, scratch = self._footprint(x.shape, x.entries, shape, context, limit)
            bounds = None
            if offset is None:
                occupied = x.occupied()
                spans = map(readers, space, sizes, box[1:-1], occupied[1:-1])
                bounds = (occupied[0], *spans, (0, shape[-1]))
            parts[cell] = Part(source, shape, y_order, entries, nbytes, bounds, scratch + x.nbytes)
        return parts
