"""Where a store is: a local folder, or one that fsspec reaches."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import IO, Any


class MissingFileError(FileNotFoundError, ValueError):
    """A store lacks a file, which is both a missing file and wrong data."""


@dataclass(frozen=True)
class Folder:
    url: str  # an absolute path if local
    is_local: bool
    # Credentials, which stay out of messages and task keys.
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @staticmethod
    def at(path: str, options: Mapping[str, Any] | None) -> "Folder":
        path = path.removeprefix("file://")
        if "://" in path:
            return Folder(path.rstrip("/"), False, dict(options or {}))
        return Folder(os.path.abspath(os.path.expanduser(path)), True)

    def __truediv__(self, name: str) -> "Folder":
        return replace(self, url=self.name_of(name))

    def name_of(self, name: str) -> str:
        return os.path.join(self.url, name) if self.is_local else f"{self.url}/{name}"

    def filesystem(self) -> tuple[Any, str]:
        import fsspec

        if self.is_local:
            return fsspec.filesystem("file"), self.url
        found: tuple[Any, str] = fsspec.url_to_fs(self.url, **self.options)
        return found

    def open(self, name: str, mode: str) -> IO[bytes]:
        try:
            if self.is_local:
                return open(self.name_of(name), mode)
            filesystem, path = self.filesystem()
            opened: IO[bytes] = filesystem.open(f"{path}/{name}", mode)
            return opened
        except FileNotFoundError:
            raise MissingFileError(
                f"{self.name_of(name) if 'r' in mode else self.url} is missing. The store is "
                "incomplete, has been overwritten, or is not at a path that every worker sees."
            ) from None

    def sizes(self) -> dict[str, int]:
        """The names in the folder and their sizes; none if it does not exist."""
        filesystem, path = self.filesystem()
        filesystem.invalidate_cache(path)
        try:
            found = filesystem.ls(path, detail=True)
        except FileNotFoundError:
            return {}
        return {own["name"].rstrip("/").rpartition("/")[2]: own["size"] for own in found}
