"""Masks, thresholds and top k, against the whole dense product."""

import csv
import gzip

import dask
import numpy as np
import pytest
import reference
import scipy.sparse as sp
from chains import with_fill
from reference import (
    FORMATS,
    any_block,
    any_tensor,
    assert_same,
    assert_tensor,
    peak_of,
    random_dense,
)

import dsparse as ds
from dsparse_blocks.arrays.pruning import Pruning
from dsparse_blocks.products import pruned

SPLITS = ("auto", "rows", "columns", "inner", "grid", "fetch")


def kept(product, mask=None, threshold=None, top_k=None):
    zero = product.dtype.type(0)
    product = np.array(product if mask is None else np.where(mask != 0, product, zero))
    if threshold is not None or top_k is not None:
        product[~(product >= (-np.inf if threshold is None else threshold))] = zero
    if top_k is not None and product.size:
        for row in product.reshape(-1, product.shape[-1] if product.ndim else 1):
            ranked = sorted(np.flatnonzero(row), key=lambda j, row=row: (-row[j].item(), j))
            row[ranked[top_k:]] = zero
    return product


def some_mask(rng, shape):
    shape = tuple(size if rng.random() < 0.85 else 1 for size in shape)
    dense = random_dense(rng, shape, density=rng.choice([0.05, 0.2, 0.7]))
    tensor = any_tensor(rng, dense)
    return (dense == 0, tensor == 0) if rng.random() < 0.4 else (dense, tensor)


@pytest.mark.parametrize("dtype", ["f8", "i8", "?"])
@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.slow
def test_every_split_keeps_the_same(split, dtype):
    rng = np.random.default_rng([SPLITS.index(split), ord(dtype[0])])
    for _ in range(25):
        shapes = reference.random_matmul_shapes(rng, (1, 5, 9, 20, 20))
        (a, x), (b, y) = (with_fill(rng, shape, dtype, chance=0.2) for shape in shapes)
        product = reference.matmul(a, b)
        mask, lazy_mask = some_mask(rng, product.shape) if rng.random() < 0.6 else (None, None)
        options = {
            "threshold": rng.choice([None, None, -2.5, 0, 1, 3, 1e30]),
            "top_k": rng.choice([None, None, 0, 1, 2, 3, 10**30]),
        }
        actual = ds.matmul(x, y, split=split, mask=lazy_mask, **options)
        assert_tensor(actual, kept(product, mask, **options))


@pytest.mark.parametrize("first", FORMATS)
def test_every_pair_of_formats(first, monkeypatch):
    monkeypatch.setattr(pruned, "_SLAB_CELLS", 50)
    monkeypatch.setattr(pruned, "_FIRST_ROOM", 1)
    rng = np.random.default_rng(FORMATS.index(first))
    for second in FORMATS * 8:
        m, k, n = rng.choice([3, 12, 150], 3, replace=False)
        a, b = (
            random_dense(rng, shape, non_finite=rng.random() < 0.4) for shape in ((m, k), (k, n))
        )
        wanted = rng.random((m, n)) < rng.choice([0.003, 0.05, 0.3])
        mask = any_block(rng, wanted)
        complement = mask.replace(values=~mask.values, fill=np.ones((1, 1), bool))
        for dense, block in ((None, None), (wanted, mask), (~wanted, complement)):
            limits = (rng.choice([None, -1.0, 2.0]), rng.choice([None, 1, 4]))
            pruning = Pruning(*limits) if limits != (None, None) else None
            blocks = any_block(rng, a, first), any_block(rng, b, second)
            actual = pruned.pruned_matmul(*blocks, block, pruning)
            assert_same(actual, kept(reference.matmul(a, b), dense, *limits))


@pytest.mark.parametrize("split", SPLITS)
def test_only_complete_sums_are_pruned(split, anywhere):
    b = ds.asarray([[3, 2, 0], [0, 2, 3]], chunks=1)
    for options in ({"top_k": 1}, {"threshold": 4}):
        assert_same(ds.matmul([[1, 1]], b, split=split, **options), np.array([[0, 4, 0]]))


def test_complex_values_under_a_mask():
    rng = np.random.default_rng(0)
    for density in (0.1, 1):
        a, mask = random_dense(rng, (9, 9), "c8", density), rng.random((9, 9)) < 0.09
        for dense_mask, lazy in ((mask, mask), (~mask, ~ds.asarray(mask))):
            assert_same(ds.matmul(a, a, mask=lazy), kept(a @ a, dense_mask))


def test_a_threshold_compares_as_numpy_does():
    values = np.array([[0.1, 0.7]], "f4")
    for threshold in (0.1, 0.7, np.float64(0.1), np.float64(0.7)):
        actual = ds.matmul(np.ones((1, 1), "f4"), values, threshold=threshold)
        assert_same(actual, values * (values >= threshold))
    large = np.array([[2**62, 2**62 + 1]])
    assert_same(ds.matmul([[1]], large, threshold=2**62 + 1), large * [0, 1])


def test_top_k_by_itself():
    rng = np.random.default_rng(0)
    for _ in range(30):
        shape = tuple(map(int, rng.choice([1, 6, 14], rng.integers(1, 4))))
        dense, tensor = with_fill(rng, shape, rng.choice(["f8", "i8"]), chance=0.3)
        k, axis = int(rng.integers(0, 5)), int(rng.integers(-len(shape), len(shape)))
        expected = kept(np.ascontiguousarray(dense.swapaxes(axis, -1)), top_k=k).swapaxes(axis, -1)
        assert_tensor(ds.top_k(tensor, k, axis), expected)


@pytest.mark.parametrize("split", SPLITS)
def test_memory_follows_what_is_kept(split):
    """Every row meets every other, so the whole product would take 72 MB."""
    n, weights = 3000, 1 + np.random.default_rng(0).random(3000)
    x = ds.from_coo(
        (np.arange(2 * n) % n, np.arange(2 * n) // n * 500), np.tile(weights, 2), (n, 999)
    )
    with dask.config.set({"dsparse.task-memory": "4 MB", "num_workers": 2}):
        best, peak = peak_of(ds.matmul(x, x.T, split=split, mask=ds.eye(n) == 0, top_k=1).compute)
    assert peak < 25e6
    first, second = np.argsort(-weights)[:2]
    assert best.to_coo()[0][1].tolist() == [second if i == first else first for i in range(n)]


def test_huge_shapes():
    n, far = 2**40, 2**39
    a = ds.from_coo([[1, 1, far, 7], [far, 7, 1, 1]], [2.0, 3, 5, 7], (n, n))
    product = {(1, 1): 31, (7, 7): 21, (7, far): 14, (far, 7): 15, (far, far): 10}
    few = ds.from_coo([[7, far, 3], [far, far, 3]], True, (n, n))
    for options, cells in [
        ({"top_k": 10**9}, product),
        ({"top_k": 1}, [(1, 1), (7, 7), (far, 7)]),
        ({"mask": few}, [(7, far), (far, far)]),
        ({"mask": ~few, "threshold": 14}, [(1, 1), (7, 7), (far, 7)]),
        ({"mask": ~few}, [(1, 1), (7, 7), (far, 7)]),
        ({"mask": few[:, far : far + 1]}, list(product)[1:]),
    ]:
        for right in (a, a.T.rechunk(2**39).compute().T):
            coords, values = ds.matmul(a, right, **options).to_coo()
            actual = dict(zip(map(tuple, coords.T.tolist()), values.tolist(), strict=True))
            assert actual == {cell: product[cell] for cell in cells}


def test_dense_sides_under_a_sparse_mask_cost_only_its_cells():
    rng, n = np.random.default_rng(0), 300_000
    u, v, (i, j) = rng.random((n, 4)), rng.random((4, n)), rng.integers(0, n, (2, 1000))
    actual = ds.matmul(u, v, mask=ds.from_coo((i, j), True, (n, n))).compute()
    assert actual.nnz == 1000
    np.testing.assert_allclose(actual[i, j].to_numpy(), (u[i] * v.T[j]).sum(axis=1))


@pytest.mark.parametrize("split", SPLITS)
def test_triangles_of_wiki_vote(data, split):
    edges = np.loadtxt(data / "tables/wiki-Vote.txt.gz", int).T
    graph = ds.from_coo(edges, True, (8298, 8298))
    lower = ds.tril(graph | graph.T, -1)
    assert ds.matmul(lower, lower, mask=lower, dtype=int, split=split).sum().compute() == 608_389


def test_top_matches_among_company_names(data):
    with gzip.open(data / "tables/nasdaq-listed-symbols.csv.gz", "rt") as file:
        names = [row["Company Name"].lower() for row in csv.DictReader(file)]
    rows, grams = zip(
        *((i, n[p : p + 3]) for i, n in enumerate(names) for p in range(len(n) - 2)), strict=True
    )
    distinct, columns = np.unique(grams, return_inverse=True)
    counts = ds.from_coo((rows, columns), 1.0, (len(names), len(distinct)))
    x = ds.normalize(counts * np.log(len(names) / counts.count_nonzero(axis=0))).persist()
    actual, matrix = ds.matmul(x, x.T, top_k=10).to_scipy()[::7], x.to_scipy()
    scores = sp.csr_array(matrix[::7] @ matrix.T).toarray()
    np.testing.assert_allclose(np.sort(actual.toarray())[:, -10:], np.sort(scores)[:, -10:], 1e-12)
    np.testing.assert_allclose(actual.data, scores[actual.nonzero()], 1e-12)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"top_k": -1}, ValueError, "top_k must be at least 0, not -1"),
        ({"top_k": 1.5}, TypeError, "top_k"),
        ({"threshold": np.nan}, ValueError, "NaN"),
        ({"threshold": "1"}, TypeError, "threshold"),
        ({"threshold": 1, "dtype": complex}, TypeError, "complex128"),
        ({"mask": np.ones((2, 3))}, ValueError, r"mask has shape \(2, 3\).*\(3, 3\)"),
        ({"mask": np.ones((2, 3, 3))}, ValueError, "broadcast"),
    ],
)
def test_wrong_arguments(options, error, message):
    with pytest.raises(error, match=message):
        ds.matmul(ds.eye(3), ds.eye(3), **options)


@pytest.mark.parametrize("dtype", ["f8", "i8", "?"])
def test_long_rows_go_in_panels_of_columns(dtype, monkeypatch):
    monkeypatch.setattr(pruned, "CACHED_BYTES", 20 * np.dtype(dtype).itemsize)
    monkeypatch.setattr(pruned, "_PANELS_FROM", 1)
    widths, in_kernel = [], pruned._in_kernel
    monkeypatch.setattr(
        pruned,
        "_in_kernel",
        lambda a, b, *rest: widths.append(b.shape[1]) or in_kernel(a, b, *rest),
    )
    rng = np.random.default_rng(0)
    for limits in [(None, 1), (None, 7), (1, None), (1, 3)]:
        a, b = (random_dense(rng, shape, dtype, 0.3) for shape in ((30, 12), (12, 100)))
        b[:, 40:60] = 0  # a whole panel
        skipped = rng.random((30, 100)) < 0.1
        mask = any_block(rng, skipped, "csr")
        mask = mask.replace(values=~mask.values, fill=np.ones((1, 1), bool))
        blocks = any_block(rng, a, "csr"), any_block(rng, b, "hypersparse")
        actual = pruned.pruned_matmul(*blocks, mask, Pruning(*limits))
        assert_same(actual, kept(reference.matmul(a, b), ~skipped, *limits))
    assert widths == [20] * 20
