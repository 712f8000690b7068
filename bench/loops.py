"""Loops against SciPy, from the call to the result, on operands in memory."""

import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from inspect import isfunction
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg

import dsparse as ds
from bench.harness import Contender, expect, print_table, race
from bench.inputs import Array, banded, dense, scattered_sites, uniform

_PAUSE = 0.15  # seconds, in which BLAS's threads stop spinning


class Work(NamedTuple):
    name: str
    ours: Callable[[], Any]
    scipy: Callable[[], Any]
    calls: int  # the times are shown divided by this


def _same(result: Any, expected: Any) -> None:
    if isinstance(result, ds.Tensor):
        result = result.to_scipy() if sp.issparse(expected) else result.to_numpy()
    expect(abs(result - expected).max() <= 1e-7 * abs(expected).max(), "a result is wrong")


def compare(work: Work, rounds: int) -> tuple[float, list[object]]:
    expected = work.scipy()
    runs = {"ours": work.ours, "scipy": work.scipy}
    contenders = {x: Contender(run, lambda y: _same(y, expected)) for x, run in runs.items()}
    ours, theirs = (timing.median for timing in race(contenders, rounds, _PAUSE).values())
    times = [f"{seconds / work.calls * 1e6:,.0f} µs" for seconds in (ours, theirs)]
    return theirs / ours, [work.name, *times, f"{theirs / ours:.2f}x"]


def _pagerank(edges: Any, steps: int = 100, damping: float = 0.85) -> Work:
    m = sp.csr_array(edges.T / edges.sum(axis=1))
    restart = np.zeros(m.shape[0])
    restart[:20] = (1 - damping) / 20
    a = ds.asarray(m)

    def ours() -> Any:
        p = ds.asarray(restart)
        for _ in range(steps):
            p = (damping * (a @ p) + restart).persist()
        return p

    def theirs() -> Any:
        p = restart
        for _ in range(steps):
            p = damping * (m @ p) + restart
        return p

    return Work("personalised PageRank, email-Enron", ours, theirs, steps)


def _conjugate_gradients(name: str, m: Any) -> Work:
    operator, b = ds.linalg.aslinearoperator(ds.asarray(m)), dense(m.shape[0])

    steps: list[None] = []

    def solve(a: Any, callback: Any = None) -> Any:
        return scipy.sparse.linalg.cg(a, b, rtol=1e-11, callback=callback)[0]

    solve(m, lambda _: steps.append(None))
    return Work(f"`cg`, {name}", lambda: solve(operator), lambda: solve(m), len(steps))


def _logistic_regression(m: Any, labels: Array, steps: int = 200) -> Work:
    a = ds.asarray(m)

    def descend(x: Any, exp: Callable[[Any], Any], finish: Callable[[Any], Any]) -> Any:
        w = np.zeros(m.shape[1])
        for _ in range(steps):
            chance = 1 / (1 + exp(-(x @ w)))
            w = finish(w - 0.5 * (x.T @ (chance - labels)) / len(labels))
        return w

    return Work(
        "logistic regression, agaricus",
        lambda: descend(a, ds.exp, ds.Tensor.persist),
        lambda: descend(m, np.exp, lambda w: w),
        steps,
    )


def _breadth_first(edges: Any) -> Work:
    a = ds.asarray(edges)

    def search(matrix: Any, finish: Callable[[Any], Any]) -> Any:
        seen = frontier = np.arange(edges.shape[0]) == 0
        while frontier.any():
            frontier = finish((frontier @ matrix > 0) & ~seen)
            seen = finish(seen | frontier)
        return seen * 1.0

    name = "a whole breadth-first search, email-Enron"
    return Work(name, lambda: search(a, ds.Tensor.persist), lambda: search(edges, lambda x: x), 1)


def _minibatches(m: Any, size: int = 256) -> Work:
    a, w, starts = ds.asarray(m), dense(m.shape[1]), range(0, m.shape[0], size)
    return Work(
        f"`X[i : i + {size}] @ w`, agaricus",
        lambda: np.concatenate([(a[i : i + size] @ w).to_numpy() for i in starts]),
        lambda: np.concatenate([m[i : i + size] @ w for i in starts]),
        len(starts),
    )


def _pointwise(count: int = 100_000) -> Work:
    m = uniform(10**6, 10**6, 10)
    a, rng = ds.asarray(m), np.random.default_rng(0)
    i = rng.integers(0, 10**6, count)
    j = np.where(rng.random(count) < 0.5, m.indices[m.indptr[i]], i)
    name = f"`A[i, j]` at {count:,} cells of 10M entries"
    return Work(name, lambda: a[i, j].to_numpy(), lambda: m[i, j], 1)


def _programs(folder: Path) -> Iterator[Work]:
    def read(name: str) -> Any:
        return ds.read(folder / "matrices" / name, dtype=float).to_scipy()

    enron, wave = read("email-Enron.txt.gz"), read("wave.mtx.gz")
    yield _pagerank(enron)
    yield _conjugate_gradients("bodyy6", read("bodyy6.mtx.gz"))
    laplacian = sp.csr_array(sp.diags_array(wave.sum(axis=1) + 1) - wave)
    yield _conjugate_gradients("wave's Laplacian plus the identity", laplacian)
    mushrooms = folder / "tables" / "agaricus.txt.train.gz"
    features = ds.read(mushrooms, format="svmlight", dtype=float).to_scipy()
    labels = np.asarray(ds.read_labels(mushrooms, format="svmlight")[0], float)
    yield _logistic_regression(features, labels)
    yield _breadth_first(enron)
    yield _minibatches(features)
    yield _pointwise()


@contextmanager
def _timed_kernels() -> Iterator[Counter[int]]:
    """Adds up the nanoseconds that each thread spends inside kernels."""
    spent: Counter[int] = Counter()

    def timed(compiled: Callable[..., Any], *arguments: Any) -> Any:
        start = time.perf_counter_ns()
        result = compiled(*arguments)
        spent[threading.get_ident()] += time.perf_counter_ns() - start
        return result

    modules = [sys.modules[name] for name in sys.modules if "dsparse_blocks.kernels" in name]
    kernels = {x for module in modules for x in vars(module).values() if isfunction(x)}
    with ExitStack() as stack:
        for kernel in kernels:
            if compiled := getattr(kernel, "compiled", None):
                stack.enter_context(patch.object(kernel, "compiled", partial(timed, compiled)))
        yield spent


def _shared_jobs(rounds: int) -> Iterator[list[object]]:
    a, v = ds.asarray(banded(20_000, 7, 5)), dense(20_000)
    shape, weight = (1, 1, 2000, 2000), dense(16, 1, 3, 3)
    image = ds.from_coo(scattered_sites(shape, 5000), 1.0, shape)
    jobs: dict[str, Callable[[], ds.Tensor]] = {
        "`A @ A`, 100,000 entries in a band": lambda: a @ a,
        "`A @ v`, the same matrix, split by rows": lambda: ds.matmul(a, v, split="rows"),
        "`conv2d`, 5,000 sites, 1 -> 16": lambda: ds.conv2d(image, weight, split="space"),
    }
    for name, job in jobs.items():
        expect(job().explain().tasks > 1, "a job is not shared")
        totals, beyond = [], []
        with _timed_kernels() as spent:
            for _ in range(30 * rounds):
                spent.clear()
                start = time.perf_counter_ns()
                result = job().compute()
                totals.append(time.perf_counter_ns() - start)
                del result
                beyond.append(totals[-1] - max(spent.values()))
        yield [name, *(f"{median(times) / 1000:,.0f} µs" for times in (totals, beyond))]


def run(rounds: int) -> None:
    columns = ["work", "dsparse", "SciPy", "SciPy / ours"]
    parts = ["job", "call to result", "beyond the busier thread's kernels"]
    print_table("Jobs that a plan shares between threads", parts, _shared_jobs(rounds))
    if folder := os.environ.get("DSPARSE_DATA"):
        rows = (compare(work, rounds)[1] for work in _programs(Path(folder)))
        print_table("A step of a loop", columns, rows)
    else:
        print("\nLoops are not shown: DSPARSE_DATA is not set.")
