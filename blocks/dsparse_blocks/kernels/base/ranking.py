"""Sorting a short list with no branch on its keys: a key's place is the number of smaller ones."""

from dsparse_blocks.kernels.base.jit import Array, at, inlined
from dsparse_blocks.kernels.base.lanes import (
    add_lanes,
    count_above,
    counting,
    load,
    no_lanes,
    padded,
    store,
)

RANK_LANES = 16
_WIDTH = (0,) * RANK_LANES
_KEYS_AT_ONCE = 8


@inlined
def rank(keys: Array, first: int, n: int, work: Array, places: Array) -> None:
    """places[t] = first + the number of u with keys[u] < keys[t], for first <= t, u < first + n.

    Takes n * n / RANK_LANES steps. All three arrays need RANK_LANES spare places, and those of
    `places` are overwritten.
    """
    chunk = 0
    while chunk < n:
        own = load(keys, first + chunk, _WIDTH, RANK_LANES)
        store(work, chunk, padded(own, n - chunk), RANK_LANES)
        chunk += RANK_LANES
    chunk = 0
    while chunk < n:
        own = load(work, chunk, _WIDTH, RANK_LANES)
        even, odd, t = counting(work, first, 0, _WIDTH), no_lanes(work, _WIDTH), 0
        while t < n:
            for u in range(0, _KEYS_AT_ONCE, 2):
                even = count_above(even, own, work[at(t + u)])
                odd = count_above(odd, own, work[at(t + u + 1)])
            t += _KEYS_AT_ONCE
        store(places, first + chunk, add_lanes(even, odd), RANK_LANES)
        chunk += RANK_LANES
