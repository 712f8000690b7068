"""Writes at a URL that are killed, fail or race: a reader finds the old, the new or an error."""

import itertools
import shutil
import signal
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask.array as da
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pytest
import zarr
from racing import race
from reference import assert_same
from remote import DENSE, FILES, FOLDERS, WRITTEN, read, save, write
from servers import s3_error

import dsparse as ds
from dsparse.io.access.places import Place
from dsparse.io.access.requests import request
from dsparse.io.atomic import markers

OLD, NEW = DENSE, DENSE * 2  # alike but for their values, so that no check of sizes tells a mixture


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(markers, "_POLL_SECONDS", 0.001)


def states_during(s3, call):
    """The bucket before each change that `call` makes, as a kill would leave it, and at the end."""
    states, lock = [], threading.Lock()

    def intercept(request):
        if request.method not in ("GET", "HEAD"):
            with lock:
                states.append(s3.objects())
                return s3.reply(request)

    s3.intercept = intercept
    call()
    s3.intercept = lambda request: None
    return [*states, s3.objects()]


def restore(objects, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for key, content in objects.items():
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        (folder / key).write_bytes(content)


def which(call, *candidates):
    """The number of the candidate that `call` reads, or None if it raises. Anything else fails."""
    try:
        found = call()
    except (OSError, ValueError, KeyError, pa.ArrowException):
        return None
    (number,) = [n for n, dense in enumerate(candidates) if np.array_equal(found, dense)]
    return number


def by_others(path):
    if path.suffix == ".zarr":  # straight to the array, past the group's own files
        return zarr.open_array(path / "X/data", mode="r")[:]
    return np.sort(pyarrow.dataset.dataset(path).to_table()["value"].to_numpy())


@pytest.mark.parametrize("has_old", [False, True], ids=["new", "overwrite"])
@pytest.mark.parametrize("name", WRITTEN)
def test_at_every_step_a_reader_finds_the_old_the_new_or_an_error(s3, name, has_old, tmp_path):
    if has_old:
        s3.upload(save(tmp_path, name, OLD), name.rstrip("/"))
    new, path, seen = ds.asarray(NEW, chunks=(3, -1)), tmp_path / "state" / name, []
    for objects in states_during(s3, lambda: write(new, s3, name, overwrite=has_old)):
        restore(objects, path.parent)
        seen.append(which(lambda: ds.read(path).to_numpy(), OLD, NEW))
        assert all(key.startswith((name, ".")) for key in objects)
        assert name not in FILES or list(objects) in ([], [name])
        if name in ("x.zarr", "parts.parquet/"):
            order = np.array if name == "x.zarr" else np.sort
            which(lambda: by_others(path), order(OLD[OLD != 0]), order(NEW[NEW != 0]))
    has_gap = name in ("x.zarr", "parts.parquet/")
    expected = [None, 1] if not has_old else [0, None, 1] if has_gap else [0, 1]
    assert [outcome for outcome, _ in itertools.groupby(seen)] == expected


@pytest.mark.parametrize("name", WRITTEN)
def test_a_failed_job_leaves_the_bucket_as_it_was(s3, name, tmp_path):
    wrong = ds.from_coo(da.from_array(np.array([[7], [0]])), 1, DENSE.shape)
    for _ in ("new", "overwrite"):
        before = s3.objects()
        with pytest.raises(IndexError):
            write(wrong, s3, name, overwrite=True)
        assert s3.objects() == before
        s3.upload(tmp_path / name if before else save(tmp_path, name), name.rstrip("/"))


def refuse_copies(request):
    return s3_error(403, "AccessDenied") if "x-amz-copy-source" in request.headers else None


@pytest.mark.parametrize("name", ["x.zarr", "parts.parquet/"])
def test_a_folder_that_fails_while_it_is_published(s3, name, tmp_path):
    s3.intercept = refuse_copies
    with pytest.raises(PermissionError):
        write(ds.asarray(NEW), s3, name)
    assert not s3.objects()

    s3.upload(save(tmp_path, name), name.rstrip("/"))
    with pytest.raises(OSError, match="half replaced") as caught:
        write(ds.asarray(NEW), s3, name, overwrite=True)
    with pytest.raises(ValueError, match="is incomplete"):
        read(s3, name)
    kept = str(caught.value).partition("is at ")[2].partition(". The cause")[0]
    format = name.strip("/").rpartition(".")[2]
    assert_same(ds.read(kept, format=format, storage_options=s3.options), NEW)

    s3.intercept = lambda request: None
    write(ds.asarray(NEW * 2), s3, name, overwrite=True)
    assert_same(read(s3, name), NEW * 2)


def test_an_interrupt_while_a_folder_is_published_tells_where_the_data_is(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    ds.asarray(OLD).write(url := f"memory://{uuid.uuid4().hex}/t.parquet/")
    monkeypatch.setattr(Place, "copy_files", interrupt)
    with pytest.raises(KeyboardInterrupt, match="half replaced") as caught:
        ds.asarray(NEW).write(url, overwrite=True)
    kept = caught.value.__notes__[0].partition("is at ")[2].removesuffix(".")
    assert_same(ds.read(kept, format="parquet"), NEW)


def test_what_was_fetched_of_a_replaced_file_is_not_mixed_with_the_new():
    ds.asarray(np.ones((200, 200))).write(url := f"memory://{uuid.uuid4().hex}/x.npy")
    opened = ds.read(url)
    ds.asarray(np.full((200, 200), 2.0)).write(url, overwrite=True)
    assert_same(opened, np.full((200, 200), 2.0))


def test_a_file_that_is_replaced_while_a_task_reads_it(s3, tmp_path):
    old, new = (save(tmp_path, f"{n}.npy", np.full((200, 200), n)) for n in (1.0, 2.0))
    s3.upload(old, "x.npy")
    opened = read(s3, "x.npy", chunks=-1)
    s3.intercept = lambda request: s3.upload(new, "x.npy") if request.method == "GET" else None
    with pytest.raises(ValueError, match="has changed"):
        opened.compute()


def test_a_killed_writers_marker_is_waited_out(s3, monkeypatch):
    monkeypatch.setattr(markers, "_DEAD_SECONDS", 0.2)
    new = ds.asarray(NEW, chunks=(3, -1))
    states = states_during(s3, lambda: write(new, s3, "t.parquet/"))
    torn = next(s for s in states if sum(key.startswith("t.parquet/") for key in s) == 2)
    for key, content in torn.items():
        s3.put(key, content)
    with pytest.raises(ValueError, match="is incomplete"):
        read(s3, "t.parquet")
    write(ds.asarray(OLD), s3, "t.parquet/", overwrite=True)
    assert_same(read(s3, "t.parquet"), OLD)


@pytest.mark.parametrize("beats", [True, False], ids=["slow", "stalled"])
def test_a_writer_that_takes_long_over_a_folder(s3, monkeypatch, beats):
    monkeypatch.setattr(markers, "_DEAD_SECONDS", 1)
    monkeypatch.setattr(markers, "_POLL_SECONDS", 0.1)
    monkeypatch.setattr(markers, "_BEAT_SECONDS", 0.05 if beats else 100)
    second = threading.Thread(
        target=write, args=(ds.asarray(NEW), s3, "t.parquet/"), kwargs={"overwrite": True}
    )

    def intercept(request):
        if "x-amz-copy-source" in request.headers and second.ident is None:
            second.start()
            second.join(2.5 if beats else 60)

    s3.intercept = intercept
    if beats:
        write(ds.asarray(OLD), s3, "t.parquet/")
        second.join()
        assert_same(read(s3, "t.parquet"), NEW)
    else:
        with pytest.raises(OSError, match="stalled"):
            write(ds.asarray(OLD), s3, "t.parquet/")
        with pytest.raises(ValueError, match="is incomplete"):
            read(s3, "t.parquet")


def test_a_killed_first_write_does_not_stop_the_next(s3):
    states = states_during(s3, lambda: write(ds.asarray(OLD), s3, "x.dsparse"))
    for key, content in next(s for s in states if any(".arrow" in key for key in s)).items():
        s3.put(key.replace("x.", "y.", 1), content)
    write(ds.asarray(NEW), s3, "y.dsparse")
    assert_same(read(s3, "y.dsparse"), NEW)


def test_a_manifest_that_arrives_though_its_request_fails_keeps_its_data(s3):
    def intercept(request):
        if request.method == "PUT" and request.path.endswith("manifest.json"):
            s3.reply(request)
            return s3_error(400, "RequestTimeTooSkewed")

    write(ds.asarray(OLD), s3, "x.dsparse")
    s3.intercept = intercept
    with pytest.raises(OSError, match="manifest"):
        write(ds.asarray(NEW), s3, "x.dsparse", overwrite=True)
    assert_same(read(s3, "x.dsparse"), NEW)


def test_a_zarr_folder_that_goes_under_a_reader_is_not_zeros(s3, tmp_path):
    s3.upload(save(tmp_path, "x.zarr"), "x.zarr")

    def intercept(request):
        if request.path.endswith("X/data/0"):
            for key in ("x.zarr/.zgroup", "x.zarr/X/data/0"):
                s3.boto.delete_object(Bucket=s3.name, Key=key)

    s3.intercept = intercept
    with pytest.raises(ValueError, match=r"x\.zarr"):
        read(s3, "x.zarr").compute()


@pytest.mark.parametrize("name", ["x.h5ad", "x.zarr"])
def test_adding_a_matrix_does_not_undo_a_write_in_between(name):
    url = f"memory://{uuid.uuid4().hex}/{name}"
    ds.asarray(OLD).write(url)

    def interrupt(block):
        thread = threading.Thread(
            target=ds.asarray(NEW).write, args=[url], kwargs={"overwrite": True}
        )
        thread.start()
        thread.join()
        return block

    late = ds.asarray(da.from_array(OLD).map_blocks(interrupt, meta=OLD[:0, :0]))
    with pytest.raises(FileExistsError, match="was replaced while"):
        late.write(url, key="layers/late", overwrite=True)
    assert_same(ds.read(url), NEW)


def is_request(event, frame, function):
    return event == "call" and frame.f_code is request.__code__


@pytest.mark.parametrize("has_old", [False, True], ids=["new", "overwrite"])
@pytest.mark.parametrize("name", ["x.npy", "x.dsparse", "parts.parquet/"])
@pytest.mark.slow
def test_a_switch_between_two_writers_at_every_request(name, has_old):
    tensors, winners = [ds.asarray(NEW * n, chunks=(3, -1)) for n in (1, 2)], set()

    def run(turns):
        root = f"memory://{uuid.uuid4().hex}"
        url, memory = f"{root}/{name}", fsspec.filesystem("memory")
        if has_old:
            ds.asarray(OLD).write(url)
        errors, steps = race(
            [partial(t.write, url, overwrite=True) for t in tensors], turns, is_request
        )
        assert errors == [None, None]
        winners.add(which(lambda: ds.read(url).to_numpy(), NEW, NEW * 2))
        assert len(memory.find(root)) == {"x.npy": 1, "x.dsparse": 3}.get(name, 2)
        memory.rm(root, recursive=True)
        return steps[0]

    for step in range(run([1000])):
        run([step])
        run(itertools.chain([step], itertools.repeat(1)))
    assert winners == {0, 1}


@pytest.mark.parametrize("name", FOLDERS)
def test_racing_overwrites_on_s3(s3, name):
    tensors = [ds.asarray(DENSE * n, chunks=(3, -1)) for n in (1, 2, 3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda tensor: write(tensor, s3, name, overwrite=True), tensors))
    assert which(lambda: read(s3, name).to_numpy(), DENSE, DENSE * 2, DENSE * 3) is not None
    assert not [
        key for key in s3.objects() if key[0] == "." or ".lock" in key or "unfinished" in key
    ]


@pytest.mark.parametrize("name", ["x.zarr", "parts.parquet/"])
def test_credentials_that_cannot_delete_leave_a_folder_as_it_was(s3, name):
    write(ds.asarray(OLD), s3, name)
    before = s3.objects()

    def intercept(request):
        if request.method == "DELETE" or "delete" in request.args:
            return s3_error(403, "AccessDenied")

    s3.intercept = intercept
    for target in (name, f"new/{name}"):
        with pytest.raises(PermissionError, match="permission to delete"):
            write(ds.asarray(NEW), s3, target, overwrite=True)
    assert s3.objects() == before


def test_a_marker_that_cannot_be_removed_is_named(s3):
    def intercept(request):
        if request.method == "DELETE" and any("unfinished" in key for key in s3.objects()):
            return s3_error(400, "OperationAborted")

    s3.intercept = intercept
    with pytest.raises(OSError, match="until this file is deleted") as caught:
        write(ds.asarray(NEW), s3, "t.parquet/")
    s3.boto.delete_object(Bucket=s3.name, Key=caught.value.filename.removeprefix(s3.url("")))
    assert_same(read(s3, "t.parquet"), NEW)


@pytest.mark.skipif(sys.platform == "win32", reason="a thread cannot be sent a signal")
@pytest.mark.parametrize("has_old", [False, True], ids=["new", "overwrite"])
@pytest.mark.parametrize("name", ["x.dsparse", "parts.parquet/"])
def test_an_interrupted_upload_does_not_arrive_after_the_cleaning_up(s3, name, has_old):
    def interrupt_at(step):
        uploads, arrived = itertools.count(), threading.Event()

        def intercept(request):
            if request.method == "PUT" and next(uploads) == step:
                time.sleep(0.05)  # until the writer is waiting for the reply
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                time.sleep(0.3)
                reply = s3.reply(request)
                arrived.set()
                return reply

        s3.intercept = intercept
        with pytest.raises(KeyboardInterrupt):
            write(ds.asarray(NEW), s3, name, overwrite=True)
        assert arrived.wait(30)

    if has_old:
        write(ds.asarray(OLD), s3, name)
    before = s3.objects()
    for step in range(2):  # a block, and the lock or the marker
        interrupt_at(step)
        assert s3.objects() == before
