"""Writing single files: other libraries read them, and a write is all or nothing."""

import os
import subprocess
import sys
import tracemalloc
import uuid
import zipfile

import dask
import dask.array as da
import fsspec
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from reference import any_tensor, assert_same, random_dense
from saving import tiny_tasks

import dsparse as ds
from dsparse.engine.planning import plan_node
from dsparse.io.atomic.drafts import new_folder
from dsparse.io.atomic.targets import FolderFormat

NAMES = ["a.mtx", "a.MTX.GZ", "a.csv", "a.tsv.bz2", "a.txt", "a.tns.gz", "a.npz", "a.npy"]
DENSE = (np.arange(35.0) * (np.arange(35) ** 2 % 7 < 2)).reshape(7, 5)


def read_by_others(path, like):
    """The file's values, read with NumPy and SciPy alone."""
    name = path.name.lower()
    if ".npy" in name:
        return np.load(path)
    is_old_scipy = np.lib.NumpyVersion(scipy.__version__) < "1.17.0"
    if ".npz" in name and is_old_scipy and "coords" in (saved := np.load(path)):  # unknown to it
        return sp.coo_array(
            (saved["data"], tuple(saved["coords"])), tuple(saved["shape"])
        ).toarray()
    if ".npz" in name:
        return sp.load_npz(path).toarray()
    with fsspec.open(str(path), compression={"gz": "gzip", "bz2": "bz2"}.get(name[6:])) as file:
        if ".mtx" in name:
            return sp.coo_array(scipy.io.mmread(file)).toarray()
        rows = [line.replace(",", " ").split() for line in file.read().decode().splitlines()]
    dense, base = np.zeros_like(like), ".tns" in name
    for *cell, value in rows[not base :]:
        number = float(value) if like.dtype.kind == "f" else int(value)
        dense[tuple(int(index) - base for index in cell)] += like.dtype.type(number)
    return dense


def read_back(path, like, **options):
    is_table = any(ending in str(path) for ending in (".csv", ".tsv", ".txt"))
    return ds.read(path, dtype=like.dtype, **{"shape": like.shape} if is_table else {}, **options)


@pytest.mark.parametrize("name", NAMES)
def test_a_centred_sliced_and_padded_tensor_is_read_by_others(tmp_path, name):
    def transformed(library, x):
        joined = library.concatenate([x - x.max(axis=0), x[::-2]])
        return library.pad(joined, 1, constant_values=2).reshape(7, 13)

    transformed(ds, ds.asarray(DENSE, chunks=4)).write(tmp_path / name)
    assert_same(read_by_others(tmp_path / name, expected := transformed(np, DENSE)), expected)


@pytest.mark.parametrize("name", NAMES)
def test_any_tensor_is_read_by_others_and_read_back(tmp_path, name):
    rng = np.random.default_rng(NAMES.index(name))
    dtypes = "f8 f4 ? i1 i8 u8".split() + ["c8"] * ("mtx" in name.lower() or ".np" in name)
    for dtype in dtypes:
        shape = tuple(rng.integers(1, 6, 2 if "mtx" in name.lower() else rng.integers(1, 5)))
        dense = random_dense(rng, shape, np.dtype(dtype), non_finite=dtype[0] == "f")
        tensor = any_tensor(rng, dense)
        with tiny_tasks(rng.choice(["auto", "5000"])):
            tensor.write(tmp_path / name, overwrite=True)
        assert_same(read_by_others(tmp_path / name, dense).astype(dtype), dense)
        assert_same(read_back(tmp_path / name, dense), dense)
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("name", ["a.mtx", "a.csv", "a.tns"])
def test_text_keeps_every_bit_and_the_kind_of_number(tmp_path, name):
    bits = np.random.default_rng(1).integers(0, 2**64, (20, 20), np.uint64)
    with np.errstate(invalid="ignore"):
        narrow = bits.view("f4")[:, :20].astype("f8")
    for dense in (bits, bits.view("i8"), bits.view("f8"), np.eye(2), np.eye(2) * 1e22, narrow):
        ds.asarray(dense, dtype="f4" if dense is narrow else None).write(
            tmp_path / name, overwrite=True
        )
        assert_same(ds.read(tmp_path / name), dense)


@pytest.mark.parametrize("name", ["a.csv", "a.tns", "a.npz", "a.npy"])
def test_a_fill_is_written_out(tmp_path, name):
    x = np.zeros((1, 1, 6, 5))
    x[0, 0, 2, 3] = 2
    weights, bias = np.ones((3, 1, 1, 1)), np.array([0.5, 0, -2])
    y = ds.conv2d(ds.asarray(x, chunks=3), weights, bias).compute()
    assert any(part.block.fill is not None for part in plan_node(y._node).parts.values())
    with tiny_tasks(20_000):
        y.write(tmp_path / name)
    expected = x + bias[:, None, None]
    assert_same(read_by_others(tmp_path / name, expected), expected)


@pytest.mark.parametrize("name", ["a.mtx", "a.csv", "a.tns", "a.npz"])
def test_cost_follows_the_entries(tmp_path, name):
    coords = np.array([[0, 5, 5, 2**40 - 1], [7, 0, 2**40 - 1, 3]])
    with tiny_tasks(1000):
        ds.from_coo(coords, [1, 2, 3, 4], (2**40, 2**40)).write(tmp_path / name)
        read_coords, values = ds.read(tmp_path / name).to_coo()
    assert (read_coords.tolist(), values.tolist()) == (coords.tolist(), [1, 2, 3, 4])


@pytest.mark.parametrize("name", ["a.npy", "a.csv", "a.tns.gz", "a.npz"])
def test_what_cannot_fit_is_refused_at_once(tmp_path, name):
    filled = ds.conv2d(ds.zeros((1, 1, 10**8, 10**8)), np.ones((1, 1, 1, 1)), np.ones(1))
    with pytest.raises(ds.TooLargeError, match=r"\.dsparse store"):
        filled.write(tmp_path / name)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "shape"), [("a.npy", ()), ("a.npy", (0, 3)), ("a.npz", (0, 3)), ("a.mtx.gz", (3, 0))]
)
def test_empty_shapes(tmp_path, name, shape):
    dense = np.ones(shape)
    ds.asarray(dense).write(tmp_path / name)
    assert_same(ds.read(tmp_path / name), dense)


@pytest.mark.parametrize("name", NAMES)
def test_all_zeros(tmp_path, name):
    ds.zeros((2, 3)).write(tmp_path / name)
    assert_same(read_back(tmp_path / name, np.zeros((2, 3))), np.zeros((2, 3)))


@pytest.mark.parametrize("layout", ["coordinate", "array"])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
def test_matrix_market_symmetries(tmp_path, layout, symmetry):
    a, path = DENSE[:5] + 1j * DENSE[2:], tmp_path / "a.mtx"
    mirror = {"symmetric": a.T, "skew-symmetric": -a.T, "hermitian": a.conj().T}
    dense, options = a + mirror.get(symmetry, 0), {"layout": layout, "symmetry": symmetry}
    with tiny_tasks(5000):
        ds.asarray(dense, chunks=2).write(path, **options)
        assert scipy.io.mminfo(path)[3:] == (layout, "complex", symmetry)
        assert_same(read_by_others(path, dense), dense)
        for cell in [(4, 1), (0, 3)] * (symmetry != "general"):
            spoilt = dense.copy()
            spoilt[cell] = 0 if dense[cell] else 1
            with pytest.raises(
                ValueError, match=rf"not {symmetry}: see .*\({cell[0]}, {cell[1]}\)"
            ):
                ds.asarray(spoilt).write(path, overwrite=True, **options)


def test_matrix_market_fields_and_vectors(tmp_path):
    path, a = tmp_path / "a.mtx", ds.asarray([[0, 3]])
    for field, line in [(None, "1 2 3"), ("real", "1 2 3.0"), ("pattern", "1 2")]:
        a.write(path, field=field, overwrite=True)
        banner = f"%%MatrixMarket matrix coordinate {field or 'integer'} general"
        assert path.read_text().splitlines() == [banner, "1 2 1", line]
    for layout in ("coordinate", "array"):
        ds.asarray([0, 3]).write(path, layout=layout, overwrite=True)
        assert_same(ds.read(path), np.array([0, 3]))


@pytest.mark.parametrize(
    ("name", "dense", "options", "error", "message"),
    [
        ("a.mtx", np.ones((1, 1, 1)), {}, ValueError, "a matrix or a vector"),
        ("a.mtx", DENSE, {"symmetry": "symmetric"}, ValueError, "needs a square"),
        ("a.mtx", DENSE, {"field": "integer"}, ValueError, "field must be one of 'real'"),
        ("a.mtx", DENSE, {"compression": "zstd"}, TypeError, "it takes layout=, field="),
        ("a.csv", DENSE * 1j, {}, TypeError, "cannot hold complex128"),
        ("a.csv", DENSE, {"labels": list("abcdefg")}, ValueError, "7 for axis 1"),
        ("a.csv", np.eye(2), {"labels": ["a", "a "]}, ValueError, "repeats another"),
        ("a.csv", DENSE, {"columns": ["a", "a"]}, ValueError, "distinct names"),
        ("a.tns", np.ones((0, 2)), {}, ValueError, "cannot hold shape"),
        ("a.npz", np.ones(()), {}, ValueError, "cannot hold shape"),
        ("a.svm", DENSE, {}, ValueError, "can be read but not written"),
        ("a.npy.gz", DENSE, {}, ValueError, "gives no format"),
    ],
)
def test_wrong_arguments_write_nothing(tmp_path, name, dense, options, error, message):
    with pytest.raises(error, match=message):
        ds.asarray(dense).write(tmp_path / name, **options)
    assert not os.listdir(tmp_path)


@pytest.fixture(params=["local", "URL"])
def folder(request, tmp_path):
    """A folder's name, and a function that gives the files under it."""
    url = str(tmp_path) if request.param == "local" else f"memory://{uuid.uuid4().hex}"
    filesystem, path = fsspec.url_to_fs(url)
    return url, lambda: {
        file[len(path) + 1 :]: filesystem.cat(file) for file in filesystem.find(path)
    }


def broken(chunk):
    raise RuntimeError("a task failed")


@pytest.mark.parametrize("name", NAMES)
def test_writes_are_all_or_nothing(folder, name):
    url, files = folder
    path = f"{url}/{name}"
    failing = ds.asarray(da.ones((4, 4), chunks=2).map_blocks(broken, meta=np.ones((0, 0))))
    with tiny_tasks(2000):
        with pytest.raises(RuntimeError, match="a task failed"):
            failing.write(path)
        assert not files()
        ds.asarray(DENSE).write(path)
        before = files()
        with pytest.raises(FileExistsError, match="overwrite=True"):
            ds.eye(2).write(path)
        with pytest.raises(RuntimeError, match="a task failed"):
            failing.write(path, overwrite=True)
        assert files() == before
        read_back(path, DENSE).T.write(path, overwrite=True)  # from the file that it replaces
        assert_same(read_back(path, DENSE.T), DENSE.T)
    assert list(files()) == [name]


def test_drafts_replace_only_a_folder_of_the_same_format(folder):
    url, files = folder

    def write(name, is_recognised):
        with new_folder(f"{url}/x", True, None, FolderFormat(lambda names: is_recognised)) as place:
            (place / "in").make_folder()
            (place / "in" / name).write(b"1")

    write("first", False)
    write("second", True)
    with pytest.raises(FileExistsError, match="left alone"):
        write("third", False)
    with pytest.raises(FileExistsError, match="left alone"):
        ds.eye(2).write(f"{url}/x", format="npy", overwrite=True)
    assert files() == {"x/in/second": b"1"}


@pytest.mark.slow
def test_a_killed_write_leaves_the_old_file_and_the_next_one_tidies(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("old")
    script = (
        "import os, sys\nfrom dsparse.io.atomic.drafts import new_file\n"
        "with new_file(sys.argv[1], True, None) as file:\n"
        "    file.write(b'new'); file.flush(); os._exit(7)"
    )
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == 7
    assert path.read_text() == "old" and len(os.listdir(tmp_path)) == 3  # a draft and its lock
    ds.eye(1).write(path, overwrite=True)
    assert os.listdir(tmp_path) == ["a.csv"]


def test_fortran_order_at_a_url(pieces):
    url, dense = f"memory://{uuid.uuid4().hex}.npy", DENSE[:6, :4].reshape(2, 3, 4)
    with fsspec.open(url, "wb") as file:
        np.save(file, np.asfortranarray(dense))
    assert_same(ds.read(url, chunks=(1, 2, -1)), dense)


def test_a_chained_url_is_named_by_its_inner_file(tmp_path):
    ds.asarray(DENSE).write(tmp_path / "a.mtx")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(tmp_path / "a.mtx", "a.mtx")
    assert_same(ds.read(f"zip://a.mtx::file://{tmp_path}/all.zip"), DENSE)


def test_on_a_cluster(tmp_path, client):
    with tiny_tasks(1200):
        for name in ("a.mtx.gz", "a.csv", "a.npz"):
            ds.asarray(DENSE, chunks=4).write(tmp_path / name)
            again = read_back(tmp_path / name, DENSE)
            assert len(again.chunks[0]) > 1
            assert_same(again, DENSE)
    (tmp_path / "b.mtx").write_text("%%MatrixMarket matrix coordinate real general\n1 1 1\n2 1 1\n")
    with pytest.raises(ValueError, match="line 3"):
        ds.read(tmp_path / "b.mtx").compute()


def test_a_spilling_plan_can_be_sent_to_other_processes(tmp_path, cluster):
    ds.asarray(DENSE).write(tmp_path / "a.mtx")
    with tiny_tasks(200):
        lazy = ds.read(tmp_path / "a.mtx").to_dask()
    with cluster.get_client() as client:
        assert_same(client.compute(lazy).result(), DENSE)


@pytest.mark.parametrize("name", ["a.mtx.gz", "a.csv"])
@pytest.mark.slow
def test_file_to_file_holds_a_small_share_of_the_entries(tmp_path, name):
    source, target = tmp_path / name, tmp_path / f"b{name[1:]}"
    ds.random((10**4, 10**4), 1e-6, seed=0).write(source)
    ds.read(source).T.write(target)  # loads the kernels
    a = ds.random((10**4, 10**4), 5e-3, seed=0).compute()  # well above what gzip buffers
    a.T.write(source, overwrite=True)
    tracemalloc.start()
    try:
        with tiny_tasks("1 MB"), dask.config.set(scheduler="sync"):
            ds.read(source).write(tmp_path / "a.dsparse")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < a.nbytes / 2
    assert (ds.read(tmp_path / "a.dsparse").to_scipy() != a.T.to_scipy()).nnz == 0
