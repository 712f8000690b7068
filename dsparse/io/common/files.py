"""Where a file or folder is: at a local path, or at a URL that fsspec reaches."""

import errno
import io
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import IO, Any, Self

_REQUEST_BYTES = 1 << 20


@dataclass(frozen=True)
class Place:
    url: str  # an absolute path if local
    is_local: bool
    # Credentials, which stay out of messages and task keys.
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)

    @classmethod
    def at(cls, path: str, options: Mapping[str, Any] | None) -> Self:
        path = path.removeprefix("file://")
        if "://" in path:
            return cls(path.rstrip("/"), False, dict(options or {}))
        return cls(os.path.abspath(os.path.expanduser(path)), True)

    def __truediv__(self, name: str) -> Self:
        return replace(self, url=self.name_of(name))

    def name_of(self, name: str) -> str:
        return os.path.join(self.url, name) if self.is_local else f"{self.url}/{name}"

    def filesystem(self) -> tuple[Any, str]:
        import fsspec

        if self.is_local:
            return fsspec.filesystem("file"), self.url
        filesystem, path = fsspec.url_to_fs(self.url, **self.options)
        return filesystem, path

    def open_file(self, mode: str) -> IO[bytes]:
        if self.is_local:
            return open(self.url, mode)
        filesystem, path = self.filesystem()
        opened: IO[bytes] = filesystem.open(path, mode)
        return opened

    def sizes(self) -> dict[str, int]:
        """The names in the folder and their sizes; empty if it does not exist."""
        if self.is_local:
            sizes = {}
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.url) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):  # another writer has just removed it
                        sizes[entry.name] = entry.stat().st_size
            return sizes
        filesystem, path = self.filesystem()
        filesystem.invalidate_cache(path)
        try:
            listing = filesystem.ls(path, detail=True)
        except FileNotFoundError:
            return {}
        return {info["name"].rstrip("/").rpartition("/")[2]: info["size"] for info in listing}


@dataclass(frozen=True)
class File:
    """A file as it was when it was first opened. It is part of each task's key."""

    place: Place
    size: int
    version: str

    @staticmethod
    def at(path: str, options: Mapping[str, Any] | None = None) -> "File":
        place = Place.at(path, options)
        return File(place, *_size_and_version(place))

    @property
    def path(self) -> str:
        return self.place.url

    def open(self) -> io.BufferedReader:
        # Each worker may have a separate copy of the file, so only the size has to agree.
        if _size_and_version(self.place)[0] != self.size:
            raise self.changed()
        if self.place.is_local:
            return open(self.path, "rb")
        return io.BufferedReader(_Ranges(self), _REQUEST_BYTES)

    def changed(self) -> ValueError:
        return ValueError(f"{self.path} has changed since dsparse.read() opened it")


class _Ranges(io.RawIOBase):
    """Reads by byte ranges. fsspec's files read far ahead, and some are shared between threads."""

    def __init__(self, file: File) -> None:
        self.file, self.position = file, 0
        self.filesystem, self.path = file.place.filesystem()
        self.whole: bytes | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self.position, self.file.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), self.file.path)
        self.position = position
        return position

    def readinto(self, buffer: Any) -> int:
        start, stop = self.position, min(self.position + len(buffer), self.file.size)
        if start >= stop:
            return 0
        if self.whole is None:
            content = self.filesystem.cat_file(self.path, start=start, end=stop)
            if len(content) == self.file.size:  # as from a web server that ignores ranges
                self.whole = content
        if self.whole is not None:
            content = self.whole[start:stop]
        if len(content) != stop - start:
            raise self.file.changed()
        buffer[: len(content)], self.position = content, stop
        return len(content)


def _size_and_version(place: Place) -> tuple[int, str]:
    if place.is_local:
        status = os.stat(place.url)
        is_folder, size, version = os.path.isdir(place.url), status.st_size, status.st_mtime_ns
    else:
        filesystem, path = place.filesystem()
        filesystem.invalidate_cache(path)
        info = filesystem.info(path)
        is_folder, size, version = info["type"] == "directory", info["size"], filesystem.ukey(path)
    if is_folder:
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), place.url)
    if size is None:
        raise ValueError(f"{place.url} does not tell its size; download it first")
    return size, str(version)


def bare_name(path: str) -> str:
    """The path in lower case, without a trailing slash or a URL's query."""
    path = next((link for link in path.split("::") if "://" in link), path)  # of a chained URL
    if path.lower().startswith(("http://", "https://")):
        path = path.partition("?")[0]
    return path.rstrip("/\\").lower()
