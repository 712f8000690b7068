"""The Kronecker product."""

from typing import Any

from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.nodes.arrays.reshape import with_rank
from dsparse.nodes.products.kron import Kron


def kron(a: Any, b: Any) -> Tensor:
    """Return a lazy tensor of the Kronecker product of `a` and `b`, of any rank, as in NumPy.

    >>> ds.kron([[1, 0], [0, 2]], [1, 10]).to_numpy()
    array([[ 1, 10,  0,  0],
           [ 0,  0,  2, 20]])
    """
    nodes = as_node(a), as_node(b)
    return Tensor(Kron(*(with_rank(node, max(len(n.shape) for n in nodes)) for node in nodes)))
