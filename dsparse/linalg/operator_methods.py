"""`matvec` and `rmatvec`, by which SciPy's solvers know a tensor for a linear operator."""

import weakref
from typing import Any

from dsparse.api.tensor import Tensor
from dsparse.interop.convert import as_array
from dsparse.linalg.solvers import aslinearoperator
from dsparse.model.node import Node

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


def attach() -> None:
    for method in (matvec, rmatvec):
        setattr(Tensor, method.__name__, property(method))
