"""Convolution and im2col of tensors against dense NumPy."""

import itertools

import dask
import numpy as np
import pytest
import reference
from reference import DTYPES, any_tensor, assert_same, assert_tensor, random_dense

import dsparse as ds
from dsparse.nodes.windows import conv
from dsparse_blocks.core.export import dense_view

SPLITS = ["auto", "batch", "space", "filters"]
METHODS = ["auto", "direct", "im2col", "dense"]


def check_random_convolution(rng, dtype, **forced):
    groups, per_group, filters = (int(n) for n in rng.choice([1, 1, 2], 3))
    sizes = tuple(map(int, rng.integers(1, 10, 2)))
    kernel, options = reference.random_window(rng, sizes)
    non_finite = rng.random() < 0.2
    x = random_dense(
        rng, (rng.integers(1, 4), groups * per_group, *sizes), dtype, non_finite=non_finite
    )
    w = random_dense(rng, (groups * filters, per_group, *kernel), dtype, non_finite=non_finite)
    bias = random_dense(rng, (len(w),), dtype, 0.8) if rng.random() < 0.4 else None
    expected = reference.conv2d(x, w, bias, groups=groups, **options)
    layout = rng.choice(["NCHW", "NHWC"])
    if layout == "NHWC":
        x, w, expected = (
            x.transpose(0, 2, 3, 1),
            w.transpose(2, 3, 1, 0),
            expected.transpose(0, 2, 3, 1),
        )
    operands = [None if array is None else any_tensor(rng, array) for array in (x, w, bias)]
    y = ds.conv2d(*operands, groups=groups, layout=layout, **options, **forced)
    assert_tensor(y, expected)
    return y, expected


@pytest.mark.parametrize(("split", "method"), list(itertools.product(SPLITS, METHODS)))
@pytest.mark.slow
def test_random_convolutions(split, method):
    rng = np.random.default_rng([SPLITS.index(split), METHODS.index(method)])
    for dtype in DTYPES * 2:
        y, expected = check_random_convolution(rng, dtype, split=split, method=method)
        (step,) = (step for step in y.explain().steps if step.op == "conv2d")
        assert step.split in (SPLITS[1:] if split == "auto" else [split])
        computed = y.compute()
        assert computed.nnz == np.count_nonzero(expected)
        assert_same(computed.rechunk(-1), expected)


@pytest.mark.parametrize("split", SPLITS)
def test_random_convolutions_in_little_memory(split):
    rng = np.random.default_rng(SPLITS.index(split))
    with dask.config.set({"dsparse.task-memory": "2 kB"}):
        for _ in range(15):
            check_random_convolution(rng, np.float64, split=split)


@pytest.mark.parametrize("split", SPLITS)
def test_random_convolutions_on_a_cluster(client, split):
    rng = np.random.default_rng(SPLITS.index(split))
    for _ in range(6):
        check_random_convolution(rng, np.float64, split=split)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("task_memory", [None, "2 kB"])
def test_random_im2col(layout, task_memory):
    rng = np.random.default_rng(7)
    for dtype in DTYPES * 2:
        sizes = tuple(map(int, rng.integers(1, 10, 2)))
        kernel, options = reference.random_window(rng, sizes)
        x = random_dense(rng, (*rng.integers(1, 4, 2), *sizes), dtype, non_finite=True)
        images = any_tensor(rng, x if layout == "NCHW" else x.transpose(0, 2, 3, 1))
        with dask.config.set({"dsparse.task-memory": task_memory}):
            patches = ds.im2col(images, kernel, layout=layout, **options)
        assert_tensor(patches, reference.im2col(x, kernel, layout=layout, **options))


@pytest.mark.parametrize(("split", "method"), list(itertools.product(SPLITS, METHODS)))
def test_several_images_and_filters_with_sparse_output(split, method):
    rng = np.random.default_rng(0)
    x = np.zeros((3, 2, 60, 70))
    x[tuple(rng.integers(0, size, 12) for size in x.shape)] = rng.integers(1, 9, 12)
    w = rng.integers(1, 9, (5, 2, 3, 3)).astype(float)
    y = ds.conv2d(x, w, padding=1, split=split, method=method).compute()
    assert "dense" not in y.formats
    assert_same(y, reference.conv2d(x, w, padding=((1, 1), (1, 1))))


@pytest.mark.parametrize("chunk", [1, 2, 5])
@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("dilation", [1, 3])
def test_each_tile_reads_exactly_its_halo(monkeypatch, chunk, stride, dilation):
    """Every cell holds a different number, so a tile's values show which cells it covers."""
    x = np.arange(1.0, 13 * 14 + 1).reshape(1, 1, 13, 14)
    w, padding = np.ones((1, 1, 3, 4)), ((2, 0), (1, 3))
    cells_read, convolve = [], conv.convolve

    def recording(tile, *others):
        cells_read.append(sorted(dense_view(tile).ravel()))
        return convolve(tile, *others)

    monkeypatch.setattr(conv, "convolve", recording)
    tiled = ds.asarray(x, chunks=(1, 1, chunk, chunk))
    y = ds.conv2d(tiled, w, None, stride, padding, dilation, split="space")
    assert_same(y, reference.conv2d(x, w, None, (stride,) * 2, padding, (dilation,) * 2))

    def spans(axis):
        cuts = np.cumsum((0, *y.chunks[axis]))
        for outputs in itertools.starmap(np.arange, itertools.pairwise(cuts)):
            read = np.add.outer(outputs * stride, np.arange(w.shape[axis]) * dilation)
            read -= padding[axis - 2][0]
            yield slice(max(read.min(), 0), max(read.max() + 1, 0))

    needed = [sorted(x[0, 0][box].ravel()) for box in itertools.product(spans(2), spans(3))]
    assert len(needed) > 1
    assert sorted(cells_read) == sorted(filter(None, needed))


def test_only_the_halo_travels_between_workers(client):
    x = ds.asarray(np.ones((1, 1, 40, 30)), chunks=(1, 1, 10, 30)).persist()
    y = ds.conv2d(x, np.ones((1, 1, 3, 3)), padding=1, split="space")
    crops = [key for key in y.__dask_graph__() if key[0].startswith("crop")]
    assert [block.shape for block in client.get(y.__dask_graph__(), crops)] == [(1, 1, 30, 1)] * 6


@pytest.mark.parametrize(
    ("padding", "stride", "pads"),
    [
        ("same", 1, ((0, 1), (1, 1))),
        ("same", 2, ((0, 1), (0, 1))),
        ("same", 7, ((0, 0), (0, 0))),
        ("valid", 1, ((0, 0), (0, 0))),
        ((1, 2), 1, ((1, 1), (2, 2))),
        ([1, (0, 3)], 2, ((1, 1), (0, 3))),
    ],
)
def test_forms_of_padding(padding, stride, pads):
    x, w = np.arange(30.0).reshape(1, 1, 5, 6), np.arange(6.0).reshape(1, 1, 2, 3)
    assert_same(
        ds.conv2d(x, w, None, stride, padding), reference.conv2d(x, w, None, (stride,) * 2, pads)
    )


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize(
    ("x", "w"),
    [
        ((0, 2, 4, 4), (3, 2, 2, 2)),
        ((1, 0, 4, 4), (3, 0, 2, 2)),
        ((1, 2, 4, 4), (0, 2, 2, 2)),
        ((1, 2, 0, 4), (3, 2, 2, 2)),
    ],
)
def test_axes_of_length_zero(x, w, split):
    x, w, bias = np.ones(x), np.ones(w), np.arange(float(w[0]))
    expected = reference.conv2d(x, w, bias, padding=((1, 1), (1, 1)))
    assert_same(ds.conv2d(x, w, bias, padding=1, split=split), expected)
    assert ds.im2col(x, 2, padding=1).to_numpy().sum() == 4 * x.size


def test_empty_input_gives_empty_output_with_no_task():
    y = ds.conv2d(ds.zeros((4, 3, 10**7, 10**7)), np.ones((8, 3, 3, 3)))
    assert y.explain().tasks == 0 and y.compute().nnz == 0


def test_layers_chain():
    rng = np.random.default_rng(1)
    x, first, second = (
        random_dense(rng, s, density=0.5) for s in ((2, 2, 12, 12), (3, 2, 3, 3), (2, 3, 2, 2))
    )
    bias = np.array([1.0, 0, -2])
    y = ds.conv2d(ds.conv2d(x, first, bias, split="space"), second, padding=1, split="filters")
    assert_tensor(
        y, reference.conv2d(reference.conv2d(x, first, bias), second, padding=((1, 1),) * 2)
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"stride": 0}, ValueError, "stride=0"),
        ({"stride": (1, 2, 3)}, ValueError, r"stride=\(1, 2, 3\)"),
        ({"stride": 1.5}, TypeError, "stride=1.5"),
        ({"dilation": (1, -1)}, ValueError, r"dilation=\(1, -1\)"),
        (
            {"dilation": 3},
            ValueError,
            r"larger than the padded input.*\(3, 3\).*dilation=3.*\(5, 6\)",
        ),
        ({"padding": -1}, ValueError, "padding=-1"),
        ({"padding": "full"}, ValueError, "padding .* not 'full'"),
        ({"padding": (1, 2, 3, 4)}, ValueError, r"padding=\(1, 2, 3, 4\)"),
        ({"groups": 0}, ValueError, "groups must be at least 1, not 0"),
        ({"groups": 2}, ValueError, r"groups=2.*\(1, 2, 5, 6\).*\(3, 2, 3, 3\)"),
        ({"weight": np.ones((3, 1, 3, 3)), "groups": 2}, ValueError, "groups=2 does not divide"),
        ({"weight": np.ones((3, 2, 3))}, ValueError, r"weight has shape \(3, 2, 3\)"),
        ({"weight": np.ones((3, 2, 6, 1))}, ValueError, r"weight's kernel \(6, 1\)"),
        ({"x": np.ones((5, 6))}, ValueError, r"x has shape \(5, 6\)"),
        ({"bias": np.ones(2)}, ValueError, r"bias has shape \(2,\)"),
        ({"layout": "CHW"}, ValueError, "layout .* not 'CHW'"),
        ({"method": "fft"}, ValueError, "method .* not 'fft'"),
        ({"split": "rows"}, ValueError, "split .* not 'rows'"),
    ],
)
def test_wrong_arguments_raise_at_the_call(options, error, message):
    with pytest.raises(error, match=message):
        ds.conv2d(**{"x": np.ones((1, 2, 5, 6)), "weight": np.ones((3, 2, 3, 3)), **options})
