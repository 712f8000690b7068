"""The scripts in examples/ against those in bench/plain/, each run as a command.

A time runs from the start of Python to its exit, so it includes imports and starting any workers.
Memory is the most that all the command's processes held together. The largest input takes 16 GB
of disk in the temporary folder.
"""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from bench import EXAMPLES
from bench.example_jobs import JOBS
from bench.harness import expect, print_table
from bench.processes import Usage, measure

_WARM_UP_SCALE = 0.02


def _saved(name: str, scale: float, folder: Path) -> Path:
    """Writes the job's input from a child process, so that the memory it took is freed."""
    job = JOBS[name]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(job.save, (job.size(scale), folder / job.file))
    os.sync()  # or the first contender would share the machine with the writing
    return folder / job.file


def _ours(name: str, file: Path, into: Path, *flags: str) -> list[str | Path]:
    weights = file.with_name("weights.npz")
    weight_flags: list[str | Path] = ["--weights", weights] if weights.exists() else []
    return [sys.executable, EXAMPLES / f"{name}.py", file, "--into", into, *weight_flags, *flags]


def _cell(usage: Usage) -> str:
    size = f"{usage.peak_bytes / 1e9:.2f} GB"
    if usage.stopped_by == "memory":
        return f"does not fit: stopped at {size}"
    return f"{'stopped after ' * bool(usage.stopped_by)}{usage.seconds:.1f} s, {size}"


def _row(name: str, scale: float, limit: float, folder: Path) -> list[str]:
    job, file, max_bytes = JOBS[name], _saved(name, scale, folder), _room()
    threads, workers, plain = folders = [
        folder / place for place in ("threads", "workers", "plain")
    ]
    plain.mkdir()
    commands: list[list[str | Path]] = [
        _ours(name, file, threads),
        _ours(name, file, workers, "--workers", "2"),
        [sys.executable, "-m", f"bench.plain.{name}", file, plain],
    ]
    usages = [measure(command, max_bytes) for command in commands[:-1]]
    usages.append(measure(commands[-1], max_bytes, limit))
    answers = [
        output for output, usage in zip(folders, usages, strict=True) if not usage.stopped_by
    ]
    expect(len(answers) > 1, f"{name} has no two answers to compare: {usages}")
    for answer in answers[:-1]:
        job.check(answer, answers[-1])
    has_ratio = not usages[0].stopped_by and not usages[2].stopped_by
    unchecked = ", so the answers are not checked against it" if usages[2].stopped_by else ""
    return [
        name,
        f"{job.size(scale):,} {job.unit}, {file.stat().st_size / 1e6:,.0f} MB",
        *map(_cell, usages[:2]),
        _cell(usages[2]) + unchecked,
        f"{usages[2].seconds / usages[0].seconds:.1f}x" if has_ratio else "",
    ]


def _room() -> float:
    return float(0.9 * psutil.virtual_memory().available)


def _rows(names: Sequence[str], scales: Sequence[float], limit: float) -> Iterator[list[str]]:
    for name in names:
        with tempfile.TemporaryDirectory() as folder:  # so that the kernels are compiled
            file = _saved(name, _WARM_UP_SCALE, Path(folder))
            measure(_ours(name, file, Path(folder)), _room())
        for scale in scales:
            with tempfile.TemporaryDirectory() as folder:
                yield _row(name, scale, limit, Path(folder))


def run(names: Sequence[str], scales: Sequence[float], limit: float) -> None:
    columns = ["job", "input", "threads", "two workers", "plain script", "plain / threads"]
    print_table(
        "The examples, from file to answer", columns, _rows(names or [*JOBS], scales, limit)
    )
