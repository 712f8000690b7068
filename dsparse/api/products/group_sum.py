"""Sums of labelled slices, as a product with an indicator matrix."""

from contextlib import suppress
from typing import Any

import numpy as np

from dsparse.api.arrays.transpose import moveaxis
from dsparse.api.products.matmul import matmul
from dsparse.api.sources.asarray import as_node
from dsparse.api.sources.coordinates import from_coo
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_axis, integer
from dsparse.interop.convert import as_numbers, is_a
from dsparse.interop.labels import (
    MISSING,
    Factors,
    LabelIndex,
    are_missing,
    factorize,
    label_array,
    sorted_labels,
)
from dsparse_blocks.arrays.reducers import wide_dtype
from dsparse_blocks.core.build import check_range
from dsparse_blocks.core.dtypes import MAX_EXTENT, Array


def group_sum(
    a: Any, labels: Any, axis: int = 0, *, groups: int | None = None, skip: Any = None
) -> Tensor:
    """Return a lazy tensor whose slice g along `axis` sums the slices of `a` that are labelled g.

    labels: one for each slice. Integers are the groups' positions. Others, such as strings, take
        theirs in sorted order, or in the order of a pandas categorical's categories.
    groups: the result's length along `axis`; by default the largest position plus one.
    skip: a label whose slices are left out. -1 and NaN also stand for a missing label.

    >>> ds.group_sum([[1, 0], [0, 2], [3, 0]], [1, 0, 1], axis=0).to_numpy()
    array([[0, 2],
           [4, 0]])
    >>> ds.group_sum([1, 2, 4, 8], ["t", "b", "?", "t"], skip="?").to_numpy()
    array([2, 9])
    """
    tensor = Tensor(as_node(a))
    axis = as_axis(axis, tensor.ndim)
    size = tensor.shape[axis]
    labels = labels.to_numpy() if isinstance(labels, Tensor) else labels
    if isinstance(labels, list | tuple):
        with suppress(TypeError):  # unless they are names
            labels = as_numbers(labels, "labels")
    if (shape := _shape_of(labels)) != (size,):
        raise ValueError(f"labels has shape {shape}, but axis {axis} has size {size}")
    is_kept, codes, count = _positions(labels, skip)
    if (min_label := codes.min(initial=0)) < 0:
        raise ValueError(
            f"labels holds {min_label}, but labels count from 0; skip={min_label} leaves out "
            "those slices"
        )
    if groups is not None and integer(groups, "groups", 0) < count:
        raise ValueError(f"groups={groups} is too few for the {count} groups that labels names")
    limit, slices = MAX_EXTENT if groups is None else groups, np.flatnonzero(is_kept)
    codes = check_range(codes, limit, "labels")[slices] if len(slices) else slices
    count = max(count, int(codes.max(initial=-1)) + 1) if groups is None else groups
    wide = wide_dtype(tensor.dtype)
    indicator = from_coo((codes, slices), 1, (count, size), dtype=wide)
    if axis == tensor.ndim - 1:
        total = matmul(tensor, indicator.T, dtype=wide)
    else:
        total = moveaxis(matmul(indicator, moveaxis(tensor, axis, -2), dtype=wide), -2, axis)
    return total.astype(tensor.dtype) if wide.kind in "fc" else total


def _shape_of(labels: Any) -> tuple[int, ...]:
    return tuple(labels.shape) if hasattr(labels, "shape") else label_array(labels).shape


def _positions(labels: Any, skip: Any) -> tuple[Array, Array, int]:
    """Whether each slice is kept, its group (else 0), and how many groups have a name."""
    if getattr(skip, "ndim", hasattr(skip, "__len__") and not isinstance(skip, str | bytes)):
        raise TypeError(f"skip must be one label, not {skip!r}")
    skipped = label_array([] if skip is None else [skip])
    if type(labels) is np.ndarray and labels.dtype.kind in "iu":
        is_missing, codes, count = np.zeros(len(labels), bool), labels, 0
        is_skipped = np.isin(labels, skipped)
    else:
        factors, has_order = _factors(labels)
        is_wanted = LabelIndex(skipped).find(factors.labels) == MISSING
        ids, count = _group_ids(factors.labels, is_wanted, has_order)
        is_missing, codes = factors.codes == MISSING, factors.recoded(ids)
        is_skipped = factors.recoded(is_wanted) == 0
    if is_missing.any() and not (are_missing(skipped).any() or skipped.tolist() == [MISSING]):
        raise ValueError(
            f"labels has a null at position {is_missing.argmax()}; skip=-1 leaves out such slices"
        )
    is_kept = ~(is_missing | is_skipped)
    return is_kept, np.where(is_kept, codes, 0), count


def _factors(labels: Any) -> tuple[Factors, bool]:
    """The labels' factors, and whether those are in the order of their groups already."""
    if is_a(getattr(labels, "dtype", None), "pandas", "CategoricalDtype"):
        categorical = getattr(labels, "array", labels)
        return Factors(categorical.codes, label_array(categorical.categories)), True
    return factorize(labels), False


def _group_ids(names: Array, is_kept: Array, has_order: bool) -> tuple[Array, int]:
    """The group of each distinct label, and the number of groups unless the labels are integers."""
    if names.dtype.kind in "biu":
        return names.astype(np.int64), 0
    if names.dtype.kind == "f" and len(names) and not has_order:
        raise TypeError(
            f"labels must hold integers or names, not {names.dtype}; "
            "pandas.Categorical(labels) makes names of them, and keeps a NaN missing"
        )
    ordered = names[is_kept] if has_order else sorted_labels([names[is_kept]], "the slices")
    return LabelIndex(ordered).find(names), len(ordered)
