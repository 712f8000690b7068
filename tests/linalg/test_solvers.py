"""SciPy's solvers on tensors, against LAPACK on dense arrays."""

import h5py
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import cg, eigsh, lobpcg, lsqr

import dsparse as ds
from dsparse.linalg import solvers


@pytest.mark.parametrize("max_direct", [0, 2048])
@pytest.mark.parametrize(
    ("shape", "dtype"), [((90, 40), "f8"), ((40, 90), "c16"), ((60, 60), "f4")]
)
def test_svds_of_centred_data(shape, dtype, max_direct, monkeypatch):
    monkeypatch.setattr(solvers, "_MAX_DIRECT", max_direct)
    x = ds.random(shape, 0.1, seed=0, dtype=dtype, chunks=35)
    centred = x - x.mean(axis=0)
    u, s, vt = ds.linalg.svds(centred, 5)
    left, values, right = np.linalg.svd(centred.to_numpy().astype(complex))
    assert u.dtype == vt.dtype == dtype
    tolerance = 1e-6 if dtype == "f4" else 1e-8
    np.testing.assert_allclose(s, values[:5], tolerance)
    np.testing.assert_allclose(
        u * s @ vt, left[:, :5] * values[:5] @ right[:5], atol=10 * tolerance
    )
    np.testing.assert_allclose(vt @ vt.conj().T, np.eye(5), atol=tolerance)


@pytest.mark.parametrize("max_direct", [0, 2048])
def test_svds_of_low_rank_and_tiny_values(max_direct, monkeypatch):
    monkeypatch.setattr(solvers, "_MAX_DIRECT", max_direct)
    for values in ([0.0, 0, 0], [5.0, 0, 0], [3e-30, 2e-30, 1e-30]):
        u, s, _ = ds.linalg.svds(ds.diags(np.append(values, np.zeros(27))), 3)
        np.testing.assert_allclose(s, values, atol=1e-14 * values[0])
        np.testing.assert_allclose(u.T @ u, np.eye(3), atol=1e-12)


def test_pca_of_single_cell_counts(data):
    with h5py.File(data / "tables/10x_pbmc68k_reduced.h5ad") as file:
        group = file["raw/X"]
        counts = sp.csr_array(tuple(group[n][:] for n in ("data", "indices", "indptr")), (700, 765))
    x, dense = ds.asarray(counts, dtype=float), counts.toarray().astype(float)
    _, s, vt = ds.linalg.svds(x - x.mean(axis=0), 50)
    _, values, right = np.linalg.svd(dense - dense.mean(axis=0))
    np.testing.assert_allclose(s, values[:50], 1e-10)
    np.testing.assert_allclose(np.abs((vt * right[:50]).sum(axis=1)), 1, 1e-8)


def test_solvers_run_on_a_tensor(anywhere):
    a = ds.diags([-1.0, 4.0, -1.0], [-1, 0, 1], (12, 12), chunks=6)
    dense, b, operator = a.to_numpy(), np.arange(12.0), ds.linalg.aslinearoperator(a)
    np.testing.assert_allclose(cg(operator, b, rtol=1e-12)[0], np.linalg.solve(dense, b), 1e-9)
    if not anywhere:
        np.testing.assert_allclose(eigsh(operator, 2)[0], np.linalg.eigvalsh(dense)[-2:])
        largest = lobpcg(operator, b[:, None], maxiter=100)[0]
        np.testing.assert_allclose(largest, np.linalg.eigvalsh(dense)[-1:])
        tall = ds.linalg.aslinearoperator(a[:, :5] * 1j)
        expected = np.linalg.lstsq(dense[:, :5] * 1j, b)[0]
        np.testing.assert_allclose(lsqr(tall, b + 0j, atol=1e-14, btol=1e-14)[0], expected)


@pytest.mark.parametrize(
    ("a", "k", "message"),
    [(np.eye(3), 4, "k=4"), (np.ones(3), 1, "matrix"), (np.eye(3) * np.nan, 1, "finite")],
)
def test_wrong_arguments(a, k, message):
    with pytest.raises(ValueError, match=message):
        ds.linalg.svds(a, k)


@pytest.mark.parametrize("max_direct", [0, 2048])
def test_svds_finds_small_values_beside_a_huge_one(max_direct, monkeypatch):
    monkeypatch.setattr(solvers, "_MAX_DIRECT", max_direct)
    dense = sp.random_array((200, 30), density=0.1, rng=0).toarray()
    stamped = np.column_stack([1.7e9 + np.arange(200), dense])
    for tensor, array in ((ds.asarray(dense) + 1e6, dense + 1e6), (stamped, stamped)):
        expected = np.linalg.svd(array)[1][:4]
        np.testing.assert_allclose(ds.linalg.svds(tensor, 4)[1], expected, 1e-8)
    np.testing.assert_allclose(
        ds.linalg.svds(dense * 1e-200, 2)[1] * 1e200, np.linalg.svd(dense)[1][:2]
    )
