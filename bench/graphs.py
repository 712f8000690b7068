"""The graph algorithms against four libraries, each on its own resident undirected graph.

Every result is checked. PageRank must be within 1e-8 of the limit in the 1-norm.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

import dsparse as ds
from bench import inputs
from bench.harness import Contender, expect, print_table, race
from bench.inputs import Array
from bench.speed.case import OURS, Entrant
from bench.speed.peers import in_graphblas

Entrants = dict[str, Entrant]  # by algorithm

_ALGORITHMS = ("levels", "paths", "components", "PageRank", "triangles")
_TOL = 1e-10


def _ours(m: Any, source: int) -> Entrants:
    a = ds.asarray(m)
    return {
        "levels": Entrant(lambda: ds.graph.bfs_levels(a, source)),
        "paths": Entrant(lambda: ds.graph.shortest_paths(a, source)),
        "components": Entrant(lambda: ds.graph.connected_components(a)),
        "PageRank": Entrant(lambda: ds.graph.pagerank(a, tol=_TOL)),
        "triangles": Entrant(lambda: ds.graph.triangles(a)),
    }


def _levels_of(hops: Any) -> Array:
    hops = np.asarray(hops, float)
    return np.where(hops < 1e18, hops, -1)


def _scipy(m: Any, source: int) -> Entrants:
    def levels_of_tree(searched: Any) -> Array:
        """The search gives only a tree. The levels are found from it untimed."""
        (order, parents), levels = searched, np.full(m.shape[0], -1)
        for node in order:
            levels[node] = 0 if node == source else levels[parents[node]] + 1
        return levels

    return {
        "levels": Entrant(lambda: csgraph.breadth_first_order(m, source), levels_of_tree),
        "paths": Entrant(lambda: csgraph.dijkstra(m, indices=source)),
        # In an undirected graph the strong components are the weak ones, and need no transpose.
        "components": Entrant(lambda: csgraph.connected_components(m, connection="strong")[1]),
    }


def _networkit(m: Any, source: int) -> Entrants:
    import networkit as nk

    lower = sp.coo_array(sp.tril(m))
    ends = tuple(axis.astype(np.uint64) for axis in lower.coords)
    g = nk.Graph(m.shape[0], weighted=True)
    g.addEdges((lower.data, ends))
    degrees = np.diff(m.indptr).astype(float)

    def ranks() -> Any:
        sinks = nk.centrality.SinkHandling.DistributeSinks
        algorithm = nk.centrality.PageRank(g, tol=_TOL, distributeSinks=sinks)
        algorithm.norm = nk.centrality.Norm.L1_NORM
        return algorithm.run()

    def distances(search: Any) -> Array:
        found = np.array(search.getDistances())
        return np.where(found < 1e300, found, np.inf)

    return {
        "levels": Entrant(
            lambda: nk.distance.BFS(g, source, storePaths=False).run(),
            lambda search: _levels_of(distances(search)),
        ),
        "paths": Entrant(
            lambda: nk.distance.Dijkstra(g, source, storePaths=False).run(), distances
        ),
        "components": Entrant(
            lambda: nk.components.ConnectedComponents(g).run(),
            lambda found: found.getPartition().getVector(),
        ),
        "PageRank": Entrant(ranks, lambda found: found.scores()),
        "triangles": Entrant(
            lambda: nk.centrality.LocalClusteringCoefficient(g, turbo=True).run(),
            lambda found: np.rint(found.scores() * degrees * (degrees - 1) / 2),
        ),
    }


def _igraph(m: Any, source: int) -> Entrants:
    import igraph

    lower = sp.coo_array(sp.tril(m))
    g = igraph.Graph(m.shape[0], np.transpose(lower.coords), edge_attrs={"w": lower.data.tolist()})
    degrees = np.diff(m.indptr).astype(float)
    return {
        "levels": Entrant(lambda: g.distances(source)[0], _levels_of),
        "paths": Entrant(lambda: g.distances(source, weights="w")[0]),
        "components": Entrant(g.connected_components, lambda found: found.membership),
        "PageRank": Entrant(lambda: g.pagerank(weights="w")),
        "triangles": Entrant(
            lambda: g.transitivity_local_undirected(mode="zero"),
            lambda found: np.rint(found * degrees * (degrees - 1) / 2),
        ),
    }


def _graphblas(m: Any, source: int) -> Entrants:
    """It keeps what it derives from a graph, such as degrees, between calls."""
    import graphblas_algorithms as ga

    g = ga.Graph(in_graphblas(m))

    def entrant(run: Callable[[], Any], fill: float) -> Entrant:
        return Entrant(lambda: run().wait(), lambda found: found.to_dense(fill))

    return {
        "levels": entrant(lambda: ga.single_source_shortest_path_length(g, source), -1),
        "paths": entrant(lambda: ga.single_source_bellman_ford_path_length(g, source), np.inf),
        "PageRank": entrant(lambda: ga.pagerank(g, tol=_TOL / m.shape[0], max_iter=1000), 0),
        "triangles": entrant(lambda: ga.triangles(g), 0),
    }


_LIBRARIES = {
    OURS: _ours,
    "SciPy": _scipy,
    "NetworKit": _networkit,
    "igraph": _igraph,
    "graphblas-algorithms": _graphblas,
}


def _by_first_node(labels: Any) -> Array:
    _, firsts, places = np.unique(labels, return_index=True, return_inverse=True)
    return np.asarray(firsts[places])


def _expected(m: Any, source: int, algorithm: str) -> Array:
    n = m.shape[0]
    if algorithm == "components":
        return _by_first_node(csgraph.connected_components(m)[1])
    if algorithm == "PageRank":
        ranks, shares = np.full(n, 1 / n), 0.85 / np.maximum(m.sum(axis=1), 1e-300)
        for _ in range(200):
            ranks = m @ (ranks * shares)
            ranks += (1 - ranks.sum()) / n
        return ranks
    if algorithm == "triangles":
        order = np.argsort(np.diff(m.indptr))
        up = sp.csr_array(sp.triu(m[order][:, order] != 0), dtype=np.int32)
        down, counts = sp.csr_array(up.T), np.zeros(n)
        for first in range(0, n, 4096):
            rows = slice(first, first + 4096)
            outer, upper = ((left[rows] @ up) * up[rows] for left in (up, down))
            counts[order[rows]] += outer.sum(axis=1) + upper.sum(axis=1)
            counts[order] += outer.sum(axis=0)
        return counts
    found = csgraph.dijkstra(m, indices=source, unweighted=algorithm == "levels")
    return _levels_of(found) if algorithm == "levels" else np.asarray(found)


def _check(algorithm: str, name: str, entrant: Entrant, expected: Array, result: Any) -> None:
    found = np.asarray(entrant.convert(result), float)
    found = _by_first_node(found) if algorithm == "components" else found
    is_right = np.allclose(found, expected, 1e-12, 0)
    if algorithm == "PageRank":
        is_right = np.abs(found - expected).sum() < 1e-8
    expect(is_right, f"the {algorithm} of {name} are wrong")


def _undirected(graph: Any) -> Any:
    lower = sp.tril(graph + graph.T, -1)
    links = sp.csr_array(lower + lower.T)
    links.sort_indices()
    return inputs.with_lengths(links)


def _rows(
    title: str, graph: Any, algorithms: tuple[str, ...], rounds: int, ratios: list[float]
) -> Iterator[list[object]]:
    m, libraries = _undirected(graph), {}
    source = int(np.diff(m.indptr).argmax())
    for name, enter in _LIBRARIES.items():
        with suppress(ImportError):
            libraries[name] = enter(m, source)
    for algorithm in algorithms:
        expected = _expected(m, source, algorithm)
        entrants = {name: x[algorithm] for name, x in libraries.items() if algorithm in x}
        contenders = {
            name: Contender(entrant.run, partial(_check, algorithm, name, entrant, expected))
            for name, entrant in entrants.items()
        }
        times = race(contenders, rounds, hopeless=4)
        peers = [timing.median for name, timing in times.items() if name != OURS]
        ratios.append(min(peers, default=np.nan) / times[OURS].median)
        yield [title, algorithm, *(times.get(x, "") for x in _LIBRARIES), f"{ratios[-1]:.2f}x"]


def run(rounds: int) -> None:
    ratios: list[float] = []

    def rows() -> Iterator[list[object]]:
        yield from _rows("R-MAT 18", inputs.rmat(18), _ALGORITHMS, rounds, ratios)
        if "DSPARSE_DATA" in os.environ:
            yield from _rows(
                "email-Enron", inputs.public("email-Enron"), _ALGORITHMS, rounds, ratios
            )
            yield from _rows("usroads", inputs.public("usroads"), _ALGORITHMS[:2], rounds, [])

    print_table("Graph algorithms", ["graph", "algorithm", *_LIBRARIES, "ratio"], rows())
    print(f"\nGeometric mean, without usroads: {geometric_mean(ratios):.2f}x")
