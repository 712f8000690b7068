"""What the cost model plans for 10^10 entries on 100 workers. Nothing is run."""

import numpy as np

import dsparse as ds
from dsparse.model.machine import Machine

_CLUSTER = Machine(workers=100, threads=400, task_memory=1_600_000_000, on_cluster=True)


def run(rounds: int) -> None:
    tall = ds.random((10**9, 10**6), 1e-5, seed=0)
    thin = ds.random((10**8, 2000), 0.05, seed=0)
    image = ds.random((1, 10**7, 10**7, 1), 1e-4, seed=0, dtype="f4")
    jobs = {
        "A @ W": tall @ ds.random((10**6, 10**6), 2e-6, seed=1),
        "X.T @ X": thin.T @ thin,
        "conv2d": ds.conv2d(image, np.ones((3, 3, 1, 4), "f4"), padding=1, layout="NHWC"),
    }
    for label, job in jobs.items():
        job._node.plan_for(_CLUSTER)
        print(f"\n## Modelled, not measured: {label}\n\n```\n{job.explain()}\n```")
