"""Element-wise operations, with NumPy's broadcasting, dtypes and values."""

import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.sources.asarray import as_node, as_operand_node
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import as_shape, broadcasts_to, check_device, integer, within_limits
from dsparse.nodes.arrays.elementwise import Elementwise, cast
from dsparse.nodes.arrays.reshape import with_rank
from dsparse_blocks.core.dtypes import Array, Shape, value_dtype
from dsparse_blocks.formulas import functions
from dsparse_blocks.formulas.chain import one_step
from dsparse_blocks.formulas.formula import formula_of


@lru_cache(maxsize=1024)
def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    sizes = [set(column) - {1} or {1} for column in columns]
    if any(len(axis_sizes) > 1 for axis_sizes in sizes):
        raise ValueError(f"Shapes {' and '.join(map(str, shapes))} do not broadcast together")
    return within_limits(tuple(axis_sizes.pop() for axis_sizes in sizes))


def _as_constant(value: Any) -> Any:
    """A scalar as a formula holds it, or None for anything else."""
    if isinstance(value, np.generic) or (type(value) is np.ndarray and not value.ndim):
        return np.asarray(value).astype(value_dtype(value.dtype))[()]
    kind: Any
    for kind in (bool, int, float, complex):
        if isinstance(value, kind):
            return kind(value)
    return None


def elementwise(
    op: str, function: Callable[..., Any], arguments: Sequence[Any], **details: Any
) -> Tensor:
    """function(*arguments), cell by cell. `details` go to `formula_of`."""
    template: list[Any] = []
    nodes = []
    for argument in arguments:
        if type(argument) is Tensor:
            template.append(None)
            nodes.append(argument._node)
        elif type(argument) is float or type(argument) is int:
            template.append(argument)
        else:
            template.append(constant := _as_constant(argument))
            if constant is None:
                nodes.append(as_operand_node(argument))
    if not nodes:
        template[0], nodes = None, [as_node(arguments[0])]
    shape, dtypes = nodes[0].shape, [node.dtype for node in nodes]
    if len(nodes) > 1:
        shape = broadcast_shapes(*[node.shape for node in nodes])
        nodes = [with_rank(node, len(shape)) for node in nodes]
    chain = one_step(formula_of(function, template, dtypes, **details))
    return Tensor(Elementwise(op, chain, shape, *nodes))


def call_ufunc(ufunc: np.ufunc, *arguments: Any, **options: Any) -> Any:
    name, where, dtype = ufunc.__name__, options.pop("where", True), options.pop("dtype", None)
    if options:
        remedy = " A tensor never changes; assign the result." if "out" in options else ""
        raise TypeError(f"{name}() of a tensor does not take {', '.join(options)}=.{remedy}")
    if len(arguments) != ufunc.nin:
        raise TypeError(f"{name}() takes {ufunc.nin} operands, but got {len(arguments)}")
    details: dict[str, Any] = {} if dtype is None else {"dtype": value_dtype(dtype)}
    if where is not True:
        mask = Tensor(as_node(where))
        if mask.dtype != bool:
            raise TypeError(f"where= must be boolean, not {mask.dtype}; try where=mask != 0")
        arguments, details["is_masked"] = (*arguments, mask), True
    if ufunc.nout == 1:
        return elementwise(name, ufunc, arguments, **details)
    return tuple(
        elementwise(name, ufunc, arguments, output=n, **details) for n in range(ufunc.nout)
    )


@overload
def where(condition: Any, /) -> tuple[Array, ...]: ...
@overload
def where(condition: Any, x: Any, y: Any, /) -> Tensor: ...
def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    """Return a lazy tensor of `x` where `condition` is true, and `y` elsewhere.

    With neither, compute now and return what `nonzero` does.

    >>> a = ds.asarray([1, -2, 0])
    >>> ds.where(a > 0, a, 0).to_numpy()
    array([1, 0, 0])
    """
    if x is None and y is None:
        return tuple(Tensor(as_node(condition)).to_coo()[0])
    if x is None or y is None:
        raise ValueError("where() takes both of x and y, or neither")
    gates = [0, 1] if _as_constant(y) == 0 else []
    return elementwise("where", functions.where, (condition, x, y), gates=gates)


def clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Tensor:
    """Return a lazy tensor of `a` limited to a range, as in NumPy.

    a_min, a_max, min, max: the lower and upper bounds, under either name. None is no bound.

    >>> ds.clip([-5, 0, 5], -1, 2).to_numpy()
    array([-1,  0,  2])
    """
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise ValueError("clip() was given one bound under both of its names")
    bounds = (min if a_min is None else a_min, max if a_max is None else a_max)
    operands = (Tensor(as_node(a)), *(bound for bound in bounds if bound is not None))
    return elementwise("clip", functions.clip, operands, sides=tuple(b is not None for b in bounds))


def astype(a: Any, dtype: DTypeLike, *, copy: bool = True, device: Any = None) -> Tensor:
    """Return a lazy tensor of `a` cast to `dtype`. `copy` has no effect: tensors never change.

    device: None or "cpu".

    >>> ds.astype([0.5, 2.5], int).to_numpy()
    array([0, 2])
    """
    check_device(device)
    node, target = as_node(a), value_dtype(dtype)
    if node.dtype.kind == "c" and target.kind in "iuf":
        message = f"Casting {node.dtype} to {target} discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=2)
    return Tensor(cast(node, target))


def nan_to_num(
    x: Any,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Tensor:
    """Return a lazy tensor of `x` with NaN and the infinities replaced by numbers.

    copy: must be true, since a tensor never changes.
    nan, posinf, neginf: the replacements; by default zero and the dtype's extremes.

    >>> ds.nan_to_num([float("nan"), 2.0]).to_numpy()
    array([0., 2.])
    """
    if not copy:
        raise TypeError("A tensor never changes; leave out copy=False and assign the result")
    substitutes = {"nan": nan, "posinf": posinf, "neginf": neginf}
    if any(value is not None and _as_constant(value) is None for value in substitutes.values()):
        raise TypeError(f"nan_to_num() takes a number for each of {', '.join(substitutes)}")
    numbers = {name: _as_constant(value) for name, value in substitutes.items()}
    return elementwise("nan_to_num", np.nan_to_num, [x], gates=[0], **numbers)


def round(a: Any, decimals: int = 0) -> Tensor:
    """Return a lazy tensor of `a` rounded to `decimals` places, with halves going to even.

    >>> ds.round([0.26, 2.5], 1).to_numpy()
    array([0.3, 2.5])
    """
    return elementwise("round", np.round, [a], decimals=integer(decimals, "decimals"))


def real(val: Any) -> Tensor:
    """Return a lazy tensor of the real part of `val`.

    >>> ds.real([1 + 2j]).to_numpy()
    array([1.])
    """
    return elementwise("real", np.real, [val], gates=[0])


def imag(val: Any) -> Tensor:
    """Return a lazy tensor of the imaginary part of `val`.

    >>> ds.imag([1 + 2j]).to_numpy()
    array([2.])
    """
    return elementwise("imag", np.imag, [val], gates=[0])


def broadcast_to(array: Any, shape: int | Sequence[int]) -> Tensor:
    """Return a lazy tensor of `array` repeated to `shape`.

    A repeated scalar or vector is stored only once in each block.

    >>> ds.broadcast_to([1, 2], (10**12, 2)).sum(axis=0).to_numpy()
    array([1000000000000, 2000000000000])
    """
    node, sizes = as_node(array), as_shape(shape)
    if not broadcasts_to(node.shape, sizes):
        raise ValueError(f"Cannot broadcast a tensor of shape {node.shape} to shape {sizes}")
    chain = one_step(formula_of(np.asarray, [None], [node.dtype]))
    return Tensor(Elementwise("broadcast_to", chain, sizes, with_rank(node, len(sizes))))
