"""Element-wise operations, and the protocols through which NumPy and Python reach them."""

import operator
import pickle
import warnings

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special
from reference import DTYPES, FORMATS, any_block, assert_same, assert_tensor, random_dense

import dsparse as ds
from dsparse.api.arrays import ufuncs
from dsparse.nodes.arrays.elementwise import apply_chain
from dsparse_blocks.formulas.chain import one_step
from dsparse_blocks.formulas.formula import formula_of

DENSE = np.array([[0, 1.5, 0, 0, 0], [0, 0, 0, 0, 0], [-2, 0, 0, 3, 0]])


def test_every_ufunc_of_numpy_is_there():
    in_numpy = {
        name
        for name, member in vars(np).items()
        if isinstance(member, np.ufunc) and not member.signature
    }
    assert in_numpy - {"isnat"} <= set(ufuncs.NAMES) <= set(ds.__all__)


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f4", "c16"])
def test_ufuncs_give_numpys_values_and_dtypes(dtype):
    rng = np.random.default_rng(0)
    arrays = [
        np.abs(random_dense(rng, (6, 7), dtype, 0.2, non_finite=True)).astype(dtype) for _ in "ab"
    ]
    tensors = [ds.asarray(array) for array in arrays]
    for ufunc in {getattr(np, name) for name in ufuncs.NAMES}:
        dense_inputs, tensor_inputs = arrays[: ufunc.nin], tensors[: ufunc.nin]
        with np.errstate(all="ignore"):
            try:
                expected = ufunc(*dense_inputs)
            except TypeError:
                with pytest.raises(TypeError):
                    ufunc(*tensor_inputs)
                continue
            if np.float16 in [output.dtype for output in expected if ufunc.nout > 1] + [
                np.asarray(expected).dtype
            ]:
                expected = ufunc(dense_inputs[0].astype("f4"), *dense_inputs[1:])
            for result in (ufunc(*tensor_inputs), getattr(ds, ufunc.__name__)(*tensor_inputs)):
                for actual, wanted in (
                    zip(result, expected, strict=True) if ufunc.nout > 1 else [(result, expected)]
                ):
                    assert_same(actual, wanted)


@pytest.mark.parametrize("first", FORMATS)
def test_every_pair_of_formats_and_orders(first):
    rng = np.random.default_rng(FORMATS.index(first))
    for second in FORMATS * 8:
        shape = tuple(map(int, rng.integers(2, 7, rng.integers(1, 4))))
        other = tuple(size if rng.random() < 0.7 else 1 for size in shape)
        a, b = (random_dense(rng, sizes, non_finite=rng.random() < 0.5) for sizes in (shape, other))
        for ufunc in (np.add, np.multiply, np.maximum, np.equal):
            formula = one_step(formula_of(ufunc, [None, None], [a.dtype] * 2))
            blocks = [any_block(rng, a, first), any_block(rng, b, second)]
            with np.errstate(all="ignore"):
                assert_same(apply_chain(blocks, formula, shape), ufunc(a, b))


@pytest.mark.parametrize(
    "name",
    "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor lt le gt ge eq ne".split(),
)
def test_operators_and_their_reflections(name):
    function, dense = getattr(operator, name), np.abs(DENSE).astype("i1")
    tensor, row = ds.asarray(dense, chunks=2), np.arange(1, 6, dtype="i2")
    with np.errstate(all="ignore"):
        for other in (2, np.int32(2), row, row.tolist(), da.from_array(row)):
            plain = other if np.isscalar(other) else np.asarray(other)
            assert_tensor(function(tensor, other), function(dense, plain))
            assert_tensor(function(other, tensor), function(plain, dense))


@pytest.mark.parametrize("name", "add sub mul truediv lt eq".split())
def test_scipy_on_the_left_defers(name):
    function, left = getattr(operator, name), DENSE[::-1] * 2
    with np.errstate(all="ignore"):
        assert_tensor(function(sp.csr_array(left), ds.asarray(DENSE)), function(left, DENSE))


def test_other_functions():
    tensor = ds.asarray(DENSE * (1 + 2j))
    assert_same(tensor.conj().imag, -2 * DENSE)
    assert_same(-tensor.real.round(), -DENSE.round())
    assert_same(~(+tensor == 0), DENSE != 0)
    assert_same(divmod(7, tensor.real + 4)[1], 7 % (DENSE + 4))
    assert_same(np.clip(tensor.real, max=1), DENSE.clip(max=1))
    assert_same(scipy.special.expit(tensor.real), scipy.special.expit(DENSE))
    assert_same(np.multiply.outer(tensor.real, [1, 2]), np.multiply.outer(DENSE, [1, 2]))
    assert_same(np.add.reduce(tensor.real), DENSE.sum(axis=0))
    assert_same(np.concatenate([tensor.real, DENSE]), np.concatenate([DENSE, DENSE]))
    assert_same(ds.add(1, 2, dtype="f4"), np.array(3, "f4"))
    assert (np.shape(tensor), np.size(tensor), np.result_type(tensor, "f4")) == ((3, 5), 15, "c16")
    with pytest.warns(np.exceptions.ComplexWarning):
        assert_same(tensor.astype(float), DENSE)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_python_scalars_adapt_to_the_dtype(dtype):
    dense = np.abs(DENSE).astype(dtype)
    for scalar in (True, 3, 0.5, 1j):
        assert_same(ds.asarray(dense) * scalar, dense * scalar)


def test_zero_times_nan_is_nan():
    tensor = ds.asarray(DENSE, chunks=1)
    for other in (np.inf, np.array([np.nan, 1, np.inf, 0, 2]), np.where(DENSE[::-1], np.inf, 0)):
        with np.errstate(all="ignore"):
            assert_tensor(tensor * other, DENSE * other)


def test_zero_by_zero_warns_and_names_the_remedies(anywhere):
    tensor = ds.asarray(DENSE)
    sums = tensor.sum(1, keepdims=True)
    with pytest.warns(RuntimeWarning, match=r"0/0.*normalize.*where=.*map_entries"):
        actual = (tensor / sums).to_numpy()
        if anywhere:
            anywhere.get_events("warn")  # the reply arrives after the forwarded warning
    assert np.isnan(actual[1]).all() and not np.isnan(actual[::2]).any()


def test_only_a_real_zero_by_zero_warns():
    tensor = ds.asarray(DENSE)
    sums = tensor.sum(1, keepdims=True)
    expected = np.array([[0, 1, 0, 0, 0], [0] * 5, [-2, 0, 0, 3, 0]], float)
    with warnings.catch_warnings(action="error"):
        assert_tensor(ds.divide(tensor, sums, where=sums != 0), expected)
        assert_tensor(np.divide(tensor, sums, where=tensor != 0), expected)
        assert np.isnan((tensor / np.nan).to_numpy()).all()
        assert (tensor / ds.where(tensor == 0, 1, 0)).max().compute() == np.inf
        with np.errstate(invalid="ignore"):
            (tensor / sums).compute()


@pytest.mark.parametrize("ord", [1, 2, 3, np.inf])
@pytest.mark.parametrize("dtype", ["i4", "f4", "c16"])
def test_normalize_leaves_empty_rows_zero(ord, dtype):
    dense = DENSE.astype(dtype)
    for axis in (0, -1):
        norms = np.linalg.norm(dense, ord, axis, keepdims=True)
        actual = ds.normalize(ds.asarray(dense, chunks=2), axis, ord).to_numpy()
        expected = dense / np.where(norms, norms, 1)
        np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)


def test_pagerank_with_dangling_nodes(data):
    edges = np.loadtxt(data / "tables/wiki-Vote.txt.gz", int).T
    graph, ids = ds.compact(ds.from_coo(edges, 1.0, (10**6, 10**6)), axis=(0, 1))
    assert graph.shape == (7115, 7115) and np.array_equal(ids, np.unique(edges))
    links = sp.csr_array((np.ones(edges.shape[1]), tuple(np.searchsorted(ids, edges))), graph.shape)
    steps = ds.normalize(graph, axis=1, ord=1).persist()
    scipy_steps = sp.diags_array(1 / np.maximum(links.sum(axis=1), 1)) @ links
    ranks = []
    for matrix in (steps, scipy_steps):
        rank = np.full(7115, 1 / 7115)
        for _ in range(20):
            rank = 0.85 * (rank @ matrix)
            rank = rank + (1 - rank.sum()) / 7115
        ranks.append(np.asarray(rank))
    np.testing.assert_allclose(*ranks, rtol=1e-10)


def test_map_entries_sees_the_non_zeros_at_their_coordinates(anywhere):
    def shifted(values, i, j):
        values += 10 * i + j
        return values / 2

    rows, columns = np.indices(DENSE.shape)
    for dense, tensor in (
        (DENSE, ds.asarray(DENSE.T, chunks=2).T),
        (DENSE + 2, ds.asarray(DENSE) + 2),
    ):
        expected = np.where(dense, (dense + 10 * rows + columns) / 2, 0)
        assert_tensor(tensor.map_entries(shifted), expected)
        assert_same(ds.map_entries(tensor, shifted, dtype="i2"), expected.astype("i2"))
        assert_same(tensor, dense)
    twins = [tensor.map_entries(lambda v, *_, k=k: v * k) for k in (1, 2)]
    assert_same(twins[1] - twins[0], dense)


def test_map_blocks_and_from_delayed(anywhere):
    tensor = ds.asarray(DENSE, chunks=2)
    assert_tensor(tensor.map_blocks(lambda chunk: chunk.power(2)), DENSE**2)
    assert_tensor(tensor.map_blocks(lambda chunk: chunk < 1, chunk_type="numpy"), DENSE < 1)
    makers = (sp.csc_array, np.array, ds.asarray)
    pieces = [ds.from_delayed(dask.delayed(make)(DENSE), (3, 5), "f4") for make in makers]
    assert_tensor(ds.stack(pieces), np.stack([DENSE] * 3).astype("f4"))
    with pytest.raises(ValueError, match=r"\(3, 5\).*\(5, 3\)"):
        ds.from_delayed(dask.delayed(np.array)(DENSE), (5, 3), float).compute()


def test_python_conversions():
    tensor = ds.asarray(DENSE)
    assert (float(tensor.sum()), int(tensor[2, 3]), complex(tensor.min())) == (2.5, 3, -2)
    assert (
        tensor.any() and not tensor.all() and len(tensor) == 3 and 1.5 in tensor and 7 not in tensor
    )
    assert [row.sum().item() for row in tensor] == [1.5, 0, 1]
    assert (tensor == "text") is False
    for wrong, error in (
        (bool, ValueError),
        (float, TypeError),
        (lambda t: len(t.sum()), TypeError),
    ):
        with pytest.raises(error):
            wrong(tensor)


@pytest.mark.slow
def test_expressions_pickle_and_may_be_of_any_length():
    tensor = ds.asarray(DENSE, chunks=(2, -1))
    for _ in range(1500):
        tensor = tensor + 1
    tensor = np.exp(tensor[::-1].reshape(5, 3) - 1500).std(axis=0)
    for _ in ("before it is planned", "after"):
        actual = pickle.loads(pickle.dumps(tensor)).to_numpy()
        np.testing.assert_allclose(actual, np.exp(DENSE[::-1].reshape(5, 3)).std(axis=0))
        assert tensor.explain().tasks < 9


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t + np.ones(4), ValueError, r"\(3, 5\) and \(4,\)"),
        (lambda t: t & t, TypeError, "bitwise_and"),
        (lambda t: t + "1", TypeError, "unsupported operand"),
        (lambda t: t.astype("i1") + 300, OverflowError, "300"),
        (lambda t: t.astype(int) ** -1, ValueError, "negative"),
        (lambda t: t.astype("U3"), TypeError, "not supported"),
        (lambda t: np.exp(t, out=t), TypeError, "out="),
        (lambda t: ds.divide(t, t, where=t), TypeError, "boolean"),
        (lambda t: sp.csr_matrix(DENSE) * t, TypeError, "ambiguous"),
        (lambda t: np.cov(t), TypeError, r"numpy\.cov.*to_numpy"),
        (lambda t: np.linalg.svd(t), TypeError, "not supported"),
        (lambda t: np.maximum.accumulate(t), TypeError, "accumulate"),
        (lambda t: operator.setitem(t, 0, 1), TypeError, "assignment"),
        (lambda t: t.map_entries(lambda values: values), ValueError, "dtype="),
        (lambda t: t.map_entries(lambda v, *_: v[1:], float).compute(), ValueError, "each of 3"),
    ],
)
def test_what_is_wrong_or_unsupported_raises(call, error, message):
    with pytest.raises(error, match=message):
        call(ds.asarray(DENSE))


def test_normalize_of_values_whose_squares_do_not_fit():
    dense = np.zeros((4, 9))
    dense[:3, ::8] = np.outer([1e-200, 1, 1e200], [3, 4])
    for chunks in (-1, (1, 3)):
        actual = ds.normalize(ds.asarray(dense, chunks=chunks), 1).to_numpy()
        np.testing.assert_allclose(actual[:, ::8], [[0.6, 0.8]] * 3 + [[0, 0]])


def test_a_single_value_serves_as_a_number():
    tensor = ds.asarray(DENSE)
    count = (tensor > 0).sum()
    assert (f"{tensor.sum():.2f}", round(tensor.max()), [*range(count)]) == ("2.50", 3, [0, 1])
    assert_same(tensor.copy()[:count], DENSE[:2])
    assert np.array_equal(np.where(tensor), np.where(DENSE))


def test_a_persisted_tensor_pickles(client):
    persisted = (ds.asarray(DENSE, chunks=2) + 1).persist()
    assert_same(pickle.loads(pickle.dumps(persisted)) * 2, DENSE * 2 + 2)
