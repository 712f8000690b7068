"""The short ids that start each line, read eight bytes at a time as 64-bit words.

A word shows where its id ends, so only line ends need a search, which is the slow step.
"""

import sys

import numpy as np

from dsparse_blocks.core.dtypes import INT64, Array

_WORD = 8
_ZEROS = np.uint64(int.from_bytes(b"0" * _WORD))
_SPACE, _TAB = (ord(mark) ^ ord("0") for mark in " \t")


def take_ids(data: bytes, starts: Array) -> Array | None:
    """The ids at the ascending `starts`, if each has 1 to 7 digits and then a space or a tab.

    Otherwise None. On success, `starts` is advanced in place past each id and its separator.
    """
    last = len(data) - _WORD
    if last < 0 or sys.byteorder != "little":
        return None
    words = np.ndarray(last + 1, np.uint64, data, strides=(1,))[np.minimum(starts, last)]
    near_end = slice(np.searchsorted(starts, last), None)
    words[near_end] >>= ((starts[near_end] - last) * 8).view(np.uint64)
    words ^= _ZEROS
    non_digits = (words.view(np.uint8) > 9).view(np.uint64)
    digit_bits = np.bitwise_count((non_digits - 1) & ~non_digits)
    # An id of eight digits leaves 0 here, which is refused as a separator.
    separators = (words >> digit_bits).astype(np.uint8)
    if not digit_bits.all() or not ((separators == _SPACE) | (separators == _TAB)).all():
        return None
    starts += (digit_bits >> 3) + 1
    words <<= 64 - digit_bits
    # Neighbouring digits join in pairs, then in fours, then all eight.
    for size in (1, 2, 4):
        lanes = words.view(f"u{2 * size}")
        lanes *= (10**size << 8 * size) + 1
        lanes >>= 8 * size
    return words.view(INT64)
