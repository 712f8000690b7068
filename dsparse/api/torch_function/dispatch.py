"""Calls from torch to their implementations: `__torch_function__`, and torch's methods."""

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from types import MethodType
from typing import Any

from dsparse.api.dispatch import is_operand
from dsparse.api.tensor import Tensor
from dsparse.api.torch_function import activations, layers, resampling, shapes  # noqa: F401
from dsparse.api.torch_function.arithmetic import broadcast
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
    running_forward,
    view_of,
)

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
_COMPARISONS = "lt le gt ge eq ne".split()
_UNARY = "neg pos abs invert".split()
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


def _frozen(value: Any) -> Any:
    """An argument, with each tensor in it replaced by an ordinary one of its present value."""
    if type(value) in (list, tuple):
        return type(value)(map(_frozen, value))
    return Tensor(as_mutable(value)._node) if isinstance(value, Tensor) else value


def _thawed(result: Any, source: Any = None, frozen_source: Any = None) -> Any:
    """A result as torch's would be: changeable, and sharing memory with `source` where it does."""
    if isinstance(result, View):
        return view_of(as_mutable(source), result)
    if isinstance(result, Tensor):
        return as_mutable(source) if result is frozen_source else MutableTensor(result._node)
    if type(result) is tuple or hasattr(result, "_make"):
        items = [_thawed(item, source, frozen_source) for item in result]
        return getattr(result, "_make", tuple)(items)
    return result


def _call(name: str, implementation: Implementation, /, *arguments: Any, **options: Any) -> Any:
    is_in_place = options.pop("inplace", False) or (name[-1] == "_" and name[-2] != "_")
    options = {key: value for key, value in options.items() if key != "out" or value is not None}
    try:
        bound = _signature(implementation).bind(*arguments, **options)
    except TypeError as error:
        raise TypeError(f"{name} of a dsparse.Tensor: {error}") from None
    source, *others = bound.args
    frozen = _frozen(source)
    keywords = {key: _frozen(value) for key, value in bound.kwargs.items()}
    result = implementation(frozen, *map(_frozen, others), **keywords)
    if is_in_place and result is not frozen:
        if not isinstance(source, Tensor) or not isinstance(result, Tensor):
            raise TypeError(f"{name} in place is not supported for a dsparse.Tensor")
        return overwrite(source, result, name)
    return _thawed(result, source, frozen)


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
    return _call(*covered, *arguments, **renamed)


class _UnlessInteger:
    """`__torch_function__`, which a 0-d integer lacks so that torch can take it as a size."""

    def __get__(self, tensor: Tensor | None, owner: type) -> MethodType:
        if type(tensor) is Tensor and not tensor.shape and tensor.dtype.kind in "iu":
            raise AttributeError("__torch_function__")
        return MethodType(_torch_function, owner)


def _method(name: str) -> Implementation:
    return functools.partial(_call, f"Tensor.{name}", OPERATIONS[name.removesuffix("_")])


def _speaks_torch(tensor: Tensor) -> bool:
    """Whether a member that NumPy has too may be meant as torch's."""
    return isinstance(tensor, MutableTensor) or running_forward() is not None


def _missing_member(tensor: Tensor, name: str) -> Any:
    """Torch's methods that NumPy lacks, which a tensor has once torch is imported."""
    if (torch := sys.modules.get("torch")) and not hasattr(Tensor, name):
        if name.removesuffix("_") in OPERATIONS and hasattr(torch.Tensor, name):
            return MethodType(_method(name), tensor)
        if name == "device" and _speaks_torch(tensor):
            return torch.device("cpu")
    return object.__getattribute__(tensor, name)  # for its error, which may be a property's own


class _Size(int):
    """The number of cells, as in NumPy, which can also be called, as in torch."""

    shape_of: Tensor

    def __call__(self, dim: int | None = None) -> Any:
        shape = self.shape_of.shape
        return sys.modules["torch"].Size(shape) if dim is None else shape[dim]

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def _callable_size(cells: property) -> property:
    def size(tensor: Tensor) -> int:
        count: int = cells.__get__(tensor)
        if not _speaks_torch(tensor):
            return count
        both = _Size(count)
        both.shape_of = tensor
        return both

    return property(size, doc=cells.__doc__)


def _numpy_first(name: str, numpy_method: Implementation) -> Implementation:
    """For an ordinary tensor: inside a model, arguments that NumPy refuses are taken as torch's."""

    @functools.wraps(numpy_method)
    def method(tensor: Tensor, /, *arguments: Any, **options: Any) -> Any:
        try:
            return numpy_method(tensor, *arguments, **options)
        except (TypeError, ValueError):
            if running_forward() is None:
                raise
        return _method(name)(tensor, *arguments, **options)

    return method


def _torch_first(name: str, numpy_method: Implementation) -> Implementation:
    """For a mutable tensor: arguments that torch refuses, such as `axis=`, are taken as NumPy's."""

    def method(tensor: Tensor, /, *arguments: Any, **options: Any) -> Any:
        try:
            return _method(name)(tensor, *arguments, **options)
        except TypeError:
            return _thawed(numpy_method(Tensor(tensor._node), *arguments, **options))

    method.__name__, method.__doc__ = name, numpy_method.__doc__
    return method


def _operator(name: str, form: str = "") -> Callable[..., Any]:
    """An operator of a mutable tensor. `form` is "r" if reflected, and "i" if in place."""
    function = getattr(operator, f"__{name}__")

    def method(tensor: Tensor, *others: Any) -> Any:
        if not all(map(is_operand, others)):
            return NotImplemented
        operands = _frozen((*others, tensor) if form == "r" else (tensor, *others))
        result = function(*operands) if name == "matmul" else broadcast(function, *operands)
        return overwrite(tensor, result, f"Tensor.__i{name}__") if form == "i" else _thawed(result)

    return method


def _assign_item(tensor: Tensor, index: Any, value: Any) -> None:
    raise TypeError("Tensor.__setitem__ is not supported for a dsparse.Tensor; use cat or where")


def ordinary_members() -> dict[str, Any]:
    """What `Tensor` gains or has replaced, once it has NumPy's methods."""
    members: dict[str, Any] = {
        name: _numpy_first(name, getattr(Tensor, name)) for name in _shared_names()
    }
    return members | {
        "size": _callable_size(inspect.getattr_static(Tensor, "size")),
        "__getattr__": _missing_member,
        "__torch_function__": _UnlessInteger(),
    }


def mutable_members() -> dict[str, Any]:
    members = {name: _torch_first(name, getattr(Tensor, name)) for name in _shared_names()}
    members |= {f"__{name}__": _operator(name) for name in _COMPARISONS + _UNARY}
    for form in ("", "r", "i"):
        members |= {f"__{form}{name}__": _operator(name, form) for name in _ARITHMETIC}
    members["__getitem__"] = lambda tensor, index: _call(
        "Tensor.__getitem__", shapes.getitem, tensor, index
    )
    return members | {"__setitem__": _assign_item}


def _shared_names() -> list[str]:
    return [name for name in OPERATIONS if hasattr(Tensor, name)]
