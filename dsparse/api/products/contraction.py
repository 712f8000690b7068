"""Contractions of tensors of any rank, as products of matrices."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.arrays import reduction
from dsparse.api.arrays.bands import diagonal
from dsparse.api.arrays.elementwise import elementwise
from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_axis, integer, is_sequence, one_of, within_limits
from dsparse.engine.planning import plan_node
from dsparse.model.node import Node
from dsparse.nodes.arrays import formulas
from dsparse.nodes.arrays.elementwise import cast
from dsparse.nodes.arrays.reshape import reshaped
from dsparse.nodes.arrays.transpose import transposed
from dsparse.nodes.products.matmul import Matmul
from dsparse.plan.estimate import rough_product
from dsparse_blocks.core.dtypes import value_dtype

Labels = Sequence[Hashable]
Term = tuple[Node, Labels]  # a label for each axis


def _arranged(term: Term, groups: Sequence[Labels]) -> Node:
    """With an axis for each group of labels. A label that the term lacks has length one."""
    node, labels = term
    own = [[labels.index(label) for label in group if label in labels] for group in groups]
    shape = within_limits(tuple(math.prod(node.shape[x] for x in axes) for axes in own))
    moved = transposed(node, tuple(axis for axes in own for axis in axes))
    return reshaped(moved, shape, is_shown=any(len(axes) > 1 for axes in own))


def _summed(term: Term, kept: Labels) -> Term:
    node, labels = term
    if axes := [axis for axis, label in enumerate(labels) if label not in kept]:
        node = reduction.sum(Tensor(node), axes, node.dtype)._node
    return node, [label for label in labels if label in kept]


def _contracted(a: Term, b: Term, kept: Labels, later: Sequence[Term] = ()) -> Term:
    """The product of two terms of one dtype, summed over the labels that are not `kept`.

    It may be zero wherever one of the `later` factors is.
    """
    a, b = _summed(a, [*kept, *b[1]]), _summed(b, [*kept, *a[1]])
    sizes = {label: n for node, own in (a, b) for label, n in zip(own, node.shape, strict=True)}
    left, right = ([x for x in own[1] if x not in other[1]] for own, other in ((a, b), (b, a)))
    batch, inner = (
        [x for x in a[1] if x in b[1] and (x in kept) == keep] for keep in (True, False)
    )
    if not inner or not (left or right):
        labels = [*a[1], *right]
        factors = [Tensor(_arranged(own, [[label] for label in labels])) for own in (a, b)]
        product = elementwise("multiply", formulas.times, factors, gates=[0, 1])
        return _summed((product._node, labels), kept)
    if len(right) > 1 >= len(left):
        a, b, left, right = b, a, right, left
    # Axes that stay apart keep their chunks.
    stack = [batch] if batch else []
    rows = [left] if batch or not left else [[label] for label in left]
    x, y = _arranged(a, [*stack, *rows, inner]), _arranged(b, [*stack, inner, right])
    labels = [*batch, *left, *right]
    masks = [own for own in later if set(own[1]) == set(labels)]
    mask = cast(_arranged(masks[0], [*stack, *rows, right]), np.dtype(bool)) if masks else None
    shape = within_limits(tuple(sizes[label] for label in labels))
    splits = max(map(len, (batch, *rows, right))) > 1
    return reshaped(Matmul(x, y, x.dtype, "auto", mask), shape, splits), labels


def _in_order(term: Term, labels: Labels) -> Tensor:
    return Tensor(_arranged(_summed(term, labels), [[label] for label in labels]))


def tensordot(a: Any, b: Any, axes: int | Sequence[Any] = 2) -> Tensor:
    """The sum of products over the last `axes` of `a` and the first of `b`, or over two lists.

    >>> import dsparse as ds
    >>> ds.tensordot(ds.eye(3), [[1, 2, 3]], axes=(0, 1)).to_numpy()
    array([[1.],
           [2.],
           [3.]])
    """
    nodes = as_node(a), as_node(b)
    ranks, shapes = [len(own.shape) for own in nodes], f"{nodes[0].shape} and {nodes[1].shape}"
    given: Any = axes
    if not is_sequence(axes):
        if (count := integer(axes, "axes", 0)) > min(ranks):
            raise ValueError(f"axes={count} is more than the shapes {shapes} have")
        given = range(-count, 0), range(count)
    if len(given) != 2:
        raise ValueError(f"axes={axes!r} must be an integer, or the axes of a and those of b")
    ours, theirs = (
        [as_axis(axis, rank) for axis in (own if is_sequence(own) else [own])]
        for own, rank in zip(given, ranks, strict=True)
    )
    sizes = [[node.shape[x] for x in own] for node, own in zip(nodes, (ours, theirs), strict=True)]
    if sizes[0] != sizes[1] or any(len(set(own)) < len(own) for own in (ours, theirs)):
        raise ValueError(
            f"axes={axes!r} must pair distinct axes of equal sizes, in shapes {shapes}"
        )
    paired = dict(zip(theirs, ours, strict=True))
    left, right = range(ranks[0]), [paired.get(x, ranks[0] + x) for x in range(ranks[1])]
    kept = [x for x in (*left, *right) if x not in ours]
    dtype = np.result_type(*(own.dtype for own in nodes))
    return _in_order(
        _contracted((cast(nodes[0], dtype), left), (cast(nodes[1], dtype), right), kept), kept
    )


def dot(a: Any, b: Any) -> Tensor:
    """NumPy's `dot`: over the last axis of `a`, and the last but one of `b` or its only one.

    >>> import dsparse as ds
    >>> ds.dot([1, 2], [3, 4]).compute()
    np.int64(11)
    """
    x, y = (Tensor(as_node(own)) for own in (a, b))
    if not x.ndim or not y.ndim:
        return tensordot(x, y, 0)
    return x @ y if y.ndim <= 2 else tensordot(x, y, (-1, -2))


def einsum(
    subscripts: str, *operands: Any, dtype: DTypeLike | None = None, optimize: Any = True
) -> Tensor:
    """NumPy's `einsum`, a pair at a time, in the order that the operands' entries make cheapest.

    With `optimize=False` they go from left to right. NumPy's "greedy" and "optimal" mean True.

    >>> import dsparse as ds
    >>> ds.einsum("ij,j,ij->i", [[1, 2], [0, 3]], [1, 10], ds.eye(2, dtype=int)).to_numpy()
    array([ 1, 30])
    """
    if not isinstance(subscripts, str):
        raise TypeError(f"subscripts must be a string such as 'ij,jk->ik', not {subscripts!r}")
    if optimize not in (True, False):
        one_of(optimize, "optimize", ("greedy", "optimal"))
    nodes = [as_node(own) for own in operands]
    inputs, output, sizes = _parsed(subscripts, nodes)
    common = np.result_type(*(own.dtype for own in nodes)) if dtype is None else value_dtype(dtype)
    terms = [_plain((cast(n, common), own), sizes) for n, own in zip(nodes, inputs, strict=True)]
    for step in _path(terms, output, sizes, optimize) if len(terms) > 1 else ():
        taken = [terms.pop(place) for place in sorted(step, reverse=True)][::-1]
        while len(taken) > 1:
            kept = [*output, *(label for _, own in terms + taken[2:] for label in own)]
            taken = [_contracted(taken[0], taken[1], kept, terms + taken[2:]), *taken[2:]]
        terms.append(taken[0])
    return _in_order(terms[0], output)


def _parsed(subscripts: str, nodes: Sequence[Node]) -> tuple[list[str], str, dict[Hashable, int]]:
    from opt_einsum.parser import parse_einsum_input

    cells = [np.ones((1,) * len(node.shape), bool) for node in nodes]
    context = f"subscripts={subscripts!r} for shapes {[node.shape for node in nodes]}"
    if (count := subscripts.partition("->")[0].count(",") + 1) != len(nodes):
        raise ValueError(f"{context}: it names {count} operands, but {len(nodes)} were given")
    try:
        np.einsum(subscripts, *cells)
        given, output, _ = parse_einsum_input((subscripts, *cells))
    except ValueError as error:
        raise ValueError(f"{context}: {error}") from None
    sizes: dict[Hashable, int] = {}
    for node, labels in zip(nodes, given.split(","), strict=True):
        own: dict[str, int] = {}
        for label, size in zip(labels, node.shape, strict=True):
            known = sizes.get(label, 1)
            if own.setdefault(label, size) != size or (1 not in (known, size) and known != size):
                name = repr(label) if label in subscripts else "an axis of ..."
                raise ValueError(f"{context}: {name} has the sizes {known} and {size}")
            sizes[label] = size if known == 1 else known
    return given.split(","), output, sizes


def _plain(term: Term, sizes: dict[Hashable, int]) -> Term:
    """With each label once, and without the axes along which it is broadcast."""
    node, labels = term[0], list(term[1])
    while twice := [label for label in labels if labels.count(label) > 1]:
        first, second = [axis for axis, label in enumerate(labels) if label == twice[0]][:2]
        node = diagonal(Tensor(node), 0, first, second)._node
        labels = [x for axis, x in enumerate(labels) if axis not in (first, second)] + twice[:1]
    kept = [x for x, size in zip(labels, node.shape, strict=True) if size == sizes[x]]
    return reshaped(node, tuple(sizes[label] for label in kept)), kept


def _path(
    terms: Sequence[Term], output: str, sizes: dict[Hashable, int], optimize: Any
) -> Sequence[Sequence[int]]:
    if len(terms) == 2 or optimize is False:
        return [range(len(terms))]
    from opt_einsum.paths import greedy

    entries: dict[frozenset[Hashable], float] = {}
    for node, labels in terms:
        own = plan_node(node).entries
        entries[frozenset(labels)] = min(own, entries.get(frozenset(labels), own))

    def cost(_: int, a_cells: int, b_cells: int, kept: Any, a: Any, b: Any) -> float:
        """By entries, where opt_einsum's own would count cells."""
        shared = math.prod(sizes[label] for label in a & b)
        sides = (entries.get(a, a_cells), a_cells, entries.get(b, b_cells), b_cells)
        work, made = rough_product(*sides, shared, math.prod(sizes[label] for label in kept))
        entries[kept] = min(made, entries.get(kept, made))
        return work

    sets = [frozenset(labels) for _, labels in terms]
    return greedy(sets, frozenset(output), sizes, cost_fn=cost)  # type: ignore[no-any-return]
