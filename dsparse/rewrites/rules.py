"""What a rewrite rule is, and how one is registered and applied."""

import copy
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from typing import Any, TypeVar

from dsparse.model.node import Node

# A rule takes a node whose inputs are already rewritten. It gives an equal expression, or None
# where it does not apply.
Rule = Callable[[Any, "Rewriter"], Node | None]
SomeRule = TypeVar("SomeRule", bound=Rule)
Kind = TypeVar("Kind", bound=Node)

_MAX_STEPS = 64  # rules applied from one node, which bounds both recursion and planning time

_rules: dict[type, list[tuple[str, Rule]]] = defaultdict(list)  # (name, rule) by class of node


def rule(kind: type, name: str) -> Callable[[SomeRule], SomeRule]:
    """Register a rule to be tried on each node of class `kind`. `explain` shows its `name`."""

    def register(function: SomeRule) -> SomeRule:
        _rules[kind].append((name, function))
        return function

    return register


def with_inputs(node: Node, inputs: Sequence[Node], **changes: Any) -> Node:
    """The same operation, not yet planned, on other inputs."""
    clone = copy.copy(node)
    vars(clone).update(grid=None, machine=None, rewriting=None, root_rewriting=None, fusion=None)
    vars(clone).update(changes, inputs=tuple(inputs))
    return clone


class Rewriter:
    """Applies the rules to one node. A rule calls it on each node that the rule creates."""

    def __init__(self, shared: Container[Node]) -> None:
        self._shared = shared  # nodes with several consumers in the expression being planned
        self._steps = 0
        self.applied: list[str] = []  # the names of the rules that applied
        self.consulted: dict[Node, bool] = {}  # whether each node that a rule asked about is shared

    def __call__(self, node: Node) -> Node:
        for name, function in _rules.get(type(node), ()):
            self._steps += 1
            if self._steps <= _MAX_STEPS and (replacement := function(node, self)) is not None:
                if node.is_shown:
                    self.applied.append(name)
                return replacement
            self._steps -= 1
        return node

    def sole_input(self, node: Node, kind: type[Kind]) -> Kind | None:
        """The first input, if of `kind` and unshared: rewriting a shared one repeats its work."""
        if not isinstance(child := node.inputs[0], kind):
            return None
        return None if self.consulted.setdefault(child, child in self._shared) else child
