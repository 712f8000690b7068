"""The patches under a sliding window, as a matrix for each image."""

from typing import Any, Literal

from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.api.windows.arguments import ImageLayout, Padding, PerAxis, parse_window, per_axis
from dsparse.nodes.arrays.transpose import transposed
from dsparse.nodes.windows.im2col import Im2col


def im2col(
    x: Any,
    kernel_size: PerAxis,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    *,
    layout: Literal["NCHW", "NHWC"] = "NCHW",
) -> Tensor:
    """Return a lazy tensor of the patch under each position of a window of `kernel_size` (R, S).

    x, stride, padding, dilation: as in `conv2d`, and in its order. `unfold` has PyTorch's order.
    layout: "NCHW" gives (N, C*R*S, P*Q), and "NHWC" gives (N, P*Q, R*S*C).

    >>> ds.im2col([[[[1, 0, 2]]]], (1, 2)).to_numpy()
    array([[[1, 0],
            [0, 2]]])
    """
    images = ImageLayout.named(layout, 2).checked_images(as_node(x), "im2col")
    kernel = per_axis(kernel_size, "kernel_size", 2)
    name = f"kernel_size={kernel_size!r}"
    window = parse_window(images.shape[1:-1], kernel, stride, padding, dilation, name)
    patches = Im2col(images, window, channel_major=layout == "NCHW")
    result = transposed(patches, (0, 2, 1)) if layout == "NCHW" else patches
    patches.shown_shape = result.shape
    return Tensor(result)


def unfold(
    x: Any,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: Padding = 0,
    stride: PerAxis = 1,
) -> Tensor:
    """Return the lazy (N, C*R*S, P*Q) patches of images (N, C, H, W), as PyTorch's `unfold` does.

    x, kernel_size, dilation, padding, stride: as in `im2col`, but in PyTorch's order.

    >>> ds.unfold([[[[1, 0, 2, 3]]]], (1, 2), 2).to_numpy()
    array([[[1, 0],
            [2, 3]]])
    """
    images = as_node(x)
    ImageLayout.named("NCHW", 2).checked_images(images, "unfold")
    return im2col(Tensor(images), kernel_size, stride, padding, dilation)
