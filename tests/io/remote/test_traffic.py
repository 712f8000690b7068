"""How many requests and bytes a read takes, and what it does when a request fails."""

import collections
import gc
import itertools
import json

import dask
import h5py
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from reference import assert_same
from remote import DENSE, ON_THE_WEB, read, save, save_cool, write
from saving import tiny_tasks
from servers import s3_error
from werkzeug import Response

import dsparse as ds
from dsparse.io.access import downloads, requests

MATRIX = sp.random_array((4000, 4000), density=0.01, format="csr", rng=0)


def size_of(path):
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def assert_equal(tensor, matrix):
    found = tensor.to_scipy()
    assert found.shape == matrix.shape and (found != matrix).nnz == 0


@pytest.fixture(params=["s3", "web"])
def server(request):
    return request.getfixturevalue(request.param)


def publish(server, path):
    if hasattr(server, "upload"):
        server.upload(path, path.name)


@pytest.fixture
def store(server, tmp_path):
    ds.asarray(MATRIX, chunks=(1000, 2000)).write(path := tmp_path / "x.dsparse")
    publish(server, path)
    return path


@pytest.mark.slow
def test_a_whole_store_takes_a_request_for_each_file(server, store, anywhere):
    assert_equal(read(server, store.name), MATRIX)
    assert len(server.log) == 1 + 8
    assert server.bytes_sent == size_of(store)


@pytest.mark.parametrize("name", ["y.npz", "y.mtx", "y.parquet/", "y.dsparse"])
@pytest.mark.slow
def test_converting_a_store_fetches_it_once(server, store, name, anywhere):
    with tiny_tasks("4 MB"):
        read(server, store.name).write(f"{store.parent}/{name}")
    assert server.bytes_sent <= 1.2 * size_of(store)
    assert_equal(ds.read(store.parent / name), MATRIX)


@pytest.mark.slow
def test_a_slice_fetches_only_its_blocks(server, store, anywhere):
    blocks = json.loads((store / "manifest.json").read_text())["blocks"]
    wanted = [block["file"] for block in blocks if block["index"] in ([1, 1], [2, 1])]
    a = read(server, store.name)[1500:2500, 2100:]
    assert a.explain().steps and len(server.log) == 1
    assert_equal(a, MATRIX[1500:2500, 2100:])
    assert sorted(served.path.rpartition("/")[2] for served in server.log[1:]) == sorted(wanted)


@pytest.mark.parametrize("name", "cool h5ad zarr parquet npz mtx csv.gz".split())
@pytest.mark.parametrize("task_memory", ["auto", "2 MB"])
def test_other_formats_are_fetched_about_once(web, name, task_memory):
    path, expected = web.folder / f"x.{name}", MATRIX
    if name == "cool":
        save_cool(path, upper := sp.triu(MATRIX, 1))
        expected = upper + upper.T
    else:
        ds.asarray(MATRIX).write(path)
    # On one thread, since two that want a page at the same moment both fetch it.
    with tiny_tasks(task_memory), dask.config.set(scheduler="sync"):
        assert_equal(read(web, path.name), expected)
    assert web.bytes_sent <= 1.2 * size_of(path)
    assert sum(served.method == "GET" for served in web.log) <= 30 + size_of(path) / 50_000


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(requests, "_FIRST_PAUSE_SECONDS", 0)


def cut_short(reply):
    reply.automatically_set_content_length = False
    reply.set_data(reply.get_data()[: len(reply.get_data()) // 2])
    return reply


@pytest.mark.parametrize("fault", [429, 500, 503, "cut short"])
@pytest.mark.parametrize("name", ON_THE_WEB)
def test_a_passing_fault_is_retried(web, name, fault, impatient):
    save(web.folder, name)
    counts = collections.defaultdict(itertools.count)

    def two_of_three(request):
        if next(counts[request.method, request.path]) % 3 < 2:
            return cut_short(web.reply(request)) if fault == "cut short" else Response(status=fault)

    web.intercept = two_of_three
    assert_same(read(web, name), DENSE)


def test_no_collection_can_start_while_h5py_waits_for_a_request(web, monkeypatch):
    """One that freed an h5py object on fsspec's thread would wait for h5py's lock for ever."""
    ds.asarray(MATRIX).write(web.folder / "x.h5ad")
    fetch, collecting = downloads.part, []

    def watched(*arguments):
        if h5py._objects.phil._is_owned():
            collecting.append(gc.isenabled())
        return fetch(*arguments)

    monkeypatch.setattr(downloads, "part", watched)
    with tiny_tasks("2 MB"):
        tensor = read(web, "x.h5ad")
        assert_equal(tensor, MATRIX)
    assert collecting and not any(collecting) and gc.isenabled()

    monkeypatch.setattr(downloads, "part", lambda *_: b"")
    with pytest.raises(ValueError, match="has changed") as kept:
        tensor.compute()
    assert kept.traceback and gc.isenabled()


@pytest.mark.parametrize("name", ON_THE_WEB)
def test_a_lasting_fault_at_any_request_is_reported_as_that(web, name, impatient, monkeypatch):
    """With small pages, so that it also strikes in the middle of a library's work."""
    monkeypatch.setattr(downloads, "PAGE_BYTES", 2048)
    save(web.folder, name)
    assert_same(read(web, name), DENSE)
    for good in range(len(web.log)):
        count = itertools.count()
        web.intercept = lambda _, n=count, good=good: (
            Response(status=503) if next(n) >= good else None
        )
        with pytest.raises(OSError, match=f"answered 503.*{name}"):
            read(web, name).compute()


@pytest.mark.parametrize("name", ["x.dsparse", "x.zarr", "x.h5ad", "parts.parquet/"])
def test_a_fault_on_s3_is_retried_or_reported(s3, name, anywhere):
    write(ds.asarray(DENSE, chunks=3), s3, name)
    victim = max(key for key in s3.objects() if "/data/0" in key or ".zarr" not in key)
    victim = min(s3.objects()) if name == "x.dsparse" else victim
    for failures in (1, 1000):
        count = itertools.count()

        def intercept(request, count=count, failures=failures):
            if request.path.endswith(victim) and next(count) < failures:
                return s3_error(500, "InternalError")

        s3.intercept = intercept
        if failures == 1:
            assert_same(read(s3, name), DENSE)
        else:
            with pytest.raises(OSError, match=victim):
                read(s3, name).compute()
        assert next(count) > 1


def test_a_sharded_zarr_array_is_read_by_ranges(web):
    dense = np.random.default_rng(0).random((400, 400))
    group = zarr.open_group(web.folder / "x.zarr", mode="w", zarr_format=3)
    group.create_array("X", data=dense, chunks=(20, 400), shards=(200, 400))
    for web.style in ("plain", "no ranges"):
        with tiny_tasks("1 MB"):
            assert_same(read(web, "x.zarr"), dense)
    assert any(served.status == 206 for served in web.log)
