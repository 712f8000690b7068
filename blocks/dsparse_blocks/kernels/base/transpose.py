"""Transposing dense rows, in squares that are turned inside vector registers."""

from typing import Any

from llvmlite import ir
from numba import types

from dsparse_blocks.kernels.base.jit import Array, at, inlined, intrinsic
from dsparse_blocks.kernels.base.lanes import address_of, shuffle
from dsparse_blocks.kernels.base.machine import CACHE_LINE, I64, TILE, prefetch, size_of

_SIDE = 8  # of a square
STRIP = 2 * TILE  # columns to transpose at once


@intrinsic
def _transpose_square(
    typing: Any, dense: Any, source: Any, columns: Any, out: Any, target: Any, rows: Any
) -> Any:
    """out[target + j * rows + i] = dense[source + i * columns + j], for i and j below _SIDE."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = 8 * context.get_abi_sizeof(context.get_data_type(dense.dtype))
        pointer = ir.VectorType(ir.IntType(bits), _SIDE).as_pointer()

        def lines(kind: Any, array: Any, start: Any, step: Any) -> list[Any]:
            offsets = (builder.add(start, builder.mul(step, I64(n))) for n in range(_SIDE))
            addresses = (address_of(context, builder, kind, array, x, I64(_SIDE)) for x in offsets)
            return [builder.bitcast(address, pointer) for address in addresses]

        vectors = [builder.load(address, align=1) for address in lines(dense, *arguments[:3])]
        half = _SIDE // 2
        # Each round of interleaving moves one bit of the row's number into the lane's.
        for _ in range(half.bit_length()):
            vectors = [
                shuffle(builder, x, y, [first + n // 2 + n % 2 * _SIDE for n in range(_SIDE)])
                for x, y in zip(vectors[:half], vectors[half:], strict=True)
                for first in (0, half)
            ]
        for vector, address in zip(vectors, lines(out, *arguments[3:]), strict=True):
            builder.store(vector, address, align=1)
        return context.get_dummy_value()

    return types.none(dense, types.int64, types.int64, out, types.int64, types.int64), emit


@inlined
def transpose_strip(dense: Array, columns: int, picked: Array, out: Array, start: int) -> None:
    """out[start + j * rows + i] = dense[i * columns + picked[j]]. `picked` strictly ascends."""
    rows, count = len(dense) // columns, len(picked)
    if min(rows, count) >= _SIDE and picked[count - 1] - picked[0] == count - 1:
        for next_i in range(0, rows, _SIDE):
            i = min(next_i, rows - _SIDE)  # the last square overlaps the one before it
            for row in range(i, i + _SIDE):  # more streams than the hardware follows
                for ahead in range(2 * STRIP, 3 * STRIP, CACHE_LINE // size_of(dense)):
                    prefetch(dense, row * columns + picked[0] + ahead)
            for next_j in range(0, count, _SIDE):
                j = min(next_j, count - _SIDE)
                source = i * columns + picked[0] + j
                _transpose_square(dense, source, columns, out, start + j * rows + i, rows)
        return
    for first in range(0, rows, TILE):
        for j in range(count):
            column = picked[at(j)]
            for i in range(first, min(first + TILE, rows)):
                out[at(start + j * rows + i)] = dense[at(i * columns + column)]
