"""AnnData's .h5ad and Zarr, against h5py, zarr and SciPy."""

import os
import sys
import uuid
from contextlib import contextmanager

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse as sp
import sparse
import zarr
from reference import DTYPES, any_tensor, assert_same, assert_tensor, random_chunks, random_dense

import dsparse as ds
from dsparse.io.formats.anndata import write as anndata_write

DENSE = np.array([[0, 1.5, 0, 0], [0, 0, 0, 0], [2, 0, 0, -7]])
LAYOUTS = ["csr", "csc", "dense"]

both = pytest.mark.parametrize("path", ["t.h5ad", "t.zarr"])


@pytest.fixture(autouse=True)
def in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def opened(path, mode="r"):
    if str(path).endswith(".zarr"):
        yield zarr.open_group(path, mode=mode)
    else:
        with h5py.File(path, mode) as root:
            yield root


def stored(path, key="X"):
    """The matrix and its encoding, read without the code under test."""
    with opened(path) as root:
        member, kind = root[key], root[key].attrs["encoding-type"]
        if kind == "array":
            return member[...], kind
        arrays = tuple(member[name][:] for name in ("data", "indices", "indptr"))
        return getattr(sp, kind)(arrays, tuple(member.attrs["shape"])).toarray(), kind


@pytest.mark.parametrize(
    ("name", "key", "shape", "nnz", "dtype"),
    [
        ("10x_pbmc68k_reduced", "raw/X", (700, 765), 174_400, "f4"),
        ("10x_pbmc68k_reduced", "X", (700, 765), None, "f4"),
        ("10x_pbmc68k_reduced", "obsp/distances", (700, 700), 6300, "f8"),
        ("pbmc-small-x-csr", "X", (80, 20), 1600, "f8"),
        ("pbmc-small-x-csc", "X", (80, 20), 1600, "f8"),
        ("pbmc_multiome_100x100", "X", (100, 100), 13, "f4"),
    ],
)
def test_real_files(data, name, key, shape, nnz, dtype):
    path = data / "tables" / f"{name}.h5ad"
    expected = stored(path, key)[0]
    for task_memory in ("auto", expected.nbytes):
        with dask.config.set({"dsparse.task-memory": task_memory}):
            tensor = ds.read(path, key=key).compute()
        assert (tensor.shape, tensor.dtype) == (shape, dtype)
        assert tensor.nnz == (nnz or np.count_nonzero(expected))
        assert_same(tensor, expected)
    assert tuple(map(len, ds.read_labels(path, key=key))) == shape


def test_labels_of_a_real_file(data):
    path = data / "tables/10x_pbmc68k_reduced.h5ad"
    with opened(path) as root:
        cells, genes = (root[f"{frame}/index"].asstr()[:].tolist() for frame in ("obs", "var"))
    assert [labels.tolist() for labels in ds.read_labels(path)] == [cells, genes]
    rows, columns = ds.read_labels(path, key="varm/PCs")
    assert (rows.tolist(), columns) == (genes, None)


@pytest.mark.parametrize("layout", LAYOUTS)
@both
@pytest.mark.slow
def test_round_trips(path, layout):
    rng, turn = np.random.default_rng(LAYOUTS.index(layout)), LAYOUTS.index(layout)
    shapes = [(9, 7), (1, 30), (0, 3), (12, 1), (3, 0)]
    for dtype, shape in zip(DTYPES[turn::3], shapes, strict=False):
        dense = random_dense(rng, shape, dtype, non_finite=True)
        with dask.config.set({"dsparse.task-memory": 2000 if path.endswith("h5ad") else 8000}):
            any_tensor(rng, dense).write(path, layout=layout, overwrite=True)
            assert_tensor(ds.read(path, chunks=random_chunks(rng, shape)), dense)
        actual, kind = stored(path)
        assert kind == ("array" if layout == "dense" else f"{layout}_matrix")
        assert_same(actual, dense)
    assert os.listdir() == [path]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_large_matrix_is_read_lazily_and_in_pieces(layout, anywhere):
    dense = random_dense(np.random.default_rng(1), (60, 50), density=0.3)
    ds.asarray(dense).write("t.h5ad", layout=layout)
    with dask.config.set({"dsparse.task-memory": "12 kB"}):
        with dask.config.set(scheduler=lambda *arguments: pytest.fail("computed")):
            tensor = ds.read("t.h5ad", dtype="f4")
            assert len(tensor.chunks[layout == "csc"]) > 2
        assert_tensor(tensor, dense.astype("f4"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_fill_is_written_out(layout):
    filled = sparse.COO(
        [[1], [2]], [0.0], (4, 5), fill_value=3.0, sorted=True, has_duplicates=False
    )
    expected = np.full((4, 5), 3.0)
    expected[1, 2] = 0
    with dask.config.set({"dsparse.task-memory": "2 kB"}):
        ds.asarray(filled).write("t.h5ad", layout=layout)
    assert_same(stored("t.h5ad")[0], expected)


@both
def test_labels_are_written(path):
    cells = ["é", "=1+1", "<b>"]
    ds.asarray(DENSE).write(path, labels=(cells, None))
    assert [labels.tolist() for labels in ds.read_labels(path)] == [cells, ["0", "1", "2", "3"]]


@both
def test_a_key_adds_to_what_is_there(path):
    ds.asarray(DENSE).write(path, labels=(list("abc"), None))
    x = ds.read(path)
    with pytest.raises(FileExistsError):
        x.write(path, key="layers/copy")
    (x @ x.T).write(path, key="obsp/gram", overwrite=True)
    ds.asarray(2 * DENSE).write(path, key="/X", layout="dense", overwrite=True)
    with pytest.raises(ValueError, match="its var has 4 rows, but layers/wide would have 5"):
        ds.zeros((3, 5)).write(path, key="layers/wide", overwrite=True)
    assert_same(stored(path, "obsp/gram")[0], DENSE @ DENSE.T)
    assert_same(stored(path)[0], 2 * DENSE)
    assert [labels.tolist() for labels in ds.read_labels(path, key="obsp/gram")] == [
        list("abc")
    ] * 2
    with pytest.raises(ValueError, match=r"key='obs'; pass key=, one of \['X', 'obsp/gram'\]"):
        ds.read(path, key="obs")


@both
def test_a_url(path):
    url = f"memory://{uuid.uuid4().hex}/{path}"
    ds.asarray(DENSE).write(url)
    ds.eye(3).write(url, key="obsp/same", overwrite=True)
    assert_same(ds.read(url, key="obsp/same") @ ds.read(url), DENSE)


@both
def test_a_write_is_all_or_nothing(path, monkeypatch):
    ds.asarray(DENSE).write(path)
    wrong = ds.from_coo(da.from_array(np.array([[7], [0]])), 1, DENSE.shape)
    for key in (None, "X"):
        with pytest.raises(IndexError):
            wrong.write(path, key=key, overwrite=True)
    with pytest.raises(ds.TooLargeError, match="AnnData of shape"):
        ds.zeros((10**15, 2)).write(path, overwrite=True)
    with monkeypatch.context() as patch, pytest.raises(ds.TooLargeError, match="Listing"):
        patch.setattr(anndata_write, "_write_frame", lambda *_: pytest.fail("names came first"))
        (ds.zeros((10**7, 10**7)) + 1).write(path, overwrite=True)
    assert os.listdir() == [path]
    assert_same(ds.read(path), DENSE)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 2, 2), {}, "holds matrices"),
        ((2, 3), {"layout": "coo"}, "layout must be one of"),
        ((2, 3), {"key": "uns/a"}, "key must be X or"),
        ((2, 3), {"key": "layers/.."}, "key must be X or"),
        ((2, 3), {"key": "obsp/a"}, "must be square"),
        ((2, 3), {"labels": ["ab"]}, "must be a pair"),
        ((2, 3), {"labels": (["a"], None)}, "takes 2 labels"),
        ((2, 3), {"key": "obsm/a", "labels": (None, [1, 2, 3])}, "takes no labels"),
        ((2, 2), {"key": "obsp/a", "labels": ([1, 2], [2, 1])}, "same labels"),
    ],
)
def test_wrong_arguments(shape, options, message):
    with pytest.raises(ValueError, match=message):
        ds.zeros(shape).write("t.h5ad", **options)
    assert not os.listdir()


def by_hand(attrs=None, **changes):
    arrays = {"indptr": [0, 1, 1, 3], "indices": [1, 0, 3], "data": [1.5, 2, -7]} | changes
    with opened("t.h5ad", "w") as root:
        root.create_group("X").attrs.update(
            attrs or {"encoding-type": "csr_matrix", "shape": [3, 4]}
        )
        for name, values in arrays.items():
            if values is not None:
                root[f"X/{name}"] = values
    return "t.h5ad"


def test_an_old_file_with_unsorted_and_repeated_entries():
    old = {"h5sparse_format": np.bytes_("csr"), "h5sparse_shape": [3, 4]}
    data = np.array([1.5, 0, -3, 2, -4], ">f2")
    path = by_hand(old, indptr=[0, 1, 2, 5], indices=np.array([1, 1, 3, 0, 3], "u2"), data=data)
    with opened(path, "a") as root:
        root["obs"] = np.array([(b"a", 1), (b"b", 2), (b"c", 3)], [("index", "S1"), ("n", "i4")])
    assert_tensor(ds.read(path), DENSE.astype("f4"))
    rows, columns = ds.read_labels(path)
    assert (rows.tolist(), columns) == (["a", "b", "c"], None)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"indices": [1, 0, 4]}, IndexError, "X/indices.* holds 4 at position 2"),
        ({"indices": [1.0, 0.0, 3.0]}, TypeError, "integers are needed"),
        ({"indices": [1, 0]}, ValueError, "2 indices and 3 values"),
        ({"indptr": [0, 2, 1, 3]}, ValueError, "must rise"),
        ({"indptr": [0, 1, 1, 2]}, ValueError, "runs 0 to 2"),
        ({"indptr": [0, 3]}, ValueError, "2 pointers"),
        ({"data": None}, ValueError, "no array 'data'"),
        ({"data": ["a", "b", "c"]}, TypeError, "numbers are needed"),
        ({"attrs": {"encoding-type": "csr_matrix"}}, ValueError, "not a matrix's"),
        (
            {"attrs": {"encoding-type": "csr_matrix", "shape": [10**15, 4]}},
            ValueError,
            "4 pointers",
        ),
        ({"attrs": {"encoding-type": "dict"}}, ValueError, "no matrix at key='X'"),
    ],
)
def test_a_wrong_matrix_is_refused(changes, error, message):
    with pytest.raises(error, match=rf"t\.h5ad: .*{message}"):
        ds.read(by_hand(**changes)).compute()


@both
def test_what_is_missing_changed_or_no_anndata(path, tmp_path):
    with pytest.raises(FileNotFoundError, match=path):
        ds.read(path)
    (tmp_path / path).write_text("words")
    with pytest.raises(ValueError, match=path):
        ds.read(path)
    ds.asarray(DENSE).write(path, overwrite=True)
    tensor = ds.read(path)
    ds.eye(3).write(path, overwrite=True)
    with pytest.raises(ValueError, match="has changed"):
        tensor.compute()


@pytest.mark.parametrize(("path", "library"), [("t.h5ad", "h5py"), ("t.zarr", "zarr")])
def test_the_extra_is_named(path, library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    for call in (ds.read, ds.read_labels, ds.eye(2).write):
        with pytest.raises(ImportError, match=f"{library}: install the 'anndata' extra"):
            call(path)


def test_raw_before_version_0_7(tmp_path):
    raw = sp.csr_array(np.array([[0, 2, 0], [1, 0, 3]], "f4"))
    with h5py.File(path := tmp_path / "old.h5ad", "w") as root:
        root["X"] = np.ones((2, 1))
        for name, names in {"obs": "ab", "var": "x", "raw.var": "xyz"}.items():
            root[name] = np.array([(own, 1) for own in names], [("index", "S1"), ("n", "i4")])
        for name in ("data", "indices", "indptr"):
            root[f"raw.X/{name}"] = getattr(raw, name)
        root["raw.X"].attrs.update(h5sparse_format="csr", h5sparse_shape=raw.shape)
    for key in ("raw/X", "raw.X"):
        assert_same(ds.read(path, key=key), raw.toarray())
        assert [axis.tolist() for axis in ds.read_labels(path, key=key)] == [[*"ab"], [*"xyz"]]
    with pytest.raises(ValueError, match=r"one of \['X', 'raw/X'\]"):
        ds.read(path, key="counts")
