"""Reusing large buffers within a run, since the system clears every page that it hands out."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from dsparse_blocks.core.dtypes import Array

RECYCLED_FROM = 4 << 20  # bytes; malloc reuses smaller buffers by itself
_MAX_WASTE = 1 / 8  # of a reused buffer
_MAX_IDLE = 8

_lock = threading.Lock()
_runs = 0
_idle: deque[Array] = deque(maxlen=_MAX_IDLE)


@contextmanager
def recycling() -> Iterator[None]:
    """Keep freed buffers, for all threads, until the last such context ends."""
    global _runs
    with _lock:
        _runs += 1
    try:
        yield
    finally:
        with _lock:
            _runs -= 1
            _idle.clear()


def _release(buffer: Array) -> None:
    """Takes no lock, since the garbage collector may call it while one is held."""
    if _runs:
        _idle.append(buffer)


def recycled(nbytes: int, make: Callable[[], Array]) -> Array:
    """At least `nbytes` uninitialised bytes: a freed buffer, or else make()."""
    if not _runs:
        return make()
    with _lock:
        for _ in range(len(_idle)):
            if nbytes <= len(buffer := _idle.popleft()) <= nbytes * (1 + _MAX_WASTE):
                break
            _idle.append(buffer)
        else:
            buffer = np.empty(0, np.uint8)
            if _idle:  # so that sizes which no longer occur do not add to the peak
                _idle.popleft()
    buffer = buffer if len(buffer) else make()
    # Every view of the lease refers to the lease, since its base is not an array.
    lease = np.frombuffer(buffer.data, np.uint8)
    weakref.finalize(lease, _release, buffer).atexit = False
    return lease
