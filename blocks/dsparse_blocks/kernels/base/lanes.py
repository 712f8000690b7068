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

_MAX_REGISTERS = 4  # for one accumulator: enough additions at once to hide their latency
_MAX_LANES = 64  # whose comparisons fit a word


@cache
def _register_bytes() -> int:
    """Of the CPU that kernels are compiled for. Narrower registers than AVX2's go in pairs."""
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
        self.parts = 2 if isinstance(dtype, types.Complex) else 1
        self.part = dtype.underlying_float if self.parts == 2 else dtype
        super().__init__(f"Lanes({dtype}, {count})")

    def vector(self) -> Any:
        if isinstance(self.part, types.Float):
            element = ir.FloatType() if self.part.bitwidth == 32 else ir.DoubleType()
        else:
            element = ir.IntType(getattr(self.part, "bitwidth", 8))
        return ir.VectorType(element, self.count * self.parts)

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


def _first(builder: Any, lanes: Lanes, count: Any) -> Any:
    """A mask of the first `count` lanes."""
    size = lanes.count * lanes.parts
    limit = _splat(builder, builder.trunc(count, I32), size)
    return builder.icmp_signed("<", _constants(i // lanes.parts for i in range(size)), limit)


def address_of(context: Any, builder: Any, kind: Any, array: Any, offset: Any, count: Any) -> Any:
    struct = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for index in (offset, builder.add(offset, builder.sub(count, I64(1)))):
            cgutils.do_boundscheck(context, builder, index, struct.nitems)
    return builder.gep(struct.data, [offset])


def _as_part(builder: Any, scalar: Any) -> Any:
    return builder.zext(scalar, I8) if scalar.type == I1 else scalar


def _as_word(builder: Any, mask: Any) -> Any:
    bits = builder.bitcast(mask, ir.IntType(mask.type.count))
    return builder.zext(bits, I64)


@intrinsic
def no_lanes(typing: Any, array: Any, width: Any) -> Any:
    """Zeros in the dtype of `array`."""
    lanes = Lanes(array.dtype, len(width))
    return lanes(array, width), lambda *_: lanes.vector()(None)


@intrinsic
def load(typing: Any, array: Any, offset: Any, width: Any, count: Any) -> Any:
    """array[offset : offset + count], then zeros; 1 <= count <= len(width)."""
    lanes = Lanes(array.dtype, len(width))

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, start, _, wanted = arguments
        vector = lanes.vector()
        address = address_of(context, builder, array, data, start, wanted)
        address = builder.bitcast(address, vector.as_pointer())
        result = cgutils.alloca_once(builder, vector)
        with builder.if_else(builder.icmp_signed("==", wanted, I64(lanes.count))) as (full, part):
            with full:
                builder.store(builder.load(address, align=1), result)
            with part:
                masked = (address, I32(1), _first(builder, lanes, wanted), vector(None))
                name = f"llvm.masked.load.{lanes.suffix()}"
                builder.store(call_llvm(builder, name, vector, *masked), result)
        return builder.load(result)

    return lanes(array, types.int64, width, types.int64), emit


@intrinsic
def store(typing: Any, array: Any, offset: Any, lanes: Any, count: Any) -> Any:
    """array[offset : offset + count] = lanes[:count]"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, start, vector, wanted = arguments
        address = address_of(context, builder, array, data, start, wanted)
        address = builder.bitcast(address, vector.type.as_pointer())
        with builder.if_else(builder.icmp_signed("==", wanted, I64(lanes.count))) as (full, part):
            with full:
                builder.store(vector, address, align=1)
            with part:
                masked = (vector, address, I32(1), _first(builder, lanes, wanted))
                call_llvm(builder, f"llvm.masked.store.{lanes.suffix()}", ir.VoidType(), *masked)
        return context.get_dummy_value()

    return types.none(array, types.int64, lanes, types.int64), emit


@intrinsic
def add_scaled(typing: Any, total: Any, scale: Any, lanes: Any) -> Any:
    """total + scale * lanes, for a scalar `scale`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result, factor, vector = arguments
        size = vector.type.count
        if lanes.parts == 2:
            # (a + bi) v = a v + b (iv), and iv swaps each pair and negates its first half.
            factor, imaginary = (builder.extract_value(factor, part) for part in (0, 1))
            picks = (i - 1 if i % 2 else size + i + 1 for i in range(size))
            turned = shuffle(builder, vector, builder.fneg(vector), picks)
            imaginary = _splat(builder, imaginary, size)
            result = emit_multiply_add(builder, lanes.part, result, imaginary, turned)
        factor = _splat(builder, _as_part(builder, factor), size)
        return emit_multiply_add(builder, lanes.part, result, factor, vector)

    return lanes(lanes, lanes.dtype, lanes), emit


@intrinsic
def add_lanes(typing: Any, left: Any, right: Any) -> Any:
    """left + right"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if isinstance(left.part, types.Boolean):
            return builder.or_(*arguments)
        return (builder.fadd if isinstance(left.part, types.Float) else builder.add)(*arguments)

    return left(left, left), emit


@intrinsic
def differing(typing: Any, left: Any, right: Any) -> Any:
    """A word with bit i set where left[i] != right[i]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_float = isinstance(left.part, types.Float)
        mask = (builder.fcmp_unordered if is_float else builder.icmp_unsigned)("!=", *arguments)
        if left.parts == 2:
            halves = (range(part, 2 * left.count, 2) for part in (0, 1))
            mask = builder.or_(*(shuffle(builder, mask, mask, half) for half in halves))
        return _as_word(builder, mask)

    return types.int64(left, left), emit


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
        return builder.select(_first(builder, lanes, arguments[1]), vector, largest)

    return lanes(lanes, types.int64), emit


@intrinsic
def counting(typing: Any, array: Any, first: Any, step: Any, width: Any) -> Any:
    """first, first + step, ... in the integer dtype of `array`."""
    lanes = Lanes(array.dtype, len(width))

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = lanes.vector()
        start, stride = (
            _splat(builder, builder.trunc(own, vector.element), lanes.count)
            for own in arguments[1:3]
        )
        return builder.add(start, builder.mul(stride, vector([*range(lanes.count)])))

    return lanes(array, types.int64, types.int64, width), emit
