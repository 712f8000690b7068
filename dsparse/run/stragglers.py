"""When a task fails, hold the error back until Dask's other threads have finished their tasks.

Otherwise they would still be reading or writing files that the caller goes on to change.
"""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar


class _Run:
    def __init__(self) -> None:
        self.changed = threading.Condition()  # guards the other two, and signals a task's end
        self.tasks = 0  # running now
        self.has_failed = False


# Dask's threads inherit the context of the thread that submitted the task.
_current: ContextVar[_Run | None] = ContextVar("run", default=None)


@contextmanager
def as_run() -> Iterator[None]:
    token = _current.set(run := _Run())
    try:
        yield
    except Exception:
        with run.changed:
            run.has_failed = True
            run.changed.wait_for(lambda: not run.tasks)
        raise
    finally:
        _current.reset(token)


def as_task() -> AbstractContextManager[None]:
    run = _current.get()
    return nullcontext() if run is None else _counted_in(run)


@contextmanager
def _counted_in(run: _Run) -> Iterator[None]:
    with run.changed:
        if run.has_failed:
            raise CancelledError
        run.tasks += 1
    try:
        yield
    finally:
        with run.changed:
            run.tasks -= 1
            run.changed.notify_all()
