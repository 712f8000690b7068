"""The arrays in a .npz file, read a piece at a time."""

import errno
import lzma
import math
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, NamedTuple, Self

import numpy as np

from dsparse.io.access.files import File
from dsparse.io.common.compression import DEFLATE_RATIO
from dsparse.io.formats.npy import Header, read_header
from dsparse_blocks.core.dtypes import Array
from dsparse_blocks.core.memory import require

# zipfile raises RuntimeError for a password, or an unknown compression method.
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, UnicodeError)

_MAX_RATIO = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: DEFLATE_RATIO}
_END_RECORD_BYTES = 1 << 17
_SKIP_BYTES = 1 << 20
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field


class Member(NamedTuple):
    """An array, or one row of it."""

    name: str
    header: Header
    first: int = 0  # the number of items before the row
    stride: int = 1
    lane: int = 0  # which of every `stride` items belongs to the row

    @property
    def size(self) -> int:
        return math.prod(self.header.shape)

    def row(self, row: int) -> "Member":
        rows, length = self.header.shape
        if self.header.fortran_order:
            return self._replace(stride=rows, lane=row)
        return self._replace(first=row * length)


class Archive:
    def __init__(self, file: File) -> None:
        self.file, self.path = file, file.path
        with ExitStack() as stack:
            opened = stack.enter_context(file.open())
            with self._reporting():
                self._zip = stack.enter_context(zipfile.ZipFile(opened))
                # A wrong length hides the members that follow, and zipfile does not count them.
                opened.seek(max(file.size - _END_RECORD_BYTES, 0))
                listed = int.from_bytes(opened.read().rpartition(b"PK\5\6")[2][6:8], "little")
                if listed != min(len(self._zip.infolist()), 0xFFFF):
                    raise zipfile.BadZipFile("its list of members is damaged")
            self._open = stack.pop_all()
        self.names = [name[:-4] for name in self._zip.namelist() if name.endswith(".npy")]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *fault: object) -> None:
        self._open.close()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (*_ZIP_DAMAGE, OSError, OverflowError) as error:
            # A seek to before the start is EINVAL, and bz2's errors have no number.
            if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
                raise
            raise ValueError(f"{self.path} is not a readable .npz file: {error}") from error

    def member(self, name: str, kinds: str = "biufc") -> Member:
        if name not in self.names:
            raise ValueError(f"{self.path} is damaged: it lacks the array {name!r}")
        info = self._zip.getinfo(f"{name}.npy")
        if info.file_size > self.file.size * _MAX_RATIO.get(info.compress_type, math.inf):
            raise ValueError(f"{self.path} is damaged: {name!r} claims {info.file_size:,} bytes")
        with self._reporting(), self._zip.open(info) as stream:
            header = read_header(stream, f"{name!r} in {self.path}", info.file_size, kinds)
        return Member(name, header)

    @contextmanager
    def stream(self, member: Member, start: int) -> Iterator[Callable[[int], Array]]:
        """Yield `take(count)`, which reads the next `count` items, from item `start` on."""
        dtype = member.header.dtype
        if member.name not in self.names:
            raise self.file.changed()

        def read(count: int) -> bytes:
            with self._reporting():
                if len(content := stream.read(count)) < count:
                    raise EOFError(f"{member.name!r} is cut short")
            return content

        def take(count: int) -> Array:
            items = np.frombuffer(read(count * member.stride * dtype.itemsize), dtype)
            return items[member.lane :: member.stride]

        with ExitStack() as stack:
            with self._reporting():
                stream = stack.enter_context(self._zip.open(f"{member.name}.npy"))
                if not member.header.begins(stream):
                    raise self.file.changed()
            skip = (member.first + start * member.stride) * dtype.itemsize
            if start and self.can_seek(member):  # which leaves the checksum to `verify`
                stream = stack.enter_context(self.file.open())
                stream.seek(self._offset_of(member, stream) + member.header.offset + skip)
            else:
                for done in range(0, skip, _SKIP_BYTES):
                    read(min(_SKIP_BYTES, skip - done))
            yield take

    def can_seek(self, member: Member) -> bool:
        return self._zip.getinfo(f"{member.name}.npy").compress_type == zipfile.ZIP_STORED

    def _offset_of(self, member: Member, file: IO[bytes]) -> int:
        """Where the member's bytes start. Before Python 3.12, zipfile seeks by reading."""
        start = self._zip.getinfo(f"{member.name}.npy").header_offset + _LOCAL_HEADER.size
        file.seek(start - _LOCAL_HEADER.size)
        return int(start + sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))))

    def verify(self, member: Member) -> None:
        """Read the member to its end, at which zipfile compares its checksum."""
        if member.name not in self.names:
            raise self.file.changed()
        with self._reporting(), self._zip.open(f"{member.name}.npy") as stream:
            while stream.read(_SKIP_BYTES):
                pass

    def whole(self, member: Member) -> Array:
        require(3 * member.size * member.header.dtype.itemsize, f"{member.name!r} in {self.path}")
        with self.stream(member, 0) as take:
            return take(member.size)

    def word(self, name: str) -> str:
        member = self.member(name, "SU")
        if member.size != 1 or not 0 < member.header.dtype.itemsize <= 64:
            raise ValueError(f"{self.path} is damaged: {name!r} is not a word")
        return self.whole(member).tobytes().replace(b"\0", b"").decode(errors="replace")
