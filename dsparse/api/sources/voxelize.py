"""A tensor from a point cloud."""

import math
from typing import Any, Literal

import numpy as np

from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_duplicates, merged_dtype, within_limits
from dsparse.interop.convert import as_numbers
from dsparse.interop.from_dask import is_dask_array
from dsparse.interop.points import FromLazyPoints, VoxelGrid, sites_of
from dsparse.nodes.sources.resident import in_memory_node
from dsparse.plan.chunks import parse_chunks
from dsparse_blocks.core import build
from dsparse_blocks.core.dtypes import INT64, Array, value_dtype

_MAX_VOXELS = 2**53  # along an axis; float64 cannot tell more apart


def voxelize(
    points: Any,
    cell: Any,
    bounds: Any,
    features: Any = None,
    *,
    duplicates: Literal["sum", "min", "max", "mean", "error"] = "mean",
) -> Tensor:
    """Return a (1, *grid, C) tensor of the points in each voxel: lazy if given a `dask.array`.

    points: (n, d) positions. Those outside `bounds`, or not finite, are dropped.
    cell: a voxel's side, or one for each axis. A point lies in voxel floor((point - low) / cell),
        computed in float64. The last voxel of an axis may be cut short.
    bounds: a half-open (low, high) for each axis.
    features: (n, C) or (n,) values. With none, the one channel counts the points.
    duplicates: how the features in one voxel merge, as in `from_coo`.

    >>> points = [[0.1, 0.2], [0.3, 0.4], [0.9, 0.1], [7.0, 0.0]]
    >>> ds.voxelize(points, 0.5, [(0, 1), (0, 1)], [1, 2, 5, 9])[0, ..., 0].to_numpy()
    array([[1.5, 0. ],
           [5. , 0. ]])
    """
    points = points if is_dask_array(points) else as_numbers(points, "points")
    if points.ndim != 2 or not points.shape[1] >= 1:
        raise ValueError(f"points must have shape (n, d), not {points.shape}")
    if points.dtype.kind not in "iuf":
        raise TypeError(f"points must hold real numbers, not {points.dtype}")
    grid, rule = _voxel_grid(cell, bounds, points.shape), as_duplicates(duplicates)
    if features is None:
        arrays, dtype, channels = [points], INT64, 1
        rule = "error" if rule == "error" else "sum"
    else:
        arrays = [points, rows := _feature_rows(features, points.shape)]
        dtype, channels = merged_dtype(rule, value_dtype(rows.dtype), None), int(rows.shape[1])
        as_duplicates(rule, dtype)
    shape = within_limits((1, *grid.sizes, channels))
    if any(map(is_dask_array, arrays)):
        chunking = parse_chunks("auto", shape)
        return Tensor(FromLazyPoints(_in_same_stripes(arrays), grid, dtype, rule, chunking))
    block = build.from_rows(*sites_of(grid, dtype, *arrays), shape, rule)
    return Tensor(in_memory_node(block, "auto"))


def _finite_numbers(value: Any, name: str) -> Array:
    numbers = as_numbers(value, name)
    if numbers.dtype.kind not in "iuf" or not np.isfinite(numbers).all():
        raise ValueError(f"{name}={value!r} must hold finite real numbers")
    return numbers


def _epsilon(numbers: Array) -> float:
    return float(np.finfo(numbers.dtype if numbers.dtype.kind == "f" else float).eps)


def _voxel_grid(cell: Any, bounds: Any, points_shape: tuple[int, int]) -> VoxelGrid:
    axes = points_shape[1]
    sides, ends = _finite_numbers(cell, "cell"), _finite_numbers(bounds, "bounds")
    if ends.shape != (axes, 2):
        raise ValueError(
            f"bounds={bounds!r} must be a (low, high) for each of {axes} axes, since points has "
            f"shape {points_shape}"
        )
    if sides.shape not in ((), (axes,)) or (sides <= 0).any():
        raise ValueError(
            f"cell={cell!r} must be one positive number, or one for each of {axes} axes"
        )
    lows, highs = (tuple(side) for side in ends.astype(float).T.tolist())
    cells, sizes = tuple(np.broadcast_to(sides, axes).astype(float).tolist()), []
    for low, high, side in zip(lows, highs, cells, strict=True):
        if low >= high:
            raise ValueError(f"bounds={bounds!r} must have each low below its high")
        if (count := (high - low) / side) > _MAX_VOXELS:
            raise ValueError(f"cell={cell!r} cuts bounds={bounds!r} into over 2**53 voxels a side")
        # 2.1 / 0.3 is 7.000000000000001, which must not make an eighth voxel.
        slack = 2 * (_epsilon(sides) * count + _epsilon(ends) * (abs(low) + abs(high)) / side)
        sizes.append(max(math.floor(count) + (count % 1 > min(slack, 0.5)), 1))
    return VoxelGrid(lows, highs, cells, tuple(sizes))


def _feature_rows(features: Any, points_shape: tuple[int, int]) -> Any:
    given = features if is_dask_array(features) else as_numbers(features, "features")
    rows = given[:, None] if given.ndim == 1 else given
    # A length that Dask does not know is NaN, which is not above zero.
    if rows.ndim != 2 or not rows.shape[1] >= 1 or abs(rows.shape[0] - points_shape[0]) > 0:
        raise ValueError(
            f"features must have a row for each point, but has shape {given.shape}, and points "
            f"has shape {points_shape}"
        )
    return rows


def _in_same_stripes(arrays: list[Any]) -> list[Any]:
    """Dask snapshots of these matrices, all cut into the same stripes of whole rows."""
    import dask.array as da

    stripes = next(array.chunks[0] for array in arrays if is_dask_array(array))
    lazy = [
        array.copy() if is_dask_array(array) else da.from_array(array.copy(), -1, name=False)
        for array in arrays
    ]
    if not any(math.isnan(array.shape[0]) for array in lazy):
        return [array.rechunk((stripes, -1)) for array in lazy]
    if len({array.numblocks[0] for array in lazy}) > 1:
        raise ValueError(
            "points and features have unknown chunk sizes and different numbers of chunks; "
            "call compute_chunk_sizes() on them first"
        )
    return [array.rechunk({1: -1}) for array in lazy]
