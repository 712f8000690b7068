"""Reading and writing every format on S3."""

import io
import sys

import dask.array as da
import fsspec
import numpy as np
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from commands import assert_refused, run
from reference import assert_same
from remote import DENSE, FILES, FOLDERS, WRITTEN, printed, read, save, write
from saving import tiny_tasks
from servers import SECRET, s3_error

import dsparse as ds


@pytest.mark.parametrize("name", WRITTEN)
def test_from_a_bucket_onto_itself(s3, name, anywhere, tmp_path):
    write(ds.asarray(DENSE, chunks=3), s3, name)
    a = read(s3, name)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write(a, s3, name)
    write(a @ a, s3, name, overwrite=True)
    assert_same(read(s3, name), DENSE @ DENSE)
    objects = s3.objects()
    assert all(key.startswith(name) and "unfinished" not in key for key in objects)
    assert name != "x.dsparse" or len({key.split("/")[1] for key in objects}) == 2


@pytest.mark.parametrize("name", WRITTEN)
def test_credentials_that_are_limited_to_a_prefix(s3, name):
    s3.limit_to("team/")
    for scale in (1, 2):
        write(ds.asarray(DENSE * scale, chunks=3), s3, f"team/{name}", overwrite=scale == 2)
    assert_same(read(s3, f"team/{name}"), DENSE * 2)
    assert not any(".draft-" in key for key in s3.objects())
    with pytest.raises(FileNotFoundError, match="team/no"):
        read(s3, f"team/no{name}")
    with pytest.raises(PermissionError, match=f"other/{name[:3]}"):
        write(ds.eye(2), s3, f"other/{name}")


def test_limited_credentials_tell_a_folder_from_names_that_start_alike(s3):
    s3.limit_to("team/")
    for key in ("team/x.dsparse.old", "team/x.dsparse-2/notes", "team/x.dsparse2"):
        s3.put(key, b"1")
    with pytest.raises(FileNotFoundError, match=r"team/x\.dsparse"):
        read(s3, "team/x.dsparse")
    write(ds.asarray(DENSE), s3, "team/x.dsparse")
    assert_same(read(s3, "team/x.dsparse"), DENSE)


@pytest.mark.parametrize("name", WRITTEN)
def test_a_mistyped_bucket_is_refused_before_any_work(s3, name):
    url = f"s3://{s3.name}-typo/{name}"
    never = da.ones((2, 2)).map_blocks(lambda block: pytest.fail("computed"), meta=DENSE[:0, :0])
    for call in (ds.asarray(never).write, ds.read):
        with pytest.raises(OSError, match=f"bucket does not exist.*{s3.name}-typo"):
            call(url, storage_options=s3.options)
    assert {served.method for served in s3.log} <= {"GET", "HEAD"}


@pytest.mark.parametrize("name", WRITTEN)
def test_what_another_process_wrote_is_seen(s3, name, tmp_path):
    filesystem = fsspec.filesystem("s3", **s3.options)  # the user's, with its cached listings
    key = f"in/{name}".rstrip("/")
    s3.put("in/other", b"1")
    for number, dense in enumerate([DENSE, DENSE[::-1, ::-1], np.kron(DENSE, np.ones((2, 2)))]):
        filesystem.find(s3.name)
        for old in s3.objects().keys() - {"in/other"}:
            s3.boto.delete_object(Bucket=s3.name, Key=old)
        (folder := tmp_path / str(number)).mkdir()
        dense = dense + np.eye(len(dense))
        s3.upload(save(folder, name, dense), key)
        with pytest.raises(FileExistsError):
            write(ds.eye(2), s3, f"in/{name}")
        assert_same(read(s3, key), dense)


def test_a_file_that_is_replaced_by_one_of_its_size_is_noticed(s3):
    write(ds.asarray(DENSE), s3, "x.npy")
    opened = read(s3, "x.npy")
    write(ds.asarray(DENSE + 1), s3, "x.npy", overwrite=True)
    with pytest.raises(ValueError, match="has changed"):
        opened.compute()


@pytest.mark.parametrize("ending", ["/", "", "_$folder$"])
@pytest.mark.parametrize("name", FOLDERS)
def test_folder_markers_are_not_files(s3, name, ending):
    s3.put(name.rstrip("/") + "/", b"")
    write(ds.asarray(DENSE, chunks=3), s3, name)  # into an empty folder, so without overwrite
    keys = [key.split("/") for key in s3.objects()]
    for folder in {"/".join(steps[:depth]) for steps in keys for depth in range(1, len(steps))}:
        s3.put(folder + ending, b"")
    assert_same(read(s3, name), DENSE)
    write(ds.asarray(DENSE * 2), s3, name, overwrite=True)
    assert_same(read(s3, name), DENSE * 2)


@pytest.mark.parametrize("ending", ["/", "", "_$folder$"])
def test_markers_among_parquet_partitions(s3, ending):
    for row in (0, 1):
        table, file = ds.asarray(DENSE[row]).to_arrow(["j", "value"]), io.BytesIO()
        pq.write_table(table.replace_schema_metadata(), file, store_schema=False)
        s3.put(f"t.parquet/i={row}/part.parquet", file.getvalue())
        s3.put(f"t.parquet/i={row}{ending}", b"")
    assert_same(read(s3, "t.parquet", columns=["i", "j", "value"], shape=(2, 6)), DENSE[:2])


@pytest.mark.parametrize("name", ["x.h5ad", "x.zarr"])
def test_a_matrix_is_added(s3, name):
    write(ds.asarray(DENSE), s3, name, labels=(list("abcdef"), None))
    write(read(s3, name) * 2, s3, name, key="layers/twice", overwrite=True)
    assert_same(read(s3, name, key="layers/twice") - read(s3, name), DENSE)
    assert ds.read_labels(s3.url(name), storage_options=s3.options)[0].tolist() == list("abcdef")


def test_a_file_and_a_folder_do_not_replace_each_other(s3):
    for name, is_folder in (("a.parquet", True), ("b.parquet", False)):
        write(ds.asarray(DENSE), s3, name, folder=is_folder)
        with pytest.raises(FileExistsError, match="cannot replace safely at a URL"):
            write(ds.eye(2), s3, name, folder=not is_folder, overwrite=True)
        assert_same(read(s3, name), DENSE)


def test_a_cache_in_the_url_does_not_mislead_a_write(s3, tmp_path):
    url = f"simplecache::{s3.url('x.dsparse')}"
    options = {"s3": s3.options, "simplecache": {"cache_storage": str(tmp_path)}}
    ds.asarray(DENSE).write(url, storage_options=options)
    assert_same(ds.read(url, storage_options=options), DENSE)
    ds.asarray(DENSE * 2).write(url, storage_options=options, overwrite=True)
    assert_same(read(s3, "x.dsparse"), DENSE * 2)


def test_an_upload_in_parts_that_fails_leaves_no_parts(s3):
    s3.options["default_block_size"] = 5 << 20
    dense = np.random.default_rng(0).random((1500, 1000))
    with tiny_tasks("8 MB"):
        write(ds.asarray(dense), s3, "x.npy")
        s3.intercept = lambda r: (
            s3_error(403, "AccessDenied") if r.args.get("partNumber") == "2" else None
        )
        with pytest.raises(PermissionError, match=r"x\.npy"):
            write(ds.asarray(dense + 1), s3, "x.npy", overwrite=True)
    assert_same(np.load(io.BytesIO(s3.objects()["x.npy"])), dense)
    assert not s3.boto.list_multipart_uploads(Bucket=s3.name).get("Uploads")


def test_scipy_reads_what_was_streamed_to_a_bucket(s3):
    write(ds.asarray(DENSE), s3, "x.npz")
    assert_same(sp.load_npz(io.BytesIO(s3.objects()["x.npz"])).toarray(), DENSE)


@pytest.mark.parametrize("name", [FILES[0], *FOLDERS])
def test_keys_stay_out_of_messages(s3, name):
    write(ds.asarray(DENSE), s3, name)
    a = read(s3, name)
    assert SECRET not in f"{a!r} {a.explain()} {a._repr_html_()} {dict(a.__dask_graph__())}"
    s3.intercept = lambda request: s3_error(400, f"BadKey {SECRET}")
    for call in (a.compute, lambda: write(a, s3, name, overwrite=True)):
        with pytest.raises(OSError, match=name.rstrip("/")) as caught:
            call()
        assert SECRET not in printed(caught.value)


def test_the_command_line(s3):
    write(ds.asarray(DENSE), s3, "x.zarr")
    options = [f"--{side}-option=storage_options={s3.options!r}" for side in ("read", "write")]
    assert run("convert", s3.url("x.zarr"), s3.url("y.parquet/"), *options).returncode == 0
    assert_same(read(s3, "y.parquet"), DENSE)
    typo = f"s3://{s3.name}-typo/y.dsparse"
    assert_refused(run("convert", s3.url("x.zarr"), typo, *options), f"{typo}: The bucket does not")


def test_the_extra_is_named(s3, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(ImportError, match="the 's3' extra"):
        read(s3, "x.dsparse")
