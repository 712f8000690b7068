"""Allocation that is refused, with its size and a remedy, when it cannot fit."""

import math
import mmap
import os
import sys
import threading
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import psutil
from numpy.typing import DTypeLike

from dsparse_blocks.core.cgroups import Cgroup, limiting_cgroups
from dsparse_blocks.core.dtypes import Array, DType, Shape
from dsparse_blocks.core.recycling import RECYCLED_FROM, recycled
from dsparse_blocks.kernels.base.machine import CACHE_LINE

# Querying free memory takes some 200 microseconds, so it is done once per this many bytes.
_UNCHECKED_BYTES = 32 << 20

# The share of any limit that may be used. The rest is for allocations that are not counted here.
_USABLE = 0.95

_ALIGNED_FROM = 1 << 18  # bytes, below which aligning takes longer than it saves

SMALLER_BLOCKS = "Use smaller chunks, a lower dsparse.task-memory, or workers with more memory."

# Callbacks that give further limits, such as a Dask worker's, in bytes; None is no limit.
process_limits: list[Callable[[], int | None]] = []

_unchecked = 0.0
_allocation_lock = threading.Lock()


class TooLargeError(MemoryError):
    """An allocation was counted and cannot fit. The message gives its size and a remedy.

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
def _physical_bytes() -> int:
    return int(psutil.virtual_memory().total)


@cache
def _cgroups() -> list[Cgroup]:
    return limiting_cgroups(_physical_bytes())


def _resource_limits() -> dict[str, int]:
    """Those that are set, each by psutil's name for what it bounds. Only Linux enforces them."""
    if sys.platform != "linux":
        return {}
    import resource

    limits = {
        "vms": resource.getrlimit(resource.RLIMIT_AS)[0],
        "data": resource.getrlimit(resource.RLIMIT_DATA)[0],
    }
    return {name: limit for name, limit in limits.items() if limit != resource.RLIM_INFINITY}


def system_limits() -> dict[str, int]:
    """Each limit on this process, by a name that is the same for all processes that share it."""
    own = {f"{name} of {os.getpid()}": limit for name, limit in _resource_limits().items()}
    return own | {str(group.folder): group.limit for group in _cgroups()}


def total_bytes() -> int:
    """The memory of this machine, or the tightest of the system's limits on this process."""
    return min([_physical_bytes(), *system_limits().values()])


@cache
def _process(pid: int) -> psutil.Process:
    return psutil.Process(pid)


def available_bytes() -> int:
    """How many more bytes this process can allocate under the tightest limit."""
    used = _process(os.getpid()).memory_info()
    limits = [total_bytes(), psutil.virtual_memory().available + used.rss]
    limits += [limit for get_limit in process_limits if (limit := get_limit())]
    rooms = [min(limits) * _USABLE - used.rss]
    rooms += [group.limit * _USABLE - group.used_bytes() for group in _cgroups()]
    rooms += [limit - getattr(used, name) for name, limit in _resource_limits().items()]
    return int(max(min(rooms), 0))


def fits(nbytes: float) -> bool:
    global _unchecked
    _unchecked += nbytes
    if _unchecked <= _UNCHECKED_BYTES:
        return True
    _unchecked = 0
    return nbytes <= available_bytes()


def fits_on_every_core(nbytes: float) -> bool:
    """Whether one task on each core could allocate `nbytes` at the same time."""
    return nbytes <= _UNCHECKED_BYTES or fits(nbytes * (os.cpu_count() or 1))


def require(nbytes: int, what: str, remedy: str = SMALLER_BLOCKS) -> None:
    """Raise `TooLargeError` unless `nbytes` more fit."""
    if not fits(nbytes):
        require_within(nbytes, available_bytes(), what, remedy)


def require_within(nbytes: int, room: int, what: str, remedy: str) -> None:
    if nbytes > room:
        raise TooLargeError(
            f"{what} needs at least {format_bytes(nbytes)} ({nbytes:,} bytes), and "
            f"{format_bytes(room)} is available. {remedy}"
        )


def allocate(shape: int | Shape, dtype: DTypeLike, what: str, *, zeros: bool = False) -> Array:
    cells = math.prod(shape) if isinstance(shape, tuple) else int(shape)
    nbytes, make = cells * np.dtype(dtype).itemsize, np.zeros if zeros else np.empty
    if isinstance(shape, tuple) and nbytes >= _ALIGNED_FROM:
        return aligned(cells, dtype, what, zeros=zeros).reshape(shape)
    if fits_on_every_core(nbytes):
        require(nbytes, what)
        return make(shape, dtype)
    # Pages count as used only once written, so write them before another task checks.
    with _allocation_lock:
        require(nbytes, what)
        array = make(shape, dtype)
        array.reshape(-1)[:: mmap.PAGESIZE // array.itemsize] = 0
    return array


def aligned(cells: int, dtype: DTypeLike, what: str, *, zeros: bool = False) -> Array:
    """A flat array that starts on a cache line, so that each vector in it spans one line fewer."""
    nbytes = cells * np.dtype(dtype).itemsize
    make = partial(allocate, nbytes + CACHE_LINE, np.uint8, what, zeros=zeros)
    raw = make() if zeros or nbytes < RECYCLED_FROM else recycled(nbytes + CACHE_LINE, make)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + nbytes].view(dtype)


def allocate_entries(count: int, index: DType, dtype: DType, what: str) -> tuple[Array, Array]:
    """Column indices and values for `count` entries, checked against memory together."""
    require(count * (index.itemsize + dtype.itemsize), what)
    return allocate(count, index, what), allocate(count, dtype, what)


def shrink(array: Array, length: int) -> Array:
    """Truncate a flat array in place, freeing its end. No view of the array may exist."""
    array.resize(length, refcheck=False)
    return array
