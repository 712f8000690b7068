"""Scalar machine operations that Numba does not expose."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dsparse_blocks.kernels.base.jit import intrinsic

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))

CACHE_LINE = 64  # bytes
CACHED_BYTES = 1 << 19  # this much stays in the second-level cache while other data streams by
TILE = 32  # the side of a square that is transposed within the first-level cache


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def emit_multiply_add(builder: Any, dtype: Any, total: Any, left: Any, right: Any) -> Any:
    """total + left * right in the arithmetic of `dtype`, for real scalars and vectors alike."""
    if isinstance(dtype, types.Boolean):
        return builder.or_(total, builder.and_(left, right))
    if isinstance(dtype, types.Integer):
        return builder.add(total, builder.mul(left, right))
    flags = ("contract", "reassoc")
    return builder.fadd(total, builder.fmul(left, right, flags=flags), flags=flags)


@intrinsic
def multiply_add(typing: Any, total: Any, left: Any, right: Any) -> Any:
    """total + left * right without widening: integers wrap, and booleans are or-of-ands."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if isinstance(total, types.Complex):
            pair = total(total, total)
            product = context.get_function(operator.mul, pair)(builder, arguments[1:])
            return context.get_function(operator.add, pair)(builder, (arguments[0], product))
        return emit_multiply_add(builder, total, *arguments)

    return total(total, total, total), emit


@intrinsic
def zero_of(typing: Any, array: Any) -> Any:
    """Zero in the dtype of `array`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant_null(array.dtype)

    return array.dtype(array), emit


@intrinsic
def size_of(typing: Any, array: Any) -> Any:
    """`array.itemsize` as a constant, so that loops which depend on it are unrolled."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return I64(context.get_abi_sizeof(context.get_data_type(array.dtype)))

    return types.int64(array), emit


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start loading array[offset] into the cache. Any offset is harmless."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), I8.as_pointer())
        read, keep, data_cache = I32(0), I32(3), I32(1)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep, data_cache)
        return context.get_dummy_value()

    return types.none(array, types.int64), emit


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit of a non-zero word."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], I1(1))

    return types.int64(types.int64), emit


@intrinsic
def either(typing: Any, condition: Any, first: Any, second: Any) -> Any:
    """`first if condition else second`, for a condition that a branch would often mispredict."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        chosen = builder.select(*arguments)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return first(types.boolean, first, first), emit


@intrinsic
def copy_bytes(typing: Any, out: Any, target: Any, source: Any, start: Any, count: Any) -> Any:
    """out[target:target + count] = source[start:start + count], for distinct arrays of bytes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def address(kind: Any, array: Any, offset: Any) -> Any:
            return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])

        ends = address(out, *arguments[:2]), address(source, *arguments[2:4])
        cgutils.raw_memcpy(builder, *ends, arguments[4], 1)
        return context.get_dummy_value()

    return types.none(out, types.int64, source, types.int64, types.int64), emit
