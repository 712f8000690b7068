"""Tensors from coordinates."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_duplicates, as_shape, merged_dtype
from dsparse.common.fill_values import FillValue, as_fill, as_fill_value, dtype_with_fill
from dsparse.interop.convert import as_numbers
from dsparse.interop.coordinates import FromLazyCoo, check_in_range, check_lengths, checked_entries
from dsparse.interop.from_dask import is_dask_array
from dsparse.nodes.sources.resident import in_memory_node
from dsparse.plan.chunks import Chunks, parse_chunks
from dsparse_blocks.core import build
from dsparse_blocks.core.dtypes import Shape, value_dtype


def from_coo(
    coords: Any,
    values: Any,
    shape: int | Sequence[int],
    *,
    duplicates: Literal["sum", "min", "max", "mean", "error"] = "sum",
    fill_value: FillValue = 0,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
) -> Tensor:
    """Return a tensor of `shape` with `values` at `coords`: lazy if either is a `dask.array`.

    coords, values: (ndim, n) or an array for each axis, in any order; n values or a scalar.
    duplicates: "sum", "min", "max", "mean" or "error". An integer sum that overflows raises, and
        means of integers are float64.
    fill_value: the value of all other cells, which is not stored and joins no duplicates.
    dtype, chunks: as in `asarray`.

    >>> ds.from_coo([[0, 1, 0], [2, 0, 2]], [1, 5, 1], shape=(2, 3)).to_numpy()
    array([[0, 0, 2],
           [5, 0, 0]])
    >>> ds.from_coo([[0, 2]], [0, 7], shape=4, fill_value=np.inf).to_numpy()
    array([ 0., inf,  7., inf])
    """
    sizes = as_shape(shape)
    chunking, target = parse_chunks(chunks, sizes), None if dtype is None else value_dtype(dtype)
    axes = _coordinate_arrays(coords, len(sizes), sizes)
    values = values if is_dask_array(values) else as_numbers(values, "values", target)
    out_dtype = merged_dtype(duplicates, value_dtype(values.dtype), target)
    out_dtype = dtype_with_fill(out_dtype, target, fill_value := as_fill_value(fill_value))
    fill = as_fill(fill_value, out_dtype, sizes)
    check_lengths(axes, values)
    as_duplicates(duplicates, out_dtype)
    if any(map(is_dask_array, (*axes, values))):
        return Tensor(FromLazyCoo(axes, values, out_dtype, duplicates, chunking, fill))
    count = np.shape(coords)[-1] if not axes and np.ndim(coords) == 2 else 1
    numbers = values if axes else np.broadcast_to(values, count)
    checked, numbers = checked_entries(sizes, out_dtype, numbers, *axes)
    block = build.from_entries(checked, numbers, sizes, duplicates, fill)
    return Tensor(in_memory_node(build.copy_shared(block, [*axes, values]), chunking))


def from_sites(
    coords: Any,
    features: Any,
    shape: Sequence[int],
    *,
    fill_value: FillValue = 0,
    dtype: DTypeLike | None = None,
    chunks: Chunks = "auto",
) -> Tensor:
    """Return an in-memory tensor of `shape` with a row along its last axis at each site.

    coords, features: the sites, (ndim - 1, n), and their rows, (n, shape[-1]). Duplicates add.
    fill_value: the value of every cell of all other sites.
    dtype, chunks: as in `asarray`.

    >>> ds.from_sites([[2]], [[1.0, 2.0]], shape=(3, 2)).to_numpy()
    array([[0., 0.],
           [0., 0.],
           [1., 2.]])
    """
    sizes = as_shape(shape)
    if not sizes:
        raise ValueError("shape=() has no last axis for the features")
    chunking, target = parse_chunks(chunks, sizes), None if dtype is None else value_dtype(dtype)
    axes = [np.asarray(axis) for axis in _coordinate_arrays(coords, len(sizes) - 1, sizes)]
    rows = as_numbers(features, "features", target)
    expected = (*(axes[0].shape if axes else rows.shape[:1]), sizes[-1])
    if rows.shape != expected and (rows.size or math.prod(expected)):
        raise ValueError(
            f"features has shape {rows.shape}, but coords and shape {sizes} need {expected}"
        )
    out_dtype = value_dtype(rows.dtype) if target is None else target
    out_dtype = dtype_with_fill(out_dtype, target, fill_value := as_fill_value(fill_value))
    numbers, fill = rows.astype(out_dtype, copy=False), as_fill(fill_value, out_dtype, sizes)
    block = build.from_rows(check_in_range(axes, sizes), numbers, sizes, fill=fill)
    return Tensor(in_memory_node(build.copy_shared(block, [*axes, rows]), chunking))


def _coordinate_arrays(coords: Any, count: int, shape: Shape) -> list[Any]:
    """An integer array, NumPy's or Dask's, for each of `count` axes."""
    if not isinstance(coords, tuple | list):
        coords = coords if is_dask_array(coords) else as_numbers(coords, "coords")
        if coords.ndim != 2 or coords.shape[0] != count:
            raise ValueError(
                f"coords has shape {coords.shape}, but shape {shape} needs ({count}, n)"
            )
    elif len(coords) != count:
        raise ValueError(f"coords has {len(coords)} arrays, but shape {shape} needs {count}")
    axes = []
    for number in range(count):
        axis, name = coords[number], f"coords[{number}]"
        axis = axis if is_dask_array(axis) else as_numbers(axis, name)
        if axis.ndim != 1:
            raise ValueError(f"{name} must have one axis, but has shape {axis.shape}")
        if axis.dtype.kind not in "iu" and axis.size:
            raise TypeError(f"{name} must hold integers, not {axis.dtype}")
        axes.append(axis)
    check_lengths(axes, np.zeros(()))
    return axes
