"""Graphs that other Dask collections made, and the futures in them."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from dask.core import get_dependencies
from dask.task_spec import Task, TaskRef


def is_future(node: Any) -> bool:
    return hasattr(node, "client") and isinstance(node, TaskRef)


def bound(future: Any) -> Any:
    """The future, with the current client if it has lost its own by being pickled."""
    if future.client is None:
        future.bind_client(sys.modules["distributed"].get_client())
    return future


def futures_in(graph: Mapping[Any, Any]) -> dict[Any, Any]:
    """By key, the futures that a graph holds, as its values or among its tasks' arguments."""
    futures = {}
    pending = [*graph.values()] if "distributed" in sys.modules else []
    while pending:
        node = pending.pop()
        if isinstance(node, Task):
            pending += [*node.args, *node.kwargs.values()] if node.dependencies else ()
        elif type(node) in (tuple, list, dict):
            pending += node.values() if type(node) is dict else node
        elif is_future(node):
            futures[node.key] = node
    return futures


def culled(graph: Mapping[Any, Any], keys: Iterable[Any]) -> dict[Any, Any]:
    """What `keys` need. A key that the graph only refers to is left for a cluster to supply."""
    needed, pending = {}, list(keys)
    while pending:
        if (key := pending.pop()) not in needed and key in graph:
            needed[key] = graph[key]
            pending += get_dependencies(graph, key)
    return needed
