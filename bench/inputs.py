"""Generated matrices and images."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Array = NDArray[Any]


def _csr(rng: np.random.Generator, rows: Array, columns: Array, shape: tuple[int, int]) -> Any:
    coords = (rows.astype(np.int32), columns.astype(np.int32))
    return sp.csr_array((1 - rng.random(len(rows)), coords), shape)


def uniform(rows: int, columns: int, per_row: int, seed: int = 0) -> Any:
    rng = np.random.default_rng(seed)
    chosen = rng.integers(0, columns, rows * per_row)
    return _csr(rng, np.repeat(np.arange(rows), per_row), chosen, (rows, columns))


def rmat(scale: int, per_row: int = 8, seed: int = 0) -> Any:
    """A power-law graph with the Graph 500 probabilities, its heavy rows first."""
    rng, edges = np.random.default_rng(seed), per_row << scale
    rows, columns = np.zeros((2, edges), np.int64)
    for _ in range(scale):
        quadrant = rng.choice(4, edges, p=[0.57, 0.19, 0.19, 0.05])
        rows, columns = 2 * rows + quadrant // 2, 2 * columns + quadrant % 2
    return _csr(rng, rows, columns, (1 << scale,) * 2)


def stencil(side: int, seed: int = 0) -> Any:
    """The 27-point stencil on a cube."""
    line = sp.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    pattern = sp.kron(sp.kron(line, line, "coo"), line, "coo")
    return _csr(np.random.default_rng(seed), pattern.row, pattern.col, pattern.shape)


def scattered_sites(shape: tuple[int, ...], count: int, seed: int = 0) -> Array:
    """(ndim, n) distinct coordinates in C order."""
    rng = np.random.default_rng(seed)
    return np.unique(np.array([rng.integers(0, size, count) for size in shape]), axis=1)
