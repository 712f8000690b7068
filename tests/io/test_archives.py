"""Compressed files, and the members of zip and tar archives."""

import gzip
import io
import lzma
import os
import tarfile
import zipfile

import fsspec
import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp
from reference import assert_same
from saving import assert_refused, read_dense

import dsparse as ds

MTX = "%%MatrixMarket matrix coordinate integer general\n2 2 1\n1 2 5\n"
TEXTS = {"mtx": MTX, "csv": "0,1,5\n", "tns": "1 2 5\n2 2 0\n", "svm": "0 2:5\n0\n"}
VALUES = [[0, 5], [0, 0]]


def packed(path, files):
    files = {name: x if isinstance(x, bytes) else x.encode() for name, x in files.items()}
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, f"w:{path.suffix[1:].replace('tar', '').lstrip('t')}") as archive:
        for name, content in files.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


@pytest.mark.parametrize("ending", TEXTS)
def test_every_text_format_in_every_wrapping(tmp_path, save, ending):
    content, name = TEXTS[ending].encode(), f"a.{ending}"
    paths = [save(lzma.compress(content), f"{name}.xz"), save(zstd(content), f"{name}.zst")]
    extras = {"README.txt": "Hello", f"__MACOSX/._{name}": b"\0"}
    for outer in ("zip", "tar", "tgz", "tar.gz", "tar.bz2", "tar.xz"):
        paths.append(packed(tmp_path / f"b.{outer}", {**extras, f"data/{name}": content}))
    paths.append(packed(tmp_path / "c.zip", {f"{name}.gz": gzip.compress(content)}))
    for path in paths:
        assert read_dense(path).tolist() == VALUES, path


def test_xz_and_zstd_are_written(tmp_path, pieces):
    dense = np.arange(12).reshape(3, 4)
    ds.asarray(dense, chunks=1).write(tmp_path / "a.mtx")
    ds.asarray(dense, chunks=1).write(tmp_path / "a.mtx.xz")
    ds.asarray(dense, chunks=1).write(tmp_path / "a.mtx.zst")
    plain = (tmp_path / "a.mtx").read_bytes()
    assert lzma.decompress((tmp_path / "a.mtx.xz").read_bytes()) == plain
    assert pa.input_stream(tmp_path / "a.mtx.zst").read() == plain
    assert_same(ds.read(tmp_path / "a.mtx.zst"), dense)


def test_cut_zstd_is_named(save):
    with pytest.raises(ValueError, match="the zstd data is truncated"):
        read_dense(save(zstd(MTX.encode())[:-4], "a.mtx.zst"))


@pytest.mark.parametrize("name", ["x.tar.gz", "x.zip"])
def test_suitesparse_and_other_members(tmp_path, anywhere, name):
    files = {"west/west_b.mtx": MTX.replace("5", "7"), "west/west.mtx": MTX, "west/e.csv": "a,b\n"}
    path = packed(tmp_path / name, files)
    assert read_dense(path).tolist() == VALUES
    assert read_dense(path, key="west/west_b.mtx")[0, 1] == 7
    assert ds.read_labels(path, key="e.csv")[0].tolist() == ["a", "b"]
    assert read_dense(path, format="csv").tolist() == [[0, 1], [0, 0]]


def test_a_choice_of_members_is_the_users(tmp_path, save):
    path = packed(tmp_path / "x.zip", {"a.csv": "0,1\n", "out.b": "0,1,5\n", "c.csv": "0,1\n0,\n"})
    with pytest.raises(ValueError, match=r"holds 2 files of data; pass key=, one of \['a.csv'"):
        ds.read(path)
    with pytest.raises(ValueError, match=r"has no one file 'z'"):
        ds.read(path, key="z")
    assert read_dense(path, key="out.b", format="csv").tolist() == VALUES
    with pytest.raises(ValueError, match=r"x\.zip/c\.csv, line 2: "):
        ds.read(path, key="c.csv")
    with pytest.raises(TypeError, match="is no archive"):
        ds.read(save(MTX), key="a")


def test_nothing_is_unpacked_and_no_link_is_followed(tmp_path, monkeypatch, save):
    (tmp_path / "in").mkdir()
    monkeypatch.chdir(tmp_path / "in")
    for name in ("x.zip", "x.tar"):
        assert read_dense(packed(tmp_path / name, {"../a.mtx": MTX})).tolist() == VALUES
    assert sorted(os.listdir(tmp_path)) == ["in", "x.tar", "x.zip"] and not os.listdir()
    with tarfile.open(tmp_path / "link.tar", "w") as archive:
        info = tarfile.TarInfo("a/a.mtx")
        info.type, info.linkname = tarfile.SYMTYPE, save(MTX)
        archive.addfile(info)
    with pytest.raises(ValueError, match="holds 0 files"):
        ds.read(tmp_path / "link.tar")


@pytest.mark.parametrize("name", ["x.zip", "x.tar.gz"])
def test_a_damaged_archive_is_never_misread(tmp_path, name):
    dense = np.random.default_rng(0).integers(1, 99, (1500, 1))
    lines = "%%MatrixMarket matrix array integer general\n1500 1\n" + "\n".join(
        map(str, dense.flat)
    )
    content = (path := packed(tmp_path / name, {"a/a.mtx": lines})).read_bytes()
    flipped = [bytearray(content) for _ in range(25)]
    for damaged, at in zip(flipped, np.linspace(0, len(content) - 5, 25, dtype=int), strict=True):
        damaged[at] ^= 4
    for damaged in (content[:9], content[: len(content) // 2], *flipped):
        path.write_bytes(damaged)
        try:
            assert_same(read_dense(path), dense)
        except ValueError as error:
            assert name in str(error)


def test_binary_members_and_archives_at_a_url(tmp_path):
    sp.save_npz(tmp_path / "a.npz", sp.csr_array(VALUES))
    files = {"a.npz": (tmp_path / "a.npz").read_bytes()}
    assert read_dense(packed(tmp_path / "a.zip", files)).tolist() == VALUES
    assert read_dense((tmp_path / "a.npz").rename(tmp_path / "b.zip"), format="npz")[0, 1] == 5
    with pytest.raises(ValueError, match="only text is read from a tar"):
        ds.read(packed(tmp_path / "a.tar", files))
    url = f"memory://{tmp_path.name}/a.tgz"
    fsspec.filesystem("memory").pipe(url, packed(tmp_path / "a.tgz", {"a.mtx": MTX}).read_bytes())
    assert read_dense(url).tolist() == VALUES


def test_an_error_prints_no_raw_bytes(save):
    assert_refused(save(b"\x04\x22\x4d\x18\0\xff\xfe"), 1, "not bytes that are not text")


def test_what_is_packed_under_the_wrong_name_gets_a_readable_error(tmp_path):
    with tarfile.open(tmp_path / "a.mtx.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a/a.mtx"))
    with pytest.raises(ValueError, match="bytes that are not text"):
        ds.read(tmp_path / "a.mtx.gz")
    with pytest.raises(ValueError, match=r"only text may be compressed as \.gz"):
        ds.read((tmp_path / "a.mtx.gz").rename(tmp_path / "a.h5ad.gz"))
