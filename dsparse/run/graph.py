"""Parts as a Dask graph."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import dask.optimization
from dask.task_spec import DataNode, List, Task, TaskRef

from dsparse.model.part import Part, Source, gc_paused
from dsparse.model.settings import rewrites_are_on
from dsparse.run.fusion import fused
from dsparse.run.stragglers import as_task
from dsparse_blocks.core.arrow import detached
from dsparse_blocks.core.block import Block, Order
from dsparse_blocks.core.memory import process_limits

Graph = dict[Any, Any]


def _worker_limit() -> int | None:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].get_worker().memory_manager.memory_limit  # type: ignore[no-any-return]
    except ValueError:
        return None


process_limits.append(_worker_limit)


def run(function: Callable[..., Any], *arguments: Any) -> Any:
    """Every task goes through here, so a worker has imported this module and its memory limit."""
    with as_task():
        result = function(*arguments)
        # What Dask keeps must not depend on a mapped file, which could change or be cut short.
        return detached(result) if isinstance(result, Block) else result


def reference(part: Part) -> Any:
    """What stands for a part among a task's arguments."""
    taken = _task(part.source, None) if part.inline else TaskRef(part.source.key)
    return taken if part.axes is None else Task(None, Block.transpose, taken, part.axes)


def _deferred(part: Part) -> Any:
    """As `reference`, but a block that the task reads for itself is read when it asks."""
    source = part.source
    if not part.inline or source.inputs:
        return reference(part)
    return partial(_read, source.function, source.arguments, part.axes)


def _read(function: Any, arguments: tuple[Any, ...], axes: Order | None) -> Block:
    block: Block = function(*arguments)
    return block if axes is None else block.transpose(axes)


def _task(source: Source, key: Any) -> Any:
    arguments = [
        reference(argument)
        if type(argument) is Part
        else List(*map(_deferred if source.only_crops else reference, argument))
        if type(argument) is list
        else argument
        for argument in source.arguments
    ]
    if key is None:
        return Task(None, source.function, *arguments)
    # Dask holds a producer of data back until a worker is free for it.
    if any(part.inline for part in source.inputs):  # those too must be made inside `run`
        return _steps_task([source])
    return Task(key, run, source.function, *arguments, _data_producer=source.runs_anywhere)


def keyed_parts(outputs: Iterable[Part], seen: set[Any] | None = None) -> Iterator[Part]:
    """A part for each key that the outputs need and that is not yet in `seen`."""
    seen = set() if seen is None else seen
    pending = [(part, True) for part in outputs]
    while pending:
        part, has_key = pending.pop()
        if has_key:
            if part.source.key in seen:
                continue
            seen.add(part.source.key)
            yield part
        pending += [
            (taken, not taken.inline)
            for taken in part.source.inputs
            if taken.inline or taken.source.key not in seen
        ]


def task_groups(outputs: Iterable[Part]) -> list[list[Part]]:
    """All that the outputs need, in groups that are each one key of a graph: their last part's."""
    wanted = list(outputs)
    parts = list(keyed_parts(wanted))
    return fused(parts, wanted) if rewrites_are_on() else [[part] for part in parts]


class _Steps:
    """Tasks that run one after another, each result being let go after its last use."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.tasks = [(source.key, _task(source, None)) for source in sources]
        last_uses = {key: n for n, (_, task) in enumerate(self.tasks) for key in task.dependencies}
        self.inputs = sorted(last_uses.keys() - {source.key for source in sources}, key=repr)
        self.spent: list[list[Any]] = [[] for _ in sources]
        for key, place in last_uses.items():
            self.spent[place].append(key)

    def __call__(self, *inputs: Any) -> Any:
        values = dict(zip(self.inputs, inputs, strict=True))
        for (key, task), spent in zip(self.tasks, self.spent, strict=True):
            values[key] = task(values)
            for used in spent:
                del values[used]
        return values[key]


def _steps_task(sources: Sequence[Source]) -> Any:
    steps, runs_anywhere = _Steps(sources), any(source.runs_anywhere for source in sources)
    return Task(
        sources[-1].key, run, steps, *map(TaskRef, steps.inputs), _data_producer=runs_anywhere
    )


@gc_paused()
def build_graph(outputs: Iterable[Part]) -> Graph:
    graph: Graph = {}
    borrowed: dict[int, tuple[Any, list[Any]]] = {}
    for group in task_groups(outputs):
        source = group[-1].source
        if source.function is not None:
            graph[source.key] = (
                _task(source, source.key)
                if len(group) == 1
                else _steps_task([part.source for part in group])
            )
        elif source.graph is not None:
            borrowed.setdefault(id(source.graph), (source.graph, []))[1].append(source.key)
        elif source.future is not None:
            graph[source.key] = source.future
        else:
            graph[source.key] = DataNode(source.key, source.value)
    for foreign, keys in borrowed.values():
        graph = dask.optimization.cull(foreign, keys)[0] | graph
    return graph


def is_future(node: Any) -> bool:
    return hasattr(node, "client") and isinstance(node, TaskRef)


def count_tasks(graph: Graph) -> int:
    """Tasks to run, as against data that is already somewhere."""
    return sum(isinstance(node, Task | tuple) for node in graph.values())
