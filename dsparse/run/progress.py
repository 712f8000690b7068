"""A progress bar on stderr for all the tasks that one call runs, on any scheduler."""

import shutil
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar, copy_context
from typing import Any

from dsparse.common.arguments import boolean

_BAR_WIDTH = 24  # characters
_TICK_SECONDS = 0.1  # the shortest pause between redraws
_POLL_TIMEOUT_SECONDS = 2
_POLL_BACKOFF = 10  # the pause after polling a scheduler, as a multiple of the time that poll took
UNFINISHED = ("waiting", "queued", "no-worker", "processing", "erred")  # Dask's task states

_current: ContextVar["Bar | None"] = ContextVar("dsparse_progress", default=None)


class _Screen:
    """The last line of stderr, shared so that a notice never lands in the middle of a bar."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shown = ""

    def draw(self, text: str, *, keep: bool = False) -> None:
        # A closed or missing stderr is no reason to lose a result.
        with self._lock, suppress(AttributeError, OSError, ValueError):
            line = f"\r{text:<{len(self._shown)}}" if self._shown else text
            self._shown = "" if keep else text
            sys.stderr.write(line + "\n" * keep)
            sys.stderr.flush()


screen = _Screen()


def is_terminal() -> bool:
    with suppress(AttributeError, ValueError):
        return sys.stderr.isatty()
    return False


class Bar:
    """Counts tasks by key, so one that runs again, or in several batches, counts once."""

    def __init__(self, label: str) -> None:
        self._label, self._started = label, time.monotonic()
        self._expected: set[Any] = set()
        self._finished: set[Any] = set()
        self._reserved = 0  # tasks counted in the total whose keys are not yet known
        self._followed: tuple[Any, Sequence[Any], Sequence[Any]] | None = None
        self._closed = threading.Event()
        self._drawing = threading.Lock()
        self._drawn: object = None  # the last state drawn, to skip redraws that change nothing

    def expect(self, keys: Iterable[Any]) -> None:
        before = len(self._expected)
        self._expected.update(keys)
        self._reserved = max(self._reserved - (len(self._expected) - before), 0)

    def reserve(self, count: int) -> None:
        self._reserved += count

    def finish(self, keys: Iterable[Any]) -> None:
        self._finished.update([key for key in keys if key in self._expected])

    def follow(self, client: Any, tasks: Sequence[Any], outputs: Sequence[Any]) -> None:
        """From now on, poll the cluster for which of `tasks` have finished."""
        if self._followed is not None:  # a call waits for each graph before it sends the next
            self.finish(self._followed[1])
        self._followed = client, tasks, outputs

    def _poll(self) -> None:
        if self._followed is None:
            return
        client, tasks, outputs = self._followed
        pending = [key for key in tasks if key not in self._finished]
        # Whatever goes wrong with the cluster, the call that waits for it will say so.
        with suppress(Exception):
            status, keys = client.scheduler.get_task_status, [*pending, *outputs]
            states = client.sync(status, keys=keys, callback_timeout=_POLL_TIMEOUT_SECONDS)
            if all(states[key] for key in outputs):  # else the graph has not arrived, or is gone
                self.finish(key for key in pending if states[key] not in UNFINISHED)

    def _draw(self, ending: str | None = None) -> None:
        done, total = len(self._finished), len(self._expected) + self._reserved
        share = done / total if total else float(ending == "")
        hashes = "#" * int(share * _BAR_WIDTH)
        line = (
            f"{self._label} [{hashes:-<{_BAR_WIDTH}}] {int(share * 100):3}%  "
            f"{done:,}/{total:,} tasks  {time.monotonic() - self._started:.1f} s{ending or ''}"
        )
        if on_terminal := is_terminal():
            line = line[: shutil.get_terminal_size().columns - 1]
        # A log or a notebook keeps every line, so redraw there for progress, not for the clock.
        state = line if on_terminal else (int(share * 100), bool(total))
        with self._drawing:
            if ending is not None or (state != self._drawn and not self._closed.is_set()):
                self._drawn = state
                screen.draw(line, keep=ending is not None)

    def tick(self) -> None:
        pause = _TICK_SECONDS
        while not self._closed.wait(pause):
            polled_at = time.monotonic()
            self._poll()
            pause = max(_TICK_SECONDS, _POLL_BACKOFF * min(time.monotonic() - polled_at, 1))
            self._draw()

    def close(self, succeeded: bool) -> None:
        self._closed.set()
        if succeeded:
            self.finish(self._expected)
            self._reserved = 0
        self._draw("" if succeeded else "  stopped")


def current_bar() -> Bar | None:
    return _current.get()


def reserve_tasks(count: int) -> None:
    """Add to the bar's total, if one is shown, tasks that will be sent a few at a time."""
    if (bar := current_bar()) is not None:
        bar.reserve(count)


def progress_bar(label: str, progress: bool) -> AbstractContextManager[None]:
    """If `progress`, show one bar for whatever this thread computes meanwhile."""
    is_new = progress is not False and boolean(progress, "progress") and current_bar() is None
    return _showing_bar(label) if is_new else nullcontext()


@contextmanager
def _showing_bar(label: str) -> Iterator[None]:
    bar, succeeded = Bar(label), False
    token = _current.set(bar)
    # Tick in the caller's context, from which a notebook knows the cell that output belongs to.
    threading.Thread(target=copy_context().run, args=(bar.tick,), daemon=True).start()
    try:
        yield
        succeeded = True
    finally:
        _current.reset(token)
        bar.close(succeeded)
