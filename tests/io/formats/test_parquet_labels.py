"""Parquet whose coordinates are labels, against pandas' pivot tables."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference import assert_same
from saving import read_by_hints, tiny_tasks

import dsparse as ds

_rng = np.random.default_rng(0)
EDGES = pd.DataFrame(
    {
        "payer": _rng.choice(["bo", "007", "al", "é/=x"], 200),
        "payee": _rng.choice(["cy", "al", "di"], 200),
        "amount": _rng.integers(0, 9, 200),
    }
)
NAMES = sorted({*EDGES.payer, *EDGES.payee})
SAVERS = {
    "pandas": lambda path: EDGES.to_parquet(path, row_group_size=30),
    "categorical": lambda path: EDGES.astype({"payee": "category"}).to_parquet(path),
    "polars": lambda path: pl.from_pandas(EDGES).write_parquet(path),
    "partitioned": lambda path: EDGES.to_parquet(path, partition_cols=["payer"]),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.parquet"


def pivoted(frame, rows, columns, merge="sum", fill=0):
    cells = (
        frame.groupby(list(frame.columns[:2]))[frame.columns[2]].agg(merge).unstack(fill_value=fill)
    )
    return cells.reindex(index=rows, columns=columns, fill_value=fill).to_numpy()


def labels_of(path, **options):
    return [axis if axis is None else axis.tolist() for axis in ds.read_labels(path, **options)]


@pytest.mark.parametrize("saver", SAVERS)
def test_text_columns_are_labels(saver, path):
    SAVERS[saver](path)
    options = {"columns": list(EDGES)}
    assert labels_of(path, **options) == [NAMES, NAMES]
    assert_same(ds.read(path, **options), pivoted(EDGES, NAMES, NAMES))
    apart = [sorted(set(EDGES.payer)), sorted(set(EDGES.payee))]
    assert labels_of(path, square=False, **options) == apart
    assert_same(ds.read(path, square=False, **options), pivoted(EDGES, *apart))


def test_in_many_tasks_with_a_fill(anywhere, path):
    SAVERS["pandas"](path)
    with tiny_tasks("1 kB"):
        costs = ds.read(path, duplicates="min", fill_value=99).to_numpy()
    assert_same(costs, pivoted(EDGES, NAMES, NAMES, "min", 99))


@pytest.mark.filterwarnings("ignore:.*seem to be of two kinds")
def test_numbers_are_ids_unless_labels_are_asked_for(path):
    frame = pd.DataFrame({"user": ["bo", "al", "bo"], "film": [4.0, 1, 1], "stars": [3, 4, 5]})
    frame.to_parquet(path)
    assert labels_of(path) == [["al", "bo"], None]
    assert_same(ds.read(path, index_base=1), pivoted(frame, ["al", "bo"], [1, 2, 3, 4]))
    assert labels_of(path, labels=True, square=False) == [["al", "bo"], [1, 4]]
    assert_same(ds.read(path, labels=True, square=False), pivoted(frame, ["al", "bo"], [1, 4]))
    frame.assign(user=[0, 1, 0]).to_parquet(path)
    assert labels_of(path) == [None, None]
    assert (ds.read(path).shape, ds.read(path, square=False).shape) == ((5, 5), (2, 5))


def test_dates_and_an_empty_file(path):
    days = pd.to_datetime(["2020-03-01", "2019-01-01"])
    pd.DataFrame({"day": days, "value": [1, 2]}).to_parquet(path)
    assert_same(ds.read(path, labels=True), np.array([2, 1]))
    assert (ds.read_labels(path, labels=True)[0] == days[::-1]).all()
    EDGES.astype({"payer": "string", "payee": "string"})[:0].to_parquet(path)
    assert ds.read(path).shape == (0, 0) and labels_of(path) == [[], []]


@pytest.mark.parametrize(
    ("frame", "options", "error", "message"),
    [
        (EDGES, {"labels": False}, TypeError, "'payer' holds \\w*string, but coordinates are"),
        (EDGES, {"shape": (4, 4)}, ValueError, "too small for the 6 labels.*square=False"),
        (EDGES, {"shape": (7, 8), "square": True}, ValueError, "does not fit shape"),
        (EDGES.assign(payee=1), {"square": True}, ValueError, "only 'payer' is text"),
        (EDGES.assign(payee=EDGES.payee.mask(EDGES.index == 77)), {}, ValueError, "null in row 77"),
    ],
)
def test_what_cannot_be_read_is_named(frame, options, error, message, path):
    frame.to_parquet(path, row_group_size=30)
    with pytest.raises(error, match=rf"t\.parquet.*{message}"):
        ds.read(path, **options)


def test_a_partition_of_nulls_is_no_label(path):
    EDGES.assign(payer=EDGES.payer.mask(EDGES.index == 7)).to_parquet(
        path, partition_cols=["payer"]
    )
    with pytest.raises(ValueError, match="'payer' is null"):
        ds.read(path, columns=list(EDGES))


def test_files_that_disagree_on_labels(path):
    path.mkdir()
    EDGES.to_parquet(path / "a.parquet")
    EDGES.assign(payee=1).to_parquet(path / "b.parquet")
    with pytest.raises(ValueError, match="'payee' holds text in only one"):
        ds.read(path)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"user": ["bo", "al"], "film": ["Up", "Up"], "stars": [4, 5]}, [[5], [4]]),
        ({"userId": [0, 0], "movieId": [0, 2], "rating": [4, 5]}, [[4, 0, 5]]),
        ({"source": [0, 0], "target": [1, 1], "timestamp": [17, 18]}, [[0, 2], [0, 0]]),
    ],
)
def test_following_the_warnings_gives_the_right_matrix(path, columns, expected):
    pd.DataFrame(columns).to_parquet(path)
    assert read_by_hints(path)[0].tolist() == expected
