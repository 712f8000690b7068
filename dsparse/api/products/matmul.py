"""The matrix product, with masks, thresholds and top-k pruning."""

from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.arrays.elementwise import broadcast_to, where
from dsparse.api.sources.asarray import as_node, as_operand_node
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_axis, broadcasts_to, integer, one_of
from dsparse.model.node import Node
from dsparse.nodes.arrays.elementwise import cast
from dsparse.nodes.arrays.reshape import reshaped, with_rank
from dsparse.nodes.arrays.transpose import transposed
from dsparse.nodes.products.matmul import SPLITS, Matmul, result_shape
from dsparse.nodes.products.pruning import Prune, parse_pruning
from dsparse_blocks.arrays.pruning import Pruning
from dsparse_blocks.core.dtypes import DType, Shape, value_dtype


def matmul(
    a: Any,
    b: Any,
    *,
    dtype: DTypeLike | None = None,
    split: Literal["auto", "rows", "columns", "inner", "grid", "fetch"] = "auto",
    mask: Any = None,
    threshold: float | None = None,
    top_k: int | None = None,
) -> Tensor:
    """Return a lazy tensor of `a` times `b`, with NumPy's rules for vectors and batch axes.

    A zero factor contributes nothing, even against NaN or infinity. Dropped cells are never stored.
    dtype: the operands are cast to it first, so an integer dtype makes booleans count.
    split: forces how the work is cut: "rows", "columns", "inner", "grid", or "fetch", which is by
        rows, each stripe getting only the rows of `b` that it names.
    mask: the result is zero where this is. A sparse mask saves those multiplications too.
    threshold, top_k: then keep the values that reach the threshold, and each row's k largest
        non-zeros, ties going to the lower column. Both drop NaN.

    >>> ds.matmul([[1, 1]], [[3, 2, 0], [0, 2, 3]], top_k=1).to_numpy()
    array([[0, 4, 0]])
    """
    one_of(split, "split", ("auto", *SPLITS))
    left, right = as_operand_node(a), as_operand_node(b)
    common = np.promote_types(left.dtype, right.dtype) if dtype is None else value_dtype(dtype)
    if mask is None and threshold is None and top_k is None:
        return Tensor(Matmul(left, right, common, split))
    shape, pruning = result_shape(left.shape, right.shape), parse_pruning(threshold, top_k, common)
    mask = None if mask is None else as_mask(mask, shape)
    return Tensor(_filtered_product(left, right, common, split, mask, pruning))


def as_mask(mask: Any, shape: Shape) -> Node:
    """`mask` as a boolean node of the same rank as `shape`, to which it must broadcast."""
    node = as_node(mask)
    if not broadcasts_to(node.shape, shape):
        raise ValueError(
            f"mask has shape {node.shape}, which does not broadcast to the result's {shape}"
        )
    return with_rank(cast(node, np.dtype(bool)), len(shape))


def _filtered_product(
    a: Node, b: Node, dtype: DType, split: str, mask: Node | None, pruning: Pruning | None
) -> Node:
    shape = result_shape(a.shape, b.shape)
    has_rows, has_columns = len(a.shape) > 1, len(b.shape) > 1
    a, b = with_rank(a, max(len(a.shape), 2)), b if has_columns else reshaped(b, (*b.shape, 1))
    full = result_shape(a.shape, b.shape)
    if mask is not None:
        sizes = list(mask.shape)
        if not has_columns:
            sizes.append(1)
        if not has_rows:
            sizes.insert(-1, 1)
        mask = reshaped(mask, tuple(sizes))
        # A mask of whole rows or columns can be applied to an operand instead.
        if sizes[-1] == 1 < full[-1]:
            a, mask = where(Tensor(mask), Tensor(a), a.dtype.type(0))._node, None
        elif sizes[-2] == 1 < full[-2]:
            b, mask = where(Tensor(mask), Tensor(b), b.dtype.type(0))._node, None
        elif mask.shape != full:
            mask = broadcast_to(Tensor(mask), full)._node
    if has_columns or pruning is None:
        return reshaped(Matmul(a, b, dtype, split, mask, pruning), shape)
    # `b` is a vector, so pruning runs across rows. The unpruned product is no larger than `a`.
    product = reshaped(Matmul(a, b, dtype, split, mask), shape or (1,))
    return reshaped(Prune(product, pruning), shape)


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
