"""Sparse layers as dense PyTorch under masks, and models to try."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import dsparse.pytorch as spconv


def random_input(rng, sizes, channels, batch=2, density=0.25, dtype=torch.float64):
    """Rows come in random order, and a few are all zero."""
    indices = rng.permutation(np.argwhere(rng.random((batch, *sizes)) < density))
    features = rng.normal(size=(len(indices), channels)) * (rng.random((len(indices), 1)) < 0.95)
    rows = torch.tensor(features, dtype=dtype, requires_grad=True)
    return spconv.SparseConvTensor(rows, torch.tensor(indices, dtype=torch.int32), sizes, batch)


def densified(x, features=None):
    """(N, C, *sizes), made without the code under test."""
    features = x.features if features is None else features
    grid = torch.zeros((x.batch_size, *x.spatial_shape, features.shape[1]), dtype=features.dtype)
    return grid.index_put(tuple(x.indices.long().T), features).movedim(-1, 1)


def active(x):
    return densified(x, torch.ones(len(x.features), 1, dtype=x.features.dtype))


def dense_conv(layer, x, partner=None):
    """The layer's dense result and its active sites. `partner`: the layer undone and its input."""
    axes, groups, window = layer.ndim, layer.groups, partner[0] if partner else layer
    options = {"stride": window.stride, "padding": window.padding, "dilation": window.dilation}
    weight = layer.weight.movedim(-1, 1)
    ones = torch.ones((1, 1, *layer.kernel_size), dtype=weight.dtype)
    convolve = getattr(F, f"conv{axes}d")
    if layer.subm:
        options = {"padding": "same", "dilation": layer.dilation}
    elif layer.transposed or layer.inverse:
        convolve = getattr(F, f"conv_transpose{axes}d")
        weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    if partner:
        reached = convolve(active(x), ones, **options).shape[2:]
        options["output_padding"] = np.subtract(partner[1].spatial_shape, reached).tolist()
    mask = convolve(active(x), ones, **options) > 0
    if layer.subm or partner:
        mask = active(partner[1] if partner else x) > 0
    return convolve(densified(x), weight, layer.bias, groups=groups, **options) * mask, mask


class Residual(spconv.SparseModule):
    def __init__(self, axes, channels, key):
        super().__init__()
        subm = getattr(spconv, f"SubMConv{axes}d")
        self.body = spconv.SparseSequential(
            subm(channels, channels, 3, indice_key=key),
            nn.BatchNorm1d(channels),
            nn.ReLU(inplace=True),
            subm(channels, channels, 3, indice_key=key),
        )
        self.shortcut = subm(channels, channels, 1, indice_key=key)

    def forward(self, x):
        y = self.body(x)
        return y.replace_feature(torch.tanh(y.features + self.shortcut(x).features))


class UNet(spconv.SparseModule):
    def __init__(self, axes, channels, depth, kernel=3):
        super().__init__()
        self.first, self.depth = Residual(axes, channels, f"level {depth}"), depth
        if depth:
            down, up = (getattr(spconv, f"Sparse{x}Conv{axes}d") for x in ("", "Inverse"))
            self.inner = spconv.SparseSequential(
                down(channels, channels + 1, kernel, 2, kernel // 3, indice_key=depth),
                UNet(axes, channels + 1, depth - 1, kernel),
                up(channels + 1, channels, kernel, depth),
            )
            self.last = getattr(spconv, f"SubMConv{axes}d")(
                2 * channels, channels, 3, indice_key=f"level {depth}"
            )

    def forward(self, x):
        x = self.first(x)
        if not self.depth:
            return x
        return self.last(x.replace_feature(torch.cat([x.features, self.inner(x).features], 1)))
