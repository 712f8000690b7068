"""SciPy's solvers on a tensor. Each of their steps is a product of ours."""

import warnings
from collections.abc import Callable
from functools import cache, partial
from numbers import Real
from typing import Any

import numpy as np

from dsparse.api.sources.asarray import as_node, asarray
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import integer
from dsparse.engine.planning import plan_node
from dsparse.model.machine import current_machine
from dsparse_blocks.core.dtypes import Array, DType, inexact_dtype, real_dtype
from dsparse_blocks.core.memory import fits, require

# Up to this shorter side, one Gram matrix and LAPACK cost less than ARPACK's many passes.
_MAX_DIRECT = 2048

# Of the largest singular value, this share is lost to rounding whatever the method.
_ROUNDING = 1e-13


def _matrix(a: Any, call: str) -> Tensor:
    matrix = Tensor(as_node(a))
    if matrix.ndim != 2:
        raise ValueError(f"{call} needs a matrix, but a has shape {matrix.shape}")
    return matrix


def _kept_ready(matrix: Tensor, dtype: DType) -> Tensor:
    """Persisted for many passes, unless it is too large for this process and must be read again."""
    node = asarray(matrix, dtype=dtype)._node
    on_cluster = current_machine().on_cluster
    if (node.is_resident and not on_cluster) or not (
        on_cluster or fits(2 * plan_node(node).nbytes)
    ):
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
    matrix = _matrix(a, "svds")
    if not 1 <= integer(k, "k") <= min(matrix.shape):
        raise ValueError(f"k={k} must be from 1 to the shorter side of shape {matrix.shape}")
    if not isinstance(tol, Real) or not tol >= 0:
        raise ValueError(f"tol must be a number from zero up, not {tol!r}")
    given = inexact_dtype(matrix.dtype)
    wide, is_tall = np.result_type(given, float), matrix.shape[0] >= matrix.shape[1]
    what = f"The singular vectors of shape {matrix.shape}"
    require(3 * sum(matrix.shape) * k * wide.itemsize, what, "compact() drops empty rows.")
    tall = _kept_ready(matrix, wide) if is_tall else _kept_ready(matrix, wide).T
    largest = float(abs(tall).max())
    if not np.isfinite(largest):
        raise ValueError("svds needs finite values, but a holds NaN or infinity")
    scale = 1 if 1e-50 < largest < 1e50 or not largest else largest  # or its square would not fit
    limit = None if maxiter is None else integer(maxiter, "maxiter", 1)
    rng = np.random.default_rng(integer(seed, "seed", 0))
    u, s, v = _decomposed(tall if scale == 1 else tall / scale, k, float(tol), limit, rng)
    u, s, vt = (u, s * scale, v.conj().T) if is_tall else (v.conj(), s * scale, u.T)
    signs = np.sign(vt[np.arange(k), np.abs(vt).argmax(axis=1)])
    return (
        (u * signs).astype(given),
        s.astype(real_dtype(given)),
        (vt / signs[:, None]).astype(given),
    )


def _adjoint_times(tall: Tensor, x: Tensor) -> Tensor:
    return (tall.T @ x.conj()).conj() if tall.dtype.kind == "c" else tall.T @ x


def _without(basis: Array, x: Array) -> Array:
    return np.asarray(x - basis @ (basis.conj().T @ x))


def _decomposed(
    tall: Tensor, k: int, tol: float, maxiter: int | None, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """(u, s, v). Squaring drowns small values, so those are sought again without the large."""
    import scipy.linalg

    size = tall.shape[1]
    basis, settled = np.eye(size, size if size <= 2 * k + 1 else 0, dtype=tall.dtype), -1
    if size > max(_MAX_DIRECT, 2 * k + 1):
        basis, settled = _further_vectors(tall, basis, k, tol, maxiter, rng), 0
    elif not basis.size:
        gram = _adjoint_times(tall, tall).to_numpy()
        basis = scipy.linalg.eigh(gram, subset_by_index=(size - k, size - 1))[1]
    while True:
        u, s, turn = scipy.linalg.svd(_applied(tall.__matmul__, basis), full_matrices=False)
        v = basis @ turn.conj().T
        errors = np.linalg.norm(_without(v, _applied(partial(_adjoint_times, tall), u)), axis=0)
        is_open = errors[:k] > tol * s[:k] + _ROUNDING * s[0]
        is_open &= s[:k] > _ROUNDING * s[0]
        if not is_open.any():
            break
        if (count := int(is_open.argmax())) <= settled:
            error = (errors[:k] / s[:k])[is_open].max()
            warnings.warn(
                f"svds reached {error:.1e}, not tol={tol:g}", RuntimeWarning, stacklevel=3
            )
            break
        basis, settled = _further_vectors(tall, v[:, :count], k - count, tol, maxiter, rng), count
    return u[:, :k], s[:k], v[:, :k]


def _further_vectors(
    tall: Tensor, known: Array, k: int, tol: float, maxiter: int | None, rng: np.random.Generator
) -> Array:
    """The `known` right singular vectors and the next k, by ARPACK, as orthonormal columns."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    def squared(x: Array) -> Array:
        return _without(
            known, _applied(lambda own: _adjoint_times(tall, tall @ own), _without(known, x))
        )

    size = tall.shape[1]
    found = rng.standard_normal((size, k)).astype(tall.dtype)
    # ARPACK's tolerance stops being relative for tiny eigenvalues, so they are scaled to about one.
    if scale := np.linalg.norm(squared(found[:, 0])) / np.linalg.norm(found[:, 0]):
        operator = LinearOperator((size, size), lambda x: squared(x) / scale, dtype=tall.dtype)
        found = eigsh(operator, k, tol=tol / 4, maxiter=maxiter, v0=found[:, 0], rng=rng)[1]
    return np.asarray(np.linalg.qr(np.hstack([known, found]))[0])
