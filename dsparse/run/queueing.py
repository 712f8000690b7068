"""Keeping small operands out of the queue of a cluster's scheduler.

Dask holds data, and tasks that are marked as producing it, until a worker has nothing else to do.
Tasks on persisted blocks are never held, so all that can run do, and their results pile up while
the next step awaits one small operand.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from operator import getitem
from typing import Any

from dask.sizeof import sizeof
from dask.task_spec import DataNode, Task, TaskRef
from dask.utils import key_split

from dsparse.model.part import Part, digest
from dsparse.run.foreign import is_future
from dsparse.run.graph import Graph, build_graph

_MAX_BUNDLE_BYTES = 4 << 20
_MANY_CONSUMERS = 8


def _given(value: Any) -> Any:
    return value


def _feeding_many(tasks: Graph) -> set[Any]:
    """The keys of tasks with many consumers, and of all that those need. Barriers do not count."""
    uses = Counter(key for task in tasks.values() for key in task.dependencies)
    pending = [key for key, n in uses.items() if n >= _MANY_CONSUMERS and type(key) is tuple]
    found = set()
    while pending:
        if (key := pending.pop()) not in found and type(tasks.get(key)) is Task:
            found.add(key)
            pending += tasks[key].dependencies
    return found


def unqueued(graph: Graph, outputs: Collection[Any]) -> Graph:
    """An equivalent graph whose small or shared inputs start at once."""
    graph, kept, groups = dict(graph), set(outputs), defaultdict(list)
    tasks = {key: node for key, node in graph.items() if isinstance(node, Task)}
    for key in _feeding_many(tasks):
        if (task := tasks[key]).data_producer:
            graph[key] = tasks[key] = Task(key, task.func, *task.args, **task.kwargs)
    for key, node in graph.items():
        if type(node) is DataNode and key not in kept:
            graph[key] = Task(key, _given, node.value)
            groups[key[0] if type(key) is tuple else key].append(node)

    # Dask also queues any large group of tasks, so the blocks of a small operand travel as one.
    bundled = {}
    for name, nodes in groups.items():
        if len(nodes) > 2 and sum(sizeof(node.value) for node in nodes) <= _MAX_BUNDLE_BYTES:
            bundle = f"{key_split(name)}-{digest(repr([node.key for node in nodes]))}", 0
            graph[bundle] = Task(bundle, _given, [node.value for node in nodes])
            for place, node in enumerate(nodes):
                bundled[node.key] = Task(None, getitem, TaskRef(bundle), place)
                graph[node.key] = Task(node.key, getitem, TaskRef(bundle), place)
    for key, task in tasks.items() if bundled else ():
        if used := {child: bundled[child] for child in task.dependencies if child in bundled}:
            graph[key] = task.substitute(used)
    return graph


def exported_graph(outputs: Collection[Part]) -> Graph:
    """For Dask to run where it will. That is on a cluster, if the graph has persisted blocks."""
    graph = build_graph(outputs)
    has_futures = any(map(is_future, graph.values()))
    return unqueued(graph, [part.source.key for part in outputs]) if has_futures else graph
