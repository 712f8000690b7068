"""A node: one operation of a tensor's expression."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dsparse.model.grid import Grid
from dsparse.model.machine import Machine, client_of, current_machine, find_scheduler
from dsparse.model.part import gc_paused
from dsparse.model.settings import task_memory_setting
from dsparse_blocks.core.dtypes import DType, Shape


class Node:
    """Subclasses name their `op`, and say in `lower` how their inputs' grids make their own."""

    op: str
    # Whether the blocks exist already, here or on a cluster, so that their counts are real.
    is_resident = False
    is_shown = True  # as a step of `explain`
    is_finite: bool | None = None  # as far as its sources show, once somebody has asked

    def __init__(self, shape: Shape, dtype: DType, *inputs: "Node") -> None:
        self.shape = self.shown_shape = shape
        self.dtype = dtype
        self.inputs = inputs
        self.grid: Grid | None = None
        self.machine: Machine | None = None
        self.rewriting: Any = None  # a memo of `rewrites.simplify`
        self._task_memory = task_memory_setting()

    def __getstate__(self) -> dict[str, Any]:
        # A plan suits the machine that it was made for. A node that was given its grid keeps it.
        plan = {} if self.machine is None else {"grid": None, "machine": None}
        return self.__dict__ | plan | {"rewriting": None}

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        raise TypeError(f"{type(self).__name__} was made with no grid, and cannot make one")

    @property
    def planned(self) -> Grid:
        assert self.grid is not None
        return self.grid

    def _needs_plan(self, on_cluster: bool, task_memory: int | None) -> bool:
        if self.grid is None or self.machine is None:
            return self.grid is None
        wanted = self._task_memory or task_memory or self.machine.task_memory
        return on_cluster > self.machine.on_cluster or wanted != self.machine.task_memory

    def plan_as_written(self, options: Mapping[str, Any] | None = None) -> Grid:
        """The grid, without rewrites. It is made again only for a cluster or a new task memory."""
        if self.grid is None or self.machine is not None:
            on_cluster = client_of(find_scheduler(options or {})) is not None
            if self._needs_plan(on_cluster, task_memory_setting()):
                self.plan_for(current_machine(options))
        return self.planned

    def plan_for(self, machine: Machine) -> None:
        setting = task_memory_setting()
        with gc_paused():
            for node in bottom_up([self], lambda own: own._needs_plan(machine.on_cluster, setting)):
                own = replace(machine, task_memory=node._task_memory or machine.task_memory)
                inputs = [taken.planned for taken in node.inputs]
                stale, grid = node.grid, node.lower(own, *inputs)
                # Threads may plan a node at once; all must go on with the same grid.
                if node.grid is stale:
                    node.grid, node.machine = grid, own


def bottom_up(roots: Sequence[Node], wanted: Callable[[Node], bool] = bool) -> Iterator[Node]:
    """Each node once, after its inputs. There is no recursion, so a chain may be of any length."""
    seen = set()
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        node, inputs_done = pending.pop()
        if inputs_done:
            yield node
        elif id(node) not in seen and wanted(node):
            seen.add(id(node))
            pending.append((node, True))
            pending += [(taken, False) for taken in reversed(node.inputs)]
