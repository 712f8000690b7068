"""Labels in a store."""

import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference import assert_same

import dsparse as ds

DENSE = np.array([[0, 1.5, 0], [2, 0, 0]])
STORES = Path(__file__).parent / "stores"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "x.dsparse"


def labels_of(path, **options):
    return [axis if axis is None else axis.tolist() for axis in ds.read_labels(path, **options)]


@pytest.mark.parametrize(
    "labels",
    [
        ["=é\n", ""],
        ["twice", "twice"],
        ["a", None],
        [b"a\0", b"\xff"],
        [(1.0, 2.0), (3.0,)],
        [True, False],
        np.array([2**64 - 1, 0], "u8"),
        np.array([0.1, 2], "f4"),
        np.array(["2020-01", "2021-02"], "M8[M]"),
        [datetime.date(2020, 1, 1), datetime.date(1066, 10, 14)],
        pd.to_datetime([1, 2]),
        pd.date_range("2020", periods=2, tz="Europe/Oslo"),
        pd.Categorical(["b", "a"]),
        pl.Series(["b", "a"]),
        range(5, 7),
    ],
    ids=lambda labels: type(labels).__name__,
)
def test_labels_come_back(labels, store):
    ds.asarray(DENSE).write(store, labels=(labels, None), compression="zstd")
    rows, columns = ds.read_labels(store)
    assert columns is None and all(a == b for a, b in zip(rows, labels, strict=True))
    assert_same(ds.read(store), DENSE)


def test_one_sequence_serves_every_axis_and_goes_with_its_data(anywhere, store):
    ds.eye(2, chunks=1).write(store, labels=["al", "bo"])
    assert labels_of(store) == [["al", "bo"]] * 2 and len([*store.glob("*/labels-*")]) == 1
    (2 * ds.read(store)).write(store, labels=([1, 2], ds.read_labels(store)[1]), overwrite=True)
    assert labels_of(store) == [[1, 2], ["al", "bo"]]
    ds.read(store).write(store, overwrite=True)
    assert labels_of(store) == [None, None] and not [*store.glob("*/labels-*")]
    assert "labels" not in json.loads((store / "manifest.json").read_text())


def test_at_a_url():
    ds.asarray(DENSE).write("memory://labelled.dsparse", labels=(None, list("abc")))
    assert labels_of("memory://labelled.dsparse") == [None, list("abc")]


def test_kept_stores():
    assert labels_of(STORES / "v1-huge.dsparse") == [None, None]
    assert labels_of(STORES / "v1-labels.dsparse") == [["al", "zoë"], [7, 30, 10**12]]
    assert_same(ds.read(STORES / "v1-labels.dsparse"), DENSE)


@pytest.mark.parametrize(
    ("labels", "error", "message"),
    [
        (["a", "b"], ValueError, "2 for axis 1, whose size is 3"),
        ([["a", "b"]], ValueError, "1 sequences, but there are 2 axes"),
        ((["a", 1], None), TypeError, "axis 0 cannot be stored"),
        ((["a", b"b"], None), TypeError, "axis 0 cannot be stored"),
        (([object(), object()], None), TypeError, "axis 0 cannot be stored"),
        ("ab", TypeError, "sequence of labels"),
    ],
)
def test_bad_labels_leave_the_store_as_it_was(labels, error, message, store):
    ds.eye(1).write(store, labels=["kept"])
    with pytest.raises(error, match=message):
        ds.asarray(DENSE).write(store, labels=labels, overwrite=True)
    assert labels_of(store) == [["kept"]] * 2


def test_damage_is_noticed(store):
    ds.eye(2).write(store, labels=["al", "bo"])
    (file,) = store.glob("*/labels-*")
    file.write_bytes(file.read_bytes().replace(b"albo", b"albi"))
    with pytest.raises(ValueError, match=r"labels-0\.arrow is damaged"):
        ds.read_labels(store)
    file.unlink()
    with pytest.raises(ValueError, match=r"labels-0\.arrow is missing"):
        ds.read_labels(store)
    assert_same(ds.read(store), np.eye(2))
