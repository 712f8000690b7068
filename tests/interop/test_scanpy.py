"""scanpy on a tensor's Dask chunks, and AnnData as an input."""

import anndata
import numpy as np
import pytest
import scanpy as sc
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_same
from saving import tiny_tasks

import dsparse as ds

COUNTS = np.random.default_rng(0).poisson(np.linspace(0.05, 2, 40), (120, 40)).astype("f4")


def analysed(matrix):
    adata = anndata.AnnData(matrix)
    sc.pp.normalize_total(adata, target_sum=100)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=20)
    sc.pp.pca(adata, 5, svd_solver="covariance_eigh")
    return adata


@pytest.mark.parametrize("chunks", [(50, -1), (-1, 15)])
def test_scanpy_gives_what_it_does_on_a_dense_array(chunks):
    actual = analysed(ds.asarray(COUNTS, chunks=chunks).to_dask("scipy_matrix"))
    expected = analysed(COUNTS.copy())
    assert isinstance(actual.X._meta, scipy.sparse.csr_matrix)
    assert_allclose(ds.asarray(actual).to_numpy(), expected.X, rtol=1e-5)
    assert_array_equal(actual.var.highly_variable, expected.var.highly_variable)
    scores = np.asarray(actual.obsm["X_pca"]), expected.obsm["X_pca"]
    assert_allclose(*map(np.abs, scores), atol=1e-3)  # a component's sign is arbitrary


def test_chunks_are_matrices_of_whole_rows():
    assert ds.asarray(COUNTS, chunks=(50, -1)).to_dask("scipy_matrix").chunks[0] == (50, 50, 20)
    with tiny_tasks("20 kB"):
        chunks = ds.asarray(COUNTS.T, chunks=(10, -1)).T.to_dask("scipy_matrix")
    assert chunks.numblocks[0] > 1 and chunks.numblocks[1] == 1
    assert type(chunks.blocks[0].compute()) is scipy.sparse.csr_matrix
    assert_array_equal(chunks.compute().toarray(), COUNTS)
    with pytest.raises(ValueError, match="'scipy_matrix' needs a matrix"):
        ds.zeros(3).to_dask("scipy_matrix")


@pytest.mark.parametrize("kind", [np.array, scipy.sparse.csr_matrix, scipy.sparse.csc_array])
def test_asarray_gives_x(kind, tmp_path):
    adata = anndata.AnnData(kind(COUNTS))
    adata.raw = adata[:, :3].copy()
    adata.write_h5ad(tmp_path / "a.h5ad")
    backed = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    for source in (adata, backed):
        assert_same(ds.asarray(source), COUNTS)
        assert_same(ds.asarray(source.X), COUNTS)
        assert_same(ds.asarray(source.raw), COUNTS[:, :3])
        assert_same(ds.asarray(source[5:9]), COUNTS[5:9])
    backed.file.close()
    assert_same(ds.sum(adata, axis=0), COUNTS.sum(axis=0))


def test_what_holds_no_x_is_refused():
    with pytest.raises(ValueError, match="has no X"):
        ds.asarray(anndata.AnnData(shape=(2, 2)))
    with pytest.raises(TypeError, match="holds a AnnData"):
        ds.asarray([anndata.AnnData(COUNTS)])
