"""Reducing groups of values, in the dtype of the output, which is at least as wide."""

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
    """out[keys[p]] = the greater or the lesser of it and values[p], or NaN if either is."""
    for p in range(len(keys)):
        ours, theirs = values[p], out[at(keys[p])]
        wins = ((ours > theirs) == is_maximum) & (theirs == theirs) | (ours != ours)
        out[at(keys[p])] = either(wins, ours, theirs)
