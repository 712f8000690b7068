"""Torch's arithmetic and reductions."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dsparse.api.arrays import reduction
from dsparse.api.arrays.elementwise import broadcast_shapes, clip, where
from dsparse.api.arrays.ufuncs import FUNCTIONS as UFUNCS
from dsparse.api.products.matmul import matmul
from dsparse.api.sources.asarray import asarray
from dsparse.api.tensor import Tensor
from dsparse.api.torch_function.coverage import FUNCTIONS_ONLY, OPERATIONS, Implementation, covers
from dsparse.common.arguments import flag, integer
from dsparse.interop.convert import as_numbers, is_a
from dsparse_blocks.core.dtypes import DType, value_dtype

_SMALL_IMAGE = 1 << 18  # cells that cost less to store than a task for the image would


def numpy_dtype(dtype: Any) -> DType:
    return value_dtype(
        str(dtype).removeprefix("torch.") if is_a(dtype, "torch", "dtype") else dtype
    )


def _operand(value: Any) -> Any:
    """A tensor, or a Python number for any scalar, which in torch widens no dtype."""
    if value is None or isinstance(value, Tensor):
        return value
    is_scalar = isinstance(value, int | float | complex) or getattr(value, "shape", None) == ()
    return as_numbers(value, "A scalar").item() if is_scalar else asarray(value)


def broadcast(function: Callable[..., Any], *operands: Any) -> Any:
    """An element-wise `function`, which keeps images sparse if each has its own channel factors.

    A fill varies along one axis only. So where it would vary by image and by channel, as after
    squeeze-and-excitation, each image gets blocks of its own.
    """
    values = [*map(_operand, operands)]
    shapes = [value.shape for value in values if isinstance(value, Tensor)]
    shape = broadcast_shapes(*shapes)
    by_image = (x != shape and len(x) == len(shape) and x[0] > 1 for x in shapes)
    if math.prod(shape[1:]) > _SMALL_IMAGE and any(by_image):
        values = [x.rechunk({0: 1}) if getattr(x, "shape", None) == shape else x for x in values]
    return function(*values)


def _unary(name: str) -> Implementation:
    return lambda input: UFUNCS[name](input)


def _binary(name: str) -> Implementation:
    return lambda input, other: broadcast(UFUNCS[name], input, other)


_UNARY = "abs ceil cos exp expm1 floor isfinite isnan log log1p reciprocal sign sin sqrt square"
OPERATIONS |= {name: _unary(name) for name in _UNARY.split()}
OPERATIONS |= {name: _binary(name) for name in ("maximum", "minimum", "multiply")}
OPERATIONS |= {"neg": _unary("negative"), "mul": _binary("multiply")}
OPERATIONS |= {"eq": _binary("equal"), "gt": _binary("greater"), "ge": _binary("greater_equal")}
OPERATIONS |= {"ne": _binary("not_equal"), "lt": _binary("less"), "le": _binary("less_equal")}


@covers("add", OPERATIONS)
def add(input: Any, other: Any, *, alpha: Any = 1) -> Any:
    return broadcast(lambda x, y: x + (y if alpha == 1 else y * alpha), input, other)


@covers("sub subtract", OPERATIONS)
def sub(input: Any, other: Any, *, alpha: Any = 1) -> Any:
    return broadcast(lambda x, y: x - (y if alpha == 1 else y * alpha), input, other)


@covers("div divide", OPERATIONS)
def div(input: Any, other: Any) -> Any:
    return broadcast(operator.truediv, input, other)


@covers("pow", OPERATIONS)
def power(input: Any, exponent: Any) -> Any:
    return broadcast(operator.pow, input, exponent)


@covers("rsqrt", OPERATIONS)
def rsqrt(input: Tensor) -> Any:
    return 1 / np.sqrt(input)


@covers("clamp clip", OPERATIONS)
def clamp(input: Any, min: Any = None, max: Any = None) -> Any:
    return broadcast(clip, input, min, max)


@covers("where", FUNCTIONS_ONLY)
def choose(condition: Any, input: Any, other: Any) -> Any:
    return broadcast(where, condition, input, other)


@covers("matmul", OPERATIONS)
def product(input: Any, other: Any) -> Tensor:
    return matmul(input, other)


def _axes(dim: Any) -> Any:
    """Torch reduces all axes when given none."""
    return None if isinstance(dim, tuple | list) and not dim else dim


def _accumulating(reduce: Implementation) -> Implementation:
    def reduced(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
        wanted = None if dtype is None else numpy_dtype(dtype)
        return reduce(input, _axes(dim), wanted, keepdims=flag(keepdim, "keepdim"))

    return reduced


def _selecting(reduce: Implementation) -> Implementation:
    return lambda input, dim=None, keepdim=False: reduce(input, _axes(dim), keepdims=keepdim)


def _spreading(reduce: Implementation) -> Implementation:
    def reduced(
        input: Tensor,
        dim: Any = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Any:
        if isinstance(dim, bool):  # var(input, unbiased)
            dim, unbiased = None, dim
        ddof = int(flag(unbiased, "unbiased")) if correction is None else correction
        return reduce(input, _axes(dim), ddof=ddof, keepdims=keepdim)

    return reduced


class Extremes(NamedTuple):
    values: Tensor
    indices: Tensor


def _extreme(name: str) -> Implementation:
    def extreme(input: Any, dim: Any = None, keepdim: bool = False) -> Any:
        if isinstance(dim, Tensor) or is_a(dim, "torch", "Tensor"):
            return OPERATIONS[f"{name}imum"](input, dim)
        if dim is None:
            return OPERATIONS[f"a{name}"](input, None, keepdim)
        axis = integer(dim, "dim")
        return Extremes(*(OPERATIONS[kind + name](input, axis, keepdim) for kind in ("a", "arg")))

    return extreme


OPERATIONS |= {name: _accumulating(getattr(reduction, name)) for name in ("sum", "prod", "mean")}
OPERATIONS |= {
    name: _selecting(getattr(reduction, name)) for name in "any all argmin argmax".split()
}
OPERATIONS |= {"amin": _selecting(reduction.min), "amax": _selecting(reduction.max)}
OPERATIONS |= {"var": _spreading(reduction.var), "std": _spreading(reduction.std)}
OPERATIONS |= {"min": _extreme("min"), "max": _extreme("max")}
