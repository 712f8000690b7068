"""Sorts, searches, distinct values, order statistics and running totals, against NumPy."""

import dask
import numpy as np
import pytest
from filled import any_axes, any_filled, assert_close
from reference import assert_same, assert_tensor

import dsparse as ds

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
N = 10**9


def cases(count, dtypes=(float, float, "i8")):
    rng = np.random.default_rng(count)
    for number in range(count):
        yield rng, *any_filled(rng, dtype=dtypes[number % len(dtypes)])


def any_axis(rng, dense):
    return None if rng.random() < 0.15 else int(rng.integers(-dense.ndim, dense.ndim))


def test_sort_and_argsort():
    for rng, tensor, dense in cases(90, (float, float, "i8", bool, complex)):
        axis = any_axis(rng, dense)
        assert_same(np.sort(tensor, axis), np.sort(dense, axis))
        assert_tensor(np.sort(tensor, axis), np.sort(dense, axis))
        assert_tensor(np.argsort(tensor, axis), np.argsort(dense, axis, kind="stable"))


def test_descending_sorts_are_stable_and_keep_nan_last():
    for rng, tensor, dense in cases(30):
        axis = int(rng.integers(dense.ndim))
        order = np.argsort(-dense.astype(float), axis, kind="stable")
        assert_same(ds.argsort(tensor, axis, descending=True), order)
        assert_same(ds.sort(tensor, axis, descending=True), np.take_along_axis(dense, order, axis))
    extremes = np.array([0, -(2**63), 2**63 - 1])
    assert_same(ds.sort(extremes, descending=True), extremes[[2, 0, 1]])


@pytest.mark.parametrize("prefix", ["", "nan"])
def test_medians_and_quantiles(prefix):
    for rng, tensor, dense in cases(100):
        options = {"axis": any_axes(rng, dense.ndim), "keepdims": bool(rng.integers(2))}
        median = getattr(np, f"{prefix}median")
        assert_same(median(tensor, **options), np.asarray(median(dense, **options)))
        name, whole = [("quantile", 1), ("percentile", 100)][rng.integers(2)]
        q = [0.3 * whole, whole, np.array([0, 0.5, 0.77]) * whole][rng.integers(3)]
        options["method"] = str(rng.choice(["linear", "lower", "higher", "midpoint", "nearest"]))
        quantile = getattr(np, prefix + name)
        assert_close(quantile(tensor, q, **options), quantile(dense, q, **options))


@pytest.mark.parametrize("dtype", ["f4", "i1", "u8"])
def test_the_dtypes_of_order_statistics(dtype):
    dense = np.array([[0, 3, 0, 9], [1, 0, 0, 0]], dtype)
    for q in (0.7, np.float32(0.7), np.float64(0.7), [0.2, 0.9], [[0.5], [1]]):
        for method in ("linear", "nearest"):
            expected = np.asarray(np.quantile(dense, q, 1, method=method))
            actual = ds.quantile(dense, q, 1, method=method)
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            np.testing.assert_allclose(actual.to_numpy(), expected, 1e-6)
    assert_same(ds.median(dense, ()), np.median(dense, ()))


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "nancumsum", "nancumprod"])
def test_running_totals(name):
    for rng, tensor, dense in cases(50, (float, float, "i8", bool)):
        axis, function = any_axis(rng, dense), getattr(np, name)
        assert_same(function(tensor, axis), function(dense, axis))
        assert_tensor(function(tensor, axis), function(dense, axis))


def test_running_totals_round_as_numpy_does_in_any_chunks():
    dense = np.random.default_rng(0).random((3, 400)).astype("f4").round(1) ** 9
    for chunks in (-1, (2, 37)):
        tensor = ds.asarray(dense, chunks=chunks)
        assert_same(np.add.accumulate(tensor, axis=1), dense.cumsum(1))
        assert_same(tensor.cumsum(0, float), dense.cumsum(0, float))
        for name in ("cumulative_sum", "cumulative_prod"):
            function, options = getattr(np, name), {"axis": 0, "include_initial": True}
            assert_same(function(tensor, **options), function(dense, **options))


def test_a_dense_running_sum_is_cut_to_fit():
    steps = ds.from_coo([[3, 500_000]], [1.0, 2.0], 10**6)
    with dask.config.set({"dsparse.task-memory": "4 MB"}):
        total = steps.cumsum()
        assert max(total.chunks[0]) * 8 < 4e6
        assert_same(total, steps.to_numpy().cumsum())


def test_distinct_values():
    for rng, tensor, dense in cases(70, (float, float, "i8", bool)):
        equal_nan = bool(rng.integers(2))
        actual, expected = (
            np.unique(x, True, True, True, equal_nan=equal_nan) for x in (tensor, dense)
        )
        for field, reference in zip(actual, expected, strict=True):
            assert_same(field, reference)
        assert_same(np.unique_values(tensor), np.unique(dense, equal_nan=False))


@pytest.mark.parametrize("dense", [[[np.nan, 2], [0, np.nan]], np.nan, 3, np.zeros((0, 2))])
@pytest.mark.parametrize("name", ["unique_all", "unique_counts", "unique_inverse"])
def test_distinct_values_have_the_standards_fields(name, dense):
    actual, expected = getattr(np, name)(ds.asarray(dense)), getattr(np, name)(dense)
    assert actual._fields == expected._fields
    for field, reference in zip(actual, expected, strict=True):
        assert_same(field, np.asarray(reference))


def test_searches():
    for rng, tensor, dense in cases(40):
        table, listed = any_filled(rng, (6,))
        invert, side = bool(rng.integers(2)), str(rng.choice(["left", "right"]))
        assert_tensor(np.isin(tensor, table, invert=invert), np.isin(dense, listed, invert=invert))
        expected = np.searchsorted(np.sort(listed), dense, side)
        assert_same(np.searchsorted(np.sort(table), tensor, side), expected)
        assert_same(table.searchsorted(tensor, side, np.argsort(listed)), expected)
    assert_same(ds.isin([0, 1], []), np.zeros(2, bool))
    assert_same(ds.isin([0, 1], {1, 2}), np.array([False, True]))


def test_the_fill_is_counted_and_never_stored(anywhere):
    rows, columns = [0, 0, 0, N // 2, N - 1], [5, 70, N - 1, 3, 3]
    x = ds.from_coo([rows, columns], [4.0, -2, 1, 7, 7], (N, N), chunks=N // 2)
    ascending = ds.sort(x + 1, axis=1).compute()
    assert ascending.nbytes < 1000
    assert ascending[0, [0, 1, -3, -2, -1]].to_numpy().tolist() == [-1, 1, 1, 2, 5]
    assert ds.quantile(x + 1, [0, 0.5, 1]).to_numpy().tolist() == [-1, 1, 8]
    assert ds.quantile(x, 1, axis=0).to_coo()[1].tolist() == [7, 4, 1]
    medians = ds.nanmedian(ds.where(x != 0, x, np.nan), axis=1)
    assert_same(medians[[0, 1, -1]], np.array([1, np.nan, 7]))
    assert ds.nanmedian(ds.where(x != 0, x, np.nan)).item() == 4
    values, indices, inverse, counts = ds.unique_all(x + 1)
    assert values.to_numpy().tolist() == [-1, 1, 2, 5, 8]
    assert counts.to_numpy().tolist() == [1, N * N - 5, 1, 1, 2]
    assert indices.to_numpy().tolist() == [70, 0, N - 1, 5, N // 2 * N + 3]
    assert (inverse != 1).sum().item() == 5
    assert ds.isin([-2, 0, 3], x).to_numpy().tolist() == [True, True, False]
    assert ds.searchsorted(ds.sort(x[0]), [0, 1, 9]).to_numpy().tolist() == [1, N - 2, N]


def test_a_fill_that_varies_is_counted_too(anywhere):
    x = ds.from_coo([[0, 0, 9], [0, 1, 2]], [9.0, 9, -9], (10**12, 5), chunks=(10**12 // 2, 3))
    shifted = x + np.arange(5.0)
    assert ds.median(shifted, axis=1)[[0, 1, 9]].to_numpy().tolist() == [4, 2, 1]
    assert ds.median(shifted, axis=0).to_numpy().tolist() == [0, 1, 2, 3, 4]
    assert ds.quantile(shifted, [0, 0.5, 1]).to_numpy().tolist() == [-7, 2, 10]
    assert ds.argsort(shifted)[[0, 1]].to_numpy().tolist() == [[2, 3, 4, 0, 1], [0, 1, 2, 3, 4]]
    assert shifted.cumsum(1)[[0, 1, 9], -1].to_numpy().tolist() == [28, 10, 1]


def test_a_running_sum_costs_its_non_zeros(anywhere):
    starts = np.array([5, 10**15 // 2 - 3])
    steps = ds.from_coo([[*starts, *starts + 7]], [1, 2, -1, -2], 10**15, chunks=10**15 // 4)
    (places,), values = steps.cumsum().to_coo()
    assert_same(places, np.add.outer(starts, np.arange(7)).ravel())
    assert_same(values, np.repeat([1, 2], 7))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.cumsum().compute(),
        lambda x: (x + 1).cumsum().compute(),
        lambda x: x.argsort().compute(),
        lambda x: ds.unique_values(x * np.nan),
        lambda x: ds.arange(x.size),
        lambda x: ds.linspace(0, 1, x.size),
        lambda x: x.at[::2].set(0),
        lambda x: ds.repeat([1, 2], [x.size, 1]),
    ],
)
def test_what_is_dense_by_nature_is_counted_first(call):
    with pytest.raises(ds.TooLargeError, match="needs at least"):
        call(ds.from_coo([[3]], 1.0, 10**15))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: ds.sort(t, 2), np.exceptions.AxisError, "axis 2"),
        (lambda t: ds.sort(t, kind="best"), ValueError, "kind"),
        (lambda t: ds.quantile(t, 1.5), ValueError, "from 0 to 1,"),
        (lambda t: ds.percentile(t, np.nan), ValueError, "from 0 to 100"),
        (lambda t: ds.quantile(t, 0.5, method="hazen"), ValueError, "'linear'"),
        (lambda t: ds.quantile(t * 1j, 0.5), TypeError, "order"),
        (lambda t: ds.median(ds.zeros((2**40, 2**40))), ValueError, "give axis="),
        (lambda t: ds.unique_counts(ds.zeros((2**40, 2**40))), ValueError, "int64"),
        (lambda t: ds.cumulative_sum(t), ValueError, "axis must be given"),
        (lambda t: ds.searchsorted(t, 1), ValueError, "vector"),
        (lambda t: ds.searchsorted(t[0], 1, sorter=[0]), ValueError, "sorter"),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(ds.eye(3))


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), ()])
@pytest.mark.parametrize("name", ["argsort", "cumsum", "cumprod"])
def test_no_cells_and_no_axes(name, shape):
    function, dense = getattr(np, name), np.full(shape, 2.0)
    assert_same(function(ds.asarray(dense), axis=-1), function(dense, axis=-1))
    if shape:
        assert_same(ds.sort(dense), dense)
        assert_same(ds.median(dense, -1), np.asarray(np.median(dense, -1)))
