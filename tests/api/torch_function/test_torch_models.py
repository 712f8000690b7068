"""Whole `torch.nn` models on tensors, against dense PyTorch, and on canvases too large for it."""

from functools import partial

import dask
import numpy as np
import pytest
import torch
from torch import nn
from torch_models import MobileNet, ResNet, UNet, assert_as_dense, sparse_images, trained

import dsparse as ds

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error")]

MODELS = {
    "resnet": ResNet,
    "mobilenet v2": partial(MobileNet, version=2),
    "mobilenet v3": partial(MobileNet, version=3),
    "unet": UNet,
    "unet, linear": partial(UNet, up="linear", padding_mode="reflect"),
    "unet, transposed": partial(UNet, up="transposed", padding_mode="circular"),
}
SIZES = {1: (203,), 2: (45, 38), 3: (13, 18, 11)}


@pytest.mark.parametrize("axes", SIZES)
@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_its_dense_answer(name, axes):
    assert_as_dense(trained(partial(MODELS[name], axes)), sparse_images(2, 3, *SIZES[axes]))


@pytest.mark.parametrize("name", ["resnet", "mobilenet v3", "unet"])
def test_a_model_in_float32_and_in_chunks(name, anywhere):
    model = trained(partial(MODELS[name], 2), torch.float32)
    assert_as_dense(model, sparse_images(2, 3, 45, 38, dtype="f4"), chunks=(1, 3, 20, 38))


def on_canvas(patch, side):
    """The patch in the middle of an empty square or cube."""
    margins = [((side - size) // 2,) * 2 for size in patch.shape[2:]]
    return ds.pad(patch, [(0, 0), (0, 0), *margins]).rechunk().compute()


def assert_stretches(y, small):
    """`y` is `small` with more background between its middle and its edges."""
    size, side = small.shape[-1], y.shape[-1]
    edge, shift = size // 4, (side - size) // 2
    in_small = np.arange(size)
    in_y = in_small + shift * (in_small >= edge) + shift * (in_small >= size - edge)
    in_small, in_y = np.append(in_small, edge), np.append(in_y, side // 4)
    for axis in range(2, y.ndim):
        y, small = y.take(in_y, axis=axis), small.take(in_small, axis=axis)
    np.testing.assert_allclose(y.to_numpy(), small, 1e-10, 1e-10)


@pytest.mark.parametrize(
    ("name", "axes", "side", "task_memory"),
    [
        ("resnet", 2, 2**16, "auto"),
        ("mobilenet v2", 2, 2**16, "auto"),
        ("unet", 1, 2**40, "auto"),
        ("unet", 2, 2**15, "auto"),
        ("unet", 2, 2**14, "8 MB"),
    ],
)
def test_a_huge_canvas_costs_its_sites_and_its_border(name, axes, side, task_memory):
    model, patch = trained(partial(MODELS[name], axes)), sparse_images(2, 3, *[32] * axes)
    model = getattr(model, "features", model)
    with dask.config.set({"dsparse.task-memory": task_memory}):
        y = model(on_canvas(patch, side)).compute()
    border = 2 * axes * y.shape[-1] ** (axes - 1) * 16  # sites within 16 of an edge
    assert y.nbytes < 2 * (border + 80**axes) * (y.shape[1] + 1) * 8
    assert_stretches(y, model(on_canvas(patch, 256).to_torch("dense")).numpy())


def test_a_huge_volume_without_padding():
    def make():
        layers = nn.Conv3d(3, 4, 3), nn.BatchNorm3d(4), nn.SiLU(), nn.MaxPool3d(2)
        return nn.Sequential(*layers, nn.Upsample(scale_factor=2), nn.Conv3d(4, 2, 3))

    model, patch = trained(make), sparse_images(1, 3, 8, 8, 8)
    y = model(on_canvas(patch, 10**5)).compute()
    assert y.nbytes < 200_000
    assert_stretches(y, model(on_canvas(patch, 40).to_torch("dense")).numpy())


class StretchedMean(nn.Module):
    """The mean over a square `scale` times as wide, with the background that this one has."""

    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, x):
        size = x.shape[-1]
        weights = torch.ones(size, dtype=x.dtype)
        weights[size // 4] += size * (self.scale - 1)
        weights /= weights.sum()
        return (x @ weights @ weights)[..., None, None]


@pytest.mark.parametrize(("images", "side"), [(1, 2**15), (3, 2**15), (24, 2**12)])
def test_each_image_of_a_batch_keeps_its_own_background(images, side):
    """Squeeze-and-excitation scales each channel of each image by a mean over the whole canvas."""
    model, patch = trained(partial(MobileNet, 2, 3)).features, sparse_images(images, 3, 32, 32)
    y = model(on_canvas(patch, side)).compute()
    assert y.nbytes < images * (4 * y.shape[-1] * 8 + 40**2) * 7 * 8
    for block in model[1:]:
        block.layers[2].pool = StretchedMean(side // 256)
    assert_stretches(y, model(on_canvas(patch, 256).to_torch("dense")).numpy())


def test_a_classifier_of_a_huge_canvas():
    model, patch = trained(partial(ResNet, 2)), sparse_images(2, 3, 32, 32)
    actual = model(on_canvas(patch, 2**16)).to_numpy()
    model.pool = StretchedMean(2**16 // 256)
    np.testing.assert_allclose(actual, model(on_canvas(patch, 256).to_torch("dense")), 1e-11)


@pytest.mark.parametrize(
    "make",
    [
        partial(nn.Upsample, scale_factor=2, mode="bilinear"),
        partial(nn.GroupNorm, 2, 4),
        partial(nn.InstanceNorm2d, 4, affine=True),
        partial(nn.PReLU, 4),
        partial(nn.ReplicationPad2d, 2),
        partial(nn.AdaptiveAvgPool2d, 7),
        partial(nn.AdaptiveMaxPool2d, (4, 6)),
        partial(nn.LogSoftmax, 1),
    ],
    ids=lambda make: make.func.__name__,
)
def test_a_layer_leaves_the_background_unstored(make):
    model = trained(lambda: nn.Sequential(nn.Conv2d(3, 4, 3), make(), nn.Conv2d(4, 4, 1)))
    assert model(on_canvas(sparse_images(2, 3, 16, 16), 10**5)).compute().nbytes < 300_000


def test_a_background_that_alternates_is_refused_when_it_cannot_fit():
    model = trained(lambda: nn.Sequential(nn.Conv2d(3, 4, 1), nn.ConvTranspose2d(4, 4, 2, 2)))
    with pytest.raises(ds.TooLargeError):
        model(on_canvas(sparse_images(1, 3, 16, 16), 10**6)).compute()
