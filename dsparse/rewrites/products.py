"""Rules for products: slicing the operands instead, and choosing the order of a chain."""

import math

from dsparse.model.node import Node, bottom_up
from dsparse.nodes.arrays.indexing import Slice, sliced
from dsparse.nodes.products.matmul import Matmul
from dsparse.plan.estimate import rough_product
from dsparse.rewrites.arrays import PUSH_SLICE
from dsparse.rewrites.rules import Rewriter, rule
from dsparse.run.query import query_blocks
from dsparse_blocks.arrays.elementwise import is_all_finite

# Another order must take at most this share of the work, since both are only estimates.
_CLEAR_GAIN = 0.6


@rule(Slice, PUSH_SLICE)
def slice_before_product(node: Slice, rewrite: Rewriter) -> Node | None:
    """Only a small part: several large slices of one product had better share it."""
    inner = rewrite.sole_input(node, Matmul)
    if inner is None or any(len(own.shape) != 2 for own in inner.inputs):
        return None
    if not 0 < math.prod(node.shape) <= math.prod(inner.shape) / 2:
        return None
    (a, b, *masks), (rows, columns) = inner.inputs, node.ranges
    if inner.pruning is not None and inner.pruning.k is not None and columns != range(b.shape[1]):
        return None
    a = rewrite(sliced(a, (rows, range(a.shape[1]))))
    b = rewrite(sliced(b, (range(b.shape[0]), columns)))
    mask = rewrite(sliced(masks[0], node.ranges)) if masks else None
    return rewrite(Matmul(a, b, inner.dtype, inner.split, mask, inner.pruning))


def _is_plain(node: Node) -> bool:
    return (
        isinstance(node, Matmul)
        and (node.split, node.pruning, len(node.inputs)) == ("auto", None, 2)
        and all(len(own.shape) <= 2 for own in node.inputs)
    )


def _entries(node: Node) -> float:
    if isinstance(node, Matmul) and _is_plain(node):
        return _rough(node)[1]
    grid = node.plan_as_written()
    return grid.entries + bool(grid.statistics.has_fill) * sum(node.shape)


def _rough(node: Matmul) -> tuple[float, float]:
    if node.rough is None:
        a, b = node.inputs
        node.rough = rough_product(
            _entries(a), math.prod(a.shape), _entries(b), math.prod(b.shape), a.shape[-1]
        )
    return node.rough


def _is_seen_to_be_finite(root: Node) -> bool:
    """As far as the blocks that exist show. NaN and infinity do depend on the order."""
    for node in bottom_up([root], lambda own: own.is_finite is None):
        if node.is_resident and not node.inputs and node.dtype.kind in "fc":
            parts = list(node.plan_as_written().parts.values())
            node.is_finite = all(query_blocks(parts, is_all_finite, [()] * len(parts)))
        else:
            node.is_finite = all(own.is_finite for own in node.inputs)
    return bool(root.is_finite)


@rule(Matmul, "reorder a chain of products")
def reorder_chain(node: Matmul, rewrite: Rewriter) -> Node | None:
    """(A @ B) @ C and A @ (B @ C), whichever is clearly cheaper, where both work in one dtype."""
    for side, inner in enumerate(node.inputs if _is_plain(node) else ()):
        if not isinstance(inner, Matmul) or not _is_plain(inner) or inner.dtype != node.dtype:
            continue
        a, b, c = (node.inputs[0], *inner.inputs) if side else (*inner.inputs, node.inputs[1])
        if len(b.shape) != 2 or any(0 in own.shape for own in (a, b, c)):
            continue

        def product(x: Node, y: Node) -> Matmul:
            return Matmul(x, y, node.dtype, "auto")

        first = product(a, b) if side else product(b, c)
        second = product(first, c) if side else product(a, first)
        work, present = _rough(first)[0] + _rough(second)[0], _rough(inner)[0] + _rough(node)[0]
        if work < _CLEAR_GAIN * present and _is_seen_to_be_finite(node):
            return rewrite(product(rewrite(first), c) if side else product(a, rewrite(first)))
    return None
