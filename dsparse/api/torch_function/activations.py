"""Torch's activation functions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dsparse.api.arrays.elementwise import clip, elementwise
from dsparse.api.arrays.transpose import moveaxis
from dsparse.api.sources.asarray import asarray
from dsparse.api.tensor import Tensor
from dsparse.api.torch_function.arithmetic import numpy_dtype
from dsparse.api.torch_function.coverage import FUNCTIONAL, OPERATIONS, Implementation, covers
from dsparse.api.windows import layers
from dsparse.common.arguments import as_axis, one_of
from dsparse.nodes.arrays.softmax import Softmax
from dsparse_blocks.core.dtypes import inexact_dtype
from dsparse_blocks.formulas import activations

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805

_SHORT_AXIS = 4096  # up to this length, a softmax stores the whole line through each entry


def _activate(function: Callable[..., Any], input: Any, *constants: float) -> Tensor:
    return elementwise(function.__name__, function, (input, *map(float, constants)))


def _without_options(function: Callable[..., Any]) -> Implementation:
    return lambda input: _activate(function, input)


FUNCTIONAL |= {
    name: _without_options(getattr(activations, name))
    for name in "hardsigmoid hardswish logsigmoid mish silu softsign".split()
}
OPERATIONS |= {"sigmoid": _without_options(activations.sigmoid), "tanh": _without_options(np.tanh)}


@covers("relu", FUNCTIONAL, OPERATIONS)
def relu(input: Tensor) -> Tensor:
    return layers.relu(input)


@covers("relu6", FUNCTIONAL)
def relu6(input: Tensor) -> Tensor:
    return clip(input, 0, 6)


@covers("hardtanh", FUNCTIONAL)
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    return clip(input, float(min_val), float(max_val))


@covers("leaky_relu", FUNCTIONAL)
def leaky_relu(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    return _activate(activations.leaky_relu, input, negative_slope)


@covers("prelu", FUNCTIONAL, OPERATIONS)
def prelu(input: Tensor, weight: Any) -> Tensor:
    slopes = asarray(weight).reshape(-1, *[1] * (input.ndim - 2))
    return elementwise("prelu", activations.leaky_relu, (input, slopes))


@covers("elu", FUNCTIONAL)
def elu(input: Tensor, alpha: float = 1.0) -> Tensor:
    return _activate(activations.exponential_linear, input, alpha, 1, 1)


@covers("celu", FUNCTIONAL, OPERATIONS)
def celu(input: Tensor, alpha: float = 1.0) -> Tensor:
    return _activate(activations.exponential_linear, input, alpha, 1, 1 / alpha)


@covers("selu", FUNCTIONAL, OPERATIONS)
def selu(input: Tensor) -> Tensor:
    return _activate(activations.exponential_linear, input, _SELU_ALPHA, _SELU_SCALE, 1)


@covers("gelu", FUNCTIONAL)
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    one_of(approximate, "approximate", ("none", "tanh"))
    return _activate(activations.gelu if approximate == "none" else activations.tanh_gelu, input)


@covers("softplus", FUNCTIONAL)
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return _activate(activations.softplus, input, beta, threshold)


@covers("threshold", FUNCTIONAL, OPERATIONS)
def thresholded(input: Tensor, threshold: float, value: float) -> Tensor:
    return _activate(activations.threshold, input, threshold, value)


def _softmax(is_log: bool) -> Implementation:
    def softmax(input: Tensor, dim: Any = None, dtype: Any = None, _stacklevel: int = 0) -> Any:
        implicit = int(input.ndim not in (1, 3))  # torch's choice, if given no axis
        axis = as_axis(implicit if dim is None else dim, input.ndim)
        x = input.astype(inexact_dtype(input.dtype if dtype is None else numpy_dtype(dtype)))
        if x.shape[axis] <= _SHORT_AXIS:
            return moveaxis(Tensor(Softmax(moveaxis(x, axis, -1)._node, is_log)), -1, axis)
        shifted = x - x.max(axis, keepdims=True)
        weights: Any = np.exp(shifted)
        totals = weights.sum(axis, keepdims=True)
        return shifted - np.log(totals) if is_log else weights / totals

    return softmax


covers("softmax", FUNCTIONAL, OPERATIONS)(_softmax(is_log=False))
covers("log_softmax", FUNCTIONAL, OPERATIONS)(_softmax(is_log=True))
