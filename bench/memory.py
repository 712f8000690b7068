"""Measuring resident memory, and keeping the supply of fresh pages steady."""

import ctypes
import gc
import mmap
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil


def peak_resident_bytes() -> int:
    """This process's peak memory. On Linux, `getrusage` would include the parent's peak."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def peak_from_now(trim: bool = True) -> Callable[[], int]:
    """A function for the most resident memory that has been added since this call. Linux only."""
    if trim:
        ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = int(psutil.Process().memory_info().rss)
    return lambda: max(peak_resident_bytes() - before, 0)


def added_peak(run: Callable[[], Any]) -> int | None:
    """The most resident memory that a call adds, where the system can tell."""
    if sys.platform != "linux":
        return None
    gc.collect()
    with suppress(OSError, AttributeError):
        peak = peak_from_now()
        run()
        return peak()
    return None


class FreePages:
    """Touches and frees, before each run of a job, a little more memory than its last run added.

    A virtual machine may hand its free pages back to the host within seconds. Such a page then
    costs up to fifty times the usual to touch, which would swamp the job's own time. The job still
    pays for its page faults.
    """

    def __init__(self) -> None:
        self._added_bytes = 0

    @contextmanager
    def backed(self) -> Iterator[None]:
        peak: Callable[[], int] = int
        if sys.platform == "linux":
            with suppress(OSError):
                if size := min(self._added_bytes * 5 // 4, psutil.virtual_memory().available // 2):
                    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as pages:
                        pages.madvise(mmap.MADV_HUGEPAGE)
                        np.frombuffer(pages, np.uint8)[:: mmap.PAGESIZE] = 1
                peak = peak_from_now(trim=False)
        yield
        self._added_bytes = peak()
