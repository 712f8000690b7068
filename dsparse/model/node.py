"""A node: one operation of a tensor's expression."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dsparse.model.grid import Grid
from dsparse.model.machine import Machine, current_machine
from dsparse.model.part import gc_paused
from dsparse.model.settings import task_memory_setting
from dsparse_blocks.core.block import Block, long_axes
from dsparse_blocks.core.dtypes import DType, Shape


class Node:
    """A subclass sets `op` and implements `lower`, which makes its grid from its inputs' grids."""

    op: str  # the operation's name, as `explain` shows it
    is_resident = False  # the blocks exist already, here or on a cluster, so their counts are real
    is_shown = True  # `explain` lists the node as a step
    is_finite: bool | None = None  # no resident source has NaN or infinity; None until checked
    # The attributes on which lowering depends, besides shape, dtype and inputs. A plan is reused
    # for nodes that agree on them. None if the node holds data, so that its plan cannot be.
    plan_fields: tuple[str, ...] | None = None
    parameter: Any = None  # a value that tasks take, which may change between uses of one plan
    local_bytes = math.inf  # the size of a source that this process holds or can generate
    grid: Grid | None = None  # the plan, once the node is lowered
    machine: Machine | None = None  # what `grid` was planned for; None if it was supplied
    # Cached by `rewrites.simplify`: the node's last `Rewriting`, and its one as a whole expression.
    rewriting: Any = None
    root_rewriting: Any = None
    fusion: Any = None  # cached by `rewrites.fusing`

    def __init__(self, shape: Shape, dtype: DType, *inputs: "Node") -> None:
        self.shape = self.shown_shape = shape  # `explain` shows the latter, in the user's layout
        self.dtype = dtype
        self.inputs = inputs
        self.task_memory = task_memory_setting()  # outranks the setting at planning time

    def __getstate__(self) -> dict[str, Any]:
        # A planned grid suits only its machine, so it is dropped. A supplied grid is kept.
        plan = {} if self.machine is None else {"grid": None, "machine": None}
        return self.__dict__ | plan | {"rewriting": None, "root_rewriting": None, "fusion": None}

    def lower(self, machine: Machine, *inputs: Grid) -> Grid:
        raise TypeError(f"{type(self).__name__} was made with no grid, and cannot make one")

    def seconds(self, *blocks: Block) -> float:
        """A cautious estimate of the time of `run`, if a plan could shorten it. Else zero."""
        return math.inf

    def run(self, *blocks: Block) -> Block:
        """The result from each input as one block, by the function that the node's tasks call."""
        raise TypeError(f"{type(self).__name__} runs only through a plan")

    def stores_fill(self, *inputs: Grid) -> bool:
        """Whether the node is likely to materialise an input's fill, which `explain` marks."""
        return False

    @property
    def fill_remedy(self) -> str:
        """What `explain` advises where it marks `stores_fill`."""
        return ""

    def fill_axes(self, *inputs: set[int]) -> set[int]:
        """The axes along which the planned node's fill may vary, given those of its inputs.

        By default a fill keeps its axis, and an input that is broadcast becomes fill.
        """
        if not inputs:
            parts = self.planned.parts.values()
            blocks = [part.example for part in parts if part.has_fill and not part.nonfinite_fill]
            shapes = (self.shape if x is None or x.fill is None else x.fill.shape for x in blocks)
            return {axis for shape in shapes for axis in long_axes(shape)}
        axes: set[int] = set()
        for child, varied in zip(self.inputs, inputs, strict=True):
            if len(child.shape) != len(self.shape):
                axes.update(range(len(self.shape)) if varied else ())
            elif any(n == 1 < m for n, m in zip(child.shape, self.shape, strict=True)):
                axes.update(long_axes(child.shape))
            else:
                axes |= varied
        return axes & set(long_axes(self.shape))

    def counted(self) -> "Node":
        """For a resident node, an equal one whose grid has its blocks' real counts."""
        return self

    @property
    def futures(self) -> Collection[Any]:
        """Those that the node itself holds, of data on a cluster."""
        return ()

    def without_queries(self) -> "Node":
        """An equal node, with which a plan can be made without asking the workers anything."""
        return self

    def absorbs(self, child: "Node") -> bool:
        """Whether this node can take the child's inputs in its place, as a join of joins can."""
        return False

    @property
    def planned(self) -> Grid:
        assert self.grid is not None
        return self.grid

    def _target(self, machine: Machine) -> Machine:
        return replace(machine, task_memory=self.task_memory) if self.task_memory else machine

    def _needs_plan(self, machine: Machine, setting: int | None) -> bool:
        if self.grid is None or self.machine is None:
            return self.grid is None
        memory = self.task_memory or setting or self.machine.task_memory
        is_resized = memory != self.machine.task_memory
        return is_resized or not self.machine.plans_suit(self._target(machine))

    def plan_as_written(self, options: Mapping[str, Any] | None = None) -> Grid:
        """The grid, without rewrites. An earlier one is kept if it suits the machine."""
        if self.grid is None or self.machine is not None:
            machine = current_machine(options)
            if self._needs_plan(machine, task_memory_setting()):
                self.plan_for(machine)
        return self.planned

    @gc_paused()
    def plan_for(self, machine: Machine) -> None:
        setting = task_memory_setting()
        for node in bottom_up([self], lambda node: node._needs_plan(machine, setting)):
            target = node._target(machine)
            stale, grid = node.grid, node.lower(target, *[child.planned for child in node.inputs])
            # Several threads may plan a node at once; all must go on with the same grid.
            if node.grid is stale:
                node.grid, node.machine = grid, target


def bottom_up(roots: Sequence[Node], visits: Callable[[Node], bool] = bool) -> list[Node]:
    """Each node that `visits` accepts, once, after its inputs. Iterative, so depth is unlimited."""
    order: list[Node] = []
    is_listed: dict[Node, bool] = {}  # False while a node's inputs are being listed
    pending = [*roots][::-1]
    while pending:
        node = pending.pop()
        state = is_listed.get(node)
        if state is None and visits(node):
            is_listed[node] = False
            pending.append(node)
            pending += node.inputs[::-1]
        elif state is False:
            is_listed[node] = True
            order.append(node)
    return order


def possible_fill_axes(root: Node) -> set[int]:
    """The axes along which a planned node's fill may vary. Empty if it is one number."""
    axes: dict[Node, set[int]] = {}
    for node in bottom_up([root], lambda node: node.planned.statistics.has_fill):
        axes[node] = node.fill_axes(*(axes.get(child, set()) for child in node.inputs))
    return axes.get(root, set())
