"""Dense references for windows in any number of axes, channels first, a tap at a time."""

import itertools

import numpy as np
from reference import any_tensor, random_dense


def tap_views(padded, kernel, stride, dilation):
    """Each tap, and the cells of `padded` that it reads for all outputs."""
    axes = list(zip(padded.shape[2:], kernel, stride, dilation, strict=True))
    for tap in itertools.product(*map(range, kernel)):
        spans = (
            slice(t * d, n - (r - 1 - t) * d, s) for t, (n, r, s, d) in zip(tap, axes, strict=True)
        )
        yield tap, padded[:, :, *spans]


def padded(x, padding, value=0):
    return np.pad(x, [(0, 0), (0, 0), *padding], constant_values=value)


def conv(x, w, bias, stride, padding, dilation, groups):
    """A zero factor contributes nothing."""
    total = x.dtype.type(0)
    for tap, view in tap_views(padded(x, padding), w.shape[2:], stride, dilation):
        left = view.reshape(len(x), groups, 1, w.shape[1], -1)
        right = w[:, :, *tap].reshape(groups, -1, w.shape[1], 1)
        products = np.where((left != 0) & (right != 0), left * right, x.dtype.type(0))
        total = total + products.sum(axis=3, dtype=x.dtype).reshape(len(x), len(w), *view.shape[2:])
    return total if bias is None else total + bias.reshape(-1, *[1] * (x.ndim - 2))


def conv_transpose(x, w, stride, padding, extra, dilation, groups):
    axes = zip(x.shape[2:], w.shape[2:], stride, dilation, strict=True)
    full = [(n - 1) * s + (r - 1) * d + 1 for n, r, s, d in axes]
    out = np.zeros((len(x), w.shape[1] * groups, *full), x.dtype)
    for tap, view in tap_views(out, w.shape[2:], stride, dilation):
        left, right = (
            x.reshape(len(x), groups, -1, np.prod(x.shape[2:])),
            w[:, :, *tap].reshape(groups, -1, w.shape[1]),
        )
        view += np.einsum("ngcp,gck->ngkp", left, right).reshape(view.shape)
    out = padded(out, [(0, more) for more in extra])
    return out[
        :,
        :,
        *(
            slice(low, max(n - high, 0))
            for n, (low, high) in zip(out.shape[2:], padding, strict=True)
        ),
    ]


def pool(kind, x, kernel, stride, padding, dilation, ceil_mode, count_include_pad=True):
    beyond = []
    for n, r, s, d, (low, high) in zip(x.shape[2:], kernel, stride, dilation, padding, strict=True):
        room = n + low + high - (r - 1) * d - 1
        beyond.append((0, -room % s if ceil_mode and room + -room % s < n + low else 0))

    def views(array, value, further):
        whole = padded(padded(array, padding, value), beyond, further)
        return [view for _, view in tap_views(whole, kernel, stride, dilation)]

    if kind == "max":
        lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        return np.max(views(x, lowest, lowest), axis=0)
    counts = np.sum(views(np.ones(x.shape), count_include_pad, 0), axis=0)
    return np.sum(views(x.astype(float), 0, 0), axis=0) / counts


def some_window(rng, sizes):
    """A kernel, and keyword arguments with which it fits these sizes."""
    while True:
        kernel, stride, dilation = (
            tuple(rng.integers(1, top, len(sizes)).tolist()) for top in (5, 4, 3)
        )
        if rng.random() < 0.4:
            stride = dilation = (1,) * len(sizes)
        padding = [tuple(rng.choice([0, 0, 1, 1, 2, 5], 2).tolist()) for _ in sizes]
        axes = zip(sizes, kernel, dilation, padding, strict=True)
        if all(size + sum(pads) > (r - 1) * d for size, r, d, pads in axes):
            return kernel, {"stride": stride, "padding": padding, "dilation": dilation}


def some_images(rng, channels, dtype="f8", non_finite=False, axes=None):
    """An array, and a tensor of it that may have a fill."""
    axes = axes or rng.integers(1, 4)
    sizes = rng.integers(1, {1: 70, 2: 14, 3: 7}[axes], axes).tolist()
    dense = random_dense(
        rng,
        (int(rng.integers(1, 3)), channels, *sizes),
        dtype,
        rng.choice([0.02, 0.15, 1]),
        non_finite,
    )
    tensor = any_tensor(rng, dense)
    if rng.random() < 0.5:
        return dense, tensor
    axis = rng.choice([1, 1, 1, -1, 2])
    line = random_dense(
        rng, [n if x == axis else 1 for x, n in enumerate(dense.shape)], dtype, 0.8, non_finite
    )
    return dense + line, tensor + line
