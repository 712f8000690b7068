"""Tables that are themselves the matrix."""

import numpy as np
import pandas as pd
import pytest
from reference import assert_same, assert_tensor
from saving import assert_refused, read_dense

import dsparse as ds

VALUES = np.array([[0, 1.5, 0], [-2000, 0, 0], [0, 0, 0]])
BODY = "0,1.5,0\n-2000,0,0\n0,0,0\n"
NAMED = "z,0,1.5,0\nb b,-2000,0,0\né,0,0,0\n"
ROWS, COLUMNS = ["z", "b b", "é"], ["s2", "s1", "s3"]
CLEAN = "gene,s2,s1,s3\n" + NAMED


def labels_of(path, **options):
    labels = ds.read_labels(path, layout="dense", **options)
    return [None if axis is None else axis.tolist() for axis in labels]


@pytest.mark.parametrize(
    ("content", "rows", "columns"),
    [
        (BODY, None, None),
        (BODY.replace(",", "  "), None, None),
        ("sep=,\n" + BODY, None, None),
        ('0,1.5,0\n"-2,000.0",0,0\n0,0,0\n', None, None),
        (
            "s2,s1,s3\n" + "".join(f"{i},{x}\n" for i, x in enumerate(BODY.split(), 1)),
            [*"123"],
            COLUMNS,
        ),
        (NAMED, ROWS, None),
        ("s2,s1,s3\n" + BODY, None, COLUMNS),
        (CLEAN, ROWS, COLUMNS),
        (CLEAN[4:], ROWS, COLUMNS),
        (CLEAN[5:], ROWS, COLUMNS),
        ("# From BIOM\n#OTU ID" + CLEAN[4:], ROWS, COLUMNS),
        (",7,8,9\n" + NAMED, ROWS, ["7", "8", "9"]),
        ("Counts in 2024\n\n" + CLEAN.replace("\n", "\r\n\r\n"), ROWS, COLUMNS),
        ("Counts,,,\n,,,\n" + CLEAN, ROWS, COLUMNS),
        (CLEAN.replace(",", ";").replace(".", ",").encode("utf-16"), ROWS, COLUMNS),
        ("".join(f",{line},,\n" for line in CLEAN.splitlines()), ROWS, COLUMNS),
        ("".join('"' + x.replace(",", '","') + '"\n' for x in CLEAN.splitlines()), ROWS, COLUMNS),
    ],
)
def test_with_or_without_names(save, pieces, content, rows, columns):
    path = save(content, "a.csv")
    assert_tensor(ds.read(path, layout="dense"), VALUES)
    assert labels_of(path) == [rows, columns]


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (5, 1), (2, 2), (3, 3000)])
@pytest.mark.parametrize("names", ["{}", "n{}"])
def test_what_pandas_writes(tmp_path, shape, names):
    dense = np.random.default_rng(0).integers(-1, 2, shape)
    labels = [[names.format(at) for at in range(size)] for size in shape]
    pd.DataFrame(dense, *labels).to_csv(path := tmp_path / "a.csv")
    assert_same(ds.read(path, layout="dense"), dense)
    assert labels_of(path) == labels


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("0,0\n0,0\n", np.zeros((2, 2), int)),
        ("0,1\n1,0\n", np.array([[0, 1], [1, 0]])),
        ("1,0\n" * 9 + "0,0.0\n", np.array([[1.0, 0]] * 9 + [[0, 0]])),
        (f"0,1\n0,{2**64 - 1}\n", np.array([[0, 1], [0, 2**64 - 1]], np.uint64)),
        ("a,b\nTRUE,FALSE\n", np.array([[1, 0]])),
        ("1,nan\n-inf,0\n", np.array([[1, np.nan], [-np.inf, 0]])),
    ],
)
def test_the_dtype_follows_every_value(save, pieces, content, expected):
    assert_tensor(ds.read(save(content, "a.csv"), layout="dense"), expected)


@pytest.mark.parametrize(
    ("content", "line", "cause", "options", "expected"),
    [
        ("gene,a,b\n7157,1,2\n", 2, "labels=True", {"labels": True}, [[1, 2]]),
        ("id,a,b\n7157,1,2\n", 2, "labels=False", {"labels": False}, [[7157, 1, 2]]),
        (",7,8\n5,1,2\n", 1, "header=True", {"header": True}, [[1, 2]]),
        ("a,b\n5,1,2\n", 1, "header=True", {"header": True}, [[1, 2]]),
        ("0,1\n0.5,2.0\n", 1, "header=True", {"header": True}, [[0.5, 2]]),
        ("a,b\n1,\nNA,2\n", 2, "missing='skip'", {"missing": "skip"}, [[1, 0], [0, 2]]),
        ("x,a\nb,1\n#c,2\n", 3, "comments=''", {"comments": ""}, [[1], [2]]),
        ("#c,2\nb,1\n", 1, "comments=''", {"comments": ""}, [[2], [1]]),
        ("1;1.234\n", 1, "decimal=','", {"decimal": ","}, [[1, 1234]]),
    ],
)
def test_doubt_names_the_option_that_ends_it(save, content, line, cause, options, expected):
    assert_refused(path := save(content, "a.csv"), line, cause, layout="dense")
    assert read_dense(path, layout="dense", **options).tolist() == expected


@pytest.mark.parametrize(
    ("row", "cause"),
    [("y,1,2", "expected 4"), ("y,1,2,3,4", "not 5"), ("y,0,1O,0", "in column 's1', the value")],
)
def test_a_broken_row_names_its_line(save, pieces, row, cause):
    assert_refused(save(f"{CLEAN}{row}\n{NAMED}", "a.csv"), 5, cause, layout="dense")


@pytest.mark.parametrize(
    ("first", "cause"),
    [("0,1O,0", "header="), ("0,1", "header="), ("z,0,1O,0", "header="), ("z,0,1", "header=")],
)
def test_a_broken_first_row_is_no_header_or_title(save, first, cause):
    path = save(f"{first}\n{NAMED if 'z' in first else BODY}", "a.csv")
    assert_refused(path, 1, cause, layout="dense")


@pytest.mark.parametrize("options", [{"columns": [0, 1]}, {"symmetric": True}, {"fill_value": 1}])
def test_options_for_entries_are_refused(save, options):
    with pytest.raises(TypeError, match=f"{next(iter(options))}=.*layout='dense'"):
        ds.read(save(CLEAN, "a.csv"), layout="dense", **options)
