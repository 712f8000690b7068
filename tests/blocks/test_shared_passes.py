"""Passes over one block that idle threads share give what NumPy gives, however the spans fall."""

import numpy as np
import pytest
import reference
from reference import DTYPES, assert_same, random_dense

import dsparse as ds
from dsparse.engine import direct
from dsparse_blocks.arrays import elementwise, runs
from dsparse_blocks.core import threads

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=[2, 7])
def shared(request, monkeypatch):
    """Every pass is shared, by more threads than some blocks have rows. Lists the helpers' jobs."""
    jobs, original = [], threads.run_on_helper
    monkeypatch.setattr(threads, "_MIN_SPAN_NANOSECONDS", 0.01)
    monkeypatch.setattr(threads, "_FINE_SPAN_NANOSECONDS", 10)
    monkeypatch.setattr(elementwise, "FEW_VALUES", 1)
    monkeypatch.setattr(runs, "FEW_VALUES", 1)
    monkeypatch.setattr(runs, "_RUN_VALUES", 50)
    monkeypatch.setattr(threads, "run_on_helper", lambda *job: jobs.append(1) or original(*job))
    monkeypatch.setattr(direct, "local_threads", lambda: request.param)
    return jobs


@pytest.mark.parametrize("dtype", [DTYPES[0], "i1", "u8", "f4", "f8", "c16"], ids=str)
def test_every_shared_pass(dtype, shared):
    rng = np.random.default_rng(0)
    for _ in range(25):
        rows, columns = map(int, rng.choice([2, 5, 40, 90], 2))
        non_finite = dtype != "c16" and rng.random() < 0.3  # complex NaNs depend on the order
        x, y = (random_dense(rng, (rows, columns), dtype, 0.15, non_finite) for _ in "xy")
        if rng.random() < 0.3:
            x[rng.integers(rows)] = 1  # a row that outweighs a span
        u, v = (random_dense(rng, (n,), dtype, None, non_finite) for n in (rows, columns))
        a, by_columns = ds.asarray(x), ds.asarray(y.T.copy()).T
        assert_same(a @ v, reference.matmul(x, v))
        assert_same(u @ a, reference.matmul(u, x))
        assert_same(by_columns @ v, reference.matmul(y, v))
        jobs = [
            lambda x, y, u=u: x * u[:, None],
            lambda x, y: x + y,
            lambda x, y: x + ~x if x.dtype == bool else x - np.where(y != 0, x, 0),
            lambda x, y: np.floor_divide(x != 0, 2),
            lambda x, y, u=u: (x + u[:, None] != 1).sum(axis=1),
            lambda x, y: x.sum(axis=0),
            lambda x, y: x.sum(axis=1),
        ]
        for job in jobs:
            block = job(a, by_columns).compute()._node.whole
            assert_same(block, job(x, y))
    assert len(shared) > 100


def test_an_error_in_any_span_reaches_the_caller():
    spans = threads.even_spans(3, 3)
    for failing in range(3):
        with pytest.raises(ZeroDivisionError), threads.IdleThreads(3):
            threads.map_spans(lambda start, _, n=failing: 1 / (start - n), spans)
