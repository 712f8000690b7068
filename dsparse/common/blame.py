"""Saying which input an error is about."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def blaming(source: str, *damage: type[BaseException]) -> Iterator[None]:
    """Start the message of an error about wrong data with `source`.

    `damage` lists the other types that a library raises for bad bytes; they become ValueError.
    """
    caught: tuple[type[BaseException], ...] = (ValueError, TypeError, *damage)
    try:
        yield
    except caught as error:
        is_systems = isinstance(error, MemoryError | ImportError | FileNotFoundError)
        if is_systems or getattr(error, "errno", None) or str(error).startswith(source):
            raise
        keeps_type = type(error).__module__.startswith("dsparse") or type(error) is TypeError
        raise (type(error) if keeps_type else ValueError)(f"{source}: {error}") from error
