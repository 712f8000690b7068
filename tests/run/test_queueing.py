"""A small operand that every task needs must not wait behind those tasks' inputs."""

import distributed
import numpy as np
import pytest

import dsparse as ds

BLOCKS = 120


class Queued(distributed.SchedulerPlugin):
    name = "queued"

    def __init__(self):
        self.keys = []

    def transition(self, key, start, finish, *arguments, **details):
        self.keys += [key] * (finish == "queued")


def filtered(x):
    image = x.reshape((1, 1, *x.shape))
    return ds.conv2d(image, np.ones((1, 1, 3, 3)), padding=1)


JOBS = {
    "filter": filtered,
    "vector": lambda x: x * np.arange(1.0, 401),
    "matrix": lambda x: ds.matmul(x, np.ones((400, 3)), split="rows"),
    "operand in blocks": lambda x: x * ds.asarray(np.arange(1.0, 401), chunks=20),
}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_small_shared_operands_are_not_queued(job, client, cluster):
    x = ds.random((BLOCKS * 50, 400), 0.01, seed=0, chunks=(50, -1)).persist()
    expected = job(np.sqrt(x)).sum().compute(scheduler="threads")
    cluster.scheduler.add_plugin(queued := Queued())
    try:
        np.testing.assert_allclose(job(np.sqrt(x)).sum().compute(), expected)
    finally:
        cluster.scheduler.remove_plugin(queued.name)
    assert not queued.keys
