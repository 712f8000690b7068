"""Allocation that is refused, with its size and a way out, when it cannot fit."""

import math
import mmap
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import DTypeLike

from dsparse_blocks.core.dtypes import Array, Shape
from dsparse_blocks.kernels.base.machine import CACHE_LINE

# Asking the system takes some 200 microseconds, so it is asked once for each so many bytes.
_UNCHECKED_BYTES = 32 << 20

# Of any limit, this share is left for all that is not counted here.
_USABLE = 0.95

_ALIGNED_FROM = 1 << 18  # bytes, below which aligning takes longer than it saves

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

SMALLER_BLOCKS = "Use smaller chunks, a lower dsparse.task-memory, or workers with more memory."

# Whatever runs this process may add a limit of its own, in bytes; None stands for no limit.
process_limits: list[Callable[[], int | None]] = []

_unchecked = 0.0
_claiming = threading.Lock()


class TooLargeError(MemoryError):
    """An allocation was counted and cannot fit. The message gives its size and a way out.

    >>> import dsparse as ds
    >>> try:
    ...     ds.eye(10**9).to_numpy()
    ... except ds.TooLargeError as error:
    ...     print(error)
    A dense array of shape (1000000000, 1000000000) needs at least 8 EB ... to_coo() ...
    """


def format_bytes(count: float) -> str:
    units = ["B", "kB", "MB", "GB", "TB", "PB", "EB"]
    while count >= 999.5 and len(units) > 1:
        count, units = count / 1000, units[1:]
    return f"{count:.3g} {units[0]}"


@cache
def total_bytes() -> int:
    """The memory of this machine, or of the container that this process is in."""
    limits = [psutil.virtual_memory().total]
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return int(min(limits))


@cache
def _process(pid: int) -> psutil.Process:
    return psutil.Process(pid)


def available_bytes() -> int:
    """How much more this process can take: the least that the machine or any limit leaves."""
    used = _process(os.getpid()).memory_info()
    limits = [total_bytes(), psutil.virtual_memory().available + used.rss]
    limits += [limit for ask in process_limits if (limit := ask())]
    room = min(limits) * _USABLE - used.rss
    if sys.platform == "linux":
        import resource

        address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
        if address_space != resource.RLIM_INFINITY:
            room = min(room, address_space - used.vms)
    return int(max(room, 0))


def fits(nbytes: float) -> bool:
    global _unchecked
    _unchecked += nbytes
    if _unchecked <= _UNCHECKED_BYTES:
        return True
    _unchecked = 0
    return nbytes <= available_bytes()


def fits_on_every_core(nbytes: float) -> bool:
    """Whether tasks could all take this much at once, each unaware of the others."""
    return nbytes <= _UNCHECKED_BYTES or fits(nbytes * (os.cpu_count() or 1))


def require(nbytes: int, what: str, way_out: str = SMALLER_BLOCKS) -> None:
    """Refuse to go on unless `nbytes` more fit."""
    if not fits(nbytes):
        require_within(nbytes, available_bytes(), what, way_out)


def require_within(nbytes: int, room: int, what: str, way_out: str) -> None:
    if nbytes > room:
        raise TooLargeError(
            f"{what} needs at least {format_bytes(nbytes)} ({nbytes:,} bytes), and "
            f"{format_bytes(room)} is available. {way_out}"
        )


def allocate(shape: int | Shape, dtype: DTypeLike, what: str, *, zeros: bool = False) -> Array:
    cells = math.prod(shape) if isinstance(shape, tuple) else int(shape)
    nbytes, make = cells * np.dtype(dtype).itemsize, np.zeros if zeros else np.empty
    if isinstance(shape, tuple) and nbytes >= _ALIGNED_FROM:
        return aligned(cells, dtype, what, zeros=zeros).reshape(shape)
    if fits_on_every_core(nbytes):
        require(nbytes, what)
        return make(shape, dtype)
    # Pages count as used only once written, so write them before another task asks.
    with _claiming:
        require(nbytes, what)
        array = make(shape, dtype)
        array.reshape(-1)[:: mmap.PAGESIZE // array.itemsize] = 0
    return array


def aligned(cells: int, dtype: DTypeLike, what: str, *, zeros: bool = False) -> Array:
    """A flat array that starts on a cache line, so that each vector in it spans one line fewer."""
    nbytes = cells * np.dtype(dtype).itemsize
    require(nbytes, what)
    raw = allocate(nbytes + CACHE_LINE, np.uint8, what, zeros=zeros)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + nbytes].view(dtype)


def allocate_entries(
    count: int, index: DTypeLike, dtype: DTypeLike, what: str
) -> tuple[Array, Array]:
    """Column indices and values for `count` entries, counted together."""
    require(count * (np.dtype(index).itemsize + np.dtype(dtype).itemsize), what)
    return allocate(count, index, what), allocate(count, dtype, what)


def shrink(array: Array, length: int) -> Array:
    """Give back the end of a flat array of which there is no view, without copying the rest."""
    array.resize(length, refcheck=False)
    return array
