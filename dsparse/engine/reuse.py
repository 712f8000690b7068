"""Reusing the plan of an expression whose structure was seen before, as in a loop.

The plan is made for variable inputs. The planner may estimate from their present values, but sees
no bounds or content, just as for a lazy input. So the tasks are right for any blocks with the same
cuts, and the counts in a signature only keep the plan a good one.
"""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any

from dsparse.engine.planning import modelled_seconds
from dsparse.model.machine import ignoring_default_client, local_threads
from dsparse.model.node import Node
from dsparse.model.part import Source, opaque_part
from dsparse.model.settings import rewrites_are_on, task_memory_setting
from dsparse.nodes.sources.resident import GridTemplate, InMemory
from dsparse.plan.costs import SHARING_SECONDS
from dsparse.rewrites.products import REORDER, is_seen_to_be_finite
from dsparse.rewrites.rules import with_inputs
from dsparse.rewrites.simplify import rewrite, simplify_together
from dsparse.run.graph import Graph, build_graph
from dsparse.run.threads import MAX_TASKS, Schedule, data_of, is_small
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.memory import fits

_MAX_PLANS, _MAX_NODES = 128, 256
_MAX_SECONDS = 0.05  # longer work hardly notices planning, and gains from cuts that fit its data
_FEW_VALUES = 1023  # counts up to this are all alike
_MAX_DRIFT = 4  # the factor by which a result's size may differ from the first that a plan gave


def signature_of(nodes: Sequence[Node], roots: Sequence[Node]) -> Hashable | None:
    """What two expressions must share to share a plan. None if this one's cannot be reused."""
    if len(nodes) > _MAX_NODES:
        return None
    numbers: dict[Node, int] = {}
    signature: list[Any] = [local_threads(), task_memory_setting(), rewrites_are_on()]
    for node in nodes:
        numbers[node] = len(numbers)
        signature += type(node), node.shape, node.dtype, node.task_memory
        if type(node) is InMemory and len(node.blocks) <= MAX_TASKS:
            signature += node.cuts, node.fine_cuts, node.site_boxes, node.whole is None
            signature.append(tuple([(i, *_kind(block)) for i, block in node.blocks.items()]))
        elif node.plan_fields is None:
            return None
        else:
            signature.append(tuple([numbers[child] for child in node.inputs]))
            signature += [getattr(node, name) for name in node.plan_fields]
    return (*signature, *[numbers[root] for root in roots])


def _kind(block: Block) -> tuple[Any, ...]:
    magnitude = (block.values.size | _FEW_VALUES).bit_length()
    return block.format, block.order, block.fill is None, magnitude


def _data(nodes: Sequence[Node]) -> dict[Any, Any]:
    """The value of each variable, by its key in a reusable plan."""
    data = {}
    for number, node in enumerate(nodes):
        if type(node) is InMemory:
            name = f"input-{number}"
            data[name, -1] = node.whole
            for place, block in enumerate(node.blocks.values()):
                data[name, place] = block
        elif node.parameter is not None:
            data["parameter", number] = node.parameter
    return data


def _with_variables(nodes: Sequence[Node], roots: Sequence[Node]) -> list[Node]:
    """A copy of the expression, whose inputs and parameters are the variables of `_data`."""
    copies: dict[Node, Node] = {}
    for number, node in enumerate(nodes):
        inputs = [copies[child] for child in node.inputs]
        copies[node] = copy = with_inputs(node, inputs)
        if isinstance(copy, InMemory):
            copy.name, copy.is_variable = f"input-{number}", True
            del copy.grid
        elif node.parameter is not None:
            copy.parameter = opaque_part(Source(("parameter", number), value=node.parameter))
    return [copies[root] for root in roots]


class _Plan:
    """Tasks, and the layout of their results. It refers to no node and no block."""

    def __init__(
        self, roots: Sequence[Node], schedule: Schedule, constants: Graph, is_reordered: bool
    ) -> None:
        self.schedule, self.constants, self.is_reordered = schedule, constants, is_reordered
        self.templates = [GridTemplate(root.planned) for root in roots]
        self.estimated_bytes = sum(root.planned.nbytes for root in roots)
        # Sharing has a cost, which the blocks of a small expression do not repay.
        self.threads = local_threads() if modelled_seconds(roots) > SHARING_SECONDS / 2 else 1
        self.first_size = 0
        self.has_drifted = False

    def run(self, nodes: Sequence[Node], roots: Sequence[Node]) -> list[InMemory] | None:
        if self.is_reordered and not all(map(is_seen_to_be_finite, roots)):
            return None
        if not fits(self.estimated_bytes):
            return None
        blocks = self.schedule.run(_data(nodes) | self.constants, self.threads)
        size = sum([block.values.size for block in blocks]) + _FEW_VALUES
        self.first_size = self.first_size or size
        self.has_drifted = not 1 / _MAX_DRIFT < size / self.first_size < _MAX_DRIFT
        values = iter(blocks)
        return [x.of_blocks([next(values) for _ in x.cells]) for x in self.templates]


def _make_plan(nodes: Sequence[Node], roots: Sequence[Node]) -> _Plan | None:
    """None if the work is too large for its plan to be worth keeping."""
    with ignoring_default_client():
        copies = _with_variables(nodes, roots)
        simplified, rules = simplify_together(copies), [rewrite(root)[1] for root in copies]
        parts = [part for root in simplified for part in root.plan_as_written().parts.values()]
    if modelled_seconds(simplified) > _MAX_SECONDS or not is_small(graph := build_graph(parts)):
        return None
    schedule = Schedule(graph, [part.source.key for part in parts])
    variables = _data(nodes)
    constants = {key: value for key, value in data_of(graph).items() if key not in variables}
    return _Plan(simplified, schedule, constants, any(REORDER in names for names in rules))


class PlanCache:
    """The most recently used signatures. A plan is made when one is seen for the second time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # True: seen once. None: seen again, and found to have no plan worth keeping.
        self._plans: OrderedDict[Hashable, _Plan | bool | None] = OrderedDict()

    def note(self, signature: Hashable) -> None:
        """Record that an expression with this signature is being computed without the cache."""
        self._store(signature, self._plans.get(signature, True))

    def run(
        self, signature: Hashable, nodes: Sequence[Node], roots: Sequence[Node]
    ) -> list[InMemory] | None:
        """The roots' values, or None if there is no plan for them."""
        plan = self._plans.get(signature)
        if plan is None:
            return None
        if isinstance(plan, bool) or plan.has_drifted:
            plan = _make_plan(nodes, roots)
        self._store(signature, plan)
        return plan.run(nodes, roots) if plan else None

    def _store(self, signature: Hashable, plan: _Plan | bool | None) -> None:
        with self._lock:
            self._plans[signature] = plan
            self._plans.move_to_end(signature)
            if len(self._plans) > _MAX_PLANS:
                self._plans.popitem(last=False)


plans = PlanCache()
