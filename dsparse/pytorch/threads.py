"""Running kernels on torch's own threads.

After each of torch's operations its OpenMP threads spin for some milliseconds. Threads of ours
would have to share cores with them, which costs a network a third of its time.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from dsparse_blocks.core.threads import IdleTeam

_JOB = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def _parallel_region() -> Any:
    """The entry point that compilers call for `omp parallel`, if torch's OpenMP has GNU's."""
    if start := getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None):
        start.argtypes, start.restype = (_JOB, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint), None
    return start


def _run_on_team(job: Callable[[], None]) -> None:
    _parallel_region()(_JOB(lambda _: job()), None, torch.get_num_threads(), 0)


def torch_threads() -> IdleTeam:
    return IdleTeam(torch.get_num_threads(), _run_on_team if _parallel_region() else None)


@cache
def _openmp() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="openmp")


@contextmanager
def torch_on_one_thread() -> Iterator[None]:
    """For the calling thread alone, since each has its own limit in OpenMP."""
    torch.get_num_threads()  # a thread's first call would set that limit again
    with _openmp().limit(limits=1):
        yield
