"""Formulas of several steps give NumPy's values, at the cost of their entries."""

import itertools
import warnings

import dask
import numpy as np
import pytest
import reference
import scipy.sparse as sp
from reference import any_tensor, assert_same, assert_tensor, peak_of, random_dense

import dsparse as ds
from dsparse.rewrites import fusing
from dsparse_blocks.arrays import elementwise, runs
from dsparse_blocks.core.compiling import compile_listeners
from dsparse_blocks.formulas import evaluate, reduction, support

quiet = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def proofs(monkeypatch):
    """Small blocks are treated as large ones are. Lists the proofs that were sought."""
    for module in (evaluate, fusing):
        monkeypatch.setattr(module, "_FEW_CELLS", 0)
    for module in (elementwise, runs):
        monkeypatch.setattr(module, "FEW_VALUES", 1)
    monkeypatch.setattr(runs, "_RUN_VALUES", 7)
    monkeypatch.setattr(evaluate, "_SLAB_CELLS", 40)
    monkeypatch.setattr(reduction, "_SLAB_VALUES", 3)
    monkeypatch.setattr(reduction, "_MIN_GAIN", 0)
    monkeypatch.setattr(support, "_MAX_EXCEPTED", 0.7)
    monkeypatch.setattr(fusing, "_masking_pays", lambda product, needed: True)
    found, prove = [], support.Prover.prove
    monkeypatch.setattr(
        support.Prover, "prove", lambda *x, **y: found.append(prove(*x, **y)) or found[-1]
    )
    return found


class RandomFormula:
    """Each method gives an array and an equal tensor. Adding 0 fixes the sign of zero."""

    def __init__(self, rng):
        self.rng, self.made = rng, []
        self.shape = tuple(map(int, rng.choice([3, 9, 14], rng.choice([2, 2, 2, 3, 4]))))
        self.dtype = np.dtype(rng.choice(["f8", "f8", "f4", "i8", "i1"]))

    def _array(self, shape, density):
        rng = self.rng
        dense = random_dense(rng, shape, self.dtype, density)
        if density == 1 and rng.random() < 0.7:  # one sign, so that proofs are found
            dense = (rng.integers(1, 4, shape) * rng.choice([1, 1, -1])).astype(self.dtype)
        if len(shape) > 1 and density < 1 and rng.random() < 0.25:  # a few rows, nearly full
            dense = random_dense(rng, shape, self.dtype, 0.7)
            dense[..., 1:, :] = 0
        for _ in range(rng.choice([0, 0, 1, 2])):
            odd = [0, -2, np.nan, np.inf, -np.inf] if self.dtype.kind == "f" else [0, -2]
            dense.flat[rng.integers(dense.size)] = rng.choice(odd)
        return dense, any_tensor(rng, dense)

    def sparse(self):
        return self._array(self.shape, self.rng.choice([0.02, 0.1, 0.1, 0.8]))

    def broadcast(self):
        rng, axes = self.rng, range(len(self.shape))
        long = rng.choice(axes, rng.choice([1, 1, 1, len(self.shape) - 1]), replace=False)
        shape = [self.shape[x] if x in long else 1 for x in axes]
        return self._array(tuple(shape[min(long) :]), rng.choice([1, 1, 1, 0.15]))

    def product(self):
        rng, (*batch, rows, columns) = self.rng, self.shape
        is_transposed, density = rng.random() < 0.25, rng.choice([1, 1, 0.2])
        rows, columns = (columns, rows) if is_transposed else (rows, columns)
        a = self._array((*batch[rng.integers(len(batch) + 1) :], rows, 3), density)
        b = self._array((*batch[rng.choice([0, 9]) :], 3, columns), density)
        pair = reference.matmul(a[0], b[0]), a[1] @ b[1]
        return tuple(x.mT for x in pair) if is_transposed else pair

    def value(self, depth):
        rng = self.rng
        if self.made and rng.random() < 0.15:
            return self.made[rng.integers(len(self.made))]
        if not depth:
            pair = rng.choice([self.sparse, self.broadcast, self.product], p=[0.3, 0.55, 0.15])()
        else:
            function = STEPS[rng.integers(len(STEPS))]
            count = function.__code__.co_argcount - 1
            pairs = [self.value(rng.integers(depth)) for _ in range(count)]
            pairs[0] = self.sparse() if count > 1 and rng.random() < 0.4 else pairs[0]
            pair = tuple(function(xp, *(x[xp is ds] for x in pairs)) for xp in (np, ds))
        self.made.append(pair)
        return pair


def masked_divide(xp, a, b, c):
    if xp is ds:
        return ds.divide(a, b + 0, where=c != 0)
    return np.where(c != 0, a / (b + 0), 0)


# All are exact or correctly rounded, so no difference in rounding can flip a later step.
STEPS = [
    *[lambda xp, a, b: a * b] * 4,
    *[lambda xp, a, b: a / (b + 0)] * 2,
    lambda xp, a, b: a + b,
    lambda xp, a, b: (a + 0) - (b + 0),
    lambda xp, a, b: (a != 0) * b,
    lambda xp, a, b: xp.maximum(a, b),
    lambda xp, a, b: (a > b) + 0,
    lambda xp, a, b: (a == b) + 0,
    lambda xp, a, b: xp.where(a != 0, a - b, 0),
    lambda xp, a, b: xp.where(a == 0, -1, b),
    lambda xp, a, b, c: xp.where(a > 0, b, c),
    lambda xp, a, b, c: a / (b + c - a + 0),
    lambda xp, a, b, c: (a + b) / (c + 0),
    lambda xp, a, b, c: xp.where(a * b > 0, c, a),
    masked_divide,
    lambda xp, a: xp.sqrt(a * np.float32(1)),
    lambda xp, a: abs(a) + 1,
    lambda xp, a: a * a,
    lambda xp, a: (a + 0) ** 2,
    lambda xp, a: xp.nan_to_num(a, posinf=5, neginf=-5),
    lambda xp, a: a.mT.mT if a.ndim > 1 else a,
]


def check_random_formula(seed):
    rng = np.random.default_rng(seed)
    expected, tensor = RandomFormula(rng).value(rng.integers(1, 5))
    assert_tensor(tensor, expected)
    axes = tuple(map(int, rng.permutation(expected.ndim)[: rng.integers(1, 3)]))
    assert_same(tensor.max(axes), expected.max(axes))
    assert_same(tensor.argmin(axes[0]), expected.argmin(axes[0]))
    assert_same(ds.count_nonzero(tensor, axes), np.asarray(np.count_nonzero(expected, axes)))


@quiet
@pytest.mark.slow
@pytest.mark.parametrize("first", range(4))
def test_random_formulas(first, proofs):
    for seed in range(first * 1000, first * 1000 + 100):
        check_random_formula(seed)
    assert any(proof and proof.excepted is not None and proof.excepted.any() for proof in proofs)
    assert not all(proofs)


SIDE = 400_000


class Large:
    """A matrix whose dense form would take over a terabyte, with its coordinates."""

    def __init__(self, side=SIDE):
        rng = np.random.default_rng(0)
        cells = rng.integers(0, side, (2, 30_000))
        self.matrix = sp.coo_array((rng.random(30_000) + 0.1, cells), (side, side)).tocsr()
        self.a, (self.i, self.j) = self.matrix.data, self.matrix.tocoo().coords
        self.r, self.c = rng.random((side, 1)) + 2, rng.random(side) + 2
        self.w, self.h = rng.random((side, 3)) + 0.1, rng.random((3, side)) + 0.1

    def check(self, tensor, values):
        expected = sp.csr_array((values, (self.i, self.j)), self.matrix.shape)
        assert abs(tensor.to_scipy() - expected).max() < 1e-12


@pytest.fixture(scope="module")
def large():
    return Large()


FORMULAS = {
    "balancing": lambda xp, a, r, c, p: a * (r * c),
    "normalising": lambda xp, a, r, c, p: a / xp.sqrt(r * c),
    "Jaccard": lambda xp, a, r, c, p: a / (r + c - a),
    "sampled product": lambda xp, a, r, c, p: (a != 0) * p,
    "ratio": lambda xp, a, r, c, p: a / p,
    "residual": lambda xp, a, r, c, p: xp.where(a != 0, a - p, 0),
    "logistic": lambda xp, a, r, c, p: a * xp.log(1 / (1 + xp.exp(-(p + r + c)))),
    "shared": lambda xp, a, r, c, p: (lambda e: (a * e) + (a / e) * xp.cos(e))(r * c),
    "offset": lambda xp, a, r, c, p: xp.exp(a * (r - c)) - 1,
    "background by column": lambda xp, a, r, c, p: (a * (r * c) + c) - c,
    "powers": lambda xp, a, r, c, p: a / (r * c) ** 0.5 + a * 2 ** (r - c) * (p + 1) ** -2,
    "squared error": lambda xp, a, r, c, p: (a != 0) * (a - p) ** 2,
    "remainders": lambda xp, a, r, c, p: a % (r * c) + (40 * a) // (r * c),
    "angles": lambda xp, a, r, c, p: a * (xp.arctan2(r, c) + xp.tan(r - c)),
    "phase": lambda xp, a, r, c, p: a * xp.exp(1j * (r - c)),
    "complex": lambda xp, a, r, c, p: abs(a * (1j * r * c)),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_costs_its_entries(name, large, anywhere):
    formula, (i, j) = FORMULAS[name], (large.i, large.j)
    a = ds.asarray(large.matrix, chunks=(SIDE // 2, SIDE // 2) if anywhere else "auto")
    tensor = formula(ds, a, ds.asarray(large.r), large.c, ds.asarray(large.w) @ large.h)
    products = (large.w[i] * large.h.T[j]).sum(1)
    large.check(tensor, formula(np, large.a, large.r[i, 0], large.c[j], products))


@pytest.mark.parametrize("step", [np.subtract, np.greater, np.copysign])
def test_a_step_after_a_sum_of_two_patterns_keeps_its_order_of_operands(step):
    rng = np.random.default_rng(0)
    a, b, c = (random_dense(rng, (60, 40), "f8", 0.05) for _ in range(3))
    x, y, z = (ds.asarray(dense, chunks=30) for dense in (a, b, c))
    assert_same(step(x + y, z).compute(scheduler="sync"), step(a + b, c))
    assert_same(step(z, x + y).compute(scheduler="sync"), step(c, a + b))


@pytest.mark.parametrize("step", [np.add, np.maximum])
def test_operands_with_the_same_dense_rows_keep_their_own_entries(step):
    arrays = [*np.zeros((2, 200, 200)), np.eye(200)]
    arrays[0][5, :120], arrays[1][5, 80:], arrays[2][:, 7] = 1, 2, 1
    for a, b, c in itertools.permutations(arrays):
        x, y, z = (ds.asarray(dense, chunks=(100, 200)) for dense in (a, b, c))
        assert_same(step(step(x, y), z).compute(scheduler="sync"), step(step(a, b), c))
        assert_same(ds.clip(x, y, z + 5), np.clip(a, b, c + 5))


@quiet
def test_factors_with_zeros_that_leave_their_product_positive(large):
    w, a = large.w.copy(), ds.asarray(large.matrix)
    w[::2, 0] = w[1::2, 1] = 0
    values = large.a / (w[large.i] * large.h.T[large.j]).sum(1)
    large.check(a / (ds.asarray(w) @ large.h), values)
    large.check((a.T / (ds.asarray(large.h.T) @ w.T)).T, values)
    w[large.i[0]] = 0
    result = (a / (ds.asarray(w) @ large.h)).compute()
    assert ds.isnan(result).sum().compute() == SIDE - (large.i == large.i[0]).sum()


def test_any_depth_of_steps(large):
    outer, expected = ds.asarray(large.r) * large.c, large.r[large.i, 0] * large.c[large.j]
    for _ in range(300):
        outer, expected = ds.sqrt(outer + 1), np.sqrt(expected + 1)
    large.check((ds.asarray(large.matrix).T / outer.T).T, large.a / expected)


@pytest.mark.parametrize("side", [SIDE, 2**40])
def test_lazy_vectors_with_zeros_under_a_mask(side, large, anywhere):
    step = side // SIDE
    a = ds.from_coo(np.array([large.i, large.j], np.int64) * step, large.a, (side, side))
    r, c = a.sum(1, keepdims=True), a.sum(0, keepdims=True)
    expected = large.a / (large.matrix.sum(1)[large.i] * large.matrix.sum(0)[large.j])
    masks = [a != 0] if side > SIDE else [a != 0, r * c != 0, (r > 0) & (c > 0)]
    for mask in masks:
        coords, values = ds.divide(a, r * c, where=mask).to_coo()
        assert_same(np.asarray(coords, np.int64), np.array([large.i, large.j], np.int64) * step)
        np.testing.assert_allclose(values, expected)


@quiet
def test_a_few_odd_values_cost_their_rows_and_columns(large):
    r, c, w = large.r.copy(), large.c.copy(), large.w.copy()
    r[7], c[large.j[0]], w[7, 1] = np.nan, 0, np.inf
    a = ds.asarray(large.matrix)
    result = (a / ds.sqrt(ds.asarray(r) * c)).compute()
    assert (
        result.nnz == large.matrix.nnz + 2 * SIDE - 1 - ((large.i == 7) | (c[large.j] == 0)).sum()
    )
    for row in (7, large.i[0], large.i[-1]):
        assert_same(result[row], large.matrix[[row]].toarray()[0] / np.sqrt(r[row] * c))
    sampled = ((a != 0) * (ds.asarray(w) @ large.h)).compute()
    assert ds.isnan(sampled).sum().compute() == SIDE - (large.i == 7).sum()


def test_whole_rows_of_several_kinds_beside_the_entries(proofs):
    rng = np.random.default_rng(0)
    dense, c, r = random_dense(rng, (40, 30), "f8", 0.05), np.arange(30.0) - 9, np.zeros((40, 1))
    r[[3, 8, 20], 0] = 1, -2, 2
    tensor = ds.where((ds.asarray(dense) != 0) * c > 0, c, r)
    assert_same(tensor, np.where((dense != 0) * c > 0, c, r))
    assert proofs[0].excepted.any()


def test_more_axes(large):
    k = large.i % 5
    t = ds.from_coo([k, large.i, large.j], large.a, (5, SIDE, SIDE))
    scale, r = np.arange(1.0, 6)[:, None, None], ds.asarray(large.r)
    products = (large.w[large.i] * large.h.T[large.j]).sum(1)
    large.check(
        (t / (r * large.c * scale)).sum(0),
        large.a / (r.to_numpy()[large.i, 0] * large.c[large.j] * (k + 1)),
    )
    large.check((t * (ds.asarray(large.w) @ large.h)).sum(0), large.a * products)
    batched = ds.asarray(large.w * scale) @ large.h
    large.check((t / batched).sum(0), large.a / products / (k + 1))


def test_a_sparse_product_is_masked_too():
    star = sp.coo_array((np.ones(SIDE), (np.arange(SIDE), np.zeros(SIDE, int))), (SIDE, SIDE))
    a = ds.asarray((star + star.T + sp.eye_array(SIDE, k=1)).tocsr())
    tensor = ds.eye(SIDE, k=5) * (a @ a)
    assert "multiply only where a formula needs the product" in tensor.explain().rewrites
    assert_same(tensor.diagonal(5)[1:], np.ones(SIDE - 6))


@pytest.mark.parametrize("order", ["csr", "csc"])
def test_hubs_under_a_mask_are_searched(order):
    rng = np.random.default_rng(0)
    dense = random_dense(rng, (600, 600), "f8", 0.004)
    dense[[5, 599]], dense[:, [0, 77]] = (
        random_dense(rng, x, "f8", 0.8) for x in [(2, 600), (600, 2)]
    )
    mask = rng.random(dense.shape) < 0.002
    mask[::3, [0, 77]] = True
    a, b = ds.asarray(sp.csr_array(dense)), ds.asarray(sp.csr_array(dense).asformat(order))
    assert_same(ds.matmul(a, b, mask=sp.csr_array(mask)), dense @ dense * mask)


def test_without_a_proof_memory_stays_small_and_the_work_has_a_limit(large):
    rng = np.random.default_rng(0)
    matrix = sp.random_array((5000, 5000), density=1e-3, rng=rng, format="csr")
    r, c = rng.random((5000, 1)), rng.random(5000)
    result, peak = peak_of(lambda: (ds.asarray(matrix) / (ds.asarray(r) - c)).to_scipy())
    i, j = matrix.tocoo().coords
    assert_same(result.data, matrix.data / (r[i, 0] - c[j]))
    assert peak < 5000**2 * 8 / 2
    with pytest.raises(ds.TooLargeError, match=r"would visit all .* where="):
        (ds.asarray(large.matrix) / (ds.asarray(large.r) - large.c)).compute()
    with pytest.raises(ds.TooLargeError):
        (ds.asarray(large.matrix) + ds.asarray(large.r) * large.c).compute()


@pytest.mark.slow
@pytest.mark.parametrize("is_dense", [False, True])
@pytest.mark.parametrize("options", [{}, {"scheduler": "sync"}])
def test_a_chain_has_no_temporary_as_large_as_the_block(is_dense, options):
    rng = np.random.default_rng(0)
    dense = rng.random((4000, 750 if is_dense else 3000))
    dense *= is_dense or dense < 0.25
    a, s, t = ds.asarray(dense, chunks=-1), rng.random((4000, 1)), rng.random(dense.shape[1])
    expected, nbytes = np.log1p(dense * s) * t, np.count_nonzero(dense) * 8
    result, peak = peak_of(lambda: (ds.log1p(a * s) * t).compute(**options))
    np.testing.assert_allclose(result.to_numpy(), expected)
    assert peak < 1.4 * nbytes
    for name, axis in (("sum", 0), ("sum", 1), ("max", 0), ("mean", None), ("std", 1)):
        reduce = getattr(ds, name)
        result, peak = peak_of(
            lambda reduce=reduce, axis=axis: reduce(ds.log1p(a * s) * t, axis).compute(**options)
        )
        np.testing.assert_allclose(np.asarray(result), getattr(np, name)(expected, axis))
        assert peak < 0.5 * nbytes


@quiet
@pytest.mark.parametrize("odd", [2, 0, np.inf, np.nan, 2.0**-20])
def test_a_sum_whose_terms_share_a_factor(odd, proofs):
    rng = np.random.default_rng(0)
    for shape, axes in [((30, 8), (0,)), ((8, 30), (1,)), ((9, 4, 9), (0, 2)), ((30, 3, 4), (0,))]:
        dense = random_dense(rng, shape, "f8", 0.3, non_finite=odd == 2)
        dense *= 2.0**1021 if 0 < odd < 1 else 1  # only the scaled terms have a finite sum
        factor = np.full([1 if x in axes else n for x, n in enumerate(shape)], odd, float)
        factor.flat[1::2] *= -0.5
        for shift in (0, 1):
            tensor = factor * abs(any_tensor(rng, dense) + shift)
            expected = (factor * abs(dense + shift)).sum(axes)
            np.testing.assert_allclose(tensor.sum(axes).compute(scheduler="sync"), expected, 1e-14)


def test_a_new_formula_compiles_nothing(large, monkeypatch):
    a, r = ds.asarray(large.matrix), ds.asarray(large.r)
    (a * (r * large.c)).sum(0).compute()
    compiled = []
    compile_listeners.append(listener := lambda: compiled.append(1))
    try:
        (ds.tanh(a / ds.hypot(r, large.c)) ** 3).sum(0).compute()
    finally:
        compile_listeners.remove(listener)
    assert not compiled


def test_a_kept_plan_follows_new_constants_and_new_odd_values():
    large = Large(20_000)
    a, (i, j) = ds.asarray(large.matrix), (large.i, large.j)
    for step in range(1, 5):
        r = ds.asarray(large.r * step)
        large.check(a / (r * large.c + step), large.a / (large.r[i, 0] * step * large.c[j] + step))
    large.r[3] = np.nan
    result = (a / (ds.asarray(large.r) * large.c + 5)).compute()
    assert ds.isnan(result).sum().compute() == 20_000


def test_a_mask_of_sites_limits_a_chain():
    rng = np.random.default_rng(0)
    coords = np.array([[0] * 300, *rng.integers(0, 10**6, (2, 300))])
    features, mean = rng.random((300, 8)), rng.random(8) - 0.5
    y = ds.from_sites(coords, features, (1, 10**6, 10**6, 8)) + 0.25
    sites = ds.from_sites(coords[:, :200], np.ones((200, 1), bool), (1, 10**6, 10**6, 1))
    result = ds.relu(ds.batch_norm(y, mean, np.ones(8), eps=0, layout="NHWC")) * sites
    expected = np.maximum(features + 0.25 - mean, 0) * (np.arange(300) < 200)[:, None]
    assert result.compute().nnz == np.count_nonzero(expected)
    np.testing.assert_allclose(result.compute()[tuple(coords)].to_numpy(), expected)


@quiet
@pytest.mark.parametrize("odd", [0, np.nan])
def test_any_function_of_a_short_vector_is_known_exactly(odd, proofs):
    rng = np.random.default_rng(0)
    dense, line = random_dense(rng, (30, 30, 20), "f8", 0.01), np.arange(20.0)
    line[[4, 9]], sites = odd, rng.random((30, 30, 1)) < 0.02
    tensor = np.floor_divide(ds.asarray(dense) + line, line + 1) * ds.asarray(sites)
    assert_same(tensor, np.floor_divide(dense + line, line + 1) * sites)
    assert proofs[0]


@quiet
@pytest.mark.parametrize("dtype", ["?", "i1", "f4", "f8", "c8", "c16"])
def test_where_on_many_values(dtype):
    rng = np.random.default_rng(0)
    x, y = (random_dense(rng, (150, 60), dtype, 1, non_finite=True) for _ in range(2))
    condition = rng.integers(0, 3, x.shape)
    for sides in [(x, y), (x, 0), (0, y), (x, np.nan), (2, 0.5), (x[0], y[:, :1]), (x, -0.0)]:
        assert_same(ds.where(condition, *sides), np.where(condition, *sides))
    assert_same(ds.add(x, y, where=condition > 1), np.where(condition > 1, x + y, x.dtype.type(0)))


def test_what_several_results_share_is_made_once():
    a = ds.asarray(np.arange(12.0).reshape(3, 4), chunks=2)
    shared, ran = ds.log1p(a * 2), []
    with dask.callbacks.Callback(pretask=lambda key, *_: ran.append(key[0].split("-")[0])):
        ds.compute(shared, shared.sum())
    assert ran.count("log1p") == 4


@pytest.mark.parametrize("form", ["product", "outer", "entropy", "quotient"])
def test_turning_dense_warns_once(form, anywhere):
    rng = np.random.default_rng(0)
    dense = (rng.random((300, 300)) < 0.01) * (np.arange(300) % 2)[:, None] * 1.0
    a = ds.asarray(dense, chunks=50)
    degree = a.sum(1, keepdims=True)
    tensor, cause = {
        "product": (a * (1 / degree), "0 x inf"),
        "outer": (2 * (a * (degree**-0.5 * np.full(300, 2))), "0 x inf"),
        "entropy": (a * ds.log(a), "0 x inf"),
        "quotient": (ds.sqrt(a / degree), "0/0"),
    }[form]
    with pytest.warns(RuntimeWarning, match=f"{cause}.*normalize.*where=") as caught:
        result = tensor.to_numpy()
        if anywhere:
            anywhere.get_events("warn")  # the reply arrives after the forwarded warnings
    assert len(caught) <= (2 if anywhere else 1)  # one from each worker
    assert_same(np.isnan(result).all(1), ~dense.any(1))


def test_nan_that_leaves_a_result_sparse_does_not_warn(large):
    a, c = ds.asarray(large.matrix), large.c.copy()
    c[0] = np.nan
    with warnings.catch_warnings(action="error"):
        (a * c).compute()
        ds.multiply(a, 1 / a.sum(1, keepdims=True), where=a != 0).compute()
        with np.errstate(invalid="ignore"):
            silenced = a * (1 / a.sum(1, keepdims=True))
        silenced.compute()


def test_explain_lists_each_step_and_marks_one_that_turns_dense(large):
    a, r = ds.asarray(large.matrix), ds.asarray(large.r)
    plan = (a / (ds.asarray(large.w) @ large.h + 1)).sum(0).explain()
    assert [step.op for step in plan.steps][-4:] == ["matmul", "add", "divide", "sum"]
    assert plan.peak_bytes < 10**8 and not any(step.stores_fill for step in plan.steps)
    assert (a + r + large.c).explain().steps[-1].stores_fill
    assert not (a + r).explain().steps[-1].stores_fill
    degree = a.sum(1, keepdims=True).persist()
    assert (a * (1 / degree) * (1 / degree.T)).explain().steps[-1].stores_fill
    assert (a / ds.sqrt(degree * degree.T)).explain().steps[-1].stores_fill
    assert not (a / ds.sqrt(r * r.T)).explain().steps[-1].stores_fill
    assert not ds.divide(a, degree * degree.T, where=a != 0).explain().steps[-1].stores_fill
