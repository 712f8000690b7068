"""PCA with SciPy: in place where it can be, and centred inside ARPACK's operator."""

import sys
from pathlib import Path

import h5py
import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator, svds


def main(file: Path, into: Path) -> None:
    with h5py.File(file) as stored:
        data, indices, indptr = (stored["X"][name][:] for name in ("data", "indices", "indptr"))
        # csr_matrix narrows the indices where they fit, which csr_array does not.
        x = sp.csr_matrix((data, indices, indptr), stored["X"].attrs["shape"])
    del data, indices
    cells = np.flatnonzero(np.diff(x.indptr) >= 200)
    x = x[cells]
    genes = np.flatnonzero(x.getnnz(axis=0) >= 3)
    x = x[:, genes]
    x.data *= np.repeat(10_000 / (x @ np.ones(len(genes), x.dtype)), np.diff(x.indptr))
    np.log1p(x.data, out=x.data)

    sums, squares = np.zeros((2, len(genes)))
    for first in range(0, x.nnz, 1 << 20):  # in float64, with no float64 copy of the whole
        values, columns = (array[first : first + (1 << 20)] for array in (x.data, x.indices))
        sums += np.bincount(columns, values, len(genes))
        squares += np.bincount(columns, values**2, len(genes))
    means = sums / len(cells)
    variable = np.sort(np.argsort(means - squares / sums, kind="stable")[:2000])
    x = x[:, variable].astype(float)

    mean_rows = aslinearoperator(np.ones((len(cells), 1))) @ aslinearoperator(means[None, variable])
    u, s, vt = svds(aslinearoperator(x) - mean_rows, 50, tol=1e-4, rng=0)  # ARPACK gets tol**2
    scores = (u * s)[:, ::-1]
    np.savez(
        into / "pca.npz", cells=cells, genes=genes[variable], scores=scores, components=vt[::-1]
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
