"""Each covered torch function and method, against the same call on a dense torch tensor."""

import numpy as np
import pytest
import torch
from reference import any_tensor, random_dense
from torch import nn
from torch.nn import functional as F
from torch_models import Forward, assert_as_dense, layer, sparse_images, trained

import dsparse as ds

pytestmark = pytest.mark.filterwarnings("error")

SIZES = {1: (23,), 2: (9, 14), 3: (5, 8, 7)}
VECTOR = torch.tensor([0.5, -2, 3, 0], dtype=torch.float64).view(4, 1, 1)


def check(function, dense):
    """On the input itself, and on a result whose background is not zero."""
    assert_as_dense(Forward(function), dense)
    assert_as_dense(Forward(lambda x: function(torch.sub(x, 0.75))), dense)


ACTIVATIONS = [
    *(
        kind(*arguments, inplace=is_in_place)
        for kind, *arguments in [
            (nn.ReLU,), (nn.ReLU6,), (nn.LeakyReLU, 0.2), (nn.ELU, 0.7), (nn.CELU, 0.7), (nn.SELU,),
            (nn.SiLU,), (nn.Mish,), (nn.Hardswish,), (nn.Hardsigmoid,), (nn.Hardtanh, -0.5, 2),
            (nn.Threshold, 0.5, -4),
        ]
        for is_in_place in (False, True)
    ),
    nn.GELU(), nn.GELU("tanh"), nn.Sigmoid(), nn.LogSigmoid(), nn.Tanh(), nn.Softplus(2, 3),
    nn.Softsign(), nn.Softmax(1), nn.Softmax(-1), nn.Softmax2d(), nn.LogSoftmax(1), nn.PReLU(),
    nn.PReLU(4, -0.3),
]  # fmt: skip


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("activation", ACTIVATIONS, ids=repr)
def test_activations(activation, dtype):
    dense = sparse_images(2, 4, 9, 14, dtype=dtype)
    dense[0, 0, 0, :2] = 1000, -1000
    check(trained(lambda: activation, torch.from_numpy(dense).dtype), dense)


@pytest.mark.parametrize("function", [F.softmax, F.log_softmax])
def test_softmax_of_any_storage_along_any_axis(function):
    rng = np.random.default_rng(0)
    for shape in [(5,), (7, 1), (3, 5000), (4, 6, 5), (2, 3, 1, 9)] * 3:
        dense, axis = random_dense(rng, shape), int(rng.integers(len(shape)))
        line = rng.normal(size=shape[-1]) * rng.integers(2)
        actual = function(any_tensor(rng, dense) + line, axis).to_numpy()
        np.testing.assert_allclose(actual, function(torch.tensor(dense + line), axis), 1e-12, 1e-14)


def test_softmax_along_a_huge_axis():
    y = torch.softmax(ds.from_coo([[0], [7]], np.log(10**12 + 1), (1, 10**12)), 1)
    np.testing.assert_allclose(y[0, 6:8].to_numpy(), [0.5e-12, 0.5], 1e-9)


LAYERS = {
    "conv": lambda n: layer("Conv", n)(4, 6, 3, 2, 2, 2, 2),
    "same": lambda n: layer("Conv", n)(4, 2, 3, padding="same", dilation=2),
    "reflect": lambda n: layer("Conv", n)(4, 2, 4, padding="same", padding_mode="reflect"),
    "replicate": lambda n: layer("Conv", n)(4, 2, 3, padding=2, padding_mode="replicate"),
    "circular": lambda n: layer("Conv", n)(4, 2, 3, padding=1, padding_mode="circular"),
    "transposed": lambda n: layer("ConvTranspose", n)(4, 6, 3, 2, 1, 1, 2),
    "max": lambda n: layer("MaxPool", n)(3, 2, 1, ceil_mode=True),
    "avg": lambda n: layer("AvgPool", n)(3, 2, 1, True, False),
    "global avg": lambda n: layer("AdaptiveAvgPool", n)(1),
    "global max": lambda n: layer("AdaptiveMaxPool", n)(1),
    "adaptive avg": lambda n: layer("AdaptiveAvgPool", n)((3, 7, None)[:n]),
    "adaptive max": lambda n: layer("AdaptiveMaxPool", n)((7, 2, 9)[:n]),
    "constant pad": lambda n: layer("ConstantPad", n)((2, -1, 0, 3, -2, 1)[: 2 * n], 1.5),
    "reflection pad": lambda n: layer("ReflectionPad", n)((3, -1, 0, 3, 1, 1)[: 2 * n]),
    "circular pad": lambda n: layer("CircularPad", n)((3, -1, 0, 3, 1, 1)[: 2 * n]),
    "instance norm": lambda n: layer("InstanceNorm", n)(4, affine=True),
    "tracking instance norm": lambda n: layer("InstanceNorm", n)(4, track_running_stats=True),
}
BATCH_LAYERS = {
    "batch norm": lambda n: layer("BatchNorm", n)(4, eps=0.1),
    "plain batch norm": lambda n: layer("BatchNorm", n)(4, affine=False),
    "untracked batch norm": lambda n: layer("BatchNorm", n)(4, track_running_stats=False),
    "group norm": lambda n: nn.GroupNorm(2, 4),
    "layer norm": lambda n: nn.LayerNorm(SIZES[n]),
    "linear": lambda n: nn.Linear(SIZES[n][-1], 3),
    "flatten": lambda n: nn.Flatten(),
    "unflatten": lambda n: nn.Unflatten(1, (2, -1)),
    "dropout": lambda n: layer("Dropout", n)(),
    "alpha dropout": lambda n: nn.AlphaDropout(),
}


@pytest.mark.parametrize("axes", SIZES)
@pytest.mark.parametrize("name", LAYERS | BATCH_LAYERS)
def test_layers(name, axes):
    model, dense = (
        trained(lambda: (LAYERS | BATCH_LAYERS)[name](axes)),
        sparse_images(2, 4, *SIZES[axes]),
    )
    check(model, dense)
    if name in LAYERS:
        check(model, dense[0])


@pytest.mark.parametrize("axes", SIZES)
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "area", "linear", "corners"])
def test_interpolation(mode, axes):
    options = {"mode": mode}
    if mode in ("linear", "corners"):
        name = ("linear", "bilinear", "trilinear")[axes - 1]
        options = {"mode": name, "align_corners": mode == "corners"}
    for target in [
        {"scale_factor": 2},
        {"scale_factor": (3, 0.5, 1)[:axes]},
        {"scale_factor": 1.7},
        {"scale_factor": 1.7, "recompute_scale_factor": True},
        {"size": (11, 1, 16)[:axes]},
    ]:
        given = options | target
        check(lambda x, given=given: F.interpolate(x, **given), sparse_images(2, 2, *SIZES[axes]))


EXPRESSIONS = """
F.unfold(x, (2, 3), 2, 1, 3)
F.max_pool2d(x, 2) + torch.max_pool2d(x, 2) + F.avg_pool2d(x, kernel_size=2)
F.conv2d(input=x, weight=VECTOR[None], padding="valid")
F.conv2d(torch.ones(1, 4, 9, 15, dtype=torch.float64), x)
F.sigmoid(x) + F.tanh(x) + x.relu() + x.log_softmax(1) + torch.softmax(x, dim=2)
torch.add(x, VECTOR, alpha=2) - torch.sub(VECTOR, x, alpha=3) * torch.div(x, 4)
VECTOR * x.abs() + x.exp() / VECTOR.exp() - 2 ** x.neg() + (-x.square()) % 3
x.abs().add(1).rsqrt().pow(3).log().clamp(min=-2).clamp_(max=-0.5)
torch.where(x.gt(0), x, VECTOR) + torch.max(x, VECTOR) + x.minimum(-x)
x.relu() @ torch.ones(14, 2, dtype=torch.float64) + torch.matmul(x, x.mT[..., :2].clone()).sum()
x.mean(dim=(2, 3), keepdim=True) + x.sum(1, True) + torch.mean(x, axis=0, keepdims=True)
x.amax((2, 3)) + torch.var(x, (2, 3)) + x.std(dim=(2, 3), unbiased=False)
x.clone().var(1) + x.clone().std() + torch.var(x, 1, correction=0) + x.clone().var(False)
torch.max(x, 1, keepdim=True)[0] + x.min(dim=1, keepdim=True).values + x.clone().max()
x.clone().max(1).indices + torch.argmin(x, 1) + x.argmax(dim=1)
x.view(x.size(0), -1) + x.flatten(1) + x.reshape(2, x.numel() // 2).contiguous()
x.view(2, 2, 2, 9, 14).transpose(1, 2).contiguous().view_as(x)
x.permute(0, 2, 3, 1) + torch.permute(x, (0, 2, 3, 1)) + x.transpose(1, 3).transpose(2, 1)
x.flatten(1).transpose(0, 1)
x.unsqueeze(0).squeeze(0).squeeze(1).unsqueeze(-1).expand(3, -1, -1, -1, -1, 2)
x.mean((2, 3), True).expand_as(x) + torch.zeros_like(x)
torch.cat(x.chunk(3, 3)[::-1], 3) + torch.concat([*torch.split(x, [1, 3], dim=1)][::-1], dim=1)
torch.stack([x, VECTOR.expand(2, 4, 9, 14)], 2).narrow(-1, -5, 3)
x.clone()[:, [2, 0], ::2, None, 3] + x.clone()[:, torch.tensor([1]), :5, 1:2]
x.float().to(x.device).to(torch.float64).to(x.dtype).detach().cpu().type_as(VECTOR)
x.float() * torch.tensor(2.0, dtype=torch.float64) + np.float64(0.25)
""".strip().splitlines()


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_functions_and_methods(expression):
    check(eval(f"lambda x: {expression}", {"np": np, **globals()}), sparse_images(2, 4, 9, 14))


@pytest.mark.parametrize(
    ("job", "name"),
    [
        (lambda x: torch.cumsum(x, 1), "torch.cumsum"),
        (lambda x: torch.fft.fft(x), "torch.fft.fft"),
        (nn.PixelShuffle(2), "pixel_shuffle"),
        (nn.LocalResponseNorm(2), "local_response_norm"),
        (nn.MaxPool2d(2, return_indices=True), "max_pool2d_with_indices"),
        (nn.AdaptiveMaxPool2d(2, return_indices=True), "adaptive_max_pool2d_with_indices"),
        (nn.Upsample(scale_factor=2, mode="bicubic"), "interpolate with mode='bicubic'"),
        (lambda x: torch.add(x, 1, out=torch.ones(1)), "torch.add .*'out'"),
        (lambda x: torch.div(x, 2, rounding_mode="floor"), "torch.div .*'rounding_mode'"),
        (lambda x: torch.ones(1).add_(x), "Tensor.add_"),
        (lambda x: torch.relu(x).to("cuda"), "Tensor.to .* cuda"),
        (lambda x: torch.relu(x).__setitem__(0, 1), "__setitem__"),
    ],
)
def test_what_is_not_covered_is_named(job, name):
    with pytest.raises(TypeError, match=name):
        job(ds.zeros((1, 4, 10**6, 10**6)))


def test_a_method_that_is_not_covered_is_named():
    with pytest.raises(AttributeError, match="cummax"):
        torch.relu(ds.eye(2)).cummax(0)


@pytest.mark.parametrize(
    "call", [lambda x: x.cumsum(1), lambda x: x.repeat(2, 1), lambda x: x.repeat((2, 1, 3))]
)
def test_methods_that_numpy_has_too_mean_what_torchs_do(call):
    dense = torch.tensor([[0.0, 2, -1], [3, 0, 1]])
    actual = call(torch.relu(ds.asarray(dense)))
    np.testing.assert_array_equal(actual.to_numpy(), call(torch.relu(dense)).numpy(), strict=True)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (nn.BatchNorm2d(4), "batch_norm"),
        (nn.InstanceNorm2d(4, track_running_stats=True), "instance_norm"),
        (nn.Dropout(), "dropout"),
        (nn.Dropout2d(inplace=True), "dropout2d"),
        (F.dropout, "dropout"),
    ],
)
def test_training_mode_is_refused(model, name):
    with pytest.raises(ValueError, match=rf"{name} is in training mode.*eval\(\)"):
        model(ds.zeros((2, 4, 5, 5)))


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda x: x.view(7, -1), r"Cannot reshape .*\(2, 4, 5, 5\)"),
        (lambda x: x.reshape(7, -1), r"Cannot reshape .*\(2, 4, 5, 5\)"),
        (lambda x: x.flatten(2, 1), "comes after"),
        (lambda x: x.split([1, 2], 1), "do not add up"),
        (lambda x: F.pad(x, (1, 1, 1)), "a pair for each"),
        (lambda x: F.pad(x, (-3, -3)), "removes more"),
        (lambda x: F.interpolate(x), "either size or scale_factor"),
        (lambda x: F.group_norm(x, 3), "do not divide 4"),
        (lambda x: F.layer_norm(x, (4,)), r"ends in \(4,\)"),
        (lambda x: F.adaptive_avg_pool1d(x, 1), "2 or 3 axes"),
    ],
)
def test_wrong_arguments(job, message):
    with pytest.raises(ValueError, match=message):
        Forward(job)(ds.zeros((2, 4, 5, 5)))
