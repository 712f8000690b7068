"""The gradients of `conv2d`, with the arguments of `torch.nn.grad`."""

import itertools
from collections.abc import Sequence
from typing import Any

from dsparse.api.arrays.concatenate import stack
from dsparse.api.products.contraction import einsum
from dsparse.api.sources.asarray import as_node
from dsparse.api.sources.diagonals import zeros
from dsparse.api.tensor import Tensor
from dsparse.api.windows.arguments import ImageLayout, Padding, PerAxis, parse_window
from dsparse.api.windows.conv import check_groups, operands
from dsparse.api.windows.conv_transpose import transposed_conv
from dsparse.common.arguments import as_shape
from dsparse.model.node import Node
from dsparse_blocks.windows.window import Window


def _checked_operands(
    call: str,
    layout: ImageLayout,
    x: Any,
    weight: Any,
    grad_output: Any,
    steps: tuple[Any, ...],
    groups: int,
) -> tuple[Node, Node, Node, Window]:
    """Channels-last images, filters and output gradient, and their convolution's window."""
    images, filters, shapes = operands(call, layout, x, weight)
    (*kernel, per_group, n_filters), sizes = filters.shape, images.shape[1:-1]
    check_groups(images.shape[-1], per_group, n_filters, groups, shapes)
    stride, padding, dilation = steps
    window = parse_window(sizes, tuple(kernel), stride, padding, dilation, f"the kernel {kernel}")
    grad = as_node(grad_output)
    expected = layout.shown((images.shape[0], *window.outputs(sizes), n_filters))
    if grad.shape != expected:
        raise ValueError(
            f"grad_output has shape {grad.shape}, but the convolution gives {expected}: {shapes}"
        )
    return images, filters, layout.images(grad), window


def conv2d_grad_input(
    input_size: Sequence[int],
    weight: Any,
    grad_output: Any,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    layout: str = "NCHW",
) -> Tensor:
    """Return the lazy gradient of `conv2d` with respect to its input, of shape `input_size`.

    grad_output: the gradient with respect to the convolution's result.
    weight, stride, padding, dilation, groups, layout: as in `conv2d`.

    >>> ds.conv2d_grad_input((1, 1, 1, 3), [[[[1, 2]]]], [[[[1, 10]]]]).to_numpy()
    array([[[[ 1, 12, 20]]]])
    """
    image_layout = ImageLayout.named(layout, 2)
    x = zeros(as_shape(input_size))
    steps = (stride, padding, dilation)
    images, filters, gradient, window = _checked_operands(
        "conv2d_grad_input", image_layout, x, weight, grad_output, steps, groups
    )
    grad_input = transposed_conv(gradient, filters, None, None, window, groups, images.shape[1:-1])
    return Tensor(image_layout.result(grad_input))


def conv2d_grad_weight(
    input: Any,
    weight_size: Sequence[int],
    grad_output: Any,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    layout: str = "NCHW",
) -> Tensor:
    """Return the lazy gradient of `conv2d` with respect to its weight, of shape `weight_size`.

    input, grad_output: the convolution's images, and the gradient with respect to its result.
    stride, padding, dilation, groups, layout: as in `conv2d`.

    >>> ds.conv2d_grad_weight([[[[1, 2, 3]]]], (1, 1, 1, 2), [[[[1, 10]]]]).to_numpy()
    array([[[[21, 32]]]])
    """
    image_layout = ImageLayout.named(layout, 2)
    weight = zeros(as_shape(weight_size))
    steps = (stride, padding, dilation)
    images, filters, gradient, window = _checked_operands(
        "conv2d_grad_weight", image_layout, input, weight, grad_output, steps, groups
    )
    *_, per_group, n_filters = filters.shape
    products = []
    for taps in itertools.product(*map(range, window.kernel)):
        spans = map(window.overlap, (0, 1), taps, images.shape[1:-1], gradient.shape[1:-1])
        written, read = zip(*spans, strict=True)
        x, g = Tensor(images)[:, *read], Tensor(gradient)[:, *written]
        x = x.reshape(*x.shape[:-1], groups, per_group)
        g = g.reshape(*g.shape[:-1], groups, n_filters // groups)
        products.append(einsum("npqgc,npqgk->cgk", x, g))
    grad_weight = stack(products).reshape(filters.shape)
    return grad_weight.transpose(3, 2, 0, 1) if image_layout.is_channels_first else grad_weight
