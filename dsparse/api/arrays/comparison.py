"""Whether two tensors are equal, or nearly so."""

from typing import Any

import numpy as np

from dsparse.api.arrays.elementwise import call_ufunc, elementwise
from dsparse.api.sources.asarray import asarray
from dsparse.api.tensor import Tensor
from dsparse.common.arguments import flag
from dsparse_blocks.formulas import functions


def _are_far(a: Any, b: Any, rtol: Any, atol: Any, equal_nan: bool) -> Tensor:
    operands = a, b, rtol, atol
    return elementwise(
        "isclose", functions.are_far, operands, equal_nan=flag(equal_nan, "equal_nan")
    )


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    """Return lazily where `a` is within `atol` + `rtol` * abs(`b`) of `b`.

    equal_nan: whether NaN is close to NaN.

    >>> ds.isclose([1.0, 0.0], [1.000001, 0.1]).to_numpy()
    array([ True, False])
    """
    return ~_are_far(a, b, rtol, atol, equal_nan)


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> bool:
    """Compute now, and return whether `isclose` holds for every cell.

    a, b, rtol, atol, equal_nan: as in `isclose`.

    >>> ds.allclose(ds.eye(10**6) * 0.1 * 3, ds.eye(10**6) * 0.3)
    True
    """
    return not _are_far(a, b, rtol, atol, equal_nan).any()


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    """Compute now, and return whether `a1` and `a2` have one shape and equal cells.

    equal_nan: whether NaN equals NaN.

    >>> ds.array_equal(ds.eye(2), [[1, 0], [0, 1]])
    True
    """
    left, right = asarray(a1), asarray(a2)
    if left.shape != right.shape:
        return False
    differ = left != right
    if flag(equal_nan, "equal_nan"):
        differ &= ~(call_ufunc(np.isnan, left) & call_ufunc(np.isnan, right))
    return not differ.any()
