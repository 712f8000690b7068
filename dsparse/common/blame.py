"""Saying which input an error is about."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def blaming(source: str, *library_errors: type[BaseException]) -> Iterator[None]:
    """Prefix the message of any error about wrong data with `source`, the name of the input.

    `library_errors` are further types that a library raises for bad bytes. They become ValueError.
    """
    caught: tuple[type[BaseException], ...] = (ValueError, TypeError, *library_errors)
    try:
        yield
    except caught as error:
        is_system_error = isinstance(error, MemoryError | ImportError | FileNotFoundError)
        if is_system_error or getattr(error, "errno", None) or str(error).startswith(source):
            raise
        keeps_type = type(error).__module__.startswith("dsparse") or type(error) is TypeError
        raise (type(error) if keeps_type else ValueError)(f"{source}: {error}") from error
