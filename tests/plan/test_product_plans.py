"""Products that are recognised: Gram matrices, centred data, chains, and dense Dask arrays."""

import itertools

import dask
import dask.array as da
import numpy as np
import pytest
import reference
from chains import with_fill
from reference import any_tensor, assert_same, assert_tensor, random_dense

import dsparse as ds
from dsparse_blocks.core import sorting
from dsparse_blocks.products import gram

SPLITS = ("auto", "rows", "columns", "inner", "grid", "fetch")


@pytest.mark.parametrize("dtype", ["f8", "f4", "i1", "?", "c16"])
@pytest.mark.slow
def test_operands_with_a_fill(dtype):
    rng = np.random.default_rng(len(dtype) + ord(dtype[-1]))
    for split in SPLITS * 6:
        shapes = reference.random_matmul_shapes(rng, (1, 5, 9, 20, 20))
        (a, x), (b, y) = (with_fill(rng, shape, dtype, chance=0.7) for shape in shapes)
        if dtype == "c16":  # complex NaNs depend on the order of operations
            a, x, b, y = (np.nan_to_num(array, posinf=1, neginf=1) for array in (a, x, b, y))
        assert_tensor(ds.matmul(x, y, split=split), reference.matmul(a, b))


@pytest.mark.parametrize("dtype", ["f8", "i1", "?"])
@pytest.mark.slow
def test_gram_matrices(dtype, monkeypatch):
    monkeypatch.setattr(gram, "_PANEL_ENTRIES", 1)
    rng = np.random.default_rng(ord(dtype[0]))
    for split in SPLITS * 4:
        shape = tuple(map(int, rng.choice([1, 7, 400], 2, replace=False)))
        dense, x = with_fill(rng, shape, dtype, chance=0.3)
        assert_tensor(ds.matmul(x.T, x, split=split), reference.matmul(dense.T, dense))
        assert_tensor(ds.matmul(x, x.T, split=split), reference.matmul(dense, dense.T))


def test_nothing_is_transposed_for_a_gram_matrix_or_a_vector(monkeypatch):
    x = ds.random((20_000, 100), 0.1, seed=0, chunks=(5000, -1)).compute()
    dense, mean = x.to_numpy(), x.mean(axis=0).compute()
    centred = dense - dense.mean(axis=0)
    monkeypatch.setattr(sorting, "_bucket", None)
    monkeypatch.setattr(sorting, "transpose_rows", None)
    assert (x.T @ x).explain().steps[-1].split == "inner"
    np.testing.assert_allclose((x.T @ x).to_numpy(), dense.T @ dense)
    np.testing.assert_allclose((x.T @ dense[:, 0]).to_numpy(), dense.T @ dense[:, 0])
    y = x - mean
    np.testing.assert_allclose((y.T @ y).to_numpy(), centred.T @ centred, atol=1e-9)


def test_centred_data_never_turns_dense():
    rows, weights = 10**10, np.random.default_rng(0).random((300, 2))
    x = ds.random((rows, 300), 5e-10, seed=0).compute()
    small, ids = ds.compact(x)
    dense, centred = small.to_numpy(), x - x.mean(axis=0)
    mean = dense.sum(axis=0) / rows
    covariance, projected = ds.compute(centred.T @ centred, centred @ weights)
    np.testing.assert_allclose(covariance.to_numpy(), dense.T @ dense - rows * np.outer(mean, mean))
    np.testing.assert_allclose(projected[ids].to_numpy(), (dense - mean) @ weights)
    np.testing.assert_allclose((centred.T @ projected).to_numpy(), covariance.to_numpy() @ weights)


def test_float32_centred_data_does_not_cancel():
    rng = np.random.default_rng(0)
    dense = (rng.random((50_000, 20)) < 0.05).astype("f4")
    dense[:, 0] = 1000 + rng.random(50_000)
    mean = dense.mean(axis=0, dtype=float).astype("f4")
    centred, exact = ds.asarray(dense) - mean, (dense - mean).astype(float)
    actual = (centred.T @ centred).to_numpy()
    assert actual.dtype == "f4"
    np.testing.assert_allclose(actual, exact.T @ exact, rtol=1e-6, atol=1e-4)


def product_shapes(tensor):
    return [step.shape for step in tensor.explain().steps if step.op == "matmul"]


def test_a_chain_is_ordered_by_its_entries():
    a, b = (ds.random((2000, 2000), 0.01, seed=seed) for seed in (0, 1))
    v, (x, y) = np.arange(2000.0), (a.to_scipy(), b.to_scipy())
    for chain, expected in ((a @ b @ a @ v, x @ (y @ (x @ v))), (v @ (a @ (b @ a)), v @ x @ y @ x)):
        assert product_shapes(chain) == [(2000,)] * 3
        assert "reorder a chain of products" in chain.explain().rewrites
        np.testing.assert_allclose(chain.to_numpy(), expected)
        with dask.config.set({"dsparse.rewrites": False}):
            assert product_shapes(chain)[0] == (2000, 2000)
    # By shape both orders are alike, but the last factor is nearly empty.
    few = ds.random((2000, 2000), 1e-6, seed=2)
    assert "reorder a chain of products" in (a @ b @ few).explain().rewrites
    assert not (few @ b @ a).explain().rewrites


def test_a_chain_keeps_an_order_that_matters():
    rng = np.random.default_rng(0)
    a, b = rng.integers(-100, 100, (2, 30, 30), "i1")
    assert_same(ds.asarray(a) @ b @ np.ones(30), a @ b @ np.ones(30))
    a, b, v = np.eye(30), np.tile([1.0, -1], (30, 15)), np.ones(30)
    a[0, 0] = np.inf
    assert np.isnan((ds.asarray(a) @ b @ v)[0].compute())
    assert product_shapes(ds.matmul(b, b, top_k=1) @ v) == [(30, 30), (30,)]


def test_chains_of_any_length():
    rng = np.random.default_rng(0)
    for _ in range(20):
        sizes = rng.choice([1, 3, 30], rng.integers(4, 8)).tolist()
        arrays = [random_dense(rng, shape, "i8") for shape in itertools.pairwise(sizes)]
        terms = [any_tensor(rng, array) for array in arrays]
        while len(terms) > 1:
            place = rng.integers(len(terms) - 1)
            terms[place : place + 2] = [terms[place] @ terms[place + 1]]
        assert_same(terms[0], np.linalg.multi_dot(arrays))
    step, v = ds.eye(50, k=1) + ds.eye(50, k=-49), ds.asarray(np.arange(50.0))
    for _ in range(1100):
        v = step @ v
    assert_same(v, np.arange(50.0))


def test_a_slice_goes_before_a_product():
    a = np.arange(64.0).reshape(8, 8) % 7
    for options in ({}, {"mask": a > 2, "threshold": 60}):
        whole = ds.matmul(a, a, **options)
        assert product_shapes(whole[1:3, ::-2]) == [(2, 4)]
        assert_same(whole[1:3, ::-2], whole.to_numpy()[1:3, ::-2])
    best = ds.matmul(a, a, top_k=1)
    assert_same(best[:2, 3:], best.to_numpy()[:2, 3:])


@pytest.mark.parametrize("inner", [-1, 250])
def test_a_dask_array_keeps_its_chunks_and_shares_the_weights(inner, anywhere):
    dense = np.random.default_rng(0).random((23, 4, 1000))
    data = da.from_array(dense, ((9, 9, 5), (1, 3), inner))
    weights = ds.random((1000, 300), 0.002, seed=0).compute()
    for product in (data @ weights, (weights.T @ ds.nan_to_num(data).mT).mT):
        assert product.chunks[:2] == data.chunks[:2]
        graph = product.__dask_graph__()
        blocks = [
            node.value
            for node in graph.values()
            if hasattr(getattr(node, "value", 0), "fill_of_rows")
        ]
        assert sum(block.entries for block in blocks) == weights.nnz
        np.testing.assert_allclose(product.to_numpy(), dense @ weights.to_numpy())


@pytest.mark.parametrize("split", SPLITS)
def test_partial_sums_of_centred_data_stay_wide(split):
    x = ds.random((4000, 20), 0.05, seed=0, dtype="f4", chunks=(400, 20))
    z, v = x - x.mean(axis=0), (1e4 + np.random.default_rng(0).random(4000)).astype("f4")
    exact = z.to_numpy().astype(float).T @ v
    np.testing.assert_allclose(
        ds.matmul(z.T, v, split=split).to_numpy(), exact.astype("f4"), 1e-6, strict=True
    )
