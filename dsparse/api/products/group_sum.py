"""Sums of labelled slices, as a product with a matrix of ones."""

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
    """Slice g along `axis` of the result is the sum of the slices of `a` that are labelled g.

    `labels` are integers from 0, one for each slice. There are `groups` results, by default one
    more than the largest label.

    >>> import dsparse as ds
    >>> ds.group_sum([[1, 0], [0, 2], [3, 0]], [1, 0, 1], axis=0).to_numpy()
    array([[0, 2],
           [4, 0]])
    """
    tensor = Tensor(as_node(a))
    own = as_axis(axis, tensor.ndim)
    codes = labels.to_numpy() if isinstance(labels, Tensor) else np.asarray(labels)
    if codes.shape != (tensor.shape[own],):
        raise ValueError(
            f"labels has shape {codes.shape}, but axis {own} has size {tensor.shape[own]}"
        )
    if codes.size and codes.dtype.kind not in "biu":
        raise TypeError(
            f"labels must hold integers, not {codes.dtype}; "
            "np.unique(labels, return_inverse=True) makes some"
        )
    if (least := codes.min(initial=0)) < 0:
        raise ValueError(f"labels holds {least}, but labels count from 0")
    count = MAX_EXTENT if groups is None else integer(groups, "groups", 0)
    codes = check_range(codes.view(np.uint8) if codes.dtype == bool else codes, count, "labels")
    count = int(codes.max(initial=-1)) + 1 if groups is None else count
    wide = wide_dtype(tensor.dtype)
    ones = from_coo((codes, np.arange(len(codes))), 1, (count, len(codes)), dtype=wide)
    if own == tensor.ndim - 1:
        total = matmul(tensor, ones.T, dtype=wide)
    else:
        total = moveaxis(matmul(ones, moveaxis(tensor, own, -2), dtype=wide), -2, own)
    return total.astype(tensor.dtype) if wide.kind in "fc" else total
