"""The ways in which a whole file may be compressed."""

import bz2
import gzip
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple


class Compression(NamedTuple):
    ending: str
    magic: bytes  # a pattern
    open: Callable[..., Any]
    compress: Callable[[bytes], bytes]  # what it gives can be concatenated
    greatest_ratio: int


DEFLATE_RATIO = 1032  # the greatest, since it spends at least 2 bits on 258 bytes
# A block spends at least 20 bytes on 900,000. Runs of one character shrink further, but a run
# holds no extra numbers.
_BZ2_RATIO = 45_000

COMPRESSIONS = {
    "gzip": Compression(
        ".gz",
        b"\x1f\x8b",
        gzip.open,
        partial(gzip.compress, compresslevel=3, mtime=0),
        DEFLATE_RATIO,
    ),
    "bz2": Compression(".bz2", rb"BZh\d(1AY|\x17r)|BZh\d1?A?$", bz2.open, bz2.compress, _BZ2_RATIO),
}
