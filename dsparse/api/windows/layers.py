"""The element-wise layers of a network."""

from numbers import Real
from typing import Any

import numpy as np

from dsparse.api.arrays.elementwise import elementwise
from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.api.windows.arguments import ImageLayout
from dsparse.nodes.arrays import formulas
from dsparse.nodes.arrays.reshape import reshaped


def relu(x: Any) -> Tensor:
    """max(x, 0). NaN stays NaN.

    >>> import dsparse as ds
    >>> ds.relu([-1, 0, 2]).to_numpy()
    array([0, 0, 2])
    """
    node = as_node(x)
    if node.dtype.kind == "c":
        raise TypeError(f"relu needs values that have an order, not {node.dtype}")
    return elementwise("relu", np.maximum, (Tensor(node), node.dtype.type(0)), gates=[0])


def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    eps: float = 1e-5,
    layout: str = "NCHW",
) -> Tensor:
    """(x - running_mean) / sqrt(running_var + eps) * weight + bias, by channel, as in inference.

    What it makes of the zeros is a background of one value for each channel, and is not stored.

    >>> import dsparse as ds
    >>> ds.batch_norm([[0.0, 5.0]], [1, 1], [4, 4], eps=0).to_numpy()
    array([[-0.5,  2. ]])
    """
    node = as_node(x)
    if len(node.shape) < 2:
        raise ValueError(
            f"batch_norm needs a batch axis and channels, but x has shape {node.shape}"
        )
    if not isinstance(eps, Real) or not eps >= 0:
        raise ValueError(f"eps must be a number from zero up, not {eps!r}")
    axis = (
        1
        if ImageLayout.named(layout, len(node.shape) - 2).is_channels_first
        else len(node.shape) - 1
    )
    shape = tuple(size if own == axis else 1 for own, size in enumerate(node.shape))

    def by_channel(name: str, given: Any) -> Tensor:
        if (own := as_node(given)).shape != (node.shape[axis],):
            raise ValueError(
                f"{name} has shape {own.shape}, but x has shape {node.shape} ({layout})"
            )
        return Tensor(reshaped(own, shape))

    arguments = (
        Tensor(node),
        by_channel("running_mean", running_mean),
        by_channel("running_var", running_var),
        1 if weight is None else by_channel("weight", weight),
        0 if bias is None else by_channel("bias", bias),
    )
    return elementwise("batch_norm", formulas.batch_norm, arguments, eps=float(eps))
