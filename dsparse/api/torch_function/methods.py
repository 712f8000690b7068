"""The methods and operators that torch's code expects of a tensor."""

import functools
import inspect
import operator
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

from dsparse.api.arrays.rearranging import tile
from dsparse.api.dispatch import is_operand
from dsparse.api.tensor import Tensor
from dsparse.api.torch_function import shapes
from dsparse.api.torch_function.arithmetic import broadcast
from dsparse.api.torch_function.coverage import (
    OPERATIONS,
    Implementation,
)
from dsparse.api.torch_function.dispatch import TorchFunction, call, frozen, thawed
from dsparse.api.torch_function.mutable import (
    MutableTensor,
    overwrite,
    running_forward,
)

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
_COMPARISONS = "lt le gt ge eq ne".split()
_UNARY = "neg pos abs invert".split()


def _method(name: str) -> Implementation:
    return functools.partial(call, f"Tensor.{name}", OPERATIONS[name.removesuffix("_")])


def _speaks_torch(tensor: Tensor) -> bool:
    """Whether a member that NumPy has too may be meant as torch's."""
    return isinstance(tensor, MutableTensor) or running_forward() is not None


def _missing_member(tensor: Tensor, name: str) -> Any:
    """Torch's methods that NumPy lacks, which a tensor has once torch is imported."""
    torch = sys.modules.get("torch")
    is_torchs = torch and name.removesuffix("_") in OPERATIONS and hasattr(torch.Tensor, name)
    if is_torchs and not hasattr(Tensor, name):
        return MethodType(_method(name), tensor)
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


def _torch_device(named: property) -> property:
    def device(tensor: Tensor) -> Any:
        name = named.__get__(tensor)
        return sys.modules["torch"].device(name) if _speaks_torch(tensor) else name

    return property(device, doc=named.__doc__)


def _tiling_in_torch(numpy_repeat: Implementation) -> Implementation:
    """Torch's `repeat` is NumPy's `tile`, and NumPy's would take the same arguments in silence."""

    @functools.wraps(numpy_repeat)
    def repeat(tensor: Tensor, /, *arguments: Any, **options: Any) -> Any:
        if options or not _speaks_torch(tensor):
            return numpy_repeat(tensor, *arguments, **options)
        return thawed(tile(frozen(tensor), arguments[0] if len(arguments) == 1 else arguments))

    return repeat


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
            return thawed(numpy_method(Tensor(tensor._node), *arguments, **options))

    method.__name__, method.__doc__ = name, numpy_method.__doc__
    return method


def _operator(name: str, form: str = "") -> Callable[..., Any]:
    """An operator of a mutable tensor. `form` is "r" if reflected, and "i" if in place."""
    function = getattr(operator, f"__{name}__")

    def method(tensor: Tensor, *others: Any) -> Any:
        if not all(map(is_operand, others)):
            return NotImplemented
        operands = frozen((*others, tensor) if form == "r" else (tensor, *others))
        result = function(*operands) if name == "matmul" else broadcast(function, *operands)
        return overwrite(tensor, result, f"Tensor.__i{name}__") if form == "i" else thawed(result)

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
        "device": _torch_device(inspect.getattr_static(Tensor, "device")),
        "repeat": _tiling_in_torch(inspect.getattr_static(Tensor, "repeat")),
        "__getattr__": _missing_member,
        "__torch_function__": TorchFunction(),
    }


def mutable_members() -> dict[str, Any]:
    members = {name: _torch_first(name, getattr(Tensor, name)) for name in _shared_names()}
    members |= {f"__{name}__": _operator(name) for name in _COMPARISONS + _UNARY}
    for form in ("", "r", "i"):
        members |= {f"__{form}{name}__": _operator(name, form) for name in _ARITHMETIC}
    members["__getitem__"] = lambda tensor, index: call(
        "Tensor.__getitem__", shapes.getitem, tensor, index
    )
    return members | {"__setitem__": _assign_item}


def _shared_names() -> list[str]:
    return [name for name in OPERATIONS if hasattr(Tensor, name)]
