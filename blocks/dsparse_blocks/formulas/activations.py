"""The activation functions of networks, on arrays. None overflows for a large argument."""

import math
from typing import Any

import numpy as np

from dsparse_blocks.core.dtypes import Array


def sigmoid(x: Array) -> Any:
    decay = np.exp(-np.abs(x))
    return np.where(x < 0, decay, 1) / (1 + decay)


def logsigmoid(x: Array) -> Any:
    return -np.logaddexp(0, -x)


def silu(x: Array) -> Any:
    return x * sigmoid(x)


def hardsigmoid(x: Array) -> Any:
    return np.clip(x + 3, 0, 6) / 6


def hardswish(x: Array) -> Any:
    return x * hardsigmoid(x)


def mish(x: Array) -> Any:
    return x * np.tanh(np.logaddexp(0, x))


def softsign(x: Array) -> Any:
    return x / (1 + np.abs(x))


def gelu(x: Array) -> Any:
    from scipy.special import ndtr  # slow to import, and only needed here

    return x * ndtr(x)


def tanh_gelu(x: Array) -> Any:
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def leaky_relu(x: Array, slope: Any) -> Any:
    return np.where(x > 0, x, x * slope)


def exponential_linear(x: Array, alpha: float, scale: float, rate: float) -> Any:
    return scale * np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0) * rate))


def softplus(x: Array, beta: float, linear_above: float) -> Any:
    return np.where(x * beta > linear_above, x, np.logaddexp(0, x * beta) / beta)


def threshold(x: Array, limit: float, value: float) -> Any:
    return np.where(x <= limit, value, x)
