"""The Kronecker product."""

from typing import Any

from dsparse.api.sources.asarray import as_node
from dsparse.api.tensor import Tensor
from dsparse.nodes.arrays.reshape import with_rank
from dsparse.nodes.products.kron import Kron


def kron(a: Any, b: Any) -> Tensor:
    """The Kronecker product of tensors of any rank, as in NumPy.

    >>> import dsparse as ds
    >>> ds.kron([[1, 0], [0, 2]], [1, 10]).to_numpy()
    array([[ 1, 10,  0,  0],
           [ 0,  0,  2, 20]])
    """
    nodes = as_node(a), as_node(b)
    return Tensor(Kron(*(with_rank(own, max(len(x.shape) for x in nodes)) for own in nodes)))
