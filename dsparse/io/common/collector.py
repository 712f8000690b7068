"""Pausing Python's garbage collector while h5py reads through a Python file object.

h5py holds its one lock while it waits for the bytes, which fsspec fetches on another thread. If a
collection began on that thread and freed any h5py object, each would wait for the other for ever.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()
_pauses, _was_enabled = 0, False


@contextmanager
def collector_paused() -> Iterator[None]:
    """Any number of threads may pause it at once."""
    global _pauses, _was_enabled
    with _lock:
        if not _pauses:
            _was_enabled = gc.isenabled()
            gc.disable()
        _pauses += 1
    try:
        yield
    finally:
        with _lock:
            _pauses -= 1
            if _was_enabled and not _pauses:
                gc.enable()
        if _was_enabled and _pauses:  # pauses may overlap for a whole job, and this thread can wait
            gc.collect(1)
