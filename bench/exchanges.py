"""The jobs whose entries cross between stripes, and checks of their results."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.csv

import dsparse as ds
from bench.harness import expect

_CHUNK_ENTRIES = 1 << 16  # of the Dask arrays of coordinates
_CHECKED_ROWS = 200


class Inputs:
    """A square SciPy matrix, saved in `folder` as a store, and as lists in random order."""

    def __init__(self, matrix: Any, folder: Path) -> None:
        rng, listed = np.random.default_rng(0), matrix.tocoo()
        self.matrix, self.folder = matrix, folder
        self.permutation, order = rng.permutation(matrix.shape[0]), rng.permutation(matrix.nnz)
        ds.asarray(matrix).write(folder / "a.dsparse")
        columns = {"source": listed.row, "target": listed.col, "weight": listed.data}
        columns = {name: column[order] for name, column in columns.items()}
        pyarrow.csv.write_csv(pa.table(columns), folder / "edges.csv")
        for name, column in columns.items():
            column.tofile(folder / name)
        self.dtypes = {name: column.dtype for name, column in columns.items()}

    def stored(self) -> ds.Tensor:
        return ds.read(self.folder / "a.dsparse")

    def lazy_column(self, name: str) -> Any:
        chunks = da.core.normalize_chunks(_CHUNK_ENTRIES, (self.matrix.nnz,))
        meta = np.zeros(0, self.dtypes[name])
        return da.map_blocks(
            _read_chunk, self.folder / name, chunks=chunks, meta=meta, dtype=meta.dtype
        )


def _read_chunk(path: Path, block_info: Any) -> Any:
    ((start, stop),), dtype = block_info[None]["array-location"], block_info[None]["dtype"]
    return np.fromfile(path, dtype, stop - start, offset=start * dtype.itemsize)


def _from_coo(inputs: Inputs) -> ds.Tensor:
    rows, columns, weights = map(inputs.lazy_column, inputs.dtypes)
    return ds.from_coo((rows, columns), weights, inputs.matrix.shape)


class Exchange(NamedTuple):
    make: Callable[[Inputs], ds.Tensor]
    rows: Callable[[Inputs, Any], Any] = lambda x, picks: x.matrix[picks]  # of the result, by SciPy
    work: Callable[[Any], float] = lambda matrix: matrix.nnz

    def check(self, inputs: Inputs, result: ds.Tensor) -> None:
        """Compares the first rows, which are R-MAT's hubs, and a sample of the others."""
        sampled = np.random.default_rng(1).integers(0, len(result), _CHECKED_ROWS)
        picks = np.unique([0, 1, *sampled])
        actual, expected = result[picks].to_scipy(), self.rows(inputs, picks)
        is_right = actual.nnz == expected.nnz and abs(actual - expected).max() < 1e-9
        expect(is_right, "a result's rows differ from SciPy's")


def multiplications(matrix: Any) -> float:
    return float(np.diff(matrix.indptr)[matrix.indices].sum(dtype=float))


EXCHANGES = {
    "A @ A": Exchange(
        lambda x: (a := x.stored()) @ a, lambda x, at: x.matrix[at] @ x.matrix, multiplications
    ),
    "A + A.T": Exchange(
        lambda x: (a := x.stored()) + a.T, lambda x, at: x.matrix[at] + x.matrix[:, at].T
    ),
    "A[permutation]": Exchange(
        lambda x: x.stored()[x.permutation], lambda x, at: x.matrix[x.permutation[at]]
    ),
    "rows to columns": Exchange(lambda x: x.stored().rechunk((-1, "auto"))),
    "from_coo": Exchange(_from_coo),
    "edge list": Exchange(lambda x: ds.read(x.folder / "edges.csv", shape=x.matrix.shape)),
}
