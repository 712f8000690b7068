"""Reductions, with NumPy's meanings. Unstored cells take part, at no cost."""

import builtins
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.arrays.elementwise import broadcast_to, call_ufunc, elementwise
from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_axis, as_reduced_axes, axis_or_none, flag
from dsparse.common.callers import warn_caller
from dsparse.model.node import Node
from dsparse.nodes.arrays.elementwise import cast
from dsparse.nodes.arrays.reduction import Reduce
from dsparse_blocks.arrays import reducers
from dsparse_blocks.arrays.reducers import Reducer, wide_dtype
from dsparse_blocks.core.dtypes import INT64, DType, inexact_dtype, real_dtype, value_dtype
from dsparse_blocks.formulas import functions

Axis = int | Sequence[int] | None

_BOOL = np.dtype(bool)


def _count(node: Node, axis: Axis) -> int:
    return math.prod(node.shape[i] for i in as_reduced_axes(axis, len(node.shape)))


def reduced(
    op: str,
    reducer: Reducer,
    node: Node,
    axis: Axis,
    keepdims: bool,
    dtype: DType,
    empty: Any = None,
) -> Tensor:
    """`empty` is the result of reducing nothing, or None if that is an error."""
    axis = axis_or_none(axis, len(node.shape))
    axes = as_reduced_axes(axis, len(node.shape))
    result = Reduce(op, reducer, node, axes, flag(keepdims, "keepdims"), dtype)
    if _count(node, axis):
        return Tensor(result)
    if empty is None:
        raise ValueError(
            f"{op} of nothing has no value: axis={axis!r} of shape {node.shape} is empty"
        )
    return broadcast_to(dtype.type(empty), result.shape)


def _sum_operand(a: Any, dtype: DTypeLike | None) -> tuple[Node, DType]:
    """The node that a sum or a product reduces, and the result's dtype."""
    node = as_node(a)
    if dtype is None:
        return node, wide_dtype(node.dtype) if node.dtype.kind in "biu" else node.dtype
    target = value_dtype(dtype)
    is_widening = target.kind == node.dtype.kind and np.can_cast(node.dtype, target)
    return node if is_widening else cast(node, target), target


def _mean_operand(a: Any, dtype: DTypeLike | None) -> tuple[Node, DType]:
    node = as_node(a)
    return node, inexact_dtype(node.dtype) if dtype is None else value_dtype(dtype)


def _divided(total: Tensor, count: float, warning: str) -> Tensor:
    if count <= 0:
        warn_caller(warning, RuntimeWarning)
    with np.errstate(invalid="ignore"):
        return call_ufunc(np.divide, total, float(builtins.max(count, 0)))  # type: ignore[no-any-return]


def sum(
    a: Any, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """Return a lazy tensor of the sums of `a`.

    axis, keepdims: the axis or axes to reduce, by default all; whether they stay, with length one.
    dtype: the result's, by default as in NumPy. Floats add up in float64 whatever their dtype.

    >>> ds.sum([[1, 0, 5], [0, -2, 0]], axis=1).to_numpy()
    array([ 6, -2])
    """
    node, out_dtype = _sum_operand(a, dtype)
    return reduced("sum", reducers.Sum(), node, axis, keepdims, out_dtype, 0)


def prod(
    a: Any, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """Return a lazy tensor of the products of `a`. See `sum` for `axis`, `dtype` and `keepdims`.

    >>> ds.prod([[2, 3], [4, 0]], axis=0).to_numpy()
    array([8, 0])
    """
    node, out_dtype = _sum_operand(a, dtype)
    return reduced("prod", reducers.Product(), node, axis, keepdims, out_dtype, 1)


def mean(
    a: Any, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """Return a lazy tensor of the means of `a`. See `sum` for `axis`, `dtype` and `keepdims`.

    The mean of equal values is exactly that value, whatever the chunks.

    >>> ds.mean([[1, 0, 5], [0, -2, 0]], axis=0).to_numpy()
    array([ 0.5, -1. ,  2.5])
    """
    node, out_dtype = _mean_operand(a, dtype)
    # Integers go through floats, or their sum could wrap.
    is_exact_count = node.dtype.kind == "b" and _count(node, axis) < 2**63
    terms = node if node.dtype.kind == out_dtype.kind or is_exact_count else cast(node, out_dtype)
    wide = np.result_type(out_dtype, float)
    # A sum of booleans is exact, and a narrower result rounds away the error of its sum.
    if (count := _count(node, axis)) and terms.dtype.kind != "b" and out_dtype == wide:
        return reduced("mean", reducers.Mean(float(count)), terms, axis, keepdims, wide)
    total = reduced("sum", reducers.Sum(), terms, axis, keepdims, wide, 0)
    means = _divided(total, count, "Mean of empty slice")
    return Tensor(cast(means._node, out_dtype))


def as_ddof(ddof: Any, correction: Any = None) -> float:
    if correction is not None and ddof:
        raise ValueError("ddof and correction are two names for one number; give only one")
    ddof = ddof if correction is None else correction
    if not isinstance(ddof, int | float | np.integer | np.floating):
        raise TypeError(f"ddof must be a number, not {ddof!r}")
    return float(ddof)


def _variance(node: Node, axis: Axis, ddof: float, keepdims: bool) -> Tensor:
    squares = reduced("var", reducers.Deviation(), node, axis, keepdims, np.dtype(float), 0)
    return _divided(squares, _count(node, axis) - ddof, "Degrees of freedom <= 0 for slice")


def var(
    a: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float | None = None,
) -> Tensor:
    """Return a lazy tensor of the variances of `a`, worked out about the mean in float64.

    That of equal, finite values is exactly zero, whatever the chunks.
    axis, dtype, keepdims: as in `sum`.
    ddof, correction: under either name, the divisor is the number of cells minus this.

    >>> ds.var([[1, 3], [0, 0]], axis=1, ddof=1).to_numpy()
    array([2., 0.])
    """
    node, out_dtype = _mean_operand(a, dtype)
    variances = _variance(node, axis, as_ddof(ddof, correction), keepdims)
    return Tensor(cast(variances._node, real_dtype(out_dtype)))


def std(
    a: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float | None = None,
) -> Tensor:
    """Return a lazy tensor of the standard deviations of `a`.

    axis, dtype, ddof, keepdims, correction: as in `var`.

    >>> ds.std([[1, 3], [0, 0]], axis=1).to_numpy()
    array([1., 0.])
    """
    node, out_dtype = _mean_operand(a, dtype)
    root = call_ufunc(np.sqrt, _variance(node, axis, as_ddof(ddof, correction), keepdims))
    return Tensor(cast(root._node, real_dtype(out_dtype)))


def min(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Return a lazy tensor of the minima of `a`. Unstored zeros take part, and NaN propagates.

    axis, keepdims: as in `sum`.

    >>> ds.min([[1, 0, 5], [0, -2, 0]], axis=1).to_numpy()
    array([ 0, -2])
    """
    node = as_node(a)
    return reduced("min", reducers.Extreme(np.minimum), node, axis, keepdims, node.dtype)


def argmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Return a lazy int64 tensor of the first position of each minimum of `a`.

    axis, keepdims: as in `sum`, but one axis. With None, positions count all cells in C order.

    >>> ds.argmin([[1, 0, 5], [0, -2, 0]], axis=1).to_numpy()
    array([1, 1])
    """
    return _first_extreme("argmin", np.minimum, as_node(a), axis, keepdims)


def max(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Return a lazy tensor of the maxima of `a`. Unstored zeros take part, and NaN propagates.

    axis, keepdims: as in `sum`.

    >>> ds.max([[1, 0, 5], [0, -2, 0]], axis=1).to_numpy()
    array([5, 0])
    """
    node = as_node(a)
    return reduced("max", reducers.Extreme(np.maximum), node, axis, keepdims, node.dtype)


def argmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """Return the lazy positions of the maxima of `a`. See `argmin` for `axis` and `keepdims`.

    >>> ds.argmax([[1, 0, 5], [0, -2, 0]], axis=1).to_numpy()
    array([2, 0])
    """
    return _first_extreme("argmax", np.maximum, as_node(a), axis, keepdims)


def _first_extreme(
    op: str, ufunc: np.ufunc, node: Node, axis: int | None, keepdims: bool
) -> Tensor:
    axis = axis_or_none(axis, len(node.shape))
    axis = None if axis is None else as_axis(axis, len(node.shape))
    if _count(node, axis) >= 2**63:
        raise ValueError(
            f"A position among all cells of shape {node.shape} may not fit int64; give axis="
        )
    return reduced(op, reducers.FirstExtreme(ufunc), node, axis, keepdims, INT64)


def any(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Return lazily whether any cell of `a` is non-zero. See `sum` for `axis` and `keepdims`.

    >>> ds.any([[1, 0, 5], [0, -2, 0]], axis=1).to_numpy()
    array([ True,  True])
    """
    truths = cast(as_node(a), _BOOL)
    return reduced("any", reducers.Extreme(np.maximum), truths, axis, keepdims, _BOOL, False)


def all(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Return lazily whether every cell of `a` is non-zero. See `sum` for `axis` and `keepdims`.

    >>> ds.all([[1, 2], [3, 0]], axis=1).to_numpy()
    array([ True, False])
    """
    truths = cast(as_node(a), _BOOL)
    return reduced("all", reducers.Extreme(np.minimum), truths, axis, keepdims, _BOOL, True)


def count_nonzero(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Return lazy int64 counts of the non-zeros of `a`. See `sum` for `axis` and `keepdims`.

    >>> ds.count_nonzero([[1, 0, 5], [0, -2, 0]], axis=1).to_numpy()
    array([2, 1])
    """
    truths = cast(as_node(a), _BOOL)
    axis = axis_or_none(axis, len(truths.shape))
    count = reduced("count_nonzero", reducers.Sum(), truths, axis, keepdims, INT64, 0)
    if _count(truths, axis) < 2**63:
        return count
    rough = sum(Tensor(truths), axis, float, keepdims=keepdims)
    return elementwise("count_nonzero", functions.checked_count, (count, rough))
