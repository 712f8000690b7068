"""A text file, however it was compressed or encoded, as batches of whole lines in UTF-8.

An offset counts bytes of that UTF-8. A fault is located by its batch's offset, and lines are
counted only to report it, so that good files never pay for counting lines.
"""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from dsparse.io.access.files import File
from dsparse.io.common.archives import ARCHIVE_ERRORS, Member, member_named, open_member
from dsparse.io.common.compression import COMPRESSIONS, DECOMPRESSION_ERRORS
from dsparse.io.common.entries import BATCH_BYTES

Parsed = TypeVar("Parsed")

HEAD_BYTES = 1 << 14
LONGEST_LINE = 1 << 24

# Damaged compressed data yields nonsense before its checksum fails, so errors read this far on.
_DAMAGE_LOOKAHEAD = 1 << 26

_BOMS = {  # UTF-32 first, since its byte-order mark starts with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_LINE_END = re.compile(rb"\r\n?|\n")


class Batch(NamedTuple):
    start: int
    data: bytes

    @property
    def stop(self) -> int:
        return self.start + len(self.data)


class BadLine(Exception):
    """What is wrong with a line of a batch, counted from 0."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(line, cause)
        self.line, self.cause = line, cause


class OpenQuote(BadLine):
    """A batch ends inside the quoted field that starts on this line."""


class OpenQuoteError(ValueError):
    """The file ends inside a quoted field, or the range of it that was read does."""


class _LineTooLong(Exception):
    """Stops a file with no line ends from filling memory."""


def excerpt(text: str, max_length: int = 60) -> str:
    """Quote text from a file, short and escaped, for a message."""
    if "\0" * 4 in text or ("\0" in text and "\ufffd" in text):
        return "bytes that are not text"
    return repr(text if len(text) <= max_length else text[: max_length - 3] + "...")


def decode(data: bytes) -> str:
    # A replaced byte is harmless in a comment, and is refused in a label or a number.
    return data.decode(errors="replace")


@dataclass(frozen=True)
class Text:
    file: File
    compression: str | None
    encoding: str | None  # None for UTF-8
    start: int = 0  # the offset of the first line that is left to read
    member: Member | None = None  # if the file is an archive

    @staticmethod
    def at(
        path: str, options: Mapping[str, Any] | None, key: str | None, encoding: str | None = None
    ) -> "Text":
        """`key` is the full name of a member, if the file is an archive."""
        if encoding is not None:
            try:
                "a".encode(encoding)
            except (LookupError, TypeError):
                raise ValueError(f"encoding={encoding!r} names no text encoding") from None
        file = File.at(path, options)
        text = Text(file, None, None, member=None if key is None else member_named(file, key))
        with text._open() as stream:
            head = stream.read(8)
        # Judge by content, since browsers unpack downloads and keep their names.
        compressions = (name for name, kind in COMPRESSIONS.items() if re.match(kind.magic, head))
        text = replace(text, compression=next(compressions, None))
        with text._reporting(), text._open() as stream:
            head = stream.read(4)
        if head.startswith(codecs.BOM_UTF8):
            return replace(text, start=len(codecs.BOM_UTF8))
        encodings = (name for mark, name in _BOMS.items() if head.startswith(mark))
        return replace(text, encoding=next(encodings, encoding))

    @property
    def path(self) -> str:
        return f"{self.file.path}/{self.member.name}" if self.member else self.file.path

    @property
    def can_seek(self) -> bool:
        """Whether an offset can be reached without reading everything before it."""
        return not (self.compression or self.encoding or self.member)

    @property
    def max_fields(self) -> int:
        """An upper bound on the separated fields in the file, from its size alone."""
        ratio = COMPRESSIONS[self.compression].max_ratio if self.compression else 1
        return ((self.member or self.file).size * ratio + 1) // 2

    def estimate_size(self) -> int:
        """The size as UTF-8 in bytes, extrapolated from how the start of the file expands."""
        if not (self.compression or self.encoding):
            return (self.member or self.file).size
        with self._reporting(), self.file.open() as file, self._open(file) as stream:
            return len(stream.read(4 * BATCH_BYTES)) * self.file.size // max(file.tell(), 1)

    def error(self, offset: int, line: int, cause: str) -> ValueError:
        """The error for a fault `line` lines after the line at `offset`."""
        if self.compression or self.member:
            with self._reporting(), self._open() as stream:
                self._skip(stream, offset + _DAMAGE_LOOKAHEAD)
        return ValueError(f"{self.path}, line {self.line_at(offset) + line}: {cause}")

    def line_at(self, offset: float) -> int:
        """The number of the line at `offset`, or of the last one that can be read."""
        line, last = 1, b""
        with suppress(*ARCHIVE_ERRORS, ValueError), self._open() as stream:
            while offset > 0 and (data := stream.read1(int(min(offset, BATCH_BYTES)))):
                line += data.count(b"\n") + data.count(b"\r") - (last + data).count(b"\r\n")
                offset, last = offset - len(data), data[-1:]
        return line

    def batches(self, start: int, stop: int | None, size: int) -> Iterator[Batch]:
        """The lines that start in start:stop, about `size` bytes of them at a time."""
        with self._reporting(), self._open() as stream:
            position = max(start - 1, self.start)
            self._skip(stream, position)
            data = b""
            try:
                if start > self.start:
                    data = stream.read(1)
                    position += len(data + _rest_of_line(stream, data))
                while stop is None or position < stop:
                    count = size if stop is None else min(size, stop - position)
                    if self.can_seek and self.file.place.is_local:
                        count = _to_line_end(stream, count)
                    if not (data := stream.read(count)):
                        return
                    batch = Batch(position, data + _rest_of_line(stream, data))
                    position = batch.stop
                    yield batch
            except _LineTooLong:
                cause = f"the line is longer than {LONGEST_LINE} bytes"
                raise self.error(position + len(data), 0, cause) from None

    def probe(self, offsets: Iterable[int], size: int) -> Iterator[bytes]:
        """The whole lines among the `size` bytes at each offset. Needs `can_seek`."""
        with self.file.open() as file:
            for offset in offsets:
                file.raw.seek(offset, io.SEEK_SET)
                yield b"".join((file.raw.read(size) or b"").splitlines(keepends=True)[1:-1])

    def parse(
        self, start: int, stop: int | None, size: int, parse: Callable[[Batch], Parsed]
    ) -> Iterator[tuple[Batch, Parsed]]:
        """Each batch with its result from `parse`. No batch ends inside a quoted field."""
        leftover = None
        for batch in self.batches(start, stop, size):
            if leftover is not None:
                batch, leftover = Batch(leftover.start, leftover.data + batch.data), None
            try:
                try:
                    parsed = parse(batch)
                except OpenQuote as unclosed:
                    lines = batch.data.splitlines(keepends=True)
                    batch = Batch(batch.start, b"".join(lines[: unclosed.line]))
                    leftover = Batch(batch.stop, b"".join(lines[unclosed.line :]))
                    if not batch.data:
                        continue
                    parsed = parse(batch)
            except BadLine as bad:
                raise self.error(batch.start, bad.line, bad.cause) from None
            yield batch, parsed
        if leftover is not None:
            raise OpenQuoteError(*self.error(leftover.start, 0, "a quote is never closed").args)

    def _skip(self, stream: io.BufferedReader, count: int) -> None:
        if self.can_seek:
            stream.seek(count)
            return
        while count > 0 and (data := stream.read(min(count, BATCH_BYTES))):
            count -= len(data)

    @contextmanager
    def _open(self, file: io.BufferedReader | None = None) -> Iterator[io.BufferedReader]:
        with ExitStack() as stack:
            stream = file or stack.enter_context(self.file.open())
            if self.member:
                stream = stack.enter_context(open_member(self.file, stream, self.member.name))
            if self.compression:
                stream = stack.enter_context(COMPRESSIONS[self.compression].open(stream))
            if self.encoding:
                stream = io.BufferedReader(_AsUtf8(stream, self.encoding))
            yield stream

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise ValueError(f"{self.path}, line 1: it is not {self.encoding} ({error})") from None
        except DECOMPRESSION_ERRORS as error:
            # Decompressors raise OSError for bad data too, but with no error number.
            if self.compression is None or getattr(error, "errno", None) is not None:
                raise
            is_cut = isinstance(error, EOFError) or "Truncated" in str(error)  # as Arrow says it
            fault = "truncated" if is_cut else "corrupt"
            cause = f"the {self.compression} data is {fault} ({error})"
            raise ValueError(f"{self.path}, line {self.line_at(float('inf'))}: {cause}") from error


class _AsUtf8(io.RawIOBase):
    def __init__(self, stream: io.BufferedReader, encoding: str) -> None:
        self.stream, self.ready = stream, io.BytesIO()
        self.decoder = codecs.getincrementaldecoder(encoding)("replace")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self.ready.readinto(buffer)):
            data = self.stream.read1(1 << 16)
            self.ready = io.BytesIO(self.decoder.decode(data, not data).encode(errors="replace"))
            if not data:
                return self.ready.readinto(buffer)
        return count


def _to_line_end(stream: io.BufferedReader, count: int) -> int:
    """`count`, rounded up to a nearby line end, which saves copying the batch to extend it."""
    here = stream.tell()
    stream.seek(here + count - 1)
    end = _LINE_END.search(stream.peek(1), 0, LONGEST_LINE)
    stream.seek(here)
    return count - 1 + end.end() if end else count


def _rest_of_line(stream: io.BufferedReader, before: bytes) -> bytes:
    """Read the rest of the last line of `before`, whether it ends in LF, CRLF or CR."""
    rest, last = bytearray(), before[-1:]
    while last not in (b"\n", b"\r") and (ahead := stream.peek(1)):
        end = _LINE_END.search(ahead)
        rest += stream.read(end.end() if end else len(ahead))
        if len(rest) > LONGEST_LINE:
            raise _LineTooLong
        last = bytes(rest[-1:])
    if last == b"\r" and stream.peek(1)[:1] == b"\n":
        rest += stream.read(1)
    return bytes(rest)
