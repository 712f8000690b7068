"""NumPy's element-wise ufuncs, as public functions of the same names."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dsparse.api.arrays.elementwise import call_ufunc

NAMES = """
abs absolute acos acosh add arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin asinh atan
atan2 atanh bitwise_and bitwise_count bitwise_invert bitwise_left_shift bitwise_not bitwise_or
bitwise_right_shift bitwise_xor cbrt ceil conj conjugate copysign cos cosh deg2rad degrees divide
divmod equal exp exp2 expm1 fabs float_power floor floor_divide fmax fmin fmod frexp gcd greater
greater_equal heaviside hypot invert isfinite isinf isnan lcm ldexp left_shift less less_equal log
log10 log1p log2 logaddexp logaddexp2 logical_and logical_not logical_or logical_xor maximum minimum
mod modf multiply negative nextafter not_equal positive pow power rad2deg radians reciprocal
remainder right_shift rint sign signbit sin sinh spacing sqrt square subtract tan tanh true_divide
trunc
""".split()


def _docstring(name: str, ufunc: np.ufunc) -> str:
    """The example's expected output comes from NumPy."""
    takes_floats = any(types.startswith("d") for types in ufunc.types)
    operands = ([0.0, 0.5, 2.0] if takes_floats else [0, 3, 6], 2)[: ufunc.nin]
    with np.errstate(all="ignore"):
        result = ufunc(*operands)
    call = f"ds.{name}({', '.join(map(str, operands))})"
    if ufunc.nout > 1:
        call, result = f"{call}[0]", result[0]
    returned = "a lazy tensor" if ufunc.nout == 1 else "a pair of lazy tensors"
    return f"""Return {returned} of `numpy.{name}`, applied element-wise.

    operands: {"one tensor" if ufunc.nin == 1 else "two tensors or scalars, which broadcast"}.
    where, dtype: a boolean mask, outside which the result is zero; NumPy's `dtype` argument.

    >>> {call}.to_numpy()
    {result!r}
    """


def _public_function(name: str) -> Callable[..., Any]:
    ufunc = getattr(np, name)

    def function(*operands: Any, where: Any = True, dtype: DTypeLike | None = None) -> Any:
        return call_ufunc(ufunc, *operands, where=where, dtype=dtype)

    function.__name__ = function.__qualname__ = name
    function.__module__ = "dsparse"
    function.__doc__ = _docstring(name, ufunc)
    return function


FUNCTIONS = {name: _public_function(name) for name in NAMES}
