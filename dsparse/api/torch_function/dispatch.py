"""`__torch_function__`: from a call of torch to its implementation, and back."""

import functools
import inspect
import sys
from collections.abc import Mapping, Sequence
from types import MethodType
from typing import Any

from dsparse.api.tensor import Tensor

# Importing these fills the tables.
from dsparse.api.torch_function import activations, arithmetic, layers, resampling, shapes  # noqa: F401
from dsparse.api.torch_function.coverage import (
    FUNCTIONAL,
    FUNCTIONS_ONLY,
    OPERATIONS,
    Implementation,
    View,
)
from dsparse.api.torch_function.mutable import (
    MutableTensor,
    as_mutable,
    overwrite,
    view_of,
)

_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}  # which torch's functions take too

_signature = functools.cache(inspect.signature)


@functools.cache
def _covered_functions() -> dict[Any, tuple[str, Implementation]]:
    """The name and implementation of each covered function of torch."""
    torch, covered = sys.modules["torch"], {}
    for module, table in ((torch, OPERATIONS | FUNCTIONS_ONLY), (torch.nn.functional, FUNCTIONAL)):
        for name, implementation in table.items():
            for form in (name, f"{name}_"):
                if callable(function := getattr(module, form, None)):
                    covered[function] = f"{module.__name__}.{form}", implementation
    return covered


def frozen(value: Any) -> Any:
    """An argument, with each tensor in it replaced by an ordinary one of its present value."""
    if type(value) in (list, tuple):
        return type(value)(map(frozen, value))
    return Tensor(as_mutable(value)._node) if isinstance(value, Tensor) else value


def thawed(result: Any, source: Any = None, frozen_source: Any = None) -> Any:
    """A result as torch's would be: changeable, and sharing memory with `source` where it does."""
    if isinstance(result, View):
        return view_of(as_mutable(source), result)
    if isinstance(result, Tensor):
        return as_mutable(source) if result is frozen_source else MutableTensor(result._node)
    if type(result) is tuple or hasattr(result, "_make"):
        items = [thawed(item, source, frozen_source) for item in result]
        return getattr(result, "_make", tuple)(items)
    return result


def call(name: str, implementation: Implementation, /, *arguments: Any, **options: Any) -> Any:
    is_in_place = options.pop("inplace", False) or (name[-1] == "_" and name[-2] != "_")
    options = {key: value for key, value in options.items() if key != "out" or value is not None}
    try:
        bound = _signature(implementation).bind(*arguments, **options)
    except TypeError as error:
        raise TypeError(f"{name} of a dsparse.Tensor: {error}") from None
    source, *others = bound.args
    value = frozen(source)
    keywords = {key: frozen(argument) for key, argument in bound.kwargs.items()}
    result = implementation(value, *map(frozen, others), **keywords)
    if is_in_place and result is not value:
        if not isinstance(source, Tensor) or not isinstance(result, Tensor):
            raise TypeError(f"{name} in place is not supported for a dsparse.Tensor")
        return overwrite(source, result, name)
    return thawed(result, source, value)


def _torch_function(
    cls: type,
    function: Any,
    types: Any,
    arguments: Sequence[Any] = (),
    options: Mapping[str, Any] | None = None,
) -> Any:
    if (covered := _covered_functions().get(function)) is None:
        # For an operator of a torch tensor, a TypeError makes Python try the reflected one.
        name = sys.modules["torch"].overrides.resolve_name(function)
        raise TypeError(
            f"{name or getattr(function, '__name__', function)} is not supported for a "
            "dsparse.Tensor. To make the tensor dense for it, call to_torch('dense')."
        )
    renamed = {_NUMPY_KEYWORDS.get(key, key): value for key, value in (options or {}).items()}
    return call(*covered, *arguments, **renamed)


class TorchFunction:
    """`__torch_function__`, which a 0-d integer lacks so that torch can take it as a size."""

    def __get__(self, tensor: Tensor | None, owner: type) -> MethodType:
        if type(tensor) is Tensor and not tensor.shape and tensor.dtype.kind in "iu":
            raise AttributeError("__torch_function__")
        return MethodType(_torch_function, owner)
