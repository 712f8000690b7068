"""SciPy's solvers on a tensor. Each of their steps is a product of ours."""

from collections.abc import Callable
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from dsparse.arguments import integer
from dsparse.ops.asarray import as_node, asarray
from dsparse.plan.machine import current_machine
from dsparse.tensor import Tensor
from dsparse_blocks.dtypes import Array, DType
from dsparse_blocks.memory import fits, require

# Up to this shorter side, one Gram matrix and LAPACK cost less than ARPACK's many passes.
_MOST_DIRECT = 2048


def _matrix(a: Any, call: str) -> Tensor:
    matrix = Tensor(as_node(a))
    if matrix.ndim != 2:
        raise ValueError(f"{call} needs a matrix, but a has shape {matrix.shape}")
    return matrix


def _kept_ready(matrix: Tensor, dtype: DType) -> Tensor:
    """Persisted for many passes, unless it is too large for this process and must be read again."""
    node = asarray(matrix, dtype=dtype)._node
    is_distant = current_machine().distant
    if (node.is_resident and not is_distant) or not (is_distant or fits(2 * node.plan().nbytes)):
        return Tensor(node)
    return Tensor(node).persist()


def _applied(product: Callable[[Tensor], Tensor], x: Array) -> Array:
    return product(asarray(np.asarray(x), copy=False)).to_numpy()


def aslinearoperator(a: Any) -> Any:
    """A matrix as SciPy's `LinearOperator`, for `cg`, `lsqr`, `eigsh` and the like.

    A lazy matrix is persisted at the first product, if there is room for it.

    >>> import scipy.sparse.linalg, dsparse as ds
    >>> a = ds.linalg.aslinearoperator(ds.diags([1.0, 2.0, 4.0]))
    >>> scipy.sparse.linalg.cg(a, [1, 1, 1])[0].round(6)
    array([1.  , 0.5 , 0.25])
    """
    from scipy.sparse.linalg import LinearOperator

    matrix = _matrix(a, "aslinearoperator")
    ready = cache(lambda dtype: _kept_ready(matrix, dtype))

    def forward(x: Array) -> Array:
        return _applied(ready(np.promote_types(matrix.dtype, x.dtype)).__matmul__, x)

    def backward(x: Array) -> Array:
        return _applied(
            ready(np.promote_types(matrix.dtype, x.dtype)).T.__matmul__, x.conj()
        ).conj()

    return LinearOperator(matrix.shape, forward, backward, forward, matrix.dtype, backward)


def svds(
    a: Any, k: int = 6, *, tol: float = 1e-8, maxiter: int | None = None, seed: int = 0
) -> tuple[Array, Array, Array]:
    """The k largest singular values `s`, descending, and their vectors: NumPy arrays (u, s, vt).

    It computes now, in float64, to the relative tolerance `tol`. Centred data stays sparse. Each
    row of `vt` has its largest value positive.

    >>> import dsparse as ds
    >>> u, s, vt = ds.linalg.svds(ds.diags([1.0, -3.0, 2.0]), 2)
    >>> s.round(6)
    array([3., 2.])
    """
    import scipy.linalg

    matrix = _matrix(a, "svds")
    if not 1 <= integer(k, "k") <= min(matrix.shape):
        raise ValueError(f"k={k} must be from 1 to the shorter side of shape {matrix.shape}")
    if not isinstance(tol, Real) or not tol >= 0:
        raise ValueError(f"tol must be a number from zero up, not {tol!r}")
    given = matrix.dtype if matrix.dtype.kind in "fc" else np.dtype(float)
    wide, is_tall = np.result_type(given, float), matrix.shape[0] >= matrix.shape[1]
    what = f"The singular vectors of shape {matrix.shape}"
    require(3 * sum(matrix.shape) * k * wide.itemsize, what, "compact() drops empty rows.")
    tall = _kept_ready(matrix, wide) if is_tall else _kept_ready(matrix, wide).T
    basis = _leading_space(tall, k, float(tol), maxiter, integer(seed, "seed", 0))
    # Values from the matrix itself have not lost the digits that its square has.
    u, s, turn = scipy.linalg.svd(_applied(tall.__matmul__, basis), full_matrices=False)
    u, vt = (u, turn @ basis.conj().T) if is_tall else (basis.conj() @ turn.T, u.T)
    signs = np.sign(vt[np.arange(k), np.abs(vt).argmax(axis=1)])
    return (
        (u * signs).astype(given),
        s.astype(np.zeros(0, given).real.dtype),
        (vt / signs[:, None]).astype(given),
    )


def _leading_space(tall: Tensor, k: int, tol: float, maxiter: int | None, seed: int) -> Array:
    """Orthonormal columns that span the k leading right singular vectors."""
    import scipy.linalg
    from scipy.sparse.linalg import LinearOperator, eigsh

    size, is_complex = tall.shape[1], tall.dtype.kind == "c"

    def adjoint_times(x: Tensor) -> Tensor:
        return (tall.T @ x.conj()).conj() if is_complex else tall.T @ x

    def checked(values: Array) -> Array:
        if not np.isfinite(values).all():
            raise ValueError("svds needs finite values, but a or its square holds NaN or infinity")
        return values

    def squared(x: Array) -> Array:
        return checked(_applied(lambda own: adjoint_times(tall @ own), x))

    if size <= max(_MOST_DIRECT, 2 * k + 1):
        gram = checked(adjoint_times(tall).to_numpy())
        return np.asarray(scipy.linalg.eigh(gram, subset_by_index=(size - k, size - 1))[1])
    rng = np.random.default_rng(seed)
    start = rng.standard_normal(size).astype(tall.dtype)
    if not (scale := np.linalg.norm(squared(start)) / np.linalg.norm(start)):
        return np.eye(size, k, dtype=tall.dtype)
    # ARPACK's tolerance stops being relative for tiny eigenvalues, so they are scaled to about one.
    operator = LinearOperator((size, size), lambda x: squared(x) / scale, dtype=tall.dtype)
    return np.asarray(
        np.linalg.qr(eigsh(operator, k, tol=tol, maxiter=maxiter, v0=start, rng=rng)[1])[0]
    )
