"""A list or a pattern of files, joined along an axis."""

import fsspec
import numpy as np
import pytest
from reference import assert_tensor
from saving import read_dense

import dsparse as ds

PARTS = [np.array([[0, 1, 2]]), np.array([[3.5, 0, 0], [0, 0, 4]])]


@pytest.fixture
def samples(tmp_path):
    for name, part in zip("ba", PARTS[::-1], strict=True):
        cells = [f"{name}{at}" for at in range(len(part))]
        ds.asarray(part).write(tmp_path / f"{name}.h5ad", labels=(cells, ["x", "y", "z"]))
    return [tmp_path / "a.h5ad", tmp_path / "b.h5ad"]


def test_a_list_keeps_its_order_and_a_pattern_is_sorted(tmp_path, samples):
    assert_tensor(ds.read(tmp_path / "*.h5ad"), np.vstack(PARTS))
    assert_tensor(joined := ds.read(samples[::-1], chunks=(2, 2)), np.vstack(PARTS[::-1]))
    assert joined.chunks == ((2, 1), (2, 1))
    cells, genes = ds.read_labels(str(tmp_path / "?.h5ad"))
    assert (cells.tolist(), genes.tolist()) == (["a0", "b0", "b1"], ["x", "y", "z"])


def test_another_axis_and_the_options_of_each_file(save):
    paths = [save("1,2,0\n", "a.csv"), save("1,1,7\n", "b.csv")]
    joined = ds.read(paths, axis=-1, index_base=1, shape=(1, 2), fill_value=np.inf)
    assert_tensor(joined, np.array([[np.inf, 0, 7, np.inf]]))


def test_values_are_read_only_when_computed(save):
    banner = "%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 "
    lazy = ds.read([save(banner + "2\n", "a.mtx"), save(banner + "x\n", "b.mtx")])
    assert lazy.shape == (2, 1)
    with pytest.raises(ValueError, match=r"b\.mtx, line 3"):
        lazy.compute()


def test_files_that_do_not_line_up_are_refused(tmp_path, samples, save):
    ds.asarray(PARTS[0]).write(tmp_path / "c.h5ad", labels=(["c"], ["x", "z", "y"]))
    for call in (ds.read, ds.read_labels):
        with pytest.raises(ValueError, match=r"a\.h5ad and .*c\.h5ad .* labels along axis 1"):
            call(tmp_path / "*.h5ad")
    with pytest.raises(ValueError, match=r"b\.h5ad .* shapes are \(1, 3\) and \(2, 3\)"):
        ds.read(samples, axis=1)
    shards = [save("1 0:1 1:2\n", "a.svm"), save("2 2:3\n", "b.svm")]
    with pytest.raises(ValueError, match="count from 0 and from 1; pass index_base="):
        ds.read(shards)
    with pytest.raises(ValueError, match=r"pass shape=\(None, 3\)"):
        ds.read(shards, index_base=0)
    assert read_dense(shards, index_base=0, shape=(None, 3)).tolist() == [[1, 2, 0], [0, 0, 3]]
    with pytest.raises(FileNotFoundError, match="matches"):
        ds.read(tmp_path / "*.npz")
    with pytest.raises(ValueError, match="empty"):
        ds.read([])


def test_a_name_that_exists_is_no_pattern(save):
    save("0,0,1\n", "a1.csv")
    assert read_dense(save("0,0,2\n", "a[1].csv")).tolist() == [[2]]


def test_a_pattern_at_a_url(tmp_path):
    for at in (2, 1):
        fsspec.filesystem("memory").pipe(f"/{tmp_path.name}/{at}.csv", f"0,0,{at}\n".encode())
    assert read_dense(f"memory://{tmp_path.name}/*.csv").tolist() == [[1], [2]]
