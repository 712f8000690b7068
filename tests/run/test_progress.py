"""Progress bars, the names of tasks, and the notice of a first compilation."""

import io
import re
import sys
import threading

import dask
import dask.array as da
import dask.callbacks
import dask.utils
import numba
import numpy as np
import pytest

import dsparse as ds
from dsparse.run import notice
from dsparse.run.progress import progress_bar, reserve_tasks
from dsparse_blocks.core.compiling import compile_listeners
from dsparse_blocks.kernels.base.jit import kernel

PATIENCE = 120  # seconds, reached only when a test fails


class Screen(io.StringIO):
    """Stands for stderr, and calls `then` when what is written matches `awaited`."""

    def __init__(self, awaited, then):
        super().__init__()
        self.awaited, self.then = awaited, then

    def write(self, text):
        count = super().write(text)
        if re.search(self.awaited, text):
            self.then()
        return count


def last_drawing(text):
    assert text.endswith("\n") and text.count("\n") == 1
    return text.rpartition("\r")[2].strip()


@pytest.fixture
def product():
    return ds.random((40, 30), 0.2, chunks=(10, -1)) @ ds.random((30, 20), 0.2)


@pytest.mark.parametrize("call", ["compute", "persist", "write"])
def test_a_bar_is_shown_when_asked_for(anywhere, product, call, capsys, tmp_path):
    def run(**options):
        if call != "write":
            return getattr(product, call)(**options)
        product.write(tmp_path / "t.dsparse", overwrite=True, **options)
        return ds.read(tmp_path / "t.dsparse")

    shown = run(progress=True)
    out, err = capsys.readouterr()
    tasks = product.explain().tasks
    assert re.fullmatch(rf"{call} \[#+\] 100%  {tasks}/{tasks} tasks  [\d.]+ s", last_drawing(err))
    np.testing.assert_array_equal(shown.to_numpy(), run().to_numpy())
    assert not out and capsys.readouterr() == ("", "")


@pytest.mark.parametrize("call", ["compute", "persist"])
def test_the_bar_moves_while_tasks_run(anywhere, call, monkeypatch):
    """The last tasks cannot run until the bar has shown that the first have."""
    if anywhere is None:
        seen = threading.Event()
        wait = lambda: seen.wait(PATIENCE)  # noqa: E731
    else:
        from distributed import Event

        seen = Event(name := f"seen-{call}", anywhere)
        wait = lambda: Event(name).wait(PATIENCE)  # noqa: E731

    def gate(first):
        assert wait()
        return first

    first = dask.delayed(np.ones)(3)
    early, late = (
        da.from_delayed(delayed, (3,), float) for delayed in (first, dask.delayed(gate)(first))
    )
    tensor = ds.asarray(da.concatenate([early, late]))

    monkeypatch.setattr(sys, "stderr", screen := Screen(r" [1-9]\d%", seen.set))
    assert getattr(tensor, call)(progress=True).nnz == 6
    shares = list(map(int, re.findall(r"(\d+)%", screen.getvalue())))
    assert (
        shares == sorted(shares) and shares[-1] == 100 and any(0 < share < 100 for share in shares)
    )


@pytest.mark.parametrize("call", ["compute", "persist"])
def test_a_failure_ends_the_bar_and_keeps_its_cause(anywhere, call, capsys):
    wrong = ds.from_coo(da.from_array(np.array([[7]])), 1, (3,))
    with pytest.raises(IndexError, match="out of range"):
        getattr(wrong, call)(progress=True)
    drawn = capsys.readouterr().err.rpartition(f"{call} [")[2].partition("\n")[0]
    assert drawn.strip().endswith("stopped") and "100%" not in drawn


def test_tasks_that_come_in_waves_count_from_the_start(product, monkeypatch):
    tasks, halfway = product.explain().tasks, threading.Event()
    monkeypatch.setattr(sys, "stderr", screen := Screen(f" 50%  {tasks}/", halfway.set))
    with progress_bar("write", True):
        reserve_tasks(2 * tasks)
        product.compute()
        assert halfway.wait(PATIENCE)
    assert f"100%  {tasks}/{tasks} tasks" in last_drawing(screen.getvalue())


def test_a_bar_leaves_the_users_callbacks_on(product, capsys):
    ran = []
    with dask.callbacks.Callback(posttask=lambda key, *rest: ran.append(key)):
        ds.compute(product, product.T, progress=True)
    assert f" {len(ran)}/{len(ran)} tasks" in last_drawing(capsys.readouterr().err) and ran


def test_a_closed_stderr_loses_no_result(product, monkeypatch):
    monkeypatch.setattr(sys, "stderr", closed := io.StringIO())
    closed.close()
    assert product.compute(progress=True).nnz == np.count_nonzero(product.to_numpy())


def test_progress_is_true_or_false(product):
    with pytest.raises(TypeError, match="progress must be True or False, not 'no'"):
        product.compute(progress="no")


def test_the_dashboard_shows_tasks_under_their_operations(tmp_path):
    names = set()
    record = dask.callbacks.Callback(
        posttask=lambda key, *rest: names.add(dask.utils.key_split(key))
    )
    x = ds.random((2, 1, 30, 30), 0.1)
    y = ds.conv2d(x, np.ones((2, 1, 3, 3)))
    with record:
        y.compute()
        (ds.eye(9) @ ds.random((9, 9), 0.5)).write(tmp_path / "t.dsparse")
    assert {"conv2d", "diagonals", "matmul-write"} <= names
    assert all(re.fullmatch(r"[a-z][a-z\d]{2,11}(-[a-z]+)*", name) for name in names)


@pytest.fixture
def notice_is_due(monkeypatch):
    monkeypatch.setattr(notice, "_notice_shown", threading.Lock())
    with dask.config.set({"dsparse.compile-notice": True}):
        yield


def compile_twice():
    for listener in compile_listeners * 2:
        listener()


def test_one_line_tells_of_a_first_compilation(notice_is_due, tmp_path, monkeypatch, capsys):
    def double(number):
        return 2 * number

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "reload_config", lambda: None)
    assert (kernel(double)(2), kernel(double)(0.5)) == (4, 1)
    assert capsys.readouterr() == ("", f"{notice.NOTICE}\n")
    notice._notice_shown.release()  # as in a later run
    assert kernel(double)(3) == 6
    assert capsys.readouterr() == ("", "")


def test_the_notice_can_be_turned_off(notice_is_due, capsys):
    with dask.config.set({"dsparse.compile-notice": False}):
        compile_twice()
    assert capsys.readouterr().err == ""


def test_the_notice_does_not_run_into_a_bar(notice_is_due, monkeypatch):
    drawn = threading.Event()
    monkeypatch.setattr(sys, "stderr", screen := Screen("tasks", drawn.set))
    with progress_bar("work", True):
        assert drawn.wait(PATIENCE)
        compile_twice()
    first, second, _ = (line.rpartition("\r")[2] for line in screen.getvalue().split("\n"))
    assert first == notice.NOTICE and second.startswith("work [")


@pytest.mark.parametrize("within", ["a task", "a question"])
def test_the_client_tells_of_compilation_on_workers(notice_is_due, client, monkeypatch, within):
    told = threading.Event()
    monkeypatch.setattr(sys, "stderr", screen := Screen(notice.NOTICE, told.set))

    def compiling(chunk):
        import dsparse  # noqa: F401
        from dsparse_blocks.core.compiling import compile_listeners

        for listener in compile_listeners:
            listener()
        return chunk

    if within == "a task":
        ds.asarray(da.ones(4, chunks=1).map_blocks(compiling, meta=np.ones(0))).compute()
    else:
        ds.asarray(da.ones(4)).persist()  # queries run on blocks that a graph has computed
        client.run(compiling, None)
    assert told.wait(PATIENCE)
    assert screen.getvalue().count(notice.NOTICE) == 1
