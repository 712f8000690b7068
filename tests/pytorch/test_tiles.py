"""Models run in tiles, against the same models on the whole scene."""

import sys

import cloudpickle
import dask
import numpy as np
import pytest
import sparse_layers
import torch
from sparse_layers import Residual, UNet
from torch import nn

import dsparse as ds
import dsparse.pytorch as spconv
from dsparse.pytorch.reach import reach_of

# Workers cannot import these files.
cloudpickle.register_pickle_by_value(sys.modules[__name__])
cloudpickle.register_pickle_by_value(sparse_layers)

pytestmark = pytest.mark.filterwarnings("ignore:The step .* cannot keep to its memory")


class Joined(spconv.SparseModule):
    """join(x, *outputs), of layers that each take x."""

    def __init__(self, join, *layers):
        super().__init__()
        self.join, self.layers = join, nn.ModuleList(layers)

    def forward(self, x):
        return self.join(x, *(layer(x) for layer in self.layers))


def on_features(function, *layers):
    return Joined(
        lambda x, *ys: x.replace_feature(function(*(y.features for y in (x, *ys)))), *layers
    )


def subm(kernel=3, **options):
    return spconv.SubMConv2d(2, 2, kernel, **options)


def written_in_place(x, a, b):
    out = torch.zeros(len(x), 4, dtype=x.dtype)
    out[:, :2] = a
    out[:, 2:].add_(b)
    return out


def out_of_sight(x, a):
    with torch._C.DisableTorchFunction():  # as in TorchScript or a C++ extension
        return a.sin()


def rebuilt_with_positions(x, y):
    features = y.features + torch.sin(x.indices[:, 1:] / 7)
    return spconv.SparseConvTensor(features, x.indices.clone(), x.spatial_shape, x.batch_size)


MODELS = {
    "U-Net": lambda: UNet(2, 2, 2),
    "U-Net of even kernels": lambda: UNet(2, 2, 3, kernel=2),
    "backbone": lambda: spconv.SparseSequential(
        Residual(2, 2, "a"),
        spconv.SparseConv2d(2, 4, (3, 2), (2, 3), (1, 0), (1, 2)),
        spconv.SparseMaxPool2d(3, 2, 1),
        spconv.SparseConv2d(4, 4, 3, padding=3),
        nn.LayerNorm(4),
    ),
    "decoder": lambda: spconv.SparseSequential(
        spconv.SparseAvgPool2d(3), spconv.SparseConvTranspose2d(2, 3, 4, (2, 5), 1, 2)
    ),
    "sum of other sites": lambda: Joined(
        lambda x, a, b: a + b, subm(7), spconv.SparseConv2d(2, 2, 3, padding=2, dilation=2)
    ),
    "in place": lambda: on_features(written_in_place, subm(3), subm(9)),
    "through NumPy": lambda: on_features(lambda x, a: torch.tensor(a.numpy() * 2), subm(9)),
    "out of sight": lambda: on_features(out_of_sight, subm(9)),
    "torch.sparse": lambda: on_features(lambda x, a: a.to_sparse().to_dense(), subm(9)),
    "vmap": lambda: on_features(lambda x, a: torch.vmap(torch.sin)(a), subm(9)),
    "positions": lambda: spconv.SparseSequential(Joined(rebuilt_with_positions, subm()), subm(5)),
    "no layer": lambda: spconv.SparseSequential(nn.Linear(2, 3)),
}


def scene(shape, density=0.2):
    rng = np.random.default_rng(0)
    return rng.normal(size=shape) * (rng.random((*shape[:-1], 1)) < density)


def assert_as_whole(model, dense, tensor, min_tiles=6):
    tiled = spconv.map_tiles(model, tensor)
    with torch.no_grad():
        whole = model(spconv.SparseConvTensor.from_dense(torch.from_numpy(dense)))
    assert tiled.explain().steps[-1].blocks >= min_tiles
    expected = whole.dense(channels_first=False).numpy()
    np.testing.assert_allclose(tiled.to_numpy(), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", MODELS)
def test_tiles_equal_the_whole_scene(name, anywhere):
    torch.manual_seed(0)
    dense, model = scene((2, 131, 97, 2)), MODELS[name]().double().eval()
    with dask.config.set({"dsparse.task-memory": 100_000 if name == "no layer" else 400_000}):
        assert_as_whole(model, dense, ds.asarray(dense, chunks=(1, 37, 29, 1)))


@pytest.mark.parametrize("shape", [(1, 3000, 2), (1, 60, 23, 19, 2)])
def test_other_ranks_from_a_store_with_a_fill(shape, tmp_path):
    dense, model = scene(shape, 0.05), UNet(len(shape) - 2, 2, 1).double().eval()
    ds.asarray(dense).write(tmp_path / "x.dsparse")
    with dask.config.set({"dsparse.task-memory": 60_000 if len(shape) == 3 else 1_000_000}):
        assert_as_whole(model, dense, ds.read(tmp_path / "x.dsparse"), 2)
        assert_as_whole(model, dense + 1, ds.read(tmp_path / "x.dsparse") + 1, 2)


@pytest.mark.parametrize("kernel", [2, 3])
def test_the_halo_is_what_gradients_reach(kernel):
    model = spconv.SparseSequential(
        Joined(lambda x, a, b: a + b, spconv.SubMConv1d(2, 2, 5), spconv.SubMConv1d(2, 2, 7)),
        UNet(1, 2, 2, kernel),
    )
    for module in model.modules():
        if isinstance(module, nn.ReLU):
            module.forward = torch.sin  # which stops no gradient
    cuts, model = [0, 64, 128, 201, 256], model.double().eval()
    spans = reach_of(model, (1, 256, 2), torch.float64).halo_spans(0, cuts)
    for (first, stop), span in zip(np.c_[cuts[:-1], cuts[1:]], spans, strict=True):
        dense = torch.rand(1, 256, 2, dtype=torch.float64, requires_grad=True)
        model(spconv.SparseConvTensor.from_dense(dense)).features[first:stop].sum().backward()
        reached = np.flatnonzero(dense.grad[0].any(1))
        assert span.tolist() == [reached[0], reached[-1] + 1]


def test_the_model_is_copied_and_the_scene_cast():
    counts, model = (scene((1, 9, 9, 2)) > 0).astype(int), subm().eval()
    tiled = spconv.map_tiles(model, counts)
    expected = model(spconv.SparseConvTensor.from_tensor(counts)).to_tensor().to_numpy()
    nn.init.zeros_(model.weight)
    np.testing.assert_array_equal(tiled.to_numpy(), expected, strict=True)
    assert spconv.map_tiles(model, ds.zeros((1, 10**8, 10**8, 2))).compute().nnz == 0


def pruned(x):
    kept = x.features[:, 0] > 0
    return spconv.SparseConvTensor(x.features[kept], x.indices[kept], x.spatial_shape, 1)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (spconv.SparseGlobalMaxPool(), "global step: SparseGlobalMaxPool pools the whole scene"),
        (spconv.ToDense(), r"global step: dense\(\)"),
        (nn.BatchNorm1d(2, track_running_stats=False), "global step: before SubMConv2d '2'"),
        (nn.Softmax(dim=0), "depend on other sites"),
        (on_features(lambda x: x * x.mean(0).sigmoid()), "depend on other sites"),
        (on_features(lambda x: x / x.abs().max().item()), "depend on other sites"),
        (on_features(lambda x: x / len(x)), "depend on other sites"),
        (on_features(lambda x: x.roll(1, 0)), "depend on other sites"),
        (on_features(lambda x: nn.functional.dropout(x)), "or on chance"),
        (Joined(pruned), "sites or a spatial_shape of its own making"),
    ],
)
def test_a_global_step_is_refused(step, message):
    model = spconv.SparseSequential(subm(), step, subm()).eval()
    with pytest.raises(ValueError, match=message):
        spconv.map_tiles(model, ds.zeros((1, 500, 500, 2)))


@pytest.mark.parametrize("stride", [1, 16])
@pytest.mark.parametrize("cell", [(1, 2, 2), (1, 7, 7), (1, 10**7, 1), (1, 1, 10**7), (2, 1, 1)])
def test_sums_over_cells_of_a_huge_scene_are_refused(cell, stride):
    def summed(x):
        cells = torch.unique(x.indices // torch.tensor(cell), dim=0, return_inverse=True)[1]
        sums = torch.zeros_like(x.features).index_add(0, cells, x.features)
        return x.replace_feature(sums[cells])

    model = spconv.SparseSequential(spconv.SparseMaxPool2d(stride), Joined(summed)).eval()
    with pytest.raises(ValueError, match="depend on other sites"):
        spconv.map_tiles(model, ds.zeros((2, 10**7, 10**7, 2)))


def test_other_mistakes():
    x = ds.zeros((1, 50, 50, 2))
    with pytest.raises(ValueError, match=r"model\.eval\(\)"):
        spconv.map_tiles(subm(), x)
    with pytest.raises(TypeError, match="returns one SparseConvTensor, not a Tensor"):
        spconv.map_tiles(Joined(lambda x: x.features).eval(), x)
    with pytest.raises(ValueError, match="in_channels=2, but the features have 50"):
        spconv.map_tiles(subm().eval(), x.transpose(0, 3, 1, 2))
