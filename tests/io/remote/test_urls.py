"""URLs as people write them: web servers of every habit, queries, archives and escapes."""

import shutil
import sys
from pathlib import Path

import fsspec
import pytest
from commands import assert_refused, run
from reference import assert_same
from remote import DENSE, ON_THE_WEB, WRITTEN, printed, read, save
from werkzeug import Response

import dsparse as ds
from dsparse.io.access import urls

TOKEN = "hush-4c1e"


@pytest.mark.parametrize("name", ON_THE_WEB)
def test_any_web_server_with_a_token_in_the_query(web, name, anywhere):
    save(web.folder, name)
    web.token = TOKEN
    for web.style in ("plain", "no ranges", "gzip if allowed", "always gzip"):
        assert_same(read(web, name), DENSE)


@pytest.mark.parametrize("style", ["no ranges", "gzip if allowed", "always gzip"])
def test_a_file_of_many_pages_is_fetched_once(web, style):
    dense = ds.random((500, 500), 0.5, seed=0).to_numpy()
    size, web.style = save(web.folder, "x.h5ad", dense).stat().st_size, style
    assert_same(read(web, "x.h5ad"), dense)
    # Where a HEAD gives no size, fsspec starts a GET for it and hangs up. The log counts it whole.
    sent = web.bytes_sent / (2 if style == "always gzip" else 1)
    assert size > 1e6 and sent <= 1.2 * size


def test_queries_and_headers_tell_files_apart(web):
    files = {name: save(web.folder, f"{name}.npy", DENSE * n) for n, name in enumerate("abc", 1)}

    def by_query(request):
        return Response(files[request.headers.get("Which") or request.args["which"]].read_bytes())

    web.intercept = by_query
    a, b = (ds.read(f"{web.endpoint}/x.npy?which={name}") for name in "ab")
    c = ds.read(f"{web.endpoint}/x.npy", storage_options={"headers": {"Which": "c"}})
    assert_same(a + 10 * b + 100 * c, 321 * DENSE)


def test_headers_from_the_settings_of_fsspec_are_sent(web, monkeypatch):
    save(web.folder, "x.npy")
    monkeypatch.setitem(fsspec.config.conf, "http", {"headers": {"Pass": TOKEN}})
    web.intercept = lambda request: None if "Pass" in request.headers else Response(status=401)
    assert_same(read(web, "x.npy"), DENSE)


@pytest.mark.parametrize("name", ON_THE_WEB)
def test_through_a_cache(web, name):
    save(web.folder, name)
    options = {"simplecache": {"cache_storage": str(web.folder / "cache")}}
    assert_same(ds.read(f"simplecache::{web.url(name)}", storage_options=options), DENSE)


def test_a_file_that_changes_on_the_web_is_read_anew(web):
    for scale in (1, 2):
        ds.asarray(DENSE * scale).write(web.folder / "x.npy", overwrite=True)
        assert_same(read(web, "x.npy"), DENSE * scale)


@pytest.mark.parametrize("name", ON_THE_WEB)
def test_no_message_shows_a_token_or_a_password(web, name):
    path, web.token = save(web.folder, name), TOKEN
    url = web.url(name).replace("://", f"://me:{TOKEN}@")
    a = ds.read(url, dtype="float32")
    assert TOKEN not in f"{a!r} {a.explain()} {a._repr_html_()} {dict(a.__dask_graph__())}"

    def assert_hidden(call):
        with pytest.raises((OSError, ValueError, TypeError), match=f"{web.endpoint}/") as caught:
            call()
        assert TOKEN not in printed(caught.value)

    assert_hidden(lambda: ds.read(url.replace(name, f"no{name}")))
    assert_hidden(lambda: ds.read(url.replace(name, "x.doc")))
    assert_hidden(lambda: ds.asarray(DENSE).write(url.replace(name, "y.dsparse")))
    web.token = "another"
    assert_hidden(a.compute)
    assert_hidden(lambda: ds.read(url))
    web.token = TOKEN
    for file in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
        file.write_bytes(b"1 x\n\0" * 9)
    assert_hidden(a.compute)
    assert_hidden(lambda: ds.read(url).compute())


def test_a_value_that_does_not_fit_shows_no_token(web):
    web.token = TOKEN
    for name in ("x.dsparse", "x.parquet", "x.csv"):
        save(web.folder, name, DENSE + 0.5)
        with pytest.raises(ValueError, match=f"{name}.*does not fit") as caught:
            read(web, name, dtype="int8").compute()
        assert TOKEN not in printed(caught.value)


def test_the_command_line_shows_no_token(web, monkeypatch):
    monkeypatch.chdir(web.folder)
    save(web.folder, "x.dsparse")
    web.token = TOKEN
    url = web.url("x.dsparse")
    commands = [("info", url), ("spy", url, "-o", "x.svg"), ("spy", url), ("convert", url, "y.npy")]
    outcomes = [run(*command) for command in commands]
    assert [outcome.returncode for outcome in outcomes] == [0] * 4
    assert Path("x.dsparse.png").exists() and TOKEN not in Path("x.svg").read_text()
    refusals = [
        (run("info", web.url("no.csv")), "no.csv: No such file", 1),
        (run("info", url + "x"), "403", 1),
        (run("convert", "y.npy", url), "cannot be written", 1),
        (run("spy", url, url), "unrecognized", 2),
    ]
    for refusal in refusals:
        assert_refused(*refusal)
    for outcome in outcomes + [outcome for outcome, *_ in refusals]:
        assert TOKEN not in outcome.stdout + outcome.stderr


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:pw@host:80/a.csv?sig=1&b=c", "https://host:80/a.csv"),
        ("https://token@host/a@b.csv", "https://host/a@b.csv"),
        ("https://host:80/a@b.csv?to=c@d", "https://host:80/a@b.csv"),
        ("s3://KEY:se/cr+et@bucket/a.csv", "s3://bucket/a.csv"),
        ("s3://KEY:12/cr+et@bucket/a.csv", "s3://bucket/a.csv"),
        ("zip://a.csv::https://me:pw@host/a.zip?sig=x::y", "zip://a.csv::https://host/a.zip"),
        ("/data/what?.csv", "/data/what?.csv"),
    ],
)
def test_how_a_url_is_shown(url, shown):
    assert urls.shown(url) == shown


@pytest.mark.parametrize("name", [*WRITTEN, "x.cool", "x.svm"])
def test_in_an_archive(tmp_path, name, monkeypatch):
    (inner := tmp_path / "inner").mkdir()
    save(inner, name)
    monkeypatch.chdir(tmp_path)
    shutil.make_archive("a b", "zip", inner)
    for archive in ("a b.zip", (tmp_path / "a b.zip").as_uri()):
        assert_same(ds.read(f"zip://{name}::{archive}"), DENSE)
    with pytest.raises(ValueError, match="zip:// is only read"):
        ds.eye(2).write("zip://y.dsparse::a b.zip")


def test_in_an_archive_on_a_server(web, s3, anywhere):
    (inner := web.folder / "inner").mkdir()
    save(inner, "x.dsparse")
    s3.upload(Path(shutil.make_archive(web.folder / "a", "zip", inner)), "a.zip")
    web.token = TOKEN
    assert_same(ds.read(f"zip://x.dsparse::{web.url('a.zip')}"), DENSE)
    in_bucket = f"zip://x.dsparse::{s3.url('a.zip')}"
    assert_same(ds.read(in_bucket, storage_options={"s3": s3.options}), DENSE)


@pytest.mark.parametrize("name", WRITTEN)
def test_a_file_url_is_decoded(tmp_path, name):
    folder = tmp_path / "a b [é] 100%"
    url = f"{folder.as_uri()}/{name}"
    ds.asarray(DENSE).write(url)
    for path in (folder / name, url, url.replace("file://", "file://localhost")):
        assert_same(ds.read(path), DENSE)


def test_the_extra_is_named(web, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    with pytest.raises(ImportError, match="the 'http' extra"):
        read(web, "x.dsparse")


@pytest.mark.parametrize("format", [None, "dsparse", "csv"])
@pytest.mark.parametrize("url", ["s3://bucket/x.dsparse", f"https://host/x.csv?token={TOKEN}"])
def test_a_url_in_a_path_object_is_not_taken_for_a_local_path(url, format, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for call in (ds.read, ds.asarray(DENSE).write):
        with pytest.raises(ValueError, match="Pass a URL as a string") as caught:
            call(Path(url), format=format)
        assert TOKEN not in printed(caught.value)
    assert not list(tmp_path.iterdir())
