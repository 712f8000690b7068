"""A trained model over a scene of any size, in tiles with exact halos."""

import math
import pickle
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Any

import cloudpickle
import numpy as np
import torch

from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import within_limits
from dsparse.model.grid import Cuts, Grid, cell_box, derived
from dsparse.model.machine import Machine
from dsparse.model.node import Node
from dsparse.model.part import estimated_part, new_task, shared_value
from dsparse.model.sample import Sample
from dsparse.nodes.windows.halos import image_splits
from dsparse.plan.choose import all_zeros, choose_cuts
from dsparse.plan.costs import Job, Operand
from dsparse.plan.lowering import prepared_tiles
from dsparse.plan.tiles import cut_tiles
from dsparse.pytorch.core import SparseConvTensor, require_channels_last
from dsparse.pytorch.reach import Reach, reach_of
from dsparse.pytorch.threads import torch_on_one_thread
from dsparse_blocks.core import build
from dsparse_blocks.core.block import Block, Box, box_shape
from dsparse_blocks.core.dtypes import Array, DType, Shape
from dsparse_blocks.core.fills import materialize_fill
from dsparse_blocks.core.ids import unravel
from dsparse_blocks.core.reorder import reorder
from dsparse_blocks.core.rows import drop_empty_rows, expand

_MULTIPLICATION, _HELD_BYTE = 3e-11, 1e-9  # seconds, on the scale of `plan.costs`
_TASK_SECONDS = 5e-3  # of Python, to load a model and go through its layers


def map_tiles(model: Any, x: Any) -> Tensor:
    """Return the lazy tensor of what `model` makes of `x`, computed in tiles.

    model: takes and returns a `SparseConvTensor`, and is in eval mode. It is copied now.
    x: (N, *sizes, C), whose active sites are those that are not all zero. It is cast to the
        model's dtype. The result is channels-last too.

    >>> x = ds.from_coo([[0], [5], [7], [0]], 2.0, shape=(1, 10**8, 10**8, 1))
    >>> y = spconv.map_tiles(spconv.SparseConv2d(1, 4, 3, stride=2, padding=1).eval(), x)
    >>> y.shape, y.compute().nnz
    ((1, 50000000, 50000000, 4), 16)
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not a {type(model).__name__}")
    if training := [name for name, module in model.named_modules() if module.training]:
        raise ValueError(
            f"map_tiles needs a model in eval mode, but {training[0] or 'the model'} is in "
            "training mode. Call model.eval() first."
        )
    node, saved = as_node(x), cloudpickle.dumps(model)
    require_channels_last(node.shape)
    if node.dtype.kind == "c":
        raise TypeError(f"map_tiles needs real values, not {node.dtype}")
    default = torch.float64 if node.dtype == np.float64 else torch.float32
    dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), default)
    reach = reach_of(pickle.loads(saved), node.shape, dtype)
    return Tensor(MappedTiles(node, np.frombuffer(saved, np.uint8), reach, _numpy_dtype(dtype)))


def _numpy_dtype(dtype: Any) -> DType:
    empty: Array = torch.empty(0, dtype=dtype).numpy()
    return empty.dtype


def _run_tile(
    tile: Block,
    saved: Array,
    scene: Shape,
    origin: Shape,
    box: Box,
    dtypes: tuple[DType, DType],
    is_alone: bool,
) -> Block:
    """The tile keeps its coordinates in the scene, so strides and borders fall as they do there.

    `box` is the part of the result to give. `dtypes` are the model's and the result's.
    """
    tile = expand(drop_empty_rows(reorder(materialize_fill(tile), tuple(range(tile.ndim)))))
    coords = np.array(unravel(tile.stored_row_ids(), tile.shape[:-1])) + np.c_[list(origin)]
    x = SparseConvTensor._of_arrays(coords, tile.values.astype(dtypes[0]), scene)
    del tile, coords
    if not len(x.features):
        return Block.empty(box_shape(box), dtypes[1])
    with torch.no_grad(), nullcontext() if is_alone else torch_on_one_thread():
        y = pickle.loads(saved.data)(x)
    places, shape = y.indices.numpy() - [low for low, _ in box[:-1]], box_shape(box)
    is_kept = ((places >= 0) & (places < shape[:-1])).all(axis=1)
    return build.from_rows(list(places[is_kept].T), y.features.numpy()[is_kept], shape)


class MappedTiles(Node):
    op = "map_tiles"

    def __init__(self, x: Node, saved: Array, reach: Reach, model_dtype: DType) -> None:
        super().__init__(within_limits(reach.shape), _numpy_dtype(reach.dtype), x)
        self.saved, self.reach, self.model_dtype = saved, reach, model_dtype

    def _scaled(self, axis: int, positions: Any) -> Array:
        """About where positions of the input lie in the result."""
        scale = self.shape[axis] / self.inputs[0].shape[axis]
        return (np.asarray(positions) * scale).astype(np.int64).clip(0, self.shape[axis] - 1)  # type: ignore[no-any-return]

    def _job(self, x: Grid, sites: float) -> Job:
        space, reach = tuple(range(1, len(x.shape) - 1)), self.reach
        image = Operand(x, (0, *space, None))
        for axis in space:
            image.reads[axis] = partial(reach.halo_spans, axis - 1)
            inner = self._scaled(axis, x.cuts[axis][1:-1]).tolist()
            image.matching[axis] = tuple(sorted({0, *inner, self.shape[axis]}))

        @cache
        def work() -> Sample:
            points = [self._scaled(*pair) for pair in enumerate(x.sample.points)]
            return Sample(np.array(points), x.sample.weights)

        splits = image_splits(len(space))
        row_bytes = reach.sites * (self.shape[-1] * self.dtype.itemsize + 8)
        seconds = reach.multiplications * _MULTIPLICATION + reach.working_bytes * _HELD_BYTE
        axes, scratch = (0, *space, len(space) + 1), reach.working_bytes / max(row_bytes, 1)
        job = Job(
            self.shape, [image], splits, work, sites * seconds, axes, sites * max(row_bytes, 1)
        )
        return replace(job, scratch=scratch, local_task=_TASK_SECONDS)

    def _aligned(self, cuts: Cuts) -> Cuts:
        """A cut between the sites of the coarsest layer has the narrowest halo."""
        steps = (1, *self.reach.alignment, 1)
        return tuple(
            tuple(sorted({edges[-1], *(cut - cut % step for cut in edges[:-1])}))
            for edges, step in zip(cuts, steps, strict=True)
        )

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        (x,), reach, order = inputs, self.reach, tuple(range(len(self.shape)))
        if 0 in self.shape or not x.parts:
            return all_zeros(self.shape, self.dtype, "batch")
        cells = math.prod(x.shape[:-1])
        sites = cells if x.has_unstored_fill else min(x.entries / x.row_length, cells)
        job = self._job(x, max(sites, 1))
        cuts, choice = choose_cuts(job, "auto", machine)
        cuts, (image,) = self._aligned(cuts), job.operands
        spans = image.spans(cuts)
        tiles = cut_tiles(x, spans, machine)
        tiles, parts = prepared_tiles(image, tiles, [*tiles], x.dtype), {}
        saved, is_alone = shared_value("model", self.saved), len(tiles) == 1
        for cell, tile in tiles.items():
            box, count = cell_box(cuts, cell), sites * tile.entries / max(x.entries, 1)
            origin = tuple(int(axis[n, 0]) for axis, n in zip(spans[:-1], cell, strict=False))
            arguments = (x.shape[:-1], origin, box, (self.model_dtype, self.dtype), is_alone)
            anywhere = choice.runs_anywhere
            source = new_task(self.op, _run_tile, tile, saved, *arguments, runs_anywhere=anywhere)
            shape, scratch = box_shape(box), count * reach.working_bytes
            entries = min(count * reach.sites * shape[-1], math.prod(shape))
            parts[cell] = estimated_part(source, shape, order, self.dtype, entries, None, scratch)
        known = {"expected_row_length": self.shape[-1], "has_fill": False}
        statistics = derived(inputs, basis="fewer if sites cluster", **known)
        return Grid(self.shape, self.dtype, cuts, parts, statistics, choice=choice)
