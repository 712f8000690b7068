"""Public matrices, images and convolution vectors."""

import json

import numpy as np
import pytest
import reference
import scipy.io
from reference import assert_same

import dsparse as ds

MATRICES = """pkustk02 bodyy6 PGPgiantcompo bayer10 rajat01 adder_dcop_05 Groebner_id2003_aug
    lp_e226 young1c usroads wave""".split()
METHODS = ["auto", "direct", "im2col", "dense"]


def check_times_transpose(path):
    matrix = scipy.io.mmread(path, spmatrix=False).tocsr()
    a = ds.read(path)
    product = (a @ a.T).to_scipy()
    assert product.dtype == matrix.dtype
    error = abs(product - matrix @ matrix.T)
    if matrix.dtype.kind == "i":
        assert error.nnz == 0
    else:  # each sum's error is bounded by the magnitudes of its terms
        assert (error - 1e-14 * (abs(matrix) @ abs(matrix).T)).max() <= 0


def test_every_matrix_is_listed(data):
    assert {path.name for path in data.glob("matrices/*.mtx*")} == {f"{n}.mtx.gz" for n in MATRICES}


@pytest.mark.parametrize("name", MATRICES)
def test_matrix_times_its_transpose(data, name):
    check_times_transpose(data / "matrices" / f"{name}.mtx.gz")


def test_matrix_times_its_transpose_on_a_cluster(data, client):
    check_times_transpose(data / "matrices" / "pkustk02.mtx.gz")


@pytest.mark.parametrize("method", METHODS)
def test_onnx_vectors(data, method, anywhere):
    cases = [dict(np.load(path)) for path in sorted(data.glob("conv-vectors/*conv*.npz"))]
    cases = [case for case in cases if json.loads(str(case["attrs"]))["op_type"] == "Conv"]
    assert len(cases) == 6
    for case in cases:
        attributes = json.loads(str(case["attrs"]))
        stride, pads = attributes.get("strides", (1, 1)), attributes.get("pads", [0] * 4)
        padding = list(zip(pads[:2], pads[2:], strict=True))
        if "auto_pad" in attributes:  # the padding is even here, so lower and upper agree
            padding = "same"
        y = ds.conv2d(case["x"], case["w"], case.get("b"), stride, padding, method=method)
        assert_same(y, case["y"])


@pytest.mark.parametrize("method", METHODS)
def test_event_recording(data, method, anywhere):
    events = np.load(data / "images" / "dvs_320x240_events.npz")
    frames = (events["t"] - events["t"].min()) // 150_000
    coords = (frames, events["p"].astype(int), events["y"], events["x"])
    dense = np.zeros((4, 2, *events["shape"]), np.float32)
    np.add.at(dense, coords, 1)
    w = np.random.default_rng(0).integers(-3, 4, (8, 2, 3, 3)).astype(np.float32)
    x = ds.from_coo(coords, np.float32(1), dense.shape)
    y = ds.conv2d(x, w, padding=1, method=method, split="space")
    assert_same(y, reference.conv2d(dense, w, padding=((1, 1), (1, 1))))


@pytest.mark.parametrize("method", METHODS)
def test_mnist(data, method, anywhere):
    path = data / "images" / "mnist_32x32_1200.mtx.gz"
    (image, pixel), values = ds.read(path).to_coo()
    x = ds.from_coo((image, 0 * image, *divmod(pixel, 32)), values, (1200, 1, 32, 32))
    dense = scipy.io.mmread(path, spmatrix=False).toarray().reshape(x.shape)
    w, bias = np.random.default_rng(0).integers(-3, 4, (3, 1, 5, 5)) * 1.0, np.array([0.5, 0, -1])
    y = ds.conv2d(x, w, bias, stride=2, method=method)
    assert_same(y, reference.conv2d(dense, w, bias, stride=(2, 2)))
