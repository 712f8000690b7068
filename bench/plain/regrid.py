"""Regridding with SciPy: a time step at a time, so that it stays in cache."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

GRID = 96, 144


def overlaps(old: int, new: int) -> Any:
    edges = np.union1d(np.arange(old + 1) * new, np.arange(new + 1) * old)
    return sp.csr_matrix((np.diff(edges).astype("f4"), (edges[:-1] // old, edges[:-1] // new)))


def main(file: Path, into: Path) -> None:
    steps, rows, columns = (mapped := np.load(file, mmap_mode="r")).shape
    weights = sp.kron(overlaps(rows, GRID[0]), overlaps(columns, GRID[1]), "csr")
    regridded = np.empty((steps, *GRID), "f4")
    with file.open("rb") as stream, np.errstate(invalid="ignore"):
        stream.seek(mapped.offset)
        for step in regridded:
            values = np.fromfile(stream, mapped.dtype, rows * columns)
            is_known = ~np.isnan(values)
            step.flat = (weights @ np.where(is_known, values, 0)) / (weights @ is_known)
    np.save(into / "regridded.npy", regridded)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
