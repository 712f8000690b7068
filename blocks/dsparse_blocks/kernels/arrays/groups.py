"""Reducing groups of values in the output's dtype, which is at least as wide as the input's."""

from typing import Any

import numpy as np

from dsparse_blocks.kernels.base.jit import Array, at, inlined, kernel
from dsparse_blocks.kernels.base.machine import CACHED_BYTES, either, prefetch, size_of, zero_of

_KEYS_AHEAD = 32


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
    prefetched = len(keys) - _KEYS_AHEAD if len(out) * size_of(out) > 2 * CACHED_BYTES else 0
    for p in range(len(keys)):
        if p < prefetched:
            prefetch(out, keys[at(p + _KEYS_AHEAD)])
        out[at(keys[p])] += values[p]


@kernel
def extreme_by_key(keys: Array, values: Array, is_maximum: bool, out: Array) -> None:
    """out[keys[p]] = the max or min of out[keys[p]] and values[p], or NaN if either is NaN."""
    for p in range(len(keys)):
        value, best = values[p], out[at(keys[p])]
        wins = ((value > best) == is_maximum) & (best == best) | (value != value)
        out[at(keys[p])] = either(wins, value, best)


@kernel
def common_of_runs(indptr: Array, values: Array, out: Array) -> None:
    """out[i] = the value that all of values[indptr[i] : indptr[i + 1]] have; else `out` is kept."""
    for i in range(len(out)):
        first, stop = indptr[i], indptr[i + 1]
        p = first + 1
        while p < stop and values[at(p)] == values[at(first)]:
            p += 1
        if p == stop:
            out[i] = values[at(first)]


@inlined
def _add_to_tally(tally: Any, total: Any, common: Any, count: float) -> None:
    is_common = (tally["count"] == 0) | (tally["common"] == common)
    tally["common"] = common if is_common else np.nan
    tally["total"] += total
    tally["count"] += count


@kernel
def tally_by_key(keys: Array, values: Array, out: Array) -> None:
    """Add values[p] to the tally out[keys[p]], a record of `groups.tally_dtype`."""
    for p in range(len(keys)):
        _add_to_tally(out[at(keys[p])], values[p], values[p], 1.0)


@kernel
def add_tallies(tallies: Array, out: Array) -> None:
    """Add tallies[i] to out[i]. A tally of no values changes nothing."""
    for i in range(len(out)):
        if tallies[i]["count"] > 0:
            _add_to_tally(out[i], tallies[i]["total"], tallies[i]["common"], tallies[i]["count"])
