"""Each rule for repeated coordinates, through every call that takes one."""

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dsparse as ds

SHAPE = (6, 7)
MERGES = {"sum": np.sum, "min": np.min, "max": np.max, "mean": np.mean}


@pytest.fixture(params=["numpy", "dask", "arrow", "parquet", "csv", "tns"])
def build(request, tmp_path):
    def build(rows, columns, values, **options):
        table, way = pa.table({"i0": rows, "i1": columns, "value": values}), request.param
        if way in ("numpy", "dask"):
            values = da.from_array(values, 17) if way == "dask" else values
            return ds.from_coo((rows, columns), values, SHAPE, **options)
        if way == "arrow":
            return ds.from_arrow(table, SHAPE, **options)
        path = tmp_path / f"entries.{way}"
        if way == "parquet":
            pq.write_table(table, path, row_group_size=17)
        else:
            gap, base = (",", 0) if way == "csv" else (" ", 1)
            lines = zip(rows + base, columns + base, values, strict=True)
            path.write_text("".join(gap.join(map(str, line)) + "\n" for line in lines))
            options["index_base"] = base
        return ds.read(path, shape=SHAPE, **options)

    return build


def entries():
    """With zeros among the values, which take part as any other does."""
    rng = np.random.default_rng(0)
    return rng.integers(0, 5, 90), rng.integers(0, 7, 90), rng.integers(-2, 5, 90)


@pytest.mark.parametrize("duplicates", MERGES)
@pytest.mark.parametrize("dtype", [None, "f4"])
def test_repeated_values_merge(build, duplicates, dtype, pieces):
    rows, columns, values = entries()
    expected = np.zeros(SHAPE, dtype or ("f8" if duplicates == "mean" else "i8"))
    for row, column in zip(rows, columns, strict=True):
        expected[row, column] = MERGES[duplicates](values[(rows == row) & (columns == column)])
    t = build(rows, columns, values, duplicates=duplicates, dtype=dtype)
    assert t.dtype == expected.dtype and t.compute().nnz == np.count_nonzero(expected)
    np.testing.assert_array_equal(t.to_numpy(), expected, strict=True)


def test_a_mean_is_not_rounded_to_an_integer(build):
    with pytest.raises(TypeError, match="'mean' needs a floating-point dtype, not dtype=int32"):
        build(*entries(), duplicates="mean", dtype="i4")


@pytest.mark.parametrize(
    ("values", "mean"),
    [
        ([0.1] * 3, 0.1),
        (np.array([3e38, 2e38], "f4"), np.float32(2.5e38)),
        (np.array([127, 126], "i1"), 126.5),
        ([True, False], 0.5),
        ([1j, 2], 1 + 0.5j),
        ([np.inf, 1], np.inf),
    ],
)
def test_means_at_the_limits_of_a_dtype(values, mean):
    assert ds.from_coo([[0] * len(values)], values, 1, duplicates="mean").item() == mean


def test_a_minimum_needs_an_order():
    assert np.isnan(ds.from_coo([[0, 0]], [1, np.nan], 1, duplicates="min").item())
    with pytest.raises(TypeError, match="'min' needs values that have an order"):
        ds.from_coo([[0]], 1j, 1, duplicates="min")
