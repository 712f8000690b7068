"""Edge lists and tables."""

import csv
import gzip

import numpy as np
import pytest
from reference import assert_same, assert_tensor
from saving import assert_refused, read_dense, tiny_tasks

import dsparse as ds

ROWS = "0,1,1.5\n2,0,-2000.0\n1,1,4.25\n0,2,7.0\n"
CLEAN = "source,target,weight\n" + ROWS
VALUES = np.array([[0, 1.5, 7], [0, 4.25, 0], [-2000, 0, 0]])

LETTERS = {"0,": "al,", "1,": "bo b,", "2,": "cé,"}


def quoted(text):
    return "".join('"' + '","'.join(line.split(",")) + '"\n' for line in text.splitlines())


def with_labels(text):
    for digit, word in LETTERS.items():
        text = text.replace(digit, word)
    return text


SAVED_FORMS = {
    "clean": lambda text: text,
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": lambda text: text.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": lambda text: quoted(text).replace(".", ","),
    "bars": lambda text: text.replace(",", "|"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "quotes": quoted,
    "quotes and runs of spaces": lambda text: quoted(text).replace(",", "   "),
    "title": lambda text: "Trade, by country\nExported on Monday\n\n" + text,
    "padded title": lambda text: "Trade in 2024,,\n,,\n" + text,
    "Excel's sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "comments": lambda text: "# a b c\n" + text.replace("\n", "\n% 1,2,3\n"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n , ,\n"),
    "empty columns": lambda text: "".join(f",{line},,\n" for line in text.splitlines()),
    "no final newline": lambda text: text.rstrip(),
    "Unicode minus": lambda text: text.replace("-", "\u2212"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
@pytest.mark.parametrize("spell", [str, with_labels])
@pytest.mark.slow
def test_saved_forms_equal_the_clean_file(save, pieces, form, spell):
    # Without a header, a line of two cells above labels may be a broken row, and is refused.
    for text in [CLEAN] if (form, spell) == ("title", with_labels) else [CLEAN, ROWS]:
        path = save(SAVED_FORMS[form](spell(text)), "A.CSV")
        assert_same(ds.read(path), VALUES)
    if spell is with_labels:
        assert [axis.tolist() for axis in ds.read_labels(path)] == [["al", "bo b", "cé"]] * 2


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", " "),
        ROWS.replace(",", "  \t ").replace("\n", " \n  "),
        ROWS.replace(",", " ").replace(".", ","),
        ROWS.replace(",", " ").replace("\n", "  # seen twice\n"),
        "My trade graph\n" + CLEAN.replace(",", " "),
        "Trade in 2024\n" + CLEAN.replace(",", " "),
        "Trade, all years\n" + ROWS.replace(",", " "),
        "Weight,Target,Source\n1.5,1,0\n-2000,0,2\n4.25,1,1\n7,2,0\n",
        "0;1;1,5\n2;0;-2.000,0\n1;1;4,25\n0;2;7\n",
        "0;1;1,5\n2;0;-2\xa0000\n1;1;4,25\n0;2;7\n",
        ROWS.replace("-2000.0", '"-2,000.0"'),
        "0.000e+00 1.000e+00 1.5e0\n2.000e+00 0.000e+00 -2e3\n1e0 1e0 4.25\n0 2 7\n",
        ",source,target,weight\n" + "".join(f"9,{row}\n" for row in ROWS.split()),
        '"from" "to" "weight"\n"1" 0 1 1.5\n"2" 2 0 -2000\n"3" 1 1 4.25\n"4" 0 2 7\n',
        "source,target,weight\n0,1,1.5\n2,0,-2000\n\ufeffsource,target,weight\n1,1,4.25\n0,2,7\n",
    ],
)
def test_what_other_programs_write(save, pieces, content):
    assert_same(ds.read(save(content, "a.txt")), VALUES)


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("a|1,b|2\nb|2,a|1\n", ["a|1", "b|2"]),
        ("a;1,b;2\nb;2,a;1\n", ["a;1", "b;2"]),
        ("a|b|1,5\nb|a|2,5\n", ["a", "b"]),
        ("Li, A;Wu, B;1\nWu, B;Li, A;2\n", ["Li, A", "Wu, B"]),
        ("a,1\tb,2\nb,2\ta,1\n", ["a,1", "b,2"]),
    ],
)
def test_labels_may_hold_another_delimiter(save, content, labels):
    assert ds.read_labels(save(content, "a.csv"))[0].tolist() == labels


def test_two_tabs_in_a_tsv_file_enclose_a_cell(save):
    assert_refused(save("0\t1\t5\n1\t2\t6\n1\t\t7\t3\n", "a.tsv"), 3, "not 4")


def test_two_columns_are_a_square_graph_of_ones(save, pieces):
    path = save("1 3\n1 3\n2 1\n", "a.txt")
    expected = np.zeros((4, 4))
    expected[1, 3], expected[2, 1] = 2, 1
    assert_tensor(ds.read(path), expected)
    assert_same(ds.read(path, index_base=1), expected[1:, 1:])
    assert_same(ds.read(path, square=False), expected[:3])
    assert_same(ds.read(path, shape=(3, 6)), np.pad(expected[:3], ((0, 0), (0, 2))))
    assert_same(ds.read(path, duplicates="max", dtype=bool), expected > 0)
    assert ds.read_labels(path) == (None, None)
    assert_refused(path, 2, "repeats one on line 1", duplicates="error")
    assert_refused(path, 1, "3 is outside 0 to 2", shape=(3, 3))


def test_columns_choose_axes_and_value(save, pieces):
    path = save('n,Day,note,who,paid\n7,1,"a,\n#b ""c""\n\n",x,5\n8,0,,y,6\n9,1,",",y,1\n', "a.csv")
    expected = np.array([[0, 6], [5, 1]])
    assert_same(ds.read(path, columns=["day", "who", "paid"], square=False), expected)
    assert_same(ds.read(path, columns=[3, 1, 4], square=False), expected.T)
    assert_same(ds.read(path, columns=["who", "paid"], values=True), np.array([5, 7]))
    cube = ds.read(path, columns=["Day", "who", "paid"], values=False)
    assert cube.to_coo()[0].T.tolist() == [[0, 1, 6], [1, 0, 5], [1, 1, 1]]
    days, people = ds.read_labels(path, columns=[1, 3, 4], square=False)
    assert days is None and people.tolist() == ["x", "y"]
    assert_refused(path, 2, "5 column(s) ('n, Day, note, who, paid'); say which")
    assert_refused(path, 1, "there is no column 'cost'", columns=["who", "cost"])
    assert_refused(path, 2, "they are 0 to 4", columns=[0, 5])
    assert_same(ds.read(path, columns=[1, -2, -1], square=False), expected)
    assert_refused(path, 2, "there is no column -6", columns=[0, -6])


def test_an_exact_name_wins_over_one_in_another_case(save):
    path = save("id,ID,cost,,\n0,1,5,,\n", "a.csv")
    assert_same(ds.read(path, columns=["ID", "id", -1]), np.array([[0, 0], [5, 0]]))
    assert_refused(path, 1, "more than one column is named 'Id'", columns=["Id", "cost"])


def test_labels(save, pieces):
    path = save("10,9\n9,100000000000000000000\n", "a.csv")
    assert_refused(path, 2, "labels=True")
    assert ds.read_labels(path, labels=True)[0].tolist() == ["9", "10", str(10**20)]
    assert_same(ds.read(path, labels=True), np.array([[0.0, 0, 1], [1, 0, 0], [0, 0, 0]]))
    assert ds.read_labels(save("\xe9,e\u0301,1\n", "a.csv"))[0].tolist() == ["\xe9"]
    path = save("user,item\nbo,tea\nNA,tea\nbo,jam\n", "a.csv")
    assert_same(ds.read(path, shape=(2, 3)), np.array([[0.0, 1, 0], [1, 1, 0]]))
    assert [axis.tolist() for axis in ds.read_labels(path, square=False)] == [
        ["NA", "bo"],
        ["jam", "tea"],
    ]
    with pytest.raises(ValueError, match="square=False"):
        ds.read(path, shape=(2, 2))


@pytest.mark.parametrize(
    ("content", "edges"),
    [
        ("al,bo\nbo,cy\n", 2),
        ("al,bo\n", 1),
        ("n1,n2\nn3,n4\n", 2),
        ("From,To\nal,bo\n", 1),
        ("A title\nsource,target\nal,bo\nsource,target\ncy,di\n", 2),
        ("# source,target\nal,bo\ncy,di\n", 2),
    ],
)
def test_headers_among_words(save, content, edges):
    assert read_dense(save(content, "a.csv")).sum() == edges


@pytest.mark.parametrize(
    ("content", "line", "cause", "options", "total"),
    [
        ("cat,dog\nal,bo\n", 1, "header=True or header=False", {"header": True}, 1),
        ("cat,dog\nal,bo\n", 1, "header=True or header=False", {"header": False}, 2),
        ("0,1,2\n0.0,1.0,5.0\n", 1, "number the columns", {"header": True}, 5),
        ("0,1,2\n" + "1,0,0.5\n" * 20, 1, "number the columns", {"header": False}, 12),
        (",0,1,2\n0,1,1,5\n", 1, "number the columns", {"header": True, "columns": [1, 2, 3]}, 5),
        ("0,1,2\n1.0,0,5\n", 1, "number the columns", {"header": False}, 7),
        ("a,b\nb,c\n#c,a\n", 3, "may be a comment", {"comments": ""}, 3),
        ("#c,a,5\na,b,1\nb,c,1\n", 1, "may be a comment", {"comments": "#"}, 2),
        ("from,to,n\n#c,a,5\na,b,1\n", 2, "may be a comment", {"comments": ""}, 6),
        ('a,b,1\nb,a,1\n#c,"b, c",5\n', 3, "may be a comment", {"comments": ""}, 7),
        ("a;b;1,5\nb;a;1\n%c;a;1.234,5\n", 3, "may be a comment", {"comments": ""}, 1237),
        ("a,b,1\nb,a,1\n#c,a,NA\n", 3, "may be a comment", {"comments": "#"}, 2),
        ("#a,#b\n#b,#a\n", 1, "comments=''", {"comments": ""}, 2),
        ("0\t1\t1,234\n", 1, "decimals or thousands", {"decimal": "."}, 1234),
        ("0;1;2\n0;1;1.234\n", 2, "decimals or thousands", {"decimal": ","}, 1236),
        ("0;1;2,5\n0;1;1.234\n", 2, "decimal=','", {"decimal": ","}, 1236.5),
        ('0,1,2.5\n0,1,"1,234"\n', 2, "decimal='.'", {"decimal": "."}, 1236.5),
        ("a,b,NA\nb,c,\nc,a,2\n", 1, "missing='skip'", {"missing": "skip"}, 2),
        ("a,b,2\nb,c,3\nTotal,,5\n", 3, "column 1 is missing", {"missing": "skip"}, 5),
        ("0,1,2\n#N/A,1,2\n", 2, "is missing", {"missing": "skip"}, 2),
        ("3 2\n0 1 5\n1 2 6\n", 1, "skip_rows=", {"skip_rows": 1}, 11),
        ("weight,a,b\n5,0,1\n", 2, "['a', 'b', 'weight']", {"columns": [1, 2, 0]}, 5),
        (",a,b\n0,1,2\n", 2, "columns=['a', 'b']", {"columns": ["a", "b"]}, 1),
        ("é,è,1\n".encode("cp1252"), 1, "encoding=", {"encoding": "cp1252"}, 1),
        ("0,1,3\n".encode("utf-16-le"), 1, "encoding=", {"encoding": "utf-16-le"}, 3),
        (f"0,1,{2**64}\n", 1, "dtype='float64'", {"dtype": float}, 2.0**64),
        (f"0,1,-1\n1,0,{2**63}\n", 1, "dtype='float64'", {"dtype": float}, 2.0**63),
        ("1 3:1\n0 2:4\n", 1, "format='svmlight'", {"format": "svmlight"}, 5),
        ("%%MatrixMarket matrix array real general\n1 1\n2\n", 1, "'mtx'", {"format": "mtx"}, 2),
        ("i,j,v\n", 1, "header with no rows", {"header": True}, 0),
        ("# made today\nwho whom paid\n", 2, "header with no rows", {"header": True}, 0),
        ("", 1, "needs shape=", {"shape": (2, 2)}, 0),
    ],
)
def test_doubt_names_the_option_that_ends_it(save, content, line, cause, options, total):
    path = save(content, "a.csv")
    assert_refused(path, line, cause)
    assert read_dense(path, **options).sum() == total


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,2", "expected 3 field(s)"),
        ("1,2,3,4", "not 4: '1,2,3,4'"),
        ("1O,2,3", "'1O' is not an integer"),
        ("0x1,2,3", "'0x1' is not an integer"),
        ("1.5,2,3", "'1.5' is not an integer"),
        ("-1,2,3", "-1 is outside 0 to"),
        (f"{2**62},2,3", "is outside 0 to"),
        ("1,2,3 kg", "'3 kg' is not a number"),
        ("1,2,1e999", "too large for float64"),
        ('1,2,"3', "quote"),
        ('"1,2,3\n"1",2,3', "quote"),
    ],
)
def test_a_broken_row_names_its_line(save, pieces, row, cause):
    assert_refused(save(f"{CLEAN}\n# note\n{row}\n{ROWS}", "a.csv"), 8, cause)


@pytest.mark.parametrize("first", ["a,b,1.5x", "a,b,oops", "a,b", "a", "1,b,$5"])
def test_a_broken_first_row_is_no_header_or_title(save, first):
    with pytest.raises(ValueError, match=r"a\.csv, line 1: "):
        read_dense(save(f"{first}\nb,c,1\nc,a,2\nd,a,2\n", "a.csv"))


def test_what_the_head_did_not_show_is_still_checked(save):
    head = "0;1;2;\n" * 300
    assert read_dense(save(head + "1;0;2,5;\n", "a.csv")).tolist() == [[0, 600], [2.5, 0]]
    assert_refused(save(head + "1;0;2;9\n", "a.csv"), 301, "expected 3 field(s)")
    assert_refused(save(head + "al;0;2;\n", "a.csv"), 301, "labels=True")
    assert_refused(save(",0,1\n" * 300 + "5,0,1\n", "a.csv"), 301, "is empty above, but not here")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2**63 - 1, -(2**63)], np.int64),
        ([1, 2**64 - 1], np.uint64),
        (["+1", 2], np.int64),
        ([1, "2.0"], np.float64),
        ([1, "inf"], np.float64),
    ],
)
def test_the_dtype_follows_every_value(save, pieces, values, expected):
    path = save("".join(f"0 {place} {value}\n" for place, value in enumerate(values)), "a.txt")
    assert_same(read_dense(path)[0], np.array([expected(value) for value in values]))


def test_a_sum_that_overflows_names_its_cell(save, pieces):
    path = save("0,0,1\n" * 9 + f"7,7,{2**62}\n" * 2, "a.csv")
    with pytest.raises(OverflowError, match=r"a\.csv: .* at \(7, 7\) overflows"):
        read_dense(path)
    assert read_dense(path, dtype=float)[7, 7] == 2.0**63


def test_a_file_that_changes_after_its_scan(save):
    with tiny_tasks():
        lazy = ds.read(save("".join(f"{i} {i}\n" for i in range(10)), "a.txt"))
    save("".join(f"{i} {i}\n" for i in range(10))[::-1].lstrip() + "\n", "a.txt")
    with pytest.raises(ValueError, match="has changed"):
        lazy.compute()


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.txt"])
def test_labels_come_back_and_are_never_formulas(tmp_path, pieces, name):
    labels = ["=1+1", "+x", "-1", "@a", "\t=b", " =c", "'=d", "'e", '#f,"g"', "h\n=i", "\uff1dj"]
    dense = np.roll(np.diag(np.arange(1, 12)), 1, axis=1)
    ds.asarray(dense).write(tmp_path / name, labels=labels, columns=["=from", "to"], header=True)
    with open(tmp_path / name, newline="", encoding="utf-8") as file:
        rows = list(
            csv.reader(file, delimiter={"c": ",", "s": "\t", "x": " "}[name[2 + (name > "a.t")]])
        )
    assert len(rows) == 12
    assert not any(cell.strip()[0] in "=+-@\uff1d" for row in rows for cell in row)
    order = np.argsort(labels)
    assert ds.read_labels(tmp_path / name)[0].tolist() == sorted(labels)
    assert_same(ds.read(tmp_path / name), dense[np.ix_(order, order)])


def test_written_tables_are_plain(tmp_path):
    a = ds.asarray([[0, 2.0, 0], [0.5, 0, 0]])
    for name, options, expected in [
        ("a.csv", {}, "i0,i1,value\n0,1,2.0\n1,0,0.5\n"),
        ("a.txt", {"index_base": 1}, "# i0 i1 value\n1 2 2.0\n2 1 0.5\n"),
        ("a.tsv", {"values": False, "header": False}, "0\t1\n1\t0\n"),
        (
            "b.csv",
            {"labels": (["x", "y"], None), "delimiter": ";"},
            'i0;i1;value\n"x";1;2.0\n"y";0;0.5\n',
        ),
    ]:
        a.write(tmp_path / name, **options)
        assert (tmp_path / name).read_text() == expected


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sep": ","}, TypeError, "takes no option sep=; it takes .*delimiter=.*columns="),
        ({"index_base": 2}, ValueError, "index_base must be 0 or 1"),
        ({"duplicates": "any"}, ValueError, "duplicates must be one of"),
        ({"columns": "source"}, TypeError, "columns must be a list"),
        ({"columns": [0, "source"]}, ValueError, "names a column twice"),
        ({"columns": [0, 1], "shape": (3, 3, 3)}, ValueError, "has 3 axes"),
        ({"header": 0}, TypeError, "header must be True or False"),
        ({"delimiter": ",,"}, ValueError, "delimiter must be one of"),
        ({"encoding": "zip"}, ValueError, "names no text encoding"),
        ({"comments": 5}, ValueError, "comments must be"),
    ],
)
def test_wrong_options(save, options, error, message):
    with pytest.raises(error, match=message):
        ds.read(save(CLEAN, "a.csv"), **options)


def test_a_row_that_equals_a_header_of_numbers_is_kept(save):
    path = save("0,1,2\n1,0,5\n# remark\n0,1,2\n", "a.csv")
    assert read_dense(path, header=True).tolist() == [[0, 2], [5, 0]]
