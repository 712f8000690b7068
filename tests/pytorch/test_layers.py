"""Each sparse layer and its gradients, against dense PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sparse_layers import active, dense_conv, densified, random_input

import dsparse.pytorch as spconv

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

KINDS = ("SubMConv", "SparseConv", "SparseConvTranspose", "SparseInverseConv")


def random_case(rng, kind, axes, dtype=torch.float64, widths=(1, 2, 3, 7, 16, 19)):
    """A layer, its input, and for an inverse layer its partner with that one's input."""
    kernel, stride, dilation = (rng.integers(1, top, axes).tolist() for top in (5, 4, 3))
    groups = int(rng.choice([1, 1, 2, 3]))
    ins, outs = (groups * rng.choice(widths, 2)).tolist()
    sizes = rng.integers(7, {1: 400, 2: 20, 3: 10}[axes], axes).tolist()
    x = random_input(rng, sizes, ins, density=rng.choice([0, 0.03, 0.3, 0.3, 1]), dtype=dtype)
    window = (kernel, stride, rng.integers(0, 3, axes).tolist(), dilation)
    make, options = (
        getattr(spconv, f"{kind}{axes}d"),
        {"groups": groups, "bias": rng.random() < 0.6},
    )
    if kind != "SparseInverseConv":
        return make(ins, outs, *window, **options).to(dtype), x, None
    down = getattr(spconv, f"SparseConv{axes}d")(ins, ins, *window, indice_key="a").to(dtype)
    y = down(x)
    y = y.replace_feature(y.features.detach().requires_grad_())
    return make(ins, outs, kernel, "a", **options).to(dtype), y, (down, x)


def assert_same_with_gradients(actual, expected, inputs, tolerance=1e-11):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)
    seed = torch.randn_like(actual)
    ours, theirs = (torch.autograd.grad(y, inputs, seed) for y in (actual, expected))
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=10 * tolerance)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-11), (torch.float32, 5e-5)])
@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_convolutions(kind, axes, dtype, tolerance):
    rng = np.random.default_rng([KINDS.index(kind), axes])
    for _ in range(12):
        layer, x, partner = random_case(rng, kind, axes, dtype)
        y, (expected, mask) = layer(x), dense_conv(layer, x, partner)
        assert torch.equal(active(y) > 0, mask) and len(y.features) == mask.sum()
        assert y.indices.dtype == torch.int32
        if layer.subm or partner:
            assert torch.equal(y.indices, (partner[1] if partner else x).indices)
        inputs = [x.features, *layer.parameters()]
        assert_same_with_gradients(y.dense(), expected, inputs, tolerance)


@pytest.mark.parametrize("kind", KINDS)
def test_gradcheck(kind):
    rng = np.random.default_rng(KINDS.index(kind))
    x = random_input(rng, (6, 5), 2)
    if kind == "SparseInverseConv":
        x = spconv.SparseMaxPool2d(3, 2, indice_key="a")(x)
    layer = getattr(spconv, f"{kind}2d")(2, 4, 3, "a" if "Inv" in kind else 2, groups=2).double()

    def run(features, weight, bias):
        parameters = {"weight": weight, "bias": bias}
        return torch.func.functional_call(layer, parameters, x.replace_feature(features)).features

    assert torch.autograd.gradcheck(
        run, (x.features.detach().requires_grad_(), *layer.parameters())
    )


def windows_of(grid, layer, fill):
    """(N, C, *outputs, taps), by slicing."""
    grid = F.pad(grid, np.repeat(layer.padding[::-1], 2).tolist(), value=fill)
    for axis, window in enumerate(
        zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)
    ):
        taps, stride, dilation = window
        grid = grid.unfold(2 + axis, (taps - 1) * dilation + 1, stride)[..., ::dilation]
    return grid.flatten(2 + layer.ndim)


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("kind", ["Max", "Avg"])
def test_pooling_sees_only_active_sites(kind, axes):
    rng = np.random.default_rng(axes)
    for density in (0, 0.05, 0.3, 0.3, 1):
        x = random_input(rng, (9, 8, 7)[:axes], 3, density=density)
        x = x.replace_feature(
            (x.features.detach().mul(2).round() - 9).requires_grad_()
        )  # with ties
        window = [
            rng.integers(low, top, axes).tolist() for low, top in ((1, 4), (1, 4), (0, 3), (1, 3))
        ]
        layer = getattr(spconv, f"Sparse{kind}Pool{axes}d")(*window)
        counts = windows_of(active(x), layer, 0).sum(-1)
        if kind == "Max":
            values = windows_of(densified(x).where(active(x) > 0, -torch.inf), layer, -torch.inf)
            expected = values.max(-1).values.where(counts > 0, 0)
        else:
            expected = windows_of(densified(x), layer, 0).sum(-1) / counts.clamp(min=1)
        y = layer(x)
        assert torch.equal(active(y) > 0, counts > 0)
        assert_same_with_gradients(y.dense(), expected, [x.features])


@pytest.mark.parametrize("kind", ["Max", "Avg"])
def test_global_pooling_with_an_empty_item(kind):
    x = random_input(np.random.default_rng(0), (6, 6), 3)
    indices = x.indices * torch.tensor([2, 1, 1])
    features = (torch.rand_like(x.features) - 5).requires_grad_()
    reduce = torch.amax if kind == "Max" else torch.mean
    first, last = (reduce(features[indices[:, 0] == item], 0) for item in (0, 2))
    pooled = getattr(spconv, f"SparseGlobal{kind}Pool")()(
        spconv.SparseConvTensor(features, indices, (6, 6), 3)
    )
    assert_same_with_gradients(pooled, torch.stack([first, 0 * first, last]), [features])


def test_a_pooling_passes_nan_on():
    x = spconv.SparseConvTensor.from_dense(torch.tensor([[[1.0], [torch.nan], [2.0], [3.0]]]))
    torch.testing.assert_close(
        spconv.SparseMaxPool1d(2)(x).features, torch.tensor([[torch.nan], [3]]), equal_nan=True
    )


def test_sums_of_tensors_with_any_sites():
    rng = np.random.default_rng(0)
    a, b = (random_input(rng, (6, 7), 3) for _ in range(2))
    rows = torch.randperm(len(a.features))
    shuffled = spconv.SparseConvTensor(2 * a.features[rows], a.indices[rows], (6, 7), 2)
    assert torch.equal((a + shuffled).indices, a.indices)
    torch.testing.assert_close((a + shuffled).features, 3 * a.features)
    torch.testing.assert_close((a + a.features).features, 2 * a.features)
    expected = densified(a) + densified(b)
    assert_same_with_gradients((a + b).dense(), expected, [a.features, b.features])


def test_a_key_is_shared_by_rows_in_another_order():
    x = random_input(np.random.default_rng(0), (9, 9), 3)
    layer = spconv.SubMConv2d(3, 3, 3, indice_key="a").double()
    y = layer(x)
    y.features, y.indices = y.features.flip(0), y.indices.flip(0)
    torch.testing.assert_close(layer(y).dense(), dense_conv(layer, y)[0])


def test_a_huge_grid_costs_only_its_sites():
    rng, shift = np.random.default_rng(0), torch.tensor([0, 2**40, 2**10])
    x = random_input(rng, (9, 9), 3)
    far = spconv.SparseConvTensor(x.features, x.indices + shift, (2**41, 2**20), 2)
    layer = spconv.SparseConv2d(3, 5, 2, 2).double()
    near = layer(spconv.SparseConvTensor(x.features, x.indices, (10, 10), 2))
    assert torch.equal(layer(far).indices, near.indices + shift // 2)
    assert torch.equal(layer(far).features, near.features)
