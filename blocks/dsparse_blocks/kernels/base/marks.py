"""Marks: bytes that are set one by one, with no read, and collected in order 64 at a time."""

from dsparse_blocks.kernels.base.jit import Array, inlined
from dsparse_blocks.kernels.base.lanes import differing, load, no_lanes, store

MARK_BITS = 6
MARK_FANOUT = 1 << MARK_BITS
_WIDTH = (0,) * MARK_FANOUT


@inlined
def marked(marks: Array, node: int) -> int:
    """The marked children of `node` as the bits of a word. Clears them."""
    clear = no_lanes(marks, _WIDTH)
    bits: int = differing(load(marks, node << MARK_BITS, _WIDTH, MARK_FANOUT), clear)
    store(marks, node << MARK_BITS, clear, MARK_FANOUT)
    return bits
