"""FROSTT and svmlight files."""

import gzip

import numpy as np
import pytest
from reference import assert_same
from saving import assert_refused, read_dense

import dsparse as ds

TNS = "1 1 2 1.5\n2 3 1 -4.0\n1 2 2 0.25\n"
CUBE = np.zeros((2, 3, 2))
CUBE[0, 0, 1], CUBE[1, 2, 0], CUBE[0, 1, 1] = 1.5, -4, 0.25

SVM = "+1 1:1.5 3:2\n-1\n0.5 qid:7 2:-4 1:1e3\n"
ROWS = np.array([[1.5, 0, 2], [0, 0, 0], [1000, -4, 0]])

SAVED_FORMS = {
    "clean": lambda text: text,
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "tabs": lambda text: text.replace(" ", "\t"),
    "runs of spaces": lambda text: " " + text.replace(" ", "   ").replace("\n", " \n "),
    "comments": lambda text: "# 1 1\n" + text.replace("\n", " # 9:9\n\n# note\n"),
    "no final newline": lambda text: text.rstrip(),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_forms_equal_the_clean_file(save, pieces, form):
    assert_same(ds.read(save(SAVED_FORMS[form](TNS), "A.TNS")), CUBE)
    path = save(SAVED_FORMS[form](SVM), "A.SVM")
    assert_same(ds.read(path), ROWS)
    labels, features = ds.read_labels(path)
    assert (labels.tolist(), features) == ([1, -1, 0.5], None)


@pytest.mark.parametrize(
    "content",
    [
        "Ratings by day\nuser item day rating\n" + TNS,
        TNS.replace(" ", ";").replace(".", ","),
        TNS.replace(".", ","),
        TNS.replace(" ", ",").replace("1.5", '"1.5"'),
    ],
)
def test_frostt_from_a_spreadsheet(save, content):
    assert_same(ds.read(save(content, "a.tns")), CUBE)


def test_a_zero_anywhere_makes_every_axis_0_based(save, pieces):
    padded = np.pad(CUBE, [(1, 0)] * 3)
    assert_same(ds.read(save(TNS, "a.tns"), index_base=0), padded)
    padded[1, 1, 0] = 9
    path = save(TNS + "1 1 0 9\n", "a.tns")
    assert_same(ds.read(path), padded)
    assert_refused(path, 4, "0 is outside 1 to", index_base=1)
    assert_refused(path, 2, "is outside 0 to 1", shape=(2, 4, 3))
    assert_same(ds.read(save("1 0:5 2:1\n", "a.svm")), np.array([[5.0, 0, 1]]))


def test_files_with_no_value_column(save):
    path = save("1 2\n2 1\n2 1\n", "a.tns")
    assert_same(ds.read(path), np.array([2, 2]))
    assert_same(ds.read(path, values=False), np.array([[0.0, 1], [2, 0]]))
    assert_same(ds.read(path, shape=(2, 3), duplicates="max"), np.array([[0.0, 1, 0], [1, 0, 0]]))
    assert_refused(path, 3, "repeats one on line 2", values=False, duplicates="error")
    path = save("1 5000 4990\n2 7 3\n", "a.tns")
    assert_refused(path, 1, "values=False")
    assert ds.read(path, values=True).shape == (2, 5000)


def test_a_zero_in_the_last_cell_keeps_the_shape_only_where_needed(tmp_path):
    ds.asarray([[0, 2], [3, 0]]).write(tmp_path / "a.tns")
    ds.asarray([[0, 2], [0, 0]]).write(tmp_path / "b.tns")
    assert (tmp_path / "a.tns").read_text() == "1 2 2\n2 1 3\n"
    assert (tmp_path / "b.tns").read_text() == "1 2 2\n2 2 0\n"


@pytest.mark.parametrize(
    ("name", "row", "cause"),
    [
        ("a.tns", "1 1 1", "expected 4 field(s)"),
        ("a.tns", "1 1 1 1,5", "where the decimal mark is '.'"),
        ("a.tns", "1 -1 1 1", "-1 is outside 0 to"),
        ("a.tns", "1 1.5 1 1", "is not an integer"),
        ("a.svm", "1 2:1 3", "'3' is not index:value"),
        ("a.svm", "1 2:1:3", "is not index:value"),
        ("a.svm", "1 2:", "the value '' is not a number"),
        ("a.svm", "1 :2", "the feature index '' is not an integer"),
        ("a.svm", "1 2:1,5", "has a comma"),
        ("a.svm", "1 -2:1", "-2 is outside 0 to"),
        ("a.svm", "1 2:1 1:1 2:1", "index 2 is given twice"),
        ("a.svm", "spam 2:1", "the label 'spam' is not a number"),
        ("a.svm", "1 qid:x 2:1", "the qid 'x'"),
    ],
)
def test_a_broken_row_names_its_line(save, pieces, name, row, cause):
    good = TNS if name == "a.tns" else SVM
    assert_refused(save(f"{good}\n{row}\n{good}", name), 5, cause)


def test_svmlight_options(save):
    path = save(SVM, "a.svm")
    assert_same(
        ds.read(path, shape=(3, 5), dtype="f4"), np.pad(ROWS, ((0, 0), (0, 2))).astype("f4")
    )
    assert ds.read_labels(path, query_ids=True)[0].tolist() == [-1, -1, 7]
    assert_refused(path, 1, "3 is outside", shape=(3, 2))
    with pytest.raises(ValueError, match="has 3 rows"):
        ds.read(path, shape=(4, 3))
    path = save(f"1,3 1:1\n 2:{2**63 - 1}\n2\n", "a.svm")
    assert ds.read_labels(path)[0].tolist() == [(1, 3), (), (2,)]
    assert read_dense(path, dtype="i8").tolist() == [[1, 0], [0, 2**63 - 1], [0, 0]]
    assert ds.read(save("", "a.svm"), shape=(0, 3)).shape == (0, 3)
    assert_refused(save("", "a.svm"), 1, "has no rows")
