"""A count sketch: counts by id, hashed into a few signed buckets."""

import numpy as np

from dsparse_blocks.kernels.base.jit import Array, kernel

BUCKETS = 256


@kernel
def tally(ids: Array, origin: int, counts: Array, out: Array) -> None:
    """out[h >> 56] += counts[p] if h is even, else -counts[p], for h = mix(origin + ids[p]).

    `mix` is the output function of SplitMix64. A single count serves all the ids.
    """
    step = len(counts) > 1
    for p in range(len(ids)):
        h = np.uint64(origin + ids[p])
        h = (h ^ (h >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        h = (h ^ (h >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        h ^= h >> np.uint64(31)
        out[h >> np.uint64(56)] += counts[p * step] * (1 - 2 * np.int64(h & np.uint64(1)))
