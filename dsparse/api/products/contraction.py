"""Contractions of tensors of any rank, as products of matrices."""

import math
import string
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
from dsparse.nodes.arrays.elementwise import cast
from dsparse.nodes.arrays.reshape import reshaped
from dsparse.nodes.arrays.transpose import transposed
from dsparse.nodes.products.matmul import Matmul
from dsparse.plan.estimate import rough_product
from dsparse_blocks.core.dtypes import value_dtype
from dsparse_blocks.formulas import functions

Labels = Sequence[Hashable]
Term = tuple[Node, Labels]  # a label for each axis

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order of an implicit output


def _arranged(term: Term, groups: Sequence[Labels]) -> Node:
    """The term with one axis for each group of labels. A label that it lacks has length one."""
    node, labels = term
    merged = [[labels.index(label) for label in group if label in labels] for group in groups]
    shape = within_limits(tuple(math.prod(node.shape[axis] for axis in axes) for axes in merged))
    moved = transposed(node, tuple(axis for axes in merged for axis in axes))
    return reshaped(moved, shape, is_shown=any(len(axes) > 1 for axes in merged))


def _summed(term: Term, kept: Labels) -> Term:
    node, labels = term
    if axes := [axis for axis, label in enumerate(labels) if label not in kept]:
        node = reduction.sum(Tensor(node), axes, node.dtype)._node
    return node, [label for label in labels if label in kept]


def _contracted(a: Term, b: Term, kept: Labels, later: Sequence[Term] = ()) -> Term:
    """The product of two terms of one dtype, summed over the labels that are not `kept`.

    A `later` factor with the result's labels serves as a mask, since its zeros cancel those cells.
    """
    a, b = _summed(a, [*kept, *b[1]]), _summed(b, [*kept, *a[1]])
    sizes = dict(zip([*a[1], *b[1]], a[0].shape + b[0].shape, strict=True))
    left = [label for label in a[1] if label not in b[1]]
    right = [label for label in b[1] if label not in a[1]]
    batch = [label for label in a[1] if label in b[1] and label in kept]
    inner = [label for label in a[1] if label in b[1] and label not in kept]
    if not inner or not (left or right):
        labels = [*a[1], *right]
        factors = [Tensor(_arranged(term, [[label] for label in labels])) for term in (a, b)]
        product = elementwise("multiply", functions.times, factors, gates=[0, 1])
        return _summed((product._node, labels), kept)
    if len(right) > 1 >= len(left):
        a, b, left, right = b, a, right, left
    # Row axes are left unmerged where possible, so that they keep their chunks.
    stack = [batch] if batch else []
    rows = [left] if batch or not left else [[label] for label in left]
    x, y = _arranged(a, [*stack, *rows, inner]), _arranged(b, [*stack, inner, right])
    labels = [*batch, *left, *right]
    masks = [term for term in later if set(term[1]) == set(labels)]
    mask = cast(_arranged(masks[0], [*stack, *rows, right]), np.dtype(bool)) if masks else None
    shape = within_limits(tuple(sizes[label] for label in labels))
    is_shown = max(map(len, (batch, *rows, right))) > 1
    return reshaped(Matmul(x, y, x.dtype, "auto", mask), shape, is_shown), labels


def _in_order(term: Term, labels: Labels) -> Tensor:
    return Tensor(_arranged(_summed(term, labels), [[label] for label in labels]))


def tensordot(a: Any, b: Any, axes: int | Sequence[Any] = 2) -> Tensor:
    """Return a lazy tensor of the products of `a` and `b`, summed over pairs of axes.

    axes: n, to pair the last n axes of `a` with the first n of `b`; or a list of axes for each.

    >>> ds.tensordot(ds.eye(3), [[1, 2, 3]], axes=(0, 1)).to_numpy()
    array([[1.],
           [2.],
           [3.]])
    """
    nodes = as_node(a), as_node(b)
    ranks, shapes = [len(node.shape) for node in nodes], f"{nodes[0].shape} and {nodes[1].shape}"
    sides: Any = axes
    if not is_sequence(axes):
        if (count := integer(axes, "axes", 0)) > min(ranks):
            raise ValueError(f"axes={count} is more than the shapes {shapes} have")
        sides = range(-count, 0), range(count)
    if len(sides) != 2:
        raise ValueError(f"axes={axes!r} must be an integer, or the axes of a and those of b")
    a_axes, b_axes = (
        [as_axis(axis, rank) for axis in (side if is_sequence(side) else [side])]
        for side, rank in zip(sides, ranks, strict=True)
    )
    sizes = [nodes[0].shape[axis] for axis in a_axes], [nodes[1].shape[axis] for axis in b_axes]
    if sizes[0] != sizes[1] or any(len(set(side)) < len(side) for side in (a_axes, b_axes)):
        raise ValueError(
            f"axes={axes!r} must pair distinct axes of equal sizes, in shapes {shapes}"
        )
    paired = dict(zip(b_axes, a_axes, strict=True))
    left, right = range(ranks[0]), [paired.get(i, ranks[0] + i) for i in range(ranks[1])]
    kept = [i for i in (*left, *right) if i not in a_axes]
    dtype = np.result_type(*(node.dtype for node in nodes))
    product = _contracted((cast(nodes[0], dtype), left), (cast(nodes[1], dtype), right), kept)
    return _in_order(product, kept)


def dot(a: Any, b: Any) -> Tensor:
    """Return a lazy tensor of NumPy's `dot`.

    a, b: the sum is over the last axis of `a`, and the last but one of `b` or its only one.

    >>> ds.dot([1, 2], [3, 4]).compute()
    np.int64(11)
    """
    x, y = Tensor(as_node(a)), Tensor(as_node(b))
    if not x.ndim or not y.ndim:
        return tensordot(x, y, 0)
    return x @ y if y.ndim <= 2 else tensordot(x, y, (-1, -2))


def einsum(
    subscripts: Any, *operands: Any, dtype: DTypeLike | None = None, optimize: Any = True
) -> Tensor:
    """Return a lazy tensor of NumPy's `einsum` of `operands`, contracted a pair at a time.

    subscripts, dtype: a string such as "ij,jk->ik"; the dtype that the operands are cast to.
        As in NumPy, each operand may instead be followed by a list of integers that name its axes.
    optimize: True, "greedy" or "optimal" picks a cheap order by entries; False goes left to right.

    >>> ds.einsum("ij,j,ij->i", [[1, 2], [0, 3]], [1, 10], ds.eye(2, dtype=int)).to_numpy()
    array([ 1, 30])
    """
    if not isinstance(subscripts, str):
        subscripts, operands = _from_sublists((subscripts, *operands))
    if optimize not in (True, False):
        one_of(optimize, "optimize", ("greedy", "optimal"))
    nodes = [as_node(operand) for operand in operands]
    inputs, output, sizes = _parse_subscripts(subscripts, nodes)
    common = np.result_type(*(n.dtype for n in nodes)) if dtype is None else value_dtype(dtype)
    terms = [_simplified(cast(n, common), s, sizes) for n, s in zip(nodes, inputs, strict=True)]
    for step in _contraction_path(terms, output, sizes, optimize) if len(terms) > 1 else ():
        group = [terms.pop(i) for i in sorted(step, reverse=True)][::-1]
        while len(group) > 1:
            kept = [*output, *(label for _, labels in terms + group[2:] for label in labels)]
            group = [_contracted(group[0], group[1], kept, terms + group[2:]), *group[2:]]
        terms.append(group[0])
    return _in_order(terms[0], output)


def _from_sublists(arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """The string and the operands of `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""

    def letters(sublist: Any) -> str:
        if not isinstance(sublist, list | tuple | range | np.ndarray):
            raise TypeError(
                "einsum() takes a string such as 'ij,jk->ik' first, or a list of axes after each "
                f"operand, not a {type(sublist).__name__}"
            )
        numbers = [x if x is ... else integer(x, "Each axis in a list", 0) for x in sublist]
        if any(x is not ... and x >= len(_LETTERS) for x in numbers):
            raise ValueError(f"Each axis in a list must be below {len(_LETTERS)}, unlike {sublist}")
        return "".join("..." if x is ... else _LETTERS[x] for x in numbers)

    output = f"->{letters(arguments[-1])}" if len(arguments) % 2 else ""
    return ",".join(map(letters, arguments[1::2])) + output, arguments[:-1:2]


def _parse_subscripts(
    subscripts: str, nodes: Sequence[Node]
) -> tuple[list[str], str, dict[Hashable, int]]:
    from opt_einsum.parser import parse_einsum_input

    probes = [np.ones((1,) * len(node.shape), bool) for node in nodes]
    context = f"subscripts={subscripts!r} for shapes {[node.shape for node in nodes]}"
    if (count := subscripts.partition("->")[0].count(",") + 1) != len(nodes):
        raise ValueError(f"{context}: it names {count} operands, but {len(nodes)} were given")
    try:
        np.einsum(subscripts, *probes)
        inputs, output, _ = parse_einsum_input((subscripts, *probes))
    except ValueError as error:
        raise ValueError(f"{context}: {error}") from None
    sizes: dict[Hashable, int] = {}
    for node, labels in zip(nodes, inputs.split(","), strict=True):
        seen: dict[str, int] = {}
        for label, size in zip(labels, node.shape, strict=True):
            known = sizes.get(label, 1)
            if seen.setdefault(label, size) != size or (1 not in (known, size) and known != size):
                name = repr(label) if label in subscripts else "an axis of ..."
                raise ValueError(f"{context}: {name} has the sizes {known} and {size}")
            sizes[label] = size if known == 1 else known
    return inputs.split(","), output, sizes


def _simplified(node: Node, subscript: Labels, sizes: dict[Hashable, int]) -> Term:
    """An operand as a term, with diagonals taken for repeated labels and broadcast axes dropped."""
    labels = list(subscript)
    while twice := [label for label in labels if labels.count(label) > 1]:
        first, second = [axis for axis, label in enumerate(labels) if label == twice[0]][:2]
        node = diagonal(Tensor(node), 0, first, second)._node
        labels = [x for axis, x in enumerate(labels) if axis not in (first, second)] + twice[:1]
    kept = [x for x, size in zip(labels, node.shape, strict=True) if size == sizes[x]]
    return reshaped(node, tuple(sizes[label] for label in kept)), kept


def _contraction_path(
    terms: Sequence[Term], output: str, sizes: dict[Hashable, int], optimize: Any
) -> Sequence[Sequence[int]]:
    if len(terms) == 2 or optimize is False:
        return [range(len(terms))]
    from opt_einsum.paths import greedy

    entries: dict[frozenset[Hashable], float] = {}
    for node, labels in terms:
        count = plan_node(node).entries
        entries[frozenset(labels)] = min(count, entries.get(frozenset(labels), count))

    def cost(_: int, a_cells: int, b_cells: int, kept: Any, a: Any, b: Any) -> float:
        """The work of one contraction, from entries; opt_einsum's default would count cells."""
        shared = math.prod(sizes[label] for label in a & b)
        sides = (entries.get(a, a_cells), a_cells, entries.get(b, b_cells), b_cells)
        work, count = rough_product(*sides, shared, math.prod(sizes[label] for label in kept))
        entries[kept] = min(count, entries.get(kept, count))
        return work

    sets = [frozenset(labels) for _, labels in terms]
    return greedy(sets, frozenset(output), sizes, cost_fn=cost)  # type: ignore[no-any-return]
