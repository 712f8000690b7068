"""Parquet files and folders, against dense NumPy and against DuckDB, Polars and pandas."""

import json
import os
import re
import uuid

import dask
import dask.array as da
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reference import DTYPES, any_tensor, assert_same, assert_tensor, random_chunks, random_dense

import dsparse as ds
from dsparse.engine.planning import plan_node

DENSE = np.array([[0, 1.5, 0, 0], [0, 0, 0, -7], [2, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]])


@pytest.fixture(autouse=True)
def in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def small_tasks(size="8 kB"):
    return dask.config.set({"dsparse.task-memory": size})


def table_of(dense, order=slice(None)):
    coords = np.argwhere(dense)[order].T
    return pa.table({"i0": coords[0], "i1": coords[1], "value": dense[tuple(coords)]})


@pytest.mark.parametrize("folder", [False, True])
def test_round_trips(folder):
    rng = np.random.default_rng(folder)
    for number, dtype in enumerate(DTYPES * 2):
        shape = tuple(map(int, rng.choice([0, 1, 3, 3, 6, 6, 6], number % 4)))
        dense = random_dense(rng, shape, dtype, non_finite=True)
        with small_tasks("8 kB" if number % 3 else "auto"):
            any_tensor(rng, dense).write("t.parquet", folder=folder, overwrite=True)
            assert_tensor(ds.read("t.parquet", chunks=random_chunks(rng, shape)), dense)
        assert os.path.isdir("t.parquet") == folder and os.listdir() == ["t.parquet"]


@pytest.mark.parametrize("path", ["t.parquet", "t.parquet/"])
def test_other_programs_read_it(path):
    ds.asarray(DENSE, chunks=2).write(path, names=["row", "the column"])
    files = f"{path}*.parquet" if path.endswith("/") else path
    expected = [(0, 1, 1.5), (1, 3, -7), (2, 0, 2)]
    assert sorted(duckdb.read_parquet(files).fetchall()) == expected
    assert sorted(pl.read_parquet(path).rows()) == expected
    frame = pd.read_parquet(path)
    assert sorted(frame.itertuples(index=False, name=None)) == expected
    assert list(frame) == ["row", "the column", "value"]
    assert json.loads(pq.read_table(path).schema.metadata[b"shape"]) == [5, 4]
    frame[frame["value"] != -7].to_parquet("back.parquet")
    assert_same(ds.read("back.parquet"), DENSE.clip(0))


def test_it_reads_what_other_programs_write():
    table = table_of(DENSE)
    pl.from_arrow(table).write_parquet("polars.PARQUET")
    duckdb.from_arrow(table).write_parquet("duck.pq")
    duckdb.from_arrow(table).write_parquet("parts", partition_by=["i0"])
    pq.write_table(table, "bare.parquet", write_statistics=False)
    table.to_pandas().astype(float).to_parquet("floats.parquet")
    for name in ("polars.PARQUET", "duck.pq", "parts", "bare.parquet", "floats.parquet"):
        assert_same(ds.read(name, format="parquet"), DENSE[:3])
        assert_same(ds.read(name, format="parquet", shape=(5, 4), dtype="f4"), DENSE.astype("f4"))


def test_an_edge_list_takes_the_options_of_a_table():
    edges = {"time": [9, 9, 9], "from": [1, 1, 2], "to": [3, 3, 1], "stars": [4, 5, 1]}
    pq.write_table(pa.table(edges), "e.parquet")
    with pytest.raises(ValueError, match=r"e\.parquet.*pass columns="):
        ds.read("e.parquet")
    rated = {"columns": ["from", "to", "stars"], "index_base": 1}
    assert_same(ds.read("e.parquet", **rated), np.array([[0, 0, 9], [1, 0, 0], [0, 0, 0]]))
    assert ds.read("e.parquet", **rated, duplicates="max").to_numpy()[0, 2] == 5
    assert ds.read("e.parquet", columns=[1, 2]).to_numpy()[1, 3] == 2
    with pytest.raises(ValueError, match=r"e\.parquet holds \(0, 2\) more than once"):
        ds.read("e.parquet", **rated, duplicates="error").compute()


def test_columns_are_found_as_in_a_text_table():
    pq.write_table(pa.table({"id": [0], "ID": [1], "Cost": [5]}), "e.parquet")
    for columns in (["ID", "id", "cost"], [1, -3, -1], np.array([1, 0, 2])):
        assert_same(ds.read("e.parquet", columns=columns), np.array([[0, 0], [5, 0]]))
    assert_same(ds.read("e.parquet", columns=range(3)), np.array([[0, 5], [0, 0]]))
    assert_same(ds.read("e.parquet", columns=["ID", "ID", "Cost"]), np.diag([0, 5]))
    with pytest.raises(ValueError, match="more than one column is named 'Id'"):
        ds.read("e.parquet", columns=["Id", "Cost"])


@pytest.mark.parametrize("order", ["by rows", "by columns", "scattered"])
def test_a_large_file_is_read_in_even_pieces(order, anywhere):
    rng = np.random.default_rng(0)
    dense = random_dense(np.random.default_rng(3), (3000, 40), density=0.2)
    dense[300:-1] = 0  # the bounds say nothing of where the entries are
    dense[-1, 0] = 1
    places = np.argwhere(dense)
    rows = {"by rows": np.arange(len(places)), "by columns": np.argsort(places[:, 1], stable=True)}
    table = table_of(dense, rows.get(order, rng.permutation(len(places))))
    pq.write_table(table, "t.parquet", row_group_size=100)
    with small_tasks("40 kB"):
        tensor = ds.read(os.path.abspath("t.parquet"), shape=dense.shape).compute()
    counts = [part.entries for part in plan_node(tensor._node).parts.values()]
    assert len(counts) > 2 and max(counts) < 2 * len(places) / len(counts)
    assert_same(tensor, dense)


@pytest.mark.parametrize("folder", [False, True])
def test_a_lazy_result_with_a_fill_is_written(folder, anywhere, monkeypatch):
    monkeypatch.setattr("dsparse.io.formats.parquet.write._GROUP_ROWS", 50)
    y = ds.conv2d(np.eye(12)[None, None], np.ones((2, 1, 1, 1)), bias=[-1.0, 0.0])
    with small_tasks("100 kB"):
        y.write("y.parquet", folder=folder)
    assert_same(ds.read("y.parquet"), np.stack([np.eye(12) - 1, np.eye(12)])[None])


@pytest.mark.parametrize("folder", [False, True])
def test_huge_shapes(folder):
    side = 2**62
    ds.from_coo([[0, side - 1], [side - 1, 7]], [1, 2], (side, side)).write("t.pq", folder=folder)
    tensor = ds.read("t.pq")
    assert (tensor.shape, tensor.to_coo()[0].tolist()) == (
        (side, side),
        [[0, side - 1], [side - 1, 7]],
    )
    filled = ds.conv2d(ds.zeros((1, 1, 10**9, 10**9)), np.ones((1, 1, 1, 1)), bias=[1.0])
    with pytest.raises(ds.TooLargeError, match="non-zeros"):
        filled.write("filled.pq", folder=folder)
    assert os.listdir() == ["t.pq"]


@pytest.mark.parametrize("folder", [False, True])
def test_a_url(folder):
    url = f"memory://{uuid.uuid4().hex}/t.parquet"
    ds.asarray(DENSE, chunks=2).write(url, folder=folder, compression=None)
    assert_same(ds.read(url), DENSE)


@pytest.mark.parametrize("folder", [False, True])
def test_a_write_is_all_or_nothing(folder):
    ds.asarray(DENSE, chunks=2).write("t.parquet", folder=folder)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        ds.eye(2).write("t.parquet")
    with pytest.raises(IndexError):
        ds.from_coo(da.from_array(np.array([[7]])), 1, 3).write(
            "t.parquet", folder=folder, overwrite=True
        )
    assert os.listdir() == ["t.parquet"]
    ds.read("t.parquet").T.write("t.parquet", folder=not folder, overwrite=True)
    assert_same(ds.read("t.parquet"), DENSE.T)


def test_a_folder_of_other_things_is_not_replaced():
    os.makedirs("t.parquet/photos")
    with pytest.raises(FileExistsError, match="left alone"):
        ds.eye(2).write("t.parquet/", overwrite=True)


def test_faults_of_a_folder():
    os.mkdir("empty.parquet")
    with pytest.raises(ValueError, match="no Parquet files"):
        ds.read("empty.parquet")
    ds.asarray(DENSE, chunks=2).write("t.parquet/")
    ds.eye(2).write("t.parquet/other.parquet")
    with pytest.raises(ValueError, match=r"shape \(2, 2\), but .* shape \(5, 4\)"):
        ds.read("t.parquet")
    os.rename("t.parquet/other.parquet", "t.parquet/_ignored")
    assert_same(ds.read("t.parquet"), DENSE)
    os.remove("t.parquet/part-00001-of-00003.parquet")
    with pytest.raises(ValueError, match="only 2 of its 3 parts"):
        ds.read("t.parquet")


@pytest.mark.parametrize(
    ("columns", "options", "error", "message"),
    [
        ({"i0": [0, 1, 5]}, {"shape": 3}, IndexError, "'i0' has 5 in row 2"),
        ({"i0": [5, 6, 7]}, {"shape": 3}, IndexError, "'i0' has 5 in row 0"),
        ({"i0": [0, 1, -1]}, {}, IndexError, "'i0' has -1 in row 2"),
        ({"i0": [-1]}, {}, IndexError, "out of range"),
        ({"i0": [0, 1, None]}, {}, ValueError, "null in row 2"),
        ({"i0": [0, 1, 2.5]}, {}, ValueError, "2.5 in row 2"),
        ({"i0": pa.array([2**63], pa.uint64())}, {}, ValueError, "too large"),
        ({"i0": [True]}, {}, TypeError, "coordinates are integers"),
        ({"i0": [0, 0], "value": [2**62, 2**62]}, {}, OverflowError, "overflows"),
    ],
)
def test_wrong_data_is_refused_with_its_file_and_row(columns, options, error, message):
    pq.write_table(pa.table(columns), "t.parquet", row_group_size=2)
    with pytest.raises(error, match=rf"t\.parquet.*{message}"):
        ds.read("t.parquet", **options).compute()


def test_statistics_that_lie_drop_no_entry():
    options = {"compression": None, "use_dictionary": False}
    pq.write_table(pa.table({"i0": [1000, 1234, 2000]}), "t.parquet", **options)
    with open("t.parquet", "r+b") as file:
        file.seek(file.read().index(np.int64(1234).tobytes()))
        file.write(np.int64(7).tobytes())
    with pytest.raises(ValueError, match="outside the range that it states"):
        ds.read("t.parquet").compute()


def test_a_damaged_file_is_refused_and_never_ends_the_process(tmp_path):
    with small_tasks("1 kB"):
        ds.asarray(DENSE).write("t.parquet")
    assert pq.ParquetFile("t.parquet").num_row_groups > 1
    content, rng = (tmp_path / "t.parquet").read_bytes(), np.random.default_rng(0)
    footer = len(content) - 8 - int.from_bytes(content[-8:-4], "little")

    def outcome(damaged):
        (tmp_path / "t.parquet").write_bytes(damaged)
        try:
            return ds.read("t.parquet").to_numpy()
        except ValueError as error:
            assert "t.parquet" in str(error)

    def with_byte(place, value):
        return content[:place] + bytes([value]) + content[place + 1 :]

    assert all(outcome(content[:size]) is None for size in (0, 3, 100, len(content) - 1))
    reads = [outcome(with_byte(at, content[at] ^ 0x11)) for at in rng.integers(0, footer, 40)]
    assert sum(dense is None for dense in reads) > 10
    assert all(dense is None or (dense == DENSE).all() for dense in reads)
    # In the metadata of the last row group's first column: too many levels, and another type.
    for right, wrong, last in (
        (b"\x29\x06\x19\x26\x00\x02", b"\x29\x26\x00\x02\x19\x06", -3),
        (b"\x1c\x15\x04\x19", b"\x1c\x15\x02\x19", -2),
    ):
        at = [match.start() for match in re.finditer(re.escape(right), content)][last]
        assert outcome(content[:at] + wrong + content[at + len(wrong) :]) is None
