"""Convolution. Every split is a preset of one grid of image, position and filter cuts."""

import itertools
import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, Literal

import numpy as np

from dsparse.arguments import integer, one_of, within_limits
from dsparse.ops.asarray import as_node
from dsparse.ops.transpose import transposed
from dsparse.ops.windows import (
    Padding,
    PerAxis,
    channels_last,
    image_operand,
    in_layout,
    output_sample,
    parse_window,
    reached_count,
)
from dsparse.plan.choose import all_zeros, choose_cuts
from dsparse.plan.costs import COPY_BYTE, TRANSPOSE_BYTE, Job, Operand, Split
from dsparse.plan.grid import Cuts, Grid, Index, cell_box
from dsparse.plan.lowering import ready_tiles
from dsparse.plan.machine import Machine
from dsparse.plan.node import Node
from dsparse.plan.part import Part, bytes_for, call, zero_part
from dsparse.plan.sample import Sample, evenly_inside
from dsparse.plan.tiles import cut_tiles, spans_of
from dsparse.tensor import Tensor
from dsparse_blocks.block import box_shape
from dsparse_blocks.conv import Method, convolve, method_costs
from dsparse_blocks.dtypes import INT64, Array, Shape
from dsparse_blocks.formats import DENSE_FROM
from dsparse_blocks.window import Window

SPLITS = ("batch", "space", "filters")
METHODS = ("direct", "im2col", "dense")

# Finding the output sites holds this many ids for each, beside the result.
_WORKING_IDS = 1

_REORDER_BYTES = 48  # for each entry, while an image is made channels-last

# With more channels than this for each entry of a site, the direct method is not chosen.
_MOST_EXPANDED = 64


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    layout: Literal["NCHW", "NHWC"] = "NCHW",
    method: Literal["auto", "direct", "im2col", "dense"] = "auto",
    split: Literal["auto", "batch", "space", "filters"] = "auto",
) -> Tensor:
    """Cross-correlate images with filters, as PyTorch's `conv2d` does.

    "NCHW" takes weights (K, C / groups, R, S) and "NHWC" takes (R, S, C / groups, K). `padding`
    is an integer, one for each axis, a (low, high) pair for each axis, "valid", or "same", which
    gives ceil(n / stride) outputs. `method` and `split` force what is otherwise chosen.

    >>> import numpy as np, dsparse as ds
    >>> x = ds.from_coo([[0], [0], [5], [7]], 2.0, shape=(1, 1, 10**8, 10**8))
    >>> ds.conv2d(x, np.ones((4, 1, 3, 3)), padding="same").compute().nnz
    36
    """
    one_of(method, "method", ("auto", *METHODS))
    one_of(split, "split", ("auto", *SPLITS))
    groups = integer(groups, "groups", 1)
    given, filters = as_node(x), as_node(weight)
    images = channels_last(given, layout, "conv2d")
    shapes = f"x has shape {given.shape} and weight has shape {filters.shape} ({layout})"
    if len(filters.shape) != 4:
        raise ValueError(f"conv2d needs a weight with 4 axes, but {shapes}")
    filters = transposed(filters, (2, 3, 1, 0)) if layout == "NCHW" else filters
    *kernel, per_group, count = filters.shape
    if per_group * groups != images.shape[-1]:
        raise ValueError(
            f"weight reads {per_group * groups} channels with groups={groups}, but x has "
            f"{images.shape[-1]}: {shapes}"
        )
    if count % groups:
        raise ValueError(f"groups={groups} does not divide weight's {count} filters: {shapes}")
    if 0 in kernel:
        raise ValueError(f"weight's kernel {tuple(kernel)} is empty: {shapes}")
    offsets = [] if bias is None else [as_node(bias)]
    if offsets and offsets[0].shape != (count,):
        raise ValueError(f"bias has shape {offsets[0].shape}, but weight has {count} filters")
    kernel_name = f"weight's kernel {tuple(kernel)}"
    window = parse_window(images.shape[1:-1], tuple(kernel), stride, padding, dilation, kernel_name)
    y = Conv(
        [images, filters, *offsets], window, groups, None if method == "auto" else method, split
    )
    return Tensor(in_layout(y, layout, (0, 3, 1, 2)))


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
    def __init__(
        self, inputs: Sequence[Node], window: Window, groups: int, method: Method | None, split: str
    ) -> None:
        x, weight = inputs[:2]
        shape = within_limits((x.shape[0], *window.outputs(x.shape[1:-1]), weight.shape[-1]))
        super().__init__(shape, np.result_type(*(node.dtype for node in inputs)), *inputs)
        self.op = f"conv{len(window.kernel)}d"
        self.window, self.groups, self.method, self.split = window, groups, method, split

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        x, weight, *bias = inputs
        bias = [grid for grid in bias if grid.parts]
        if 0 in self.shape or not (bias or (x.parts and weight.parts)):
            return all_zeros(
                self.shape, self.dtype, SPLITS[0] if self.split == "auto" else self.split
            )
        job = self._job(x, weight, bias)
        cuts, choice = choose_cuts(job, self.split, machine)
        scale = self.shape[-1] // job.shape[-1]
        own_cuts = (*cuts[:-1], tuple(cut * scale for cut in cuts[-1]))
        return Grid(
            self.shape,
            self.dtype,
            own_cuts,
            self._parts(job, cuts, own_cuts, choice.roams, machine),
            choice=choice,
            basis="fewer if sites cluster",
            expected_row_length=self.shape[-1],
            spots=self._spots(x),
            has_fill=bool(bias or x.has_fill),
        )

    def _spots(self, x: Grid) -> tuple[float, Shape]:
        """Each active site of the first layer's input is a spot, which each window widens."""
        count, extents = x.spots or (x.entries / x.row_length, (1,) * len(self.window.kernel))
        axes = zip(extents, self.window.extents, self.window.stride, strict=True)
        return count, tuple(-(-(own + wider - 1) // stride) for own, wider, stride in axes)

    def _footprint(
        self, x: Shape, entries: float, y: Shape, context: tuple[Grid, Grid, tuple[float, Shape]]
    ) -> tuple[float, float, float]:
        """The entries, bytes and working bytes of a tile of the result, of shape `y`."""
        image, weight, (spots, extents) = context
        cells, row_bytes = math.prod(y[:-1]), y[-1] * self.dtype.itemsize
        filled = min(weight.entries / max(math.prod(weight.shape), 1), 1)
        products = entries * self.window.taps / math.prod(self.window.stride) * filled * y[-1]
        reached = reached_count(entries / image.row_length, math.prod(x[:-1]), cells, self.window)
        reached = min(
            reached, products, spots * math.prod(extents) * entries / max(image.entries, 1)
        )
        scratch = reached * INT64.itemsize * _WORKING_IDS
        if image.order[-1] != len(x) - 1 and x[-1] > 1:
            scratch += entries * _REORDER_BYTES
        if self.method in (None, "direct"):  # which holds every channel of each active site
            sites = min(entries / image.row_length, math.prod(x[:-1]))
            channels = x[-1] if self.method else min(x[-1], _MOST_EXPANDED * image.row_length)
            scratch += max(sites * channels - entries, 0) * self.dtype.itemsize
        elif self.method == "im2col":
            copies = entries * self.window.taps / math.prod(self.window.stride)
            scratch += copies * (self.dtype.itemsize + 4)
        elif self.method == "dense":
            scratch = cells * row_bytes + math.prod(x) * self.dtype.itemsize
        made = min(reached * y[-1], products)
        if made < DENSE_FROM * reached * y[-1]:
            return made, bytes_for(y, tuple(range(len(y))), made, self.dtype), scratch
        return made, min(reached * (row_bytes + INT64.itemsize), cells * row_bytes), scratch

    def _job(self, x: Grid, weight: Grid, bias: Sequence[Grid]) -> Job:
        window, groups, filters = self.window, self.groups, self.shape[-1]
        units, last = groups if groups > 1 else filters, len(self.shape) - 1
        sites = min(x.entries / x.row_length, math.prod(x.shape[:-1]))

        def seconds(count: int) -> float:
            weights = weight.entries * count / filters
            costs = method_costs(
                x.shape, sites, x.entries, count, weights, window, groups, self.dtype
            )
            return (costs[self.method] if self.method else min(costs.values())) * 1e-9

        image = image_operand(x, window, last if groups > 1 else None, seconds(1))
        operands = [_by_filter_unit(image, units) if groups > 1 and x.parts else image]
        for grid in (weight, *bias):
            operand = Operand(grid, (*[None] * (len(grid.shape) - 1), last))
            operand.rescan = grid.nbytes * COPY_BYTE
            operand.prepare = (
                grid.nbytes * TRANSPOSE_BYTE * (grid.order != tuple(sorted(grid.order)))
            )
            operands.append(_by_filter_unit(operand, units))

        @cache
        def work() -> Sample:
            sample = output_sample(x, window)
            spread = np.broadcast_to([0, units], (len(sample.weights), 2, 2))
            sample.points[-1] = evenly_inside(spread)[1]
            return sample

        _, nbytes, scratch = self._footprint(
            x.shape, x.entries, self.shape, (x, weight, self._spots(x))
        )
        space = tuple(range(1, last))
        splits = {
            "batch": Split(((0,),), ((0,),)),
            "space": Split(((0, *space),), (space,)),
            "filters": Split(((last,),), ((last,),)),
        }
        shape, axes = (*self.shape[:-1], units), tuple(range(last + 1))
        return Job(
            shape,
            operands,
            splits,
            work,
            seconds(filters),
            axes,
            nbytes,
            scratch=scratch / max(nbytes, 1),
        )

    def _parts(
        self, job: Job, cuts: Cuts, own_cuts: Cuts, roams: bool, machine: Machine
    ) -> dict[Index, Part]:
        image, filters, *bias = job.operands
        tiles = [cut_tiles(operand.grid, operand.spans(cuts), machine) for operand in job.operands]
        filter_cells = range(len(cuts[-1]) - 1)
        if bias:  # every cell has its background
            cells: list[Index] = list(itertools.product(*(range(len(own) - 1) for own in cuts)))
        elif image.axes[-1] is None:
            cells = [(*index[:-1], f) for index in tiles[0] for f in filter_cells]
        else:
            cells = list(tiles[0])
        indices = [
            [tuple([0 if axis is None else cell[axis] for axis in operand.axes]) for cell in cells]
            for operand in job.operands
        ]
        order = tuple(range(len(cuts)))
        ready = [
            ready_tiles(
                operand,
                own,
                filter(own.__contains__, taken),
                self.dtype,
                order[: len(operand.axes)],
            )
            for operand, own, taken in zip(job.operands, tiles, indices, strict=True)
        ]

        parts = {}
        sizes, grids = image.grid.shape[1:-1], (image.grid, filters.grid, self._spots(image.grid))
        # Tiles in one line of the grid share their arithmetic on that axis.
        space, clip, readers = (
            range(len(sizes)),
            cache(self.window.clip),
            cache(self.window.readers),
        )
        for cell, *taken in zip(cells, *indices, strict=True):
            x, weight, *offsets = (own.get(index) for own, index in zip(ready, taken, strict=True))
            offset = offsets[0] if offsets else None
            if offset is None and (x is None or weight is None):
                continue
            box = cell_box(own_cuts, cell)
            shape = box_shape(box)
            reads, padding = zip(*map(clip, space, sizes, box[1:-1]), strict=True)
            window = self.window.padded(padding)
            groups = self.groups * shape[-1] // self.shape[-1] if self.groups > 1 else 1
            weight_shape = (*filters.grid.shape[:-1], shape[-1])
            x = x or zero_part((shape[0], *box_shape(reads), groups * weight_shape[-2]), self.dtype)
            weight = weight or zero_part(weight_shape, self.dtype)
            source = call(
                self.op, convolve, x, weight, offset, window, groups, self.method, roams=roams
            )
            entries, nbytes, scratch = self._footprint(x.shape, x.entries, shape, grids)
            bounds = None
            if offset is None:
                occupied = x.occupied()
                bounds = (
                    occupied[0],
                    *map(readers, space, sizes, box[1:-1], occupied[1:-1]),
                    (0, shape[-1]),
                )
            parts[cell] = Part(source, shape, order, entries, nbytes, bounds, scratch + x.nbytes)
        return parts
