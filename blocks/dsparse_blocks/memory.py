"""Allocation that is refused, with its size and a way out, when it cannot fit."""

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import DTypeLike

from dsparse_blocks.dtypes import Array, Shape

# Asking the system takes some 100 microseconds, which smaller allocations are spared.
_UNCHECKED_BYTES = 32 << 20

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

SMALLER_BLOCKS = "Use smaller chunks, a lower dsparse.task-memory, or workers with more memory."

# Whatever runs this process may add a limit of its own, in bytes; None stands for no limit.
process_limits: list[Callable[[], int | None]] = []


class TooLargeError(MemoryError):
    """An allocation was counted and cannot fit. The message gives its size and a way out."""


def format_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB", "PB", "EB"):
        if count < 999.5 or unit == "EB":
            break
        count /= 1000
    return f"{count:.3g} {unit}"


def total_bytes() -> int:
    """The memory of this machine, or of the container that this process is in."""
    limits = [psutil.virtual_memory().total]
    for path in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return int(min(limits))


def available_bytes() -> int:
    """How much more this process can take: the least that the machine or any limit leaves."""
    used = psutil.Process().memory_info()
    room = [psutil.virtual_memory().available, total_bytes() - used.rss]
    room += [limit - used.rss for ask in process_limits if (limit := ask())]
    if sys.platform == "linux":
        import resource

        address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
        if address_space != resource.RLIM_INFINITY:
            room.append(address_space - used.vms)
    return int(max(min(room), 0))


def fits(nbytes: float) -> bool:
    return nbytes <= _UNCHECKED_BYTES or nbytes <= available_bytes()


def require(nbytes: int, what: str, way_out: str = SMALLER_BLOCKS) -> None:
    """Refuse to go on unless `nbytes` more fit."""
    if not fits(nbytes):
        raise TooLargeError(
            f"{what} needs at least {format_bytes(nbytes)} ({nbytes:,} bytes), and "
            f"{format_bytes(available_bytes())} is available. {way_out}"
        )


def allocate(shape: int | Shape, dtype: DTypeLike, what: str, *, zeros: bool = False) -> Array:
    cells = math.prod(shape) if isinstance(shape, tuple) else int(shape)
    require(cells * np.dtype(dtype).itemsize, what)
    return np.zeros(shape, dtype) if zeros else np.empty(shape, dtype)


def allocate_entries(
    count: int, index: DTypeLike, dtype: DTypeLike, what: str
) -> tuple[Array, Array]:
    """Column indices and values for `count` entries, counted together."""
    require(count * (np.dtype(index).itemsize + np.dtype(dtype).itemsize), what)
    return np.empty(count, index), np.empty(count, dtype)


def shrink(array: Array, length: int) -> Array:
    """Give back the end of a flat array of which there is no view, without copying the rest."""
    array.resize(length, refcheck=False)
    return array
