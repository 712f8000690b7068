"""The files that a store should have."""

from collections.abc import Iterator
from contextlib import contextmanager

from dsparse.io.access.places import Place


class MissingFileError(FileNotFoundError, ValueError):
    """A store lacks a file. Callers may catch this as a missing file or as bad data."""


@contextmanager
def expecting(place: Place) -> Iterator[None]:
    """Explain why a store's file or folder may be missing."""
    try:
        yield
    except FileNotFoundError:
        raise MissingFileError(
            f"{place.name} is missing. The store is incomplete, has been overwritten, or is not "
            "at a path that every worker sees."
        ) from None
