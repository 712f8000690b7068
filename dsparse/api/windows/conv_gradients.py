"""The gradients of convolution along one to three axes, with the arguments of `torch.nn.grad`."""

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

Steps = tuple[PerAxis, Padding, PerAxis]  # stride, padding and dilation


def conv1d_grad_input(
    input_size: Sequence[int],
    weight: Any,
    grad_output: Any,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    layout: str = "NCL",
) -> Tensor:
    """Return the lazy gradient of `conv1d` with respect to its input, of shape `input_size`.

    grad_output: the gradient with respect to the convolution's result.
    weight, stride, padding, dilation, groups, layout: as in `conv1d`.

    >>> ds.conv1d_grad_input((1, 1, 3), [[[1, 2]]], [[[1, 10]]]).to_numpy()
    array([[[ 1, 12, 20]]])
    """
    steps = (stride, padding, dilation)
    return _grad_input(ImageLayout.named(layout, 1), input_size, weight, grad_output, steps, groups)


def conv1d_grad_weight(
    input: Any,
    weight_size: Sequence[int],
    grad_output: Any,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    layout: str = "NCL",
) -> Tensor:
    """Return the lazy gradient of `conv1d` with respect to its weight, of shape `weight_size`.

    input, grad_output: the convolution's images, and the gradient with respect to its result.
    stride, padding, dilation, groups, layout: as in `conv1d`.

    >>> ds.conv1d_grad_weight([[[1, 2, 3]]], (1, 1, 2), [[[1, 10]]]).to_numpy()
    array([[[21, 32]]])
    """
    steps = (stride, padding, dilation)
    return _grad_weight(
        ImageLayout.named(layout, 1), input, weight_size, grad_output, steps, groups
    )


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
    steps = (stride, padding, dilation)
    return _grad_input(ImageLayout.named(layout, 2), input_size, weight, grad_output, steps, groups)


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
    steps = (stride, padding, dilation)
    return _grad_weight(
        ImageLayout.named(layout, 2), input, weight_size, grad_output, steps, groups
    )


def conv3d_grad_input(
    input_size: Sequence[int],
    weight: Any,
    grad_output: Any,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    layout: str = "NCDHW",
) -> Tensor:
    """Return the lazy gradient of `conv3d` with respect to its input, of shape `input_size`.

    grad_output: the gradient with respect to the convolution's result.
    weight, stride, padding, dilation, groups, layout: as in `conv3d`.

    >>> ds.conv3d_grad_input((1, 1, 1, 1, 3), [[[[[1, 2]]]]], [[[[[1, 10]]]]]).to_numpy()
    array([[[[[ 1, 12, 20]]]]])
    """
    steps = (stride, padding, dilation)
    return _grad_input(ImageLayout.named(layout, 3), input_size, weight, grad_output, steps, groups)


def conv3d_grad_weight(
    input: Any,
    weight_size: Sequence[int],
    grad_output: Any,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    layout: str = "NCDHW",
) -> Tensor:
    """Return the lazy gradient of `conv3d` with respect to its weight, of shape `weight_size`.

    input, grad_output: the convolution's images, and the gradient with respect to its result.
    stride, padding, dilation, groups, layout: as in `conv3d`.

    >>> ds.conv3d_grad_weight([[[[[1, 2, 3]]]]], (1, 1, 1, 1, 2), [[[[[1, 10]]]]]).to_numpy()
    array([[[[[21, 32]]]]])
    """
    steps = (stride, padding, dilation)
    return _grad_weight(
        ImageLayout.named(layout, 3), input, weight_size, grad_output, steps, groups
    )


def _checked_operands(
    call: str,
    layout: ImageLayout,
    x: Any,
    weight: Any,
    grad_output: Any,
    steps: Steps,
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


def _grad_input(
    layout: ImageLayout, input_size: Any, weight: Any, grad_output: Any, steps: Steps, groups: int
) -> Tensor:
    call, x = f"conv{layout.axes}d_grad_input", zeros(as_shape(input_size))
    images, filters, gradient, window = _checked_operands(
        call, layout, x, weight, grad_output, steps, groups
    )
    grad_input = transposed_conv(gradient, filters, None, None, window, groups, images.shape[1:-1])
    return Tensor(layout.result(grad_input))


def _grad_weight(
    layout: ImageLayout, input: Any, weight_size: Any, grad_output: Any, steps: Steps, groups: int
) -> Tensor:
    call, weight = f"conv{layout.axes}d_grad_weight", zeros(as_shape(weight_size))
    images, filters, gradient, window = _checked_operands(
        call, layout, input, weight, grad_output, steps, groups
    )
    *_, per_group, n_filters = filters.shape
    space, sites, products = range(layout.axes), "npqr"[: layout.axes + 1], []
    for taps in itertools.product(*map(range, window.kernel)):
        spans = map(window.overlap, space, taps, images.shape[1:-1], gradient.shape[1:-1])
        written, read = zip(*spans, strict=True)
        x, g = Tensor(images)[:, *read], Tensor(gradient)[:, *written]
        x = x.reshape(*x.shape[:-1], groups, per_group)
        g = g.reshape(*g.shape[:-1], groups, n_filters // groups)
        products.append(einsum(f"{sites}gc,{sites}gk->cgk", x, g))
    grad_weight = stack(products).reshape(filters.shape)
    return grad_weight.transpose(-1, -2, *space) if layout.is_channels_first else grad_weight
