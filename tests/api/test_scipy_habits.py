"""What a user of scipy.sparse types first."""

import gc
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from reference import assert_same

import dsparse as ds
from dsparse.linalg import operator_methods

DENSE = np.array([[0, 1.5, 0, 0], [-2, 0, 4, 0], [0, 0, 0, 0]])


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
@pytest.mark.parametrize("shift", [0, 2])
def test_conversions(form, shift):
    tensor = (ds.asarray(DENSE, chunks=2) + shift).compute()
    matrix = getattr(tensor, f"to{form}")()
    assert type(matrix) is getattr(sp, f"{form}_array") and matrix.has_canonical_format
    assert matrix.nnz == np.count_nonzero(DENSE + shift)
    assert_same(matrix.toarray(), DENSE + shift)
    matrix.data[:] = 9
    assert_same(tensor.toarray(), DENSE + shift)


def test_methods_and_stacks():
    tensor, matrix = ds.asarray(DENSE), sp.csr_matrix(DENSE)
    with warnings.catch_warnings(action="error"):
        assert_same(tensor.multiply(matrix), matrix.multiply(matrix).toarray())
        assert_same(tensor * sp.csr_array(DENSE), DENSE * DENSE)
    assert_same(tensor.power(3), matrix.power(3).toarray())
    assert tensor.trace(1).item() == matrix.trace(1)
    for name in ("hstack", "vstack", "block_diag"):
        assert_same(getattr(ds, name)([tensor, matrix]), getattr(sp, name)([matrix] * 2).toarray())


def test_a_star_with_a_scipy_matrix_warns():
    with pytest.warns(UserWarning, match="element-wise.*@") as caught:
        product = ds.asarray(DENSE) * sp.csr_matrix(DENSE)
    assert caught[0].filename == __file__
    assert_same(product, DENSE * DENSE)


def test_solvers_take_a_tensor(anywhere):
    a, b = ds.diags([-1.0, 4.0, -1.0], [-1, 0, 1], (12, 12), chunks=6), np.arange(12.0)
    dense = a.to_numpy()
    np.testing.assert_allclose(spla.cg(a, b, rtol=1e-12)[0], np.linalg.solve(dense, b), 1e-9)
    np.testing.assert_allclose(spla.eigsh(a, 2, v0=b)[0], np.linalg.eigvalsh(dense)[-2:])
    solution = spla.lsqr(a[:, :5] + 1, b, atol=1e-13, btol=1e-13)[0]
    np.testing.assert_allclose(solution, np.linalg.lstsq(dense[:, :5] + 1, b)[0], 1e-8)


@pytest.mark.parametrize("solver", [spla.cg, spla.lsqr])
def test_the_right_hand_side_may_be_a_tensor_too(solver):
    a, x = ds.diags([1.0, 2.0, 4.0]), np.array([3.0, 0, -1])
    solution = solver(a, a @ x)[0]
    assert type(solution) is np.ndarray
    np.testing.assert_allclose(solution, x, atol=1e-9)


def test_a_solver_computes_a_lazy_matrix_once_and_then_frees_it():
    calls = []
    lazy = ds.asarray(DENSE).map_entries(lambda values, *_: calls.append(1) or values, float)
    spla.lsqr(lazy, np.ones(3))
    gc.collect()
    assert len(calls) == 1 and lazy._node not in operator_methods._operators
    assert not hasattr(ds.zeros(3), "matvec")


def test_atleast_2d_stays_lazy():
    for dense in DENSE, DENSE[0], DENSE[0, 1], DENSE[None]:
        result = np.atleast_2d(ds.asarray(dense))
        assert isinstance(result, ds.Tensor)
        assert_same(result, np.atleast_2d(dense))


def test_a_numpy_array_is_updated_in_place():
    tensor, weights = ds.asarray(DENSE), np.ones((3, 4))
    original = weights
    weights -= 2 * tensor
    weights *= tensor[1]
    weights @= ds.eye(4, k=1)
    assert weights is original
    assert_same(weights, ((1 - 2 * DENSE) * DENSE[1]) @ np.eye(4, k=1))
    kept = np.add(tensor, 1, out=np.full((3, 4), 7.0), where=tensor > 0)
    assert_same(kept, np.where(DENSE > 0, DENSE + 1, 7))
    wide = ds.eye(2, 10**12)  # which could never be dense
    assert_same(np.matmul(wide, wide.T, out=np.ones((2, 2))), np.eye(2))
    counts = np.ones(4, int)
    with pytest.raises(TypeError, match="same_kind"):
        counts += tensor[1]
    with pytest.raises(ds.TooLargeError, match="to_numpy"):
        counts += ds.zeros((2**30, 4), dtype=int)


def test_a_small_tensor_in_memory_shows_its_values():
    for tensor in (ds.asarray(DENSE.T, chunks=2).T, (ds.asarray(DENSE - 1) + 1).compute()):
        assert repr(tensor).partition("\n")[2] == str(DENSE)
        assert str(DENSE) in tensor._repr_html_()
    assert "\n" not in repr(ds.asarray(DENSE) + 1) + repr(ds.zeros((100, 100)))
