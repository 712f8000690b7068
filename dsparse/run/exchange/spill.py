"""Words spilled to a temporary file, which has no name and so cannot be left behind."""

import io
import tempfile
import threading
import weakref
from typing import NamedTuple

import dask

from dsparse_blocks.core.dtypes import Array
from dsparse_blocks.exchange.parcels import WORD


def temporary_folder() -> str:
    return str(dask.config.get("temporary-directory", None) or tempfile.gettempdir())


class Spill:
    def __init__(self, folder: str) -> None:
        self._lock, self._folder = threading.Lock(), folder
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, words: Array) -> "Spilled":
        with self._lock:
            offset = self._file.seek(0, io.SEEK_END)
            try:
                self._file.write(words.data)
                self._file.flush()
            except OSError as error:
                error.filename = f"{self._folder} (Dask's temporary-directory)"
                raise
        return Spilled(self, offset)

    def read_into(self, offset: int, out: Array) -> None:
        with self._lock:
            self._file.seek(offset)
            if self._file.readinto(out.data) != out.nbytes:
                raise OSError(f"A temporary file in {self._folder} was cut short")


class Spilled(NamedTuple):
    spill: Spill
    offset: int  # in bytes

    def read_into(self, start: int, out: Array) -> None:
        self.spill.read_into(self.offset + start * WORD, out)
