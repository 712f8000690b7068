"""Running a graph on a cluster and waiting for it, so that nothing runs on if the wait ends."""

import asyncio
import concurrent.futures
import sys
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask

from dsparse.run.progress import UNFINISHED
from dsparse.run.stragglers import is_writing

# Large graphs are intended: they carry in-memory blocks, as scattered data dies with its worker.
_QUIET_GRAPHS = {"distributed.admin.large-graph-warning-threshold": 2**62}
_WAKE_SECONDS = 0.2  # on Windows, Ctrl-C is noticed only between waits
_POLL_SECONDS, _MAX_STOPPING_SECONDS = 0.02, 30
_ACTIVE_ON_WORKER = ("waiting", "ready", "constrained", "executing", "cancelled", "resumed")


def release(futures: Iterable[Any]) -> None:
    """Give up these futures now. A traceback may refer to them for long, as in a notebook."""
    for future in futures:
        future.release()


@contextmanager
def finished(
    client: Any, graph: Mapping[Any, Any], keys: list[Any], options: Mapping[str, Any]
) -> Iterator[list[Any]]:
    """The keys' futures, once all have succeeded. They are released if the caller then fails."""
    with _submitted(client, graph, keys, options) as futures:
        _wait_for(client, _all_succeed(futures))
        yield futures


def gathered(
    client: Any, graph: Mapping[Any, Any], keys: list[Any], options: Mapping[str, Any]
) -> list[Any]:
    """The keys' values, in this process."""

    async def values() -> Any:
        # If `gather` itself waited, an interrupt would log a traceback for every future.
        await _all_succeed(futures)
        return await client.gather(futures, direct=options.get("direct"))

    with _submitted(client, graph, keys, options) as futures:
        results = list(_wait_for(client, values()))
        release(futures)
    return results


@contextmanager
def _submitted(
    client: Any, graph: Mapping[Any, Any], keys: list[Any], options: Mapping[str, Any]
) -> Iterator[list[Any]]:
    futures: list[Any] = []
    try:
        with dask.config.set(_QUIET_GRAPHS):
            futures += client.get(graph, keys, **{**options, "sync": False})
        yield futures
    except BaseException:
        if futures and is_writing():
            _stop(client, futures)
        else:
            release(futures)
        raise


async def _succeeds(future: Any) -> None:
    if await future.exception() is not None or future.cancelled():
        await future.result()  # raises the cause


async def _all_succeed(futures: Sequence[Any]) -> None:
    """Raises the first failure as soon as it happens."""
    waits = [asyncio.ensure_future(_succeeds(future)) for future in futures]
    try:
        await asyncio.gather(*waits)
    finally:
        for wait in waits:
            wait.cancel()


@contextmanager
def leaving_thread_free() -> Iterator[None]:
    """A worker's task that waits must not hold a thread that the awaited tasks need."""
    with ExitStack() as stack:
        # Outside a task, or in one that has seceded already, there is nothing to leave.
        with suppress(ValueError, KeyError, AttributeError):
            sys.modules["distributed"].secede()
            stack.callback(sys.modules["distributed"].rejoin)
        yield


def _wait_for(client: Any, coroutine: Coroutine[Any, Any, Any]) -> Any:
    outcome = asyncio.run_coroutine_threadsafe(coroutine, client.loop.asyncio_loop)
    try:
        with leaving_thread_free():
            while not concurrent.futures.wait([outcome], _WAKE_SECONDS).done:
                pass
        return outcome.result()
    finally:
        outcome.cancel()


def _has_active_task(keys: set[Any], dask_worker: Any) -> bool:
    tasks = dask_worker.state.tasks
    return any(tasks[key].state in _ACTIVE_ON_WORKER for key in keys & tasks.keys())


def _stop(client: Any, futures: Sequence[Any]) -> None:
    """Release the futures, and wait a while for the end of their tasks."""
    keys, deadline = [future.key for future in futures], time.monotonic() + _MAX_STOPPING_SECONDS

    def wait_while(condition: Callable[[float], bool]) -> None:
        with suppress(Exception):  # the cluster may be gone too, and the first error says more
            while (seconds := deadline - time.monotonic()) > 0 and condition(seconds):
                time.sleep(_POLL_SECONDS)

    def states(seconds: float) -> set[Any]:
        status = client.scheduler.get_task_status
        return set(client.sync(status, keys=keys, callback_timeout=seconds).values())

    def is_on_its_way(seconds: float) -> bool:
        return all(future.status == "pending" for future in futures) and None in states(seconds)

    def is_on_a_worker(seconds: float) -> bool:
        replies = client.run(_has_active_task, set(keys), on_error="ignore")
        return any(replies.values())

    with leaving_thread_free():  # another task may hold the same keys, and need a thread to end
        try:
            wait_while(is_on_its_way)  # or the graph would seem to be gone before it had arrived
        finally:
            release(futures)
        wait_while(lambda seconds: not states(seconds).isdisjoint(UNFINISHED))
        wait_while(is_on_a_worker)
