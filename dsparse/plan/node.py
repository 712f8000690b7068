"""A node: one operation of a tensor's expression."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dsparse.plan.grid import Grid
from dsparse.plan.machine import Machine, current_machine, task_memory_setting
from dsparse.plan.part import uncollected
from dsparse_blocks.dtypes import DType, Shape


class Node:
    """Subclasses name their `op`, and say in `lower` how their inputs' grids make their own."""

    op: str
    # Whether the blocks exist already, here or on a cluster, so that their counts are real.
    is_resident = False
    is_shown = True  # as a step of `explain`

    def __init__(self, shape: Shape, dtype: DType, *inputs: "Node") -> None:
        self.shape = self.shown_shape = shape
        self.dtype = dtype
        self.inputs = inputs
        self.grid: Grid | None = None
        self.machine: Machine | None = None
        self._task_memory = task_memory_setting()

    def __getstate__(self) -> dict[str, Any]:
        # A plan suits the machine that it was made for. A node that was given its grid keeps it.
        return (
            self.__dict__
            if self.machine is None
            else self.__dict__ | {"grid": None, "machine": None}
        )

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        raise TypeError(f"{type(self).__name__} was made with no grid, and cannot make one")

    def plan(self, options: Mapping[str, Any] | None = None) -> Grid:
        """The grid, planned once: for the scheduler that is active when it is first needed."""
        return self.grid or self.plan_for(current_machine(options))

    @uncollected()
    def plan_for(self, machine: Machine) -> Grid:
        for node in bottom_up([self], unplanned_only=True):
            own = replace(machine, task_memory=node._task_memory) if node._task_memory else machine
            grid = node.lower(own, *(taken.plan() for taken in node.inputs))
            # Threads may plan a node at once; all must go on with the same grid.
            if node.grid is None:
                node.grid, node.machine = grid, own
        assert self.grid is not None
        return self.grid


def bottom_up(roots: Sequence[Node], unplanned_only: bool = False) -> Iterator[Node]:
    """Each node once, after its inputs. There is no recursion, so a chain may be of any length."""
    seen = set()
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        node, inputs_done = pending.pop()
        if inputs_done:
            yield node
        elif id(node) not in seen and not (unplanned_only and node.grid is not None):
            seen.add(id(node))
            pending.append((node, True))
            pending += [(taken, False) for taken in reversed(node.inputs)]
