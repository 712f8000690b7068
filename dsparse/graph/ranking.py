"""PageRank by the power method: each step multiplies the ranks by the weights."""

from numbers import Real
from typing import Any

import numpy as np

from dsparse.common.arguments import integer
from dsparse.graph.adjacency import Adjacency, kept
from dsparse.graph.extrapolation import Extrapolation
from dsparse.interop.convert import as_numbers
from dsparse_blocks.core.dtypes import Array

_PLAIN_STEPS = 8  # after which only slow parts of the error are left, if any


def pagerank(
    a: Any,
    damping: float = 0.85,
    personalization: Any = None,
    tol: float = 1e-10,
    maxiter: int = 1000,
    *,
    no_edge: float = 0,
) -> Array:
    """Compute now, and return each node's PageRank in float64. The ranks add up to 1.

    a, no_edge: a square matrix of finite weights that are not negative, and the value of the cells
        that are not edges. A walk follows an edge with a chance in proportion to its weight.
    damping: the chance of following an edge. Otherwise, or if there is none, the walk jumps.
    personalization: where it jumps to, as a weight for each node or a dict of some nodes' weights.
    tol, maxiter: it ends when a step changes the ranks by at most `tol` in the 1-norm, and raises
        RuntimeError if that takes more than `maxiter` steps.

    >>> ds.graph.pagerank([[0, 1, 1], [0, 0, 1], [1, 0, 0]]).round(3)
    array([0.388, 0.215, 0.397])
    """
    damping, tol = _number(damping, "damping", 1), _number(tol, "tol", np.inf)
    steps, graph = integer(maxiter, "maxiter", 1), Adjacency(a, no_edge, "pagerank")
    jumps = _jump_chances(graph, personalization)
    weights = kept(graph.weights(0))
    with np.errstate(over="ignore"):
        totals = weights.sum(axis=1).to_numpy()
    if graph.least_weight < 0 or not np.isfinite(totals).all():
        cause = "is negative" if graph.least_weight < 0 else "is infinite, or a node's sum of them"
        raise ValueError(
            f"pagerank takes weights as chances, but one {cause}. Pass `a != 0` to ignore the "
            "weights, or no_edge= if that value means no edge."
        )
    if totals.min(initial=1, where=totals > 0) < np.finfo(float).tiny:  # whose inverse overflows
        weights = kept(weights / np.where(totals > 0, totals, 1)[:, None])
        totals = np.sign(totals)
    shares = np.divide(damping, totals, out=np.zeros_like(totals), where=totals > 0)
    ranks, least, extrapolation = jumps, np.inf, Extrapolation(graph.nodes)
    for step in range(steps):
        passed = ((ranks * shares) @ weights).to_numpy()
        passed += max(1 - passed.sum(), 0) * jumps  # all that followed no edge
        moved = passed - ranks
        if (change := np.abs(moved).sum()) <= tol:
            return np.asarray(np.maximum(passed, 0))
        if step < _PLAIN_STEPS or damping == 1:
            ranks = best = passed
        elif change < least:
            ranks, best, least = extrapolation.next_input(passed, moved), passed, change
        else:  # a plain step always comes nearer
            ranks, least = best, np.inf
            extrapolation.restart()
    raise RuntimeError(
        f"pagerank did not converge in maxiter={steps} steps: the last changed the ranks by "
        f"{change:.1e}, and tol is {tol}. Raise either, or lower damping."
    )


def _number(value: Any, name: str, most: float) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= float(value) <= most:
        raise ValueError(f"{name} must lie between 0 and {most}, not {value}")
    return float(value)


def _jump_chances(graph: Adjacency, personalization: Any) -> Array:
    if personalization is None:
        return np.full(graph.nodes, 1 / max(graph.nodes, 1))
    is_by_node = hasattr(personalization, "items")  # as a dict or a pandas Series is
    by_node = dict(personalization.items()) if is_by_node else {}
    nodes = graph.as_nodes(list(by_node), "personalization")
    weights = [by_node[node] for node in nodes.tolist()] if is_by_node else personalization
    chances = as_numbers(weights, "personalization")
    if chances.dtype.kind == "c":
        raise TypeError(f"personalization must be real, not {chances.dtype}")
    chances = np.bincount(nodes, chances, graph.nodes) if is_by_node else chances.astype(float)
    if chances.shape != (graph.nodes,):
        raise ValueError(
            f"personalization has shape {chances.shape}, but the graph has {graph.nodes} nodes"
        )
    if graph.nodes and not (chances.min() >= 0 and 0 < chances.max() < np.inf):
        raise ValueError("personalization must be finite, never negative, and not all zero")
    chances = chances / chances.max(initial=0)  # so that their sum is finite
    return np.asarray(chances / chances.sum())
