"""The operators and methods of `Tensor` that are public functions, attached on import."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dsparse.api import dispatch
from dsparse.api.arrays.elementwise import call_ufunc, elementwise, imag, real
from dsparse.api.arrays.indexing import getitem
from dsparse.api.arrays.reshape import reshape
from dsparse.api.arrays.updates import at
from dsparse.api.products.matmul import matmul
from dsparse.api.tensor import Tensor
from dsparse.api.torch_function import methods as torch_methods
from dsparse.api.torch_function.mutable import MutableTensor
from dsparse.common.callers import warn_caller
from dsparse.interop.convert import is_a

_METHODS = """
sum prod mean var std min max argmin argmax any all count_nonzero astype clip round conjugate conj
dot nonzero ravel squeeze swapaxes take diagonal map_entries map_blocks
argsort cumsum cumprod repeat searchsorted trace multiply power
""".split()

_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "divmod": np.divmod,
    "pow": operator.pow,  # squares faster than np.power
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_COMPARISONS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
_COMPARISONS |= {"eq": np.equal, "ne": np.not_equal}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}

_ELEMENT_WISE = (
    "* of a tensor and a SciPy matrix is element-wise, though that class means a matrix product by "
    "it. Use @ for the product, or multiply() to say that element-wise is meant."
)


def _unary(ufunc: np.ufunc) -> Callable[[Tensor], Any]:
    return lambda self: elementwise(ufunc.__name__, ufunc, (self,))


def _binary(function: Any, reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    """The method for a binary operator. `function` is a ufunc or comes from `operator`."""

    def method(self: Tensor, other: Any) -> Any:
        if not dispatch.is_operand(other):
            return NotImplemented
        if function is np.multiply and is_a(other, "scipy.sparse", "spmatrix"):
            if reflected:
                raise TypeError(
                    "* of a SciPy matrix is ambiguous here; use @ or dsparse.multiply()"
                )
            warn_caller(_ELEMENT_WISE)
        operands = (other, self) if reflected else (self, other)
        if function is np.divmod:  # which gives a pair
            return call_ufunc(function, *operands)
        return elementwise(function.__name__, function, operands)

    return method


def _reshape(self: Tensor, *shape: Any, order: str = "C") -> Tensor:
    """Return a lazy tensor in a new `shape`, a tuple or separate sizes. `order` must be "C".

    >>> ds.eye(2).reshape(1, -1).to_numpy()
    array([[1., 0., 0., 1.]])
    """
    return reshape(self, shape[0] if len(shape) == 1 else shape, order)


def attach(public: Mapping[str, Any]) -> None:
    """Attach operators and methods to `Tensor`. `public` maps names to the public functions."""
    special: dict[str, Any] = {
        **{name: _binary(function) for name, function in (_ARITHMETIC | _COMPARISONS).items()},
        **{f"r{name}": _binary(function, True) for name, function in _ARITHMETIC.items()},
        **{name: _unary(ufunc) for name, ufunc in _UNARY.items()},
        "matmul": matmul,
        "rmatmul": lambda self, other: matmul(other, self),
        "getitem": getitem,
        "array_ufunc": dispatch.apply_ufunc,
        "array_function": dispatch.apply_function,
    }
    members = {name: public[name] for name in _METHODS}
    members |= {"flatten": public["ravel"], "reshape": _reshape}
    members |= {"real": property(real), "imag": property(imag), "at": property(at)}
    members |= {f"__{name}__": method for name, method in special.items()}
    for name, member in members.items():
        setattr(Tensor, name, member)
    for owner, added in (
        (MutableTensor, torch_methods.mutable_members()),
        (Tensor, torch_methods.ordinary_members()),
    ):
        for name, member in added.items():
            setattr(owner, name, member)
    dispatch.register_functions(public)
