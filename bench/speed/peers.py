"""The product of SciPy or NumPy operands in each library. Sparse results have sorted rows."""

import ctypes
import os
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

import dsparse as ds
from bench.harness import expect
from bench.speed.case import Entrant


def ours(a: Any, b: Any, **options: Any) -> Entrant:
    x = ds.asarray(a)
    y = x if b is a else ds.asarray(b)
    convert = ds.Tensor.to_scipy if sp.issparse(a) and sp.issparse(b) else ds.Tensor.to_numpy
    return Entrant(
        lambda: ds.matmul(x, y, **options).compute(), convert, (x,) if y is x else (x, y)
    )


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


class _Description(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in ("type", "mode", "diag")]


class _MklMatrix:
    """A matrix kept inside MKL. sparse_dot_mkl's public calls would copy it out to SciPy."""

    def __init__(self, handle: Any) -> None:
        self.handle, self._calls = handle, mkl_module()._sparse_sparse

    def to_scipy(self) -> Any:
        return self._calls._export_mkl(self.handle, True, output_type="csr_array")

    def __del__(self) -> None:
        self._calls._destroy_mkl_handle(self.handle)


def mkl(a: Any, b: Any, is_sorted: bool = True) -> Entrant:
    """For float64. With a dense side, MKL reads and writes NumPy's buffers as they are."""
    module = mkl_module()
    if not (sp.issparse(a) and sp.issparse(b)):
        return Entrant(lambda: module.dot_product_mkl(a, b))
    calls = module._sparse_sparse
    x, y = (_MklMatrix(calls._create_mkl_sparse(side)[0]) for side in (a, b))

    def multiply() -> _MklMatrix:
        product = _MklMatrix(calls._matmul_mkl(x.handle, y.handle))
        if is_sorted:
            calls._order_mkl_handle(product.handle)
        return product

    return Entrant(multiply, lambda c: c.to_scipy() if is_sorted else _sorted(c.to_scipy()))


def mkl_optimized(a: Any, vector: Any) -> Entrant:
    """A float64 matrix times a vector, after telling MKL to expect many such products."""
    calls = mkl_module()._sparse_sparse
    matrix, library = _MklMatrix(calls._create_mkl_sparse(a)[0]), ctypes.CDLL(os.environ["MKL_RT"])
    general, plain = _Description(20, 0, 0), 10  # MKL's constants for no structure, no transpose
    failed = library.mkl_sparse_set_mv_hint(matrix.handle, plain, general, 10_000)
    expect(not (failed or library.mkl_sparse_optimize(matrix.handle)), "MKL did not optimize")

    def multiply() -> Any:
        out, one, zero = np.empty(a.shape[0]), ctypes.c_double(1), ctypes.c_double(0)
        library.mkl_sparse_d_mv(plain, one, matrix.handle, general, vector.ctypes, zero, out.ctypes)
        return out

    return Entrant(multiply)


def torch_sparse(a: Any, b: Any) -> Entrant:
    """`torch.sparse.mm`, with CSR operands. Its sparse results have unsorted rows."""
    import torch

    def resident(x: Any) -> Any:
        if not sp.issparse(x):
            return torch.from_numpy(x)
        return torch.sparse_csr_tensor(
            *map(torch.from_numpy, (x.indptr, x.indices, x.data)), x.shape
        )

    def convert(y: Any) -> Any:
        if y.layout == torch.strided:
            return y.numpy()
        arrays = (y.values(), y.col_indices(), y.crow_indices())
        return _sorted(sp.csr_array(tuple(array.numpy() for array in arrays), tuple(y.shape)))

    with warnings.catch_warnings(action="ignore"):  # that CSR is in beta
        x, y = resident(a), resident(b)
    return Entrant(lambda: torch.sparse.mm(x, y), convert)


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
    """Seconds to square a `dask.array` of pydata/sparse chunks, once a small run has compiled."""
    import dask.array as da
    import sparse

    def square(operand: Any) -> tuple[Any, float]:
        stripes = (-(-operand.shape[0] // (2 * (os.cpu_count() or 1))), -1)
        x = da.from_array(sparse.COO.from_scipy_sparse(operand), stripes, name=False).persist()
        start = time.perf_counter()
        return (x @ x).compute(), time.perf_counter() - start

    square(matrix[:64, :64] + sp.eye_array(64))
    result, seconds = square(matrix)
    if not check(_sorted(sp.csr_array(result.tocsr()))):
        raise AssertionError("wrong result")
    return seconds
