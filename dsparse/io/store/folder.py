"""The folder of a store."""

from typing import IO

from dsparse.io.common.files import Place


class MissingFileError(FileNotFoundError, ValueError):
    """A store lacks a file. Callers may catch this as a missing file or as bad data."""


class Folder(Place):
    def open(self, name: str, mode: str) -> IO[bytes]:
        try:
            return (self / name).open_file(mode)
        except FileNotFoundError:
            raise MissingFileError(
                f"{self.name_of(name) if 'r' in mode else self.url} is missing. The store is "
                "incomplete, has been overwritten, or is not at a path that every worker sees."
            ) from None
