"""Short vectors that kernels hold in registers.

LLVM lowers them to whatever vector instructions the CPU has. A `width` is a tuple whose length
is the number of lanes: a length is part of a tuple's type, so it is known when compiling.
"""

from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import models, register_model

from dsparse_blocks.kernels.base.jit import intrinsic
from dsparse_blocks.kernels.base.machine import I1, I8, I32, I64, call_llvm, emit_multiply_add

Width = tuple[int, ...]

_MAX_REGISTERS = 4  # per accumulator: enough parallel additions to hide their latency
_MAX_LANES = 64  # so that a comparison's bit mask fits a 64-bit word


@cache
def _register_bytes() -> int:
    """The vector register size of the target CPU. Registers narrower than AVX2's are paired."""
    features = config.CPU_FEATURES
    return 64 if "+avx512f" in (get_host_cpu_features() if features is None else features) else 32


def width_for(columns: int, itemsize: int, registers: int = _MAX_REGISTERS) -> Width:
    """The narrowest width that spans `columns` values, or else the widest."""
    size = _register_bytes()
    while size < min(columns * itemsize, registers * _register_bytes()):
        size *= 2
    return (0,) * min(size // itemsize, _MAX_LANES)


class Lanes(types.Type):  # type: ignore[misc]
    """`count` values of `dtype`. A complex value is two neighbouring reals."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.count = count
        self.components = 2 if isinstance(dtype, types.Complex) else 1
        self.real_type = dtype.underlying_float if self.components == 2 else dtype
        super().__init__(f"Lanes({dtype}, {count})")

    def vector(self) -> Any:
        if isinstance(self.real_type, types.Float):
            element = ir.FloatType() if self.real_type.bitwidth == 32 else ir.DoubleType()
        else:
            element = ir.IntType(getattr(self.real_type, "bitwidth", 8))
        return ir.VectorType(element, self.count * self.components)

    def suffix(self) -> str:
        vector = self.vector()
        return f"v{vector.count}{vector.element.intrinsic_name}.p0"


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector())


def _constants(values: Any) -> Any:
    elements = [I32(value) for value in values]
    return ir.Constant(ir.VectorType(I32, len(elements)), elements)


def shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    return builder.shuffle_vector(first, second, _constants(picks))


def _splat(builder: Any, scalar: Any, count: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
    return shuffle(builder, single, single, [0] * count)


def _prefix_mask(builder: Any, lanes: Lanes, count: Any) -> Any:
    """A mask of the first `count` lanes."""
    size = lanes.count * lanes.components
    limit = _splat(builder, builder.trunc(count, I32), size)
    return builder.icmp_signed("<", _constants(i // lanes.components for i in range(size)), limit)


def address_of(context: Any, builder: Any, kind: Any, array: Any, offset: Any, count: Any) -> Any:
    struct = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for index in (offset, builder.add(offset, builder.sub(count, I64(1)))):
            cgutils.do_boundscheck(context, builder, index, struct.nitems)
    return builder.gep(struct.data, [offset])


def _bool_as_byte(builder: Any, scalar: Any) -> Any:
    return builder.zext(scalar, I8) if scalar.type == I1 else scalar


def _as_word(builder: Any, mask: Any) -> Any:
    bits = builder.bitcast(mask, ir.IntType(mask.type.count))
    return builder.zext(bits, I64)


@intrinsic
def no_lanes(typing: Any, array: Any, width: Any) -> Any:
    """A vector of zeros in the dtype of `array`."""
    lanes = Lanes(array.dtype, len(width))
    return lanes(array, width), lambda *_: lanes.vector()(None)


@intrinsic
def load(typing: Any, array: Any, offset: Any, width: Any, count: Any) -> Any:
    """array[offset : offset + count], then zeros; 1 <= count <= len(width)."""
    lanes = Lanes(array.dtype, len(width))

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, start, _, count = arguments
        vector = lanes.vector()
        address = address_of(context, builder, array, data, start, count)
        address = builder.bitcast(address, vector.as_pointer())
        result = cgutils.alloca_once(builder, vector)
        with builder.if_else(builder.icmp_signed("==", count, I64(lanes.count))) as (full, partial):
            with full:
                builder.store(builder.load(address, align=1), result)
            with partial:
                masked = (address, I32(1), _prefix_mask(builder, lanes, count), vector(None))
                name = f"llvm.masked.load.{lanes.suffix()}"
                builder.store(call_llvm(builder, name, vector, *masked), result)
        return builder.load(result)

    return lanes(array, types.int64, width, types.int64), emit


@intrinsic
def store(typing: Any, array: Any, offset: Any, lanes: Any, count: Any) -> Any:
    """array[offset : offset + count] = lanes[:count]"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, start, vector, count = arguments
        address = address_of(context, builder, array, data, start, count)
        address = builder.bitcast(address, vector.type.as_pointer())
        with builder.if_else(builder.icmp_signed("==", count, I64(lanes.count))) as (full, partial):
            with full:
                builder.store(vector, address, align=1)
            with partial:
                masked = (vector, address, I32(1), _prefix_mask(builder, lanes, count))
                call_llvm(builder, f"llvm.masked.store.{lanes.suffix()}", ir.VoidType(), *masked)
        return context.get_dummy_value()

    return types.none(array, types.int64, lanes, types.int64), emit


@intrinsic
def add_scaled(typing: Any, total: Any, scale: Any, lanes: Any) -> Any:
    """total + scale * lanes, for a scalar `scale`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result, factor, vector = arguments
        size = vector.type.count
        if lanes.components == 2:
            # (a + bi) v = a v + b (iv), and iv swaps each pair and negates its first half.
            factor, imaginary = (builder.extract_value(factor, i) for i in (0, 1))
            picks = (i - 1 if i % 2 else size + i + 1 for i in range(size))
            times_i = shuffle(builder, vector, builder.fneg(vector), picks)
            imaginary = _splat(builder, imaginary, size)
            result = emit_multiply_add(builder, lanes.real_type, result, imaginary, times_i)
        factor = _splat(builder, _bool_as_byte(builder, factor), size)
        return emit_multiply_add(builder, lanes.real_type, result, factor, vector)

    return lanes(lanes, lanes.dtype, lanes), emit


@intrinsic
def add_products(typing: Any, total: Any, left: Any, right: Any) -> Any:
    """total + left * right, for lanes that are not complex."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_multiply_add(builder, total.real_type, *arguments)

    return total(total, total, total), emit


@intrinsic
def add_lanes(typing: Any, left: Any, right: Any) -> Any:
    """left + right"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if isinstance(left.real_type, types.Boolean):
            return builder.or_(*arguments)
        is_float = isinstance(left.real_type, types.Float)
        return (builder.fadd if is_float else builder.add)(*arguments)

    return left(left, left), emit


@intrinsic
def differing(typing: Any, left: Any, right: Any) -> Any:
    """A word with bit i set where left[i] != right[i]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_float = isinstance(left.real_type, types.Float)
        mask = (builder.fcmp_unordered if is_float else builder.icmp_unsigned)("!=", *arguments)
        if left.components == 2:
            halves = (range(first, 2 * left.count, 2) for first in (0, 1))
            mask = builder.or_(*(shuffle(builder, mask, mask, half) for half in halves))
        return _as_word(builder, mask)

    return types.int64(left, left), emit


@intrinsic
def at_least(typing: Any, lanes: Any, floor: Any) -> Any:
    """A word with bit i set where lanes[i] >= floor, for real values."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floors = _splat(builder, _bool_as_byte(builder, arguments[1]), lanes.count)
        if isinstance(lanes.dtype, types.Float):
            return _as_word(builder, builder.fcmp_ordered(">=", arguments[0], floors))
        is_signed = getattr(lanes.dtype, "signed", False)
        compare = builder.icmp_signed if is_signed else builder.icmp_unsigned
        return _as_word(builder, compare(">=", arguments[0], floors))

    return types.int64(lanes, lanes.dtype), emit


@intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    """How many bits of a word are set."""
    return types.int64(types.int64), lambda _, builder, __, words: builder.ctpop(words[0])


@intrinsic
def count_above(typing: Any, counts: Any, lanes: Any, key: Any) -> Any:
    """counts + (lanes > key), for signed integers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        totals, vector, scalar = arguments
        is_above = builder.icmp_signed(">", vector, _splat(builder, scalar, lanes.count))
        return builder.sub(totals, builder.sext(is_above, totals.type))

    return lanes(lanes, lanes, lanes.dtype), emit


@intrinsic
def padded(typing: Any, lanes: Any, count: Any) -> Any:
    """lanes[:count], then the largest value of their signed dtype."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        largest = _splat(builder, vector.type.element(lanes.dtype.maxval), lanes.count)
        return builder.select(_prefix_mask(builder, lanes, arguments[1]), vector, largest)

    return lanes(lanes, types.int64), emit


@intrinsic
def counting(typing: Any, array: Any, first: Any, step: Any, width: Any) -> Any:
    """first, first + step, ... in the integer dtype of `array`."""
    lanes = Lanes(array.dtype, len(width))

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = lanes.vector()
        start, stride = (
            _splat(builder, builder.trunc(scalar, vector.element), lanes.count)
            for scalar in arguments[1:3]
        )
        return builder.add(start, builder.mul(stride, vector([*range(lanes.count)])))

    return lanes(array, types.int64, types.int64, width), emit
