"""Frames of labels, against a dense array that a Python loop fills."""

import datetime
import decimal
import pickle
import uuid

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reference import assert_same
from saving import tiny_tasks

import dsparse as ds

COLUMNS = ["user", "film", "stars"]
LIBRARIES = {
    "pandas": lambda frame: frame,
    "categorical": lambda frame: frame.astype({frame.columns[0]: "category"}),
    "arrow-backed": lambda frame: frame.convert_dtypes(
        dtype_backend="pyarrow", convert_integer=False
    ),
    "indexed": lambda frame: frame.set_index(frame.columns[0]),
    "arrow": lambda frame: pa.concat_tables([pa.table(frame)[:2], pa.table(frame)[2:]]),
    "polars": pl.from_pandas,
    "polars categorical": lambda frame: pl.from_pandas(frame).cast(
        {frame.columns[0]: pl.Categorical}
    ),
    "dask": lambda frame: dd.from_pandas(frame, npartitions=3),
    "dask indexed": lambda frame: dd.from_pandas(frame.set_index(frame.columns[0]), npartitions=2),
}


@pytest.fixture(params=LIBRARIES)
def library(request):
    return LIBRARIES[request.param]


def ratings(rows=60):
    rng = np.random.default_rng(0)
    users = rng.choice(["zoë", "al", "Bo", "10", "9", "", " al"], rows)
    films = rng.choice([-3, 7, 10**15, 40], rows)
    return pd.DataFrame({"user": users, "film": films, "stars": rng.integers(0, 6, rows) / 2})


def dense_of(frame, labels, merge=sum, fill=0.0):
    cells = {}
    for *names, value in frame.itertuples(index=False):
        cell = tuple(list(axis).index(name) for axis, name in zip(labels, names, strict=True))
        cells.setdefault(cell, []).append(value)
    dense = np.full([*map(len, labels)], fill)
    for cell, values in cells.items():
        dense[cell] = merge(values)
    return dense


def test_ids_follow_sorted_order(library):
    frame = ratings()
    tensor, labels = ds.from_frame(library(frame), COLUMNS)
    expected = sorted(set(frame.user)), sorted(set(frame.film))
    assert tuple(axis.tolist() for axis in labels) == expected
    assert [axis.dtype for axis in labels] == [object, np.int64]
    assert_same(tensor, dense_of(frame, expected))


def test_given_labels_set_the_order_and_the_shape(library):
    frame = ratings()
    users = ["nobody", *sorted(set(frame.user), reverse=True)]
    tensor, labels = ds.from_frame(library(frame), COLUMNS, labels=(users, None))
    assert labels[0].tolist() == users
    assert_same(tensor, dense_of(frame, (users, sorted(set(frame.film)))))
    films = pd.Index([40.0, 7, 1e15, -3, 0.5])
    tensor, _ = ds.from_frame(library(frame), COLUMNS, labels=(np.array(users), films))
    assert_same(tensor, dense_of(frame, (users, films)))


def test_a_graph_keeps_its_edges_of_cost_zero(library):
    frame = pd.DataFrame({"a": list("xxyx"), "b": list("yzwy"), "cost": [3, 0, 2, 5]})
    options = {"square": True, "duplicates": "min", "fill_value": np.inf}
    tensor, (rows, columns) = ds.from_frame(library(frame), ["a", "b", "cost"], **options)
    assert rows.tolist() == columns.tolist() == list("wxyz")
    assert_same(tensor, dense_of(frame, ["wxyz"] * 2, min, np.inf))
    for labels in (list("zyxw"), (None, list("zyxw"))):
        ones, _ = ds.from_frame(library(frame), ["a", "b"], square=True, labels=labels)
        assert_same(ones, dense_of(frame.assign(cost=1.0), ["zyxw"] * 2))


UTC = datetime.UTC
KINDS = {
    "bool": [False, True],
    "float": [-np.inf, -0.5, 2.0],
    "uint64": np.array([1, 2**63, 2**64 - 1], "u8"),
    "bytes": [b"a", b"a\0", b"b"],
    "date": [datetime.date(1999, 1, 2), datetime.date(2020, 1, 1)],
    "nanoseconds": pd.to_datetime([1, 2, 10**18]),
    "zoned": [datetime.datetime(2020, 1, day, tzinfo=UTC) for day in (1, 2)],
    "duration": pd.to_timedelta([1, 5], "h"),
    "decimal": [decimal.Decimal("1.5"), decimal.Decimal("10.0")],
    "tuple": [(1, 2), (1, 3), (2, 0)],
    "uuid": [uuid.UUID(int=1), uuid.UUID(int=2**100)],
    "huge": [1, 2**70],
    "period": pd.period_range("2020-01", periods=3, freq="M"),
    "interval": pd.interval_range(0, 3),
}


@pytest.mark.parametrize("kind", KINDS)
def test_labels_of_any_type(kind):
    ordered = pd.Series(KINDS[kind])
    frame = pd.DataFrame({"key": [*ordered[::-1], ordered[0]]}).assign(value=lambda x: x.index + 1)
    expected = np.arange(len(ordered), 0, -1) + np.eye(len(ordered), dtype=int)[0] * len(frame)
    in_arrow = kind not in ("huge", "period", "interval")
    in_arrow &= kind != "uuid" or int(pa.__version__.partition(".")[0]) >= 24  # which infers them
    for table in (frame, pa.table(frame)) if in_arrow else (frame,):
        tensor, (labels,) = ds.from_frame(table, ["key", "value"])
        assert_same(tensor, expected)
        assert all(a == b for a, b in zip(labels, ordered, strict=True))
        for given in (labels[::-1], list(ordered)[::-1], ordered[::-1]):
            assert_same(ds.from_frame(table, ["key", "value"], labels=[given])[0], expected[::-1])


def test_times_that_python_cannot_tell_apart_are_refused():
    with pytest.raises(ValueError, match="lose data"):
        ds.from_frame(pa.table({"at": pa.array([1, 2], pa.time64("ns"))}), ["at"])


def test_the_number_of_labels_says_which_columns_are_axes():
    frame = pd.DataFrame({"a": ["x", "y"], "b": [5, 7], "c": [2, 2]})
    assert ds.from_frame(frame, ["a", "b", "c"], labels=[None] * 3)[0].shape == (2, 2, 1)
    assert_same(ds.from_frame(frame, [0, -2], labels=[None])[0], np.array([5, 7]))


def test_unused_categories_and_empty_frames(library):
    frame = pd.DataFrame({"a": pd.Categorical(["y", "x"], ["z", "y", "x"]), "b": [1, 1]})
    for table in (frame, pa.table(frame)):
        assert ds.from_frame(table, ["a", "b"])[1][0].tolist() == ["x", "y"]
    empty = library(ratings().astype({"user": "string"})[:0])
    assert ds.from_frame(empty, COLUMNS)[0].to_numpy().shape == (0, 0)
    assert_same(ds.from_frame(empty, COLUMNS, labels=(["al"], [1, 2]))[0], np.zeros((1, 2)))


def test_a_dask_frame_is_read_once_for_labels_and_once_to_compute():
    frame, reads = ratings(), []

    def partition(number):
        reads.append(number)
        return frame[20 * number : 20 * number + 20]

    lazy = dd.from_map(partition, range(3), meta=frame[:0])
    tensor, labels = ds.from_frame(lazy, COLUMNS, duplicates="mean", dtype="f4")
    assert sorted(reads) == [0, 1, 2]
    assert_same(tensor.to_numpy(), dense_of(frame, labels, np.mean).astype("f4"))
    assert sorted(reads) == [0, 0, 1, 1, 2, 2]
    ds.from_frame(lazy, COLUMNS, labels=labels)
    assert len(reads) == 6


def test_a_shuffled_or_persisted_dask_frame_in_many_blocks(anywhere):
    frame = ratings(3000).assign(film=lambda x: x.index % 101)
    lazy = dd.from_pandas(frame, npartitions=4)
    with tiny_tasks("20 kB"):
        for source in (lazy.shuffle("user"), lazy.persist()):
            tensor, labels = ds.from_frame(source, COLUMNS)
            assert_same(tensor.to_numpy(), dense_of(frame, labels))
        tensor = ds.from_frame(lazy, COLUMNS, chunks=(3, 50))[0]
        assert tensor.chunks == ((3, 3, 1), (50, 50, 1))
        assert_same(pickle.loads(pickle.dumps(tensor)).to_numpy(), dense_of(frame, labels))


def test_the_tensor_is_a_snapshot():
    frame = pd.DataFrame({"key": [1, 2], "value": [3.0, 4.0]})
    tensor, (labels,) = ds.from_frame(frame, ["key", "value"])
    frame.iloc[:] = 9
    assert tensor.to_numpy().tolist() == [3, 4] and labels.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        ({"user": ["a", None, "b"]}, {}, ValueError, "'user' has a null in row"),
        ({"film": [1, np.nan, 2]}, {}, ValueError, "'film' has a null in row"),
        ({"stars": list("abc")}, {}, TypeError, "'stars' holds .*, not numbers"),
        ({}, {"labels": (["a", "b"], None)}, ValueError, "'user' has 'c' in row .* not among"),
        ({}, {"labels": (None, ["1"])}, ValueError, "'film' has 1 in row 0"),
        ({}, {"labels": (list("abca"), None)}, ValueError, r"labels\[0\] holds 'a' more than"),
        ({}, {"labels": (None, [1, np.nan])}, ValueError, "null at position 1"),
        ({}, {"labels": "abc"}, TypeError, "sequence of labels"),
        ({}, {"labels": [None]}, ValueError, "1 sequences"),
        ({}, {"labels": (["a"], ["b"]), "square": True}, ValueError, "same labels"),
        ({}, {"square": True}, TypeError, "cannot be sorted"),
        ({"stars": [1, 2, 300]}, {"dtype": "i1"}, ValueError, "300 does not fit"),
        ({"user": list("aaa")}, {"duplicates": "error"}, ValueError, "more than once"),
    ],
)
@pytest.mark.parametrize("name", ["pandas", "polars", "dask"])
def test_bad_input_is_named(name, change, options, error, message):
    frame = pd.DataFrame({"user": list("abc"), "film": [1, 1, 1], "stars": [1, 2, 3]} | change)
    with pytest.raises(error, match=message):
        ds.from_frame(LIBRARIES[name](frame), COLUMNS, **options)[0].compute()


def test_labels_with_no_order_need_to_be_given():
    frame = pd.DataFrame({"key": ["a", 1], "value": [2, 3]})
    with pytest.raises(TypeError, match="column 'key' cannot be sorted"):
        ds.from_frame(frame, ["key", "value"])
    assert_same(ds.from_frame(frame, ["key", "value"], labels=[[1, "a"]])[0], np.array([3, 2]))
    with pytest.raises(TypeError, match="from_frame"):
        ds.from_arrow(ratings())


def test_a_grouped_series_is_told_how_to_become_a_frame():
    sizes = pd.DataFrame({"a": list("xxy"), "b": list("ppq")}).groupby(["a", "b"]).size()
    with pytest.raises(TypeError, match=r"reset_index\(\)"):
        ds.from_frame(sizes, [0, 1, 2])
    assert ds.from_frame(sizes.reset_index(), [0, 1, 2])[0].to_numpy().tolist() == [[2, 0], [0, 1]]
