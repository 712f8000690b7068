"""A DataArray around a tensor, against the same DataArray around NumPy."""

import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dsparse as ds
from dsparse.engine.handover import Handover

_rng = np.random.default_rng(0)
# Equal sizes, so that an index which moved an axis would still fit.
DENSE = _rng.random((6, 6, 6)) * (_rng.random((6, 6, 6)) < 0.3)
DENSE[1, 2, 3] = DENSE[:, 0, 0] = np.nan
WEIGHTS = xr.DataArray(_rng.random(6), dims="x")


def labelled(array):
    coords = {"time": pd.date_range("2020-01-28", periods=6), "y": list("abcdef")}
    coords |= {"x": np.arange(6) * 10, "kind": ("x", list("pqpqrp"))}
    return xr.DataArray(array, dims=("time", "y", "x"), coords=coords, name="v")


def counted(array, reads):
    """A Dask array that notes each chunk that is made."""

    def read(chunk):
        reads.append(chunk.shape)
        return chunk

    return da.from_array(array, chunks=(3, -1, -1)).map_blocks(read, meta=array[:0])


def points(*positions):
    return xr.DataArray(list(positions), dims="point")


def assert_equal(actual, expected):
    assert actual.dtype == expected.dtype
    xr.testing.assert_allclose(actual.as_numpy(), expected, rtol=1e-12)


LAZY = """
a.sum()
a.sum("time", min_count=1)
a.sum(["x", "y"], skipna=False)
a.mean("time")
a.std("x", ddof=1)
a.max("x")
a.median("x")
a.count("x")
a.cumsum("x")
a.where(a > 0.5)
a.where(a.x > 10, drop=True)
xr.where(a > 0.5, a, -1)
a.fillna(0)
a.fillna(WEIGHTS)
a.sel(y="b")
a.sel(x=slice(10, 30), time="2020-02")
a.sel(y=["d", "a"], x=[50, 0])
a.isel(time=2, x=[5, 4, 3, 2, 1, 0])
a.isel(time=[4, 1], y=3, x=a.kind == "p")
a.isel(y=points(1, 2, 2), x=points(0, 3, 5))
a.isel(time=points(1, 2), y=[0, 2, 3], x=points(0, 3))
a.groupby("kind").sum()
a.groupby("time.month").mean()
a.groupby("time.month") - a.groupby("time.month").mean()
a.resample(time="3D").max()
xr.concat([a, a], "time")
xr.concat([labelled(DENSE), a], "member")
xr.concat([a[:, :2], a[:, 1:]], "time", join="outer")
xr.dot(a.fillna(0), WEIGHTS)
xr.dot(WEIGHTS, a.fillna(0), a.fillna(1), dim="x")
a.weighted(WEIGHTS).mean("x")
WEIGHTS * np.exp(a).T
a.stack(z=("y", "x"))
a.shift(x=1).diff("time")
a.to_dataset().mean("x").v
""".strip().splitlines()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of slices that are all NaN
@pytest.mark.parametrize("expression", LAZY)
def test_it_stays_a_lazy_tensor(expression):
    reads = []
    actual = eval(expression, globals(), {"a": labelled(ds.asarray(counted(DENSE, reads)))})
    assert isinstance(actual.data, ds.Tensor) and not reads
    assert_equal(actual, eval(expression, globals(), {"a": labelled(DENSE)}))


@pytest.mark.parametrize(
    "expression",
    [
        "a.where(a > 0.9, drop=True)",
        'a.dropna("x")',
        'a.isel(x=a.argmax("x"))',
        'a.idxmax("x") * 1.0',  # xarray may leave room for NaN in a lazy array only
    ],
)
def test_an_indexer_that_holds_a_tensor_is_computed(expression):
    actual = eval(expression, {"a": labelled(ds.asarray(DENSE))})
    assert_equal(actual, eval(expression, {"a": labelled(DENSE)}))


def test_it_stays_sparse():
    n, values = 10**9, [1.0, np.nan, 4.0, 8.0]
    tensor = ds.from_coo([[0, 1, 2, 2], [5, 5, 5, n - 1], [7, 7, 7, 0]], values, (3, n, n))
    a = xr.DataArray(tensor, dims=("time", "y", "x"), coords={"time": [10, 20, 30]})
    a = a.assign_coords(kind=("time", list("pqp")))
    for result, fill, expected in [
        (a.sum("time"), 0, [5, 8]),
        (a.mean("time"), 0, [2.5, 8 / 3]),
        (a.where(a > 2), np.nan, [4, 8]),
        (a.fillna(3), 0, [1, 3, 4, 8]),
        (a.sel(time=[30, 10]), 0, [4, 8, 1]),
        (a.groupby("kind").sum(), 0, [5, 8]),
        (a.groupby("kind").mean().isel(kind=0), 0, [2.5, 4]),
        (xr.concat([a[:1], a[2:]], "time"), 0, [1, 4, 8]),
        (xr.dot(a.fillna(0), xr.DataArray([1, 2, 3], dims="time")), 0, [13, 24]),
        (xr.dot(a.fillna(0), a.fillna(0), dim=["y", "x"]), 0, [1, 80]),
    ]:
        held = result.compute().data
        assert held.nbytes < 1000 and held.to_coo(fill_value=fill)[1].tolist() == expected


def test_no_step_is_planned_on_the_way(monkeypatch):
    plans, plan = [], Handover._renewed
    monkeypatch.setattr(Handover, "_renewed", lambda self: plans.append(self) or plan(self))
    result = labelled(ds.asarray(DENSE)).fillna(0).groupby("kind").sum().isel(y=[1, 0])
    assert not plans
    (held,) = dask.compute(result)
    assert plans and held.data.nnz == np.count_nonzero(result.values)


def test_netcdf(anywhere, tmp_path):
    a = labelled(ds.asarray(DENSE, chunks=(4, 3, -1))) + 1
    dataset = xr.Dataset({"v": a, "is_large": a > 1.5, "plain": labelled(DENSE).chunk(time=2)})
    dataset.to_netcdf(tmp_path / "a.nc")
    saved = xr.load_dataset(tmp_path / "a.nc")
    for name, dense in {"v": DENSE + 1, "is_large": DENSE > 0.5, "plain": DENSE}.items():
        np.testing.assert_array_equal(saved[name], dense, strict=True)
    assert isinstance(dataset.v.data, ds.Tensor)


def test_packed_netcdf(tmp_path):
    packing = {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -99, "zlib": True}
    for name, array in (("ours", ds.asarray(DENSE)), ("numpy", DENSE)):
        labelled(array).to_netcdf(tmp_path / name, encoding={"v": packing})
    xr.testing.assert_identical(*(xr.load_dataarray(tmp_path / x) for x in ("ours", "numpy")))


def test_zarr_is_written_in_whole_chunks(tmp_path):
    with dask.config.set({"array.chunk-size": "64B"}):
        labelled(ds.asarray(DENSE, chunks=(3, -1, -1))).to_zarr(tmp_path / "a", zarr_format=2)
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "a").v, DENSE)
    with pytest.raises(ds.TooLargeError, match=r"chunk\(\)"):
        xr.DataArray(ds.eye(10**6), name="v").to_zarr(tmp_path / "b", zarr_format=2)


@pytest.mark.slow
def test_the_first_call_of_a_process_is_right():
    program = """
import dsparse as ds, numpy as np, xarray as xr
dense = np.arange(8).reshape(2, 2, 2)
picked = xr.DataArray(ds.asarray(dense))[0, :, [1, 0]]
assert picked.values.tolist() == [[1, 0], [3, 2]]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_asarray_keeps_a_data_array_lazy():
    reads = []
    a = labelled(counted(DENSE, reads))
    tensors = [ds.asarray(a), ds.asarray(a.variable), ds.zeros(6) + a, ds.transpose(a).T]
    assert not reads
    for tensor in tensors:
        np.testing.assert_array_equal(tensor.to_numpy(), DENSE)
    assert ds.asarray(xr.DataArray(ds.eye(10**9, 10**9, 10**9 - 2))).compute().nnz == 2
