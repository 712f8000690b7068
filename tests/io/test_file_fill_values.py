"""`read(fill_value=)` in every format, from files that other libraries wrote."""

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse as sp
from reference import assert_tensor
from saving import tiny_tasks

import dsparse as ds

INF, LARGEST, SIDE = np.inf, np.iinfo(np.int64).max, 12
# Sorted, with rows at both ends that nothing reaches.
ROWS, COLUMNS = np.nonzero(np.add.outer(np.arange(SIDE), np.arange(SIDE)) % 3 == 0)
ROWS, COLUMNS = (axis[(ROWS > 2) & (ROWS < 8)] for axis in (ROWS, COLUMNS))
VALUES = np.arange(len(ROWS)) % 3


def lines(pattern, rows, columns, values):
    return "".join(pattern.format(*entry) for entry in zip(rows, columns, values, strict=True))


def write(folder, kind, count):
    """The first `count` entries in a file. Gives its path and the options to read it."""
    rows, columns, values = entries = ROWS[:count], COLUMNS[:count], VALUES[:count]
    matrix, shape = sp.coo_array((values, (rows, columns)), (SIDE, SIDE)), {"shape": (SIDE, SIDE)}
    form, _, ending = kind.rpartition(".")
    path = folder / f"a.{ending}"
    if ending == "mtx":
        scipy.io.mmwrite(path, matrix, field="integer", symmetry="general")
    elif ending == "npz":
        sp.save_npz(path, matrix.asformat(form), compressed=False)
    elif ending == "h5ad":
        with h5py.File(path, "w") as root:
            group = root.create_group("X")
            group.attrs.update({"encoding-type": f"{form}_matrix", **shape})
            for name in ("data", "indices", "indptr"):
                group[name] = getattr(matrix.asformat(form), name)
    elif ending == "cool":
        with h5py.File(path, "w") as root:
            root.attrs.update({"nbins": SIDE, "storage-mode": "square"})
            for name, column in zip(("bin1_id", "bin2_id", "count"), entries, strict=True):
                root[f"pixels/{name}"] = column
    else:
        if ending == "parquet":
            pq.write_table(pa.table(entries, ["i0", "i1", "value"]), path, row_group_size=4)
        elif ending == "svm":
            pairs = (lines(" {1}:{2}", *(x[rows == row] for x in entries)) for row in range(SIDE))
            path.write_text("".join(f"1{row}\n" for row in pairs))
        else:
            path.write_text("# edges\n" + lines("{} {} {}\n", *entries))
        return path, {**shape, "index_base": 0}
    return path, {}


KINDS = "mtx txt tns svm parquet coo.npz csr.npz csc.npz csr.h5ad csc.h5ad cool".split()


def dense(fill_value, dtype, count=None):
    expected = np.full((SIDE, SIDE), fill_value, dtype)
    expected[ROWS[:count], COLUMNS[:count]] = VALUES[:count]
    return expected


@pytest.mark.parametrize("kind", KINDS)
def test_listed_zeros_stay(tmp_path, pieces, kind):
    path, options = write(tmp_path, kind, None)
    assert_tensor(ds.read(path, fill_value=INF, **options), dense(INF, "f8"))
    assert_tensor(ds.read(path, fill_value=LARGEST, dtype="i8", **options), dense(LARGEST, "i8"))
    tensor = ds.read(path, fill_value=2, dtype="f4", chunks=5, **options)
    assert_tensor(tensor, dense(2, "f4"))
    assert len(tensor.to_coo(fill_value=2)[1]) == np.count_nonzero(VALUES != 2)
    # Slices are planned from the bounds of the blocks.
    assert_tensor(ds.read(path, fill_value=INF, **options)[9:, :2], np.full((3, 2), INF))
    with pytest.raises(ValueError, match="fill_value=inf does not fit dtype int32"):
        ds.read(path, fill_value=INF, dtype="i4", **options)


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_lists_nothing(tmp_path, kind):
    path, options = write(tmp_path, kind, 0)
    assert_tensor(ds.read(path, fill_value=np.nan, **options), dense(np.nan, "f8", 0))


def test_on_a_cluster(tmp_path, client):
    for kind in ("mtx", "parquet", "csr.h5ad"):
        path, options = write(tmp_path, kind, None)
        with tiny_tasks():
            assert_tensor(ds.read(path, fill_value=INF, **options), dense(INF, "f8"))


@pytest.mark.parametrize(
    ("banner", "body", "expected"),
    [
        ("real symmetric", "2 1 0\n3 3 4\n", [[INF, 0, INF], [0, INF, INF], [INF, INF, 4]]),
        ("integer skew-symmetric", "2 1 0\n3 1 4\n", [[INF, 0, -4], [0, INF, INF], [4, INF, INF]]),
        ("pattern symmetric", "2 1\n3 3\n", [[INF, 1, INF], [1, INF, INF], [INF, INF, 1]]),
    ],
)
def test_mirror_images(save, pieces, banner, body, expected):
    path = save(f"%%MatrixMarket matrix coordinate {banner}\n3 3 2\n{body}")
    assert_tensor(ds.read(path, fill_value=INF), np.array(expected))


@pytest.mark.parametrize(("rule", "merged"), [("sum", 3), ("min", 0), ("max", 3), ("mean", 1.5)])
def test_duplicates_merge_without_the_fill(save, pieces, rule, merged):
    path = save("a,b,0\nb,a,0\na,b,3\n", "edges.csv")
    tensor = ds.read(path, duplicates=rule, fill_value=-INF)
    assert_tensor(tensor, np.array([[-INF, merged], [0, -INF]]))


def test_a_huge_shape(save):
    path = save("0 999999999 0\n5 5 2\n", "edges.txt")
    coords, values = ds.read(path, fill_value=INF).to_coo(fill_value=INF)
    assert (coords.tolist(), values.tolist()) == ([[0, 5], [10**9 - 1, 5]], [0, 2])


def test_a_file_that_gives_every_cell_refuses_a_fill_value(tmp_path):
    array = np.eye(2)
    np.save(tmp_path / "a.npy", array)
    np.savez(tmp_path / "a.npz", array)
    scipy.io.mmwrite(tmp_path / "a.mtx", array)
    with h5py.File(tmp_path / "a.h5ad", "w") as root:
        root["X"] = array
    ds.asarray(array).write(tmp_path / "a.dsparse")
    for ending in ("npy", "npz", "mtx", "h5ad", "dsparse"):
        with pytest.raises(ValueError, match=f"fill_value=inf is for .*{ending}.* every cell"):
            ds.read(tmp_path / f"a.{ending}", fill_value=INF)
        assert_tensor(ds.read(tmp_path / f"a.{ending}", fill_value=0), array)
