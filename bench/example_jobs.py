"""For each script in examples/: how large it runs, its input, and what makes two answers agree."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import generated
from bench.harness import expect
from bench.inputs import Array


class Job(NamedTuple):
    base_size: int  # in `unit`s; a job of this size takes about ten seconds on two cores
    unit: str
    file: str
    save: Callable[[int, Path], object]
    check: Callable[[Path, Path], None]  # raises if the results in two folders disagree
    growth: int = 1  # the work grows as size ** growth

    def size(self, scale: float) -> int:
        return int(float(f"{self.base_size * scale ** (1 / self.growth):.3g}"))


def _close(actual: Array, expected: Array, tolerance: float, what: str) -> None:
    """Raises unless they agree to `tolerance` times the largest value, NaNs included."""
    expect(actual.shape == expected.shape, f"the {what} differ in shape")
    gap = tolerance * np.nanmax(np.abs(expected))
    expect(np.allclose(actual, expected, rtol=0, atol=gap, equal_nan=True), f"the {what} differ")


def _check_pca(*folders: Path) -> None:
    one, other = (dict(np.load(folder / "pca.npz")) for folder in folders)
    for name in ("cells", "genes"):
        expect(np.array_equal(one[name], other[name]), f"the {name} differ")
    sizes = [np.linalg.norm(pca["scores"].astype(float), axis=0) for pca in (one, other)]
    _close(sizes[0], sizes[1], 1e-5, "singular values")
    # Twelve kinds of cell give eleven components. The rest are noise, too close to tell apart.
    signs = np.sign((one["components"] * other["components"]).sum(axis=1))
    _close((one["scores"] * signs)[:, :11], other["scores"][:, :11], 1e-3, "scores")


def _check_matches(*folders: Path) -> None:
    """Rounding may swap ties and cross the threshold, so each name's sorted scores are compared."""
    tables = [pyarrow.parquet.read_table(folder / "matches.parquet") for folder in folders]
    count, best = 1 + max(table["name"].to_numpy().max() for table in tables), []
    for table in tables:
        ranked = table.sort_by([("name", "ascending"), ("similarity", "descending")])
        name, match, similarity = (column.to_numpy() for column in ranked)
        expect((name != match).all(), "a name matches itself")
        best.append(np.full((count, 10), 0.5))
        best[-1][name, np.arange(len(name)) - np.searchsorted(name, name)] = similarity
    _close(best[0], best[1], 1e-5, "similarities")


def _check_fields(*folders: Path) -> None:
    one, other = (np.load(folder / "regridded.npy", mmap_mode="r") for folder in folders)
    for first in range(0, max(len(one), len(other)), 1000):
        _close(one[first : first + 1000], other[first : first + 1000], 1e-5, "fields")


def _check_graphs(*folders: Path) -> None:
    one, other = (np.load(folder / "graph.npz") for folder in folders)
    _close(one["ranks"], other["ranks"], 1e-7, "ranks")
    for name in ("triangles", "clusters"):
        expect(np.array_equal(one[name], other[name]), f"the {name} differ")


def _check_loops(*folders: Path) -> None:
    one, other = (np.loadtxt(folder / "loops.csv", delimiter=",", skiprows=1) for folder in folders)
    expect(np.array_equal(one[:, :2], other[:, :2]), "the loops differ")
    _close(one[:, 2], other[:, 2], 1e-8, "correlations")


def _check_features(*folders: Path) -> None:
    one, other = (np.load(folder / "features.npz") for folder in folders)
    for name in ("ordinary", "submanifold"):
        _close(one[name], other[name], 1e-4, f"{name} features")


def _save_counts(cells: int, path: Path) -> None:
    generated.counts(cells).write(path)


def _save_names(count: int, path: Path) -> None:
    pyarrow.csv.write_csv(pa.table({"name": generated.names(count)}), path)


def _save_field(steps: int, path: Path) -> None:
    field = generated.field(steps)
    field.store(np.lib.format.open_memmap(path, "w+", field.dtype, field.shape))


def _save_edges(nodes: int, path: Path) -> None:
    generated.edges(nodes).write(path, columns=["source", "target"], values=False)


def _save_contacts(bins: int, path: Path) -> None:
    generated.contacts(bins).write(path, compressed=False)


def _save_events(frames: int, path: Path) -> None:
    np.savez(path, allow_pickle=False, **generated.events(frames))
    np.savez(path.with_name("weights.npz"), allow_pickle=False, **generated.layers())


JOBS = {
    "single_cell": Job(90_000, "cells", "counts.h5ad", _save_counts, _check_pca),
    "names": Job(110_000, "names", "names.csv", _save_names, _check_matches, growth=2),
    # Shorter than ten seconds, since at scale 10 the input would otherwise be a 70 GB file.
    "regrid": Job(1500, "steps", "field.npy", _save_field, _check_fields),
    "graphs": Job(200_000, "nodes", "edges.csv", _save_edges, _check_graphs),
    "hic": Job(360_000, "bins", "contacts.npz", _save_contacts, _check_loops),
    "events": Job(2400, "frames", "events.npz", _save_events, _check_features),
}
