"""A file that tasks read."""

import errno
import io
import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dsparse.io.access import downloads, urls
from dsparse.io.access.places import Place

_MAX_READ_AHEAD = 1 << 22


@dataclass(frozen=True)
class File:
    """A file as it was when it was first opened. It is part of each task's key."""

    place: Place
    size: int
    version: str
    has_ranges: bool = True  # a server that tells no size, as when it compresses, serves none

    @staticmethod
    def at(path: str, options: Mapping[str, Any] | None = None) -> "File":
        return File.of(Place.at(path, options))

    @staticmethod
    def of(place: Place) -> "File":
        info = place.info()
        if info.is_folder:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), place.name)
        # What is fetched is kept under the version, so one that cannot be trusted is never reused.
        version = info.version if place.is_local else info.etag or uuid.uuid4().hex
        if info.size is None:
            return File(place, len(downloads.whole(place, version)), version, has_ranges=False)
        return File(place, info.size, version)

    @property
    def path(self) -> str:
        return self.place.name

    def open(self) -> io.BufferedReader:
        """For use in a `with` block."""
        edition = self.edition() if self.has_ranges else ""
        if self.place.is_local:
            return open(self.place.url, "rb")
        return _Remote(_Ranges(self, edition))

    def edition(self) -> str:
        """Which content is there now, or "" if nothing tells. Raises if it cannot be this file."""
        info = self.place.info()
        # Each worker may have a separate copy of a local file, so only its size has to agree.
        if info.size != self.size or info.etag not in (None, self.version):
            raise self.changed()
        return info.etag or info.version

    def changed(self) -> ValueError:
        return ValueError(f"{self.path} has changed since dsparse.read() opened it")


class _Ranges(io.RawIOBase):
    """Reads by byte ranges. fsspec's files read far ahead, and some are shared between threads."""

    def __init__(self, file: File, edition: str) -> None:
        self.file, self.edition, self.position = file, edition, 0
        self.run_start = 0  # where reading began to go straight on
        self.failure: OSError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self.position, self.file.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), self.file.path)
        if position != self.position:
            self.position = self.run_start = position
        return position

    def readinto(self, buffer: Any) -> int:
        file = self.file
        start, stop = self.position, min(self.position + len(buffer), file.size)
        if start >= stop:
            return 0
        if self.failure:
            raise self.failure
        # In proportion to the run, so that long ones take few requests and none wastes much.
        ahead = min((start - self.run_start) // 4, _MAX_READ_AHEAD)
        try:
            if file.has_ranges:
                version = f"{file.version} {self.edition}"  # so that no older page is mixed in
                content = downloads.part(file.place, version, file.size, start, stop, ahead)
            else:
                whole = downloads.whole(file.place, file.version)
                content = whole[start:stop] if len(whole) == file.size else b""
        except OSError as error:
            self.failure = error
            raise
        if len(content) != stop - start:
            raise file.changed()
        buffer[: len(content)], self.position = content, stop
        return len(content)


class _Remote(io.BufferedReader):
    """Ends with any failed request, which a library may have taken for damage or a missing key."""

    raw: _Ranges

    def __exit__(self, *fault: Any) -> None:
        super().__exit__(*fault)
        if self.raw.failure and not isinstance(fault[1], KeyboardInterrupt | GeneratorExit):
            raise self.raw.failure from None
        file, edition = self.raw.file, self.raw.edition
        is_web = file.place.protocol in urls.WEB  # whose replies may differ each time
        if fault[1] is None and edition and not is_web and file.edition() != edition:
            raise file.changed()
