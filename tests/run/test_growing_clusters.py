"""Clusters that have no workers at first, as under an adaptive or a batch scheduler."""

import dask
import pytest
from clusters import DENSE, exchanged, local_cluster, stripes
from distributed import Client
from reference import assert_same

import dsparse as ds
from dsparse.model import cluster as cluster_model
from dsparse.model.machine import Machine

pytestmark = pytest.mark.slow


@pytest.fixture
def empty(monkeypatch):
    """The client of a cluster whose workers will have 1 GB, and so aim at 200 MB a task."""
    monkeypatch.setattr(cluster_model, "_FRESH_SECONDS", 0)
    with (
        local_cluster(0, memory_limit="1 GB") as cluster,
        Client(cluster) as client,
        dask.config.set(scheduler="distributed", num_workers=4),
    ):
        yield client


def grow(client, workers):
    client.cluster.scale(workers)
    client.wait_for_workers(workers, timeout=60)


def test_a_plan_is_made_again_when_workers_come(empty):
    a = ds.random((10**6, 10**6), 1e-5, seed=0)
    large, small = a @ a, exchanged(stripes())
    assert "4 workers" in large.explain().runs_on and "4 workers" in small.explain().runs_on
    assert dask.is_dask_collection(large)
    grow(empty, 1)
    assert large.explain().runs_on == "1 worker with 1 thread in all, aiming at 200 MB a task"
    assert large.explain().peak_bytes < 300e6 and "1 worker " in small.explain().runs_on
    graph = large.__dask_graph__()
    grow(empty, 2)
    assert "2 workers" in large.explain().runs_on
    assert set(large.__dask_keys__()) <= set(graph)  # Dask asks for the keys after the graph
    assert_same(small, DENSE + DENSE.T)


def test_dask_takes_tensors_before_there_are_workers(empty):
    first = empty.persist(stripes() * 1)
    result = empty.compute(exchanged(first) @ first)
    grow(empty, 1)
    assert_same(result.result(60), (DENSE + DENSE.T) @ DENSE)


@pytest.mark.parametrize("call", ["compute", "persist", "a.dsparse", "a.npz"])
def test_a_run_wakes_an_adaptive_cluster_and_suits_its_memory(call, empty, tmp_path, monkeypatch):
    tensor, machines = stripes() @ DENSE, []
    lower = type(tensor._node).lower
    monkeypatch.setattr(
        type(tensor._node), "lower", lambda *given: machines.append(given[1]) or lower(*given)
    )
    assert_same(stripes().compute(), DENSE)  # needs no task, and so waits for no worker
    empty.cluster.adapt(minimum=0, maximum=1, interval="50 ms", wait_count=1000)
    if "." in call:
        tensor.write(tmp_path / call)
        result = ds.read(tmp_path / call)
    else:
        result = getattr(tensor, call)()
    assert (machines[-1].threads, machines[-1].task_memory) == (4, 200e6)
    assert_same(result, DENSE @ DENSE)


def test_a_plan_is_kept_while_it_suits():
    def machine(threads, task_memory=100):
        return Machine(threads, threads, task_memory, on_cluster=True)

    others = [machine(1), machine(7), machine(4, 200), machine(8), machine(4, 99)]
    assert list(map(machine(4).plans_suit, others)) == [True, True, True, False, False]
