"""Products of tensors against dense NumPy, over sources, chunks, splits and dtypes."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import reference
import scipy.sparse as sp
from reference import DTYPES, any_tensor, assert_same, assert_tensor, random_dense

import dsparse as ds

SPLITS = ["auto", "rows", "columns", "inner", "grid", "fetch"]


def check_random_product(rng, dtype, split, sizes):
    non_finite = rng.random() < 0.3
    shapes = reference.random_matmul_shapes(rng, sizes)
    a, b = (random_dense(rng, shape, dtype, non_finite=non_finite) for shape in shapes)
    product = ds.matmul(any_tensor(rng, a), any_tensor(rng, b), split=split)
    assert_tensor(product, reference.matmul(a, b))
    return product


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_random_products(dtype, split):
    rng = np.random.default_rng([dtype.num, SPLITS.index(split)])
    for _ in range(12):
        product = check_random_product(rng, dtype, split, (1, 2, 3, min(64 // dtype.itemsize, 11)))
        allowed = {"auto": SPLITS[1:], "fetch": ["fetch", "rows"]}  # a batched B is not fetched
        assert product.explain().steps[-1].split in allowed.get(split, [split])


@pytest.mark.parametrize("split", SPLITS)
def test_random_products_in_little_memory(split):
    rng = np.random.default_rng(SPLITS.index(split))
    with dask.config.set({"dsparse.task-memory": "3 kB"}):
        for _ in range(15):
            check_random_product(rng, np.float64, split, (1, 7, 20))


@pytest.mark.parametrize("split", SPLITS)
def test_random_products_on_a_cluster(client, split):
    rng = np.random.default_rng(SPLITS.index(split))
    for _ in range(6):
        check_random_product(rng, np.float64, split, (1, 5, 8))


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize(
    "shapes",
    [
        ((0, 3), (3, 4)),
        ((3, 0), (0, 4)),
        ((3, 2), (2, 0)),
        ((0,), (0,)),
        ((0, 2, 3), (3, 2)),
        ((1, 2, 3), (0, 3, 2)),
    ],
)
def test_axes_of_length_zero(shapes, split):
    a, b = map(np.ones, shapes)
    assert_same(ds.matmul(a, b, split=split), np.asarray(a @ b))


@pytest.mark.parametrize("split", SPLITS[1:])
def test_a_forced_split_cuts_the_axes_it_names(split):
    a = ds.asarray(np.ones((6, 6)))
    product = ds.matmul(a, a, split=split)
    cut = tuple(len(axis) > 1 for axis in product.chunks)
    assert cut == (split in ("rows", "grid", "fetch"), split in ("columns", "grid"))
    assert product.explain().tasks > 1


@pytest.mark.parametrize("split", SPLITS)
def test_what_cancels_is_not_stored(split):
    a, b = (
        sp.csr_array(np.kron(np.eye(40), [[1, -1]])),
        sp.csr_array(np.kron(np.eye(40), [[1], [1]])),
    )
    product = ds.matmul(a, b, split=split).compute()
    assert (product.nnz, product.nbytes, product.to_scipy().nnz) == (0, 0, 0)


def test_dtypes_promote_or_are_cast_first():
    flags = np.array([[True, True], [False, True]])
    assert_same(ds.matmul(flags, flags), flags @ flags)
    assert_same(ds.matmul(flags, flags, dtype=np.int16), flags.astype("i2") @ flags)
    assert_same(ds.matmul([[0.5, 2.5]], [[4.0], [1.5]], dtype=int), np.array([[2]]))
    for left, right in (("i1", "u1"), ("i4", "f4"), ("u8", "i8"), ("f8", "c8"), ("?", "f4")):
        a, b = np.arange(4).reshape(2, 2).astype(left), np.ones((2, 2), right)
        assert_same(ds.matmul(a, b), a @ b)


def test_other_arrays_on_the_left_give_a_tensor():
    t, dense = ds.asarray([[1, 2], [0, 3]]), np.array([[1, 1], [2, 0]])
    for left in (
        dense,
        dense.tolist(),
        da.from_array(dense),
        sp.csr_array(dense),
        sp.coo_matrix(dense),
    ):
        assert isinstance(left @ t, ds.Tensor)
        assert_same(left @ t, dense @ t.to_numpy())


def test_a_dot_product_computes_to_a_scalar():
    result = ds.matmul([1.0, 0, 2], [3.0, 4, 5]).compute()
    assert type(result) is np.float64 and result == 13


def test_real_values_agree_to_rounding():
    a = sp.random_array((3000, 2000), density=0.01, rng=0, format="csr")
    expected = a @ a.T
    for split in SPLITS:
        assert abs(ds.matmul(a, a.T, split=split).to_scipy() - expected).max() < 1e-13


def test_a_long_chain_needs_no_recursion():
    swap, v = ds.asarray([[0, 1], [1, 0]]), ds.asarray([1, 2])
    for _ in range(1501):
        v = swap @ v
    assert v.to_numpy().tolist() == pickle.loads(pickle.dumps(v)).to_numpy().tolist() == [2, 1]


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        ((2, 3), (4, 5), {}, r"a of shape \(2, 3\) by b of shape \(4, 5\).* 3 and 4"),
        ((), (4,), {}, "at least one axis"),
        ((2, 1, 3), (3, 3, 1), {}, r"batch axes \(2,\) and \(3,\)"),
        ((2, 2), (2, 2), {"split": "diagonal"}, "split must be .* not 'diagonal'"),
        ((2**40, 1, 2**40, 1), (2**40, 1, 1), {}, "too large"),
    ],
)
def test_wrong_arguments_raise_at_the_call(a, b, options, message):
    with pytest.raises(ValueError, match=message):
        ds.matmul(ds.zeros(a), ds.zeros(b), **options)
