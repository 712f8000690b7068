"""Transposed convolution: an ordinary one of the spread-out input, with flipped filters."""

from typing import Any

from dsparse.api.products.matmul import as_mask
from dsparse.api.tensor import Tensor
from dsparse.api.windows.arguments import ImageLayout, Padding, PerAxis, parse_pairs, per_axis
from dsparse.api.windows.conv import as_bias, operands
from dsparse.common.arguments import integer
from dsparse.model.node import Node
from dsparse.nodes.arrays.indexing import sliced
from dsparse.nodes.arrays.reshape import reshaped
from dsparse.nodes.arrays.transpose import transposed
from dsparse.nodes.windows.conv import Conv
from dsparse.nodes.windows.reach import ReachingMask
from dsparse.nodes.windows.spread import Spread
from dsparse_blocks.core.dtypes import Shape
from dsparse_blocks.windows.window import Window


def conv_transpose1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    layout: str = "NCL",
    mask: Any = None,
) -> Tensor:
    """Return the lazy transposed convolution of `x` with `weight` along one axis.

    bias, stride, padding, output_padding, groups, dilation, layout, mask: as in `conv_transpose2d`.

    >>> ds.conv_transpose1d([[[1.0, 2]]], [[[1.0, 10]]], stride=2).to_numpy()
    array([[[ 1., 10.,  2., 20.]]])
    """
    return _conv_transpose(
        1, x, weight, bias, stride, padding, output_padding, groups, dilation, layout, mask
    )


def conv_transpose2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    layout: str = "NCHW",
    mask: Any = None,
) -> Tensor:
    """Return a lazy tensor of the transpose of `conv2d`, as PyTorch's `conv_transpose2d` does.

    weight: the forward convolution's: (C, K / groups, R, S), or (R, S, K / groups, C) for "NHWC".
    padding: cells cut from the result; an integer, or one or a (low, high) pair for each axis.
    output_padding: cells added on the high side; less than the stride or the dilation.
    x, bias, stride, groups, dilation, layout, mask: as in `conv2d`.

    >>> ds.conv_transpose2d([[[[1.0, 2]]]], np.ones((1, 1, 2, 2)), stride=2).to_numpy()
    array([[[[1., 1., 2., 2.],
             [1., 1., 2., 2.]]]])
    """
    return _conv_transpose(
        2, x, weight, bias, stride, padding, output_padding, groups, dilation, layout, mask
    )


def conv_transpose3d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    layout: str = "NCDHW",
    mask: Any = None,
) -> Tensor:
    """Return the lazy transposed convolution of `x` with `weight` along three axes.

    bias, stride, padding, output_padding, groups, dilation, layout, mask: as in `conv_transpose2d`.

    >>> voxel = ds.from_coo([[0], [0], [5], [7], [9]], 2.0, shape=(1, 1, 50, 50, 50))
    >>> y = ds.conv_transpose3d(voxel, np.ones((1, 4, 2, 2, 2)), stride=2).compute()
    >>> y.shape, y.nnz
    ((1, 4, 100, 100, 100), 32)
    """
    return _conv_transpose(
        3, x, weight, bias, stride, padding, output_padding, groups, dilation, layout, mask
    )


def _conv_transpose(
    axes: int,
    x: Any,
    weight: Any,
    bias: Any,
    stride: PerAxis,
    padding: Padding,
    output_padding: PerAxis,
    groups: int,
    dilation: PerAxis,
    layout_name: str,
    mask: Any,
) -> Tensor:
    layout = ImageLayout.named(layout_name, axes)
    images, filters, shapes = operands(f"conv_transpose{axes}d", layout, x, weight)
    if images.shape[-1] != filters.shape[-1] or images.shape[-1] % integer(groups, "groups", 1):
        raise ValueError(f"x and weight need one number of channels, in {groups} groups: {shapes}")
    steps = per_axis(stride, "stride", axes), per_axis(dilation, "dilation", axes)
    window = Window(filters.shape[:-2], *steps, parse_pairs(padding, axes))
    extra = per_axis(output_padding, "output_padding", axes, minimum=0)
    if any(more >= max(axis_steps) for more, *axis_steps in zip(extra, *steps, strict=True)):
        raise ValueError(f"output_padding={output_padding!r} must be below the stride or dilation")
    in_sizes = images.shape[1:-1]
    terms = zip(in_sizes, window.stride, window.extents, window.padding, extra, strict=True)
    sizes = tuple((n - 1) * step + span - sum(pads) + more for n, step, span, pads, more in terms)
    if min(*sizes, *in_sizes) < 1:
        raise ValueError(f"With padding={padding!r} the result would have sizes {sizes}: {shapes}")
    n_filters = filters.shape[-2] * groups
    if mask is not None:
        mask = layout.images(as_mask(mask, layout.shown((images.shape[0], *sizes, n_filters))))
    y = transposed_conv(images, filters, as_bias(bias, n_filters), mask, window, int(groups), sizes)
    return Tensor(layout.result(y))


def transposed_conv(
    x: Node,
    filters: Node,
    bias: Node | None,
    mask: Node | None,
    window: Window,
    groups: int,
    sizes: Shape,
) -> Node:
    """Apply to `x` the transpose of convolving images of `sizes` with `window` and `filters`."""
    *kernel, per_group, channels = filters.shape
    axes = len(kernel)
    flips = [*(range(n - 1, -1, -1) for n in kernel), range(per_group), range(channels)]
    flipped = sliced(filters, flips, False)
    grouped = reshaped(flipped, (*kernel, per_group, groups, channels // groups))
    swapped = transposed(grouped, (*range(axes), axes + 2, axes + 1, axes))
    filters = reshaped(swapped, (*kernel, channels // groups, groups * per_group))
    if max(window.stride) > 1:
        # Spreading stores a fill, so only the part of it that the mask needs may get that far.
        x = x if mask is None else ReachingMask(x, mask, sizes, window)
        x = Spread(x, (1, *window.stride, 1))
    # Negative padding becomes a crop of the input.
    ranges, padding = [range(size) for size in x.shape], []
    for axis, (size, extent) in enumerate(zip(sizes, window.extents, strict=True)):
        length, low = x.shape[axis + 1], extent - 1 - window.padding[axis][0]
        axis_window = Window((extent,), (1,), (1,), ((low, 0),))
        reads, pads = axis_window.clip(0, length, (0, size))
        ranges[axis + 1] = range(*reads)
        padding.append(pads)
    unit_stride = Window(window.kernel, (1,) * axes, window.dilation, tuple(padding))
    return Conv(sliced(x, ranges), filters, bias, mask, unit_stride, groups, None, "auto")
