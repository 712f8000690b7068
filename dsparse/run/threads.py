"""Running a small graph on this process's threads, without the state of Dask's scheduler.

The calling thread runs tasks too, and wakes helper threads only when more than one is ready. So a
chain of tasks never leaves it, and a run finishes even if every helper is busy elsewhere.
"""

import heapq
import threading
from collections.abc import Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any

from dask.task_spec import DataNode, Task

from dsparse.run.blas import one_blas_thread
from dsparse.run.graph import Graph
from dsparse_blocks.core.threads import IdleThreads, run_on_helper

# Larger graphs are left to Dask, whose ordering takes more care of memory.
MAX_TASKS = 64


def is_small(graph: Graph) -> bool:
    """Whether a `Schedule` can run the graph. Other collections' graphs may have other nodes."""
    kinds = [type(node) for node in graph.values()]
    return kinds.count(Task) <= MAX_TASKS and {Task, DataNode}.issuperset(kinds)


def data_of(graph: Graph) -> dict[Any, Any]:
    return {key: node.value for key, node in graph.items() if type(node) is DataNode}


class Schedule:
    """A graph's tasks without its data, to be run any number of times and by several callers."""

    def __init__(self, graph: Graph, outputs: Sequence[Any]) -> None:
        self.outputs = outputs
        numbers: dict[Any, int] = {}

        def visit(key: Any) -> None:
            """Number tasks depth first, so that running the lowest first frees results early."""
            if key not in numbers and type(graph[key]) is Task:
                for child in sorted(graph[key].dependencies, key=repr):
                    visit(child)
                numbers[key] = len(numbers)

        for key in outputs:
            visit(key)
        self.keys = list(numbers)
        self.tasks = [graph[key] for key in numbers]
        self.inputs = [[numbers[k] for k in t.dependencies if k in numbers] for t in self.tasks]
        self.consumers: list[list[int]] = [[] for _ in numbers]
        for number, inputs in enumerate(self.inputs):
            for child in inputs:
                self.consumers[child].append(number)
        # A result is dropped after this many uses. An output has one more, which never comes.
        self.uses = [len(self.consumers[n]) + (key in outputs) for key, n in numbers.items()]
        self.roots = [number for number, inputs in enumerate(self.inputs) if not inputs]
        self.branches = len(self.roots) > 1 or any(len(tasks) > 1 for tasks in self.consumers)

    def run(self, data: dict[Any, Any], threads: int) -> list[Any]:
        """The outputs' values. `data` has a value for each data key, and is emptied."""
        try:
            if threads > 1 and self.branches:
                with one_blas_thread, IdleThreads(1):
                    _Run(self, data, threads).lead()
            else:
                with IdleThreads(threads):
                    _Run(self, data, 1).lead()
            return [data[key] for key in self.outputs]
        finally:
            data.clear()  # a helper may keep the run alive a little longer


class _Run:
    def __init__(self, schedule: Schedule, values: dict[Any, Any], threads: int) -> None:
        self.schedule, self.values, self.threads = schedule, values, threads
        self.lock = threading.Lock()  # guards all that follows
        self.ready = schedule.roots.copy()  # a heap
        self.missing = list(map(len, schedule.inputs))  # each task's unfinished inputs
        self.uses = schedule.uses.copy()
        self.running = self.helpers = 0
        self.error: BaseException | None = None
        self.is_leader_idle = False
        self.wake_leader: SimpleQueue[None] = SimpleQueue()

    def lead(self) -> None:
        """Run until no task is left. After an error, wait for the tasks that have started."""
        try:
            while self._work(is_leader=True):
                self.wake_leader.get()
        except BaseException as interrupt:
            self.error = interrupt
            raise
        if (error := self.error) is not None:
            self.error, self.ready = None, []  # or its traceback and this run would form a cycle
            try:
                raise error
            finally:
                del error

    def _work(self, is_leader: bool) -> bool:
        """Run ready tasks. Returns whether other threads are still running some."""
        schedule, number = self.schedule, -1
        while True:
            with self.lock:
                if number >= 0:
                    self._finish(number)
                if self.error is not None or not self.ready:
                    if is_leader:
                        self.is_leader_idle = self.running > 0
                    else:
                        self.helpers -= 1
                        if not self.running:
                            self._wake_leader()
                    return self.running > 0
                number = heapq.heappop(self.ready)
                self.running += 1
                if self.ready:
                    self._call_for_help()
            try:
                self.values[schedule.keys[number]] = schedule.tasks[number](self.values)
            except BaseException as error:
                if is_leader and not isinstance(error, Exception):
                    raise
                self.error = self.error or error

    def _finish(self, number: int) -> None:
        self.running -= 1
        for consumer in self.schedule.consumers[number]:
            self.missing[consumer] -= 1
            if not self.missing[consumer]:
                heapq.heappush(self.ready, consumer)
        for child in self.schedule.inputs[number]:
            self.uses[child] -= 1
            if not self.uses[child]:
                self.values.pop(self.schedule.keys[child], None)

    def _wake_leader(self) -> bool:
        was_idle, self.is_leader_idle = self.is_leader_idle, False
        if was_idle:
            self.wake_leader.put(None)
        return was_idle

    def _call_for_help(self) -> None:
        unclaimed = len(self.ready) - self._wake_leader()
        for _ in range(min(unclaimed, self.threads - 1 - self.helpers)):
            self.helpers += 1
            run_on_helper(partial(self._work, False), self.helpers)
