"""Helper threads, and sharing one pass over a block among those that are idle.

Whoever runs a block operation alone says so with `IdleThreads`. Its passes then write disjoint
spans of one result, which saves cutting the operands and joining the results.
"""

import itertools
import os
import threading
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np

from dsparse_blocks.core.dtypes import Array

Result = TypeVar("Result")
Span = tuple[int, int]
# Another library's threads: runs a job on each of them, the caller included, and waits for all.
Team = Callable[[Callable[[], None]], None]

_MIN_SPAN_NANOSECONDS = 90_000  # a span must outlast waking a thread
_FINE_SPAN_NANOSECONDS, _MAX_ROUNDS = 100_000, 4
_PIECE_NANOSECONDS = 1_000_000
_ROW_ENTRIES = 6  # a row's mispredicted end takes as long as this many entries

_helpers = ContextVar("dsparse_helpers", default=0)
_team: ContextVar[Team | None] = ContextVar("dsparse_team", default=None)


class IdleThreads:
    """A context in which block operations have this many threads, the calling one included."""

    def __init__(self, threads: int) -> None:
        self._threads = threads

    def __enter__(self) -> None:
        self._token = _helpers.set(self._threads - 1)

    def __exit__(self, *error: Any) -> None:
        _helpers.reset(self._token)


class IdleTeam(IdleThreads):
    """As `IdleThreads`, where they are those of `team`."""

    def __init__(self, threads: int, team: Team | None) -> None:
        self._threads, self._team = threads, team

    def __enter__(self) -> None:
        super().__enter__()
        self._team_token = _team.set(self._team)

    def __exit__(self, *error: Any) -> None:
        _team.reset(self._team_token)
        super().__exit__()


class _Pool:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], Any]] = SimpleQueue()
        self.threads = 0

    def serve(self) -> None:
        while True:
            self.jobs.get()()


@cache
def _pool(pid: int) -> _Pool:
    """Threads do not survive a fork, so each process has its own pool."""
    return _Pool()


def run_on_helper(job: Callable[[], Any], helpers: int) -> None:
    """Queue a job that raises nothing, and have at least this many helpers for all callers.

    It runs in the caller's context, which holds NumPy's error state among other things.
    """
    pool = _pool(os.getpid())
    pool.jobs.put(partial(copy_context().run, job))
    if pool.threads < helpers:
        pool.threads += 1
        threading.Thread(target=pool.serve, name="dsparse-helper", daemon=True).start()


def idle_threads() -> int:
    """How many threads the caller has, itself included. One outside `IdleThreads`."""
    return _helpers.get() + 1


def span_count(nanoseconds: float) -> int:
    """How many threads should share a pass that would take one this long."""
    if nanoseconds < 2 * _MIN_SPAN_NANOSECONDS:
        return 1
    return min(_helpers.get() + 1, int(nanoseconds // _MIN_SPAN_NANOSECONDS))


def fine_span_count(nanoseconds: float) -> int:
    """As `span_count`, where further spans cost little. They let a faster thread take more."""
    if (threads := span_count(nanoseconds)) == 1:
        return 1
    rounds = min(int(nanoseconds / threads // _FINE_SPAN_NANOSECONDS), _MAX_ROUNDS)
    return threads * max(rounds, 1)


def piece_count(nanoseconds: float) -> int:
    """As `fine_span_count`, for work that is uneven, or whose output should stay in the cache."""
    count = fine_span_count(nanoseconds)
    return 1 if count == 1 else max(count, int(nanoseconds // _PIECE_NANOSECONDS))


def work_spans(work_before: Array, count: int) -> list[Span]:
    """Up to `count` spans of rows with about as much work each, given the work before each row."""
    rows = len(work_before) - 1
    if count == 1:
        return [(0, rows)]
    first, total = int(work_before[0]), int(work_before[-1] - work_before[0])
    marks = np.array([first + total * n // count for n in range(1, count)], work_before.dtype)
    return list(itertools.pairwise(sorted({0, *work_before.searchsorted(marks).tolist(), rows})))


def even_spans(length: int, count: int) -> list[Span]:
    return list(itertools.pairwise([length * n // count for n in range(count + 1)]))


def row_spans(indptr: Array, count: int) -> list[Span]:
    """Spans of compressed rows, with about as much work each."""
    rows = len(indptr) - 1
    if count == 1:
        return [(0, rows)]

    def work_before(row: int) -> int:
        return int(indptr.item(row)) + _ROW_ENTRIES * row

    marks = [work_before(rows) * n // count for n in range(1, count)]
    cuts = [bisect_left(range(rows), mark, key=work_before) for mark in marks]
    return list(itertools.pairwise([0, *cuts, rows]))


def map_spans(function: Callable[[int, int], Result], spans: Sequence[Span]) -> list[Result]:
    """function(start, stop) for each span. The caller takes those that no helper has begun."""
    if len(spans) == 1:
        return [function(*spans[0])]
    helpers, unclaimed = _helpers.get(), list(enumerate(spans))[::-1]
    results: list[Any] = [None] * len(spans)
    outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
    work: list[Any] = [function, results]  # emptied, so that a late helper keeps no data alive

    def run(caught: type[BaseException] = BaseException) -> None:
        while True:
            try:
                place, span = unclaimed.pop()
            except IndexError:
                return
            try:
                work[1][place] = work[0](*span)
                outcomes.put(None)
            except caught as error:
                outcomes.put(error)

    if helpers and (team := _team.get()):
        team(run)
        if outcomes.qsize() < len(spans):  # an interrupt cannot pass through foreign code
            raise KeyboardInterrupt
    else:
        for number in range(1, min(len(spans), helpers + 1)):
            run_on_helper(run, number)
        run(Exception)  # an interrupt does not wait for the others
    errors = [error for _ in spans if (error := outcomes.get())]
    work.clear()
    if errors:
        raise errors[0]
    return results


def sum_spans(add: Callable[[int, int, Array], Any], spans: Sequence[Span], out: Array) -> None:
    """add(start, stop, total) for each span. The totals add up in `out`, which holds zeros."""
    if len(spans) == 1:
        add(*spans[0], out)
        return
    totals = {span: out if span == spans[0] else np.zeros(len(out), out.dtype) for span in spans}
    map_spans(lambda start, stop: add(start, stop, totals[start, stop]), list(totals))
    for total in list(totals.values())[1:]:
        with np.errstate(all="ignore"):
            out += total
