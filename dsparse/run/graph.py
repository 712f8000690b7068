"""Parts as a Dask graph."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any

from dask.task_spec import DataNode, List, Task, TaskRef

from dsparse.model.machine import current_worker
from dsparse.model.part import Part, Source, gc_paused
from dsparse.model.settings import rewrites_are_on
from dsparse.run.allocator import reusing_freed_memory
from dsparse.run.foreign import culled
from dsparse.run.fusion import fused
from dsparse.run.stragglers import as_task
from dsparse.run.versions import mismatch, own_version
from dsparse_blocks.core.arrow import copy_arrow_buffers
from dsparse_blocks.core.block import Block, Order
from dsparse_blocks.core.memory import process_limits

Graph = dict[Any, Any]


def _worker_limit() -> int | None:
    worker = current_worker()
    return None if worker is None else worker.memory_manager.memory_limit


process_limits.append(_worker_limit)


class _Runner:
    """Every task goes through one, so a worker has imported this module and its memory limit.

    It is pickled with the version of dsparse that made the task.
    """

    __name__ = "run"  # for Dask's logs

    def __init__(self, version: str | None = None) -> None:
        self.version = version

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self.version and self.version != own_version():
            raise mismatch("A worker", own_version(), self.version)
        with as_task(), reusing_freed_memory:
            result = function(*arguments)
            # What Dask keeps must not depend on a mapped file, which could change or be cut short.
            return copy_arrow_buffers(result) if isinstance(result, Block) else result

    def __reduce__(self) -> tuple[Any, ...]:
        return _runner_from, (self.version or own_version(),)


@cache
def _runner_from(version: str) -> _Runner:
    """Later versions must keep this name, or a mismatch would kill the worker that loads a task."""
    return _Runner(version)


run = _Runner()


def reference(part: Part) -> Any:
    """What stands for a part among a task's arguments."""
    block = _task(part.source, None) if part.inline else TaskRef(part.source.key)
    return block if part.axes is None else Task(None, Block.transpose, block, part.axes)


def _deferred(part: Part) -> Any:
    """As `reference`, but an inline part with no inputs becomes a function, to be read lazily."""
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
    if any(part.inline for part in source.inputs):  # inline inputs too must be made inside `run`
        return _steps_task([source])
    # Dask holds a `_data_producer` back until any worker is free for it.
    make = source.task_type or Task
    return make(key, run, source.function, *arguments, _data_producer=source.runs_anywhere)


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
            (child, not child.inline)
            for child in part.source.inputs
            if child.inline or child.source.key not in seen
        ]


def task_groups(outputs: Iterable[Part]) -> list[list[Part]]:
    """The parts that the outputs need, grouped into tasks. Each task has its last part's key."""
    outputs = list(outputs)
    parts = list(keyed_parts(outputs))
    return fused(parts, outputs) if rewrites_are_on() else [[part] for part in parts]


class _Steps:
    """Tasks that run one after another, each result being freed after its last use."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.tasks = [(source.key, _task(source, None)) for source in sources]
        if pin := next((source.pin for source in sources if source.pin), None):
            # A task on the wrong worker starts again on the right one, so find that out first.
            self.tasks.insert(0, (pin.inbox.key, _task(pin.inbox, None)))
        last_uses = {key: n for n, (_, task) in enumerate(self.tasks) for key in task.dependencies}
        self.inputs = sorted(last_uses.keys() - {source.key for source in sources}, key=repr)
        self.freed: list[list[Any]] = [[] for _ in self.tasks]  # the keys to free after each task
        for key, place in last_uses.items():
            self.freed[place].append(key)

    def __call__(self, *inputs: Any) -> Any:
        values = dict(zip(self.inputs, inputs, strict=True))
        for (key, task), freed in zip(self.tasks, self.freed, strict=True):
            values[key] = task(values)
            for used in freed:
                del values[used]
        return values[key]


def _steps_task(sources: Sequence[Source]) -> Any:
    steps, anywhere = _Steps(sources), any(source.runs_anywhere for source in sources)
    return Task(sources[-1].key, run, steps, *map(TaskRef, steps.inputs), _data_producer=anywhere)


@gc_paused()
def build_graph(outputs: Iterable[Part]) -> Graph:
    graph: Graph = {}
    borrowed: dict[int, tuple[Any, list[Any]]] = {}  # each foreign graph, and its needed keys
    for group in task_groups(outputs):
        source = group[-1].source
        if source.function is not None and len(group) == 1:
            graph[source.key] = _task(source, source.key)
        elif source.function is not None:
            graph[source.key] = _steps_task([part.source for part in group])
        elif source.graph is not None:
            borrowed.setdefault(id(source.graph), (source.graph, []))[1].append(source.key)
        elif source.future is not None:
            graph[source.key] = source.future
        else:
            graph[source.key] = DataNode(source.key, source.value)
    for foreign, keys in borrowed.values():
        graph = culled(foreign, keys) | graph
    return graph


def task_keys(graph: Graph) -> list[Any]:
    """Of the tasks to run, leaving out data and futures."""
    return [key for key, node in graph.items() if isinstance(node, Task | tuple)]
