"""Whole models: training, saving, spconv's weights, and mistakes."""

import copy
import doctest
import io
import subprocess
import sys

import numpy as np
import pytest
import torch
from sparse_layers import UNet, densified, random_input
from torch import nn

import dsparse as ds
import dsparse.pytorch as spconv


def gradients(model, x):
    model.zero_grad()
    (y := model(x).features).square().sum().backward()
    return [y, *(parameter.grad for parameter in model.parameters())]


@pytest.fixture
def x():
    torch.manual_seed(0)
    return random_input(np.random.default_rng(0), (12, 11), 3, dtype=torch.float32)


def test_results_depend_on_neither_the_run_nor_the_threads():
    x = random_input(np.random.default_rng(0), (30, 30, 30), 32, dtype=torch.float32)
    model = spconv.SparseSequential(
        spconv.SubMConv3d(32, 32, 3, bias=False), spconv.SparseConv3d(32, 32, 3, 2, bias=False)
    )
    before, runs = torch.get_num_threads(), []
    try:
        for threads in (1, 2, 2, 5):
            torch.set_num_threads(threads)
            runs.append(gradients(model, x))
    finally:
        torch.set_num_threads(before)
    assert all(all(map(torch.equal, runs[0], run)) for run in runs)


def test_a_model_and_its_tensors_survive_copying_and_saving(x):
    model, saved = UNet(2, 3, 2), io.BytesIO()
    torch.save((model, model(x).replace_feature(x.features.detach())), saved)
    loaded, y = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    fresh = UNet(2, 3, 2)
    fresh.load_state_dict(model.state_dict())
    for other in (loaded, fresh, copy.deepcopy(model)):
        assert all(map(torch.equal, gradients(model, x), gradients(other, y)))


def test_a_model_learns(x):
    model = UNet(2, 3, 1)
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.02), []
    for _ in range(40):
        optimizer.zero_grad()
        (loss := (model(x).features - x.features.detach().sign()).square().mean()).backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 4


@pytest.mark.parametrize("density", [0, 0.01])
def test_empty_layers(density):
    x = random_input(np.random.default_rng(0), (12, 11), 3, density=density, dtype=torch.float32)
    model = spconv.SparseSequential(UNet(2, 3, 2), nn.Linear(3, 5)).train(not density)
    assert gradients(model, x)[0].shape == (len(x.features), 5)


class Scenes(torch.utils.data.Dataset):
    def __init__(self, x):
        self.x, self.layer = x, spconv.SubMConv2d(3, 64, 5).requires_grad_(False)

    def __len__(self):
        return 3

    def __getitem__(self, number):
        return self.layer(self.x.replace_feature(self.x.features.detach() * number))


@pytest.mark.slow
def test_data_loader_workers_run_layers():
    scenes = Scenes(random_input(np.random.default_rng(0), (200, 200), 3, dtype=torch.float32))
    expected = [scenes[number].features for number in range(3)]  # starts this process's threads
    loader = torch.utils.data.DataLoader(scenes, batch_size=None, num_workers=2, timeout=120)
    assert all(torch.equal(y.features, rows) for y, rows in zip(loader, expected, strict=True))


def test_saved_weights_of_one_tap_mean_what_they_do_in_spconv(x):
    """spconv 2.3.8 multiplies by the saved numbers as a (C, K) matrix, unless there is a stride."""
    saved = {"weight": torch.randn(4, 1, 1, 3)}
    for layer in (spconv.SubMConv2d(3, 4, 1, bias=False), spconv.SparseConv2d(3, 4, 1, bias=False)):
        layer.load_state_dict(saved)
        torch.testing.assert_close(layer(x).features, x.features @ saved["weight"].view(3, 4))
        assert torch.equal(layer.state_dict()["weight"], saved["weight"])
        copy.deepcopy(layer).state_dict()["weight"].zero_()
        (other := copy.deepcopy(layer).double()).state_dict()["weight"].zero_()  # as for an average
        assert layer.weight.all() and not other.weight.any()
    strided = spconv.SparseConv2d(3, 4, 1, stride=2, bias=False)
    strided.load_state_dict(saved)
    assert torch.equal(strided.weight, saved["weight"])


def test_a_subclass_with_its_own_forward_sees_the_saved_weight(x):
    class Linear(spconv.SparseConv2d):
        def forward(self, x):
            return x.replace_feature(x.features @ self.weight.view(4, 3).T)

    class Wrapper(spconv.SubMConv2d):
        def forward(self, x):
            return super().forward(x)

    saved = torch.randn(4, 1, 1, 3)
    for kind, matrix in ((Linear, saved.view(4, 3).T), (Wrapper, saved.view(3, 4))):
        (layer := kind(3, 4, 1, bias=False)).load_state_dict({"weight": saved})
        torch.testing.assert_close(layer(x).features, x.features @ matrix)
        assert torch.equal(layer.state_dict()["weight"], saved)


@pytest.mark.parametrize("convert", [list, np.float32, torch.tensor])
def test_a_spatial_shape_of_whole_floats(convert):
    rows = torch.ones(1, 1), torch.tensor([[0, 2, 3]])
    assert spconv.SparseConvTensor(*rows, convert([4.0, 5.0]), 1).dense().shape == (1, 1, 4, 5)
    with pytest.raises(TypeError, match=r"spatial_shape must be an integer, not 4\.5"):
        spconv.SparseConvTensor(*rows, convert([4.5, 5.0]), 1)


def test_a_submanifold_window_too_wide_for_int64_is_refused(x):
    with pytest.raises(ValueError, match=r"\(kernel_size - 1\) \* dilation=.* to 2\*\*62"):
        spconv.SubMConv2d(3, 1, 5, dilation=2**62)(x)


def test_containers_name_their_modules_as_spconv_does():
    model = spconv.SparseSequential(
        spconv.SparseConv2d(3, 4, 3, record_voxel_count=True), norm=nn.LayerNorm(4, bias=False)
    )
    model.add(spconv.SubMConv2d(4, 2, (3, 5), bias=False, algo=spconv.ConvAlgo.MaskImplicitGemm))
    assert {name: tuple(value.shape) for name, value in model.state_dict().items()} == {
        "0.weight": (4, 3, 3, 3),
        "0.bias": (4,),
        "0.max_num_voxels_during_training": (1,),
        "norm.weight": (4,),
        "2.weight": (2, 3, 5, 4),
    }
    assert len(model[1:]) == 2 and model[-1].kernel_size == [3, 5]


def test_conversions(x):
    dense = densified(x).detach().movedim(1, -1)
    assert torch.equal(x.dense(channels_first=False), dense)
    np.testing.assert_array_equal(x.to_tensor().to_numpy(), dense.numpy(), strict=True)
    for y in (type(x).from_dense(dense), type(x).from_tensor(ds.asarray(dense.numpy()))):
        assert torch.equal(densified(y), densified(x)) and y.features.any(1).all()
    assert len(type(x).from_tensor(x.to_tensor() + 1).features) == 2 * 12 * 11


def tensor(indices, features=None, sizes=(4, 4)):
    features = torch.ones(len(indices), 3) if features is None else features
    return spconv.SparseConvTensor(features, torch.tensor(indices), sizes, 1)


def subm(*arguments, **options):
    return spconv.SubMConv2d(3, 3, *arguments, **options)


def down(key):
    return spconv.SparseConv2d(3, 3, 2, 2, indice_key=key)


def up(key, kernel=2):
    return spconv.SparseInverseConv2d(3, 3, kernel, key)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (lambda: [subm(3, indice_key="a"), subm(5, indice_key="a")], "indice_key='a'.*5, 5"),
        (lambda: [subm(3, indice_key="a"), down(None), subm(3, indice_key="a")], "not the same"),
        (lambda: [down("a"), subm(3, indice_key="a")], "belongs to a regular layer"),
        (lambda: [down("a"), up("b")], r"indice_key='b', but no layer.*\['a'\]"),
        (lambda: [down("a"), up("a", 3)], r"has kernel_size=\[3, 3\]"),
        (lambda: [down("a"), down("b"), up("a")], "not the same"),
        (lambda: [subm(3, indice_key="a"), up("a", 3)], "must undo a convolution"),
        (lambda: [spconv.SubMConv2d(4, 3, 3)], "in_channels=4, but the features have 3"),
        (lambda: [spconv.SubMConv3d(3, 3, 3)], "takes 3 spatial axes"),
        (lambda: [spconv.SparseConv2d(3, 3, 13)], "too small"),
        (lambda: [subm(3).double()], "weight is torch.float64, but the features are torch.float32"),
        (lambda: [subm(3).to("meta")], "runs on the CPU.*weight is on the device 'meta'"),
        (lambda: [subm(3, groups=2)], "groups=2 must divide"),
        (lambda: [spconv.ToDense(), subm(3)], "takes a SparseConvTensor, not a Tensor"),
    ],
)
def test_mistakes_in_a_model(layers, message, x):
    with pytest.raises((ValueError, TypeError), match=message):
        spconv.SparseSequential(*layers())(x)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: tensor([[0, 1, 2], [0, 0, 0], [0, 1, 2]]),
            r"duplicate.*rows 0 and 2.*\[0, 1, 2\]",
        ),
        (lambda: tensor([[0, 0, 0], [0, 4, 0]]), r"Row 1 .*\[0, 4, 0\], is out of range"),
        (lambda: tensor([[0, -1, 0]]), "out of range"),
        (lambda: tensor([[1, 0, 0]]), "out of range for batch_size=1"),
        (lambda: tensor([[0, 0]]), r"must be \(n, C\) and \(n, 3\)"),
        (lambda: tensor([[0.0, 0, 0]]), "indices must be integers"),
        (lambda: tensor([[0, 0, 0]], torch.ones(1, 3, device="meta")), "not on a GPU"),
        (lambda: tensor([[0, 0, 0]], torch.ones(1, 3).half()), "float32 or float64"),
        (lambda: tensor([[0, 0, 0]]).replace_feature(torch.ones(2, 3)), r"are \(2, 3\) and"),
        (lambda: tensor([[0, 0, 0]], sizes=(2**40, 2**40)), r"more than 2\*\*62 sites"),
    ],
)
def test_mistakes_in_a_tensor(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        subm(3)(make())


def test_a_dense_grid_that_cannot_fit_is_refused():
    with pytest.raises(ds.TooLargeError, match="to_tensor"):
        tensor([[0, 0, 0]], sizes=(10**8, 10**8)).dense()


@pytest.mark.parametrize("module", ["conv", "core", "modules", "pool", "tiles"])
def test_docstrings(module):
    names = {"ds": ds, "spconv": spconv, "torch": torch}
    outcome = doctest.testmod(getattr(spconv, module), globs=names)
    assert outcome.attempted and not outcome.failed


@pytest.mark.slow
def test_dsparse_alone_imports_no_torch():
    program = "import sys, dsparse; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
