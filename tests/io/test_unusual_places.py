"""Local paths that are not plain files in a plain folder."""

import errno
import os
import sys
from contextlib import nullcontext

import dask.array as da
import pytest
from reference import assert_same
from remote import DENSE, WRITTEN

import dsparse as ds

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="these places are POSIX's")


@pytest.mark.parametrize("name", WRITTEN)
def test_a_name_that_looks_like_part_of_a_url(tmp_path, name):
    path = f"{tmp_path}/a?b#c%20d:e[f]*/{name}"
    for scale in (1, 2):
        ds.asarray(DENSE * scale).write(path, overwrite=True)
    assert_same(ds.read(path), DENSE * 2)
    assert [os.listdir(folder) for folder in tmp_path.iterdir()] == [[name.rstrip("/")]]


@pytest.mark.parametrize("name", WRITTEN)
def test_a_pipe_or_a_device_is_not_replaced(tmp_path, name):
    os.mkfifo(pipe := tmp_path / name)
    with pytest.raises(FileExistsError, match="left alone"):
        ds.asarray(DENSE).write(f"{tmp_path}/{name}", overwrite=True)
    assert pipe.is_fifo() and list(tmp_path.iterdir()) == [pipe]


def test_a_part_that_is_a_broken_link_is_not_passed_over(tmp_path):
    folder = tmp_path / "t.parquet"
    ds.asarray(DENSE).write(folder / "a.parquet")
    (folder / "b.parquet").symlink_to(tmp_path / "not fetched")
    with pytest.raises(FileNotFoundError, match=r"b\.parquet"):
        ds.read(folder)


@pytest.mark.parametrize("name", ["x.dsparse", "x.zarr", "x.parquet/"])
def test_a_folder_of_broken_links_is_not_empty(tmp_path, name):
    (tmp_path / name).mkdir()
    (link := tmp_path / name / "notes").symlink_to(tmp_path / "not mounted")
    with pytest.raises(FileExistsError, match="left alone"):
        ds.asarray(DENSE).write(f"{tmp_path}/{name}")
    assert link.is_symlink()


@pytest.mark.parametrize("name", WRITTEN)
def test_a_read_only_folder_tells_first_that_the_file_exists(tmp_path, name, monkeypatch):
    ds.asarray(DENSE).write(path := f"{tmp_path}/{name}")

    def refuse(file, *arguments):  # permissions would not stop root
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), file)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)
        with pytest.raises(FileExistsError, match="overwrite=True"):
            ds.eye(2).write(path)
        with pytest.raises(OSError, match=f"Read-only.*{name.rstrip('/')}'"):
            ds.eye(2).write(path, overwrite=True)
    assert_same(ds.read(path), DENSE)


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("name", ["x.dsparse", "x.zarr", "x.npy"])
def test_a_link_that_is_repointed_during_a_write(tmp_path, name, fails):
    first, second, latest = (tmp_path / f"{stem}{name}" for stem in ("1", "2", ""))
    ds.asarray(DENSE).write(first)
    ds.asarray(DENSE * 2).write(second)
    latest.symlink_to(first)

    def repoint(block):
        latest.unlink()
        latest.symlink_to(second)
        if fails:
            raise ZeroDivisionError
        return block

    new = ds.asarray(da.from_array(DENSE * 3).map_blocks(repoint, meta=DENSE[:0, :0]))
    with pytest.raises(ZeroDivisionError) if fails else nullcontext():
        new.write(latest, overwrite=True)
    assert_same(ds.read(first), DENSE if fails else DENSE * 3)
    assert_same(ds.read(second), DENSE * 2)


@pytest.mark.parametrize("name", WRITTEN)
def test_a_name_that_looks_like_a_chain_of_urls(tmp_path, name):
    (tmp_path / "run").mkdir()
    (notes := tmp_path / "run" / "notes").touch()
    for scale in (1, 2):
        ds.asarray(DENSE * scale).write(path := f"{tmp_path}/run::1/{name}", overwrite=True)
    assert_same(ds.read(path), DENSE * 2)
    assert list(notes.parent.iterdir()) == [notes]
