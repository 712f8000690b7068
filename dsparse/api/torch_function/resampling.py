"""Torch's layers that change an image's size: padding, adaptive pooling and interpolation.

All work an axis at a time, by steps that keep a fill for each channel unstored.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dsparse.api.arrays import padding
from dsparse.api.arrays.concatenate import concatenate
from dsparse.api.arrays.elementwise import broadcast_to
from dsparse.api.arrays.indexing import along
from dsparse.api.arrays.reshape import expand_dims
from dsparse.api.sources.asarray import asarray
from dsparse.api.tensor import Tensor
from dsparse.api.torch_function.coverage import FUNCTIONAL, Implementation, covers
from dsparse.api.windows.arguments import per_axis
from dsparse.common.arguments import integer, is_sequence, one_of
from dsparse_blocks.core.dtypes import Array, inexact_dtype
from dsparse_blocks.core.memory import require

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_LINEAR_MODES = ("linear", "bilinear", "trilinear")

# Torch finds the nearest input in float32, which cannot tell positions apart beyond about this.
_MAX_FLOAT32_POSITION = 1 << 22


def _span(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    return x[along(axis, slice(start, stop))]


@covers("pad", FUNCTIONAL)
def padded(input: Tensor, pad: Sequence[int], mode: str = "constant", value: Any = None) -> Tensor:
    one_of(mode, "mode", tuple(_PAD_MODES))
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ValueError(f"pad={pad!r} must hold a pair for each of the last axes of {input.shape}")
    pairs = np.zeros((input.ndim, 2), int)
    pairs[::-1][: len(pad) // 2] = np.reshape([integer(n, "Each of pad") for n in pad], (-1, 2))

    def cropped(x: Tensor) -> Tensor:
        for axis, (low, high) in enumerate((-pairs).clip(min=0).tolist()):
            if low + high > x.shape[axis]:
                raise ValueError(f"pad={pad!r} removes more cells than shape {input.shape} has")
            x = _span(x, axis, low, x.shape[axis] - high)
        return x

    def extended(x: Tensor) -> Tensor:
        return padding.pad(x, pairs.clip(min=0), _PAD_MODES[mode], constant_values=value or 0)

    # A negative width crops. Only a circular border is made of what remains after that.
    return extended(cropped(input)) if mode == "circular" else cropped(extended(input))


def _pooled_to(x: Tensor, axis: int, count: int, kind: str) -> Tensor:
    """Output i pools the inputs from floor(i * size / count) up to ceil((i + 1) * size / count)."""
    size, reduce = x.shape[axis], Tensor.max if kind == "max" else Tensor.mean
    if count == size:
        return x
    if count > 1 and not size % count:
        axes = x.ndim - 2
        kernel = [size // count if n == axis else 1 for n in range(2, x.ndim)]
        return FUNCTIONAL[f"{kind}_pool{axes}d"](x, kernel)  # type: ignore[no-any-return]
    windows = (_span(x, axis, i * size // count, -(-(i + 1) * size // count)) for i in range(count))
    return concatenate([reduce(window, axis, keepdims=True) for window in windows], axis)


def _adaptive_pool(kind: str, axes: int) -> Implementation:
    def pooled(input: Tensor, output_size: Any, return_indices: bool = False) -> Tensor:
        if input.ndim not in (axes + 1, axes + 2):
            raise ValueError(
                f"adaptive_{kind}_pool{axes}d needs {axes + 1} or {axes + 2} axes, but the input "
                f"has shape {input.shape}"
            )
        x = input[None] if input.ndim == axes + 1 else asarray(input)
        if is_sequence(output_size) and len(output_size) == axes:  # where None keeps a size
            pairs = zip(output_size, x.shape[2:], strict=True)
            output_size = [size if count is None else count for count, size in pairs]
        counts = per_axis(output_size, "output_size", axes)
        if whole := [axis for axis, count in enumerate(counts, 2) if count == 1]:
            x = (x.max if kind == "max" else x.mean)(whole, keepdims=True)
        for axis, count in enumerate(counts, 2):
            x = _pooled_to(x, axis, count, kind)
        return x[0] if input.ndim == axes + 1 else x

    return pooled


FUNCTIONAL |= {
    f"adaptive_{kind}_pool{axes}d": _adaptive_pool(kind, axes)
    for kind in ("avg", "max")
    for axes in (1, 2, 3)
}


def _positions(count: int, dtype: type) -> Array:
    what = f"A table of the {count:,} positions along an interpolated axis"
    require(count * 48, what, "Nearest interpolation by a whole factor needs none.")
    return np.arange(count, dtype=dtype)


def _nearest(x: Tensor, axis: int, count: int, step: float, offset: float) -> Tensor:
    """Output i is input floor((i + offset) * step)."""
    size, is_long = x.shape[axis], count > _MAX_FLOAT32_POSITION
    if is_long and not count % size and math.isclose(step, size / count, rel_tol=1e-15):
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        copies = broadcast_to(expand_dims(x, axis + 1), (*before, size, count // size, *after))
        return copies.reshape(*before, count, *after)
    sources = (_positions(count, np.float64 if is_long else np.float32) + offset) * step
    return x.take(sources.astype(np.int64).clip(max=size - 1), axis=axis)


def _linear(x: Tensor, axis: int, count: int, step: float, align_corners: bool) -> Tensor:
    last, outputs = x.shape[axis] - 1, _positions(count, np.float64)
    if count == x.shape[axis]:
        return x
    sources = outputs * last / max(count - 1, 1) if align_corners else (outputs + 0.5) * step - 0.5
    shares, below = np.modf(sources.clip(0, last))
    low, high = (x.take((below.astype(np.int64) + n).clip(max=last), axis=axis) for n in (0, 1))
    # In this form the shares multiply zeros where the image has only its fill.
    return low + (high - low) * asarray(shares, dtype=x.dtype).reshape(
        -1, *[1] * (x.ndim - 1 - axis)
    )


@covers("interpolate", FUNCTIONAL)
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    sizes, x = input.shape[2:], asarray(input)
    if not 1 <= len(sizes) <= 3 or 0 in sizes:
        raise ValueError(f"interpolate needs images with 1 to 3 axes, not shape {input.shape}")
    if antialias or mode not in ("nearest", "nearest-exact", "area", _LINEAR_MODES[len(sizes) - 1]):
        raise TypeError(
            f"torch.nn.functional.interpolate with mode={mode!r} and antialias={antialias} is not "
            f"supported for a dsparse.Tensor of shape {input.shape}"
        )
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate needs either size or scale_factor")
    if size is None:
        factors = np.broadcast_to(scale_factor, len(sizes)).tolist()
        size = [math.floor(n * factor) for n, factor in zip(sizes, factors, strict=True)]
    counts = per_axis(size, "size", len(sizes))
    if scale_factor is None or recompute_scale_factor:
        steps = [n / count for n, count in zip(sizes, counts, strict=True)]
    else:
        steps = [1 / factor for factor in factors]
    for axis, (count, step) in enumerate(zip(counts, steps, strict=True), 2):
        if mode == "area":
            x = _pooled_to(x, axis, count, "avg")
        elif mode in _LINEAR_MODES:
            x = _linear(x.astype(inexact_dtype(x.dtype)), axis, count, step, bool(align_corners))
        else:
            x = _nearest(x, axis, count, step, 0.5 * (mode == "nearest-exact"))
    return x
