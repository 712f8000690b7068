"""A few thousand entries in enormous shapes, from coordinates to coordinates."""

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import dsparse as ds
from bench import inputs
from bench.harness import Contender, Timing, expect, print_table, race
from bench.memory import peak_resident_bytes
from dsparse_blocks.core.memory import format_bytes


def _product() -> Contender:
    small = inputs.uniform(1000, 1000, 5).tocoo()
    ids = inputs.scattered_sites((2**40,), 1000)[0]
    coords, expected = ids[np.array(small.coords)], (small @ small).tocsr().sorted_indices().tocoo()

    def run() -> Any:
        a = ds.from_coo(coords, small.data, (2**40, 2**40))
        return (a @ a).to_coo()

    def check(entries: Any) -> None:
        same = np.array_equal(entries[0], ids[np.array(expected.coords)])
        expect(same and np.allclose(entries[1], expected.data), "the product is wrong")

    return Contender(run, check)


def _convolution() -> Contender:
    shape, weight = (1, 1, 10**8, 10**8), np.arange(1.0, 145).reshape(16, 1, 3, 3)
    coords = inputs.scattered_sites(shape, 5000)

    def check(entries: Any) -> None:
        # No two of the sites are neighbours, so each weight appears once for each site.
        counts = np.bincount(entries[1].astype(int))[1:]
        expect(np.array_equal(counts, [5000] * weight.size), "the convolution is wrong")

    return Contender(lambda: ds.conv2d(ds.from_coo(coords, 1.0, shape), weight).to_coo(), check)


def _measure(make: Callable[[], Contender], rounds: int) -> tuple[Timing, int]:
    return race({"": make()}, rounds)[""], peak_resident_bytes()


def _rows(rounds: int) -> Iterator[list[object]]:
    jobs = {"A @ A, 2^40 square": _product, "conv2d, 10^8 square, 1 -> 16": _convolution}
    for label, make in jobs.items():
        # A separate process, so that the peak memory is this job's alone.
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            time, peak = pool.submit(_measure, make, rounds).result()
        yield [label, time, format_bytes(peak)]


def run(rounds: int) -> None:
    print_table(
        "5,000 entries in a huge shape", ["job", "time", "peak of the process"], _rows(rounds)
    )
