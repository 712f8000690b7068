"""The time of A @ A as a task's memory falls from far above the size of A to far below it."""

import itertools
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import dask

import dsparse as ds
from bench.checks import product_check
from bench.harness import Contender, print_table, race, two_workers
from bench.inputs import rmat, uniform

_SIZES = (1 / 8, 1 / 2, 1, 2, 4)  # of B, as multiples of a task's memory


def _squared(matrix: Any, a: ds.Tensor, size: float, result: Path | None) -> ds.Tensor:
    with dask.config.set({"dsparse.task-memory": int(12 * matrix.nnz / size)}):
        if result is None:
            return (a @ a).persist()
        stored = ds.read(result.with_name("a.dsparse"))
        (stored @ stored).write(result, overwrite=True)
    return ds.read(result)


def _row(matrix: Any, folder: Path | None, rounds: int) -> list[str]:
    a = ds.asarray(matrix).persist()
    if folder is not None:
        ds.asarray(matrix, chunks=f"{matrix.nnz // 3} B").write(folder / "a.dsparse")
    result, check = folder and folder / "result.dsparse", product_check(a, a)
    contenders = {str(x): Contender(partial(_squared, matrix, a, x, result), check) for x in _SIZES}
    seconds = [timing.median for timing in race(contenders, rounds).values()]
    step = max(after / before for before, after in itertools.pairwise(seconds))
    return [*(f"{time:.2f} s" for time in seconds), f"{step:.1f}x"]


def _rows(rounds: int) -> Iterator[list[str]]:
    matrices = {"uniform": uniform(10**6, 10**6, 4), "R-MAT": rmat(17, 4)}
    for place, label in itertools.product(("threads", "two workers"), matrices):
        with (
            nullcontext(place) if place == "threads" else two_workers() as scheduler,
            dask.config.set(scheduler=scheduler),
            tempfile.TemporaryDirectory() as folder,
        ):
            yield [f"{label}, {place}, persisted", *_row(matrices[label], None, rounds)]
            yield [f"{label}, {place}, stores", *_row(matrices[label], Path(folder), rounds)]


def run(rounds: int) -> None:
    columns = ["A @ A", *(f"{size:g}" for size in _SIZES), "largest step"]
    print_table("Time, by the size of B over a task's memory", columns, _rows(rounds))
