"""Estimated entries of products against the truth, on the matrices under DSPARSE_DATA."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp

import dsparse as ds
from bench.harness import print_table


def matrices(data: Path) -> Iterator[tuple[str, Any]]:
    for path in sorted(data.glob("matrices/*.mtx.gz")):
        yield path.name.partition(".")[0], scipy.io.mmread(path, spmatrix=False).tocsr()
    for name in ("matrices/email-Enron.txt.gz", "tables/wiki-Vote.txt.gz"):
        edges = np.loadtxt(data / name, int).T
        side = edges.max() + 1
        yield (
            Path(name).name.partition(".")[0],
            sp.csr_array((np.ones(edges.shape[1]), edges), (side, side)),
        )
    packed = np.load(data / "matrices" / "citeseer.npz")
    for key in ("adj", "attr"):
        arrays = tuple(packed[f"{key}_{name}"] for name in ("data", "indices", "indptr"))
        yield f"citeseer {key}", sp.csr_array(arrays, tuple(packed[f"{key}_shape"]))


def ratios(matrix: Any, stored: ds.Tensor | None = None) -> list[float | None]:
    """Estimate over truth for A @ A, A @ A.T and A.T @ A. The truth ignores cancellation."""
    a, pattern = ds.asarray(matrix).persist() if stored is None else stored, matrix != 0
    pairs = [(a, a, pattern, pattern), (a, a.T, pattern, pattern.T), (a.T, a, pattern.T, pattern)]
    return [
        (left @ right).explain().steps[-1].entries / (x @ y).nnz
        if x.shape[1] == y.shape[0]
        else None
        for left, right, x, y in pairs
    ]


def _cells(matrix: Any) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        ds.asarray(matrix, chunks="100 kB").write(store := Path(folder) / "a.dsparse")
        both = ratios(matrix) + ratios(matrix, ds.read(store))
    return [f"{ratio:.2f}" if ratio else "" for ratio in both]


def run(rounds: int) -> None:
    if not (folder := os.environ.get("DSPARSE_DATA")):
        print("\nEstimates are not shown: DSPARSE_DATA is not set.")
        return
    products = ("A @ A", "A @ A.T", "A.T @ A")
    columns = [f"{x}, {place}" for place in ("in memory", "store") for x in products]
    rows = ([name, *_cells(matrix)] for name, matrix in matrices(Path(folder)))
    print_table("Estimated entries / true entries", ["matrix", *columns], rows)
