"""Calls that compute, made inside a Dask task."""

import sys

import cloudpickle
import clusters
import dask
import dask.array as da
import distributed
import numpy as np
import pytest
from clusters import DENSE, exchanged, local_cluster, stripes
from reference import assert_same

import dsparse as ds
from dsparse.run import futures

for module in (sys.modules[__name__], clusters):  # workers cannot import these files
    cloudpickle.register_pickle_by_value(module)


def written(name, **options):
    def write_and_read(tensor, folder):
        tensor.write(folder / name, **options)
        return ds.read(folder / name).to_numpy()

    return write_and_read


def on_threads(tensor):
    return tensor.compute(scheduler="threads").to_numpy()


def after_explain(tensor, folder):
    tensor.explain()
    return tensor.compute(scheduler="sync").to_numpy()


def seceded(tensor, folder):
    with distributed.worker_client():
        return tensor.persist().to_numpy()


def operator_of(tensor, folder):
    return ds.linalg.aslinearoperator(tensor) @ np.eye(240)


CALLS = {
    "compute": lambda tensor, _: tensor.compute().to_numpy(),
    "persist": lambda tensor, _: tensor.persist(progress=True).to_numpy(),
    "dask.compute": lambda tensor, _: dask.compute(tensor)[0].to_numpy(),
    "dask.persist": lambda tensor, _: (dask.persist(tensor)[0] * 1).to_numpy(),
    "dask on threads": lambda tensor, _: on_threads(ds.asarray(tensor.to_dask())),
    "to_dask": lambda tensor, _: tensor.to_dask().compute(),
    "threads": lambda tensor, _: on_threads(tensor),
    "sync after explain": after_explain,
    "operator": operator_of,
    "store": written("a.dsparse"),
    "npz": written("a.npz"),
    "mtx": written("a.mtx"),
    "parquet": written("a.parquet"),
    "parquet folder": written("a.parquet", folder=True),
}


@pytest.fixture(scope="module")
def lone_worker():
    """With one thread in all, a task that waits for another must give up its place."""
    with local_cluster(1) as cluster:
        yield cluster


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("scheduler", ["threads", "sync"])
def test_in_a_task_in_this_process(call, scheduler, tmp_path):
    def task():
        return CALLS[call](exchanged(stripes()), tmp_path)

    with dask.config.set(scheduler=scheduler, num_workers=1):
        assert_same(dask.delayed(task)().compute(), DENSE + DENSE.T)


@pytest.mark.slow
@pytest.mark.parametrize("call", [*CALLS.values(), seceded], ids=[*CALLS, "seceded"])
@pytest.mark.parametrize("source", ["in memory", "persisted", "dask.array"])
def test_in_a_task_on_a_worker(call, source, lone_worker, tmp_path):
    with distributed.Client(lone_worker) as client:
        if source == "dask.array":
            a = ds.asarray(da.from_array(DENSE, (20, -1)).persist())
        else:
            a = (stripes() * 1).persist() if source == "persisted" else stripes()
        result = client.submit(call, exchanged(a), tmp_path).result(timeout=60)
    assert_same(result, DENSE + DENSE.T)


def test_in_the_tasks_of_a_tensor_on_every_worker(client):
    def scaled(values, *coords):
        return values * (ds.eye(3) * 2).persist().sum().compute()

    assert_same(client.compute(stripes().map_entries(scaled, float)).result(60), DENSE * 6)


def test_a_task_takes_a_persisted_dask_array(client):
    array = da.from_array(DENSE, 60).persist()
    task = client.submit(lambda held: ds.asarray(held[0]).persist().to_numpy(), [array])
    assert_same(task.result(60), DENSE)


def test_only_a_graph_that_the_cluster_runs_sends_between_workers(client):
    graph = exchanged(stripes()).__dask_graph__()
    (route,) = [key for key in graph if "open-exchange" in key[0]]
    assert type(client.get(graph, route)).__name__ == "PeerRoute"
    task = cloudpickle.dumps(graph[route])
    assert client.submit(lambda: cloudpickle.loads(task)()).result(60) is None


@pytest.mark.slow
def test_tasks_that_take_turns_at_one_file(tmp_path):
    def add_layer(tensor, number):
        (tensor * number).write(path, key=f"layers/times{number}", overwrite=True)

    stripes().write(path := tmp_path / "a.h5ad")
    with local_cluster(1) as cluster, distributed.Client(cluster) as client:
        held = (stripes() * 1).persist()
        distributed.wait([client.submit(add_layer, held, number) for number in (2, 3)], 25)
    for number in (2, 3):
        assert_same(ds.read(path, key=f"layers/times{number}"), DENSE * number)


@pytest.mark.slow
def test_tasks_whose_writes_fail_on_the_same_blocks(tmp_path):
    def write(tensor, path):
        with pytest.raises(ZeroDivisionError):
            tensor.write(path)

    failing = da.from_array(DENSE, 60).map_blocks(lambda block: 1 / 0, meta=DENSE[:0, :0])
    with local_cluster(1) as cluster, distributed.Client(cluster) as client:
        client.run(lambda: setattr(futures, "_MAX_STOPPING_SECONDS", 3600))  # a stall is a hang
        calls = [client.submit(write, ds.asarray(failing), tmp_path / f"{n}.npz") for n in "abc"]
        assert [call.result(60) for call in calls] == [None] * 3
    assert not list(tmp_path.iterdir())
