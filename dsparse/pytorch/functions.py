"""The block layers as differentiable functions of torch tensors."""

from typing import Any

import numpy as np
import torch
from torch.autograd.function import once_differentiable

from dsparse.pytorch.sites import Link, Sites
from dsparse.pytorch.threads import torch_threads
from dsparse_blocks.core.dtypes import Array
from dsparse_blocks.windows import layers
from dsparse_blocks.windows.neighbour_lists import NeighbourLists


def _array(tensor: Any) -> Array:
    return tensor.detach().resolve_neg().contiguous().numpy()  # type: ignore[no-any-return]


def _by_tap(weight: Any) -> Array:
    """(K, *kernel, C / groups) as (taps, C / groups, K)."""
    return np.moveaxis(_array(weight).reshape(len(weight), -1, weight.shape[-1]), 0, -1)


class Convolve(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, features: Any, weight: Any, bias: Any, link: Link, groups: int) -> Any:
        ctx.save_for_backward(features, weight)
        ctx.link, ctx.groups = link, groups
        rows = link.inputs.ascending(_array(features))
        offsets = None if bias is None else _array(bias)
        with torch_threads():
            out = layers.convolve_rows(link.lists, rows, _by_tap(weight), offsets, groups)
        return torch.from_numpy(link.outputs.in_row_order(out))

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        (features, weight), link, groups = ctx.saved_tensors, ctx.link, ctx.groups
        rows, filters = link.outputs.ascending(_array(gradient)), _by_tap(weight)
        for_features = for_weight = None
        with torch_threads():
            if ctx.needs_input_grad[0]:
                sums = layers.input_gradient(link.lists, rows, filters, groups)
                for_features = torch.from_numpy(link.inputs.in_row_order(sums))
            if ctx.needs_input_grad[1]:
                inputs = link.inputs.ascending(_array(features))
                sums = layers.weight_gradient(link.lists, inputs, rows, filters.shape, groups)
                by_filter = np.ascontiguousarray(np.moveaxis(sums, -1, 0))
                for_weight = torch.from_numpy(by_filter).view(weight.shape)
        for_bias = gradient.sum(0) if ctx.needs_input_grad[2] else None
        return for_features, for_weight, for_bias, None, None


class Pool(torch.autograd.Function):  # type: ignore[misc]
    """The maximum or the mean of each list's rows."""

    @staticmethod
    def forward(ctx: Any, features: Any, sites: Sites, lists: NeighbourLists, is_max: bool) -> Any:
        ctx.sites, ctx.lists, ctx.is_max = sites, lists, is_max
        ctx.save_for_backward(*[features] * is_max)
        with torch_threads():
            out = layers.pool_rows(lists, sites.ascending(_array(features)), is_max)
        return torch.from_numpy(out if is_max else _over_counts(out, lists))

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        sites, lists, rows = ctx.sites, ctx.lists, _array(gradient)
        with torch_threads():
            if ctx.is_max:
                features = sites.ascending(_array(ctx.saved_tensors[0]))
                sums = layers.max_gradient(lists, features, rows)
            else:
                sums = layers.pool_rows(lists.transposed, _over_counts(rows, lists), is_max=False)
        return torch.from_numpy(sites.in_row_order(sums)), None, None, None


def _over_counts(rows: Array, lists: NeighbourLists) -> Array:
    return np.asarray(rows / np.diff(lists.indptr).clip(min=1).astype(rows.dtype)[:, None])
