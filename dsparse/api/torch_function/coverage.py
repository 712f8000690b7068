"""The tables of the torch functions that are covered.

An implementation has torch's arguments, is given immutable tensors, and changes nothing. It returns
a new tensor, a `View` of its input, or the input itself where torch does. In-place forms, with
`inplace=True` or a name that ends in an underscore, are derived from it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from dsparse.api.tensor import Tensor

Implementation = Callable[..., Any]
Table = dict[str, Implementation]
_Function = TypeVar("_Function", bound=Implementation)

FUNCTIONAL: Table = {}  # by name in `torch.nn.functional`
OPERATIONS: Table = {}  # by name in `torch`, or among the methods of `torch.Tensor`
FUNCTIONS_ONLY: Table = {}  # by name in `torch`, where the method has other arguments


def covers(names: str, *tables: Table) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        for table in tables:
            table.update(dict.fromkeys(names.split(), function))
        return function

    return register


class View(NamedTuple):
    """A result that shares memory with its input in torch, so a change to either shows in both."""

    read: Callable[[Tensor], Tensor]  # the view's value, from the input's
    write: Callable[[Tensor], Tensor] | None = None  # the reverse, unless the view is only a part
    is_reshape: bool = False  # which keeps its input's contiguity, and copies if there is none
