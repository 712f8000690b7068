"""PageRank, triangles and Markov clustering with SciPy, whose products go a stripe at a time."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.csv
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

STRIPES = 32  # few, since each product sets up arrays as long as a row


def stochastic(a: Any) -> Any:
    values = a.data / np.repeat(a.sum(axis=1), np.diff(a.indptr))
    return sp.csr_array((values, a.indices, a.indptr), a.shape)


def inflated(rows: Any, flow: Any) -> Any:
    largest = np.repeat(rows.max(axis=1).toarray(), np.diff(rows.indptr))
    spread = sp.csr_array((rows.data / largest, rows.indices, rows.indptr), rows.shape) @ flow
    spread.data[spread.data < 2**-6.5] = 0
    spread.eliminate_zeros()
    spread.data **= 2
    return stochastic(spread.copy())


def main(file: Path, into: Path) -> None:
    sources, targets = (column.to_numpy().astype(np.int32) for column in pyarrow.csv.read_csv(file))
    n = int(max(sources.max(), targets.max())) + 1
    edges = sp.csr_array((np.ones(len(sources), bool), (sources, targets)), (n, n))
    stripes = [slice(n * i // STRIPES, n * (i + 1) // STRIPES) for i in range(STRIPES)]

    walk, ranks, change = stochastic(edges).T, np.full(n, 1 / n), 1.0
    while change > 1e-9:
        passed = 0.85 * (walk @ ranks)
        passed += (1 - passed.sum()) / n
        ranks, change = passed, np.abs(passed - ranks).sum()

    links = edges + edges.T
    lower = sp.tril(links, -1, "csr").astype(np.int32)
    triangles = sum(((lower[stripe] @ lower) * lower[stripe]).sum() for stripe in stripes)

    flow = stochastic(links + sp.eye_array(n, dtype=bool))
    for _ in range(30):
        before, flow = flow, sp.vstack([inflated(flow[stripe], flow) for stripe in stripes])
        if np.abs((flow - before).data).max(initial=0) < 1e-6:
            break
    clusters = connected_components(flow, directed=False)[1]
    np.savez(into / "graph.npz", ranks=ranks, triangles=triangles, clusters=clusters)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
