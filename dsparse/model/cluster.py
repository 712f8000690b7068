"""What a client knows of its cluster's workers, asked for as seldom as will do."""

import time
import weakref
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from dsparse_blocks.core.memory import total_bytes

_FRESH_SECONDS = 2  # so that a loop does not ask the scheduler for its workers each round


class Capacity(NamedTuple):
    workers: int
    threads: int  # over all workers
    thread_memory: float  # bytes, for the thread that has least


class Roster:
    def __init__(self) -> None:
        self.workers: Mapping[str, Any] = {}  # by address, as the scheduler describes them
        self.capacity: Capacity | None = None  # None if there are no workers
        # By address, the `system_limits` of each worker that has been asked. Dask overlooks most.
        self.limits: dict[str, Mapping[str, int]] = {}
        self.is_scheduler_checked = False
        self._listed_at = 0.0

    def refresh(self, client: Any) -> None:
        info = client.scheduler_info(n_workers=-1)  # some releases list only five by default
        if not client.asynchronous:
            self.workers, self._listed_at = info["workers"], time.monotonic()
            self.measure()
        elif (count := info.get("n_workers", 0)) != len(self.workers) or not count:
            # An event loop cannot wait for the list, and has only the totals that it last heard.
            threads, memory = info.get("total_threads"), info.get("total_memory")
            memory = memory or count * total_bytes()
            self.capacity = Capacity(count, threads, memory / threads) if count else None
            self.workers, self._listed_at = {}, 0

    def measure(self) -> None:
        workers = self.workers.values()
        shares = [(x["memory_limit"] or total_bytes()) / x["nthreads"] for x in workers]
        bound_threads = Counter[tuple[str, str, int]]()
        for address, worker in self.workers.items():
            for scope, limit in self.limits.get(address, {}).items():
                bound_threads[worker["host"], scope, limit] += worker["nthreads"]
        shares += [limit / threads for (_, _, limit), threads in bound_threads.items()]
        threads = sum(worker["nthreads"] for worker in workers)
        self.capacity = Capacity(len(workers), threads, min(shares)) if workers else None

    @property
    def is_stale(self) -> bool:
        return not self.workers or time.monotonic() - self._listed_at > _FRESH_SECONDS


_rosters: weakref.WeakKeyDictionary[Any, Roster] = weakref.WeakKeyDictionary()


def roster_of(client: Any) -> Roster:
    roster = _rosters.get(client) or _rosters.setdefault(client, Roster())
    if roster.is_stale:
        roster.refresh(client)
    return roster
