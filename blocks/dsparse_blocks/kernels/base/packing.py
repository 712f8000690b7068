"""Compress-store: writing the chosen lanes of a vector contiguously, with no branch.

A table gives the permutation for each choice of lanes. LLVM's own operation for this is quick on
AVX-512 only, and aborts on some types.
"""

from typing import Any

from llvmlite import ir
from numba import types

from dsparse_blocks.kernels.base.jit import intrinsic
from dsparse_blocks.kernels.base.lanes import address_of, shuffle
from dsparse_blocks.kernels.base.machine import I8, I32, I64

# Vectors are permuted in pieces of eight 32-bit words, which is one instruction from AVX2 on.
_WORDS = 8
_PIECE, _PICKS = ir.VectorType(I32, _WORDS), ir.VectorType(I8, _WORDS)


def _picks(context: Any, builder: Any, words_per_lane: int, bits: Any) -> Any:
    """The permutation that moves the words of the lanes whose bits are set to the front."""
    rows = [
        sorted(range(_WORDS), key=lambda word: not chosen >> (word // words_per_lane) & 1)
        for chosen in range(1 << (_WORDS // words_per_lane))
    ]
    table = ir.ArrayType(_PICKS, len(rows))([_PICKS(row) for row in rows])
    stored = context.insert_unique_const(builder.module, f"picks{words_per_lane}", table)
    return builder.zext(builder.load(builder.gep(stored, [I64(0), bits]), align=1), _PIECE)


def _permuted(builder: Any, piece: Any, picks: Any) -> Any:
    result = _PIECE(None)
    for word in map(I32, range(_WORDS)):
        picked = builder.extract_element(piece, builder.extract_element(picks, word))
        result = builder.insert_element(result, picked, word)
    return result


@intrinsic
def store_chosen(typing: Any, array: Any, offset: Any, lanes: Any, bits: Any) -> Any:
    """array[offset:] = those of the 8 lanes whose bits are set. May overwrite all 8 slots."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, start, vector, chosen = arguments
        words_per_lane = max(getattr(lanes.dtype, "bitwidth", 8) // 32, 1)
        is_narrow = getattr(lanes.dtype, "bitwidth", 8) < 32
        words = builder.zext(vector, _PIECE) if is_narrow else vector
        words = builder.bitcast(words, ir.VectorType(I32, lanes.count * words_per_lane))
        count = _WORDS // words_per_lane
        for first in range(0, words.type.count, _WORDS):
            piece_bits = builder.and_(chosen, I64((1 << count) - 1))
            piece = shuffle(builder, words, words, range(first, first + _WORDS))
            piece = _permuted(builder, piece, _picks(context, builder, words_per_lane, piece_bits))
            piece = builder.trunc(piece, vector.type) if is_narrow else piece
            address = address_of(context, builder, array, data, start, I64(count))
            builder.store(piece, builder.bitcast(address, piece.type.as_pointer()), align=1)
            start = builder.add(start, builder.ctpop(piece_bits))
            chosen = builder.lshr(chosen, I64(count))
        return context.get_dummy_value()

    return types.none(array, types.int64, lanes, types.int64), emit
