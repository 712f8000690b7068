"""Small graphs on this process's threads."""

import multiprocessing
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
from dask.task_spec import DataNode, Task, TaskRef

from dsparse.run.threads import Schedule, data_of

WAIT = 30  # seconds, which only a deadlock takes


def graph_of(tasks):
    return {key: Task(key, f, *map(TaskRef, inputs)) for key, (f, *inputs) in tasks.items()}


def run(tasks, outputs, threads=3):
    return Schedule(graph_of(tasks), outputs).run({}, threads)


def meet(threads=3):
    barrier = threading.Barrier(threads)
    tasks = {f"wait {n}": (lambda: barrier.wait(WAIT),) for n in range(threads)}
    assert sorted(run(tasks, list(tasks), threads)) == list(range(threads))


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_random_graphs_from_several_callers(threads):
    def check(seed):
        rng, graph = np.random.default_rng(seed), {"x": DataNode("x", seed)}
        for key in map(str, range(40)):
            inputs = map(TaskRef, rng.choice(list(graph), rng.integers(0, 4)).tolist())
            graph[key] = Task(key, lambda *terms: time.sleep(0) or sum(terms) + 1, *inputs)
        outputs = rng.choice(list(graph), 6).tolist()
        schedule = Schedule(graph, outputs)
        for _ in range(3):
            assert schedule.run(data_of(graph), threads) == list(dask.get(graph, outputs))

    with ThreadPoolExecutor(3) as callers:
        list(callers.map(check, range(20)))


def test_tasks_run_side_by_side_even_after_a_fork():
    meet()
    child = multiprocessing.get_context("fork").Process(target=meet)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_a_task_may_run_a_graph_of_its_own():
    def inner():
        return sum(run({"a": (lambda: 1,), "b": (lambda: 2,)}, ["a", "b"], 2))

    assert run(dict.fromkeys("abcd", (inner,)), list("abcd"), 2) == [3] * 4


@pytest.mark.parametrize("failing", ["a", "b"])
def test_an_error_waits_for_started_tasks_and_starts_no_more(failing):
    started, log = threading.Event(), []

    def fail():
        started.wait(WAIT)
        raise KeyError("wrong")

    def linger():
        started.set()
        time.sleep(0.05)
        log.append("finished")

    tasks = {key: (fail if key == failing else linger,) for key in "ab"}
    with pytest.raises(KeyError, match="wrong"):
        run(tasks | {"c": (lambda *inputs: log.append("c"), "a", "b")}, ["c"])
    assert log == ["finished"]


def test_helpers_have_the_callers_error_state():
    barrier = threading.Barrier(2)

    def policy():
        barrier.wait(WAIT)
        return np.geterr()["invalid"]

    with np.errstate(invalid="raise"):
        assert run({"a": (policy,), "b": (policy,)}, ["a", "b"]) == ["raise"] * 2


def test_a_result_is_freed_after_its_last_use():
    tasks = {"a": (lambda: np.ones(3),), "b": (weakref.ref, "a"), "c": (lambda ref: ref(), "b")}
    assert run(tasks, ["c"]) == [None]
