"""The part of `Tensor` that makes it behave as a NumPy array does."""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

import dsparse
from dsparse import protocols
from dsparse.protocols import Method, binary, both_ways, unary
from dsparse_blocks.dtypes import Array
from dsparse_blocks.memory import TooLargeError, format_bytes

# Libraries call `np.asarray` on whatever they are given, which must not fill memory unasked.
_MOST_IMPLICIT_BYTES = 256 << 20


class ArrayMethods:
    sum, prod, mean, var, std = Method(), Method(), Method(), Method(), Method()
    min, max, argmin, argmax = Method(), Method(), Method(), Method()
    any, all, count_nonzero = Method(), Method(), Method()
    astype, clip, round = Method(), Method(), Method()
    conjugate, conj, dot, nonzero = Method(), Method(), Method(), Method()
    ravel, flatten, squeeze, swapaxes = Method(), Method("ravel"), Method(), Method()
    take, diagonal, map_entries, map_blocks = Method(), Method(), Method(), Method()

    __add__, __radd__ = both_ways(np.add)
    __sub__, __rsub__ = both_ways(np.subtract)
    __mul__, __rmul__ = both_ways(np.multiply)
    __truediv__, __rtruediv__ = both_ways(np.divide)
    __floordiv__, __rfloordiv__ = both_ways(np.floor_divide)
    __mod__, __rmod__ = both_ways(np.remainder)
    __divmod__: Any = binary(np.divmod)  # which gives a pair
    __rdivmod__: Any = binary(np.divmod, reflected=True)
    __pow__, __rpow__ = both_ways(operator.pow)  # which squares faster than the ufunc
    __lshift__, __rlshift__ = both_ways(np.left_shift)
    __rshift__, __rrshift__ = both_ways(np.right_shift)
    __and__, __rand__ = both_ways(np.bitwise_and)
    __or__, __ror__ = both_ways(np.bitwise_or)
    __xor__, __rxor__ = both_ways(np.bitwise_xor)
    __lt__, __le__ = binary(np.less), binary(np.less_equal)
    __gt__, __ge__ = binary(np.greater), binary(np.greater_equal)
    __eq__, __ne__ = binary(np.equal), binary(np.not_equal)  # type: ignore[assignment]
    __neg__, __pos__ = unary(np.negative), unary(np.positive)
    __abs__, __invert__ = unary(np.absolute), unary(np.invert)

    def __matmul__(self, other: Any) -> "dsparse.Tensor":
        return dsparse.matmul(self, other)

    def __rmatmul__(self, other: Any) -> "dsparse.Tensor":
        return dsparse.matmul(other, self)

    @property
    def size(self: Any) -> int:
        """How many cells the tensor has, zeros included.

        >>> import dsparse as ds
        >>> ds.eye(10**6).size
        1000000000000
        """
        return int(math.prod(self.shape))

    @property
    def real(self) -> "dsparse.Tensor":
        """The real part.

        >>> import dsparse as ds
        >>> ds.asarray([1 + 2j]).real.to_numpy()
        array([1.])
        """
        return dsparse.real(self)

    @property
    def imag(self) -> "dsparse.Tensor":
        """The imaginary part.

        >>> import dsparse as ds
        >>> ds.asarray([1 + 2j]).imag.to_numpy()
        array([2.])
        """
        return dsparse.imag(self)

    def __getitem__(self, index: Any) -> "dsparse.Tensor":
        from dsparse.ops.indexing import getitem

        return getitem(self, index)

    def __len__(self: Any) -> int:
        if not self.shape:
            raise TypeError("A tensor with no axes has no len()")
        return int(self.shape[0])

    def __iter__(self) -> Iterator["dsparse.Tensor"]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(dsparse.any(self == value))

    def item(self: Any) -> Any:
        """Compute a tensor of one cell, and give its value as a Python number.

        >>> import dsparse as ds
        >>> ds.eye(3)[1, 1].item()
        1.0
        """
        if self.size != 1:
            raise ValueError(f"A tensor of shape {self.shape} is not a single value")
        return self.to_numpy().item()

    def _scalar(self: Any) -> Any:
        if self.size != 1:
            raise TypeError(f"A tensor of shape {self.shape} cannot become a Python number")
        return self.item()

    def __bool__(self: Any) -> bool:
        if self.size != 1:
            raise ValueError(
                f"The truth value of shape {self.shape} is ambiguous; use any() or all()"
            )
        return bool(self.item())

    def __int__(self) -> int:
        return int(self._scalar())

    def __float__(self) -> float:
        return float(self._scalar())

    def __complex__(self) -> complex:
        return complex(self._scalar())

    def __index__(self: Any) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError(f"A {self.dtype} tensor of shape {self.shape} is not an integer")
        return int(self)

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._scalar(), ndigits)

    def __format__(self, spec: str) -> str:
        return format(self._scalar(), spec) if spec else str(self)

    def copy(self) -> Self:
        """The tensor itself, since it never changes.

        >>> import dsparse as ds
        >>> a = ds.eye(2)
        >>> a.copy() is a
        True
        """
        return self

    def __array__(self: Any, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if protocols.is_asked_by_scipy_operator():
            return np.empty((), object)
        if copy is False:
            raise ValueError("A tensor cannot become an ndarray without a copy")
        if (nbytes := self.size * self.dtype.itemsize) > _MOST_IMPLICIT_BYTES:
            raise TooLargeError(
                f"A tensor of shape {self.shape} is {format_bytes(nbytes)} when dense, above the "
                f"{_MOST_IMPLICIT_BYTES >> 20} MiB that convert implicitly. Call to_numpy() if "
                "you mean it."
            )
        return np.asarray(self.to_numpy(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return protocols.apply_ufunc(ufunc, method, inputs, options)

    def __array_function__(
        self, function: Any, types: Any, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        return protocols.apply_function(function, arguments, options)
