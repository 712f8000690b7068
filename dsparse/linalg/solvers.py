"""SciPy's solvers on a tensor. Each iteration multiplies the tensor by a dense array."""

import inspect
import warnings
from collections.abc import Callable
from functools import cache, partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from dsparse.api.sources.asarray import as_node, asarray
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import integer
from dsparse.engine.direct import run_directly
from dsparse.engine.keeping import kept_for_passes
from dsparse.model.machine import local_threads
from dsparse.model.node import bottom_up
from dsparse.nodes.products.costs import block_seconds
from dsparse.run.execute import may_bypass_dask
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import Array, DType, inexact_dtype, real_dtype
from dsparse_blocks.core.export import dense_view
from dsparse_blocks.core.memory import require
from dsparse_blocks.core.threads import IdleThreads
from dsparse_blocks.products.with_fill import matmul

# Up to this shorter side, one Gram matrix and LAPACK cost less than ARPACK's many passes.
_MAX_DIRECT = 2048

# Errors below this fraction of the largest singular value are rounding, whatever the method.
_ROUNDING = 1e-13


def _as_matrix(a: Any, call: str) -> Tensor:
    matrix = Tensor(as_node(a))
    if matrix.ndim != 2:
        raise ValueError(f"{call} needs a matrix, but a has shape {matrix.shape}")
    return matrix


def _persisted(matrix: Tensor, dtype: DType) -> Tensor:
    return Tensor(kept_for_passes(asarray(matrix, dtype=dtype)._node))


def _apply(product: Callable[[Tensor], Tensor], x: Array) -> Array:
    return product(asarray(np.asarray(x), copy=False)).to_numpy()


class _Side(NamedTuple):
    tensor: Tensor
    block: Block | None  # all of it, if that is one block in this process

    @staticmethod
    def of(tensor: Tensor) -> "_Side":
        node = tensor._node
        held = run_directly(bottom_up([node]), [node], 0) if node.is_resident else None
        return _Side(tensor, held[0].whole if held else None)


def _times(side: _Side, x: Array) -> Array:
    """A solver's vector needs no snapshot or expression, which outweigh a small product."""
    if side.block is not None and x.ndim == 1 and len(x) and may_bypass_dask({}):
        vector = Block(x.shape, (0,), np.asarray(x, side.block.dtype)[None])
        if not block_seconds(side.block, vector, vector.dtype):
            with IdleThreads(local_threads()):
                return np.array(dense_view(matmul(side.block, vector)))
    return _apply(side.tensor.__matmul__, x)


def aslinearoperator(a: Any) -> Any:
    """Return the matrix `a` as a SciPy `LinearOperator`, for `cg`, `lsqr`, `eigsh` and the like.

    A lazy matrix is persisted at the first product, if there is room for it.

    >>> import scipy.sparse.linalg
    >>> a = ds.linalg.aslinearoperator(ds.diags([1.0, 2.0, 4.0]))
    >>> scipy.sparse.linalg.cg(a, [1, 1, 1])[0].round(6)
    array([1.  , 0.5 , 0.25])
    """
    from scipy.sparse.linalg import LinearOperator

    matrix = _as_matrix(a, "aslinearoperator")

    @cache
    def in_dtype(dtype: DType) -> tuple[_Side, _Side]:
        persisted = _persisted(matrix, dtype)
        return _Side.of(persisted), _Side.of(persisted.T)

    def forward(x: Array) -> Array:
        return _times(in_dtype(np.promote_types(matrix.dtype, x.dtype))[0], x)

    def adjoint(x: Array) -> Array:
        return _times(in_dtype(np.promote_types(matrix.dtype, x.dtype))[1], x.conj()).conj()

    return LinearOperator(matrix.shape, forward, adjoint, forward, matrix.dtype, adjoint)


def svds(
    a: Any, k: int = 6, *, tol: float = 1e-8, maxiter: int | None = None, seed: int = 0
) -> tuple[Array, Array, Array]:
    """Compute the `k` largest singular values of `a` now, and return NumPy arrays (u, s, vt).

    It works in float64, and centred data stays sparse. `s` is descending, and the value of largest
    magnitude in each row of `vt` is positive.
    tol, maxiter, seed: the relative tolerance; ARPACK's iteration limit; the seed of its start.

    >>> u, s, vt = ds.linalg.svds(ds.diags([1.0, -3.0, 2.0]), 2)
    >>> s.round(6)
    array([3., 2.])
    """
    matrix = _as_matrix(a, "svds")
    if not 1 <= integer(k, "k") <= min(matrix.shape):
        raise ValueError(f"k={k} must be from 1 to the shorter side of shape {matrix.shape}")
    if not isinstance(tol, Real) or not tol >= 0:
        raise ValueError(f"tol must be a number from zero up, not {tol!r}")
    dtype = inexact_dtype(matrix.dtype)
    wide, is_tall = np.result_type(dtype, float), matrix.shape[0] >= matrix.shape[1]
    what = f"The singular vectors of shape {matrix.shape}"
    require(3 * sum(matrix.shape) * k * wide.itemsize, what, "compact() drops empty rows.")
    tall = _persisted(matrix, wide) if is_tall else _persisted(matrix, wide).T
    largest = float(abs(tall).max())
    if not np.isfinite(largest):
        raise ValueError("svds needs finite values, but a holds NaN or infinity")
    scale = 1 if 1e-50 < largest < 1e50 or not largest else largest  # keeps squares in range
    limit = None if maxiter is None else integer(maxiter, "maxiter", 1)
    rng = np.random.default_rng(integer(seed, "seed", 0))
    u, s, v = _tall_svd(tall if scale == 1 else tall / scale, k, float(tol), limit, rng)
    u, s, vt = (u, s * scale, v.conj().T) if is_tall else (v.conj(), s * scale, u.T)
    signs = np.sign(vt[np.arange(k), np.abs(vt).argmax(axis=1)])
    u, vt = u * signs, vt / signs[:, None]
    return u.astype(dtype), s.astype(real_dtype(dtype)), vt.astype(dtype)


def _adjoint_times(tall: Tensor, x: Tensor) -> Tensor:
    return (tall.T @ x.conj()).conj() if tall.dtype.kind == "c" else tall.T @ x


def _project_out(basis: Array, x: Array) -> Array:
    return np.asarray(x - basis @ (basis.conj().T @ x))


def _tall_svd(
    tall: Tensor, k: int, tol: float, maxiter: int | None, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """The k largest singular triplets (u, s, v), from the eigenvectors of the Gram matrix.

    Squaring loses small values, so those are sought again with the converged vectors projected out.
    """
    import scipy.linalg

    size = tall.shape[1]
    basis, converged = np.eye(size, size if size <= 2 * k + 1 else 0, dtype=tall.dtype), -1
    if size > max(_MAX_DIRECT, 2 * k + 1):
        basis, converged = _extend_basis(tall, basis, k, tol, maxiter, rng), 0
    elif not basis.size:
        gram = _adjoint_times(tall, tall).to_numpy()
        basis = scipy.linalg.eigh(gram, subset_by_index=(size - k, size - 1))[1]
    while True:
        u, s, rotation = scipy.linalg.svd(_apply(tall.__matmul__, basis), full_matrices=False)
        v = basis @ rotation.conj().T
        errors = np.linalg.norm(_project_out(v, _apply(partial(_adjoint_times, tall), u)), axis=0)
        is_inexact = errors[:k] > tol * s[:k] + _ROUNDING * s[0]
        is_inexact &= s[:k] > _ROUNDING * s[0]
        if not is_inexact.any():
            break
        if (count := int(is_inexact.argmax())) <= converged:
            error = (errors[:k] / s[:k])[is_inexact].max()
            message = f"svds reached {error:.1e}, not tol={tol:g}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
            break
        basis, converged = _extend_basis(tall, v[:, :count], k - count, tol, maxiter, rng), count
    return u[:, :k], s[:k], v[:, :k]


def _extend_basis(
    tall: Tensor, known: Array, k: int, tol: float, maxiter: int | None, rng: np.random.Generator
) -> Array:
    """The `known` right singular vectors and the next k, by ARPACK, as orthonormal columns."""
    from scipy.sparse.linalg import LinearOperator, eigsh

    seeded = {"rng": rng} if "rng" in inspect.signature(eigsh).parameters else {}  # SciPy 1.17 on

    def gram_times(x: Array) -> Array:
        product = _apply(lambda v: _adjoint_times(tall, tall @ v), _project_out(known, x))
        return _project_out(known, product)

    size = tall.shape[1]
    vectors = rng.standard_normal((size, k)).astype(tall.dtype)
    # ARPACK's tolerance stops being relative for tiny eigenvalues, so they are scaled to about one.
    if scale := np.linalg.norm(gram_times(vectors[:, 0])) / np.linalg.norm(vectors[:, 0]):
        operator = LinearOperator((size, size), lambda x: gram_times(x) / scale, dtype=tall.dtype)
        vectors = eigsh(operator, k, tol=tol / 4, maxiter=maxiter, v0=vectors[:, 0], **seeded)[1]
    return np.asarray(np.linalg.qr(np.hstack([known, vectors]))[0])
