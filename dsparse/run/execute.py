"""Running parts on whichever scheduler is active."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

import dask
import dask.base
import dask.callbacks
import dask.local
import dask.threaded
from dask.task_spec import DataNode, Task

from dsparse.model.machine import (
    Scheduler,
    client_of,
    find_scheduler,
    is_scheduler_named,
    local_threads,
)
from dsparse.model.part import Part, new_task, opaque_part
from dsparse.run.blas import one_blas_thread
from dsparse.run.foreign import bound, is_future
from dsparse.run.futures import finished, gathered
from dsparse.run.graph import Graph, build_graph, keyed_parts, task_keys
from dsparse.run.notice import listen_to
from dsparse.run.progress import Bar, current_bar
from dsparse.run.queueing import unqueued
from dsparse.run.stragglers import as_run, is_writing
from dsparse.run.threads import Schedule, data_of, is_small
from dsparse.run.workers import prepare_workers
from dsparse_blocks.core.recycling import recycling

Options = Mapping[str, Any]

_COMPUTE_ONLY_OPTIONS = ("scheduler", "optimize_graph", "traverse")  # schedulers do not take these


def _any_future(parts: Sequence[Part]) -> Any:
    foreign = {}
    for part in keyed_parts(parts):
        if part.source.future is not None:
            return part.source.future
        if part.source.graph is not None:
            foreign[id(part.source.graph)] = part.source.graph
    return next((x for graph in foreign.values() for x in graph.values() if is_future(x)), None)


def scheduler_for(parts: Sequence[Part], options: Options) -> Scheduler:
    """The active scheduler, or that of the cluster which holds the inputs if none was named."""
    scheduler = find_scheduler(options)
    if (client := client_of(scheduler)) is None:
        future = _any_future(parts) if options.get("scheduler") is None else None
        return scheduler if future is None else bound(future).client.get
    if client.asynchronous and dask.config.get("admin.async-client-fallback", None):
        return dask.base.get_scheduler(scheduler=client)  # type: ignore[no-any-return]
    return scheduler


class WouldRunError(RuntimeError):
    """Tasks were about to run within `forbid_tasks`, or to be awaited in a client's event loop."""


def require_waiting(client: Any) -> None:
    if client.asynchronous:
        raise WouldRunError(
            "This call would block the event loop of an asynchronous Client. Use `await "
            "client.compute(tensor)` or `await client.persist(tensor)`, or make the call in a "
            "thread, as `asyncio.to_thread` does."
        )


_may_run = ContextVar("dsparse_may_run", default=True)


@contextmanager
def forbid_tasks() -> Iterator[None]:
    """Raise `WouldRunError` if planning needs tasks, as when a persisted block is not ready."""
    token = _may_run.set(False)
    try:
        yield
    finally:
        _may_run.reset(token)


def may_bypass_dask(options: Options) -> bool:
    """Whether nothing was asked for that needs one of Dask's schedulers."""
    return not (
        options
        or is_scheduler_named(options)
        or dask.callbacks.Callback.active
        or current_bar()
        or dask.config.config.get("pool")
        or not _may_run.get()
    )


def prepare_cluster(client: Any, options: Options) -> bool:
    """As `prepare_workers`, if this thread may wait for the cluster."""
    if not _may_run.get():
        raise WouldRunError
    require_waiting(client)
    return prepare_workers(client, options)


def _keywords(options: Options) -> dict[str, Any]:
    return {name: options[name] for name in options if name not in _COMPUTE_ONLY_OPTIONS}


def _for_cluster(client: Any, graph: Graph, keys: list[Any], options: Options) -> Graph:
    prepare_cluster(client, options)
    listen_to(client)
    if (bar := current_bar()) is not None:
        bar.expect(tasks := task_keys(graph))
        bar.follow(client, tasks, keys)
    return unqueued(graph, keys)


def persisted(
    client: Any, parts: Sequence[Part], options: Options
) -> AbstractContextManager[list[Any]]:
    """The parts' futures, as `finished` gives them."""
    keys = [part.source.key for part in parts]
    graph = _for_cluster(client, build_graph(parts), keys, options)
    return finished(client, graph, keys, _keywords(options))


def _submit(scheduler: Scheduler, graph: Graph, keys: list[Any], options: Options) -> list[Any]:
    if not _may_run.get():
        raise WouldRunError
    if scheduler is dask.threaded.get and may_bypass_dask(options) and is_small(graph):
        with as_run() if is_writing() else nullcontext():
            return Schedule(graph, keys).run(data_of(graph), local_threads())
    keywords = _keywords(options)
    if (client := client_of(scheduler)) is not None:
        return gathered(client, _for_cluster(client, graph, keys, options), keys, keywords)
    if (bar := current_bar()) is not None:
        bar.expect(task_keys(graph))
        keywords["callbacks"] = _callbacks_with_bar(bar, keywords.get("callbacks"))
    return _run_here(scheduler, graph, keys, keywords)


def _callbacks_with_bar(bar: Bar, callbacks: Sequence[Any] | None) -> list[Any]:
    """Add a callback that advances `bar`. Passing any disables the global ones, so list them."""
    others = dask.callbacks.Callback.active if callbacks is None else callbacks
    return [*others, (None, None, None, lambda key, *rest: bar.finish([key]), None)]


def _run_here(scheduler: Scheduler, graph: Graph, keys: list[Any], keywords: Options) -> list[Any]:
    if held := [key for key, node in graph.items() if is_future(node)]:
        require_waiting(client := bound(graph[held[0]]).client)
        values = gathered(client, {key: graph[key] for key in held}, held, {})
        graph |= {key: DataNode(key, value) for key, value in zip(held, values, strict=True)}
    if scheduler is not dask.threaded.get:
        return list(scheduler(graph, keys, **keywords))
    if len(task_keys(graph)) <= 1:
        return list(dask.local.get_sync(graph, keys, **keywords))
    with one_blas_thread, as_run(), recycling():
        return list(scheduler(graph, keys, **{"dumps": _in_this_context, **keywords}))


def _in_this_context(message: tuple[Any, Any]) -> tuple[Any, Any]:
    """Dask passes each task through this on its way to a thread, and each result on its way back.

    A task needs the caller's context variables, which releases before 2026 leave behind.
    """
    first, second = message
    return (partial(copy_context().run, first), second) if isinstance(first, Task) else message


def evaluate(parts: Sequence[Part], options: Options) -> list[Any]:
    """The value of each part, in this process."""
    pending = [part for part in parts if part.source.value is None]
    values = {}
    if pending:
        graph, keys = build_graph(pending), [part.source.key for part in pending]
        results = _submit(scheduler_for(pending, options), graph, keys, options)
        values = dict(zip(keys, results, strict=True))
    return [part.view(values.get(part.source.key, part.source.value)) for part in parts]


def summary_task(name: str, function: Callable[..., Any], part: Part, *arguments: Any) -> Part:
    """A task for function(block, *arguments), which gives a small value instead of a block."""
    # Dask's dashboard shows a name only up to its first word that is not all letters.
    name = name.strip("_").replace("_", "-")
    if part.inline:  # the task makes the part too, which may be most of its time
        name = f"{part.source.key[0].rpartition('-')[0]}-{name}"
    return opaque_part(new_task(name, function, part, *arguments))
