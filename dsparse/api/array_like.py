"""The part of `Tensor` that makes it behave as a NumPy array does."""

import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from dsparse.common.arguments import check_device, one_of
from dsparse_blocks.core.dtypes import Array
from dsparse_blocks.core.memory import TooLargeError, format_bytes

# Libraries call `np.asarray` on whatever they are given, so large tensors must refuse it.
_MAX_IMPLICIT_BYTES = 256 << 20

ARRAY_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
_DLPACK_CPU = (1, 0)  # the type of the device, and its number

_SomeTensor = TypeVar("_SomeTensor")


class _Attached:
    """Holds the place of a method that returns a tensor, and tells type checkers so."""

    def __get__(self, tensor: _SomeTensor, owner: Any = None) -> Callable[..., _SomeTensor]:
        raise AttributeError("`api.methods` has not attached this method yet")


class ArrayLike:
    # These are public functions, which lie above this module. `api.methods` attaches them.
    sum = prod = mean = var = std = min = max = argmin = argmax = any = all = _Attached()
    count_nonzero = astype = clip = round = conjugate = conj = dot = take = diagonal = _Attached()
    ravel = flatten = reshape = squeeze = swapaxes = map_entries = map_blocks = _Attached()
    argsort = cumsum = cumprod = repeat = searchsorted = trace = multiply = power = _Attached()
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __getitem__ = _Attached()
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _Attached()
    __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __lt__ = __le__ = __gt__ = __ge__ = _Attached()
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __and__ = __rand__ = _Attached()
    __or__ = __ror__ = __xor__ = __rxor__ = __neg__ = __pos__ = __abs__ = __invert__ = _Attached()
    __eq__ = __ne__ = _Attached()  # type: ignore[assignment]
    nonzero: ClassVar[Callable[..., tuple[Array, ...]]]
    real: Self
    imag: Self
    at: Any
    __hash__: ClassVar[None] = None  # type: ignore[assignment]

    @property
    def size(self: Any) -> int:
        """Return the number of cells, zeros included.

        >>> ds.eye(10**6).size
        1000000000000
        """
        return int(math.prod(self.shape))

    @property
    def device(self) -> Any:
        """Return "cpu", the only device.

        >>> ds.eye(2).device
        'cpu'
        """
        return "cpu"

    def to_device(self, device: Any, /, *, stream: None = None) -> Self:
        """Return the tensor itself. `device` must be "cpu", and `stream` None.

        >>> ds.eye(2).to_device("cpu").shape
        (2, 2)
        """
        check_device(device)
        if stream is not None:
            raise ValueError(f"stream must be None, since the CPU has none, not {stream!r}")
        return self

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version is not None:
            one_of(api_version, "api_version", ARRAY_API_VERSIONS)
        return sys.modules["dsparse"]

    def __dlpack__(self, /, *, copy: bool | None = None, **options: Any) -> Any:
        if copy is False:
            raise BufferError("A tensor cannot become a dense array without a copy")
        return np.asarray(self).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def __setitem__(self, index: Any, value: Any) -> None:
        raise TypeError(
            "A tensor never changes, so it does not support item assignment. "
            "t.at[index].set(value) and t.at[index].add(value) give a new one."
        )

    def __len__(self: Any) -> int:
        if not self.shape:
            raise TypeError("A tensor with no axes has no len()")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def item(self: Any) -> Any:
        """Compute a tensor of one cell now, and return its value as a Python number.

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
        """Return the tensor itself, since it never changes.

        >>> a = ds.eye(2)
        >>> a.copy() is a
        True
        """
        return self

    def __array__(self: Any, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if _is_called_by_scipy_operator():
            return np.empty((), object)
        if copy is False:
            raise ValueError("A tensor cannot become an ndarray without a copy")
        if (nbytes := self.size * self.dtype.itemsize) > _MAX_IMPLICIT_BYTES:
            raise TooLargeError(
                f"A tensor of shape {self.shape} is {format_bytes(nbytes)} when dense, above the "
                f"{_MAX_IMPLICIT_BYTES >> 20} MiB that convert implicitly. Call to_numpy() if "
                "you mean it, or to_scipy() for a library that takes sparse matrices."
            )
        return np.asarray(self.to_numpy(), dtype)


def _is_called_by_scipy_operator() -> bool:
    """Whether `__array__` was called by a SciPy operator, with the tensor on its right.

    SciPy defers only to operands that NumPy cannot convert, and would otherwise densify the tensor.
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
