"""A dense (time, y, x) dask.array moved to another grid by sparse weights, skipping NaN.

Writes regridded.npy. Each cell is the mean of the known values that it overlaps, or NaN if none is.
With --weights the mean has ESMF's weights, and the cells that they leave unmapped are NaN.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import command
import dsparse as ds
import generated


def read_field(path: str) -> Any:
    if Path(path).suffix != ".zarr":
        return ds.read(path)
    import dask.array as da  # slow to import

    return da.from_zarr(path)


def overlaps(old: int, new: int) -> ds.Tensor:
    """How much each of `old` equal cells along a line shares with each of `new`."""
    edges = np.union1d(np.arange(old + 1) * new, np.arange(new + 1) * old)
    return ds.from_coo((edges[:-1] // new, edges[:-1] // old), np.diff(edges), (old, new))


def read_esmf(
    path: str, source: Sequence[int], grid: list[int] | None
) -> tuple[ds.Tensor, list[int]]:
    """The (source cells, target cells) weights in a file of ESMF's or xESMF's, and the new grid."""
    import netCDF4  # only this needs it

    with netCDF4.Dataset(path) as file:
        file.set_auto_mask(False)
        if not {"row", "col", "S"} <= file.variables.keys():
            raise SystemExit(f"{path} is no ESMF weights file: it needs row, col and S.")
        targets, sources, weights = file["row"][:] - 1, file["col"][:] - 1, file["S"][:]
        # Sizes are in Fortran's order. xESMF leaves them out.
        old, new = (
            file[name][::-1].tolist() if name in file.variables else default
            for name, default in (("src_grid_dims", list(source)), ("dst_grid_dims", grid))
        )
    if new is None:
        raise SystemExit(f"{path} does not give the new grid's size; pass --grid.")
    if old not in (list(source), [math.prod(source)]) or (grid and grid != new):
        raise SystemExit(
            f"{path} maps a grid of {old} to {new}, not {list(source)} to {grid or new}."
        )
    # xESMF marks an unmapped cell with a NaN weight, which a zero in the field would pass over.
    is_mapped = ~np.isin(targets, targets[np.isnan(weights)])
    coords, shape = (sources[is_mapped], targets[is_mapped]), (math.prod(old), math.prod(new))
    try:
        return ds.from_coo(coords, weights[is_mapped], shape), new
    except IndexError as error:
        raise SystemExit(f"{path} does not map a grid of {old} to {new}: {error}") from None


def regrid(field: Any, weights: ds.Tensor, grid: list[int]) -> ds.Tensor:
    steps, rows, columns = field.shape
    weights = weights.astype(np.result_type(field.dtype, "float32")).persist()

    values = ds.asarray(field).reshape(steps, rows * columns)
    is_known = ~ds.isnan(values)
    totals, areas = ds.where(is_known, values, 0) @ weights, is_known @ weights
    return (totals / ds.where(areas > 0, areas, np.nan)).reshape(steps, *grid)


def main(words: list[str] | None = None) -> None:
    parser = command.options(__doc__, "a (time, y, x) .zarr or .npy array", 365, "time steps")
    parser.add_argument("--grid", type=command.positive, nargs=2, help="rows, columns (96 144)")
    parser.add_argument("--weights", metavar="FILE", help="a NetCDF file from ESMF or xESMF")
    with command.running(parser, words) as args:
        field = read_field(args.file) if args.file else generated.field(args.size)
        if field.ndim != 3:
            raise SystemExit(f"The field must be (time, y, x), but has shape {field.shape}.")
        if args.weights:
            weights, grid = read_esmf(args.weights, field.shape[1:], args.grid)
        else:
            grid = args.grid or [96, 144]
            weights = ds.kron(*map(overlaps, field.shape[1:], grid))
        regridded = regrid(field, weights, grid)
        regridded.write(args.into / "regridded.npy", overwrite=True)
    print(f"Regridded {field.shape} to {regridded.shape}")


if __name__ == "__main__":
    main()
