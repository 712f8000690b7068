"""Reductions that leave NaN out, against NumPy."""

import numpy as np
import pytest
from filled import any_axes, any_filled, assert_close
from reference import assert_same

import dsparse as ds

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("name", "sum prod mean var std min max".split())
def test_against_numpy(name):
    rng, function = np.random.default_rng(len(name) + ord(name[1])), getattr(np, f"nan{name}")
    for dtype in [float] * 40 + ["i8"] * 3:
        tensor, dense = any_filled(rng, dtype=dtype, non_finite=True)
        options = {"axis": any_axes(rng, dense.ndim), "keepdims": bool(rng.integers(2))}
        if name in ("var", "std"):
            options["ddof"] = int(rng.integers(3))
        assert_close(function(tensor, **options), function(dense, **options))


@pytest.mark.parametrize("name", ["nanargmin", "nanargmax"])
def test_positions(name):
    rng, function, refused = np.random.default_rng(0), getattr(np, name), 0
    for _ in range(40):
        tensor, dense = any_filled(rng, non_finite=True)
        axis = None if rng.random() < 0.2 else int(rng.integers(dense.ndim))
        if np.isnan(dense).all(axis).any():
            with pytest.raises(ValueError, match="all NaN"):
                function(tensor, axis).compute()
            refused += 1
        else:
            assert_same(function(tensor, axis), np.asarray(function(dense, axis)))
    assert 0 < refused < 30


@pytest.mark.parametrize("dtype", ["f4", "c16"])
@pytest.mark.parametrize("name", "sum mean var std max".split())
def test_other_dtypes(name, dtype):
    dense = np.array([[1, np.nan, 0, 0, 0, 0], [0] * 6, [np.nan] * 6, [-2, 5, 0, 0, 0, 0]], dtype)
    dense *= 1 + 2j if dtype == "c16" else 1
    function = getattr(np, f"nan{name}")
    assert_close(function(ds.asarray(dense, chunks=3), 1), function(dense, 1))


def test_equal_numbers_are_their_own_mean():
    dense = np.where(np.arange(300) % 7, 0.1, np.nan)
    for chunks in (-1, 13):
        tensor = ds.asarray(dense, chunks=chunks)
        assert (ds.nanmean(tensor).item(), ds.nanstd(tensor).item()) == (0.1, 0)


def test_a_fill_of_nan_costs_nothing(anywhere):
    n = 10**12
    x = ds.from_coo([[4, 4, n - 1], [1, n - 2, 1]], [1.0, 5, 9], (n, n), chunks=n // 2)
    ratings = ds.where(x != 0, x, np.nan)
    expected = {"sum": [6, 0, 9], "mean": [3, np.nan, 9], "var": [4, np.nan, 0]}
    for name, values in (expected | {"max": [5, np.nan, 9], "prod": [5, 1, 9]}).items():
        result = getattr(ds, f"nan{name}")(ratings, axis=1).compute()
        assert_same(result[[4, 5, -1]], np.array(values, float))
    assert ds.nanmean(ratings).item() == 5
    assert ds.nanargmax(ratings[4]).item() == n - 2
