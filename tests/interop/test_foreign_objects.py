"""networkx's graphs, scikit-learn's estimators, and objects that only look like arrays."""

import array
import collections

import dask
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from reference import assert_same
from sklearn import cluster, decomposition, ensemble, linear_model, neighbors, preprocessing, svm
from sklearn.base import clone
from sklearn.model_selection import cross_val_score, train_test_split

import dsparse as ds


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_a_graph_gives_its_adjacency_matrix(kind):
    graph = kind()
    graph.add_nodes_from(["z", (1, 2), 7, "alone"])
    edges = [("z", 7, 2.5), ("z", 7, 4), (7, 7, np.inf), ((1, 2), "z", 0), ("z", "z", 3)]
    graph.add_weighted_edges_from(edges)
    graph.add_edge(7, (1, 2))
    assert_same(ds.asarray(graph), nx.to_numpy_array(graph))
    assert_same(ds.asarray(graph, fill_value=-1), nx.to_numpy_array(graph, nonedge=-1.0))
    assert_same(ds.from_delayed(dask.delayed(graph), (4, 4), float), nx.to_numpy_array(graph))


def test_graphs_as_operands_and_with_no_edges():
    graph = nx.karate_club_graph()
    assert_same(
        ds.matmul(graph, graph), np.linalg.matrix_power(nx.to_numpy_array(graph, dtype=int), 2)
    )
    assert_same(
        ds.asarray(nx.path_graph(2), fill_value=np.inf), np.array([[np.inf, 1], [1, np.inf]])
    )
    assert_same(ds.asarray(nx.empty_graph(3)), np.zeros((3, 3)))
    assert ds.asarray(nx.Graph()).shape == (0, 0)


@pytest.mark.parametrize("weight", ["heavy", None, [1, 2]])
def test_a_weight_that_is_no_number_is_refused(weight):
    with pytest.raises((TypeError, ValueError), match="weight"):
        ds.asarray(nx.Graph([(0, 1, {"weight": weight})]))


class Indexable:
    def __len__(self):
        return 2

    def __getitem__(self, index):
        raise AssertionError("It was read as a sequence")


@pytest.mark.parametrize(
    "obj",
    [Indexable(), {0: 1}, collections.UserDict({0: 1}), {1}, iter([1]), nx.path_graph(2).adj, None],
    ids=lambda obj: type(obj).__name__,
)
def test_other_objects_are_refused_by_their_type(obj):
    for call in (
        lambda: ds.asarray(obj),
        lambda: ds.asarray([[1], [obj]]),
        lambda: ds.add(ds.eye(2), [obj]),
        lambda: ds.eye(2) @ obj,
        lambda: ds.concatenate([obj, ds.eye(2)]),
        lambda: ds.from_coo([[0, 1]], obj, 2),
        lambda: ds.group_sum([1, 2], obj),
    ):
        with pytest.raises(TypeError, match=type(obj).__name__):
            call()


def test_sequences_and_buffers_are_still_arrays():
    for obj in (range(2), collections.deque([0, 1]), array.array("q", [0, 1])):
        assert_same(ds.asarray(obj), np.arange(2))
        assert_same(ds.asarray([obj, memoryview(np.arange(2))]), np.array([[0, 1]] * 2))
    endless = []
    endless += [endless, endless]
    with pytest.raises(ValueError, match="nested"):
        ds.asarray(endless)


_rng = np.random.default_rng(0)
X, Y = _rng.random((40, 8)) * (_rng.random((40, 8)) < 0.5), np.arange(40) % 2
ESTIMATORS = [
    cluster.KMeans(2, random_state=0),
    decomposition.PCA(2),
    decomposition.TruncatedSVD(2, random_state=0),
    ensemble.RandomForestClassifier(3, random_state=0),
    linear_model.Lasso(0.001),
    linear_model.LogisticRegression(),
    neighbors.KNeighborsClassifier(),
    preprocessing.StandardScaler(copy=False),
    svm.LinearSVC(random_state=0),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda x: type(x).__name__)
def test_an_estimator_works_or_names_to_scipy(estimator):
    def result(make):
        fitted = clone(estimator).fit(make(), Y)
        return (fitted.predict if hasattr(fitted, "predict") else fitted.transform)(make())

    tensor = ds.asarray(X)
    np.testing.assert_array_equal(result(lambda: tensor), result(X.copy))
    assert_same(tensor, X)
    with pytest.raises(ds.TooLargeError, match=r"to_scipy\(\)"):
        clone(estimator).fit(ds.eye(40, 10**7), Y)


def test_splits_stay_tensors():
    train, _ = train_test_split(ds.asarray(X), random_state=0)
    assert isinstance(train, ds.Tensor)
    assert_same(train, train_test_split(X, random_state=0)[0])
    scores = (cross_val_score(svm.SVC(), x, Y, cv=2) for x in (ds.asarray(X), X))
    np.testing.assert_array_equal(*scores)


def test_only_borrowed_memory_is_shared():
    dense = np.ones((4, 4))
    assert np.may_share_memory(dense, ds.asarray(dense, copy=False).T)
    assert not np.may_share_memory(dense, tensor := ds.asarray(dense))
    assert not np.may_share_memory(tensor, tensor.to_numpy())


ARGUMENTS = {
    "take": lambda t, x: ds.take(t, x),
    "shift": lambda t, x: ds.roll(t, x),
    "roll's axis": lambda t, x: ds.roll(t, 1, x),
    "source": lambda t, x: ds.moveaxis(t, x, 0),
    "destination": lambda t, x: ds.moveaxis(t, 0, x),
    "unstack": lambda t, x: ds.unstack(t, axis=x),
    "start": lambda t, x: ds.linspace(x, 1),
    "stop": lambda t, x: ds.linspace(0, x),
    "sorter": lambda t, x: ds.searchsorted(t[0], 1, sorter=x),
    "diags": lambda t, x: ds.diags([x]),
    "node": lambda t, x: ds.graph.bfs_levels(t, x),
    "matvec": lambda t, x: t.matvec(x),
    "rmatvec": lambda t, x: t.rmatvec(x),
    "where": lambda t, x: np.add(t, t, out=np.eye(2), where=x),
    "skip": lambda t, x: ds.group_sum(t, [0, 1], skip=x),
}


@pytest.mark.parametrize("call", ARGUMENTS.values(), ids=ARGUMENTS)
@pytest.mark.parametrize("obj", [Indexable(), [Indexable()], nx.path_graph(2)])
def test_no_argument_hands_an_object_to_numpy(call, obj):
    with pytest.raises(TypeError, match=r"Indexable|Graph"):
        call(ds.eye(2), obj)


@pytest.mark.parametrize("obj", [Indexable(), [Indexable()], nx.path_graph(2)])
def test_an_object_is_no_index_or_path(obj):
    for call in (lambda: ds.eye(2)[obj], lambda: ds.eye(2).at[0, obj].set(1)):
        with pytest.raises(IndexError, match=r"Indexable|Graph"):
            call()
    with pytest.raises(TypeError, match="PathLike"):
        ds.read(obj)


def test_a_frame_of_mixed_or_nullable_numbers_is_a_matrix():
    frame = pd.get_dummies(pd.DataFrame({"n": [2**60 + 1, 0], "kind": ["a", "b"]}))
    for given in (frame, frame.convert_dtypes(), frame.astype({"kind_a": "Sparse[bool]"})):
        assert_same(ds.asarray(given), np.array([[2**60 + 1, 1, 0], [0, 0, 1]]))
    with_null = pd.DataFrame({"n": [3, None], "is": [None, True]}).convert_dtypes()
    assert_same(ds.asarray(with_null), np.array([[3, np.nan], [np.nan, 1]]))
    with pytest.raises(TypeError, match="must hold numbers"):
        ds.asarray(frame.assign(word="1"))
