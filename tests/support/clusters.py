"""What the tests of Dask's calls share."""

import time

import dask
import numpy as np
from distributed import LocalCluster

import dsparse as ds

_rng = np.random.default_rng(0)
DENSE = _rng.integers(1, 9, (240, 240)) * (_rng.random((240, 240)) < 0.1) * 1.0
DENSE[:20] = 0  # so that a persisted tensor has an empty block

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
}


def local_cluster(workers, **options):
    return LocalCluster(n_workers=workers, threads_per_worker=1, **LOOPBACK, **options)


def stripes():
    return ds.asarray(DENSE, chunks=(20, -1))


def exchanged(a):
    """a + a.T for `stripes`, in tasks so small that it takes an exchange."""
    with dask.config.set({"dsparse.task-memory": "40 kB"}):
        return a + a.T


def has_barrier(tensor):
    return any("barrier" in str(key) for key in tensor.__dask_graph__())


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
