"""Clusters as people run them: workers that die, run short of memory, or start elsewhere."""

import os
import subprocess
import sys

import cloudpickle
import dask
import distributed
import numpy as np
import pytest
from clusters import local_cluster, stripes
from distributed.protocol import deserialize, serialize
from reference import assert_same, block_of

import dsparse as ds
from bench.harness import two_workers
from bench.inputs import uniform
from bench.traffic import DieOnce

pytestmark = pytest.mark.slow

# Workers cannot import this file.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.mark.parametrize("source", ["in memory", "persisted", "stored"])
def test_a_killed_worker_changes_nothing(source, tmp_path):
    matrix = uniform(4000, 4000, 5)
    # Named, since Dask pickles its settings to restart a worker and a client cannot be pickled.
    with two_workers() as client, client.as_current(), dask.config.set(scheduler="distributed"):
        a = ds.asarray(matrix, chunks=(500, -1))
        if source == "persisted":
            a = a.rechunk((400, 2000)).persist()
        elif source == "stored":
            a.write(tmp_path / "a.dsparse")
            a = ds.read(tmp_path / "a.dsparse")
        client.register_plugin(DieOnce(tmp_path / "died", ("matmul", "write")))
        ds.matmul(a, a.T, split="grid").write(tmp_path / "c.dsparse")
        client.wait_for_workers(2, timeout=120)
    assert (tmp_path / "died").exists()
    assert abs(ds.read(tmp_path / "c.dsparse").to_scipy() - matrix @ matrix.T).max() < 1e-14


def test_workers_started_elsewhere_at_once_with_no_kernels(tmp_path):
    matrix = uniform(3000, 3000, 5)
    scheduler = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=0, scheduler_kwargs={"dashboard": False}, **scheduler
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        command = [
            sys.executable,
            "-m",
            "dask",
            "worker",
            cluster.scheduler_address,
            "--nthreads=2",
        ]
        command += [
            "--no-nanny",
            "--no-dashboard",
            "--host=127.0.0.1",
            "--dashboard-address=127.0.0.1:0",
        ]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        workers = [subprocess.Popen(command, cwd=tmp_path, env=environment) for _ in range(3)]
        try:
            client.wait_for_workers(3, timeout=120)
            a = ds.asarray(matrix, chunks=(250, -1))
            products = ds.compute(
                *(ds.matmul(a, matrix, dtype=dtype, split="rows") for dtype in ("f4", "f8")),
                scheduler=client,
            )
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert list(tmp_path.rglob("multiply_compressed-*.kernel"))
    for product, tolerance in zip(products, (1e-6, 1e-14), strict=True):
        assert abs(product.to_scipy() - matrix @ matrix).max() < tolerance


def test_a_job_larger_than_a_task_streams_from_store_to_store(client, tmp_path):
    a = ds.random((200_000, 5000), 2e-3, seed=0, chunks=(10_000, -1))
    a.write(tmp_path / "a.dsparse")
    weights = uniform(5000, 5000, 2)
    with dask.config.set({"dsparse.task-memory": "4 MB"}):
        product = ds.read(tmp_path / "a.dsparse") @ weights
    assert product.explain().peak_bytes < 6e6
    product.write(tmp_path / "c.dsparse")
    assert abs(ds.read(tmp_path / "c.dsparse").to_scipy() - a.to_scipy() @ weights).max() < 1e-14


def test_blocks_cross_the_wire_without_a_copy():
    dense = np.diag(np.arange(1.0, 5000))[:, :300].repeat(3, axis=1)
    block = block_of(dense, "csr")
    header, frames = serialize(block)
    assert sum(memoryview(frame).nbytes for frame in frames) < block.nbytes + 1000
    assert any(np.shares_memory(np.frombuffer(frame, np.uint8), block.values) for frame in frames)
    received = deserialize(header, frames)
    assert np.shares_memory(received.values, block.values)
    assert_same(received, dense)


def spill_everything(dask_worker):
    while dask_worker.data.fast:
        dask_worker.data.evict()
    return dask_worker.data.spilled_total.memory


def test_blocks_report_their_size_and_spill(client):
    persisted = ds.random((2000, 2000), 0.05, seed=0, chunks=(500, -1)).persist()
    expected = persisted.to_scipy()
    assert persisted.nbytes <= sum(client.run(spill_everything).values()) < 1.5 * persisted.nbytes
    assert abs((persisted @ persisted).to_scipy() - expected @ expected).max() < 1e-13


def test_rechunks_and_transposes_stay_on_the_workers(client, monkeypatch):
    persisted = ds.random((2000, 2000), 0.05, seed=0, chunks=(500, -1)).persist()
    with monkeypatch.context() as patch:
        patch.setattr(client, "gather", lambda *_, **__: pytest.fail("a block came to the client"))
        moved = persisted.T.rechunk((300, -1)).persist()
    assert (moved.to_scipy() != persisted.to_scipy().T).nnz == 0


def test_a_worker_refuses_what_exceeds_its_memory_limit():
    with two_workers(memory_limit="1 GB") as client, dask.config.set(scheduler=client):
        workers = client.run(os.getpid)
        x = ds.from_coo([[0]] * 4, 1.0, (1, 1, 20_000, 20_000))
        with pytest.raises(ds.TooLargeError, match=r"3\.2 GB"):
            ds.conv2d(x, [[[[1.0]]]], method="dense", split="batch").persist()
        assert client.run(os.getpid) == workers


def test_every_worker_is_counted():
    with (
        local_cluster(7, processes=False, protocol="tcp://") as cluster,
        distributed.Client(cluster) as client,
        dask.config.set(scheduler=client),
    ):
        assert (stripes() * 2).explain().runs_on.startswith("7 workers with 7 threads")
