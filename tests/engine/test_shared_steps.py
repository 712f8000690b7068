"""Last steps that run on whole blocks however long they take, with threads writing one result."""

import gc
import itertools
import threading
import time

import dask
import numpy as np
import pytest
import reference
import scipy.sparse as sp
from reference import assert_same, assert_tensor, peak_of, random_dense, random_window

import dsparse as ds
from dsparse.engine import compute
from dsparse.nodes.products import whole
from dsparse_blocks.core import threads
from dsparse_blocks.core.appending import append_pieces
from dsparse_blocks.products import tiled


@pytest.fixture
def no_plan(monkeypatch):
    """Even small work is long, and is shared in many pieces among three threads."""
    monkeypatch.setattr(threads, "_MIN_SPAN_NANOSECONDS", 1)
    monkeypatch.setattr(threads, "_FINE_SPAN_NANOSECONDS", 1)
    monkeypatch.setattr(whole, "_MIN_ROWS", 0)
    monkeypatch.setattr(compute, "SHARING_SECONDS", 1e-9)
    with dask.config.set(num_workers=3):
        yield


@pytest.mark.parametrize("seed", range(4))
def test_pieces_land_in_order_whichever_ends_first(seed):
    rng = np.random.default_rng(seed)
    lengths, pauses = rng.integers(0, 9, 40), rng.choice([0, 0, 0.002], 40)
    out, names = np.zeros((lengths.sum() + 9, 2), int), set()

    def make(piece, arrays):
        names.add(threading.current_thread().name)
        time.sleep(pauses[piece])
        arrays[0][:9] = -1  # past its length, as kernels do
        arrays[0][: lengths[piece]] = piece
        return lengths[piece]

    with threads.IdleThreads(3):
        starts = append_pieces(make, 40, 9, [out])
    assert starts == [0, *np.cumsum(lengths)] and len(names) > 1
    assert_same(out[: starts[-1], 1], np.repeat(np.arange(40), lengths))


def test_no_thread_runs_far_ahead_of_a_slow_piece_or_waits_for_a_failed_one():
    begun = []

    def make(piece, arrays):
        begun.append(piece)
        if piece == 0:
            time.sleep(0.2)
            raise KeyError("wrong")
        return 1

    with threads.IdleThreads(2), pytest.raises(KeyError, match="wrong"):
        append_pieces(make, 80, 1, [np.empty(80)])
    assert max(begun) <= 10


@pytest.mark.parametrize("dtype", ["f8", "i1"])
def test_products_in_pieces(no_plan, dtype):
    rng = np.random.default_rng(0)
    for _ in range(40):
        m, k, n = rng.choice([3, 40, 150], 3)
        densities = rng.choice([0.01, 0.05, 0.2]), rng.choice([0.01, 0.05, 0.2, 1])
        a, b = (
            random_dense(rng, x, dtype, y, True)
            for x, y in zip([(m, k), (k, n)], densities, strict=True)
        )
        mask, expected = rng.random((m, n)) < 0.1, reference.matmul(a, b)
        x, y = ds.asarray(a), ds.asarray(np.array(b, order=rng.choice(["C", "F"])))
        assert_tensor((x @ y).compute(), expected)
        assert_tensor(ds.matmul(x, y, mask=mask).compute(), np.where(mask, expected, 0))


def test_convolutions_in_pieces(no_plan):
    rng = np.random.default_rng(0)
    for density, groups in itertools.product([0.01, 0.1, 1] * 8, [1, 2]):
        sizes, channels = rng.choice([5, 33, 40], 2), rng.choice([2, 16])
        kernel, options = random_window(rng, sizes)
        x = rng.integers(1, 4, (2, *sizes, channels)) * (rng.random((2, *sizes, 1)) < density)
        w = rng.integers(-2, 3, (*kernel, channels // groups, rng.choice([2, 16, 22])))
        x, w, bias = x.astype("f4"), w.astype("f4"), np.arange(w.shape[-1], dtype="f4")
        expected = reference.conv2d(
            x.transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1), bias, groups=groups, **options
        )
        y = ds.conv2d(x, w, bias, groups=groups, layout="NHWC", **options).compute()
        assert_tensor(y, expected.transpose(0, 2, 3, 1))


def uniform(n, per_row):
    return sp.random_array((n, n), density=per_row / n, format="csr", rng=0)


def test_a_product_reaches_scipy_with_no_second_copy(monkeypatch):
    # From NumPy 2.5, tracemalloc counts an array twice as it shrinks in place.
    monkeypatch.setattr("dsparse_blocks.products.sparse.shrink", lambda array, n: array[:n])
    m = uniform(100_000, 7)
    a = ds.asarray(m)
    with dask.config.set(num_workers=2):
        product, peak = peak_of(lambda: (a @ a).to_scipy())
    assert abs(product - m @ m).max() < 1e-12
    assert peak < 1.6 * (product.data.nbytes + product.indices.nbytes)
    resident = (a @ a).compute()
    assert len(resident.chunks[0]) > 1
    np.testing.assert_allclose((2 * resident).sum(axis=1).to_numpy(), 2 * product.sum(axis=1))


def test_a_matrix_that_a_loop_keeps_using_gets_tiles_for_as_long_as_it_lives(monkeypatch):
    monkeypatch.setattr(tiled, "_MIN_VECTOR_BYTES", 1 << 20)
    monkeypatch.setattr(tiled, "_SAMPLED_ENTRIES", 1 << 10)
    m, rng = sp.csr_array(uniform(300_000, 3)[:, :270_000]), np.random.default_rng(0)
    mesh = sp.diags_array([1.0, 2.0, 3.0], offsets=[-1, 0, 1], shape=m.shape).tocsr()
    m.data[5] = np.inf
    for matrix, is_tiled in (m, True), (mesh, False):
        a = ds.asarray(matrix)
        with dask.config.set(num_workers=2):
            for _ in range(4):
                left, right = (rng.random(size) for size in matrix.shape)
                np.testing.assert_allclose((a @ right).to_numpy(), matrix @ right)
                np.testing.assert_allclose((left @ a * 2).to_numpy(), left @ matrix * 2)
            right[m.indices[5]] = 0
            assert np.isfinite((a @ right).to_numpy()).all()
        assert [x.tiles is not None for x in tiled._histories.values()] == [is_tiled]
        del a
        gc.collect()
        assert not tiled._histories
