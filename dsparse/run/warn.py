"""Warnings from tasks, given once for a computation instead of once for each block."""

import sys
import threading
import time
import warnings
from contextlib import suppress
from typing import Any

# A worker is not told when a computation starts, so it forgets a warning after this long.
_WORKER_SECONDS = 2

_lock = threading.Lock()
_given: dict[str, tuple[Any, float]] = {}  # by message: its group of tasks, and when it last came


def forget_warnings() -> None:
    """A new computation starts in this process."""
    _given.clear()


def _worker_task_group() -> Any:
    with suppress(KeyError, ValueError, AttributeError):
        return sys.modules["distributed"].get_worker().get_current_task()[0]
    return None


def warn_once(message: str) -> None:
    group, now = _worker_task_group(), time.monotonic()
    with _lock:
        last = _given.get(message)
        _given[message] = group, now
    if last and last[0] == group and (group is None or now - last[1] < _WORKER_SECONDS):
        return
    # On a worker, `distributed.warn` passes the warning on to the client.
    warn = warnings.warn if group is None else sys.modules["distributed"].warn
    warn(message, RuntimeWarning)
