"""Reductions against NumPy, where rounding or the unstored cells make them hard."""

import numpy as np
import pytest
from chains import some_axes, with_fill
from reference import any_tensor, assert_same, random_dense

import dsparse as ds

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_close(tensor, expected, rtol=1e-5):
    np.testing.assert_allclose(tensor.to_numpy(), np.asarray(expected), rtol, 1e-6, strict=True)


@pytest.mark.parametrize("name", "sum prod mean var std min max argmin argmax any all".split())
def test_over_any_axes_with_any_fill(name):
    rng = np.random.default_rng(len(name) + ord(name[-1]))
    for _ in range(40):
        shape = tuple(map(int, rng.choice([0, 1, 3, 3, 7, 7, 7, 16], rng.integers(0, 4))))
        dtypes = ["?", "i1", "u8", "f8"] + ["f4", "c16"] * (name != "prod")
        dense, tensor = with_fill(rng, shape, rng.choice(dtypes))
        if dense.dtype.kind == "c" or name == "prod":  # NaNs here depend on the order of operations
            dense, tensor = (np.nan_to_num(array, posinf=2, neginf=-2) for array in (dense, tensor))
        if dense.dtype.kind == "f" and name == "prod":
            dense, tensor = np.sign(dense) * 1.01, np.sign(tensor) * 1.01
        options = {"axis": some_axes(rng, dense), "keepdims": rng.random() < 0.5}
        if name.startswith("arg"):
            options["axis"] = (options["axis"] or [None])[0]
        if name in ("var", "std"):
            options["ddof"] = int(rng.integers(0, 3))
        try:
            expected = getattr(dense, name)(**options)
        except ValueError:
            with pytest.raises(ValueError, match="empty"):
                getattr(tensor, name)(**options)
            continue
        check = assert_close if expected.dtype.kind in "fc" else assert_same
        check(getattr(np, name)(tensor, **options), np.asarray(expected))


def test_float32_statistics_are_stable():
    rng = np.random.default_rng(0)
    dense = (rng.random((200_000, 3)) + 10_000).astype("f4")
    dense[:, 2] *= rng.random(200_000) < 0.1
    for tensor in (ds.asarray(dense, chunks=(30_000, 1)), ds.asarray(dense - 10_000) + 10_000):
        for name in ("sum", "mean", "var", "std"):
            exact = getattr(dense.astype(float), name)(axis=0)
            assert_close(getattr(tensor, name)(axis=0), exact.astype("f4"), 2e-7)


def test_a_covered_fill_leaves_no_trace():
    line = np.array([1e30, 1, 2, np.nan, 4, 5, 6, 7, 8, 9])
    covered = ds.from_coo([[1, 1], [0, 3]], True, (20, 10))
    for fill in (line, np.nan_to_num(line)):
        assert ds.where(covered, 0.5, fill).sum(axis=1)[1].compute() == 43


def test_products_that_overflow_before_a_zero():
    line = np.zeros(5000)
    line[1::3] = 1e200
    assert ds.prod(line).compute() == 0
    line[7] = np.inf
    assert np.isnan(ds.prod(line).compute())


def test_dtype_is_that_of_the_terms_too():
    dense = np.array([[100.7, 100.7], [0, -3.2]])
    for dtype in ("i1", "f4", "?"):
        assert_same(ds.sum(dense, 1, dtype), dense.sum(1, dtype))
    assert ds.mean(np.full(4, 2**62)).compute() == 2.0**62


def test_norms():
    rng = np.random.default_rng(0)
    for dtype in ("i2", "f4", "c16"):
        dense = random_dense(rng, (4, 5, 6), dtype, 0.3)
        tensor = any_tensor(rng, dense)
        cases = [(None, None), *((ord, -2) for ord in (None, 0, 1, 3, -1, np.inf, -np.inf))]
        cases += [(ord, (2, 0)) for ord in (None, "fro", 1, -1, np.inf, -np.inf)]
        for keepdims, (ord, axis) in enumerate(cases):
            arguments = (ord, axis, bool(keepdims % 2))
            assert_close(np.linalg.norm(tensor, *arguments), np.linalg.norm(dense, *arguments))
    assert ds.linalg.norm(np.array([3e30, 4e30], "f4")).compute() == pytest.approx(5e30)


@pytest.mark.parametrize("dtype", ["?", "i1", "f4"])
def test_group_sum(dtype):
    rng = np.random.default_rng(0)
    for axis in (0, 1, -1):
        dense, tensor = with_fill(rng, (7, 7, 7), dtype)
        labels = rng.choice([0, 1, 3], 7)
        groups = [dense.compress(labels == g, axis).sum(axis) for g in range(5)]
        assert_same(ds.group_sum(tensor, labels, axis, groups=5), np.stack(groups, axis))
    assert_same(ds.group_sum([1, 2, 4], [2, 0, 2]), np.array([2, 0, 5]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.sum(axis=2), np.exceptions.AxisError, "axis 2"),
        (lambda t: t.sum(axis=(0, -2)), ValueError, "twice"),
        (lambda t: t.argmax(axis=(0, 1)), TypeError, "axis"),
        (lambda t: ds.zeros((2**40, 2**40)).argmax(), ValueError, "int64"),
        (lambda t: ds.linalg.norm(t, 2), TypeError, "singular"),
        (lambda t: ds.normalize(t, 1, "l2"), ValueError, "ord='l2'"),
        (lambda t: ds.group_sum(t, [0, 1]), ValueError, r"\(2,\).*3"),
        (lambda t: ds.group_sum(t, [0, -1, 1]), ValueError, "labels holds -1"),
        (lambda t: ds.group_sum(t, [0.5, 1.0, 0.5]), TypeError, "pandas.Categorical"),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(ds.eye(3))


@pytest.mark.parametrize("name", "sum var min max argmax".split())
@pytest.mark.parametrize("axis", [0, 2, (0, 1), (1, 2), None])
def test_sites_whose_channels_hold_the_fill(name, axis):
    rng = np.random.default_rng(0)
    sites = np.unravel_index(rng.choice(600, 40, replace=False), (20, 30))
    features, dense = rng.integers(-2, 3, (40, 4)).astype(float), np.zeros((20, 30, 4))
    dense[sites] = features
    axis = axis[0] if name == "argmax" and isinstance(axis, tuple) else axis
    for bias in (0, np.arange(4.0)):
        x = (ds.from_sites(sites, features, dense.shape) + bias).compute()
        assert x.formats == {"rowsparse": 1}
        assert_close(getattr(x, name)(axis), getattr(dense + bias, name)(axis))


def test_normalize_rounds_once_and_keeps_zeros():
    dense = np.array([[3e38, 3e38, 0], [np.nan, 0, 1], [0, 0, 0], [1e-45, 0, 3e-45]], "f4")
    expected = np.array([[0.5, 0.5, 0], [np.nan, 0, np.nan], [0, 0, 0], [1 / 3, 0, 2 / 3]], "f4")
    assert_same(ds.normalize(dense, axis=1, ord=1), expected)
    assert_same(ds.normalize([[0, 2.0], [1, 4]], ord=-np.inf), np.array([[0, 0], [1, 4.0]]))


CONSTANTS = {
    "f8": [7.3, -0.1, 1e308, 5e-324],
    "f4": [7.3, 1e38],
    "c16": [7.3 - 0.1j],
    "c8": [0.1 + 7.3j],
    "i8": [7, 2**62 + 12345],
}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", CONSTANTS)
def test_a_constant_group_has_its_value_as_mean_and_no_variance(dtype):
    rng = np.random.default_rng(len(dtype))
    for _ in range(30):
        value = np.array(rng.choice(CONSTANTS[dtype]), dtype)
        dense = random_dense(rng, (int(rng.choice([3, 97, 1000])), 2, 9), dtype, 0.1)
        dense[..., 4] = value
        fill = rng.choice(["none", "the value", "by column"])
        if fill == "none":
            tensor = any_tensor(rng, dense)
        else:
            line = value * (np.arange(9) % 4 == 0) if fill == "by column" else value
            dense = np.where(dense == 0, line, dense)
            tensor = any_tensor(rng, dense - line) + line
        axis = [0, (0, 1)][rng.integers(2)]
        means = tensor.mean(axis).to_numpy()
        assert (means[..., 4] == value.astype(means.dtype)).all()
        assert not tensor.var(axis).to_numpy()[..., 4].any()
        assert tensor[..., 4].std().to_numpy() == 0
        assert tensor[..., 4].mean().to_numpy() == value.astype(means.dtype)


@pytest.mark.parametrize("rows", [1000, 333, 7])
def test_the_z_score_of_a_constant_column_is_nan_under_any_chunks(rows):
    dense = np.zeros((1000, 40))
    dense[:, :3], dense[500, 1], dense[999, 2] = 7.3, 0, 7.4
    x = ds.asarray(dense, chunks=(rows, -1))
    z = ((x - x.mean(0)) / x.std(0)).to_numpy()
    assert np.isnan(z[:, 0]).all()
    np.testing.assert_allclose(z[:, 1:3], ((dense - dense.mean(0)) / dense.std(0))[:, 1:3], 1e-6)


def test_one_other_value_among_very_many_equal_ones_moves_the_mean():
    x = ds.from_coo([[5], [7]], 1e30, shape=(10**10, 10**10), chunks=4 * 10**9)
    assert_close((x + 7.3).mean(), 1e10 + 7.3, 1e-12)
    assert (x * 0 + 7.3).mean().to_numpy() == 7.3


@pytest.mark.parametrize("chunks", [-1, (7, 33)])
@pytest.mark.parametrize("dtype", ["f4", "f8", "c16", "i8"])
def test_the_mean_along_a_fill_that_varies(chunks, dtype):
    dense, line = random_dense(np.random.default_rng(0), (50, 3, 100), dtype, 0.05), np.arange(100)
    tensor = ds.asarray(dense, chunks=chunks if chunks == -1 else (7, 2, 33)) + line
    for axis in (2, (1, 2), None):
        assert_close(tensor.mean(axis), (dense + line).mean(axis), 1e-12)


@pytest.mark.parametrize("chunks", [-1, (7, 33)])
def test_entries_can_make_a_row_constant_against_a_fill_that_varies_along_it(chunks):
    line, dense = np.full(100, 7.3), np.zeros((50, 100))
    line[[3, 60]], dense[8, [3, 60]], dense[9, 3] = 0, 7.3, 7.3
    for rows in (slice(None), slice(9, None)):
        means = (ds.asarray(dense[rows], chunks=chunks) + line).mean(1)
        assert_close(means, (dense[rows] + line).mean(1), 1e-12)
    assert (ds.asarray(dense, chunks=chunks) + line).mean(1).to_numpy()[8] == 7.3


@pytest.mark.parametrize("name", "sum mean var max argmax any".split())
@pytest.mark.parametrize("line", [np.s_[1, 2, ::9], np.s_[1, ::9, 2], np.s_[::9, 1, 2]])
def test_entries_that_all_lie_in_one_line(name, line):
    dense = np.zeros((20, 20, 20))
    dense[line] = 1, 2, 4
    axes = [0, 1, 2] + [(0, 1), (0, 2), (1, 2)] * (name != "argmax")
    for fill in (0, 1, np.arange(20)):
        tensor = (ds.asarray(dense) + fill).compute()
        for axis in axes:
            assert_close(getattr(tensor, name)(axis), getattr(dense + fill, name)(axis))
