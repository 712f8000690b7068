"""The native store: round trips, all-or-nothing writes, and damage."""

import json
import mmap
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
import weakref
import zlib
from pathlib import Path

import dask
import dask.array as da
import fsspec
import numpy as np
import pyarrow as pa
import pytest
import reference
from reference import DTYPES, any_tensor, assert_same, assert_tensor, random_dense

import dsparse as ds
from dsparse.io.access.places import Place
from dsparse.io.store import block_files, manifest

DENSE = np.diag(np.arange(1.0, 13))


@pytest.fixture
def store(tmp_path):
    ds.asarray(DENSE, chunks=(6, 12)).write(tmp_path / "x.dsparse")
    return tmp_path / "x.dsparse"


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def with_hook(hook):
    """A lazy tensor of ones that calls `hook` before its last block is made."""

    def make(block, block_id=None):
        if block_id[0] == 3:
            hook()
        return block

    return ds.asarray(da.ones((4, 3), chunks=(1, 3)).map_blocks(make, meta=np.zeros((0, 0))))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_round_trip(dtype, tmp_path):
    rng = np.random.default_rng(dtype.num)
    for compression in (None, "lz4", "zstd") * 3:
        shape = tuple(map(int, rng.choice([0, 1, 2, 5, 5, 9, 9], rng.integers(0, 4))))
        dense = random_dense(rng, shape, dtype, non_finite=True)
        tensor = any_tensor(rng, dense)
        tensor.write(tmp_path / "x.dsparse", overwrite=True, compression=compression)
        opened = ds.read(tmp_path / "x.dsparse")
        assert opened.chunks == tensor.chunks
        assert_tensor(opened, dense)
        assert_tensor(
            ds.read(tmp_path / "x.dsparse", chunks=2, dtype=complex), dense.astype(complex)
        )
    assert len(list((tmp_path / "x.dsparse").iterdir())) == 2


@pytest.mark.parametrize("split", ["auto", "rows", "columns", "inner", "grid", "fetch"])
def test_product_from_a_store_onto_itself(store, split, anywhere):
    a = ds.read(store)
    ds.matmul(a, a.T, split=split).write(store, overwrite=True)
    assert_same(ds.read(store), DENSE @ DENSE)
    with pytest.raises(FileNotFoundError, match="overwritten"):
        a.compute()


def test_convolution_from_store_to_store(tmp_path, anywhere):
    rng = np.random.default_rng(0)
    x, w = (random_dense(rng, shape, density=0.3) for shape in ((2, 2, 12, 9), (3, 2, 5, 3)))
    ds.asarray(x, chunks=(1, 2, 2, 5)).write(tmp_path / "x.dsparse")
    bias = np.array([1.0, 0, 2])
    y = ds.conv2d(ds.read(tmp_path / "x.dsparse"), w, bias, padding=1, split="space")
    y.write(tmp_path / "y.dsparse")
    expected = reference.conv2d(x, w, bias, padding=((1, 1),) * 2)
    assert_tensor(ds.read(tmp_path / "y.dsparse").persist(), expected)


def test_through_fsspec(tmp_path):
    url = f"memory://{tmp_path.name}/x.dsparse"
    ds.asarray(DENSE, chunks=5).write(url)
    with pytest.raises(FileExistsError):
        ds.eye(2).write(url)
    with pytest.raises(ZeroDivisionError), dask.config.set(scheduler="sync"):
        with_hook(lambda: 1 / 0).write(url, overwrite=True)
    late = Place.at(f"{url}/data-{'0' * 32}", None)
    block_files.write_block(reference.block_of(DENSE, "csr"), late, (0, 0), (0, 0), None)
    (ds.read(url) @ DENSE).write(url, overwrite=True)
    assert_same(ds.read(url), DENSE @ DENSE)
    assert len(fsspec.filesystem("memory").ls(url)) == 2


def test_plain_pyarrow_reads_it_as_the_format_says(store):
    fields = json.loads((store / "manifest.json").read_text())
    dense = np.zeros(fields["shape"])
    for block in fields["blocks"]:
        table = pa.ipc.open_file(store / fields["data"] / block["file"]).read_all()
        (row,) = table.to_pylist()
        rows = (
            np.repeat(np.arange(6), np.diff(row["indptr"])) + fields["cuts"][0][block["index"][0]]
        )
        dense[rows, row["indices"]] = row["values"]
    assert_same(dense, DENSE)


def test_opening_and_planning_read_only_the_manifest(store):
    shutil.rmtree(next(store.glob("data-*")))
    a = ds.read(store)
    assert (a @ a).explain().steps[0].entries == 12


def test_stores_of_every_version_open():
    expected = np.zeros((2, 8, 40), np.complex64)
    expected[0, :4, :20], expected[0, 5, :20], expected[1, 7, 39] = 1 + 2j, 3, -4j
    expected[1, range(4), range(4)] = 5
    stores = Path(__file__).parent / "stores"
    assert_tensor(ds.read(stores / "v1-formats.dsparse"), expected)
    coords, values = ds.read(stores / "v1-huge.dsparse").to_coo()
    assert coords.tolist() == [[0, 2**39], [2**40 - 1, 3]]
    assert_same(values, np.ones(2, bool))
    x = np.zeros((1, 1, 6, 6), np.int16)
    x[0, 0, 2, 3] = 7
    y = reference.conv2d(x, np.ones((2, 1, 2, 2), np.int16), np.array([1, -2], np.int16))
    assert_tensor(ds.read(stores / "v1-fill-zstd.dsparse"), y)


def test_what_exists_is_kept(store, tmp_path):
    with pytest.raises(FileExistsError, match="overwrite=True"):
        ds.eye(2).write(store)
    (tmp_path / "folder.dsparse").mkdir()
    for path in (
        tmp_path / "file.dsparse",
        tmp_path / "folder.dsparse" / "manifest.json",
        store / "notes",
    ):
        path.write_text("mine")
    for name in ("file.dsparse", "folder.dsparse"):
        with pytest.raises(FileExistsError, match="not a dsparse store"):
            ds.eye(2).write(tmp_path / name, overwrite=True)
    (store / "manifest.json").unlink()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        ds.eye(2).write(store)
    with pytest.raises(TypeError, match="not 'no'"):
        ds.eye(2).write(store, overwrite="no")
    ds.eye(2).write(tmp_path / f"{'x' * 240}.dsparse")
    ds.eye(2).write(store, overwrite=True)
    assert (store / "notes").read_text() == "mine"
    with pytest.raises(ValueError, match="gives no format"):
        ds.eye(2).write(tmp_path / "x.bin")
    with pytest.raises(ValueError, match=r"compression .* not 'zip'"):
        ds.eye(2).write(tmp_path / "y.dsparse", compression="zip")


@pytest.mark.parametrize("name", ["x.dsparse", "new.dsparse"])
def test_a_failed_write_leaves_nothing(store, name):
    before = listing(store.parent)
    with pytest.raises(ZeroDivisionError):
        with_hook(lambda: 1 / 0).write(store.parent / name, overwrite=True)
    assert listing(store.parent) == before
    assert_same(ds.read(store), DENSE)


@pytest.mark.parametrize("name", ["x.dsparse", "new.dsparse"])
@pytest.mark.parametrize("chunks", [-1, 2], ids=["in a block", "in the manifest"])
def test_a_full_disk_leaves_nothing(store, name, chunks):
    before, tensor = listing(store.parent), ds.asarray(np.ones((20, 20)), chunks=chunks)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            tensor.write(store.parent / name, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert listing(store.parent) == before
    assert_same(ds.read(store), DENSE)


KILLED = """
import os, signal, sys, dsparse as ds
os.replace = lambda *names: os.kill(os.getpid(), signal.SIGKILL)
ds.asarray([[1, 2], [3, 4]], chunks=1).write(sys.argv[1], overwrite=True)
"""


@pytest.mark.parametrize("name", ["x.dsparse", "new.dsparse"])
@pytest.mark.slow
def test_a_killed_write_changes_nothing_and_the_next_clears_up(store, name):
    target = store.parent / name
    assert subprocess.run([sys.executable, "-c", KILLED, target]).returncode == -signal.SIGKILL
    assert len(list(store.parent.rglob("*.arrow"))) == 2 + 4
    assert target.exists() == (target == store)
    assert_same(ds.read(store), DENSE)
    ds.eye(2).write(target, overwrite=target == store)
    assert len(list(store.parent.rglob("*.arrow"))) == (1 if target == store else 3)


@pytest.mark.parametrize("name", ["x.dsparse", "new.dsparse"])
def test_of_two_writes_at_once_the_last_to_finish_wins_whole(store, name):
    target = store.parent / name

    def other_write():
        thread = threading.Thread(target=lambda: ds.eye(2).write(target, overwrite=True))
        thread.start()
        thread.join()

    with_hook(other_write).write(target, overwrite=True)
    assert_same(ds.read(target), np.ones((4, 3)))
    assert len(list(target.iterdir())) == 2 and not list(store.parent.glob(".*"))


def test_any_damage_names_the_file(store):
    rng = np.random.default_rng(0)
    for path in [store / "manifest.json", *store.rglob("*.arrow")]:
        content = path.read_bytes()
        variants = [b"", content[:-2], content[: len(content) // 2], content + b"x", None]
        for place in rng.integers(0, len(content) - 1, 40):
            variants.append(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        for variant in variants:
            path.unlink() if variant is None else path.write_bytes(variant)
            with pytest.raises(ValueError, match=path.name):
                ds.read(store).compute()
        path.write_bytes(content)
    assert_same(ds.read(store), DENSE)


def test_a_file_that_was_checked_is_checked_again_once_changed(store):
    time.sleep(block_files._CLOCK_TICK_NS / 1e9 * 1.5)
    persisted = ds.read(store).persist()
    path = next(store.rglob("block-0*"))
    assert any(path.name in str(identity) for identity in block_files._checked)
    with path.open("r+b") as file:
        file.write(path.read_bytes().replace(np.float64(3).tobytes(), np.float64(4).tobytes()))
    with pytest.raises(ValueError, match=path.name):
        ds.read(store).compute()
    path.write_bytes(b"")
    assert_same(persisted, DENSE)


def rewrite_manifest(store, change):
    fields = json.loads((store / "manifest.json").read_text())
    del fields["checksum"]
    change(fields)
    (store / "manifest.json").write_text(
        json.dumps(fields | {"checksum": manifest._checksum(fields)})
    )


def test_a_newer_version_is_refused(store):
    rewrite_manifest(store, lambda fields: fields.update(version=2))
    with pytest.raises(ValueError, match=r"manifest\.json has format version 2.*Upgrade"):
        ds.read(store)


@pytest.mark.parametrize(
    "change",
    [
        lambda fields: fields.update(data=".."),
        lambda fields: fields.update(cuts=[[0, 13, 12], [0, 12]]),
        lambda fields: fields["blocks"][0].update(file="../other.arrow"),
        lambda fields: fields["blocks"][0].update(index=[2, 0]),
        lambda fields: fields.pop("dtype"),
    ],
)
def test_a_wrong_manifest_with_a_right_checksum_is_refused(store, change):
    rewrite_manifest(store, change)
    with pytest.raises(ValueError, match=r"manifest\.json is damaged"):
        ds.read(store)


@pytest.mark.parametrize(
    ("column", "items"),
    [
        ("indices", [0, 1, 2, 3, 4, 12]),
        ("indices", [0, 1, 2, 3, 4, 2**32 + 5]),
        ("indptr", [0, 1, 2, 9, 4, 5, 6]),
        ("indptr", [0, 6]),
        ("values", [1.0, 2, 3]),
        ("values", [1, 2, 3, 4, 5, 6]),
        ("row_ids", [0, 1, 2, 3, 5, 4]),
    ],
)
def test_a_wrong_block_with_a_right_checksum_reaches_no_kernel(store, column, items):
    path = next(store.rglob("block-0*"))
    table = pa.ipc.open_file(path.read_bytes()).read_all()
    columns = {name: table[name] for name in table.column_names}
    columns[column] = pa.array([items], pa.large_list(pa.array(items).type))
    table = pa.table(columns, metadata=table.schema.metadata)
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
    content = path.read_bytes()
    rewrite_manifest(
        store, lambda f: f["blocks"][0].update(size=len(content), crc32=zlib.crc32(content))
    )
    with pytest.raises(ValueError, match=f"{path.name} is damaged"):
        (ds.read(store) @ DENSE).compute()


def test_a_tile_across_many_blocks_maps_one_at_a_time(tmp_path, monkeypatch):
    dense, maps, open_counts = np.tile(np.eye(6), (20, 1)), weakref.WeakSet(), []

    class Counted(mmap.mmap):
        def __init__(self, *arguments, **options):
            maps.add(self)
            open_counts.append(len(maps))

    ds.asarray(dense, chunks=(6, 6)).write(tmp_path / "x.dsparse")
    monkeypatch.setattr(mmap, "mmap", Counted)
    assert_same(ds.read(tmp_path / "x.dsparse").rechunk((-1, 3)).compute(scheduler="sync"), dense)
    assert len(open_counts) == 40 and max(open_counts) == 1
