"""Marks: byte flags that are set without being read, and collected in order, a node at a time."""

from dsparse_blocks.kernels.base.jit import Array, inlined
from dsparse_blocks.kernels.base.lanes import differing, load, no_lanes, store

MARK_BITS = 6
MARK_FANOUT = 1 << MARK_BITS  # marks per node
_WIDTH = (0,) * MARK_FANOUT


@inlined
def marked(marks: Array, node: int) -> int:
    """The marks of `node` as the bits of a word. Clears them."""
    clear = no_lanes(marks, _WIDTH)
    bits: int = differing(load(marks, node << MARK_BITS, _WIDTH, MARK_FANOUT), clear)
    store(marks, node << MARK_BITS, clear, MARK_FANOUT)
    return bits
