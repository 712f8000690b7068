"""Branch-free sorting of a short list: a key's position is the number of smaller keys."""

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
def rank(keys: Array, first: int, n: int, work: Array, ranks: Array) -> None:
    """ranks[t] = first + the number of u with keys[u] < keys[t], for first <= t, u < first + n.

    Takes n * n / RANK_LANES steps. All three arrays need RANK_LANES spare slots, and the spare
    slots of `ranks` are overwritten.
    """
    offset = 0
    while offset < n:
        vector = load(keys, first + offset, _WIDTH, RANK_LANES)
        store(work, offset, padded(vector, n - offset), RANK_LANES)
        offset += RANK_LANES
    offset = 0
    while offset < n:
        vector = load(work, offset, _WIDTH, RANK_LANES)
        even, odd, t = counting(work, first, 0, _WIDTH), no_lanes(work, _WIDTH), 0
        while t < n:
            for u in range(0, _KEYS_AT_ONCE, 2):
                even = count_above(even, vector, work[at(t + u)])
                odd = count_above(odd, vector, work[at(t + u + 1)])
            t += _KEYS_AT_ONCE
        store(ranks, first + offset, add_lanes(even, odd), RANK_LANES)
        offset += RANK_LANES
