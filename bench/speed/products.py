"""The workloads that are products."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

import dsparse as ds
from bench import inputs
from bench.speed import peers, systemds
from bench.speed.case import OURS, OURS_FROM_SCIPY, Case, Entrant, Workload

SQUARES = "sparse x sparse"

# The public matrices of 100,000 entries or more.
_PUBLIC = "Groebner_id2003_aug bodyy6 email-Enron pkustk02 usroads wave".split()


def _bytes_of(*arrays: Any) -> float:
    return sum(
        array.nnz * (array.dtype.itemsize + 4) + 4 * min(array.shape[0], 3 * array.nnz)
        if sp.issparse(array)
        else array.nbytes
        for array in arrays
    )


def _products(a: Any, b: Any) -> float:
    columns = np.bincount(a.indices, minlength=a.shape[1]) if sp.issparse(a) else len(a)
    rows = np.diff(b.indptr) if sp.issparse(b) else b.size // len(b)
    return float(np.sum(np.multiply(columns, rows, dtype=float)))


def _is_close(expected: Any, actual: Any) -> bool:
    if not sp.issparse(expected):
        actual = actual.toarray() if sp.issparse(actual) else actual
        return bool(np.allclose(actual, expected, 1e-9, 0))
    # Sums that cancel may be left out or not, so rows need only be sorted.
    rebuilt = sp.csr_array((actual.data, actual.indices, actual.indptr), actual.shape)
    error = abs(rebuilt - expected).max()
    return bool(rebuilt.has_canonical_format and error <= 1e-12 * abs(expected).max())


def _case(a: Any, b: Any, *names: str) -> Case:
    expected = peers.scipy(a, b).run()
    known: Any = {
        OURS: peers.ours,
        "GraphBLAS": peers.graphblas,
        "MKL": peers.mkl,
        "SciPy": peers.scipy,
        "PyTorch": peers.torch_sparse,
    }
    entrants: Any = {name: partial(known[name], a, b) for name in (OURS, *names)}
    sizes = _bytes_of(a, *([] if b is a else [b]), expected), 2 * _products(a, b)
    return Case(partial(_is_close, expected), entrants, *sizes, a.dtype)


def _square(make: Callable[[], Any], with_slow_peers: bool = False) -> Case:
    a = make()
    b = a if a.shape[0] == a.shape[1] else sp.csr_array(a.T)
    case = _case(a, b, "GraphBLAS", "MKL", "SciPy")
    case.beside = {OURS_FROM_SCIPY: partial(peers.ours_from_scipy, a, b)}
    for name, enter in (("GraphBLAS", peers.graphblas), ("MKL", peers.mkl), ("SciPy", peers.scipy)):
        case.beside[f"{name}, unsorted"] = partial(enter, a, b, is_sorted=False)
    case.beside["PyTorch, unsorted"] = partial(peers.torch_sparse, a, b)
    if with_slow_peers:
        total = float(a.sum(axis=0) @ a.sum(axis=1))
        case.apart = {
            "dask.array": partial(peers.dask_array, a, case.check),
            "SystemDS": partial(systemds.seconds_of, "A %*% B", {"A": a, "B": a}, total),
        }
    return case


def _hypersparse() -> Case:
    """250,000 ids in use, so that each entry meets a row of four."""
    small, ids = inputs.uniform(250_000, 250_000, 4), inputs.scattered_sites((2**40,), 250_000)[0]
    coo, expected = small.tocoo(), peers.scipy(small, small).run().tocoo()
    coords, shape = ids[np.array(coo.coords)], (2**40, 2**40)

    def check(entries: Any) -> bool:
        same = np.array_equal(
            np.array(entries[:-1], np.int64).reshape(2, -1), ids[np.array(expected.coords)]
        )
        return same and bool(np.allclose(entries[-1], expected.data))

    def ours() -> Entrant:
        a = ds.from_coo(coords, coo.data, shape)
        return Entrant(lambda: (a @ a).compute(), ds.Tensor.to_coo, (a,))

    def graphblas_entrant() -> Entrant:
        import graphblas

        a = graphblas.Matrix.from_coo(*coords, coo.data, nrows=shape[0], ncols=shape[1]).wait()
        return Entrant(lambda: a.mxm(a).new().wait("materialize"), lambda c: c.to_coo())

    sizes = 16 * (coo.nnz + expected.nnz), 2 * _products(small, small)
    return Case(check, {OURS: ours, "GraphBLAS": graphblas_entrant}, *sizes, float)


def _small_by_large() -> Case:
    few = sp.random_array((1000, 10**6), density=1e-7, format="csr", rng=0)
    case = _case(few, inputs.uniform(10**6, 10**6, 10), "GraphBLAS", "SciPy")
    case.min_bytes = 12 * (few.nnz + case.flops)
    return case


def _by_dense(columns: int) -> Case:
    a = inputs.uniform(200_000, 200_000, 10)
    return _case(a, inputs.dense(200_000, columns), "MKL", "SciPy", "PyTorch")


def _dense_by_sparse() -> Case:
    return _case(inputs.dense(32, 200_000), inputs.uniform(200_000, 200_000, 10), "MKL", "SciPy")


def _by_vector() -> Case:
    return _case(inputs.uniform(10**6, 10**6, 10), inputs.dense(10**6), "MKL", "SciPy")


def _by_vector_again() -> Case:
    a, vector = inputs.uniform(5 * 10**6, 5 * 10**6, 10), inputs.dense(5 * 10**6)

    def ours() -> Entrant:
        entrant = peers.ours(a, vector)
        for _ in range(10):
            entrant.run()
        return entrant

    case = _case(a, vector, "SciPy")
    case.entrants |= {OURS: ours, "MKL, optimized": partial(peers.mkl_optimized, a, vector)}
    return case


def _gram() -> Case:
    x = sp.csr_array(inputs.uniform(100_000, 2000, 102))
    probe = inputs.dense(2000)
    expected = x.T @ (x @ probe)

    def ours() -> Entrant:
        a = ds.asarray(x)
        return Entrant(lambda: (a.T @ a).compute(), ds.Tensor.to_numpy, (a,))

    def graphblas() -> Entrant:
        a = peers.in_graphblas(x)
        return Entrant(lambda: a.T.mxm(a).new().wait("materialize"), peers.from_graphblas)

    def mkl() -> Entrant:
        """MKL's Gram routine, which gives only the upper triangle."""
        gram = partial(peers.mkl_module().gram_matrix_mkl, x, dense=True)
        return Entrant(gram, lambda upper: np.triu(upper) + np.triu(upper, 1).T)

    def blas() -> Entrant:
        dense = x.toarray()
        return Entrant(lambda: dense.T @ dense)

    entrants = {OURS: ours, "GraphBLAS": graphblas, "MKL": mkl, "dense BLAS": blas}
    sizes = _bytes_of(x) + 8 * 2000**2, float(np.square(np.diff(x.indptr), dtype=float).sum())
    return Case(lambda result: bool(np.allclose(result @ probe, expected)), entrants, *sizes, float)


def _triangles() -> Case:
    graph = inputs.rmat(16, 16)
    lower = sp.csr_array(sp.tril(graph + graph.T, -1) != 0, dtype=np.int64)
    stripes = (lower[first : first + 1024] for first in range(0, lower.shape[0], 1024))
    expected = sp.vstack([(stripe @ lower) * stripe for stripe in stripes])

    def graphblas() -> Entrant:
        import graphblas

        a, counting = peers.in_graphblas(lower), graphblas.semiring.plus_pair
        return Entrant(
            lambda: a.mxm(a, counting).new(mask=a.S).wait("materialize"), peers.from_graphblas
        )

    def ours() -> Entrant:
        a = ds.asarray(lower)
        return Entrant(lambda: ds.matmul(a, a, mask=a).compute(), ds.Tensor.to_scipy, (a,))

    def check(result: Any) -> bool:
        return not (sp.csr_array(result) != expected).nnz

    entrants = {OURS: ours, "GraphBLAS": graphblas}
    return Case(check, entrants, 2 * _bytes_of(lower), _products(lower, lower), float)


def _min_plus(make: Callable[[], Any]) -> Case:
    m = inputs.with_lengths(make())
    picks = np.arange(0, m.shape[0], m.shape[0] // 200)
    pattern = peers.scipy(m, m).run()

    def least_sums(row: Any) -> Any:
        met, least = m[row.indices], np.full(m.shape[0], np.inf)
        np.minimum.at(least, met.indices, np.repeat(row.data, np.diff(met.indptr)) + met.data)
        return least[least < np.inf]

    expected = np.concatenate([least_sums(m[[row]]) for row in picks])

    def check(result: Any) -> bool:
        is_placed = np.array_equal(result.indices, pattern.indices)
        return is_placed and np.array_equal(result[picks].data, expected)

    def ours() -> Entrant:
        a = ds.asarray(m, fill_value=np.inf)
        convert = partial(ds.Tensor.to_scipy, fill_value=np.inf)
        return Entrant(lambda: ds.matmul(a, a, semiring="min_plus").compute(), convert, (a,))

    def graphblas() -> Entrant:
        import graphblas

        a, ring = peers.in_graphblas(m), graphblas.semiring.min_plus
        return Entrant(lambda: a.mxm(a, ring).new().wait("materialize"), peers.from_graphblas)

    sizes = _bytes_of(m, pattern), 2 * _products(m, m)
    return Case(check, {OURS: ours, "GraphBLAS": graphblas}, *sizes, float)


def _names() -> Case:
    x = inputs.tf_idf(inputs.names(50_000))
    columns, best = sp.csr_array(x.T), np.sort((x[::500] @ x.T).toarray())[:, -10:]

    def topn() -> Entrant:
        from sparse_dot_topn import sp_matmul_topn

        left, right = sp.csr_matrix(x), sp.csr_matrix(columns)
        return Entrant(lambda: sp_matmul_topn(left, right, 10, n_threads=os.cpu_count()))

    def check(result: Any) -> bool:
        """Every value is its two rows' product, and in sampled rows they are the largest."""
        pairs = sp.coo_array(result)
        are_true = np.allclose((x[pairs.row] * x[pairs.col]).sum(axis=1), pairs.data, atol=1e-6)
        kept = np.sort(result[::500].toarray())[:, -10:]
        return bool(are_true and np.allclose(kept, best, atol=1e-6))

    entrants = {OURS: partial(peers.ours, x, columns, top_k=10), "sparse_dot_topn": topn}
    return Case(check, entrants, 2 * _bytes_of(x) + 80 * 50_000, 2 * _products(x, columns), "f4")  # type: ignore[arg-type]


def workloads() -> Iterator[Workload]:
    generated = {
        "uniform, 1M square, 4 a row": partial(inputs.uniform, 10**6, 10**6, 4),
        "R-MAT 15, 8 a row": partial(inputs.rmat, 15),
        "27-point stencil, 60^3": partial(inputs.stencil, 60),
    }
    for place, (name, make) in enumerate(generated.items()):
        yield Workload(SQUARES, name, 1.5, partial(_square, make, not place))
    for name in _PUBLIC if "DSPARSE_DATA" in os.environ else ():
        yield Workload(SQUARES, name, 1.5, partial(_square, partial(inputs.public, name)), False)
    thin = partial(sp.random_array, (10**6, 10**6), density=3e-7, format="csr", rng=0)
    yield Workload(
        "ultra-sparse", "1M square, 300,000 entries", 1, partial(_square, thin, True), False
    )
    yield Workload("hypersparse", "2^40 square, 1M entries", 5, _hypersparse)
    yield Workload("small x large", "100 entries x 10M", 1, _small_by_large)
    for columns in (8, 32, 128):
        name = f"200,000 square, 10 a row, x {columns} columns"
        yield Workload("sparse x dense", name, 1.2, partial(_by_dense, columns), columns == 32)
    yield Workload("dense x sparse", "32 rows x 200,000 square", 1.5, _dense_by_sparse)
    yield Workload("sparse x vector", "1M square, 10 a row", 1, _by_vector)
    yield Workload("sparse x vector", "5M square, in a loop", 1.5, _by_vector_again, False)
    yield Workload("Gram", "X.T @ X, 100,000 x 2,000 at 5%", 6, _gram, False)
    yield Workload("masked", "triangles of R-MAT 16", 2, _triangles)
    yield Workload("top 10", "50,000 names", 4, _names)
    yield Workload("min_plus", "R-MAT 15", 2, partial(_min_plus, partial(inputs.rmat, 15)))
    if "DSPARSE_DATA" in os.environ:
        roads = partial(_min_plus, partial(inputs.public, "usroads"))
        yield Workload("min_plus", "usroads", 2, roads, False)
