"""What goes to a cluster that is only the default, and what a loop sends to it each round."""

import pickle

import dask
import numpy as np
import pytest
import scipy.sparse as sp
from reference import assert_same

import dsparse as ds
from dsparse.model import cluster
from dsparse.run.workers import prepare_workers

MATRIX = sp.random_array((3000, 3000), density=0.01, format="csr", rng=0).ceil()


@pytest.fixture
def sent(default_client, monkeypatch):
    """What the client is asked to do: a graph's size in bytes, or another call's name."""
    calls = []
    prepare_workers(default_client, {})  # once for each client, before its first graph

    def record(name, describe):
        original = getattr(type(default_client), name)

        def recorded(client, *arguments, **options):
            calls.append(describe(*arguments))
            return original(client, *arguments, **options)

        monkeypatch.setattr(type(default_client), name, recorded)

    record("get", lambda graph, keys: len(pickle.dumps(graph)))
    for name in ("run", "scatter", "submit"):
        record(name, lambda *arguments, name=name: name)
    return calls


def test_small_work_in_this_process_stays_here(sent, tmp_path):
    a, v = ds.asarray(MATRIX), np.ones(3000)
    for _ in range(3):
        assert_same(a @ v, MATRIX @ v)
        assert_same(ds.matmul(a.rechunk(1000) + ds.eye(3000), v, split="inner"), MATRIX @ v + 1)
    assert "this process" in (a @ a).explain().runs_on
    (a @ a).write(tmp_path / "square.dsparse")
    assert_same(ds.linalg.aslinearoperator(a) @ v, MATRIX @ v)
    assert sent == []


def test_work_goes_to_the_workers_if_it_is_asked_to_or_is_large(sent, default_client):
    a = ds.asarray(MATRIX)
    assert (2 * a).compute(scheduler=default_client).nnz == MATRIX.nnz and len(sent) == 1
    assert ds.asarray(np.ones(3 * 10**6)).sum().compute() == 3 * 10**6 and len(sent) == 2
    assert "persisted" in repr((2 * a).persist()) and sent[2] > a.nbytes
    column = np.ones((10**5, 1))
    assert "2 workers" in (ds.asarray(column) @ column.T).explain().runs_on


def test_options_and_annotations_are_for_the_workers(sent):
    a = ds.asarray(MATRIX)
    assert (2 * a).compute(retries=1).nnz == MATRIX.nnz and len(sent) == 1
    with dask.annotate(retries=1):
        assert (3 * a).compute().nnz == MATRIX.nnz and len(sent) == 2
    with dask.config.set(scheduler="distributed"):
        assert (4 * a).compute().nnz == MATRIX.nnz and len(sent) == 3


@pytest.mark.parametrize("frontier", [False, True])
def test_a_loop_over_a_persisted_matrix_sends_one_small_graph_a_round(
    frontier, sent, default_client, monkeypatch
):
    monkeypatch.setattr(cluster, "_FRESH_SECONDS", 1000)
    a = ds.asarray(MATRIX, chunks=(1500, -1)).persist()
    monkeypatch.setattr(default_client, "scheduler_info", None)
    expected = (np.arange(3000) < (100 if frontier else 3000)) * 1.0
    p = ds.asarray(expected)
    sent.clear()
    for _ in range(3):
        assert_same(a @ expected, MATRIX @ expected)
        p, expected = ((a @ p) % 5 // 4).persist(), (MATRIX @ expected) % 5 // 4
    assert len(sent) == 6 and max(sent) < a.nbytes / 10
    assert p.nnz == p.T.explain().steps[-1].entries == np.count_nonzero(expected)
    assert_same(p, expected)
