"""The ways in which a whole file may be compressed."""

import bz2
import gzip
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple


class Compression(NamedTuple):
    ending: str
    magic: bytes  # a regular expression for the file's first bytes
    open: Callable[..., Any]
    compress: Callable[[bytes], bytes]  # its outputs can be concatenated into one valid file
    max_ratio: int  # of uncompressed to compressed size


DEFLATE_RATIO = 1032  # the maximum, since deflate spends at least 2 bits on 258 bytes
# A bz2 block spends at least 20 bytes on 900,000. Runs of one character shrink further, but a run
# holds no extra numbers.
_BZ2_RATIO = 45_000

_gzip_compress = partial(gzip.compress, compresslevel=3, mtime=0)
COMPRESSIONS = {
    "gzip": Compression(".gz", b"\x1f\x8b", gzip.open, _gzip_compress, DEFLATE_RATIO),
    "bz2": Compression(".bz2", rb"BZh\d(1AY|\x17r)|BZh\d1?A?$", bz2.open, bz2.compress, _BZ2_RATIO),
}
