"""When a task fails, hold the error back until the other threads have finished their tasks.

Otherwise they would still be reading or writing files that the caller goes on to change. An
interrupt is held back only during a write, and a second one ends that wait.
"""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar


class _Run:
    def __init__(self) -> None:
        self.changed = threading.Condition()  # guards the other two, and signals a task's end
        self.threads: list[int] = []  # that are running a task now
        self.has_failed = False


# A task runs in the context of the thread that submitted it.
_current: ContextVar[_Run | None] = ContextVar("run", default=None)
_is_writing = ContextVar("dsparse_is_writing", default=False)


@contextmanager
def writing() -> Iterator[None]:
    """Tasks make files, which the caller removes after any failure. So they must have ended."""
    token = _is_writing.set(True)
    try:
        yield
    finally:
        _is_writing.reset(token)


def is_writing() -> bool:
    return _is_writing.get()


@contextmanager
def as_run() -> Iterator[None]:
    token = _current.set(run := _Run())
    try:
        yield
    except BaseException as error:
        with run.changed:
            run.has_failed = True
            if isinstance(error, Exception) or is_writing():
                run.changed.wait_for(lambda: set(run.threads) <= {threading.get_ident()})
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
        run.threads.append(threading.get_ident())
    try:
        yield
    finally:
        with run.changed:
            run.threads.remove(threading.get_ident())
            run.changed.notify_all()
