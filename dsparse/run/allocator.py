"""Letting a task on a worker reuse the memory that it frees.

Dask starts workers with MALLOC_TRIM_THRESHOLD_ set low, so that their resident memory is truthful.
That also makes glibc map fresh pages for every array above 128 kB, which can double a task's time.
So its thresholds are raised while our tasks run, and put back when the last one ends.
"""

import ctypes
import os
import platform
import threading
from contextlib import AbstractContextManager, nullcontext

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # mallopt's names for them
_DEFAULT_MMAP_BYTES = 128 << 10
_REUSED_BYTES = 32 << 20  # the most that glibc allows, and would itself rise to


class _RaisedThresholds:
    def __init__(self, trim_bytes: int) -> None:
        self._libc, self._trim_bytes = ctypes.CDLL(None), trim_bytes
        self._lock, self._tasks = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            self._tasks += 1
            self._libc.mallopt(_M_MMAP_THRESHOLD, _REUSED_BYTES)
            self._libc.mallopt(_M_TRIM_THRESHOLD, 2 * _REUSED_BYTES)

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._tasks -= 1
            if not self._tasks:
                self._libc.mallopt(_M_MMAP_THRESHOLD, _DEFAULT_MMAP_BYTES)
                self._libc.mallopt(_M_TRIM_THRESHOLD, self._trim_bytes)
        self._libc.malloc_trim(0)


def _for_this_process() -> AbstractContextManager[None]:
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    is_low = trim.isdecimal() and int(trim) < _REUSED_BYTES
    if is_low and "MALLOC_MMAP_THRESHOLD_" not in os.environ and platform.libc_ver()[0] == "glibc":
        return _RaisedThresholds(int(trim))
    return nullcontext()


reusing_freed_memory = _for_this_process()
