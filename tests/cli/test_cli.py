"""The command line, and the demo's data and check."""

import gzip
import ipaddress
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
import scipy.signal
from commands import assert_refused, run, saved, table_row

import dsparse as ds
from dsparse.cli.cluster import running_on
from dsparse.cli.demo import run as demo
from dsparse.cli.demo.check import CheckError, Reference, check
from dsparse.cli.demo.data import community_links, particle_tracks

pytestmark = pytest.mark.slow

BANNER = "%%MatrixMarket matrix coordinate real general\n"


@pytest.fixture(autouse=True)
def in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_demo(monkeypatch):
    monkeypatch.setattr(demo, "TRACKS", 16)
    monkeypatch.setattr(demo, "COMMUNITIES", 5)


@contextmanager
def program(*arguments, **options):
    command = [sys.executable, "-m", "dsparse", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def outcome(process):
    output = process.communicate(timeout=300)
    return subprocess.CompletedProcess(process.args, process.returncode, *output)


def assert_demo_passed(finished):
    assert (finished.returncode, finished.stderr) == (0, "")
    counts = re.findall(r"with ([\d,]+) non-zeros matches dense NumPy", finished.stdout)
    assert [int(count.replace(",", "")) > 100 for count in counts] == [True, True]


def test_the_demo():
    finished = run("demo")
    assert_demo_passed(finished)
    assert table_row(finished.stdout, "x")["shape"] == "1 x 1 x 100,000 x 100,000"
    assert "against 160 GB if it were dense" in finished.stdout
    for start in ("Plan for", "Time:", "Memory:"):
        assert finished.stdout.count(f"\n{start}") == 2


@pytest.mark.parametrize("operation", ["conv2d", "matmul"])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda coords, values: (coords, values * 1.001),
        lambda coords, values: (coords, values * np.nan),
        lambda coords, values: (coords[:, ::2], values[::2]),
    ],
    ids=["scaled", "nan", "entries lost"],
)
def test_a_wrong_result_fails_the_demo(small_demo, monkeypatch, operation, spoil):
    right = getattr(ds, operation)

    def wrong(*arguments, **options):
        result = right(*arguments, **options)
        return ds.from_coo(*spoil(*result.to_coo()), result.shape)

    monkeypatch.setattr(ds, operation, wrong)
    assert_refused(run("demo"), "differ from dense NumPy")


def test_the_check_sees_a_stray_entry_and_refuses_an_empty_crop():
    indices = [np.arange(2), np.arange(2)]
    with pytest.raises(CheckError, match="differ"):
        check(ds.asarray([[1.0, 1.0], [0.0, 1.0]]), Reference(indices, np.eye(2)))
    with pytest.raises(CheckError, match="only zeros"):
        check(ds.zeros((2, 2)), Reference(indices, np.zeros((2, 2))))


@pytest.mark.parametrize("generate", [particle_tracks, community_links])
@pytest.mark.parametrize("side", [200, 10**12])
def test_generated_entries_are_seeded_unique_and_in_range(generate, side):
    coords, values = generate(side, 11, 0)
    np.testing.assert_array_equal(coords, np.unique(coords, axis=1))
    assert 0 <= coords.min() <= coords.max() < side
    assert values.shape == (coords.shape[1],)
    assert values.min() > 0
    np.testing.assert_equal(generate(side, 11, 0), (coords, values))
    assert not np.array_equal(generate(side, 11, 1)[0], coords)


@pytest.mark.parametrize(
    ("a", "a_shape", "b", "b_shape"),
    [
        ("a.mtx", (9, 7), "b.mtx", (7, 5)),
        ("a.mtx", (9, 7), "b.npy", (7,)),
        ("a.npy", (7,), "b.npy", (7,)),
        ("a.npy", (2, 9, 7), "b.mtx", (7, 5)),
        ("a.npy", (0, 7), "b.mtx", (7, 5)),
    ],
)
def test_matmul_of_files(a, a_shape, b, b_shape):
    expected = saved(a, a_shape) @ saved(b, b_shape, seed=1)
    finished = run("matmul", a, b)
    assert (finished.returncode, finished.stderr) == (0, "")
    row = table_row(finished.stdout, "result")
    assert row["shape"] == (" x ".join(map(str, expected.shape)) or "scalar")
    assert row["dtype"] == "float64"
    assert row["non-zeros"] == str(np.count_nonzero(expected))
    assert row["if dense"] == f"{expected.nbytes} B"
    assert run("matmul", a, b, "-o", "c.dsparse").returncode == 0
    np.testing.assert_array_equal(ds.read("c.dsparse").to_numpy(), expected)


@pytest.mark.parametrize(
    ("x", "x_shape", "nchw", "w", "w_shape", "kcrs"),
    [
        ("x.mtx", (8, 9), (1, 1, 8, 9), "w.mtx", (2, 3), (1, 1, 2, 3)),
        ("x.mtx", (8, 9), (1, 1, 8, 9), "w.npy", (4, 2, 3), (4, 1, 2, 3)),
        ("x.npy", (2, 8, 9), (1, 2, 8, 9), "w.npy", (4, 2, 2, 3), (4, 2, 2, 3)),
        ("x.npy", (3, 1, 8, 9), (3, 1, 8, 9), "w.npy", (2, 3), (1, 1, 2, 3)),
    ],
)
def test_conv2d_of_files(x, x_shape, nchw, w, w_shape, kcrs):
    images, filters = saved(x, x_shape).reshape(nchw), saved(w, w_shape, seed=1).reshape(kcrs)
    expected = np.array(
        [[scipy.signal.correlate(i, f, "valid", "direct")[0] for f in filters] for i in images]
    )
    finished = run("conv2d", x, w)
    assert (finished.returncode, finished.stderr) == (0, "")
    assert table_row(finished.stdout, "result")["non-zeros"] == str(np.count_nonzero(expected))
    assert run("conv2d", x, w, "-o", "y.dsparse").returncode == 0
    np.testing.assert_array_equal(ds.read("y.dsparse").to_numpy(), expected, strict=True)


def test_a_huge_image_gains_its_axes_without_turning_dense():
    Path("x.mtx").write_text(f"{BANNER}{10**8} {10**8} 2\n50 60 1\n7000 9000 2\n")
    np.save("w.npy", np.ones((2, 3, 3)))
    row = table_row(run("conv2d", "x.mtx", "w.npy").stdout, "result")
    assert (row["shape"], row["non-zeros"]) == ("1 x 2 x 99,999,998 x 99,999,998", "36")


@pytest.fixture
def files():
    saved("a.mtx", (3, 3))
    saved("wide.npy", (4, 5))
    saved("vector.npy", (3,))
    saved("colour.npy", (3, 5, 5))
    np.save("words.npy", np.array([["a"]]))
    Path("cut.npy").write_bytes(Path("wide.npy").read_bytes()[:-8])
    Path("cut.mtx.gz").write_bytes(gzip.compress(Path("a.mtx").read_bytes())[:-12])
    Path("empty.mtx").touch()
    Path("folder.mtx").mkdir()
    Path("outside.mtx").write_text(f"{BANNER}3 3 1\n4 1 1\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("matmul", "a.mtx", "absent.mtx"), "absent.mtx: No such file"),
        (("matmul", "a.mtx", "two\nlines\x1b.npy"), r"two\nlines\x1b.npy: No such file"),
        (("matmul", "a.mtx", "folder.mtx"), "folder.mtx"),
        (("matmul", "a.mtx", "a.doc"), "'a.doc' gives no format"),
        (("matmul", "a.mtx", "empty.mtx"), "empty.mtx"),
        (("matmul", "a.mtx", "outside.mtx"), "outside.mtx"),
        (("matmul", "a.mtx", "cut.mtx.gz"), "cut.mtx.gz"),
        (("matmul", "a.mtx", "cut.npy"), "cut.npy is cut short"),
        (("matmul", "a.mtx", "words.npy"), "words.npy holds dtype"),
        (("matmul", "a.mtx", "wide.npy"), "inner sizes 3 and 4 differ"),
        (("matmul", "outside.mtx", "wide.npy"), "inner sizes 3 and 4 differ"),
        (("conv2d", "vector.npy", "a.mtx"), "X must have shape (H, W) or"),
        (("conv2d", "a.mtx", "vector.npy"), "vector.npy has shape (3,)"),
        (("conv2d", "colour.npy", "a.mtx"), "x has 3"),
        (("conv2d", "a.mtx", "wide.npy"), "kernel (4, 5)"),
    ],
)
def test_a_bad_file_gets_one_line(files, arguments, cause):
    finished = run(*arguments)
    assert_refused(finished, cause)
    assert finished.stdout == ""


def test_a_result_that_cannot_fit_gets_one_line():
    np.save("column.npy", np.ones((2_000_000, 1), np.float32))
    np.save("row.npy", np.ones((1, 2_000_000), np.float32))
    assert_refused(run("matmul", "column.npy", "row.npy"), "needs at least")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "COMMAND"),
        (("add",), "'add'"),
        (("matmul", "a.mtx"), "required: B"),
        (("demo", "--fast"), "--fast"),
        (("demo", "--work", "2"), "--work"),
        (("demo", "--workers", "0"), "not '0'"),
        (("demo", "--workers", "two"), "not 'two'"),
        (("demo", "--scheduler", ""), "must be an address"),
        (("conv2d", "x", "w", "--workers", "2", "--scheduler", "s"), "not allowed with"),
    ],
)
def test_a_bad_argument_gets_one_line(arguments, cause):
    assert_refused(run(*arguments), cause, status=2)


def test_the_version():
    finished = run("--version")
    assert (finished.returncode, finished.stdout) == (0, f"dsparse {ds.__version__}\n")


def test_every_command_joins_a_cluster(cluster, small_demo, files):
    join = ("--scheduler", cluster.scheduler_address)
    finished = run("demo", *join)
    assert_demo_passed(finished)
    assert finished.stdout.count("Plan for 2 workers") == 2
    for arguments in (("matmul", "a.mtx", "a.mtx"), ("conv2d", "wide.npy", "a.mtx")):
        tasks = cluster.scheduler.n_tasks
        on_cluster, on_threads = (
            table_row(run(*arguments, *flags).stdout, "result") for flags in (join, ())
        )
        assert cluster.scheduler.n_tasks > tasks
        assert (on_cluster["shape"], on_cluster["non-zeros"]) == (
            on_threads["shape"],
            on_threads["non-zeros"],
        )


def test_a_file_that_workers_cannot_see(cluster, files, monkeypatch):
    read = ds.read

    def read_and_remove(path):
        tensor = read(path)
        os.remove(path)
        return tensor

    monkeypatch.setattr(ds, "read", read_and_remove)
    finished = run("matmul", "a.mtx", "vector.npy", "--scheduler", cluster.scheduler_address)
    assert_refused(finished, "Every worker must see the file")


@pytest.mark.parametrize("listens", [False, True], ids=["refusing", "silent"])
def test_an_unreachable_scheduler_gets_one_line(listens):
    with socket.socket() as bound, dask.config.set({"distributed.comm.timeouts.connect": "300ms"}):
        bound.bind(("127.0.0.1", 0))
        if listens:
            bound.listen()
        address = f"tcp://127.0.0.1:{bound.getsockname()[1]}"
        finished = run("demo", "--scheduler", address)
    assert_refused(finished, f"Cannot join the scheduler at {address}")


def test_other_ports_of_a_cluster_are_not_taken_for_its_scheduler(cluster):
    worker = next(iter(cluster.scheduler.workers))
    assert_refused(run("demo", "--scheduler", worker), "the address of a worker")
    with dask.config.set({"distributed.comm.timeouts.connect": "300ms"}):
        dashboard = f"127.0.0.1:{cluster.scheduler.http_server.port}"
        assert_refused(run("demo", "--scheduler", dashboard), "none answered within 0.3 s")


def test_a_worker_that_dies_is_replaced():
    from distributed import get_client

    with running_on(1, None):
        client = get_client()
        (first,) = client.run(os.getpid).values()
        psutil.Process(first).kill()
        assert client.submit(os.getpid).result(60) != first


def test_workers_are_processes_that_listen_on_loopback_only():
    from distributed import get_client

    def listening(pid):
        sockets = psutil.Process(pid).net_connections()
        return {
            connection.laddr for connection in sockets if connection.status == psutil.CONN_LISTEN
        }

    before = listening(os.getpid())
    with running_on(2, None):
        workers = set(get_client().run(os.getpid).values()) - {os.getpid()}
        addresses = set().union(*map(listening, {os.getpid(), *workers})) - before
    assert len(workers) == 2
    assert {ipaddress.ip_address(address.ip).is_loopback for address in addresses} == {True}
    assert not any(map(psutil.pid_exists, workers))


def test_a_mistake_found_by_a_worker_gets_one_line(files):
    with program("matmul", "a.mtx", "outside.mtx", "--workers", "1") as process:
        assert_refused(outcome(process), "outside.mtx")


def test_an_interrupt_gets_one_line_even_from_workers():
    def as_in_a_terminal():  # a shell starts background jobs with interrupts ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with program("demo", "--workers", "1", process_group=0, preexec_fn=as_in_a_terminal) as process:
        assert process.stdout.readline().startswith("Warming up")
        os.killpg(process.pid, signal.SIGINT)
        finished = outcome(process)
    assert (finished.returncode, finished.stderr) == (130, "dsparse: interrupted\n")


def test_a_scheduler_that_goes_away_gets_one_line():
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    impatient = os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}
    with (
        LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **loopback) as empty,
        program("demo", "--scheduler", empty.scheduler_address, env=impatient) as process,
    ):
        assert "no workers yet" in process.stderr.readline()
        while not empty.scheduler.tasks and process.poll() is None:
            time.sleep(0.05)
        empty.close()
        assert_refused(outcome(process), "The cluster dropped the job")
