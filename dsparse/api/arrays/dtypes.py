"""Questions about dtypes, in which a tensor stands for its own."""

from typing import Any

import numpy as np

from dsparse.api.tensor import Tensor


def _dtype_of(value: Any) -> Any:
    dtype = getattr(value, "dtype", None)
    return dtype if isinstance(value, Tensor) or isinstance(dtype, np.dtype) else value


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """Return the dtype to which NumPy promotes `arrays_and_dtypes`, which may be scalars too.

    >>> ds.result_type(ds.eye(2, dtype="f4"), 1.0, ds.int8)
    dtype('float32')
    """
    return np.result_type(*map(_dtype_of, arrays_and_dtypes))


def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    """Return whether NumPy's rule `casting` lets the tensor or dtype `from_` become `to`.

    >>> ds.can_cast(ds.eye(2), ds.float32)
    False
    """
    return bool(np.can_cast(_dtype_of(from_), to, casting))


def isdtype(dtype: Any, kind: Any) -> bool:
    """Return whether `dtype` is of a `kind`: a dtype, a name such as "integral", or a tuple.

    >>> ds.isdtype(ds.eye(2).dtype, "real floating")
    True
    """
    return np.isdtype(dtype, kind)


def finfo(dtype: Any, /) -> Any:
    """Return NumPy's limits of a floating-point `dtype`, or of a tensor's.

    >>> ds.finfo(ds.eye(2)).bits
    64
    """
    return np.finfo(_dtype_of(dtype))


def iinfo(dtype: Any, /) -> Any:
    """Return NumPy's limits of an integer `dtype`, or of a tensor's.

    >>> ds.iinfo(ds.int8).max
    127
    """
    return np.iinfo(_dtype_of(dtype))
