"""Open a local text file however it was compressed or encoded, and read it by whole lines."""

import bz2
import codecs
import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple, TextIO

PIECE_CHARACTERS = 1 << 21
LONGEST_LINE = 1 << 24


class Compression(NamedTuple):
    name: str
    magic: bytes
    open: Callable[..., Any]
    greatest_ratio: int


# Deflate spends at least 2 bits on 258 bytes. A bz2 block spends at least 20 bytes on 900,000;
# runs of one character shrink further, but a run holds no extra numbers.
_COMPRESSIONS = (
    Compression("gzip", b"\x1f\x8b", gzip.open, 1032),
    Compression("bz2", b"BZh", bz2.open, 45_000),
)
_DECOMPRESSION_ERRORS = (EOFError, OSError, zlib.error)


class LineTooLong(Exception):
    """Stops a file with no line ends from filling memory."""


def line_error(path: str, line: int, cause: str) -> ValueError:
    return ValueError(f"{path}, line {line}: {cause}")


def excerpt(text: str) -> str:
    """Quote text from a file, short and escaped, for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def compression_of(path: str) -> Compression | None:
    # Content decides, since browsers unpack downloads and keep their names.
    with open(path, "rb") as file:
        start = file.read(3)
    return next((kind for kind in _COMPRESSIONS if start.startswith(kind.magic)), None)


def most_fields(path: str) -> int:
    """An upper bound on the whitespace-separated fields in the file, from its size alone."""
    compression = compression_of(path)
    ratio = compression.greatest_ratio if compression else 1
    return (os.path.getsize(path) * ratio + 1) // 2


@contextmanager
def open_text(path: str) -> Iterator[TextIO]:
    """Open for `read_line` and `read_pieces`. Damaged data raises a ValueError with its line."""
    compression = compression_of(path)
    try:
        with _decoded(path, compression) as text:
            try:
                yield text
            except ValueError:
                # A damaged block yields nonsense before its checksum fails. Blame the damage.
                text.read(PIECE_CHARACTERS)
                raise
    except LineTooLong:
        cause = f"the line is longer than {LONGEST_LINE} characters"
        raise line_error(path, _first_unreadable_line(path, compression), cause) from None
    except _DECOMPRESSION_ERRORS as error:
        # gzip and bz2 raise OSError for bad data too, but with no error number.
        if compression is None or getattr(error, "errno", None) is not None:
            raise
        fault = "truncated" if isinstance(error, EOFError) else "corrupt"
        cause = f"the {compression.name} data is {fault} ({error})"
        raise line_error(path, _first_unreadable_line(path, compression), cause) from error


def read_line(text: TextIO) -> str:
    line = text.readline(LONGEST_LINE + 1)
    if len(line) > LONGEST_LINE:
        raise LineTooLong
    return line


def read_pieces(text: TextIO) -> Iterator[str]:
    """The rest of the text, in pieces that end where a line does."""
    while piece := text.read(PIECE_CHARACTERS):
        yield piece + read_line(text)


@contextmanager
def _decoded(path: str, compression: Compression | None) -> Iterator[TextIO]:
    with ExitStack() as stack:
        file = stack.enter_context(open(path, "rb"))
        if compression:
            file = stack.enter_context(compression.open(file))
        wide = file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        # A replaced byte is harmless in a comment and cannot pass for part of a number.
        yield stack.enter_context(
            io.TextIOWrapper(file, "utf-16" if wide else "utf-8-sig", errors="replace")
        )


def _first_unreadable_line(path: str, compression: Compression | None) -> int:
    line = 1
    with suppress(LineTooLong, *_DECOMPRESSION_ERRORS), _decoded(path, compression) as text:
        while read_line(text):
            line += 1
    return line
