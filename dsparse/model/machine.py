"""Where a plan will run: the scheduler, its threads and workers, and their memory."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.base
import dask.local
import dask.multiprocessing
import dask.system
import dask.threaded

from dsparse.model.cluster import roster_of
from dsparse.model.settings import task_memory_setting
from dsparse_blocks.core.memory import total_bytes

Scheduler = Callable[..., Any]

# A task's default share of its thread's memory. A worker also holds finished blocks and Python
# itself, and Dask starts spilling at 60%.
_TASK_SHARE = 1 / 5
# Cap on a piece, the data that one task allocates for itself, even where memory allows more. It
# keeps a job from file to file small, and larger pieces are no faster.
_PIECE_BYTES = 256 << 20
BLOCKS_PER_PIECE = 8  # a task reads several blocks and makes a larger one
_OUTGROWN = 2  # a plan is made again once its cluster has this many times the threads
_DEFAULT_CLIENT = None, "distributed", "dask.distributed"  # the settings that ask for it

_is_local = ContextVar("dsparse_is_local", default=False)


@dataclass(frozen=True)
class Machine:
    workers: int  # processes; tasks in one process share memory
    threads: int  # over all workers
    task_memory: int  # bytes that one task may hold at its peak
    on_cluster: bool  # whether tasks run outside this process
    is_pool: bool = False  # they run in a pool of processes, which cannot talk to each other
    is_assumed: bool = False  # the cluster has yet to get these workers

    @property
    def piece_bytes(self) -> int:
        return min(self.task_memory, _PIECE_BYTES)

    @property
    def block_bytes(self) -> int:
        return max(self.piece_bytes // BLOCKS_PER_PIECE, 1)

    @property
    def remote_share(self) -> float:
        """The chance that a block is on another worker."""
        return 1 - 1 / self.workers

    @property
    def sharing_tasks(self) -> int:
        """How many tasks split the memory charge for a shared operand; 1 under a user's limit."""
        is_automatic = self.task_memory == _automatic_task_memory(self.threads)
        return self.threads if is_automatic and not self.on_cluster else 1

    def plans_suit(self, other: "Machine") -> bool:
        """Whether a plan for this machine will do for `other`."""
        if not (other.on_cluster and self.on_cluster):
            return not other.on_cluster
        if self.is_assumed or self.is_pool != other.is_pool:
            return self == other
        has_grown = other.threads >= _OUTGROWN * self.threads
        return other.is_assumed or not (has_grown or other.task_memory < self.task_memory)

    def still_growing(self) -> "Machine":
        """For a cluster whose first workers have just come. With few tasks it would get no more."""
        copies = -(-local_threads() // self.threads)
        if copies == 1:
            return self
        workers, threads = self.workers * copies, self.threads * copies
        return replace(self, workers=workers, threads=threads, is_assumed=True)

    def __str__(self) -> str:
        threads = f"{self.threads} thread{'s' * (self.threads != 1)}"
        if not self.on_cluster:
            return f"{threads} sharing this process's memory"
        return f"{self.workers} worker{'s' * (self.workers != 1)} with {threads} in all"


def _automatic_task_memory(threads: int) -> int:
    return int(total_bytes() / threads * _TASK_SHARE)


def find_scheduler(options: Mapping[str, Any]) -> Scheduler:
    """The scheduler that Dask would use, found without needlessly importing `distributed`."""
    if not is_scheduler_named(options) and (_is_local.get() or "distributed" not in sys.modules):
        return dask.threaded.get  # type: ignore[no-any-return]
    # Dask's look-up refuses a client from within its event loop, where Dask also asks for graphs.
    named = options.get("scheduler") or dask.config.config.get("scheduler")
    if hasattr(named, "scheduler_info"):
        return named.get  # type: ignore[no-any-return]
    if named in _DEFAULT_CLIENT:
        with suppress(KeyError, ValueError):
            return sys.modules["distributed"].get_client().get  # type: ignore[no-any-return]
    return dask.base.get_scheduler(scheduler=options.get("scheduler")) or dask.threaded.get  # type: ignore[no-any-return]


def is_scheduler_named(options: Mapping[str, Any]) -> bool:
    """Whether the user chose a scheduler, as opposed to a `Client` making itself the default."""
    configured = dask.config.config.get("scheduler")
    return bool(options.get("scheduler") or (configured and configured != "dask.distributed"))


@contextmanager
def ignoring_default_client() -> Iterator[None]:
    """Plan for this process's threads and run on them, unless a scheduler is named."""
    token = _is_local.set(True)
    try:
        yield
    finally:
        _is_local.reset(token)


def client_of(scheduler: Scheduler) -> Any:
    """The `distributed.Client` behind a scheduler, or None."""
    owner = getattr(scheduler, "__self__", None)
    return owner if hasattr(owner, "scheduler_info") else None


def default_client() -> Any:
    """The client that a call with no options would use, or None."""
    return client_of(find_scheduler({}))


def current_worker() -> Any:
    """The Dask worker whose task this thread is running, or None."""
    if "distributed" in sys.modules:
        with suppress(ValueError, AttributeError):  # the latter while it is being imported
            return sys.modules["distributed"].get_worker()
    return None


def local_threads() -> int:
    config = dask.config.config
    return int(config.get("num_workers") or config.get("num-workers") or dask.system.CPU_COUNT)


def current_machine(options: Mapping[str, Any] | None = None) -> Machine:
    options = options or {}
    scheduler = find_scheduler(options)
    setting = task_memory_setting()
    client = client_of(scheduler)
    if client is not None and (capacity := roster_of(client).capacity):
        task_memory = setting or int(capacity.thread_memory * _TASK_SHARE)
        return Machine(capacity.workers, capacity.threads, task_memory, on_cluster=True)

    # A cluster that has no workers yet is taken to be like this machine.
    threads = options.get("num_workers") or local_threads()
    threads = 1 if scheduler is dask.local.get_sync else threads
    is_pool = scheduler is dask.multiprocessing.get
    on_cluster = client is not None or is_pool
    task_memory = setting or _automatic_task_memory(threads)
    workers = threads if on_cluster else 1
    return Machine(
        workers, threads, task_memory, on_cluster, is_pool, is_assumed=client is not None
    )
