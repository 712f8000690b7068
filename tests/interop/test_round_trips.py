"""Tensors to other libraries and back."""

import decimal
import os
import subprocess
import sys

import dask.array as da
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import sparse
from reference import DTYPES, any_tensor, assert_same, assert_tensor, random_dense

import dsparse as ds

DENSE = np.array([[0, 1.5, 0, 0], [0, 0, 0, np.nan], [-2, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]])


def cases(dtype, ranks=(0, 1, 2, 3)):
    rng = np.random.default_rng(dtype.num)
    for rank in ranks:
        shape = tuple(map(int, rng.choice([0, 1, 4, 4, 7, 7, 7], rank)))
        dense = random_dense(rng, shape, dtype, non_finite=True)
        yield dense, any_tensor(rng, dense)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_scipy(form, kind):
    rng, make = np.random.default_rng(0), getattr(sp, f"{form}_{kind}")
    for dtype in DTYPES:
        dense = random_dense(rng, (6, 4), dtype, 0.4)
        back = make(ds.asarray(make(dense)).to_scipy())
        assert_same(back.toarray(), dense)
        assert_same(ds.asarray(back), dense)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_pydata_sparse(dtype):
    for dense, tensor in cases(dtype):
        array = tensor.to_pydata()
        assert (type(array), array.nnz) == (sparse.COO, np.count_nonzero(dense))
        assert_same(array.todense(), dense)
        assert_tensor(ds.asarray(array), dense)


def test_pydata_sparse_keeps_a_fill():
    huge = sparse.COO([[3], [5]], [0.0], (10**9, 10**9), fill_value=2.0)
    back = ds.asarray(huge).T.to_pydata()
    assert (back.fill_value, back.coords.tolist(), back.data.tolist()) == (2, [[5], [3]], [0])
    biased = ds.conv2d(np.eye(9)[None, None], np.ones((2, 1, 1, 1)), bias=[1.0, 5.0])
    assert_same(biased.to_pydata().todense(), np.stack([np.eye(9) + 1, np.eye(9) + 5])[None])


@pytest.mark.parametrize("chunk_type", ["numpy", "scipy", "sparse"])
def test_dask_array(chunk_type):
    # pydata/sparse compiles anew for each dtype and rank.
    for dtype in map(np.dtype, ["f8"] if chunk_type == "sparse" else ["?", "i8", "c8"]):
        for dense, tensor in cases(dtype, (0, 1, 2, 3) if chunk_type == "numpy" else (2, 2)):
            lazy = tensor.to_dask(chunk_type)
            assert isinstance(lazy, da.Array)
            assert_tensor(ds.asarray(lazy), dense)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", ["dense", "coo", "csr"])
def test_torch(layout):
    import torch

    torch_layout = {"dense": torch.strided, "coo": torch.sparse_coo, "csr": torch.sparse_csr}[
        layout
    ]
    for dtype in DTYPES:
        for dense, tensor in cases(dtype, (2, 2) if layout == "csr" else (0, 1, 2, 3)):
            exported = tensor.to_torch(layout)
            assert (exported.layout, exported.shape) == (torch_layout, dense.shape)
            if layout == "dense":
                assert_same(exported.numpy(), dense)
            else:
                listed = exported.to_sparse_coo()
                assert_same(listed.indices().numpy(), np.argwhere(dense).T)
                assert_same(listed.values().numpy(), dense[dense != 0])
            assert_tensor(ds.asarray(exported), dense)
    tensor = ds.asarray(DENSE)
    exported = tensor.to_torch(torch_layout)
    (exported if layout == "dense" else exported.values()).zero_()
    assert_tensor(tensor, DENSE)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_other_layouts_of_torch():
    import torch

    batch = np.stack([np.eye(4), 2 * np.eye(4)[::-1]])
    assert_tensor(ds.asarray(torch.tensor(batch).to_sparse_csr()), batch)
    assert_tensor(ds.asarray(torch.tensor(batch).to_sparse_csr(1)), batch)
    assert_tensor(ds.asarray(torch.tensor(batch[1]).to_sparse_bsr((2, 2))), batch[1])
    with pytest.raises(ValueError, match="layout must be one of"):
        ds.eye(2).to_torch(torch.sparse_bsr)
    with pytest.raises(ValueError, match="needs a matrix"):
        ds.asarray(batch).to_torch("csr")
    with pytest.raises(ValueError, match="torch cannot count"):
        ds.zeros((2**40, 2**40)).to_torch()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_arrow_pandas_and_polars(dtype):
    for dense, tensor in cases(dtype):
        table = tensor.to_arrow()
        assert_tensor(ds.from_arrow(table), dense)
        assert_tensor(ds.from_arrow(table.to_reader(2)), dense)
        assert_tensor(ds.from_arrow(pl.from_arrow(table), dense.shape), dense)
        if dtype.kind != "c" or table.num_rows:  # pandas has objects for structs, with no type
            assert_tensor(ds.from_arrow(table.to_pandas(), dtype=dtype), dense)


def test_the_shape_follows_its_columns():
    table = ds.asarray(DENSE).to_arrow(["cell", "gene", "count"])
    assert_same(ds.from_arrow(table.select(["count", "gene", "cell"])), DENSE)
    assert_same(ds.from_arrow(table, columns=["gene", "cell", "count"]), DENSE.T)
    assert_same(ds.from_arrow(table, columns=[1, 0]), (DENSE.T != 0) * 1.0)
    assert_same(ds.from_arrow(table.drop_columns("count")), (DENSE != 0) * 1.0)
    frame = table.to_pandas()
    assert_same(ds.from_arrow(frame.rename(columns=str.upper)), DENSE)
    assert_same(ds.from_arrow(frame[frame["count"] < 0]), np.where(DENSE < 0, DENSE, 0))
    assert_same(ds.from_arrow(pa.table(frame.dropna())), np.nan_to_num(DENSE))


def test_a_named_index_of_pandas_is_a_column_with_no_place():
    grouped = pd.DataFrame({"a": [0, 0], "b": [1, 1], "n": [2, 3]}).groupby(["a", "b"]).sum()
    for table in (grouped, pa.table(grouped)):
        assert_same(ds.from_arrow(table, columns=["a", "b", "n"]), np.array([[0, 5], [0, 0]]))
        with pytest.raises(ValueError, match="pass columns="):
            ds.from_arrow(table)


def test_a_shape_that_is_not_given_holds_the_coordinates():
    assert ds.from_arrow(pl.from_arrow(ds.asarray(DENSE).to_arrow())).shape == (3, 4)
    edges = pd.DataFrame({"from": [1, 1, 2], "to": [3, 3, 1]}, index=[7, 8, 9])
    expected = np.array([[0, 0, 2.0], [1, 0, 0], [0, 0, 0]])
    assert_same(ds.from_arrow(edges, index_base=1), expected)
    assert_same(
        ds.from_arrow(edges, (2, 3), index_base=1, duplicates="max"), expected[:2].clip(0, 1)
    )
    assert_same(ds.from_arrow(pa.record_batch({"i0": [2], "value": [4]})), np.array([0, 0, 4]))
    assert ds.from_arrow(pa.table({"i0": [1], "i1": [2], "i2": [3]})).shape == (2, 3, 4)
    assert ds.from_arrow(pd.DataFrame({"a": [], "b": []})).shape == (0, 0)


def test_columns_as_each_library_has_them():
    expected = np.array([[0, 0.3], [2, 0]])
    frames = [
        pd.DataFrame([[0.0, 1.0, 0.3], [1.0, 0.0, 2.0]]),
        pd.DataFrame({"a": pd.Categorical([0, 1]), "b": pd.array([1, 0]), "c": pd.array([0.3, 2])}),
        pl.DataFrame({"value": [0.3, 2.0], "a": [0, 1], "b": pl.Series([1, 0], dtype=pl.UInt8)}),
        duckdb.sql("from (values (0, 1, 0.3), (1, 0, 2.0))"),
    ]
    for frame in frames:
        assert_same(ds.from_arrow(frame), expected)
    frame = pd.DataFrame({"note": ["x"], "i0": [1], "value": [2 + 1j]})
    assert_same(ds.from_arrow(frame, columns=["i0", "value"]), np.array([0, 2 + 1j]))


def test_a_table_is_a_snapshot():
    frame = pd.DataFrame({"i0": np.array([0, 90], "i4"), "value": [1.0, 2.0]})
    tensor = ds.from_arrow(frame)
    for name in frame:
        np.asarray(frame[name].array).base.fill(0)
    assert not frame.to_numpy().any()
    assert [array.tolist() for array in tensor.to_coo()] == [[[0, 90]], [1, 2]]


def test_a_sparse_frame_stays_sparse(monkeypatch):
    matrix = sp.coo_array(([3], ([60], [2])), (90, 3))
    frame = pd.DataFrame.sparse.from_spmatrix(sp.csc_matrix(matrix))
    monkeypatch.setattr(pd.DataFrame, "__array__", None)
    coords, values = ds.asarray(frame).to_coo()
    assert (coords.tolist(), values.tolist()) == ([[60], [2]], [3])


@pytest.mark.parametrize(
    ("table", "options", "error", "message"),
    [
        (np.eye(3), {}, TypeError, "not a ndarray"),
        (pl.LazyFrame({"a": [0]}), {}, TypeError, "collect"),
        (pa.array([1]), {}, TypeError, "no columns"),
        (pa.table({}), {}, ValueError, "pass columns="),
        (pa.table(dict.fromkeys("abcd", (0,))), {}, ValueError, "pass columns="),
        (
            pa.table(dict.fromkeys("abcd", (0,))),
            {"shape": (2, 2)},
            ValueError,
            r"of shape \(2, 2\)",
        ),
        (pa.table({"a": [0], "value": [1]}), {"shape": (2, 2)}, ValueError, "pass columns="),
        (pa.table({"weight": [1], "src": [0], "dst": [0]}), {}, ValueError, "pass columns="),
        (pa.table([[0], [1]], names=["a", "a"]), {}, ValueError, "more than one column"),
        (pa.table({"a": [0], "b": [1]}), {"columns": ["c"]}, ValueError, "no column 'c'"),
        (pa.table({"a": [0], "b": [1]}), {"columns": [2]}, ValueError, "no column 2"),
        (pa.table({"a": [0], "b": [1]}), {"columns": "ab"}, TypeError, "must be a list"),
        (pa.table({"a": [0], "b": [1]}), {"index_base": 2}, ValueError, "0 or 1"),
        (pa.table({"a": [0], "b": [1]}), {"index_base": 1}, IndexError, "'a' has 0 in row 0"),
        (pa.table({"a": [0, -1], "b": [1, 1]}), {}, IndexError, "'a' has -1 in row 1"),
        (pa.table({"a": [0], "b": [2]}), {"shape": (2, 2)}, IndexError, "'b' has 2 in row 0"),
        (pa.table({"a": [0.5], "b": [1]}), {}, ValueError, "0.5 in row 0, which is no coordinate"),
        (pa.table({"a": [2.0**53], "b": [1]}), {}, ValueError, "no coordinate"),
        (pd.DataFrame({"a": [0, None], "b": [1, 1]}), {}, ValueError, "nan in row 1"),
        (pa.table({"i0": [0, 1], "value": [1, None]}), {}, ValueError, "null in row 1"),
        (pa.table({"a": ["x"], "b": [1]}), {}, TypeError, "'a' holds string"),
        (pa.table({"i0": [0], "value": ["x"]}), {}, TypeError, "not numbers"),
        (pd.DataFrame({"i0": [0, 1], "value": [1, "x"]}), {}, TypeError, "not hold numbers"),
        (pa.table({"i0": [0], "value": [decimal.Decimal(2**70)]}), {}, ValueError, "not fit"),
        (pa.table({"i0": [0, 0]}), {"duplicates": "error"}, ValueError, "more than once"),
        (pa.table({"i0": [0]}, metadata={"shape": "[2"}), {}, ValueError, "damaged"),
    ],
)
def test_a_wrong_table(table, options, error, message):
    with pytest.raises(error, match=message):
        ds.from_arrow(table, **options)


def test_a_table_of_coordinates_is_not_taken_for_a_matrix():
    with pytest.raises(TypeError, match="from_arrow"):
        ds.asarray(ds.eye(3).to_arrow())


@pytest.mark.slow
def test_importing_dsparse_and_a_first_product_import_no_optional_library(tmp_path):
    product = "a = ds.diags([1, 1], [0, 1], (500, 500)); (a @ a).to_coo()"
    program = f"import sys, dsparse.cli, dsparse as ds; {product}; print(*sys.modules)"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    for _kernels in ("compiled", "cached"):
        printed = subprocess.check_output([sys.executable, "-c", program], env=environment)
        loaded = set(printed.decode().split())
        assert "numba" in loaded
        assert not loaded & {"h5py", "matplotlib", "pandas", "polars", "sparse", "torch", "zarr"}


@pytest.mark.slow
def test_numba_still_loads_its_extensions_for_other_code():
    program = """
import sys, numba, dsparse as ds
(ds.eye(300) @ ds.eye(300)).to_coo()
assert "sparse" not in sys.modules
numba.njit(lambda: 1)()
assert "sparse" in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("thread_entries", [8, 1 << 20])
def test_stripes_of_rows_become_one_csr_array(monkeypatch, thread_entries):
    monkeypatch.setattr("dsparse.interop.export._MIN_THREAD_ENTRIES", thread_entries)
    dense = np.eye(30, 200, 3) + 2 * np.eye(30, 200, 50)
    tensor = ds.asarray(dense, chunks=(12, -1)).compute()
    assert tensor.formats == {"csr": 3}
    matrix = tensor.to_scipy()
    assert matrix.indices.dtype == matrix.indptr.dtype == np.int32
    np.testing.assert_array_equal(matrix.toarray(), dense)
    matrix.data[:] = 7
    np.testing.assert_array_equal(tensor.to_numpy(), dense)
    dense[12:24] = 0
    np.testing.assert_array_equal(ds.asarray(dense, chunks=(12, -1)).to_scipy().toarray(), dense)
