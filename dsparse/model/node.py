"""A node: one operation of a tensor's expression."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dsparse.plan.grid import Grid
from dsparse.plan.machine import (
    Machine,
    client_of,
    current_machine,
    find_scheduler,
    task_memory_setting,
)
from dsparse.plan.part import uncollected
from dsparse.plan.rewrite import Rewriting, rewrite, rewrites_are_on
from dsparse_blocks.dtypes import DType, Shape


class Node:
    """Subclasses name their `op`, and say in `lower` how their inputs' grids make their own."""

    op: str
    # Whether the blocks exist already, here or on a cluster, so that their counts are real.
    is_resident = False
    is_shown = True  # as a step of `explain`
    is_shared = False  # whether an expression was seen to take it in several places
    is_finite: bool | None = None  # as far as its sources show, once somebody has asked

    def __init__(self, shape: Shape, dtype: DType, *inputs: "Node") -> None:
        self.shape = self.shown_shape = shape
        self.dtype = dtype
        self.inputs = inputs
        self.grid: Grid | None = None
        self.machine: Machine | None = None
        self.rewriting: Rewriting | None = None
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

    def _needs_plan(self, is_distant: bool, task_memory: int | None) -> bool:
        if self.grid is None or self.machine is None:
            return self.grid is None
        wanted = self._task_memory or task_memory or self.machine.task_memory
        return is_distant > self.machine.distant or wanted != self.machine.task_memory

    def simplest(self) -> "Node":
        """The expression that is planned in this one's place."""
        if not self.inputs or not rewrites_are_on():
            return self
        if self.rewriting is None:
            nodes = list(bottom_up([self], lambda own: own.rewriting is None))
            takers = Counter(taken for node in nodes for taken in set(node.inputs))
            for node in nodes:
                for taken in node.inputs:
                    taken._rewritten.is_shared |= takers[taken] > 1
                made = rewrite(node, [own._rewritten for own in node.inputs])
                node.rewriting = node.rewriting or made  # threads must all go on with one
        return self._rewritten

    @property
    def _rewritten(self) -> "Node":
        assert self.rewriting is not None
        return self.rewriting.node or self

    def plan(self, options: Mapping[str, Any] | None = None) -> Grid:
        """The grid. It is made once, and again only for a cluster or a new task memory."""
        return self.simplest().plan_as_written(options)

    def plan_as_written(self, options: Mapping[str, Any] | None = None) -> Grid:
        if self.grid is None or self.machine is not None:
            is_distant = client_of(find_scheduler(options or {})) is not None
            if self._needs_plan(is_distant, task_memory_setting()):
                self.plan_for(current_machine(options))
        return self.planned

    def plan_for(self, machine: Machine) -> None:
        setting = task_memory_setting()
        with uncollected():
            for node in bottom_up([self], lambda own: own._needs_plan(machine.distant, setting)):
                own = replace(machine, task_memory=node._task_memory or machine.task_memory)
                inputs = [taken.planned for taken in node.inputs]
                stale, grid = node.grid, node.lower(own, *inputs)
                grid.take_hints_from(inputs)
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
