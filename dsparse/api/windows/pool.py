"""Max and average pooling along one, two or three axes."""

from typing import Any

from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.api.windows.arguments import ImageLayout, Padding, PerAxis, parse_window, per_axis
from dsparse.common.arguments import flag, integer
from dsparse.model.node import Node
from dsparse.nodes.arrays.elementwise import cast
from dsparse.nodes.windows.pool import Pool
from dsparse_blocks.core.block import Box
from dsparse_blocks.core.dtypes import inexact_dtype
from dsparse_blocks.windows.pool import Averaging
from dsparse_blocks.windows.window import Window

WindowArguments = tuple[PerAxis, PerAxis | None, Padding, PerAxis, bool]


def max_pool1d(
    x: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    *,
    layout: str = "NCL",
) -> Tensor:
    """Return a lazy tensor of the maximum under each window along one axis.

    x, kernel_size, stride, padding, dilation, ceil_mode, layout: as in `max_pool2d`.

    >>> ds.max_pool1d([[[1.0, 5, -2, 0]]], 2).to_numpy()
    array([[[5., 0.]]])
    """
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    return _max_pool(ImageLayout.named(layout, 1), x, window)


def avg_pool1d(
    x: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: PerAxis = 1,
    layout: str = "NCL",
) -> Tensor:
    """Return a lazy tensor of the mean under each window along one axis.

    x, kernel_size, stride, padding, ceil_mode, dilation, layout: as in `max_pool2d`.
    count_include_pad, divisor_override: as in `avg_pool2d`.

    >>> ds.avg_pool1d([[[1.0, 5, -2, 0]]], 2).to_numpy()
    array([[[ 3., -1.]]])
    """
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    return _avg_pool(ImageLayout.named(layout, 1), x, window, count_include_pad, divisor_override)


def max_pool2d(
    x: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    *,
    layout: str = "NCHW",
) -> Tensor:
    """Return a lazy tensor of the maximum under each window, as PyTorch's `max_pool2d` does.

    x, padding, dilation, layout: as in `conv2d`. An unstored zero takes part; padding does not.
    kernel_size, stride: the window's size, and the step between windows, by default the same.
    ceil_mode: whether a last window may overhang the padded image.

    >>> ds.max_pool2d([[[[1.0, 5, -2, 0], [2, 0, -1, -1]]]], 2).to_numpy()
    array([[[[5., 0.]]]])
    """
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    return _max_pool(ImageLayout.named(layout, 2), x, window)


def avg_pool2d(
    x: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: PerAxis = 1,
    layout: str = "NCHW",
) -> Tensor:
    """Return a lazy tensor of the mean under each window, as in PyTorch. Integers give float64.

    x, kernel_size, stride, padding, ceil_mode, dilation, layout: as in `max_pool2d`.
    count_include_pad, divisor_override: whether padding counts in the divisor; or a fixed divisor.

    >>> ds.avg_pool2d([[[[1.0, 5, -2, 0], [2, 0, -1, -1]]]], 2).to_numpy()
    array([[[[ 2., -1.]]]])
    """
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    return _avg_pool(ImageLayout.named(layout, 2), x, window, count_include_pad, divisor_override)


def max_pool3d(
    x: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    *,
    layout: str = "NCDHW",
) -> Tensor:
    """Return a lazy tensor of the maximum under each window along three axes.

    x, kernel_size, stride, padding, dilation, ceil_mode, layout: as in `max_pool2d`.

    >>> x = ds.from_coo([[0], [0], [1], [1], [3]], 8.0, shape=(1, 1, 2, 2, 4))
    >>> ds.max_pool3d(x, 2).to_numpy()
    array([[[[[0., 8.]]]]])
    """
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    return _max_pool(ImageLayout.named(layout, 3), x, window)


def avg_pool3d(
    x: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: PerAxis = 1,
    layout: str = "NCDHW",
) -> Tensor:
    """Return a lazy tensor of the mean under each window along three axes.

    x, kernel_size, stride, padding, ceil_mode, dilation, layout: as in `max_pool2d`.
    count_include_pad, divisor_override: as in `avg_pool2d`.

    >>> x = ds.from_coo([[0], [0], [1], [1], [3]], 8.0, shape=(1, 1, 2, 2, 4))
    >>> ds.avg_pool3d(x, 2).to_numpy()
    array([[[[[0., 1.]]]]])
    """
    window = (kernel_size, stride, padding, dilation, ceil_mode)
    return _avg_pool(ImageLayout.named(layout, 3), x, window, count_include_pad, divisor_override)


def _parse_pool(
    call: str, layout: ImageLayout, x: Any, arguments: WindowArguments
) -> tuple[Node, Window, Box]:
    """The images, the window with any extra padding for `ceil_mode`, and the user's padding."""
    kernel_size, stride, padding, dilation, ceil_mode = arguments
    images = layout.checked_images(as_node(x), f"{call}{layout.axes}d")
    kernel, name = per_axis(kernel_size, "kernel_size", layout.axes), f"kernel_size={kernel_size!r}"
    sizes, step = images.shape[1:-1], kernel if stride is None else stride
    may_overhang = flag(ceil_mode, "ceil_mode")
    window = parse_window(sizes, kernel, step, padding, dilation, name, may_overhang)
    return images, window.rounded_up(sizes) if ceil_mode else window, window.padding


def _max_pool(layout: ImageLayout, x: Any, arguments: WindowArguments) -> Tensor:
    images, window, _ = _parse_pool("max_pool", layout, x, arguments)
    if images.dtype.kind == "c":
        raise TypeError(f"Max pooling needs values that have an order, not {images.dtype}")
    return Tensor(layout.result(Pool(images, window, None)))


def _avg_pool(
    layout: ImageLayout,
    x: Any,
    arguments: WindowArguments,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    images, window, padding = _parse_pool("avg_pool", layout, x, arguments)
    images = cast(images, inexact_dtype(images.dtype))
    counted = padding if flag(counts_padding, "count_include_pad") else ((0, 0),) * layout.axes
    y = Tensor(layout.result(Pool(images, window, Averaging(counted if divisor is None else None))))
    return y if divisor is None else y / integer(divisor, "divisor_override", 1)
