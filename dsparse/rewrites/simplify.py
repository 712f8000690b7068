"""Applying the rules to a whole expression. The result depends on that expression alone."""

from collections import Counter
from typing import NamedTuple

from dsparse.model.node import Node, bottom_up
from dsparse.model.settings import rewrites_are_on
from dsparse.rewrites import arrays, products, windows  # noqa: F401  (importing registers rules)
from dsparse.rewrites.rules import Rewriter, with_inputs


class Rewriting(NamedTuple):
    """A node's cached rewrite, valid in any expression where `inputs` and `consulted` hold."""

    inputs: tuple[Node, ...]  # the node's inputs, after they were rewritten
    consulted: dict[Node, bool]  # whether each node that a rule asked about was shared
    node: Node | None  # the replacement; None if unchanged, which avoids a reference cycle
    rules: tuple[str, ...]  # the names of the rules that applied


def simplify(root: Node) -> Node:
    """The expression that is planned in place of `root`."""
    return rewrite(root)[0] if root.inputs else root


def rewrite(root: Node) -> tuple[Node, list[str]]:
    """The rewritten expression, and the names of the rules that applied."""
    if not rewrites_are_on():
        return root, []
    nodes = list(bottom_up([root]))
    consumers = Counter(child for node in nodes for child in set(node.inputs))
    rewritten: dict[Node, Node] = {}
    shared: set[Node] = set()
    rules: list[str] = []
    for node in nodes:
        rewriting = _rewriting(node, tuple([rewritten[child] for child in node.inputs]), shared)
        rewritten[node] = rewriting.node or node
        rules += rewriting.rules
        if consumers[node] > 1:
            shared.add(rewritten[node])
    return rewritten[root], rules


def _rewriting(node: Node, inputs: tuple[Node, ...], shared: set[Node]) -> Rewriting:
    """Reusing the node's last rewriting, where it still holds, reuses its plan as well."""
    last: Rewriting | None = node.rewriting
    holds = last and all((child in shared) == was for child, was in last.consulted.items())
    if last and holds and last.inputs == inputs:
        return last
    rewriter = Rewriter(shared)
    result = rewriter(node if inputs == node.inputs else with_inputs(node, inputs))
    replacement, rules = None if result is node else result, tuple(rewriter.applied)
    node.rewriting = last = Rewriting(inputs, rewriter.consulted, replacement, rules)
    return last
