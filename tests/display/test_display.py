"""Tensors and plans as text, in a notebook and as a picture."""

import dataclasses
import sys
import xml.etree.ElementTree as ET

import dask
import numpy as np
import pytest
from matplotlib.figure import Figure
from reference import any_tensor, random_dense

import dsparse as ds
from dsparse.display.tensor_html import COLOURS
from dsparse.model.node import Node
from dsparse.nodes.sources.resident import InMemory
from dsparse.run.execute import evaluate
from dsparse_blocks.core.block import Block

HOSTILE = "<script>alert(\"a\")</script> & 'b' $x$"


def page(shown):
    return ET.fromstring(shown._repr_html_())


def rows_of(root):
    return [["".join(cell.itertext()) for cell in row] for row in root.iter("tr")]


def colours_of(root):
    """The format of each drawn block, by its top and left."""
    names = {colour: name for name, colour in COLOURS.items()}
    return {(float(r.get("y")), float(r.get("x"))): names[r.get("fill")] for r in root.iter("rect")}


def four_formats():
    dense = np.zeros((200, 300))
    dense[:100, :100], dense[100:, 100:200], dense[7, 100:200], dense[150, 3] = 1, np.eye(100), 1, 1
    return ds.asarray(dense, chunks=100)


@pytest.fixture
def runs():
    """Records the graphs that are run. Raising instead would go unseen: a repr catches errors."""
    graphs = []

    def record(graph, keys, **options):
        graphs.append(graph)
        return dask.get(graph, keys)

    with dask.config.set(scheduler=record):
        yield graphs


def test_a_tensor_in_memory_shows_its_counts_and_blocks():
    tensor = four_formats()
    assert repr(tensor) == (
        "<dsparse.Tensor shape=(200, 300) dtype=float64 chunks=((100, 100), (100, 100, 100)), "
        "in memory, nnz=10201, 82.4 kB (1 csr, 1 dense, 3 hypersparse, 1 rowsparse)>"
    )
    root = page(tensor)
    assert dict(rows_of(root)) == {
        "Shape": "200 x 300",
        "Dtype": "float64",
        "Chunks": "((100, 100), (100, 100, 100))",
        "Non-zeros": "10,201 (density 0.17)",
        "Stored": "82.4 kB",
        "If dense": "480 kB",
    }
    in_reading_order = [name for _, name in sorted(colours_of(root).items())]
    assert in_reading_order == ["dense", "rowsparse", "hypersparse", "csr"]
    assert "2 empty" in "".join(root.itertext())
    transposed = [name for _, name in sorted(colours_of(page(tensor.T)).items())]
    assert transposed == ["dense", "hypersparse", "rowsparse", "csr"]


def test_showing_a_tensor_computes_nothing(runs, tmp_path):
    four_formats().write(tmp_path / "t.dsparse")
    runs.clear()
    stored = ds.read(tmp_path / "t.dsparse")
    lazy = stored @ ds.random((300, 70), 0.1, chunks=100)
    assert "lazy read, nnz=10201" in repr(stored)
    assert set(colours_of(page(stored)).values()) == {"dense", "rowsparse", "hypersparse", "csr"}
    assert repr(lazy).endswith(f"chunks={lazy.chunks}, lazy matmul>")
    assert set(colours_of(page(lazy)).values()) == {"not computed"}
    assert "Non-zeros" not in dict(rows_of(page(lazy)))
    assert rows_of(page(lazy.explain()))
    assert not runs


def test_a_plan_that_would_run_tasks_is_not_made_for_a_repr(runs):
    class Asking(Node):
        op = "ask"

        def lower(self, machine, *inputs):
            evaluate(list(inputs[0].parts.values()), {})
            return inputs[0]

    tensor = ds.Tensor(Asking((9, 9), np.dtype(float), (ds.eye(9) @ ds.eye(9))._node))
    assert "chunks=unknown" in repr(tensor)
    assert dict(rows_of(page(tensor)))["Chunks"] == "unknown"
    assert not runs
    assert tensor.chunks == ((9,), (9,)) and runs


def test_a_persisted_tensor_shows_what_the_workers_hold(client):
    tensor = (four_formats() @ ds.eye(300)).persist()
    tasks = client.cluster.scheduler.n_tasks
    assert "persisted, nnz=10201" in repr(tensor)
    assert dict(rows_of(page(tensor)))["Non-zeros"].startswith("10,201")
    assert client.cluster.scheduler.n_tasks == tasks


@pytest.mark.parametrize("shape", [(), (0,), (7,), (0, 4), (2, 3, 4, 5), (2**62, 2**62)])
def test_any_shape_is_shown(shape):
    for tensor in (ds.zeros(shape), ds.random(shape, 1e-36 if 2**62 in shape else 1).persist()):
        assert f"shape={shape}" in repr(tensor)
        assert dict(rows_of(page(tensor)))["Non-zeros"].split()[0] == f"{tensor.nnz:,}"


def test_many_blocks_give_a_short_text_and_a_small_page():
    tensor = ds.eye(200_050, chunks=100)
    assert "chunks=((100,) * 2000 + (50,), (100,) * 2000 + (50,))" in repr(tensor)
    assert len(tensor._repr_html_()) < 20_000
    uneven = ds.zeros(21, chunks=((1, 2, 3, 4, 5, 6),))
    assert "chunks=((1, 2, ... 3 more, 6),)" in repr(uneven)


def test_a_plan_shows_each_step():
    plan = ds.matmul(four_formats(), ds.random((300, 70), 0.1), split="inner").explain()
    headings, *steps, total = rows_of(page(plan))
    assert [row[1] for row in steps] == ["in memory", "random", "matmul"]
    product = dict(zip(headings, steps[-1], strict=True))
    assert product["Split"] == f"inner{plan.steps[-1].reason}"
    assert product["Result"] == "200 x 70float64"
    assert total[headings.index("Tasks")] == str(plan.tasks)


def test_a_plan_shows_its_rewrites():
    plan = (four_formats() + 1)[:5].explain()
    assert "push a slice toward the source" in plan.rewrites
    shown = [element.text for element in page(plan) if element.text]
    assert shown == [line for line in repr(plan).splitlines() if line.startswith("Rewrite")]


def test_a_fill_is_counted_among_the_non_zeros_but_not_as_stored():
    tensor = ds.asarray(np.eye(50)) + 1
    assert dict(rows_of(page(tensor)))["Stored entries"] == "at most 50"
    assert dict(rows_of(page(tensor.compute())))["Non-zeros"].startswith("2,500")


def test_text_stays_text_in_html():
    tensor = ds.eye(3) @ ds.eye(3)
    plan = tensor.explain()
    step = dataclasses.replace(
        plan.steps[-1], op=HOSTILE, split=HOSTILE, reason=HOSTILE, basis=HOSTILE
    )
    plan = dataclasses.replace(plan, steps=(step,), runs_on=HOSTILE, rewrites=(HOSTILE,))
    tensor._node.op = HOSTILE
    for html, count in ((plan._repr_html_(), 6), (tensor._repr_html_(), 1)):
        assert "<script" not in html and "$x$" not in html
        assert "".join(ET.fromstring(html).itertext()).count(HOSTILE) == count


@pytest.fixture
def ax():
    return Figure().add_subplot()


def picture(ax, tensor, **options):
    assert ds.spy(tensor, ax=ax, **options) is ax
    return ax.images[-1].get_array().filled(0)


def densities(dense, axes, shape):
    """The mean of `dense != 0` in each of `shape` bins of equal width, but for the last."""
    marks = np.moveaxis(dense != 0, axes, range(len(axes)))
    marks = marks.mean(axis=tuple(range(len(axes), dense.ndim)))
    marks = np.atleast_2d(marks)
    rows, columns = (-(-size // bins) for size, bins in zip(marks.shape, shape, strict=True))
    return np.array(
        [
            [marks[i : i + rows, j : j + columns].mean() for j in range(0, marks.shape[1], columns)]
            for i in range(0, len(marks), rows)
        ]
    )


def test_spy_bins_as_numpy_would():
    rng = np.random.default_rng(0)
    figure = Figure()
    for _ in range(25):
        shape = tuple(map(int, rng.choice([1, 2, 7, 12, 23], rng.integers(1, 4))))
        dense = random_dense(rng, shape, non_finite=True)
        axes = rng.permutation(len(shape))[: rng.integers(1, 3)].tolist()
        ax = figure.add_subplot()
        drawn = picture(ax, any_tensor(rng, dense), bins=6, axes=axes)
        assert max(drawn.shape) <= 6
        np.testing.assert_allclose(drawn, densities(dense, axes, drawn.shape))
        assert f"\n{np.count_nonzero(dense):,} non-zero" in ax.get_title()


@pytest.mark.parametrize("varies", [None, 0, 1, 2])
def test_spy_counts_a_fill_without_storing_it(ax, varies):
    rng = np.random.default_rng(1)
    shape = (3, 20, 14)
    fill = np.ones([size if axis == varies else 1 for axis, size in enumerate(shape)])
    fill.flat[1::3] = 0
    dense = np.where(rng.random(shape) < 0.2, rng.integers(0, 3, shape), fill)
    rows, columns = np.nonzero((dense != fill).reshape(60, 14))
    values, indptr = dense.reshape(60, 14)[rows, columns], np.searchsorted(rows, np.arange(61))
    block = Block(shape, (0, 1, 2), values, indptr, columns, fill=fill)
    tensor = ds.Tensor(InMemory.of_block(block)).rechunk((2, 9, 5))
    drawn = picture(ax, tensor, bins=6)
    np.testing.assert_allclose(drawn, densities(dense, [1, 2], drawn.shape))


def test_spy_of_huge_shapes(ax):
    side = 2**62
    corners = ds.from_coo([[0, side - 1], [side - 1, side // 2]], 1, (side, side))
    assert np.argwhere(picture(ax, corners, bins=4)).tolist() == [[0, 3], [3, 2]]
    x = ds.from_coo([[0], [0], [5], [7]], 2.0, (1, 1, 10**8, 10**8))
    biased = ds.conv2d(x, np.ones((2, 1, 1, 1)), bias=[1.0, 0.0])
    np.testing.assert_allclose(picture(ax, biased, bins=4), np.full((4, 4), 0.5))
    assert ax.get_title().endswith(f"{10**16 + 1:,} non-zeros")
    ax.figure.canvas.draw()


@pytest.mark.parametrize("dense", [np.array(2), np.zeros((0, 3)), np.zeros((2, 3))], ids=str)
def test_spy_of_next_to_nothing(ax, dense, tmp_path):
    assert picture(ax, dense).sum() == np.count_nonzero(dense)
    ax.figure.savefig(tmp_path / "picture.png", dpi=20)


def test_spy_bins_on_the_workers(ax, client):
    tensor = ds.eye(4000, chunks=100)
    np.testing.assert_allclose(picture(ax, tensor, bins=8), np.eye(8) / 500)
    assert {"diagonals-spy", "spy-sum"} <= set(client.cluster.scheduler.task_prefixes)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"bins": 0}, ValueError, "at least 1"),
        ({"bins": 10**6}, ValueError, "at most 4096"),
        ({"bins": 2.5}, TypeError, "bins must be an integer"),
        ({"axes": (0, -2)}, ValueError, "different axes"),
        ({"axes": (0, 2)}, ValueError, "different axes"),
        ({"axes": ()}, ValueError, "one or two"),
        ({"ax": "left"}, TypeError, "matplotlib Axes"),
    ],
)
def test_wrong_arguments_of_spy(options, error, message):
    with pytest.raises(error, match=message):
        ds.spy(ds.eye(3), **options)


def test_spy_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="the 'plot' extra"):
        ds.spy(ds.eye(3))
