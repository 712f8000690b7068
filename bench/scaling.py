"""Two threads against one, and two worker processes against two threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import dask
import numpy as np

import dsparse as ds
from bench.checks import convolution_check, product_check
from bench.harness import Contender, expect, print_table, race, two_workers
from bench.inputs import dense, rmat, scattered_sites, uniform

_FRESH_BYTES = 2 * 10**9


def _on(settings: dict[str, Any], job: Callable[..., ds.Tensor], *operands: Any) -> ds.Tensor:
    with dask.config.set(settings):
        return job(*operands).persist()


def _jobs() -> Iterator[tuple[str, Callable[..., ds.Tensor], list[Any], Any]]:
    for label, matrix in (
        ("uniform A @ A", uniform(10**6, 10**6, 10)),
        ("power-law A @ A", rmat(17)),
    ):
        a = ds.asarray(matrix)
        yield label, lambda a: a @ a, [matrix], product_check(a, a)
    matrix = uniform(400_000, 1000, 70)
    x = ds.asarray(matrix)
    yield "X.T @ X", lambda x: x.T @ x, [matrix], product_check(x.T, x)
    sites, weight = scattered_sites((1, 10**5, 10**5), 2 * 10**6), dense(3, 3, 32, 32, dtype="f4")
    image = ds.from_sites(sites, dense(sites.shape[1], 32, dtype="f4"), (1, 10**5, 10**5, 32))
    convolve = partial(ds.conv2d, padding=2, layout="NHWC")
    yield "conv2d, 32 -> 32", convolve, [image, weight], convolution_check(image, weight)


def _fill_fresh_pages(threads: int) -> Any:
    fresh = np.empty((threads, _FRESH_BYTES // threads), np.uint8)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda part: part.fill(1), fresh))
    return fresh


def _memory_limit(rounds: int) -> list[object]:
    """How well the machine itself scales at what every large result needs."""

    def check(filled: Any) -> None:
        expect(filled.all(), "some pages were not filled")

    ways = {
        str(threads): Contender(partial(_fill_fresh_pages, threads), check) for threads in (1, 2)
    }
    one, two = race(ways, rounds).values()
    return ["NumPy fills a new 2 GB array", one, two, "", f"{one.median / two.median:.2f}", ""]


def _rows(client: Any, rounds: int) -> Iterator[list[object]]:
    places = {
        "1 thread": {"scheduler": "threads", "num_workers": 1},
        "2 threads": {"scheduler": "threads", "num_workers": 2},
        "2 workers": {"scheduler": client},
    }
    for label, job, operands, check in _jobs():
        contenders = {}
        for name, settings in places.items():
            persisted = [
                _on(settings, lambda x: ds.asarray(x).rechunk("auto"), operand)
                for operand in operands
            ]
            contenders[name] = Contender(partial(_on, settings, job, *persisted), check)
        one, two, workers = race(contenders, rounds).values()
        ratios = (one.median / two.median, workers.median / two.median)
        yield [label, one, two, workers, *(f"{ratio:.2f}" for ratio in ratios)]
    yield _memory_limit(rounds)


def run(rounds: int) -> None:
    columns = ["job", "1 thread", "2 threads", "2 workers", "1 thread / 2", "workers / threads"]
    with two_workers() as client:
        print_table("Scaling, from persisted to persisted", columns, _rows(client, rounds))
