"""Torch's convolution, pooling, normalisation, dropout and linear layers, for inference."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dsparse.api.products.matmul import matmul
from dsparse.api.sources.asarray import asarray
from dsparse.api.tensor import Tensor
from dsparse.api.torch_function.arithmetic import broadcast
from dsparse.api.torch_function.coverage import FUNCTIONAL, OPERATIONS, Implementation, covers
from dsparse.api.windows import conv, conv_transpose, im2col, layers, pool


def _batched(
    axes: int, layer: Callable[..., Tensor], input: Any, *args: Any, **named: Any
) -> Tensor:
    """Torch also takes a single image with no batch axis."""
    x = asarray(input)
    return layer(x[None], *args, **named)[0] if x.ndim == axes + 1 else layer(x, *args, **named)


def _convolution(axes: int, layer: Callable[..., Tensor]) -> Implementation:
    return lambda input, *args, **named: _batched(axes, layer, input, *args, **named)


def _pooling(axes: int, layer: Callable[..., Tensor]) -> Implementation:
    def pooled(
        input: Any, kernel_size: Any, stride: Any = None, *args: Any, **named: Any
    ) -> Tensor:
        named.pop("return_indices", None)  # false, since torch has other functions for true
        steps = None if isinstance(stride, tuple | list) and not stride else stride
        return _batched(axes, layer, input, kernel_size, steps, *args, **named)

    return pooled


for _axes in (1, 2, 3):
    for _kind, _module, _adapt in (
        ("conv", conv, _convolution),
        ("conv_transpose", conv_transpose, _convolution),
        ("max_pool", pool, _pooling),
        ("avg_pool", pool, _pooling),
    ):
        _name = f"{_kind}{_axes}d"
        FUNCTIONAL[_name] = OPERATIONS[_name] = _adapt(_axes, getattr(_module, _name))
FUNCTIONAL["unfold"] = _convolution(2, im2col.unfold)


def _in_training(name: str) -> ValueError:
    return ValueError(
        f"{name} is in training mode, but a dsparse.Tensor goes through a torch model only for "
        "inference. Call the model's eval(), or pass training=False."
    )


def _dropout(name: str, input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    if training and p:
        raise _in_training(name)
    return input


for _name in "dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout".split():
    FUNCTIONAL[_name] = functools.partial(_dropout, _name)
OPERATIONS["dropout"] = lambda input, p, train: _dropout("dropout", input, p, train)


@covers("linear", FUNCTIONAL)
def linear(input: Any, weight: Any, bias: Any = None) -> Tensor:
    product = matmul(input, asarray(weight).T)
    return product if bias is None else product + asarray(bias)


def _standardized(x: Tensor, mean: Tensor, variance: Tensor, eps: float) -> Any:
    return broadcast(operator.truediv, broadcast(operator.sub, x, mean), np.sqrt(variance + eps))


def _over(x: Tensor, axes: Sequence[int], eps: float) -> Any:
    return _standardized(x, x.mean(axes, keepdims=True), x.var(axes, keepdims=True), eps)


def _affine(x: Tensor, weight: Any, bias: Any, shape: Sequence[int]) -> Tensor:
    x = x if weight is None else x * asarray(weight).reshape(shape)
    return x if bias is None else x + asarray(bias).reshape(shape)


def _by_channel(x: Tensor) -> tuple[int, ...]:
    return (x.shape[1], *[1] * (x.ndim - 2))


@covers("batch_norm", FUNCTIONAL)
def batch_norm(
    input: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if training and running_mean is None:  # as torch calls a layer that tracks none, in any mode
        normalized = _over(input, (0, *range(2, input.ndim)), eps)
        return _affine(normalized, weight, bias, _by_channel(input))
    if training:
        raise _in_training("batch_norm")
    return layers.batch_norm(input, running_mean, running_var, weight, bias, eps=eps)


@covers("instance_norm", FUNCTIONAL)
def instance_norm(
    input: Tensor,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not use_input_stats:
        return layers.batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    if running_mean is not None:
        raise _in_training("instance_norm")
    return _affine(_over(input, range(2, input.ndim), eps), weight, bias, _by_channel(input))


@covers("group_norm", FUNCTIONAL)
def group_norm(
    input: Tensor, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    (images, channels), space = input.shape[:2], range(2, input.ndim)
    if channels % num_groups:
        raise ValueError(f"group_norm's {num_groups} groups do not divide {channels} channels")
    # From each channel's moments, since splitting the channel axis would store out a fill.
    grouped = (images, num_groups, channels // num_groups)
    means, variances = input.mean(space).reshape(grouped), input.var(space).reshape(grouped)
    moments = means.mean(2), variances.mean(2) + means.var(2)
    groups, shape = np.arange(channels) // grouped[2], (images, *_by_channel(input))
    mean, variance = (moment.take(groups, axis=1).reshape(shape) for moment in moments)
    return _affine(_standardized(input, mean, variance, eps), weight, bias, _by_channel(input))


@covers("layer_norm", FUNCTIONAL)
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Tensor:
    shape = tuple(normalized_shape)
    if input.shape[-len(shape) :] != shape:
        raise ValueError(f"layer_norm needs a shape that ends in {shape}, not {input.shape}")
    return _affine(_over(input, range(-len(shape), 0), eps), weight, bias, shape)
