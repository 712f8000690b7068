"""Arrays spilled to a temporary file, which has no name and so cannot be left behind."""

import io
import tempfile
import threading
import weakref
from typing import IO, Any, NamedTuple

import dask
import numpy as np

from dsparse_blocks.core.dtypes import Array, DType


def temporary_folder() -> str:
    return str(dask.config.get("temporary-directory", None) or tempfile.gettempdir())


class Spill:
    def __init__(self, content: bytes | None = None) -> None:
        self._lock = threading.Lock()
        if content is None:
            self._file: IO[bytes] = tempfile.TemporaryFile(dir=temporary_folder())  # noqa: SIM115
        else:
            self._file = io.BytesIO(content)
        weakref.finalize(self, self._file.close)

    def put(self, array: Array) -> "Spilled":
        with self._lock:
            offset = self._file.seek(0, io.SEEK_END)
            try:
                self._file.write(np.ascontiguousarray(array).data)
                self._file.flush()
            except OSError as error:
                error.filename = f"{temporary_folder()} (Dask's temporary-directory)"
                raise
        return Spilled(self, offset, array.dtype)

    def read(self, offset: int, count: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(count)

    def __reduce__(self) -> tuple[Any, ...]:
        # For a plan that was made for threads and then sent to a cluster.
        return Spill, (self.read(0, -1),)


class Spilled(NamedTuple):
    spill: Spill
    offset: int
    dtype: DType

    def read(self, start: int, stop: int) -> Array:
        size = self.dtype.itemsize
        content = self.spill.read(self.offset + start * size, (stop - start) * size)
        return np.frombuffer(content, self.dtype)
