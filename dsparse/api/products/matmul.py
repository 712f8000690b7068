"""The matrix product, with masks, thresholds and top-k pruning."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.arrays.elementwise import broadcast_to, where
from dsparse.api.sources.asarray import as_node, as_operand_node
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_axis, broadcasts_to, integer, one_of
from dsparse.model.node import Node
from dsparse.nodes.arrays.elementwise import Elementwise, cast
from dsparse.nodes.arrays.reshape import reshaped, with_rank
from dsparse.nodes.arrays.transpose import transposed
from dsparse.nodes.products.matmul import SPLITS, Matmul, result_shape
from dsparse.nodes.products.pruning import Prune, parse_pruning
from dsparse_blocks.arrays.pruning import Pruning
from dsparse_blocks.core.dtypes import DType, Shape, value_dtype
from dsparse_blocks.core.semiring import NAMES, PLUS_TIMES, Semiring, semiring_of


def matmul(
    a: Any,
    b: Any,
    *,
    dtype: DTypeLike | None = None,
    split: Literal["auto", "rows", "columns", "inner", "grid", "fetch"] = "auto",
    mask: Any = None,
    threshold: float | None = None,
    top_k: int | None = None,
    semiring: Literal[
        "plus_times", "max_times", "min_plus", "max_plus", "min_max", "max_min"
    ] = "plus_times",
) -> Tensor:
    """Return a lazy tensor of `a` times `b`, with NumPy's rules for vectors and batch axes.

    A zero factor contributes nothing, even against NaN or infinity. Dropped cells are never stored.
    dtype: the operands are cast to it first, so an integer dtype makes booleans count.
    split: forces how the work is cut: "rows", "columns", "inner", "grid", or "fetch", which is by
        rows, each stripe getting only the rows of `b` that it names.
    mask: the result is zero where this is. A sparse mask saves those multiplications too.
    threshold, top_k: then keep the values that reach the threshold, and each row's k largest
        non-zeros, ties going to the lower column. Both drop NaN.
    semiring: how the pairs of a cell join, and what a pair gives. Its zero takes the place of 0:
        inf if pairs join by their minimum, and -inf for "max_plus" and "max_min". Make sparse
        operands with that `fill_value`.

    >>> ds.matmul([[1, 1]], [[3, 2, 0], [0, 2, 3]], top_k=1).to_numpy()
    array([[0, 4, 0]])
    >>> costs = ds.from_coo([[0, 1], [1, 2]], [0.0, 4.0], (3, 3), fill_value=np.inf)
    >>> ds.matmul(costs, costs, semiring="min_plus")[0].to_numpy()
    array([inf, inf,  4.])
    """
    one_of(split, "split", ("auto", *SPLITS))
    left, right = as_operand_node(a), as_operand_node(b)
    common = np.promote_types(left.dtype, right.dtype) if dtype is None else value_dtype(dtype)
    arithmetic = PLUS_TIMES
    if semiring != PLUS_TIMES.name:
        is_pruned = threshold is not None or top_k is not None
        arithmetic = _as_semiring(semiring, (left.dtype, right.dtype, common), is_pruned)
    if mask is None and threshold is None and top_k is None:
        return Tensor(Matmul(left, right, common, split, None, None, arithmetic))
    shape, pruning = result_shape(left.shape, right.shape), parse_pruning(threshold, top_k, common)
    mask = None if mask is None else as_mask(mask, shape)
    return Tensor(_filtered_product(left, right, common, split, mask, pruning, arithmetic))


def _as_semiring(name: str, dtypes: tuple[DType, ...], is_pruned: bool) -> Semiring:
    """In the last of the dtypes."""
    one_of(name, "semiring", NAMES)
    for dtype in dtypes:
        if dtype.kind == "c":
            raise TypeError(f"semiring={name!r} needs values that have an order, not {dtype}")
    if is_pruned and not name.endswith("times"):
        raise ValueError(
            f"threshold and top_k set cells to 0, which is not the zero of semiring={name!r}. "
            "Filter the product with where() instead."
        )
    return semiring_of(name, dtypes[-1])


def as_mask(mask: Any, shape: Shape) -> Node:
    """`mask` as a boolean node of the same rank as `shape`, to which it must broadcast."""
    node = as_node(mask)
    if not broadcasts_to(node.shape, shape):
        raise ValueError(
            f"mask has shape {node.shape}, which does not broadcast to the result's {shape}"
        )
    return with_rank(cast(node, np.dtype(bool)), len(shape))


def _mask_source(mask: Node) -> tuple[Node, bool]:
    """The tensor whose non-zeros a mask marks, and whether it marks its zeros instead."""
    is_complement = False
    while type(mask) is Elementwise and [x.shape for x in mask.inputs] == [mask.shape]:
        formula = mask.chain.steps[0].formula
        is_test = mask.op in ("equal", "not_equal") and any(x == 0 for x in formula.template)
        is_not = mask.op in ("invert", "logical_not")
        if (
            formula.is_masked
            or mask.dtype != bool
            or not (is_test or is_not or mask.op == "astype")
        ):
            break
        mask, is_complement = mask.inputs[0], is_complement != (is_not or mask.op == "equal")
    return mask, is_complement


def _filtered_product(
    a: Node,
    b: Node,
    dtype: DType,
    split: str,
    mask: Node | None,
    pruning: Pruning | None,
    semiring: Semiring,
) -> Node:
    shape = result_shape(a.shape, b.shape)
    has_rows, has_columns = len(a.shape) > 1, len(b.shape) > 1
    a, b = with_rank(a, max(len(a.shape), 2)), b if has_columns else reshaped(b, (*b.shape, 1))
    full, is_complement = result_shape(a.shape, b.shape), False
    if mask is not None:
        sizes = list(mask.shape)
        if not has_columns:
            sizes.append(1)
        if not has_rows:
            sizes.insert(-1, 1)
        if tuple(sizes) == full and max(full) == math.prod(full):
            # A vector's product looks its few cells up, so `~visited` need never be computed.
            mask, is_complement = _mask_source(mask)
        mask = reshaped(mask, tuple(sizes))
        # A mask of whole rows or columns can be applied to an operand instead.
        if sizes[-1] == 1 < full[-1] and (a.dtype == dtype or not semiring.ring):
            a, mask = where(Tensor(mask), Tensor(a), a.dtype.type(semiring.zero or 0))._node, None
        elif sizes[-2] == 1 < full[-2] and (b.dtype == dtype or not semiring.ring):
            b, mask = where(Tensor(mask), Tensor(b), b.dtype.type(semiring.zero or 0))._node, None
        elif mask.shape != full:
            mask = broadcast_to(Tensor(mask), full)._node
    # If `b` is a vector, pruning runs across rows. The unpruned product is no larger than `a`.
    within, after = (pruning, None) if has_columns and not semiring.ring else (None, pruning)
    product = Matmul(a, b, dtype, split, mask, within, semiring, is_complement)
    return reshaped(Prune(reshaped(product, shape or (1,)), after) if after else product, shape)


def top_k(a: Any, k: int, axis: int = -1) -> Tensor:
    """Return a lazy tensor of only the `k` largest non-zeros of `a` along `axis`.

    Ties go to the lower position, and NaN is dropped.

    >>> ds.top_k([[3, -1, 3, 0], [0, -2, 0, -5]], 1).to_numpy()
    array([[ 3,  0,  0,  0],
           [ 0, -2,  0,  0]])
    """
    node = as_node(a)
    axis, axes = as_axis(axis, len(node.shape)), list(range(len(node.shape)))
    axes[axis], axes[-1] = axes[-1], axis
    pruning = parse_pruning(None, integer(k, "k"), node.dtype, "k")
    assert pruning is not None
    return Tensor(transposed(Prune(transposed(node, tuple(axes)), pruning), tuple(axes)))
