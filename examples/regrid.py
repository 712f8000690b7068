"""A dense (time, y, x) dask.array moved to another grid by sparse weights, skipping NaN.

Writes regridded.npy. Each cell is the mean of the known values that it overlaps, or NaN if none is.
"""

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


def regrid(field: Any, grid: list[int]) -> ds.Tensor:
    steps, rows, columns = field.shape
    weights = ds.kron(overlaps(rows, grid[0]), overlaps(columns, grid[1]))
    weights = weights.astype(np.result_type(field.dtype, "float32")).persist()

    values = ds.asarray(field).reshape(steps, rows * columns)
    is_known = ~ds.isnan(values)
    totals, areas = ds.where(is_known, values, 0) @ weights, is_known @ weights
    return (totals / ds.where(areas > 0, areas, np.nan)).reshape(steps, *grid)


def main(words: list[str] | None = None) -> None:
    parser = command.options(__doc__, "a (time, y, x) .zarr or .npy array", 365, "time steps")
    parser.add_argument(
        "--grid", type=command.positive, nargs=2, default=[96, 144], help="rows, columns (96 144)"
    )
    with command.running(parser, words) as args:
        field = read_field(args.file) if args.file else generated.field(args.size)
        if field.ndim != 3:
            raise SystemExit(f"The field must be (time, y, x), but has shape {field.shape}.")
        regridded = regrid(field, args.grid)
        regridded.write(args.into / "regridded.npy", overwrite=True)
    print(f"Regridded {field.shape} to {regridded.shape}")


if __name__ == "__main__":
    main()
