"""After an interrupt or a failure nothing runs on, though a notebook keeps the traceback."""

import gc
import itertools
import logging
import signal
import sys
import threading
import time

import cloudpickle
import dask
import numpy as np
import pytest
from clusters import DENSE, exchanged, local_cluster, wait_until
from reference import assert_same

import dsparse as ds
from dsparse.nodes.sources import resident

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers cannot import this file

BLOCKS = 55
CALLS = {
    "compute": lambda tensor, _: tensor.compute(),
    "persist": lambda tensor, _: tensor.persist(),
    "progress": lambda tensor, _: tensor.persist(progress=True),
    "store": lambda tensor, folder: tensor.write(folder / "a.dsparse"),
    "file": lambda tensor, folder: tensor.write(folder / "a.mtx"),
    "folder": lambda tensor, folder: tensor.write(folder / "a.parquet", folder=True),
}


@pytest.fixture(scope="module")
def cluster():
    """These tests wait for a cluster with no task at all, so they share it with no others."""
    with local_cluster(2) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def pythons_own_handler():
    """Importing Polars installs one under which an interrupt does not wake a waiting thread."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def slow(log, fails=False):
    """A tensor whose tasks each log a start and an end. The first to start may fail."""

    def logged(values, *coords):
        is_first = not log.exists()
        with log.open("a", buffering=1) as file:
            # An interrupt ends a task of the main thread at any line, so its end is logged at once.
            is_main = threading.current_thread() is threading.main_thread()
            file.write("start\n" + "end\n" * is_main)
            time.sleep(0.1)
            file.write("end\n" * (not is_main))
        if fails and is_first:
            raise KeyError("wrong")
        return values

    return ds.asarray(DENSE, chunks=(4, -1)).map_entries(logged, float)


def interrupt():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def interrupt_when(condition):
    threading.Thread(target=lambda: (wait_until(condition), interrupt()), daemon=True).start()


def wait_for_rest(client, log):
    if client is not None:
        wait_until(lambda: not client.cluster.scheduler.tasks)
        tasks = lambda dask_worker: len(dask_worker.state.tasks)  # noqa: E731
        wait_until(lambda: not any(client.run(tasks).values()))
    wait_until(lambda: log.read_text().count("start") == log.read_text().count("end"))


def worker_errors(client):
    logs = client.get_worker_logs().values() if client else ()
    return {message for log in logs for level, message in log if level == "ERROR"}


@pytest.fixture
def complaints(caplog):
    """Gives what asyncio, Tornado and Dask have logged in this process."""
    logging.getLogger("distributed").addHandler(caplog.handler)
    gc.freeze()  # collecting what earlier tests left takes seconds
    yield lambda: (gc.collect(), [x for x in caplog.records if x.levelno >= logging.ERROR])[1]
    gc.unfreeze()
    logging.getLogger("distributed").removeHandler(caplog.handler)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("has_exchange", [False, True])
def test_an_interrupt_ends_the_work(call, has_exchange, anywhere, tmp_path, complaints):
    (folder := tmp_path / "out").mkdir()
    tensor, errors = slow(log := tmp_path / "log"), worker_errors(anywhere)
    interrupt_when(log.exists)
    with pytest.raises(KeyboardInterrupt) as kept, dask.config.set(num_workers=2):
        CALLS[call](exchanged(tensor) if has_exchange else tensor, folder)
    at_return = log.read_text()
    wait_for_rest(anywhere, log)
    assert kept.tb and log.read_text().count("start") < BLOCKS / 2
    assert call not in ("store", "folder") or has_exchange or log.read_text() == at_return
    assert not list(folder.iterdir())
    del kept
    assert not complaints() and worker_errors(anywhere) <= errors
    assert_same(exchanged(ds.asarray(DENSE, chunks=(20, -1))), DENSE + DENSE.T)


@pytest.mark.parametrize("call", CALLS)
def test_a_failure_ends_the_work(call, anywhere, tmp_path):
    (folder := tmp_path / "out").mkdir()
    errors = worker_errors(anywhere)
    with pytest.raises(KeyError, match="wrong") as kept, dask.config.set(num_workers=2):
        CALLS[call](slow(log := tmp_path / "log", fails=True), folder)
    wait_for_rest(anywhere, log)
    assert kept.tb and log.read_text().count("start") < BLOCKS / 2
    assert not list(folder.iterdir())
    assert all("wrong" in error for error in worker_errors(anywhere) - errors)


def raise_interrupt(*arguments):
    raise KeyboardInterrupt


@pytest.mark.parametrize("stage", ["counting", "writing"])
def test_an_interrupt_after_the_tasks_frees_their_blocks(stage, client, tmp_path, monkeypatch):
    held = (ds.asarray(DENSE, chunks=100) * 2).persist()
    keys = set(client.cluster.scheduler.tasks)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as kept:
        if stage == "counting":
            patch.setattr(resident, "query_blocks", raise_interrupt)
        else:
            patch.setattr("dsparse.io.streaming.pieces.evaluate", raise_interrupt)
        (held + 1 * held).write(tmp_path / "a.mtx")
    wait_until(lambda: set(client.cluster.scheduler.tasks) <= keys)
    assert kept.tb
    assert_same(held, DENSE * 2)


def test_an_interrupt_spares_another_holder_of_the_same_blocks(client, tmp_path):
    tensor = slow(log := tmp_path / "log")[20:60]
    other = client.persist(tensor)
    interrupt_when(log.exists)
    with pytest.raises(KeyboardInterrupt):
        tensor.persist()
    assert_same(other, DENSE[20:60])


def test_a_second_interrupt_does_not_wait_for_a_stuck_task(tmp_path):
    started, released = threading.Event(), threading.Event()

    def stuck(values, i):
        started.set()
        assert released.wait(30)
        return values

    def interrupt_twice():
        started.wait()
        main, ticks = threading.main_thread().ident, itertools.count()
        while not released.wait(0.01) and "Interrupt" not in repr(sys._current_exceptions()[main]):
            if next(ticks) % 200 == 10:  # Python misses a signal that comes just as a thread blocks
                interrupt()
        time.sleep(0.1)
        if not released.is_set():
            interrupt()

    threading.Thread(target=interrupt_twice, daemon=True).start()
    with pytest.raises(KeyboardInterrupt) as caught, dask.config.set(scheduler="threads"):
        ds.asarray(np.ones(2), chunks=1).map_entries(stuck, float).write(tmp_path / "a.dsparse")
    released.set()
    assert isinstance(caught.value.__context__, KeyboardInterrupt)
