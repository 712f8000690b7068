"""What this process has lately fetched of files at URLs.

Headers are read by every task, and libraries such as HDF5 return to the same bytes many times.
"""

import mmap
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import IO, Any, Generic, TypeVar

from dsparse.io.access.places import Place
from dsparse.run.exchange.spill import temporary_folder

Value = TypeVar("Value")

PAGE_BYTES = 1 << 16
_CACHE_BYTES, _KEY_BYTES = 1 << 25, 512
_MAX_WHOLE_FILES = 8


class _Recent(Generic[Value]):
    """The values that were last used, up to a total weight, for any number of threads."""

    def __init__(self, limit: int, weight: Callable[[Value], int]) -> None:
        self._room, self._weight, self._lock = limit, weight, threading.Lock()
        self._values: OrderedDict[Any, Value] = OrderedDict()

    def get(self, key: Any) -> Value | None:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
            return self._values.get(key)

    def put(self, key: Any, value: Value) -> Value:
        with self._lock:
            if key not in self._values:
                self._values[key] = value
                self._room -= self._weight(value)
            while self._room < 0:
                self._room += self._weight(self._values.popitem(last=False)[1])
        return value


_pages: _Recent[bytes] = _Recent(_CACHE_BYTES, lambda page: len(page) + _KEY_BYTES)
_whole_files: _Recent[mmap.mmap | bytes] = _Recent(_MAX_WHOLE_FILES, lambda content: 1)
_downloading = threading.Lock()


def small_file(place: Place, version: str) -> bytes | None:
    """All of a file that fits in memory, or None if there is none, which is remembered too."""
    key, missing = (place.url, version), (place.url, version, "missing")
    if (content := _pages.get(key)) is not None or _pages.get(missing) is not None:
        return content
    try:
        return _pages.put(key, place.read())
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        _pages.put(missing, b"")
        return None


def part(
    place: Place, version: str, size: int, start: int, stop: int, ahead: int
) -> bytes | memoryview:
    """Bytes start:stop of a file of `size`, or fewer if it has changed.

    Each run of missing pages takes one request, and the last goes on for up to `ahead` bytes.
    """
    key = place.url, version
    if (content := _whole_files.get(key)) is not None:
        return content[start:stop]
    number, pages = start // PAGE_BYTES, []
    while (low := number * PAGE_BYTES) < stop:
        if (page := _pages.get((key, number))) is not None:
            pages.append(page)
            number += 1
            continue
        number += 1
        while number * PAGE_BYTES < min(stop + ahead, size) and not _pages.get((key, number)):
            number += 1
        high = min(number * PAGE_BYTES, size)
        run = place.read(low, high)
        if len(run) == size > high - low:  # from a web server that ignores ranges
            with tempfile.TemporaryFile(dir=temporary_folder()) as file:
                file.write(run)
                return _whole_files.put(key, _mapped(file))[start:stop]
        if len(run) != high - low:
            return b""
        pages.append(run)
        for kept in range(low // PAGE_BYTES, number)[-_CACHE_BYTES // PAGE_BYTES :]:
            at = kept * PAGE_BYTES - low
            _pages.put((key, kept), run[at : at + PAGE_BYTES])
    first = start % PAGE_BYTES
    return memoryview(b"".join(pages))[first : first + stop - start]


def whole(place: Place, version: str) -> mmap.mmap | bytes:
    """All of a file, from a temporary copy."""

    def download(filesystem: Any, path: str) -> mmap.mmap | bytes:
        with tempfile.TemporaryFile(dir=temporary_folder()) as file:
            filesystem.get_file(path, file)
            return _mapped(file)

    key = place.url, version
    with _downloading:
        content = _whole_files.get(key)
        return _whole_files.put(key, place.request(download)) if content is None else content


def _mapped(file: IO[bytes]) -> mmap.mmap | bytes:
    file.flush()
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b""
