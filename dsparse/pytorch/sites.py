"""The active sites of a layer's input, and how a window links them to those of its output."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch

from dsparse_blocks.core.dtypes import INT64, MAX_EXTENT, Array, Shape, index_dtype
from dsparse_blocks.core.ids import ravel, unravel
from dsparse_blocks.windows.neighbour_lists import NeighbourLists
from dsparse_blocks.windows.sites import reached_sites, read_sites
from dsparse_blocks.windows.window import Window


def _within_limit(shape: Shape) -> Shape:
    if math.prod(shape) > MAX_EXTENT:
        raise ValueError(f"A batch of {shape[0]} grids of {shape[1:]} has more than 2**62 sites")
    return shape


@dataclass(frozen=True, eq=False)
class Sites:
    """Distinct sites of a batch of grids. Kernels take them by ascending id, and users as rows."""

    shape: Shape  # (batch size, *spatial shape)
    indices: Array  # (n, 1 + axes), in the order of the rows
    ids: Array  # ascending
    order: Array | None = None  # the row of each id, unless the rows ascend too

    @staticmethod
    def of_indices(indices: Array, shape: Shape) -> "Sites":
        is_outside = (indices < 0) | (indices >= np.array(_within_limit(shape)))
        if is_outside.any():
            row = int(is_outside.any(axis=1).argmax())
            raise ValueError(
                f"Row {row} of indices, {indices[row].tolist()}, is out of range for "
                f"batch_size={shape[0]} and spatial_shape={list(shape[1:])}"
            )
        ids, order = ravel(list(indices.T), shape, len(indices)).astype(INT64), None
        if (ids[1:] <= ids[:-1]).any():
            ids = ids[order := np.argsort(ids)]
            if (repeats := ids[1:] == ids[:-1]).any():
                first, second = sorted(order[repeats.argmax() :][:2].tolist())
                raise ValueError(
                    f"indices has a duplicate site: rows {first} and {second} are both "
                    f"{indices[first].tolist()}. Merge such rows first, as ds.voxelize does."
                )
        return Sites(shape, indices.copy(), ids, order)

    @staticmethod
    def of_ids(ids: Array, shape: Shape) -> "Sites":
        indices = np.empty((len(ids), len(shape)), index_dtype(max(shape) - 1))
        for axis, coordinates in enumerate(unravel(ids, shape)):
            indices[:, axis] = coordinates
        return Sites(shape, indices, ids.astype(INT64, copy=False))

    def has_rows(self, indices: Array, shape: Shape) -> bool:
        return shape == self.shape and np.array_equal(indices, self.indices)

    def is_same_set(self, other: "Sites") -> bool:
        return self is other or (self.shape == other.shape and np.array_equal(self.ids, other.ids))

    def ascending(self, rows: Array) -> Array:
        return rows if self.order is None else rows.take(self.order, axis=0)

    def in_row_order(self, ascending: Array) -> Array:
        if self.order is None:
            return ascending
        rows = np.empty_like(ascending)
        rows[self.order] = ascending
        return rows

    def as_torch(self) -> Any:
        """A copy of the indices, which a model may change."""
        return torch.from_numpy(self.indices.copy())


Kind = Literal["submanifold", "regular", "transposed"]


@dataclass(frozen=True, eq=False)
class Link:
    """Which of the `inputs` each of the `outputs` reads, found when first needed."""

    kind: Kind
    window: Window  # for a transposed link, that of the convolution from outputs to inputs
    inputs: Sites
    outputs: Sites
    shared: "Link | None" = None  # a link between the same sites, whose lists this one walks
    is_inverse: bool = False  # it walks them backwards

    @staticmethod
    def of(kind: Kind, window: Window, inputs: Sites) -> "Link":
        if kind == "submanifold":
            return Link(kind, window, inputs, inputs)
        images, sizes = inputs.shape[0], inputs.shape[1:]
        if kind == "regular":
            new_sizes = window.outputs(sizes)
        else:
            axes = zip(sizes, window.stride, window.extents, window.padding, strict=True)
            new_sizes = tuple((n - 1) * step + span - sum(pads) for n, step, span, pads in axes)
        if min(new_sizes) < 1:
            raise ValueError(
                f"spatial_shape={list(sizes)} would become {list(new_sizes)}: it is too small for "
                f"a layer with {described(window)}"
            )
        shape = _within_limit((images, *new_sizes))
        if kind == "regular":
            ids = reached_sites(inputs.ids, sizes, window)
        else:
            ids = read_sites(inputs.ids, new_sizes, window)
        return Link(kind, window, inputs, Sites.of_ids(ids, shape))

    def between(self, inputs: Sites, outputs: Sites) -> "Link":
        """For the same sites as this link's, whose rows may be in another order."""
        return Link(self.kind, self.window, inputs, outputs, self)

    def inverse(self, inputs: Sites) -> "Link":
        """From `inputs`, which are the sites of this link's outputs, back to its input rows."""
        kind: Kind = "regular" if self.kind == "transposed" else "transposed"
        return Link(kind, self.window, inputs, self.inputs, self, is_inverse=True)

    @property
    def is_pointwise(self) -> bool:
        return self.kind == "submanifold" and self.window.taps == 1

    @cached_property
    def lists(self) -> NeighbourLists:
        if self.shared is not None:
            return self.shared.lists.transposed if self.is_inverse else self.shared.lists
        if self.is_pointwise:
            return NeighbourLists.of_runs(np.arange(len(self.inputs.ids) + 1))
        if self.kind == "transposed":
            return self._find(self.outputs, self.inputs).transposed
        return self._find(self.inputs, self.outputs)

    def _find(self, read: Sites, readers: Sites) -> NeighbourLists:
        return NeighbourLists.find(read.ids, readers.ids, read.shape[1:], self.window)


def described(window: Window) -> str:
    kernel, stride, dilation = map(list, window[:3])
    lows = [low for low, _ in window.padding]
    return f"kernel_size={kernel}, stride={stride}, padding={lows}, dilation={dilation}"
