"""The ways in which a whole file may be compressed."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable
from functools import partial
from typing import IO, Any, NamedTuple

import pyarrow as pa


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

# Above xz's 7,000, and zstd's blocks, which spend at least 4 bytes on 131,072.
_MODERN_RATIO = 1 << 15


def _open_zstd(file: IO[bytes]) -> io.BufferedReader:
    return io.BufferedReader(pa.CompressedInputStream(file, "zstd"))


_gzip_compress = partial(gzip.compress, compresslevel=3, mtime=0)
_zstd_compress = partial(pa.compress, codec="zstd", asbytes=True)
COMPRESSIONS = {
    "gzip": Compression(".gz", b"\x1f\x8b", gzip.open, _gzip_compress, DEFLATE_RATIO),
    "bz2": Compression(".bz2", rb"BZh\d(1AY|\x17r)|BZh\d1?A?$", bz2.open, bz2.compress, _BZ2_RATIO),
    "xz": Compression(
        ".xz", b"\xfd7zX", lzma.open, partial(lzma.compress, preset=1), _MODERN_RATIO
    ),
    "zstd": Compression(".zst", rb"\(\xb5/\xfd", _open_zstd, _zstd_compress, _MODERN_RATIO),
}
# What the decompressors raise for damaged bytes.
DECOMPRESSION_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError)
