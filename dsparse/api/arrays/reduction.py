"""Reductions, with NumPy's meanings. Unstored cells take part, at no cost."""

import builtins
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.arrays.elementwise import broadcast_to, call_ufunc, elementwise
from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_axis, as_reduced_axes, flag
from dsparse.model.node import Node
from dsparse.nodes.arrays import formulas
from dsparse.nodes.arrays.elementwise import cast
from dsparse.nodes.arrays.reduction import Reduce
from dsparse_blocks.arrays import reducers
from dsparse_blocks.arrays.reducers import Reducer, wide_dtype
from dsparse_blocks.core.dtypes import INT64, DType, inexact_dtype, real_dtype, value_dtype

Axis = int | Sequence[int] | None

_BOOL = np.dtype(bool)


def _count(node: Node, axis: Axis) -> int:
    return math.prod(node.shape[own] for own in as_reduced_axes(axis, len(node.shape)))


def _reduced(
    op: str,
    reducer: Reducer,
    node: Node,
    axis: Axis,
    keepdims: bool,
    dtype: DType,
    empty: Any = None,
) -> Tensor:
    """`empty` is the result of reducing nothing, or None if that is an error."""
    made = Reduce(
        op, reducer, node, as_reduced_axes(axis, len(node.shape)), flag(keepdims, "keepdims"), dtype
    )
    if _count(node, axis):
        return Tensor(made)
    if empty is None:
        raise ValueError(
            f"{op} of nothing has no value: axis={axis!r} of shape {node.shape} is empty"
        )
    return broadcast_to(dtype.type(empty), made.shape)


def _accumulated(a: Any, dtype: DTypeLike | None) -> tuple[Node, DType]:
    """The terms of a sum or a product, and its dtype."""
    node = as_node(a)
    if dtype is None:
        return node, wide_dtype(node.dtype) if node.dtype.kind in "biu" else node.dtype
    wanted = value_dtype(dtype)
    is_covered = wanted.kind == node.dtype.kind and np.can_cast(node.dtype, wanted)
    return node if is_covered else cast(node, wanted), wanted


def _averaged(a: Any, dtype: DTypeLike | None) -> tuple[Node, DType]:
    node = as_node(a)
    return node, inexact_dtype(node.dtype) if dtype is None else value_dtype(dtype)


def _divided(total: Tensor, count: float, warning: str) -> Tensor:
    if count <= 0:
        warnings.warn(warning, RuntimeWarning, stacklevel=3)
    with np.errstate(invalid="ignore"):
        return call_ufunc(np.divide, total, float(builtins.max(count, 0)))  # type: ignore[no-any-return]


def sum(
    a: Any, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """The sum over `axis`, or over all. Floats add up in float64 whatever their dtype.

    >>> import dsparse as ds
    >>> ds.sum([[1, 0, 5], [0, -2, 0]], axis=1).to_numpy()
    array([ 6, -2])
    """
    node, result = _accumulated(a, dtype)
    return _reduced("sum", reducers.Sum(), node, axis, keepdims, result, 0)


def prod(
    a: Any, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """The product over `axis`, or over all.

    >>> import dsparse as ds
    >>> ds.prod([[2, 3], [4, 0]], axis=0).to_numpy()
    array([8, 0])
    """
    node, result = _accumulated(a, dtype)
    return _reduced("prod", reducers.Product(), node, axis, keepdims, result, 1)


def mean(
    a: Any, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """The mean over `axis`, or over all.

    >>> import dsparse as ds
    >>> ds.mean([[1, 0, 5], [0, -2, 0]], axis=0).to_numpy()
    array([ 0.5, -1. ,  2.5])
    """
    node, result = _averaged(a, dtype)
    # Integers go through floats, or their sum could wrap.
    is_counted = node.dtype.kind == "b" and _count(node, axis) < 2**63
    terms = node if node.dtype.kind == result.kind or is_counted else cast(node, result)
    wide = np.result_type(result, float)
    total = _reduced("sum", reducers.Sum(), terms, axis, keepdims, wide, 0)
    return Tensor(cast(_divided(total, _count(node, axis), "Mean of empty slice")._node, result))


def _variance(node: Node, axis: Axis, ddof: float, keepdims: bool) -> Tensor:
    if not isinstance(ddof, int | float | np.integer | np.floating):
        raise TypeError(f"ddof must be a number, not {ddof!r}")
    squares = _reduced("var", reducers.Deviation(), node, axis, keepdims, np.dtype(float), 0)
    return _divided(squares, _count(node, axis) - float(ddof), "Degrees of freedom <= 0 for slice")


def var(
    a: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    """The variance, with `ddof` taken from the count. It is worked out about the mean, in float64.

    >>> import dsparse as ds
    >>> ds.var([[1, 3], [0, 0]], axis=1, ddof=1).to_numpy()
    array([2., 0.])
    """
    node, result = _averaged(a, dtype)
    return Tensor(cast(_variance(node, axis, ddof, keepdims)._node, real_dtype(result)))


def std(
    a: Any,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Tensor:
    """The square root of `var`.

    >>> import dsparse as ds
    >>> ds.std([[1, 3], [0, 0]], axis=1).to_numpy()
    array([1., 0.])
    """
    node, result = _averaged(a, dtype)
    root = call_ufunc(np.sqrt, _variance(node, axis, ddof, keepdims))
    return Tensor(cast(root._node, real_dtype(result)))


def min(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The least value, which may be an unstored zero, or NaN if there is one.

    >>> import dsparse as ds
    >>> ds.min([[1, 0, 5], [0, -2, 0]], axis=1).to_numpy()
    array([ 0, -2])
    """
    node = as_node(a)
    return _reduced("min", reducers.Extreme(np.minimum), node, axis, keepdims, node.dtype)


def argmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The first position of the least value along `axis`, or among all cells in C order.

    >>> import dsparse as ds
    >>> ds.argmin([[1, 0, 5], [0, -2, 0]], axis=1).to_numpy()
    array([1, 1])
    """
    return _first_extreme("argmin", np.minimum, as_node(a), axis, keepdims)


def max(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The greatest value, which may be an unstored zero, or NaN if there is one.

    >>> import dsparse as ds
    >>> ds.max([[1, 0, 5], [0, -2, 0]], axis=1).to_numpy()
    array([5, 0])
    """
    node = as_node(a)
    return _reduced("max", reducers.Extreme(np.maximum), node, axis, keepdims, node.dtype)


def argmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The first position of the greatest value along `axis`, or among all cells in C order.

    >>> import dsparse as ds
    >>> ds.argmax([[1, 0, 5], [0, -2, 0]], axis=1).to_numpy()
    array([2, 0])
    """
    return _first_extreme("argmax", np.maximum, as_node(a), axis, keepdims)


def _first_extreme(
    op: str, ufunc: np.ufunc, node: Node, axis: int | None, keepdims: bool
) -> Tensor:
    own = None if axis is None else as_axis(axis, len(node.shape))
    if _count(node, own) >= 2**63:
        raise ValueError(
            f"A position among all cells of shape {node.shape} may not fit int64; give axis="
        )
    return _reduced(op, reducers.FirstExtreme(ufunc), node, own, keepdims, INT64)


def any(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Whether any value is not zero.

    >>> import dsparse as ds
    >>> ds.any([[1, 0, 5], [0, -2, 0]], axis=1).to_numpy()
    array([ True,  True])
    """
    truths = cast(as_node(a), _BOOL)
    return _reduced("any", reducers.Extreme(np.maximum), truths, axis, keepdims, _BOOL, False)


def all(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Whether no value is zero.

    >>> import dsparse as ds
    >>> ds.all([[1, 2], [3, 0]], axis=1).to_numpy()
    array([ True, False])
    """
    truths = cast(as_node(a), _BOOL)
    return _reduced("all", reducers.Extreme(np.minimum), truths, axis, keepdims, _BOOL, True)


def count_nonzero(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """How many values are not zero.

    >>> import dsparse as ds
    >>> ds.count_nonzero([[1, 0, 5], [0, -2, 0]], axis=1).to_numpy()
    array([2, 1])
    """
    truths = cast(as_node(a), _BOOL)
    count = _reduced("count_nonzero", reducers.Sum(), truths, axis, keepdims, INT64, 0)
    if _count(truths, axis) < 2**63:
        return count
    rough = sum(Tensor(truths), axis, float, keepdims=keepdims)
    return elementwise("count_nonzero", formulas.checked_count, (count, rough))
