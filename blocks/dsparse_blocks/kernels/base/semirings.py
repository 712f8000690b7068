"""Arithmetic in a semiring that is known when compiling, for scalars and for lanes.

A `ring` is a tuple whose length names the semiring, since a length is part of a tuple's type. The
empty one is plus_times, which compiles to just the code of the ordinary operations.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types

from dsparse_blocks.kernels.base.jit import intrinsic
from dsparse_blocks.kernels.base.lanes import Lanes, add_scaled, no_lanes, shuffle
from dsparse_blocks.kernels.base.machine import I1, I8, I32, call_llvm, multiply_add, zero_of

Ring = tuple[int, ...]

NAMES = ("plus_times", "max_times", "min_plus", "max_plus", "min_max", "max_min")


def ring_for(name: str, is_signed: bool) -> Ring:
    """Kernels see all integers as unsigned, so the ring also tells whether they have a sign."""
    number = NAMES.index(name)
    return (0,) * (number and 2 * number + is_signed)


class _Arithmetic:
    """Emits the operations of a ring other than plus_times, on values of one LLVM type."""

    def __init__(self, builder: Any, ring: Any, dtype: Any, kind: Any) -> None:
        self._builder, self._kind = builder, kind
        self._join, self._pair = NAMES[len(ring) // 2].split("_")
        self._is_float, self._is_signed = isinstance(dtype, types.Float), bool(len(ring) % 2)
        bits = getattr(dtype, "bitwidth", 1) - self._is_signed
        high = float("inf") if self._is_float else (1 << bits) - 1
        low = -high if self._is_float else -(1 << bits) * self._is_signed
        zero, opposite = (high, low) if self._join == "min" else (low, high)
        self.zero = self._constant(0 if self._pair == "times" else zero)
        self._opposite = self._constant(opposite)

    def _constant(self, value: float) -> Any:
        is_vector = isinstance(self._kind, ir.VectorType)
        return self._kind([value] * self._kind.count if is_vector else value)

    def _compare(self, operator: str, x: Any, y: Any) -> Any:
        builder = self._builder
        integer = builder.icmp_signed if self._is_signed else builder.icmp_unsigned
        return (builder.fcmp_ordered if self._is_float else integer)(operator, x, y)

    def _if_either_is(self, value: Any, x: Any, y: Any, otherwise: Any) -> Any:
        is_met = self._builder.or_(self._compare("==", x, value), self._compare("==", y, value))
        return self._builder.select(is_met, value, otherwise)

    def _extreme(self, which: str, x: Any, y: Any) -> Any:
        """The "min" or "max", which is NaN if either is."""
        builder = self._builder
        chosen = builder.select(self._compare("<" if which == "min" else ">", y, x), y, x)
        if self._is_float:
            return builder.select(builder.fcmp_unordered("uno", y, y), y, chosen)
        return chosen

    def _saturating_sum(self, x: Any, y: Any) -> Any:
        kind = self._kind
        suffix = f"v{kind.count}{kind.element}" if isinstance(kind, ir.VectorType) else kind
        name = f"llvm.{'s' if self._is_signed else 'u'}add.sat.{suffix}"
        total = call_llvm(self._builder, name, kind, x, y)
        return self._if_either_is(self._opposite, x, y, total) if self._is_signed else total

    def multiply(self, x: Any, y: Any) -> Any:
        builder = self._builder
        if self._pair == "times":
            term = (builder.fmul if self._is_float else builder.mul)(x, y)
        elif self._pair == "plus":
            term = builder.fadd(x, y) if self._is_float else self._saturating_sum(x, y)
        else:
            term = self._extreme(self._pair, x, y)
        return self._if_either_is(self.zero, x, y, term)

    def add(self, x: Any, y: Any) -> Any:
        total = self._extreme(self._join, x, y)
        if self._pair == "times":  # zero stands for no term, so even a negative one beats it
            total = self._builder.select(self._compare("==", x, self.zero), y, total)
            total = self._builder.select(self._compare("==", y, self.zero), x, total)
        return total


def _specialised(ring: Any, ordinary: tuple[Any, Any], emit_in_ring: Any) -> Any:
    """An ordinary intrinsic's signature with a ring added, and its code for that ring."""
    signature, emit_ordinary = ordinary

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        if not len(ring):
            return emit_ordinary(context, builder, signature, arguments[:-1])
        result = signature.return_type
        dtype = result.dtype if isinstance(result, Lanes) else result
        arithmetic = _Arithmetic(builder, ring, dtype, context.get_value_type(result))
        return emit_in_ring(builder, arithmetic, *arguments[:-1])

    return signature.return_type(*signature.args, ring), emit


def _ordinary(operation: Any, *argument_types: Any) -> Any:
    return operation.__wrapped__(None, *argument_types)


@intrinsic
def ring_zero(typing: Any, array: Any, ring: Any) -> Any:
    """The ring's zero, in the dtype of `array`."""
    return _specialised(ring, _ordinary(zero_of, array), lambda _, ops, *__: ops.zero)


@intrinsic
def ring_zeros(typing: Any, array: Any, width: Any, ring: Any) -> Any:
    """Lanes of `ring_zero`."""
    return _specialised(ring, _ordinary(no_lanes, array, width), lambda _, ops, *__: ops.zero)


@intrinsic
def ring_add(typing: Any, left: Any, right: Any, ring: Any) -> Any:
    """left + right, without widening."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if isinstance(left, types.Complex):
            return context.get_function(operator.add, signature)(builder, arguments)
        add = builder.fadd if isinstance(left, types.Float) else builder.add
        return (builder.or_ if isinstance(left, types.Boolean) else add)(*arguments)

    return _specialised(ring, (left(left, left), emit), lambda _, ops, x, y: ops.add(x, y))


@intrinsic
def ring_multiply_add(typing: Any, total: Any, left: Any, right: Any, ring: Any) -> Any:
    """total + left * right. Except in plus_times, a zero factor adds nothing even against NaN."""

    def emit(_: Any, ops: _Arithmetic, start: Any, x: Any, y: Any) -> Any:
        return ops.add(start, ops.multiply(x, y))

    return _specialised(ring, _ordinary(multiply_add, total, left, right), emit)


@intrinsic
def ring_add_scaled(typing: Any, total: Any, scale: Any, lanes: Any, ring: Any) -> Any:
    """As `ring_multiply_add`, for lanes and a scalar `scale`."""

    def emit(builder: Any, ops: _Arithmetic, start: Any, x: Any, y: Any) -> Any:
        first = builder.insert_element(y, builder.zext(x, I8) if x.type == I1 else x, I32(0))
        return ops.add(start, ops.multiply(shuffle(builder, first, first, [0] * lanes.count), y))

    return _specialised(ring, _ordinary(add_scaled, total, scale, lanes), emit)
