"""How time, tasks and memory grow with ten times the work, with tasks of 8 MB. Linux only."""

import math
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import dask
import psutil
from dask.callbacks import Callback

import dsparse as ds
from bench.exchanges import EXCHANGES, Exchange, Inputs
from bench.harness import print_table, two_workers
from bench.inputs import rmat, uniform
from bench.memory import added_peak, peak_from_now
from dsparse_blocks.core.memory import format_bytes

_TASK_BYTES = 8_000_000
_OTHERS = [name for name in EXCHANGES if name != "A @ A"]
# The jobs, and a small and a large matrix for them. R-MAT's square grows faster than its entries.
_DATA: list[tuple[str, list[str], Callable[[], list[Any]]]] = [
    ("uniform", [*EXCHANGES], lambda: [uniform(n, n, 4) for n in (300_000, 3_000_000)]),
    ("R-MAT", ["A @ A"], lambda: [rmat(14, 5), rmat(17, 4)]),
    ("R-MAT", _OTHERS, lambda: [rmat(18, 4), rmat(21, 5)]),
]


def _cpu_seconds() -> float:
    """Of this process, with the scheduler, and of the workers."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return float(sum(sum(process.cpu_times()[:2]) for process in processes))


def _write(job: Exchange, inputs: Inputs) -> None:
    job.make(inputs).write(inputs.folder / "result.dsparse")


def _remove(inputs: Inputs) -> None:
    shutil.rmtree(inputs.folder / "result.dsparse")


def _measure(job: Exchange, inputs: Inputs, rounds: int) -> tuple[float, int]:
    """The median CPU time, planning included, and the tasks."""
    _write(job, inputs)
    job.check(inputs, ds.read(inputs.folder / "result.dsparse"))
    _remove(inputs)
    seconds = []
    for _ in range(rounds):
        start = _cpu_seconds()
        _write(job, inputs)
        seconds.append(_cpu_seconds() - start)
        _remove(inputs)
    return median(seconds), job.make(inputs).explain().tasks


def _memory(job: Exchange, inputs: Inputs) -> str:
    """The most resident memory that one task adds, and that the whole job adds on threads."""
    peaks: list[int] = []
    watches: list[Callable[[], int]] = []
    watch = Callback(
        pretask=lambda *_: watches.append(peak_from_now()),
        posttask=lambda *_: peaks.append(watches.pop()()),
    )
    with watch, dask.config.set(scheduler="sync"):
        _write(job, inputs)
    _remove(inputs)
    whole = added_peak(lambda: _write(job, inputs)) or 0
    _remove(inputs)
    return f"{max(peaks) / _TASK_BYTES:.1f}x; {format_bytes(whole)}"


def _growth(job: Exchange, sizes: list[Inputs], scheduler: Any, rounds: int) -> list[str]:
    with dask.config.set(scheduler=scheduler):
        seconds, tasks = zip(*(_measure(job, inputs, rounds) for inputs in sizes), strict=True)
    power = 1 / math.log10(job.work(sizes[1].matrix) / job.work(sizes[0].matrix))
    return [
        f"{seconds[0]:.2f} -> {seconds[1]:.1f} s: {(seconds[1] / seconds[0]) ** power:.1f}x",
        f"{tasks[0]:,} -> {tasks[1]:,}: {(tasks[1] / tasks[0]) ** power:.1f}x",
    ]


def _rows(rounds: int) -> Iterator[list[str]]:
    for label, names, make in _DATA:
        with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
            sizes = [*map(Inputs, make(), (Path(small), Path(large)))]
            for name in names:
                job = EXCHANGES[name]
                row = [f"{name}, {label}", *_growth(job, sizes, "threads", rounds)]
                with two_workers() as client:
                    row += _growth(job, sizes, client, rounds)
                yield [*row, *(_memory(job, inputs) for inputs in sizes)]


def run(rounds: int) -> None:
    columns = ["job", "CPU, threads", "tasks", "CPU, workers", "tasks"]
    columns += [f"{size}: task's memory / aim; job's" for size in ("small", "large")]
    with dask.config.set({"dsparse.task-memory": _TASK_BYTES}):
        print_table("Growth for ten times the work", columns, _rows(min(rounds, 3)))
