"""Generated matrices and images."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp
from numpy.typing import NDArray

from generated import names as names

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


def banded(side: int, per_row: int, reach: int, seed: int = 0) -> Any:
    rng = np.random.default_rng(seed)
    rows = np.repeat(np.arange(side), per_row)
    columns = (rows + rng.integers(-reach, reach + 1, len(rows))).clip(0, side - 1)
    return _csr(rng, rows, columns, (side, side))


def block_diagonal(side: int, per_row: int, blocks: int, seed: int = 0) -> Any:
    rng, size = np.random.default_rng(seed), side // blocks
    rows = np.repeat(np.arange(side), per_row)
    return _csr(rng, rows, rows // size * size + rng.integers(0, size, len(rows)), (side, side))


def dense(*shape: int, dtype: str = "f8") -> Array:
    return (1 - np.random.default_rng(0).random(shape)).astype(dtype)


def tf_idf(texts: list[str]) -> Any:
    """Unit rows of weighted 3-gram counts, in float32."""
    ids: dict[str, int] = {}
    grams = [[ids.setdefault(t[p : p + 3], len(ids)) for p in range(len(t) - 2)] for t in texts]
    rows = np.repeat(np.arange(len(texts), dtype=np.int32), [*map(len, grams)])
    counts = sp.csr_array((np.ones(len(rows)), (rows, np.concatenate(grams).astype(np.int32))))
    weighted = counts * np.log(len(texts) / np.bincount(counts.indices))
    return sp.csr_array(weighted / np.sqrt((weighted**2).sum(axis=1))[:, None], dtype="f4")


def contact_map(side: int, entries: int, seed: int = 0) -> Any:
    """Symmetric like a Hi-C map: two fifths near the diagonal, and the rest anywhere."""
    rng, half = np.random.default_rng(seed), entries // 2
    rows = rng.integers(0, side, half)
    near = (rows + rng.pareto(1, half).astype(np.int64).clip(max=side)) % side
    upper = _csr(
        rng, rows, np.where(rng.random(half) < 0.6, rng.integers(0, side, half), near), (side, side)
    )
    return upper + upper.T


def public(name: str) -> Any:
    """A matrix or an edge list from the folder that DSPARSE_DATA names, in float64."""
    (path,) = Path(os.environ["DSPARSE_DATA"], "matrices").glob(f"{name}.*")
    if path.name.endswith(".mtx.gz"):
        return sp.csr_array(scipy.io.mmread(path), dtype=float)
    edges = np.loadtxt(path, np.int32).T
    return sp.csr_array((np.ones(edges.shape[1]), tuple(edges)))


def with_lengths(graph: Any) -> Any:
    """The same edges with random lengths, which are equal both ways."""
    rng, ends = np.random.default_rng(0), sp.coo_array(graph).coords
    phases = rng.random(graph.shape[0])
    lengths = 0.01 + (phases[ends[0]] + phases[ends[1]]) * 1000 % 1
    return sp.csr_array((lengths, graph.indices, graph.indptr), graph.shape)
