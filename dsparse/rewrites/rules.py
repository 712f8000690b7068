"""Rewriting an expression before it is planned. The rules are in `ops.rewrites`."""

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import dask

if TYPE_CHECKING:
    from dsparse.plan.node import Node

# A rule takes a node whose inputs are rewritten, and a function to rewrite each node that it
# makes. It gives an equal expression, or None where it does not apply.
Again = Callable[["Node"], "Node"]
Rule = Callable[[Any, Again], "Node | None"]
SomeRule = TypeVar("SomeRule", bound=Rule)

# Rules stop after so many steps from one node, which bounds both recursion and planning time.
_MOST_STEPS = 64

_rules: dict[type, list[tuple[str, Rule]]] = defaultdict(list)


class Rewriting(NamedTuple):
    node: "Node | None"  # None if the node stands as it is
    rules: tuple[str, ...]


def rewrites_are_on() -> bool:
    setting = dask.config.get("dsparse.rewrites", True)
    if setting not in (True, False):
        raise ValueError(f"dsparse.rewrites must be True or False, not {setting!r}")
    return bool(setting)


def rule(kind: type, name: str) -> Callable[[SomeRule], SomeRule]:
    """Have a rule tried on each node of `kind`. `explain` shows its name."""

    def register(function: SomeRule) -> SomeRule:
        _rules[kind].append((name, function))
        return function

    return register


def with_inputs(node: "Node", inputs: Sequence["Node"], **changes: Any) -> "Node":
    """The same operation, not yet planned, on other inputs."""
    made = copy.copy(node)
    vars(made).update(inputs=tuple(inputs), grid=None, machine=None, rewriting=None, **changes)
    made.is_shared = False
    return made


def rewrite(node: "Node", inputs: Sequence["Node"]) -> Rewriting:
    """For a node whose inputs have been rewritten to `inputs`."""
    applied: list[str] = []
    steps = 0

    def again(own: "Node") -> "Node":
        nonlocal steps
        for name, function in _rules.get(type(own), ()):
            steps += 1
            if steps <= _MOST_STEPS and (made := function(own, again)) is not None:
                if own.is_shown:
                    applied.append(name)
                return made
            steps -= 1
        return own

    is_same = all(old is new for old, new in zip(node.inputs, inputs, strict=True))
    made = again(node if is_same else with_inputs(node, inputs))
    return Rewriting(None if made is node else made, tuple(dict.fromkeys(applied)))
