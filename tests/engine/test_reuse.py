"""Small work runs with no plan, and a plan that is used again is right for its new data."""

import gc
import io
import sys
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.callbacks
import numpy as np
import pytest
import reference
import scipy.sparse as sp
from chains import Program
from reference import assert_same, random_dense

import dsparse as ds
from dsparse.engine import compute, reuse
from dsparse.model.node import Node

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def counts(monkeypatch):
    """Starts from an empty cache, and counts lowerings, plans kept, and runs of those."""
    counts = Counter()

    def count(owner, name, label):
        original = getattr(owner, name)

        def counted(*arguments):
            counts[label] += 1
            return original(*arguments)

        monkeypatch.setattr(owner, name, counted)

    monkeypatch.setattr(compute, "plans", reuse.PlanCache())
    count(Node, "plan_for", "lowered")
    count(reuse, "_make_plan", "kept")
    count(reuse._Plan, "run", "reused")
    return counts


@pytest.fixture
def always_planned(counts, monkeypatch):
    """Even the tests' small work goes through plans, on several threads."""
    monkeypatch.setattr(compute, "run_directly", lambda *arguments: None)
    monkeypatch.setattr(reuse, "SHARING_SECONDS", -1)
    return counts


def run_programs(seeds, data_seed, styles=2, rounds=6):
    rng, checked = np.random.default_rng(data_seed), 0
    for seed in seeds:
        program = Program(seed)
        for style in np.repeat(np.arange(styles), rounds):
            program.load([seed, style], rng)
            if (outcome := program.run()) is not None:
                assert_same(outcome[1], outcome[0])
                checked += 1
    return checked


def sparse(rng, side, per_row):
    matrix = sp.random_array((side, side), density=per_row / side, format="csr", rng=rng)
    matrix.data = np.ceil(matrix.data * 3)
    return matrix


@pytest.mark.parametrize("first", range(0, 120, 30))
@pytest.mark.slow
def test_random_programs_on_new_data_by_reused_plans(first, always_planned):
    assert run_programs(range(first, first + 30), first) > 200
    assert always_planned["reused"] > always_planned["kept"] > 20


@pytest.mark.parametrize("first", range(0, 200, 50))
@pytest.mark.slow
def test_random_programs_on_new_data_as_users_run_them(first, counts):
    checked = run_programs(range(first, first + 50), first, styles=3, rounds=2)
    assert counts["lowered"] - counts["kept"] > 0 < checked


@pytest.mark.slow
def test_random_programs_from_several_threads(always_planned):
    with ThreadPoolExecutor(4) as pool:
        checked = list(pool.map(lambda seed: run_programs(range(200, 212), seed), range(4)))
    assert min(checked) > 70 and always_planned["reused"] > 100


def test_small_work_has_no_plan(counts):
    rng = np.random.default_rng(0)
    m, v = sparse(rng, 300, 5), rng.integers(0, 9, 300) * 1.0
    a, dense = ds.asarray(m), m.toarray()
    for job in (
        lambda x: (2 * (x @ v) + v) @ x,
        lambda x: x.T @ x + x,
        lambda x: (x[5:40] * v).sum(axis=0).max(),
        lambda x: x[[7, 2, 7]].reshape(-1, 3),
        lambda x: x[[7, 2, 7], [1, 0, 299]],
    ):
        assert_same(job(a), np.asarray(job(dense)))
        assert_same(job(a).persist(), np.asarray(job(dense)))
    assert not counts


def test_a_loop_plans_a_few_times_however_its_constants_change(counts):
    rng = np.random.default_rng(0)
    m = sparse(rng, 30_000, 10)
    a, expected = ds.asarray(m), np.ones((30_000, 8))
    p = ds.asarray(expected)
    for step in range(1, 30):
        v = rng.integers(1, 9, expected.shape)
        p, expected = ((a @ p * step + v) % 7).persist(), (m @ expected * step + v) % 7
    assert_same(p, expected)
    assert counts["lowered"] <= 6 and counts["reused"] >= 24


def test_constants_that_change_what_zero_gives(always_planned):
    dense = np.diag([1.0, 2, 3, 4])
    a = ds.asarray(dense, chunks=2)
    for constant in [0.0, 0.0, 0.0, 1.0, -0.0, np.inf, 2, 2.0, np.nan, 0, np.float32(3), 0.0]:
        assert_same(a + constant, dense + constant)
        assert_same(a * constant, dense * constant)
        assert_same(ds.copysign(a, constant), np.copysign(dense, constant))
    assert always_planned["reused"] > 12


def test_a_plan_does_not_rely_on_where_its_first_data_lay(always_planned):
    for corner in range(8):
        dense = np.zeros((200, 200))
        dense[corner * 25 : corner * 25 + 25, 175 - corner * 25 : 200 - corner * 25] = corner + 1
        for split in ("rows", "columns", "inner", "grid", "fetch"):
            a = ds.asarray(dense)
            assert_same(ds.triu(ds.matmul(a, a.T, split=split))[3:], np.triu(dense @ dense.T)[3:])
    assert always_planned["reused"] >= 20


def test_a_gram_product_is_told_from_a_product_of_two_matrices(always_planned):
    rng = np.random.default_rng(0)
    for is_gram in [True] * 3 + [False] * 3 + [True]:
        x, y = (sparse(rng, 60, 6).toarray() for _ in "xy")
        a = ds.asarray(x)
        b = a if is_gram else ds.asarray(y)
        assert_same(a.T.persist() @ b, x.T @ (x if is_gram else y))


def test_a_reordered_chain_is_not_reused_on_nan_or_infinity(always_planned):
    a, b = np.ones((40, 40)), np.ones((40, 40))
    b[:, 0] = [1, -1] * 20  # so that a @ b has zeros, which never meet v[0]
    for first in (1, 2, 3, np.inf, 4):
        v = np.append(first, np.ones(39))
        assert_same(ds.asarray(a) @ b @ v, reference.matmul(a @ b, v))
    assert always_planned["reused"] >= 3


def test_windows_on_new_images(always_planned):
    rng = np.random.default_rng(0)
    for _ in range(12):
        x, w = random_dense(rng, (2, 3, 9, 9), density=0.1), rng.integers(1, 4, (4, 3, 3, 3)) * 1.0
        bias = rng.integers(1, 4, 4) * 1.0
        y = ds.relu(ds.conv2d(x, w, bias, padding=1, split="space"))
        assert_same(y, reference.conv2d(x, w, bias, padding=((1, 1), (1, 1))).clip(0))
    assert always_planned["reused"] >= 4


def test_a_plan_is_made_again_when_the_counts_drift(always_planned):
    rng = np.random.default_rng(0)

    def square(matrix):
        for _ in range(3):
            a = ds.asarray(matrix)
            assert ((a @ a).to_scipy() != matrix @ matrix).nnz == 0
        return always_planned["kept"]

    assert square(sparse(rng, 1000, 3)) == square(sparse(rng, 1000, 3.5)) == 1
    assert square(sparse(rng, 1000, 20)) == 2
    # As many entries as at first, but a hub makes the result a hundred times larger.
    hub = sp.lil_array(sparse(rng, 1000, 1))
    hub[0], hub[:, 0] = np.ones(1000), np.ones((1000, 1))
    assert square(sp.csr_array(hub)) == 3


def test_the_cache_is_bounded_and_keeps_no_data_alive(always_planned):
    values = [np.ones((30, 30)) for _ in range(3)]
    alive = [weakref.ref(array) for array in values]
    while values:
        a = ds.asarray(values.pop(), copy=False)
        ds.compute(ds.matmul(a, a.T, split="inner") * 2, a.reshape(1, 30, 30)[:, 1:].sum(axis=1))
    del a
    gc.collect()
    assert always_planned["reused"] == 2 and not any(array() is not None for array in alive)
    for size in range(1, reuse._MAX_PLANS + 20):
        (-ds.asarray(np.ones(size))).compute()
    assert len(compute.plans._plans) == reuse._MAX_PLANS


@pytest.mark.parametrize("rounds", [1, 3])
def test_exports_belong_to_the_caller(rounds, request):
    if rounds > 1:
        request.getfixturevalue("always_planned")
    dense = np.arange(1.0, 13).reshape(3, 4)
    a, s = ds.asarray(dense), ds.asarray(np.eye(9))
    for _ in range(rounds):
        for tensor in (a, a.T.T, a[1:], a.reshape(-1), a.real, +a, a.astype(float)):
            tensor.to_numpy()[...] = 0
        for tensor in (s, 2 * s, s[1:], s.T):
            matrix = tensor.to_scipy()
            matrix.data[:] = matrix.indices[:] = matrix.indptr[:] = 0
    assert_same(a, dense)
    assert_same(s, np.eye(9))


def test_callbacks_progress_and_schedulers_still_see_the_tasks(monkeypatch):
    a, seen = ds.asarray(np.eye(4)), []

    def scheduler(graph, keys, **options):
        seen.append("scheduler")
        return dask.get(graph, keys, **options)

    for _ in range(3):
        assert_same(a @ a, np.eye(4))
    with dask.callbacks.Callback(pretask=lambda *arguments: seen.append("task")):
        assert_same(a @ a, np.eye(4))
    (a @ a).compute(scheduler=scheduler)
    with dask.config.set(scheduler=scheduler):
        (a @ a).persist()
    assert seen == ["task", "scheduler", "scheduler"]
    monkeypatch.setattr(sys, "stderr", stderr := io.StringIO())
    (a @ a).compute(progress=True)
    assert "1/1 tasks" in stderr.getvalue()
    square, three = dask.compute(a @ a, dask.delayed(abs)(-3))
    assert (square.nnz, three) == (4, 3)


def test_the_plan_that_was_shown_is_the_one_that_runs():
    a = ds.asarray(sparse(np.random.default_rng(0), 100_000, 10))
    product = a @ np.ones(100_000)
    assert len(product.chunks[0]) == product.explain().steps[-1].blocks
    assert product.compute().chunks == product.chunks


def test_a_small_slice_of_what_cannot_be_computed_whole():
    side = 10**6
    a = ds.from_coo([[0], [1]], 5.0, (side, side))
    rows, columns = ds.from_coo([[1], [0]], 2.0, (side, 1)) + 1, np.arange(side) % 3
    assert_same(((a - rows) * (columns + 1))[:2, :2], np.array([[-1.0, 8], [-3, -6]]))
