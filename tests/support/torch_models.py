"""Small networks of the usual designs, in 1 to 3 axes, written as for dense PyTorch."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import dsparse as ds


def layer(name, axes):
    return getattr(nn, f"{name}{axes}d")


def conv_norm(axes, inputs, outputs, kernel=3, stride=1, activation=None, **options):
    conv = layer("Conv", axes)(inputs, outputs, kernel, stride, kernel // 2, bias=False, **options)
    last = [activation(inplace=True)] if activation else []
    return nn.Sequential(conv, layer("BatchNorm", axes)(outputs), *last)


class Residual(nn.Module):
    def __init__(self, axes, inputs, outputs, stride):
        super().__init__()
        self.first = conv_norm(axes, inputs, outputs, stride=stride)
        self.second = conv_norm(axes, outputs, outputs)
        self.relu = nn.ReLU(inplace=True)
        self.shortcut = conv_norm(axes, inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        out = self.second(self.relu(self.first(x)))
        out += self.shortcut(x)
        return self.relu(out)


class ResNet(nn.Module):
    def __init__(self, axes):
        super().__init__()
        self.features = nn.Sequential(
            conv_norm(axes, 3, 4, 7, 2, nn.ReLU),
            layer("MaxPool", axes)(3, 2, 1),
            Residual(axes, 4, 4, 1),
            Residual(axes, 4, 8, 2),
        )
        self.pool, self.classifier = layer("AdaptiveAvgPool", axes)(1), nn.Linear(8, 5)

    def forward(self, x):
        return self.classifier(torch.flatten(self.pool(self.features(x)), 1))


class SqueezeExcite(nn.Module):
    def __init__(self, axes, channels):
        super().__init__()
        self.pool = layer("AdaptiveAvgPool", axes)(1)
        self.gate = nn.Sequential(
            nn.Linear(channels, 4), nn.ReLU(inplace=True), nn.Linear(4, channels), nn.Hardsigmoid()
        )

    def forward(self, x):
        images, channels, *_ = x.size()
        scale = self.gate(self.pool(x).view(images, channels))
        return scale.view(images, channels, *[1] * (x.dim() - 2)) * x


class InvertedResidual(nn.Module):
    def __init__(self, axes, inputs, outputs, stride, version):
        super().__init__()
        wide, activation = 2 * inputs, nn.ReLU6 if version == 2 else nn.Hardswish
        self.adds = stride == 1 and inputs == outputs
        self.layers = nn.Sequential(
            conv_norm(axes, inputs, wide, 1, 1, activation),
            conv_norm(axes, wide, wide, 3 if version == 2 else 5, stride, activation, groups=wide),
            SqueezeExcite(axes, wide) if version == 3 else nn.Identity(),
            conv_norm(axes, wide, outputs, 1),
        )

    def forward(self, x):
        return x + self.layers(x) if self.adds else self.layers(x)


class MobileNet(nn.Module):
    def __init__(self, axes, version):
        super().__init__()
        self.features = nn.Sequential(
            conv_norm(axes, 3, 4, 3, 2, nn.ReLU6 if version == 2 else nn.Hardswish),
            InvertedResidual(axes, 4, 4, 1, version),
            InvertedResidual(axes, 4, 6, 2, version),
            InvertedResidual(axes, 6, 6, 1, version),
        )
        self.classifier = nn.Sequential(nn.Dropout(0.2, inplace=True), nn.Linear(6, 5))

    def forward(self, x):
        pooled = self.features(x).mean(list(range(2, x.dim())))
        return F.softmax(self.classifier(pooled.view(x.size(0), -1)), dim=1)


class UNet(nn.Module):
    """`up` is "nearest", "linear" or "transposed"."""

    def __init__(self, axes, up="nearest", padding_mode="zeros"):
        super().__init__()

        def block(inputs, outputs):
            return conv_norm(axes, inputs, outputs, 3, 1, nn.LeakyReLU, padding_mode=padding_mode)

        def upsampling(channels):
            if up == "transposed":
                return layer("ConvTranspose", axes)(channels, channels, 2, 2)
            mode = up if up == "nearest" else ("linear", "bilinear", "trilinear")[axes - 1]
            return nn.Upsample(scale_factor=2, mode=mode)

        self.downs = nn.ModuleList([block(3, 4), block(4, 6), block(6, 8)])
        self.pool, self.dropout = layer("MaxPool", axes)(2), layer("Dropout", axes)()
        self.ups = nn.ModuleList([upsampling(8), upsampling(6)])
        self.merges = nn.ModuleList([block(14, 6), block(10, 4)])
        self.head = layer("Conv", axes)(4, 3, 1)

    def forward(self, x):
        skips = []
        for down in self.downs:
            skips.append(x := down(self.pool(x) if skips else x))
        x = self.dropout(skips.pop())
        for up, merge in zip(self.ups, self.merges, strict=True):
            x, skip = up(x), skips.pop()
            gaps = [skip.size()[axis] - x.shape[axis] for axis in range(x.dim() - 1, 1, -1)]
            x = F.pad(x, [side for gap in gaps for side in (gap // 2, gap - gap // 2)])
            x = merge(torch.cat([skip, x], dim=1))
        return self.head(x).softmax(1)


def trained(make, dtype=torch.float64):
    """In eval mode, with statistics and biases that make the empty background non-zero."""
    torch.manual_seed(0)
    model = make()
    for module in model.modules():
        if getattr(module, "running_mean", None) is not None:
            module.running_mean.normal_(0, 0.3)
            module.running_var.uniform_(0.1, 0.5)
        if "Norm" in type(module).__name__ and module.weight is not None:
            nn.init.normal_(module.weight, 1, 0.3)
            nn.init.normal_(module.bias, 0.1, 0.3)
    return model.to(dtype).eval().requires_grad_(False)


def sparse_images(*shape, dtype="f8"):
    rng = np.random.default_rng(0)
    return (rng.normal(0, 3, shape) * (rng.random(shape) < 0.05)).astype(dtype)


def assert_as_dense(function, dense, chunks="auto"):
    """`function` gives of a tensor what it does of a dense torch one, and leaves it unchanged."""
    x, expected = ds.asarray(dense, chunks=chunks), function(torch.tensor(dense)).numpy()
    actual = function(x)
    assert isinstance(actual, ds.Tensor)
    tolerance = 1e-5 if dense.dtype == "f4" else 1e-11
    np.testing.assert_allclose(actual.to_numpy(), expected, tolerance, tolerance, strict=True)
    np.testing.assert_array_equal(x.to_numpy(), dense)


class Forward(nn.Module):
    """A function as a model's `forward`."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)
