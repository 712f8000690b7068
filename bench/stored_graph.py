"""PageRank and components of a store that is three times the memory of two 800 MB workers.

SciPy checks both, a stripe at a time. Needs 5 GB of disk in the temporary folder.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

import dsparse as ds
from bench.harness import expect, print_table
from bench.inputs import Array
from bench.memory import peak_resident_bytes
from bench.out_of_core import small_workers, stored_size
from dsparse_blocks.core.memory import format_bytes

_NODES, _DEGREE, _PARTS, _ISOLATED = 4_000_000, 101, 4, 100
_STRIPE = 200_000


def _graph() -> ds.Tensor:
    """Components whose nodes interleave, and nodes with no edge."""
    side = _NODES // _PARTS
    part = ds.random((side, side), _DEGREE / side, seed=0, chunks="2 MB")
    return ds.pad(ds.kron(part, ds.eye(_PARTS)), (0, _ISOLATED))


def _stripes(a: ds.Tensor) -> Iterator[tuple[slice, Any]]:
    for first in range(0, len(a), _STRIPE):
        rows = slice(first, first + _STRIPE)
        yield rows, a[rows].to_scipy()


def _check_ranks(a: ds.Tensor, ranks: Array) -> None:
    """One more step must leave them as they are."""
    passed = np.zeros(len(a))
    for rows, stripe in _stripes(a):
        passed += (0.85 * ranks[rows] / np.maximum(stripe.sum(axis=1), 1e-300)) @ stripe
    passed += (1 - passed.sum()) / len(a)
    expect(np.abs(passed - ranks).sum() < 1e-10, "the ranks are wrong")


def _check_components(a: ds.Tensor, labels: Array) -> None:
    expected = np.arange(len(a))
    for rows, stripe in _stripes(a):
        starts, ends = np.repeat(expected[rows], np.diff(stripe.indptr)), expected[stripe.indices]
        joins = starts != ends
        merged = sp.coo_array((joins[joins], (starts[joins], ends[joins])), a.shape)
        expected = connected_components(merged)[1][expected]
    expect(np.array_equal(labels, expected), "the components are wrong")


def _rows(path: Path) -> Iterator[list[object]]:
    _graph().write(path)
    jobs = (ds.graph.pagerank, _check_ranks), (ds.graph.connected_components, _check_components)
    for algorithm, check in jobs:
        with small_workers() as client:
            start = time.perf_counter()
            result = algorithm(ds.read(path))
            seconds, peaks = time.perf_counter() - start, client.run(peak_resident_bytes)
        check(ds.read(path), result)
        peak = format_bytes(max(peaks.values()))
        yield [algorithm.__name__, stored_size(path), f"{seconds:.0f} s", peak]


def run(rounds: int) -> None:
    title = f"A stored graph of {_NODES:,} nodes on two workers of 800 MB, none restarted"
    with tempfile.TemporaryDirectory() as folder:
        columns = ["algorithm", "store", "time", "worker's peak"]
        print_table(title, columns, _rows(Path(folder, "graph.dsparse")))
