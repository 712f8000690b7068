"""Binary search inside kernels."""

from dsparse_blocks.kernels.base.jit import Array, at, inlined


@inlined
def lower_bound(indices: Array, low: int, high: int, wanted: int) -> int:
    """The first place in the ascending indices[low:high] that holds `wanted` or more, else high."""
    while low < high:
        middle = (low + high) >> 1
        if indices[at(middle)] < wanted:
            low = middle + 1
        else:
            high = middle
    return low
