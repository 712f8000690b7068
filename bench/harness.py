"""Timing contenders against each other within one run."""

import gc
import math
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from statistics import median
from typing import Any, NamedTuple

from bench.memory import FreePages

# OpenMP threads spin for 200 ms after their work, and would take a core from whoever is next.
_SETTLE_SECONDS = 0.25

Row = Sequence[object]

printed_tables: list[str] = []


class Contender(NamedTuple):
    """`run` goes from resident operands to a finished result; `check` raises if that is wrong."""

    run: Callable[[], Any]
    check: Callable[[Any], None]


class Timing(NamedTuple):
    median: float
    spread: float  # (slowest - fastest) / median

    def __str__(self) -> str:
        digits = (self.median < 0.1) + (self.median < 0.001)
        spread = "" if math.isnan(self.spread) else f" ±{self.spread / 2:.0%}"
        return f"{self.median * 1000:,.{digits}f} ms{spread}"


def race(
    contenders: Mapping[str, Contender],
    rounds: int,
    settle: float = _SETTLE_SECONDS,
    hopeless: float = math.inf,
) -> dict[str, Timing]:
    """Check each contender, which also warms it, then time them in turn.

    `settle` is the pause before each run, in seconds. After two rounds, a contender is dropped if
    its fastest run took more than `hopeless` times the best median.
    """
    pages = {name: FreePages() for name in contenders}
    for name, contender in contenders.items():
        with pages[name].backed():
            result = contender.run()
        contender.check(result)
        del result
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for done in range(rounds):
        # Shuffled each round, since a run changes the caches and free memory for the next one.
        for name, contender in random.Random(done).sample([*contenders.items()], len(contenders)):
            if done > 1 and min(seconds[name]) > hopeless * min(map(median, seconds.values())):
                continue
            gc.collect()
            time.sleep(settle)
            with pages[name].backed():
                start = time.perf_counter()
                result = contender.run()
                seconds[name].append(time.perf_counter() - start)
            del result
    return {
        name: Timing(median(times), (max(times) - min(times)) / median(times))
        for name, times in seconds.items()
    }


@contextmanager
def local_workers(count: int, **options: Any) -> Iterator[Any]:
    """A client of single-threaded worker processes on loopback, each with a folder of its own."""
    from distributed import Client, LocalCluster

    quiet = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(
            n_workers=count, threads_per_worker=1, host="127.0.0.1", **quiet, **options
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


two_workers = partial(local_workers, 2)


def print_table(title: str, columns: Sequence[str], rows: Iterable[Row]) -> list[Row]:
    """A Markdown table, printed a row at a time as the rows are measured. Returns the rows."""
    measured: list[Row] = []
    lines = [f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}\n"]
    print(f"\n## {title}\n\n{lines[0]}", end="", flush=True)
    for row in rows:
        measured.append(row)
        lines.append(f"| {' | '.join(map(str, row))} |\n")
        print(lines[-1], end="", flush=True)
    printed_tables.append("".join(lines))
    return measured


def expect(holds: Any, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)
