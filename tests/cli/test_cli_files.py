"""The command line's info, convert and spy, and the options of matmul and conv2d."""

import os
import shutil
import sys
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest
import reference
import scipy.io
from commands import assert_refused, run, saved, table_row
from reference import assert_same

import dsparse as ds


@pytest.fixture(autouse=True)
def in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def succeeded(finished):
    assert (finished.returncode, finished.stderr) == (0, "")
    return finished.stdout


def test_info():
    a, b = saved("a.mtx", (9, 7)), saved("b.npy", (2, 3, 4))
    ds.asarray(a, chunks=5).write("c.dsparse")
    output = succeeded(run("info", "a.mtx", "b.npy", "c.dsparse"))
    for name, dense in {"a.mtx": a, "b.npy": b, "c.dsparse": a}.items():
        row = table_row(output, name)
        assert (row["shape"], row["dtype"]) == (" x ".join(map(str, dense.shape)), "float64")
        assert row["non-zeros"] == str(np.count_nonzero(dense))


def test_a_warning_is_one_line_with_the_flag_that_it_advises():
    Path("r.csv").write_text("user,item,stars\nal,x,4\nbo,y,5\n")
    finished = run("info", "r.csv", "--columns", "user,item,stars")
    (line,) = finished.stderr.splitlines()
    assert finished.returncode == 0 and line.startswith("dsparse: warning: ")
    assert "pass --read-option square=False" in line


def test_an_infinite_fill_an_archive_and_a_pattern():
    Path("a.csv").write_text("al,bo,0\n")
    shutil.make_archive("b", "zip", ".", "a.csv")
    succeeded(
        run("convert", "b.zip", "a.npy", "--read-option", "fill_value=-inf", "--key", "a.csv")
    )
    assert_same(np.load("a.npy"), np.array([[-np.inf, 0], [-np.inf, -np.inf]]))
    succeeded(run("convert", "a.csv", "c.csv", "--read-option", "fill_value=inf", "--keep-labels"))
    assert Path("c.csv").read_text().splitlines()[1] == '"al","al",inf'
    output = succeeded(run("info", "*.csv", "--read-option", "axis=1"))
    assert table_row(output, "*.csv")["shape"] == "2 x 4"


def test_a_reading_flag_goes_to_the_files_that_take_it():
    saved("a.mtx", (3, 3))
    Path("e.csv").write_text("when,a,b,n\n9,1,2,4\n9,1,2,5\n")
    flags = ["--columns", "a,b,3", "--index-base", "1", "--shape", "3x3", "--duplicates", "max"]
    succeeded(run("convert", "e.csv", "e.npy", *flags, "--dtype", "i2", "--chunks", "2"))
    assert_same(np.load("e.npy"), np.array([[0, 5, 0], [0, 0, 0], [0, 0, 0]], "i2"))
    assert table_row(succeeded(run("info", "a.mtx", "e.csv", *flags)), "e.csv")["shape"] == "3 x 3"
    assert_refused(run("info", "a.mtx", "e.csv", "--key", "X"), "takes no option key=")


def test_convert_through_every_format():
    dense, source = saved("a.mtx", (6, 6)), "a.mtx"
    endings = "dsparse parquet h5ad zarr npz npy tns csv.gz mtx"
    for target in (f"b.{ending}" for ending in endings.split()):
        assert succeeded(run("convert", source, target)).startswith(
            f"Wrote {target} (6 x 6 float64)"
        )
        source = target
    assert_same(scipy.io.mmread(source).toarray(), dense)
    assert_refused(run("convert", "a.mtx", "b.npy"), "b.npy exists; pass --overwrite")
    succeeded(run("convert", "a.mtx", "b.npy", "--overwrite", "--dtype", "bool"))
    assert_same(np.load("b.npy"), dense != 0)


def test_convert_with_any_option_and_with_labels():
    Path("pay").write_text("title\nbo|al|5\n")
    reading = ["--format", "csv", "--read-option", "delimiter=|", "--read-option", "skip-rows=1"]
    writing = ["--write-option", "format=h5ad", "--write-option", "layout=dense"]
    succeeded(run("convert", "pay", "out", "--keep-labels", *reading, *writing))
    assert ds.read("out", format="h5ad").to_numpy().tolist() == [[0, 0], [5, 0]]
    assert ds.read_labels("out", format="h5ad")[1].tolist() == ["al", "bo"]


def test_spy():
    name = r"$\oops$ <a>.npy"
    np.save(name, np.triu(np.ones((40, 40))))
    assert succeeded(run("spy", name, "--bins", "20")) == f"Wrote {name}.png\n"
    inked = matplotlib.image.imread(f"{name}.png")[..., :3].mean(axis=2) < 0.5
    height, width = inked.shape
    assert inked[height // 3, width * 3 // 5] and not inked[height * 2 // 3, width // 4]
    assert_refused(run("spy", name), "pass --overwrite")


def test_the_options_of_matmul():
    a = saved("a.mtx", (9, 9))
    output = succeeded(run("matmul", "a.mtx", "a.mtx", "--split", "inner", "--explain"))
    assert "split by inner" in output and "Time:" not in output and os.listdir() == ["a.mtx"]
    output = succeeded(run("matmul", "a.mtx", "a.mtx", "--dtype", "i4", "--explain", "-o", "c.npy"))
    assert output.startswith("Plan for") and "Wrote c.npy (9 x 9 int32)" in output
    assert_same(np.load("c.npy"), (a @ a).astype("i4"))


def test_the_mask_threshold_and_top_k_of_matmul():
    a, mask = saved("a.mtx", (9, 9)), saved("m.mtx", (9, 9), 1)
    np.save("b.npy", b := np.random.default_rng(2).normal(size=(9, 9)))
    masked = np.where(mask != 0, a @ b, 0)
    above = np.where(masked >= -5, masked, 0)
    second = np.sort(np.where(above != 0, above, -np.inf))[:, -2:-1]
    flags = ["-o", "c.mtx", "--overwrite"]
    for more, expected in [
        (["--mask", "m.mtx"], masked),
        (["--threshold", "-0.5e1"], above),
        (["--top-k", "2"], np.where(above >= second, above, 0)),
    ]:
        succeeded(run("matmul", "a.mtx", "b.npy", *(flags := flags + more)))
        np.testing.assert_allclose(scipy.io.mmread("c.mtx").toarray(), expected, rtol=1e-12)
    saved("small.mtx", (2, 9))
    assert_refused(run("matmul", "a.mtx", "b.npy", "--mask", "small.mtx"), "mask")


def test_a_threshold_is_not_rounded():
    np.save("a.npy", [[2**53], [2**53 + 1]])
    np.save("b.npy", [[1]])
    succeeded(run("matmul", "a.npy", "b.npy", "--threshold", str(2**53 + 1), "-o", "c.npy"))
    assert np.load("c.npy").tolist() == [[0], [2**53 + 1]]


@pytest.mark.parametrize(("layout", "bias_shape"), [("NCHW", (2, 1)), ("NHWC", (1, 2))])
def test_the_mask_of_conv2d_and_a_bias_saved_as_a_matrix(layout, bias_shape):
    x, w, bias = saved("x.mtx", (6, 7)), saved("w.npy", (2, 3, 3), 1), np.array([3.0, -1.0])
    scipy.io.mmwrite("b.mtx", bias.reshape(bias_shape))
    expected = reference.conv2d(x[None, None], w[:, None], bias, padding=((1, 1), (1, 1)))
    expected = np.where(x != 0, expected, 0)
    if layout == "NHWC":
        np.save("w.npy", w.transpose(1, 2, 0))
        expected = expected.transpose(0, 2, 3, 1)
    flags = f"--mask x.mtx --bias b.mtx --padding same --layout {layout} -o y.npy"
    succeeded(run("conv2d", "x.mtx", "w.npy", *flags.split()))
    assert_same(np.load("y.npy"), expected)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_the_options_of_conv2d(layout):
    x, w, bias = saved("x.npy", (4, 9, 8)), saved("w.npy", (6, 2, 2, 3), 1), saved("b.npy", (6,))
    expected = reference.conv2d(x[None], w, bias, (2, 1), ((0, 1), (2, 3)), (2, 2), 2)
    if layout == "NHWC":
        np.save("x.npy", x.transpose(1, 2, 0))
        np.save("w.npy", w.transpose(2, 3, 1, 0))
        expected = expected.transpose(0, 2, 3, 1)
    flags = f"--stride 2,1 --padding 0,1,2,3 --dilation 2 --groups 2 --layout {layout} --bias b.npy"
    flags += " --method direct --split space --explain -o y.npy"
    assert "split by space" in succeeded(run("conv2d", "x.npy", "w.npy", *flags.split()))
    assert_same(np.load("y.npy"), expected)


def test_one_image_by_one_filter_can_be_written_as_a_matrix():
    x, w = saved("x.mtx", (8, 9)), saved("w.mtx", (3, 3), 1)
    succeeded(run("conv2d", "x.mtx", "w.mtx", "--padding", "same", "-o", "y.mtx"))
    expected = reference.conv2d(x[None, None], w[None, None], padding=((1, 1), (1, 1)))
    assert_same(scipy.io.mmread("y.mtx").toarray(), expected[0, 0])


def test_bars_are_shown_on_a_terminal_unless_told_otherwise():
    saved("a.mtx", (3, 3))

    def bars(is_terminal, *flags):
        drawn = run("matmul", "a.mtx", "a.mtx", *flags, on_terminal=is_terminal).stderr
        return [line.rpartition("\r")[2].split()[0] for line in drawn.split("\n")[:-1]]

    assert bars(True) == bars(False, "--progress") == ["read", "compute"]
    assert bars(False) == bars(True, "--no-progress") == []


@pytest.mark.parametrize(
    ("arguments", "cause", "status"),
    [
        ("info absent.parquet", "absent.parquet: No such file", 1),
        ("info memory://absent.h5ad", "absent.h5ad: No such file", 1),
        ("info words.h5ad", "words.h5ad: ", 1),
        ("info words.parquet", "words.parquet: ", 1),
        ("info a.mtx --chunks big", "chunks must be", 1),
        ("convert absent.mtx b.doc", "'b.doc' gives no format", 1),
        ("convert a.mtx b.cool", "read but not written", 1),
        ("convert a.mtx b.npy --write-option colour=red", "no option colour=", 1),
        ("convert a.mtx b.h5ad --keep-labels", "holds no labels", 1),
        ("convert a.mtx a.mtx/b.npy", "a.mtx", 1),
        ("convert filters.npy b.h5ad", "holds matrices", 1),
        ("spy a.mtx -o a.doc", "should end in one of .png", 1),
        ("spy a.mtx --axes 0,5", "different axes", 1),
        ("conv2d a.mtx filters.npy -o y.mtx", "can hold a matrix", 1),
        ("conv2d a.mtx a.mtx --stride 0", "stride", 1),
        ("conv2d a.mtx a.mtx --bias a.mtx", "bias has shape", 1),
        ("conv2d a.mtx a.mtx --padding 1,2,3", "must be same, valid", 2),
        ("matmul a.mtx a.mtx --split space", "invalid choice", 2),
        ("matmul a.mtx a.mtx --dtype text", "numeric dtype", 2),
        ("matmul a.mtx a.mtx --threshold high", "must be a number", 2),
        ("info a.mtx --read-option header", "must be NAME=VALUE", 2),
        ("info a.mtx --shape 3,", "whole numbers", 2),
        ("convert a.mtx", "required: OUT", 2),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(arguments, cause, status):
    saved("a.mtx", (3, 3))
    saved("filters.npy", (2, 2, 2))
    for name in ("words.h5ad", "words.parquet"):
        Path(name).write_text("some words\n")
    before = sorted(os.listdir())
    finished = run(*arguments.split())
    assert_refused(finished, cause, status)
    assert (finished.stdout, sorted(os.listdir())) == ("", before)


def test_a_missing_extra_gets_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert_refused(run("spy", "a.mtx"), "the 'plot' extra")
