"""An element-wise function with its constants, as a value that tasks can carry."""

import math
import operator
import re
import uuid
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from dsparse_blocks.core.dtypes import Array, DType, value_dtype
from dsparse_blocks.formulas import activations, functions

_INEXACT = float, complex, np.inexact
_SLOW_FUNCTIONS = re.compile(
    "arc|cbrt|cos|exp|float_|floor_|fmod|hypot|log[^i]|log$|pow|rem|sin|tan"
)

# A list that gains an item when the processor flags a division, as it does for 0/0.
invalid_quotients: ContextVar[list[bool] | None] = ContextVar("dsparse_invalid", default=None)


def _identity(function: Any) -> Any:
    """For task keys: the name of a function of NumPy, `operator` or this package, else random."""
    name = getattr(function, "__name__", "")
    for module in (np, operator, functions, activations):
        if getattr(module, name, None) is function:
            return f"{module.__name__}.{name}"
    return uuid.uuid4().hex


@dataclass(frozen=True, repr=False, eq=False)
class Formula:
    function: Callable[..., Any]
    # The function's arguments: None for an operand, else a scalar. Python scalars promote weakly.
    template: tuple[Any, ...]
    dtypes: tuple[DType, ...]  # of the operands
    dtype: DType
    identity: str
    options: tuple[tuple[str, Any], ...] = ()
    output: int | None = None  # which result to keep, if the function returns several
    is_masked: bool = False  # the last argument is a mask, outside which the result is zero
    widens: bool = False  # cast the arguments to float32, since NumPy would work in float16
    gates: tuple[int, ...] = ()  # the operands whose zero makes the result zero
    factors: tuple[int, ...] = ()  # the same, provided that all other operands are finite
    sign: int = 0  # 1 for a + b, -1 for a - b, else 0
    warns: bool = False  # on 0/0, or on 0 x inf
    keeps_zero: bool = False  # the result is zero where all the operands are

    def __call__(self, *arrays: Array, out: Array | None = None) -> Array:
        if self.function is np.divide and (flags := invalid_quotients.get()) is not None:
            with np.errstate(invalid="call", call=lambda *_: flags.append(True)):
                return np.asarray(self.unconverted(arrays, out), self.dtype)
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
        return result if mask is None else functions.where(mask, result, result.dtype.type(0), out)

    @cached_property
    def slots(self) -> list[int]:
        """The places of the operands in `template`."""
        return [place for place, constant in enumerate(self.template) if constant is None]

    @cached_property
    def takes_out(self) -> bool:
        is_adapted = self.is_masked or self.widens or self.options or self.output is not None
        is_plain_ufunc = isinstance(self.function, np.ufunc) and not is_adapted
        return is_plain_ufunc or self.function in (functions.scaled_entries, functions.where)

    @cached_property
    def nanoseconds(self) -> float:
        return 8 if _SLOW_FUNCTIONS.match(self.function.__name__) else 0.6

    @cached_property
    def itemsize(self) -> int:
        return max(dtype.itemsize for dtype in (self.dtype, *self.dtypes * (not self.takes_out)))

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
    warns = _may_be_invalid(function, template) and np.geterr()["invalid"] != "ignore"
    # Constants that compare equal may still differ in type, or in the sign of zero.
    spelling: list[Any] = [
        (type(x), isinstance(x, _INEXACT) and repr(x))
        for x in (*template, *options.values())
        if x is not None
    ]
    fields = tuple(template), tuple(dtypes), output, is_masked, tuple(gates), warns
    return _formula_of(function, *fields, tuple(options.items()), tuple(spelling))


def _may_be_invalid(function: Callable[..., Any], template: Sequence[Any]) -> bool:
    """Whether the constants leave room for 0/0, or for 0 x inf."""
    if function is np.multiply:
        return all(x is None or x in (math.inf, -math.inf) for x in template[:2])
    return function is np.divide and not (template[0] or template[1])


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
    fields = (template, dtypes, np.dtype(bool), _identity(function), options, output, is_masked)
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
    if is_product and not options and all(dtype.kind not in "fc" for dtype in dtypes):
        gates += values
    is_plain_pair = len(slots) == len(template) == 2 and not options
    formula = replace(
        formula,
        dtype=value_dtype(raw),
        widens=raw == np.float16 and isinstance(function, np.ufunc) and function is not np.ldexp,
        gates=tuple(slots.index(place) for place in sorted(set(gates)) if place in slots),
        factors=tuple(range(len(slots))) if is_product and not options else (),
        sign=((function is np.add) - (function is np.subtract)) * is_plain_pair,
        warns=warns and raw.kind in "fc",
    )
    with np.errstate(all="ignore"):
        keeps_zero = not formula(*(np.zeros(1, dtype) for dtype in dtypes)).any()
    gates = (0,) if keeps_zero and len(dtypes) == 1 else formula.gates
    return replace(formula, gates=gates, keeps_zero=keeps_zero)
