"""Convolutions, their transposes and gradients, and pooling, against dense references."""

import json

import numpy as np
import pytest
import scipy.signal
import windows
from reference import any_tensor, assert_same, assert_tensor, random_dense
from windows import some_images, some_window

import dsparse as ds
from dsparse_blocks.windows import pool

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def call(name, rng, x, *arguments, **options):
    """Calls `ds.<name><n>d` in a random layout. Operands and result are channels first."""
    function = getattr(ds, f"{name}{x.ndim - 2}d")
    if rng.random() < 0.5:
        return function(x, *arguments, **options)
    if "conv" in name:
        arguments = (ds.moveaxis(arguments[0], (0, 1), (-1, -2)), *arguments[1:])
    if options.get("mask") is not None:
        options["mask"] = ds.moveaxis(options["mask"], 1, -1)
    return ds.moveaxis(function(ds.moveaxis(x, 1, -1), *arguments, **options, layout="NHWC"), -1, 1)


def some_crop(rng, shape):
    return tuple(slice(rng.integers(0, size), None, rng.choice([1, 1, 2, -1])) for size in shape)


@pytest.mark.parametrize("dtype", ["f8", "i1", "?"])
@pytest.mark.parametrize("method", ["auto", "direct", "im2col", "dense"])
@pytest.mark.slow
def test_convolution_with_fills_and_masks(method, dtype):
    rng = np.random.default_rng([len(method), ord(method[1]), ord(dtype[0])])
    for _ in range(16):
        groups, per_group, filters = rng.choice([1, 1, 2, 3], 3).tolist()
        dense, x = some_images(rng, groups * per_group, dtype, non_finite=rng.random() < 0.2)
        kernel, window = some_window(rng, dense.shape[2:])
        w = random_dense(
            rng, (groups * filters, per_group, *kernel), dtype, non_finite=rng.random() < 0.1
        )
        bias = random_dense(rng, w.shape[:1], dtype, 0.8) if rng.random() < 0.5 else None
        expected, mask = windows.conv(dense, w, bias, **window, groups=groups), None
        if rng.random() < 0.5:
            shape = [size if rng.random() < 0.7 else 1 for size in expected.shape]
            kept = rng.random(shape) < 0.15
            mask = any_tensor(rng, kept)
            kept, mask = (~kept, ~mask) if rng.random() < 0.2 else (kept, mask)
            expected = np.where(kept, expected, expected.dtype.type(0))
        split = rng.choice(["auto", "batch", "space", "filters"])
        options = {"groups": groups, "mask": mask, "method": method, "split": split}
        y = call("conv", rng, x, any_tensor(rng, w), bias, **window, **options)
        assert_tensor(y, expected)
        crop = some_crop(rng, y.shape)
        assert_tensor(y[crop], expected[crop])


def test_transposed_convolution():
    rng = np.random.default_rng(0)
    for _ in range(50):
        groups, per_group, filters = rng.choice([1, 1, 2, 3], 3).tolist()
        dense, x = some_images(rng, groups * per_group)
        kernel, window = some_window(rng, (99,) * (x.ndim - 2))
        w, bias = (
            random_dense(rng, (x.shape[1], filters, *kernel)),
            rng.integers(-2, 3, filters * groups),
        )
        extra = [int(rng.integers(step)) for step in window["stride"]]
        expected = windows.conv_transpose(dense, w, **window, extra=extra, groups=groups)
        options = {**window, "output_padding": extra, "groups": groups}
        if not expected.size:
            with pytest.raises(ValueError, match="padding"):
                call("conv_transpose", rng, x, w, bias, **options)
            continue
        y = call("conv_transpose", rng, x, w, bias, **options)
        assert_tensor(y, expected + bias.reshape(-1, *[1] * (x.ndim - 2)))


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_gradients_are_the_adjoints(axes):
    """A convolution is linear in each operand, so a unit there picks one cell of the gradient."""
    grad_input, grad_weight = (getattr(ds, f"conv{axes}d_grad_{of}") for of in ("input", "weight"))
    rng = np.random.default_rng(0)
    for _ in range(12):
        groups, per_group, filters = rng.choice([1, 2], 3).tolist()
        dense, x = some_images(rng, groups * per_group, axes=axes)
        kernel, window = some_window(rng, dense.shape[2:])
        window["groups"], w = groups, random_dense(rng, (groups * filters, per_group, *kernel))
        g = random_dense(rng, windows.conv(dense, w, None, **window).shape)
        by_input = grad_input(x.shape, w, any_tensor(rng, g), **window).to_numpy()
        by_weight = grad_weight(x, w.shape, any_tensor(rng, g), **window).to_numpy()
        for _ in range(3):
            dx, dw = (random_dense(rng, operand.shape, density=1) for operand in (dense, w))
            assert (by_input * dx).sum() == (windows.conv(dx, w, None, **window) * g).sum()
            assert (by_weight * dw).sum() == (windows.conv(dense, dw, None, **window) * g).sum()
        x, g, by_input = (np.moveaxis(images, 1, -1) for images in (x, g, by_input))
        w, by_weight = (np.moveaxis(filters, (0, 1), (-1, -2)) for filters in (w, by_weight))
        assert_same(grad_input(x.shape, w, g, **window, layout="NHWC"), by_input)
        assert_same(grad_weight(x, w.shape, g, **window, layout="NHWC"), by_weight)


def test_gradients_in_a_huge_volume():
    shape, w = (1, 1, *[10**5] * 3), np.arange(1.0, 28).reshape(1, 1, 3, 3, 3)
    x = ds.from_coo([[0], [0], [50], [70], [90]], 2.0, shape)
    g = ds.from_coo([[0], [0], [51], [70], [89]], 3.0, shape)
    by_input = ds.conv3d_grad_input(shape, w, g, padding=1).compute()
    assert by_input.nnz == 27
    assert_same(by_input[..., 50:53, 69:72, 88:91], 3 * w)
    coords, values = ds.conv3d_grad_weight(x, w.shape, g, padding=1).to_coo()
    assert (coords.ravel().tolist(), values.tolist()) == ([0, 0, 0, 1, 2], [6])


@pytest.mark.parametrize("dtype", ["f8", "i1"])
@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.slow
def test_pooling(kind, dtype, monkeypatch):
    monkeypatch.setattr(pool, "_LONG_WINDOW", 3)
    rng = np.random.default_rng([ord(kind[0]), ord(dtype[0])])
    for _ in range(40):
        dense, x = some_images(rng, rng.choice([1, 3, 3, 40]), dtype, non_finite=rng.random() < 0.3)
        kernel, window = some_window(rng, dense.shape[2:])
        window["ceil_mode"] = bool(rng.random() < 0.5)
        if kind == "avg":
            window["count_include_pad"] = bool(rng.random() < 0.5)
        y, expected = (
            call(f"{kind}_pool", rng, x, kernel, **window),
            windows.pool(kind, dense, kernel, **window),
        )
        crop = some_crop(rng, y.shape)
        for actual, wanted in ((y, expected), (y[crop], expected[crop])):
            np.testing.assert_allclose(actual.to_numpy(), wanted, 1e-13, 1e-13, strict=True)


@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_maps_are_filtered_as_by_scipy(name, mode):
    rng = np.random.default_rng([len(name), ord(mode[0])])
    for _ in range(16):
        axes, dtype = rng.integers(1, 4), rng.choice(["f8", "f8", "i8", "c16"])
        sizes = rng.integers(1, {1: 3000, 2: 90, 3: 12}[axes], axes)
        taps = np.minimum(
            rng.integers(1, {1: 70, 2: 19, 3: 5}[axes], axes), sizes if mode == "valid" else 99
        )
        a = random_dense(rng, tuple(sizes), dtype, rng.choice([0.002, 0.05, 1]))
        kernel = random_dense(rng, tuple(taps), dtype)
        a, kernel = (kernel, a) if mode == "valid" and rng.random() < 0.3 else (a, kernel)
        expected = getattr(scipy.signal, name)(a, kernel, mode, "direct")
        mask = rng.random(expected.shape) < 0.1 if rng.random() < 0.3 else None
        actual = getattr(ds, name)(any_tensor(rng, a), kernel, mode, mask)
        assert_tensor(actual, expected if mask is None else expected * mask)


def test_a_hi_c_map_is_filtered_as_by_scipy(data):
    counts = ds.read(data / "images/hg19.GM12878-MboI.matrix.2000kb.cool", chunks=400)
    kernel = np.random.default_rng(0).standard_normal((17, 17))
    expected = scipy.signal.convolve(counts.to_numpy(), kernel, "same")
    np.testing.assert_allclose(ds.convolve(counts, kernel).to_numpy(), expected, atol=1e-9)


def onnx_call(vector):
    attributes, x = json.loads(str(vector["attrs"])), vector["x"]
    kind, axes = attributes["op_type"], x.ndim - 2
    kernel = np.array(attributes.get("kernel_shape") or vector["w"].shape[2:])
    stride, dilation = (
        np.array(attributes.get(key, [1] * axes)) for key in ("strides", "dilations")
    )
    pads, sizes = (
        np.reshape(attributes.get("pads", [0] * 2 * axes), (2, axes)),
        np.array(x.shape[2:]),
    )
    extents, automatic = (kernel - 1) * dilation + 1, attributes.get("auto_pad", "")
    options = {"stride": stride, "dilation": dilation}
    if automatic.startswith("SAME"):
        outputs = sizes if kind == "ConvTranspose" else -(-sizes // stride)
        total = (
            (outputs - 1) * stride
            + extents
            - (sizes * stride if kind == "ConvTranspose" else sizes)
        )
        pads = np.array([total // 2, total - total // 2])[:: 1 if "UPPER" in automatic else -1]
    if "Pool" in kind:
        options["ceil_mode"] = attributes.get("ceil_mode", 0)
        if kind == "AveragePool":
            options["count_include_pad"] = attributes.get("count_include_pad", 0)
        name = "max_pool" if kind == "MaxPool" else "avg_pool"
        return getattr(ds, f"{name}{axes}d")(x, kernel, padding=pads.T, **options)
    options["groups"] = attributes.get("group", 1)
    if kind == "ConvTranspose":
        options["output_padding"] = attributes.get("output_padding", 0)
        if "output_shape" in attributes:
            options["output_padding"] = attributes["output_shape"] - (sizes - 1) * stride - extents
    name = "conv" if kind == "Conv" else "conv_transpose"
    return getattr(ds, f"{name}{axes}d")(x, vector["w"], vector.get("b"), padding=pads.T, **options)


def test_onnx_vectors(data):
    paths = sorted((data / "conv-vectors").glob("*.npz"))
    assert len(paths) == 56
    for path in paths:
        with np.load(path) as vector:
            actual = onnx_call(vector).to_numpy()
            # This one vector's result was typed in to four decimals.
            atol = 1e-4 if "last_window_starts_on_pad" in path.name else 1e-6
            np.testing.assert_allclose(
                actual, vector["y"], 1e-5, atol, err_msg=path.name, strict=True
            )


@pytest.mark.slow
def test_against_pytorch():
    import torch

    functional, rng = torch.nn.functional, np.random.default_rng(0)
    x = torch.tensor(random_dense(rng, (2, 4, 11, 10), density=0.1))
    w, v = (torch.tensor(rng.random(shape)) for shape in ((4, 2, 3, 2), (4,)))
    for name, arguments in [
        ("conv2d", (w, v, 2, 1, 1, 2)),
        ("conv_transpose2d", (w, v, (2, 3), 1, (1, 0), 2, 2)),
        ("max_pool2d", (3, 2, 1, 1, True)),
        ("max_pool2d", (2,)),
        ("avg_pool2d", (3, 2, 1, True, False)),
        ("avg_pool2d", (4, 3, 2, True, True)),
        ("avg_pool2d", (3, 2, 1, True, True, 5)),
        ("batch_norm", (v, v + 1, v, v)),
        ("unfold", ((3, 2), 2, 1, 3)),
        ("relu", ()),
    ]:
        for dsparse_input, torch_input in ((x, x), (ds.asarray(x) - 1, x - 1)):
            expected = getattr(functional, name)(torch_input, *arguments).numpy()
            np.testing.assert_allclose(
                getattr(ds, name)(dsparse_input, *arguments).to_numpy(), expected, atol=1e-12
            )
    for axes in (1, 2, 3):
        x = torch.tensor(random_dense(rng, (2, 4, 11, 10, 5)[: axes + 2], density=0.1))
        w, steps = torch.tensor(rng.random((4, 2, 3, 2, 2)[: axes + 2])), (2, 1, 1, 2)
        g = torch.tensor(rng.random(getattr(functional, f"conv{axes}d")(x, w, None, *steps).shape))
        for name, arguments in (("input", (x.shape, w, g)), ("weight", (x, w.shape, g))):
            expected = getattr(torch.nn.grad, f"conv{axes}d_{name}")(*arguments, *steps).numpy()
            actual = getattr(ds, f"conv{axes}d_grad_{name}")(*arguments, *steps)
            np.testing.assert_allclose(actual.to_numpy(), expected)


X, W = ds.zeros((1, 4, 8, 8)), np.ones((6, 2, 3, 3))


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: ds.conv1d(X, W), r"3 axes.*\(1, 4, 8, 8\).*\(6, 2, 3, 3\)"),
        (lambda: ds.conv3d(X[None], W), r"5 axes.*\(1, 1, 4, 8, 8\).*\(6, 2, 3, 3\)"),
        (
            lambda: ds.conv2d(X, W, groups=2, mask=X),
            r"mask has shape \(1, 4, 8, 8\).*\(1, 6, 6, 6\)",
        ),
        (lambda: ds.conv2d(X, W, layout="NCL"), "layout"),
        (lambda: ds.conv_transpose2d(X, W), r"channels.*\(1, 4, 8, 8\).*\(6, 2, 3, 3\)"),
        (lambda: ds.conv_transpose2d(X, W[:4], groups=3), "3 groups"),
        (lambda: ds.conv_transpose2d(X, W[:4], output_padding=1), "output_padding"),
        (lambda: ds.conv2d_grad_input(X.shape, W, X, groups=2), r"\(1, 4, 8, 8\).*\(1, 6, 6, 6\)"),
        (lambda: ds.conv2d_grad_weight(X, W.shape, X), "reads 2 channels"),
        (lambda: ds.conv3d_grad_weight(X, W.shape, X), "conv3d_grad_weight needs .* 5 axes"),
        (lambda: ds.unfold(X[0], 2), "unfold needs x with 4 axes"),
        (lambda: ds.max_pool3d(X, 2), r"5 axes.*\(1, 4, 8, 8\)"),
        (lambda: ds.avg_pool2d(X, 9), "larger"),
        (lambda: ds.batch_norm(X, np.ones(3), np.ones(4)), r"running_mean.*\(3,\).*\(1, 4, 8, 8\)"),
        (lambda: ds.convolve(X, np.ones(3)), r"\(1, 4, 8, 8\).*\(3,\)"),
        (lambda: ds.correlate(X, W, "valid"), "span"),
    ],
)
def test_wrong_arguments(job, message):
    with pytest.raises(ValueError, match=message):
        job()
