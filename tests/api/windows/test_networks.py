"""Layers in a row, on images far too large to be dense."""

import dask
import numpy as np
import pytest
import torch
import windows
from dask.callbacks import Callback
from reference import assert_same
from torch_models import UNet, trained

import dsparse as ds
import dsparse.pytorch
import resnet18
from bench import networks

SAME = {"stride": (1, 1), "padding": [(1, 1)] * 2, "dilation": (1, 1)}


@pytest.mark.parametrize("task_memory", ["auto", "2 MB"])
def test_a_residual_network_stores_its_sites_and_a_thin_border(task_memory):
    model, patch = trained(lambda: resnet18.FirstStage(9), torch.float32), slice(600, 630)
    events = resnet18.canvas_of(None, 2000)[..., patch, patch]
    x = ds.pad(events, [(0, 0), (0, 0), (500, 1470), (500, 1470)]).rechunk().persist()
    with dask.config.set({"dsparse.task-memory": task_memory}):
        y = model(x).compute()
    assert x.nnz and y.nbytes < (4 * 500 * 6 + 30 * 30) * (9 * 4 + 8)
    np.testing.assert_allclose(y.to_numpy(), model(x.to_torch("dense")), 1e-4, 1e-5)


@pytest.mark.slow
def test_the_example_checks_its_crops(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["resnet18.py", "--random-weights", "--side", "4000"])
    resnet18.main()
    assert capsys.readouterr().out.count("differs from PyTorch by") == 3
    model, x = trained(lambda: resnet18.FirstStage(2), torch.float32), resnet18.canvas_of(None, 800)
    assert resnet18.crop_error(model, x, model(x) + 1, 50) == pytest.approx(1, 1e-4)


def test_a_layer_is_one_task_a_tile(anywhere):
    rng = np.random.default_rng(0)
    x = ds.random((1, 2, 40, 40), 0.02, seed=0, chunks=(1, 2, 10, 40)).compute()
    w, (bias, mean, variance) = rng.random((3, 3, 2, 3)), rng.random((3, 3))
    x = x.transpose(0, 2, 3, 1)
    for padding in (0, 1):
        y = ds.conv2d(x, w, bias, padding=padding, layout="NHWC", split="space")
        z = ds.relu(ds.batch_norm(y, mean, variance, layout="NHWC"))
        if not anywhere:
            assert z.explain().tasks == len(z.chunks[1]) >= 4
        expected = np.maximum((y.to_numpy() - mean) / np.sqrt(variance + 1e-5), 0)
        np.testing.assert_allclose(z.to_numpy(), expected)


def test_a_crop_computes_only_what_is_under_it():
    side, w = 10**8, np.ones((1, 1, 3, 3))
    x = ds.from_coo(
        [[0, 0], [0, 0], [1, side // 2], [1, 7]], 1.0, (1, 1, side, side), chunks=side // 4
    )
    y = ds.max_pool2d(ds.conv2d(ds.relu(ds.conv2d(x, w, [1.0], padding=1)), w, padding=1), 2)
    small = windows.conv(x[..., :12, :12].to_numpy(), w, np.ones(1), **SAME, groups=1)
    expected = windows.conv(small, w, None, **SAME, groups=1).reshape(1, 1, 6, 2, 6, 2).max((3, 5))
    ran = []
    with Callback(pretask=lambda key, *_: ran.append(key)):
        assert_same(y[..., :4, :4], expected[..., :4, :4])
    assert len(ran) <= 4


def test_a_slice_is_padded_with_zeros():
    dense, w = np.arange(64.0).reshape(1, 1, 8, 8), np.ones((1, 1, 3, 3))
    y = ds.conv2d((ds.asarray(dense, chunks=3) + 1)[..., 2:6, 3:7], w, padding=1)
    assert_same(y, windows.conv(dense[..., 2:6, 3:7] + 1, w, None, **SAME, groups=1))


def test_a_mask_needs_no_border():
    side, w = 10**9, np.ones((2, 2, 3, 3))
    x = ds.from_coo([[0] * 3, [0, 1, 0], [0, 0, 5], [0, 1, 9]], [1.0, 2, 4], (1, 2, side, side))
    sites = x.any(axis=1, keepdims=True)
    y = ds.conv2d(ds.batch_norm(x, [-1, -1], [1, 1], eps=0), w, [0.5, 0], padding=1, mask=sites)
    coords, features = y.transpose(0, 2, 3, 1).to_sites()
    assert coords.tolist() == [[0, 0, 0], [0, 0, 5], [0, 1, 9]]
    assert features.tolist() == [[11.5, 11], [15.5, 15], [22.5, 22]]
    with pytest.raises(ds.TooLargeError, match="border"):
        ds.conv2d(x + 1, w, padding=1).compute()


def test_huge_maps_and_windows():
    side = 2**30
    a = ds.from_coo([[0, 7], [side - 1, 2**29]], [2.0, 3], (side, side))
    kernel = np.arange(1.0, 1 + 35 * 35).reshape(35, 35)
    y = ds.convolve(a, kernel).compute()
    assert y.nnz == 18 * 18 + 25 * 35
    assert_same(y[:25, 2**29 - 17 : 2**29 + 18], 3 * kernel[10:])
    image = a[None, None, : 10**4, 2**29 - 5 : 2**29 + 10**4 - 5]
    assert ds.avg_pool2d(image, 10**4).item() == pytest.approx(3e-8)
    assert ds.conv_transpose2d(a[None, None], np.ones((1, 1, 2, 2)), stride=2).sum().compute() == 20


def test_estimates_do_not_compound_along_a_network():
    x = resnet18.canvas_of(None, 100_000)
    with dask.config.set(num_workers=2):
        plan = trained(resnet18.FirstStage, torch.float32)(x).explain()
    # The result has about 3 * 10**7 entries, nearly all in the border.
    assert plan.steps[-1].entries < 3 * 10**8 and plan.tasks < 300


@pytest.mark.parametrize("options", [{}, {"up": "linear", "padding_mode": "replicate"}])
def test_estimates_do_not_compound_along_a_decoder(options):
    x = resnet18.canvas_of(None, 2**15)
    with dask.config.set(num_workers=2):
        plan = trained(lambda: UNet(2, **options), torch.float32)(x).explain()
    # With zero padding the result has about 4 * 10**6 entries.
    assert plan.steps[-1].entries < 10**8
    assert max(step.tasks for step in plan.steps if step.op == "conv2d") < 100


def test_cost_follows_the_entries_not_the_window_length():
    s = ds.from_coo([[5, 10**9 - 1]], [2.0, 3.0], 10**9)
    coords, values = ds.correlate(s, s, "full").to_coo()
    assert (coords[0].tolist(), values.tolist()) == ([5, 10**9 - 1, 2 * 10**9 - 7], [6, 13, 6])
    wide = ds.from_coo([[7], [10**8]], 2.0, (10**9, 10**9))
    assert ds.convolve(np.ones((3, 3)), wide, "full").sum().compute() == 18
    assert ds.max_pool1d(s[None, None], 10**9).item() == 3


def test_a_crop_of_a_transposed_convolution_of_a_fill():
    x, w = (
        ds.from_coo([[0], [0], [1], [2]], 5.0, (1, 1, 10**6, 10**6)) + 1,
        np.arange(4.0).reshape(1, 1, 2, 2),
    )
    expected = np.kron(x[..., :4, :4].to_numpy(), w)
    assert_same(ds.conv_transpose2d(x, w, stride=2)[..., 1:8, 3:8], expected[..., 1:, 3:])


@pytest.mark.parametrize("odd", [0, np.inf])
@pytest.mark.parametrize("chunks", ["auto", (1, 40, 50, -1)])
def test_layers_under_masks_of_sites(chunks, odd):
    """The masks differ from the stored sites, and an infinite fill times zero is NaN."""
    rng, shape = np.random.default_rng(0), (2, 90, 100, 8)
    x, mask, other = (
        rng.integers(-3, 4, (*shape[:-1], size)) * (rng.random((*shape[:-1], 1)) < 0.05) * 1.0
        for size in (8, 1, 1)
    )
    offsets = np.append(rng.integers(-2, 3, 7), odd)
    t, m, o = (ds.asarray(array, chunks=chunks).persist() for array in (x, mask, other + 1))
    with np.errstate(invalid="ignore"):
        for formula in (
            lambda x, m, o: np.maximum(x + offsets, 0) * m,
            lambda x, m, o: np.where(m != 0, x - offsets, x * o),
            lambda x, m, o: (x + offsets) * o + m,
        ):
            expected = formula(x, mask, other + 1)
            np.testing.assert_array_equal(formula(t, m, o).to_numpy(), expected)


def test_a_backbone_with_masks_equals_its_sparse_layers():
    rng = np.random.default_rng(0)
    cells = np.unique(rng.integers(0, [1, 41, 60, 60], (4000, 4), np.int32), axis=0)
    frame = torch.randn(len(cells), 4), torch.from_numpy(rng.permutation(cells))
    model = networks.backbone(dsparse.pytorch)
    networks.forward(dsparse.pytorch, model, frame)  # gives batch norm real statistics
    expected = networks.forward(dsparse.pytorch, model.eval(), frame).to_tensor()
    masked = networks.with_masks(model, frame)
    assert abs(masked().compute() - expected).max() < 1e-3 < expected.max()
    plan = (planned := masked()).explain()
    assert not any(step.stores_fill for step in plan.steps)
    assert abs(planned.compute() - expected).max() < 1e-3
