"""An element-wise function with its constants, as a value that tasks can carry."""

import operator
import re
import sys
import uuid
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from dsparse_blocks.arrays import elementwise
from dsparse_blocks.core.block import Block
from dsparse_blocks.core.dtypes import Array, DType, Shape, has_nan, is_finite, value_dtype
from dsparse_blocks.core.export import count_nonzero

_INEXACT = float, complex, np.inexact
_SLOW_FUNCTIONS = re.compile(
    "arc|cbrt|cos|exp|float_|floor_|fmod|hypot|log[^i]|log$|pow|rem|sin|tan"
)
_ZERO_BY_ZERO = (
    "invalid value encountered in divide: 0/0 gave NaN, as it does in NumPy. To leave such cells "
    "zero, use dsparse.normalize(), dsparse.divide(a, b, where=b != 0) or map_entries()."
)


@dataclass(frozen=True)
class UserFunction:
    """A user's function among a task's arguments. A random identity keeps task keys distinct."""

    function: Callable[..., Any] = field(repr=False)
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)


def _identity(function: Any) -> Any:
    """For task keys: the name of a function of NumPy, `operator` or this module, else random."""
    name = getattr(function, "__name__", "")
    for module in (np, operator, sys.modules[__name__]):
        if getattr(module, name, None) is function:
            return f"{module.__name__}.{name}"
    return uuid.uuid4().hex


@dataclass(frozen=True, repr=False)
class Formula:
    function: Callable[..., Any]
    # The function's arguments: None for an operand, else a scalar. Python scalars promote weakly.
    template: tuple[Any, ...]
    dtype: DType
    identity: str
    options: tuple[tuple[str, Any], ...] = ()
    output: int | None = None  # which result to keep, if the function returns several
    is_masked: bool = False  # the last argument is a mask, outside which the result is zero
    widens: bool = False  # cast the arguments to float32, since NumPy would work in float16
    gates: tuple[int, ...] = ()  # the operands whose zero makes the result zero
    factors: tuple[int, ...] = ()  # the same, provided that all other operands are finite
    sign: int = 0  # 1 for a + b, -1 for a - b, else 0
    warns: bool = False  # on 0/0
    keeps_zero: bool = False  # the result is zero where all the operands are

    def __call__(self, *arrays: Array, out: Array | None = None) -> Array:
        return np.asarray(self.unconverted(arrays, out), self.dtype)

    def unconverted(self, arrays: Sequence[Array], out: Array | None = None) -> Any:
        arguments = list(self.template)
        for slot, array in zip(self.slots, arrays, strict=True):
            arguments[slot] = array
        if self.takes_out:
            return self.function(*arguments, out=out, **self.keywords)
        mask = arguments.pop() if self.is_masked else None
        if self.widens:
            arguments = [np.asarray(argument, np.float32) for argument in arguments]
        result = self.function(*arguments, **self.keywords)
        result = result if self.output is None else result[self.output]
        return result if mask is None else np.where(mask, result, result.dtype.type(0))

    @cached_property
    def slots(self) -> list[int]:
        """The places of the operands in `template`."""
        return [place for place, constant in enumerate(self.template) if constant is None]

    @cached_property
    def takes_out(self) -> bool:
        is_adapted = self.is_masked or self.widens or self.options or self.output is not None
        is_plain_ufunc = isinstance(self.function, np.ufunc) and not is_adapted
        return is_plain_ufunc or self.function is scaled_entries

    @cached_property
    def nanoseconds(self) -> float:
        return 8 if _SLOW_FUNCTIONS.match(self.function.__name__) else 0.6

    @cached_property
    def keywords(self) -> dict[str, Any]:
        return dict(self.options)

    def __repr__(self) -> str:
        def spelled(value: Any) -> Any:
            return (value.dtype.str, value.tobytes()) if isinstance(value, np.generic) else value

        options = [(name, spelled(value)) for name, value in self.options]
        rest = (self.dtype.str, self.output, self.is_masked, self.warns, self.gates)
        return repr((self.identity, *map(spelled, self.template), options, *rest))


def formula_of(
    function: Callable[..., Any],
    template: Sequence[Any],
    dtypes: Sequence[DType],
    *,
    output: int | None = None,
    is_masked: bool = False,
    gates: Sequence[int] = (),
    **options: Any,
) -> Formula:
    """Tried on one cell, so that NumPy's errors are raised now. `gates` index `template`."""
    may_divide_by_zero = function is np.divide and not (template[0] or template[1])
    warns = may_divide_by_zero and np.geterr()["invalid"] != "ignore"
    # Constants that compare equal may still differ in type, or in the sign of zero.
    spelling: list[Any] = [
        (type(x), isinstance(x, _INEXACT) and repr(x))
        for x in (*template, *options.values())
        if x is not None
    ]
    fields = tuple(template), tuple(dtypes), output, is_masked, tuple(gates), warns
    return _formula_of(function, *fields, tuple(options.items()), tuple(spelling))


@lru_cache(maxsize=1024)
def _formula_of(
    function: Callable[..., Any],
    template: tuple[Any, ...],
    dtypes: tuple[DType, ...],
    output: int | None,
    is_masked: bool,
    gates: Sequence[int],
    warns: bool,
    options: tuple[tuple[str, Any], ...],
    spelling: Hashable,
) -> Formula:
    fields = (template, np.dtype(bool), _identity(function), options, output, is_masked)
    formula = Formula(function, *fields)
    with np.errstate(all="ignore"):
        raw = np.asarray(formula.unconverted([np.ones(1, dtype) for dtype in dtypes])).dtype
    slots, values = formula.slots, range(len(template) - is_masked)
    gates = [*gates, *range(len(values), len(template))]
    if function in (np.logical_and, np.bitwise_and):
        gates += values
    is_product = function is np.multiply and all(
        value is None or isinstance(value, int) or np.isfinite(value) for value in template
    )
    is_plain_pair = len(slots) == len(template) == 2 and not options
    formula = replace(
        formula,
        dtype=value_dtype(raw),
        widens=raw == np.float16 and isinstance(function, np.ufunc) and function is not np.ldexp,
        gates=tuple(slots.index(place) for place in gates if place in slots),
        factors=tuple(range(len(slots))) if is_product and not options else (),
        sign=((function is np.add) - (function is np.subtract)) * is_plain_pair,
        warns=warns,
    )
    with np.errstate(all="ignore"):
        keeps_zero = not formula(*(np.zeros(1, dtype) for dtype in dtypes)).any()
    gates = (0,) if keeps_zero and len(dtypes) == 1 else formula.gates
    return replace(formula, gates=gates, keeps_zero=keeps_zero)


def apply(blocks: Sequence[Block], formula: Formula, shape: Shape, is_final: bool = True) -> Block:
    result = elementwise.apply(formula, blocks, shape, is_final)
    if formula.warns and any(map(has_nan, result.buffers().values())):
        test = replace(formula, function=_both_zero, dtype=np.dtype(bool), options=())
        policy = np.geterr()["invalid"]
        if policy != "ignore" and count_nonzero(elementwise.apply(test, blocks, shape)):
            _report_zero_by_zero(policy)
    return result


def _both_zero(a: Array, b: Array) -> Any:
    return np.logical_and(a == 0, b == 0)


def _report_zero_by_zero(policy: str) -> None:
    if policy == "raise":
        raise FloatingPointError(_ZERO_BY_ZERO)
    # On a worker, `distributed.warn` passes the warning on to the client.
    warn = getattr(sys.modules.get("distributed"), "warn", warnings.warn)
    warn(_ZERO_BY_ZERO, RuntimeWarning)


def as_type(values: Array, to: DType) -> Any:
    return (values.real if to.kind in "iuf" else values).astype(to, copy=False)


def where(condition: Array, x: Any, y: Any) -> Any:
    return np.where(condition, x, y)


def clip(values: Array, *bounds: Any, sides: tuple[bool, bool]) -> Any:
    limits = iter(bounds)
    return np.clip(values, *(next(limits) if is_given else None for is_given in sides))


def checked_count(count: Array, rough: Array) -> Array:
    if (rough >= 2.0**63).any():
        raise OverflowError(
            f"A count of {rough.max():.3g} does not fit int64; use sum(dtype=float)"
        )
    return count


def times(a: Array, b: Array) -> Any:
    """a * b, where a zero factor gives zero."""
    product = a * b
    return np.where((a != 0) & (b != 0), product, 0) if has_nan(product) else product


def scaled_entries(values: Array, norms: Array, to: DType, out: Array | None = None) -> Any:
    """values / norms, where neither is zero."""
    scaled = np.empty(np.broadcast(values, norms).shape, to) if out is None else out
    np.divide(values, norms, out=scaled)  # which casts in small pieces, with no wide copy
    if not is_finite(scaled):
        np.copyto(scaled, 0, where=(values == 0) | (norms == 0))
    return scaled


def batch_norm(x: Array, mean: Array, variance: Array, weight: Any, bias: Any, eps: float) -> Any:
    return (x - mean) * (weight / np.sqrt(variance + eps)) + bias
