"""Convolution along one, two or three axes."""

from typing import Any, Literal

from dsparse.api.products.matmul import as_mask
from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.api.windows.arguments import ImageLayout, Padding, PerAxis, parse_window
from dsparse.common.arguments import integer, one_of
from dsparse.model.node import Node
from dsparse.nodes.windows.conv import METHODS, SPLITS, Conv

MethodName = Literal["auto", "direct", "im2col", "dense"]
SplitName = Literal["auto", "batch", "space", "filters"]


def conv1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    layout: str = "NCL",
    mask: Any = None,
    method: MethodName = "auto",
    split: SplitName = "auto",
) -> Tensor:
    """Return a lazy tensor of a convolution along one axis. `layout` is "NCL" or "NLC".

    x, weight, bias, stride, padding, dilation, groups, mask, method, split: as in `conv2d`.

    >>> ds.conv1d([[[0.0, 1, 0, 2]]], [[[1.0, 10]]]).to_numpy()
    array([[[10.,  1., 20.]]])
    """
    return convolution(
        1, x, weight, bias, stride, padding, dilation, groups, layout, mask, method, split
    )


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    layout: str = "NCHW",
    mask: Any = None,
    method: MethodName = "auto",
    split: SplitName = "auto",
) -> Tensor:
    """Return a lazy tensor of images cross-correlated with filters, as PyTorch's `conv2d` does.

    x, layout: images (N, C, H, W) for "NCHW", giving (N, K, P, Q); channels last for "NHWC".
    weight: K filters, (K, C / groups, R, S) for "NCHW" and (R, S, C / groups, K) for "NHWC".
    bias: a value to add for each filter.
    stride, dilation: the steps between windows and between taps; an integer, or one for each axis.
    padding: an integer, one for each axis, a (low, high) pair for each axis, "valid", or "same",
        which gives ceil(n / stride) outputs.
    groups: the number of independent groups that the channels and filters are divided into.
    mask: the result is zero where this is, and is computed only elsewhere.
    method: forces the algorithm: "direct", "im2col" or "dense".
    split: forces how the work is cut: "batch", "space" or "filters".

    >>> x = ds.from_coo([[0], [0], [5], [7]], 2.0, shape=(1, 1, 10**8, 10**8))
    >>> ds.conv2d(x, np.ones((4, 1, 3, 3)), padding="same").compute().nnz
    36
    """
    return convolution(
        2, x, weight, bias, stride, padding, dilation, groups, layout, mask, method, split
    )


def conv3d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    layout: str = "NCDHW",
    mask: Any = None,
    method: MethodName = "auto",
    split: SplitName = "auto",
) -> Tensor:
    """Return a lazy tensor of a convolution along three axes. `layout` is "NCDHW" or "NDHWC".

    x, weight, bias, stride, padding, dilation, groups, mask, method, split: as in `conv2d`.

    >>> voxel = ds.from_coo([[0], [0], [5], [7], [9]], 2.0, shape=(1, 1, 10**5, 10**5, 10**5))
    >>> ds.conv3d(voxel, np.ones((4, 1, 3, 3, 3)), padding="same").compute().nnz
    108
    """
    return convolution(
        3, x, weight, bias, stride, padding, dilation, groups, layout, mask, method, split
    )


def operands(call: str, layout: ImageLayout, x: Any, weight: Any) -> tuple[Node, Node, str]:
    """Channels-last images and filters, and a description of their shapes for error messages."""
    images, filters = as_node(x), as_node(weight)
    shapes = f"x has shape {images.shape} and weight has shape {filters.shape} ({layout.name})"
    if {len(images.shape), len(filters.shape)} != {layout.axes + 2}:
        raise ValueError(f"{call} needs x and weight with {layout.axes + 2} axes, but {shapes}")
    filters = layout.filters(filters)
    if 0 in filters.shape[:-2]:
        raise ValueError(f"weight's kernel {filters.shape[:-2]} is empty: {shapes}")
    return layout.images(images), filters, shapes


def as_bias(bias: Any, filters: int) -> Node | None:
    if bias is not None and (node := as_node(bias)).shape != (filters,):
        raise ValueError(f"bias has shape {node.shape}, but weight has {filters} filters")
    return None if bias is None else node


def check_groups(channels: int, per_group: int, filters: int, groups: Any, shapes: str) -> None:
    if per_group * integer(groups, "groups", 1) != channels:
        raise ValueError(
            f"weight reads {per_group * groups} channels with groups={groups}, but x has "
            f"{channels}: {shapes}"
        )
    if filters % groups:
        raise ValueError(f"groups={groups} does not divide weight's {filters} filters: {shapes}")


def convolution(
    axes: int,
    x: Any,
    weight: Any,
    bias: Any,
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
    layout_name: str,
    mask: Any,
    method: MethodName,
    split: SplitName,
) -> Tensor:
    one_of(method, "method", ("auto", *METHODS))
    one_of(split, "split", ("auto", *SPLITS))
    layout = ImageLayout.named(layout_name, axes)
    images, filters, shapes = operands(f"conv{axes}d", layout, x, weight)
    (*kernel, per_group, n_filters), sizes = filters.shape, images.shape[1:-1]
    check_groups(images.shape[-1], per_group, n_filters, groups, shapes)
    name = f"weight's kernel {tuple(kernel)}"
    window = parse_window(sizes, tuple(kernel), stride, padding, dilation, name)
    shape = layout.shown((images.shape[0], *window.outputs(sizes), n_filters))
    mask = None if mask is None else layout.images(as_mask(mask, shape))
    forced = None if method == "auto" else method
    y = Conv(images, filters, as_bias(bias, n_filters), mask, window, int(groups), forced, split)
    return Tensor(layout.result(y))
