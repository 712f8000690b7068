"""Each algorithm by its kernel and by its program, against SciPy and networkx."""

import dask
import dask.array as da
import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import random_chunks
from scipy.sparse import csgraph

import dsparse as ds
from dsparse.engine import keeping

INF = np.inf
CALLS = {
    "bfs_levels": (0,),
    "shortest_paths": (0,),
    "connected_components": (),
    "pagerank": (),
    "triangles": (),
}


@pytest.fixture(params=["kernel", "program", pytest.param("cluster", marks=pytest.mark.slow)])
def way(request):
    """How many random graphs to try. Naming a scheduler keeps the kernels out."""
    if request.param == "cluster":
        request.getfixturevalue("client")
    with dask.config.set({"scheduler": "sync"} if request.param == "program" else {}):
        yield {"kernel": 40, "program": 15, "cluster": 3}[request.param]


def random_graphs(count, low=0):
    """SciPy's graph, ours and its `no_edge`: with loops, isolated nodes and several components."""
    rng = np.random.default_rng(count)
    for _ in range(count):
        n, no_edge = int(rng.choice([1, 2, 9, 40, 90])), rng.choice([0, 0, INF, INF, np.nan, -9])
        is_edge = rng.random((n, n)) < rng.choice([0, 0.7, 1.5, 4, 4, 30]) / n
        weights = rng.integers(low, 6, (n, n)).astype(rng.choice(["f8", "f4"]))
        coords = np.nonzero(is_edge & (weights != no_edge))
        graph = sp.csr_array((weights[coords], coords), (n, n))
        chunks = random_chunks(rng, (n, n))
        a = [
            graph,
            graph.tocsc(),
            np.where(is_edge, weights, no_edge),
            ds.asarray(graph, fill_value=no_edge, chunks=chunks),
            ds.asarray(graph.T.tocsr(), fill_value=no_edge, chunks=chunks).T,
            ds.from_coo(coords, weights[coords], (n, n), fill_value=no_edge) * 1,
        ][rng.integers(6)]
        yield graph.astype(float), a, no_edge, rng.integers(0, n, rng.integers(1, 4))


def test_levels(way):
    for graph, a, no_edge, sources in random_graphs(way, -2):
        hops = csgraph.dijkstra(abs(graph), indices=sources, unweighted=True, min_only=True)
        levels = ds.graph.bfs_levels(a, sources, no_edge=no_edge)
        assert_array_equal(levels, np.where(hops < INF, hops, -1).astype(int), strict=True)


def test_paths(way):
    for graph, a, no_edge, sources in random_graphs(way):
        expected = csgraph.dijkstra(graph, indices=sources, min_only=True)
        distances = ds.graph.shortest_paths(a, sources, no_edge=no_edge)
        assert_array_equal(distances, expected, strict=True)


def test_paths_with_negative_weights(way):
    for graph, a, no_edge, sources in random_graphs(way, -1):
        g, expected = nx.DiGraph(graph), np.full(graph.shape[0], INF)
        g.add_weighted_edges_from(("start", int(source), 0) for source in sources)
        try:
            found = nx.single_source_bellman_ford_path_length(g, "start")
        except nx.NetworkXUnbounded:
            with pytest.raises(ValueError, match="negative cycle"):
                ds.graph.shortest_paths(a, sources, no_edge=no_edge)
        else:
            del found["start"]
            expected[list(found)] = list(found.values())
            assert_array_equal(ds.graph.shortest_paths(a, sources, no_edge=no_edge), expected)


def test_components(way):
    for graph, a, no_edge, _ in random_graphs(way, -2):
        expected = csgraph.connected_components(graph, connection="weak")[1].astype(int)
        assert_array_equal(ds.graph.connected_components(a, no_edge=no_edge), expected, strict=True)


def test_pagerank(way):
    for graph, a, no_edge, sources in random_graphs(way):
        favoured = {int(node): place + 1 for place, node in enumerate(sources)}
        damping, jumps = [(0.85, None), (0.3, favoured), (0.5, favoured)][len(sources) - 1]
        expected = nx.pagerank(nx.DiGraph(graph), damping, jumps, max_iter=1000, tol=1e-14)
        if damping == 0.5:
            jumps = [favoured.get(node, 0) for node in range(graph.shape[0])]
        ranks = ds.graph.pagerank(a, damping, jumps, no_edge=no_edge)
        assert_allclose(ranks, list(expected.values()), rtol=0, atol=1e-9, strict=True)


def test_triangles(way):
    for graph, a, no_edge, _ in random_graphs(way, -2):
        expected = np.array(list(nx.triangles(nx.Graph(graph)).values()))
        assert_array_equal(ds.graph.triangles(a, no_edge=no_edge), expected, strict=True)


@pytest.mark.parametrize("name", CALLS)
def test_a_graph_with_no_nodes(way, name):
    result = getattr(ds.graph, name)(ds.zeros((0, 0)), *[[] for _ in CALLS[name]])
    assert type(result) is np.ndarray and result.shape == (0,)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64"])
def test_whole_weights_and_their_largest_value_as_no_edge(way, dtype):
    no_edge = 0 if dtype == "bool" else np.iinfo(dtype).max
    weights = np.array([100, 100, 100], dtype)
    a = ds.from_coo([[0, 1, 2], [1, 2, 0]], weights, (4, 4), fill_value=no_edge).compute()
    step = float(weights[0])
    assert ds.graph.shortest_paths(a, 0, no_edge=no_edge).tolist() == [0, step, 2 * step, INF]
    assert ds.graph.triangles(a, no_edge=no_edge).tolist() == [1, 1, 1, 0]


def test_a_large_graph_from_a_store_or_dask(anywhere, tmp_path, monkeypatch):
    graph = sp.random_array((20_000, 20_000), density=2e-4, format="csr", rng=0)
    ds.asarray(graph, chunks=(7_000, -1)).write(path := tmp_path / "graph.dsparse")
    for module in ("fits", "_fits_on_workers"):
        monkeypatch.setattr(keeping, module, lambda _: False)
    stored = ds.read(path)
    assert keeping.kept_for_passes(stored._node) is stored._node
    labels = csgraph.connected_components(graph)[1]
    for a in stored, da.from_array(graph, (7_000, -1), asarray=False):
        assert_array_equal(ds.graph.connected_components(a), labels)
    hops = csgraph.dijkstra(graph, indices=1, unweighted=True)
    assert_array_equal(ds.graph.bfs_levels(stored, 1), np.where(hops < INF, hops, -1))
    expected = nx.pagerank(nx.DiGraph(graph), 0.2, tol=1e-16)
    assert_allclose(ds.graph.pagerank(stored, 0.2), list(expected.values()), atol=1e-11)
    expected = nx.triangles(nx.Graph(graph))
    assert_array_equal(ds.graph.triangles(stored), list(expected.values()))


def test_a_negative_cycle_in_a_large_graph_is_found_early_and_only_if_reached(monkeypatch):
    n, steps = 200_000, []
    coords = [[0, 1, 2, 3, 4, 10], [1, 2, 3, 1, 5, 11]]
    a = ds.from_coo(coords, [1.0, 1.0, 1.0, -3.0, -1.0, 2.0], (n, n))

    def counted(*arguments, **options):
        steps.append(1)
        assert len(steps) < 100
        return ds.matmul(*arguments, **options)

    monkeypatch.setattr("dsparse.graph.paths.matmul", counted)
    with pytest.raises(ValueError, match="negative cycle"):
        ds.graph.shortest_paths(a, 0)
    assert ds.graph.shortest_paths(a, 4)[:6].tolist() == [INF] * 4 + [0, -1]


def test_a_long_path_past_cycles_of_length_zero_is_no_negative_cycle():
    a = ds.diags([-1.0, 1.0], [1, -1], (70, 70))
    assert_array_equal(ds.graph.shortest_paths(a, 0), -np.arange(70.0))


@pytest.mark.parametrize("name", CALLS)
def test_bad_graphs(way, name):
    call, rest = getattr(ds.graph, name), CALLS[name]
    for shape in (2, 3), (3,), (2, 2, 2):
        with pytest.raises(ValueError, match=f"{name} needs a square"):
            call(np.ones(shape), *rest)
    with pytest.raises(ValueError, match="NaN"):
        call([[0, 1], [np.nan, 0]], *rest)
    with pytest.raises(TypeError, match="real weights"):
        call([[1j]], *rest)
    with pytest.raises(TypeError, match="no_edge"):
        call([[1]], *rest, no_edge="inf")
    with pytest.raises(ds.TooLargeError, match="compact"):
        call(ds.zeros((2**40, 2**40)), *rest)


@pytest.mark.parametrize("call", [ds.graph.bfs_levels, ds.graph.shortest_paths])
def test_bad_sources(call):
    for source in 3, -1, [0, 3]:
        with pytest.raises(ValueError, match=r"source.*out of range"):
            call(ds.eye(3), source)
    for source in 1.0, "a", True, None:
        with pytest.raises(TypeError, match="source"):
            call(ds.eye(3), source)


@pytest.mark.parametrize(
    ("weight", "options", "error", "cause"),
    [
        (-1, {}, ValueError, "negative"),
        (INF, {}, ValueError, "infinite"),
        (1, {"damping": 1.5}, ValueError, "damping"),
        (1, {"tol": np.nan}, ValueError, "tol"),
        (1, {"maxiter": 0}, ValueError, "maxiter"),
        (1, {"maxiter": 2}, RuntimeError, "did not converge"),
        (1, {"personalization": [1]}, ValueError, "2 nodes"),
        (1, {"personalization": [0, 0]}, ValueError, "all zero"),
        (1, {"personalization": {2: 1}}, ValueError, "out of range"),
    ],
)
def test_pagerank_refusals(weight, options, error, cause):
    with pytest.raises(error, match=cause):
        ds.graph.pagerank([[0, weight], [0, 0]], **options)


def test_a_weight_of_minus_infinity_is_refused():
    with pytest.raises(ValueError, match="-inf"):
        ds.graph.shortest_paths([[0, -INF], [0, 0]], 0)


def test_an_infinite_background_without_its_no_edge_warns():
    a = ds.from_coo([[0], [1]], [2.0], (50, 50), fill_value=INF)
    with pytest.warns(UserWarning, match="no_edge=inf"):
        assert ds.graph.bfs_levels(a, 0).tolist() == [0] + [1] * 49
