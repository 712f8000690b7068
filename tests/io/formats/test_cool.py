"""Cooler's contact maps, against h5py and dense NumPy."""

import sys
import uuid

import dask
import fsspec
import h5py
import numpy as np
import pytest
from reference import assert_same, assert_tensor

import dsparse as ds

PIXELS = {"bin1_id": [0, 0, 1], "bin2_id": [0, 2, 2], "count": [5, 1, 2]}
UPPER = np.array([[5, 0, 1, 0], [0, 0, 2, 0], [0, 0, 0, 0], [0, 0, 0, 0]])


@pytest.fixture
def saved(tmp_path):
    def saved(key="/", attrs=(), **pixels):
        with h5py.File(path := tmp_path / "map.cool", "a") as root:
            group = root.require_group(key)
            group.attrs.update({"nbins": 4, **dict(attrs)})
            for name, values in (PIXELS | pixels).items():
                if values is not None:
                    group[f"pixels/{name}"] = values
        return path

    return saved


@pytest.mark.parametrize("task_memory", ["auto", "1 MB"])
def test_the_real_map(data, anywhere, task_memory):
    path = data / "images/hg19.GM12878-MboI.matrix.2000kb.cool"
    with h5py.File(path) as root:
        rows, columns, counts = (root["pixels"][name][:] for name in PIXELS)
    expected = np.zeros((1561, 1561), "i4")
    expected[rows, columns] = expected[columns, rows] = counts
    with dask.config.set({"dsparse.task-memory": task_memory}):
        tensor = ds.read(path).compute()
    assert (len(counts), tensor.nnz) == (38_156, 74_854)
    assert (len(tensor.chunks[0]) > 4) == (task_memory != "auto")
    assert_same(tensor, expected)


def test_the_labels_of_the_real_map(data):
    rows, columns = ds.read_labels(data / "images/hg19.GM12878-MboI.matrix.2000kb.cool")
    assert (len(rows), rows[0], rows[125]) == (1561, "chr1:0-2000000", "chr2:0-2000000")
    assert rows.tolist() == columns.tolist()


def test_a_triangle_is_mirrored_and_its_diagonal_kept(saved):
    assert_tensor(ds.read(saved(), dtype="f4", chunks=3), np.maximum(UPPER, UPPER.T).astype("f4"))


def test_a_square_map_is_not_mirrored(saved):
    path = saved(attrs={"storage-mode": "square"}, bin1_id=[0, 2, 2], bin2_id=[0, 0, 1])
    assert_tensor(ds.read(path), UPPER.T)


def test_a_map_with_no_pixels(saved):
    assert_tensor(ds.read(saved(**{name: np.zeros(0, int) for name in PIXELS})), 0 * UPPER)


def test_one_of_several_resolutions_at_a_url(saved):
    saved("resolutions/1000", attrs={"nbins": 9})
    url = f"memory://{uuid.uuid4().hex}.mcool"
    fsspec.filesystem("memory").pipe_file(url, saved("resolutions/5000").read_bytes())
    assert_same(ds.read(url, format="cool", key="resolutions/5000"), np.maximum(UPPER, UPPER.T))
    with pytest.raises(ValueError, match=r"one of \['resolutions/1000', 'resolutions/5000'\]"):
        ds.read(url, format="cool")


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"bin2_id": [0, 2, 4]}, IndexError, "bin2_id.* holds 4 at position 2"),
        ({"bin1_id": [0, -1, 1]}, IndexError, "bin1_id.* holds -1"),
        ({"bin1_id": [0, 0, 3]}, ValueError, "pixel 2 is below the diagonal"),
        ({"bin1_id": [0.0, 0.0, 1.0]}, TypeError, "integers are needed"),
        ({"count": [1, 2]}, ValueError, "2 counts"),
        ({"count": None}, ValueError, "no array 'count'"),
        ({"attrs": {"nnz": 10**15}}, ValueError, "states 1000000000000000"),
        ({"attrs": {"nbins": -1}}, ValueError, "at least 0"),
        ({"attrs": {"storage-mode": "lower"}}, ValueError, "storage-mode is 'lower'"),
    ],
)
def test_a_wrong_map_is_refused(saved, changes, error, message):
    with pytest.raises(error, match=rf"map\.cool: .*{message}"):
        ds.read(saved(**changes)).compute()


def test_a_map_is_not_written_and_names_its_extra(saved, monkeypatch):
    path = saved()
    with pytest.raises(ValueError, match="read but not written"):
        ds.eye(2).write(path, overwrite=True)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match="h5py: install the 'cool' extra"):
        ds.read(path)


def test_a_key_after_two_colons(saved):
    path = saved("resolutions/1000")
    path = path.rename(path.with_suffix(".mcool"))
    url = f"memory://{uuid.uuid4().hex}.mcool"
    fsspec.filesystem("memory").pipe(url, path.read_bytes())
    for uri in (f"{path}::/resolutions/1000", f"{url}::resolutions/1000"):
        assert_same(ds.read(uri), np.maximum(UPPER, UPPER.T))
    with pytest.raises(ValueError, match=r"at key='resolutions/5'; pass key="):
        ds.read(f"{path}::/resolutions/5")
    with pytest.raises(ValueError, match="takes no key="):
        ds.read(f"{path}::/resolutions/1000", key="a")


@pytest.mark.parametrize("length", [0, 20])
def test_a_map_with_no_pixels_may_have_untrimmed_columns(saved, length):
    path = saved(attrs={"nnz": 0}, **dict.fromkeys(PIXELS, np.zeros(length, "i4")))
    assert_tensor(ds.read(path), np.zeros((4, 4), "i4"))
    with pytest.raises(ValueError, match="it states 0"):
        ds.read(saved("other", attrs={"nnz": 0}), key="other")
