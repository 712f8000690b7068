"""What NumPy's functions and Python's operators do with a tensor."""

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

import dsparse

Operator = Callable[[Any, Any], "dsparse.Tensor"]

_REDUCTIONS = {
    np.add: "sum",
    np.multiply: "prod",
    np.minimum: "min",
    np.maximum: "max",
    np.logical_or: "any",
    np.logical_and: "all",
}
_ALIASES = {"amax": "max", "amin": "min", "around": "round"}

# NumPy has these names too, but with other meanings.
_UNLIKE_NUMPY = frozenset({"convolve", "correlate"})


def _is_operand(value: Any) -> bool:
    return isinstance(value, int | float | complex | list | tuple | range) or (
        hasattr(value, "shape") and hasattr(value, "dtype")
    )


def apply_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]
) -> Any:
    from dsparse.ops.elementwise import call_ufunc

    if not all(map(_is_operand, inputs)):
        return NotImplemented
    if ufunc is np.matmul and method == "__call__" and options.keys() <= {"dtype"}:
        return dsparse.matmul(*inputs, **options)
    if ufunc.signature is None and method == "__call__":
        return call_ufunc(ufunc, *inputs, **options)
    if ufunc.signature is None and method == "outer":
        left, right = map(dsparse.asarray, inputs)
        return call_ufunc(ufunc, left.reshape(left.shape + (1,) * right.ndim), right, **options)
    if method == "reduce" and ufunc in _REDUCTIONS:
        given = {name: own for name, own in options.items() if own is not None or name == "axis"}
        return getattr(dsparse, _REDUCTIONS[ufunc])(*inputs, **{"axis": 0} | given)
    return NotImplemented


@cache
def _functions() -> dict[Any, Callable[..., Any]]:
    names = {name: name for name in dsparse.__all__ if name not in _UNLIKE_NUMPY} | _ALIASES
    table = {
        getattr(np, theirs): getattr(dsparse, ours)
        for theirs, ours in names.items()
        if hasattr(np, theirs)
    }
    table[np.linalg.norm] = dsparse.linalg.norm
    table[np.shape], table[np.ndim] = operator.attrgetter("shape"), operator.attrgetter("ndim")
    table[np.size] = lambda a, axis=None: a.size if axis is None else a.shape[axis]
    table[np.where] = lambda *given: (dsparse.where if given[1:] else dsparse.nonzero)(*given)
    table[np.iscomplexobj] = lambda x: x.dtype.kind == "c"
    table[np.result_type] = lambda *given: np.result_type(
        *(own.dtype if isinstance(own, dsparse.Tensor) else own for own in given)
    )
    return table


def apply_function(function: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if function not in _functions():
        raise TypeError(
            f"{function.__module__}.{function.__name__} is not supported for a dsparse.Tensor. "
            "To make the tensor dense for it, call to_numpy()."
        )
    given = {name: own for name, own in options.items() if name != "out" or own is not None}
    return _functions()[function](*arguments, **given)


def unary(ufunc: np.ufunc) -> Callable[[Any], "dsparse.Tensor"]:
    return lambda self: ufunc(self)


def binary(function: Any, reflected: bool = False) -> Operator:
    """An operator's method, from a ufunc or from the operator itself."""

    def method(self: Any, other: Any) -> Any:
        from dsparse.ops.elementwise import call_ufunc, cellwise

        if not _is_operand(other):
            return NotImplemented
        sparse_matrix = getattr(sys.modules.get("scipy.sparse"), "spmatrix", ())
        if reflected and function is np.multiply and isinstance(other, sparse_matrix):
            raise TypeError("* of a SciPy matrix is ambiguous here; use @ or dsparse.multiply()")
        operands = (other, self) if reflected else (self, other)
        if isinstance(function, np.ufunc):
            return call_ufunc(function, *operands)
        return cellwise(function.__name__, function, operands)

    return method


def both_ways(function: Any) -> tuple[Operator, Operator]:
    return binary(function), binary(function, reflected=True)


class Method:
    """The public function of this name, or of the one given, as a method."""

    def __init__(self, name: str | None = None) -> None:
        self._name = name

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = self._name or name

    def __get__(self, tensor: Any, owner: type | None = None) -> Callable[..., "dsparse.Tensor"]:
        return getattr(dsparse, str(self._name)).__get__(tensor, owner)  # type: ignore[no-any-return]


def is_asked_by_scipy_operator() -> bool:
    """Whether `__array__` was called by an operator of SciPy's, with the tensor on its right.

    Those defer only to what NumPy cannot convert, and would otherwise make the tensor dense.
    """
    frame: Any = sys._getframe(2)
    while frame and frame.f_globals.get("__name__", "").startswith("scipy.sparse._"):
        if frame.f_code.co_name in _SCIPY_OPERATORS:
            return True
        frame = frame.f_back
    return False


_SCIPY_OPERATORS = frozenset(
    f"__{name}__" for name in "matmul mul truediv add sub eq ne lt le gt ge".split()
)
