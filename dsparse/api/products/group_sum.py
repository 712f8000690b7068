"""Sums of labelled slices, as a product with an indicator matrix."""

from typing import Any

import numpy as np

from dsparse.api.arrays.transpose import moveaxis
from dsparse.api.products.matmul import matmul
from dsparse.api.sources.asarray import as_node
from dsparse.api.sources.coordinates import from_coo
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_axis, integer
from dsparse_blocks.arrays.reducers import wide_dtype
from dsparse_blocks.core.build import check_range
from dsparse_blocks.core.dtypes import MAX_EXTENT


def group_sum(a: Any, labels: Any, axis: int = 0, *, groups: int | None = None) -> Tensor:
    """Return a lazy tensor whose slice g along `axis` sums the slices of `a` that are labelled g.

    labels: integers from 0, one for each slice.
    groups: the result's length along `axis`; by default the largest label plus one.

    >>> ds.group_sum([[1, 0], [0, 2], [3, 0]], [1, 0, 1], axis=0).to_numpy()
    array([[0, 2],
           [4, 0]])
    """
    tensor = Tensor(as_node(a))
    axis = as_axis(axis, tensor.ndim)
    size = tensor.shape[axis]
    codes = labels.to_numpy() if isinstance(labels, Tensor) else np.asarray(labels)
    if codes.shape != (size,):
        raise ValueError(f"labels has shape {codes.shape}, but axis {axis} has size {size}")
    if codes.size and codes.dtype.kind not in "biu":
        raise TypeError(
            f"labels must hold integers, not {codes.dtype}; "
            "np.unique(labels, return_inverse=True) makes some"
        )
    if (min_label := codes.min(initial=0)) < 0:
        raise ValueError(f"labels holds {min_label}, but labels count from 0")
    count = MAX_EXTENT if groups is None else integer(groups, "groups", 0)
    codes = check_range(codes.view(np.uint8) if codes.dtype == bool else codes, count, "labels")
    count = int(codes.max(initial=-1)) + 1 if groups is None else count
    wide = wide_dtype(tensor.dtype)
    indicator = from_coo((codes, np.arange(size)), 1, (count, size), dtype=wide)
    if axis == tensor.ndim - 1:
        total = matmul(tensor, indicator.T, dtype=wide)
    else:
        total = moveaxis(matmul(indicator, moveaxis(tensor, axis, -2), dtype=wide), -2, axis)
    return total.astype(tensor.dtype) if wide.kind in "fc" else total
