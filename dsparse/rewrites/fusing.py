"""Fusing element-wise steps, with the products that they mask and a reduction that follows them.

This comes after the rules, since it goes by all of a node's consumers at once.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsparse.model.node import Node, bottom_up
from dsparse.nodes.arrays.elementwise import Elementwise
from dsparse.nodes.arrays.reduction import Reduce
from dsparse.nodes.arrays.reshape import Reshape, keeps_long_axes, reshaped, with_rank
from dsparse.nodes.arrays.transpose import Transpose, transposed
from dsparse.nodes.fused import Fused, FusedReduce
from dsparse.nodes.products.matmul import Matmul
from dsparse.rewrites.products import estimated_entries
from dsparse.rewrites.rules import with_inputs
from dsparse_blocks.core.block import long_axes
from dsparse_blocks.core.dtypes import Shape

FUSE = "fuse element-wise steps into one pass"
MASK = "multiply only where a formula needs the product"

_MAX_FULL_OPERANDS = 8  # one task holds a block of each
_MASK_GAIN = 3  # a product is masked if it has this many entries for each that is needed
_FEW_CELLS = 1 << 14  # a product this small is not worth masking

View = tuple[int | None, ...]  # for each axis of a fused result, a node's axis, if it has one
Viewed = tuple[Node, View]


class _Fusion(NamedTuple):
    """What a node was last fused to. Reusing that reuses its plan as well."""

    members: tuple[Node, ...]
    inputs: tuple[Node, ...]  # as they were fused in their turn
    node: Node | None  # None if the node is unchanged, which avoids a reference cycle


def _source_axes(node: Node) -> dict[int, int] | None:
    """The input's axis for each long one, if the node only moves axes."""
    if isinstance(node, Transpose):
        return dict(enumerate(node.axes))
    if isinstance(node, Reshape) and keeps_long_axes(source := node.inputs[0].shape, node.shape):
        return dict(zip(long_axes(node.shape), long_axes(source), strict=True))
    return None


def _is_plain_product(node: Node) -> bool:
    return (
        isinstance(node, Matmul)
        and node.is_ordinary
        and min(len(side.shape) for side in node.inputs) > 1
        and min(node.shape[-2:]) > 1
        and math.prod(node.shape) > _FEW_CELLS
    )


def _spread_axes(nodes: Sequence[Node]) -> dict[Node, set[int]]:
    """The axes along which each node may store far more than its inputs, as `r * c` does."""
    spread: dict[Node, set[int]] = defaultdict(set)
    for node in nodes:
        if isinstance(node, Elementwise):
            by_input = [
                spread[x] if x.shape == node.shape else set(long_axes(x.shape)) for x in node.inputs
            ]
            formula = node.chain.steps[0].formula
            numerator = formula.function is np.divide and formula.template[0] is None
            gates = (*formula.gates, *formula.factors, *[0] * numerator)
            if not any(node.inputs[n].shape == node.shape and not by_input[n] for n in gates):
                spread[node] = set().union(*by_input)
        elif _is_plain_product(node):
            spread[node] = set(long_axes(node.shape))
        elif node.inputs and spread[node.inputs[0]] and (axes := _source_axes(node)):
            spread[node] = {axis for axis in axes if axes[axis] in spread[node.inputs[0]]}
    return spread


class _Fuser:
    def __init__(self, nodes: Sequence[Node], roots: Sequence[Node], masks_products: bool) -> None:
        self.roots, self.masks_products = set(roots), masks_products
        self.consumers: dict[Node, set[Node]] = defaultdict(set)
        for node in nodes:
            for child in node.inputs:
                self.consumers[child].add(node)
        self.spread = _spread_axes(nodes)
        # The nodes inside which each is evaluated: itself, if it is an element-wise result.
        self.hosts: dict[Node, set[Node]] = {}
        self.full_operands: dict[Node, set[Node]] = defaultdict(set)  # of each host
        for node in reversed(nodes):
            self._place(node)
        self.fused: dict[Node, Node] = {}
        for node in nodes:
            if not self._is_guest(node) or isinstance(node, Matmul):
                self.fused[node] = self._fuse(node)

    def _is_guest(self, node: Node) -> bool:
        return node in self.hosts and node not in self.hosts[node]

    def _place(self, node: Node) -> None:
        """Move a node into its consumers if they are one chain, or if it is too large to store."""
        consumers, is_step = self.consumers[node], isinstance(node, Elementwise)
        full = {child for child in node.inputs if child.shape == node.shape} if is_step else set()
        is_movable = node not in self.roots and all(
            x in self.hosts and not isinstance(x, Matmul) for x in consumers
        )
        hosts = set().union(*(self.hosts[x] for x in consumers)) if is_movable else set()
        is_link = is_step and len(hosts) == 1 and all(x.shape == node.shape for x in hosts)
        is_link = is_link and all(isinstance(x, Elementwise) for x in consumers)
        fits = all(len(self.full_operands[x] - {node} | full) <= _MAX_FULL_OPERANDS for x in hosts)
        is_alike = all(x.task_memory == node.task_memory for x in hosts)
        if hosts and fits and is_alike and (is_link or len(self.spread[node]) > 1):
            self.hosts[node] = hosts
        elif is_step:
            self.hosts[node] = {node}
        for host in self.hosts.get(node, ()) if is_step else ():
            self.full_operands[host] = self.full_operands[host] - {node} | full

    def _fuse(self, node: Node) -> Node:
        members: list[Node] = [node]
        if isinstance(node, Elementwise) and any(map(self._is_guest, node.inputs)):
            members = bottom_up([node], lambda x: x is node or x not in self.fused)
        inside = set(members)
        inputs = tuple(self.fused[x] for m in members for x in m.inputs if x not in inside)
        source = node.inputs[0] if isinstance(node, Reduce) else None
        streams = isinstance(source, Elementwise) and source not in self.roots
        streams = streams and self.consumers[node.inputs[0]] == {node}
        maskable = [x for m in members for x in m.inputs if x not in inside and self._is_guest(x)]
        maskable *= self.masks_products
        if len(members) == 1 and inputs == node.inputs and not (streams or maskable):
            return node
        key = (*members[:-1], *maskable, *inputs[:streams])
        last: _Fusion | None = node.fusion
        if last is None or (last.members, last.inputs) != (key, inputs):
            fused: Node | None = None
            if streams:
                assert isinstance(node, Reduce) and isinstance(inputs[0], Elementwise)
                fused = FusedReduce(node, inputs[0])
            elif len(members) > 1 or maskable:
                fused = self._chain(node)
            if fused is None and inputs != node.inputs:
                fused = with_inputs(node, inputs)
            node.fusion = last = _Fusion(key, inputs, fused)
        return last.node or node

    def _chain(self, root: Node) -> Fused | None:
        """The root with its guests, each seen along the root's axes. None if that is one step."""
        steps, leaves = self._walk(root)
        operands = {leaf: _viewed(self.fused[leaf[0]], leaf[1]) for leaf in leaves}
        products = {
            leaf: product
            for leaf in leaves
            if self.masks_products and self._is_guest(leaf[0])
            if (product := _viewed_product(self.fused[leaf[0]], leaf[1], root.shape))
        }

        def fused(masked: dict[Viewed, Matmul]) -> Fused:
            plain = [leaf for leaf in leaves if leaf not in masked]
            numbers = {value: n for n, value in enumerate([*plain, *masked, *steps])}
            wiring = tuple(tuple(numbers[x] for x in arguments) for arguments in steps.values())
            nodes = [node for node, _ in steps if isinstance(node, Elementwise)]
            result = Fused(
                nodes, wiring, [operands[x] for x in plain], [*masked.values()], root.shape
            )
            result.task_memory = root.task_memory
            return result

        if len(products) == len(leaves):  # nothing is left to mask them
            products = {}
        if products:
            needed = _needed_entries(fused(products))
            products = {leaf: x for leaf, x in products.items() if _masking_pays(x, needed)}
        is_unchanged = len(steps) == 1 and all(x in self.fused for x in root.inputs)
        return None if is_unchanged and not products else fused(products)

    def _walk(self, root: Node) -> tuple[dict[Viewed, list[Viewed]], list[Viewed]]:
        """The steps with their arguments, inputs first, and the values that they start from."""
        steps: dict[Viewed, list[Viewed]] = {}
        leaves: dict[Viewed, None] = {}
        pending: list[Viewed] = [(root, tuple(range(len(root.shape))))]
        while pending:
            node, view = value = pending[-1]
            arguments = [self._through_views(child, view) for child in node.inputs]
            leaves.update((x, None) for x in arguments if x[0] in self.fused)
            if waiting := [x for x in arguments if x not in steps and x not in leaves]:
                pending += waiting[::-1]
            else:
                steps.setdefault(value, arguments)
                pending.pop()
        return steps, list(leaves)

    def _through_views(self, node: Node, view: View) -> Viewed:
        while node not in self.fused and (axes := _source_axes(node)) is not None:
            node, view = node.inputs[0], tuple(None if x is None else axes.get(x) for x in view)
        return node, view


def _viewed(node: Node, view: View) -> Node:
    """The node with the axes of a fused result."""
    named = [axis for axis in view if axis is not None]
    others = [axis for axis in range(len(node.shape)) if axis not in named]  # of length one
    shape = tuple(1 if axis is None else node.shape[axis] for axis in view)
    return reshaped(node if named == sorted(named) else transposed(node, (*others, *named)), shape)


def _viewed_product(product: Node, view: View, shape: Shape) -> Matmul | None:
    """The product of the viewed sides, if its rows and columns stay the last two axes."""
    rank = len(product.shape)
    if set(view[-2:]) != {rank - 2, rank - 1} or 0 in shape:
        return None
    sides = [_viewed(with_rank(side, rank), view) for side in product.inputs]
    a, b = sides if view[-1] == rank - 1 else sides[::-1]
    return Matmul(a, b, product.dtype, "auto")


def _needed_entries(fused: Fused) -> float:
    """An estimate of the cells at which a formula needs its products."""
    chain, cells = fused.chain, math.prod(fused.shape)
    plain = fused.inputs[: chain.operands - len(fused.products)]
    spanning = [n for n, node in enumerate(plain) if node.shape == fused.shape]
    groups = [[n] for n in chain.likely_gates if n in spanning]
    if not groups and spanning and chain.is_likely_constant(spanning):
        groups = [spanning]
    return min([sum(estimated_entries(plain[n]) for n in group) for group in groups] or [cells])


def _masking_pays(product: Matmul, needed: float) -> bool:
    """Not for a product that is smaller than its sides, which may need an inner split."""
    if needed * _MASK_GAIN > math.prod(product.shape):
        return False
    entries = estimated_entries(product)
    return entries > max(needed * _MASK_GAIN, sum(map(estimated_entries, product.inputs)))


def fuse(roots: Sequence[Node], masks_products: bool = True) -> list[Node]:
    """Equal expressions. Choosing products to mask needs estimates, and so plans their operands."""
    nodes = bottom_up(roots)
    if Elementwise not in map(type, nodes):
        return list(roots)
    fused = _Fuser(nodes, roots, masks_products).fused
    return [fused[root] for root in roots]


def fusion_names(root: Node) -> list[str]:
    """What `explain` shows of the fusing in an expression."""
    nodes = bottom_up([root])
    sources = [x.source for x in nodes if isinstance(x, FusedReduce)]
    chains = [x for x in (*nodes, *sources) if isinstance(x, Fused)]
    return [FUSE] * bool(sources or chains) + [MASK] * any(x.products for x in chains)
