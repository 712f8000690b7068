"""Edge lists and svmlight files that state how they are read, and hints for those that do not."""

import numpy as np
import pytest
import scipy.io
from reference import assert_same, assert_tensor
from saving import assert_refused, read_by_hints, read_dense

import dsparse as ds

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("% sym positive\n1 2 5\n3 3 7\n", {}, [[0, 5, 0], [5, 0, 0], [0, 0, 7]]),
        ("% sym positive\n% 1 3 3\n2 1 5\n", {}, [[0, 5, 0], [5, 0, 0], [0, 0, 0]]),
        ("% sym positive\n2 1 5\n", {"symmetric": False}, [[0, 0], [5, 0]]),
        ("% asym signed\r\n1\t2\t-1 \r\n", {}, [[0, -1], [0, 0]]),
        ("% asym positive\n1 2 1 1700000000\n1 2 1 1700000009\n", {}, [[0, 2], [0, 0]]),
        ("% asym positive\n% 1 2 2\n1 2 4\n", {"index_base": 0}, [[0, 0, 0], [0, 0, 4], [0, 0, 0]]),
        ("% bip weighted\n1 3 4\n", {}, [[0, 0, 4]]),
        ("% bip weighted\n% 1 2 3\n1 2 4\n", {}, [[0, 4, 0], [0, 0, 0]]),
        ("% bip weighted\n% 1 2 3\n1 2 4\n", {"columns": [1, 0, -1]}, [[0, 0], [4, 0], [0, 0]]),
        ("% bip weighted\n% 1 2 3\n1 2 4\n", {"shape": (1, 2)}, [[0, 4]]),
        ("% bip unweighted\n% 0 1 2\n", {}, [[0.0, 0]]),
        ("% symmetric, I think\n0 1 4\n", {}, [[0, 4], [0, 0]]),
    ],
)
def test_konect(save, pieces, content, options, expected):
    assert_tensor(ds.read(save(content, "out.x"), format="tsv", **options), np.array(expected))


def test_konect_ids_are_checked(save):
    assert_refused(save("% asym unweighted\n1 2\n0 1\n", "a.txt"), 3, "0 is outside 1 to")
    assert_refused(save("% bip unweighted\n% 1 2 3\n3 1\n", "a.txt"), 3, "3 is outside 1 to 2")


@pytest.mark.parametrize("spell", ["{}", "n{}"])
def test_symmetric_gives_each_edge_both_ways_and_a_loop_once(save, pieces, spell):
    rng = np.random.default_rng(0)
    edges = np.column_stack([np.sort(rng.integers(0, 6, 30)), rng.integers(1, 9, (30, 2))])
    content = "".join(f"{spell.format(i)},{spell.format(j)},{w}\n" for i, j, w in edges)
    directed = np.zeros((9, 9), int)
    np.add.at(directed, tuple(edges.T[:2]), edges[:, 2])
    expected = directed + directed.T - np.diag(directed.diagonal())
    assert directed.diagonal().any()
    assert_tensor(ds.read(save(content, "a.csv"), symmetric=True), expected)


def test_what_symmetric_refuses(save):
    path = save("0,1,5\n2,2,1\n1,0,3\n", "a.csv")
    assert read_dense(path, symmetric=True, duplicates="max")[1, 0] == 5
    assert_refused(path, 3, "repeats one on line 1", symmetric=True, duplicates="error")
    assert_refused(save("0,1,5\n1,0,x\n0,0,1\n", "b.csv"), 2, "not a number", symmetric=True)
    for options in ({"square": False}, {"shape": (3, 4)}, {"values": False}):
        with pytest.raises(ValueError, match="cannot be symmetric"):
            ds.read(path, symmetric=True, **options)


COUNTED, RATED = [[0, 2.0], [0, 0]], [[0, 0, 0], [0, 0, 4]]
TABLE = [[0, 3], [2, 5]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("source,target,timestamp\n0,1,1700000000\n0,1,1700000060\n", COUNTED),
        ("# SRC DST UNIXTS\n0 1 1700000000\n0 1 1700000060\n", COUNTED),
        ("source,target,date\n0,1,2024-01-01\n0,1,2024-01-02\n", COUNTED),
        ("source,target,time\n0,1,12:30\n0,1,12:31\n", COUNTED),
        ("User-ID;ISBN;Book-Rating\n7;034545104X;4\n8;0155061224;5\n", [[0, 4], [5, 0]]),
        ("time,from,to\n1700000000,0,1\n1700000060,0,1\n", COUNTED),
        ("to,from,date,weight\n1,0,20240101,2.0\n", COUNTED),
        (",source,target,time\n0,0,1,17\n1,0,1,18\n", COUNTED),
        ("source,target,time,cost\n0,1,17,2.0\n", COUNTED),
        ("weight,a,b\n2.0,0,1\n", COUNTED),
        ("userId,movieId,rating,timestamp\n1,2,4,1700000000\n", RATED),
        ("timestamp,rating,user_id,item_id\n1700000000,4,1,2\n", RATED),
        ("user,film,stars\n1,2,4\n", RATED),
        ("user,item,time\n1,2,1700000000\n", [[0, 0, 0], [0, 0, 1.0]]),
        ("al,2,4\nbo,0,1\n", [[0, 0, 4], [1, 0, 0]]),
        ("who,item,count\nal,2,4\nbo,0,1\n", [[0, 0, 4], [1, 0, 0]]),
        ("0::1::2.0\n", COUNTED),
        ("gene,s1,s2\ng1,0,3\ng2,2,5\n", TABLE),
        ("gene,2019,2020\ng1,0,3\ng2,2,5\n", TABLE),
        ("country,wheat,rice\nfr,0,3\nde,2,5\n", TABLE),
        (",s1,s2\ng1,0,3\ng2,2,5\n", TABLE),
        (",2019,2020\ng1,0,3\ng2,2,5\n", TABLE),
        (",0,1\ng1,0,3\ng2,2,5\n", TABLE),
        ('"s1" "s2"\n"g1" 0 3\n"g2" 2 5\n', TABLE),
        ("gene,a,b,c\ng1,0,3,1\ng2,2,5,0\n", [[0, 3, 1], [2, 5, 0]]),
        ("gene,count\ng1,4\ng2,2\n", [[4], [2]]),
    ],
)
def test_following_the_hints_gives_the_right_matrix(save, content, expected):
    dense, options = read_by_hints(save(content, "a.txt"))
    assert options
    assert_same(dense, np.array(expected))


def test_a_table_whose_rows_are_numbered_is_not_a_graph_in_silence(save):
    path = save("gene_id,s1,s2\n7157,0,3\n60,2,5\n", "a.csv")
    with pytest.warns(UserWarning, match="layout='dense'"):
        ds.read(path)
    assert_refused(path, 2, "labels=True or labels=False", layout="dense")
    assert read_dense(path, layout="dense", labels=True).tolist() == TABLE


def test_labels_do_not_hide_ids_of_two_kinds(save):
    dense, _ = read_by_hints(save("al,20,4\nbo,10,1\n", "a.csv"), labels=True)
    assert dense.tolist() == [[0, 4], [1, 0]]


def test_a_warning_keeps_the_result_and_points_at_the_caller(save):
    path = save("from,to,time\n0,1,17\n0,1,18\n", "a.csv")
    with pytest.warns(UserWarning, match="columns=") as caught:
        assert ds.read(path).to_numpy().tolist() == [[0, 35], [0, 0]]
    assert caught[0].filename == __file__
    assert read_dense(path, columns=[0, 1, 2])[0, 1] == read_dense(path, values=True)[0, 1] == 35


@pytest.mark.parametrize(
    "header", ["user1,user2,n", "gene_a,gene_b,score", "follower_id,followee_id,n", "row,col,value"]
)
def test_a_graph_gets_no_warning(save, header):
    assert read_dense(save(f"{header}\n0,1,5\n", "a.csv")).tolist() == [[0, 5], [0, 0]]


@pytest.mark.parametrize("header", ["a,b,c,d", "source,target,cost,length", "n,who,whom,paid"])
def test_no_columns_are_suggested_where_the_names_leave_a_choice(save, header):
    with pytest.raises(ValueError, match="columns=") as caught:
        ds.read(save(f"{header}\n0,1,2,3\n", "a.csv"))
    assert "square=False" in str(caught.value)
    assert "columns=[" not in str(caught.value)


def test_a_labelled_vector_that_we_wrote_gets_no_warning(tmp_path):
    ds.asarray([4, 5]).write(tmp_path / "a.csv", labels=["x", "y"])
    assert read_dense(tmp_path / "a.csv").tolist() == [4, 5]


def test_double_colons(save, pieces):
    path = save('1::Up: "2"::4::17\r\n0::Heat::5::18\r\n', "ratings.dat")
    assert_refused(path, 1, "columns=[0, 1, 2], with square=False", delimiter="::")
    options = {"delimiter": "::", "columns": [0, 1, 2], "square": False}
    assert_same(ds.read(path, **options), np.array([[5, 0], [0, 4]]))
    assert ds.read_labels(path, **options)[1].tolist() == ["Heat", 'Up: "2"']
    assert_refused(save("0::1::2\n0::1:2\n", "a.dat"), 2, "expected 3", delimiter="::")
    assert_refused(save("0::1::2\n0::1\t2\n", "a.dat"), 2, "expected 3", delimiter="::")


@pytest.mark.parametrize("ending", ["csv", "tns"])
@pytest.mark.parametrize("header", ["value,i0,i1,i2", "i2,value,i0,i1", "i1,i2,i0,value"])
@pytest.mark.parametrize("options", [{}, {"shape": (2, 3, 4)}])
def test_our_own_names_are_read_in_any_order(save, ending, header, options):
    cells = {"i0": "1", "i1": "2", "i2": "3", "value": "1"}
    path = save(f"{header}\n{','.join(map(cells.get, header.split(',')))}\n", f"a.{ending}")
    expected = np.zeros((2, 3, 4), int)
    expected[1, 2, 3] = 1
    assert_same(ds.read(path, index_base=0, **options), expected)


def test_names_decide_the_order_of_axes_and_value(save):
    for content in ("i1,i0,value\n1,0,5\n", ",i1,i0,weight\n7,1,0,5\n"):
        assert read_dense(save(content, "a.csv")).tolist() == [[0, 5], [0, 0]]
    assert read_dense(save("i1,i0\n1,0\n", "a.csv")).tolist() == [[0, 1], [0, 0]]
    assert read_dense(save("value,x,y,z\n1,0,0,1\n", "a.csv"), shape=(2, 2, 2))[0, 0, 1] == 1
    dense, _ = read_by_hints(save("count,x,y,z\n1,0,0,1\n", "a.csv"), shape=(2, 2, 2))
    assert np.argwhere(dense).tolist() == [[0, 0, 1]]


@pytest.mark.parametrize("delimiter", [" ", "\t", ","])
def test_networkx_attributes(save, pieces, delimiter):
    attributes = [
        ({"weight": 4}, 4),
        ({}, 1),
        ({"color": "red, 'weight': 9}"}, 1),
        ({"note": 'it\'s "so" {', "weight": -2.5, "tags": [1, 2]}, -2.5),
        ({"old": {"a": 1, "weight": 9, "b": {}}, "kind": "weight"}, 1),
        ({"weight": np.float64(0.25), "net_weight": 9}, 0.25),
    ]
    lines = [f"0{delimiter}{at}{delimiter}{own}\n" for at, (own, _) in enumerate(attributes)]
    path = save("# made by networkx\n" + "".join(lines) + f"0{delimiter}6\n", "a.edgelist")
    assert read_dense(path)[0].tolist() == [*(weight for _, weight in attributes), 1]


@pytest.mark.parametrize("weight", ["'4'", "open('made', 'w')", "2*2", "[4]", "1 + 1", "{'a': 1}"])
def test_networkx_weights_are_numbers_and_never_run(save, monkeypatch, tmp_path, weight):
    monkeypatch.chdir(tmp_path)
    path = save(f"a b {{}}\nb c {{'weight': 2}}\nb a {{'weight': {weight}}}\n", "a.edgelist")
    assert_refused(path, 3, "is not a number")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "options", "expected", "labels"),
    [
        ("# By hand\n# Column indices are zero-based\n#\n7 1:2\n", {}, [[0, 2]], [7]),
        ("# Column indices are zero-based\n7 1:2\n", {"index_base": 1}, [[2]], [7]),
        ("# Column\xa0indices are zero-based\n7 1:2\n", {}, [[0, 2]], [7]),
        ("# Column indices are one-based\n7 2:2\n", {}, [[0, 2]], [7]),
        ("2 4 3\n0,2 1:5\n1 2:4\n\n", {}, [[0, 5, 0, 0], [0, 0, 4, 0]], [(0, 2), (1,)]),
        ("3 2\r\n1:5\r\n\r\n0:4\r\n", {}, [[0, 5], [0, 0], [4, 0]], [(), (), ()]),
        ("1 2 9\n7 2:4\n", {"index_base": 1}, [[0, 4]], [7]),
    ],
)
def test_svmlight_as_it_states(save, pieces, content, options, expected, labels):
    path = save(content, "a.svm")
    assert_tensor(ds.read(path, **options), np.array(expected, float))
    assert ds.read_labels(path, **options)[0].tolist() == labels


def test_svmlight_that_breaks_its_statement(save):
    assert_refused(save("# Column indices are one-based\n7 0:2\n", "a.svm"), 2, "0 is outside")
    assert_refused(save("1 2 9\n7 2:4\n", "a.svm"), 2, "2 is outside 0 to 1")
    with pytest.raises(ValueError, match=r"has 1 rows .* states 2 rows"):
        ds.read(save("2 2 9\n7 1:4\n", "a.svm"))


@pytest.mark.parametrize("layout", ["coordinate", "array"])
def test_a_written_vector_is_a_column_to_scipy_and_a_vector_to_us(tmp_path, pieces, layout):
    vector = np.array([0, 1.5, 0, -2, 0])
    ds.asarray(vector, chunks=2).write(path := tmp_path / "a.mtx", layout=layout)
    column = scipy.io.mmread(path, spmatrix=False)
    assert_same(column if layout == "array" else column.toarray(), vector[:, None])
    assert_tensor(read := ds.read(path, chunks=3), vector)
    assert read.chunks == ((3, 2),)
    ds.asarray(vector[:, None]).write(path, layout=layout, overwrite=True)
    assert ds.read(path).shape == (5, 1)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("konect-sym.txt", {}, [[0, 1, 0], [1, 0, 1], [0, 1, 0]]),
        ("konect-bip.txt", {}, [[1, 0, 0, 1], [0, 0, 1, 0]]),
        ("temporal.csv", {}, [[0, 2, 0], [0, 0, 1], [0, 0, 0]]),
        ("ratings.csv", {}, [[0] * 6, [0, 4, 0, 0, 0, 2.5], [0, 0, 0, 5, 0, 0]]),
        ("ratings.dat", {"square": False}, [[0] * 6, [0, 4, 0, 0, 0, 2], [0, 0, 0, 5, 0, 0]]),
        ("zero-based.svm", {}, [[0, 2, 0], [0, 0, 3]]),
        ("size-header.svm", {}, [[0, 0.5, 0, 2, 0], [0, 0, 4, 0, 0]]),
        ("weights.edgelist", {}, [[0, 4, 0], [0, 0, 7], [0, 0, 0]]),
        ("dense.csv", {}, [[0, 3], [2, 0], [1, 4]]),
        ("dense-corner.csv", {}, [[0, 3], [2, 0], [1, 4]]),
    ],
)
def test_files_in_published_layouts(data, name, options, expected):
    assert read_by_hints(data / "published" / name, **options)[0].tolist() == expected
