"""`matvec` and `rmatvec`, by which SciPy's solvers know a tensor for a linear operator."""

import weakref
from typing import Any

import numpy as np

from dsparse.api.dispatch import register_function
from dsparse.api.sources.asarray import asarray
from dsparse.api.tensor import Tensor
from dsparse.common.callers import is_within
from dsparse.interop.convert import as_array
from dsparse.linalg.solvers import aslinearoperator
from dsparse.model.node import Node
from dsparse_blocks.core.dtypes import Array

# A solver holds both methods while it runs. So they share one operator, which persists a lazy
# matrix once, and its blocks are freed with the solver instead of staying with the tensor.
_operators: weakref.WeakValueDictionary[Node, Any] = weakref.WeakValueDictionary()


def _operator(tensor: Tensor) -> Any:
    if tensor.ndim != 2:
        raise AttributeError(f"matvec needs a matrix, but the tensor has shape {tensor.shape}")
    return _operators.setdefault(tensor._node, aslinearoperator(tensor))


def matvec(tensor: Tensor) -> Any:
    """Return the function that gives this matrix times a vector, as a NumPy array.

    With it, SciPy's `cg`, `lsqr`, `eigsh` and the like take the tensor as it is.

    >>> ds.diags([1.0, 2.0]).matvec([3, 4])
    array([3., 8.])
    """
    operator = _operator(tensor)
    return lambda x: operator.matvec(as_array(x, "x"))


def rmatvec(tensor: Tensor) -> Any:
    """Return the function that gives this matrix's conjugate transpose times a vector.

    >>> ds.eye(2, k=1).rmatvec([3, 4])
    array([0., 3.])
    """
    operator = _operator(tensor)
    return lambda x: operator.rmatvec(as_array(x, "x"))


class _EagerMatrix:
    """From 1.18, SciPy takes a tensor for an array, and needs its products to be NumPy's arrays."""

    def __init__(self, operator: Any) -> None:
        self._operator, self.shape, self.dtype = operator, operator.shape, operator.dtype
        self.ndim = 2

    def __matmul__(self, x: Array) -> Any:
        return self._operator @ x

    @property
    def T(self) -> "_EagerMatrix":
        return _EagerMatrix(self._operator.T)

    def conjugate(self) -> "_EagerMatrix":
        return _EagerMatrix(self._operator.T.H)


def _atleast_2d(*arrays: Any) -> Any:
    """NumPy's, lazily. It is also all that SciPy's `aslinearoperator` asks of an array."""
    tensors = [x.reshape((1,) * (2 - x.ndim) + x.shape) for x in map(asarray, arrays)]
    if is_within("scipy", "aslinearoperator"):
        return _EagerMatrix(_operator(arrays[0]))
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def attach() -> None:
    register_function(np.atleast_2d, _atleast_2d)
    for method in (matvec, rmatvec):
        setattr(Tensor, method.__name__, property(method))
