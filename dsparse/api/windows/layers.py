"""The element-wise layers of a network."""

from numbers import Real
from typing import Any

import numpy as np

from dsparse.api.arrays.elementwise import elementwise
from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.api.windows.arguments import ImageLayout
from dsparse.nodes.arrays.reshape import reshaped
from dsparse_blocks.formulas import functions


def relu(x: Any) -> Tensor:
    """Return a lazy tensor of the greater of `x` and zero. NaN stays NaN.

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
    """Return a lazy tensor of (`x` - running_mean) / sqrt(running_var + `eps`) * weight + bias.

    This is for inference. The zeros become a fill of one value per channel, which is not stored.
    running_mean, running_var, weight, bias: one value for each channel; the last two are optional.
    layout: "NCHW" has the channels on axis 1, and "NHWC" on the last axis.

    >>> ds.batch_norm([[0.0, 5.0]], [1, 1], [4, 4], eps=0).to_numpy()
    array([[-0.5,  2. ]])
    """
    node = as_node(x)
    if len(shape := node.shape) < 2:
        raise ValueError(f"batch_norm needs a batch axis and channels, but x has shape {shape}")
    if not isinstance(eps, Real) or not eps >= 0:
        raise ValueError(f"eps must be a number from zero up, not {eps!r}")
    axis = 1 if ImageLayout.named(layout, len(shape) - 2).is_channels_first else len(shape) - 1
    channel_shape = tuple(size if i == axis else 1 for i, size in enumerate(shape))

    def by_channel(name: str, values: Any) -> Tensor:
        if (vector := as_node(values)).shape != (shape[axis],):
            raise ValueError(f"{name} has shape {vector.shape}, but x has shape {shape} ({layout})")
        return Tensor(reshaped(vector, channel_shape))

    arguments = (
        Tensor(node),
        by_channel("running_mean", running_mean),
        by_channel("running_var", running_var),
        1 if weight is None else by_channel("weight", weight),
        0 if bias is None else by_channel("bias", bias),
    )
    return elementwise("batch_norm", functions.batch_norm, arguments, eps=float(eps))
