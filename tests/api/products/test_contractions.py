"""tensordot, einsum and kron against NumPy."""

import dask
import dask.array as da
import numpy as np
import pytest
from chains import with_fill
from reference import assert_same, assert_tensor

import dsparse as ds


def operands(rng, shapes, dtype):
    pairs = [with_fill(rng, shape, dtype, chance=0.15) for shape in shapes]
    return ([np.nan_to_num(pair[side], posinf=1, neginf=1) for pair in pairs] for side in (0, 1))


@pytest.mark.parametrize("dtype", ["f8", "i1", "?"])
def test_random_einsums(dtype):
    rng = np.random.default_rng(ord(dtype[0]))
    for _ in range(35):
        sizes = dict(zip("ijklm", rng.choice([1, 2, 4, 6], 5).tolist(), strict=True))
        terms = [
            "".join(rng.choice([*sizes], rng.integers(0, 4))) for _ in range(rng.integers(1, 5))
        ]
        used = rng.permutation(sorted(set("".join(terms))))
        output = "->" + "".join(used[: rng.integers(0, len(used) + 1)])
        subscripts = ",".join(terms) + output * (rng.random() < 0.8)
        arrays, tensors = operands(rng, [tuple(sizes[x] for x in term) for term in terms], dtype)
        assert_tensor(ds.einsum(subscripts, *tensors), np.asarray(np.einsum(subscripts, *arrays)))


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...i -> ...", [(3, 2, 3)]),
        ("ij,ij->i", [(3, 1), (3, 4)]),
        ("ij,jk", [(3, 0), (0, 4)]),
        ("aB,BA", [(2, 3), (3, 4)]),
    ],
)
def test_ellipses_and_broadcasting(subscripts, shapes):
    arrays, tensors = operands(np.random.default_rng(0), shapes, "i8")
    assert_tensor(np.einsum(subscripts, *tensors), np.einsum(subscripts, *arrays))


@pytest.mark.parametrize(
    "sublists", [([0, 1], [1, 2], [2, 0]), ([30, 1], [1, 2]), ([..., 1], [1, 51], [...])]
)
def test_lists_of_axes_in_place_of_subscripts(sublists):
    def call(a, b):
        return np.einsum(a, sublists[0], b, *sublists[1:])

    arrays, tensors = operands(np.random.default_rng(0), [(2, 3), (3, 4)], "i8")
    assert_tensor(call(*tensors), call(*arrays))
    with pytest.raises(TypeError, match="list of axes after each"):
        ds.einsum(*map(ds.asarray, [[1, 2], [0]]))


def test_tensordot_dot_and_kron():
    rng = np.random.default_rng(0)
    for _ in range(12):
        (a, b), (x, y) = operands(rng, [(3, 4, 5), (4, 5, 3)], rng.choice(["f8", "i1"]))
        for axes in (0, 2, ([0], [-1]), (1, 0), ([2, 0, 1], [1, 2, 0])):
            assert_tensor(ds.tensordot(x, y, axes), np.tensordot(a, b, axes))
        assert_same(x.dot(y), a.dot(b))
        index = (0,) * rng.integers(0, 4)
        assert_tensor(ds.kron(x[index], y), np.kron(a[index], b))
        assert_tensor(np.kron(x, y[index]), np.kron(a, b[index]))


def test_a_zero_factor_contributes_nothing():
    a, b = np.array([0, 2.0]), np.array([np.inf, 0])
    assert_same(ds.kron(a, b), np.array([0, 0, np.inf, 0]))
    assert_same(ds.einsum("i,j", a, b), np.array([[0, 0], [np.inf, 0]]))
    assert ds.einsum("i,i", a, b).compute() == 0


def test_huge_shapes():
    a = ds.from_coo([[1, 2**30], [2**29, 5]], [2, 3], (2**31, 2**31))
    coords, values = ds.kron(a, a).to_coo()
    assert (coords[:, -1].tolist(), values.tolist()) == (
        [2**61 + 2**30, 5 * 2**31 + 5],
        [4, 6, 6, 9],
    )
    wide = ds.from_coo([[1, 2**39], [7, 5]], [2, 3], (2**40, 2**40))
    assert ds.tensordot(wide, wide).compute() == 13


def test_contractions_of_a_real_tensor(data):
    table = np.loadtxt(data / "tensors/med.tns.gz")
    (i, j, k), values = table[:, :3].T.astype(int) - 1, table[:, 3]
    tensor, rng = ds.from_coo((i, j, k), values, (2425, 10816, 29567)), np.random.default_rng(0)
    u, v = rng.random((2425, 8)), rng.random((10816, 8))
    expected = np.zeros((29567, 8))
    np.add.at(expected, k, values[:, None] * u[i] * v[j])
    result = ds.einsum("ijk,ir,jr->kr", tensor, u, v)
    # By their dense sizes, u and v would go first, and make 2 * 10**8 values.
    assert max(step.entries for step in result.explain().steps) <= 10**6
    np.testing.assert_allclose(result.to_numpy(), expected)
    squares = ds.tensordot(tensor, tensor, ([1, 2], [1, 2])).diagonal()
    assert_same(squares, np.bincount(i, values**2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: ds.einsum("ij,jk", a, a), "'j' has the sizes 3 and 2"),
        (lambda a: ds.einsum("ii", a), "'i' has the sizes 2 and 3"),
        (lambda a: ds.einsum("ij->k", a), "'ij->k'.*'k'"),
        (lambda a: ds.einsum("i", a), r"\(2, 3\)"),
        (lambda a: ds.einsum("ij,jk", a), "operands"),
        (lambda a: ds.einsum("i$", a), "invalid subscript"),
        (lambda a: ds.einsum(a, [0, 52]), "below 52"),
        (lambda a: ds.tensordot(a, a, 1), r"\(2, 3\) and \(2, 3\)"),
        (lambda a: ds.tensordot(a, a, 3), "axes=3"),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(ds.zeros((2, 3)))


def test_a_sparse_factor_avoids_the_rest_of_a_dense_product():
    u, m = np.random.default_rng(0).random((10**5, 4)), ds.random((10**5, 10**5), 1e-7, seed=0)
    result, ((i, j), values) = ds.einsum("ik,jk,ij->ij", u, u, m), m.to_coo()
    assert max(step.entries for step in result.explain().steps) <= u.size
    np.testing.assert_allclose(result.to_coo()[1], values * (u[i] * u[j]).sum(axis=1))


def test_a_contraction_keeps_a_dask_arrays_chunks():
    data, weights = da.ones((8, 6, 50), chunks=(4, 5, 25)), ds.random((50, 9), 0.1, seed=0)
    for result in (ds.tensordot(data, weights, 1), ds.einsum("ij,abi->abj", weights, data)):
        assert result.chunks[:2] == data.chunks[:2]


def test_kron_cuts_a_large_right_side():
    with dask.config.set({"dsparse.task-memory": "100 kB"}):
        right = ds.random((300, 300), 0.2, seed=0)
        result = ds.kron([[1, 0, 3], [0, 2, 0]], right)
        assert result.explain().steps[-1].peak_bytes < 300_000
        assert_tensor(result, np.kron([[1, 0, 3], [0, 2, 0]], right.to_numpy()))
