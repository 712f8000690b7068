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

_CLEAR_GAIN = 0.6  # another order must take at most this share of the work, as both are estimates

REORDER = "reorder a chain of products"


@rule(Slice, PUSH_SLICE)
def slice_before_product(node: Slice, rewrite: Rewriter) -> Node | None:
    """Only for half of the result or less: larger slices do better to share one product."""
    inner = rewrite.sole_input(node, Matmul)
    if inner is None or any(len(child.shape) != 2 for child in inner.inputs):
        return None
    if not 0 < math.prod(node.shape) <= math.prod(inner.shape) / 2:
        return None
    (a, b, *masks), (rows, columns) = inner.inputs, node.ranges
    if inner.pruning is not None and inner.pruning.k is not None and columns != range(b.shape[1]):
        return None
    a = rewrite(sliced(a, (rows, range(a.shape[1]))))
    b = rewrite(sliced(b, (range(b.shape[0]), columns)))
    mask = rewrite(sliced(masks[0], node.ranges)) if masks else None
    rules = (inner.pruning, inner.semiring, inner.is_complement)
    return rewrite(Matmul(a, b, inner.dtype, inner.split, mask, *rules))


def _is_reorderable(node: Node) -> bool:
    return (
        isinstance(node, Matmul)
        and node.is_ordinary
        and all(len(child.shape) <= 2 for child in node.inputs)
    )


def estimated_entries(node: Node) -> float:
    if isinstance(node, Matmul) and _is_reorderable(node):
        return _work_and_entries(node)[1]
    if isinstance(node, Matmul) and len(node.shape) > 2:  # planning it in full could take long
        a, b = node.inputs[:2]
        densities = [estimated_entries(side) / max(math.prod(side.shape), 1) for side in (a, b)]
        return math.prod(node.shape) * min(math.prod(densities) * a.shape[-1], 1)
    grid = node.plan_as_written()
    return grid.entries + bool(grid.statistics.has_fill) * sum(node.shape)


def _work_and_entries(node: Matmul) -> tuple[float, float]:
    if node.work_and_entries is None:
        a, b = node.inputs
        node.work_and_entries = rough_product(
            estimated_entries(a),
            math.prod(a.shape),
            estimated_entries(b),
            math.prod(b.shape),
            a.shape[-1],
        )
    return node.work_and_entries


def is_seen_to_be_finite(root: Node) -> bool:
    """Whether no resident source holds NaN or infinity, with which a chain's order would matter."""
    for node in bottom_up([root], lambda node: node.is_finite is None):
        if node.is_resident and not node.inputs and node.dtype.kind in "fc":
            parts = list(node.plan_as_written().parts.values())
            node.is_finite = all(query_blocks(parts, is_all_finite, [()] * len(parts)))
        else:
            node.is_finite = all(child.is_finite for child in node.inputs)
    return bool(root.is_finite)


@rule(Matmul, REORDER)
def reorder_chain(node: Matmul, rewrite: Rewriter) -> Node | None:
    """(A @ B) @ C and A @ (B @ C), whichever is clearly cheaper, where both work in one dtype."""
    for side, inner in enumerate(node.inputs if _is_reorderable(node) else ()):
        if not (isinstance(inner, Matmul) and _is_reorderable(inner) and inner.dtype == node.dtype):
            continue
        a, b, c = (node.inputs[0], *inner.inputs) if side else (*inner.inputs, node.inputs[1])
        if len(b.shape) != 2 or any(0 in factor.shape for factor in (a, b, c)):
            continue

        def product(x: Node, y: Node) -> Matmul:
            return Matmul(x, y, node.dtype, "auto")

        first = product(a, b) if side else product(b, c)
        second = product(first, c) if side else product(a, first)
        work = _work_and_entries(first)[0] + _work_and_entries(second)[0]
        written = _work_and_entries(inner)[0] + _work_and_entries(node)[0]
        if work < _CLEAR_GAIN * written and is_seen_to_be_finite(node):
            return rewrite(product(rewrite(first), c) if side else product(a, rewrite(first)))
    return None
