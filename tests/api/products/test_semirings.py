import numpy as np
import pytest
import scipy.sparse
from reference import (
    any_tensor,
    assert_same,
    assert_tensor,
    peak_of,
    random_chunks,
    random_matmul_shapes,
)

import dsparse as ds

INF = np.inf
SEMIRINGS = ("max_times", "min_plus", "max_plus", "min_max", "max_min")
SPLITS = ("auto", "rows", "columns", "inner", "grid", "fetch")


def extremes(dtype):
    if dtype.kind == "f":
        return -INF, INF
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def zero_of(semiring, dtype):
    return dtype.type(0 if semiring == "max_times" else extremes(dtype)[semiring[:3] == "min"])


def reference(a, b, semiring):
    """By the definition, over every pair. Integers must be narrow enough to add as floats."""
    join, pair = semiring.split("_")
    left, right = (a[None] if a.ndim == 1 else a), (b[:, None] if b.ndim == 1 else b)
    x, y = left[..., None].astype(float), right[..., None, :, :].astype(float)
    zero, (low, high) = zero_of(semiring, a.dtype), extremes(a.dtype)
    with np.errstate(invalid="ignore"):
        terms = getattr(np, {"times": "multiply", "plus": "add"}.get(pair, pair + "imum"))(x, y)
    if pair == "plus":
        if a.dtype.kind == "i":
            infinity = low if join == "min" else high
            terms = np.where((x == infinity) | (y == infinity), infinity, terms)
        terms = terms.clip(low, high)
    counts = (x != zero) & (y != zero)
    best = getattr(np, join)(terms, axis=-2, where=counts, initial=INF if join == "min" else -INF)
    shape = np.matmul(np.zeros(a.shape), np.zeros(b.shape)).shape
    return np.where(counts.any(axis=-2), best, zero).astype(a.dtype).reshape(shape)


def random_operand(rng, shape, dtype, semiring):
    """Mostly the semiring's zero, but at times 0, with stored zeros, extremes and NaN."""
    values = rng.integers(-3 if dtype.kind in "if" else 0, 4, shape).astype(dtype)
    odd = [*extremes(dtype), np.nan] if dtype.kind == "f" else extremes(dtype)
    if dtype.kind in "iu":
        odd = [3] if semiring == "max_times" else [*odd, odd[0] + 1, odd[1] - 1]
    is_odd = rng.random(shape) < rng.choice([0, 0.1])
    values[is_odd] = rng.choice(odd, is_odd.sum())
    fill = zero_of(semiring, dtype) if rng.random() < 0.85 else dtype.type(0)
    values[rng.random(shape) >= rng.choice([0, 0.03, 0.2, 0.2, 1])] = fill
    for axis, size in enumerate(shape):
        if rng.random() < 0.3:
            np.moveaxis(values, axis, 0)[rng.random(size) < 0.6] = fill
    if rng.random() < 0.25:
        return values, any_tensor(rng, values)
    order = rng.permutation(len(shape))
    stored = values.transpose(order)
    coords = np.argwhere(stored != fill).T
    chunks = random_chunks(rng, stored.shape)
    tensor = ds.from_coo(
        coords, stored[tuple(coords)], stored.shape, fill_value=fill, chunks=chunks
    )
    return values, tensor.transpose(np.argsort(order))


def random_mask(rng, shape):
    """Dense values and the tensor: plain, a complement, or one that broadcasts."""
    sizes = [size if rng.random() < 0.85 else 1 for size in shape]
    values = np.asarray(rng.random(sizes) < rng.choice([0, 0.05, 0.5]))
    tensor = any_tensor(rng, values.astype(rng.choice(["bool", "float64"])))
    kind = rng.integers(3)
    return [(values, tensor), (~values, tensor == 0), (~values, ~(tensor != 0))][kind]


def check_random_products(semiring, dtype, rounds):
    dtype = np.dtype(dtype)
    rng = np.random.default_rng([SEMIRINGS.index(semiring), dtype.num])
    for _ in range(rounds):
        shapes = random_matmul_shapes(rng)
        (a, left), (b, right) = (random_operand(rng, x, dtype, semiring) for x in shapes)
        expected, mask = reference(a, b, semiring), None
        if expected.ndim and rng.random() < 0.5:
            kept, mask = random_mask(rng, expected.shape)
            expected = np.where(kept, expected, zero_of(semiring, dtype))
        options = {"mask": mask, "semiring": semiring}
        assert_same(ds.matmul(left, right, **options), expected)
        assert_tensor(ds.matmul(left, right, split=rng.choice(SPLITS), **options), expected)


@pytest.mark.parametrize("semiring", SEMIRINGS)
def test_products_equal_the_definition(semiring):
    check_random_products(semiring, "float64", 50)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("semiring", "dtype"),
    [("min_plus", "int8"), ("max_plus", "int32"), ("min_plus", "uint8"), ("min_plus", "bool")],
)
def test_the_extremes_of_integers_stand_for_infinity(semiring, dtype):
    check_random_products(semiring, dtype, 30)


def test_products_on_a_cluster(client):
    check_random_products("min_plus", "float64", 12)


def edges(rng, n, degree, fill=INF, dtype=float):
    coords = rng.integers(0, n, (2, n * degree))
    weights = rng.integers(0, 9, n * degree).astype(dtype)
    return ds.from_coo(coords, weights, (n, n), fill_value=fill, duplicates="min").compute()


def sparse_min_plus(a, b):
    """The least sum over every pair of entries that meet, with no semiring."""
    left, right = a.to_scipy(fill_value=INF).tocoo(), b.to_scipy(fill_value=INF)
    met = right[left.col].tocoo()
    keys = left.row[met.row].astype(np.int64) * b.shape[1] + met.col
    cells, places = np.unique(keys, return_inverse=True)
    least = np.full(len(cells), INF)
    np.minimum.at(least, places, left.data[met.row] + met.data)
    return np.array(np.divmod(cells, b.shape[1])), least


@pytest.mark.parametrize("split", SPLITS)
def test_a_large_product_costs_its_entries(anywhere, split):
    a = edges(np.random.default_rng(0), 100_000, 2)
    cut = a.rechunk((30_000, -1))
    product = ds.matmul(cut, cut, semiring="min_plus", split=split)
    assert split in ("auto", product.explain().steps[-1].split)
    for actual, expected in zip(product.to_coo(fill_value=INF), sparse_min_plus(a, a), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("degree", [12, 60])
def test_long_rows_and_like_rows(degree):
    n = 3_000
    band = scipy.sparse.diags_array(range(degree), offsets=range(degree), shape=(n, n), dtype=float)
    for a in edges(np.random.default_rng(1), n, degree), ds.asarray(band.tocsr(), fill_value=INF):
        actual = ds.matmul(a[:600], a, semiring="min_plus").to_coo(fill_value=INF)
        for part, expected in zip(actual, sparse_min_plus(a[:600], a), strict=True):
            np.testing.assert_array_equal(part, expected)


def test_an_edge_of_cost_zero_is_an_edge():
    costs = scipy.sparse.coo_array(([0.0, 2.0, 5.0], ([0, 1, 0], [1, 2, 2])), shape=(3, 3))
    a, distances = ds.asarray(costs, fill_value=INF), np.array([0, INF, INF])
    for _ in range(2):
        distances = np.minimum(distances, ds.matmul(distances, a, semiring="min_plus").to_numpy())
    assert distances.tolist() == [0, 0, 2]


def test_no_entry_stays_so_in_a_wider_dtype():
    a = ds.from_coo([[0, 1], [1, 2]], np.int8([100, 100]), (3, 3), fill_value=127)
    assert ds.matmul(a, a, semiring="min_plus")[0].to_numpy().tolist() == [127, 127, 127]
    wide = ds.matmul(a, a, semiring="min_plus", dtype=float)
    assert wide[0].to_numpy().tolist() == [INF, INF, 200]


def test_other_cells_that_are_not_the_zero_are_explained_and_refused():
    a = ds.eye(10**6)
    product = ds.matmul(a, a, semiring="min_plus")
    assert "fill_value=inf" in str(product.explain())
    with pytest.raises(ds.TooLargeError, match="fill_value=inf"):
        product.compute()
    b = edges(np.random.default_rng(2), 100, 2)
    assert "fill_value" not in str(ds.matmul(b, b, semiring="min_plus").explain())


@pytest.mark.parametrize("fill", [999, np.nan, -INF, INF])
def test_the_fill_of_a_store_is_explained_unless_it_is_the_zero(tmp_path, fill):
    edges(np.random.default_rng(2), 100, 2, fill).write(path := tmp_path / "a.dsparse")
    plan = ds.matmul(ds.read(path), ds.read(path), semiring="min_plus").explain()
    assert ("fill_value=inf" in str(plan)) == (fill != INF)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32"])
def test_a_mask_of_lines_costs_the_entries_of_a_side_that_is_cast(dtype):
    def product(n, is_left):
        zero, coords = zero_of("min_plus", np.dtype(dtype)), [[0, 1, 2], [1, 2, 0]]
        wide = ds.from_coo(coords, [0.0, 2.0, 3.0], (n, n), fill_value=INF)
        narrow = ds.from_coo(coords, np.array([0, 1, 0], dtype), (n, n), fill_value=zero)
        kept = ~ds.from_coo([[1]], [True], (n,))
        sides, mask = ((narrow, wide), kept[:, None]) if is_left else ((wide, narrow), kept)
        x, y = (side[:4, :4].to_numpy() for side in sides)
        x, y = (np.where(z == 127, INF, z).astype(float) for z in (x, y))
        expected = np.where(mask[:4].to_numpy(), reference(x, y, "min_plus"), INF)
        return ds.matmul(*sides, mask=mask, semiring="min_plus"), expected

    for is_left in True, False:
        assert_tensor(*product(4, is_left))
        if dtype != "bool":  # whose True is the number 1, and so no infinity
            huge, expected = product(10**7, is_left)
            result, peak = peak_of(huge.compute)
            assert_same(result[:4, :4], expected)
            assert peak < 10**6


def test_max_times_can_be_pruned():
    a = np.random.default_rng(3).permutation(36).reshape(6, 6) * 1.0
    product = reference(a, a, "max_times")
    expected = np.where(product >= 800, product, 0)
    assert_same(ds.matmul(a, a, semiring="max_times", threshold=800), expected)
    best = np.where(np.arange(6) == product.argmax(axis=1)[:, None], product, 0)
    assert_same(ds.matmul(a, a, semiring="max_times", top_k=1), best)


@pytest.mark.parametrize(
    ("value", "options", "error", "cause"),
    [
        (1.0, {"semiring": "min_times"}, ValueError, "min_plus"),
        (1.0, {"semiring": "min_plus", "top_k": 1}, ValueError, "not the zero"),
        (1.0, {"semiring": "max_min", "threshold": 1}, ValueError, "not the zero"),
        (1j, {"semiring": "min_plus"}, TypeError, "order"),
    ],
)
def test_refusals(value, options, error, cause):
    with pytest.raises(error, match=cause):
        ds.matmul([[value]], [[value]], **options)


def test_a_mask_from_outside_never_turns_the_zero_into_0():
    a = edges(np.random.default_rng(4), 30, 2)
    dense, mask = a.to_numpy(), np.eye(30, dtype=bool)
    product = ds.matmul(a, a, semiring="min_plus")
    square = reference(dense, dense, "min_plus")
    assert_same(ds.where(mask, product, 0), np.where(mask, square, 0))
    assert_same(product[3:9, [4, 2]], square[3:9, [4, 2]])
    cube = ds.matmul(product, a[:, :1], semiring="min_plus")
    assert_same(cube, reference(square, dense[:, :1], "min_plus"))


@pytest.mark.parametrize("semiring", ["plus_times", "min_plus"])
@pytest.mark.parametrize("blocks", [(1, 1), (4, 1), (1, 4), (3, 4)])
def test_a_sparse_vector_costs_the_rows_that_it_touches(semiring, blocks):
    n, fill = 1_000_000, INF if semiring == "min_plus" else 0
    a = edges(np.random.default_rng(5), n, 2, fill).rechunk(tuple(n // x for x in blocks)).compute()
    rows = [7, n // 2, n - 1]
    frontier = ds.from_coo([rows], [1.0, 2.0, 3.0], (n,), fill_value=fill).compute()
    touched = a[rows].to_numpy()
    if semiring == "min_plus":
        product = (touched + np.array([[1], [2], [3]])).min(axis=0)
    else:
        product = np.array([1, 2, 3]) @ touched
    is_visited = np.arange(n) % 2 == 0
    visited = ds.asarray(is_visited)
    for negate in (lambda x: x), np.logical_not, (lambda x: x == 0):
        for sides in (frontier, a), (a.T, frontier), (frontier[None], a):
            step = ds.matmul(*sides, mask=negate(visited), semiring=semiring).compute
            # The least of three, since a peak includes what a cluster's threads allocate meanwhile.
            result, peak = min((peak_of(step) for _ in range(3)), key=lambda pair: pair[1])
            assert_same(result.ravel(), np.where(negate(is_visited), product, fill))
            assert peak < n / 4
