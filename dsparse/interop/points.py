"""Points in space: the voxels that they lie in, and the node that voxelizes Dask arrays of them."""

from typing import Any, NamedTuple

import numpy as np

from dsparse.interop.coordinates import FromLazyCoo
from dsparse.model.part import Part, new_task
from dsparse.plan.chunks import Chunking
from dsparse_blocks.core.build import Duplicates
from dsparse_blocks.core.dtypes import Array, DType, Shape, index_dtype


class VoxelGrid(NamedTuple):
    """Each field has an item for each axis."""

    lows: tuple[float, ...]
    highs: tuple[float, ...]
    cells: tuple[float, ...]
    sizes: Shape


def sites_of(
    grid: VoxelGrid, dtype: DType, points: Array, features: Array | None = None
) -> tuple[list[Array], Array]:
    """The (image, *voxel) coordinates of the points inside `grid`, and their features or ones."""
    if features is not None and len(features) != len(points):
        raise ValueError(f"{len(points)} points came with {len(features)} rows of features")
    # In float32 the subtraction and division would round some points into the next voxel.
    columns = [points[:, axis].astype(np.float64) for axis in range(len(grid.sizes))]
    is_inside = np.ones(len(points), bool)
    for column, low, high in zip(columns, grid.lows, grid.highs, strict=True):
        is_inside &= (column >= low) & (column < high)
    count = int(np.count_nonzero(is_inside))
    coords = [np.zeros(count, index_dtype(1))]
    for column, low, cell, size in zip(columns, grid.lows, grid.cells, grid.sizes, strict=True):
        # Rounding can take a point just below the high bound one voxel too far.
        voxels = np.minimum((column[is_inside] - low) / cell, size - 1)
        coords.append(voxels.astype(index_dtype(size)))
    rows = np.ones((count, 1), dtype) if features is None else features[is_inside]
    return coords, rows.astype(dtype, copy=False)


def _entries_of(grid: VoxelGrid, dtype: DType, *arrays: Any) -> list[Array]:
    """The values, and then the coordinates on each axis, of a chunk of points and features."""
    coords, rows = sites_of(grid, dtype, *map(np.asarray, arrays))
    count, channels = rows.shape
    channel_ids = np.tile(np.arange(channels, dtype=index_dtype(channels)), count)
    return [rows.ravel(), *(axis.repeat(channels) for axis in coords), channel_ids]


class FromLazyPoints(FromLazyCoo):
    """`arrays` are the points and any features, as Dask matrices with the same stripes of rows."""

    op = "voxelize"

    def __init__(
        self,
        arrays: list[Any],
        voxels: VoxelGrid,
        dtype: DType,
        duplicates: Duplicates,
        chunking: Chunking,
    ) -> None:
        super().__init__([], np.zeros((), dtype), dtype, duplicates, chunking)
        self.arrays, self.voxels = arrays, voxels

    def chunk_parts(self) -> tuple[list[int], list[list[Part]]]:
        lengths, chunks = super().chunk_parts()
        tasks = (new_task(self.op, _entries_of, self.voxels, self.dtype, *x) for x in chunks)
        return [length * self.shape[-1] for length in lengths], [*map(self._fields_of, tasks)]
