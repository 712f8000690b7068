"""Whole jobs with a memory target, each in a new process. Peaks include the interpreter."""

import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import scipy.signal

import dsparse as ds
from bench import inputs
from bench.harness import expect, print_table
from bench.memory import peak_resident_bytes

# The function to time, and the check of its result.
Job = tuple[Callable[[], None], Callable[[], None]]


def _match_names(folder: Path) -> Job:
    matrix = inputs.tf_idf(inputs.names(200_000))
    x = ds.asarray(matrix)

    def check() -> None:
        actual = ds.read(folder / "out.dsparse")[::5000].to_scipy().toarray()
        scores = (matrix[::5000] @ matrix.T).toarray()
        scores[np.arange(40), np.arange(40) * 5000] = 0
        best = [np.sort(rows)[:, -10:] for rows in (actual, scores)]
        expect(np.allclose(best[0], best[1], atol=1e-6), "the matches are wrong")

    matches = ds.matmul(x, x.T, top_k=10, mask=ds.eye(200_000) == 0)
    return lambda: matches.write(folder / "out.dsparse"), check


def _filter_map(folder: Path) -> Job:
    matrix, kernel = inputs.contact_map(300_000, 10**6), inputs.dense(17, 17)
    ds.asarray(matrix).write(folder / "in.dsparse")

    def check() -> None:
        y = ds.read(folder / "out.dsparse")
        for first in (1000, 150_000):
            around, inside = slice(first - 8, first + 1008), slice(first, first + 1000)
            expected = scipy.signal.convolve(matrix[around, around].toarray(), kernel, "valid")
            expect(np.allclose(y[inside, inside].to_numpy(), expected), "the filtered map is wrong")

    filtered = ds.convolve(ds.read(folder / "in.dsparse"), kernel)
    return lambda: filtered.write(folder / "out.dsparse"), check


def _centre(folder: Path) -> Job:
    ds.random((2 * 10**7, 300), 0.03, seed=0).write(folder / "in.dsparse")
    x = ds.read(folder / "in.dsparse")

    def check() -> None:
        means = ds.read(folder / "out.dsparse").mean(axis=0).to_numpy()
        expect(np.abs(means).max() < 1e-12, "the data is not centred")

    return lambda: (x - x.mean(axis=0)).write(folder / "out.dsparse"), check


_JOBS = {
    "top 10 of 200,000 names, without self-matches": _match_names,
    "17 x 17 filter of a 300,000-square contact map of 1M entries": _filter_map,
    "x - x.mean(axis=0) of 180M entries": _centre,
}


def _measured(name: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        job, check = _JOBS[name](Path(folder))
        start = time.perf_counter()
        job()
        seconds, peak = time.perf_counter() - start, peak_resident_bytes()
        check()
        stored = sum(file.stat().st_size for file in Path(folder, "out.dsparse").rglob("*.arrow"))
    return [name, f"{seconds:.1f} s", f"{stored / 1e6:,.0f} MB", f"{peak / 1e6:,.0f} MB"]


def _rows() -> Iterator[list[str]]:
    for name in _JOBS:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            yield pool.apply(_measured, (name,))


def run(rounds: int) -> None:
    print_table("Jobs into a store, on threads", ["job", "time", "result", "peak memory"], _rows())
