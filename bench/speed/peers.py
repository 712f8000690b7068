"""Each library's way to a product of SciPy or NumPy operands. Sparse results have sorted rows."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import scipy.sparse as sp

import dsparse as ds
from bench.speed.case import Entrant


def ours(a: Any, b: Any, **options: Any) -> Entrant:
    x = ds.asarray(a)
    y = x if b is a else ds.asarray(b)
    convert = ds.Tensor.to_scipy if sp.issparse(a) and sp.issparse(b) else ds.Tensor.to_numpy
    return Entrant(lambda: ds.matmul(x, y, **options).compute(), convert)


def ours_from_scipy(a: Any, b: Any) -> Entrant:
    def product() -> Any:
        x = ds.asarray(a, copy=False)
        return (x @ (x if b is a else ds.asarray(b, copy=False))).to_scipy()

    return Entrant(product)


def _sorted(result: Any) -> Any:
    if sp.issparse(result):
        result.sort_indices()
    return result


def scipy(a: Any, b: Any, is_sorted: bool = True) -> Entrant:
    return Entrant(lambda: _sorted(a @ b)) if is_sorted else Entrant(lambda: a @ b, _sorted)


def mkl_module() -> Any:
    for library in Path(sys.prefix, "lib").glob("libmkl_rt.so*"):
        os.environ.setdefault("MKL_RT", str(library))
    import sparse_dot_mkl

    return sparse_dot_mkl


def mkl(a: Any, b: Any, is_sorted: bool = True) -> Entrant:
    multiply = mkl_module().dot_product_mkl
    return Entrant(
        lambda: multiply(a, b, reorder_output=is_sorted), (lambda c: c) if is_sorted else _sorted
    )


def in_graphblas(matrix: Any) -> Any:
    import graphblas

    return graphblas.io.from_scipy_sparse(matrix).wait()


def from_graphblas(matrix: Any) -> Any:
    import graphblas

    return graphblas.io.to_scipy_sparse(matrix, "csr")


def graphblas(a: Any, b: Any, is_sorted: bool = True) -> Entrant:
    x = in_graphblas(a)
    y = x if b is a else in_graphblas(b)
    if is_sorted:
        return Entrant(lambda: x.mxm(y).new().wait("materialize"), from_graphblas)
    return Entrant(lambda: x.mxm(y).new(), from_graphblas)


def dask_array(matrix: Any, check: Callable[[Any], bool]) -> float:
    """Seconds to square a `dask.array` of pydata/sparse chunks, after a small one has compiled."""
    import dask.array as da
    import sparse

    def square(own: Any) -> tuple[Any, float]:
        stripes = (-(-own.shape[0] // (2 * (os.cpu_count() or 1))), -1)
        x = da.from_array(sparse.COO.from_scipy_sparse(own), stripes, name=False).persist()
        start = time.perf_counter()
        return (x @ x).compute(), time.perf_counter() - start

    square(matrix[:64, :64] + sp.eye_array(64))
    result, seconds = square(matrix)
    if not check(_sorted(sp.csr_array(result.tocsr()))):
        raise AssertionError("wrong result")
    return seconds
