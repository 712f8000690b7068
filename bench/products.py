"""Sparse x sparse against GraphBLAS, MKL and SciPy. Every result has sorted rows."""

import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import dsparse as ds
from bench import inputs
from bench.harness import Contender, expect, print_table, race

_MATRICES: dict[str, Callable[[], Any]] = {
    "uniform, 1M square, 4 a row": partial(inputs.uniform, 10**6, 10**6, 4),
    "R-MAT 15, 8 a row": partial(inputs.rmat, 15),
    "27-point stencil, 60^3": partial(inputs.stencil, 60),
}

Entrant = tuple[Callable[[], Any], Callable[[Any], Any]]  # the product, and it as SciPy's CSR


def _dsparse(matrix: Any) -> Entrant:
    a = ds.asarray(matrix)
    return lambda: (a @ a).compute(), ds.Tensor.to_scipy


def _graphblas(matrix: Any) -> Entrant:
    import graphblas

    a = graphblas.io.from_scipy_sparse(matrix).wait()
    return lambda: a.mxm(a).new().wait("materialize"), graphblas.io.to_scipy_sparse


def _mkl(matrix: Any) -> Entrant:
    for library in Path(sys.prefix, "lib").glob("libmkl_rt.so*"):
        os.environ.setdefault("MKL_RT", str(library))
    import sparse_dot_mkl

    product = partial(sparse_dot_mkl.dot_product_mkl, matrix, matrix, reorder_output=True)
    return product, lambda result: result


def _scipy(matrix: Any) -> Entrant:
    def product() -> Any:
        result = matrix @ matrix
        result.sort_indices()
        return result

    return product, lambda result: result


_ENTRANTS = {"dsparse": _dsparse, "GraphBLAS": _graphblas, "MKL": _mkl, "SciPy": _scipy}


def _check(name: str, expected: Any, convert: Callable[[Any], Any], result: Any) -> None:
    found = convert(result)
    same = all(
        np.array_equal(getattr(found, a), getattr(expected, a)) for a in ("indptr", "indices")
    )
    expect(
        same and np.allclose(found.data, expected.data, 1e-12, 0), f"{name} is wrong or unsorted"
    )


def _rows(rounds: int) -> Iterator[list[object]]:
    for label, make in _MATRICES.items():
        matrix = make()
        expected, contenders = _scipy(matrix)[0](), {}
        for name, enter in _ENTRANTS.items():
            try:
                run, convert = enter(matrix)
            except ImportError:
                continue
            contenders[name] = Contender(run, partial(_check, name, expected, convert))
        times = race(contenders, rounds)
        fastest = min(time.median for name, time in times.items() if name != "dsparse")
        shown = [times.get(name, "not installed") for name in _ENTRANTS]
        yield [label, *shown, f"{fastest / times['dsparse'].median:.1f}x"]


def run(rounds: int) -> None:
    print_table("A @ A, float64", ["matrix", *_ENTRANTS, "fastest peer / ours"], _rows(rounds))
