"""Applying the rules to a whole expression. The result depends on that expression alone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dsparse.model.node import Node, bottom_up
from dsparse.model.settings import rewrites_are_on
from dsparse.rewrites import arrays, products, windows  # noqa: F401  (importing registers rules)
from dsparse.rewrites.fusing import fuse
from dsparse.rewrites.rules import Rewriter, with_inputs


class Rewriting(NamedTuple):
    """What one node was rewritten to. It is reused while `inputs` and `consulted` still hold."""

    inputs: tuple[Node, ...]  # the node's inputs, rewritten
    consulted: dict[Node, bool]  # see `Rewriter`
    node: Node | None  # None if the node is unchanged, which avoids a reference cycle
    rules: tuple[str, ...]  # that applied to the node or below it
    is_final: bool  # no rule asked about consumers here or below, so it holds in any expression


def simplify(root: Node) -> Node:
    """The expression that is planned in place of `root`."""
    return simplify_together([root])[0]


def simplify_together(roots: Sequence[Node]) -> list[Node]:
    """As `simplify`, but a step that several of the expressions need is not fused into each."""
    return fuse([rewrite(root)[0] for root in roots]) if rewrites_are_on() else list(roots)


def rewrite(root: Node) -> tuple[Node, tuple[str, ...]]:
    """The expression after the rules but before fusing, and the names of those that applied."""
    if not root.inputs or not rewrites_are_on():
        return root, ()
    rewriting = root.root_rewriting or _rewrite_new_nodes(root) or _rewrite_all_nodes(root)
    root.root_rewriting = rewriting
    return rewriting.node or root, rewriting.rules


def _rewrite_new_nodes(root: Node) -> Rewriting | None:
    """Spares a growing chain a walk at each step. None if consumers must be counted after all."""
    done: dict[Node, Rewriting] = {}
    for node in bottom_up([root], lambda node: not (node.rewriting and node.rewriting.is_final)):
        if any(map(node.absorbs, node.inputs)):
            return None
        done[node] = _rewriting(node, {x: done.get(x, x.rewriting) for x in node.inputs}, set())
        if not done[node].is_final:
            return None
    return done.get(root, root.rewriting)


def _rewrite_all_nodes(root: Node) -> Rewriting:
    nodes = bottom_up([root])
    uses = Counter(child for node in nodes for child in node.inputs)
    absorbed = {x for node in nodes for x in node.inputs if uses[x] == 1 and node.absorbs(x)}
    consumers = Counter(child for node in nodes for child in set(node.inputs))
    done: dict[Node, Rewriting] = {}
    shared: set[Node] = set()
    for node in nodes:
        if node not in absorbed:
            done[node] = _rewriting(node, done, shared, tuple(_flattened(node, absorbed)))
            if consumers[node] > 1:
                shared.add(done[node].node or node)
        elif (last := node.rewriting) and not last.is_final:
            node.rewriting = node.root_rewriting = None  # or each link would hold a merged copy
    return done[root]


def _flattened(node: Node, absorbed: set[Node]) -> Iterator[Node]:
    """The node's inputs, with each absorbed one replaced by its inputs in turn.

    A rule would merge a chain from the bottom up, and so copy the inputs at every link.
    """
    pending = [*node.inputs][::-1]
    while pending:
        if (child := pending.pop()) in absorbed:
            pending += child.inputs[::-1]
        else:
            yield child


def _rewriting(
    node: Node, done: dict[Node, Rewriting], shared: set[Node], children: tuple[Node, ...] = ()
) -> Rewriting:
    """Reusing the node's last rewriting, where it still holds, reuses its plan as well."""
    children = children or node.inputs
    inputs = tuple([done[child].node or child for child in children])
    last: Rewriting | None = node.rewriting
    holds = last and all((child in shared) == was for child, was in last.consulted.items())
    if last and holds and last.inputs == inputs:
        return last
    rewriter = Rewriter(shared)
    result = rewriter(node if inputs == node.inputs else with_inputs(node, inputs))
    rules = [name for child in children for name in done[child].rules]
    rules += ["merge concatenations"] * (children != node.inputs) + rewriter.applied
    is_final = not (rewriter.consulted or any(map(node.absorbs, node.inputs)))
    node.rewriting = last = Rewriting(
        inputs,
        rewriter.consulted,
        None if result is node else result,
        tuple(dict.fromkeys(rules)),
        is_final and all(done[child].is_final for child in children),
    )
    return last
