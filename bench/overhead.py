"""What small work and planning cost."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import psutil

import dsparse as ds
from bench.harness import Contender, expect, print_table, race
from bench.inputs import dense, scattered_sites, uniform


def _tiny() -> Iterator[list[object]]:
    matrix = uniform(100, 100, 3)
    a = ds.asarray(matrix).persist()
    for label, right in (("100 x 100", matrix), ("a vector", dense(100))):
        b = ds.asarray(right).persist()
        expect(abs((a @ b).to_numpy() - matrix @ right).max() < 1e-12, "a product is wrong")
        seconds = []
        for _ in range(500):
            start = time.perf_counter()
            (a @ b).compute()
            seconds.append(time.perf_counter() - start)
        yield [f"100 x 100 times {label}, from call to result", f"{median(seconds) * 1000:.2f} ms"]


def _rounds() -> Iterator[list[object]]:
    matrix = uniform(20_000, 20_000, 5)
    matrix = (matrix / matrix.sum(axis=1)[:, None]).tocsr()
    a, expected = ds.asarray(matrix), dense(20_000)
    v, seconds, resident = ds.asarray(expected), [], []
    for _ in range(1000):
        start = time.perf_counter()
        v = (a @ v).persist()
        seconds.append(time.perf_counter() - start)
        resident.append(psutil.Process().memory_info().rss)
        expected = matrix @ expected
    expect(np.allclose(v.to_numpy(), expected), "the iteration is wrong")
    label = "`v = (a @ v).persist()`, rounds 901-1,000 against 1-100"
    yield [f"{label}: time", f"{median(seconds[900:]) / median(seconds[:100]):.2f}x"]
    yield [f"{label}: memory", f"{(resident[-1] - resident[99]) / 1e6:+.1f} MB"]


def _planning(rounds: int) -> Iterator[list[object]]:
    matrix = uniform(10**5, 10**5, 10)
    stripes, squares = ds.asarray(matrix, chunks=(10, -1)), ds.asarray(matrix, chunks=1000)
    small, weight = ds.asarray(uniform(10**5, 100, 2)), dense(8, 1, 3, 3)
    shape = (1, 1, 10**5, 10**5)
    image = ds.from_coo(scattered_sites(shape, 10**6), 1.0, shape, chunks=(1, 1, 1000, 1000))
    jobs = {
        "10,000 stripes x a small matrix, by rows": lambda: ds.matmul(stripes, small, split="rows"),
        "the same, automatic": lambda: stripes @ small,
        "100 x 100 blocks, squared": lambda: squares @ squares,
        "conv2d of 100 x 100 tiles, by space": lambda: ds.conv2d(
            image, weight, padding=1, split="space"
        ),
    }
    for label, job in jobs.items():
        planned = Contender(partial(_explained, job), lambda plan: expect(plan.tasks, "no plan"))
        tasks = _explained(job).tasks
        yield [f"explain() of {label} ({tasks:,} tasks)", race({"": planned}, rounds)[""]]


def _explained(job: Callable[[], ds.Tensor]) -> Any:
    return job().explain()


def run(rounds: int) -> None:
    print_table("Overhead, on threads", ["job", "cost"], [*_tiny(), *_rounds(), *_planning(rounds)])
