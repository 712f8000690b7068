"""Reducing groups of values in the output's dtype, which is at least as wide as the input's."""

from dsparse_blocks.kernels.base.jit import Array, at, kernel
from dsparse_blocks.kernels.base.machine import either, zero_of


@kernel
def sum_runs(indptr: Array, values: Array, out: Array) -> None:
    """out[i] = sum of values[indptr[i] : indptr[i + 1]]"""
    for i in range(len(out)):
        total = zero_of(out)
        for p in range(at(indptr[i]), at(indptr[i + 1])):
            total += values[p]
        out[i] = total


@kernel
def sum_by_key(keys: Array, values: Array, out: Array) -> None:
    """out[keys[p]] += values[p]"""
    for p in range(len(keys)):
        out[at(keys[p])] += values[p]


@kernel
def extreme_by_key(keys: Array, values: Array, is_maximum: bool, out: Array) -> None:
    """out[keys[p]] = the max or min of out[keys[p]] and values[p], or NaN if either is NaN."""
    for p in range(len(keys)):
        value, best = values[p], out[at(keys[p])]
        wins = ((value > best) == is_maximum) & (best == best) | (value != value)
        out[at(keys[p])] = either(wins, value, best)
